"""The queue between the pipeline and the tape.

Entries are redacted and written in the order they came, in batches, after the message itself has gone on its way.
A write waits for `commit`. The database is imported and opened only once there is traffic, off the event loop.

The queue is bounded in bytes. Past that, traffic is slowed to what the tape can take, unless the tape is failing: then
records are dropped, and their session notes the gap.
"""

import asyncio
import contextlib
import importlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from calltape_proxy.config.schema import Redact
from calltape_proxy.model.errors import SetupError
from calltape_proxy.privacy.key import Key
from calltape_proxy.protocols.message import Message
from calltape_proxy.runtime import log
from calltape_proxy.tape import redacting, rows
from calltape_proxy.tape.deadline import ShutdownDeadline
from calltape_proxy.tape.entries import CallEntry, MessageEntry, SessionEntry
from calltape_proxy.tape.failures import NewValues, TapeBusy, TapeFull, TapeReplaced, TapeUnavailable
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.offload.control import Offload
from calltape_proxy.tape.sharing import Note, NoteKey, Sharing

if TYPE_CHECKING:
    from calltape_proxy.tape.database import Tape
    from calltape_proxy.tape.listeners import ListenerQueue
    from calltape_proxy.tape.writer import Batch, Writer

INTERVAL = 0.05
BACKLOG = 24 << 20
LOCK_TIMEOUT = 30.0
STALLED_AFTER = 3.0  # a tape that takes no write for this long is reported
_WATCH_INTERVAL = 0.5
_WRITE_TIMEOUT = 30
_ERASE_INTERVAL = 600.0
_ENCRYPT_OFF_LOOP_FROM = 200  # notes
_OFF_LOOP_FROM = 128 << 10  # bytes of the queue; a larger batch is written on a thread
_AMPLE_ROOM = 8 << 20  # bytes free
_MAX_OFFLOADED = 6 << 20  # bytes of the queue
_ENTRY_COST = 2048  # the memory that an entry takes besides its bytes, roughly


