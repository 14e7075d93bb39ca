"""The cards of held calls, their answers, and standing grants."""

from typing import cast, get_args

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from calltape.api.approving import Answer, Approvals, Scope
from calltape.console import queries
from calltape.console.pages import read_form, render_page, source_of, string_param, tape_of
from calltape_proxy.model.approval_request import ApprovalRequest
from calltape_proxy.model.errors import SetupError
from calltape_proxy.tape import reader
from calltape_proxy.tape.grants import Grant
from calltape_proxy.tape.holds import NotSent
from calltape_proxy.tape.index import search

MAX_ANSWERS = 15
MAX_GRANTED = 5
_GRANTED_AMONG = 100  # of the latest calls
_SEARCH_SECONDS = 0.1  # the cards are on the same page


async def waiting(request: Request) -> Response:
    """Show the held calls, the grants and the recent answers."""
    approvals = await _approvals(request)
    held: list[ApprovalRequest] = []
    grants: list[Grant] = []
    problem = None
    try:
        held, grants = await approvals.pending(), await approvals.grants()
    except SetupError as error:  # most likely the key is missing, and the rest of the page needs none
        problem = str(error)
    tape = await tape_of(request)
    source_of(request).indexer.start()
    ended = await search.find_calls(tape, reader.EVERYTHING, MAX_ANSWERS, only_asked=True, seconds=_SEARCH_SECONDS)
    latest = await reader.list_calls(tape, limit=_GRANTED_AMONG, content=False)
    granted = [call for call in reversed(latest) if call.approval and call.approval.via == "grant"][:MAX_GRANTED]
    session_ids = {hold.session for hold in held} | {call.session for call in (*ended.calls, *granted)}
    return await render_page(
        request,
        "approvals.html",
        questions=held,
        reasons={hold.id: _own_reason(hold) for hold in held},
        grants=grants,
        ended=ended,
        granted=granted,
        sessions=await queries.sessions_by_id(tape, session_ids),
        problem=problem,
    )


async def answer(request: Request) -> Response:
    """Approve or deny one held call."""
    fields = await read_form(request)
    given_answer = fields.get("answer")
    scope = fields.get("scope", "once")
    if given_answer not in get_args(Answer) or scope not in get_args(Scope):
        raise HTTPException(400, "An answer is approve or deny, and a scope is once, session or always.")
    reason = fields.get("reason", "").strip() or None
    approvals = await _approvals(request)
    # Only the whole id is accepted: a prefix could match a call that nobody has read.
    hold_id = string_param(request, "hold") or ""
    if hold_id not in [hold.id for hold in await approvals.pending()]:
        raise HTTPException(409, "That call no longer waits: it was answered elsewhere, cancelled or expired.")
    try:
        result = await approvals.answer(hold_id, cast(Answer, given_answer), cast(Scope, scope), reason)
    except NotSent as refusal:
        raise HTTPException(409, str(refusal)) from None
    if request.headers.get("accept") == "application/json":
        return JSONResponse(result.as_json())
    return RedirectResponse("/approvals", 303)


async def revoke(request: Request) -> Response:
    """End one grant. If it is gone already, as after a second click, the page that follows shows that."""
    await read_form(request)  # for its CSRF check
    approvals = await _approvals(request)
    grant_id = string_param(request, "grant")
    if grant_id:
        await approvals.revoke(grant_id)
    return RedirectResponse("/approvals", 303)


async def _approvals(request: Request) -> Approvals:
    return Approvals(await tape_of(request), via="console")


def _own_reason(hold: ApprovalRequest) -> str:
    """Return the reason that the configuration gives, without the sentences on flows, which the card draws."""
    reason = hold.reason or ""
    for flow in hold.flows:
        reason = reason.replace(flow["detail"], "")
    return reason.strip()
