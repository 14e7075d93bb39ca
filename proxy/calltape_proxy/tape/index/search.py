"""Finds the newest calls that pass a filter, reading only the blocks that may have one."""

import dataclasses
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Select, exists, false, func, or_, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from calltape_proxy.model.records import CallRecord, SessionRecord
from calltape_proxy.protocols import tool_patterns
from calltape_proxy.tape import reader
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.index import storage, text
from calltape_proxy.tape.index.building import BLOCK, was_asked
from calltape_proxy.tape.reader import Filter
from calltape_proxy.tape.schema import call_records, index_blocks, index_counts

SECONDS = 3.0
MIN_REACH = 2000  # calls that a search reads, however long that takes; a session this short is read directly
_MAX_NAMED_TOOLS = 500
_BLOCKS_AT_ONCE = 16
_NO_LIMIT = 2**63 - 1
_calls = call_records.c
_blocks = index_blocks.c
_PLACES = select(_calls.id, _calls.session, _calls.seq)


class Found(NamedTuple):
    """Calls without their content, newest first. If there may be more, they are `before` this place."""

    calls: list[CallRecord]
    before: int | None = None
    stopped: bool = False  # the time ran out before there were enough


async def find_calls(
    tape: Tape,
    where: Filter,
    limit: int,
    *,
    before: int | None = None,
    session: SessionRecord | None = None,
    only_asked: bool = False,
    seconds: float | None = None,
) -> Found:
    """Return the newest calls that pass the filter. A place is a `seq` within a session, and otherwise a position.

    `only_asked` leaves out the calls that no person was asked about.
    """
    deadline = time.monotonic() + (SECONDS if seconds is None else seconds)
    queries = [text.fold_query(spelling) for spelling in (where.text, *where.redacted_texts) if spelling]
    queries = list(dict.fromkeys(queries))
    other_filters = dataclasses.replace(where, text=None, redacted_texts=())
    is_everything = where == reader.EVERYTHING and not only_asked
    size = limit + 1 if is_everything else BLOCK
    if session and (is_everything or session.calls <= MIN_REACH):
        windows = _windows(tape, _PLACES.where(_calls.session == session.id), _calls.seq, before, size)
    elif is_everything:
        windows = _windows(tape, _PLACES, _calls.id, before, size)
    else:
        windows = _indexed_windows(tape, where, queries, before, session, only_asked)

    found: list[CallRecord] = []
    read = 0
    place = None
    async with aclosing(windows):
        async for window in windows:
            if place and read >= MIN_REACH and time.monotonic() > deadline:
                return Found(found, place, stopped=True)
            read += len(window)
            rows = [row for row in window if session is None or row.session == session.id]
            if rows:
                place = rows[-1].seq if session else rows[-1].id
            calls = await _passing(tape, [row.id for row in rows], queries, other_filters)
            found += [call for call in calls if not only_asked or was_asked(call)]
            if len(found) > limit:
                last = found[limit - 1]
                return Found(found[:limit], last.seq if session else last.position)
    return Found(found)


async def _passing(tape: Tape, ids: list[int], queries: Sequence[str], where: Filter) -> list[CallRecord]:
    """Return, in the same order, those of the calls that hold any of the queries and pass the filter."""
    if queries and ids:
        matched = set()
        async with tape.connect() as connection:
            async for texts in text.read_texts(connection, ids):
                matched |= {id_ for query in queries for id_, folded in texts if query in folded}
        ids = [id_ for id_ in ids if id_ in matched]
    if not ids:
        return []
    calls = {call.position: call for call in await reader.list_calls(tape, where, positions=ids, content=False)}
    return [calls[id_] for id_ in ids if id_ in calls]


async def _windows(
    tape: Tape, query: Select[Any], order: ColumnElement[int], before: int | None, size: int
) -> AsyncGenerator[Sequence[Row[Any]], None]:
    """Yield the query's rows in descending order, `size` at a time."""
    query = query.order_by(order.desc()).limit(size)
    while True:
        async with tape.connect() as connection:
            rows = (await connection.execute(query if before is None else query.where(order < before))).all()
        if rows:
            yield rows
        if len(rows) < size:
            return
        before = rows[-1]._mapping[order]


async def _indexed_windows(
    tape: Tape,
    where: Filter,
    queries: Sequence[str],
    before: int | None,
    session: SessionRecord | None,
    only_asked: bool,
) -> AsyncGenerator[Sequence[Row[Any]], None]:
    """Yield the calls after the index, and then those of each block that may have a match."""
    lowest, below = 0, before or _NO_LIMIT
    async with tape.read() as connection:
        if session:
            lowest, below = await _id_range(connection, session.id, before)
        end = await storage.indexed_to(connection)
        condition = await _has_tools(connection, where)
        outdated = [last for _, last in await storage.outdated(connection)]
        generation = await storage.generation(connection)
    if queries:
        condition &= or_(*map(text.may_hold, queries))
    if only_asked:
        condition &= _blocks.has_holds
    candidates = select(_blocks.first, _blocks.last).where(or_(_blocks.last.in_(outdated), condition))
    candidates = candidates.where(_blocks.last >= lowest).order_by(_blocks.last.desc()).limit(_BLOCKS_AT_ONCE)

    stretches = [(end + 1, _NO_LIMIT - 1)]
    while stretches:
        for first, last in stretches:
            query = _PLACES.where(_calls.id >= max(first, lowest))
            async for window in _windows(tape, query, _calls.id, min(below, last + 1), BLOCK + 1):
                yield window
        below = min(below, stretches[-1][0])
        async with tape.read() as connection:
            if generation != await storage.generation(connection):  # the blocks are being emptied
                stretches = [(0, below - 1)] if below > lowest else []
                continue
            # The block that `below` falls in ends after it, and only a bound on `last` is served by its key.
            top = await connection.scalar(select(func.min(_blocks.last)).where(_blocks.last >= below - 1))
            query = candidates.where(_blocks.last <= min(top or end, end), _blocks.first < below)
            stretches = [(row.first, row.last) for row in await connection.execute(query)]


async def _id_range(connection: AsyncConnection, session_id: str, before: int | None) -> tuple[int, int]:
    """Return the id of a session's first call, and that of its call `before`."""
    ids = select(_calls.id).where(_calls.session == session_id)
    earliest = (await connection.scalars(ids.order_by(_calls.seq).limit(BLOCK))).all()
    below = await connection.scalar(ids.where(_calls.seq == (before or 0)))
    return min(earliest, default=_NO_LIMIT), below or _NO_LIMIT


async def _has_tools(connection: AsyncConnection, where: Filter) -> ColumnElement[bool]:
    """Return a condition that is true of every block with a call of the filter's tool, service, origin and outcome."""
    if not (where.tool or where.service or where.origin or where.outcome):
        return true()
    outcomes = [where.outcome] if where.outcome else []
    if where.outcome == "expired":
        outcomes.append("held")  # as a call stays if its proxy died
    tools = [
        key.id
        for key, tally in (await storage.read_totals(connection)).items()
        if where.origin in (None, key.origin)
        and where.service in (None, key.service)
        and (not where.tool or tool_patterns.names_tool(where.tool, key.service, key.name))
        and tally.count(*outcomes)
    ]
    if not tools:
        return false()
    counted = exists().where(index_counts.c.block == _blocks.last)
    if outcomes:
        counted = counted.where(index_counts.c.outcome.in_(outcomes))
    if len(tools) <= _MAX_NAMED_TOOLS:
        counted = counted.where(index_counts.c.tool.in_(tools))
    return counted
