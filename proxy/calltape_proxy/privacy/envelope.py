"""The parts of a JSON-RPC message that have to survive masking, or the message is of no use."""

import re
from collections.abc import Callable

from calltape_proxy.model.jsontext import Json, dump
from calltape_proxy.values import pointer

# A private value is in one of these only by chance. Any other method is text that a peer chose.
_PROTOCOL_METHOD = re.compile(
    r"initialize|ping|server/discover|subscriptions/listen|completion/complete|elicitation/create|logging/setLevel"
    r"|sampling/createMessage|roots/list|tools/(?:call|list)|prompts/(?:get|list)|(?:http|model)/request"
    r"|resources/(?:list|read|subscribe|unsubscribe|templates/list)|tasks/(?:cancel|get|list|result|update)"
    r"|notifications/(?:cancelled|initialized|message|progress|tasks(?:/status)?|subscriptions/acknowledged"
    r"|elicitation/complete|resources/updated|(?:prompts|resources|roots|tools)/list_changed)"
)
_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z_/.-]*[0-9]{0,3}")
# What the protocol itself says in a message, which a name under `redact.fields` is not meant for.
# A list stands for every item of an array, and None for a string.
_PEER = dict.fromkeys(["name", "title", "version"])
_DESCRIBED = dict.fromkeys(["name", "title", "description"])
_CONTENT = dict.fromkeys(["type", "mimeType"])
_RESOURCE = dict.fromkeys(["name", "uri", "uriTemplate", "mimeType"])
_PROTOCOL_FIELDS: Json = {
    "jsonrpc": None,
    "params": {**dict.fromkeys(["name", "uri", "protocolVersion", "level"]), "clientInfo": _PEER},
    "result": {
        **dict.fromkeys(["protocolVersion", "resultType"]),
        "serverInfo": _PEER,
        "content": [_CONTENT | _RESOURCE],
        "contents": [_RESOURCE],
        "messages": [{"role": None, "content": _CONTENT}],
        "tools": [_DESCRIBED],
        "prompts": [{**_DESCRIBED, "arguments": [_DESCRIBED]}],
        "resources": [_RESOURCE],
        "resourceTemplates": [_RESOURCE],
    },
}


def ids(message: Json, *, strings: bool) -> list[tuple[str, Json]]:
    """Return the pointers and values of a message's ids and standard method. A value that is no message has none.

    An id that is a string is included only with `strings`, since it could hold a private value.
    """
    if not _is_message(message):
        return []
    identifiers = [("/id", message.get("id"))]
    if isinstance(params := message.get("params"), dict):
        identifiers += [(f"/params/{key}", params.get(key)) for key in ("requestId", "progressToken")]
        if isinstance(meta := params.get("_meta"), dict):
            identifiers.append(("/params/_meta/progressToken", meta.get("progressToken")))
    elif isinstance(error := message.get("error"), dict):
        identifiers.append(("/error/code", error.get("code")))
    id_types = (int, float, str) if strings else (int, float)
    found = [(place, value) for place, value in identifiers if isinstance(value, id_types)]
    if isinstance(method := message.get("method"), str) and _PROTOCOL_METHOD.fullmatch(method):
        found.append(("/method", method))
    return found


def _names(message: Json) -> list[tuple[str, str]]:
    """Return the pointer and text of the name that a peer chose: a tool's, a prompt's or a method of its own."""
    method = message.get("method") if _is_message(message) else None
    if method in ("tools/call", "prompts/get"):
        place, name = "/params/name", pointer.get(message, "/params/name")
    elif isinstance(method, str) and not _PROTOCOL_METHOD.fullmatch(method):
        place, name = "/method", method
    else:
        return []
    return [(place, name)] if isinstance(name, str) and _PLAIN_NAME.fullmatch(name) else []


def with_protocol_fields(original: Json, target: Json, rewrite: Callable[[str], Json]) -> Json:
    """Return `target` with the rewritten strings of `original` that name its tools, peers and types of content."""
    return _merge(original, target, _PROTOCOL_FIELDS, rewrite) if _is_message(original) else target


def _merge(original: Json, target: Json, fields: Json, rewrite: Callable[[str], Json]) -> Json:
    if fields is None:
        return rewrite(original) if isinstance(original, str) else target
    if not type(original) is type(target) is type(fields):
        return target
    if isinstance(fields, list):
        return [_merge(old, new, fields[0], rewrite) for old, new in zip(original, target, strict=True)]
    shared = fields.keys() & original.keys() & target.keys()
    return target | {key: _merge(original[key], target[key], fields[key], rewrite) for key in shared}


def _is_message(value: Json) -> bool:
    return isinstance(value, dict) and ("jsonrpc" in value or ("method" in value and "params" in value))


def is_intact(original: Json, masked: bytes) -> bool:
    """Return whether the masked text still holds the envelope, which saves parsing it."""
    if isinstance(original, list):
        return all(is_intact(item, masked) for item in original[:100] if isinstance(item, dict))
    if type(original) is dict and len(original) == 3 and "result" in original and type(original.get("id")) is int:
        return b'"id":%d' % original["id"] in masked or "jsonrpc" not in original  # a plain reply, which most are
    kept = [*ids(original, strings=False), *_names(original)]
    return all(dump({place.rpartition("/")[2]: value})[1:-1] in masked for place, value in kept)


def restore(original: Json, masked: Json, rewrite: Callable[[str], str], *, strings: bool) -> Json:
    """Return the masked message or batch with its envelope put back. `strings` is as for `ids`.

    A tool's name is no person's for standing beside an email, but it may hold a value. `rewrite` masks it by itself.
    """
    if isinstance(original, list) and isinstance(masked, list):
        return [
            restore(old, new, rewrite, strings=strings) if isinstance(old, dict) else new
            for old, new in zip(original, masked, strict=True)
        ]
    names = [(place, rewrite(name)) for place, name in _names(original)]
    for place, value in [*ids(original, strings=strings), *names]:
        if pointer.get(masked, place) != value:
            masked = pointer.put(masked, place, value)
    return masked


def catalogue(value: Json) -> tuple[str, list[Json]] | None:
    """Return the pointer and the list of tools, if the value is a `tools/list` reply, its result or that list."""
    for place in ("/result/tools", "/tools", ""):
        tools = pointer.get(value, place)
        if isinstance(tools, list) and tools and all(isinstance(tool, dict) and "name" in tool for tool in tools):
            return place, tools
    return None
