"""The idle connections to one service, and which of them a write may use.

A request that crosses the service's closing of its connection is lost, and nobody can tell whether it ran. A read is
then sent again, but a write cannot be. So a write takes only a connection that has been idle for much less time than
the service is known to allow. Older connections stay open for reads, and their survival shows how long that is.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from calltape_proxy.model.errors import ServiceError
from calltape_proxy.runtime.tasks import TaskSet
from calltape_proxy.transport.http1 import Broken, Http1

_MAX_IDLE = 64
_IDLE_TIMEOUT = 30.0  # a firewall may drop an idle connection without telling either end
_SWEEP_INTERVAL = 0.5
_SPARE_FOR = 60.0  # after the last request
_DRAIN_TIMEOUT = 1.0
# Servers that keep connections at all keep them this long, and wait this long for a new one's first request.
_SHORTEST_KEEP_ALIVE = 1.0
_SHORTEST_FIRST_WAIT = 3.0
_TIMER_SLACK = 2.0  # many servers look for idle connections only once a second
_LEAST_MARGIN = 0.1


class Tolerance:
    """How long a service is known to leave an idle connection open, in seconds."""

    def __init__(self, assumed: float = 0.0) -> None:
        self._known = assumed
        self._has_closed_one = False

    def assume(self, seconds: float) -> None:
        """Take this for granted, unless the service has been seen to close a connection."""
        if not self._has_closed_one:
            self.note_open(seconds)

    def note_open(self, age: float) -> None:
        """Note a connection that is still open after being idle for this long."""
        self._known = max(self._known, age)

    def note_closed(self, age: float) -> None:
        """Note a connection that the service closed when it had been idle for at most this long."""
        self._known = min(self._known, age)
        self._has_closed_one = True

    def safe_age(self, announced: float | None) -> float:
        """Return how long a connection may have been idle when a write arrives. `announced` is from Keep-Alive."""
        limit = self._known if announced is None else min(self._known, announced)
        return max(limit / 2, limit - _TIMER_SLACK) - _LEAST_MARGIN


class Pool:
    """With `keeps_spare`, a service that takes writes has a connection ready for the next one."""

    def __init__(self, connect: Callable[[], Awaitable[Http1]], *, keeps_spare: bool) -> None:
        self._connect = connect
        self._keeps_spare = keeps_spare
        self._idle: list[Http1] = []  # oldest first
        self._after_response = Tolerance()
        self._before_request = Tolerance(_SHORTEST_FIRST_WAIT)
        self._connect_time = 0.0  # of the last connection, and so at least a round trip
        self._expects_writes = False
        self._spare_until = 0.0
        self._opening = TaskSet()
        self._draining = TaskSet()
        self._sweeper: asyncio.TimerHandle | None = None

    async def connect(self) -> Http1:
        """Return a new connection. Raises ServiceError."""
        start = time.monotonic()
        connection = await self._connect()
        self._connect_time = time.monotonic() - start
        return connection

    def take_for_read(self) -> Http1 | None:
        """Return the newest idle connection, which may turn out to be dead."""
        while self._idle:
            connection = self._idle.pop()
            if not connection.closed and time.monotonic() - connection.idle_since < _IDLE_TIMEOUT:
                return connection
            self.retire(connection)
        return None

    def take_for_write(self) -> Http1 | None:
        """Return an idle connection that is open now, and that the service is not about to close."""
        self._expects_writes = True
        if self._idle:
            self._check(self._idle[0])
        for connection in self._idle[::-1]:
            if self._time_left(connection) > 0 and self._check(connection):
                self._idle.remove(connection)
                return connection
        return None

    def retire(self, connection: Http1) -> None:
        """Give up a connection that the service closed while it was idle, or as a request went out on it."""
        connection.close()
        self._tolerance(connection).note_closed(connection.closed_at - connection.idle_since)

    def release(self, connection: Http1) -> None:
        """Keep a connection for another request, or close it if it cannot carry one."""
        self._spare_until = time.monotonic() + _SPARE_FOR
        if not connection.reusable:
            connection.close()
            return
        if connection.idle_timeout is not None:
            self._after_response.assume(connection.idle_timeout)
        elif connection.is_kept:
            self._after_response.assume(_SHORTEST_KEEP_ALIVE)
        self._keep(connection)

    def release_at_end(self, connection: Http1) -> None:
        """Release a connection whose response has said all that is wanted, and should be about to end."""
        if connection.complete:
            self.release(connection)
        else:
            self._draining.start(self._drain(connection)).add_done_callback(lambda _: self.release(connection))

    async def close(self) -> None:
        """Close the idle connections, and open no more."""
        await self._opening.stop()
        await self._draining.stop()
        self._expects_writes = False
        if self._sweeper:
            self._sweeper.cancel()
            self._sweeper = None
        while self._idle:
            self._idle.pop().close()

    def _keep(self, connection: Http1) -> None:
        connection.set_idle()
        self._idle.append(connection)
        if len(self._idle) > _MAX_IDLE:
            self._idle.pop(1).close()  # the oldest has the most to show
        if self._sweeper is None:
            self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_INTERVAL, self._sweep)

    def _tolerance(self, connection: Http1) -> Tolerance:
        return self._after_response if connection.is_kept else self._before_request

    def _time_left(self, connection: Http1) -> float:
        """Return for how much longer a write may be sent on an idle connection."""
        safe_age = self._tolerance(connection).safe_age(connection.idle_timeout)
        return min(safe_age - self._connect_time, _IDLE_TIMEOUT) - (time.monotonic() - connection.idle_since)

    def _check(self, connection: Http1) -> bool:
        """Return whether an idle connection is known to be open, and learn from that. A closed one leaves the pool."""
        age = time.monotonic() - connection.idle_since
        if connection.closed:
            self._idle.remove(connection)
            self.retire(connection)
            return False
        if not connection.is_quiet():  # most likely its end, but it could be a TLS session ticket
            return False
        self._tolerance(connection).note_open(age)
        return True

    def _sweep(self) -> None:
        now = time.monotonic()
        for connection in list(self._idle):
            if self._check(connection) and now - connection.idle_since > _IDLE_TIMEOUT:
                self._idle.remove(connection)
                connection.close()
        if self._needs_spare(now):
            self._opening.start(self._open_spare())
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_INTERVAL, self._sweep) if self._idle else None

    def _needs_spare(self, now: float) -> bool:
        if not (self._keeps_spare and self._expects_writes and now < self._spare_until) or self._opening:
            return False
        notice = _SWEEP_INTERVAL + self._connect_time
        return all(self._time_left(connection) < notice for connection in self._idle)

    async def _open_spare(self) -> None:
        if self._before_request.safe_age(None) - self._connect_time < _SWEEP_INTERVAL:
            self._spare_until = 0.0  # it may not last, so try no other before the next request
        try:
            self._keep(await self.connect())
        except ServiceError:  # the next request reports it
            self._spare_until = 0.0

    async def _drain(self, connection: Http1) -> None:
        with contextlib.suppress(Broken, TimeoutError):
            async with asyncio.timeout(_DRAIN_TIMEOUT):
                while await connection.read():
                    pass
