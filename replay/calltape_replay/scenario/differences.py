"""Puts the differences from a snapshot into words and diffs, and counts those that many scenarios share."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec import Struct

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.values import pointer
from calltape_proxy.values.pointer import MISSING
from calltape_replay.scenario.snapshots import rows, views
from calltape_replay.scenario.snapshots.comparing import Difference
from calltape_replay.scenario.snapshots.format import STATE, UNDONE

_MAX_VALUE_LENGTH = 160
_MAX_LINE_LENGTH = 400
_MAX_DIFF_LINES = 24
_CONTEXT = 40  # characters kept before the first that differs


class Finding(Struct, kw_only=True, omit_defaults=True):
    """One difference from the snapshot, or the same one in several rows. All of it is redacted."""

    step: str  # or `state:` and a source's name
    path: str
    change: str  # changed, lost, added, gained, repeated, moved, reworded, length or unseen
    fails: bool
    detail: str
    diff: list[str] = []
    places: int = 1
    cause: str = ""  # the same for findings that one change to the service would explain


class SharedChange(Struct, kw_only=True):
    """One change to the service, and the scenarios that met it."""

    detail: str
    diff: list[str]
    fails: bool
    scenarios: list[str]


def findings(differences: Iterable[Difference], calls: dict[str, str], redact: Callable[[str], str]) -> list[Finding]:
    """Return the differences in words. `calls` has each step's call, by its id."""
    found: dict[tuple[str, str, bool], Finding] = {}
    for difference in differences:
        call = calls.get(difference.name, difference.name)
        cause = redact(cause_of(difference, call))
        key = difference.name, cause, difference.fails
        if key in found:
            found[key].places += 1
            continue
        found[key] = Finding(
            step=difference.name,
            path=redact(pointer.join(difference.path)),
            change=difference.kind,
            fails=difference.fails,
            detail=redact(f"In {_subject(difference.name, calls)}, {_describe(difference)}"),
            diff=[redact(line) for line in _diff(difference)],
            cause=cause,
        )
    for finding in found.values():
        if finding.places > 1:
            finding.detail += f", and likewise in {counted(finding.places - 1, 'other place')}"
        finding.detail += "."
    return list(found.values())


def shared_changes(by_scenario: Iterable[tuple[str, Sequence[Finding]]]) -> list[SharedChange]:
    """Return each change once, with the scenarios that met it: failures first, and then the most widespread."""
    changes: dict[tuple[str, bool], SharedChange] = {}
    for scenario, found in by_scenario:
        for finding in found:
            first = SharedChange(detail=finding.detail, diff=finding.diff, fails=finding.fails, scenarios=[])
            change = changes.setdefault((finding.cause, finding.fails), first)
            if scenario not in change.scenarios[-1:]:
                change.scenarios.append(scenario)
    return sorted(changes.values(), key=lambda change: (not change.fails, -len(change.scenarios)))


def cause_of(difference: Difference, call: str) -> str:
    """Return a name that is the same wherever one change to a service shows."""
    steps = [pointer.WILDCARD if isinstance(step, int) else step for step in difference.path]
    is_field = isinstance(difference.path[-1], str)
    if is_field and difference.kind in ("lost", "added"):
        return f"{difference.kind} {steps[-1]}"
    cause = f"{difference.kind} {call} {pointer.join(steps)}"
    if is_field:
        return cause
    row = difference.actual if difference.expected is MISSING else difference.expected
    return f"{cause} {rows.rough_shape(row)[:_CONTEXT] if isinstance(row, str) else ''}"


def _subject(name: str, calls: dict[str, str]) -> str:
    if name in calls:
        return f"the reply to {calls[name]}"
    source = name.removeprefix(STATE)
    if source.endswith(UNDONE):
        return f"the changes to the state '{source.removesuffix(UNDONE)}' that later steps undo"
    return f"the changes to the state '{source}'"


