"""Finds the tables in a text: CSV, TSV, Markdown, and what database shells and data frames print."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator

from calltape_proxy.values.cells import Cell, Table, is_label
from calltape_proxy.values.focus import EVERYTHING, Focus
from calltape_proxy.values.lazy_regex import lazy_compile

IsHeader = Callable[[tuple[str, ...]], bool]

_BARS = "|│┃║｜"
_BAR = lazy_compile(rf"(?<!\\)[{_BARS}]")
_RULER = lazy_compile(r"[ \t|+:\u2500-\u257f]*+(?:[-=][-=+|: \t]*+)?\r?\n?")
_SPACED = lazy_compile(r"\S++(?: \S++)*+")
_DASHES = lazy_compile(r"[-=]++")
_FIELDS = {
    delimiter: lazy_compile(
        rf' *+(?:"((?:[^"]++|"")*+)" *+(?![^{delimiter}\r\n])|([^{delimiter}\r\n]*+))({delimiter})?'
    )
    for delimiter in ",;，\t"
}
_MAX_HEADER_LENGTH = 8192
_MAX_LINES_IN_ROW = 5


def tables(text: str, is_header: IsHeader = lambda labels: True, focus: Focus = EVERYTHING) -> Iterator[Table]:
    """Yield each table whose header `is_header` accepts. A row may have more or fewer cells than the header."""
    for table, _, _ in tables_with_spans(text, is_header, focus):
        yield table


def tables_with_spans(text: str, is_header: IsHeader, focus: Focus = EVERYTHING) -> Iterator[tuple[Table, int, int]]:
    """Yield each table, with the start of its header and the end of its last line."""
    position = 0
    while (mark := focus.next_mark(position, len(text))) < len(text):
        # The mark may be in the first row, below a ruler.
        for _ in range(3):
            mark = text.rfind("\n", position, max(mark, position))
        position = max(position, mark + 1)
        end = _line_end(text, position)
        found = _table_at(text, position, end, is_header) if end - position <= _MAX_HEADER_LENGTH else None
        if found:
            table, end = found
            yield table, position, end
        position = end


def is_ruler(line: str) -> bool:
    """Return whether a line only draws a border, or separates a header from its rows."""
    return len(line.strip()) >= 3 and _RULER.fullmatch(line) is not None and bool(line.strip(f"{_BARS} \t\r\n"))


def _line_end(text: str, position: int) -> int:
    return text.find("\n", position) + 1 or len(text)


def _table_at(text: str, start: int, end: int, is_header: IsHeader) -> tuple[Table, int] | None:
    line = text[start:end]
    if end == len(text) or not line.strip():
        return None
    next_line = text[end : _line_end(text, end)]
    reader = _reader(text, line, next_line)
    cells, _ = reader.row(start, 0)
    header = tuple(cell.text for cell in cells)
    if header and ": " in header[0]:  # as in "Results: id,name"
        header = (header[0].rpartition(": ")[2], *header[1:])
    is_ruled = is_ruler(next_line)
    if len(header) < 2 and not (is_ruled or start == 0):
        return None
    if not any(header) or not all(map(is_label, header)) or not is_header(header):
        return None
    if isinstance(reader, _Delimited) and _continues_code(line, next_line):
        return None
    if isinstance(reader, _Aligned) and line.startswith("\t") and not is_ruled:  # the fields of a struct
        return None
    if "，" in line and line.count("，") != next_line.count("，") and not is_ruled and not re.search("[,;|\t]", line):
        return None
    rows: list[list[Cell]] = []
    position = end
    while position < len(text):
        line_end = _line_end(text, position)
        if is_ruler(text[position:line_end]):
            position = line_end
            continue
        if isinstance(reader, _Delimited) and reader.resumes(position, line_end, len(header)):
            position = line_end
        row, row_end = reader.row(position, len(header))
        if len(row) < min(2, len(header)) or (len(header) == 1 and _ends_column(row)):
            break
        if not rows and not is_ruled and len(row) < len(header):
            break
        rows.append(row)
        position = row_end
    return (Table(header, rows), position) if rows else None


def _continues_code(line: str, next_line: str) -> bool:
    """Return whether a line with commas is part of a list in source code, or of a paragraph."""
    line = line.rstrip()
    if line.endswith((",", ";")) and (line[0].isspace() or " " in line or line.count(line[-1]) < 2):
        return True
    if ", " not in line:
        return False
    is_prose = line[0].isspace() or line.endswith(".") or any(part.count(" ") > 2 for part in line.split(", "))
    return is_prose or next_line.count(", ") < line.count(", ")


def _ends_column(row: list[Cell]) -> bool:
    """A table of one column ends at a blank line, or at a count such as `(3 rows)`."""
    return not row[0].text or re.fullmatch(r"\(\d+ \w+\)", row[0].text) is not None


def _trimmed(text: str, start: int, end: int) -> Cell:
    raw = text[start:end]
    value = raw.strip()
    start += len(raw) - len(raw.lstrip())
    return Cell(value, start, start + len(value))


class _Delimited:
    """CSV and its relatives."""

    def __init__(self, text: str, delimiter: str) -> None:
        self._text = text
        self._field = _FIELDS[delimiter]

    def row(self, position: int, width: int) -> tuple[list[Cell], int]:
        cells = []
        while found := self._field.match(self._text, position):
            if found[1] is None:
                cells.append(_trimmed(self._text, *found.span(2)))
            else:
                cells.append(Cell(found[1].replace('""', '"'), *found.span(1)))
            position = found.end()
            if not found[3]:
                break
        return cells, _line_end(self._text, position)

    def resumes(self, start: int, end: int, width: int) -> bool:
        """Return whether this line is blank, and the next is a whole row that is not the header of another table."""
        if self._text[start:end].strip():
            return False
        cells, _ = self.row(end, width)
        return len(cells) == width and not all(is_label(cell.text) for cell in cells)


class _Barred:
    """Markdown, and the tables of psql, mysql and sqlite3."""

    def __init__(self, text: str, header: str) -> None:
        self._text = text
        self._is_framed = header.lstrip()[0] in _BARS

    def row(self, position: int, width: int) -> tuple[list[Cell], int]:
        first_end = end = _line_end(self._text, position)
        first = cells = self._cells(position, end)
        for _ in range(_MAX_LINES_IN_ROW):  # a value may hold line breaks
            if not cells or len(cells) >= width or end == len(self._text):
                break
            end = _line_end(self._text, end)
            cells = self._cells(position, end)
        if len(cells) == width and (self._is_framed or len(first) > 1):
            return cells, end
        return first, first_end

    def _cells(self, start: int, end: int) -> list[Cell]:
        bars = [found.start() for found in _BAR.finditer(self._text, start, end)]
        cells = [self._cell(left + 1, right) for left, right in zip([start - 1, *bars], [*bars, end], strict=True)]
        if self._is_framed:
            if cells[0].text:
                return []
            return cells[1:] if cells[-1].text else cells[1:-1]
        return cells

    def _cell(self, start: int, end: int) -> Cell:
        if not self._is_framed and self._text[start:end].rstrip("\r\n").endswith("+"):  # psql's mark of a line break
            end = self._text.rindex("+", start, end)
        cell = _trimmed(self._text, start, end)
        cell.text = cell.text.replace("\\|", "|")
        return cell


class _Aligned:
    """Columns that are padded with spaces. A ruler of dashes, if there is one, says where each starts."""

    def __init__(self, text: str, ruler: str) -> None:
        self._text = text
        self._starts = [found.start() for found in _DASHES.finditer(ruler)]

    def row(self, position: int, width: int) -> tuple[list[Cell], int]:
        end = _line_end(self._text, position)
        cells = [Cell(found[0], *found.span()) for found in _SPACED.finditer(self._text, position, end)]
        if len(cells) == width + 1 and cells[0].text.isdigit():  # a data frame's index has no header
            return cells[1:], end
        if len(cells) != width and len(self._starts) == width > 1:
            starts = [position + start for start in self._starts[: bisect_left(self._starts, end - position)]]
            if cells and starts and all(self._text[start - 1] == " " for start in starts[1:]):
                return [_trimmed(self._text, *span) for span in zip(starts, [*starts[1:], end], strict=True)], end
        return cells, end


def _reader(text: str, header: str, next_line: str) -> _Delimited | _Barred | _Aligned:
    if _BAR.search(header):
        return _Barred(text, header)
    delimiter = "\t" if "\t" in header.strip() else max(",;，", key=header.count)
    if delimiter in header:
        return _Delimited(text, delimiter)
    return _Aligned(text, next_line if is_ruler(next_line) else "")
