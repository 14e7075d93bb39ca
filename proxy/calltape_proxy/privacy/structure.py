"""Finds the values that a field, column, tag or label marks as personal or secret, in any layout."""

from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from msgspec.structs import replace

from calltape_proxy.privacy import names, passwords, phrases, shapes, vocabulary
from calltape_proxy.privacy.context import Column, Context
from calltape_proxy.privacy.hits import FIELD, Hit
from calltape_proxy.privacy.nesting import RecordSearch
from calltape_proxy.privacy.placeholder import OPENING
from calltape_proxy.privacy.triggers import Triggers
from calltape_proxy.values.cells import Cell, Table, by_column, is_header_key
from calltape_proxy.values.lazy_regex import lazy_compile

_EMAIL = lazy_compile(r"[^\s@]{1,64}@[\w.-]+\.\w+|\[private:\w*email[\w:]*\]")
_DECORATED = lazy_compile(
    r"""(?:\*\*:?|：|】|\] ?=>?|%5[Dd]=|</\w+>:?|\| |\]: |name=["'][\w-]+["']>|<[Vv]alue>| value=["']"""
    r"""|["'], ?["']|[{,]\s*["']?\d+["']?: ?["']) *`?\Z"""
)
_US_SSN = lazy_compile(r"\d{3}[ -]?\d\d[ -]?\d{4}")
_CAPTION = lazy_compile(r"[^\s\d\[:]++(?: [^\s\d]++){0,2}")
_PERCENT_ESCAPE = lazy_compile(r"%[2-9A-Fa-f][0-9A-Fa-f]")
_ENCODED_WORD = lazy_compile(r"(?i)=\?utf-8\?[bq]\?[^?]*+\?=")
_ROLES_WITH_DIGITS = ("address", "phone", "birth_date", "national_id", "passport")
_VOTING_KINDS = ("name", "address")
_MIN_ROWS_TO_VOTE = 3


class Structure(RecordSearch):
    """`configured` are the names under `redact.fields`."""

    def __init__(self, configured: Sequence[str], triggers: Triggers) -> None:
        self._context = Context(configured)
        self._triggers = triggers

    def marks(self, data: bytes) -> list[int]:
        return self._triggers.marks(data)

    def matters(self, label: str, inherited: bool) -> bool:
        if is_header_key(label):
            return True
        subject = vocabulary.subject((label,))
        if not subject:
            return inherited
        return vocabulary.read(subject).role not in ("", "thing", "agent", "account")

    def is_header(self, labels: tuple[str, ...]) -> bool:
        return any(map(self._context.is_sensitive, labels))

    def in_table(self, table: Table, text: str) -> Iterator[Hit]:
        first = table.rows[0][: len(table.header)]
        emails = tuple(index for index, cell in enumerate(first) if _is_email(cell.text))
        columns = self._context.columns(table.header, table.parents, emails)
        if not columns or self._is_list_of_pairs(table) or _holds_captions(table, columns):
            return
        rows = [_fitted(row, len(table.header), columns, text) for row in table.rows]
        cells_by_column = by_column(rows)
        for column in columns:
            cells = cells_by_column[column.position] if column.position < len(cells_by_column) else []
            if column.role == "any_name" and not table.is_tabular and _is_handle(cells[0], first):
                continue
            label = table.header[column.position]
            if column.kind == "secret" and not table.is_tabular and not _holds_secret(label, cells[0], table, text):
                continue
            yield from _in_column(column, cells, text)
        yield from _full_names(columns, rows)

    def _is_list_of_pairs(self, table: Table) -> bool:
        """In two columns, each row may be a label and its value. Then the first is no header for the others."""
        if len(table.header) != 2 or not table.is_tabular or vocabulary.read(table.header[1]).role:
            return False
        labels = [row[0].text for row in table.rows[:20] if row]
        if "-" in table.header[0] or table.header[0].lower() in ("authorization", "cookie"):  # HTTP headers
            return True
        return sum(bool(vocabulary.read(label).role) for label in labels) * 3 >= len(labels)


def _full_names(columns: list[Column], rows: list[list[Cell]]) -> Iterator[Hit]:
    """Yield empty hits that teach the scanner a full name whose parts, such as 王 or May, cannot be followed alone."""
    family = next((column.position for column in columns if column.role == "family_name"), None)
    given = next((column.position for column in columns if column.role == "given_name"), None)
    other = next((column.position for column in columns if column.role == "any_name"), None)
    indexes = [index for index in (given, family, other) if index is not None][:2]
    if len(indexes) < 2:
        return
    for row in rows:
        parts = [row[index].text for index in indexes if index < len(row) and shapes.name(row[index].text, False)]
        if len(parts) == 2 and not all(phrases.is_distinctive("name", part) for part in parts):
            for full_name in (" ".join(parts), " ".join(reversed(parts))):
                yield Hit(0, 0, FIELD, "name", full_name)


