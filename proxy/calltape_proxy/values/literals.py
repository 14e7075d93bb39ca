"""Reads JSON, Python and JavaScript literals and SQL inserts anywhere in a text, even if they are cut short."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

import msgspec

from calltape_proxy.model import jsontext
from calltape_proxy.values.cells import TYPED_KEY, Cell, Group, Table
from calltape_proxy.values.focus import EVERYTHING, Focus
from calltape_proxy.values.lazy_regex import lazy_compile

_DOUBLE = r'[^"\\\n]*+(?:\\.[^"\\\n]*+)*+'
_SINGLE = r"(?:[^'\\\n]++|\\.|'')*+"
_OPENING = lazy_compile(
    r"""\{\s*+(?:u?["']|:\w++ ?=>|\w++\s*+:\s*+["'0-9{\[])|\[\s*+[\[{("']|(?<![\w.])[\w.]++\(\s*+\w++=["'0-9]"""
    r"""|(?<![^\n])\((?:["']|[0-9]++, ?["'])"""
)
_TOKEN = lazy_compile(
    rf"""(?:"(?P<double>{_DOUBLE})"?|[ub]?'(?P<single>{_SINGLE})'?|(?P<word>[\w.+-]++))"""
    r"(?:(?P<separator>\s*+(?:=>|:|=))|(?P<call>\())?|(?P<open>[\[{(])|(?P<close>[\]})])"
)
_FLAT = rf"""[^"'{{}}]++|"{_DOUBLE}"|'{_SINGLE}'"""
# An object with up to two levels of others inside it.
_OBJECT = lazy_compile(rf"\{{(?:{_FLAT}|\{{(?:{_FLAT}|\{{(?:{_FLAT})*+\}})*+\}})*+\}}")
_OBJECTS = lazy_compile(rf"(?:{_OBJECT.pattern}[,\s]*+)++")
# A typed value, or a row of them. Its label may be far away, in a header.
_TYPED = lazy_compile(rf"""\{{\s*+(?:["']\w++["']:\s*+\[\s*+\{{\s*+)?["'](?:{TYPED_KEY}|isNull|booleanValue)["']""")
_LONG_RUN = 1024
_JSON_WINDOW = 32768
_MAX_NESTED_ENDS = 4
_WHOLE_STRING = lazy_compile(rf'\s*+"({_DOUBLE})"\s*+')
_NUMBER = lazy_compile(r"[-+]?[0-9][0-9.eE+-]*")
_DATE_ARGUMENTS = lazy_compile(r"[0-9]{4}, ?[0-9]{1,2}, ?[0-9]{1,2}[0-9, ]*+\)")
_WRAPPED_STRING = lazy_compile(r"'([^'\\\n]*+)'\)")
_ESCAPE = lazy_compile(r"(\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2}|.))")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_INSERT = lazy_compile(r"(?i)\binto\s++([\w.`\"]++)\s*+\(([^()]{1,2000}+)\)\s*+values\s*+(?=\()")
# Python's pprint breaks a long string into several.
_CONTINUES = lazy_compile(r"\n *+'")
_NEXT_ROW = lazy_compile(r"\s*+,\s*+(?=\()")


def literals(text: str, focus: Focus = EVERYTHING) -> Iterator[tuple[Group, int, int]]:
    """Yield each literal with its span. One that never closes has an empty span, since other text may follow it."""
    if whole := _WHOLE_STRING.fullmatch(text):
        yield Group([("", Cell(unescape(whole[1]), *whole.span(1), quote='"'))]), 0, len(text)
        return
    position = 0
    while opening := _OPENING.search(text, position):
        group, end = _read(text, opening.start(), focus)
        yield group, opening.start(), end or opening.start()
        position = end or len(text)


def inserts(text: str) -> Iterator[Table]:
    """Yield the rows of each `INSERT INTO table (columns) VALUES (...), (...)`."""
    position = 0
    while statement := _INSERT.search(text, position):
        header = tuple(name.strip(' \n`"[]') for name in statement[2].split(","))
        rows = []
        following: re.Match[str] | None = statement
        while following:
            group, end = _read(text, following.end(), EVERYTHING)
            rows.append([item if isinstance(item, Cell) else Cell("", 0, 0) for _, item in group.items])
            position = end or len(text)
            following = _NEXT_ROW.match(text, position)
        yield Table(header, rows, (statement[1],))


def _read(text: str, position: int, focus: Focus) -> tuple[Group, int | None]:
    """Return the group that opens here, and where it ends if it does."""
    root = Group([])
    stack = [(root, False)]
    items = root.items
    label = ""
    quote = "'"
    while token := _TOKEN.search(text, position):
        position = token.end()
        double, single, word, separator, call, opener, closer = token.groups()
        if closer:
            stack.pop()
            if len(stack) <= 1:
                return _only_child(root), position
            items, label = stack[-1][0].items, ""
            continue
        item: Cell | Group
        if opener or (call and word):
            matters = focus.matters(label or word, stack[-1][1]) if label or word else stack[-1][1]
            skipped_to = None
            if opener == "{" and len(stack) > 1 and not matters and not _TYPED.match(text, token.start()):
                skip = _end_of_object if label else _end_of_objects
                skipped_to = skip(text, token.start(), focus.next_mark(position, len(text)))
            if skipped_to:
                item, position = Cell("", 0, 0), skipped_to
                if not label:
                    continue
            elif call and len(stack) > 1 and (scalar := _constructed_scalar(text, token)):
                item, position = scalar
            else:
                item = Group([], word or "")
                stack.append((item, matters))
        elif word:
            if separator:
                label = word
                continue
            item = Cell("", 0, 0)
            if _NUMBER.fullmatch(word) and text[token.start() - 1] not in "$?":  # not a parameter of a statement
                item = Cell(word, *token.span("word"), needs_quote=quote)
        else:
            quote, name, raw = ('"', "double", double) if single is None else ("'", "single", single)
            if "\\" in raw:
                raw = unescape(raw)
            if separator:
                label = raw
                continue
            item = Cell(raw, *token.span(name), quote)
        items.append((label, item))
        if single is None or not _CONTINUES.match(text, position):
            label = ""
        if isinstance(item, Group):
            items = item.items
    return _only_child(root), None


def _end_of_object(text: str, start: int, limit: int) -> int | None:
    found = _OBJECT.match(text, start, limit)
    return found.end() if found else None


def _end_of_objects(text: str, start: int, limit: int) -> int | None:
    """Return where the objects end that follow each other in an array from here, without passing the limit."""
    found = _OBJECTS.match(text, start, min(limit, start + 2 * _LONG_RUN))
    if not found:
        return _end_of_object(text, start, limit)
    end = found.end()
    if end - start >= _LONG_RUN:
        while further := _end_of_json_objects(text, end, min(limit, end + _JSON_WINDOW)):
            end = further
    return end


def _end_of_json_objects(text: str, start: int, limit: int) -> int | None:
    """The same for valid JSON, which a parser checks many times faster than a pattern can."""
    end = limit
    for _ in range(_MAX_NESTED_ENDS):
        end = text.rfind("},", start, end)
        if end < 0:
            break
        try:
            msgspec.json.decode(f"[{text[start : end + 1]}]", type=msgspec.Raw)
        except (ValueError, RecursionError):
            continue
        return end + 2
    return None


def _only_child(root: Group) -> Group:
    child = root.items[0][1] if root.items else root
    return child if isinstance(child, Group) else root


def _constructed_scalar(text: str, call: re.Match[str]) -> tuple[Cell, int] | None:
    """Read `Decimal('1.5')` or `datetime.date(1990, 1, 2)` as one value, and return it with where it ends."""
    if wrapped := _WRAPPED_STRING.match(text, call.end()):
        return Cell(wrapped[1], *wrapped.span(1), "'"), wrapped.end()
    if arguments := _DATE_ARGUMENTS.match(text, call.end()):
        year, month, day = map(int, re.findall("[0-9]{1,4}", arguments[0])[:3])
        return Cell(f"{year}-{month:02}-{day:02}", call.start(), arguments.end(), needs_quote="'"), arguments.end()
    return None


def unescape(raw: str) -> str:
    """Return what the inside of a string literal says."""
    try:
        return str(jsontext.parse(f'"{raw}"'))
    except ValueError:
        return _ESCAPE.sub(_character, raw)


def _character(escape: re.Match[str]) -> str:
    body = escape[0][1:]
    if len(body) == 1:
        return _CONTROLS.get(body, body)
    if body[0] == "x":
        return chr(int(body[1:], 16))
    try:
        return str(jsontext.parse(f'"{escape[0]}"'))
    except ValueError:
        return "\ufffd"


class Offsets:
    """Maps positions in a string as it reads to positions in its escaped spelling."""

    def __init__(self, raw: str) -> None:
        lengths = list(map(len, _ESCAPE.split(raw)))
        self._raw_starts = [0, *accumulate(lengths)]
        lengths[1::2] = [1] * (len(lengths) // 2)  # each escape reads as one character
        self._starts = [0, *accumulate(lengths)]

    def source(self, position: int) -> int:
        """Return where the character at this position starts in the spelling."""
        index = bisect_right(self._starts, position) - 1
        return self._raw_starts[index] + position - self._starts[index]
