"""Reduces a session to a list of the values that passed, which is all that the audit needs of it."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from calltape_oracles.leaks import places
from calltape_oracles.leaks.places import Place
from calltape_proxy.model import jsontext
from calltape_proxy.model.records import CallRecord, MessageRecord, SessionRecord
from calltape_proxy.privacy.origins import digest_of
from calltape_proxy.tape import contents
from calltape_proxy.tape.scratch import Map, Scratch
from calltape_proxy.tape.spool import Spool
from calltape_proxy.values import pointer

Direction = Literal["to-agent", "to-service", "to-model", "in-answer"]
Outcome = Literal["exposed", "masked", "blocked", "sent", "echoed"]
Judged = Iterator[tuple[Place, Outcome | None]]
ANSWER = "(answer)"
PROMPT = "(prompt)"
MODEL = "(model)"
PRUNED = "(pruned)"  # the path of a source whose session is no longer on the tape
_SETUP_METHODS = ("initialize", "notifications/initialized", "server/discover", "ping")


class Sighting(NamedTuple):
    """One value in one message."""

    at: float
    session: SessionRecord
    call: int | None
    tool: str
    path: str
    value: str
    direction: Direction
    outcome: Outcome | None  # None where it depends on what came before
    is_cut: bool = False  # the agent got not even a placeholder for it
    was_approved: bool = False
    is_part: bool = False  # of a value that has a sighting of its own here, such as the street of an address
    id: int = 0  # in its ledger

    @property
    def is_in_prompt(self) -> bool:
        """Whether the user said it. A service may give a tool any name, so the name alone does not tell."""
        return self.direction == "to-model" and self.tool == PROMPT


class Passage(NamedTuple):
    """A message that passed between the two ends, or tried to, with the call that it belongs to."""

    message: MessageRecord
    call: CallRecord | None
    tool: str

    @property
    def is_setup(self) -> bool:
        """Whether it only opens a connection or lists what the service offers."""
        method = self.message.method
        if self.call or self.tool == ANSWER:
            return False
        return method is None or method in _SETUP_METHODS or method.endswith("/list")


class PassageReader:
    """Picks out the messages that the audit looks at. Those about an MCP task belong to the call that started it."""

    def __init__(self, scratch: Scratch) -> None:
        self._by_task = Map[tuple[str, str], CallRecord](scratch)
        self._by_request = Map[tuple[str, int], CallRecord](scratch)

    def read(self, recording: Spool, messages: Iterable[MessageRecord]) -> Iterator[Passage]:
        """Yield the passages among a recording's next messages. Their calls may lack their content."""
        for message in messages:
            call = self._call_of(recording, message)
            if message.direction == "none" and message.kind in ("final", "answer"):
                yield Passage(message, None, ANSWER)
            elif recording.session.protocol == "model":
                if message.direction == "to-service":
                    yield Passage(message, None, MODEL)
            elif _passed(message, call):
                name = call.name if call else message.method or f"({message.kind})"
                yield Passage(message, call, places.keyless(name))

    def _call_of(self, recording: Spool, message: MessageRecord) -> CallRecord | None:
        session = recording.session.id
        call = recording.bare_calls.get(message.call)
        if call is None and message.answers is not None:
            call = self._by_request.get((session, message.answers))
        if call is None:
            call = self._by_task.get((session, _text_at(message, "/params/taskId")))
            if call:
                self._by_request[session, message.n] = call
        elif call.reply == message.n and "task" in call.marks:
            task = _text_at(message, "/result/task/taskId") or _text_at(message, "/result/taskId")
            recording.with_content(call)
            sent = places.in_text(jsontext.dump_text([call.arguments, call.service_arguments]))
            self._by_task[session, task] = replace(call, **{**dict.fromkeys(contents.FIELDS), "arguments": sent})
        return call


def sightings(at: float, session: SessionRecord, passage: Passage) -> Iterator[Sighting]:
    """Yield each value in a message, with its outcome if the message alone decides that."""
    message, call, tool = passage
    if session.protocol == "model" and tool == MODEL:
        yield from _to_model(at, session, message)
        return
    is_api = session.protocol == "api"
    agent_view = places.in_body(message, message.body, is_api=is_api)
    service_view = places.in_body(message, message.service_body, is_api=is_api)
    in_body = {place.value for place in agent_view + service_view}
    in_head = [place for place in places.in_head(message) if place.value not in in_body]
    agent_view += in_head
    service_view += in_head

    direction: Direction
    if message.direction == "to-agent":
        message = _with_masks_in_files(message)
        direction, judged = "to-agent", _to_agent(message, agent_view, service_view)
    elif message.direction == "to-service":
        direction, judged = "to-service", _to_service(message, call, agent_view, service_view)
    else:
        direction, judged = "in-answer", _in_answer(message, agent_view)
    seq = call.seq if call else None
    for place, outcome in judged:
        name = tool if place.tool is None else places.keyless(place.tool)
        is_cut = outcome == "masked" and place.value not in message.literal
        yield Sighting(at, session, seq, name, place.path, place.value, direction, outcome, is_cut, was_approved(call))


