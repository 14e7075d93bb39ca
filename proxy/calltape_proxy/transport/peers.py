"""The process at the other end of a connection to a listener, which says what task its requests belong to."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from calltape_proxy.protocols.framing import Malformed
from calltape_proxy.protocols.urls import is_loopback
from calltape_proxy.runtime import running_tasks
from calltape_proxy.runtime.running_tasks import RunningTask
from calltape_proxy.tape.location import Location

Address = tuple[str, int]


class _Client(NamedTuple):
    name: str | None = None
    task: RunningTask | None = None
    is_offline: bool = False  # it is part of an agent that is being played back with no live service


class Peer:
    """The client on one connection. Finding its process takes milliseconds, so that is done at most once, on demand."""

    def __init__(self, address: Address, listener: Address) -> None:
        self.host = address[0]
        self._ends = address, listener
        self._is_local = self.host == listener[0] or is_loopback(self.host)
        self._may_be_recorded: bool | None = None
        self._lookup: asyncio.Future[_Client] | None = None

    async def running_task(self, tape: Location) -> str | None:
        """Return the id of the task on this tape that `record` is running the client in, if any.

        Raises Malformed for an agent that has gone round its playback, since a live service must not get its request.
        """
        if self._may_be_recorded is None:
            self._may_be_recorded = self._is_local and running_tasks.any_registered()
        if not self._may_be_recorded:
            return None
        _, task, is_offline = await self._look_up()
        if is_offline:
            raise Malformed("comes from an agent under `calltape playback`, which did not use its HTTP_PROXY", 403)
        return task.id if task and _is_same_tape(task.tape, tape) else None

    async def process_name(self) -> str | None:
        """Return what tells the client's process from any other, or None if it is elsewhere or cannot be seen."""
        if not self._is_local:
            return None
        return (await self._look_up()).name

    async def _look_up(self) -> _Client:
        if self._lookup is None:
            self._lookup = asyncio.ensure_future(asyncio.to_thread(_find_process, *self._ends))
        return await asyncio.shield(self._lookup)


def _find_process(address: Address, listener: Address) -> _Client:
    from calltape_proxy.runtime import ancestry

    pid = ancestry.socket_owner(address, listener)
    process = next(ancestry.lineage(pid), None) if pid else None
    if process is None:
        return _Client()
    task = running_tasks.of_process(process.pid)
    # The playback's own process may be relaying to a live model.
    is_offline = task is not None and task.is_offline and task.pid != process.pid
    return _Client(ancestry.process_name(process), task, is_offline)


def _is_same_tape(named: str, tape: Location) -> bool:
    if tape.path is None:
        return repr(Location.of(named)) == repr(tape)  # each may sign in as another user
    return Path(named).resolve() == tape.path.resolve()
