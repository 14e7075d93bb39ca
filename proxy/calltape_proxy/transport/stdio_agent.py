"""An agent on this process's own stdin and stdout."""

import asyncio
import contextlib
import sys

from calltape_proxy.pipeline.pipeline import Pipeline
from calltape_proxy.pipeline.session import Session
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.lines import Lines, Oversized
from calltape_proxy.protocols.message import Item, Message
from calltape_proxy.protocols.service import Service
from calltape_proxy.runtime import log
from calltape_proxy.runtime.tasks import TaskSet
from calltape_proxy.transport.budget import SMALL, Budget
from calltape_proxy.transport.pipes import PipeReader, PipeWriter
from calltape_proxy.transport.stdio_service import StdioService

# Once the agent has closed stdin, a child is not told for a while, since many drop their open calls when they are.
GRACE = 10.0
LINGER = 60.0
MAX_OPEN = 10_000
OPEN_BYTES = 32 << 20
# The agent's answer to a question from the service may lie behind further requests, and nothing ends without it.
OPEN_BYTES_WHILE_ASKED = 256 << 20


class StdioAgent:
    """Relays this process's stdin and stdout, which it takes over for good, to one service."""

    def __init__(self, session: Session, service: Service, stop: asyncio.Event) -> None:
        self._session = session
        self._proxy = session.proxy
        self._stop = stop
        self._loop = asyncio.get_running_loop()
        self._lines = Lines(self._proxy.message_limit)
        self._stdin = PipeReader(sys.stdin.fileno(), self._start_small_request)
        self._stdout = PipeWriter(sys.stdout.fileno())
        sys.stdout = sys.stderr  # from now on, a plugin's print() would corrupt the agent's stream
        self._pipeline = Pipeline(session, service, self._emit, ordered=True)
        self._pipeline.on_gone = self._on_service_gone
        self._exchanges = TaskSet()
        self._subscriptions = TaskSet()  # those of the exchanges that never end by themselves
        self._status = 0
        self._service_gone = asyncio.Event()
        # Requests stay until they are answered. Other messages have a budget apart, as they stay only until sent.
        self._requests, self._others = Budget(OPEN_BYTES), Budget(OPEN_BYTES)
        self._questions: set[object] = set()

    async def open(self) -> bool:
        """Open the service. Return False if `stop` was set first, as it may be while a page loads."""
        opening, stopping = asyncio.create_task(self._pipeline.open()), asyncio.create_task(self._stop.wait())
        gone = asyncio.create_task(self._service_gone.wait())
        await asyncio.wait([opening, stopping, gone], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        gone.cancel()
        if opening.cancel():
            await asyncio.wait([opening])
        if opening.cancelled():
            return False
        opening.result()
        return True

    async def serve(self) -> int:
        """Relay until stdin ends, the service goes or `stop` is set. Return the exit status."""
        reading, stopping = asyncio.create_task(self._read()), asyncio.create_task(self._stop.wait())
        gone = asyncio.create_task(self._service_gone.wait())
        try:
            await asyncio.wait([reading, stopping, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            self._stdin.close()
            # Those that the service's end has just failed still have their errors to deliver.
            await self._exchanges.wait(timeout=0.5 if self._status else 0.1)
            running = [reading, *self._exchanges]
            for task in running:
                task.cancel()
            await asyncio.wait(running, timeout=0.3)
            self._proxy.recorder.flush()
            await self._pipeline.close()
            self._session.end()
            draining = asyncio.create_task(self._stdout.drain())
            await asyncio.wait([draining, stopping], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([draining], timeout=0.2)
            draining.cancel()
            stopping.cancel()
        return self._status

    async def _read(self) -> None:
        while True:
            data = await self._stdin.read()
            for line in self._lines.feed(data):
                await self._receive(line)
            if not data:
                break
            await self._proxy.recorder.room()
        await asyncio.sleep(0)  # lets the last lines reach the pipeline
        while self._pipeline.is_deciding:
            await asyncio.sleep(0.1)
        await self._wait_for_replies(GRACE)
        if isinstance(self._pipeline.service, StdioService):
            await self._pipeline.service.end_input()
        await self._wait_for_replies(LINGER)

    async def _wait_for_replies(self, seconds: float) -> None:
        unanswered = set(self._exchanges).difference(self._subscriptions)
        if unanswered:
            await asyncio.wait(unanswered, timeout=seconds)

    async def _receive(self, line: bytes | Oversized) -> None:
        if isinstance(line, Oversized):
            limit = self._proxy.message_limit >> 20
            text = f"The message is over {limit} MiB, so it was not sent. Raise limits.message_mb."
            self._session.note(text)
            await self._emit(rpc.error(rpc.sniff_id(line.start, line.end), rpc.REFUSED, text, "denied"))
            return
        if not line or line.isspace():
            return
        message = self._proxy.read(line)
        size = len(line)
        if message.is_request:
            budget, max_open = self._requests, MAX_OPEN
        else:
            budget, max_open = self._others, 2 * MAX_OPEN
        await self._wait_for_room(budget, size, max_open)
        if message.is_reply:
            self._track_question(message.id, is_open=False)
        budget.take(size)
        self._start(message).add_done_callback(lambda _: budget.release(size))

    def _start_small_request(self, data: bytes) -> bool:
        """Start the usual request, which comes alone and has nothing to wait for. Return False for anything else."""
        if len(data) > SMALL or len(self._exchanges) >= MAX_OPEN or self._proxy.recorder.crowded:
            return False
        line = self._lines.only_line(data)
        if not line:
            return False
        message = self._proxy.read(line)
        if not message.is_request:
            return False
        self._start(message)
        return True

    def _start(self, message: Message) -> asyncio.Task[None]:
        task = self._exchanges.add(self._loop.create_task(self._pipeline.exchange(message, self._emit)))
        if message.method == "subscriptions/listen":
            self._subscriptions.add(task)
        return task

    async def _wait_for_room(self, budget: Budget, size: int, max_open: int) -> None:
        """Read no further while too much is open, but notice an agent that has gone meanwhile."""
        while len(self._exchanges) >= max_open and not self._stdin.is_ending:
            await asyncio.wait(self._exchanges, timeout=0.5, return_when=asyncio.FIRST_COMPLETED)
        while not budget.fits(size) and not self._stdin.is_ending:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(budget.room(size), 0.5)

    def _track_question(self, id_: object, *, is_open: bool) -> None:
        if is_open:
            self._questions.add(id_)
        elif isinstance(id_, str | int | float):
            self._questions.discard(id_)
        self._requests.resize(OPEN_BYTES_WHILE_ASKED if self._questions else OPEN_BYTES)

    async def _emit(self, item: Item) -> None:
        if isinstance(item, Message):
            if item.is_request:
                self._track_question(item.id, is_open=True)
            elif item.method == "notifications/cancelled":
                self._track_question(item.params.get("requestId"), is_open=False)
            await self._stdout.write(item.line)
            if self._stdout.broken:
                self._stdin.close()

    def _on_service_gone(self, reason: str, failed: bool) -> None:
        if self._exchanges:
            self._status = 1  # each open request reports the reason itself
        else:
            self._status = int(failed)
            log.say(reason)
        self._service_gone.set()
