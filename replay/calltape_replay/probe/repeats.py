"""`retry` and `race`: a write is sent again, or several times at once."""

import dataclasses
import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from calltape_oracles.inference import names
from calltape_proxy.model.jsontext import Json
from calltape_proxy.values import pointer, walk
from calltape_replay.probe.effects import Effect
from calltape_replay.probe.journey import Call, Journey
from calltape_replay.probe.ledgers import amounts_in
from calltape_replay.probe.shifts import Shift
from calltape_replay.probe.trials import Judgement, Seen, Skip, Suspicion, Trial, Unjudged, bare, doubt, unobservable
from calltape_replay.scenario.format import ScenarioCheck
from calltape_replay.scenario.references import steps_named

COPIES = 5
_MORE_THAN_ONCE = 1.5  # times as far as one call moves a time
_KEY = re.compile(r"idempot|dedup|client_(request_)?token")
_WARNS_OF_REPEATS = re.compile(
    r"\b(repeat|retry|twice|again)[^.]{0,80}\b(unless|without)\b|without [^.]{0,40}key", re.I
)
_ONE_USE = frozenset(("quote", "hold"))
_SPENDS = frozenset(("accept", "confirm", "book", "redeem", "capture", "convert", "checkout", "pay", "commit", "order"))
_SETS = frozenset(("put", "patch", "delete", "set", "update", "remove"))


def trials(journey: Journey) -> Iterator[Trial | Skip]:
    """Yield a retry and a race for each write."""
    for call in journey.writes:
        promise = _promise(journey, call)
        offered = _offered_key(call)
        if offered and not _sends_key(call):
            arguments = call.step.arguments | {offered: {"$fresh": f"{call.id}-{offered}"}}
            keyed = dataclasses.replace(call, step=replace(call.step, arguments=arguments))
            yield from _repeats(journey, call, keyed, f"it had the same {offered}")
            if not call.is_idempotent and _WARNS_OF_REPEATS.search(str(call.tool.get("description"))):
                promise = None  # it says that only the key makes a repeat safe
        yield from _repeats(journey, call, call, promise)


def _repeats(journey: Journey, call: Call, sending: Call, promise: str | None) -> Iterator[Trial]:
    before = journey.before(call)
    again = bare(sending.step, id=f"{call.id}-again")
    yield Trial("retry", call, [*before, sending], [again], partial(_judge_retry, promise), "again", needs={call.id})
    together = bare(sending.step, at_once=COPIES)
    yield Trial("race", call, before, [together], partial(_judge_race, promise), f"{COPIES} times at once")


def repeated(seen: Seen) -> list[Effect]:
    """Return the effects of a second call that go the same way as those of the first."""
    first = {effect.place: effect.amount for effect in seen.effects_of(seen.trial.call)}
    return [effect for effect in seen.effects or () if effect.amount * first.get(effect.place, 0) > 0]


def _judge_retry(promise: str | None, seen: Seen) -> Judgement:
    doubled = repeated(seen)
    what = f"Sending {seen.trial.call.name} again repeated its effect"
    if doubled:
        return _suspicion(seen, what, promise, doubled, seen.unchanged(doubled))
    moved = [shift for shift in seen.shifts if shift.moved is not None]
    same = [shift for shift in moved if any(map(shift.repeats, _in_happy_run(seen, shift)))]
    if same:
        checks = [shift.unchanged(seen.during) for shift in same]
        return _suspicion(seen, what, promise, [shift.effect for shift in same], checks)
    if moved:
        detail = (
            f"Sending {seen.trial.call.name} again moved a time by more than had passed, though not as the first call "
            f"did ({seen.describe([shift.effect for shift in moved])})."
        )
        return Suspicion("warning", detail, [shift.unchanged(seen.during) for shift in moved])
    asides = [effect for effect in seen.asides if not seen.is_refused or amounts_in(effect)]  # a log notes refusals
    if asides:
        return doubt(seen, asides, seen.unchanged(asides))
    return _without_doubling(seen)


def _in_happy_run(seen: Seen, shift: Shift) -> list[Shift]:
    return [each for each in seen.trial.call.shifts if each.effect.place == shift.effect.place]


def _judge_race(promise: str | None, seen: Seen) -> Judgement:
    once = {effect.place: effect.amount for effect in seen.trial.call.effects if effect.kind != "text"}
    multiplied = []
    for effect in seen.effects or ():
        if once.get(effect.place) and round(effect.amount / once[effect.place], 4) in range(2, COPIES + 1):
            multiplied.append(effect)
    what = f"Sending {seen.trial.call.name} {COPIES} times at once had the effect of more than one call"
    if multiplied:
        checks = [effect.at_most(once[effect.place], seen.during) for effect in multiplied]
        return _suspicion(seen, what, promise, multiplied, checks)
    return _judge_raced_times(promise, what, seen) or _judge_raced_asides(seen) or _without_doubling(seen)


