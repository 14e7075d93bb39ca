"""What only the console asks of a tape: a page of each list, and whether anything has changed."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import Column, ColumnElement, Row, Select, exists, false, func, or_, select, tuple_

from calltape.reports.calls import state_of
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord, MessageRecord, Recording, SessionRecord
from calltape_proxy.model.tasks import TaskRecord, summarize
from calltape_proxy.tape import contents, presence, reader, schema
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.index import storage
from calltape_proxy.tape.schema import call_records, messages, reports, sessions
from calltape_proxy.values import pointer

PAGE = 100
STRIP = 24  # how many of a session's latest outcomes the list shows
_PREVIEW = 2000  # characters of a request
_ENDING = 30  # messages at the end of a session that are searched for notes
_ARGUMENTS = re.compile(r'"arguments":\{?')
_ENVELOPE = re.compile(r'^\{(?:"(?:jsonrpc|id|method)":[^,]*,)*"(?:params|result)":')

T = TypeVar("T")
_calls = call_records.c
_messages = messages.c
_sessions = sessions.c
_body = reader.whole_body(messages)


class Cursor(NamedTuple):
    """A place in a list that is ordered by time. The id tells apart rows that have the same time."""

    at: float
    id: str

    def __str__(self) -> str:
        return f"{self.at!r}_{self.id}"


@dataclass
class Page(Generic[T]):
    """One page of a list."""

    rows: list[T]
    before: str | int | None = None  # where the next page starts, if there is one


async def _all(tape: Tape, query: Select[Any]) -> Sequence[Row[Any]]:
    async with tape.connect() as connection:
        return (await connection.execute(query)).all()


def _newest_first(query: Select[Any], at: Column[Any], row_id: Column[Any], before: Cursor | None) -> Select[Any]:
    query = query.order_by(at.desc(), row_id.desc())
    if before:
        query = query.where(at <= before.at, or_(at < before.at, row_id < before.id))
    return query


async def sessions_by_id(tape: Tape, ids: Collection[str]) -> dict[str, SessionRecord]:
    """Return those of the sessions that exist, by id."""
    rows = await _all(tape, select(sessions).where(_sessions.id.in_(ids)))
    return {row.id: reader.session_record(row._asdict()) for row in rows}


async def session_counts(tape: Tape) -> dict[str, int]:
    """Return the number of sessions of each origin that has any."""
    query = select(_sessions.origin, func.count().label("total")).group_by(_sessions.origin).order_by(_sessions.origin)
    async with tape.connect() as connection:
        return {row.origin: row.total for row in await connection.execute(query)}


async def session_page(
    tape: Tape,
    before: Cursor | None = None,
    *,
    search: str | None = None,
    origin: str | None = None,
    label: str | None = None,
) -> Page[SessionRecord]:
    """Return a page of sessions, newest first."""
    query = _newest_first(select(sessions), _sessions.started, _sessions.id, before)
    if label:
        query = query.where(_sessions.label == label)
    if origin:
        query = query.where(_sessions.origin == origin)
    rows = await _all(tape, query.where(*_session_search(search)).limit(PAGE + 1))
    records = [reader.session_record(row._asdict()) for row in rows[:PAGE]]
    if len(rows) > PAGE:
        return Page(records, str(Cursor(records[-1].started, records[-1].id)))
    return Page(records)


def _session_search(search: str | None) -> list[ColumnElement[bool]]:
    searched = (_sessions.label, _sessions.service, _sessions.client, _sessions.id, _sessions.task)
    return [or_(*(_contains(column, word) for column in searched)) for word in (search or "").split()[:10]]


def _contains(column: Column[str], word: str) -> ColumnElement[bool]:
    """Neither database can be relied on for the letter case of anything but ASCII."""
    if word.isascii():
        return column.icontains(word, autoescape=True)
    spellings = ({letter, letter.lower(), letter.upper(), letter.casefold()} for letter in word)
    return column.regexp_match("".join(f"(?:{'|'.join(map(re.escape, sorted(each)))})" for each in spellings))


async def task_page(tape: Tape, before: Cursor | None = None, size: int = PAGE) -> Page[TaskRecord]:
    """Return a page of the tasks of live and imported traffic, newest first."""
    other = sessions.alias("other").c
    is_earlier = tuple_(other.started, other.id) < tuple_(_sessions.started, _sessions.id)
    is_first = ~exists().where(other.task == _sessions.task, is_earlier)
    query = select(_sessions.id, _sessions.task, _sessions.started)
    query = query.where(is_first, _sessions.origin.in_(["live", "import"]))
    rows = await _all(tape, _newest_first(query, _sessions.started, _sessions.id, before).limit(size + 1))
    ids = [row.task or row.id for row in rows[:size]]
    members = await sessions_of_tasks(tape, ids)
    listed = [summarize(id_, members[id_]) for id_ in ids if id_ in members]
    if len(rows) > size:
        return Page(listed, str(Cursor(rows[size - 1].started, rows[size - 1].id)))
    return Page(listed)


async def sessions_of_tasks(tape: Tape, ids: Collection[str]) -> dict[str, list[SessionRecord]]:
    """Return the sessions of those of the tasks that exist, oldest first."""
    query = select(sessions).where(_sessions.task.in_(ids) | _sessions.id.in_(ids))
    found = defaultdict(list)
    for row in sorted(await _all(tape, query), key=lambda row: row.started):
        session = reader.session_record(row._asdict())
        if session.task_id in ids:
            found[session.task_id].append(session)
    return dict(found)


async def strips(tape: Tape, listed: Sequence[SessionRecord]) -> dict[str, list[str]]:
    """Return the states of each session's latest calls, oldest first."""
    by_id = {session.id: session for session in listed}
    source = sessions.join(call_records, (_calls.session == _sessions.id) & (_calls.seq > _sessions.calls - STRIP))
    query = select(_calls.session, _calls.seq, _calls.outcome, _calls.duration_ms, _calls.started).select_from(source)
    waiting = await waiting_calls(tape)
    found = defaultdict(list)
    for row in sorted(await _all(tape, query.where(_sessions.id.in_(by_id)))):
        if row.outcome == "held" and (row.session, row.seq) not in waiting:
            found[row.session].append("expired")
        else:
            found[row.session].append(state_of(row._asdict(), by_id[row.session]))
    return found


