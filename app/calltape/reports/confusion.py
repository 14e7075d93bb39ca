"""An eval's confusion counts as a grid: the tool that was expected against the one that was called."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from calltape_proxy.wire.jsontext import Json


class Table(NamedTuple):
    expected: list[str | None]  # None is no tool
    called: list[str | None]
    counts: dict[tuple[str | None, str | None], int]


def table(pairs: Sequence[Mapping[str, Json]]) -> Table:
    """Rows and columns are in one order, so that right answers lie on the diagonal."""
    counts = {(pair.get("expected"), pair.get("called")): pair.get("count", 0) for pair in pairs}
    expected = sorted({name for name, _ in counts}, key=lambda name: (name is None, name))
    others = sorted({name for _, name in counts} - {*expected}, key=lambda name: (name is None, name))
    return Table(expected, [*expected, *others], counts)
