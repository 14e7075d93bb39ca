"""Walks two JSON values side by side. The caller chooses how items are paired, and which leaves count as the same."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Literal

from calltape_proxy.model.jsontext import Json, equal
from calltape_proxy.values.pointer import MISSING, Path

Pair = tuple[str | int, Json, Json]
"""A step of a path, and what each side has there. A side that has nothing is MISSING."""
AlignItems = Callable[[list[Json], list[Json]], Iterable[Pair] | None]
"""Pairs the items of two arrays, or returns None to have them compared whole."""
AlignFields = Callable[[dict[str, Json], dict[str, Json]], Iterable[Pair]]
IndexPairs = list[tuple[int | None, int | None]]

_MAX_EXACT_COMPARISONS = 4_000_000


@dataclass(frozen=True, repr=False)
class Difference:
    """One place where two values differ. A side that has nothing there is MISSING."""

    path: Path
    before: Json
    after: Json

    @property
    def status(self) -> Literal["added", "removed", "changed"]:
        """What happened at this path, going from `before` to `after`."""
        if self.before is MISSING:
            return "added"
        if self.after is MISSING:
            return "removed"
        return "changed"


def by_key(before: dict[str, Json], after: dict[str, Json]) -> Iterator[Pair]:
    """Pair the fields that have the same key."""
    for key in before | after:
        yield key, before.get(key, MISSING), after.get(key, MISSING)


def by_index(before: list[Json], after: list[Json]) -> Iterator[Pair]:
    """Pair the items that have the same index."""
    for index, (old, new) in enumerate(zip_longest(before, after, fillvalue=MISSING)):
        yield index, old, new


def by_index_if_same_length(before: list[Json], after: list[Json]) -> Iterator[Pair] | None:
    """Pair items by index. Arrays of different lengths are compared whole."""
    return by_index(before, after) if len(before) == len(after) else None


def by_similarity(before: list[Json], after: list[Json], key: Callable[[Json], Hashable]) -> Iterator[Pair]:
    """Pair items as a text diff pairs lines, by `key`. The step is the index in `after`, if the item is there."""
    for left, right in align([[key(item) for item in side] for side in (before, after)]):
        if left is not None and right is not None:
            yield right, before[left], after[right]
        elif left is not None:
            yield left, before[left], MISSING
        elif right is not None:
            yield right, MISSING, after[right]


def _equal(before: Json, after: Json, path: Path) -> bool:
    return equal(before, after)


@dataclass(frozen=True)
class Differ:
    """Finds the differences between two values.

    `same` judges two values that are both present and are not walked any further. `prepare` sees every pair first, and
    returns the two values to compare in its place, such as the JSON that two strings hold.
    """

    align_items: AlignItems = by_index
    align_fields: AlignFields = by_key
    same: Callable[[Json, Json, Path], bool] = _equal
    prepare: Callable[[Json, Json, Path], tuple[Json, Json]] | None = None

    def children(self, before: Json, after: Json) -> Iterable[Pair] | None:
        """Return the pairs one level down, or None if the two values are compared whole."""
        if isinstance(before, dict) and isinstance(after, dict):
            return self.align_fields(before, after)
        if isinstance(before, list) and isinstance(after, list):
            return self.align_items(before, after)
        return None

    def differences(self, before: Json, after: Json, path: Path = ()) -> Iterator[Difference]:
        """Yield each difference, depth first, in the order in which the fields and items are paired."""
        if self.prepare:
            before, after = self.prepare(before, after, path)
        children = self.children(before, after)
        if children is not None:
            for step, old, new in children:
                yield from self.differences(old, new, (*path, step))
        elif before is MISSING or after is MISSING:
            if before is not after:
                yield Difference(path, before, after)
        elif not self.same(before, after, path):
            yield Difference(path, before, after)


def align(keys: Sequence[Sequence[Hashable]], kinds: Sequence[Sequence[Hashable]] | None = None) -> IndexPairs:
    """Pair the indexes of two sequences, in order: those with equal keys first, then what lies between them.

    With `kinds`, only items of the same kind are paired. An index with no partner is paired with None.
    """
    pairs: IndexPairs = []
    for tag, left, right in _blocks(keys, range(len(keys[0])), range(len(keys[1]))):
        if not kinds or tag != "replace":
            pairs += zip_longest(left, right)
            continue
        for kind_tag, inner_left, inner_right in _blocks(kinds, left, right):
            if kind_tag == "equal":
                pairs += zip_longest(inner_left, inner_right)
            else:
                pairs += [(index, None) for index in inner_left]
                pairs += [(None, index) for index in inner_right]
    return pairs


def _blocks(keys: Sequence[Sequence[Hashable]], left: range, right: range) -> list[tuple[str, range, range]]:
    """Return difflib's opcodes for two ranges of indexes."""
    before = [keys[0][index] for index in left]
    after = [keys[1][index] for index in right]
    if before == after:
        return [("equal", left, right)]
    matcher = SequenceMatcher(None, before, after, autojunk=len(before) * len(after) > _MAX_EXACT_COMPARISONS)
    return [(tag, left[i:j], right[k:m]) for tag, i, j, k, m in matcher.get_opcodes()]
