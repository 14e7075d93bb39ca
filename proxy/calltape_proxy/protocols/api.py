"""A plain HTTP exchange in the shape of a call, so that the pipeline treats it like any other.

A request's value is `{method: "http/request", params: {name, arguments, http}}`. The arguments are the path's ids,
the query and the body's fields in one object, and `http` says where each came from. A reply's value is
`{result: {status, body, format?}}`, where a format of `text` or `base64` marks a body that is not JSON.
"""

import base64
import contextlib
from collections.abc import Collection
from dataclasses import replace
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, quote_plus

from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import Outcome
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import MessageRecord
from calltape_proxy.model.result import OUTCOME_KEY
from calltape_proxy.protocols import graphql, overrides, readings, routes
from calltape_proxy.protocols.message import UNREADABLE, Head, Message, ParseError
from calltape_proxy.protocols.readings import charset
from calltape_proxy.protocols.sse import Event
from calltape_proxy.values import multipart, pointer, styles

METHOD = "http/request"
READ_METHODS = ("GET", "HEAD", "OPTIONS")
FORM = "application/x-www-form-urlencoded"
_MEDIA = {"form": FORM, "text": "text/plain", "base64": "application/octet-stream"}
_RESERVED = ":/?@!$'()*,"  # those that cannot end or split a value in a query


class ApiRequest(Message):
    __slots__ = ()

    def edited(self, value: Json) -> Message:
        assert self.head
        boundary = multipart.boundary_of(self.head.get("content-type") or "")
        target, raw, media_type = _render(value["params"]["http"], value["params"]["arguments"], boundary)
        old_target, old_raw, old_media_type = _render(self.params["http"], self.params["arguments"], boundary)
        # A part that the edit leaves alone keeps the bytes that the agent sent.
        if target == old_target:
            target = self.head.target
        if raw == old_raw:
            raw = self.raw
        elif form_of(value) == "text":
            raw = _body_bytes("text", readings.as_text(raw), self.head)
        head = replace(self.head, target=target)
        if media_type != old_media_type:  # the new content holds the old boundary
            head = head.having({"content-type": media_type})
        return ApiRequest(raw, value, head)


class ApiReply(Message):
    __slots__ = ()

    def edited(self, value: Json) -> Message:
        assert self.head
        result = value["result"]
        return ApiReply(_body_bytes(result.get("format"), result["body"], self.head), value, self.head)


class ApiEvent(Message):
    """One event of an API's stream. It is data, even where it has the keys of a JSON-RPC message."""

    __slots__ = ()

    def __init__(self, raw: bytes, value: Json, head: Head | None = None, event: Event | None = None) -> None:
        super().__init__(raw, value, head, event)
        self.id = self.method = None
        self.params, self.result = {}, {}

    @property
    def is_reply(self) -> bool:
        return False

    @property
    def parts(self) -> None:
        return None


def read_request(body: Message) -> ApiRequest:
    """Return the call that an HTTP request makes. `body` is the request parsed as an ordinary message."""
    head = body.head
    assert head
    path, _, query_text = head.target.partition("?")
    template, ids = routes.fold(path)
    query = _pairs(query_text)
    form, arguments = _read_arguments(body, head)
    parse_error = _request_parse_error(body, head, query, arguments)
    # A name that is taken gets a mark: `?page` for one from the query, and `{id}` for one from the path.
    arguments.update({f"?{key}" if key in arguments else key: value for key, value in query.items()})
    query_keys = [f"?{key}" if f"?{key}" in arguments else key for key in query]
    arguments.update({f"{{{key}}}" if key in arguments else key: value for key, value in ids.items()})
    http = {"method": head.method, "path": template, "query": query_keys, "body": form}
    name = routes.name(method_of(head), template)
    operations = graphql.read(arguments, http)
    if operations and operations.label:
        name = f"{name} {operations.label}"
    message = ApiRequest(body.raw, _request_value(name, arguments, http), head)
    message.parse_error = parse_error
    message.packed = body.packed
    message.upload = body.upload
    return message


def _request_parse_error(body: Message, head: Head, query: dict[str, Any], fields: dict[str, Any]) -> ParseError | None:
    is_json = body.value is not UNREADABLE
    if head.media_type == FORM and is_json and b"&" in body.raw:
        return ParseError("is labelled as a form, and holds JSON that a form reader would split")
    for key, value in query.items():
        if key in fields and jsontext.as_text(fields[key]) != jsontext.as_text(value):
            return ParseError("gives one field two values, in the query and in the body")
    is_unread = body.upload is not None or (body.packed is not None and not body.raw)
    if is_json or "json" in head.media_type or is_unread:
        return body.parse_error
    return None  # a body of another type need not be JSON


