"""Where in one message each placeholder lies, as the audit names the place."""

import base64
import re
from collections.abc import Iterator
from typing import NamedTuple

from calltape_proxy.model import jsontext
from calltape_proxy.model.catalogue import listed_tools
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import MessageRecord
from calltape_proxy.model.result import Result
from calltape_proxy.privacy.placeholder import OPENING, PLACEHOLDER, kind_of
from calltape_proxy.protocols import api
from calltape_proxy.values import payloads, pointer, walk

# What keeps an HTTP session going is handed to the client for it to send back, and is no one's data.
_SESSION_HEADER = re.compile(r"set-cookie2?|.*[cx]srf.*|.*session.*|.*nonce|(?:www|proxy)-authenticate|etag")
_RECORD_FORMATS = (
    payloads.json_container,
    payloads.json_lines,
    payloads.xml,
    payloads.python_literal,
    payloads.table,
    payloads.key_values,
)


class Place(NamedTuple):
    """One placeholder, and where it is."""

    value: str  # its placeholder
    path: str
    tool: str | None = None  # set in a list of tools, where the place belongs to one of them


def identity(placeholder: str) -> str:
    """Return a placeholder's hash alone, since two proxies may know one value as two kinds."""
    return placeholder[:-1].rpartition(":")[2]


def keyless(name: str) -> str:
    """Return a name without the part of any placeholder that depends on the key."""
    return PLACEHOLDER.sub(r"[private:\1]", name) if OPENING in name else name


def general_path(path: pointer.Path) -> str:
    """Return a path as a JSON Pointer, with `*` for each index and each private key."""
    return pointer.join("*" if isinstance(step, int) or OPENING in step else step for step in path)


def held_data(text: str) -> payloads.Payload | None:
    """Return the records that a text holds, in any format that is read."""
    return payloads.read(text, _RECORD_FORMATS)


def in_text(text: str) -> list[str]:
    """Return the different placeholders in a text."""
    return list(dict.fromkeys(found[0] for found in PLACEHOLDER.finditer(text)))


def with_files_decoded(body: Json) -> Json:
    """Return a body with the text of each blob or image that has a placeholder inside its base64."""
    text = jsontext.dump(body)
    if b'"blob":' not in text and b'"mimeType":' not in text:
        return body
    return walk.map_strings(body, _decoded)


def _decoded(text: str) -> str:
    try:
        content = base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        return text
    return content.decode(errors="replace") if OPENING.encode() in content else text


def in_body(message: MessageRecord, body: Json, *, is_api: bool) -> list[Place]:
    """Return the places in one view of a message's body.

    A value in the data or the arguments is placed there, and its copies elsewhere in the message are skipped.
    """
    body = with_files_decoded(body)
    if not isinstance(body, dict) or (is_api and message.method != api.METHOD):
        return list(_places(body))
    if OPENING.encode() not in jsontext.dump(body):
        return []
    inner = body.get("result", body.get("params"))
    if not isinstance(inner, dict):
        return list(_places(body))
    primary = _in_payload(message, inner)
    placed = {place.value for place in primary}
    envelope = {key: part for key, part in body.items() if part is not inner}
    return primary + [place for part in (inner, envelope) for place in _places(part) if place.value not in placed]


def in_head(message: MessageRecord) -> Iterator[Place]:
    """Yield the places in a message's URL, event fields and headers."""
    head = message.head
    if not isinstance(head, dict) or OPENING.encode() not in jsontext.dump(head):
        return
    yield from _places(head.get("line"), "/url")
    for place in _places(head.get("fields")):
        yield place._replace(path="/event")
    for name, value in head.get("headers") or ():
        keeps_session = message.direction == "to-agent" and _SESSION_HEADER.fullmatch(name.lower())
        for place in _places(value, "/headers" + _step(name.lower())):
            if not (keeps_session and kind_of(place.value) == "secret"):
                yield place


def _in_payload(message: MessageRecord, inner: dict[str, Json]) -> list[Place]:
    """Return the places in the tool definitions, the arguments or the data of a message's `params` or `result`."""
    if message.method == "tools/list" and (tools := listed_tools(inner)):
        return [place._replace(tool=tool["name"]) for tool in tools for place in _places(tool)]
    if message.direction == "to-service":
        return list(_places(inner.get("arguments")))
    if "taskId" in inner and isinstance(inner.get("result"), dict):  # a task's result comes inside its status
        inner = inner["result"]
    return list(_places(Result(inner).data))


def _places(value: Json, path: str = "") -> Iterator[Place]:
    """Yield the place of each placeholder, with `*` in its path for each index and each private key.

    This is not `walk.strings`, which does not tell a key from a value: a private key is placed where its value is.
    """
    pending = [(value, path)]
    while pending:
        value, path = pending.pop()
        if isinstance(value, dict):
            for key, item in reversed(value.items()):
                if OPENING in key or _may_hold_placeholder(item):
                    pending += [(item, path + _step(key)), (key, path + "/*")]
        elif isinstance(value, list):
            pending += [(item, path + "/*") for item in reversed(value)]
        elif _may_hold_placeholder(value):
            held = payloads.embedded_json(value, unique_keys=True)  # a repeated key would drop a value
            if held is not None:
                pending.append((held, path))
                continue
            for placeholder in in_text(value):
                yield Place(placeholder, path)


def _may_hold_placeholder(value: Json) -> bool:
    return isinstance(value, dict | list) or (isinstance(value, str) and OPENING in value)


def _step(key: str) -> str:
    return "/*" if OPENING in key else pointer.join([key])
