"""What the audit cannot see into. A value may have passed there unnoticed."""

import base64
import re
from collections.abc import Iterator

from msgspec import Struct

from calltape_oracles.leaks.places import keyless
from calltape_oracles.leaks.sightings import MODEL
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import MessageRecord
from calltape_proxy.model.tasks import TURN
from calltape_proxy.protocols import api
from calltape_proxy.protocols.models import stored
from calltape_proxy.values import walk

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
    what: str  # image, audio, blob, binary, withheld, truncated, uninspected, gap, host
    count: int = 0
    sessions: list[str] = []
    calls: list[Link] = []


def opaque_parts(message: MessageRecord) -> Iterator[str]:
    """Yield the kind of each part of a message that could not be inspected."""
    yield from (flag for flag in message.flags if flag in ("withheld", "truncated", "uninspected"))
    body = message.body
    if not isinstance(body, dict):
        return
    inner = body.get("result", body.get("params"))
    if message.method == stored.METHOD:
        yield from _attachments(body)
    elif message.method != api.METHOD:
        yield from _blocks(inner)
    elif isinstance(inner, dict):
        http = inner.get("http")
        form = http.get("body") if isinstance(http, dict) else inner.get("format")
        if form == "base64" or (form == "multipart" and _has_binary_file(inner.get("arguments"))):
            yield "binary"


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


def _blocks(value: Json) -> Iterator[str]:
    """Yield the kind of each binary block. Only the protocol's keys are followed, so a tool's data is never one."""
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, list):
            stack += value
        elif isinstance(value, dict):
            if value.get("type") in ("image", "audio") and "data" in value:
                yield value["type"]
            elif "blob" in value and not _is_text(str(value.get("mimeType")), value["blob"]):
                yield "blob"
            stack += [value[key] for key in _CONTENT_KEYS if key in value]
            for key in ("inputRequests", "inputResponses"):
                if isinstance(value.get(key), dict):
                    stack += value[key].values()


def _attachments(request: Json) -> Iterator[str]:
    """Yield the kind of each binary file in a request to a model, in any provider's form."""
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
                yield "audio"
        elif isinstance(value, str) and (found := _DATA_URL.match(value)):
            media_type, data = found[1], value[found.end() :]
        if isinstance(media_type, str) and isinstance(data, str) and not _is_text(media_type, data):
            family = media_type.partition("/")[0].lower()
            yield family if family in ("image", "audio") else "blob"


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
