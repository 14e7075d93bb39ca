"""The audit of the whole tape, of a task or of a session: all its findings, the flows, or those of one person."""

import asyncio
from typing import Any, cast, get_args

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from calltape.console import queries
from calltape.console.pages import read_form, render_page, session_of, source_of, string_param, tape_of
from calltape.console.traffic import CHOICES
from calltape.reports.flows import routes
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import Origin
from calltape_proxy.model.tasks import summarize

_MAX_SUBJECT = 500  # characters


async def leaks(request: Request) -> Response:
    """Show what `calltape audit` reports."""
    return await render_page(request, "leaks.html", 200, **await _audit(request))


async def flows(request: Request) -> Response:
    """Show which service's values went where, and the configuration's `flows`."""
    values = await _audit(request)
    settings = await asyncio.to_thread(source_of(request).settings.load, secrets=False)
    travelled = routes(values["report"]["findings"])
    return await render_page(request, "flows.html", 200, **values, routes=travelled, entries=settings.config.flows)


async def person_form(request: Request) -> Response:
    """Show the form that searches for one person."""
    return await render_page(request, "person.html")


async def person_search(request: Request) -> Response:
    """Take a person's value, and go to its results. After a redirect, the browser's history has no copy of the form."""
    value = (await read_form(request)).get("subject", "").strip()
    if not 0 < len(value) <= _MAX_SUBJECT:
        problem = f"Give one of the person's values, such as their email, in at most {_MAX_SUBJECT} characters."
        return await render_page(request, "person.html", 400, problem=problem)
    return RedirectResponse(f"/person/{source_of(request).subjects.add(value)}", 303)


async def person(request: Request) -> Response:
    """Show what `calltape audit --subject` reports for one origin's traffic, and which sessions that leaves out.

    Each origin is audited apart, since a run's values are its own even where live traffic had the same ones.
    """
    value = source_of(request).subjects.get(string_param(request, "search") or "")
    if value is None:
        return await render_page(request, "person.html", 404, problem="That search has been forgotten. Search again.")
    origin = _origin(request)
    try:
        summary = await source_of(request).audits.report(origin, None, value)
    except SetupError as error:
        return await render_page(request, "person.html", 503, problem=str(error))
    unsearched = await queries.session_counts(await tape_of(request))
    unsearched.pop(origin, None)
    report = summary.report.as_json()
    if unsearched and report["verdict"] == "pass":
        report["verdict"] = "unknown"
    return await render_page(
        request, "person.html", 200, report=report, progress=summary, origin=origin, unsearched=unsearched
    )


def _origin(request: Request) -> Origin:
    origin = string_param(request, "origin") or "live"
    if origin not in get_args(Origin):
        raise HTTPException(400, f"The URL is not valid: 'origin' must be one of {', '.join(get_args(Origin))}.")
    return cast("Origin", origin)


async def _audit(request: Request) -> dict[str, Any]:
    """Return the template's values for the audit that the request's parameters choose."""
    origin = _origin(request)
    task_id = string_param(request, "task")
    session = task = reference = None
    if string_param(request, "session"):
        session = await session_of(request)
        reference = session.id
    elif task_id:
        members = await queries.sessions_of_tasks(await tape_of(request), [task_id])
        if not members:
            raise HTTPException(404, "That task is not on this tape. It may have been pruned.")
        task = summarize(task_id, members[task_id])
        reference = f"task:{task_id}"
    summary = await source_of(request).audits.report(origin, reference, None)
    return {
        "report": summary.report.as_json(),
        "progress": summary,
        "session": session,
        "task": task,
        "origin": origin,
        "choices": CHOICES,
    }
