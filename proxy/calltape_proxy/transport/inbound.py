"""The server's end of one HTTP/1.0 or 1.1 connection.

ASGI cannot carry trailers, interim responses, reason phrases or an upgrade as they came, so the listener has this.
"""

import asyncio
import contextlib
import socket
import struct
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

from calltape_proxy.protocols import framing
from calltape_proxy.protocols.framing import Body, ChunkedBody, Malformed
from calltape_proxy.protocols.message import Head
from calltape_proxy.runtime.tasks import TaskSet
from calltape_proxy.transport.peers import Peer
from calltape_proxy.transport.stream import Stream, splice

Handler = Callable[["Request"], Coroutine[Any, Any, None]]

_LINGER = 10.0  # for the rest of a refused request: closing on unread bytes would destroy the response
_RESPONSE_START = b"HTTP/1."
_FIRST_CHECK = 0.025
# How long a client that has ended its side is served in silence, if it is known to be reading still, and if it is not.
_HALF_CLOSED_TIMEOUT = 60.0
_UNPROBED_TIMEOUT = 0.1


class Request:
    """One request, and the means to answer it. Once the response has ended, the connection goes to the next."""

    def __init__(self, connection: "Inbound", head: Head, body: Body) -> None:
        self.head = head
        self.scheme = connection.scheme
        self.started = False
        self.finished = False
        self.gone = False
        self.on_hang_up: Callable[[], object] | None = None
        self._connection = connection
        self._body = body
        self._unread = b""  # the start of a body that turned out to be too long
        self._is_being_read = False
        self._continued = False
        self._keep_alive = framing.keeps_alive(head)
        self._has_body = True
        self._chunked = False
        self._remaining: int | None = None  # of the response's Content-Length

    @property
    def local_address(self) -> tuple[str, int]:
        """The host and the port at which the request arrived."""
        host, port, *_ = self._connection.transport.get_extra_info("sockname")
        return host, port

    @property
    def peer(self) -> Peer:
        """The client at the other end of the connection."""
        connection = self._connection
        if connection.peer is None:
            host, port, *_ = connection.transport.get_extra_info("peername") or ("", 0)  # none once it has gone
            connection.peer = Peer((host, port), self.local_address)
        return connection.peer

    @property
    def is_read(self) -> bool:
        """Whether all of the request's body has been read."""
        return self._body.done

    async def read_body(self, limit: int) -> bytes | None:
        """Return the body, or None if it is longer than `limit` and is left for `read_piece`. Raises Malformed."""
        body = self._body
        if (body.length or 0) > limit:
            return None
        content = self._take()
        if body.done and len(content) <= limit:
            return content
        gathered = bytearray(content)
        while not body.done and len(gathered) <= limit:
            gathered += await self.read_piece()
        if len(gathered) <= limit:
            return bytes(gathered)
        self._unread = bytes(gathered)
        return None

    async def read_piece(self) -> bytes:
        """Return the next part of the body, or nothing at its end. Raises Malformed."""
        self._is_being_read = True
        piece, self._unread = self._unread or self._take(), b""
        while not (piece or self._body.done):
            if not self._continued and self.head.version == "1.1" and "100-continue" in self.head.tokens("expect"):
                self.send_interim(Head([], status=100))
                self._continued = True
            if not await self._connection.wait_for_data():
                raise Malformed("ended before its body did")
            piece = self._take()
        return piece

    def _take(self) -> bytes:
        body = self._body
        if body.done:
            return b""
        content = body.take(self._connection.buffer)
        if body.trailers and isinstance(body, ChunkedBody):
            self.head.add_trailers(body.trailers, body.spelling)
        return content

    def send_interim(self, head: Head) -> None:
        """Send a 1xx response, unless the client cannot take one now."""
        if self.started or self.head.version == "1.0" or (head.status == 100 and self._continued):
            return
        self._connection.write(framing.write_response_head(head))

    def send_whole(self, head: Head, body: bytes) -> None:
        """Send a complete response."""
        if framing.has_body(self.head.method, head.status):
            length = str(len(body))
            if self.head.version == "1.1" and (head.chunked or head.trailers):
                head = head.without("content-length")
            elif head.get("content-length") != length:
                head = head.having({"content-length": length})
            elif self._keep_alive and self._body.done and self.head.version == "1.1" and head.get("upgrade") is None:
                self.started = True  # the usual response, which needs no framing and no header of the proxy's
                self._connection.write(framing.write_response_head(head) + body)
                self._finish()
                return
        self._connection.write(self._open(head) + self._frame(body) + self._ending(head.trailers, head.spelling))
        self._finish()

    def start(self, head: Head) -> None:
        """Begin a response whose body follows in `write`."""
        self._connection.write_soon(self._open(head))

    async def write(self, data: bytes) -> None:
        """Send part of the body, and wait while the client is slow to read it."""
        self._connection.write(self._frame(data))
        await self._connection.drain()

    @property
    def is_backed_up(self) -> bool:
        """Whether the client is slow to read."""
        return self._connection.is_backed_up

    async def drain(self) -> None:
        """Wait while the client is slow to read."""
        await self._connection.drain()

    def end(self, trailers: Head | None = None) -> None:
        """Finish the response, or abort it if it is shorter than its Content-Length."""
        if self._remaining:
            self.abort()
            return
        trailers = trailers or Head([])
        self._connection.write(self._ending(trailers.headers, trailers.spelling))
        self._finish()

    def abort(self) -> None:
        """Leave the response unfinished, so that the client sees a broken one and not a short one."""
        self.finished = True
        self._connection.break_off(reset=not self._chunked and self._remaining is None)

    async def tunnel(self, service: Stream) -> None:
        """After a 101, carry bytes both ways until either end has closed."""
        self.finished = True
        self._connection.switch_protocols()
        await splice(self._connection, service)

    def take_over(self, response: bytes) -> Stream:
        """Send the response that accepts a CONNECT, and return the connection, which no longer carries HTTP."""
        self.started = self.finished = True
        self._connection.write(response)
        self._connection.switch_protocols()
        return self._connection

    def hang_up(self) -> None:
        """Note that the client has gone, and call `on_hang_up` if it was still waiting."""
        if not (self.finished or self.gone):
            self.gone = True
            if self.on_hang_up:
                self.on_hang_up()

    def _open(self, head: Head) -> bytes:
        """Choose the response's framing, and return its head."""
        self.started = True
        self._has_body = framing.has_body(self.head.method, head.status)
        self._keep_alive = self._keep_alive and self._skip_body()
        added, options = [], []
        if self._has_body:
            length = head.get("content-length")
            if length is not None:
                self._remaining = int(length)
            elif self.head.version == "1.1":
                self._chunked = True
                added.append(("transfer-encoding", "chunked"))
            else:
                self._keep_alive = False
        if head.get("upgrade") is not None:
            options.append("Upgrade")
        if head.status == 101:
            self._keep_alive = False
        elif not self._keep_alive:
            options.append("close")
        elif self.head.version == "1.0":
            options.append("keep-alive")
        if options:
            added.append(("connection", ", ".join(options)))
        return framing.write_response_head(head, tuple(added))

    def _skip_body(self) -> bool:
        """Drop what has arrived of a body that nobody read. Return whether that was all of it."""
        if not (self._body.done or self._is_being_read):
            with contextlib.suppress(Malformed):
                self._body.take(self._connection.buffer)
        return self._body.done

    def _frame(self, data: bytes) -> bytes:
        if not self._has_body:
            return b""
        if self._chunked:
            return framing.chunk(data)
        if self._remaining is not None:
            data = data[: self._remaining]
            self._remaining -= len(data)
        return data

    def _ending(self, trailers: Sequence[tuple[str, str]], spelling: Mapping[str, str]) -> bytes:
        return framing.last_response_chunk(trailers, spelling) if self._chunked else b""

    def _finish(self) -> None:
        self.finished = True
        self._connection.request_done(keep_alive=self._keep_alive)


