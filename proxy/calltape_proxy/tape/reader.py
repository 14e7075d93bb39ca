"""Reads sessions, calls and messages back from a tape."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Column, ColumnElement, FromClause, Select, exists, func, or_, select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection

from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import Approval, CallRecord, MessageRecord, Recording, SessionRecord
from calltape_proxy.protocols import tool_patterns
from calltape_proxy.tape import contents, presence
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.rows import storable
from calltape_proxy.tape.schema import bodies, call_records, holds, messages, sessions
from calltape_proxy.tape.scratch import Scratch, batches
from calltape_proxy.tape.seals import Row
from calltape_proxy.tape.spool import Spool, new_scratch

Condition = ColumnElement[bool]

PAGE = 500
_request = messages.alias("request")
_reply = messages.alias("reply")


@dataclass(frozen=True)
class Filter:
    """Selects calls, on a tape or in memory. A session is selected if it has such a call."""

    session: str | None = None
    service: str | None = None
    label: str | None = None
    origin: str | None = None
    tool: str | None = None  # a tool pattern
    outcome: str | None = None
    text: str | None = None  # in any letter case
    since: float | None = None
    until: float | None = None
    redacted_texts: tuple[str, ...] = ()  # what redaction may have made of `text`

    def select(self, recording: Recording) -> list[CallRecord]:
        """Return the selected calls of a recording, which may have come from a file."""
        return [call for call in recording.calls if self.passes(recording.session, call)]

    def passes(self, session: SessionRecord, call: CallRecord) -> bool:
        """Return whether a call of a session is selected."""
        if any(getattr(session, column) != value for column, value in self._session_values().items()):
            return False
        return self._matches(call, session.service)

    def session_conditions(self) -> list[Condition]:
        """Return the conditions on the `sessions` table, apart from times."""
        return [sessions.c[column] == value for column, value in self._session_values().items()]

    def time_conditions(self) -> list[Condition]:
        """Return the conditions on a session's times."""
        conditions = []
        if self.since is not None:
            conditions.append(sessions.c.active >= self.since)
        if self.until is not None:
            conditions.append(sessions.c.started < self.until)
        return conditions

    def call_conditions(self, is_waiting: Condition) -> list[Condition]:
        """Return the conditions on a call, apart from times. With `text`, the call's messages must be joined."""
        conditions = []
        if self.tool:
            conditions.append(_tool_condition(storable(self.tool)))
        if self.outcome:
            conditions.append(_outcome_condition(self.outcome, is_waiting))
        if self.text:
            columns = (call_records.c.name, whole_body(_request), whole_body(_reply))
            spellings = _spellings(self.text, *self.redacted_texts)
            conditions.append(or_(*(one.icontains(text, autoescape=True) for one in columns for text in spellings)))
        return conditions

    def _session_values(self) -> dict[str, str]:
        values = {"id": self.session, "service": self.service, "label": self.label, "origin": self.origin}
        return {column: storable(value) for column, value in values.items() if value is not None}

    def _matches(self, call: CallRecord, service: str) -> bool:
        if self.tool and not tool_patterns.names_tool(storable(self.tool), service, call.name):
            return False
        if self.outcome and call.outcome != self.outcome:
            return False
        if self.since is not None and call.started < self.since:
            return False
        if self.until is not None and call.started >= self.until:
            return False
        if self.text:
            content = jsontext.dump_text([call.name, call.arguments, call.result, call.error]).lower()
            return any(text.lower() in content for text in _spellings(self.text, *self.redacted_texts))
        return True


EVERYTHING = Filter()


def _spellings(*texts: str) -> set[str]:
    """Return each text as it is stored in a name, and as it is stored in a JSON string."""
    return {spelling for text in texts for spelling in (storable(text), jsontext.dump_text(text)[1:-1])}


def _tool_condition(text: str) -> Condition:
    pattern = tool_patterns.parse(text)
    if pattern.exact_name is not None:
        return call_records.c.name == pattern.exact_name
    # LIKE would ignore letter case on one database and not on the other.
    alternatives = []
    for service, name in pattern.regexes():
        condition = call_records.c.name.regexp_match(name)
        if service is not None:
            condition &= sessions.c.service.regexp_match(service)
        alternatives.append(condition)
    return or_(*alternatives)


def _outcome_condition(outcome: str, is_waiting: Condition) -> Condition:
    if outcome == "held":
        return is_waiting
    if outcome == "expired":
        return call_records.c.outcome.in_(["held", "expired"]) & ~is_waiting
    return call_records.c.outcome == outcome


