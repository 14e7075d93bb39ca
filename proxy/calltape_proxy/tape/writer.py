"""Writes one batch of redacted rows in one transaction, and seals them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from calltape_proxy.privacy.key import Key
from calltape_proxy.tape import joining, learned, rows, seals, task_state
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.driver import Driver, Insert, driver_of, marks
from calltape_proxy.tape.entries import CallEntry, Claim, Earlier, MessageEntry, RedactedMessage, SessionEntry
from calltape_proxy.tape.failures import NewValues
from calltape_proxy.tape.rows import Row, SharedBodies
from calltape_proxy.tape.sharing import Sharing

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

    from calltape_proxy.tape.offload.jobs import Sealed

_BODIES = Insert("bodies", ("digest",))
_MESSAGES = Insert("messages")
_CALLS = Insert("call_records", ("session", "seq"), replaces=True, indexed=("fingerprint", "started"))
_SESSIONS = Insert("sessions", ("id",), replaces=True, indexed=("label", "started", "task", "task_key", "conversation"))
_FACTS = Insert("facts", ("name",), replaces=True)
_LATEST_WRITES = """
    SELECT c.fingerprint, c.session, c.seq, c.started, c.outcome, c.duration_ms FROM call_records c JOIN (
        SELECT fingerprint, max(started) AS started FROM call_records WHERE fingerprint IN {0} GROUP BY fingerprint
    ) newest ON newest.fingerprint = c.fingerprint AND newest.started = c.started
"""
_CHAINS = """
    SELECT id, chain FROM sessions WHERE id IN {0} UNION ALL SELECT session, chain FROM remnants WHERE session IN {0}
"""
_BULKY_FROM = 4 << 20  # characters of one body; about what makes SQLite checkpoint its log
_SESSIONS_LOCK = "sessions"  # over the roll, and over which sessions are in which task


@dataclass(slots=True)
class Batch:
    """What one transaction writes. It stores only the redacted form of its entries."""

    sessions: dict[SessionEntry, Row] = field(default_factory=dict)
    entries: list[MessageEntry] = field(default_factory=list)
    sealed: "Sealed | None" = None  # the entries' rows, where the worker has made them
    calls: dict[CallEntry, Row] = field(default_factory=dict)
    claims: dict[CallEntry, Claim] = field(default_factory=dict)
    learned: list[Row] = field(default_factory=list)
    has_outlines: bool = False  # among the learned rows
    erases_copies: bool = False
    unpulled: Collection[Sharing] = ()  # it was redacted without asking the tape what is new for these
    is_large: bool = False
    finished: list[CallEntry] = field(default_factory=list)  # calls that have ended, each in only one batch

    @property
    def messages(self) -> list[tuple[MessageEntry, RedactedMessage]]:
        """The entries with their content, but for the replies to successful reads that the worker has redacted."""
        return [(entry, entry.redacted) for entry in self.entries if entry.redacted]


class _Settlement(NamedTuple):
    """What was decided about a write's claim."""

    changes: Row  # to the call's row
    earlier: Earlier | None


async def update_roll(tape: Tape, connection: "AsyncConnection", session_ids: list[str]) -> None:
    """Update the seal over the set of sessions. Call it with each one that is added to the tape or removed from it."""
    await _update_roll(driver_of(connection), tape.key, session_ids)


async def _update_roll(driver: Driver, key: Key, session_ids: list[str]) -> None:
    current = await driver.scalar("SELECT value FROM facts WHERE name = 'roll'")
    await driver.insert(_FACTS, [{"name": "roll", "value": seals.roll(key, current, session_ids)}])


async def find_earlier(driver: Driver, claims: Iterable[Claim]) -> dict[str, Earlier]:
    """Return, by fingerprint, the latest identical write that ran or may have run within each claim's window."""
    since = {claim.fingerprint: claim.since for claim in claims}
    if not since:
        return {}
    found = await driver.run(_LATEST_WRITES.format(marks(since)), *since)
    return {
        fingerprint: Earlier(session, seq, started, outcome, finished=duration_ms is not None)
        for fingerprint, session, seq, started, outcome, duration_ms in found
        if started >= since[fingerprint]
    }