def _read_arguments(body: Message, head: Head) -> tuple[str | None, dict[str, Any]]:
    """Return the form of a request's body, and the arguments that it holds."""
    if not body.raw:
        return None, {}
    if head.media_type == multipart.MEDIA_TYPE:
        with contextlib.suppress(multipart.NotPlain):
            return "multipart", multipart.parse(body.raw, head.get("content-type") or "")
    form, content = _read_body(body)
    if form == "text" and head.media_type == FORM:
        return "form", _pairs(content)
    if form is None and isinstance(content, dict):
        return "fields", dict(content)
    return form or "json", {"body": content}


def method_of(head: Head) -> str:
    """Return the method after any override header. A service may ignore one, so it never makes a write a read."""
    method = next(iter(overrides.header_methods(head)), head.method)
    return head.method if method in READ_METHODS else method


def make_request(
    name: str, arguments: dict[str, Any], http: dict[str, Any] | None = None, headers: dict[str, str] | None = None
) -> ApiRequest:
    """Return the request for a call such as `GET /bookings/{id}`. Raises ValueError if the name or an id is wrong.

    Arguments that the path does not take go to the query of a GET, HEAD or DELETE, and else to a JSON body.
    `http` overrides that, with the keys that a recorded request has.
    """
    method, _, path = routes.without_operation(name).partition(" ")
    given = http or {}
    template = given.get("path") or routes.numbered(path)
    if not (method.isalpha() and method.isupper() and template.startswith("/")):
        raise ValueError("an API call is named by its method and path, such as 'GET /bookings/{id}'")
    http = _placement(method, template, arguments, given)
    form = http["body"]
    given_headers = {key.lower(): value for key, value in (headers or {}).items()}
    target, raw, media_type = _render(http, arguments, multipart.boundary_of(given_headers.get("content-type", "")))
    if form == "multipart":  # the header must name the boundary that the body has
        given_headers.pop("content-type", None)
    head = Head([("content-type", media_type)] if form else [], http["method"], target).having(given_headers)
    if form == "text" and "body" in arguments:  # in the charset that the header names
        raw = _body_bytes(form, arguments["body"], head)
    return ApiRequest(raw, _request_value(name, arguments, http), head)


