"""Most tools return their data twice: as `structuredContent`, and printed as JSON in a text block. One scan does."""

from collections.abc import Callable

import msgspec

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json

_COMPACT, _SPACED = -1, 0  # as msgspec's `indent`
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def rewrite_once(message: Json, raw: bytes, rewrite: Callable[[bytes], bytes]) -> bytes | None:
    """Return a reply, rewritten without its text, which is then printed again from the data in the same style.

    `raw` is the message as JSON, and is returned if nothing changes. Returns None unless the text is the printed data,
    byte for byte.
    """
    try:
        result = message["result"]
        block, *other_blocks = result["content"]
        text, data = block["text"], jsontext.dump(result["structuredContent"])
        if not (isinstance(text, str) and text.startswith(("{", "["))):
            return None
        indent = _indent(text, data)
        if msgspec.json.format(data, indent=indent) != text.encode():
            return None
    except (KeyError, TypeError, ValueError):
        return None
    result = {**result, "content": [{**block, "text": ""}, *other_blocks], "structuredContent": msgspec.Raw(data)}
    try:
        once = msgspec.json.encode({**message, "result": result})
    except (TypeError, ValueError):  # a lone surrogate, or a number with a spelling of its own
        return None
    new = rewrite(once)
    if new is once:
        return raw
    return _with_text(new, indent)


def _indent(text: str, data: bytes) -> int:
    if text[1:2] == "\n":
        return len(text[2:10]) - len(text[2:10].lstrip(" "))
    return _COMPACT if text.encode() == data else _SPACED


def _with_text(masked: bytes, indent: int) -> bytes | None:
    """Returns None if a declared value was the name of one of these members."""
    message: Json = _members(masked)
    try:
        result = message["result"] = _members(message["result"])
        content = jsontext.parse(bytes(result["content"]))
        content[0]["text"] = msgspec.json.format(result["structuredContent"], indent=indent).decode()
    except KeyError:
        return None
    result["content"] = msgspec.Raw(jsontext.dump(content))
    return jsontext.dump(message)
