"""The values in what the user said and in what the agent answered, which take a whole task to tell apart."""

from collections.abc import Iterator

from msgspec.structs import replace

from calltape_oracles.leaks import places
from calltape_oracles.leaks.sightings import ANSWER, PROMPT, Sighting, answer_outcome
from calltape_proxy.model import tasks
from calltape_proxy.model.records import MessageRecord


def part_told(message: MessageRecord) -> MessageRecord | None:
    """Return what the audit needs of a prompt, a model turn or an answer, or None for any other message."""
    if message.direction != "none" or message.kind not in (tasks.PROMPT, tasks.TURN, tasks.ANSWER):
        return None
    if not isinstance(message.body, dict):
        return message
    return replace(message, body={key: part for key, part in message.body.items() if key != "tool_results"})


def sightings(task: tasks.Task) -> Iterator[Sighting]:
    """Yield the values in each prompt, and in each model turn that answers the user. The task has only parts told."""
    messages = [(recording.session, message) for recording in task.recordings for message in recording.messages]
    kinds = {message.kind for _, message in messages}
    for session, message in messages:
        if message.kind == tasks.PROMPT:
            for value in places.in_text(str(message.body)):
                yield Sighting(message.at, session, None, PROMPT, "", value, "to-model", None)
    # What the client itself reported comes first. An answer of that kind is audited with its session's messages.
    summaries = [(session, message) for session, message in messages if message.kind == tasks.TURN]
    summaries.sort(key=lambda pair: _started(pair[1]))
    for turn, (session, message) in zip(task.turns(), summaries, strict=True):
        if turn.side:
            continue
        if turn.prompt and tasks.PROMPT not in kinds:
            for value in places.in_text(turn.prompt):
                yield Sighting(turn.at, session, None, PROMPT, "", value, "to-model", None)
        if turn.answer and tasks.ANSWER not in kinds:
            for value in places.in_text(turn.answer):
                outcome = answer_outcome(message, value)
                yield Sighting(message.at, session, None, ANSWER, "", value, "in-answer", outcome)


def _started(summary: MessageRecord) -> tuple[float, float]:
    """Return the order of `Task.turns`."""
    started = summary.body.get("started") if isinstance(summary.body, dict) else None
    return started if isinstance(started, int | float) and started else summary.at, summary.at
