"""Decides, from the batches that a recorder writes, when replies are left to the worker."""

import os
import time
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from calltape_proxy.config.schema import Redact
from calltape_proxy.privacy.key import Key
from calltape_proxy.tape.entries import CallEntry, MessageEntry
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.sharing import Sharing

if TYPE_CHECKING:
    from calltape_proxy.tape.offload.jobs import Sealed
    from calltape_proxy.tape.offload.process import WorkerProcess

BUSY_FROM = 64  # calls in a batch, which is about 1,300 a second
CONCURRENT_FROM = 4  # of them still open. An agent that waits for each reply leaves the proxy time to spare
SUSTAINED_FROM = 3  # busy batches
QUIET_FOR = 0.2  # seconds without a commit, which would have to wait for the worker
_FORGET_AFTER = 1.0  # seconds without a busy batch


class Offload:
    """Serves the sessions that have this `sharing`, whose redactor was made with these settings."""

    def __init__(self, location: Location, key: Key, sharing: Sharing, redact: Redact) -> None:
        self.sharing = sharing
        self._location = location
        self._key = key
        self._redact = redact
        self._worker: WorkerProcess | None = None
        self._busy_batches = 0
        self._busy_until = 0.0
        self._quiet_from = 0.0

    @property
    def is_active(self) -> bool:
        """Whether replies should be left to the worker for now."""
        is_ready = self._worker is not None and self._worker.is_ready
        return is_ready and self._quiet_from <= time.monotonic() < self._busy_until

    def observe(self, calls: Collection[CallEntry], *, is_awaited: bool) -> None:
        """Take note of a batch's calls, and start the worker if the load calls for it."""
        now = time.monotonic()
        if is_awaited:
            self._quiet_from = now + QUIET_FOR
        if len(calls) < BUSY_FROM or sum(not call.is_finished for call in calls) < CONCURRENT_FROM:
            return
        self._busy_batches = self._busy_batches + 1 if now < self._busy_until else 1
        self._busy_until = now + _FORGET_AFTER
        if self._busy_batches >= SUSTAINED_FROM and now >= self._quiet_from and (os.cpu_count() or 1) > 1:
            self._start()

    async def seal(self, entries: Sequence[MessageEntry]) -> "Sealed | None":
        """Return the worker's rows for a batch's entries, or None if it gives none."""
        return await self._worker.seal(entries) if self._worker else None

    async def stop(self) -> None:
        """End the worker, if it runs."""
        if self._worker:
            await self._worker.stop()

    def _start(self) -> None:
        if self._worker is None:
            from calltape_proxy.tape.offload.process import WorkerProcess

            self._worker = WorkerProcess(self._location, self._key, self.sharing, self._redact)
        self._worker.start()
