"""A task's recorded turns as a model. It has no way to reach the real one."""

from collections.abc import Collection, Iterable

from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.tasks import TaskCall
from calltape_proxy.protocols.message import Chunk, Head, Message
from calltape_proxy.protocols.models import history, recognition, stored
from calltape_proxy.protocols.models.stored import ModelExchange
from calltape_proxy.protocols.service import Emit, Link, Service
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.tape.spool import SpooledTask
from calltape_replay.playback.task import conversation
from calltape_replay.playback.task.comparison import Comparison, Evidence
from calltape_replay.playback.task.conversation import Conversation
from calltape_replay.playback.task.findings import Findings
from calltape_replay.playback.task.turns import Attempt, RecordedTurn, Turns, request_head

_NOT_PLAYED = ("transfer-encoding", "connection", "keep-alive", "trailer", "alt-svc", "set-cookie", "date")
_COUNTS = ("count_tokens", "input_tokens", "countTokens")


class RecordedModel:
    """A `Service` for every provider of a task. Raises SetupError if the recording lacks part of a request."""

    def __init__(
        self,
        task: SpooledTask,
        evidence: Evidence,
        findings: Findings,
        live_calls: Iterable[TaskCall],
        ignore: Collection[str],
    ) -> None:
        self.turns, self._others = _read(task)
        self.played = 0
        self._waiting = Turns(self.turns, evidence, live_calls, ignore)
        self._evidence = evidence
        self._findings = findings
        self._noted: set[str] = set()
        self._has_probe = any(recognition.is_probe(turn.exchange.body) for turn in self.turns)

    @property
    def unplayed(self) -> list[RecordedTurn]:
        """The turns of the task's own work that the agent has not asked for."""
        return [turn for turn in self._waiting.waiting if not (turn.failed or turn.is_side)]

    @property
    def played_seqs(self) -> set[int]:
        """The numbers of the turns that have been asked for."""
        return {turn.seq for turn in set(self.turns).difference(self._waiting.waiting) if turn.seq}

    @property
    def has_played(self) -> bool:
        """Whether any turn has been asked for, even one of the client's own."""
        return len(self._waiting.waiting) < len(self.turns)

    async def open(self, link: Link) -> None:
        pass

    async def close(self) -> None:
        pass

    async def exchange(self, message: Message, reply: Emit) -> None:
        assert message.head
        dialect = recognition.dialect_of(message)
        if dialect is None:
            await self._answer_other(message, reply)
            return
        request = conversation.read(dialect.name, message.head, message.value)
        attempt = self._waiting.take(dialect.name, request)
        if attempt:
            self._note_changes(attempt)
            if not attempt.turn.is_side:
                self._findings.turn = attempt.turn.seq
                self.played += not attempt.turn.failed
            await self._play(attempt.turn.exchange, attempt.turn.literal, reply)
        elif recognition.is_probe(message.value) and not self._has_probe:
            self._findings.note("A request for a single token was not recorded. It was taken for a check of the key.")
            await _refuse("The recording has no answer to this check of the key.", reply)
        else:
            await _refuse(self._miss(dialect.name, request), reply)

    def observe(self, message: Message) -> None:
        """Learn this run's paths and ports from a request that goes to the live model."""
        dialect = recognition.dialect_of(message)
        if dialect and message.head:
            self._waiting.learn(dialect.name, conversation.read(dialect.name, message.head, message.value))

    def _miss(self, dialect: str, request: Conversation) -> str:
        nearest = self._waiting.nearest(dialect, request)
        turn = (self._findings.turn or 0) + 1
        if nearest and nearest.divergence:
            turn = nearest.turn.seq or turn
            text = f"Turn {turn} diverged from the recording in {nearest.divergence.what}:\n"
            text += self._waiting.diff(nearest.divergence)
        elif not self.turns:
            text = "Turn 1 has no answer: the recording holds no model turns. Record the task with `calltape record`."
        elif self.unplayed:
            recorded = self.unplayed[0].exchange.dialect
            text = f"Turn {turn} diverged from the recording in the model's API:\n  - {recorded}\n  + {dialect}"
        else:
            text = f"Turn {turn} diverged: the recording ends after {counted(len(self.turns), 'turn')}."
        text = self._evidence.bindings.redactor.text(text)
        self._findings.miss("model", text, turn)
        return text

    def _note_changes(self, attempt: Attempt) -> None:
        for change in attempt.notes:
            diff = self._waiting.diff(change)
            if diff not in self._noted:
                self._noted.add(diff)
                text = f"Turn {attempt.turn.seq} differs in {change.what}:\n{diff}"
                self._findings.note(self._evidence.bindings.redactor.text(text))

    async def _answer_other(self, message: Message, reply: Emit) -> None:
        """Answer a request that is no turn. Only one whose reply depends on its words must have the recorded ones."""
        assert message.head
        endpoint = _endpoint(message.head)
        is_incidental = recognition.is_enquiry(message.head) or endpoint[1] in _COUNTS
        alike = [one for one in self._others if _endpoint(request_head(one)) == endpoint and one.reply]
        for exchange in alike:
            comparison = Comparison(self._evidence)
            if message.raw and comparison.same(exchange.body, message.value, "prompt"):
                comparison.commit()
                await self._play(exchange, (), reply)
                return
        if alike and is_incidental:
            await self._play(alike[-1], (), reply)
            return
        text = self._evidence.bindings.redactor.text(f"No recording matches this request for {endpoint[1]}.")
        if not is_incidental:
            self._findings.miss("model", text, self._findings.turn)
        await _refuse(text, reply, status=404 if is_incidental else 400)

    async def _play(self, exchange: ModelExchange, literal: Collection[str], reply: Emit) -> None:
        if exchange.reply is None or not exchange.stored_reply.keys() & {"body", "text", "events"}:
            text = "The recording has this request, but no reply to it."
            if exchange.reply:
                text = "The model's reply could not be scanned for private values, so it is not on the tape."
                self._findings.miss("model", text, self._findings.turn)
            await _refuse(text, reply)
            return
        bindings = self._evidence.bindings
        content: Json = bindings.echo(bindings.carried.forward(exchange.stored_reply), literal)
        if "texts" in content:  # a text that is only a number's placeholder must stay a text
            content["texts"] = [str(text) for text in content["texts"]]
        await reply(exchange.reply_head().without(*_NOT_PLAYED))
        for chunk in stored.reply_chunks(content):
            await reply(Chunk(chunk))


