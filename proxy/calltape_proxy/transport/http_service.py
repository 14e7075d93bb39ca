"""An HTTP service whose responses are passed on as they are: status, headers, bytes and streams."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import urlsplit

from calltape_proxy.config.schema import ServiceConfig
from calltape_proxy.model.errors import ServiceError
from calltape_proxy.protocols import api, codings, framing, readings, sse
from calltape_proxy.protocols.message import TRUNCATED, Chunk, Head, Item, Message, ParseError, Trailers, Tunnel
from calltape_proxy.protocols.service import Emit, Link
from calltape_proxy.protocols.urls import request_target
from calltape_proxy.transport.pacing import Pace, PacedReply
from calltape_proxy.transport.upstream import Credentials, Response, Upstream

# A body of unknown length that has not ended by then is a stream.
_STREAM_AFTER = 0.05


class Answered(Exception):
    """Raised by the receiver of a stream that has all it wants. The service may or may not be about to end it."""


class _McpResponses:
    """How responses are read from an MCP service, whose bodies and events are JSON-RPC messages."""

    stream_is_reply = False

    def needs_whole(self, head: Head) -> bool:
        return _is_json(head) or head.status >= 300

    def read_body(self, body: Message) -> Message:
        return body

    def read_event(self, event: sse.Event) -> Message:
        return Message.parse(event.data, None, event)


class _ApiResponses:
    """How responses are read from a plain API, where the response itself is the reply to the call."""

    stream_is_reply = True

    def needs_whole(self, head: Head) -> bool:
        return False

    def read_body(self, body: Message) -> Message:
        return api.read_reply(body)

    def read_event(self, event: sse.Event) -> Message:
        return api.ApiEvent(event.data, Message.parse(event.data).value, None, event)


_Responses = _McpResponses | _ApiResponses
_MCP = _McpResponses()
_API = _ApiResponses()


class HttpService:
    """A `Service` on HTTP. With `shared`, it outlives each pipeline that uses it, and its owner closes `upstream`."""

    def __init__(
        self, settings: ServiceConfig, limit: int, credentials: Credentials | None = None, *, shared: bool = False
    ) -> None:
        self.url = settings.url or settings.api or ""
        self.upstream = Upstream(self.url, settings, credentials)
        self._limit = limit
        self._shared = shared
        self._pace = Pace()
        self._link: Link | None = None

    async def open(self, link: Link) -> None:
        self._link = link

    async def close(self) -> None:
        if not self._shared:
            await self.upstream.close()

    async def exchange(self, message: Message, reply: Emit) -> None:
        """Send a request, and give `reply` the response: whole, or as a head followed by events or chunks."""
        head, body = message.head, message.raw
        assert head
        protocol = _API if message.method == api.METHOD else _MCP
        if protocol is _API and not self._shared:
            head = replace(head, target=self._under_base(head.target))
        if message.packed:
            head, body = head.having({"content-encoding": message.packed[0]}), message.packed[1]
        is_write = not message.repeatable and message.method in ("tools/call", api.METHOD, None)  # None: a batch
        on_interim = reply if self._shared else None
        if message.upload:  # it can be read only once, so it is never sent again
            sending = self.upstream.request(
                head, message.upload, repeatable=False, is_write=True, on_interim=on_interim
            )
        else:
            sending = self.upstream.request(
                head, body, repeatable=message.repeatable, is_write=is_write, on_interim=on_interim
            )
        response = await sending
        paced = None
        if protocol is _MCP and not self._shared:  # all of these responses queue for one agent
            paced = PacedReply(self._pace, reply)
            response.on_read, reply = paced.count, paced.deliver
        try:
            if response.head.status == 101:
                await self._switch(head, response, reply, protocol)
            elif _is_event_stream(head, response.head):
                await self._events(response, reply, protocol)
            elif not paced and (content := response.connection.take_whole(self._limit)) is not None:
                await reply(protocol.read_body(codings.read_body(content, response.head, self._limit, Message.parse)))
            else:
                await self._body(response, reply, protocol, head.method)
        except Answered:
            response.expects_end = True
        except codings.Undecodable as error:
            raise ServiceError(f"The service's reply {error}.") from None
        except sse.EventTooLarge:
            raise ServiceError("The service's reply is larger than limits.message_mb.") from None
        finally:
            if paced:
                paced.release()
            response.close()

    def _under_base(self, target: str) -> str:
        """Return the target for a scenario's `/bookings`, at a service whose URL ends in `/v1?key=...`."""
        base = request_target(self.url).partition("?")[0].rstrip("/")
        if not (target.partition("?")[0] + "/").startswith(base + "/"):
            target = base + target
        query = urlsplit(self.url).query
        if query and query not in target:
            separator = "&" if "?" in target else "?"
            target += separator + query
        return target

    @property
    def _rewrites(self) -> bool:
        return bool(self._link and self._link.rewrites)

    async def _switch(self, request: Head, response: Response, reply: Emit, protocol: _Responses) -> None:
        offered = {protocol.lower() for protocol in framing.offered_protocols(request)}
        if not (offered and offered.issuperset(response.head.tokens("upgrade"))):
            raise ServiceError("The service switched to a protocol that the request did not ask for.")
        await reply(response.head)
        await reply(_tape_copy(Message.unread(response.head, ParseError("is in another protocol")), protocol))
        await reply(Tunnel(response.connection))

    async def _events(self, response: Response, reply: Emit, protocol: _Responses) -> None:
        if protocol.stream_is_reply and self._shared and not self._rewrites:
            await self._events_as_sent(response, reply)
            return
        head = response.head.without("content-encoding", "content-length")
        decoder, events = codings.Decoder(codings.coding_of(response.head)), sse.Events(self._limit)
        await reply(head)
        while True:
            data = await response.read()
            for event in _read_events(data, decoder, events):
                await reply(protocol.read_event(event))
            if not data:
                break
        await _send_trailers(response, reply)
        if protocol.stream_is_reply:
            await reply(_tape_copy(Message.unread(head, None), protocol))

    async def _events_as_sent(self, response: Response, reply: Emit) -> None:
        """Pass the bytes on as they come, and give the tape each event for as long as they can be read."""
        head, events = response.head, sse.Events(self._limit)
        end = Message.unread(head, None)
        decoder = None
        is_readable = True
        await reply(head)
        while True:
            data = await response.read()
            if is_readable:
                try:
                    decoder = decoder or codings.Decoder(codings.coding_of(head))
                    for event in _read_events(data, decoder, events):
                        await reply(_streamed(_API.read_event(event)))
                except (codings.Undecodable, sse.EventTooLarge):
                    is_readable = False
                    end = Message.unread(head, ParseError("could not be read to its end"))
            if not data:
                break
            await reply(Chunk(data))
        await _send_trailers(response, reply)
        await reply(_tape_copy(end, _API))

    async def _body(self, response: Response, reply: Emit, protocol: _Responses, method: str) -> None:
        head = response.head
        length = head.get("content-length")
        is_json = _is_json(head)
        needed_whole = protocol.needs_whole(head) or (self._rewrites and (is_json or readings.respells_ascii(head)))
        for_client = protocol.stream_is_reply and not self._shared  # calltape's own client takes no stream
        wait_for_end = needed_whole or for_client or method == "HEAD" or (length is not None and is_json)
        pieces: list[bytes] = []
        size = 0
        deadline = None if wait_for_end else asyncio.get_running_loop().time() + _STREAM_AFTER
        try:
            while size <= self._limit and not response.complete:
                if deadline is None:
                    pieces.append(await response.read())
                else:
                    pieces.append(await _read_until(response, deadline))
                size += len(pieces[-1])
        except TimeoutError:
            pass
        if response.complete and size <= self._limit:
            whole = codings.read_body(b"".join(pieces), head, self._limit, Message.parse)
            await reply(protocol.read_body(whole))
        elif needed_whole:
            raise ServiceError(f"The service's reply is over {self._limit >> 20} MiB. Raise limits.message_mb.")
        else:
            await self._stream(response, b"".join(pieces), reply, protocol)

    async def _stream(self, response: Response, data: bytes, reply: Emit, protocol: _Responses) -> None:
        """A compressed stream goes on as it came, unless each piece must be checked before it goes."""
        head, coding = response.head, codings.coding_of(response.head)
        decodes = bool(coding) and (self._rewrites or not self._shared)
        decoder = codings.Decoder(coding if decodes else "")
        if decodes:
            head = head.without("content-encoding", "content-length")
        await reply(head)
        kept: bytearray | None = bytearray()
        ended = False
        try:
            while data := data or await response.read():
                for piece in decoder.feed(data):
                    await reply(Chunk(piece))
                    if kept is not None:
                        kept += piece
                        if len(kept) > self._limit:
                            kept = None
                data = b""
            decoder.finish()
            ended = True
            await _send_trailers(response, reply)
        finally:
            task = asyncio.current_task()
            if ended or (task and task.cancelling()):
                head = replace(head, trailers=response.head.trailers)
                whole = self._read_kept(bytes(kept or b""), head, is_whole=ended and kept is not None)
                await reply(_tape_copy(whole, protocol))

    def _read_kept(self, raw: bytes, head: Head, *, is_whole: bool) -> Message:
        if is_whole:
            whole = codings.read_body(raw, head, self._limit, Message.parse)
            if whole.raw and not whole.is_too_complex:
                whole.parse_error = None
            return whole
        decoded = bytearray()
        with contextlib.suppress(codings.Undecodable):
            for piece in codings.Decoder(codings.coding_of(head)).feed(raw):
                decoded += piece
                if len(decoded) > self._limit:
                    break
        # A cut could fall inside a private value, so the tape's copy of an unfinished stream ends with a line.
        part = Message.parse(bytes(decoded[: decoded.rfind(b"\n") + 1]), head.without("content-encoding"))
        part.parse_error = TRUNCATED
        return part


