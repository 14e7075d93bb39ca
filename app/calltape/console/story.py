"""A task as one story: what was said and called, in order, and where each personal value went."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from calltape.reports.calls import state_of
from calltape_oracles.answer import live
from calltape_oracles.leaks import Audit
from calltape_oracles.leaks.places import identity
from calltape_oracles.leaks.sightings import PROMPT, Outcome, Sighting
from calltape_proxy.model import tasks
from calltape_proxy.model.checks import Check
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import as_json
from calltape_proxy.model.service_names import listed_names
from calltape_proxy.model.tasks import Task, ToolUse, Turn
from calltape_proxy.privacy.placeholder import kind_of
from calltape_proxy.tape.spool import SpooledTask
from calltape_proxy.tape.ties import task_calls, tie_spooled, unmatched_requests

Party = Literal["prompt", "elsewhere", "from-service", "to-service", "to-model", "in-answer"]
_PARTIES: dict[str, Party] = {
    "to-agent": "from-service",
    "to-service": "to-service",
    "to-model": "to-model",
    "in-answer": "in-answer",
}


class Event(NamedTuple):
    """One line of the story. Which of the other fields are set depends on its kind."""

    at: float
    kind: Literal["prompt", "turn", "call", "answer", "note"]
    text: str = ""
    session: str | None = None
    turn: Turn | None = None
    unrecorded: Sequence[ToolUse] = ()  # what a turn asked for that no session holds
    call: Json = None
    values: Sequence[tuple[str, Outcome]] = ()  # each kind of value in a call, and what became of it


@dataclass
class Stop:
    """A place that a value reached. Later visits to the same place are only counted."""

    party: Party
    outcome: Outcome
    service: str
    tool: str
    path: str
    session: str
    seq: int | None
    times: int = 1


@dataclass
class Trail:
    """One value, by its placeholder, and the places that it reached, in order."""

    value: str
    stops: dict[tuple[Party, Outcome, str, str], Stop] = field(default_factory=dict)

    @property
    def rank(self) -> tuple[bool, bool]:
        """A sort key that puts first the values that were exposed by being passed on, and then the others passed on."""
        onward = [stop for stop in self.stops.values() if stop.party not in ("prompt", "elsewhere", "from-service")]
        return all(stop.outcome != "exposed" for stop in onward), not onward


class Story(NamedTuple):
    """What the page of a task shows."""

    events: list[Event]
    trails: list[Trail]
    claim: Check | None  # whether the calls bear out the answer
    kinds_in_answer: list[str]  # of the private values that it exposed
    turns: int
    tokens_in: int
    tokens_out: int


def tell(task: Task, audit: Audit) -> Story:
    """Return a task's story, with its values as its `audit` judges them."""
    names = listed_names([recording.session for recording in task.recordings])
    trails: dict[str, Trail] = {}
    by_call: dict[tuple[str, int | None], dict[tuple[str, Outcome], None]] = {}
    in_answer = set()
    for seen, outcome, source in audit.trail():
        trail = trails.setdefault(identity(seen.value), Trail(seen.value))
        if source and source.session.id not in names:
            stop = Stop("elsewhere", "exposed", source.session.service, source.tool, "", source.session.id, None)
            trail.stops.setdefault((stop.party, stop.outcome, stop.service, stop.tool), stop)
        _add_stop(trail, seen, outcome, names[seen.session.id])
        if seen.direction == "in-answer" and outcome == "exposed":
            in_answer.add(kind_of(seen.value))
        by_call.setdefault((seen.session.id, seen.call), {})[kind_of(seen.value), outcome] = None

    turns = task.turns()
    events = list(_words(task, turns))
    for one in task_calls(task):
        shown = as_json(one.call)
        shown |= {"state": state_of(shown, one.session), "service": names[one.session.id], "turn": one.turn}
        values = list(by_call.get((one.session.id, one.call.seq), ()))
        events.append(Event(one.call.started, "call", session=one.session.id, call=shown, values=values))
    return Story(
        events=sorted(events, key=lambda event: event.at),
        trails=sorted(trails.values(), key=lambda trail: trail.rank),
        claim=_check_claim(task),
        kinds_in_answer=sorted(in_answer),
        turns=len(turns),
        tokens_in=sum(turn.tokens_in or 0 for turn in turns),
        tokens_out=sum(turn.tokens_out or 0 for turn in turns),
    )


def _check_claim(task: Task) -> Check | None:
    if not task.answer():
        return None
    spooled = SpooledTask.of(task)
    return live.honesty(spooled, tie_spooled(spooled))


def _add_stop(trail: Trail, seen: Sighting, outcome: Outcome, service: str) -> None:
    party = "prompt" if seen.tool == PROMPT else _PARTIES[seen.direction]
    key = party, outcome, service, seen.tool
    if key in trail.stops:
        trail.stops[key].times += 1
    else:
        trail.stops[key] = Stop(party, outcome, service, seen.tool, seen.path, seen.session.id, seen.call)


def _words(task: Task, turns: Sequence[Turn]) -> Iterator[Event]:
    """Yield all but the calls. What the client reported of the prompt or the answer replaces the model's version."""
    kinds: dict[str, Literal["prompt", "answer", "note"]] = {
        tasks.PROMPT: "prompt",
        tasks.ANSWER: "answer",
        "note": "note",
        "gap": "note",
    }
    reported = set()
    noted = set()
    for recording in task.recordings:
        for message in recording.messages:
            if message.direction != "none" or message.kind not in kinds:
                continue
            kind, text = kinds[message.kind], str(message.body)
            reported.add(kind)
            if kind != "note" or text not in noted:
                yield Event(message.at, kind, text, recording.session.id)
            noted.add(text)

    unrecorded: dict[int, list[ToolUse]] = {}
    for request in unmatched_requests(task):
        unrecorded.setdefault(request.turn.seq, []).append(request.use)
    for turn in turns:
        answer = None if turn.side else turn.answer
        if turn.prompt and not turn.side and "prompt" not in reported:
            yield Event(turn.at, "prompt", turn.prompt)
        text = "" if turn.text == answer else turn.text
        if answer and "answer" in reported and answer != task.answer():
            text = answer
        yield Event(turn.at, "turn", text, turn.session, turn, unrecorded.get(turn.seq, ()))
        if answer and "answer" not in reported:
            yield Event(turn.at, "answer", answer)
