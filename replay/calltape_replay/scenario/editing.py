"""Sets values in a scenario file by splicing its text, so that comments and layout stay as they were."""

import copy
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from calltape_proxy.config.document import read_document, read_text
from calltape_proxy.config.scalars import fold
from calltape_proxy.config.source import bare_value
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.values import pointer
from calltape_replay.scenario.aliases import ALIASES

_PLAIN = re.compile(r"[$/A-Za-z_][\w/=.*-]*( [\w/=.*-]+)*", re.ASCII)
_DOCUMENT_MARKER = re.compile(r"^(\.\.\.|---)", re.MULTILINE)
_WIDTH = 100


class Edit(NamedTuple):
    """A value to set at a path in a scenario. MISSING removes a key of the top level."""

    path: pointer.Path
    value: Json
    inserts: bool = False  # the value goes before the list's item at that path, which stays


def edited_text(path: Path, edits: Sequence[Edit]) -> str:
    """Return the file's text with the edits made. Raises SetupError unless it reads back as exactly what was meant."""
    return with_edits(path, read_text(path), edits)


def with_edits(path: Path, text: str, edits: Sequence[Edit]) -> str:
    """Return what `edited_text` would if the file held this text."""
    if not edits:
        return text
    try:
        wanted = copy.deepcopy(read_back(text, path.name))
        for edit in edits:
            edit = _as_written(wanted, edit)
            if edit.value is pointer.MISSING:
                del wanted[edit.path[0]]
                text = _without_key(text, edit.path[0])
            elif edit.inserts:
                pointer.at(wanted, edit.path[:-1]).insert(edit.path[-1], copy.deepcopy(edit.value))
                text = _with_item_inserted(text, edit)
            else:
                _put(wanted, edit)
                text = _spliced(text, edit)
        if read_back(text, path.name) == wanted:
            return text
    except (YAMLError, SetupError, LookupError, TypeError):
        pass
    raise SetupError(
        f"{path} was left as it is: --update cannot rewrite a calls file, JSON with comments, or a part that YAML "
        "aliases share. Write that part out in plain YAML."
    )


def read_back(text: str, file_name: str) -> Json:
    """Return the data that a file of this name and text would be read as."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, file_name)
        path.write_text(text, encoding="utf-8")
        return read_document(path).value


def _as_written(document: Json, edit: Edit) -> Edit:
    """Return the same edit, with each key as the file spells it, and reaching no deeper than a key that is absent."""
    aliases = ALIASES.get(str(edit.path[0]), {}) | {"count": "times"}
    written: list[str | int] = []
    value = document
    for depth, part in enumerate(edit.path):
        is_field = depth == 0 or (depth == 2 and isinstance(edit.path[1], int))  # and not a key of the user's data
        if is_field and isinstance(value, dict) and part not in value:
            part = next((key for key in value if part in (fold(key), aliases.get(fold(key)))), part)
        written.append(part)
        value = value.get(part) if isinstance(value, dict) else value[part]
        rest = edit.path[depth + 1 :]
        if rest and not (value and isinstance(value, dict | list)):
            parent = {"call": value} if isinstance(value, str) else {}  # a step may be written as just its tool
            return Edit(tuple(written), pointer.put(parent, pointer.join(rest), edit.value))
    return edit._replace(path=tuple(written))


def _put(document: Json, edit: Edit) -> None:
    for part in edit.path[:-1]:
        document = document[part]
    document[edit.path[-1]] = copy.deepcopy(edit.value)


def _composed(text: str) -> MappingNode:
    # The reader allows tabs between words and no-break spaces in indentation, which the parser does not.
    root: MappingNode = YAML(typ="safe", pure=True).compose(re.sub("[\t\xa0]", " ", text))
    return root


def _without_key(text: str, name: str | int) -> str:
    """Remove a key of the top level, with the comment above it."""
    root = _composed(text)
    key, node = _child(root, name)
    assert key
    before, after = text[: key.start_mark.index], text[_end(node, key, text) :]
    if root.flow_style and after.lstrip().startswith(","):
        return before + after.lstrip()[1:].lstrip()
    if root.flow_style:
        return before.rstrip().removesuffix(",") + after
    return re.sub(r"(?m)(^#.*\n)+\Z", "", before) + after.partition("\n")[2]


def _spliced(text: str, edit: Edit) -> str:
    root = _composed(text)
    parent: Node = root
    for part in edit.path[:-1]:
        parent = _child(parent, part)[1]
    name = edit.path[-1]
    inline = _json if root.flow_style else _flow
    indent = None
    if isinstance(parent, MappingNode) and not parent.flow_style:
        indent = parent.value[0][0].start_mark.column
        value = block(edit.value, indent + 2, len(str(name)))
    else:
        value = f" {inline(edit.value)}"
    try:
        key, node = _child(parent, name)
    except KeyError:
        return _with_entry_added(text, parent, f"{inline(name)}:{value}", indent, is_root=parent is root)
    return _with_value_replaced(text, key, node, value)


def _with_item_inserted(text: str, edit: Edit) -> str:
    root = _composed(text)
    items: Node = root
    for part in edit.path[:-1]:
        items = _child(items, part)[1]
    assert isinstance(items, SequenceNode)
    start = items.value[edit.path[-1]].start_mark.index
    if items.flow_style:
        inline = _json if root.flow_style else _flow
        return f"{text[:start]}{inline(edit.value)}, {text[start:]}"
    margin = " " * items.start_mark.column
    line_start = text.rindex(f"\n{margin}-", 0, start) + 1
    item = block(edit.value, len(margin) + 2, spread=1).lstrip()
    return f"{text[:line_start]}{margin}- {item}\n{text[line_start:]}"


def _with_entry_added(text: str, mapping: Node, entry: str, indent: int | None, *, is_root: bool) -> str:
    """Add an entry after a mapping's last. `indent` is None for a mapping in braces."""
    last_key, last_value = mapping.value[-1]
    end = _end(last_value, last_key, text)
    if indent is None:
        return f"{text[:end]}, {entry}{text[end:]}"
    if is_root and not _DOCUMENT_MARKER.search(text[end:]):  # after any closing comments
        end = len(text.rstrip("\n"))
    end += len(text[end:].partition("\n")[0])
    return f"{text[:end]}\n{' ' * indent}{entry}{text[end:]}"