class Recorder:
    """Records the sessions of one process on one tape. Close it to write what is still queued."""

    def __init__(self, location: Location, key: Key) -> None:
        self.location = location
        self.key = key
        self.crowded = False  # the queue is over its bound: await `room` before adding to it
        self.on_fatal: Callable[[SetupError], None] = lambda error: None
        self.observers: list[Callable[[Batch], None]] = []  # each is given every batch, once it is on the tape
        self._last_failure: str | None = None  # why the last batch was not written
        self._messages: list[MessageEntry] = []
        self._redaction = redacting.RedactionQueue(key, on_stderr=log.write)
        self._calls: dict[CallEntry, None] = {}  # an ordered set, as is the next
        self._sessions: dict[SessionEntry, None] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._backlog = 0
        self._room = asyncio.Event()
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None
        self._opening = asyncio.Lock()
        self._tape: Tape | None = None
        self._has_engines = False
        self._writer: Writer | None = None
        self._listeners: ListenerQueue | None = None
        self._offload: Offload | None = None
        self._is_short_of_room = False  # from a full disk until it has ample room again
        self._closing = False
        self._shutdown = ShutdownDeadline()
        self._watcher: asyncio.TimerHandle | None = None
        self._probe: asyncio.Future[None] | None = None
        self._writing_since: float | None = None
        self._erase_at = 0.0  # when the expired copies of learned values are next erased

    def keep_inputs(self) -> None:
        """From now on, keep the detected values that agents send, encrypted and outside the tape."""
        from calltape_proxy.tape.kept_inputs import InputKeeper

        self._redaction.on_redacted = InputKeeper(self.location, self.key).keep

    def allow_offload(self, sharing: Sharing, redact: Redact) -> None:
        """Let a second process help under heavy load, with the sessions of the first live proxy that asks."""
        self._offload = self._offload or Offload(self.location, self.key, sharing, redact)

    def message(self, entry: MessageEntry) -> int:
        """Queue a message, and return its number in the session."""
        session = entry.session
        session.numbered += 1
        entry.n = session.numbered
        entry.at = time.time()
        entry.cost = _cost(entry)
        self._messages.append(entry)
        self._redaction.add(entry)
        self._backlog += entry.cost
        if self._backlog > BACKLOG and not self.crowded:
            self.crowded = True
            self._room.clear()
            self._due.set()
        if self._timer is None:
            self._schedule()
        return entry.n

    def call(self, call: CallEntry) -> None:
        """Queue a call that is new or has changed."""
        self._calls[call] = None
        if self._timer is None:
            self._schedule()

    def session(self, session: SessionEntry) -> None:
        """Queue a session that has changed."""
        self._sessions[session] = None
        if self._timer is None:
            self._schedule()

    async def room(self) -> None:
        """Wait while the queue is `crowded`, which slows traffic to what the tape can take."""
        while self.crowded:
            await self._room.wait()

    @property
    def is_failing(self) -> bool:
        """Whether the last batch was not written, or the present one has stalled."""
        return self._last_failure is not None

    async def redact_queued(self) -> None:
        """Redact what is queued now, and not with its batch, so that its values are noted for the other proxies."""
        await self._redaction.catch_up()

    async def redact_ahead(self, entry: MessageEntry) -> None:
        """Set `redacted` on a large entry that is not queued yet. In the queue, every commit would wait for that."""
        await self._redaction.redact_aside(entry)

    def flush(self) -> None:
        """Start writing what is queued now, without waiting for it."""
        if self._task:
            self._due.set()

    def commit(self, timeout: float | None = None) -> asyncio.Future[None]:
        """Return a future that is done when all that is queued is on the tape.

        It fails with SetupError if that cannot be done, or not in time, or if a listener has failed.
        """
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        if timeout is not None:
            timer = loop.call_later(timeout, _wake, [waiter], TapeBusy("The tape has not taken the records in time."))
            waiter.add_done_callback(lambda _: timer.cancel())
        self._waiters.append(waiter)
        self._schedule()
        self._due.set()
        return waiter

    async def is_writable(self) -> bool:
        """Try a write now, even with nothing to record. Callers that come meanwhile share its result."""
        if self._probe is None:
            self._probe = self.commit()
            self._probe.add_done_callback(self._end_probe)
        probe = self._probe
        await asyncio.wait([probe], timeout=STALLED_AFTER)
        if probe.done():
            return probe.exception() is None
        # Time spent on redacting a large backlog says nothing about the tape.
        is_stalled = self._writing_since is not None and time.monotonic() - self._writing_since > STALLED_AFTER / 2
        return self._last_failure is None and not is_stalled

    def hurry(self) -> None:
        """Give up soon on a tape that is locked or does not answer, because the process has been asked to stop."""
        self._shutdown.start()

    async def tape(self) -> "Tape":
        """Return the tape as `open` does, and with SQLAlchemy imported, so that no query stalls the event loop."""
        tape = await self.open()
        if not self._has_engines:
            await asyncio.to_thread(importlib.import_module, "calltape_proxy.tape.engines")
            self._has_engines = True
        return tape

    async def open(self) -> "Tape":
        """Return the tape, which is opened, and created if need be, on first use. It is for work on its `driver`."""
        if self._tape:
            return self._tape
        async with self._opening:
            if self._tape is None:
                if self.location.url:
                    await asyncio.to_thread(importlib.import_module, "calltape_proxy.tape.engines")
                await asyncio.to_thread(importlib.import_module, "calltape_proxy.tape.writer")
                from calltape_proxy.tape import database, writer

                self._tape = await database.connect(self.location, self.key, create=True, shutdown=self._shutdown)
                self._writer = writer.Writer(self._tape)
                self._watch(self._tape)
            return self._tape

    async def close(self) -> None:
        """Write what is queued, let the listeners finish, report what was lost, and close the tape."""
        if self._task:
            self._closing = True
            self._due.set()
            await self._task
        if self._offload:
            await self._offload.stop()
        if self._listeners:
            await self._listeners.close()
        if self._watcher:
            self._watcher.cancel()
        lost = sum(session.lost for session in self._sessions) + len(self._messages)
        if lost:
            noun = "message" if lost == 1 else "messages"
            log.say(f"{lost} {noun} could not be recorded.")
        if self._tape:
            await self._tape.close()

    def _end_probe(self, probe: asyncio.Future[None]) -> None:
        self._probe = None
        probe.exception()  # counts as retrieved, even if no caller is still waiting

    def _watch(self, tape: "Tape") -> None:
        """Notice a replaced file while idle too, before another process reads it with this one's log."""
        if tape.is_replaced:
            self._schedule()
        elif tape.is_sqlite:
            self._watcher = asyncio.get_running_loop().call_later(_WATCH_INTERVAL, self._watch, tape)

    def _schedule(self) -> None:
        loop = asyncio.get_running_loop()
        if self._timer is None:
            self._timer = loop.call_later(INTERVAL, self._due.set)
        if self._task is None:
            self._task = loop.create_task(self._run())

    async def _run(self) -> None:
        while True:
            if not self._closing:
                await self._due.wait()
            is_last = self._closing
            await self._write_queued()
            if is_last:
                return

    async def _write_queued(self) -> None:
        failure = await self._check_tape()
        self._due.clear()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        entries, calls, sessions, waiters = self._messages, self._calls, self._sessions, self._waiters
        self._messages, self._calls, self._sessions, self._waiters = [], {}, {}, []
        cost = sum(entry.cost for entry in entries)
        needs_write = bool(entries or calls or sessions or self._probe)
        listener_failure = self._listeners.failure if self._listeners else None
        if self._offload:
            self._offload.observe(calls, is_awaited=any(waiter is not self._probe for waiter in waiters))
            self._choose_who_redacts(self._offload, cost)
        try:
            batch = await self._make_batch(entries, calls, sessions)
            batch.is_large = cost > _OFF_LOOP_FROM
            if listener_failure:  # recording goes on, but no write may be sent
                batch.claims = {}
            if needs_write and not failure:
                await self._write(batch, waiters)
                await self._announce(batch)
        except SetupError as error:
            failure = error
        except Exception as error:  # its text could quote traffic
            failure = TapeUnavailable(f"A batch could not be recorded ({type(error).__name__}). Please report this.")
        self._writing_since = None
        if failure and self._offload:
            await self._take_back(self._offload, entries)
        self._backlog -= cost
        for entry in entries:
            if entry.redacted:  # its message can be freed
                entry.content = entry.service_view = entry.head = entry.shared_body = None
        if failure:
            self._report_failure(failure)
            self._keep_or_drop(entries, calls, sessions)
        elif self._last_failure and needs_write:
            self._last_failure = None
            log.say("The tape is being written again.")
        _wake(waiters, failure or listener_failure)
        if self.crowded and self._backlog <= BACKLOG:
            self.crowded = False
            self._room.set()
        # A small batch may still fit on a full disk. `prune` needs the file to itself all the same.
        self._is_short_of_room = isinstance(failure, TapeFull) or (self._is_short_of_room and not self._has_room())
        if (self._is_short_of_room or isinstance(failure, TapeReplaced)) and self._tape:
            await self._tape.disconnect()

    def _has_room(self) -> bool:
        import shutil

        try:
            return self.location.path is None or shutil.disk_usage(self.location.path).free >= _AMPLE_ROOM
        except OSError:
            return False

    def _choose_who_redacts(self, offload: Offload, batch_cost: int) -> None:
        """Batches grow while the worker is slower than the traffic. Then this process takes its share back."""
        is_needed_here = self._last_failure is not None or self._redaction.on_redacted is not None
        defers = offload.is_active and batch_cost < _MAX_OFFLOADED and not is_needed_here
        self._redaction.defers_for = offload.sharing if defers else None

    async def _take_back(self, offload: Offload, entries: list[MessageEntry]) -> None:
        """After a failed batch the worker's notes are not on the tape, so they are made again and kept here."""
        self._redaction.defers_for = None
        await offload.stop()
        with contextlib.suppress(Exception):  # the batch's failure is being reported
            await self._redaction.redact_deferred(entries)

    async def _check_tape(self) -> SetupError | None:
        """Open the tape if need be, and return the reason why it cannot be written, if any."""
        try:
            tape = await self.open()
            if not self._messages:  # otherwise writing them finds that out
                tape.check_in_place()
        except SetupError as error:
            return error
        except Exception as error:  # its text could quote the URL
            return TapeUnavailable(f"The tape could not be opened ({type(error).__name__}). Please report this.")
        return None

    async def _make_batch(
        self, entries: list[MessageEntry], calls: dict[CallEntry, None], sessions: dict[SessionEntry, None]
    ) -> "Batch":
        from calltape_proxy.tape.writer import Batch

        # The calls are copied before anything is awaited, so that they agree with this batch's messages.
        batch = Batch()
        for call in calls:
            batch.calls[call] = rows.call_row(call.session.id, call, call.fingerprint)
            if call.claim:
                batch.claims[call], call.claim = call.claim, None
            if call.is_finished and not call.announced:
                batch.finished.append(call)
        now = time.time()
        gaps = []
        for session in {*sessions, *(entry.session for entry in entries), *(call.session for call in calls)}:
            batch.sessions[session] = redacting.session_row(session, now)
            if session.lost:
                session.numbered += 1
                text = f"{session.lost} messages before this one could not be recorded."
                gaps.append(MessageEntry(session, "none", "gap", text, n=session.numbered, at=now))
        await self._redaction.catch_up()
        batch.entries = entries + gaps
        for entry in batch.entries:
            if not (entry.redacted or entry.is_deferred):
                self._redaction.redact(entry)
        redacting.redact_calls(batch.calls.items())
        return batch

    async def _write(self, batch: "Batch", waiters: list[asyncio.Future[None]]) -> None:
        """Write a batch, and keep trying while another process has the lock."""
        assert self._tape and self._writer
        started = self._writing_since = time.monotonic()
        while True:
            try:
                with self._tape.time_limit(_WRITE_TIMEOUT):
                    notes = await self._exchange_values(batch)
                    await self._writer.write(batch)
            except NewValues:
                for sharing in batch.unpulled:
                    sharing.expects_copies = True
            except TapeBusy as busy:
                waited = time.monotonic() - started
                is_stalled = waited > STALLED_AFTER or self._last_failure is not None
                if self._shutdown.has_passed or (is_stalled and self.crowded):
                    raise
                if is_stalled:
                    self._warn(busy, f"Reads go on, and a write is refused after {LOCK_TIMEOUT:g} s.")
                if waited < LOCK_TIMEOUT:
                    continue
                if self._closing:
                    raise
                # The records go on waiting for the lock. The writes that wait for them are refused.
                batch.claims = {}
                _wake(waiters + self._waiters, busy)
                self._waiters = []
            else:
                for session in batch.sessions:
                    session.lost = 0
                for sharing, saved in notes.items():
                    sharing.mark_saved(saved)
                if batch.erases_copies:
                    self._erase_at = time.time() + _ERASE_INTERVAL
                return

    async def _exchange_values(self, batch: "Batch") -> dict[Sharing, dict[NoteKey, Note]]:
        """Redact the batch with what other proxies have learned, add this one's notes to it, and return those."""
        from calltape_proxy.tape import learned

        assert self._tape
        sharings = {session.sharing for session in batch.sessions if session.sharing}
        if batch.entries and not batch.sealed:
            batch.unpulled = ()
            is_deferred = self._offload is not None and any(entry.is_deferred for entry in batch.entries)
            if batch.is_large or is_deferred or any(sharing.expects_copies for sharing in sharings):
                for sharing in sharings:
                    await learned.pull(self._tape, sharing)
            else:  # most likely nothing is new, which the write's own transaction can confirm
                batch.unpulled = sharings
            await self._finish_redaction(batch)
        unsaved = {sharing: sharing.unsaved() for sharing in sharings}
        notes = [note for by_key in unsaved.values() for note in by_key.values()]
        batch.has_outlines = any(note.value is not None for note in notes)
        if len(notes) >= _ENCRYPT_OFF_LOOP_FROM:
            batch.is_large = True
            batch.learned = await asyncio.to_thread(learned.rows, self.key, notes)
        else:
            batch.learned = learned.rows(self.key, notes)
        if batch.sealed:
            batch.learned += batch.sealed.notes
        batch.erases_copies = bool(sharings) and time.time() >= self._erase_at
        return unsaved

    async def _finish_redaction(self, batch: "Batch") -> None:
        """Redact the entries that were left to the worker, and again those that other proxies' values may be in."""
        entries = batch.entries
        is_stale = any(entry.session.sharing and entry.lessons != entry.session.sharing.lessons for entry in entries)
        if self._offload and any(entry.is_deferred for entry in entries):
            if not (is_stale or self._last_failure):
                batch.sealed = await self._offload.seal(entries)
            if not batch.sealed:
                await self._redaction.redact_deferred(entries)
        if is_stale:
            for entry in entries:
                await self._redaction.redact_again(entry)
            redacting.redact_calls(batch.calls.items())

    async def _announce(self, batch: "Batch") -> None:
        for call in batch.finished:
            call.announced = True
            if call.session.listeners:
                (await self._listener_queue()).add(call)
        for observe in self.observers:
            try:
                observe(batch)
            except Exception as error:  # the batch is on the tape, and must not count as lost
                log.say(f"Telemetry skipped a batch ({type(error).__name__}). Please report this.")

    async def _listener_queue(self) -> "ListenerQueue":
        if self._listeners is None:
            tape = await self.tape()
            from calltape_proxy.tape.listeners import ListenerQueue

            self._listeners = ListenerQueue(tape, self._shutdown)
        return self._listeners

    def _keep_or_drop(
        self, entries: list[MessageEntry], calls: dict[CallEntry, None], sessions: dict[SessionEntry, None]
    ) -> None:
        """After a failed batch, queue again what belongs to a call that is on the tape. Count the rest as lost."""
        self._sessions |= sessions
        kept = []
        for entry in entries:
            self._sessions[entry.session] = None
            if entry.kind == "reply" and entry.call and entry.call.stored:
                entry.cost = 0  # or a full disk would stop reads too
                kept.append(entry)
            else:
                entry.session.lost += 1
        self._messages[:0] = kept
        self._calls = dict.fromkeys(call for call in calls if call.stored) | self._calls

    def _report_failure(self, failure: SetupError) -> None:
        if isinstance(failure, TapeUnavailable | TapeBusy):
            self._warn(failure, "Until then reads go on unrecorded, and writes are refused.")
        else:
            self.on_fatal(failure)
            self._last_failure = str(failure)

    def _warn(self, failure: SetupError, consequence: str) -> None:
        if self._last_failure != str(failure):
            log.say(f"{failure} {consequence}")
        self._last_failure = str(failure)


def _cost(entry: MessageEntry) -> int:
    """Return about how many bytes an entry keeps in memory."""
    cost, content = _ENTRY_COST, entry.content
    if isinstance(content, Message):
        cost += len(content.raw)
    elif isinstance(content, str):
        cost += len(content)
    if entry.service_view:
        cost += len(entry.service_view.raw)
    if entry.head:
        size = entry.head.memo.get("size")
        if size is None:
            size = entry.head.memo["size"] = sum(len(name) + len(value) for name, value in entry.head.headers)
        cost += len(entry.head.target) + size
    return cost


def _wake(waiters: list[asyncio.Future[None]], failure: SetupError | None) -> None:
    for waiter in waiters:
        if waiter.done():
            continue
        if failure:
            waiter.set_exception(failure)
        else:
            waiter.set_result(None)
