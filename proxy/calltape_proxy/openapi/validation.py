"""How a request or its reply departs from its operation."""

import contextlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs

from calltape_proxy.openapi.conformance import departures
from calltape_proxy.openapi.operation import Operation, is_json, separator_of
from calltape_proxy.openapi.schemas import Schemas, resolve
from calltape_proxy.wire import jsontext
from calltape_proxy.wire.jsontext import Json
from calltape_proxy.wire.message import UNREADABLE, Message

MAX_BODY = 256 << 10  # checking a larger one would hold up other messages


def of_request(operation: Operation, request: Message, slots: dict[str, str], supplied: set[str]) -> Iterator[str]:
    head = request.head
    assert head
    query = parse_qs(head.target.partition("?")[2], keep_blank_values=True)
    headers = {name: [text] for name in operation.parameters("header") if (text := head.get(name.lower())) is not None}
    for place, given in (
        ("path", {name: [text] for name, text in slots.items()}),
        ("query", query),
        ("header", headers),
    ):
        wanted = {
            name: one
            for name, one in operation.parameters(place).items()
            if "schema" in one and _kinds(operation, one["schema"]) != {"object"} and name.lower() not in supplied
        }
        schema = {
            "properties": {name: one["schema"] for name, one in wanted.items()},
            "required": [name for name, one in wanted.items() if one.get("required")],
        }
        values = {name: _typed(operation, one, given[name]) for name, one in wanted.items() if name in given}
        for problem in departures(operation.schemas.standalone(schema), values) if wanted else []:
            yield f"in the request's {place}, {problem}."
    body = operation.request_body
    if request.raw:
        yield from _of_body(operation, operation.schemas, body.get("content"), request, "request")
    elif body.get("required"):
        yield "the request has no body, and needs one."


def of_reply(operation: Operation, schemas: Schemas, reply: Message) -> Iterator[str]:
    assert reply.head
    status = str(reply.head.status)
    responses = {str(key).upper(): one for key, one in (operation.given.get("responses") or {}).items()}
    key = next((key for key in (status, f"{status[0]}XX", "DEFAULT") if key in responses), None)
    if key is None and responses:
        yield f"the description does not list the status {status}."
    elif key and reply.raw and not reply.streamed:
        content = (resolve(operation.document, responses[key]) or {}).get("content")
        yield from _of_body(operation, schemas, content, reply, "reply")


def _of_body(operation: Operation, schemas: Schemas, content: Json, message: Message, side: str) -> Iterator[str]:
    assert message.head
    if not content:
        return
    kind = message.head.media_type
    listed = {key.partition(";")[0].strip().lower(): one or {} for key, one in content.items()}
    key = next((key for key in (kind, kind.partition("/")[0] + "/*", "*/*") if key in listed), None)
    if key is None:
        yield f"the {side}'s body is {kind or 'of no type'}, not {' or '.join(listed)}."
        return
    schema = listed[key].get("schema")
    if schema is None or len(message.raw) > MAX_BODY:
        return
    if is_json(kind):
        value = Message.parse(message.raw).value
    elif kind.endswith("urlencoded") and (fields := schemas.fields(schema)):
        form = parse_qs(message.raw.decode(errors="replace"), keep_blank_values=True)
        value = {name: _typed(operation, {"schema": fields[0].get(name)}, texts) for name, texts in form.items()}
    else:
        return
    for problem in ["the text is not JSON"] if value is UNREADABLE else departures(schemas.standalone(schema), value):
        yield f"in the {side}'s body, {problem}."


def _kinds(operation: Operation, schema: Json, depth: int = 0) -> set[str]:
    schema = resolve(operation.document, schema)
    if not isinstance(schema, dict) or depth > 8:
        return set()
    kind = schema.get("type", [])
    parts = [one for key in ("allOf", "anyOf", "oneOf") for one in schema.get(key, [])]
    inner = {name for part in parts for name in _kinds(operation, part, depth + 1)}
    listed = {"number"} if any(not isinstance(one, str | None) for one in schema.get("enum", [])) else set()
    return ({kind} if isinstance(kind, str) else set(kind)) - {"null"} | inner | listed


def _typed(operation: Operation, parameter: dict[str, Any], texts: list[str]) -> Json:
    """A parameter travels as text, and is read here as the type that its schema names."""
    schema = resolve(operation.document, parameter["schema"])
    kinds = _kinds(operation, schema)
    if "array" in kinds:
        is_form = parameter.get("in", "query") == "query" and parameter.get("style", "form") == "form"
        if not parameter.get("explode", is_form):
            texts = [part for text in texts for part in text.split(separator_of(parameter))]
        choices = [schema, *(resolve(operation.document, one) for one in schema.get("anyOf", []))]
        items: Json = next((one["items"] for one in choices if "items" in one), {})
        return [_typed(operation, {"schema": items}, [text]) for text in texts]
    if kinds and "string" not in kinds:
        with contextlib.suppress(ValueError):
            return jsontext.parse(texts[-1].lower() if "boolean" in kinds else texts[-1])
    return texts[-1]
