"""One end of a TCP or TLS connection, with flow control in both directions."""

import asyncio
import contextlib
from typing import cast

from calltape_proxy.protocols.framing import MAX_HEAD, Buffer

_HIGH_WATER = 2 * MAX_HEAD
# How long the other direction of a tunnel may stay open once one has ended.
_TUNNEL_LINGER = 30.0


class Stream(asyncio.Protocol):
    """A connection whose incoming bytes collect in `buffer`. Reading pauses while that is full."""

    def __init__(self) -> None:
        self.transport: asyncio.Transport
        self.buffer = Buffer()
        self.closed = False
        self.at_eof = False  # the peer has ended its side in good order
        self.loop = asyncio.get_running_loop()
        self._reader: asyncio.Future[None] | None = None
        self._reading_paused = False
        self._writable = asyncio.Event()
        self._writable.set()
        self.is_backed_up = False  # `drain` would wait

    async def wait_for_data(self) -> bool:
        """Wait until more is in the buffer, or the connection ends. Return False if it had already ended."""
        if self.closed or self.at_eof:
            return False
        if self._reading_paused:
            self.resume_reading()
        self._reader = self.loop.create_future()
        await self._reader
        return True

    def resume_reading(self) -> None:
        """Read from the peer again, if that was paused."""
        if self._reading_paused and not self.closed:
            self._reading_paused = False
            self.transport.resume_reading()

    def write(self, data: bytes) -> None:
        """Send bytes, unless the connection is closing."""
        if data and not self.transport.is_closing():
            self.transport.write(data)

    async def drain(self) -> None:
        """Wait while the peer is slower than the writer."""
        await self._writable.wait()

    def end_writing(self) -> bool:
        """Tell the peer that nothing more will come. Return False where that is impossible, as on TLS."""
        if self.transport.is_closing() or not self.transport.can_write_eof():
            return False
        with contextlib.suppress(OSError):
            self.transport.write_eof()
        return True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.buffer.data += data
        if len(self.buffer.data) > _HIGH_WATER and not self._reading_paused:
            self._reading_paused = True
            self.transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self.at_eof = True
        self._wake()
        return self.transport.can_write_eof()  # True keeps our side open

    def connection_lost(self, exc: Exception | None) -> None:
        self.at_eof = self.at_eof or (exc is None and not self.closed)
        self.closed = True
        self.is_backed_up = False
        self._writable.set()
        self._wake()

    def pause_writing(self) -> None:
        self.is_backed_up = True
        self._writable.clear()

    def resume_writing(self) -> None:
        self.is_backed_up = False
        self._writable.set()

    def _wake(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)


async def splice(one: Stream, other: Stream) -> None:
    """Copy bytes both ways until the connections end, and close them."""
    copies = [asyncio.create_task(_copy(one, other)), asyncio.create_task(_copy(other, one))]
    try:
        await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(copies, timeout=_TUNNEL_LINGER)
    finally:
        for copy in copies:
            copy.cancel()
        one.transport.close()
        other.transport.close()


async def _copy(source: Stream, sink: Stream) -> None:
    while not sink.closed and (source.buffer.data or await source.wait_for_data()):
        sink.write(source.buffer.take())
        await sink.drain()
    if source.closed or not sink.end_writing():
        sink.transport.close()
