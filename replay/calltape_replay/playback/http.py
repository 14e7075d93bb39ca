"""What an API's requests are matched on, apart from their headers."""

import base64
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import MessageRecord
from calltape_proxy.protocols import api, comparable, routes
from calltape_proxy.protocols.message import Head, Message
from calltape_proxy.tape import binary
from calltape_proxy.values import multipart
from calltape_replay.playback.interactions import Interaction, section

_JOINED_WORDS = re.compile(r"\w[-_. +]\w")
_MAX_SEGMENTS = 32


class Content(NamedTuple):
    """The name and the parameters that an API request is matched on."""

    name: str
    params: dict[str, Any]
    only_queries: bool  # it is GraphQL, and changes nothing


def recorded_head(record: MessageRecord) -> Head:
    """Return the headers of a recorded message."""
    return Head(record.headers)


def recorded_request(interaction: Interaction) -> Message | None:
    """Return the request as it would arrive, without any OpenAPI name, or None if the tape does not hold it."""
    params = section(binary.joined(interaction.request.body), "params")
    http = section(params, "http")
    headers = {name: value for name, value in interaction.request.headers if "method" in name or name == "content-type"}
    try:
        return api.make_request(f"{http['method']} {http['path']}", section(params, "arguments"), http, headers)
    except (KeyError, ValueError):  # it was withheld from the tape
        return None


def content(request: Message, target: str) -> Content:
    """Return what a request is matched on, without the query of the service's own URL, which the proxy added."""
    assert request.head
    params = api.read_request(Message.parse(request.raw, request.head)).params
    added = dict(parse_qsl(target.partition("?")[2]))
    arguments = {key: value for key, value in params["arguments"].items() if key not in added}
    if params["http"]["body"] == "base64":
        arguments["body"] = _as_text(arguments["body"])
    content_type = request.head.get("content-type") or ""
    name, arguments, operations = comparable.read(params["name"], arguments, params["http"], content_type)
    if params["http"]["body"] == "multipart":
        arguments = {key: _readable_part(value) for key, value in arguments.items()}
    only_queries = operations is not None and operations.complete and not operations.may_mutate
    # The operation is in the arguments too, and a placeholder may keep a recorded one from being parsed.
    return Content(name, {"name": routes.without_operation(name), "arguments": arguments}, only_queries)


def with_a_segment_as_id(content: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the content with each segment of its path that may be a person's name, such as `Ann Lee`, as an id.

    The tape has a placeholder there, which reads as an id although the live segment does not.
    """
    method, _, path = content["name"].partition(" ")
    segments = path.split("/", _MAX_SEGMENTS)
    for index, segment in enumerate(segments):
        if not _JOINED_WORDS.search(segment):
            continue
        arguments = dict(content.get("arguments", {}))
        ids = []
        for slot in routes.slots(routes.numbered(path)):
            ids.append(arguments.pop(f"{{{slot}}}" if f"{{{slot}}}" in arguments else slot, None))
        ids.insert(segments[:index].count("{id}"), segment)
        folded = "/".join([*segments[:index], "{id}", *segments[index + 1 :]])
        for slot, value in zip(routes.slots(routes.numbered(folded)), ids, strict=False):
            if value is not None:
                arguments[f"{{{slot}}}" if slot in arguments else slot] = value
        yield {**content, "name": f"{method} {folded}", "arguments": arguments}


def _readable_part(value: Json) -> Json:
    if isinstance(value, list):
        return [_readable_part(item) for item in value]
    if multipart.is_part(value) and "base64" in value:
        return {**value, "base64": _as_text(value["base64"])}
    return value


def _as_text(encoded: str) -> str:
    """A placeholder in binary content can be matched only once that is decoded."""
    return base64.b64decode(encoded).decode("utf-8", "surrogateescape")
