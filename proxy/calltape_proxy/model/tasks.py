"""A task: one piece of an agent's work, made of its sessions with services, with models and with its own tools."""

import re
import secrets
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from calltape_proxy.model.answers import answer_text, is_answer_tool
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord, MessageRecord, Origin, Recording, SessionRecord
from calltape_proxy.model.service_names import listed_names

TASK_ID = re.compile(r"[0-9a-f]{12}")
AGENT_SERVICE = "agent"  # the service of a session that holds the agent's own words and built-in tool calls
UNCLASSIFIED = "unclassified"  # marks a built-in call that counts as a write only because nothing says what it is
DEFEATED = "rule/defeated"  # the method of a note that a client's reconnections defeat a rule's session scope

# The kinds of message, with the direction `none`, that tell a task's story. Any session of the task may hold them.
PROMPT = "prompt"  # the user's words, as text
TURN = "turn"  # a TurnSummary
ANSWER = "final"  # the agent's answer, as text


def new_task_id() -> str:
    """Return the id for a new task."""
    return secrets.token_hex(6)


@dataclass(frozen=True, slots=True, repr=False)
class Membership:
    """What is known of the task that a session belongs to. The first of its names that is set decides."""

    task: str | None = None  # its id
    label: str | None = None
    conversation: str | None = None  # the client's own id for the conversation
    client: str | None = None  # tells the client's process from any other
    runs_agent: bool = False  # this process started the task's agent, and the task ends with it


class ToolUse(Struct, kw_only=True):
    """A tool call that a model asked for. The name is the one that the model knows the tool by."""

    id: str | None = None
    name: str
    arguments: Any = None


class ToolResult(Struct, kw_only=True):
    """What the agent told the model of a tool call. Without an id, it answers the oldest open call of that name."""

    id: str | None = None
    name: str | None = None
    content: Any = None
    is_error: bool = False

    def answers(self, use: ToolUse) -> bool:
        """Return whether this can be the result of that call: by id if both have one, and else by name."""
        if self.id and use.id:
            return self.id == use.id
        return self.name == use.name


class TurnSummary(Struct, kw_only=True, omit_defaults=True):
    """One request to a model and its reply, in the same form for every provider."""

    started: float | None = None  # when the request was made; by default, when the summary was recorded
    request: int | None = None  # the n of the request's message, in the same session
    model: str | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    prompt: str | None = None  # the user's words, if no earlier turn had them
    tool_results: list[ToolResult] = []  # those that no earlier turn had
    text: str = ""
    tool_calls: list[ToolUse] = []
    error: str | None = None  # why there is no reply
    side: bool = False  # the client's own business, such as a title or a quota probe
    lacks_tools: bool = False  # the model was given no tool and no tool's result

    @property
    def answer(self) -> str | None:
        """What the model gave the user: its call of a tool that takes the answer, or its text if it calls no tool."""
        for use in self.tool_calls:
            if is_answer_tool(use.name):
                return answer_text(use.arguments)
        if self.tool_calls:
            return None
        return self.text or None


class Turn(TurnSummary, kw_only=True):
    """A turn in its task."""

    seq: int
    session: str
    at: float  # `started`, if that is known


class TaskRecord(Struct, kw_only=True):
    """A task in a list. `services` leaves out models and the agent itself, and `calls` leaves out model turns."""

    id: str
    label: str | None = None
    origin: Origin = "live"
    started: float
    active: float = 0
    services: list[str] = []
    sessions: list[str] = []
    calls: int = 0


class TaskCall(Struct):
    """A call in its task. `turn` is the seq of the model turn that made it, and `use` is what the model asked for."""

    session: SessionRecord
    call: CallRecord
    turn: int | None = None
    use: ToolUse | None = None

    @property
    def service(self) -> str:
        """The name of the service that was called."""
        return self.session.service


