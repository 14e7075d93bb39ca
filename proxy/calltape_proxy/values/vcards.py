"""Reads the names and addresses in vCards, whose labels are too short to trust anywhere else."""

from collections.abc import Iterator

from calltape_proxy.values.cells import Cell, Table
from calltape_proxy.values.lazy_regex import lazy_compile

OPENING = "BEGIN:VCARD"
_PROPERTY = lazy_compile(r"(?m)^(?:item\d+\.)?(FN|N|ADR)(?:;[^:\n]*+)?:((?:[^\r\n&]|&(?!#))++)")
_COMPONENT = lazy_compile(r"((?:[^;\\]|\\.)*+)(?:;|\Z)")
_LABELS = {
    "FN": ("full name",),
    "N": ("family name", "given name", "middle name"),
    "ADR": ("address line", "address line", "street", "city", "region", "postal code"),
}


def vcards(text: str) -> Iterator[Table]:
    """Yield a record for each name and each address that follows the opening of a card."""
    start = text.find(OPENING)
    if start < 0:
        return
    for found in _PROPERTY.finditer(text, start):
        labels = _LABELS[found[1]]
        components = zip(labels, _COMPONENT.finditer(text, *found.span(2)), strict=False)
        cells = [Cell(part[1].replace("\\n", "\n").replace("\\", ""), *part.span(1)) for _, part in components]
        yield Table(labels[: len(cells)], [cells], is_tabular=False)
