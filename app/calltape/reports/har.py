"""A session as HAR 1.2, for a browser's network panel. Traffic on stdio is shown as the POSTs that it would be."""

from collections import defaultdict
from http import HTTPStatus
from importlib.metadata import version
from typing import Any
from urllib.parse import parse_qsl, quote

from calltape_proxy.tape.records import CallRecord, MessageRecord, Recording, SessionRecord, as_json, timestamp
from calltape_proxy.wire import api, jsontext, rpc
from calltape_proxy.wire.jsontext import Json

_JSON = "application/json"


def har(recording: Recording) -> dict[str, Any]:
    """One entry for each message from the agent. What else it got is in the entry that was then the latest."""
    asked: list[MessageRecord] = []
    told: dict[int, list[MessageRecord]] = defaultdict(list)
    of_call: dict[int | None, int] = {}
    for message in recording.messages:
        if message.direction == "to-service" and message.delivery != "made":
            asked.append(message)
            if message.call and message.answers is None:
                of_call[message.call] = message.n
        elif message.direction == "to-agent" and message.delivery != "stopped" and asked:
            told[message.answers or of_call.get(message.call) or asked[-1].n].append(message)
    calls = {call.seq: call for call in recording.calls}
    entries = [_entry(recording.session, one, told[one.n], calls.get(one.call or 0)) for one in asked]
    creator = {"name": "calltape", "version": version("calltape")}
    return {"log": {"version": "1.2", "creator": creator, "entries": entries, "_session": as_json(recording.session)}}


def _entry(session: SessionRecord, asked: MessageRecord, told: list[MessageRecord], call: CallRecord | None) -> Json:
    reply = next((message for message in told if message.answers == asked.n), None)
    wait = round(max(0, reply.at - asked.at) * 1000, 3) if reply else 0
    entry = {
        "startedDateTime": timestamp(asked.at),
        "time": wait,
        "request": _request(session, asked),
        "response": _response(asked, told, reply),
        "cache": {},
        "timings": {"send": 0, "wait": wait, "receive": 0},
        "comment": call.name if call else asked.method or "",
    }
    return entry | ({"_call": {"seq": call.seq, "class": call.tool_class, "outcome": call.outcome}} if call else {})


def _request(session: SessionRecord, message: MessageRecord) -> Json:
    line, headers = _head(message)
    method, _, target = line.partition(" ")
    scheme, found, rest = session.target.partition("://")
    if not (found and scheme in ("http", "https")):
        scheme, rest = "stdio", quote(session.service, safe="")
    host, slash, path = rest.partition("/")
    target = target if session.protocol == "api" and target else slash + path or "/"
    text = _request_text(message)
    query = parse_qsl(target.partition("?")[2], keep_blank_values=True)
    request = {"method": method or "POST", "url": f"{scheme}://{host.rpartition('@')[2]}{target}"}
    body = {"postData": {"mimeType": _media(headers), "text": text}} if text else {}
    return {**request, **_common(headers), "queryString": _pairs(query), **body}


def _request_text(message: MessageRecord) -> str:
    if message.method != api.METHOD:
        return _text(message.body)
    try:
        params = message.body["params"]
        return api.make_request(params["name"], params["arguments"], params["http"]).raw.decode("utf-8", "replace")
    except (KeyError, TypeError, ValueError):  # withheld, or redaction has changed its shape
        return _text(message.body)


def _response(asked: MessageRecord, told: list[MessageRecord], reply: MessageRecord | None) -> Json:
    line, headers = next((head for head in map(_head, told) if head[0]), ("", []))
    status = int(line) if line.isdecimal() else 200 if told else 0 if asked.kind == "request" else 202
    result = reply.body.get("result") if reply and isinstance(reply.body, dict) else None
    content: dict[str, Any] = {"mimeType": _media(headers)}
    if len(told) > 1 or content["mimeType"].startswith("text/event-stream"):
        events = ("".join(f"data: {line}\n" for line in _text(one.body).split("\n")) + "\n" for one in told)
        content = {"mimeType": "text/event-stream", "text": "".join(events)}
    elif asked.method == api.METHOD and isinstance(result, dict):
        form = result.get("format")
        content["text"] = _text(result.get("body")) if form else _json(rpc.data(result))
        content |= {"encoding": "base64"} if form == "base64" else {}
    else:
        content["text"] = _text(told[0].body) if told else ""
    return {
        "status": status,
        "statusText": next((known.phrase for known in HTTPStatus if known == status), ""),
        **_common(headers),
        "content": {"size": len(content["text"].encode("utf-8", "replace")), **content},
        "redirectURL": dict(headers).get("location", ""),
    }


def _common(headers: list[tuple[str, str]]) -> dict[str, Json]:
    """Sizes are left unknown, since redaction has changed them."""
    return {"httpVersion": "HTTP/1.1", "cookies": [], "headers": _pairs(headers), "headersSize": -1, "bodySize": -1}


def _head(message: MessageRecord) -> tuple[str, list[tuple[str, str]]]:
    head = message.head if isinstance(message.head, dict) and "headers" in message.head else {}
    return head.get("line", ""), [(name, value) for name, value in head.get("headers", ())]


def _media(headers: list[tuple[str, str]]) -> str:
    return dict(headers).get("content-type", _JSON)


def _pairs(pairs: list[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in pairs]


def _json(value: Json) -> str:
    return "" if value is None else jsontext.dump_text(value)


def _text(value: Json) -> str:
    return value if isinstance(value, str) else _json(value)
