"""Removes old sessions and reports. It spares open sessions, and altered ones, which are evidence."""

import contextlib
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import delete, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from calltape_proxy.config.schema import Retention
from calltape_proxy.tape import kept_inputs, kept_sources, reader, seals, space, task_state, upkeep
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.driver import driver_of
from calltape_proxy.tape.index.storage import forget_sessions
from calltape_proxy.tape.learned import erase_copies, store
from calltape_proxy.tape.learned import rows as note_rows
from calltape_proxy.tape.reports import screenshots
from calltape_proxy.tape.schema import call_records, grants, holds, learned, messages, remnants, reports, sessions
from calltape_proxy.tape.seals import Row
from calltape_proxy.tape.sharing import Note
from calltape_proxy.tape.verify import session_problems
from calltape_proxy.tape.writer import update_roll

DAY = 86400
ABANDONED_AFTER = DAY  # a session with no end that is silent for this long is taken to have lost its proxy
_LATE_MESSAGES_WITHIN = 600  # for this long after a session's end, its service's last output may still be recorded
_ROWS_AT_ONCE = 20_000
_REPORTS_AT_ONCE = 100


@dataclass(frozen=True)
class Choice:
    """What to remove: whatever meets any of these criteria."""

    before: float | None = None  # last written before this time
    max_size: int | None = None  # bytes; the oldest go first
    sessions: Collection[str] = ()
    force: bool = False  # open and altered sessions too

    @classmethod
    def of(cls, retention: Retention) -> "Choice":
        """Return the choice that a retention policy makes now."""
        before = None if retention.days is None else time.time() - retention.days * DAY
        max_size = None if retention.size_mb is None else retention.size_mb << 20
        return cls(before, max_size)


class Pruned(Struct):
    """What was removed, and what was spared."""

    sessions: list[str] = []
    reports: list[str] = []
    attachments: int = 0
    open: list[str] = []  # chosen, but spared
    altered: list[str] = []  # chosen and failing verification; spared unless forced


class _Item(NamedTuple):
    at: float
    id: str
    size: float
    session: Row | None  # none for a report


def is_open(ended: float | None, active: float, now: float) -> bool:
    """Return whether a proxy may still be recording a session with this end and this last activity."""
    return ended is None and active > now - ABANDONED_AFTER


async def retain(tape: Tape, retention: Retention) -> Pruned:
    """Apply a retention policy, and return what was removed. It is cheap when nothing is due."""
    if retention.days is None and retention.size_mb is None:
        return Pruned()
    return await prune(tape, Choice.of(retention))


async def prune(tape: Tape, choice: Choice, *, dry_run: bool = False, resume: Pruned | None = None) -> Pruned:
    """Remove what is chosen, and return what was removed.

    `resume` is filled in as the work goes on, so that an attempt that fails can be continued.
    """
    done = Pruned() if resume is None else resume
    await tape.check_key()
    # Sizes are estimates, so the tape is measured again after each round.
    while chosen := await _choose(tape, choice, done):
        old_reports = [item.id for item in chosen if not item.session]
        if dry_run:
            done.sessions += [item.id for item in chosen if item.session]
            done.reports += old_reports
            break
        kept = await kept_sources.notes_to_keep(tape, {item.id for item in chosen if item.session})
        for group in _groups(tape, [item.session for item in chosen if item.session]):
            done.sessions += await _remove_sessions(tape, group, done.altered, kept)
            if space.is_nearly_full(tape):  # each step makes the room for the next
                await space.drop_unused_bodies(tape)
                await space.release(tape)
        done.attachments += await _remove_reports(tape, old_reports)
        done.reports += old_reports
        await space.drop_unused_bodies(tape)
    if not dry_run and (done.sessions or done.reports):
        async with tape.write() as connection:
            await erase_copies(driver_of(connection))
        await space.drop_unused_bodies(tape)
        await space.release(tape)
    return done


async def _choose(tape: Tape, choice: Choice, done: Pruned) -> list[_Item]:
    used = 0 if choice.max_size is None else await space.used(tape)
    too_big = choice.max_size is not None and used > choice.max_size
    items = await _items(tape, choice, everything=too_big)
    estimate = sum(item.size for item in items)
    # PostgreSQL's own figure counts deleted rows, and would never be met.
    scale = used / estimate if tape.is_sqlite and estimate else 1
    excess = 0.0
    if too_big:
        excess = estimate * scale - (choice.max_size or 0)
    spared = {*done.open, *done.altered}
    now = time.time()
    chosen: list[_Item] = []
    # What is named goes first, since that may be enough.
    for item in sorted(items, key=lambda item: (not _is_named(item, choice), item.at)):
        is_rest_of_task = bool(chosen) and _is_same_task(item, chosen[-1])
        if item.id in spared or not (_is_named(item, choice) or excess > 0 or (too_big and is_rest_of_task)):
            continue
        if item.session and not await _may_remove(tape, item.session, choice, done, now):
            continue
        chosen.append(item)
        excess -= item.size * scale
    return chosen


def _is_same_task(item: _Item, other: _Item) -> bool:
    """Only the sessions of a recorded task have one age."""
    if not (item.session and other.session and item.session["task"]):
        return False
    return (item.session["task"], item.at) == (other.session["task"], other.at)


