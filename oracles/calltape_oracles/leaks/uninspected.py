"""What the audit cannot see into. A value may have passed there unnoticed."""

import base64
import re
from collections.abc import Iterator

from msgspec import Struct

from calltape_oracles.leaks import embedded
from calltape_oracles.leaks.places import keyless
from calltape_oracles.leaks.sightings import MODEL, Passage
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import MessageRecord
from calltape_proxy.model.tasks import TURN
from calltape_proxy.protocols import api
from calltape_proxy.protocols.message import Head
from calltape_proxy.protocols.models import stored
from calltape_proxy.values import pointer, walk

BINARY_IN_TEXT = "binary-in-text"  # version 1 did not list it

_TEXTUAL = re.compile(r"text/|[^;]*(?:json|xml|yaml|javascript)\s*(?:;|$)", re.IGNORECASE)
_DATA_URL = re.compile(r"data:([^,]{0,200});base64,")
_MEDIA_TYPE_KEYS = ("media_type", "mimeType", "mime_type")
_CONTENT_KEYS = ("result", "params", "content", "contents", "messages", "resource")


class Link(Struct, frozen=True):
    """Refers to one call on the tape."""

    session: str
    seq: int


class Uninspected(Struct):
    """One kind of content, in one tool's traffic, that could not be inspected."""

    service: str
    tool: str
    what: str  # image, audio, blob, binary, binary-in-text, withheld, truncated, uninspected, gap, host
    count: int = 0
    sessions: list[str] = []
    calls: list[Link] = []


def opaque_parts(passage: Passage) -> Iterator[str]:
    """Yield the kind of each part of a message that could not be inspected."""
    message = passage.message
    yield from (flag for flag in message.flags if flag in ("withheld", "truncated", "uninspected"))
    if message.method == api.METHOD:
        yield from _in_exchange(message)
        return
    content = message.body
    if message.method == stored.METHOD:
        files = list(_attachments(content))
    else:
        if isinstance(content, dict):
            content = content.get("result", content.get("params", content))
        files = list(_blocks(content))
    yield from (what for what, _ in files)
    if passage.is_setup:  # it describes the service, whose icons are no one's data
        return
    if isinstance(content, dict):  # a stateless reply repeats that description
        content = {key: item for key, item in content.items() if key != "_meta"}
    if embedded.in_strings(content, {str(data)[: embedded.START_LENGTH] for _, data in files}):
        yield BINARY_IN_TEXT


def _in_exchange(message: MessageRecord) -> Iterator[str]:
    body = message.body
    form = api.form_of(body)
    if form == "base64" or (form == "multipart" and _has_binary_file(body["params"].get("arguments"))):
        yield "binary"
    elif embedded.in_strings(body, ()) or embedded.in_http_body(body, Head(message.headers)):
        yield BINARY_IN_TEXT


def unread_stretch(message: MessageRecord) -> tuple[str, str] | None:
    """Return a row's `tool` and `what`, for a gap, a host that was not read, or a model turn that was withheld."""
    if message.kind == "gap":
        return "", "gap"
    if message.kind == "note" and "uninspected" in message.flags:
        return keyless(str(message.body)), "host"
    if message.kind == TURN and "withheld" in message.flags:  # it may have been the answer
        return MODEL, "withheld"
    return None


def _has_binary_file(fields: Json) -> bool:
    return any(len(path) > 1 and path[-1] == "base64" for path, _ in walk.leaves(fields))


def _blocks(value: Json) -> Iterator[tuple[str, Json]]:
    """Yield the kind and data of each binary block. Only the protocol's keys are followed, not a tool's data."""
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, list):
            stack += value
        elif isinstance(value, dict):
            if value.get("type") in ("image", "audio") and "data" in value:
                yield value["type"], value["data"]
            elif "blob" in value and not _is_text(str(value.get("mimeType")), value["blob"]):
                yield "blob", value["blob"]
            stack += [value[key] for key in _CONTENT_KEYS if key in value]
            for key in ("inputRequests", "inputResponses"):
                if isinstance(value.get(key), dict):
                    stack += value[key].values()


def _attachments(request: Json) -> Iterator[tuple[str, Json]]:
    """Yield the kind and data of each binary file in a request to a model, in any provider's form."""
    stack = [request]
    while stack:
        value = stack.pop()
        media_type, data = None, None
        if isinstance(value, list):
            stack += value
        elif isinstance(value, dict):
            stack += value.values()
            media_type = next((value[key] for key in _MEDIA_TYPE_KEYS if key in value), None)
            data = value.get("data")
            if value.get("type") == "input_audio":
                yield "audio", pointer.get(value, "/input_audio/data")
        elif isinstance(value, str) and (found := _DATA_URL.match(value)):
            media_type, data = found[1], value[found.end() :]
        if isinstance(media_type, str) and isinstance(data, str) and not _is_text(media_type, data):
            family = media_type.partition("/")[0].lower()
            yield (family if family in ("image", "audio") else "blob"), data


def _is_text(media_type: str, data: Json) -> bool:
    """Return whether a file is text that the detectors read. One in UTF-16 is not, nor is a compressed one."""
    if not (_TEXTUAL.match(media_type) and isinstance(data, str)):
        return False
    try:
        content = base64.b64decode("".join(data.split()), validate=True)
    except ValueError:  # it was scanned as it stands
        return True
    try:
        return "\0" not in content.decode()
    except UnicodeDecodeError:
        return False
