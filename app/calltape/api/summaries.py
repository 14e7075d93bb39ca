"""Keeps the audits that the console shows, and notices when the tape or the configuration has outdated them."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from sqlalchemy import BigInteger, ColumnElement, cast, func, select

from calltape.api.audit_jobs import Job, NarrowJob, OriginJob, Summary
from calltape.api.recordings import TASK_PREFIX
from calltape.api.settings import Settings, SettingsSource
from calltape_proxy.model.records import Origin
from calltape_proxy.tape import learned
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.index import storage
from calltape_proxy.tape.schema import sessions
from calltape_proxy.tape.tasks import is_in_task

WAIT = 1.0  # seconds that a report waits for its audit
WAIT_IF_SHORT = 8.0
_SHORT = 20_000  # messages
_MAX_NARROW = 4  # audits of a session, a task or a person that are kept


class _Stamp(NamedTuple):
    """Changes whenever the audit of some sessions could."""

    sessions: int
    messages: int
    activity: int  # a held call can go out with no new message, which moves only its session's `active`
    last_note: int


class AuditSummaries:
    """A scrub, a prune, another tape or another configuration starts every audit again."""

    def __init__(self, source: SettingsSource, open_tape: Callable[[], Awaitable[Tape]]) -> None:
        self._source = source
        self._open_tape = open_tape
        self._basis: tuple[Tape, str | None, Settings] | None = None
        self._by_origin: dict[str, OriginJob] = {}
        self._narrow: dict[tuple[Origin, str | None, str | None], NarrowJob] = {}  # the last to be asked for is last
        self._closing: set[asyncio.Task[None]] = set()

    async def report(self, origin: Origin, reference: str | None, subject: str | None) -> Summary:
        """Return the audit of an origin's traffic, or of the session or task with a full id. Raises SetupError.

        With a `subject`, it is about that one person.
        """
        tape = await self._open_tape()
        settings = await asyncio.to_thread(self._source.load, secrets=False)
        settings = dataclasses.replace(settings, location=tape.location)
        generation, stamp = await _stamp(tape, _condition(origin, reference))
        wait = WAIT_IF_SHORT if stamp.messages <= _SHORT else WAIT
        if self._basis != (tape, generation, settings):
            self._drop_all()
            self._basis = tape, generation, settings

        whole = None
        if reference is None:
            if origin not in self._by_origin:
                self._by_origin[origin] = OriginJob(settings, origin, generation)
            whole = self._by_origin[origin]
            if subject is None:
                return await whole.summary(stamp, wait)
        key = origin, reference, subject
        job = self._narrow.pop(key, None) or NarrowJob(self._source, settings, origin, reference, subject, whole)
        self._narrow[key] = job
        if len(self._narrow) > _MAX_NARROW:
            self._drop(self._narrow.pop(next(iter(self._narrow))))
        return await job.summary(stamp, wait)

    async def aclose(self) -> None:
        """End every audit."""
        self._drop_all()
        await asyncio.gather(*self._closing)

    def _drop_all(self) -> None:
        for job in (*self._narrow.values(), *self._by_origin.values()):
            self._drop(job)
        self._narrow, self._by_origin = {}, {}

    def _drop(self, job: Job) -> None:
        closing = asyncio.create_task(job.aclose())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)


def _condition(origin: str, reference: str | None) -> ColumnElement[bool]:
    if reference is None:
        return sessions.c.origin == origin
    if reference.startswith(TASK_PREFIX):
        return is_in_task(reference.removeprefix(TASK_PREFIX))
    return sessions.c.id == reference


async def _stamp(tape: Tape, condition: ColumnElement[bool]) -> tuple[str | None, _Stamp]:
    """Return the tape's generation, and the stamp of the sessions that meet the condition."""
    activity = cast(sessions.c.active * 1000, BigInteger) % 1_000_000_007
    query = select(func.count(), func.sum(sessions.c.messages), func.sum(activity)).where(condition)
    async with tape.connect() as connection:
        generation = await storage.generation(connection)
        count, messages, active = (await connection.execute(query)).one()
    return generation, _Stamp(count, messages or 0, active or 0, await learned.last_id(tape))
