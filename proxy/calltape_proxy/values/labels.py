"""Reads labelled values in text: `key: value` lines, YAML, `key=value` logs and forms, and two-column tables."""

import re
from collections.abc import Iterator
from urllib.parse import unquote, unquote_plus

from calltape_proxy.values.cells import Cell, Group
from calltape_proxy.values.lazy_regex import lazy_compile
from calltape_proxy.values.literals import unescape

_LINE = lazy_compile(r"[^\r\n\0]*+(?:\r\n?|[\n\0]|\Z)")
# A word in square brackets is matched only so that a colon inside it is passed over.
_SEPARATOR = lazy_compile(
    r"\[[^\s\[\]]*+\](?! ?=)|(?:(?<=[^\W\d])|(?<=[^\W\d][\d)）\]])|(?<=[^\W\d][ _]\d)|(?<=[a-z][)）.#])"
    r"|(?<=[a-z] #))"
    r"""(?P<sign>(?:\*\*?|["'`](?: \[[\w=]++\])*+)? *+(?:：|】：?|:(?![/:=])|=(?![=>~])|(?<=\] )=>)"""
    r"(?:\*\*?(?=\s|$))?)[ \t\u3000]*+"
)
_LABEL_REVERSED = lazy_compile(
    r"(?:[\w/'’°º#・-]|\.(?=\w)|(?<=[\w#]) (?=\w)|^\.|^[)）][\w ]{1,16}[(（] ?|\]\w*+\[|(?<=[BD]5)%)++"
)
_MAX_LABEL_LENGTH = 48
_BULLET = lazy_compile(r"\s*+(?:(?:[-*•+]|\d{1,4}[.)])\s++)?")
_QUOTED = lazy_compile(r""""([^"]*+)"|'((?:[^']|'(?=\w))*+)'|「([^」]*+)」|`([^`]*+)`|\*\*([^*]++)\*\*""")
# A string of YAML in quotes, which may go on in indented lines.
_YAML_STRING = lazy_compile(
    r"""(?:'((?:[^'\n]|''|\n++ ){1,1024}+)'|"((?:[^"\\\n]|\\\n |\\.|\n++ ){1,1024}+)")(?=\r?\n|\Z)"""
)
_ESCAPED_KEY = lazy_compile(r'"([\w -]*+\\[ux][\w\\ -]{2,96}+)": *+')
_FOLD = lazy_compile(r"\\\n *+\\?|\n(\n*+) *+")
_TWO_COLUMNS = lazy_compile(r"\s*+\|? *+\**+([^\W\d][\w .'/-]{0,47}+)\**+ *+[|\t] *+([^|\t]*+)\|?\s*+")
_RULER_BELOW = lazy_compile(r"[ |:]*+--[-+|: ]*+(?:[\r\n]|\Z)")
_LEADER = lazy_compile(r"([^\W\d]++(?: [^\W\d]++){0,2}+)(?: [-–—]| ?\.{3,}+) ([^:=：]++)")
_TRAILING = " \t\u3000,;|&，；、*(（【\"'"


def labelled(text: str, start: int = 0, end: int | None = None) -> Group:
    """Return the labelled values in a span of the text.

    Indentation nests them. A blank line or a repeated label starts a new record.
    """
    root = Group([])
    levels = [_Level(-1, root)]
    # The label that ended the line before with no value, and that line's indentation.
    open_label: tuple[str, int] | None = None
    read_up_to = start
    for line in _LINE.finditer(text, start, len(text) if end is None else end):
        if line.start() < read_up_to:
            continue
        line_end = line.start() + len(line[0].rstrip("\r\n\0 \t"))
        bullet = _BULLET.match(text, line.start(), line_end)
        if bullet is None or line_end == line.start():
            levels[-1].close_record()
            if not levels[-1].is_list:
                open_label = None
            continue
        indent = len(bullet[0])
        is_header = _RULER_BELOW.match(text, line.end()) and _TWO_COLUMNS.fullmatch(text, bullet.end(), line_end)
        pairs = [] if is_header else list(_pairs(text, bullet.end(), line_end))
        if open_label and (indent > open_label[1] or not pairs):
            child = Group([])
            levels[-1].add(open_label[0], child)
            levels.append(_Level(indent if indent > open_label[1] else indent + 1, child))
            if not pairs:
                levels[-1].is_list = indent > open_label[1]
                child.items.append(("", _value(text, bullet.end(), line_end)))
                open_label = None
                continue
        open_label = None
        while indent < levels[-1].indent:
            levels.pop()
        if not pairs and levels[-1].is_list:
            levels[-1].group.items.append(("", _value(text, bullet.end(), line_end)))
        for label, cell in pairs:
            read_up_to = cell.end
            if cell.end == line_end and cell.text in ("", "|", ">", "|-", ">-"):
                open_label = label, indent
            else:
                levels[-1].add(label, cell)
    return root


