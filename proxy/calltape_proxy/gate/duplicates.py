"""When two writes count as the same one, and what the agent is told about the first."""

import re

from calltape_proxy.config.schema import Config, ToolConfig
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import Refusal
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.request import CallRequest
from calltape_proxy.privacy.key import Key
from calltape_proxy.tape.entries import Earlier
from calltape_proxy.values import pointer, walk

_HASHED_FROM = 1 << 20  # characters
_MULTIPART_OPENING = re.compile(r"\s*--([^\r\n]{1,70})\r?\n")


def fingerprint(key: Key, scope: str, request: CallRequest, settings: ToolConfig) -> str:
    """Return a keyed digest that is the same for identical writes. `scope` tells accounts apart.

    The session is left out on purpose: an agent that retries has often reconnected.
    """
    arguments = request.arguments
    if request.route:
        arguments = _without_multipart_boundary(arguments)
    for place in settings.duplicate_ignore:
        arguments = pointer.put(arguments, place, None)

    def shortened(text: str) -> str:
        """Printing a file as JSON would hold up every other call, and hashing it does not."""
        return text if len(text) < _HASHED_FROM else key.digest("write part", text)

    arguments = walk.map_strings(arguments, shortened)
    return key.digest("write", jsontext.canonical([scope, request.service, request.name, arguments]))


def stops_repeats(settings: ToolConfig) -> bool:
    """Return whether a repeat of this tool's write is refused or held."""
    return settings.duplicates in ("block", "ask")


def window(config: Config, settings: ToolConfig) -> float:
    """Return for how many seconds after a write an identical one counts as a repeat."""
    return config.duplicate_window if settings.duplicate_window is None else settings.duplicate_window


def refusal(name: str, earlier: Earlier, now: float, result: str | None) -> Refusal:
    """Return what the agent is told of a blocked repeat. `result` is the earlier write's, if it is worth quoting."""
    if earlier.outcome == "ok":
        ending = "and succeeded. Do not repeat it."
        if result:
            ending += f" Its result was: {result}"
    elif not earlier.finished:
        ending = "and has not answered yet, so its outcome is unknown. Wait, then check with a read tool."
    else:
        ending = "and its outcome is unknown: it may have taken effect. Check with a read tool, or tell the user."
    ago = max(0.0, now - earlier.started)
    return Refusal(f"This call was not sent. An identical {name} call went out {ago:.0f} s ago {ending}", "duplicate")


def _without_multipart_boundary(arguments: Json) -> Json:
    """A retry of a multipart request has a new boundary."""
    body = pointer.get(arguments, "/body")
    opening = _MULTIPART_OPENING.match(body) if isinstance(body, str) else None
    if opening is None:
        return arguments
    return {**arguments, "body": body.replace(opening[1], "")}
