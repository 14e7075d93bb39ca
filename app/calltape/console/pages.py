"""What every route needs: the tape, checked parameters and forms, and a rendered page."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from calltape.console import queries
from calltape.console.access import matches_secret
from calltape.console.source import Source
from calltape.reports.calls import state_of
from calltape.reports.html import templates
from calltape_proxy.model.records import SessionRecord, as_json
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.rows import storable

MAX_FORM = 64 << 10
# Loading a longer session would delay the console's approvals, so that is left to the commands.
MAX_LOADED_MESSAGES = 50_000
_templates = templates(Path(__file__).with_name("templates"))
_templates.globals["state_of"] = state_of
_templates.filters["as_json"] = as_json


@dataclass
class Slice:
    """One page of a list that is in memory. `earlier` and `later` are where the pages beside it start."""

    rows: Sequence[object]
    start: int
    total: int
    earlier: int | None
    later: int | None

    @classmethod
    def of(cls, rows: Sequence[object], start: int, size: int) -> "Slice":
        """Return the page that starts at this index, or the last page if that is past the end."""
        if start >= len(rows):
            start = max(len(rows) - size, 0)
        earlier = max(start - size, 0) if start else None
        later = start + size if start + size < len(rows) else None
        return cls(rows[start : start + size], start, len(rows), earlier, later)


def source_of(request: Request) -> Source:
    """Return the console's source of tapes."""
    source: Source = request.app.state.source
    return source


async def tape_of(request: Request) -> Tape:
    """Return the open tape."""
    return await source_of(request).tape()


async def session_of(request: Request) -> SessionRecord:
    """Return the session whose full id the request names, or raise a 404."""
    session_id = string_param(request, "session") or ""
    sessions = await queries.sessions_by_id(await tape_of(request), [session_id])
    if session_id not in sessions:
        raise HTTPException(404, "That session is not on this tape. It may have been pruned.")
    return sessions[session_id]


def check_size(session: SessionRecord, command: str) -> None:
    """Raise a 400, naming the command to use instead, if the session is too long to load."""
    if session.messages > MAX_LOADED_MESSAGES:
        raise HTTPException(
            400, f"The session has over {MAX_LOADED_MESSAGES:,} messages. Use `calltape {command}` for it."
        )


def string_param(request: Request, name: str) -> str | None:
    """Return a parameter of the path or the query in a form that both databases accept, or None if it is blank."""
    given = request.path_params.get(name) or request.query_params.get(name, "")
    return storable(given.strip()[:1000]) or None


def int_param(request: Request, name: str, maximum: int = 2**31 - 1) -> int | None:
    """Return a parameter that must be a whole number, or None if it is absent."""
    given = string_param(request, name)
    if given is None:
        return None
    if not (given.isascii() and given.isdecimal() and int(given) <= maximum):
        raise HTTPException(400, f"The URL is not valid: '{name}' must be a whole number.")
    return int(given)


def cursor_param(request: Request) -> queries.Cursor | None:
    """Return the `before` parameter of a list that is ordered by time, or None if it is absent."""
    at, _, row_id = (string_param(request, "before") or "").partition("_")
    if not at:
        return None
    try:
        return queries.Cursor(float(at), row_id)
    except ValueError:
        raise HTTPException(400, "The URL is not valid: 'before' is not a place in the list.") from None


async def read_form(request: Request) -> dict[str, str]:
    """Return the fields of a POST. Raises a 403 unless it came from one of the console's own pages."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM:
            raise HTTPException(413, "That is too long. Shorten it, and send it again.")
    fields = dict(parse_qsl(body.decode("utf-8", "replace")))
    if not matches_secret(fields.get("csrf"), request.state.csrf):
        raise HTTPException(403, "This form is not from the running console. Reload the page, and try again.")
    return fields


async def render_page(request: Request, name: str, status: int = 200, **values: object) -> HTMLResponse:
    """Render a template with these values and those that every page needs."""
    common = {
        "here": partial(_here, request),
        "query": {key: value for key, value in request.query_params.items() if value and key != "token"},
        "csrf": request.state.csrf,
        "tape_name": _tape_name(source_of(request).location),
        "now": time.time(),
        "linked": True,
    }
    # In a thread, so that a long page does not keep an approval waiting.
    return HTMLResponse(await asyncio.to_thread(_templates.get_template(name).render, common | values), status)


def _tape_name(location: Location) -> str:
    if location.path:
        return location.path.name
    return str(location).rpartition("/")[2] or "PostgreSQL"


def _here(request: Request, **changes: object) -> str:
    """Return this page's query string with some parameters changed. None drops one."""
    wanted = {**request.query_params, "token": None, **changes}
    return "?" + urlencode({key: value for key, value in wanted.items() if value not in (None, "")})
