"""What the readers of data in text return: values with their labels and their positions."""

from collections.abc import Iterator

from calltape_proxy.model.sensitive import SensitiveStruct
from calltape_proxy.values.lazy_regex import lazy_compile

_LABEL = lazy_compile(r"[*`_#\ufeff]*+[^\W\d](?:[\w .#/*`'’°º?・（）-]|\([\w *%$/.]*+\))*+|#|")
_MAX_LABEL_LENGTH = 64
_MAX_LABEL_WORDS = 6
_MAX_PARENTS = 4
_MAX_TITLE_ROWS = 2
_MAX_LIST_COLUMN = 64
_MAX_HEADING_LENGTH = 128
_HEADER_KEY = lazy_compile(r"(?i)cols|headers?|fields|keys|row_?type|columns|column_?(?:names|headers|info|metadata)")
_ABOUT_RESULT = lazy_compile(r"(?i).*(?:schema|meta_?data|manifest)")
TYPED_KEY = r"[SNv]|(?i:(?:string|varchar|integer|long|double|number|timestamp)_?value)|\$date|\$number[A-Z][a-z]+"
"""The key in an object that only states the type of one value, as in `{"S": "Ann"}` and `{"stringValue": "Ann"}`."""
_TYPED_KEY = lazy_compile(TYPED_KEY)
_AFTER_HEADING = lazy_compile(r"[\s\u2190-\u21ff\u25b2-\u25c5:：]++\Z")
_PAIR_PREFIXES = ("", "meta_", "option_", "attribute_", "field_", "property_", "setting_")
_PAIR_KEYS = frozenset(
    ["label", "field", "title", "column", "question", "attribute"]
    + [prefix + word for prefix in _PAIR_PREFIXES for word in ("name", "key")]
)
_VALUE_KEYS = frozenset(["answer", "val"] + [prefix + "value" for prefix in _PAIR_PREFIXES])
# A form spells a list of pairs as `tags.1.key` and `tags.1.value`, or `tags[1][key]`.
_NUMBERED_PART = lazy_compile(r"(?i)(.*[0-9])[.\[\]]+(?:(name|key)|value(?:\.[a-z]*value)?)\]?")


class Cell(SensitiveStruct, eq=True):
    """A value as it reads, and the span that spells it, without its quotes.

    `quote` is the character around a string in a literal. `needs_quote` is the one that a string would need in place
    of a number. A cell is `open_ended` if nothing marks where it stops, so that a sentence may go on within its span.
    """

    text: str
    start: int
    end: int
    quote: str = ""
    needs_quote: str = ""
    open_ended: bool = False


class Group(SensitiveStruct, eq=True):
    """An object, an array or an element: its items in order, each with its label or an empty one."""

    items: "list[tuple[str, Cell | Group]]"
    # What the group calls itself, as `Customer(...)` does.
    name: str = ""


class Table(SensitiveStruct, eq=True):
    """Rows under one header. An object is a table of one row. `parents` are the nearest labels around it."""

    header: tuple[str, ...]
    rows: list[list[Cell]]
    parents: tuple[str, ...] = ()
    # False for an object, whose labels stand beside its values.
    is_tabular: bool = True
    # True where an attribute or a `<label>` names each value, as in an HTML form.
    is_form: bool = False


def is_label(text: str) -> bool:
    """Return whether a text could be the name of a column."""
    return len(text) <= _MAX_LABEL_LENGTH and text.count(" ") < _MAX_LABEL_WORDS and bool(_LABEL.fullmatch(text))


def is_header_key(label: str) -> bool:
    """Return whether a key such as `columns` holds the header for rows that stand beside it."""
    return bool(_HEADER_KEY.fullmatch(label))


def is_typed_key(label: str) -> bool:
    """Return whether a key such as `stringValue` names a value's type, and leaves its meaning to the key around it."""
    return bool(_TYPED_KEY.fullmatch(label))


def by_column(rows: list[list[Cell]]) -> list[list[Cell]]:
    """Return the cells of each column. A short row has none in the last ones."""
    columns: list[list[Cell]] = [[] for _ in range(max(map(len, rows), default=0))]
    for row in rows:
        for column, cell in zip(columns, row, strict=False):
            column.append(cell)
    return columns


