"""Reads the elements and attributes of XML or HTML wherever they stand in a text, even if it is not well formed."""

import re

from calltape_proxy.values.cells import Cell, Group, is_label
from calltape_proxy.values.lazy_regex import lazy_compile

_TAG = lazy_compile(r"<(/?)(?:[\w.-]++:)?([^\W\d][\w.-]*+)((?:\s[^<>]*+)?/?)>")
_ATTRIBUTE = lazy_compile(r"""(?<![\w.-])([\w.-]++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)')""")
_CONTENT = lazy_compile(r"\s*+(?:<!\[CDATA\[([^<]*?)\]\]>\s*+|([^<]*+))</")
# The rows and cells of an HTML table have no labels, as in a list of lists.
_UNLABELLED = frozenset(["tr", "td", "th"])
_CELL_END = lazy_compile(r"(?i)</?(?:[\w.-]++:)?(?:t[dhr]|d[dlt]|table|tbody|thead|tfoot)(?![\w.:-])")
_TEXT_RUN = lazy_compile(r">\s*+([^<>]++)")
_IGNORED = frozenset(["thead", "tbody", "tfoot", "br", "hr"])
_MAX_UNCLOSED = 8
_TAGS = lazy_compile(r"(?:</?[A-Za-z][^<>]*+>\s*+)++")
_BLOCK_TAG = lazy_compile(r"(?i)</?(?!(?:a|b|i|em|span|strong|label|code)\b)\w")


def elements(text: str) -> Group:
    """Return the text's elements. Attributes and elements that hold only text are cells, labelled by their names."""
    root = Group([])
    stack = [("", root)]
    # Rows are gathered apart from the elements around them, since `table` or `section` says nothing about their data.
    tables: dict[int, Group] = {}
    described: list[tuple[Cell, Cell]] = []
    term = None
    for tag in _TAG.finditer(text):
        closes, name, rest = tag.groups()
        if name.lower() in _IGNORED:
            continue
        if name.lower() in _UNLABELLED:
            name = name.lower()
            if not closes:
                _close_implied(stack, name)
        if closes:
            open_names = [open_name for open_name, _ in stack[: -_MAX_UNCLOSED - 1 : -1]]
            if name in open_names:
                del stack[-open_names.index(name) - 1 :]
            continue
        if name in ("td", "dd") and term and is_label(term.text.rstrip(":：")):
            described.append((term, _table_cell(text, tag.end())))
        if name in ("th", "dt"):
            term = _table_cell(text, tag.end())
        elif name in ("tr", "td", "dd"):
            term = None
        siblings = stack[-1][1].items
        is_empty = rest.endswith("/")
        content = None if is_empty else content_at(text, tag.end())
        element = Group([])
        if name == "tr":
            if id(siblings) not in tables:
                tables[id(siblings)] = Group([])
                root.items.append((name, tables[id(siblings)]))
            tables[id(siblings)].items.append(("", content or element))
        elif name in _UNLABELLED:
            siblings.append(("", _table_cell(text, tag.end())))
            root.items.append((name, element))  # the elements in a cell may have labels of their own
        else:
            for attribute in _ATTRIBUTE.finditer(text, *tag.span(3)):
                element.items.append((attribute[1], cell_of(attribute)))
            if content:
                siblings.append((name, content))
            if content and element.items:
                element.items.append(("value", content))
            if element.items or not content:
                siblings.append((name, element))
        if not is_empty:
            stack.append((name, element))
    if described:  # values that stand beside their headings read as a table of one row
        rows = (Group([("", cell) for cell in row]) for row in zip(*described, strict=True))
        root.items.append(("tr", Group([("", row) for row in rows])))
    return root


def without_tags(text: str) -> str:
    """Return the lines that a reader of a page sees. Spaces stand for the tags, so that every position stays."""

    def blank(tags: re.Match[str]) -> str:
        last = "\n" if _BLOCK_TAG.search(tags[0]) else " "
        return " " * (len(tags[0]) - 1) + last

    return _TAGS.sub(blank, text)


def _close_implied(stack: list[tuple[str, Group]], name: str) -> None:
    """End the open cell, and before a row the open row, since HTML needs no closing tags for them."""
    for depth, (open_name, _) in enumerate(stack[: -_MAX_UNCLOSED - 1 : -1], 1):
        if open_name.lower() == "table":
            return
        if open_name == "tr":
            del stack[len(stack) - depth + (name != "tr") :]
            return


def _table_cell(text: str, position: int) -> Cell:
    """Return what a reader sees in the cell that opens here, through any links and other markup in it."""
    end = _CELL_END.search(text, position)
    runs = [cell_of(run) for run in _TEXT_RUN.finditer(text, position - 1, end.start() if end else len(text))]
    runs = [run for run in runs if run.text.strip()]
    if not runs:
        return Cell("", 0, 0)
    return Cell(" ".join(run.text for run in runs), runs[0].start, runs[-1].end)


def content_at(text: str, position: int) -> Cell | None:
    """Return the text of the element whose opening tag ends here, or None if it holds other elements."""
    found = _CONTENT.match(text, position)
    return cell_of(found) if found else None


def cell_of(found: re.Match[str]) -> Cell:
    """Return the cell for the last group that matched."""
    index = found.lastindex or 0
    raw = found[index].rstrip()
    start = found.start(index)
    if "&" not in raw:
        return Cell(raw, start, start + len(raw))
    import html  # its table of entities is large

    return Cell(html.unescape(raw), start, start + len(raw))
