"""What one step did to the state, by places that mean the same in every run."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from calltape_oracles.inference import names
from calltape_oracles.redacting_matcher import RedactingMatcher
from calltape_oracles.state import checks
from calltape_oracles.state.changes import Change, compare_rows
from calltape_oracles.state.timeline import Timeline
from calltape_proxy.model.jsontext import Json, as_text
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.values import pointer, walk
from calltape_proxy.values.pointer import MISSING, WILDCARD
from calltape_replay.scenario.format import ScenarioCheck

Kind = Literal["rows", "number", "text", "value"]  # `text` is a string that was added to
# A sound service may write to these for any call, even one that it refuses.
_RECORDS = re.compile(
    r"audit|log|history|historie|trail|attempt|request|session|metric|stat|statistic|event|activity|action|access"
    r"|revision|version|nonce|idempotency|sequence|seq|counter|throttle|rate|usage|cache|call|hit|error|failure"
)
_STAMPS = re.compile(
    r"version|revision|rev|etag|seq|sequence|updated|modified|mtime|last|next|attempts?|retries|replays?|hits|lock"
)


@dataclass(repr=False)
class Effect:
    """The changes at one place, in which `*` is any row. The place of rows that came or went ends in `*`."""

    source: str
    at: str
    kind: Kind
    before: Json  # the whole source
    after: Json
    changes: list[Change] = field(default_factory=list)

    @property
    def place(self) -> tuple[str, str]:
        """The source and the pointer."""
        return self.source, self.at

    @property
    def table(self) -> tuple[str, str]:
        """The source and the outermost collection that the place lies in."""
        return self.source, self.at.partition("/*")[0]

    @property
    def amount(self) -> float:
        """By how many rows, units or characters the place grew. It is 0 for a value that only became another."""
        before, after = self._values()
        if self.kind == "rows":
            return len(after) - len(before)
        if self.kind == "number":
            return round(checks.total(after) - checks.total(before), 6)
        if self.kind == "text":
            return sum(len(change.after) - len(change.before) for change in self.changes)
        return 0

    @property
    def only_adds(self) -> bool:
        """Whether nothing that was there before has changed."""
        return self.kind == "rows" and all(not change.removed and change.before is MISSING for change in self.changes)

    def new_values(self) -> Iterator[tuple[str, Json]]:
        """Yield each leaf that was written, with its place."""
        for change in self.changes:
            for value in change.added or ([] if change.after is MISSING else [change.after]):
                for path, leaf in walk.leaves(value):
                    yield self.at + pointer.join(WILDCARD if type(step) is int else step for step in path), leaf

    def stores(self, identifier: Json) -> bool:
        """Return whether this id is among the values that were written."""
        return holds([value for _, value in self.new_values()], identifier)

    def alters(self, identifier: Json) -> bool:
        """Return whether a row that was there before, and that holds this id, was changed or removed."""
        for change in self.changes:
            path = pointer.split(change.at)
            rows = list(change.removed)
            if not change.has_rows and (change.before is not MISSING or self.kind != "rows"):
                depths = [index + 1 for index, step in enumerate(pointer.split(self.at)) if step == WILDCARD]
                rows += [pointer.get(self.before, pointer.join(path[:end]), selectors=True) for end in depths]
                rows += [path, pointer.get(self.before, pointer.join(path[:-1]), selectors=True) if path[1:] else []]
            if any(holds(row, identifier) for row in rows):
                return True
        return False

    def unchanged(self, during: str) -> ScenarioCheck:
        """Return the check that a step has no effect of this kind."""
        if self.kind == "rows" and self.amount:
            return self.at_most(0, during)
        return ScenarioCheck(state=self.source, at=self.at, flat=True, during=during, unchanged=True)

    def at_most(self, amount: float, during: str) -> ScenarioCheck:
        """Return the check that a step moves the place no further than `amount`, in the direction of this effect."""
        limits: dict[str, Json] = {"by": {"$lte" if self.amount > 0 else "$gte": amount}}
        if self.kind == "rows":
            rows = compare_rows(*self._values())
            replaced = min(len(rows.added), len(rows.removed))
            limits = {"added" if self.amount > 0 else "removed": {"$lte": abs(int(amount)) + replaced}}
        return ScenarioCheck(state=self.source, at=self.at, flat=True, during=during, **limits)

    def describe(self, matcher: RedactingMatcher) -> str:
        """Return a redacted phrase such as "bookings gained 1 row"."""
        name = self.at.removesuffix("/*").removeprefix("/") or self.source
        if self.kind == "rows" and self.amount:
            return f"{name} {'gained' if self.amount > 0 else 'lost'} {counted(abs(int(self.amount)), 'row')}"
        if self.kind in ("rows", "text"):
            return f"{name} changed"
        key, change = pointer.last_key(self.at), self.changes[0]
        return f"{name} went from {matcher.show(change.before, key)} to {matcher.show(change.after, key)}"

    def _values(self) -> tuple[list[Json], list[Json]]:
        before, after = (pointer.get(side, self.at, selectors=True) for side in (self.before, self.after))
        return checks.flattened(before, self.at), checks.flattened(after, self.at)


def holds(value: Json, identifier: Json) -> bool:
    """Return whether any leaf of a value is this id, in either type."""
    return any(as_text(leaf) == as_text(identifier) for _, leaf in walk.leaves(value))


def effects_of(timelines: Mapping[str, Timeline], step: str, matcher: RedactingMatcher) -> list[Effect] | None:
    """Return what changed during a step, or None if a change may have gone unseen and no other was seen."""
    found: dict[tuple[str, str], Effect] = {}
    for name, timeline in timelines.items():
        first, last = timeline.span(step)
        if first.problem or last.problem:
            continue
        for change in timeline.changes(first.value, last.value):
            at, kind = place_of(change, first.value, matcher)
            found.setdefault((name, at), Effect(name, at, kind, first.value, last.value)).changes.append(change)
    return list(found.values()) if found or is_observed(timelines, step) else None


def is_observed(timelines: Mapping[str, Timeline], step: str) -> bool:
    """Return whether there is a source, and every source could be read before and after a step."""
    readings = [reading for timeline in timelines.values() for reading in timeline.span(step)]
    return bool(readings) and not any(reading.problem for reading in readings)


def is_bookkeeping(effect: Effect, subjects: Collection[str]) -> bool:
    """Return whether a place is a log, a counter or a stamp. It is not if the call has it among its `subjects`."""
    steps = pointer.split(effect.at)
    is_field = bool(steps) and steps[-1] != WILDCARD
    if is_field and any(_STAMPS.fullmatch(word) and word not in subjects for word in names.words(steps[-1])):
        return True
    collections = steps[:-1] if is_field and WILDCARD in steps else steps
    nouns = {noun for step in collections for noun in names.nouns(step)}
    return any(_RECORDS.fullmatch(noun) and noun not in subjects for noun in nouns)


def place_of(change: Change, state: Json, matcher: RedactingMatcher) -> tuple[str, Kind]:
    """Return where a change lies, with `*` for any row, and its kind."""
    steps = []
    for step in pointer.split(change.at):
        names_row = isinstance(state, list) or re.search(r"\d|@", step) or matcher.redactor.text(step) != step
        steps.append(WILDCARD if names_row else step)
        state = pointer.get(state, pointer.join([step]), selectors=True)
    before, after = change.before, change.after
    if change.has_rows:
        return pointer.join([*steps, WILDCARD]), "rows"
    if steps and (before is MISSING or after is MISSING):
        is_row = steps[-1] == WILDCARD or len(steps) == 1 or isinstance(before, dict) or isinstance(after, dict)
        if is_row:
            return pointer.join([*steps[:-1], WILDCARD]), "rows"
    at = pointer.join(steps)
    if all(re.fullmatch(r"-?\d{1,15}(\.\d+)?", str(side)) for side in (before, after)):
        return at, "value" if names.may_be_id_key(pointer.last_key(at)) else "number"
    if isinstance(before, str) and isinstance(after, str) and after.startswith(before):
        return at, "text"
    return at, "value"
