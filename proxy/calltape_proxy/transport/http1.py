"""The client's end of one HTTP/1.1 connection, over the parser that uvicorn also uses.

General clients add headers, follow redirects, decode bodies and resend requests, and cost a relay several times this.
"""

import asyncio
import re
from collections import deque
from functools import lru_cache
from typing import cast

import httptools

from calltape_proxy.wire.message import Head, Headers

HOP_BY_HOP = frozenset(
    (
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    )
)
_MAX_HEAD = 1 << 20
_HIGH_WATER = 1 << 20
_TARGET = re.compile(r"[^\x00-\x20\x7f]+")


class Broken(OSError):
    """The connection ended, or stopped making sense, before the response did."""


def request_bytes(method: str, target: str, headers: Headers, body: bytes) -> bytes:
    """Raises ValueError for text that would change the request's structure."""
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers)]
    if body or method in ("POST", "PUT", "PATCH"):
        lines.append(f"content-length: {len(body)}")
    text = "\r\n".join(lines)
    breaks = len(lines) - 1
    if text.count("\n") != breaks or text.count("\r") != breaks or "\0" in text or not _TARGET.fullmatch(target):
        raise ValueError("a header or the path holds a control character")
    return b"%b\r\n\r\n%b" % (text.encode("utf-8", "surrogateescape"), body)


@lru_cache(maxsize=128)
def _read_header(name: bytes, value: bytes) -> tuple[tuple[str, str] | None, bool]:
    """The header, unless it concerns only this connection, and whether it says where the body ends."""
    key = name.decode("latin-1").lower()
    frames = key == "content-length" or (key == "transfer-encoding" and b"chunked" in value.lower())
    return None if key in HOP_BY_HOP else (key, value.decode("latin-1").rstrip(" \t")), frames


class Http1(asyncio.Protocol):
    """One request at a time: `send`, then `read` until it gives nothing."""

    def __init__(self) -> None:
        self.transport: asyncio.Transport
        self.closed = False
        self.idle_since = 0.0
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._waiter: asyncio.Future[None] | None = None
        self._pieces: deque[bytes] = deque()
        self._paused = False
        self._head: Head | None
        self._headers: Headers
        self._reset("")
        self._ended = True

    async def send(self, method: str, request: bytes) -> Head:
        self._reset(method)
        if not self.closed:
            self.transport.write(request)
        while self._head is None:
            await self._more()
        return self._head

    async def read(self) -> bytes:
        """All of the body that has arrived, still in its content coding. Empty at the end."""
        while not (self._pieces or self._ended):
            await self._more()
        data = b"".join(self._pieces)
        self._pieces.clear()
        self._size = 0
        if self._paused and not self.closed:
            self._paused = False
            self.transport.resume_reading()
        return data

    @property
    def complete(self) -> bool:
        return self._ended and not self._pieces

    @property
    def reusable(self) -> bool:
        return self._ended and self._keep_alive and not (self.closed or self._paused)

    def close(self) -> None:
        self.closed = True
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended |= self._ends_with_connection and exc is None and not self.closed
        self.closed = True
        self._wake()

    def data_received(self, data: bytes) -> None:
        self._size += len(data)
        try:
            if self._ended:  # nothing was asked, so whatever this is must not pass for the next response
                raise Broken
            self._parser.feed_data(data)
            if self._size > _MAX_HEAD and self._head is None:
                raise Broken
        except (httptools.HttpParserError, httptools.HttpParserUpgrade, Broken):
            self.close()
        if self._size > _HIGH_WATER and self._pieces and not (self._paused or self.closed):
            self._paused = True
            self.transport.pause_reading()
        self._wake()

    def on_message_begin(self) -> None:
        if self._ended:
            raise Broken

    def on_header(self, name: bytes, value: bytes) -> None:
        header, frames = _read_header(name, value)
        if self._head is None:  # else it is a trailer
            self._framed |= frames
            if header:
                self._headers.append(header)

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            self._headers, self._framed = [], False
            return
        self._head = Head(self._headers, status=status)
        self._ends_with_connection = not self._framed
        self._ended = self._method in ("HEAD", "CONNECT")  # the parser expects a body, so it is not used again

    def on_body(self, data: bytes) -> None:
        if not self._ended:
            self._pieces.append(data)

    def on_message_complete(self) -> None:
        if self._head is not None:
            self._ended, self._keep_alive = True, self._parser.should_keep_alive()

    def _reset(self, method: str) -> None:
        self._method = method
        self._head = None
        self._headers = []
        self._pieces.clear()
        self._size = 0
        self._ended = self._keep_alive = self._framed = self._ends_with_connection = False

    async def _more(self) -> None:
        if self.closed:
            raise Broken
        self._waiter = self._loop.create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
