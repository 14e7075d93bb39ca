"""The audit of recent traffic, or of one session."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from calltape.console import queries
from calltape.console.pages import page, session_of, tape_of, text
from calltape.console.traffic import CHOICES
from calltape_oracles.leaks import Audit
from calltape_oracles.leaks.report import report

MAX_MESSAGES = 4000


async def leaks(request: Request) -> Response:
    tape, origin = await tape_of(request), text(request, "origin") or "live"
    session = await session_of(request) if text(request, "session") else None
    recent, partial = ([session], False) if session else await queries.recent_sessions(tape, origin)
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
