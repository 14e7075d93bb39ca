"""Redacts queued messages in the order they came, a few at a time, so that a batch finds most of that work done."""

import asyncio
import contextlib
import time
from collections import deque

from calltape_proxy.tape import rows
from calltape_proxy.tape.entries import MessageEntry

OFF_LOOP_FROM = 64 << 10  # bytes; work on a larger message goes to a thread
STRIDE = 16  # messages: few enough for a short pause, and enough that most calls meet none
_SLICE = 0.001


class Redacting:
    def __init__(self) -> None:
        self._waiting: deque[MessageEntry] = deque()
        self._turn = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def add(self, entry: MessageEntry) -> None:
        self._waiting.append(entry)
        if self._task is None and len(self._waiting) >= STRIDE:
            self._task = asyncio.create_task(self._keep_up())

    async def catch_up(self) -> None:
        """Done when all that was added before is redacted."""
        async with self._turn:
            pause = time.perf_counter() + _SLICE
            for _ in range(len(self._waiting)):
                entry = self._waiting.popleft()
                if entry.cost > OFF_LOOP_FROM:
                    await asyncio.to_thread(rows.redact, entry)
                else:
                    rows.redact(entry)
                if (paused := time.perf_counter()) > pause:
                    await asyncio.sleep(0)
                    # Its turn is as long as the traffic's was, or a busy relay would leave it ever further behind.
                    now = time.perf_counter()
                    pause = now + max(_SLICE, now - paused)

    async def _keep_up(self) -> None:
        with contextlib.suppress(Exception):  # the entry's batch tries it again, and reports the failure
            await self.catch_up()
        self._task = None
