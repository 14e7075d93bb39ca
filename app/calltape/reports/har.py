"""A session as HAR 1.2, for a browser's network panel. Traffic on stdio is shown as the POSTs that it would be."""

import base64
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any
from urllib.parse import parse_qsl, quote

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord, MessageRecord, SessionRecord, as_json, timestamp
from calltape_proxy.protocols import api
from calltape_proxy.protocols.message import Head
from calltape_proxy.tape import binary, layout
from calltape_proxy.tape.scratch import Lazy, Map, Numbers, Scratch
from calltape_proxy.tape.spool import Spool
from calltape_proxy.values import pointer

_JSON = "application/json"
_EVENTS = "text/event-stream"
_REASONS = {status.value: status.phrase for status in HTTPStatus}


def har(recordings: Sequence[Spool]) -> dict[str, Any]:
    """Return the HAR document, with one entry for each message from the agent. Its entries are `Lazy`.

    Those of several sessions are in the order of time.
    """
    scratch = Scratch("CREATE TABLE entries (started TEXT, recording INTEGER, request INTEGER)")
    for index, recording in enumerate(recordings):
        _pair_messages(scratch, index, recording, by_time=len(recordings) > 1)

    def entries() -> Iterator[Json]:
        for index, number in scratch.run("SELECT recording, request FROM entries ORDER BY started, rowid"):
            recording = recordings[index]
            request, *responses = filter(None, map(recording.messages.get, [number, *Numbers(scratch, index, number)]))
            yield _entry(recording.session, request, responses, recording.bare_calls.get(request.call or 0))

    creator = {"name": "calltape", "version": version("calltape")}
    session = as_json(recordings[0].session)
    return {"log": {"version": "1.2", "creator": creator, "entries": Lazy(entries), "_session": session}}


def _pair_messages(scratch: Scratch, index: int, recording: Spool, *, by_time: bool) -> None:
    """A message to the agent goes in the entry that it answers, else in that of its call, else in the latest one."""
    request_of_call = Map[int | None, int](scratch)
    latest = None
    for message in recording.messages:
        if message.direction == "to-service" and message.delivery != "made":
            latest = message.n
            scratch.run("INSERT INTO entries VALUES (?, ?, ?)", timestamp(message.at) if by_time else "", index, latest)
            if message.call and message.answers is None:
                request_of_call[message.call] = message.n
        elif message.direction == "to-agent" and message.delivery != "stopped" and latest is not None:
            Numbers(scratch, index, message.answers or request_of_call.get(message.call) or latest).append(message.n)


def _entry(
    session: SessionRecord, request: MessageRecord, responses: list[MessageRecord], call: CallRecord | None
) -> Json:
    reply = next((message for message in responses if message.answers == request.n), None)
    wait = round(max(0, reply.at - request.at) * 1000, 3) if reply else 0
    entry = {
        "startedDateTime": timestamp(request.at),
        "time": wait,
        "request": _request(session, request),
        "response": _response(request, responses, reply),
        "cache": {},
        "timings": {"send": 0, "wait": wait, "receive": 0},
        "comment": request.method or "",
    }
    if call:
        entry["comment"] = call.name
        entry["_call"] = {"seq": call.seq, "class": call.tool_class, "outcome": call.outcome}
    return entry


def _request(session: SessionRecord, message: MessageRecord) -> Json:
    line, headers = _head(message)
    method, _, target = line.partition(" ")
    origin, service_path = _split_service_url(session)
    if session.protocol != "api" or not target:
        target = service_path
    query = parse_qsl(target.partition("?")[2], keep_blank_values=True)
    request = {"method": method or "POST", "url": origin + target, **_common(headers), "queryString": _pairs(query)}
    body = _request_bytes(message)
    if body:
        # HAR 1.2 defines `encoding` only for a response. Its readers use the same field for a request.
        request["postData"] = {"mimeType": _media_type(headers), **_text_fields(body)}
    return request


def _split_service_url(session: SessionRecord) -> tuple[str, str]:
    """Return the service's origin, without credentials, and its path. A command gets a made-up `stdio:` origin."""
    if not session.target.startswith(("http://", "https://")):
        return f"stdio://{quote(session.service, safe='')}", "/"
    scheme, _, rest = session.target.partition("://")
    authority, _, path = rest.partition("/")
    return f"{scheme}://{authority.rpartition('@')[2]}", f"/{path}"