class Inbound(Stream):
    """Gives each request to `handler`, in a task of its own. It is in `connections` for as long as it is open."""

    def __init__(self, handler: Handler, scheme: str, connections: set["Inbound"], tasks: TaskSet) -> None:
        super().__init__()
        self.scheme = scheme
        self.peer: Peer | None = None
        self._handler = handler
        self._connections = connections
        self._tasks = tasks
        self._request: Request | None = None
        self._active = time.monotonic()
        self._closing = False
        self._switched = False
        self._unsent = b""
        self._sent_early = 0  # bytes of the next response that went out as a probe
        self._timer: asyncio.TimerHandle | None = None

    def idle_for(self) -> float:
        """Return how long the client has kept it waiting for a request, or for the rest of one."""
        if self._request and self._request.is_read:
            return 0
        return time.monotonic() - self._active

    def write(self, data: bytes) -> None:
        if self._unsent:
            data, self._unsent = self._unsent + data, b""
        if self._sent_early and data:
            data, self._sent_early = data[self._sent_early :], 0
        self._active = time.monotonic()
        super().write(data)

    def write_soon(self, data: bytes) -> None:
        """Send a head together with the start of its body, if that follows at once: one packet, not two."""
        self._unsent += data
        self.loop.call_soon(self.write, b"")

    def request_done(self, *, keep_alive: bool) -> None:
        """Go on to the next request, or close the connection."""
        request, self._request = self._request, None
        if not keep_alive:
            self._close_gently(read_all=bool(request and request.is_read))
        elif self.buffer.data or self.at_eof:
            self.loop.call_soon(self._next_request)

    def switch_protocols(self) -> None:
        """Send what is pending, and stop reading the connection as HTTP."""
        self._switched = True
        self.write(b"")

    def break_off(self, *, reset: bool) -> None:
        """Close in mid-response. `reset` is for a body that ends with the connection, which a close would complete."""
        self.write(b"")
        self._closing = True
        if reset and not self.transport.is_closing():
            with contextlib.suppress(OSError):
                no_linger = struct.pack("ii", 1, 0)
                self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            self.transport.abort()
        else:
            self.transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._connections.add(self)

    def data_received(self, data: bytes) -> None:
        if self._closing:
            return
        self._active = time.monotonic()
        super().data_received(data)
        if self._request is None:
            self._next_request()

    def eof_received(self) -> bool:
        stays_open = super().eof_received()
        if self._closing or (self._request is None and not self.buffer.data):
            return False
        if stays_open and self._request is None:
            self.loop.call_soon(self._next_request)
        elif stays_open:
            self._watch_half_closed()
        return stays_open

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._connections.discard(self)
        if self._timer:
            self._timer.cancel()
        request, self._request = self._request, None
        if request:
            request.hang_up()

    def _next_request(self) -> None:
        if self._request or self._closing or self.closed:
            return
        if self.is_backed_up:  # a client that reads no responses gets no more of them
            return
        try:
            raw = self.buffer.take_head()
            if raw is None:
                framing.check_request_start(self.buffer)
                self._await_head()
                return
            self._request = Request(self, *framing.read_request(raw))
        except Malformed as error:
            self._request = Request(self, Head([], "GET", version="1.0"), Body(None))
            head = Head([("content-type", "text/plain")], status=error.status)
            self._request.send_whole(head, f"calltape: The request {error}.\n".encode())
            return
        self._tasks.add(self.loop.create_task(self._handler(self._request)))
        if self.at_eof:
            self._watch_half_closed()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.loop.call_soon(self._next_request)

    def _await_head(self) -> None:
        if self.at_eof:
            self.transport.close()
        else:
            self.resume_reading()

    def _close_gently(self, *, read_all: bool) -> None:
        self._closing = True
        self.buffer.take()
        if self.at_eof or self.closed or (not self.end_writing() and read_all):
            self.transport.close()
        else:
            self.resume_reading()
            self._set_timer(_LINGER, self.transport.close)

    def _watch_half_closed(self) -> None:
        """A client that has ended its side has either gone, or waits for its response, as `nc` does.

        Only a write tells which, since a closed socket answers it with a reset. All responses start with the same
        bytes, so those can be sent before the response is known.
        """
        if self._switched or self._request is None:
            return
        timeout = _UNPROBED_TIMEOUT
        if not self._request.started:
            timeout = _HALF_CLOSED_TIMEOUT
            if not self._sent_early:
                self.write(_RESPONSE_START)
                self._sent_early = len(_RESPONSE_START)
        self._set_timer(_FIRST_CHECK, self._check_half_closed, _FIRST_CHECK, timeout)

    def _check_half_closed(self, interval: float, timeout: float) -> None:
        if self._switched or self._request is None or self.transport.is_closing():
            return
        was_reset = self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if was_reset or (time.monotonic() - self._active > timeout and not self.is_backed_up):
            self.transport.close()
        else:
            self._set_timer(interval, self._check_half_closed, min(1, interval * 2), timeout)

    def _set_timer(self, delay: float, callback: Callable[..., object], *arguments: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(delay, callback, *arguments)
