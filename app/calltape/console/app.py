"""The console's routes, and how a failure becomes a page."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from calltape.console import approvals, comparing, details, downloads, leaks, queries, runs, tasks, tools, traffic
from calltape.console.pages import render_page, tape_of
from calltape.console.source import Source
from calltape.reports.html import STYLE
from calltape_proxy.model.errors import SetupError
from calltape_proxy.runtime import log
from calltape_proxy.runtime.invisible import spelled


def make_app(source: Source) -> Starlette:
    """Return the console's application. It does no authentication, so serve it only behind a `Guard`."""
    routes = [
        Route("/", tasks.home),
        Route("/tasks", tasks.tasks),
        Route("/tasks/{task}", tasks.task),
        Route("/sessions", traffic.sessions),
        Route("/calls", traffic.calls),
        Route("/sessions/{session}", traffic.session),
        Route("/sessions/{session}/messages", traffic.messages),
        Route("/sessions/{session}/calls/{call}", details.call),
        Route("/sessions/{session}/messages/{message}", details.message),
        Route("/sessions/{session}/download/{format}", downloads.session),
        Route("/approvals", approvals.waiting),
        Route("/approvals/{hold}", approvals.answer, methods=["POST"]),
        Route("/grants/{grant}/revoke", approvals.revoke, methods=["POST"]),
        Route("/leaks", leaks.leaks),
        Route("/flows", leaks.flows),
        Route("/person", leaks.person_form),
        Route("/person", leaks.person_search, methods=["POST"]),
        Route("/person/{search}", leaks.person),
        Route("/tools", tools.tools),
        Route("/runs", runs.runs),
        Route("/runs/{report}", runs.run),
        Route("/runs/{report}/download", downloads.report),
        Route("/diff", comparing.diff),
        Route("/pulse", _pulse),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        Mount("/shared", StaticFiles(directory=STYLE.parent)),
    ]
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys((HTTPException, SetupError, Exception), _failure))
    app.router.default = _no_such_page
    app.state.source = source
    return app


async def _pulse(request: Request) -> Response:
    pulse = await queries.pulse(await tape_of(request))
    for hold in pulse["holds"]:
        hold["tool"] = spelled(hold["tool"])
    return JSONResponse(pulse)


async def _no_such_page(scope: Scope, receive: Receive, send: Send) -> None:
    raise HTTPException(404, "There is no such page.")


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status = error.status_code
        message = error.detail
    elif isinstance(error, SetupError):
        status = 503
        message = str(error)
    else:  # its own text could hold a held call's arguments
        status = 500
        message = f"The console failed on this page ({type(error).__name__}). Please report this."
        log.say(message)
    return await render_page(request, "failure.html", status, message=message)
