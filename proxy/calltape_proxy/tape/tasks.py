"""Reads tasks back from a tape. A task has no row of its own: it is the sessions that carry its id."""

from collections import defaultdict

from sqlalchemy import ColumnElement, Select, case, func, select

from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import SessionRecord
from calltape_proxy.model.tasks import DEFEATED, Task, TaskRecord, summarize
from calltape_proxy.tape import reader
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.reader import EVERYTHING, Filter
from calltape_proxy.tape.rows import storable
from calltape_proxy.tape.schema import messages, sessions
from calltape_proxy.tape.spool import SpooledTask, new_scratch

_TASK = func.coalesce(sessions.c.task, sessions.c.id)  # a session from a version 1 tape is a task by itself
_RECENT_SESSIONS = 200
_AGENTS_OWN = ("live", "import")


async def list_tasks(tape: Tape, where: Filter = EVERYTHING, limit: int | None = None) -> list[TaskRecord]:
    """Return the tasks that have a selected session, newest first. Runs and playbacks are listed only on request."""
    everything = await reader.list_sessions(tape)
    selected = everything if where == EVERYTHING else await reader.list_sessions(tape, where)
    wanted = {session.task_id for session in selected}
    members: dict[str, list[SessionRecord]] = defaultdict(list)
    for session in reversed(everything):
        if session.task_id in wanted:
            members[session.task_id].append(session)
    tasks = [summarize(task_id, found) for task_id, found in reversed(members.items())]
    return [task for task in tasks if where.origin or task.origin in _AGENTS_OWN][:limit]


async def find_task(tape: Tape, reference: str) -> TaskRecord:
    """Return the task that `last`, an id, a label, a session's id or a unique prefix of an id names.

    Raises SetupError if there is none.
    """
    reference = storable(reference)
    async with tape.connect() as connection:
        for query in _task_queries(reference):
            found = (await connection.scalars(query)).all()
            if len(found) > 1:
                raise SetupError(f"More than one task's id starts with '{reference}'. Give more of it.")
            if found:
                break
    if found:
        return summarize(found[0], await _sessions_of(tape, found[0]))
    if reference == "last":
        raise SetupError(f"The tape {tape.location} holds no live task. Record one with `calltape record -- AGENT`.")
    raise SetupError(f"No task is named '{reference}' (tape {tape.location}). See `calltape tasks`.")


async def load_task(tape: Tape, task_id: str) -> Task:
    """Return a whole task. Raises SetupError if it is not on the tape."""
    members = await _sessions_of(tape, task_id)
    if not members:
        raise SetupError(f"The task {task_id} is not on the tape {tape.location}.")
    return Task(id=task_id, recordings=[await reader.load(tape, session.id) for session in members])


async def spool_task(tape: Tape, task_id: str) -> SpooledTask:
    """Return what `load_task` does, without holding it in memory."""
    extents = await reader.list_extents(tape, is_in_task(task_id))
    recordings = [one async for one in reader.spools(tape, extents, new_scratch())]
    if not recordings:
        raise SetupError(f"The task {task_id} is not on the tape {tape.location}.")
    return SpooledTask(task_id, recordings)


def is_in_task(task_id: str) -> ColumnElement[bool]:
    """Return the condition that a session belongs to a task."""
    return (sessions.c.task == task_id) | (sessions.c.task.is_(None) & (sessions.c.id == task_id))


async def latest_defeat(tape: Tape) -> str | None:
    """Return the latest note, in the recent live sessions, that a client's reconnections defeat a rule."""
    recent = select(sessions.c.id).where(sessions.c.origin == "live").order_by(sessions.c.started.desc())
    query = select(messages.c.body).where(messages.c.session.in_(recent.limit(_RECENT_SESSIONS)))
    query = query.where(messages.c.kind == "note", messages.c.method == DEFEATED).order_by(messages.c.at.desc())
    async with tape.connect() as connection:
        body = await connection.scalar(query.limit(1))
    return None if body is None else str(reader.parse(body))


async def _sessions_of(tape: Tape, task_id: str) -> list[SessionRecord]:
    async with tape.connect() as connection:
        rows = await connection.execute(select(sessions).where(is_in_task(task_id)).order_by(sessions.c.started))
        return [reader.session_record(row) for row in rows.mappings()]


def _task_queries(reference: str) -> list[Select[str]]:
    """Return the ways to read a reference, in order of preference."""
    columns = sessions.c
    if reference == "last":
        # An agent under `playback --live` has live sessions too.
        played = select(_TASK).where(columns.origin == "playback").correlate(None)
        return [_newest((columns.origin == "live") & _TASK.not_in(played))]
    has_label = columns.label == reference
    return [
        _newest(_TASK == reference),  # noqa: SIM300 - a column is no constant
        _newest(has_label & columns.origin.in_(_AGENTS_OWN)),
        _newest(has_label),
        _newest(columns.id == reference),
        select(_TASK).where(_TASK.startswith(reference.lower() or " ", autoescape=True)).distinct().limit(2),
    ]


def _newest(condition: ColumnElement[bool]) -> Select[str]:
    """A client that only listed its servers' tools leaves a task that is never the one that a person means."""
    did_something = func.max(case(((sessions.c.calls > 0) | sessions.c.protocol.in_(["agent", "model"]), 1), else_=0))
    has_match = func.max(case((condition, 1), else_=0)) == 1
    newest_first = (did_something.desc(), func.min(sessions.c.started).desc())
    return select(_TASK).group_by(_TASK).having(has_match).order_by(*newest_first).limit(1)
