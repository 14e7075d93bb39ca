"""Writes one batch of redacted rows in one transaction, and seals them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Executable, Insert, Table, bindparam, func, select, union_all
from sqlalchemy.ext.asyncio import AsyncConnection

from calltape_proxy.tape import joining, learned, rows, schema, seals, task_state
from calltape_proxy.tape.bulk import BulkInsert
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.entries import CallEntry, Claim, Earlier, MessageEntry, RedactedMessage, SessionEntry
from calltape_proxy.tape.rows import Row, SharedBodies


def _latest_writes_query() -> Executable:
    calls, candidates = schema.call_records.c, schema.call_records.alias("same").c
    newest = (
        select(candidates.fingerprint, func.max(candidates.started).label("at"))
        .where(candidates.fingerprint.in_(bindparam("fingerprints", expanding=True)))
        .group_by(candidates.fingerprint)
        .subquery()
    )
    is_finished = calls.duration_ms.is_not(None)
    query = select(calls.fingerprint, calls.session, calls.seq, calls.started, calls.outcome, is_finished)
    return query.join(newest, (newest.c.fingerprint == calls.fingerprint) & (newest.c.at == calls.started))


_LATEST_WRITES = _latest_writes_query()
_IDS: BindParameter[Any] = bindparam("ids", expanding=True)
_CHAINS = union_all(
    select(schema.sessions.c.id, schema.sessions.c.chain).where(schema.sessions.c.id.in_(_IDS)),
    select(schema.remnants.c.session, schema.remnants.c.chain).where(schema.remnants.c.session.in_(_IDS)),
)


@dataclass(slots=True)
class Batch:
    """What one transaction writes. All of its content is redacted."""

    sessions: dict[SessionEntry, Row] = field(default_factory=dict)
    messages: list[tuple[MessageEntry, RedactedMessage]] = field(default_factory=list)
    calls: dict[CallEntry, Row] = field(default_factory=dict)
    claims: dict[CallEntry, Claim] = field(default_factory=dict)
    learned: list[Row] = field(default_factory=list)
    erases_copies: bool = False
    finished: list[CallEntry] = field(default_factory=list)  # calls that have ended, each in only one batch


class _Settlement(NamedTuple):
    """What was decided about a write's claim."""

    changes: Row  # to the call's row
    earlier: Earlier | None


async def update_roll(tape: Tape, connection: AsyncConnection, session_ids: list[str]) -> None:
    """Update the seal over the set of sessions. Call it with each one that is added to the tape or removed from it."""
    current = await connection.scalar(select(schema.facts.c.value).where(schema.facts.c.name == "roll"))
    value = seals.roll(tape.key, current, session_ids)
    insert = tape.insert(schema.facts).values(name="roll", value=value)
    await connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"value": value}))


async def find_earlier(connection: AsyncConnection, claims: Iterable[Claim]) -> dict[str, Earlier]:
    """Return, by fingerprint, the latest identical write that ran or may have run within each claim's window."""
    since = {claim.fingerprint: claim.since for claim in claims}
    found = await connection.execute(_LATEST_WRITES, {"fingerprints": list(since)})
    return {row.fingerprint: Earlier(*row[1:]) for row in found if row.started >= since[row.fingerprint]}


