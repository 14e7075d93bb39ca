"""Audits that run in threads of their own, so that nothing else waits for them, and that keep their last report."""

import asyncio
import contextlib
import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from calltape.api.auditing import collect
from calltape.api.running_audit import RunningAudit
from calltape.api.settings import Settings, SettingsSource
from calltape_oracles.leaks.report import AuditReport, audit_report
from calltape_proxy.model import jsontext
from calltape_proxy.model.checks import Verdict
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import Origin
from calltape_proxy.tape.database import Tape, open_tape
from calltape_proxy.tape.index import storage

T = TypeVar("T")

SAVE_FROM = 5.0  # seconds; an audit that takes less is not worth saving
SHOW_EVERY = 1.0  # seconds, at least, between the reports of an audit that is under way
WORK_PER_REPORT = 10  # and at least this many times as long as the last of them took
_SAVE_EVERY = 60.0
_LISTED_SESSIONS = 20  # in each row


class Summary(NamedTuple):
    """A report that is not current is never a pass. `as_of` is the time of an earlier audit, if it is that one's."""

    report: AuditReport
    is_current: bool
    share: float | None = None  # of the audit that is under way, if that is known
    as_of: float | None = None


class Job(ABC):
    """One audit, which is brought up to date whenever it is asked for and the tape has changed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._thread = ThreadPoolExecutor(1, "audit")
        self._shown: tuple[AuditReport, float | None] = AuditReport("unknown", 0, [], []), None
        self._stamp: Hashable = None  # of the tape that the report covers
        self._work: asyncio.Future[None] | None = None
        self._began = 0.0
        self._is_stopped = False

    async def summary(self, stamp: Hashable, wait: float) -> Summary:
        """Return the report for the tape with this stamp, or the best there is once the work is `wait` seconds old."""
        for _ in range(2):  # the work that is under way may be for an earlier stamp
            if self._work is None and self._stamp != stamp:
                self._stamp = None
                self._began = time.monotonic()
                self._work = asyncio.ensure_future(self._in_thread(functools.partial(self._run, stamp)))
            work = self._work
            if work is None:
                break
            await asyncio.wait([work], timeout=max(self._began + wait - time.monotonic(), 0))
            if not work.done() or work.cancelled():
                break
            if self._work is work:
                self._work = None
            work.result()
        is_current = self._stamp == stamp
        report, as_of = self._shown
        if is_current:
            return Summary(report, True)
        verdict: Verdict = "fail" if report.verdict == "fail" else "unknown"
        return Summary(replace(report, verdict=verdict, incomplete=[]), False, self._share(), as_of)

    async def aclose(self) -> None:
        """End the work, and wait until it has ended."""
        self._is_stopped = True
        if self._work:
            await asyncio.gather(self._work, return_exceptions=True)
        await asyncio.to_thread(self._thread.shutdown)

    async def _run(self, stamp: Hashable) -> None:
        self._show(await self._audit())
        self._stamp = stamp

    def _show(self, report: AuditReport, as_of: float | None = None) -> None:
        for finding in report.findings:
            del finding.sessions[_LISTED_SESSIONS:]
        for content in report.uninspected:
            del content.sessions[_LISTED_SESSIONS:]
        self._shown = report, as_of

    async def _in_thread(self, work: Callable[[], Awaitable[T]]) -> T:
        return await asyncio.wrap_future(self._thread.submit(lambda: asyncio.run(self._until_stopped(work))))

    async def _until_stopped(self, work: Callable[[], Awaitable[T]]) -> T:
        task = asyncio.ensure_future(work())
        while not (task.done() or self._is_stopped):
            await asyncio.wait([task], timeout=0.1)
        task.cancel()
        return await task

    def _check_stopped(self) -> None:
        if self._is_stopped:
            raise asyncio.CancelledError

    def _share(self) -> float | None:
        return None

    @abstractmethod
    async def _audit(self) -> AuditReport:
        """Return the report of all that is on the tape now. This runs in the job's thread."""


