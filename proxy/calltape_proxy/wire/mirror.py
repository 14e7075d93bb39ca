"""The HTTP headers in which a stateless MCP request repeats parts of its body."""

import base64
from collections.abc import Iterator

from calltape_proxy.wire import rpc
from calltape_proxy.wire.jsontext import Json
from calltape_proxy.wire.message import Head, Message

HEADER_MISMATCH = -32020
_NAMED_BY = {
    **dict.fromkeys(("tools/call", "prompts/get"), "name"),
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
    "resources/read": "uri",
}


def encode(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{base64.b64encode(text.encode('utf-8', 'replace')).decode()}?="


def decode(text: str) -> str:
    if not (text.startswith("=?base64?") and text.endswith("?=")):
        return text
    try:
        return base64.b64decode(text[9:-2]).decode("utf-8", "replace")
    except ValueError:
        return text


def headers(message: Message, tool: Json = None) -> dict[str, str]:
    """The headers for this body. `tool` is the called tool's definition as the service gave it."""
    made = {"mcp-protocol-version": str(rpc.meta(message).get(rpc.VERSION)), "mcp-method": message.method or ""}
    if isinstance(name := message.params.get(_NAMED_BY.get(message.method or "", "")), str):
        made["mcp-name"] = name
    if isinstance(tool, dict):
        made.update(_parameters(tool.get("inputSchema"), message.params.get("arguments")))
    return {name: encode(value) for name, value in made.items()}


def remade(head: Head, message: Message, tool: Json = None) -> Head:
    """The head with every mirrored header worked out again from the body."""
    stale = [name for name, _ in head.headers if name == "mcp-name" or name.startswith("mcp-param-")]
    return head.without(*stale).having(headers(message, tool))


def disagrees(head: Head, message: Message) -> str | None:
    """The name of a header that says something other than the body does."""
    for name, value in headers(message).items():
        if (given := head.get(name)) is not None and decode(given) != decode(value):
            return name
    return None


def _parameters(schema: Json, value: Json) -> Iterator[tuple[str, str]]:
    if not isinstance(schema, dict):
        return
    if isinstance(name := schema.get("x-mcp-header"), str) and isinstance(value, str | int | float):
        yield f"mcp-param-{name.lower()}", str(value).lower() if isinstance(value, bool) else str(value)
    if isinstance(value, dict) and isinstance(properties := schema.get("properties"), dict):
        for key, inner in properties.items():
            yield from _parameters(inner, value.get(key))
