"""`bad-argument`: values that a tool's schema forbids, and amounts of zero or less."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from calltape_oracles.inference import names
from calltape_oracles.inference.times import is_number
from calltape_proxy.model.jsontext import Json, canonical, dump_text
from calltape_proxy.model.records import CallRecord
from calltape_proxy.values import pointer, schema, validation, walk
from calltape_proxy.values.pointer import MISSING
from calltape_replay.probe.journey import Call, Journey
from calltape_replay.probe.trials import Judgement, Seen, Skip, Suspicion, Trial, variant
from calltape_replay.scenario import references
from calltape_replay.scenario.format import ScenarioCheck
from calltape_replay.scenario.references import steps_named, with_value

MAX_FOR_STEP = 8
_MAX_DEPTH = 6
_MAX_TEXT = 10_000
_MAX_SHOWN = 20
_AMOUNTS = frozenset(("amount", "price", "cost", "cents", "total", "quantity", "qty", "nights", "seats", "guests"))
_SIGNED = frozenset(("adjust", "adjustment", "ledger", "entry", "transaction", "delta", "change", "balance", "offset"))
_DECIMAL = re.compile(r"-?\d{1,15}(\.\d+)?")
_INTERNAL_ERROR = -32603
_TRACE = re.compile(
    r"Traceback \(most recent call last\)|\n\s+at .+:\d+:\d+|goroutine \d+ \[|^Internal ([Ss]erver )?[Ee]rror"
    r"|\b(Type|Key|Index|Attribute|ZeroDivision)Error\b|division by zero|Cannot read propert|NullPointer"
    r"|not supported between instances|unsupported operand"
)


@dataclass(frozen=True, repr=False)
class BadValue:
    """A value for one argument. `keyword` is the part of the schema that forbids it, if any does.

    A required argument that is left out has the value MISSING.
    """

    path: pointer.Path
    value: Json
    keyword: str | None = None
    limit: Json = None  # that keyword's value

    def put_in(self, arguments: Json) -> Json:
        """Return a copy of a step's arguments with this value in it."""
        if self.value is not MISSING:
            return with_value(arguments, self.path, self.value)
        parent = pointer.at(arguments, self.path[:-1])
        return with_value(arguments, self.path[:-1], {key: parent[key] for key in parent if key != self.path[-1]})

    def describe(self) -> str:
        """Return how the call is sent, as in "with /qty = -2"."""
        place = pointer.join(self.path)
        if self.value is MISSING:
            return f"without {place}"
        if isinstance(self.value, str) and len(self.value) > _MAX_SHOWN:
            return f"with {len(self.value)} characters in {place}"
        return f"with {place} = {dump_text(self.value)}"


def trials(journey: Journey, seed: int) -> Iterator[Trial | Skip]:
    """Yield up to MAX_FOR_STEP trials for each step. Where there are more values to try, the seed picks among them."""
    for call in journey.calls:
        if not call.is_probed or journey.is_login(call):
            continue
        values = _forbidden(call)
        values += [bad for bad in _not_positive(journey, call) if all(_differs(bad, other) for other in values)]
        # With no filter, a removal might take every row.
        if not call.is_read and (journey.plan.starts_afresh or not call.removes):
            values += _omissions(call)
        if not values and not call.is_read:
            yield Skip("bad-argument", call.id, "It has no amount, and no other argument that can be made invalid.")
        random.Random(f"{seed} {call.id}").shuffle(values)
        values.sort(key=_rank)
        # What a read hands out, such as a quote, is stored only by the write that uses it.
        users = (each for each in journey.writes if call.is_read and call.id in steps_named(each.step.arguments))
        then = next((each for each in users if _follows_directly(journey, call, each)), None)
        for number, bad in enumerate(values[:MAX_FOR_STEP], 1):
            sent = [variant(call, f"bad-{number}", arguments=bad.put_in(call.step.arguments), must_answer=True)]
            if then:
                relinked = _relinked(then.step.arguments, call.id, sent[0].id or "")
                sent.append(variant(then, f"with-{sent[0].id}", arguments=relinked, optional=True))
            what = bad.describe()
            judge = partial(_judge, bad)
            yield Trial("bad-argument", call, journey.before(call), sent, judge, what, then=then, shares_run=True)


def amounts(call: Call) -> Iterator[tuple[pointer.Path, Json]]:
    """Yield each amount above zero that a step sends as it is written, as a number or as text."""
    for path, value in walk.leaves(call.step.arguments):
        is_written = not any(str(step).startswith("$") for step in path)
        is_amount = names.mentions(pointer.last_key(path), _AMOUNTS) and not names.may_be_id_key(pointer.last_key(path))
        if is_written and is_amount and (_number(value) or 0) > 0:
            yield path, value