def flatten(root: Group) -> Iterator[Table]:
    """Yield a table for each group that holds cells, and one for each list of rows that has a header."""
    pending: list[tuple[Group, tuple[str, ...]]] = [(root, ())]
    while pending:
        group, parents = pending.pop()
        if group.name:
            parents = (*parents, group.name)[-_MAX_PARENTS:]
        labels: list[str] = []
        cells: list[Cell] = []
        children: list[tuple[str, Group]] = []
        for label, wrapped in group.items:
            item = _unwrapped(wrapped)
            if isinstance(item, Cell):
                labels.append(label)
                cells.append(item)
                continue
            children.append((label, item))
            if not label and len(group.items) > 1 and (pair := _two_items(item)):
                labels.append(pair[0])
                cells.append(pair[1])
            if label and (listed := _unlabelled_cells(item)):
                labels += [label] * len(listed)
                cells += listed
                continue
            if pair := _pair(item):
                labels.append(pair[0])
                cells.append(pair[1])
            elif label:  # a nested group's label still says something about this one
                labels.append(label)
                cells.append(Cell("", 0, 0))
            pending.append((item, (*parents, label)[-_MAX_PARENTS:] if label else parents))
        if pair := _pair(group):
            labels.append(pair[0])
            cells.append(pair[1])
        if cells:
            yield Table(tuple(labels), [cells], parents, is_tabular=False)
            yield from _numbered_pairs(labels, cells)
        if len(children) > 1:
            yield from _tables_of_rows(children, parents)


def pair_columns(header: tuple[str, ...]) -> tuple[int, int] | None:
    """Return where the label and the value stand in rows such as those under `id, meta_key, meta_value`."""
    lowered = [label.lower() for label in header]
    value = next((index for index, label in enumerate(lowered) if label in _VALUE_KEYS), 0)
    keys = [index for index in range(value) if lowered[index] in _PAIR_KEYS]
    return (keys[-1], value) if keys else None


def pairs_in(table: Table) -> Iterator[Table]:
    """Yield a table for each row that holds a label and its value."""
    if table.is_tabular and (columns := pair_columns(table.header)):
        key, value = columns
        for row in table.rows:
            if value < len(row):
                yield Table((row[key].text,), [[row[value]]], table.parents)


def _numbered_pairs(labels: list[str], cells: list[Cell]) -> Iterator[Table]:
    keys: dict[str, Cell] = {}
    values: dict[str, Cell] = {}
    for label, cell in zip(labels, cells, strict=True):
        if ("." in label or "[" in label) and (part := _NUMBERED_PART.fullmatch(label[-_MAX_HEADING_LENGTH:])):
            (keys if part[2] else values)[part[1]] = cell
    for prefix, key in keys.items():
        if prefix in values:
            yield Table((key.text,), [[values[prefix]]])


def _unwrapped(item: Cell | Group) -> Cell | Group:
    """Return the value of an object such as `{"DataType": "String", "StringValue": "Ann"}`, or else the item."""
    if isinstance(item, Cell) or len(item.items) > 2:
        return item
    others = [(label, inner) for label, inner in item.items if not label.lower().endswith("type")]
    if len(others) == 1 and is_typed_key(others[0][0]) and isinstance(others[0][1], Cell):
        return others[0][1]
    return item


def _unlabelled_cells(group: Group) -> list[Cell]:
    """Return the items of a list of values, or of an object of numbered ones, or nothing for any other group."""
    cells = []
    for label, wrapped in group.items:
        item = _unwrapped(wrapped)
        if (label and not label.isdigit()) or not isinstance(item, Cell):
            return []
        cells.append(item)
    return cells


def _pair(group: Group) -> tuple[str, Cell] | None:
    """Read `{"name": "Birthday", "value": ...}` as a label and its value."""
    if not 2 <= len(group.items) <= 5:
        return None
    key = value = None
    for label, wrapped in group.items:
        item = _unwrapped(wrapped)
        if isinstance(item, Cell):
            if label.lower() in _VALUE_KEYS:
                value = item
            elif label.lower() in _PAIR_KEYS:
                key = key or item
    if key is None or value is None:
        return None
    return key.text, value