def response_head(item: Item) -> Head | None:
    """Return the head of the final response, if this item of an exchange carries it."""
    if isinstance(item, Message):
        return item.head
    if isinstance(item, Head):
        return item
    return None


def _read_events(data: bytes, decoder: codings.Decoder, events: sse.Events) -> Iterator[sse.Event]:
    """Yield the events that a piece of a body completes. An empty piece is the end of the body."""
    if not data:
        yield from events.feed(b"")
        return
    for decoded in decoder.feed(data):
        yield from events.feed(decoded)


async def _send_trailers(response: Response, reply: Emit) -> None:
    if response.head.trailers:
        await reply(Trailers(Head(list(response.head.trailers), spelling=response.head.spelling)))


def _is_event_stream(request: Head, response: Head) -> bool:
    is_labelled = response.media_type == "text/event-stream"
    return is_labelled and response.status < 300 and framing.has_body(request.method, response.status)


def _is_json(head: Head) -> bool:
    return head.media_type.endswith(("/json", "+json"))


def _tape_copy(body: Message, protocol: _Responses) -> Message:
    """Return what the tape keeps of a body that the agent has already been sent."""
    copy = protocol.read_body(body)
    copy.parse_error = body.parse_error
    return _streamed(copy)


async def _read_until(response: Response, deadline: float) -> bytes:
    async with asyncio.timeout_at(deadline):
        return await response.read()


def _streamed(message: Message) -> Message:
    message.streamed = True
    return message
