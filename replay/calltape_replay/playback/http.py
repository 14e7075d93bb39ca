"""A plain API's side of playback: what its requests are matched on, and its responses made fit to send again."""

import re
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from email.utils import formatdate, parsedate_to_datetime
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.tape.records import MessageRecord
from calltape_proxy.wire import api, jsontext, sse
from calltape_proxy.wire.jsontext import Json
from calltape_proxy.wire.message import Head, Headers, Item, Message
from calltape_replay.playback.bindings import Bindings
from calltape_replay.playback.takes import Take, section

# They describe bytes or a connection that playback does not have.
_STALE = {"content-encoding", "transfer-encoding", "connection", "keep-alive", "alt-svc", "strict-transport-security"}
_STALE |= {"content-md5", "content-digest", "repr-digest", "digest"}
_ADDRESSES = ("location", "content-location", "link")
# Whether a request has these can decide between a 200 and a 401, a 304 or a 206.
_TELLING = ("authorization", "x-api-key", "api-key", "cookie", "if-none-match", "if-modified-since", "range")
_BOUNDARY = re.compile(r"--([^\r\n]{1,70})\r\n(?i:content-)")


def recorded_head(record: MessageRecord) -> Head:
    pairs = record.head.get("headers", []) if isinstance(record.head, dict) else []
    return Head([(str(name).lower(), str(value)) for name, value in pairs])


def recorded_request(take: Take) -> Message | None:
    """The request as it would arrive, which undoes any names that an OpenAPI description gave it."""
    http = section(take.params, "http")
    overrides = {name: value for name, value in recorded_head(take.request).headers if "method" in name}
    try:
        made = api.make_request(f"{http['method']} {http['path']}", section(take.params, "arguments"), http, overrides)
    except (KeyError, ValueError):  # it was withheld from the tape
        return None
    return made


def content(request: Message, target: str) -> dict[str, Any]:
    """Leaves out the query of the service's own address, which the proxy added, and a multipart body's boundary."""
    params = api.read_request(Message.parse(request.raw, request.head)).params
    added = dict(parse_qsl(target.partition("?")[2]))
    arguments = {key: value for key, value in params["arguments"].items() if key not in added}
    if isinstance(body := arguments.get("body"), str) and (found := _BOUNDARY.match(body)):
        arguments["body"] = body.replace(found[1], "boundary")
    return {"name": params["name"], "arguments": arguments}


def manner(head: Head, params: dict[str, Any]) -> Hashable:
    slash = str(section(params, "http").get("path")).endswith("/")
    return slash, head.get("accept"), *(head.get(name) is not None for name in _TELLING)


def response(take: Take, request: Head, bindings: Bindings, target: str, scheme: str) -> Iterator[Item]:
    record, result = take.reply, take.result
    headers = [("content-type", "text/event-stream")]  # a stream that never ended has left no head
    if record and record.head:
        origins = [f"http://{host}" for host in [recorded_head(take.request).get("host")] if host]
        with suppress(ValueError):
            origins.append(f"{urlsplit(target).scheme}://{urlsplit(target).netloc.rpartition('@')[2]}")
        here = f"{scheme}://{host}" if (host := request.get("host")) else ""
        headers = _headers(record, bindings, _mover(origins, here), secure=scheme == "https")
    elif record:
        headers = [("content-type", "application/json")]
    headers = [pair for pair in headers if pair[0] != "content-length" or request.method == "HEAD"]
    literal = record.literal if record else []
    body = result.get("body") if result.get("format") == "base64" else bindings.echo(result.get("body"), literal)
    whole = api.make_reply({"status": 200, **result, "body": body}, headers)
    events = [step for step in take.steps if isinstance(step, MessageRecord)]
    if events:
        assert whole.head
        yield whole.head
        yield from (_event(event, bindings) for event in events)
        whole.streamed = True
    yield whole


def _event(record: MessageRecord, bindings: Bindings) -> Message:
    value: Json = bindings.echo(record.body, record.literal)
    data = value.encode("utf-8", "surrogateescape") if isinstance(value, str) else jsontext.dump(value)
    fields = [str(line).encode() for line in (record.head or {}).get("fields", [])]
    return api.ApiEvent(data, Message.parse(data).value, None, sse.Event(sse.render(data, fields), data, fields))


def _mover(origins: list[str], here: str) -> Callable[[str], str]:
    """An address at the recorded service must lead back to playback, or the client would go live."""
    pattern = re.compile(rf"(?:^|(?<=<))(?:{'|'.join(map(re.escape, origins)) or '(?!)'})(?=[/?#>]|$)", re.IGNORECASE)
    return lambda value: pattern.sub(lambda _: here, value) or "/"


def _headers(record: MessageRecord, bindings: Bindings, move: Callable[[str], str], *, secure: bool) -> Headers:
    def spelled(found: re.Match[str], safe: str) -> str:
        return quote(str(bindings.echo(found[0], record.literal)), safe=safe, errors="surrogateescape")

    headers = []
    for name, value in recorded_head(record).headers:
        if name in _ADDRESSES:
            value = move(PLACEHOLDER.sub(lambda found: spelled(found, "@"), value))
        else:
            value = PLACEHOLDER.sub(lambda found: spelled(found, " !#$%&'()*+/:<=>?@[]^`{|}"), value)
        if name == "set-cookie":
            value = _cookie(value, time.time() - record.at, secure=secure)
        elif name == "date":
            value = formatdate(usegmt=True)
        if name not in _STALE:
            headers.append((name, value))
    return headers


def _cookie(value: str, age: float, *, secure: bool) -> str:
    """A cookie that the client will keep: for this host, on this scheme, and for as long as the service meant."""
    pair, *attributes = value.split(";")
    kept = [pair]
    for attribute in attributes:
        name, _, given = attribute.strip().partition("=")
        if name.lower() == "expires":
            with suppress(ValueError, OverflowError):
                attribute = f" {name}={formatdate(parsedate_to_datetime(given).timestamp() + age, usegmt=True)}"
        if name.lower() != "domain" and (secure or name.lower() != "secure"):
            kept.append(attribute)
    return ";".join(kept)