async def waiting_calls(tape: Tape) -> set[tuple[str, int]]:
    """Return the session and the number of each call that is held by a proxy that is still there."""
    held = schema.holds.c
    async with tape.connect() as connection:
        query = select(held.session, held.seq).where(held.id.not_in(await presence.abandoned(connection)))
        return {(row.session, row.seq) for row in await connection.execute(query)}


async def notes(tape: Tape, listed: Sequence[SessionRecord]) -> dict[str, list[str]]:
    """Return what the proxy noted near the end of each session, such as that its service could not be reached."""
    # The bounds are given as values: PostgreSQL reads a whole long session if it must take them from a join.
    ends = [(_messages.session == session.id) & (_messages.n > session.messages - _ENDING) for session in listed]
    query = select(_messages.session, _messages.n, _messages.body).where(_messages.kind.in_(["note", "gap"]))
    found: dict[str, list[str]] = defaultdict(list)
    for row in sorted(await _all(tape, query.where(or_(false(), *ends)))):
        note = str(reader.parse(row.body))
        if note not in found[row.session]:
            found[row.session].append(note)
    return dict(found)


async def previews(tape: Tape, calls: Sequence[CallRecord]) -> dict[int, Json]:
    """Return each call's arguments by position, or the start of their text if they are long. No result is read."""
    source = call_records.join(messages, (_messages.session == _calls.session) & (_messages.n == _calls.request))
    query = select(_calls.id, func.substr(_body, 1, _PREVIEW).label("start")).select_from(source)
    rows = await _all(tape, query.where(_calls.id.in_([call.position for call in calls])))
    return {row.id: _arguments_in(row.start) for row in rows}


def _arguments_in(start: str) -> Json:
    request = reader.parse(start)
    if request is start:  # it was cut off, so it is not JSON
        return _ARGUMENTS.split(start, 1)[-1]
    arguments = pointer.get(request, "/params/arguments")
    return None if arguments is pointer.MISSING else arguments


async def message_page(tape: Tape, session: str, before: int | None) -> Page[dict[str, Json]]:
    """Return a page of messages, oldest first, each with only the start of what is inside its JSON-RPC envelope."""
    plain = (messages.c[name] for name in ("n", "at", "direction", "kind", "method"))
    query = select(*plain, func.substr(_body, 1, 200).label("start")).where(_messages.session == session)
    if before is not None:
        query = query.where(_messages.n < before)
    rows = await _all(tape, query.order_by(_messages.n.desc()).limit(PAGE + 1))
    listed = [{**row._asdict(), "start": _ENVELOPE.sub("", row.start)} for row in rows[:PAGE]]
    return Page(listed[::-1], rows[PAGE - 1].n if len(rows) > PAGE else None)


