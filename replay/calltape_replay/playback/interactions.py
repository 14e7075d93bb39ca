"""Groups a recording's messages into interactions, in a form that suits either protocol generation."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from calltape_proxy.gate import dialog
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord, MessageRecord, Recording
from calltape_proxy.protocols import api, rpc
from calltape_proxy.tape.scratch import Map, Numbers, Scratch
from calltape_proxy.tape.spool import Spool
from calltape_proxy.values import pointer
from calltape_proxy.values.bounded import BoundedDict

QUESTIONS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}
# These are open for long, or say nothing of the work in hand, so nothing else belongs to them.
_IDLE = ("ping", "subscriptions/listen")


@dataclass(slots=True, eq=False)
class InputRound:
    """The service needs input: an `input_required` round, or with a handshake, a request of its own."""

    record: MessageRecord
    questions: dict[str, Json]
    state: Json = None
    answers: dict[str, Json] | None = None  # none if the agent never gave any


@dataclass(slots=True, eq=False)
class Interaction:
    """One request, and all that the agent got for it."""

    request: MessageRecord
    method: str
    params: dict[str, Any]
    call: CallRecord | None
    steps: list[MessageRecord | InputRound] = field(default_factory=list)
    reply: MessageRecord | None = None
    after: list[MessageRecord] = field(default_factory=list)  # unsolicited, sent while nothing was open
    preferences: list[Hashable] = field(default_factory=list)  # they choose among equal requests, but need not match
    only_queries: bool = False  # GraphQL that changes nothing, whatever its class on the tape

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Interaction) and other.request.n == self.request.n

    def __hash__(self) -> int:
        return self.request.n

    @property
    def stateless(self) -> bool:
        """Whether the request was made in the stateless generation."""
        return rpc.VERSION in section(self.params, "_meta")

    @property
    def result(self) -> dict[str, Any]:
        """The `result` of the reply, or an empty object."""
        return section(self.reply and self.reply.body, "result")

    @property
    def rounds(self) -> list[InputRound]:
        """The steps at which the service needed input."""
        return [step for step in self.steps if isinstance(step, InputRound)]

    @property
    def answered(self) -> bool:
        """False where the call was cancelled, its reply was withheld, or HTTP turned it away or redirected it."""
        body = self.reply and self.reply.body
        if isinstance(body, dict) and ("result" in body or isinstance(body.get("error"), dict)):
            return True
        return bool(self.steps if self.method == api.METHOD else self.rounds)

    @property
    def repeatable(self) -> bool:
        """Whether playing it again would misrepresent nothing, as for a read."""
        return self.call is None or self.call.tool_class == "read" or self.only_queries


def section(value: Json, name: str) -> dict[str, Any]:
    """Return a field of an object if it is an object too, and otherwise an empty one."""
    found = value.get(name) if isinstance(value, dict) else None
    return found if isinstance(found, dict) else {}


def group_interactions(recording: Recording) -> list[Interaction]:
    """Return the recording's interactions, in the order of their requests."""
    calls = {call.seq: call for call in recording.calls}
    return list(Interactions(Spool.of(recording), Scratch(), calls.get))


class _Outline(NamedTuple):
    """What is known of an interaction besides its request, with each message as its number."""

    method: str
    request_id: str  # as canonical JSON
    reply: int | None = None
    last_round: int | None = None
    has_others: bool = False  # steps, or messages after it


class Interactions:
    """A recording's interactions, each known by the number of its request. They are put together when they are read."""

    def __init__(self, recording: Spool, scratch: Scratch, find_call: Callable[[int], CallRecord | None]) -> None:
        self.recording = recording
        self.numbers = Numbers(scratch, "interactions")
        self.outlines = Map[int, _Outline](scratch)
        self.answers = Map[int, dict[str, Json]](scratch)  # by the number of the message that asked
        self._scratch = scratch
        self._find_call = find_call
        self._matching = Map[int, tuple[list[Hashable], bool]](scratch)
        self._recent = BoundedDict[int, Interaction](16)
        grouper = _Grouper(self, scratch)
        for record in recording.messages:
            if record.kind != "answer":
                grouper.add(record)

    def __iter__(self) -> Iterator[Interaction]:
        return map(self.get, self.numbers)

    def get(self, number: int) -> Interaction:
        """Return the interaction whose request has this number."""
        if number not in self._recent:
            self._recent[number] = self._assemble(number)
        return self._recent[number]

    def set_matching(self, interaction: Interaction, preferences: list[Hashable], *, only_queries: bool) -> None:
        """Set, and keep, the fields of an interaction that come from reading its request."""
        interaction.preferences, interaction.only_queries = preferences, only_queries
        self._matching[interaction.request.n] = preferences, only_queries

    def steps_of(self, number: int) -> Numbers:
        """Return the messages that an interaction got before its reply."""
        return Numbers(self._scratch, "steps", number)

    def messages_after(self, number: int) -> Numbers:
        """Return the unsolicited messages that followed an interaction."""
        return Numbers(self._scratch, "after", number)

    def message(self, number: int) -> MessageRecord:
        """Return a message of the recording."""
        record = self.recording.messages.get(number)
        assert record
        return record

    def _assemble(self, number: int) -> Interaction:
        outline, request = self.outlines[number], self.message(number)
        call = self._find_call(request.call or 0)
        interaction = Interaction(request, outline.method, section(request.body, "params"), call)
        interaction.reply = self.recording.messages.get(outline.reply)
        interaction.preferences, interaction.only_queries = self._matching.get(number) or ([], False)
        if outline.has_others:
            interaction.steps = [self._step(self.message(n)) for n in self.steps_of(number)]
            interaction.after = list(map(self.message, self.messages_after(number)))
        return interaction

    def _step(self, record: MessageRecord) -> MessageRecord | InputRound:
        if record.answers is not None:
            result = section(record.body, "result")
            questions, state = section(result, "inputRequests"), result.get("requestState")
        elif record.kind == "request":
            question = {key: record.body[key] for key in ("method", "params") if key in record.body}
            questions, state = {_question_key(record.n): question}, None
        else:
            return record
        return InputRound(record, questions, state, self.answers.get(record.n))