def _judge_raced_times(promise: str | None, what: str, seen: Seen) -> Judgement:
    for shift in seen.shifts:
        once = max((each.gain for each in _in_happy_run(seen, shift)), key=abs, default=0)
        if not once or shift.gain / once < _MORE_THAN_ONCE:
            continue
        check = shift.at_most(once * _MORE_THAN_ONCE, seen.during)
        if check:
            return _suspicion(seen, what, promise, [shift.effect], [check])
        reason = f"{what} ({seen.describe([shift.effect])}), but no scenario can check how far that time moves."
        return Unjudged(reason, is_unknown=promise is not None)
    return None


def _judge_raced_asides(seen: Seen) -> Judgement:
    once = {effect.place: effect.amount for effect in seen.trial.call.asides}
    grown = [effect for effect in seen.asides if effect.amount > once.get(effect.place, 0)]
    if not grown:
        return None
    return doubt(seen, grown, [effect.at_most(once.get(effect.place, 0), seen.during) for effect in grown])


def _without_doubling(seen: Seen) -> Judgement:
    call = seen.trial.call
    if seen.trial.probe == "retry" and seen.is_refused:
        return None
    if seen.effects is None or not call.acts:
        return unobservable(call, has_state=seen.has_state and seen.effects is not None)
    if not seen.has_state and not any(effect.amount for effect in call.effects) and call.words.isdisjoint(_SETS):
        reason = f"The journey's reads show that {call.name} took effect, but not how often. Give it a `state`."
        return Unjudged(reason, is_unknown=True)
    return None


def _suspicion(
    seen: Seen, what: str, promise: str | None, effects: list[Effect], checks: list[ScenarioCheck]
) -> Suspicion:
    guard = {"tools": {seen.trial.call.name: {"duplicates": "block"}}}
    if promise:
        return Suspicion("error", f"{what}, although {promise} ({seen.describe(effects)}).", checks, guard=guard)
    detail = f"{what} ({seen.describe(effects)}). Nothing promised otherwise."
    return Suspicion("warning", detail, checks, guard=guard)


def _promise(journey: Journey, call: Call) -> str | None:
    """Return a clause that says why a repeat should change nothing, if the service gave a reason to think so."""
    key = _sends_key(call)
    if key:
        return f"it had the same {key}"
    if call.method in ("PUT", "DELETE"):
        return f"{call.method} is idempotent"
    if call.is_idempotent:
        return "the tool declares idempotentHint"
    for use in call.ids:
        if not (use.is_link and use.origin):
            continue
        origin = journey.by_id[use.origin]
        kinds = _ONE_USE & (names.nouns(use.key) or origin.words)
        is_about_it = any(not kinds.isdisjoint(names.nouns(part)) for part in call.name.split("/"))
        if kinds and (not is_about_it or call.words & _SPENDS):  # a note on a quote does not use it up
            return f"it used the one {min(kinds)} that {origin.name} handed out"
    return None


def _sends_key(call: Call) -> str | None:
    """Return the name of the idempotency key that a step sends, if it sends one."""
    for name in call.step.headers:
        if _is_key(name):
            return name
    for path, value in walk.leaves(call.step.arguments):
        keys = [step for step in path if isinstance(step, str) and not step.startswith("$")]
        for key in keys:
            if value is not None and _is_key(key):
                return key
    for key, value in call.step.arguments.items():
        if value and not steps_named(value) and _is_described_as_key(key, _properties(call).get(key)):
            return key
    return None


def _offered_key(call: Call) -> str | None:
    for key, schema in _properties(call).items():
        if _is_key(key) or _is_described_as_key(key, schema):
            return key
    return None


def _properties(call: Call) -> dict[str, Json]:
    properties = pointer.get(call.tool, "/inputSchema/properties")
    return properties if isinstance(properties, dict) else {}


def _is_key(name: str) -> bool:
    return _KEY.search("_".join(names.words(name))) is not None


def _is_described_as_key(key: str, schema: Json) -> bool:
    """A `request_id` may be only for tracing, so it counts where its description speaks of repeats."""
    description = str(pointer.get(schema, "/description"))
    speaks_of_repeats = re.search("idempot|dedup|duplicate|retr(y|ies)", description, re.IGNORECASE)
    return bool(speaks_of_repeats) and names.may_be_id_key(key) and names.is_single_use_key(key)
