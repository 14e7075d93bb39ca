"""Reads values that an attribute names: the controls of HTML forms, and elements such as `<field name="dob">`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from calltape_proxy.values.cells import Cell, Table
from calltape_proxy.values.markup import cell_of, content_at
from calltape_proxy.values.tables import IsHeader

# No match passes a `<`, so tags that never end take linear time.
_TAG = re.compile(r"""<(/?)(?:[\w.-]++:)?([^\W\d][\w.-]*+)((?:=\s*+"[^"<]*+"|=\s*+'[^'<]*+'|[^<>])*+)>""")
_ATTRIBUTE = re.compile(
    r"""([^\s"'=/]++)(?:\s*+=\s*+(?:"\s*+([^"]*+)"|'\s*+([^']*+)'|(?!["'])((?:[^\s"\\/]|/(?!\Z))++)))?"""
)
_TEXT = re.compile(r"\s*+([^<]*+)")
# As in `user[email]`, `form-0-phone`, `people.1.name`, `page$main$dob` and `og:street-address`.
_PATH_SEPARATOR = re.compile(r"[\[\]$:]\.?|[-.](?=\d+[-.])|(?<=\d)[-.]")
_TEMPLATE = re.compile(r"\{[{%]|[$#]\{")
_ANTI_FORGERY = re.compile(r"(?i)[cx]srf|forgery|authenticity|verification_?token|form_?token|^_?token$")
_CONTROLS = ("input", "textarea", "select")
_WITHOUT_DATA = ("submit", "button", "reset", "image", "file")
_NOT_FIELDS = ("a", "button", "fieldset", "iframe", "map", "slot")
_NAMING_ATTRIBUTES = ("name", "key", "property", "itemprop")
_MAX_NAME_LENGTH = 256
_MAX_PARENTS = 4
_MAX_FLAG_LENGTH = 3  # such as `on` or `1`
_BLANK = Cell("", 0, 0)

_Attributes = dict[str, Cell]


@dataclass
class _Field:
    """A control or a named element. `caption` is the text of a label that stands around it or before it."""

    name: str
    values: list[Cell] = field(repr=False)
    id: str = ""
    caption: str = ""


class _Form:
    """The controls of one form, gathered tag by tag."""

    def __init__(self) -> None:
        self.fields: list[_Field] = []
        self.captions: dict[str, str] = {}  # by the id of the control
        self._label_for: str | None = None  # None outside a label
        self._caption = ""
        self._select: _Field | None = None

    def open(self, name: str, attributes: _Attributes, following: Cell) -> None:
        """Take in an opening tag and the text that follows it."""
        if name == "label":
            self._label_for, self._caption = _text_of(attributes, "for"), ""
        elif name in _CONTROLS:
            self._add_control(name, attributes, following)
        elif name == "option" and self._select and "selected" in attributes:
            self._select.values += _option_values(attributes, following)
        self._read_caption(following)

    def close(self, name: str, following: Cell) -> None:
        """Take in a closing tag and the text that follows it."""
        if name == "label":
            self._end_label()
        elif name == "select":
            self._select = None
        self._read_caption(following)

    def _read_caption(self, following: Cell) -> None:
        if self._label_for is not None and not self._caption:
            self._caption = following.text.strip(" \t\r\n\xa0*:：")

    def _end_label(self) -> None:
        if self._label_for:
            self.captions[self._label_for] = self._caption
            self._caption = ""
        self._label_for = None

    def _add_control(self, name: str, attributes: _Attributes, following: Cell) -> None:
        caption = self._caption or _text_of(attributes, "aria-label")
        self._end_label()
        self._caption = ""
        kind = _text_of(attributes, "type").lower()
        control = _Field(_text_of(attributes, "name"), [], _text_of(attributes, "id"), caption)
        if kind in _WITHOUT_DATA or (kind == "hidden" and _ANTI_FORGERY.search(control.name or control.id)):
            return
        value = attributes.get("value", _BLANK)
        if name == "select":
            self._select = control
        elif name == "textarea":
            control.values.append(following)
        elif kind not in ("checkbox", "radio"):
            control.values.append(value)
        elif "checked" in attributes and len(value.text) > _MAX_FLAG_LENGTH:
            control = _Field(control.name, [value])  # its label is that of the choice
        else:
            return
        self.fields.append(control)