class Task(Struct, kw_only=True):
    """A whole task. Its sessions are in the order that they started. `tape.ties` lists its calls."""

    id: str
    recordings: list[Recording]

    @property
    def record(self) -> TaskRecord:
        """The task as a list shows it."""
        return summarize(self.id, [recording.session for recording in self.recordings])

    @property
    def service_recordings(self) -> list[Recording]:
        """The sessions with MCP servers and APIs."""
        return [recording for recording in self.recordings if recording.session.is_with_service]

    def turns(self) -> list[Turn]:
        """Return the model turns in order, numbered from 1."""
        found = []
        for session, message in self._messages(TURN):
            summary = read_summary(message.body)
            found.append((summary.started or message.at, session.id, summary))
        found.sort(key=lambda item: item[0])
        _mark_side_turns([summary for _, _, summary in found])
        return [
            Turn(seq=seq, session=session_id, at=at, **msgspec.structs.asdict(summary))
            for seq, (at, session_id, summary) in enumerate(found, 1)
        ]

    def prompts(self) -> list[str]:
        """Return what the user said, in order: as the client reported it, or else as it went to the model."""
        reported = [str(message.body) for _, message in self._messages(PROMPT)]
        return reported or [turn.prompt for turn in self.turns() if turn.prompt and not turn.side]

    def last_prompt_time(self) -> float | None:
        """Return when the user last spoke, or None if that was not seen."""
        reported = [message.at for _, message in self._messages(PROMPT)]
        return max(reported or [turn.at for turn in self.turns() if turn.prompt and not turn.side], default=None)

    def prompt(self) -> str | None:
        """Return the user's first words, or None if they were not seen."""
        return next(iter(self.prompts()), None)

    def answer(self) -> str | None:
        """Return the last answer that the client reported, or else that of the last turn."""
        reported = self._messages(ANSWER)
        if reported:
            return str(reported[-1][1].body)
        turns = [turn for turn in self.turns() if not turn.side]
        return turns[-1].answer if turns else None

    def _messages(self, kind: str) -> list[tuple[SessionRecord, MessageRecord]]:
        found = [
            (recording.session, message)
            for recording in self.recordings
            for message in recording.messages
            if message.kind == kind and message.direction == "none"
        ]
        return sorted(found, key=lambda pair: pair[1].at)


def summarize(task_id: str, sessions: list[SessionRecord]) -> TaskRecord:
    """Return the record of a task with these sessions, oldest first. A label of the agent's own session comes first."""
    by_rank = sorted(sessions, key=lambda session: session.is_with_service)
    names = listed_names(sessions)
    return TaskRecord(
        id=task_id,
        label=next((session.label for session in by_rank if session.label), None),
        origin=by_rank[0].origin,
        started=sessions[0].started,
        active=max(_last_activity(session) for session in sessions),
        services=list(dict.fromkeys(names[session.id] for session in sessions if session.is_with_service)),
        sessions=[session.id for session in sessions],
        calls=sum(session.calls for session in sessions),
    )


def _last_activity(session: SessionRecord) -> float:
    """An import's `active` is when it was imported."""
    return session.ended if session.origin == "import" and session.ended else session.active


def _mark_side_turns(turns: list[TurnSummary]) -> None:
    """Among turns with tools, one without is the client's own business, unless the work went on to it unanswered."""
    with_tools = [index for index, turn in enumerate(turns) if not (turn.lacks_tools or turn.side)]
    if not with_tools:
        return
    last = with_tools[-1]
    end = last if turns[last].tool_calls else len(turns)
    for turn in turns[:end]:
        turn.side = turn.side or turn.lacks_tools


def read_summary(body: Json) -> TurnSummary:
    """Return a stored turn's summary. A field that does not fit, such as a redacted number, is left out."""
    if not isinstance(body, dict):
        return TurnSummary()
    fields = {}
    for field in msgspec.structs.fields(TurnSummary):
        value = body.get(field.name)
        if isinstance(value, float):
            value = float(value)  # the parser may return a subclass that keeps the spelling
        try:
            fields[field.name] = msgspec.convert(value, field.type)
        except msgspec.ValidationError:
            continue
    return TurnSummary(**fields)