def _two_items(group: Group) -> tuple[str, Cell] | None:
    """Read `("dob", "1990-01-02")` as a label and its value."""
    cells = _unlabelled_cells(group) if len(group.items) == 2 else []
    if not cells or not is_label(cells[0].text):
        return None
    label, value = cells
    is_header = is_label(value.text) and _style(label.text) == _style(value.text)
    return None if is_header else (label.text, value)


def _style(text: str) -> tuple[bool, bool, bool]:
    """The names of a table's columns are written alike."""
    return text[:1].isupper(), text[:1].islower(), any(map(str.isdigit, text))


def rows_under(header: Group, literal: Group) -> Table | None:
    """Read a literal as a row, or a list of rows, under the names in one before it. Return None if it is neither."""
    names = tuple(cell.text for cell in _unlabelled_cells(header))
    rows = [item for _, item in literal.items if isinstance(item, Group)]
    if len(rows) < len(literal.items):
        rows = [literal]
    if len(names) < 2 or not rows or len(rows[0].items) != len(names):
        return None
    return Table(names, _rows(rows, len(names)))


def is_header_literal(group: Group) -> bool:
    """Return whether a literal is a list of what could be the names of columns."""
    cells = _unlabelled_cells(group)
    return bool(cells) and all(cell.quote and is_label(cell.text) for cell in cells)


def _tables_of_rows(children: list[tuple[str, Group]], parents: tuple[str, ...]) -> Iterator[Table]:
    """Read a list of rows that opens with its header, or `{"columns": [...], "rows": [[...]]}`."""
    listed = [group for label, group in children if not label]
    width = 0
    for index, row in enumerate(listed[: _MAX_TITLE_ROWS + 1]):
        header = tuple(_AFTER_HEADING.sub("", cell.text[:_MAX_HEADING_LENGTH]) for cell in _unlabelled_cells(_row(row)))
        if len(header) <= width:  # only a narrower row above the header can be a title
            break
        width = len(header)
        if sum(map(is_label, header)) * 2 > width:
            yield Table(header, _rows(listed[index + 1 :], width), parents)
    for label, columns in children:
        if names := _header(label, columns):
            for _, other in children:
                rows = [item for _, item in other.items if isinstance(item, Group)]
                if other is not columns and rows:
                    yield Table(names, _rows(rows, len(names)), parents)
            return


def _header(label: str, group: Group) -> tuple[str, ...]:
    """Return the names of the columns that a group lists, itself or one level down, as in `schema.fields`."""
    if is_header_key(label):
        return _column_names(group)
    if _ABOUT_RESULT.fullmatch(label):
        for key, item in group.items:
            if isinstance(item, Group) and is_header_key(key):
                return _column_names(item)
    return ()


def _column_names(columns: Group) -> tuple[str, ...]:
    names = []
    for _, column in columns.items:
        if isinstance(column, Cell):
            names.append(column.text)
        else:
            cells = (item for key, item in column.items if isinstance(item, Cell) and key.lower() in _PAIR_KEYS)
            names.append(next((cell.text for cell in cells), ""))
    return tuple(names)


def _row(group: Group) -> Group:
    """Return the list of values in a row such as `{"f": [...]}`, or else the row."""
    if len(group.items) == 1:
        label, inner = group.items[0]
        if label and isinstance(inner, Group):
            return inner
    return group


def _rows(groups: list[Group], width: int) -> list[list[Cell]]:
    rows = []
    blank = Cell("", 0, 0)
    for group in map(_row, groups):
        if len(group.items) <= width and all(not label or label.isdigit() for label, _ in group.items):
            items = [_unwrapped(item) for _, item in group.items]
            rows.append([item if isinstance(item, Cell) else blank for item in items])
            for index, item in enumerate(items[:_MAX_LIST_COLUMN]):
                if isinstance(item, Group):  # each value of an array gets a row of its own
                    rows += [[blank] * index + [cell] for cell in _unlabelled_cells(item)]
    return rows
