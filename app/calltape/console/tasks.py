"""The first page, which is the newest task, the page of any other, and the list of all."""

import asyncio
import contextlib
from collections.abc import Sequence

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from calltape.api.auditing import new_audit
from calltape.api.settings import SettingsSource
from calltape.api.todays import TodaysRedaction
from calltape.console import details, queries, story, traffic
from calltape.console.pages import Slice, cursor_param, int_param, render_page, source_of, string_param, tape_of
from calltape_oracles.leaks import Audit
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import SessionRecord
from calltape_proxy.model.tasks import Task, TaskRecord, summarize
from calltape_proxy.tape.kept_sources import sources_outside

MAX_MESSAGES = 6000  # that are read of one task
MAX_SESSIONS = 300
EVENTS_PER_PAGE = 300
_RECENT_TASKS = 25
_SESSION_FILTERS = ("q", "label", "origin", "before")


async def home(request: Request) -> Response:
    """Show the newest task. With one of the filters of the list of sessions, or with no task, show that list."""
    if not any(name in request.query_params for name in _SESSION_FILTERS):
        recent = (await queries.task_page(await tape_of(request), size=_RECENT_TASKS)).rows
        if recent:
            # A client that only listed its servers' tools leaves a task that nobody came to see.
            newest = next((record for record in recent if record.calls), recent[0])
            return await _show(request, newest.id, recent)
    return await traffic.sessions(request)


async def tasks(request: Request) -> Response:
    """List the tasks, newest first."""
    page = await queries.task_page(await tape_of(request), cursor_param(request))
    return await render_page(request, "tasks.html", found=page)


async def task(request: Request) -> Response:
    """Show one task."""
    recent = await queries.task_page(await tape_of(request), size=_RECENT_TASKS)
    return await _show(request, string_param(request, "task") or "", recent.rows)


async def _show(request: Request, task_id: str, recent: Sequence[TaskRecord]) -> Response:
    tape = await tape_of(request)
    members = (await queries.sessions_of_tasks(tape, [task_id])).get(task_id)
    if not members:
        raise HTTPException(404, "That task is not on this tape. It may have been pruned.")
    latest = Task(id=task_id, recordings=[await queries.tail(tape, *part) for part in _parts_to_read(members)])
    audit, problem = await asyncio.to_thread(_todays_audit, source_of(request).settings, latest)
    if members[0].origin == "live":
        passed_on = await asyncio.to_thread(lambda: list(audit.values_passed_on()))
        with contextlib.suppress(SetupError):  # without the key, other tasks' values are not known
            audit.add_parts(await sources_outside(tape, passed_on, {session.id for session in members}))
    told = await asyncio.to_thread(story.tell, latest, audit)
    is_whole = sum(len(recording.messages) for recording in latest.recordings) >= sum(one.messages for one in members)
    return await render_page(
        request,
        "task.html",
        task=summarize(task_id, members),
        members=members,
        story=told,
        events=Slice.of(told.events, int_param(request, "from") or 0, EVENTS_PER_PAGE),
        is_whole=is_whole,
        problem=problem,
        recent=recent,
        opened=await details.read_call(request) if string_param(request, "call") else None,
    )


def _parts_to_read(members: Sequence[SessionRecord]) -> list[tuple[SessionRecord, int]]:
    """Return sessions, each with how many of its latest messages to read. Short ones leave more to the long ones."""
    chosen = sorted(members, key=lambda session: (not session.is_with_service, session.active))[-MAX_SESSIONS:]
    left = MAX_MESSAGES
    parts = []
    for index, session in enumerate(sorted(chosen, key=lambda session: session.messages)):
        share = min(session.messages, left // (len(chosen) - index))
        parts.append((session, share))
        left -= share
    return sorted(parts, key=lambda part: part[0].started)


def _todays_audit(source: SettingsSource, task: Task) -> tuple[Audit, str | None]:
    """Return the task's audit, and what is wrong with the configuration if it could not be used."""
    problem = None
    try:
        settings = source.load(secrets=False)
        audit = new_audit(settings, TodaysRedaction(settings))
    except SetupError as error:
        audit, problem = Audit(), str(error)
    for recording in task.recordings:
        audit.add(recording, in_task=True)
    return audit, problem
