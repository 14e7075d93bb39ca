"""An HTTP service whose responses are passed on as they are: status, headers, bytes and streams."""

import asyncio
from collections.abc import Callable
from urllib.parse import urlsplit

from calltape_proxy.config import ServiceConfig
from calltape_proxy.errors import ServiceError
from calltape_proxy.service import Emit, Link
from calltape_proxy.transport.addresses import request_target
from calltape_proxy.transport.upstream import Credentials, Response, Upstream
from calltape_proxy.wire import api, codings, sse
from calltape_proxy.wire.message import UNREADABLE, Chunk, Head, Message

# A body of unknown length that has not ended by then is a stream.
_STREAM_AFTER = 0.05


class HttpService:
    """With `shared`, it outlives each pipeline that uses it, and its maker closes `upstream`."""

    def __init__(
        self, settings: ServiceConfig, limit: int, credentials: Credentials | None = None, *, shared: bool = False
    ) -> None:
        self.url = settings.url or settings.api or ""
        self.upstream = Upstream(self.url, settings, credentials)
        self._limit = limit
        self._shared = shared
        self._link: Link | None = None

    async def open(self, link: Link) -> None:
        self._link = link

    async def close(self) -> None:
        if not self._shared:
            await self.upstream.close()

    async def exchange(self, message: Message, reply: Emit) -> None:
        head, body = message.head, message.raw
        assert head
        is_api = message.method == api.METHOD
        if is_api and not self._shared:
            head = Head(head.headers, head.method, self._under_base(head.target))
        if message.packed:
            head, body = head.having({"content-encoding": message.packed[0]}), message.packed[1]
        is_write = not message.repeatable and message.method in ("tools/call", api.METHOD, None)  # None: a batch
        response = await self.upstream.request(head, body, repeatable=message.repeatable, is_write=is_write)
        try:
            if response.head.media_type == "text/event-stream" and response.head.status < 300:
                await self._events(response, reply, is_api)
            else:
                await self._body(response, reply, is_api, head.method)
        except (codings.Undecodable, sse.EventTooLarge) as error:
            raise ServiceError(f"The service's reply {str(error) or 'is larger than limits.message_mb'}.") from None
        finally:
            response.close()

    def _under_base(self, target: str) -> str:
        """A scenario's `/bookings`, at a service whose address ends in `/v1?key=...`."""
        base, query = request_target(self.url).partition("?")[0].rstrip("/"), urlsplit(self.url).query
        target = target if (target.partition("?")[0] + "/").startswith(base + "/") else base + target
        return target + ("&" if "?" in target else "?") + query if query and query not in target else target

    async def _events(self, response: Response, reply: Emit, is_api: bool) -> None:
        head, decode = self._decoding(response.head)
        await reply(head)
        events = sse.Events(self._limit)
        while True:
            data = await response.read()
            if (decoded := decode(data)) or not data:
                for event in events.feed(decoded):
                    await reply(_api_event(event) if is_api else Message.parse(event.data, None, event))
            if not data:
                break
        if is_api:
            await reply(_streamed(api.read_reply(Message(b"", UNREADABLE, head))))

    async def _body(self, response: Response, reply: Emit, is_api: bool, method: str) -> None:
        head = response.head
        length = head.get("content-length")
        is_json = head.media_type.endswith(("/json", "+json"))
        needed_whole = (not is_api and (is_json or head.status >= 300)) or (
            is_json and bool(self._link and self._link.rewrites)
        )
        for_client = is_api and not self._shared  # calltape's own client takes no stream
        patient = needed_whole or for_client or method == "HEAD" or (length is not None and is_json)
        pieces: list[bytes] = []
        size = 0
        deadline = None if patient else asyncio.get_running_loop().time() + _STREAM_AFTER
        try:
            while size <= self._limit and not response.complete:
                pieces.append(await (response.read() if patient else _read_until(response, deadline)))
                size += len(pieces[-1])
        except TimeoutError:
            pass
        if response.complete and size <= self._limit:
            whole = codings.read_body(b"".join(pieces), head, self._limit, Message.parse)
            await reply(api.read_reply(whole) if is_api else whole)
        elif needed_whole:
            raise ServiceError(f"The service's reply is over {self._limit >> 20} MiB. Raise limits.message_mb.")
        else:
            await self._stream(response, b"".join(pieces), reply, is_api)

    async def _stream(self, response: Response, data: bytes, reply: Emit, is_api: bool) -> None:
        head, decode = self._decoding(response.head)
        await reply(head)
        kept: bytearray | None = bytearray()
        ended = False
        try:
            while data := data or await response.read():
                await reply(Chunk(decoded := decode(data)))
                data = b""
                if kept is not None:
                    kept += decoded
                    kept = kept if len(kept) <= self._limit else None
            ended = True
        finally:
            # A cut could fall inside a private value, so the tape's copy of an unfinished stream ends with a line.
            raw = bytes(kept or b"")
            whole = Message.parse(raw if ended else raw[: raw.rfind(b"\n") + 1], head)
            copy = _streamed(api.read_reply(whole) if is_api else whole)
            copy.flaw = None if ended and kept is not None else "is cut short"
            if ended or ((task := asyncio.current_task()) and task.cancelling()):
                await reply(copy)

    def _decoding(self, head: Head) -> tuple[Head, Callable[[bytes], bytes]]:
        """A compressed stream is sent on decoded, since each piece must be read before it goes."""
        coding = head.get("content-encoding") or ""
        return head.without("content-encoding", "content-length") if coding else head, codings.decoder(
            coding, self._limit
        )


async def _read_until(response: Response, deadline: float | None) -> bytes:
    async with asyncio.timeout_at(deadline):
        return await response.read()


def _api_event(event: sse.Event) -> Message:
    return api.ApiEvent(event.data, Message.parse(event.data).value, None, event)


def _streamed(message: Message) -> Message:
    message.streamed = True
    return message
