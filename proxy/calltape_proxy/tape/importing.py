"""Adds an exported session or task to the tape, redacted with today's configuration and sealed with its key."""

import time

import msgspec
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from calltape_proxy.model.records import CallRecord
from calltape_proxy.model.tasks import new_task_id
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import rows, schema, seals, upkeep
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.reredact import RecordRedactor
from calltape_proxy.tape.scratch import batches
from calltape_proxy.tape.spool import AnyRecording, Spool, SpooledTask, spooled
from calltape_proxy.tape.tasks import is_in_task
from calltape_proxy.tape.writer import update_roll

_IDS_AT_ONCE = 2000


async def add(tape: Tape, recording: AnyRecording, redactor: Redactor) -> tuple[str, bool]:
    """Import a recording. Return its id on this tape, and whether it is new there. It keeps its id if that is free."""
    record_redactor = RecordRedactor(redactor)
    recording = spooled(recording)
    record_redactor.rewrite([recording])
    record_redactor.check(recording)
    session, message_count = recording.session, len(recording.messages)
    fallback_id = tape.key.digest("import", f"{session.id} {session.started} {message_count}")[:12]
    async with tape.write() as connection:
        query = select(schema.sessions).where(schema.sessions.c.id.in_([session.id, fallback_id]))
        existing = (await connection.execute(query)).all()
        for row in existing:
            if row.started == session.started and row.messages >= message_count:
                return row.id, False
        pruned = await connection.scalar(select(schema.remnants).where(schema.remnants.c.session == session.id))
        session_id = session.id
        if existing or pruned or record_redactor.text(session.id) != session.id:
            session_id = fallback_id
        await _insert(tape, connection, session_id, recording)
        await update_roll(tape, connection, [session_id])
        await upkeep.log(tape, connection, "import", {"sessions": [session_id]})
    return session_id, True


async def add_task(tape: Tape, task: SpooledTask, redactor: Redactor) -> tuple[str, bool]:
    """Import all of a task or none of it, and return what `add` does. It never joins a task that is on the tape."""
    record_redactor = RecordRedactor(redactor)
    recordings = task.recordings
    record_redactor.rewrite(recordings)
    for recording in recordings:
        record_redactor.check(recording)
    own_ids = [task.id, *(recording.session.id for recording in recordings)]
    extent = f"{recordings[0].session.started} {[len(recording.messages) for recording in recordings]}"
    fallback_ids = [tape.key.digest("import", f"{task.id} {id_} {extent}")[:12] for id_ in own_ids]
    is_clean = all(record_redactor.text(id_) == id_ for id_ in own_ids)
    async with tape.write() as connection:
        for ids in (own_ids, fallback_ids):
            if await _holds_all(connection, ids, recordings):
                return ids[0], False
        ids = own_ids
        if not is_clean or await _is_any_taken(connection, ids):
            ids = fallback_ids
        if await _is_any_taken(connection, ids):  # part of an earlier import was pruned
            ids = [new_task_id() for _ in ids]
        task_id, *session_ids = ids
        for session_id, recording in zip(session_ids, recordings, strict=True):
            await _insert(tape, connection, session_id, recording, task_id)
        await update_roll(tape, connection, session_ids)
        await upkeep.log(tape, connection, "import", {"sessions": session_ids})
    return task_id, True


async def _holds_all(connection: AsyncConnection, ids: list[str], recordings: list[Spool]) -> bool:
    """`ids` are those of the task and then of its sessions."""
    columns = schema.sessions.c
    query = select(columns.id, columns.started, columns.messages).where(is_in_task(ids[0]))
    stored = {row.id: row for row in await connection.execute(query)}
    for session_id, recording in zip(ids[1:], recordings, strict=True):
        row = stored.get(session_id)
        if row is None or row.started != recording.session.started or row.messages < len(recording.messages):
            return False
    return True


async def _is_any_taken(connection: AsyncConnection, ids: list[str]) -> bool:
    for column in (schema.sessions.c.id, schema.sessions.c.task, schema.remnants.c.session):
        for some in batches(ids, _IDS_AT_ONCE):
            if await connection.scalar(select(column).where(column.in_(some)).limit(1)):
                return True
    return False


async def _insert(
    tape: Tape, connection: AsyncConnection, session_id: str, recording: Spool, task_id: str | None = None
) -> None:
    key, session = tape.key, recording.session
    chain = ""
    for page in recording.messages.pages():
        shared = rows.SharedBodies(key)
        messages = [rows.record_row(session_id, message, shared) for message in page]
        for row in messages:
            chain = row["chain"] = seals.link(key, chain, row)
        if bodies := shared.rows():
            await connection.execute(tape.insert(schema.bodies).on_conflict_do_nothing(), bodies)
        await connection.execute(schema.messages.insert(), messages)
    for calls in recording.bare_calls.pages():
        await connection.execute(schema.call_records.insert(), [_call_row(key, session_id, call) for call in calls])
    session_row = {
        **msgspec.structs.asdict(session),
        "id": session_id,
        "task": task_id,
        "origin": "import",
        "started": float(session.started),
        "active": time.time(),  # its age for `prune` counts from now
        "ended": float(session.ended or session.active or session.started),  # no proxy here has it open
        "calls": len(recording.bare_calls),
        "messages": len(recording.messages),
        "chain": chain,
    }
    await connection.execute(schema.sessions.insert(), [rows.sealed_session_row(key, session_row)])


def _call_row(key: Key, session_id: str, call: CallRecord) -> rows.Row:
    row = rows.call_row(session_id, call, fingerprint=None)  # a write made elsewhere makes none here a duplicate
    row["name"] = rows.storable(call.name)
    return rows.sealed_call_row(key, row)