def _judge(bad: BadValue, seen: Seen) -> Judgement:
    call, record, what = seen.trial.call, seen.record, seen.trial.what
    if record is None:
        detail = f"The service gave no reply to {call.name} {what}."
        return Suspicion("error", detail, guard=_guard(call, bad), is_fatal=True)
    crash = _crash(record, bad, seen)
    if crash:
        return crash
    if seen.is_refused or (call.is_read and not seen.trial.then):
        return None
    if bad.value is MISSING:
        if not seen.lasting:
            return seen.without_effect()
        # The service may have a default for it, so nothing forbidden need have been stored.
        detail = f"{call.name} took effect {what}, which its schema requires ({seen.describe(seen.lasting)})."
        return Suspicion("warning", detail, seen.unchanged(seen.lasting))
    check = _stored(bad, seen)
    if check is None:
        return None if seen.lasting or seen.trial.then else seen.without_effect()
    is_zero = bad.keyword is None and _number(bad.value) == 0
    reason = f"which its schema forbids ({bad.keyword})" if bad.keyword else "which is not above zero"
    detail = f"{call.name} was accepted {what}, {reason}, and the value reached {check.at}."
    return Suspicion("warning" if is_zero else "error", detail, [check], guard=_guard(call, bad))


def _crash(record: CallRecord, bad: BadValue, seen: Seen) -> Suspicion | None:
    call, status = seen.trial.call, record.returned.status
    if status == HTTPStatus.INTERNAL_SERVER_ERROR:
        detail = f"{call.name} crashed {seen.trial.what}: its status was 500."
        return Suspicion("error", detail, expect={"status": {"$lt": 500}}, guard=_guard(call, bad))
    if seen.is_refused and _TRACE.search(record.returned.text):
        # Some SDKs give every refusal the code of an internal error, so the code alone shows nothing.
        is_internal = pointer.get(record.error, "/code") == _INTERNAL_ERROR
        detail = f"{call.name} replied with an unhandled error {seen.trial.what}."
        expect = {"text": {"$not": {"$pattern": _TRACE.pattern}}}
        return Suspicion("error" if is_internal else "warning", detail, expect=expect, guard=_guard(call, bad))
    return None


def _stored(bad: BadValue, seen: Seen) -> ScenarioCheck | None:
    """Return the check that the value is not where it was found, or None if it was stored nowhere."""
    happy = seen.trial.watched.effects
    usual = {(at, canonical(value)) for effect in happy for at, value in effect.new_values()}
    key = names.words(pointer.last_key(bad.path))
    number = _number(bad.value) if bad.keyword != "type" else None
    for effect in seen.lasting:
        for at, value in effect.new_values():
            is_same = canonical(value) == canonical(bad.value) or (number is not None and _number(value) == number)
            is_telling = names.words(pointer.last_key(at)) == key or len(str(bad.value)) > 1
            if is_same and is_telling and (at, canonical(value)) not in usual:
                return ScenarioCheck(
                    state=effect.source, at=at, flat=True, where={"$eq": value}, during=seen.during, added=0
                )
    directions = {effect.place: effect.amount for effect in happy if effect.kind == "number"}
    for effect in seen.lasting:
        is_reversed = effect.amount * directions.get(effect.place, 0) < 0
        was_set = any(_number(value) is not None and at == effect.at for at, value in _set_by_step(seen))
        if is_reversed and not was_set and (number or 0) < 0:
            return effect.at_most(0, seen.during)
    return None


def _set_by_step(seen: Seen) -> Iterator[tuple[str, Json]]:
    """Yield the places that took one of the step's own values in the happy run. They may move either way."""
    sent = {_number(value) for _, value in walk.leaves(seen.trial.call.step.arguments)}
    for effect in seen.trial.watched.effects:
        yield from ((at, value) for at, value in effect.new_values() if _number(value) in sent)


def _guard(call: Call, bad: BadValue) -> Json:
    """Return a rule that denies such values, where a matcher can say which they are."""
    operators = {"minimum": "$lt", "exclusiveMinimum": "$lte", "maximum": "$gt", "exclusiveMaximum": "$gte"}
    matcher: Json
    if bad.keyword in operators and is_number(bad.limit):
        matcher = {operators[bad.keyword]: bad.limit}
    elif bad.keyword == "enum":
        matcher = {"$not": {"$in": bad.limit}}
    elif bad.keyword is None:
        matcher = {"$lte": 0} if is_number(bad.value) else {"$pattern": r"^(-|[0.]+$)"}
    else:
        return None
    for step in reversed(bad.path):
        matcher = {"$contains": matcher} if type(step) is int else {step: matcher}
    return {"rules": [{"tool": call.name, "when": {"arguments": matcher}, "action": "deny"}]}


