"""One call or one message in full, and the parts of its values that were too large to draw at first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from calltape.console import queries
from calltape.console.pages import int_param, render_page, session_of, string_param, tape_of
from calltape.reports import calls, tree
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import SessionRecord, as_json
from calltape_proxy.tape import reader
from calltape_proxy.values import pointer


@dataclass
class Detail:
    """The call or message that a page shows in full, as JSON, with the URL of its own page."""

    session: SessionRecord
    record: dict[str, Json]
    url: str
    literal: Sequence[str] = ()  # the placeholders that the agent saw as such in a call's reply
    state: str | None = None  # of a call

    def more(self, view: str) -> tree.More:
        """Return the function that makes links to the undrawn parts of one of the record's values."""
        return partial(self._part_url, view)

    def _part_url(self, view: str, path: pointer.Path, start: int) -> str:
        # The path goes as JSON, which can spell any key.
        return f"{self.url}?{urlencode({'view': view, 'at': jsontext.dump_text(path), 'from': start})}"


async def read_call(request: Request) -> Detail:
    """Return the call that the request names, or raise a 404."""
    session = await session_of(request)
    seq = int_param(request, "call") or 0
    tape = await tape_of(request)
    record = await reader.find_call(tape, session.id, seq)
    if record is None:
        raise HTTPException(404, f"The session has no call {seq}.")
    literal = await queries.literal(tape, session.id, record.reply or 0)
    shown = as_json(record)
    return Detail(session, shown, f"/sessions/{quote(session.id)}/calls/{seq}", literal, calls.state_of(shown, session))


async def read_message(request: Request) -> Detail:
    """Return the message that the request names, or raise a 404."""
    session = await session_of(request)
    number = int_param(request, "message") or 0
    record = await queries.message(await tape_of(request), session.id, number)
    if record is None:
        raise HTTPException(404, f"The session has no message {number}.")
    return Detail(session, as_json(record), f"/sessions/{quote(session.id)}/messages/{number}")


async def call(request: Request) -> Response:
    """Show one call or a part of it, or download it as JSON."""
    detail = await read_call(request)
    if string_param(request, "format") == "json":
        headers = {"content-disposition": f'attachment; filename="call-{detail.record["seq"]}.json"'}
        return Response(jsontext.dump(detail.record), headers=headers, media_type="application/json")
    return await _show(request, detail, "call", partial(calls.view, detail.record))


async def message(request: Request) -> Response:
    """Show one message or a part of it."""
    detail = await read_message(request)
    return await _show(request, detail, "message", detail.record.get)


async def _show(request: Request, detail: Detail, kind: str, value_of: Callable[[str], Json]) -> Response:
    view = string_param(request, "view")
    if not view:
        return await render_page(request, "detail.html", opened=detail, kind=kind)
    value = value_of(view)
    try:
        path = tuple(jsontext.parse(request.query_params.get("at", "[]")))
        for step in path:
            value = value[step]
    except (ValueError, TypeError, LookupError):
        raise HTTPException(404, f"The {kind} has no such part.") from None
    rest = tree.rest(value, path, int_param(request, "from") or 0, detail.more(view))
    return await render_page(request, "detail.html", opened=detail, kind=kind, rest=rest)
