"""Applies the privacy boundary to whole messages, with their HTTP heads and event fields."""

import asyncio
import base64
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import Refusal
from calltape_proxy.privacy.boundary import Boundary, Release
from calltape_proxy.protocols import api, readings, sse
from calltape_proxy.protocols.message import UNREADABLE, Head, Headers, Message, as_utf8
from calltape_proxy.tape.redacting import OFF_LOOP_FROM

T = TypeVar("T")
DESCRIBES_BODY = ("content-length", "content-md5", "content-digest", "repr-digest", "digest")


async def off_loop(message: Message, work: Callable[..., T], *arguments: object) -> T:
    """Return `work(*arguments)`. For a large message it runs in a thread, so that other messages keep moving."""
    if len(message.raw) > OFF_LOOP_FROM:
        return await asyncio.to_thread(work, *arguments)
    return work(*arguments)


def filled(
    boundary: Boundary, service: str, tool: str | None, message: Message, release: Release | None = None
) -> Message:
    """Return the message as it may go to the service. Raises Refusal if it may not."""
    if message.head:
        # A stateless call's parameter headers repeat its arguments, and are made again from them.
        headers = [value for name, value in message.head.headers if not (tool and name.startswith("mcp-param-"))]
        boundary.outbound(service, None, headers)
    boundary.check_readings(message)
    if message.value is UNREADABLE:
        return message
    value = boundary.outbound(service, tool, message.value, release)
    if value is message.value:
        return message
    try:
        return message.edited(value)
    except UnicodeError:
        raise Refusal("A private value cannot be written in this body's charset. Send the body as UTF-8.") from None


def masked_head(boundary: Boundary, service: str, head: Head) -> Head:
    """Return the head with its header values, trailers and reason masked, or the same object if none changed."""

    def mask(fields: Sequence[tuple[str, str]]) -> Headers:
        return [
            (name, value if name == "content-length" else _masked_header(boundary, service, value))
            for name, value in fields
        ]

    headers, trailers = mask(head.headers), mask(head.trailers)
    reason = head.reason and _masked_header(boundary, service, head.reason)
    if (headers, trailers, reason) == (head.headers, list(head.trailers), head.reason):
        return head
    return replace(head, headers=headers, trailers=trailers, reason=reason)


def _masked_header(boundary: Boundary, service: str, value: str) -> str:
    text = as_utf8(value)
    if text != value:
        value = boundary.inbound_text(service, text).encode().decode("latin-1")
    return boundary.inbound_text(service, value)


def streamed_head(boundary: Boundary, service: str, head: Head) -> Head:
    """Return the masked head of a stream, without the length and digests that masking its body could falsify."""
    return masked_head(boundary, service, head).without(*DESCRIBES_BODY)


def masked(boundary: Boundary, service: str, message: Message) -> Message:
    """Return the message as the agent may see it. Raises if it cannot be made safe."""
    seen = _masked_body(boundary, service, message)
    if readings.may_differ(seen.head):
        seen = _masked_in_every_reading(boundary, service, seen)
    head, event = message.head, message.event
    if head:
        head = masked_head(boundary, service, head if seen is message else head.without(*DESCRIBES_BODY))
    if event:
        fields = [_masked_bytes(boundary, service, line) for line in event.fields]
        if fields != event.fields:
            event = sse.Event(sse.render(event.data, fields), event.data, fields)
    if head is message.head and event is message.event:
        return seen
    return seen.carried(head, event)


def _masked_body(boundary: Boundary, service: str, message: Message) -> Message:
    if (message.packed and message.parse_error and not message.raw) or message.is_too_complex:
        raise ValueError("the body cannot be read")
    form = message.result.get("format") if isinstance(message, api.ApiReply) else None
    if message.value is UNREADABLE or form == "base64":
        return _with_masked_bytes(boundary, service, message)
    value = boundary.inbound(service, message.value)
    if value is message.value and (form or not message.raw or _is_unambiguous(message.raw)):
        return message
    return message.edited(value)


def _masked_in_every_reading(boundary: Boundary, service: str, message: Message) -> Message:
    """Mask what an agent that ignores the charset would see. Raises if some other reading still shows a value."""
    if isinstance(message, api.ApiReply) and api.is_decoded(message.value):
        message = _with_masked_bytes(boundary, service, message)
    for reading in api.other_readings(message):
        if boundary.inbound_text(service, reading.other) != reading.other:
            raise ValueError("the body cannot be masked")
    return message


def _with_masked_bytes(boundary: Boundary, service: str, message: Message) -> Message:
    raw = _masked_bytes(boundary, service, message.raw)
    if raw == message.raw:
        return message
    if not isinstance(message, api.ApiReply):
        return Message(raw, UNREADABLE, message.head, message.event)
    assert message.head
    if readings.charset(message.head) == "utf-8":
        return api.read_reply(Message(raw, UNREADABLE, message.head))
    # Read in the charset, the placeholder would be lost to the tape.
    return message.edited(api.with_binary_body(message.value, base64.b64encode(raw).decode()))


def _is_unambiguous(raw: bytes) -> bool:
    """A repeated key's first value is in the bytes but not in the copy that was scanned."""
    try:
        jsontext.parse(raw, unique_keys=True)
    except jsontext.RepeatedKey:
        return False
    except ValueError:
        pass
    return True


def _masked_bytes(boundary: Boundary, service: str, data: bytes) -> bytes:
    return boundary.inbound_text(service, data.decode("utf-8", "surrogateescape")).encode("utf-8", "surrogateescape")
