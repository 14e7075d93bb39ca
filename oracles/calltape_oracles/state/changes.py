"""What differs between two readings of a state. The order of rows means nothing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from calltape_oracles.inference.rows import identity_key
from calltape_proxy.model.jsontext import Json, canonical, equal
from calltape_proxy.values import diff, pointer
from calltape_proxy.values.pointer import MISSING


@dataclass(repr=False)
class Rows:
    """How a collection changed. Each row comes with the step of a pointer that selects it."""

    added: list[tuple[str, Json]] = field(default_factory=list)
    removed: list[tuple[str, Json]] = field(default_factory=list)
    changed: list[tuple[str, Json, Json]] = field(default_factory=list)


@dataclass(repr=False)
class Change:
    """Rows that were added to or removed from an array, or else one value that became another."""

    at: str
    before: Json = MISSING
    after: Json = MISSING
    added: list[Json] = field(default_factory=list)
    removed: list[Json] = field(default_factory=list)

    @property
    def has_rows(self) -> bool:
        return bool(self.added or self.removed)

    def as_json(self) -> dict[str, Json]:
        """Return the change without the fields that do not apply to it."""
        sides = {key: value for key, value in (("before", self.before), ("after", self.after)) if value is not MISSING}
        rows = {key: value for key, value in (("added", self.added), ("removed", self.removed)) if value}
        return {"at": self.at, **sides, **rows}


def _unequal_fields(before: dict[str, Json], after: dict[str, Json]) -> Iterator[diff.Pair]:
    return ((key, old, new) for key, old, new in diff.by_key(before, after) if not equal(old, new))


# Arrays are reported whole, and then compared as rows.
_DIFFER = diff.Differ(align_items=lambda before, after: None, align_fields=_unequal_fields)


def changes(before: Json, after: Json, at: str = "") -> Iterator[Change]:
    """Yield each change. `at` is the pointer of the two values."""
    for difference in _DIFFER.differences(before, after):
        location, old, new = at + pointer.join(difference.path), difference.before, difference.after
        if not (isinstance(new, list) and (isinstance(old, list) or is_absent(old))):
            yield Change(location, old, new)
            continue
        rows = compare_rows(old, new)
        if rows.added or rows.removed:
            yield Change(location, added=[row for _, row in rows.added], removed=[row for _, row in rows.removed])
        for step, old_row, new_row in rows.changed:
            yield from changes(old_row, new_row, location + pointer.join([step]))


def compare_rows(before: Json, after: Json) -> Rows:
    """Compare two arrays, or two objects whose keys name their rows. Anything else counts as empty."""
    if isinstance(before, dict) or isinstance(after, dict):
        return _by_name(before if isinstance(before, dict) else {}, after if isinstance(after, dict) else {})
    before, after = rows_of(before), rows_of(after)
    if equal(after[: len(before)], before):
        return Rows(added=[(str(index), after[index]) for index in range(len(before), len(after))])
    if key := identity_key(before, after):
        return _by_name(_by_selector(before, key), _by_selector(after, key))
    gone, new = _unmatched(before, after), _unmatched(after, before)
    changed_in_place = len(before) == len(after) and gone.keys() == new.keys()
    if changed_in_place and all(isinstance(row, dict) for row in gone.values()):
        return _by_name(gone, new)
    return Rows(added=list(new.items()), removed=list(gone.items()))


def trimmed(before: Json, after: Json) -> tuple[Json, Json]:
    """Return the two readings without the rows and fields that are the same in both."""
    if isinstance(before, list) and isinstance(after, list):
        rows = compare_rows(before, after)
        old_rows = [row for _, row in rows.removed] + [row for _, row, _ in rows.changed]
        new_rows = [row for _, _, row in rows.changed] + [row for _, row in rows.added]
        return old_rows, new_rows
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return before, after
    old_fields, new_fields = {}, {}
    for key, old, new in _unequal_fields(before, after):
        old, new = trimmed(old, new)
        if old is not MISSING:
            old_fields[key] = old
        if new is not MISSING:
            new_fields[key] = new
    return old_fields, new_fields


def rows_of(value: Json) -> list[Json]:
    """Return the items of an array or the values of an object. Anything else has no rows."""
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def is_absent(value: Json) -> bool:
    """Return whether a value is missing or null."""
    return value is MISSING or value is None


def _by_selector(rows: list[Json], key: str) -> dict[str, Json]:
    return {pointer.row_selector(key, row): row for row in rows}


def _by_name(before: dict[str, Json], after: dict[str, Json]) -> Rows:
    kept = [(name, before[name], row) for name, row in after.items() if name in before]
    return Rows(
        added=[(name, row) for name, row in after.items() if name not in before],
        removed=[(name, row) for name, row in before.items() if name not in after],
        changed=[(name, old, new) for name, old, new in kept if not equal(old, new)],
    )


def _unmatched(rows: list[Json], others: list[Json]) -> dict[str, Json]:
    """Return the rows that the others lack, by index. A second copy of a row needs a second match."""
    available = Counter(map(canonical, others))
    unmatched = {}
    for index, row in enumerate(rows):
        text = canonical(row)
        available[text] -= 1
        if available[text] < 0:
            unmatched[str(index)] = row
    return unmatched
