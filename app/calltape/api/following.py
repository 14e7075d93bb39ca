"""Follows calls as they are recorded."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator

from calltape_proxy.model.records import CallRecord
from calltape_proxy.tape import reader
from calltape_proxy.tape.database import Tape, open_tape
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.positions import settled_position

POLL_INTERVAL = 0.2
_PAGE = 500
_GIVE_UP_AFTER = 3600  # seconds; a call that is still open by then is no longer watched, as its proxy may have died


class Follower:
    """A cursor over a tape's calls. It reports a call when it is held and when it ends.

    The filter is tested only at those moments, because a call's outcome and result change while it is open.
    """

    def __init__(self, where: reader.Filter) -> None:
        self._where = where
        self._last_position = 0
        self._open_outcomes: dict[int, str] = {}  # by position

    async def start(self, tape: Tape, count: int) -> list[CallRecord]:
        """Move to the end of the tape, and return its last `count` calls."""
        settled = await settled_position(tape)
        recent = await reader.list_calls(tape, before=settled + 1 if settled else None, limit=_PAGE, content=False)
        if recent:
            self._last_position = recent[-1].position
        self._open_outcomes = {call.position: call.outcome for call in recent if call.duration_ms is None}
        calls = await reader.list_calls(tape, self._where, before=self._last_position + 1, limit=count)
        self._forget_ended(calls)
        return calls

    async def poll(self, tape: Tape) -> AsyncIterator[CallRecord]:
        """Yield the calls that were held or have ended since the last poll."""
        watched = []
        if self._open_outcomes:
            watched = await reader.list_calls(tape, positions=list(self._open_outcomes), content=False)
        end = await settled_position(tape) + 1
        while True:
            new = await reader.list_calls(tape, after=self._last_position, before=end, limit=_PAGE, content=False)
            if new:
                self._last_position = new[-1].position
            due = [call.position for call in watched + new if self._is_due(call)]
            if due:
                calls = await reader.list_calls(tape, self._where, positions=due)
                self._forget_ended(calls)
                for call in calls:
                    yield call
            if len(new) < _PAGE:
                return
            watched = []

    def _is_due(self, call: CallRecord) -> bool:
        earlier_outcome = self._open_outcomes.pop(call.position, None)
        if call.duration_ms is not None:
            return True
        if time.time() - call.started > _GIVE_UP_AFTER:
            return False
        self._open_outcomes[call.position] = call.outcome
        return call.outcome == "held" and earlier_outcome != "held"

    def _forget_ended(self, calls: list[CallRecord]) -> None:
        """A call may end between the two queries, and must not be reported twice."""
        for call in calls:
            if call.duration_ms is not None:
                self._open_outcomes.pop(call.position, None)


async def last_calls(location: Location, follower: Follower, count: int) -> list[CallRecord]:
    """Move the follower to the end of the tape, and return the last `count` calls."""
    async with open_tape(location) as tape:
        return await follower.start(tape, count)


async def new_calls(location: Location, follower: Follower) -> list[CallRecord]:
    """Poll once, and return the calls that are due."""
    async with open_tape(location) as tape:
        return [call async for call in follower.poll(tape)]


async def follow(
    location: Location, where: reader.Filter, count: int, stop: asyncio.Event
) -> AsyncGenerator[CallRecord, None]:
    """Yield the last `count` calls and then each new one, until `stop` is set. The tape need not exist yet."""
    while location.path and not location.path.exists():
        count = _PAGE  # everything on a new tape is new
        if await _pause(stop):
            return
    follower = Follower(where)
    async with open_tape(location) as tape:
        for call in await follower.start(tape, count):
            yield call
        while not await _pause(stop):
            async for call in follower.poll(tape):
                yield call


async def _pause(stop: asyncio.Event) -> bool:
    """Wait for one interval, and return whether `stop` is set."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), POLL_INTERVAL)
    return stop.is_set()