class Writer:
    """Writes a recorder's batches, one at a time."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._key = tape.key
        self._inserts: list[BulkInsert] = []
        self._unacknowledged: Batch | None = None

    async def write(self, batch: Batch) -> None:
        """Write all of a batch or none of it. After a failure the entries are unchanged, and it can be tried again."""
        if self._unacknowledged:
            await self._recover(self._unacknowledged, batch)
        for session, row in batch.sessions.items():
            row.update(calls=session.stored_calls, messages=session.stored_messages, chain=session.chain)
        shared = SharedBodies(self._key)
        messages = [
            self._chained_row(entry, content, batch.sessions[entry.session], shared)
            for entry, content in batch.messages
        ]
        async with self._tape.write(timeout=0) as connection:
            await self._check_continuity(connection, batch)
            await joining.assign_tasks(connection, self._key, batch.sessions)
            written = await self._write_task_changes(connection, batch)
            settlements = await self._settle_claims(connection, batch)
            calls = self._call_rows(batch, settlements)
            sessions = [rows.sealed_session_row(self._key, row) for row in batch.sessions.values()]
            await self._insert(connection, shared.rows(), messages, calls, sessions)
            await learned.store(connection, batch.learned, erase=batch.erases_copies)
            new_ids = [session.id for session in batch.sessions if not session.stored]
            if new_ids:
                await update_roll(self._tape, connection, new_ids)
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
            stored = {entry for entry, _ in unacknowledged.messages}
            batch.messages = [(entry, content) for entry, content in batch.messages if entry not in stored]
        self._unacknowledged = None

    async def _was_committed(self, batch: Batch) -> bool:
        columns = schema.sessions.c
        expected = {(row["id"], row["chain"], row["calls"]) for row in batch.sessions.values()}
        ids = [session.id for session in batch.sessions]
        query = select(columns.id, columns.chain, columns.calls).where(columns.id.in_(ids))
        async with self._tape.write(timeout=0) as connection:  # the lock, in case the commit is still under way
            return set(map(tuple, await connection.execute(query))) == expected

    async def _check_continuity(self, connection: AsyncConnection, batch: Batch) -> None:
        """Refuse a database that was emptied or restored: an open session is not where this proxy left it."""
        expected = {
            (session.id, session.chain) for session in batch.sessions if session.stored and session.ended is None
        }
        if expected:
            found = await connection.execute(_CHAINS, {"ids": [id_ for id_, _ in expected]})
            self._tape.check_in_place(has_lost_records=not expected <= set(map(tuple, found)))

    async def _write_task_changes(
        self, connection: AsyncConnection, batch: Batch
    ) -> dict[SessionEntry, tuple[int, int]]:
        """Return how many facts and released places of each session were written. More may be queued meanwhile."""
        written = {}
        for session, row in batch.sessions.items():
            if session.task_facts or session.released_places:
                facts, places = list(session.task_facts), list(session.released_places)
                await task_state.add_facts(connection, self._key, row["task"], facts)
                await task_state.release_places(connection, places)
                written[session] = len(facts), len(places)
        return written

    async def _settle_claims(self, connection: AsyncConnection, batch: Batch) -> dict[CallEntry, _Settlement]:
        """Decide which writes may be sent. Of two that race, the first in the batch is the earlier."""
        if not batch.claims:
            return {}
        latest = await find_earlier(connection, batch.claims.values())
        settlements = {}
        for call, claim in batch.claims.items():
            earlier = latest.get(claim.fingerprint)
            changes: Row = {"sent": False, "fingerprint": None}
            if _may_be_sent(claim, earlier):
                changes = {"sent": True, "fingerprint": claim.fingerprint}
                latest[claim.fingerprint] = Earlier(call.session.id, call.seq, call.started, "uncertain", False)
            if earlier:
                details = batch.calls[call]["details"] or {}
                marks = list(dict.fromkeys([*details.get("marks", ()), "repeat"]))
                changes["details"] = {**details, "marks": marks, "repeats": earlier.reference}
            settlements[call] = _Settlement(changes, earlier)
        return settlements

    def _chained_row(self, entry: MessageEntry, content: RedactedMessage, session: Row, shared: SharedBodies) -> Row:
        """Return a message's row, and make it the last link in the chain of the session's row."""
        method, body, service_body, head, layout = content
        flags = (*entry.flags, "withheld") if body.withheld else entry.flags
        literal = body.literal
        if head and head.literal:
            literal = tuple(dict.fromkeys((*literal, *head.literal)))
        row = rows.message_row(
            session["id"],
            entry,
            shared,
            method=method,
            call=entry.call.seq if entry.call else None,
            body=body.text,
            service_body=service_body.text if service_body else None,
            head=head.text if head else None,
            literal=literal,
            flags=flags,
            layout=layout,
        )
        row["chain"] = session["chain"] = seals.link(self._key, session["chain"], row)
        session["messages"] += 1
        return row

    def _call_rows(self, batch: Batch, settlements: dict[CallEntry, _Settlement]) -> list[Row]:
        """Return the sealed rows of the batch's calls, and count the new ones in their sessions' rows."""
        sealed = []
        for call, row in batch.calls.items():
            if call in settlements:
                row = {**row, **settlements[call].changes}
            if not call.stored:
                batch.sessions[call.session]["calls"] += 1
            sealed.append(rows.sealed_call_row(self._key, row))
        return sealed

    async def _insert(
        self, connection: AsyncConnection, bodies: list[Row], messages: list[Row], calls: list[Row], sessions: list[Row]
    ) -> None:
        if not self._inserts:
            statements = (
                self._tape.insert(schema.bodies).on_conflict_do_nothing(),
                schema.messages.insert(),
                self._upsert(schema.call_records, "session", "seq"),
                self._upsert(schema.sessions, "id"),
            )
            self._inserts = [BulkInsert(statement, connection.dialect) for statement in statements]
        driver = (await connection.get_raw_connection()).driver_connection
        for insert, table_rows in zip(self._inserts, (bodies, messages, calls, sessions), strict=True):
            await insert.run(driver, table_rows)

    def _upsert(self, table: Table, *keys: str) -> Insert:
        insert = self._tape.insert(table)
        updated = [column.name for column in table.c if column.name not in (*keys, "id")]
        return insert.on_conflict_do_update(index_elements=keys, set_={name: insert.excluded[name] for name in updated})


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
