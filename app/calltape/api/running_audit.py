"""An audit of one origin's traffic that is kept, and takes in only what the tape has gained."""

import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import ColumnElement, func

from calltape.api.auditing import exemptions, find_subject
from calltape.api.settings import Settings
from calltape.api.todays import TodaysRedaction
from calltape_oracles.leaks import Audit
from calltape_oracles.leaks.report import AuditReport, audit_report
from calltape_proxy.model.records import CallRecord
from calltape_proxy.privacy.hits import encode
from calltape_proxy.privacy.origins import Source
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.privacy.scanner import Search
from calltape_proxy.tape import learned, reader
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.schema import messages
from calltape_proxy.tape.scratch import batches
from calltape_proxy.tape.sharing import LIVE
from calltape_proxy.tape.spool import Spool

# Whether a call goes out decides what became of its values. For this many seconds, an open one is read anew each time.
RECENT_IF_SENT = 60
RECENT_IF_WAITING = 3600
# The latest sightings are judged anew each time, since another proxy may still write earlier ones.
UNSETTLED_SIGHTINGS = 300
_MAX_LESSONS = 2000  # new values that one scanner can look for


class _Tail(NamedTuple):
    """A session's messages from its first open call on, and when that call began."""

    recording: Spool
    started: float


class RunningAudit:
    """Gives the findings of `calltape audit`, unless `is_outdated`. Only one thread may use it at a time.

    It is outdated once what it has read would be read differently, as when a name that it passed over has since been
    learned. `on_step` is called often, and may raise to end the work.
    """

    def __init__(self, settings: Settings, origin: str, on_step: Callable[[], object]) -> None:
        self.is_outdated = False
        self.share = 0.0  # of the messages, that have been read
        self._config = settings.config
        self._origin = origin
        self._on_step = on_step
        self._today = TodaysRedaction(settings)
        ignored = exemptions(settings, self._today)
        self._audit = Audit(settings.config.flows, ignored=ignored, keeps_mentions=True, on_step=on_step)
        self._read: dict[str, int] = {}  # how many messages each session had
        self._tails: dict[str, _Tail] = {}  # by session
        self._assumed_sent: dict[int, bool] = {}  # by position, for the calls that were still open when they were read
        self._last_note: int | None = None
        self._learned: set[str] = set()
        self._detected: set[str] = set()  # kinds of which today's configuration has learned a value by itself
        self._today.redactor.scanner.observers.append(lambda values: self._detected.update(one.kind for one in values))

    async def catch_up(self, tape: Tape) -> AsyncIterator[float]:
        """Take in what is new. Before each session, yield the time at which it began."""
        await self._read_notes(tape)
        await self._check_assumptions(tape)
        extents = await reader.list_extents(tape, *reader.Filter(origin=self._origin).session_conditions())
        total = max(sum(extent.messages for extent in extents), 1)
        for extent in extents:
            if extent.id in self._tails or extent.messages > self._read.get(extent.id, math.inf):
                await self._read_rest(tape, extent.id)
        self.share = sum(self._read.values()) / total
        async for recording in reader.spools(tape, [extent for extent in extents if extent.id not in self._read]):
            yield recording.session.started
            self._add_session(recording, len(recording.messages) / total)
        self.share = 1.0

    def report(self, complete_until: float = math.inf) -> AuditReport:
        """Return the report of what has been read. Sessions that are still to come begin after `complete_until`."""
        with self._with_tails(complete_until) as audit:
            return audit_report(audit)

    def can_find(self, value: str) -> bool:
        """Return whether every copy of a value has become a placeholder, so that `report_about` finds it."""
        return bool(PLACEHOLDER.fullmatch(self._today.redactor.text(value.strip())))

    async def report_about(self, tape: Tape, value: str) -> AuditReport:
        """Return the report on the person who has this value, reading only the replies that mention it."""
        subject = find_subject(self._today, value)
        with self._with_tails(math.inf) as audit:
            view = audit.about(subject)
            for mention in {mention for asked in subject.asked for mention in audit.ledger.mentions(asked)}:
                part = await reader.spool_part(tape, mention.session, mention.n, mention.n)
                if part:
                    self._today.rewrite(part, lambda _: self._on_step())
                    view.add_record(part, mention.n)
            return audit_report(view)

    @contextlib.contextmanager
    def _with_tails(self, complete_until: float) -> Iterator[Audit]:
        open_since = min((tail.started for tail in self._tails.values()), default=math.inf)
        self._audit.settle(min(complete_until, open_since - 1, self._audit.ledger.time_of_last(UNSETTLED_SIGHTINGS)))
        with self._audit.trial() as audit:
            for tail in self._tails.values():
                audit.add(tail.recording)
            yield audit

    async def _read_notes(self, tape: Tape) -> None:
        """Take in where values were shown, and the values that proxies have learned since the last time."""
        last = await learned.last_id(tape)
        is_first = self._last_note is None
        if is_first:
            await self._today.load_learned(required=False)
        lessons = []
        if self._today.can_read_notes:
            async for notes in learned.notes_between(tape, self._last_note or 0, last):
                self._on_step()
                shown: dict[str, list[Source]] = {}
                for note in notes:
                    if note.is_shown and note.scope == LIVE and self._origin == "live":
                        shown.setdefault(note.digest, []).append(note.source)
                    if (note.outline or note.value) and note.digest not in self._learned:
                        self._learned.add(note.digest)
                        lessons.append(note)
                self._audit.add_parts(shown)
        self._last_note = last
        if lessons and not is_first:
            await self._learn(tape, lessons)

    async def _learn(self, tape: Tape, notes: list[learned.StoredNote]) -> None:
        """Look for these values from now on. If an earlier message may have a copy, the audit is outdated."""
        values = [(note.source.kind, note.value) for note in notes if note.value]
        self._today.redactor.scanner.learn(values, notify=False)
        for note in notes:
            if note.outline:
                self._today.recall.add(note.digest, note.source.kind, note.outline)
        if len(values) < len(notes) or len(values) > _MAX_LESSONS:
            self.is_outdated = True
        if not self.is_outdated:
            self.is_outdated = await self._has_read_any(tape, values)

    async def _has_read_any(self, tape: Tape, values: list[tuple[str, str]]) -> bool:
        """Return whether a message that was audited may hold one of these values. It takes far less than an audit."""
        scanner = Redactor(self._today.redactor.key, self._config).scanner
        scanner.learn(values, notify=False)
        search = Search(kinds=frozenset(kind for kind, _ in values), fields=False, learn=False)

        def may_hold(texts: Iterable[str]) -> bool:
            try:
                return bool(scanner.scan(encode("\n".join(texts)), search))
            except (ValueError, MemoryError):  # it cannot be scanned
                return True

        async with contextlib.aclosing(reader.text_pages(tape, _stored_text())) as pages:
            async for page in pages:
                self._on_step()
                audited = (text for session_id, n, text in page if n <= self._last_added(session_id))
                if may_hold(text for _, _, text in page) and may_hold(audited):
                    return True
        return False

    async def _check_assumptions(self, tape: Tape) -> None:
        for positions in batches(list(self._assumed_sent), reader.PAGE):
            for call in await reader.list_calls(tape, positions=positions, content=False):
                self.is_outdated |= call.sent != self._assumed_sent[call.position]
                if not _is_open(call):
                    del self._assumed_sent[call.position]

    def _add_session(self, recording: Spool, share: float) -> None:
        before = self.share

        def on_page(size: int) -> None:
            self._on_step()
            self.share = min(self.share + share * size / len(recording.messages) / 2, before + share / 2)

        self._today.rewrite(recording, on_page)
        self._add(recording)
        self.share = before + share

    async def _read_rest(self, tape: Tape, session_id: str) -> None:
        part = await reader.spool_part(tape, session_id, self._last_added(session_id) + 1)
        if part is None:
            return
        self._detected.clear()
        self._today.rewrite(part, lambda _: self._on_step())
        if self._detected:  # the session's earlier messages may have a copy
            self.is_outdated = True
        self._add(part)

    def _add(self, recording: Spool) -> None:
        session_id = recording.session.id
        last = self._last_added(session_id)
        open_calls = [call for call in recording.bare_calls if _is_open(call) and call.request > last]
        first = min(filter(_is_recent, open_calls), key=lambda call: call.request, default=None)
        end = first.request if first else math.inf
        self._audit.add(recording, before=end)
        self._read[session_id] = recording.session.messages
        self._assumed_sent |= {call.position: call.sent for call in open_calls if call.request < end}
        self._tails.pop(session_id, None)
        if first:
            self._tails[session_id] = _Tail(recording, first.started)

    def _last_added(self, session_id: str) -> int:
        position = self._audit.ledger.position(session_id)
        return position.n if position else -1


def _is_open(call: CallRecord) -> bool:
    return call.duration_ms is None or call.outcome == "held"


def _is_recent(call: CallRecord) -> bool:
    return time.time() - call.started < (RECENT_IF_SENT if call.sent else RECENT_IF_WAITING)


def _stored_text() -> ColumnElement[str]:
    """Return the SQL for all of a message's unparsed text."""
    text = reader.whole_body(messages)
    for column in (messages.c.service_body, messages.c.head):
        text = text.concat(func.coalesce(column, ""))
    return text