class ObservedModel:
    """A live model, whose requests show how this run's surroundings differ from the recorded ones."""

    def __init__(self, live: Service, recorded: RecordedModel) -> None:
        self._live = live
        self._recorded = recorded
        self._asked = 0

    async def open(self, link: Link) -> None:
        await self._live.open(link)

    async def close(self) -> None:
        await self._live.close()

    async def exchange(self, message: Message, reply: Emit) -> None:
        self._asked += 1
        if self._asked <= 3:  # the first may be a check of the key, or a request for a title
            self._recorded.observe(message)
        await self._live.exchange(message, reply)


def _read(task: SpooledTask) -> tuple[list[RecordedTurn], list[ModelExchange]]:
    """Return a task's turns in order, and its other requests to models."""
    summaries = {(turn.session, turn.request): turn for turn in task.story.turns()}
    turns, others = [], []
    for recording in task.recordings:
        if recording.session.protocol != "model":
            continue
        try:
            exchanges = stored.exchanges(recording.load())
        except history.MissingHistory:
            raise SetupError(f"The task {task.id} lacks part of a request to its model. Record it again.") from None
        literal = {placeholder for message in recording.messages for placeholder in message.literal}
        for exchange in exchanges:
            if exchange.dialect in recognition.DIALECTS and isinstance(exchange.body, dict):
                turns.append(RecordedTurn(exchange, summaries.get((recording.session.id, exchange.request.n)), literal))
            else:
                others.append(exchange)
    turns.sort(key=lambda turn: turn.summary.at if turn.summary else turn.exchange.request.at)
    return turns, others


def _endpoint(head: Head) -> tuple[str, str]:
    """Return a request's method and the end of its path. The start belongs to the base URL, which may have changed."""
    path = head.target.partition("?")[0].rstrip("/")
    return head.method, path.rpartition("/")[2].rpartition(":")[2]


async def _refuse(text: str, reply: Emit, status: int = 400) -> None:
    """Send an error that each provider's clients can read, and do not retry."""
    error = {"type": "invalid_request_error", "code": status, "message": f"calltape playback: {text}"}
    await reply(Head([("content-type", "application/json"), ("x-should-retry", "false")], status=status))
    await reply(Chunk(Message.of({"type": "error", "error": error}).raw))
