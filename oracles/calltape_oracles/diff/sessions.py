"""Compares two sessions by their calls, catalogues, state changes and leaks."""

import re
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from calltape_oracles import leaks
from calltape_oracles.diff.values import Change, Comparer, LenientComparer, Side, Status, shape
from calltape_oracles.inference.generalize import looks_generated
from calltape_oracles.inference.generated_ids import created_ids
from calltape_oracles.inference.times import is_number
from calltape_oracles.leaks.places import keyless
from calltape_oracles.state import changes as state
from calltape_proxy.model.checks import Verdict
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord, MessageRecord, Recording
from calltape_proxy.protocols import comparable, routes
from calltape_proxy.values import pointer, walk
from calltape_proxy.values.diff import align
from calltape_proxy.values.pointer import MISSING


class CallPair(Struct):
    """A call of session `a` with its counterpart in `b`. One of them is None if the call was added or removed."""

    status: Status
    name: str
    a: dict[str, Any] | None
    b: dict[str, Any] | None
    changes: list[Change]


class Leak(Struct, frozen=True):
    """An exposure that only one of the sessions has."""

    status: Status
    service: str
    tool: str
    path: str
    kind: str
    direction: str
    outcome: str


class Comparison(Struct):
    """What changed from session `a` to session `b`. With nothing to compare, `verdict` is `unknown`."""

    same: bool
    verdict: Verdict
    a: dict[str, Any]
    b: dict[str, Any]
    calls: list[CallPair]
    catalogue: list[Change]
    state: list[Change]
    leaks: list[Leak]

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints. Numbers keep their spelling, which `msgspec.to_builtins` would lose."""
        calls = [{**asdict(pair), "changes": list(map(asdict, pair.changes))} for pair in self.calls]
        lists = {name: list(map(asdict, getattr(self, name))) for name in ("catalogue", "state", "leaks")}
        return {**asdict(self), "calls": calls, **lists}


def compare(a: Recording, b: Recording) -> Comparison:
    """Compare two sessions. A catalogue or a state is compared only if both sessions have one."""
    comparer = lenient_comparer(a, b)
    calls = _call_pairs(a, b, comparer)

    tools_a, tools_b = a.catalogue(), b.catalogue()
    catalogue = Comparer(_side(a), _side(b)).changes(tools_a, tools_b) if tools_a and tools_b else []

    effects_a, effects_b = _effects(a), _effects(b)
    effects = []
    for source in effects_a:
        if source in effects_b:
            effects += comparer.changes(effects_a[source], effects_b[source], (source,))

    leaked = changed_leaks([a], [b])
    same = all(pair.status == "same" for pair in calls) and not (catalogue or effects or leaked)
    has_evidence = bool(calls or (tools_a and tools_b) or effects_a.keys() & effects_b.keys())
    verdict = verdict_of(same=same, has_evidence=has_evidence)
    return Comparison(same, verdict, _session_summary(a), _session_summary(b), calls, catalogue, effects, leaked)


def verdict_of(*, same: bool, has_evidence: bool) -> Verdict:
    """Return the verdict of a comparison. To find no difference is a pass only if something was compared."""
    if not same:
        return "fail"
    return "pass" if has_evidence else "unknown"


def lenient_comparer(a: Recording, b: Recording) -> Comparer:
    """Return a comparer that sets aside the ids and the times of these two sessions."""
    return LenientComparer(_side(a), _side(b), _returned_strings(a) & _returned_strings(b))


def _side(recording: Recording) -> Side:
    return Side(recording.session.started, created_ids(recording))


def _session_summary(recording: Recording) -> dict[str, Any]:
    session = recording.session
    return {"id": session.id, "label": session.label, "service": session.service}


def _returned_strings(recording: Recording) -> frozenset[str]:
    """Return the strings in the data of the session's replies, apart from those with a time of day."""
    strings = (text for call in recording.calls for _, text in walk.strings(call.data))
    return frozenset(text for text in strings if not re.search(r"\d:\d\d", text))


def _comparable(recording: Recording) -> list[CallRecord]:
    """Return the calls, without what differs between two sendings of one API request."""
    messages = {message.n: message for message in recording.messages}
    return [_comparable_call(call, messages.get(call.request)) for call in recording.calls]


def _comparable_call(call: CallRecord, request: MessageRecord | None) -> CallRecord:
    if request is None or not isinstance(call.arguments, dict):
        return call
    http = pointer.get(request.body, "/params/http")
    if not isinstance(http, dict) or "body" not in http or "query" not in http:
        return call
    content_type = dict(request.headers).get("content-type", "")
    name, arguments, _ = comparable.read(call.name, call.arguments, http, content_type)
    service_arguments = call.service_arguments
    if service_arguments:
        _, service_arguments, _ = comparable.read(name, service_arguments, http, content_type)
    return replace(call, name=name, arguments=arguments, service_arguments=service_arguments)


