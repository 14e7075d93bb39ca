"""The two ends of a byte stream on a file descriptor. A thread stands in where the event loop cannot watch one."""

import asyncio
import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable

from calltape_proxy.runtime import system

_READ_SIZE = 1 << 16
_HIGH_WATER = 4 << 20


class PipeReader:
    """Reads a descriptor only while someone waits for data, so that a slow reader slows the writer.

    `shortcut` is offered each piece as it arrives, and returns whether it has dealt with it. That spares waking a task.
    """

    def __init__(self, descriptor: int, shortcut: Callable[[bytes], bool] | None = None) -> None:
        self._shortcut = shortcut
        self._descriptor = descriptor
        self._loop = asyncio.get_running_loop()
        self._polled = system.can_poll(descriptor)
        self._watching = False
        self._closed = False
        self._waiter: asyncio.Future[bytes] | None = None

    async def read(self) -> bytes:
        """Return whatever has arrived. It is empty at the end of the stream."""
        if self._closed:
            return b""
        self._waiter = self._loop.create_future()
        if not self._polled:
            # A daemon, because a read from a terminal cannot be interrupted and must not keep the process alive.
            threading.Thread(target=self._read_in_thread, daemon=True).start()
        elif not self._watching:
            self._watching = True
            self._loop.add_reader(self._descriptor, self._on_readable)
        return await self._waiter

    @property
    def is_ending(self) -> bool:
        """Whether no more can come than the little that is already in the pipe."""
        return self._closed or system.has_hung_up(self._descriptor)

    def close(self) -> None:
        """Stop reading. The descriptor is still its owner's to close."""
        self._closed = True
        self._unwatch()
        self._deliver(b"")

    def _on_readable(self) -> None:
        if self._waiter is None or self._waiter.done():  # nobody is reading, so the pipe pushes back
            self._unwatch()
            return
        data = self._read_once()
        try:
            if data is not None and not (data and self._shortcut and self._shortcut(data)):
                self._deliver(data)
        except Exception as error:
            self._waiter.set_exception(error)

    def _read_in_thread(self) -> None:
        data = self._read_once() or b""
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._deliver, data)

    def _read_once(self) -> bytes | None:
        try:
            return os.read(self._descriptor, _READ_SIZE)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def _deliver(self, data: bytes) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(data)

    def _unwatch(self) -> None:
        if self._watching:
            self._watching = False
            self._loop.remove_reader(self._descriptor)


class PipeWriter:
    """Each write is whole and in order, whoever else writes and whoever is cancelled."""

    def __init__(self, descriptor: int) -> None:
        self.broken = False
        self._descriptor = descriptor
        self._loop = asyncio.get_running_loop()
        self._polled = system.can_poll(descriptor)
        self._queue: deque[memoryview] = deque()
        self._accepted = 0
        self._written = 0
        self._writers: deque[tuple[int, asyncio.Future[None]]] = deque()  # each waits until `_written` reaches its mark
        self._watching = False
        self._empty = asyncio.Event()
        self._empty.set()
        if self._polled:
            os.set_blocking(descriptor, False)

    async def write(self, data: bytes) -> None:
        """Queue bytes. Return when little is left to write of them and of what came before them."""
        if self.broken:
            return
        written = 0
        if self._polled and not self._watching:
            try:
                written = os.write(self._descriptor, data)
            except OSError:  # it is tried again below
                written = 0
            if written == len(data):
                return
        self._queue.append(memoryview(data)[written:])
        self._accepted += len(data) - written
        if not self._watching:
            self._write_queued()
        mark = self._accepted - _HIGH_WATER
        if mark > self._written:
            turn = self._loop.create_future()
            self._writers.append((mark, turn))
            await turn

    async def drain(self) -> None:
        """Wait until everything that is queued has been written."""
        await self._empty.wait()

    def close(self) -> None:
        """Drop what is queued, and ignore later writes. The descriptor is still its owner's to close."""
        self.broken = True
        self._queue.clear()
        self._advance(self._accepted - self._written)
        self._unwatch()

    def _write_queued(self) -> None:
        queue = self._queue
        if not self._polled and queue:
            self._watching = True
            self._empty.clear()
            threading.Thread(target=self._write_in_thread, args=(queue[0],), daemon=True).start()
            return
        try:
            while queue:
                self._consume(os.write(self._descriptor, queue[0]))
        except BlockingIOError:
            if not self._watching:
                self._watching = True
                self._empty.clear()
                self._loop.add_writer(self._descriptor, self._write_queued)
        except OSError:
            self.close()
        else:
            self._unwatch()

    def _write_in_thread(self, data: memoryview) -> None:
        try:
            written = os.write(self._descriptor, data)
        except OSError:
            written = None
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._on_thread_done, written)

    def _on_thread_done(self, written: int | None) -> None:
        if written is None or self.broken:
            self.close()
        else:
            self._consume(written)
            self._write_queued()

    def _consume(self, written: int) -> None:
        self._advance(written)
        rest = self._queue.popleft()[written:]
        if rest:
            self._queue.appendleft(rest)

    def _advance(self, written: int) -> None:
        self._written += written
        while self._writers and self._writers[0][0] <= self._written:
            _, turn = self._writers.popleft()
            if not turn.done():
                turn.set_result(None)

    def _unwatch(self) -> None:
        if self._watching:
            self._watching = False
            self._empty.set()
            if self._polled:
                self._loop.remove_writer(self._descriptor)