def _placement(method: str, template: str, arguments: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return a request's `http`, which says where each argument goes. What `given` says stands."""
    in_path = [_slot_argument(slot, arguments) for slot in routes.slots(template)]
    for key in in_path:
        if key not in arguments:
            raise ValueError(f"the path needs the argument '{key}'")
    rest = [key for key in arguments if key not in in_path]
    has_no_body = method in (*READ_METHODS, "DELETE") and not given.get("body")
    query = given.get("query", [key for key in rest if has_no_body or key.startswith("?")])
    has_fields = method in ("POST", "PUT", "PATCH") or any(key not in query for key in rest)
    form = given.get("body", "fields" if has_fields else None)
    http = {"method": given.get("method", method), "path": template, "query": query, "body": form}
    if "styles" in given:
        http["styles"] = given["styles"]
    return http


def _slot_argument(slot: str, arguments: dict[str, Any]) -> str:
    """Return the name of the argument that fills a slot of the path: `{id}` if there is one, and else `id`."""
    marked = f"{{{slot}}}"
    return marked if marked in arguments else slot


def read_reply(body: Message) -> ApiReply:
    """Return an HTTP response as a call's reply. `body` is the response parsed as an ordinary message."""
    assert body.head
    form, content = _read_body(body)
    result = {"status": body.head.status, "body": content}
    if form:
        result["format"] = form
    message = ApiReply(body.raw, {"id": 0, "result": result}, body.head)
    is_undecodable = body.packed is not None and not body.raw
    if body.value is not UNREADABLE or is_undecodable:
        message.parse_error = body.parse_error
    message.packed = body.packed
    return message


def recorded_reply_head(record: MessageRecord) -> Head | None:
    """Return the head of a recorded API response, or None for any other message."""
    if record.method != METHOD or record.direction != "to-agent" or record.kind != "reply":
        return None
    return Head(record.headers, status=200)


def make_reply(result: dict[str, Any], headers: list[tuple[str, str]]) -> ApiReply:
    """Return the HTTP response that holds a result. This is the reverse of `read_reply`."""
    head = Head(headers, status=result["status"])
    return ApiReply(_body_bytes(result.get("format"), result.get("body"), head), {"id": 0, "result": result}, head)


def problem(text: str, outcome: Outcome, status: int = 403, headers: dict[str, str] | None = None) -> ApiReply:
    """Return a response of calltape's own, as RFC 9457 problem details."""
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": text, OUTCOME_KEY: outcome}
    all_headers = {"content-type": "application/problem+json", **(headers or {})}
    return make_reply({"status": status, "body": body}, list(all_headers.items()))


def _request_value(name: str, arguments: dict[str, Any], http: dict[str, Any]) -> Json:
    return {"id": 0, "method": METHOD, "params": {"name": name, "arguments": arguments, "http": http}}


def _pairs(text: str) -> dict[str, Any]:
    values: dict[str, list[str]] = {}
    for key, value in parse_qsl(text, keep_blank_values=True, errors="surrogateescape"):
        values.setdefault(key, []).append(value)
    return {key: found[0] if len(found) == 1 else found for key, found in values.items()}


def other_readings(message: Message) -> list[readings.Reading]:
    """Return the readings of any message's HTTP body that its value does not hold."""
    if message.head is None or not readings.may_differ(message.head):
        return []
    decoded = isinstance(message, ApiRequest | ApiReply) and is_decoded(message.value)
    return list(readings.of_body(message.raw, message.head, is_decoded=decoded))


def form_of(value: Json) -> str | None:
    """Return the form of the body in a request's or a reply's value, such as `text`."""
    form = pointer.get(value, "/params/http/body")
    if not isinstance(form, str):
        form = pointer.get(value, "/result/format")
    return form if isinstance(form, str) else None


def is_decoded(value: Json) -> bool:
    """Return whether a request or a reply holds its body as text in the charset of its head."""
    return form_of(value) in ("text", "form")


def text_bytes(value: Json, head: Head) -> bytes:
    """Return the bytes that a stored text or form stands for, without a form's escapes. Any other body gives none."""
    if not is_decoded(value):
        return b""
    if "result" in value:
        text = str(value["result"].get("body"))
    elif form_of(value) == "text":
        text = str(value["params"]["arguments"].get("body"))
    else:
        in_url = _url_arguments(value["params"])
        fields = [(key, item) for key, item in value["params"]["arguments"].items() if key not in in_url]
        text = "&".join(f"{key}={item}" if item else key for key, item in fields)
    try:
        return _body_bytes("text", text, head)
    except UnicodeError:
        return text.encode(charset(head), "replace")


def with_binary_body(value: Json, encoded: str) -> Json:
    """Return a request's or a reply's value with this base64 in place of its body."""
    if "result" in value:
        return {**value, "result": {**value["result"], "body": encoded, "format": "base64"}}
    params = value["params"]
    arguments = {"?body" if key == "body" else key: item for key, item in _url_arguments(params).items()}
    query = ["?body" if key == "body" else key for key in params["http"]["query"]]
    http = {**params["http"], "query": query, "body": "base64"}
    return {**value, "params": {**params, "arguments": {"body": encoded, **arguments}, "http": http}}


def _url_arguments(params: dict[str, Any]) -> dict[str, Any]:
    arguments, http = params["arguments"], params["http"]
    keys = [*http["query"], *(_slot_argument(slot, arguments) for slot in routes.slots(http["path"]))]
    return {key: arguments[key] for key in keys if key in arguments}


def _read_body(body: Message) -> tuple[str | None, Json]:
    if body.value is not UNREADABLE and body.value is not None:
        return None, body.value
    if not body.raw:
        return None, None
    assert body.head
    textual = body.head.media_type.startswith(("text/", "multipart/")) or "json" in body.head.media_type
    try:
        return "text", body.raw.decode(charset(body.head), "surrogateescape" if textual else "strict")
    except UnicodeError:
        return "base64", base64.b64encode(body.raw).decode()


def _body_bytes(form: str | None, content: Json, head: Head | None) -> bytes:
    if form == "base64":
        return base64.b64decode(content)
    if form == "text":
        return str(content).encode(charset(head), "surrogateescape")
    return b"" if content is None else jsontext.dump(content)


def _encode(fields: dict[str, Any], reserved: Collection[str] = ()) -> str:
    pairs = []
    for key, value in fields.items():
        name = quote_plus(key, errors="surrogateescape")
        safe = _RESERVED if key in reserved else ""
        for item in styles.as_list(value):
            pairs.append(f"{name}={quote_plus(jsontext.as_text(item), safe, errors='surrogateescape')}")
    return "&".join(pairs)


def _render(http: dict[str, Any], arguments: dict[str, Any], boundary: str | None) -> tuple[str, bytes, str]:
    """Return a request's target, its body and the body's media type."""
    rest, styled = dict(arguments), styles.by_argument(http)
    path: str = http["path"]
    for slot in routes.slots(path):
        key = _slot_argument(slot, rest)
        if key in rest:
            path = path.replace(f"{{{slot}}}", styles.in_path(slot, rest.pop(key), styled.get(key)))
    query = {key.removeprefix("?"): rest.pop(key) for key in http["query"] if key in rest}
    form = http["body"]
    media_type = _MEDIA.get(form, "application/json")
    if form == "fields":
        raw = jsontext.dump(rest)
    elif form == "multipart":
        raw, boundary = multipart.render(styles.form_fields(rest, styled), boundary)
        media_type = f'{multipart.MEDIA_TYPE}; boundary="{boundary}"'
    elif form == "form":
        raw = _encode(styles.form_fields(rest, styled)).encode()
    else:
        raw = b""
        if form and "body" in rest:
            raw = _body_bytes(form, rest.pop("body"), None)
        query.update(rest)
    if query:
        reserved = [key.removeprefix("?") for key, style in styled.items() if style == styles.RESERVED]
        separator = "&" if "?" in path else "?"
        path += separator + _encode(query, reserved)
    return path, raw, media_type
