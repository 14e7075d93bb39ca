"""A bound on the bytes of the messages that are on their way through the proxy."""

import asyncio

UNDELIVERED_BYTES = 16 << 20  # of one service's replies
# Pings, cancellations and the like are never kept waiting. Their number is bounded elsewhere.
SMALL = 4 << 10


class Budget:
    """A limit in bytes for one reader, which waits for `room` before it passes a message on."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._used = 0
        self._released = asyncio.Event()

    def fits(self, size: int) -> bool:
        """Return whether a message may go on now. One that is larger than the whole budget fits once it is alone."""
        return size <= SMALL or not self._used or self._used + size <= self._limit

    async def room(self, size: int) -> None:
        """Wait until a message of this size fits."""
        while not self.fits(size):
            self._released.clear()
            await self._released.wait()

    def take(self, size: int) -> None:
        """Count bytes as in use, whether or not they fit."""
        self._used += size

    def release(self, size: int) -> None:
        """Count bytes as no longer in use."""
        self._used -= size
        self._released.set()

    def resize(self, limit: int) -> None:
        """Change the limit."""
        self._limit = limit
        self._released.set()
