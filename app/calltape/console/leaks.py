"""The audit of recent traffic, or of one session."""

import asyncio
from operator import attrgetter

from starlette.requests import Request
from starlette.responses import Response

from calltape.console import queries
from calltape.console.pages import page, session_of, tape_of, text
from calltape.console.traffic import CHOICES
from calltape_oracles.leaks import Audit
from calltape_oracles.leaks.report import report
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.records import SessionRecord

MAX_MESSAGES = 4000


async def leaks(request: Request) -> Response:
    tape, origin = await tape_of(request), text(request, "origin") or "live"
    session = await session_of(request) if text(request, "session") else None
    recent, partial = ([session], False) if session else await _recent(tape, origin)
    audit, left = Audit(), MAX_MESSAGES
    for one in recent:
        if left > 0:
            await asyncio.to_thread(audit.add, await queries.tail(tape, one, left))
        left -= one.messages
    return await page(
        request,
        "leaks.html",
        report=await asyncio.to_thread(report, audit),
        session=session,
        origin=origin,
        partial=partial or left < 0,
        most_messages=MAX_MESSAGES,
        choices=CHOICES,
    )


async def _recent(tape: Tape, origin: str) -> tuple[list[SessionRecord], bool]:
    """The sessions that were last active, and whether the tape may hold more."""
    started = await queries.session_page(tape, origin=origin)
    # One that began long ago may still be the busiest.
    calling = list(dict.fromkeys(call.session for call in await queries.recent_calls(tape, origin)))[: queries.PAGE]
    found = {session.id: session for session in started.rows} | await queries.sessions_by_id(tape, calling)
    return sorted(found.values(), key=attrgetter("active"), reverse=True)[: queries.PAGE], started.before is not None
