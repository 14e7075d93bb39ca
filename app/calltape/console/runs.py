"""Saved runs, evals, probes and coverage."""

from typing import get_args

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from calltape.console import queries
from calltape.console.pages import cursor_param, render_page, string_param, tape_of
from calltape_proxy.tape import reports


async def runs(request: Request) -> Response:
    """List the saved reports."""
    page = await queries.report_page(await tape_of(request), cursor_param(request), string_param(request, "kind"))
    return await render_page(request, "runs.html", found=page)


async def run(request: Request) -> Response:
    """Show one report."""
    saved = await saved_report(request)
    return await render_page(request, "run.html", saved=saved, report=saved.body)


async def saved_report(request: Request) -> reports.Report:
    """Return the report that the request names, or raise a 404."""
    saved = await reports.find(await tape_of(request), string_param(request, "report") or "")
    if saved is None or saved.kind not in get_args(reports.Kind):
        raise HTTPException(404, "That report is not on this tape. It may have been pruned.")
    return saved