def _call_pairs(first: Recording, second: Recording, comparer: Comparer) -> list[CallPair]:
    a, b = _comparable(first), _comparable(second)
    names, requests = [], []
    for calls, recording in ((a, first), (b, second)):
        names.append([keyless(call.name) for call in calls])
        requests.append([(keyless(call.name), shape(call.arguments, recording.session.started)) for call in calls])
    pairs = []
    for left, right in align(requests, names):
        shown_a = None if left is None else _call_summary(first.calls[left])
        shown_b = None if right is None else _call_summary(second.calls[right])
        if left is not None and right is not None:
            changes = _call_changes(a[left], b[right], comparer)
            pairs.append(CallPair("changed" if changes else "same", b[right].name, shown_a, shown_b, changes))
        elif left is not None:
            pairs.append(CallPair("removed", a[left].name, shown_a, None, []))
        elif right is not None:
            pairs.append(CallPair("added", b[right].name, None, shown_b, []))
    return pairs


def _call_summary(call: CallRecord) -> dict[str, Any]:
    return {"seq": call.seq, "outcome": call.outcome, "arguments": call.arguments, "result": call.result}


def _call_changes(a: CallRecord, b: CallRecord, comparer: Comparer) -> list[Change]:
    def compare_part(name: str, old: Json, new: Json) -> list[Change]:
        return comparer.changes(MISSING if old is None else old, MISSING if new is None else new, (name,))

    changes = compare_part("arguments", a.arguments or {}, b.arguments or {})
    if not changes:
        sent_a, sent_b = (call.service_arguments or call.arguments or {} for call in (a, b))
        changes = compare_part("service_arguments", sent_a, sent_b)
    changes += compare_part("outcome", a.outcome, b.outcome)

    ignored = {"_meta", "resultType"}
    if a.data is not None and b.data is not None:
        data_changes = compare_part("data", a.data, b.data)
        changes += data_changes
        ignored |= {"structuredContent", "body"}
        if data_changes:  # the text of a result mostly repeats its data, and one change should be reported once
            ignored.add("content")
    changes += compare_part("result", _without(a.result, ignored), _without(b.result, ignored))
    changes += compare_part("error", a.error, b.error)
    return changes


def _without(result: Json, keys: set[str]) -> Json:
    """Return a result without these keys, and without `isError: false`, which is the same as none."""
    if not isinstance(result, dict):
        return result
    return {key: part for key, part in result.items() if key not in keys and (key, part) != ("isError", False)}


def _effects(recording: Recording) -> dict[str, Json]:
    """Return what the session did to each state source, as a tree. What was there before makes no difference."""
    effects: dict[str, Json] = {}
    for message in recording.messages:
        if message.kind != "state" or not isinstance(message.body, dict):
            continue
        for source, readings in message.body.items():
            if not isinstance(readings, dict) or None in (readings.get("before"), readings.get("after")):
                continue
            tree: Json = {}
            for change in state.changes(readings["before"], readings["after"]):
                tree = _with_effect(tree, pointer.split(change.at), _effect(change, recording.session.started))
            effects[source] = tree
    return effects


def _effect(change: state.Change, now: float) -> Json:
    if change.has_rows:
        row_shape = partial(shape, now=now)
        return {"added": sorted(change.added, key=row_shape), "removed": sorted(change.removed, key=row_shape)}
    is_numeric = is_number(change.before) and is_number(change.after)
    if is_numeric and not looks_generated(pointer.last_key(change.at), change.after, now):
        return f"{change.after - change.before:+.12g}"
    return None if change.after is MISSING else change.after


def _with_effect(tree: Json, steps: list[str], effect: Json) -> Json:
    """Unlike `pointer.put`, this takes every step literally, since the keys come from the state and may be `*`."""
    if not steps:
        return effect
    return {**tree, steps[0]: _with_effect(tree.get(steps[0], {}), steps[1:], effect)}


def changed_leaks(a: list[Recording], b: list[Recording]) -> list[Leak]:
    """Return the exposures that only one of two groups of sessions has."""
    before, after = _exposures(a), _exposures(b)
    added = [Leak("added", service, *exposure) for exposure, service in after.items() if exposure not in before]
    removed = [Leak("removed", service, *exposure) for exposure, service in before.items() if exposure not in after]
    return added + removed


def _exposures(recordings: list[Recording]) -> dict[tuple[str, str, str, str, str], str]:
    """Return the service of each exposure. It is not part of the key, since two builds may have different names."""
    return {
        (routes.without_operation(one.tool), one.path, one.kind, one.direction, one.outcome): one.service
        for one in leaks.findings(recordings)
        if one.outcome == "exposed"
    }
