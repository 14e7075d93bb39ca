"""Work that reads the whole tape, done in the background so that no page has to wait for all of it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from calltape_proxy.model.errors import SetupError
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.index import building

WAIT = 1.0  # seconds that a page waits for the work to catch up


class Progress(NamedTuple):
    """How far the work has come. `problem` says why it has stopped."""

    is_current: bool
    share: float = 1.0
    problem: str | None = None


class Background(ABC):
    """Catches up with the tape whenever a page asks, and is idle in between."""

    def __init__(self, open_tape: Callable[[], Awaitable[Tape]]) -> None:
        self._open_tape = open_tape
        self._task: asyncio.Task[str | None] | None = None
        self._is_closing = False

    def start(self) -> asyncio.Task[str | None]:
        """Begin to catch up, unless that is under way."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._catch_up())
        return self._task

    async def refresh(self) -> Progress:
        """Catch up for a moment, and return how far that got. The work goes on afterwards."""
        task = self.start()
        await asyncio.wait([task], timeout=WAIT)
        if not task.done():
            return Progress(False, await self._share())
        problem = task.result()
        if problem:
            return Progress(False, await self._share(), problem)
        return Progress(True)

    async def aclose(self) -> None:
        """Stop after the step that is under way."""
        self._is_closing = True
        if self._task:
            await asyncio.wait([self._task])

    async def _catch_up(self) -> str | None:
        try:
            while not self._is_closing and await self._advance(await self._open_tape()):
                pass
        except SetupError as error:
            return str(error)
        return None

    @abstractmethod
    async def _advance(self, tape: Tape) -> bool:
        """Do a short step of the work. Return False if none was left."""

    @abstractmethod
    async def _share(self) -> float:
        """Return how much of the work is done, from 0 to 1."""


class Indexer(Background):
    """Keeps the tape's index of calls up to date."""

    async def _advance(self, tape: Tape) -> bool:
        return await building.advance(tape)

    async def _share(self) -> float:
        return await building.progress(await self._open_tape())