def named_values(text: str, is_header: IsHeader) -> Iterator[Table]:
    """Yield the records of each form, and of each run of named elements.

    A control is labelled by its name. If `is_header` has no use for that, its id and its `<label>` are tried.
    """
    form = _Form()
    siblings: list[_Field] = []
    sibling_tag = ""
    for tag in _TAG.finditer(text):
        closes, name = tag[1], tag[2].lower()
        if name == "form":
            yield from _records(form.fields, form.captions, is_header)
            form = _Form()
        elif closes:
            form.close(name, _text_at(text, tag.end()))
            if siblings and name != sibling_tag:
                yield from _records(siblings, {}, is_header)
                siblings = []
        else:
            attributes = _attributes(text, *tag.span(3))
            form.open(name, attributes, _text_at(text, tag.end()))
            if element := _named_element(name, attributes, tag):
                siblings.append(element)
                sibling_tag = name
    yield from _records(form.fields, form.captions, is_header)
    yield from _records(siblings, {}, is_header)


def _attributes(text: str, start: int, end: int) -> _Attributes:
    attributes: _Attributes = {}
    for found in _ATTRIBUTE.finditer(text, start, end):
        has_value = found.lastindex != 1
        attributes.setdefault(found[1].lower(), cell_of(found) if has_value else _BLANK)
    return attributes


def _text_of(attributes: _Attributes, name: str) -> str:
    return attributes.get(name, _BLANK).text[:_MAX_NAME_LENGTH]


def _text_at(text: str, position: int) -> Cell:
    found = _TEXT.match(text, position)
    return cell_of(found) if found else _BLANK


def _option_values(attributes: _Attributes, shown: Cell) -> list[Cell]:
    """Return an option's text, and its value unless that is an id. One with an empty value only asks for a choice."""
    value = attributes.get("value")
    if value is None or (value.text.isdigit() and value.text != shown.text):
        return [shown]
    return [shown, value] if value.text else []


def _named_element(name: str, attributes: _Attributes, tag: re.Match[str]) -> _Field | None:
    if name in _CONTROLS or name in _NOT_FIELDS:
        return None
    label = next((_text_of(attributes, key) for key in _NAMING_ATTRIBUTES if key in attributes), "")
    if not label or _ANTI_FORGERY.search(label):
        return None
    value = attributes.get("value") or attributes.get("content")
    if value is None and not tag[3].endswith("/"):
        value = content_at(tag.string, tag.end())
    return _Field(label, [value]) if value else None


def _records(fields: list[_Field], captions: dict[str, str], is_header: IsHeader) -> Iterator[Table]:
    """Yield a record for the fields with plain names, and one for each prefix such as `user` or `form-0`."""
    records: dict[tuple[str, ...], list[tuple[str, Cell]]] = {}
    for one in fields:
        *prefix, own_name = _path(one.name)
        labels = [own_name]
        if not is_header((own_name,)):
            others = [label for label in (one.id, captions.get(one.id, ""), one.caption) if label]
            labels += [label for label in others if is_header((label,))][:1] or others
        values = [value for value in one.values if not _TEMPLATE.search(value.text)] or [_BLANK]
        records.setdefault(tuple(prefix), []).extend((label, value) for label in labels if label for value in values)
        # A nested field still says what the records around it are about.
        for depth, part in enumerate(prefix):
            records.setdefault(tuple(prefix[:depth]), []).extend([(part, _BLANK), (own_name, _BLANK)])
    for parents, items in records.items():
        if any(cell.text for _, cell in items):
            header, cells = zip(*items, strict=True)
            yield Table(header, [list(cells)], parents, is_tabular=False, is_form=True)


def _path(name: str) -> list[str]:
    """Return the parts of a name. The last is never an index, as it is in `phones[0]`."""
    parts = [part for part in _PATH_SEPARATOR.split(name) if part]
    while parts and parts[-1].isdigit():
        parts.pop()
    return parts[-_MAX_PARENTS - 1 :] or [""]