def _request_bytes(message: MessageRecord) -> bytes:
    if message.method != api.METHOD:
        return _bytes(message.body)
    # The recorded header names the boundary or the charset that the body must have.
    headers = {name: value for name, value in message.headers if name == "content-type"}
    try:
        params = binary.joined(message.body)["params"]
        http = params["http"]
        return api.make_request(f"{http['method']} /", params["arguments"], http, headers).raw
    except (KeyError, TypeError, ValueError):  # withheld, or redaction has changed its shape
        return _bytes(message.body)


def _response(request: MessageRecord, responses: list[MessageRecord], reply: MessageRecord | None) -> Json:
    heads = [_head(message) for message in responses]
    line, headers = next(((line, headers) for line, headers in heads if line), ("", []))
    status = _status(line, request, responses)
    media_type, body = _response_body(request, responses, reply, _media_type(headers))
    content = {"size": len(body), "mimeType": media_type, **_text_fields(body)}
    if reply:
        gaps = [flag for flag in reply.flags if flag in ("truncated", "uninspected", "withheld")]
        if gaps:
            content["comment"] = f"The tape does not hold the whole body: {', '.join(gaps)}."
        coding = layout.read(reply.layout).coding
        if coding:
            headers = [*headers, ("content-encoding", coding)]
    return {
        "status": status,
        "statusText": _REASONS.get(status, ""),
        **_common(headers),
        "content": content,
        "redirectURL": dict(headers).get("location", ""),
    }


def _status(line: str, request: MessageRecord, responses: list[MessageRecord]) -> int:
    """Return the recorded status, or else the one that MCP on HTTP would have given. 0 means no response."""
    if line.isdecimal():
        return int(line)
    if responses:
        return 200
    return 0 if request.kind == "request" else 202


def _response_body(
    request: MessageRecord, responses: list[MessageRecord], reply: MessageRecord | None, media_type: str
) -> tuple[str, bytes]:
    """Return the media type and the body. Several messages become an event stream."""
    if not responses:
        return media_type, b""
    if request.method == api.METHOD:
        events = [message for message in responses if message is not reply]
        if not events:
            return media_type, _api_reply_bytes(responses[0])
    else:
        events = responses
        if len(events) == 1 and not media_type.startswith(_EVENTS):
            return media_type, _message_bytes(responses[0])
    return _EVENTS, b"".join(layout.event(message).raw for message in events)


def _api_reply_bytes(reply: MessageRecord) -> bytes:
    result = pointer.get(reply.body, "/result")
    if not isinstance(result, dict):
        return _bytes(reply.body)
    try:
        return layout.reply_bytes(result, Head(reply.headers), layout.read(reply.layout))
    except ValueError:  # redaction has changed its shape
        return _bytes(result.get("body"))


def _message_bytes(message: MessageRecord) -> bytes:
    if isinstance(message.body, dict) and "id" in message.body:
        return layout.message_bytes(message.body, layout.read(message.layout))
    return _bytes(message.body)


def _text_fields(body: bytes) -> dict[str, str]:
    try:
        return {"text": body.decode()}
    except UnicodeDecodeError:
        return {"text": base64.b64encode(body).decode(), "encoding": "base64"}


def _common(headers: list[tuple[str, str]]) -> dict[str, Json]:
    """Sizes are left unknown, since redaction has changed them."""
    return {"httpVersion": "HTTP/1.1", "cookies": [], "headers": _pairs(headers), "headersSize": -1, "bodySize": -1}


def _head(message: MessageRecord) -> tuple[str, list[tuple[str, str]]]:
    """Return the start line and the headers, which are empty if the message did not go over HTTP."""
    head = message.head
    if not isinstance(head, dict) or "headers" not in head:
        return "", []
    return head.get("line", ""), [(name, value) for name, value in head["headers"]]


def _media_type(headers: list[tuple[str, str]]) -> str:
    return dict(headers).get("content-type", _JSON)


def _pairs(pairs: list[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in pairs]


def _bytes(value: Json) -> bytes:
    return b"" if value is None else jsontext.as_text(value).encode("utf-8", "surrogateescape")
