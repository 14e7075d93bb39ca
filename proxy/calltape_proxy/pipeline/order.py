"""Keeps a stdio peer's messages in order while one of them waits for its commit."""

import asyncio

# A locked tape must not stop unrelated traffic for longer than this.
PATIENCE = 3.0


class Order:
    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        self.last: asyncio.Future[None] | None = None

    async def after(self, commit: asyncio.Future[None] | None = None) -> None:
        """Waits for the commit and for the messages ahead. The caller must send before it awaits anything else."""
        if not self._enabled:
            return await commit if commit else None
        ahead, mine = self.last, asyncio.get_running_loop().create_future()
        self.last = mine
        try:
            if ahead:
                await asyncio.wait([ahead], timeout=PATIENCE)
            if commit:
                await commit
        finally:
            mine.set_result(None)
            if self.last is mine:
                self.last = None
        return None