def _is_named(item: _Item, choice: Choice) -> bool:
    return item.id in choice.sessions or (choice.before is not None and item.at < choice.before)


async def _items(tape: Tape, choice: Choice, *, everything: bool) -> list[_Item]:
    sizes = await space.by_session(tape) if everything else {}
    of_sessions = select(sessions)
    of_reports = select(reports.c.at, reports.c.id, func.length(reports.c.body))
    if not everything:
        of_sessions = of_sessions.where((sessions.c.active < (choice.before or 0)) | sessions.c.id.in_(choice.sessions))
        of_reports = of_reports.where(reports.c.at < (choice.before or 0))
    async with tape.connect() as connection:
        ends = await _ends_of_recorded_tasks(connection)
        rows = (await connection.execute(of_sessions)).mappings()
        items = [_Item(ends.get(row["task"], row["active"]), row["id"], sizes.get(row["id"], 0), row) for row in rows]
        return items + [_Item(at, id_, size, None) for at, id_, size in await connection.execute(of_reports)]


async def _ends_of_recorded_tasks(connection: AsyncConnection) -> dict[str, float]:
    """A task with an answer is judged by its calls, so its sessions all have the age of its latest one."""
    recorded = select(sessions.c.task).where(sessions.c.protocol.in_(["agent", "model"])).correlate(None)
    query = select(sessions.c.task, func.max(sessions.c.active)).where(sessions.c.task.in_(recorded))
    return {task: end for task, end in await connection.execute(query.group_by(sessions.c.task))}  # noqa: C416


async def _may_remove(tape: Tape, session: Row, choice: Choice, done: Pruned, now: float) -> bool:
    if is_open(session["ended"], session["active"], now) and not choice.force:
        done.open.append(session["id"])
        return False
    async with tape.read() as connection:
        if not await _unchanged(connection, [session]):  # written to, or pruned by another, since it was listed
            return False
        if await session_problems(connection, tape.key, session):
            done.altered.append(session["id"])
            return choice.force
    return True


async def _unchanged(connection: AsyncConnection, rows: list[Row]) -> list[Row]:
    query = select(sessions.c.id, sessions.c.seal).where(sessions.c.id.in_([row["id"] for row in rows]))
    seals_now = {id_: seal for id_, seal in await connection.execute(query)}  # noqa: C416 - a result is no mapping
    return [row for row in rows if seals_now.get(row["id"]) == row["seal"]]


def _groups(tape: Tape, rows: list[Row]) -> Iterator[list[Row]]:
    """Yield groups small enough not to keep proxies waiting: single sessions on a disk that is nearly full."""
    group: list[Row] = []
    size = 0
    for row in rows:
        group.append(row)
        size += max(row["messages"], 50)
        if size >= _ROWS_AT_ONCE or space.is_nearly_full(tape):
            yield group
            group, size = [], 0
    if group:
        yield group


async def _remove_sessions(tape: Tape, rows: list[Row], altered: list[str], kept: dict[str, list[Note]]) -> list[str]:
    async with tape.write() as connection:
        rows = await _unchanged(connection, rows)
        ids = [row["id"] for row in rows]
        await forget_sessions(tape, connection, ids)
        for table in (messages, call_records, holds, grants, learned, remnants):
            await connection.execute(delete(table).where(table.c.session.in_(ids)))
        await connection.execute(delete(sessions).where(sessions.c.id.in_(ids)))
        await task_state.drop_orphans(driver_of(connection), {row["task"] for row in rows if row["task"]})
        # A proxy that goes on with a session chains to its last message, so that link is kept, and stays on the roll.
        resumable = {row["id"]: row for row in rows if _may_resume(row, time.time())}
        for id_, row in resumable.items():
            remnant = {"session": id_, **{name: row[name] for name in ("chain", "messages", "calls")}}
            await connection.execute(remnants.insert().values(**remnant, seal=seals.remnant(tape.key, remnant)))
        moved = [note for id_ in ids for note in kept.get(id_, ())]
        await store(driver_of(connection), note_rows(tape.key, moved), has_outlines=False, slow=True)
        if ids:
            await update_roll(tape, connection, [id_ for id_ in ids if id_ not in resumable])
            await upkeep.log(tape, connection, "prune", {"sessions": ids, "altered": sorted({*ids} & {*altered})})
    kept_inputs.remove(tape.location, ids)
    return ids


def _may_resume(session: Row, now: float) -> bool:
    if session["origin"] == "import":
        return False
    return session["ended"] is None or session["ended"] > now - _LATE_MESSAGES_WITHIN


async def _remove_reports(tape: Tape, ids: list[str]) -> int:
    """Remove reports with their screenshots, and return the number of screenshots."""
    removed = 0
    for start in range(0, len(ids), _REPORTS_AT_ONCE):
        group = ids[start : start + _REPORTS_AT_ONCE]
        async with tape.write() as connection:
            deletion = delete(reports).where(reports.c.id.in_(group)).returning(reports.c.body)
            bodies = (await connection.scalars(deletion)).all()
            await upkeep.log(tape, connection, "prune", {"reports": group})
        for body in bodies:
            removed += sum(map(_unlink, screenshots(tape.location.attachments, reader.parse(body))))
    return removed


def _unlink(path: Path) -> bool:
    with contextlib.suppress(OSError):
        path.unlink()
        path.parent.rmdir()  # with its last screenshot
    return not path.exists()
