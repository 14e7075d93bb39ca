"""The parts of a JSON-RPC message that have to survive masking, or the message is of no use."""

import re

from calltape_proxy import pointer
from calltape_proxy.wire.jsontext import Json

_IDS = ("/id", "/params/requestId", "/params/progressToken", "/params/_meta/progressToken", "/error/code")
_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z_/.-]*[0-9]{0,3}")


def ids(message: Json, *, strings: bool) -> list[tuple[str, Json]]:
    """The pointers and values of a message's ids, method and tool name. A value that is no message has none."""
    if not isinstance(message, dict) or not ("jsonrpc" in message or ("method" in message and "params" in message)):
        return []
    kept = [(place, pointer.get(message, place)) for place in _IDS]
    kept = [
        (place, value)
        for place, value in kept
        if isinstance(value, int | float) or (strings and isinstance(value, str))
    ]
    names = ["/method", "/params/name"] if message.get("method") in ("tools/call", "prompts/get") else ["/method"]
    for place in names:
        if isinstance(name := pointer.get(message, place), str) and _PLAIN_NAME.fullmatch(name):
            kept.append((place, name))
    return kept


def mend(original: Json, masked: Json, *, strings: bool) -> Json:
    """The masked message or batch with its envelope put back. `strings` keeps ids that are text as well."""
    if isinstance(original, list) and isinstance(masked, list):
        return [
            mend(old, new, strings=strings) if isinstance(old, dict) else new
            for old, new in zip(original, masked, strict=True)
        ]
    for place, value in ids(original, strings=strings):
        if pointer.get(masked, place) != value:
            masked = pointer.put(masked, place, value)
    return masked


def catalogue(value: Json) -> tuple[str, list[Json]] | None:
    """The pointer and the list, if the value is a `tools/list` reply, its result or its list of tools."""
    for place in ("/result/tools", "/tools", ""):
        tools = pointer.get(value, place)
        if isinstance(tools, list) and tools and all(isinstance(tool, dict) and "name" in tool for tool in tools):
            return place, tools
    return None
