"""Writes what comes back for one HTTP request, and notices when its agent hangs up."""

from collections.abc import Callable

from calltape_proxy.protocols import api, rpc, sse
from calltape_proxy.protocols.message import Chunk, Head, Headers, Interim, Item, Message, Trailers
from calltape_proxy.transport.inbound import Request

JSON = ("content-type", "application/json")
EVENT_STREAM = [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")]
# The statuses that the stateless protocol gives its errors.
_BAD_REQUEST_CODES = (-32700, -32600, -32602, -32020, -32021, -32022)
_ERROR_STATUS: dict[int | None, int] = {rpc.METHOD_NOT_FOUND: 404, **dict.fromkeys(_BAD_REQUEST_CODES, 400)}


class Responder:
    """Turns messages and the pieces of a stream into one HTTP response."""

    def __init__(self, request: Request) -> None:
        self.scheme = request.scheme
        self.headers: Headers = []  # added to a response that the proxy makes
        self.stateless = False
        self._request = request
        self._is_event_stream = False
        self._own_stream = False
        self._trailers: Head | None = None

    @property
    def started(self) -> bool:
        return self._request.started

    @property
    def finished(self) -> bool:
        return self._request.finished

    @property
    def gone(self) -> bool:
        return self._request.gone

    @property
    def on_hang_up(self) -> Callable[[], object] | None:
        return self._request.on_hang_up

    @on_hang_up.setter
    def on_hang_up(self, callback: Callable[[], object] | None) -> None:
        self._request.on_hang_up = callback

    def report_hang_up(self) -> None:
        """Call `on_hang_up`, if it is still set."""
        if self.on_hang_up:
            self.on_hang_up()

    async def emit(self, item: Item) -> None:
        """Send the next item. Once a stream of the proxy's own has begun, messages become its events."""
        if self._request.finished:
            return
        if isinstance(item, Message):
            if not self._request.started and (item.head or ((item.is_reply or item.parts) and not item.event)):
                await self.whole(item)
                return
            if not self.started:
                await self.open_stream()
            await self._write_event(item)
        elif isinstance(item, Head):
            if not self.started:
                self._start(item)
        elif isinstance(item, Chunk):
            if not self._own_stream:
                await self._write(item.data)
        elif isinstance(item, Interim):
            self._request.send_interim(item.head)
        elif isinstance(item, Trailers):
            self._trailers = item.head
        else:
            await self._request.tunnel(item.stream)

    async def open_stream(self) -> None:
        """Start an event stream of the proxy's own."""
        self._own_stream = True
        self._start(Head([*EVENT_STREAM, *self.headers], status=200))

    async def whole(self, message: Message) -> None:
        """Send a message as the whole response."""
        head, body = message.head or self._head_for(message), message.raw
        if message.packed:
            head, body = head.having({"content-encoding": message.packed[0]}), message.packed[1]
        self._request.send_whole(head, body)
        if self._request.is_backed_up:
            await self._request.drain()

    async def refuse(self, status: int, text: str, *, is_api: bool = False, id_: object = None) -> None:
        """Send an error, in the protocol's own form, for a request that gets no further than the listener."""
        if is_api:
            await self.whole(api.problem(text, "denied", status))
        else:
            await self.whole(rpc.error(id_, rpc.REFUSED, text).carried(Head([JSON], status=status)))

    async def end(self) -> None:
        """Finish the response. If nothing was sent, that is a 202."""
        self.on_hang_up = None  # it refers back to this, and a cycle for each request keeps the collector busy
        if not self.started:
            await self.whole(Message.parse(b"", Head(list(self.headers), status=202)))
        elif not self.finished:
            self._request.end(self._trailers)

    def abort(self) -> None:
        """Leave the response unfinished, so that the agent sees a broken stream and not a short one."""
        self._request.abort()

    def _head_for(self, message: Message) -> Head:
        code = rpc.error_code(message) if self.stateless else None
        return Head([JSON, *self.headers], status=_ERROR_STATUS.get(code, 200))

    async def _write_event(self, message: Message) -> None:
        if not self._is_event_stream or isinstance(message, api.ApiReply):
            self.abort()  # a failure after the body had begun
        elif message.event:
            await self._write(message.event.carrying(message.raw))
        elif message.method or message.is_reply or message.parts:
            await self._write(sse.render(message.raw))

    def _start(self, head: Head) -> None:
        self._is_event_stream = head.media_type == "text/event-stream"
        self._request.start(head)

    async def _write(self, data: bytes) -> None:
        if data:
            await self._request.write(data)