class Writer:
    """Writes a recorder's batches, one at a time."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._key = tape.key
        self._unacknowledged: Batch | None = None

    async def write(self, batch: Batch) -> None:
        """Write all of a batch or none of it. After a failure the entries are unchanged, and it can be tried again.

        Raises NewValues if it has to be redacted again first.
        """
        if self._unacknowledged:
            await self._recover(self._unacknowledged, batch)
        for session, row in batch.sessions.items():
            row.update(calls=session.stored_calls, messages=session.stored_messages, chain=session.chain)
            joining.add_keys(self._key, session, row)
        messages, bodies = self._message_rows(batch)
        slow = batch.is_large
        bulky = slow and any(len(row["text"]) > _BULKY_FROM for row in bodies)
        async with self._tape.transaction(_locks(batch), timeout=0, slow=slow, bulky=bulky) as driver:
            await self._check_continuity(driver, batch)
            if batch.unpulled and not await learned.skip_to_end(driver, batch.unpulled):
                raise NewValues
            await joining.assign_tasks(driver, batch.sessions)
            written = await self._write_task_changes(driver, batch)
            settlements = await self._settle_claims(driver, batch)
            new_calls, changed_calls = self._call_rows(batch, settlements)
            sessions = [rows.sealed_session_row(self._key, row) for row in batch.sessions.values()]
            await driver.insert(_BODIES, bodies, slow=slow)
            await driver.insert(_MESSAGES, messages, slow=slow)
            await driver.insert(_CALLS, new_calls, slow=slow)
            await driver.replace(_CALLS, changed_calls, slow=slow)
            await driver.replace(_SESSIONS, sessions)
            new_ids = [session.id for session in batch.sessions if not session.stored]
            if new_ids:
                await _update_roll(driver, self._key, new_ids)
            if batch.erases_copies:
                await learned.erase_copies(driver)
            await learned.store(driver, batch.learned, has_outlines=batch.has_outlines, slow=slow)
            self._unacknowledged = batch
        self._unacknowledged = None
        _mark_stored(batch)
        for session, (fact_count, place_count) in written.items():
            del session.task_facts[:fact_count], session.released_places[:place_count]
        for call, settlement in settlements.items():
            _apply(call, settlement)

    async def _recover(self, unacknowledged: Batch, batch: Batch) -> None:
        """A commit can succeed and its connection still fail. Leave out of `batch` what was stored in that way."""
        if await self._was_committed(unacknowledged):
            _mark_stored(unacknowledged)
            stored = set(unacknowledged.entries)
            batch.entries = [entry for entry in batch.entries if entry not in stored]
            if batch is unacknowledged:
                batch.sealed = None
        self._unacknowledged = None

    async def _was_committed(self, batch: Batch) -> bool:
        expected = {(row["id"], row["chain"], row["calls"]) for row in batch.sessions.values()}
        ids = [session.id for session in batch.sessions]
        if not ids:
            return False
        query = f"SELECT id, chain, calls FROM sessions WHERE id IN {marks(ids)}"
        # The whole tape is locked, in case the commit is still under way.
        async with self._tape.transaction(timeout=0) as driver:
            return set(map(tuple, await driver.run(query, *ids))) == expected

    async def _check_continuity(self, driver: Driver, batch: Batch) -> None:
        """Refuse a database that was emptied or restored: an open session is not where this proxy left it."""
        expected = {
            (session.id, session.chain) for session in batch.sessions if session.stored and session.ended is None
        }
        if expected:
            ids = [id_ for id_, _ in expected]
            found = await driver.run(_CHAINS.format(marks(ids)), *ids, *ids)
            if not expected <= set(map(tuple, found)):
                self._tape.check_in_place(has_lost_records=True)

    async def _write_task_changes(self, driver: Driver, batch: Batch) -> dict[SessionEntry, tuple[int, int]]:
        """Return how many facts and released places of each session were written. More may be queued meanwhile."""
        written = {}
        for session, row in batch.sessions.items():
            if session.task_facts or session.released_places:
                facts, places = list(session.task_facts), list(session.released_places)
                await task_state.add_facts(driver, self._key, row["task"], facts)
                await task_state.release_places(driver, places)
                written[session] = len(facts), len(places)
        return written

    async def _settle_claims(self, driver: Driver, batch: Batch) -> dict[CallEntry, _Settlement]:
        """Decide which writes may be sent. Of two that race, the first in the batch is the earlier."""
        if not batch.claims:
            return {}
        latest = await find_earlier(driver, batch.claims.values())
        settlements = {}
        for call, claim in batch.claims.items():
            earlier = latest.get(claim.fingerprint)
            changes: Row = {"sent": False, "fingerprint": None}
            if _may_be_sent(claim, earlier):
                changes = {"sent": True, "fingerprint": claim.fingerprint}
                latest[claim.fingerprint] = Earlier(call.session.id, call.seq, call.started, "uncertain", False)
            if earlier:
                details = batch.calls[call]["details"] or {}
                marked = list(dict.fromkeys([*details.get("marks", ()), "repeat"]))
                changes["details"] = {**details, "marks": marked, "repeats": earlier.reference}
            settlements[call] = _Settlement(changes, earlier)
        return settlements

    def _message_rows(self, batch: Batch) -> tuple[list[Row], list[Row]]:
        """Return the chained rows of the messages and those of their long bodies, and update their sessions' rows."""
        if batch.sealed:
            for entry, row in zip(batch.entries, batch.sealed.messages, strict=True):
                session = batch.sessions[entry.session]
                session["chain"] = row["chain"]
                session["messages"] += 1
            return batch.sealed.messages, batch.sealed.bodies
        messages, shared = [], SharedBodies(self._key)
        for entry in batch.entries:
            assert entry.redacted
            row, session = rows.entry_row(entry, entry.redacted, shared), batch.sessions[entry.session]
            row["chain"] = session["chain"] = seals.link(self._key, session["chain"], row)
            session["messages"] += 1
            messages.append(row)
        return messages, shared.rows()

    def _call_rows(self, batch: Batch, settlements: dict[CallEntry, _Settlement]) -> tuple[list[Row], list[Row]]:
        """Return the sealed rows of the new calls and of the others. The new ones are counted in their sessions."""
        new, changed = [], []
        for call, row in batch.calls.items():
            if call in settlements:
                row = {**row, **settlements[call].changes}
            sealed = rows.sealed_call_row(self._key, row)
            if call.stored:
                changed.append(sealed)
            else:
                new.append(sealed)
                batch.sessions[call.session]["calls"] += 1
        return new, changed


