"""The client's end of one HTTP/1.1 connection.

A general HTTP client takes several times as much CPU for each request, which a relay cannot afford.
"""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator

from calltape_proxy.model.errors import ServiceError
from calltape_proxy.protocols import codings, framing
from calltape_proxy.protocols.framing import HOP_BY_HOP, Body, ChunkedBody, Malformed
from calltape_proxy.protocols.message import Head, Interim, Upload
from calltape_proxy.runtime import system
from calltape_proxy.transport.stream import Stream

OnInterim = Callable[[Interim], Awaitable[None]]


class Broken(OSError):
    """The connection ended, or stopped making sense, before the response did.

    `problem` completes the sentence "The reply ...". It is None if the connection simply ended.
    """

    def __init__(self, problem: str | None = None) -> None:
        super().__init__(problem)
        self.problem = problem


class Http1(Stream):
    """Carries one request at a time: `send` it, then `read` until that returns nothing.

    One that is `busy` from the start takes bytes that no request asked for, as a tunnel must.
    """

    def __init__(self, *, busy: bool = False) -> None:
        super().__init__()
        self.idle_since = 0.0
        self.closed_at = 0.0
        self.tls: ssl.SSLObject | None = None
        self.is_kept = False  # it has been idle after a response
        self.idle_timeout: float | None = None  # as the last response announced it
        self.answered = False  # some of a response to the present request has arrived
        self.switched = False  # it no longer carries HTTP
        self._head = Head([])
        self._body = Body(0)
        self._busy = busy
        self._keep_alive = False
        self._uploading: asyncio.Task[None] | None = None  # set until all of an upload has been written
        self._upload_failure: ServiceError | None = None
        self._decoder: codings.Decoder | None = None  # of a transfer coding, which only this connection may see
        self._decoded: Iterator[bytes] = iter(())

    async def send(
        self, method: str, request: bytes, on_interim: OnInterim | None = None, upload: Upload | None = None
    ) -> Head:
        """Return the final response's head. Its trailers are filled in once the body has been read.

        An `upload` follows the request in the background, since a service may answer before it has read all of it.
        """
        self._busy = True
        self.answered = self._keep_alive = False
        self.write(request)
        if upload:
            self._uploading = self.loop.create_task(self._upload(upload))
        try:
            head, body = await self._read_head(method)
            while head.status < 200 and head.status != 101:
                if on_interim:
                    await on_interim(Interim(_end_to_end(head)))
                head, body = await self._read_head(method)
            self._decoder = None if body.done else _transfer_decoder(head)
        except (Malformed, codings.Undecodable) as error:
            raise Broken(str(error)) from None
        self.switched = head.status == 101
        # Some servers send a body where none belongs, which must not pass for the next response.
        self._keep_alive = framing.keeps_alive(head) and (
            framing.has_body(method, head.status) or framing.declares_no_content(head)
        )
        self.idle_timeout = framing.idle_timeout(head)
        self._head, self._body = _end_to_end(head), body
        return self._head

    def take_whole(self, limit: int) -> bytes | None:
        """Return the body if it has a length and all of it has arrived, as it usually has with the head."""
        length = self._body.length
        if length is None or self._decoder or length > min(len(self.buffer.data), limit):
            return None
        return self._body.take(self.buffer)

    async def read(self) -> bytes:
        """Return the part of the body that has arrived, still in its content coding. Empty at the end."""
        try:
            if self._decoder:
                return await self._read_decoded(self._decoder)
            return await self._read_content()
        except (Malformed, codings.Undecodable) as error:
            raise Broken(str(error)) from None

    @property
    def complete(self) -> bool:
        """Whether all of the response's body has been read."""
        return self._body.done and self._decoder is None

    @property
    def reusable(self) -> bool:
        """Whether the connection can carry another request."""
        if self.closed or self.at_eof or self.buffer.data or self._uploading:
            return False
        return self._keep_alive and self.complete and not self.transport.get_write_buffer_size()

    def set_idle(self) -> None:
        """Wait for another request. Whatever arrives before that ends the connection."""
        self.idle_since = time.monotonic()
        self.is_kept = self.answered
        self._busy = False
        self.resume_reading()

    def is_quiet(self) -> bool:
        """Return whether an idle connection is open, with nothing on its socket that the event loop has yet to see."""
        if self.at_eof or self.transport.is_closing():
            return False
        return not system.is_readable(self.transport.get_extra_info("socket").fileno())

    def close(self) -> None:
        """Close the connection at once, dropping whatever is unread."""
        self.closed = True
        if self._uploading:
            self._uploading.cancel()
        self.closed_at = self.closed_at or time.monotonic()
        if not (self.switched and self.transport.is_closing()):  # a tunnel may still be sending its last bytes
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.tls = transport.get_extra_info("ssl_object")

    def data_received(self, data: bytes) -> None:
        if self._busy:
            self.answered = True
            super().data_received(data)
        else:
            self.close()

    def eof_received(self) -> bool:
        return super().eof_received() and self._busy

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed_at = self.closed_at or time.monotonic()
        super().connection_lost(exc)

    async def _upload(self, upload: Upload) -> None:
        try:
            async for piece in upload.pieces:
                await self.drain()
                if self.closed:
                    return
                self.write(piece)
        except ServiceError as error:
            self._upload_failure = error
            self.transport.abort()
        else:
            self._uploading = None

    async def _read_head(self, method: str) -> tuple[Head, Body]:
        while True:
            if self.buffer.data:
                raw = self.buffer.take_head()
                if raw is not None:
                    return framing.read_response(raw, method)
                framing.check_response_start(self.buffer)
            if not await self.wait_for_data():
                raise self._upload_failure or Broken

    async def _read_content(self) -> bytes:
        body, data = self._body, b""
        while not body.done:
            data = body.take(self.buffer)
            if data or body.done:
                break
            if not await self.wait_for_data():
                if not (body.ends_with_connection and self.at_eof):
                    raise Broken
                body.done = True
        if body.trailers and isinstance(body, ChunkedBody):
            self._head.add_trailers(body.trailers, body.spelling)
        return data

    async def _read_decoded(self, decoder: codings.Decoder) -> bytes:
        while not (piece := next(self._decoded, b"")):
            data = await self._read_content()
            if not data:
                decoder.finish()
                self._decoder = None
                break
            self._decoded = decoder.feed(data)
        return piece


def _transfer_decoder(head: Head) -> codings.Decoder | None:
    if head.get("transfer-encoding") is None:
        return None
    names = framing.transfer_codings(head)
    if head.chunked:
        names.pop()
    return codings.Decoder(", ".join(names)) if names else None


def _end_to_end(head: Head) -> Head:
    if HOP_BY_HOP.isdisjoint(head.spelling):
        return head
    kept: Head | None = head.memo.get("end to end")
    if kept is None:
        dropped = HOP_BY_HOP | framing.connection_options(head)
        if head.status in (101, 426):  # these name the protocol that is, or has to be, switched to
            dropped -= {"upgrade"}
        kept = head.memo["end to end"] = head.without(*dropped)
    return kept.copy()