class OriginJob(Job):
    """Audits all the traffic of one origin. After the first time, it reads only what is new."""

    def __init__(self, settings: Settings, origin: Origin, generation: str | None) -> None:
        super().__init__(settings)
        self._origin = origin
        self._generation = generation
        self._running: RunningAudit | None = None
        self._building: RunningAudit | None = None
        self._saved_at: float | None = None  # None if the audit is not worth saving

    async def report_about(self, value: str) -> AuditReport | None:
        """Return the report on one person, or None if the whole tape has to be searched for this value."""

        async def work() -> AuditReport | None:
            async with open_tape(self._settings.location) as tape:
                running = await self._catch_up(tape)
                return await running.report_about(tape, value) if running.can_find(value) else None

        return await self._in_thread(work)

    def _share(self) -> float | None:
        audit = self._building or self._running
        return audit.share if audit else 0.0

    async def _audit(self) -> AuditReport:
        async with open_tape(self._settings.location) as tape:
            report = (await self._catch_up(tape)).report()
            if self._saved_at is not None and time.time() > self._saved_at + _SAVE_EVERY:
                self._show(report)
                await self._save(tape, report)
        return report

    async def _catch_up(self, tape: Tape) -> RunningAudit:
        running, self._running = self._running, None  # one that fails half-way is not used again
        if running:
            await _read_all(running, tape)
        if running is None or running.is_outdated:
            running = await self._build(tape, running)
        self._running = running
        return running

    async def _build(self, tape: Tape, outdated: RunningAudit | None) -> RunningAudit:
        """Audit from the start. Meanwhile show the outdated audit, the saved report, or what has been found so far."""
        self._stamp = None
        saved = None if outdated else await self._load(tape)
        if saved:
            self._show(*saved)
        audit = self._building = RunningAudit(self._settings, self._origin, self._check_stopped)
        began = time.monotonic()
        due = began if outdated else began + SHOW_EVERY / 2
        async for reached in audit.catch_up(tape):
            now = time.monotonic()
            if now < due:
                continue
            if outdated:
                await _read_all(outdated, tape)
                self._show(outdated.report())
            else:
                so_far = audit.report(reached)
                if not saved or (so_far.leaks and not saved[0].leaks):
                    self._show(so_far)
            due = time.monotonic() + max(SHOW_EVERY, WORK_PER_REPORT * (time.monotonic() - now))
        self._building = None
        self._saved_at = 0.0 if time.monotonic() - began >= SAVE_FROM else None
        return audit

    async def _load(self, tape: Tape) -> tuple[AuditReport, float] | None:
        async with tape.connect() as connection:
            saved = await storage.saved_audit(connection, self._origin)
        try:
            return msgspec.json.decode(saved, type=tuple[AuditReport, float]) if saved else None
        except msgspec.DecodeError:  # another release wrote it
            return None

    async def _save(self, tape: Tape, report: AuditReport) -> None:
        self._saved_at = time.time()
        text = jsontext.dump_text([report.as_json(), self._saved_at])
        with contextlib.suppress(SetupError):  # a read-only or busy tape is only audited without a head start
            async with tape.write(timeout=1) as connection:
                if await storage.generation(connection) == self._generation:
                    await storage.save_audit(connection, self._origin, text)


class NarrowJob(Job):
    """Audits one session or task, or one person in all the traffic of an origin, from the start each time."""

    def __init__(
        self,
        source: SettingsSource,
        settings: Settings,
        origin: Origin,
        reference: str | None,
        subject: str | None,
        everyone: OriginJob | None,
    ) -> None:
        super().__init__(settings)
        self._source = source
        self._origin = origin
        self._references = [reference] if reference else []
        self._subject = subject
        self._everyone = everyone

    async def _audit(self) -> AuditReport:
        if self._everyone and self._subject is not None:
            report = await self._everyone.report_about(self._subject)
            if report:
                return report
        audit = await collect(
            self._source,
            self._settings,
            self._references,
            subject=self._subject,
            on_step=self._check_stopped,
            origin=self._origin,
        )
        return audit_report(audit)


async def _read_all(audit: RunningAudit, tape: Tape) -> None:
    async for _ in audit.catch_up(tape):
        pass
