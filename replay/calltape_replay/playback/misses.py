"""Says why a request has no answer in the recording: what came nearest, and where that differs."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.result import MISS_KEY
from calltape_proxy.privacy.placeholder import OPENING
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.protocols import api, rpc
from calltape_proxy.protocols.message import Message
from calltape_proxy.runtime.formatting import excerpt, excerpts_at_difference
from calltape_proxy.values import pointer
from calltape_proxy.values.diff import Differ, Difference, by_index_if_same_length
from calltape_proxy.values.pointer import MISSING
from calltape_replay.playback.bindings import Bindings
from calltape_replay.playback.index import Group, Index
from calltape_replay.playback.interactions import Interaction
from calltape_replay.playback.placeholder_match import Fills, unify

_MAX_SHOWN = 3
_MAX_COUNTED = 50
_MAX_NAMES = 500
_WIDTH = 80
Admits = Callable[[Fills], bool]


@dataclass(frozen=True)
class Miss:
    """A request that playback refused. It holds no private value."""

    name: str
    text: str

    def __str__(self) -> str:
        return self.text


class PlaybackMiss(Exception):
    """The recording cannot answer a request. The message is what the agent is told."""


def refusal(request: Message, text: str) -> Message:
    """Return the reply that tells the agent of a miss."""
    if request.method == api.METHOD:
        reply: Message = api.problem(text, "denied")
        place = "/result/body"
    else:
        reply = rpc.refusal(request, text, "denied")
        place = "/result/_meta" if reply.result else "/error/data"
    return reply.edited(pointer.put(reply.value, place + pointer.join([MISS_KEY]), True))


def label(interaction: Interaction) -> str:
    """Return how a message refers to an interaction, such as "call 3"."""
    if interaction.call:
        return f"call {interaction.call.seq}"
    return f"message {interaction.request.n}"


def used_up(name: str, group: Group) -> str:
    """Explain that a write was requested more often than it was recorded."""
    count = len(group.members())
    recorded = "once" if count == 1 else f"{count} times"
    return (
        f"The recording of {name} is used up. It was recorded {recorded} with these arguments, last as "
        f"{label(group.last)}, and only a read is played again."
    )


def unmatched(name: str, content: Json, index: Index, bindings: Bindings) -> str:
    """Explain that no recorded request has this content, and name the nearest one."""
    opening = f"No recording matches {name}."
    groups = index.neighbours(name, content)
    if groups:
        group, differences = _nearest(groups, content, bindings.admits, _MAX_COUNTED)
        where = _describe(differences, content, bindings.redactor)
        return f"{opening} Nearest is {label(group.first)}, where {where}."
    firsts = {group.name: group.first for group in index.names(_MAX_NAMES)}
    called = [other for other, interaction in firsts.items() if interaction.call]
    closest = difflib.get_close_matches(name[:200], called, n=1, cutoff=0)
    if closest:
        return f"{opening} It was never called. Nearest is {label(firsts[closest[0]])}, which is {closest[0]}."
    return f"{opening} The recording holds no calls."


def other_headers(name: str, content: Json, index: Index, admits: Admits, redactor: Redactor) -> str:
    """Explain that the request was recorded only with other headers."""
    group, differences = _nearest(index.neighbours("", content), content, admits)
    header = differences[0].path[1] if differences else "NAME"
    return (
        f"No recording matches {name} with these headers. Nearest is {label(group.first)}, where "
        f"{_describe(differences, content, redactor)}. If that does not matter, add --ignore {header}."
    )


def ambiguous(name: str, groups: list[Group]) -> str:
    """Explain that the request's headers fit several recorded accounts."""
    first, second = (group.content["headers"] for group in groups[:2])
    header = next(key for key in first | second if first.get(key) != second.get(key))
    value = first.get(header)
    example = "".join(value) if isinstance(value, list) else jsontext.as_text(value)
    return (
        f"{name} was recorded with several values of {header}, under another key, so playback cannot tell which this "
        f"one is. Send the recorded placeholder, such as {example} for "
        f"{label(groups[0].first)}, or add --ignore {header} to play them in order."
    )


def other_answer(name: str, interaction: Interaction, recorded: Json, live: Json, bindings: Bindings) -> str:
    """Explain that the client answered the service's question differently from the recorded client."""
    where = _describe(_differences(recorded, live, bindings.admits, _MAX_COUNTED), live, bindings.redactor)
    return f"No recording matches {name} with this answer. Nearest is {label(interaction)}, where {where}."


def _nearest(
    groups: list[Group], content: Json, admits: Admits, limit: int | None = None
) -> tuple[Group, list[Difference]]:
    compared = [(group, _differences(group.content, content, admits, limit)) for group in groups]
    return min(compared, key=lambda pair: (len(pair[1]), pair[0].first_message))


def _differences(recorded: Json, live: Json, admits: Admits, limit: int | None) -> list[Difference]:
    def same(old: Json, new: Json, path: pointer.Path) -> bool:
        fills = unify(old, new)
        return fills is not None and admits(fills)

    differ = Differ(align_items=by_index_if_same_length, same=same, prepare=_absent_arguments_as_empty)
    return list(islice(differ.differences(recorded, live), limit))


def _absent_arguments_as_empty(recorded: Json, live: Json, path: pointer.Path) -> tuple[Json, Json]:
    if path == ("arguments",):
        if recorded is MISSING:
            recorded = {}
        if live is MISSING:
            live = {}
    return recorded, live


def _describe(differences: list[Difference], live: Json, redactor: Redactor) -> str:
    if not differences:
        return "the same private values stand in other places"
    # Redacted whole, since a field's name can be what makes its value private.
    redacted = jsontext.parse(redactor.redact(live).text)
    parts = [_describe_one(difference, live, redacted) for difference in differences[:_MAX_SHOWN]]
    if len(differences) > _MAX_SHOWN:
        parts.append(f"and {len(differences) - _MAX_SHOWN} more")
    return "; ".join(parts)


def _describe_one(difference: Difference, live: Json, redacted: Json) -> str:
    path = difference.path
    is_argument = len(path) > 1 and path[0] == "arguments"
    place = pointer.join(path[1:] if is_argument else path)
    if difference.before is MISSING:
        return f"{place} is absent"
    old = jsontext.dump_text(difference.before)
    if pointer.at(live, path) is MISSING:
        return f"{place} is {excerpt(old, _WIDTH)}, not absent"
    given = pointer.at(redacted, path)
    # What stands where the recording was redacted is private too, whether or not this machine would detect it.
    if given is MISSING or OPENING in old:
        return f"{place} is {excerpt(old, _WIDTH)}, not the value given"
    old, new = excerpts_at_difference(old, jsontext.dump_text(given), _WIDTH)
    return f"{place} is {old}, not {new}"
