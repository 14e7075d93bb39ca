"""The lists of sessions, of calls and of a session's messages, each beside the one that is open."""

import asyncio
from typing import get_args

from starlette.requests import Request
from starlette.responses import Response

from calltape.api.todays import with_placeholders
from calltape.console import details, queries
from calltape.console.pages import cursor_param, int_param, render_page, session_of, source_of, string_param, tape_of
from calltape.reports.calls import state_of
from calltape_proxy.model.errors import Outcome
from calltape_proxy.model.records import Origin, SessionRecord, as_json
from calltape_proxy.tape.index import search
from calltape_proxy.tape.reader import Filter

CHOICES = {"origins": get_args(Origin), "outcomes": get_args(Outcome), "size": queries.PAGE}
_LATEST_SESSIONS = 5


async def sessions(request: Request) -> Response:
    """List the sessions, newest first."""
    tape = await tape_of(request)
    page = await queries.session_page(
        tape,
        cursor_param(request),
        search=string_param(request, "q"),
        origin=string_param(request, "origin"),
        label=string_param(request, "label"),
    )
    strips = await queries.strips(tape, page.rows)
    notes = await queries.notes(tape, [session for session in page.rows if not session.calls])
    return await render_page(request, "sessions.html", found=page, strips=strips, notes=notes, choices=CHOICES)


async def calls(request: Request) -> Response:
    """List the calls of all sessions."""
    values = await _call_list(request, int_param(request, "before", 2**63 - 1), None)
    opened = await details.read_call(request) if string_param(request, "call") else None
    notes = {}
    if not (values["calls"] or values["filtered"]):
        tape = await tape_of(request)
        notes = await queries.notes(tape, (await queries.session_page(tape)).rows[:_LATEST_SESSIONS])
    return await render_page(request, "calls.html", 200, **values, opened=opened, notes=notes)


async def session(request: Request) -> Response:
    """List one session's calls."""
    record = await session_of(request)
    seq = int_param(request, "call")
    before = int_param(request, "before")
    if before is None and _filter(request) == Filter():
        before = _page_around(seq, record.calls)
    values = await _call_list(request, before, record)
    values["notes"] = await queries.notes(await tape_of(request), [record])
    opened = await details.read_call(request) if seq else None
    return await render_page(request, "session.html", 200, **values, session=record, opened=opened, before=before)


async def messages(request: Request) -> Response:
    """List one session's messages."""
    record = await session_of(request)
    number = int_param(request, "message")
    before = int_param(request, "before")
    if before is None:
        before = _page_around(number, record.messages)
    page = await queries.message_page(await tape_of(request), record.id, before)
    opened = await details.read_message(request) if number else None
    return await render_page(
        request, "messages.html", found=page, session=record, opened=opened, before=before, choices=CHOICES
    )


def _page_around(selected: int | None, total: int) -> int | None:
    """Return the `before` that centres the selected row, or None if the newest page has it already."""
    if selected and selected <= total - queries.PAGE:
        return selected + queries.PAGE // 2
    return None


def _filter(request: Request) -> Filter:
    return Filter(
        text=string_param(request, "q"),
        tool=string_param(request, "tool"),
        outcome=string_param(request, "outcome"),
        service=string_param(request, "service"),
        origin=string_param(request, "origin"),
    )


async def _call_list(request: Request, before: int | None, session: SessionRecord | None) -> dict[str, object]:
    """Return the template's values for one page of calls."""
    source, tape = source_of(request), await tape_of(request)
    where = _filter(request)
    is_filtered = where != Filter()
    index = await source.indexer.refresh() if is_filtered else None
    if where.text:
        where = await asyncio.to_thread(with_placeholders, source.settings, where)
    found = await search.find_calls(tape, where, queries.PAGE, before=before, session=session)
    previews = await queries.previews(tape, found.calls)
    owners = await queries.sessions_by_id(tape, {call.session for call in found.calls})
    listed = []
    for call in reversed(found.calls):
        if call.session in owners:  # or it was pruned just now
            shown = as_json(call)
            state = state_of(shown, owners[call.session])
            listed.append({**shown, "arguments": previews.get(call.position), "state": state})
    return {
        "found": found,
        "calls": listed,
        "sessions": owners,
        "filtered": is_filtered,
        "index": index,
        "choices": CHOICES,
    }
