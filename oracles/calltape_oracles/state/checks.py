"""Judges a source's readings against what was expected of it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from calltape_oracles.inference.times import is_number
from calltape_oracles.pairing import pair
from calltape_oracles.redacting_matcher import RedactingMatcher, amount, listed
from calltape_oracles.state.changes import Change, compare_rows, is_absent, rows_of
from calltape_oracles.state.format import StateCheck
from calltape_oracles.state.source_context import Lines
from calltape_oracles.state.timeline import Reading, Timeline
from calltape_proxy.model.checks import Check
from calltape_proxy.model.jsontext import Json, canonical
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.values import pointer
from calltape_proxy.values.pointer import MISSING

_VERBS = {"added": "gained", "removed": "lost", "changed": "had changes to"}
_DECIMAL = re.compile(r"-?\d{1,15}(\.\d+)?")
_SIDE_ALIASES = {"before": "before", "from": "before", "after": "after", "to": "after"}

_Row = tuple[str, Json, Json]  # its name, and its value before and after


def judge(id_: str, check: StateCheck, timeline: Timeline, matcher: RedactingMatcher, step: str | None = None) -> Check:
    """Judge one check, from the first reading to the last or else over one step."""
    first, last = timeline.span(step)
    if last.problem:
        return Check(id_, "unknown", last.problem)
    if first.problem and check.is_relative:
        return Check(id_, "unknown", first.problem)
    before, after = sides(check, first, last, matcher)
    if isinstance(last.value, Lines) and check.at and after is MISSING and not check.at[1:].isdecimal():
        return Check(id_, "unknown", f"The state '{timeline.name}' is text, not JSON, so it has no {check.at}.")

    during = f" during {last.call}" if step else timeline.during(check.at)
    comparison = _Comparison(check, timeline, matcher, before, after, during)
    if failures := list(comparison.failures()):
        return Check(id_, "fail", " ".join(failures), "service")
    if before is MISSING and after is MISSING and check.expect is None:
        return Check(id_, "unknown", f"The state '{timeline.name}' has nothing at {check.at}. Check `at`.")
    if check.is_relative and (changes := timeline.changes(before, after, check.at)):
        return Check(id_, "pass", f"{describe_all(changes, timeline.name, matcher)}{during}.")
    return Check(id_, "pass", f"{comparison.name} is as expected.")


def reads_change_nothing(timeline: Timeline, matcher: RedactingMatcher) -> Check | None:
    """Check that no `read` call changed the state. Return None if no such call was made."""
    id_ = f"reads:{timeline.name}"
    reads = [(before, after) for before, after in pairwise(timeline.readings) if after.only_read]
    if not reads:
        return None
    problems = []
    for before, after in reads:
        if problem := before.problem or after.problem:
            problems.append(problem)
        elif changes := timeline.changes(before.value, after.value):
            description = describe_all(changes, timeline.name, matcher)
            return Check(id_, "fail", f"{description} during {after.call}, which should only read.", "service")
    if problems:
        return Check(id_, "unknown", problems[0])
    return Check(id_, "pass", f"{counted(len(reads), 'read')} changed nothing.")


def sides(check: StateCheck, first: Reading, last: Reading, matcher: RedactingMatcher) -> tuple[Json, Json]:
    """Return the two values that a check is about. `where` keeps a row that matches in either reading."""
    before, after = first.at(check.at), last.at(check.at)
    if check.flat:
        before, after = flattened(before, check.at), flattened(after, check.at)
    if check.where is None:
        return before, after
    matched_once: set[int] = set()
    for _, old, new in compare_rows(before, after).changed:
        if matcher.matches(check.where, old) or matcher.matches(check.where, new):
            matched_once |= {id(old), id(new)}

    def is_kept(row: Json) -> bool:
        return id(row) in matched_once or matcher.matches(check.where, row)

    def filtered(rows: Json) -> Json:
        if isinstance(rows, dict):
            return {key: row for key, row in rows.items() if is_kept(row)}
        if isinstance(rows, list):
            return [row for row in rows if is_kept(row)]
        return rows

    return filtered(before), filtered(after)


def flattened(found: Json, at: str) -> list[Json]:
    """Return what a pointer found as one list, however many `*`s the pointer has."""
    items = [] if found is MISSING else [found]
    for _ in range(pointer.split(at).count(pointer.WILDCARD)):
        items = [item for inner in items for item in rows_of(inner)]
    return items


def total(values: list[Json]) -> float:
    """Return the sum of the numbers among these values, with those that are written as text, such as "86.40"."""
    numbers = [float(value) if _DECIMAL.fullmatch(str(value)) and isinstance(value, str) else value for value in values]
    result: float = sum(number for number in numbers if is_number(number))
    return result


def rise(before: Json, after: Json) -> Json:
    """Return how much a number rose, without binary rounding, or MISSING. One that was absent counts as 0."""
    if is_absent(before):
        before = 0
    if not (is_number(before) and is_number(after)):
        return MISSING
    if isinstance(before, int) and isinstance(after, int):
        return after - before
    return round(after - before, 6)


def describe(change: Change, source: str, matcher: RedactingMatcher) -> str:
    """Return a redacted phrase such as "bookings gained 1 row"."""
    name = _name(change.at, source)
    if change.has_rows:
        moves = (("gained", change.added), ("lost", change.removed))
        return f"{name} " + " and ".join(f"{verb} {counted(len(rows), 'row')}" for verb, rows in moves if rows)
    if change.before is MISSING:
        return f"{name} appeared"
    if change.after is MISSING:
        return f"{name} disappeared"
    key = pointer.last_key(change.at)
    return f"{name} went from {matcher.show(change.before, key)} to {matcher.show(change.after, key)}"


def describe_all(changes: list[Change], source: str, matcher: RedactingMatcher) -> str:
    """Return one redacted phrase for several changes."""
    return listed([describe(change, source, matcher) for change in changes])


class _Comparison:
    """One check, with its value before and after. `during` names the calls that changed the value."""

    def __init__(
        self, check: StateCheck, timeline: Timeline, matcher: RedactingMatcher, before: Json, after: Json, during: str
    ) -> None:
        self.name = _name(check.at, timeline.name)
        self._check = check
        self._timeline = timeline
        self._matcher = matcher
        self._before = before
        self._after = after
        self._during = during
        self._after_a_change = f", after a change{during}" if during else ""

    def failures(self) -> Iterator[str]:
        """Yield a sentence for each part of the check that does not hold."""
        check = self._check
        for kind in _VERBS:
            wanted = getattr(check, kind)
            if wanted is not None:
                yield from self._row_failures(kind, wanted)
        if check.unchanged is not None:
            yield from self._unchanged_failures(check.unchanged)
        if check.count is not None or check.unique:
            yield from self._collection_failures()
        # With both `by` and `expect`, one run could not tell a counter from a setting, so either is accepted.
        was_already_set = (
            check.expect is not None
            and self._before == self._after
            and self._matcher.matches(check.expect, self._after)
        )
        if check.by is not None and not was_already_set:
            yield from self._rise_failures(check.by)
        elif check.expect is not None:
            yield from self._value_failures(check.expect)

    def _rise_failures(self, wanted: Json) -> Iterator[str]:
        risen = rise(self._before, self._after)
        if self._check.flat:
            risen = rise(total(self._before), total(self._after))
        if risen is MISSING:
            yield f"{self.name} is not a number, so it cannot have changed by {amount(wanted)}."
        elif not self._matcher.matches(wanted, risen):
            yield f"{self.name} changed by {risen}{self._during}; expected {amount(wanted)}."

    def _value_failures(self, wanted: Json) -> Iterator[str]:
        if isinstance(self._after, Lines) and self._matcher.matches(wanted, "\n".join(self._after)):
            return
        if notes := self._matcher.differences(wanted, self._after, pointer.last_key(self._check.at)):
            yield f"In {self.name}, {listed(notes)}{self._after_a_change}."

    def _unchanged_failures(self, unchanged: bool) -> Iterator[str]:
        changes = self._timeline.changes(self._before, self._after, self._check.at)
        if unchanged and changes:
            yield f"{describe_all(changes, self._timeline.name, self._matcher)}{self._during}; expected no change."
        elif not unchanged and not changes:
            yield f"{self.name} did not change; expected a change."

    def _collection_failures(self) -> Iterator[str]:
        check = self._check
        if not _holds_rows(self._after):
            yield f"{self.name} is a single value, not a set of rows."
            return
        rows = [row for row in rows_of(self._after) if check.where is None or self._matcher.matches(check.where, row)]
        if check.count is not None and not self._matcher.matches(check.count, len(rows)):
            yield f"{self.name} has {counted(len(rows), 'row')}; expected {amount(check.count)}."
        if check.unique:
            yield from self._uniqueness_failures(rows, [] if check.unique is True else check.unique)

    def _uniqueness_failures(self, rows: list[Json], fields: list[str]) -> Iterator[str]:
        pointers = ["/" + field.removeprefix("/") for field in fields] or [""]
        keys = [[pointer.get(row, location, selectors=True) for location in pointers] for row in rows]
        complete = [key for key in keys if MISSING not in key]
        if rows and not complete:
            yield f"No row of {self.name} has {' and '.join(fields)}. Check `unique`."
            return
        copies = max(Counter(canonical(key) for key in complete if None not in key).values(), default=0)
        if copies > 1:
            shared = " and ".join(fields) or "content"
            yield f"{copies} rows of {self.name} have the same {shared}{self._after_a_change}."

    def _row_failures(self, kind: str, wanted: Json) -> Iterator[str]:
        """Judge `added`, `removed` or `changed`."""
        before, after = self._before, self._after
        if kind == "changed" and isinstance(wanted, bool):
            yield from self._unchanged_failures(not wanted)
        elif kind == "changed" and _as_transition(wanted) and not isinstance(after, list):
            transition, key = {"before": before, "after": after}, pointer.last_key(self._check.at)
            if notes := self._matcher.differences(_as_transition(wanted), transition, key):
                yield f"In {self.name}, {listed(notes)}."
        elif _holds_rows(before) and _holds_rows(after):
            yield from self._matched_row_failures(kind, wanted, self._rows(kind))
        else:
            yield f"{self.name} is a single value, not a set of rows. Use `expect` or `by`."

    def _rows(self, kind: str) -> list[_Row]:
        compared = compare_rows(self._before, self._after)
        if kind == "changed":
            return [(name, old, new) for name, old, new in compared.changed if self._timeline.changes(old, new)]
        return [(name, row, row) for name, row in getattr(compared, kind)]

    def _matched_row_failures(self, kind: str, wanted: Json, rows: list[_Row]) -> Iterator[str]:
        summary = f"{self.name} {_VERBS[kind]} {counted(len(rows), 'row')}"
        if rows:
            summary += self._during
        if isinstance(wanted, dict) and wanted.keys() & {"$contains", "$length"}:
            if notes := self._matcher.differences(wanted, [row for _, _, row in rows]):
                yield f"{summary}, where {listed(notes)}."
            return
        is_one_row = isinstance(wanted, dict) and not any(key.startswith("$") for key in wanted)
        if is_one_row or isinstance(wanted, str):
            wanted = [wanted]
        count = _wanted_count(wanted)
        if not self._matcher.matches(count, len(rows)):
            yield f"{summary}; expected {amount(count)}."
        elif isinstance(wanted, list):
            keyed = isinstance(self._after, dict) or isinstance(self._before, dict)
            views = [[_view(pattern, row, kind, keyed) for row in rows] for pattern in wanted]
            if notes := _unpaired(views, self._matcher):
                which = "it" if len(rows) == 1 else "one"
                yield f"{summary}, but in {which} {listed(notes)}."


def _wanted_count(wanted: Json) -> Json:
    if isinstance(wanted, list):
        return len(wanted)
    if wanted is True:
        return {"$gte": 1}
    return wanted or 0


def _view(pattern: Json, row: _Row, kind: str, keyed: bool) -> tuple[Json, Json]:
    """Return a pattern, and the form of the row that it is written for. With `keyed`, the row's name is its key."""
    name, old, new = row
    transition = _as_transition(pattern) if kind == "changed" else None
    if transition and not (isinstance(new, dict) and new.keys() & pattern.keys()):
        return transition, {"before": old, "after": new}
    if keyed and isinstance(new, dict) and isinstance(pattern, dict) and "id" in pattern:
        return pattern, {"id": name, **new}
    if keyed and pattern == name:
        return pattern, name
    return pattern, new


def _as_transition(pattern: Json) -> Json:
    """Return a pattern such as `{from, to}` with the keys `before` and `after`, or None for any other pattern."""
    if isinstance(pattern, dict) and pattern and pattern.keys() <= _SIDE_ALIASES.keys():
        return {_SIDE_ALIASES[key]: item for key, item in pattern.items()}
    return None


def _unpaired(views: list[list[tuple[Json, Json]]], matcher: RedactingMatcher) -> list[str]:
    """Give each pattern a row of its own, in any order. If one is left over, return its closest mismatch."""
    indexes = range(len(views))
    pattern_by_row = pair(indexes, indexes, lambda pattern, row: matcher.matches(*views[pattern][row]))
    left_over = set(indexes) - set(pattern_by_row.values())
    if not left_over:
        return []
    free = [view for row, view in enumerate(views[min(left_over)]) if row not in pattern_by_row]
    return min((matcher.differences(*view) for view in free), key=len)


def _holds_rows(value: Json) -> bool:
    return is_absent(value) or isinstance(value, dict | list)


def _name(at: str, source: str) -> str:
    return at.removeprefix("/") or source