def _locks(batch: Batch) -> set[str]:
    """Return what no other proxy may change until the batch is committed.

    A session's rows and seals need no lock, since only its own proxy adds to them.
    """
    locks = {claim.fingerprint for claim in batch.claims.values()}
    for session, row in batch.sessions.items():
        if not session.stored or row["task"] is None:
            locks.add(_SESSIONS_LOCK)
        if session.task and (session.task_facts or session.released_places):
            locks.add(task_state.lock_of(session.task))
    return locks


def _may_be_sent(claim: Claim, earlier: Earlier | None) -> bool:
    if earlier is None or not claim.exclusive:
        return True
    return claim.accepted is not None and claim.accepted.reference == earlier.reference


def _apply(call: CallEntry, settlement: _Settlement) -> None:
    if call.duration_ms is not None:  # it was given up meanwhile, and its next row says so
        return
    call.earlier = settlement.earlier
    call.fingerprint = settlement.changes["fingerprint"]
    call.sent = settlement.changes["sent"]
    if settlement.earlier:
        call.mark("repeat")


def _mark_stored(batch: Batch) -> None:
    for session, row in batch.sessions.items():
        session.stored = True
        session.task = row["task"]
        session.stored_keys = row["task_key"], row["conversation"]
        session.chain = row["chain"]
        session.stored_calls = row["calls"]
        session.stored_messages = row["messages"]
    for call in batch.calls:
        call.stored = True