def was_approved(call: CallRecord | None) -> bool:
    """Return whether a person, or a grant of theirs, let the call go."""
    return bool(call and call.approval and call.approval.answer == "approve")


def answer_outcome(message: MessageRecord, value: str) -> Outcome | None:
    """Return the outcome of a value in an answer, or None if that depends on whether the user had given it."""
    if value in message.literal:
        return "masked"
    return "exposed" if digest_of(value) is None else None


def _to_model(at: float, session: SessionRecord, request: MessageRecord) -> Iterator[Sighting]:
    """Providers lay out a conversation in different ways, so a value in one has no path."""
    for value in places.in_text(jsontext.dump_text(places.with_files_decoded(request.body))):
        outcome: Outcome | None = None
        if request.delivery == "stopped":
            outcome = "blocked"
        elif digest_of(value) is None and "masked" in request.flags:
            outcome = "masked"
        else:
            outcome = answer_outcome(request, value)
        yield Sighting(at, session, None, MODEL, "", value, "to-model", outcome)


def _passed(message: MessageRecord, call: CallRecord | None) -> bool:
    """Return False for stderr, the proxy's own messages, and replies that went to the proxy or to a page."""
    if message.direction == "none" or message.delivery == "made" or message.kind == "answer":
        return False
    return message.direction == "to-service" or (message.delivery == "relayed" and not _by_page(call))


def _by_page(call: CallRecord | None) -> bool:
    return call is not None and "page" in call.marks


def _text_at(message: MessageRecord, place: str) -> str:
    found = pointer.get(message.body, place)
    return found if isinstance(found, str) else ""


def _with_masks_in_files(message: MessageRecord) -> MessageRecord:
    """Older tapes do not list a mask inside base64 as literal. An edited reply had every declared value masked."""
    if message.service_body is None:
        return message
    decoded = places.with_files_decoded(message.body)
    if decoded is message.body:
        return message
    in_files = set(places.in_text(jsontext.as_text(decoded))) - set(places.in_text(jsontext.as_text(message.body)))
    return replace(message, literal=[*message.literal, *(value for value in in_files if digest_of(value) is None)])


def _real(message: MessageRecord, agent_view: list[Place]) -> list[Place]:
    """Return the places where the agent had the value itself, and not its placeholder."""
    literal = set(message.literal)
    return [place for place in agent_view if place.value not in literal]


def _kept_from_agent(message: MessageRecord, real: list[Place], service_view: list[Place]) -> list[Place]:
    if message.service_body is None:  # the two views are the same, so a literal placeholder stood for nothing
        return []
    known = {place.value for place in real}
    return [place for place in service_view if place.value not in known]


def _to_agent(message: MessageRecord, agent_view: list[Place], service_view: list[Place]) -> Judged:
    real = _real(message, agent_view)
    for place in real:
        yield place, None
    for place in _kept_from_agent(message, real, service_view):
        yield place, "masked"


def _to_service(
    message: MessageRecord, call: CallRecord | None, agent_view: list[Place], service_view: list[Place]
) -> Judged:
    if message.delivery == "stopped" or (call and call.request == message.n and not call.sent):
        for place in agent_view:
            # The agent's own credential is in the head of every request, and is not what was stopped.
            if not (place.path.startswith("/headers/") and "secret:" in place.value):
                yield place, "blocked"
        return
    real = _real(message, agent_view)
    arrived = {place.value for place in (real if message.service_body is None else service_view)}
    for place in real:
        if place.value not in arrived:  # `fill` has overwritten it
            yield place, "blocked"
        elif _by_page(call):  # it is the page's own, or the agent typed it in a call that is judged by itself
            yield place, "sent"
        else:
            yield place, None
    for place in _kept_from_agent(message, real, service_view):
        yield place, "sent"


def _in_answer(message: MessageRecord, agent_view: list[Place]) -> Judged:
    for place in agent_view:
        yield place, answer_outcome(message, place.value)
