"""`skipped-step` and `after-delete`: a step uses something that was never there, or is no longer."""

import re
import string
from collections.abc import Iterator
from functools import partial

from calltape_oracles.inference.generalize import UUID
from calltape_oracles.inference.vocabulary import DELETE_VERBS
from calltape_proxy.model.jsontext import Json, as_text
from calltape_proxy.values import pointer, walk
from calltape_replay.probe.effects import Effect
from calltape_replay.probe.journey import Call, Journey, Use, value_of
from calltape_replay.probe.repeats import repeated
from calltape_replay.probe.replies import must_not_succeed, reports_success
from calltape_replay.probe.trials import Judgement, Seen, Skip, Suspicion, Trial, Unjudged, variant
from calltape_replay.scenario.references import with_value

_FORMS = str.maketrans(string.digits + string.ascii_letters, "1" * 10 + "a" * 6 + "x" * 20 + "X" * 26)
_PAYS = frozenset(("pay", "payment", "charge", "authorize", "authorise"))
_PREPARES = _PAYS | {"approve", "approval", "verify", "confirm", "reserve", "submit", "sign", "checkout"}
_NEEDS_PAYMENT = frozenset(("refund", "capture"))
_ADVANCES = _PAYS | {"ship", "shipment", "fulfil", "fulfill", "capture", "confirm", "item", "line", "checkin"}
_FOLLOWS_REMOVAL = frozenset(("refund", "restore", "reopen", "undo", "undelete", "reactivate", "archive"))
_CREATES_IF_ABSENT = frozenset(("put", "upsert", "write", "save", "set", "ensure"))


def skipped_step_trials(journey: Journey) -> Iterator[Trial | Skip]:
    """Yield a trial for each id that a step took from a reply, and for each write that a later one builds on."""
    for call in journey.calls:
        if not call.is_probed or journey.is_login(call):
            continue
        before = journey.before(call)
        for number, use in enumerate((use for use in call.ids if use.is_link), 1):
            label = f"made-up-{number}"
            made_up = made_up_id(
                f"{call.id}-{label}", call.sent(use), may_be_kept=bool(call.words & _CREATES_IF_ABSENT)
            )
            step = variant(call, label, arguments=with_value(call.step.arguments, use.path, made_up))
            judge, what = partial(_judge_made_up, use), f"with a made-up {use.key}"
            yield Trial("skipped-step", call, before, [step], judge, what, about=[call.id], shares_run=True)
        omitted = _prerequisite(journey, call)
        if omitted:
            kept = _without(before, omitted)
            step = variant(call, "too-soon")
            judge = partial(_judge_omitted, omitted)
            yield Trial("skipped-step", call, kept, [step], judge, f"without {omitted.name}")


def made_up_id(name: str, real: Json, *, may_be_kept: bool) -> Json:
    """Return an id of the same form as a real one, so that it is not refused for its form. It reveals only that form.

    One that the service `may_be_kept` is new on each run.
    """
    if type(real) is int:
        return {"$fresh": name, "like": 1}
    if not isinstance(real, str) or re.fullmatch(UUID, real):
        return {"$fresh": name}
    serial = re.fullmatch(r"([A-Za-z]{1,12}[_-]?)(\d+)", real)
    if serial and len(serial[2]) > 2 and serial[2][0] < "5" and not may_be_kept:
        return serial[1] + "9" * len(serial[2])
    if serial:
        return {"$join": [serial[1], {"$fresh": name, "like": "1" * len(serial[2])}]}
    prefix = re.match(r"(?:[A-Za-z]{1,12}[_-](?!.*@))?", real)
    start = prefix.end() if prefix else 0
    return {"$fresh": name, "like": real[:start] + real[start:].translate(_FORMS)}


def _judge_made_up(use: Use, seen: Seen) -> Judgement:
    call, record = seen.trial.call, seen.record
    if record is None or seen.is_refused:
        return None
    made_up = value_of(use, seen.trial.sent[0], record)
    stored = [effect for effect in seen.lasting if effect.stores(made_up)]
    is_echoed = as_text(made_up) in record.returned.text
    is_subject = use.path == use.argument and (len(call.ids) == 1 or use == call.ids[-1] or is_echoed)
    if not (stored or (reports_success(record, call, made_up) and (is_echoed or (is_subject and not call.is_read)))):
        return None
    may_have_created = seen.lasting or not (seen.has_state and call.effects)
    if may_have_created and call.words & _CREATES_IF_ABSENT and (len(call.ids) == 1 or use is call.last_in_path):
        return Unjudged(f"{call.name} may create what it does not find.")
    detail = f"{call.name} reported success for a made-up {use.key if use.path == use.argument else 'id'}"
    if stored:
        return Suspicion("error", f"{detail}, and stored it ({seen.describe(stored)}).", seen.unchanged(stored))
    # To delete what is not there is a success by a common convention, and a read may only be echoing a filter.
    is_conventional = bool(call.words & DELETE_VERBS) and (call.is_idempotent or call.method == "DELETE")
    is_error = not (call.is_read or is_conventional)
    return Suspicion("error" if is_error else "warning", f"{detail}.", expect=must_not_succeed(record))