def _holds_secret(label: str, cell: Cell, table: Table, text: str) -> bool:
    """A plain field with an English name is left to fields.py, which can tell a secret from code or a status."""
    # In a stored list of headers, a scheme such as `Bearer` and a cookie's attributes stay.
    if cell.quote and (label.lower().endswith(("cookie", "authorization")) or OPENING in cell.text):
        return False
    is_plain = not table.is_form and not _DECORATED.search(text, max(0, cell.start - 24), cell.start)
    if is_plain and names.field_kind(label) == "secret":
        return False
    return passwords.could_be_secret(cell.text, label)


def _holds_captions(table: Table, columns: list[Column]) -> bool:
    """Return whether a record translates a form's labels: its address and its phone or birth date are just words."""
    if table.is_tabular:
        return False
    row = table.rows[0]
    needs_digits = [row[column.position].text for column in columns if column.role in _ROLES_WITH_DIGITS]
    if not all(map(_CAPTION.fullmatch, needs_digits)):
        return False
    return len({text for text in needs_digits if " " not in text and not shapes.is_blank(text)}) >= 2


def _is_handle(name: Cell, row: list[Cell]) -> bool:
    """Return whether a one-word name only repeats another field, such as the login, which replay needs."""
    return (
        " " not in name.text
        and name.text.isascii()
        and any(cell.text == name.text for cell in row[:64] if cell is not name)
    )


def _is_email(text: str) -> bool:
    return ("@" in text or text.startswith(OPENING)) and len(text) < 256 and _EMAIL.fullmatch(text) is not None


def _fitted(row: list[Cell], width: int, columns: list[Column], text: str) -> list[Cell]:
    """Give a row's surplus cells to its address, which is where an unquoted comma is most likely to be."""
    surplus = len(row) - width
    index = next((column.position for column in columns if column.kind == "address"), None) if surplus > 0 else None
    if index is None or row[index].quote or row[index].needs_quote:
        return row
    start, end = row[index].start, row[index + surplus].end
    if '"' in text[start:end]:
        return row
    return [*row[:index], Cell(text[start:end], start, end), *row[index + surplus + 1 :]]


def _in_column(column: Column, cells: list[Cell], text: str) -> Iterator[Hit]:
    """Where most of a column's names or addresses look like one, so do the rest."""
    unfit = []
    fitting = 0
    for cell in cells:
        if not cell.text or (cell.text.startswith(OPENING) and cell.text.endswith("]")):
            continue
        if column.kind != "secret":
            cell = _decoded(cell)
        spans = column.shape(cell.text, cell.open_ended)
        if spans:
            fitting += 1
        elif not shapes.is_blank(cell.text):
            unfit.append(cell)
        for start, end in spans:
            yield _hit(column, cell, start, end, text)
    if column.kind in _VOTING_KINDS and fitting >= max(_MIN_ROWS_TO_VOTE, 2 * len(unfit)):
        for cell in unfit:
            yield _hit(column, cell, 0, len(cell.text), text)


def _decoded(cell: Cell) -> Cell:
    """Return the cell as it reads, if it is encoded as a header's value is: in percent escapes, or as in RFC 2047."""
    text = cell.text
    if "%" in text and " " not in text and _PERCENT_ESCAPE.search(text):
        return replace(cell, text=unquote(text), open_ended=False)
    if text.startswith("=?") and _ENCODED_WORD.fullmatch(text):
        from email.headerregistry import HeaderRegistry

        return replace(cell, text=str(HeaderRegistry()("subject", text)), open_ended=False)
    return cell


def _hit(column: Column, cell: Cell, start: int, end: int, text: str) -> Hit:
    value = cell.text[start:end]
    kind = "ssn" if column.role == "ssn" and column.kind == "national_id" and _US_SSN.fullmatch(value) else column.kind
    if cell.needs_quote or len(cell.text) != cell.end - cell.start:
        return Hit(cell.start, cell.end, FIELD, kind, cell.text, quote=cell.needs_quote.encode())
    start, end = cell.start + start, cell.start + end
    if cell.open_ended and column.role in ("address", "street"):
        end = shapes.address_end(text, end)
        value = text[start:end]
    return Hit(start, end, FIELD, kind, value, quote=b"")
