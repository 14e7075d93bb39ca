"""Finds the records in a text, whatever their layouts: literals, tables, markup and labelled lines."""

import re
from collections.abc import Iterator

from calltape_proxy.values.cells import Group, Table, flatten, is_header_literal, pair_columns, pairs_in, rows_under
from calltape_proxy.values.focus import EVERYTHING, Focus
from calltape_proxy.values.labels import labelled
from calltape_proxy.values.literals import inserts, literals
from calltape_proxy.values.markup import elements, without_tags
from calltape_proxy.values.tables import IsHeader, tables
from calltape_proxy.values.vcards import vcards

# An indented line after a blank one may still belong to a label above.
_PARAGRAPH = re.compile(r"(?:[^\n]++|\n(?!\r?\n\S))++")
_LABEL_IN_MARKUP = re.compile(r"[:：] ?</(?:b|strong|span|label|em)>|</(?:b|strong|span|label|em)> ?[:：]")
_NAMED_IN_MARKUP = re.compile(r"(?i)<(?:input|textarea|select)[\s>]|\s(?:name|key|property|itemprop)\s*+=")
_MAX_GAP_BETWEEN_ROWS = 24


def records(text: str, focus: Focus = EVERYTHING, is_header: IsHeader = lambda labels: True) -> Iterator[Table]:
    """Yield the records of a text, as tables. Text that reads in two layouts is yielded in both.

    A string inside a literal is one cell: read it in turn for the records that it holds.
    """
    for table in _in_each_layout(text, focus, lambda labels: is_header(labels) or bool(pair_columns(labels))):
        yield table
        yield from pairs_in(table)


def _in_each_layout(text: str, focus: Focus, is_header: IsHeader) -> Iterator[Table]:
    gaps = []
    position = 0
    header: Group | None = None
    for group, start, end in literals(text, focus):
        yield from flatten(group)
        if header and start - position <= _MAX_GAP_BETWEEN_ROWS and (table := rows_under(header, group)):
            if not is_header_literal(group):
                yield table
        else:
            header = group if is_header_literal(group) else None
        if end > start:
            gaps.append((position, start))
            position = end
    gaps.append((position, len(text)))
    gaps = [(start, end) for start, end in gaps if text[start:end].strip()]
    if not gaps:
        return
    if "\n" in text:
        yield from tables(text, is_header, focus)
    if "</" in text or "/>" in text:
        yield from flatten(elements(text))
        if _LABEL_IN_MARKUP.search(text):
            yield from flatten(labelled(without_tags(text)))
    if "<" in text and _NAMED_IN_MARKUP.search(text):
        from calltape_proxy.values.forms import named_values  # most traffic has no markup

        yield from named_values(text, is_header)
    yield from inserts(text)
    yield from vcards(text)
    for start, end in gaps:
        for paragraph in _PARAGRAPH.finditer(text, start, end):
            if focus.covers(*paragraph.span()):
                yield from flatten(labelled(text, *paragraph.span()))