async def message(tape: Tape, session: str, n: int) -> MessageRecord | None:
    """Return one message of a session, or None if there is no such message."""
    its_call = (_calls.session == _messages.session) & (_calls.seq == _messages.call) & (_calls.request == n)
    query = select(messages, _body.label("whole"), _calls.sent).outerjoin(call_records, its_call)
    rows = await _all(tape, query.where(_messages.session == session, _messages.n == n))
    if not rows:
        return None
    fields = rows[0]._asdict()
    if rows[0].sent is False:  # a request is stored before the gate has decided on it
        fields["delivery"] = "stopped"
    return reader.message_record(fields, rows[0].whole)


async def literal(tape: Tape, session: str, n: int) -> list[str]:
    """Return the placeholders that the agent saw as such in a message. Its body is not read."""
    rows = await _all(tape, select(_messages.notes).where(_messages.session == session, _messages.n == n))
    found = pointer.get(reader.parse(rows[0].notes), "/literal") if rows else None
    return found if isinstance(found, list) else []


async def tail(tape: Tape, session: SessionRecord, limit: int) -> Recording:
    """Return the session's last `limit` messages, and the calls that began in them."""
    skipped = max(session.messages - limit, 0)
    query = select(messages, _body.label("whole")).where(_messages.session == session.id, _messages.n > skipped)
    rows = await _all(tape, query.order_by(_messages.n).limit(limit))
    query = select(call_records).where(_calls.session == session.id, _calls.request > skipped)
    calls = await _all(tape, query.where(_calls.seq > session.calls - limit).order_by(_calls.seq).limit(limit))
    stored = [reader.message_record(row._asdict(), row.whole) for row in rows]
    waiting = await waiting_calls(tape) if any(row.outcome == "held" for row in calls) else set()
    records = [reader.call_record({**row._asdict(), "waiting": (row.session, row.seq) in waiting}) for row in calls]
    return contents.assemble(session, records, stored)


async def report_page(tape: Tape, before: Cursor | None, kind: str | None = None) -> Page[dict[str, Json]]:
    """Return a page of saved reports without their bodies, newest first."""
    query = select(reports.c.id, reports.c.kind, reports.c.at, reports.c.summary)
    if kind:
        query = query.where(reports.c.kind == kind)
    rows = await _all(tape, _newest_first(query, reports.c.at, reports.c.id, before).limit(PAGE + 1))
    listed = [{**row._asdict(), "summary": reader.parse(row.summary)} for row in rows[:PAGE]]
    if len(rows) > PAGE:
        last = rows[PAGE - 1]
        return Page(listed, str(Cursor(last.at, last.id)))
    return Page(listed)


async def pulse(tape: Tape) -> dict[str, Json]:
    """Return a stamp that changes whenever a page should, and the held calls. This needs no key."""
    held = schema.holds.c
    source = schema.holds.outerjoin(sessions, _sessions.id == held.session).outerjoin(
        call_records, (_calls.session == held.session) & (_calls.seq == held.seq)
    )
    query = select(held.id, _sessions.service, _calls.name).select_from(source).order_by(held.id)
    async with tape.connect() as connection:
        abandoned = await presence.abandoned(connection)
        generation = await storage.generation(connection)
    waiting = await _all(tape, query.where(held.id.not_in(abandoned), held.answer.is_(None)))
    watched: list[Select[Any]] = [
        select(_calls.id, _calls.outcome, _calls.reply).order_by(_calls.id.desc()).limit(2 * PAGE),
        select(_sessions.id, _sessions.messages, _sessions.ended).order_by(_sessions.started.desc()).limit(PAGE),
        select(reports.c.id).order_by(reports.c.at.desc()).limit(1),
        select(schema.grants.c.id).order_by(schema.grants.c.id),
        select(func.max(schema.upkeep.c.id)),
    ]
    state = repr([waiting, *[await _all(tape, query) for query in watched]])
    return {
        "stamp": hashlib.sha256(state.encode()).hexdigest()[:16],
        "generation": generation,  # changes with each scrub and prune
        "holds": [{"id": row.id, "tool": "/".join(filter(None, (row.service, row.name)))} for row in waiting],
    }
