"""What the audit cannot see into. A value may have passed there unnoticed."""

import re
from collections.abc import Iterator

from msgspec import Struct

from calltape_oracles.leaks.places import keyless
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import MessageRecord
from calltape_proxy.protocols import api
from calltape_proxy.values import walk

_TEXTUAL = re.compile(r"text/|.*(?:json|xml|yaml|javascript)")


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
    if message.method != api.METHOD:
        yield from _blocks(inner)
    elif isinstance(inner, dict):
        http = inner.get("http")
        form = http.get("body") if isinstance(http, dict) else inner.get("format")
        if form == "base64" or (form == "multipart" and _has_binary_file(inner.get("arguments"))):
            yield "binary"


def unread_stretch(message: MessageRecord) -> tuple[str, str] | None:
    """Return a row's `tool` and `what`, if a message notes a gap in the recording or a host that was not read."""
    if message.kind == "gap":
        return "", "gap"
    if message.kind == "note" and "uninspected" in message.flags:
        return keyless(str(message.body)), "host"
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
            elif "blob" in value and not _TEXTUAL.match(str(value.get("mimeType"))):
                yield "blob"
            stack += [value[key] for key in ("result", "content", "contents", "messages", "resource") if key in value]