def whole_body(table: FromClause) -> ColumnElement[str]:
    """Return the SQL for a message's body, including any shared part. `table` is `messages` or an alias of it."""
    rest = select(bodies.c.text).where(bodies.c.digest == table.c.shared).scalar_subquery()
    return table.c.body.concat(func.coalesce(rest, ""))


def _with_messages(calls: FromClause) -> FromClause:
    for table, number in ((_request, call_records.c.request), (_reply, call_records.c.reply)):
        calls = calls.outerjoin(table, (table.c.session == call_records.c.session) & (table.c.n == number))
    return calls


async def _is_waiting(connection: AsyncConnection) -> Condition:
    """Return the condition that a call is held, by a proxy that is still there."""
    calls = call_records.c
    is_live = holds.c.id.not_in(await presence.abandoned(connection))
    has_hold = exists().where(holds.c.session == calls.session, holds.c.seq == calls.seq, is_live)
    return (calls.outcome == "held") & has_hold.correlate(call_records)


async def list_sessions(tape: Tape, where: Filter = EVERYTHING, limit: int | None = None) -> list[SessionRecord]:
    """Return the selected sessions, newest first. To page, pass the last one's `started` as `until`."""
    query = select(sessions).where(*where.session_conditions(), *where.time_conditions())
    query = query.order_by(sessions.c.started.desc()).limit(limit)
    async with tape.connect() as connection:
        conditions = where.call_conditions(await _is_waiting(connection))
        if conditions:
            source = _with_messages(call_records) if where.text else call_records
            calls = select(call_records.c.id).select_from(source)
            calls = calls.where(call_records.c.session == sessions.c.id, *conditions)
            query = query.where(calls.correlate(sessions).exists())
        return [session_record(row) for row in (await connection.execute(query)).mappings()]


async def find_session(tape: Tape, reference: str) -> SessionRecord:
    """Return the session that an id, `last`, a label or a unique prefix of an id names. Raises SetupError."""
    reference = storable(reference)
    async with tape.connect() as connection:
        for query in _session_queries(reference):
            found = (await connection.execute(query)).mappings().all()
            if len(found) > 1:
                raise SetupError(f"More than one session's id starts with '{reference}'. Give more of it.")
            if found:
                return session_record(found[0])
    if reference == "last":
        raise SetupError(f"The tape {tape.location} holds no live session. Record one with `calltape proxy`.")
    raise SetupError(f"No session or file is named '{reference}' (tape {tape.location}). See `calltape sessions`.")


def _session_queries(reference: str) -> list[Select[Any]]:
    """Return the ways to read a reference, in order of preference."""
    newest = select(sessions).order_by(sessions.c.started.desc())
    if reference == "last":
        return [newest.where(sessions.c.origin == "live", sessions.c.protocol.in_(["mcp", "api"])).limit(1)]
    # A client's probe or reconnection leaves a session with no calls, which is never the one that a person means.
    calls_first = select(sessions).order_by((sessions.c.calls > 0).desc(), sessions.c.started.desc())
    labelled = calls_first.where(sessions.c.label == reference).limit(1)
    return [
        newest.where(sessions.c.id == reference),
        labelled.where(sessions.c.origin.in_(["live", "import"])),
        labelled,
        newest.where(sessions.c.id.startswith(reference.lower() or " ", autoescape=True)).limit(2),
    ]


async def list_calls(
    tape: Tape,
    where: Filter = EVERYTHING,
    *,
    after: int | None = None,
    before: int | None = None,
    positions: Sequence[int] | None = None,
    limit: int | None = None,
    content: bool = True,
) -> list[CallRecord]:
    """Return the selected calls, oldest first. `after`, `before` and `positions` refer to `CallRecord.position`.

    With a limit, these are the first calls after `after` if that is given, and otherwise the latest.
    Without `content`, arguments and results are not read.
    """
    calls = call_records.c
    source: FromClause = call_records.join(sessions, sessions.c.id == calls.session)
    if content or where.text:
        source = _with_messages(source)
    async with tape.connect() as connection:
        is_waiting = await _is_waiting(connection)
        query = _select_calls(is_waiting).select_from(source)
        query = query.where(*where.session_conditions(), *where.call_conditions(is_waiting))
        if content:
            query = query.add_columns(
                whole_body(_request).label("request_body"),
                _request.c.service_body.label("service_request_body"),
                whole_body(_reply).label("reply_body"),
                _reply.c.service_body.label("service_reply_body"),
            )
        if after is not None:
            query = query.where(calls.id > after)
        if before is not None:
            query = query.where(calls.id < before)
        if positions is not None:
            query = query.where(calls.id.in_(positions))
        if where.since is not None:
            query = query.where(calls.started >= where.since)
        if where.until is not None:
            query = query.where(calls.started < where.until)
        order = calls.seq if where.session and after is None and before is None else calls.id
        query = query.order_by(order.desc() if after is None else order).limit(limit)
        rows = (await connection.execute(query)).mappings().all()
    found = [_call_with_content(row) for row in rows]
    if after is None:
        found.reverse()
    return found


