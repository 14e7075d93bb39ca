"""Brings the index up to date, a few blocks at a time."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Row, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from calltape_proxy.model.records import CallRecord
from calltape_proxy.tape import reader
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.index import storage, tallies, text
from calltape_proxy.tape.index.storage import Block
from calltape_proxy.tape.index.tallies import Tally, ToolKey
from calltape_proxy.tape.positions import settled_position
from calltape_proxy.tape.schema import call_records

BLOCK = 256  # calls
UNINDEXED_REACH = 5000  # how many calls outside the index a total reads
_STEP_SECONDS = 0.25  # of reading, before what was read is written
_BLOCKS_AT_ONCE = 32
_LATE_REPLIES_WITHIN = 600  # seconds after a session's end
_UNSETTLED = ("held", "uncertain", "cancelled")
_calls = call_records.c


class Totals(NamedTuple):
    """Every tool's calls. `is_whole` is false if the index is so far behind that some were not counted."""

    tools: dict[ToolKey, Tally]
    is_whole: bool


def was_asked(call: CallRecord) -> bool:
    """Return whether a call was held for a person, and no longer waits. A grant or a script asks nobody."""
    if call.approval:
        return call.approval.via not in ("grant", "script")
    if call.outcome == "cancelled":
        was_delayed = any(mark.startswith("fault:") for mark in call.marks)
        return call.rule is not None and not call.sent and not was_delayed
    return call.outcome == "expired"


async def advance(tape: Tape) -> bool:
    """Write some of the blocks that are missing or out of date. Return False if there were none."""
    settled = await settled_position(tape)
    async with tape.connect() as connection:
        generation = await storage.generation(connection)
        end = await storage.indexed_to(connection)
        outdated = await storage.outdated(connection)
        wanted = outdated[:_BLOCKS_AT_ONCE] or await _next_blocks(connection, end, settled)
        deadline = time.monotonic() + _STEP_SECONDS
        blocks = []
        for first, last in wanted:
            blocks.append(await _read_block(connection, first, last))
            if time.monotonic() > deadline:
                break
    if not blocks:
        return False
    async with tape.write() as connection:
        # A scrub or a prune may have removed what was read, or another console may have indexed it.
        if (generation, end) == (await storage.generation(connection), await storage.indexed_to(connection)):
            await storage.store(connection, blocks)
    return True


async def progress(tape: Tape) -> float:
    """Return roughly what share of the calls is in the index."""
    async with tape.connect() as connection:
        first = await connection.scalar(select(func.min(_calls.id))) or 0
        last = await connection.scalar(select(func.max(_calls.id))) or 0
        missing = last - max(await storage.indexed_to(connection), first - 1)
        missing += sum(end - start + 1 for start, end in await storage.outdated(connection))
    return min(max(1 - missing / (last - first + 1), 0.0), 1.0)


async def totals(tape: Tape) -> Totals:
    """Return the totals of the index, with those of the calls after it."""
    async with tape.read() as connection:
        found = await storage.read_totals(connection)
        query = tallies.select_calls().where(_calls.id > await storage.indexed_to(connection))
        latest = (await connection.execute(query.order_by(_calls.id.desc()).limit(UNINDEXED_REACH))).all()
        is_whole = len(latest) < UNINDEXED_REACH and not await storage.outdated(connection)
    for (key, _), tally in tallies.tally(reversed(latest)).items():
        found.setdefault(key, Tally()).add(tally)
    return Totals(found, is_whole)


async def _next_blocks(connection: AsyncConnection, end: int, settled: int) -> list[tuple[int, int]]:
    """Return the first and last id of the next blocks. The newest calls wait until they fill one."""
    query = select(_calls.id).where(_calls.id > end, _calls.id <= settled).order_by(_calls.id)
    lasts = (await connection.scalars(query.limit(BLOCK * _BLOCKS_AT_ONCE))).all()[BLOCK - 1 :: BLOCK]
    return [(previous + 1, last) for previous, last in zip([end, *lasts], lasts, strict=False)]


async def _read_block(connection: AsyncConnection, first: int, last: int) -> Block:
    # The calls are read before their text, so that one that changes in between is found to be out of date.
    query = tallies.select_calls().where(_calls.id.between(first, last)).order_by(_calls.id)
    rows = (await connection.execute(query)).all()
    vocabulary = text.Vocabulary()
    async for texts in text.read_texts(connection, [row.id for row in rows]):
        await asyncio.to_thread(vocabulary.add, [folded for _, folded in texts])
    watched = {row.id: row.seal for row in rows if _may_change(row)}
    return Block(first, last, _has_holds(rows), vocabulary.columns(), tallies.tally(rows), watched)


def _has_holds(rows: Sequence[Row[Any]]) -> bool:
    """A call that is still held counts too, since its row stays as it is if its proxy dies."""
    unusual = (row for row in rows if row.outcome in ("held", "expired") or row.details)
    return any(was_asked(reader.call_record({**row._mapping, "waiting": False})) for row in unusual)


def _may_change(row: Row[Any]) -> bool:
    if row.ended is not None and row.ended < time.time() - _LATE_REPLIES_WITHIN:
        return False
    if row.duration_ms is None or row.outcome in _UNSETTLED:
        return True
    return row.details is not None and ('"input_required"' in row.details or '"task"' in row.details)