def _describe(difference: Difference) -> str:
    path, expected, actual = difference.path, difference.expected, difference.actual
    span = "the change" if difference.name.endswith(UNDONE) else "the run"
    place = _place(path, difference.at, span)
    whole = _place(path[:-1], difference.at, span) if len(path) > 1 else ""
    if path[0] == "changes" and difference.kind == "added" and path[2:] in (("added",), ("removed",)):
        return f"{difference.at} also {'gained' if path[2] == 'added' else 'lost'} rows: {_brief(actual)}"
    if path[0] == "changes" and len(path) == 2 and difference.kind in ("lost", "gained"):
        if difference.kind == "lost":
            return f"this change did not happen: {_brief(expected)}"
        return f"this change was not expected: {_brief(actual)}"
    noun = "line" if _is_line(path) else "row"
    match difference.kind:
        case "lost" if isinstance(path[-1], int):
            text = f"{whole} lost a {noun}: {_brief(expected)}"
        case "lost":
            text = f"{place} is missing; it was {_brief(expected)}"
        case "added":
            text = f"{place} is new: {_brief(actual)}"
        case "gained":
            text = f"{whole} gained a {noun}: {_brief(actual)}"
        case "repeated":
            text = f"{whole} repeats a {noun}: {_brief(actual)}"
        case "moved":
            text = f"{place} is in another order"
        case "length":
            text = f"{place} has {counted(actual, 'row')}"
            if expected is not MISSING:
                text += f"; expected {expected}"
        case "unseen":
            text = f"{place} has {counted(len(actual), 'row')}"
        case "reworded":
            text = f"{place} is reworded: {_brief(actual, expected)}; it was {_brief(expected, actual)}"
        case _:
            text = f"{place} is {_brief(actual, expected)}; expected {_brief(expected, actual)}"
    return f"{text} ({difference.reason})" if difference.reason else text


def _is_line(path: pointer.Path) -> bool:
    return path[:-1] == ("text",) or path[-2:-1] == (views.LINES,)


def _place(path: pointer.Path, at: str = "", span: str = "") -> str:
    if at and len(path) > 2:
        return _place_in_change(at, path[2], path[3:], span)
    if _is_line(path) and isinstance(path[-1], int):
        return f"line {path[-1] + 1} of {_place(path[:-1])}"
    part, *rest = [step for step in path if step not in views.WRAPPERS]
    if part == "headers" and rest:
        return f"the header {' '.join(map(str, rest))}"
    if part == "structured":
        return "structuredContent"
    if not rest:
        return "the list" if part == "changes" else f"the {part}"
    return pointer.join(rest if part == "data" else [part, *rest])


def _place_in_change(at: str, side: str | int, rest: pointer.Path, span: str) -> str:
    subject = {"added": at, "removed": f"what was removed from {at}"}.get(str(side), f"{at} {side} {span}")
    if not rest:
        return subject
    if side == "added":
        return f"{pointer.join(rest[1:]) or 'the value'} of a row added to {at}"
    return f"{pointer.join(rest)} of {subject}"


def _brief(value: Json, other: Json = MISSING) -> str:
    """Return a value on one line. Of a long one, that is the part in which it departs from the other."""
    text = jsontext.dump_text(value)
    if len(text) <= _MAX_VALUE_LENGTH:
        return text
    start = 0
    if other is not MISSING:
        pairs = enumerate(zip(text, jsontext.dump_text(other) + "\0", strict=False))
        start = max(0, next((index for index, (one, two) in pairs if one != two), len(text)) - _CONTEXT)
    end = start + _MAX_VALUE_LENGTH
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"


def _diff(difference: Difference) -> list[str]:
    if difference.kind in ("length", "unseen"):
        return []
    key = difference.path[-1]
    before, after = (_lines(side, key) for side in (difference.expected, difference.actual))
    changed = [line for line in list(difflib.unified_diff(before, after, lineterm="", n=1))[2:] if line[:2] != "@@"]
    lines = [f"{line[0]} {line[1:_MAX_LINE_LENGTH]}" for line in changed[:_MAX_DIFF_LINES]]
    if len(changed) > _MAX_DIFF_LINES:
        lines.append(f"  … and {counted(len(changed) - _MAX_DIFF_LINES, 'more line')}")
    return lines


def _lines(value: Any, key: str | int) -> list[str]:
    if value is MISSING:
        return []
    if views.wrapper_of(value):
        (value,) = value.values()
    if isinstance(value, list) and value:
        return [jsontext.as_text(row) for row in value]
    if isinstance(key, int):
        return [jsontext.as_text(value)]
    return [f"{key}: {jsontext.dump_text(value)}"]
