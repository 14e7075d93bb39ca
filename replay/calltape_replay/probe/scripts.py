"""Turns trials into scenarios, which the ordinary runner then runs."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from calltape_oracles.inference import names
from calltape_proxy.runtime.formatting import numbered
from calltape_proxy.transport.target import Target
from calltape_replay.probe.journey import Call, Journey
from calltape_replay.probe.trials import Suspicion, Trial, bare
from calltape_replay.scenario.format import Scenario, Step
from calltape_replay.scenario.plan import Plan
from calltape_replay.scenario.references import steps_named
from calltape_replay.scenario.snapshots.format import Snapshot


def reads_as_state(journey: Journey) -> dict[str, Step]:
    """Return the journey's distinct reads, if it has no state source. A read that hands out an id shows no state."""
    if journey.scenario.state:
        return {}
    reads: dict[str, Step] = {}
    for call in journey.calls:
        step = bare(call.step, id=None, outcome=[])
        hands_out = not (call.method or names.is_read_name(call.name)) or call.words & {"quote", "hold"}
        is_used = any(call.id in steps_named(write.step.arguments) for write in journey.writes)
        shows_state = call.is_read and call.is_probed and not journey.is_login(call) and not (hands_out and is_used)
        if shows_state and step not in reads.values():
            reads[call.id] = step
    return reads


def plan_of(journey: Journey, scenario: Scenario, target: Target | None = None) -> Plan:
    """Return the journey's plan with another scenario in it, and another target if one is given."""
    file = dataclasses.replace(journey.plan.file, scenario=scenario)
    return dataclasses.replace(journey.plan, file=file, target=target or journey.plan.target)


def script(journey: Journey, trials: Sequence[Trial], before: Sequence[Call]) -> Scenario:
    """Return the scenario in which the trials follow these calls. It accepts any reply to the trials."""
    steps = [*map(_leading, before), *(step for trial in trials for step in trial.sent)]
    steps += _cleaning_up(journey, steps)
    ids = {step.id or "" for step in steps}
    reads = {name: read for name, read in reads_as_state(journey).items() if _links(read) <= ids}
    # A read that waits needs its stored reply, to know what for.
    stored = journey.scenario.snapshot
    waiting = {step.id or "" for step in steps if step.within}
    replies = {name: reply for name, reply in stored.replies.items() if name in waiting}
    return replace(
        journey.scenario,
        version=2,
        name=f"{journey.plan.file.name}: {' and '.join(dict.fromkeys(trial.probe for trial in trials))}",
        description=None,
        goal=None,
        replies=[],
        reads=reads,
        steps=steps,
        answer=[],
        checks=[],
        expect_fail=[],
        doubt=None,
        exposed=None,
        changes={},
        snapshot=replace(stored, replies=replies, state={}) if replies else Snapshot(),
    )


def reproduction(journey: Journey, trial: Trial, before: Sequence[Call], suspicion: Suspicion) -> Scenario:
    """Return the scenario that fails for as long as the suspicion is true."""
    first, *rest = trial.sent
    expecting = dataclasses.replace(trial, sent=[replace(first, **suspicion.expect), *rest])
    scenario = script(journey, [expecting], before)
    ids = numbered([suspicion.probe or trial.probe for _ in suspicion.checks], "#{}")
    watched = {check.state for check in suspicion.checks}
    return replace(
        scenario,
        description=suspicion.detail,
        checks=[replace(check, id=id_) for check, id_ in zip(suspicion.checks, ids, strict=True)],
        state={name: source for name, source in scenario.state.items() if name in watched},
        reads={name: read for name, read in scenario.reads.items() if name in watched},
    )


def fewest(journey: Journey, trial: Trial, suspicion: Suspicion) -> list[Call]:
    """Return the calls before a trial that it is known to need: for a value, a name or a login."""
    reads = reads_as_state(journey)
    wanted = set(trial.needs) | {use.origin for use in trial.call.uses}
    for step in (*trial.sent, *(reads[check.state] for check in suspicion.checks if check.state in reads)):
        wanted |= _links(step)
    kept = []
    for call in reversed(trial.before):
        if call.id in wanted or call.opens_account:
            wanted |= _links(call.step) | {use.origin for use in call.uses}
            kept.append(call)
    return kept[::-1]


def count_writes(journey: Journey, scenario: Scenario) -> int:
    """Return how many writes a scenario sends, at most."""
    reads = {(call.name, call.id) for call in journey.calls if call.is_read}
    written = {call.name for call in journey.calls if not call.is_read}
    return sum(step.at_once for step in scenario.steps if step.call in written and (step.call, step.id) not in reads)


def _leading(call: Call) -> Step:
    """Return a step on the way to a trial, which only has to end as it did in the happy run."""
    step = bare(call.step, outcome=[call.record.outcome] if call.record else ["ok"])
    if call.step.within:
        return replace(step, within=call.step.within, expect=call.step.expect, text=call.step.text)
    return replace(step, app=call.step.app)


def _cleaning_up(journey: Journey, steps: list[Step]) -> list[Step]:
    """Return the journey's later removals of what these steps made, so that the next run does not collide with it."""
    if journey.plan.starts_afresh:
        return []
    ids = {step.id or "" for step in steps}
    wanted: set[str] = set()
    for call in journey.writes:
        target = journey.removed_by(call)
        if target is None or not journey.is_own(target):
            continue
        maker = journey.by_id[target.origin or ""]
        is_made = maker.id in ids or (not target.is_link and any(step.call == maker.name for step in steps))
        if is_made:
            wanted.add(call.id)
    cleaning = []
    for call in reversed(journey.calls):  # a removal may need a value from a step in between, such as a version
        if call.id in wanted and call.id not in ids:
            wanted |= _links(call.step)
            cleaning.append(bare(call.step, optional=True))
    return cleaning[::-1]


def _links(step: Step) -> set[str]:
    return steps_named([step.arguments, step.headers, step.elicit])
