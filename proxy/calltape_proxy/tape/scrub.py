"""Removes from the tape what today's configuration redacts, in short transactions beside running proxies.

A record is sealed again only if its old seal held. One that was tampered with is cleaned, and goes on failing.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Table, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from calltape_proxy.model import jsontext
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.recall import Recall
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import learned, reader, rows, schema, seals, space, stored, task_state, upkeep
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.driver import driver_of
from calltape_proxy.tape.index.storage import forget_everything
from calltape_proxy.tape.prune import is_open
from calltape_proxy.tape.reredact import RecordRedactor
from calltape_proxy.tape.seals import Row
from calltape_proxy.tape.sharing import COPY_LIFETIME


class Scrubbed(Struct):
    """What a scrub changed, or would change."""

    records: int = 0
    sessions: list[str] = []
    altered: int = 0  # of those records, how many did not match their seals
    open: list[str] = []  # sessions whose proxies may go on recording with an older configuration
    erased: bool = True  # false if a reader kept the old pages in the write-ahead log


class _RecordId(NamedTuple):
    table: str
    session: str | None
    id: object


async def scrub(tape: Tape, redactor: Redactor, *, dry_run: bool = False) -> Scrubbed:
    """Redact every record again, erase the old content from the disk, and return what changed."""
    await tape.check_key()
    record_redactor = RecordRedactor(redactor)
    scrubber = _Scrubber(tape, record_redactor, await learned.teach(tape, redactor), dry_run)
    generation = record_redactor.generation
    await scrubber.run()
    if record_redactor.generation != generation:
        await scrubber.run()
    now = time.time()
    result = Scrubbed(
        records=len(scrubber.changed),
        sessions=sorted({record.session for record in scrubber.changed if record.session}),
        altered=len(scrubber.altered),
        open=[
            session.id for session in await reader.list_sessions(tape) if is_open(session.ended, session.active, now)
        ],
    )
    if dry_run or tape.absent:
        return result
    if result.records:
        async with tape.write() as connection:
            detail = {"records": result.records, "altered": result.altered, "sessions": result.sessions}
            await upkeep.log(tape, connection, "scrub", detail)
    async with tape.write() as connection:
        await learned.erase_copies(driver_of(connection), older_than=COPY_LIFETIME if result.open else 0)
        await forget_everything(tape, connection)
    # Also when nothing changed, which finishes a scrub that was interrupted.
    await space.drop_unused_bodies(tape)
    result.erased = await space.rewrite(tape)
    return result


class _Scrubber:
    def __init__(self, tape: Tape, redactor: RecordRedactor, recall: Recall, dry_run: bool) -> None:
        self._recall = recall
        self._tape = tape
        self._redactor = redactor
        self._dry_run = dry_run
        self.changed: set[_RecordId] = set()
        self.altered: set[_RecordId] = set()

    async def run(self) -> None:
        # No transaction spans the reading: it would keep the old pages alive, and the log growing.
        async with self._tape.connect() as connection:
            for session in (await connection.scalars(select(schema.messages.c.session).distinct())).all():
                start = await stored.start_of(connection, self._tape.key, session)
                async for page in stored.message_pages(connection, self._tape.key, session, start.chain):
                    await self._scrub_messages(page)
            await self._scrub_table(connection, schema.call_records, self._clean_call, seals.call)
            await self._scrub_table(connection, schema.sessions, self._clean_session, seals.session)
            await self._scrub_table(connection, schema.grants, self._clean_grant, seals.grant)
            await self._scrub_table(connection, schema.reports, self._clean_report, None)
            await self._scrub_terms(connection)

    async def _scrub_terms(self, reading: AsyncConnection) -> None:
        key = self._tape.key
        private = await task_state.private_facts(
            driver_of(reading), key, lambda value: self._redactor.value(value) is not value
        )
        for row in private:
            self._note(_RecordId(schema.task_state.name, None, row["id"]), is_intact=True)
        if private and not self._dry_run:
            async with self._tape.write() as connection:
                for row in private:
                    await task_state.blank_fact(driver_of(connection), key, row)

    async def _scrub_messages(self, page: list[stored.StoredMessage]) -> None:
        key, table = self._tape.key, schema.messages
        shared = rows.SharedBodies(key)
        edits = []
        for old, text, previous, problem in page:
            message = reader.message_record(old, text)
            self._recall.teach([message.body, message.service_body, message.head])
            clean = self._redactor.message(message)
            if clean is message:
                continue
            new = rows.record_row(old["session"], clean, shared)
            new["chain"] = old["chain"]
            if problem is None:
                new["chain"] = seals.amended(key, previous, new)
            self._note(_RecordId(table.name, old["session"], old["n"]), is_intact=problem is None)
            edits.append((old, new))
        if not edits or self._dry_run:
            return
        async with self._tape.write() as connection:
            bodies = shared.rows()
            if bodies:
                await connection.execute(self._tape.insert(schema.bodies).on_conflict_do_nothing(), bodies)
            for old, new in edits:
                is_unchanged = [table.c[name] == old[name] for name in ("session", "n", "chain")]
                await connection.execute(update(table).where(*is_unchanged).values(new))

    async def _scrub_table(
        self,
        reading: AsyncConnection,
        table: Table,
        clean: Callable[[Row], Row],
        seal: Callable[[Key, Row], str] | None,
    ) -> None:
        """`clean` returns new values for some of a row's columns."""
        key = self._tape.key
        async for page in stored.pages(reading, table, "id"):
            dirty = [row for row in page if not clean(row).items() <= row.items()]
            for row in dirty:
                session = row["id"] if table is schema.sessions else row.get("session")
                is_intact = seal is None or row["seal"] == seal(key, row)
                self._note(_RecordId(table.name, session, row["id"]), is_intact=is_intact)
            if not dirty or self._dry_run:
                continue
            async with self._tape.write() as connection:
                # Read again under the lock, since a proxy may have updated a row meanwhile.
                query = select(table).where(table.c.id.in_([row["id"] for row in dirty]))
                for old in (await connection.execute(query)).mappings().all():
                    new = dict(clean(old))
                    if seal and old["seal"] == seal(key, old):
                        new["seal"] = seal(key, {**old, **new})
                    await connection.execute(update(table).where(table.c.id == old["id"]).values(new))

    def _note(self, record: _RecordId, *, is_intact: bool) -> None:
        self.changed.add(record)
        if not is_intact:
            self.altered.add(record)

    def _clean_call(self, row: Row) -> Row:
        call = reader.call_record({**row, "waiting": False})
        clean = self._redactor.call(call)
        if clean is call:
            return {}
        return {"name": clean.name, "details": rows.json_column(rows.call_details(clean))}

    def _clean_session(self, row: Row) -> Row:
        clean = self._redactor.session(reader.session_record(row))
        return {name: getattr(clean, name) for name in ("label", "service", "client", "target", "identity")}

    def _clean_grant(self, row: Row) -> Row:
        return {name: self._redactor.text(row[name]) for name in ("service", "identity", "tool", "by") if row[name]}

    def _clean_report(self, row: Row) -> Row:
        changes = {}
        for column in ("summary", "body"):
            value = reader.parse(row[column])
            clean = self._redactor.value(value)
            if clean is not value:
                changes[column] = jsontext.dump_text(clean)
        return changes
