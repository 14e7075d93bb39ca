"""Writes what comes back for one HTTP request, and notices when its agent hangs up."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from functools import lru_cache
from typing import Any

from calltape_proxy.wire import api, rpc, sse
from calltape_proxy.wire.message import Chunk, Head, Headers, Item, Message

Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]

JSON = ("content-type", "application/json")
EVENT_STREAM = [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")]
# The statuses that the stateless era gives its errors.
_STATUS = {rpc.METHOD_NOT_FOUND: 404, **dict.fromkeys((-32700, -32600, -32602, -32020, -32021, -32022), 400)}
_TICK = 0.025


class Lookout:
    """Has each request that lasts two ticks watched for a hang-up. A quick one is spared a task, and a timer too."""

    def __init__(self) -> None:
        self._new: set[Responder] = set()
        self._old: set[Responder] = set()
        self._ticking = False

    def add(self, responder: "Responder") -> None:
        self._new.add(responder)
        if not self._ticking:
            self._wind()

    def discard(self, responder: "Responder") -> None:
        self._new.discard(responder)
        self._old.discard(responder)

    def _wind(self) -> None:
        self._ticking = True
        asyncio.get_running_loop().call_later(_TICK, self._tick)

    def _tick(self) -> None:
        for responder in self._old:
            responder.watch()
        self._old, self._new, self._ticking = self._new, set(), False
        if self._old:
            self._wind()


class Responder:
    def __init__(self, request: Head, scheme: str, receive: Receive, send: Send, lookout: Lookout) -> None:
        self.scheme = scheme
        self.headers: Headers = []  # added to a response that the proxy makes
        self.stateless = False
        self.started = False
        self.finished = False
        self.gone = False
        self.on_hang_up: Callable[[], object] | None = None
        self._request = request
        self._receive = receive
        self._send = send
        self._events = False
        self._own_stream = False
        self._watcher: asyncio.Task[None] | None = None
        self._lookout = lookout
        lookout.add(self)

    async def emit(self, item: Item) -> None:
        """Once a stream of the proxy's own has begun, its status is fixed, and messages become its events."""
        if self.finished:
            return
        if isinstance(item, Head):
            if not self.started:
                await self._start(item)
        elif isinstance(item, Chunk):
            if not self._own_stream:
                await self._write(item.data)
        elif not self.started and (item.head or ((item.is_reply or item.parts) and not item.event)):
            await self.whole(item)
        else:
            if not self.started:
                await self.open_stream()
            await self._event(item)

    async def open_stream(self) -> None:
        self._own_stream = True
        await self._start(Head([*EVENT_STREAM, *self.headers], status=200))

    async def whole(self, message: Message) -> None:
        head, body = message.head or self._head_for(message), message.raw
        if message.packed:
            head, body = head.having({"content-encoding": message.packed[0]}), message.packed[1]
        if head.status in (204, 304) or self._request.method == "HEAD":
            body = b""
        elif head.get("content-length") != (length := str(len(body))):
            head = head.having({"content-length": length})
        await self._start(head)
        self.finished = True
        await self._send({"type": "http.response.body", "body": body})

    async def refuse(self, status: int, text: str, *, is_api: bool = False, id_: object = None) -> None:
        """For a request that gets no further than the listener."""
        made = api.problem(text, "denied", status) if is_api else rpc.error(id_, rpc.REFUSED, text)
        await self.whole(made if is_api else made.carried(Head([JSON], status=status)))

    async def end(self) -> None:
        """A request that brought nothing back was accepted."""
        self._lookout.discard(self)
        if self._watcher:
            self._watcher.cancel()
        self.on_hang_up = None  # it refers back to this, and a cycle for each request keeps the collector busy
        if not self.started:
            await self.whole(Message.parse(b"", Head(list(self.headers), status=202)))
        elif not self.finished:
            self.finished = True
            await self._send({"type": "http.response.body", "body": b""})

    def abort(self) -> None:
        """Leaves the response unfinished, so that the agent sees a broken stream and not a short one."""
        self.finished = True

    def watch(self) -> None:
        self._watcher = asyncio.create_task(self._watch())

    def _head_for(self, message: Message) -> Head:
        error = message.value.get("error") if self.stateless and message.is_reply else None
        code = error.get("code") if isinstance(error, dict) else None
        return Head([JSON, *self.headers], status=_STATUS.get(code, 200) if type(code) is int else 200)

    async def _event(self, message: Message) -> None:
        if not self._events or isinstance(message, api.ApiReply):
            self.abort()  # a failure after the body had begun
        elif message.event:
            await self._write(message.event.carrying(message.raw))
        elif message.method or message.is_reply or message.parts:
            await self._write(sse.render(message.raw))

    async def _start(self, head: Head) -> None:
        self.started, self._events = True, head.media_type == "text/event-stream"
        headers = list(map(_encoded, head.headers))
        await self._send({"type": "http.response.start", "status": head.status, "headers": headers})

    async def _write(self, data: bytes) -> None:
        if data:
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if not self.finished:
            self.gone = True
            if self.on_hang_up:
                self.on_hang_up()


@lru_cache(maxsize=128)
def _encoded(header: tuple[str, str]) -> tuple[bytes, bytes]:
    return header[0].encode("latin-1"), header[1].encode("latin-1", "replace")