def _with_value_replaced(text: str, key: Node | None, node: Node, value: str) -> str:
    """Replace the value of a key, or an item of a list. Comments inside the old one move to the lines above."""
    if key is None:
        start, value = node.start_mark.index, value.lstrip()
    else:
        start = text.index(":", key.end_mark.index) + 1
    end = _end(node, key, text)
    line_start = text.rfind("\n", 0, start) + 1
    margin = re.split(r"\S", text[line_start:start])[0]
    comments = "".join(f"{margin}{comment}\n" for comment in _comments(text, start, end, node))
    return text[:line_start] + comments + text[line_start:start] + value + text[end:]


def _child(parent: Node, part: str | int) -> tuple[Node | None, Node]:
    if isinstance(parent, SequenceNode):
        return None, parent.value[part]
    return {key.value: (key, node) for key, node in parent.value}[part]


def _end(node: Node, key: Node | None, text: str) -> int:
    """Return where a node's content ends. The parser counts the comments after a block as part of it."""
    if isinstance(node, ScalarNode) and key and not (node.value or node.style):
        return text.index(":", key.end_mark.index) + 1
    if not isinstance(node, MappingNode | SequenceNode) or node.flow_style:
        return len(text[: node.end_mark.index].rstrip())
    if isinstance(node, MappingNode):
        last_key, last_value = node.value[-1]
        return _end(last_value, last_key, text)
    return _end(node.value[-1], None, text)


def _comments(text: str, start: int, end: int, node: Node) -> list[str]:
    spans = [range(scalar.start_mark.index, scalar.end_mark.index) for scalar in _scalars(node)]
    first_on_line: dict[int, int] = {}
    for found in re.finditer("#", text[start:end]):
        position = start + found.start()
        if not any(position in span for span in spans):
            first_on_line.setdefault(text.rfind("\n", 0, position), position)
    return [text[position:].partition("\n")[0] for position in first_on_line.values()]


def _scalars(node: Node) -> Iterator[Node]:
    if isinstance(node, ScalarNode):
        yield node
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            yield from _scalars(key)
            yield from _scalars(value)
    else:
        for item in node.value:
            yield from _scalars(item)


def block(value: Json, indent: int, taken: int = 0, *, spread: int = 0) -> str:
    """Return the YAML that follows a colon or a dash: on the same line if it fits after `taken` columns.

    The outer `spread` levels have each key or item on a line of its own, even where they would fit.
    """
    if not isinstance(value, dict | list) or not value:
        return f" {_flow(value)}"
    room = _WIDTH - indent - taken
    if spread <= 0 and len(jsontext.dump(value)) <= 4 * room and len(flow := _flow(value)) <= room:
        return f" {flow}"
    margin = "\n" + " " * indent
    if isinstance(value, list):
        return "".join(f"{margin}- {block(item, indent + 2, spread=spread - 1).lstrip()}" for item in value)
    return "".join(
        f"{margin}{_flow(key)}:{block(item, indent + 2, len(key), spread=spread - 1)}" for key, item in value.items()
    )


def _flow(value: Json) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value) and bare_value(value) == value:
        return value
    if isinstance(value, str) and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return _json(value)


def _json(value: Json) -> str:
    return "".join(map(_escaped, jsontext.dump_text(value)))


def _escaped(character: str) -> str:
    if character.isprintable() or ord(character) > 0xFFFF:
        return character
    return json.dumps(character)[1:-1].replace("\x7f", r"\u007f")