def _question_key(number: int) -> str:
    return f"input-{number}"


class _Grouper:
    """Gives each message to an interaction. Here, an interaction is its number."""

    def __init__(self, interactions: Interactions, scratch: Scratch) -> None:
        self._interactions = interactions
        self._outlines = interactions.outlines
        self._is_api = interactions.recording.session.protocol == "api"
        self._retries = Map[int, int](scratch)  # by the number of a later request of the interaction
        self._by_call = Map[int | None, int](scratch)
        self._by_token = Map[str, int](scratch)
        self._open: dict[str, int] = {}  # by request id, newest last
        self._awaiting_retry: dict[str, int] = {}
        self._open_questions: set[int] = set()
        self._last: int | None = None

    def add(self, record: MessageRecord) -> None:
        if record.direction == "to-service":
            if record.kind == "reply":
                self._answer(record)
            elif record.method and isinstance(record.body, dict):
                self._request(record, record.method)
        elif record.direction == "to-agent":
            if record.answers is not None:
                self._reply(record, record.answers)
            elif self._is_api:
                number = self._by_call.get(record.call)
                if record.kind == "event" and number is not None:
                    self._add_step(number, record)
            elif record.kind in ("request", "notification") and isinstance(record.body, dict):
                self._unsolicited(record)

    def _request(self, record: MessageRecord, method: str) -> None:
        params = section(record.body, "params")
        if method == "notifications/cancelled":
            self._open.pop(jsontext.canonical(params.get("requestId")), None)
            return
        request_id = jsontext.canonical(record.body.get("id"))
        number = self._by_call.get(record.call)
        if "requestState" in params or "inputResponses" in params:
            number = self._awaiting_retry.pop(rpc.round_key(method, params, params.get("requestState")), number)
        if number is None:
            number = record.n
            self._interactions.numbers.append(number)
            self._outlines[number] = _Outline(method, request_id)
        else:
            self._retries[record.n] = number
            last_round = self._outlines[number].last_round
            if last_round is not None and not str(params.get("requestState")).startswith(dialog.STATE_PREFIX):
                self._interactions.answers[last_round] = section(params, "inputResponses")
        if record.call:
            self._by_call[record.call] = number
        token = pointer.get(params, "/_meta/progressToken")
        if token is not pointer.MISSING:
            self._by_token[jsontext.canonical(token)] = number
        if record.kind == "notification":
            self._last = number
        elif method not in _IDLE:
            self._open[request_id] = number

    def _reply(self, record: MessageRecord, request: int) -> None:
        number = self._retries.get(request) or request
        outline = self._outlines.get(number)
        if outline is None:
            return
        request_ids = [outline.request_id]
        if isinstance(record.body, dict):
            request_ids.append(jsontext.canonical(record.body.get("id")))
        for request_id in request_ids:
            if self._open.get(request_id) == number:
                del self._open[request_id]
        result = section(record.body, "result")
        if result.get("resultType") == "input_required" and not self._is_api:
            self._add_step(number, record, is_round=True)
            params = section(self._interactions.message(number).body, "params")
            self._awaiting_retry[rpc.round_key(outline.method, params, result.get("requestState"))] = number
        else:
            self._outlines[number] = outline._replace(reply=record.n)
            if outline.method not in _IDLE and record.delivery != "stopped":
                self._last = number

    def _answer(self, record: MessageRecord) -> None:
        if record.answers is not None and record.answers in self._open_questions:
            self._open_questions.remove(record.answers)
            self._interactions.answers[record.answers] = {_question_key(record.answers): section(record.body, "result")}

    def _unsolicited(self, record: MessageRecord) -> None:
        """On stdio nothing says which request a log line or a question belongs to. The newest open one is likeliest."""
        params = section(record.body, "params")
        if record.method in ("notifications/subscriptions/acknowledged", "notifications/cancelled", "ping"):
            return
        number = self._by_call.get(record.call)
        if record.method == "notifications/progress":
            number = self._by_token.get(jsontext.canonical(params.get("progressToken")))
        elif number is None or self._has_reply(number):
            number = next(reversed(self._open.values()), None)
        if number is None or self._has_reply(number):
            earlier = self._last if number is None else number
            if earlier is not None and record.method != "notifications/progress":
                self._outlines[earlier] = self._outlines[earlier]._replace(has_others=True)
                self._interactions.messages_after(earlier).append(record.n)
        elif record.kind == "request":
            self._open_questions.add(record.n)
            self._add_step(number, record, is_round=True)
        else:
            self._add_step(number, record)

    def _has_reply(self, number: int) -> bool:
        return self._outlines[number].reply is not None

    def _add_step(self, number: int, record: MessageRecord, *, is_round: bool = False) -> None:
        outline = self._outlines[number]
        self._outlines[number] = outline._replace(
            has_others=True, last_round=record.n if is_round else outline.last_round
        )
        self._interactions.steps_of(number).append(record.n)
