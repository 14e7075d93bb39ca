"""Finds a table's columns of ids. One long id in ten has the check digit of a card, and a SKU may look like a phone."""

import re
from collections.abc import Iterator

from calltape_proxy.privacy import vocabulary
from calltape_proxy.privacy.hits import DETECTED, Hit
from calltape_proxy.privacy.names import names_id
from calltape_proxy.privacy.nesting import RecordSearch
from calltape_proxy.privacy.numbers import CODE_LABEL, passes_luhn
from calltape_proxy.values.byte_regex import Span
from calltape_proxy.values.cells import Table, by_column

_LONG_NUMBER = re.compile(rb"[0-9]{12,}")
_CODE_LABEL = re.compile(CODE_LABEL)
_MIN_TO_JUDGE = 4


class IdColumns(RecordSearch):
    """Finds the cells of each column that is named as an id, or in which most long numbers cannot be cards."""

    def marks(self, data: bytes) -> list[int]:
        return [found.start() for found in _LONG_NUMBER.finditer(data)]

    def matters(self, label: str, inherited: bool) -> bool:
        return label == "columns"

    def in_table(self, table: Table, text: str) -> Iterator[Hit]:
        if not table.is_tabular:
            return
        for label, cells in zip(table.header, by_column(table.rows), strict=False):
            numbers = [cell for cell in cells if len(cell.text) >= 12 and cell.text.isascii() and cell.text.isdigit()]
            if not numbers or vocabulary.read(label).role == "card":
                continue
            valid = sum(passes_luhn(cell.text.encode()) for cell in numbers)
            if names_id(label) or (len(numbers) >= _MIN_TO_JUDGE and valid * 2 <= len(numbers)):
                yield from (Hit(cell.start, cell.end, DETECTED, "id", cell.text) for cell in numbers)


class CodeColumns(RecordSearch):
    """Finds the cells of each column with a name such as `sku` or `order_no`."""

    def marks(self, data: bytes) -> list[int]:
        return [found.start() for found in _CODE_LABEL.finditer(data)]

    def matters(self, label: str, inherited: bool) -> bool:
        return label == "columns"

    def in_table(self, table: Table, text: str) -> Iterator[Hit]:
        for label, cells in zip(table.header, by_column(table.rows), strict=False):
            if label.isascii() and _CODE_LABEL.fullmatch(label.encode()):
                yield from (Hit(cell.start, cell.end, DETECTED, "id", cell.text) for cell in cells)


def without_codes(data: bytes, spans: list[Span]) -> list[Span]:
    """Return the spans that are not cells in a column of codes."""
    search = CodeColumns()
    codes = {(hit.start, hit.end) for hit in search.find(data, search.marks(data))}
    return [span for span in spans if span not in codes]


def without_ids(data: bytes, hits: list[Hit]) -> list[Hit]:
    """Return the hits without the cards that are cells in a column of ids."""
    search = IdColumns()
    ids = {(hit.start, hit.end) for hit in search.find(data, search.marks(data))}
    return [hit for hit in hits if hit.kind != "card" or hit.rank != DETECTED or (hit.start, hit.end) not in ids]