def _not_positive(journey: Journey, call: Call) -> Iterator[BadValue]:
    if call.is_read and not any(call.id in steps_named(each.step.arguments) for each in journey.writes):
        return
    for path, value in amounts(call):
        key = pointer.last_key(path)
        sent = (leaf for each in journey.calls if each.name == call.name for leaf in walk.leaves(each.step.arguments))
        is_signed = any(pointer.last_key(at) == key and (_number(leaf) or 0) < 0 for at, leaf in sent)
        rules = [rule for at, rule in _fields(call) if at == path]
        is_bounded = any("minimum" in rule or "exclusiveMinimum" in rule for rule in rules)  # its schema has the say
        may_be_negative = any("negative" in str(rule.get("description", "")).lower() for rule in rules)
        if is_signed or is_bounded or may_be_negative or call.words & _SIGNED or names.mentions(key, _SIGNED):
            continue
        yield BadValue(path, f"-{value}" if isinstance(value, str) else -value)
        yield BadValue(path, "0" if isinstance(value, str) else 0)


def _forbidden(call: Call) -> list[BadValue]:
    """Return values that the tool's schema forbids, as its validator confirms."""
    root = call.tool.get("inputSchema")
    found: list[BadValue] = []
    fields = list(_fields(call))
    for path, rule in fields:
        alternatives = {"anyOf": [other for at, other in fields if at == path and not schema.branches(other)]}
        for keyword, value in _breaches(rule):
            bad = BadValue(path, value, keyword, rule[keyword])
            definitions = {name: root[name] for name in schema.DEFINITIONS if isinstance(root, dict) and name in root}
            is_forbidden = validation.validate(definitions | alternatives, value).verdict is False
            if is_forbidden and all(_differs(bad, other) for other in found):
                found.append(bad)
    return found


def _breaches(rule: schema.Schema) -> Iterator[tuple[str, Json]]:
    for keyword, shift in (("minimum", -1), ("exclusiveMinimum", -1), ("maximum", 1), ("exclusiveMaximum", 0)):
        if is_number(rule.get(keyword)) and abs(rule[keyword]) < 2**31:
            yield keyword, rule[keyword] + shift
    if is_number(rule.get("minimum")) and rule["minimum"] > 0:
        yield "minimum", -2
    if isinstance(rule.get("enum"), list):
        yield "enum", "not-a-choice"
    if type(rule.get("maxLength")) is int and rule["maxLength"] < _MAX_TEXT:
        yield "maxLength", "x" * (rule["maxLength"] + 1)
    if rule.get("minLength"):
        yield "minLength", ""
    if "pattern" in rule:
        yield "pattern", "not the pattern!"
    if rule.get("type") in ("integer", "number", "boolean", "array", "object"):
        yield "type", "not-that-type"
    if rule.get("type") == "string":
        yield "type", 86421


def _omissions(call: Call) -> list[BadValue]:
    """Return each argument that the step sends and that the schema requires."""
    root = call.tool.get("inputSchema")
    paths = []
    for path, rule in (((), root), *_fields(call)):
        sent = pointer.at(call.step.arguments, path)
        if isinstance(sent, dict) and isinstance(rule, dict) and isinstance(rule.get("required"), list):
            paths += [(*path, key) for key in sent if key in rule["required"]]
    return [BadValue(path, MISSING, "required") for path in dict.fromkeys(paths)]


def _fields(call: Call) -> Iterator[tuple[pointer.Path, schema.Schema]]:
    """Yield each place that a step fills itself, or could, with each schema that describes it."""
    root = call.tool.get("inputSchema")

    def visit(rule: Json, value: Json, path: pointer.Path, depth: int) -> Iterator[tuple[pointer.Path, schema.Schema]]:
        if not isinstance(rule, dict) or depth > _MAX_DEPTH or references.kind(value):
            return
        if "$ref" in rule:
            yield from visit(schema.resolve(root, rule["$ref"]), value, path, depth + 1)
            return
        if path:
            yield path, rule
        for branch in schema.branches(rule):
            yield from visit(branch, value, path, depth + 1)
        if isinstance(value, dict) and isinstance(rule.get("properties"), dict):
            for key, child in rule["properties"].items():
                if not names.is_single_use_key(key):
                    yield from visit(child, value.get(key), (*path, key), depth + 1)
        if isinstance(value, list) and value:
            yield from visit(rule.get("items"), value[0], (*path, 0), depth + 1)

    return visit(root, call.step.arguments, (), 0)


def _follows_directly(journey: Journey, read: Call, write: Call) -> bool:
    """Return whether a write needs nothing that the journey does between the read and it."""
    available = {call.id for call in (*journey.before(read), read)}
    return write.links <= available


def _relinked(value: Json, old: str, new: str) -> Json:
    if isinstance(value, list):
        return [_relinked(item, old, new) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: new if (key, item) == ("$from", old) else _relinked(item, old, new) for key, item in value.items()}


def _rank(bad: BadValue) -> int:
    """Most frameworks check types by themselves, and a zero is often allowed, so those are tried last."""
    if bad.keyword in ("type", "required"):
        return 2
    return int(_number(bad.value) == 0)


def _differs(one: BadValue, other: BadValue) -> bool:
    return one.path != other.path or canonical(one.value) != canonical(other.value)


def _number(value: Json) -> float | None:
    if is_number(value) or (isinstance(value, str) and _DECIMAL.fullmatch(value)):
        return float(value)
    return None
