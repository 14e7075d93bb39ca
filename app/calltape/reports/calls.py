"""Calls, as `show --json` gives them, made ready to draw: their places on a timeline, and their results' parts."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

from calltape.reports.formats import seconds
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import SessionRecord
from calltape_proxy.model.result import Result
from calltape_proxy.privacy.placeholder import PLACEHOLDER

_PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # not SVG, which is a document
_BASE64 = re.compile("[A-Za-z0-9+/=]+")
_MAX_PICTURE_LENGTH = 2 << 20
_MAX_PICTURES = 4
_MIN_BAR_WIDTH = 2
_OPEN_FOR = 600  # seconds; after that, a call with no end is taken to have lost its proxy


class Bar(NamedTuple):
    """A call's place on the timeline, in percent of its width."""

    start: float
    width: float


class Reply(NamedTuple):
    """The parts of a result."""

    gist: Json  # the data, else the text, else the whole result
    texts: list[str]  # text that the data does not repeat
    pictures: list[str]  # data: URLs


class Placeholders(NamedTuple):
    """The placeholders in a result."""

    masked: list[str]  # the agent saw these as they stand
    seen: list[str]  # the agent saw the values behind these


def state_of(call: Mapping[str, Json], session: SessionRecord) -> str:
    """Return a call's outcome, or "open" while it is under way. The tape has such a call as `uncertain`."""
    is_unfinished = call["outcome"] == "uncertain" and call["duration_ms"] is None
    if is_unfinished and session.ended is None and time.time() - seconds(call["started"]) < _OPEN_FOR:
        return "open"
    return str(call["outcome"])


def timeline(calls: Sequence[Mapping[str, Json]]) -> list[Bar]:
    """Return a bar for each call.

    Agents think for far longer than calls take, so a pause is drawn no longer than the median call.
    """
    if not calls:
        return []
    lengths = [(call.get("duration_ms") or 0) / 1000 for call in calls]
    starts = [seconds(call.get("started") or 0) for call in calls]
    longest_pause = max(median_high(lengths), 0.001)
    offsets = [0.0] * len(calls)
    skipped = latest_end = min(starts)
    for index in sorted(range(len(calls)), key=starts.__getitem__):
        skipped += max(starts[index] - latest_end - longest_pause, 0)
        offsets[index] = starts[index] - skipped
        latest_end = max(latest_end, starts[index] + lengths[index])
    spans = list(zip(offsets, lengths, strict=True))
    total = max(offset + length for offset, length in spans) or 1
    scale = 100 - _MIN_BAR_WIDTH
    return [
        Bar(round(scale * offset / total, 2), round(max(scale * length / total, _MIN_BAR_WIDTH), 2))
        for offset, length in spans
    ]


def reply(result: Json) -> Reply:
    """Split a result into the parts that are drawn separately."""
    if not isinstance(result, dict):
        return Reply(result, [], [])
    content = result.get("content")
    blocks = content if isinstance(content, list) else []
    pictures = [f"data:{block['mimeType']};base64,{block['data']}" for block in blocks if _is_picture(block)]
    del pictures[_MAX_PICTURES:]
    parsed = Result(result)
    data = parsed.data
    if data is None:
        return Reply("\n\n".join(parsed.texts) or result, [], pictures)
    return Reply(data, [text for text in parsed.texts if not _repeats(text, data)], pictures)


def view(call: Mapping[str, Json], name: str) -> Json:
    """Return one of the values that a call is drawn with: `gist`, `service_gist`, `texts`, or a field of the call."""
    if name == "gist":
        return reply(call.get("result")).gist
    if name == "service_gist":
        return reply(call.get("service_result")).gist
    if name == "texts":
        return "\n\n".join(reply(call.get("result")).texts)
    return call.get(name)


def gist(call: Mapping[str, Json] | None) -> Json:
    """Return the parts of a call that are shown when two calls are compared."""
    if call is None:
        return None
    return {"arguments": call.get("arguments"), "outcome": call.get("outcome"), "result": view(call, "gist")}


def placeholders(result: Json, literal: Collection[str]) -> Placeholders:
    """Return a result's placeholders, by whether the agent saw them or their values.

    The tape shows a placeholder in either case. `literal`, from the reply's record, lists those that the agent saw.
    """
    found = dict.fromkeys(match[0] for match in PLACEHOLDER.finditer(jsontext.dump_text(result)))
    masked = [placeholder for placeholder in found if placeholder in literal]
    seen = [placeholder for placeholder in found if placeholder not in literal]
    return Placeholders(masked, seen)


def _repeats(text: str, data: Json) -> bool:
    try:
        return data == {"result": text} or bool(jsontext.parse(text) == data)
    except ValueError:
        return False


def _is_picture(block: Json) -> bool:
    if not isinstance(block, dict) or block.get("mimeType") not in _PICTURE_TYPES:
        return False
    data = block.get("data")
    return isinstance(data, str) and len(data) < _MAX_PICTURE_LENGTH and bool(_BASE64.fullmatch(data))