def _prerequisite(journey: Journey, call: Call) -> Call | None:
    """Return the latest write before a call that it seems to build on, without taking a value from its reply."""
    if call.is_read or call.removes:
        return None
    things = {use.thing for use in call.ids}
    for earlier in reversed([each for each in journey.before(call) if each in journey.writes]):
        if earlier.name == call.name and earlier.words.isdisjoint(_PAYS):
            continue
        kept = _without(journey.before(call), earlier)
        if not call.links <= {each.id for each in kept}:
            continue
        is_new_each_run = [use for use in call.ids if journey.plan.starts_afresh or "$fresh" in use.thing]
        if any(use.origin == earlier.id for use in is_new_each_run):
            return earlier
        if earlier.words & _PREPARES and earlier.name != call.name and things & {use.thing for use in earlier.ids}:
            return earlier
    return None


def _without(calls: list[Call], omitted: Call) -> list[Call]:
    """Return the calls without one of them, and without those that use what it made."""
    gone = {omitted.id}
    for call in calls:
        if gone & (call.links | {use.origin for use in call.ids}):
            gone.add(call.id)
    return [call for call in calls if call.id not in gone]


def _judge_omitted(omitted: Call, seen: Seen) -> Judgement:
    call, record = seen.trial.call, seen.record
    if record is None or not reports_success(record, call):
        return None
    guard = {"rules": [{"tool": call.name, "action": "allow", "after": omitted.name}]}
    guard["rules"].append({"tool": call.name, "action": "deny", "reason": f"Call {omitted.name} first."})
    detail = f"{call.name} reported success although {omitted.name} was left out"
    if any(use.origin == omitted.id for use in call.ids):
        if seen.effects:
            return Unjudged(f"{call.name} creates what it does not find.")
        if seen.effects is None or not call.effects:
            return seen.without_effect()
        return Suspicion("error", f"{detail}, and changed nothing.", expect=must_not_succeed(record), guard=guard)
    if not seen.lasting:
        return seen.without_effect()
    needs_it = omitted.words & _PAYS and call.words & _NEEDS_PAYMENT
    detail += f" ({seen.describe(seen.lasting)})."
    return Suspicion("error" if needs_it else "warning", detail, seen.unchanged(seen.lasting), guard=guard)


def after_delete_trials(journey: Journey) -> Iterator[Trial | Skip]:
    """Yield a trial for each write to something that the journey deletes or cancels, and one for the removal."""
    for removal in journey.writes:
        target = journey.removed_by(removal)
        if target is None:
            if removal.removes:
                yield Skip("after-delete", removal.id, f"It is not clear which id {removal.name} removes.")
            continue
        earlier = journey.before(removal)
        for call in (*earlier, removal):
            use = next((use for use in call.ids if use.thing == target.thing), None)
            if use is None or call not in journey.writes or (call is not removal and call.words & _FOLLOWS_REMOVAL):
                continue
            # A change that was already made would not show a second time, so it moves to after the removal.
            rest = [each for each in earlier if each is not call]
            is_needed = any(call.id in each.links for each in (*rest, removal))
            before = [*(earlier if is_needed else rest), removal]
            judge = partial(_judge_after_delete, removal, use)
            what = f"after {removal.name}"
            yield Trial("after-delete", call, before, [variant(call, "too-late")], judge, what, needs={removal.id})


def _judge_after_delete(removal: Call, use: Use, seen: Seen) -> Judgement:
    call = seen.trial.call
    tables = {effect.table for effect in (*call.effects, *removal.effects)}  # it may undo the removal
    effects = repeated(seen) if call is removal else [each for each in seen.effects or () if each.table in tables]
    if seen.is_refused:
        return None
    if not effects:
        return seen.without_effect()
    id_ = value_of(use, seen.trial.sent[0], seen.record)
    lost = [effect for effect in seen.effects_of(removal) if effect.kind == "rows" and effect.amount < 0]
    is_gone = bool(removal.words & DELETE_VERBS) or any(effect.alters(id_) for effect in lost)
    if call.words & _CREATES_IF_ABSENT and is_gone and ("skipped-step", call.id) not in seen.refused:
        if "skipped-step" not in seen.probes:
            reason = f"{call.name} took effect, but it may create what it does not find. Add --only skipped-step."
            return Unjudged(reason, is_unknown=True)
        return Unjudged(f"{call.name} creates what it does not find.")
    # A receipt or a comment for something that was cancelled leaves it as it is.
    altered = [effect for effect in effects if effect.kind == "value" and (effect.alters(id_) or not seen.has_state)]
    is_error = is_gone or call is removal or bool(call.words & _ADVANCES)
    if altered and not is_error:
        effects, is_error = altered, True
    is_error = is_error and not _restores(call, seen.effects_of(removal))
    detail = f"{call.name} took effect after {removal.name} on the same id ({seen.describe(effects)})."
    guard = {"tools": {call.name: {"duplicates": "block"}}} if call is removal else None
    return Suspicion("error" if is_error else "warning", detail, seen.unchanged(effects), guard=guard)


def _restores(call: Call, removal: list[Effect]) -> bool:
    """Return whether a write itself sends the flag that a removal switched, as `active: true` undoes a soft delete."""
    flags = {pointer.last_key(path) for path, value in walk.leaves(call.step.arguments) if isinstance(value, bool)}
    switched = {pointer.last_key(effect.at) for effect in removal if effect.kind != "rows"}
    return not call.removes and not flags.isdisjoint(switched)
