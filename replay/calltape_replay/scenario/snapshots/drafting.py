"""The snapshot of a draft. With one sample nothing can be measured, so each loosened place is marked as a guess."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from calltape_oracles.inference.flow import is_small_number
from calltape_oracles.inference.mentions import call_subject
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord
from calltape_proxy.values import pointer, walk
from calltape_replay.scenario.snapshots import samples, views
from calltape_replay.scenario.snapshots.clock import Window
from calltape_replay.scenario.snapshots.format import Snapshot
from calltape_replay.scenario.snapshots.guessing import Guesser, Made
from calltape_replay.scenario.snapshots.learning import Journey, learn
from calltape_replay.scenario.snapshots.samples import Sample


@dataclass(frozen=True, repr=False)
class RecordedReply:
    """One step's call as it is on the tape, with the headers of an API's reply."""

    call: CallRecord
    headers: Sequence[tuple[str, str]] = ()
    writes: bool = False


def draft_snapshot(
    steps: Sequence[dict[str, Json]],
    replies: Mapping[str, RecordedReply],
    given: Mapping[str, str] | None = None,
    linked: Collection[Json] = (),
) -> Snapshot:
    """Return the snapshot of recorded replies, by step id.

    `given` has what values such as run:root were in the recording, and `linked` the values that later steps take.
    """
    supplied = {**dict(_fresh_values(steps)), **(given or {})}
    recorded = {}
    for name, reply in replies.items():
        recorded[name] = views.reply_view(reply.call.outcome, reply.call.returned, reply.headers)
    calls = [reply.call for reply in replies.values()]
    window = Window(
        min(call.started for call in calls), max(call.started + (call.duration_ms or 0) / 1000 for call in calls)
    )
    journey = Journey(
        calls={name: reply.call.name for name, reply in replies.items()},
        writes={name for name, reply in replies.items() if reply.writes},
        # A page number or a flag in a query says nothing of an id that equals it.
        sent={text for text in literal_strings([step.get("arguments") for step in steps]) if not is_small_number(text)},
    )
    subjects = {
        name: call_subject(reply.call.name, [text for _, text in walk.strings(reply.call.arguments)])
        for name, reply in replies.items()
    }
    guesser = Guesser(window, journey, Made.by(recorded, journey, subjects, linked), subjects)
    sample = Sample(samples.marked(recorded, supplied), window, supplied, recorded=True)
    snapshot = learn([sample], journey, guesser.using)
    return replace(snapshot, replies=guesser.with_growing_lists(snapshot.replies))


def guesses(snapshot: Snapshot) -> int:
    """Return how many places in a snapshot are loosened by a guess."""
    return sum(variation.guess for reply in snapshot.entries.values() for variation in reply.varies.values())


def literal_strings(value: Json) -> set[str]:
    """Return the strings that arguments spell out, apart from those that describe a reference."""
    found = set()
    for path, text in walk.strings(value):
        parent = pointer.at(value, path[:-1])
        if not (isinstance(parent, dict) and any(key.startswith("$") for key in parent)) and "$either" not in path:
            found.add(text)
    return found


def _fresh_values(steps: Sequence[dict[str, Json]]) -> Iterator[tuple[str, str]]:
    listed = list(steps)
    for path, name in walk.strings(listed):
        if path[-1] == "$fresh":
            sample = pointer.at(listed, (*path[:-1], "like"))
            if sample is not pointer.MISSING:
                yield f"fresh:{name}", jsontext.as_text(sample)