async def find_calls(tape: Tape, session: str, numbers: Sequence[int]) -> list[CallRecord]:
    """Return the calls of a session that have these numbers, with their content."""
    query = select(call_records.c.id).where(call_records.c.session == session, call_records.c.seq.in_(numbers))
    async with tape.connect() as connection:
        positions = (await connection.scalars(query)).all()
    return await list_calls(tape, positions=positions)


async def find_call(tape: Tape, session: str, seq: int) -> CallRecord | None:
    """Return one call of a session with its content, or None."""
    found = await find_calls(tape, session, [seq])
    return found[0] if found else None


async def load(tape: Tape, session_id: str) -> Recording:
    """Return a whole session as it was at one moment. Raises SetupError if it is not on the tape."""
    async with tape.read() as connection:
        session = (await connection.execute(select(sessions).where(sessions.c.id == session_id))).mappings().first()
        if session is None:
            raise _not_on_tape(tape, session_id)
        rows = _rows(connection, _select_messages(), messages.c.n, [session_id])
        stored = [message_record(row, row["whole"]) async for row in rows]
        rows = _rows(connection, _select_calls(await _is_waiting(connection)), call_records.c.seq, [session_id])
        calls = [call_record(row) async for row in rows]
    return contents.assemble(session_record(session), calls, stored)


class Extent(NamedTuple):
    """A session, and how many messages it has."""

    id: str
    messages: int


async def list_extents(tape: Tape, *conditions: Condition) -> list[Extent]:
    """Return the sessions that meet these conditions, oldest first."""
    query = select(sessions.c.id, sessions.c.messages).where(*conditions).order_by(sessions.c.started)
    async with tape.connect() as connection:
        return [Extent(*row) for row in await connection.execute(query)]


async def spool(tape: Tape, session_id: str) -> Spool:
    """Return what `load` does, without holding it in memory."""
    found = await _spool_group(tape, [session_id], new_scratch())
    if not found:
        raise _not_on_tape(tape, session_id)
    return found[0]


async def spools(tape: Tape, extents: Sequence[Extent], scratch: Scratch | None = None) -> AsyncIterator[Spool]:
    """Yield each of these sessions that is still on the tape. Small ones are read together.

    A caller that keeps them all gives one `scratch` for them to share.
    """
    for group in _groups(extents):
        for one in await _spool_group(tape, group, scratch or new_scratch()):
            yield one


async def spool_part(tape: Tape, session_id: str, first: int, last: int | None = None) -> Spool | None:
    """Return a session's messages from number `first` to `last`, with the calls that they are part of.

    Each of those calls has its request, even if that is an earlier message.
    """
    query = _select_messages()
    if last is not None:
        query = query.where(messages.c.n <= last)
    async with tape.read() as connection:
        session = (await connection.execute(select(sessions).where(sessions.c.id == session_id))).mappings().first()
        if session is None:
            return None
        part = Spool(session_record(session))
        calls = _select_calls(await _is_waiting(connection)).where(call_records.c.session == session_id)
        async for row in _rows(connection, query, messages.c.n, [session_id], first - 1):
            part.messages.add(row["n"], message_record(row, row["whole"]))
        for numbers in batches(filter(None, (message.call for message in part.messages)), PAGE):
            for row in (await connection.execute(calls.where(call_records.c.seq.in_(set(numbers))))).mappings():
                call = call_record(row)
                if part.bare_calls.add(call.seq, call) and call.request < first:
                    await _add_message(connection, part, call.request)
                part.mark_stopped(call)
    return part


async def _add_message(connection: AsyncConnection, part: Spool, number: int) -> None:
    query = _select_messages().where(messages.c.session == part.session.id, messages.c.n == number)
    for row in (await connection.execute(query)).mappings():
        part.messages.add(number, message_record(row, row["whole"]))


def _groups(extents: Sequence[Extent]) -> Iterator[list[str]]:
    """Yield the ids in their order, in groups of one session or of at most a page of messages."""
    group: list[str] = []
    size = 0
    for extent in extents:
        if group and size + extent.messages >= PAGE:
            yield group
            group, size = [], 0
        group.append(extent.id)
        size += extent.messages + 1
    if group:
        yield group


