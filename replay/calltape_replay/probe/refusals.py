"""`failed-write`: a write that the service refused must have changed nothing."""

import re
from collections.abc import Iterator
from http import HTTPStatus

from calltape_proxy.values import pointer
from calltape_replay.probe.arguments import amounts
from calltape_replay.probe.effects import Effect
from calltape_replay.probe.journey import Journey
from calltape_replay.probe.trials import Judgement, Seen, Skip, Suspicion, Trial, Unjudged, variant
from calltape_replay.scenario.references import with_value

_TOO_MUCH = 100_000
_RECORDED_FAILURE = re.compile(r"(\w+[_ -])?(fail(ed|ure)?|declined|rejected|denied|refused|error|invalid)", re.I)


def trials(journey: Journey) -> Iterator[Trial | Skip]:
    """Yield each write that the journey expects to be refused, and one that asks for too much where it has an amount.

    The refusals that the other probes provoke are watched too.
    """
    for call in journey.calls:
        if call.is_read or call.opens_account or call.step.service in journey.plan.others:
            continue
        before = journey.before(call)
        if not call.is_probed:
            step = variant(call, "refused")
            yield Trial("failed-write", call, before, [step], _if_refused, "as recorded", shares_run=True)
            continue
        for path, value in list(amounts(call))[:1]:
            amount = str(_TOO_MUCH) if isinstance(value, str) else _TOO_MUCH
            step = variant(call, "too-much", arguments=with_value(call.step.arguments, path, amount))
            yield Trial("failed-write", call, before, [step], _if_refused, f"with {pointer.join(path)} = {_TOO_MUCH}")


def _if_refused(seen: Seen) -> Judgement:
    if seen.is_refused:
        return None
    return Unjudged(f"{seen.trial.call.name} was not refused {seen.trial.what}.")


def judge(journey: Journey, seen: Seen) -> Judgement:
    """Judge a write that was refused. Only the collections that the journey's own writes change are certain."""
    call = seen.trial.call
    tables = {effect.table for write in journey.writes for effect in write.effects}
    if seen.effects is None or not (tables or seen.has_state):
        reason = f"What a refused {call.name} changed cannot be seen. Give the scenario a `state`."
        return Unjudged(reason, is_unknown=True)
    # What goes with a stored refusal may be its bookkeeping, or a debit that should not have been made.
    excused = {effect.table for effect in seen.effects if _records_failure(effect)}
    others = [effect for effect in seen.effects if effect.table not in excused]
    if not others:
        return None
    certain = [] if excused else [effect for effect in others if effect.table in tables]
    effects = certain or others
    detail = f"{call.name} was refused when sent {seen.trial.what}, but {seen.describe(effects)}."
    return Suspicion("error" if certain else "warning", detail, seen.unchanged(effects), probe="failed-write")


def crash(seen: Seen) -> Suspicion | None:
    """Warn of a refusal that is a server error. Under the contention of a race, that is too common to be news."""
    trial = seen.trial
    if seen.record is None or seen.record.returned.status != HTTPStatus.INTERNAL_SERVER_ERROR:
        return None
    if trial.probe in ("race", "failed-write"):
        return None
    detail = f"{trial.call.name} answered with status 500 when sent {trial.what}."
    return Suspicion("warning", detail, expect={"status": {"$lt": 500}})


def _records_failure(effect: Effect) -> bool:
    """A payment that is stored as `declined` agrees with its refusal."""
    return any(isinstance(value, str) and _RECORDED_FAILURE.fullmatch(value) for _, value in effect.new_values())
