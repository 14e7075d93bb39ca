"""Two JSON values side by side, key against key and item against item, with long unchanged stretches left out."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, zip_longest
from typing import Literal, NamedTuple

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.values import diff
from calltape_proxy.values.pointer import MISSING

CONTEXT = 4
MAX_ROWS = 600
MAX_LINE = 3000
_MAX_ALIGNED = 2000  # aligning items takes quadratic time, so longer arrays are paired by index
_KEPT = 100  # characters at the start of a long line, and before the place where it differs


class Row(NamedTuple):
    """One line on each side, or a marker for lines that were skipped or cut off."""

    kind: Literal["same", "changed", "skipped", "cut"]
    before: str | None = None
    after: str | None = None
    lines: int = 0  # how many were skipped


def sides(before: Json, after: Json) -> list[Row]:
    """Return the rows that compare two values. None stands for a side that has no value."""
    all_rows = _rows("", "", _or_missing(before), _or_missing(after))
    rows = [_shorten(row) for row in islice(_skip_unchanged(all_rows), MAX_ROWS + 1)]
    if len(rows) > MAX_ROWS:
        rows[MAX_ROWS] = Row("cut")
    return rows


def from_unified(lines: Iterable[str]) -> list[Row]:
    """Return the rows for the lines of a unified diff, each of which starts with a sign and a space."""
    rows = []
    for is_changed, group in groupby(lines, lambda line: line.startswith(("-", "+"))):
        stretch = list(group)
        if is_changed:
            removed, added = ([line[2:] for line in stretch if line[0] == sign] for sign in "-+")
            rows += [Row("changed", old, new) for old, new in zip_longest(removed, added)]
        else:
            rows += [_unchanged(line[2:]) for line in stretch]
    return rows


def _or_missing(value: Json) -> Json:
    return MISSING if value is None else value


def _align_items(before: list[Json], after: list[Json]) -> Iterable[diff.Pair]:
    if len(before) + len(after) > _MAX_ALIGNED:
        return diff.by_index(before, after)
    return diff.by_similarity(before, after, key=jsontext.dump)


_DIFFER = diff.Differ(align_items=_align_items)


def _rows(indent: str, label: str, before: Json, after: Json) -> Iterator[Row]:
    children = _DIFFER.children(before, after)
    if children is None or not (before or after):
        old_lines = _lines(indent, label, before)
        new_lines = _lines(indent, label, after)
        for old, new in zip_longest(old_lines, new_lines):
            yield Row("same" if old_lines == new_lines else "changed", old, new)
        return
    is_object = isinstance(before, dict)
    opening, closing = "{}" if is_object else "[]"
    yield _unchanged(indent + label + opening)
    for step, old, new in children:
        child_label = f"{jsontext.dump_text(step)}: " if is_object else ""
        yield from _rows(indent + "  ", child_label, old, new)
    yield _unchanged(indent + closing)


def _unchanged(line: str) -> Row:
    return Row("same", line, line)


def _lines(indent: str, label: str, value: Json) -> list[str]:
    if value is MISSING:
        return []
    text = label + jsontext.dump_text(value, indent=2)
    return [indent + line.rstrip(",") for line in text.split("\n")]


def _skip_unchanged(rows: Iterator[Row]) -> Iterator[Row]:
    for kind, group in groupby(rows, lambda row: row.kind):
        if kind != "same":
            yield from group
            continue
        same = list(group)
        if len(same) > 3 * CONTEXT:
            same[CONTEXT:-CONTEXT] = [Row("skipped", lines=len(same) - 2 * CONTEXT)]
        yield from same


def _shorten(row: Row) -> Row:
    """A long line keeps the place where the two sides differ, such as a sentence added to a long description."""
    shared = 0
    if row.kind == "changed":
        shared = len(os.path.commonprefix([row.before or "", row.after or ""]))  # noqa: RUF071 - these are not paths
    return row._replace(before=_shorten_line(row.before, shared), after=_shorten_line(row.after, shared))


def _shorten_line(line: str | None, shared: int) -> str | None:
    if not line:
        return line
    if shared > MAX_LINE // 2:
        line = line[:_KEPT] + " … " + line[shared - _KEPT :]
    if len(line) > MAX_LINE:
        line = line[:MAX_LINE] + "…"
    return line