async def _spool_group(tape: Tape, ids: list[str], scratch: Scratch) -> list[Spool]:
    async with tape.read() as connection:
        rows = (await connection.execute(select(sessions).where(sessions.c.id.in_(ids)))).mappings()
        by_id = {row["id"]: Spool(session_record(row), scratch) for row in rows}
        async for row in _rows(connection, _select_messages(), messages.c.n, list(by_id)):
            by_id[row["session"]].messages.add(row["n"], message_record(row, row["whole"]))
        calls = _select_calls(await _is_waiting(connection))
        async for row in _rows(connection, calls, call_records.c.seq, list(by_id)):
            call = call_record(row)
            by_id[call.session].bare_calls.add(call.seq, call)
            by_id[call.session].mark_stopped(call)
    return [by_id[id_] for id_ in ids if id_ in by_id]


def _not_on_tape(tape: Tape, session_id: str) -> SetupError:
    return SetupError(f"The session {session_id} is not on the tape {tape.location}.")


def _select_calls(is_waiting: Condition) -> Select[Any]:
    return select(call_records, is_waiting.label("waiting"))


def _select_messages() -> Select[Any]:
    return select(messages, whole_body(messages).label("whole"))


async def _rows(
    connection: AsyncConnection, query: Select[Any], number: Column[int], ids: list[str], after: int = -1
) -> AsyncIterator[Row]:
    """Yield the rows of one session a page at a time, in the order of `number`, or of several small ones at once."""
    query = query.where(number.table.c.session.in_(ids))
    if len(ids) != 1:
        for row in (await connection.execute(query)).mappings():
            yield row
        return
    while True:
        page = (await connection.execute(query.where(number > after).order_by(number).limit(PAGE))).mappings().all()
        for row in page:
            yield row
        if len(page) < PAGE:
            return
        after = page[-1][number.name]


async def text_pages(
    tape: Tape, text: ColumnElement[str], *conditions: Condition
) -> AsyncGenerator[list[tuple[str, int, str]], None]:
    """Yield the session, the number and the `text` of each message that meets the conditions, a page at a time.

    A caller that may stop early must close the generator, which holds a connection.
    """
    place = messages.c.session, messages.c.n
    query = select(*place, text).where(*conditions).order_by(*place).limit(PAGE)
    async with tape.connect() as connection:
        page = (await connection.execute(query)).all()
        while page:
            yield [(session_id, n, stored) for session_id, n, stored in page]
            page = (await connection.execute(query.where(tuple_(*place) > tuple(page[-1][:2])))).all()


def parse(text: str | None) -> Json:
    """Return the value in a JSON column. One that was edited into something else is returned as text."""
    if text is None:
        return None
    try:
        return jsontext.parse(text)
    except ValueError:
        return text


def _known_fields(text: str | None, *names: str) -> dict[str, Any]:
    fields = parse(text)
    if not isinstance(fields, dict):
        return {}
    return {name: fields[name] for name in names if name in fields}


def message_record(row: Row, body: str) -> MessageRecord:
    """Return the record for a row of `messages`, given its whole body."""
    return MessageRecord(
        n=row["n"],
        at=row["at"],
        direction=row["direction"],
        kind=row["kind"],
        method=row["method"],
        call=row["call"],
        answers=row["answers"],
        delivery=row["delivery"],
        body=parse(body),
        service_body=parse(row["service_body"]),
        head=parse(row["head"]),
        **_known_fields(row["notes"], "literal", "flags", "layout"),
    )


def session_record(row: Row) -> SessionRecord:
    """Return the record for a row of `sessions`."""
    return SessionRecord(**{name: row[name] for name in SessionRecord.__struct_fields__})


def call_record(row: Row) -> CallRecord:
    """Return the record, without content, for a row of `call_records` that also says whether it is `waiting`."""
    details = _known_fields(row["details"], "rule", "marks", "terms", "approval", "binding", "repeats")
    if details.get("approval"):
        details["approval"] = msgspec.convert(details["approval"], Approval)
    outcome = row["outcome"]
    if outcome == "held" and not row["waiting"]:  # its proxy died, so nobody recorded its end
        outcome = "expired"
    return CallRecord(
        session=row["session"],
        seq=row["seq"],
        name=row["name"],
        tool_class=row["class"],
        outcome=outcome,
        started=row["started"],
        duration_ms=row["duration_ms"],
        sent=row["sent"],
        request=row["request"],
        reply=row["reply"],
        position=row["id"],
        **details,
    )


def _call_with_content(row: Row) -> CallRecord:
    call = call_record(row)
    contents.add_request(call, parse(row.get("request_body")), parse(row.get("service_request_body")))
    contents.add_reply(call, parse(row.get("reply_body")), parse(row.get("service_reply_body")))
    return call
