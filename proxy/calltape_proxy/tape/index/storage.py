"""Writes blocks and their totals, and removes them. Each change is made within the caller's write transaction."""

import secrets
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from calltape_proxy.model import jsontext
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.index.tallies import Tally, ToolKey
from calltape_proxy.tape.schema import call_records, facts, index_blocks, index_counts, index_tools, index_watched

T = TypeVar("T")
_GENERATION = "index"
_AUDIT = "audit of "  # and an origin
_KEYS_AT_ONCE = 500
_blocks = index_blocks.c


@dataclass
class Block:
    """The index of the calls with ids from `first` to `last`."""

    first: int
    last: int
    has_holds: bool
    vocabulary: dict[str, str]
    tallies: dict[tuple[ToolKey, str], Tally]
    watched: dict[int, str]  # the seal of each call that may yet change


async def generation(connection: AsyncConnection) -> str | None:
    """Return a value that changes with each scrub and prune. What was read under an older one must not be kept."""
    value: str | None = await connection.scalar(select(facts.c.value).where(facts.c.name == _GENERATION))
    return value


async def indexed_to(connection: AsyncConnection) -> int:
    """Return the id after which no call is in a block."""
    return await connection.scalar(select(func.max(_blocks.last))) or 0


async def outdated(connection: AsyncConnection) -> list[tuple[int, int]]:
    """Return the first and last id of each block in which a call has changed or been removed, newest first."""
    changed = select(index_watched.c.block).outerjoin(call_records, call_records.c.id == index_watched.c.call)
    changed = changed.where(call_records.c.seal.is_distinct_from(index_watched.c.seal))
    query = select(_blocks.first, _blocks.last).where(_blocks.last.in_(changed)).order_by(_blocks.last.desc())
    return [(row.first, row.last) for row in await connection.execute(query)]


async def read_totals(connection: AsyncConnection, ids: Collection[str] | None = None) -> dict[ToolKey, Tally]:
    """Return the sum over all blocks, for every tool or for those with these ids."""
    queries = [select(index_tools)]
    if ids is not None:
        queries = [select(index_tools).where(index_tools.c.id.in_(group)) for group in _groups(list(ids))]
    totals = {}
    for query in queries:
        for row in (await connection.execute(query)).mappings():
            key = ToolKey(row["origin"], row["service"], row["identity"], row["name"])
            totals[key] = Tally(row["class"], _counter(row["outcomes"]), _counter(row["durations"]))
    return totals


async def store(connection: AsyncConnection, blocks: Sequence[Block]) -> None:
    """Add blocks, in place of any that cover the same calls."""
    names = [block.last for block in blocks]
    await _subtract(connection, names)
    await connection.execute(delete(index_blocks).where(_blocks.last.in_(names)))
    await connection.execute(delete(index_watched).where(index_watched.c.block.in_(names)))

    ids = {key: key.id for key in {key for block in blocks for key, _ in block.tallies}}
    totals = await read_totals(connection, ids.values())
    rows, counts, watched = [], [], []
    for block in blocks:
        if block.tallies:
            rows.append({"first": block.first, "last": block.last, "has_holds": block.has_holds, **block.vocabulary})
        watched += [{"block": block.last, "call": call, "seal": seal} for call, seal in block.watched.items()]
        for (key, outcome), tally in block.tallies.items():
            totals.setdefault(key, Tally()).add(tally)
            place = {"block": block.last, "tool": ids[key], "outcome": outcome}
            counts.append({**place, "calls": tally.count(), "durations": jsontext.dump_text(dict(tally.durations))})
    for table, added in ((index_blocks, rows), (index_counts, counts), (index_watched, watched)):
        if added:
            await connection.execute(table.insert(), added)
    await _write_totals(connection, totals)


async def saved_audit(connection: AsyncConnection, origin: str) -> str | None:
    """Return what `save_audit` was last given for an origin, unless there has been a scrub or a prune since."""
    saved: str | None = await connection.scalar(select(facts.c.value).where(facts.c.name == _AUDIT + origin))
    return saved


async def save_audit(connection: AsyncConnection, origin: str, text: str) -> None:
    """Save the last complete audit of an origin's traffic, which a console shows while it makes a new one."""
    await connection.execute(delete(facts).where(facts.c.name == _AUDIT + origin))
    await connection.execute(facts.insert().values(name=_AUDIT + origin, value=text))


async def forget_sessions(tape: Tape, connection: AsyncConnection, session_ids: Collection[str]) -> None:
    """Empty each block that has a call of these sessions, before the calls are deleted. It is then out of date."""
    if not session_ids:
        return
    its_block = select(func.min(_blocks.last)).where(_blocks.last >= call_records.c.id).scalar_subquery()
    query = select(its_block).select_from(call_records).where(call_records.c.session.in_(session_ids)).distinct()
    for names in _groups([name for name in await connection.scalars(query) if name]):
        await _subtract(connection, names)
        await connection.execute(update(index_blocks).where(_blocks.last.in_(names)).values(phrases="", words=""))
        await connection.execute(delete(index_watched).where(index_watched.c.block.in_(names)))
        await connection.execute(index_watched.insert(), [{"block": name, "call": 0, "seal": ""} for name in names])
    await _start_generation(tape, connection)


async def forget_everything(tape: Tape, connection: AsyncConnection) -> None:
    """Remove the whole index."""
    for table in (index_blocks, index_watched, index_counts, index_tools):
        await connection.execute(delete(table))
    await _start_generation(tape, connection)


async def _start_generation(tape: Tape, connection: AsyncConnection) -> None:
    await connection.execute(delete(facts).where(facts.c.name.startswith(_AUDIT)))
    value = secrets.token_hex(8)
    insert = tape.insert(facts).values(name=_GENERATION, value=value)
    await connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"value": value}))


async def _subtract(connection: AsyncConnection, names: Sequence[int]) -> None:
    """Take these blocks' counts out of the totals."""
    removal = delete(index_counts).where(index_counts.c.block.in_(names)).returning(index_counts)
    removed = (await connection.execute(removal)).all()
    totals = await read_totals(connection, {row.tool for row in removed})
    by_id = {key.id: tally for key, tally in totals.items()}
    for row in removed:
        if row.tool in by_id:
            by_id[row.tool].outcomes -= Counter({row.outcome: row.calls})
            by_id[row.tool].durations -= _counter(row.durations)
    await _write_totals(connection, totals)


async def _write_totals(connection: AsyncConnection, totals: dict[ToolKey, Tally]) -> None:
    for ids in _groups([key.id for key in totals]):
        await connection.execute(delete(index_tools).where(index_tools.c.id.in_(ids)))
    rows = [
        {
            "id": key.id,
            **key._asdict(),
            "class": tally.tool_class,
            "outcomes": jsontext.dump_text(dict(tally.outcomes)),
            "durations": jsontext.dump_text(dict(tally.durations)),
        }
        for key, tally in totals.items()
        if tally.count()
    ]
    if rows:
        await connection.execute(index_tools.insert(), rows)


def _counter(text: str) -> Counter[str]:
    return Counter(jsontext.parse(text))


def _groups(keys: list[T]) -> list[list[T]]:
    return [keys[start : start + _KEYS_AT_ONCE] for start in range(0, len(keys), _KEYS_AT_ONCE)]
