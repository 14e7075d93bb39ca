"""Two JSON values side by side, line against line, with long unchanged stretches left out."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from typing import Literal, NamedTuple

from calltape_proxy.wire import jsontext
from calltape_proxy.wire.jsontext import Json

CONTEXT = 4
MAX_ROWS = 600
_MAX_MATCHED = 2000  # matching lines takes quadratic time, so longer stretches are paired as they come


class Row(NamedTuple):
    kind: Literal["same", "changed", "skipped", "cut"]
    before: str | None = None
    after: str | None = None
    lines: int = 0  # how many were skipped


def sides(before: Json, after: Json) -> list[Row]:
    rows = list(islice(_rows(_lines(before), _lines(after)), MAX_ROWS + 1))
    return rows if len(rows) <= MAX_ROWS else [*rows[:MAX_ROWS], Row("cut")]


def _lines(value: Json) -> list[str]:
    # Without commas, a row that is added at the end does not change the one before it.
    return [] if value is None else [line.rstrip(",") for line in jsontext.dump_text(value, indent=2).split("\n")]


def _rows(before: list[str], after: list[str]) -> Iterator[Row]:
    head = _common(before, after)
    tail = _common(before[head:][::-1], after[head:][::-1])
    old, new = before[head : len(before) - tail], after[head : len(after) - tail]
    yield from _same(before[:head])
    if len(old) + len(new) > _MAX_MATCHED:
        yield from (Row("same" if a == b else "changed", a, b) for a, b in zip_longest(old, new))
    else:
        for tag, i, j, k, m in SequenceMatcher(None, old, new).get_opcodes():
            pairs = zip_longest(old[i:j], new[k:m])
            yield from _same(old[i:j]) if tag == "equal" else (Row("changed", a, b) for a, b in pairs)
    yield from _same(before[len(before) - tail :])


def _common(a: list[str], b: list[str]) -> int:
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _same(lines: list[str]) -> list[Row]:
    if len(lines) <= 3 * CONTEXT:
        return [Row("same", line, line) for line in lines]
    return [*_same(lines[:CONTEXT]), Row("skipped", lines=len(lines) - 2 * CONTEXT), *_same(lines[-CONTEXT:])]
