"""A service that is a child process, with one message on each line of its stdin and stdout."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Coroutine
from pathlib import Path
from typing import Any

from calltape_proxy.config.schema import ServiceConfig
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.lines import Lines, Oversized
from calltape_proxy.protocols.message import Message
from calltape_proxy.protocols.service import Emit, Link
from calltape_proxy.runtime import system
from calltape_proxy.transport import child
from calltape_proxy.transport.multiplexer import RequestMultiplexer
from calltape_proxy.transport.pipes import PipeReader, PipeWriter

# Clients allow two seconds for the whole of a shutdown.
_GRACE = 0.6


class StdioService:
    """A `Service` that runs a command. `process` is the child, if it has been started already."""

    def __init__(self, settings: ServiceConfig, limit: int, process: system.Process | None = None) -> None:
        self._settings = settings
        self._limit = limit
        self._multiplexer = RequestMultiplexer(self._send)
        self._lines = Lines(limit)
        self._started = process
        self._process: system.Process | None = None
        self._closing = False

    async def open(self, link: Link) -> None:
        process = self._process = self._started or child.start(self._settings)
        assert process.stdin and process.stdout and process.stderr
        self._link = link
        self._stdin, self._stdin_file = PipeWriter(process.stdin.fileno()), process.stdin
        self._stdout = PipeReader(process.stdout.fileno(), self._route_plain_reply)
        self._stderr = PipeReader(process.stderr.fileno())
        self._exited = asyncio.Event()
        self._readers = [asyncio.create_task(self._read_stdout()), asyncio.create_task(self._read_stderr())]
        self._watcher = asyncio.create_task(self._watch(process))
        threading.Thread(target=self._reap, args=(process, asyncio.get_running_loop()), daemon=True).start()

    def exchange(self, message: Message, reply: Emit) -> Coroutine[Any, Any, None]:
        return self._multiplexer.exchange(message, reply)

    async def end_input(self) -> None:
        """Close the child's stdin, which asks it to exit."""
        self._closing = True
        await _wait_or_cancel(_GRACE / 2, asyncio.create_task(self._stdin.drain()))
        self._stdin.close()
        self._stdin_file.close()

    async def close(self) -> None:
        """End the child and all that it started: by closing its stdin, then by SIGTERM, then by force."""
        process, self._process = self._process, None
        if process is None:
            return
        assert process.stdout and process.stderr
        await self.end_input()
        await _wait_or_cancel(_GRACE, asyncio.create_task(self._exited.wait()))
        system.end_group(process)  # even after a clean exit, for whatever it left running
        await asyncio.wait(self._readers, timeout=_GRACE / 2)
        system.end_group(process, force=True)
        self._stdout.close()
        self._stderr.close()
        await _wait_or_cancel(_GRACE, self._watcher)
        for reader in self._readers:
            reader.cancel()
        process.stdout.close()
        process.stderr.close()

    def _send(self, message: Message) -> Awaitable[None]:
        return self._stdin.write(message.line)

    def _route_plain_reply(self, data: bytes) -> bool:
        line = self._lines.only_line(data)
        return line is not None and self._multiplexer.route_at_once(Message.parse(line))

    async def _read_stdout(self) -> None:
        while True:
            data = await self._stdout.read()
            for index, line in enumerate(self._lines.feed(data)):
                if index:
                    await asyncio.sleep(0)  # lets the exchange that took the last line pass it on first
                if isinstance(line, Oversized):
                    await self._drop_oversized(line)
                    continue
                message = Message.parse(line)
                if not await self._multiplexer.route(message):
                    await self._link.unsolicited(message)
            if not data:
                return

    async def _drop_oversized(self, line: Oversized) -> None:
        text = f"The service's reply is over {self._limit >> 20} MiB. Raise limits.message_mb."
        if not await self._multiplexer.fail_one(rpc.sniff_id(line.start, line.end), text):
            await self._link.stderr([f"calltape: {text} It was dropped."])

    async def _read_stderr(self) -> None:
        lines = Lines(self._limit)
        while True:
            data = await self._stderr.read()
            texts = [_stderr_text(line) for line in lines.feed(data)]
            if texts:
                await self._link.stderr(texts)
            if not data:
                return

    def _reap(self, process: system.Process, loop: asyncio.AbstractEventLoop) -> None:
        process.wait()
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(self._exited.set)

    async def _watch(self, process: system.Process) -> None:
        """The end comes with the exit or with the end of stdout: a grandchild can keep either from following."""
        exited = asyncio.create_task(self._exited.wait())
        await asyncio.wait([exited, self._readers[0]], return_when=asyncio.FIRST_COMPLETED)
        self._multiplexer.stop_pushing_back()
        await asyncio.wait([exited, *self._readers], timeout=1)
        exited.cancel()
        status = process.returncode
        name = Path(self._settings.command[0]).name
        reason = f"The service ({name}) {_describe_end(status)}. Its stderr may say why."
        failed = status != 0 or self._multiplexer.busy
        await self._multiplexer.fail(reason)
        if not self._closing:
            self._link.gone(reason, failed=failed)


def _describe_end(status: int | None) -> str:
    if status is None:
        return "closed its output"
    if status < 0:
        return f"was ended by signal {-status}"
    return f"exited with status {status}"


def _stderr_text(line: bytes | Oversized) -> str:
    if isinstance(line, Oversized):
        return "(a line past the size limit)"
    return line.decode("utf-8", "replace").removesuffix("\r")


async def _wait_or_cancel(seconds: float, task: asyncio.Task[object]) -> None:
    await asyncio.wait([task], timeout=seconds)
    task.cancel()