class _Level:
    """The records at one depth of indentation."""

    def __init__(self, indent: int, group: Group) -> None:
        self.indent = indent
        self.group = group
        self.is_list = False
        self._record = Group([])
        self._labels: set[str] = set()

    def close_record(self) -> None:
        self._labels = set()

    def add(self, label: str, item: Cell | Group) -> None:
        if not self._labels or label in self._labels:
            self._record, self._labels = Group([]), set()
            self.group.items.append(("", self._record))
        self._labels.add(label)
        self._record.items.append((label, item))


def _pairs(text: str, start: int, end: int) -> Iterator[tuple[str, Cell]]:
    """Yield the labels and values of one line. A value runs to the next label."""
    if row := _TWO_COLUMNS.fullmatch(text, start, end):
        value = row[2].rstrip()
        yield row[1].strip(), Cell(value, row.start(2), row.start(2) + len(value))
        return
    if row := _LEADER.fullmatch(text, start, end):
        yield row[1], _value(text, *row.span(2))
        return
    label, value_start, is_form = "", start, False
    if key := _ESCAPED_KEY.match(text, start, end):
        label, value_start = unescape(key[1]), key.end()
    position = value_start
    while separator := _SEPARATOR.search(text, position, end):
        position = separator.end()
        if not separator["sign"]:
            continue
        before = text[max(value_start, separator.start() - _MAX_LABEL_LENGTH) : separator.start()]
        found = _LABEL_REVERSED.match(before[::-1])
        if not found:
            continue
        next_label = found[0][::-1]
        label_start = separator.start() - len(next_label)
        if label and (label_start == value_start or separator["sign"] == "=" or not _follows_break(text, label_start)):
            if " " not in next_label and label_start == value_start:  # a value that holds a colon
                if separator[0].endswith(" ") or separator["sign"] == "：":
                    label, value_start = f"{label} {next_label}"[-_MAX_LABEL_LENGTH:], position
                continue
            next_label = next_label.rpartition(" ")[2]
            label_start = separator.start() - len(next_label)
        in_form = separator[0] == "=" and text[label_start - 1 : label_start] in ("&", "?")
        if label:
            yield label, _value(text, value_start, label_start, is_form=is_form or in_form)
        label, value_start, is_form = unquote(next_label), position, in_form
        if quoted := _QUOTED.match(text, position, end):
            position = quoted.end()
    if label:
        yield label, _yaml_string(text, value_start) or _value(text, value_start, end, is_form=is_form)


def _yaml_string(text: str, start: int) -> Cell | None:
    """Return the string that starts here, with its line breaks folded and its escapes undone."""
    found = _YAML_STRING.match(text, start)
    if not found:
        return None
    index = found.lastindex or 0
    value = _FOLD.sub(lambda fold: "" if fold[1] is None else fold[1] or " ", found[index])
    return Cell(value.replace("''", "'") if index == 1 else unescape(value), *found.span(index))


def _follows_break(text: str, position: int) -> bool:
    """Return whether punctuation or a gap shows that a label of several words starts here."""
    before = text[max(0, position - 4) : position]
    return before.endswith(("  ", "\t")) or before.rstrip(" *\"'")[-1:] in ",;|.(，；。、-"


def _value(text: str, start: int, end: int, *, is_form: bool = False) -> Cell:
    if quoted := _QUOTED.match(text, start, end):
        index = quoted.lastindex or 0
        return Cell(quoted[index], *quoted.span(index))
    raw = text[start:end]
    if is_form:
        raw = re.split(r"""[&\s#"'<>]""", raw, maxsplit=1)[0]
        return Cell(unquote_plus(raw), start, start + len(raw))
    if raw != "|":
        raw = raw.rstrip(_TRAILING)
    return Cell(raw, start, start + len(raw), open_ended=True)
