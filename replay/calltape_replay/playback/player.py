"""Plays one interaction to an MCP client: its notifications, its questions in the client's own way, and its reply."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import MessageRecord
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.message import Message
from calltape_proxy.protocols.service import Emit
from calltape_proxy.tape import layout
from calltape_replay.playback import misses, protocol_versions
from calltape_replay.playback.client import PlaybackClient
from calltape_replay.playback.index import Group
from calltape_replay.playback.interactions import QUESTIONS, InputRound, Interaction, section
from calltape_replay.playback.library import Library
from calltape_replay.playback.misses import PlaybackMiss
from calltape_replay.playback.placeholder_match import unify
from calltape_replay.playback.progress import Progress

_PAUSE_AFTER_PROGRESS = 0.05  # the TypeScript client drops progress that it reads in one piece with the reply


@dataclass(slots=True, eq=False)
class Player:
    """Plays one interaction. It outlives a request if a stateless client is to come back with input."""

    library: Library
    progress: Progress
    client: PlaybackClient
    name: str
    group: Group
    interaction: Interaction
    next_step: int = 0

    @property
    def state(self) -> Json:
        """The `requestState` of the round at which it has stopped."""
        if self.interaction.stateless:
            return self._current_round.state
        return f"playback-{self._current_round.record.n}"

    def seek(self, state: Json) -> bool:
        """Go to the round that issued this state, for a call that began elsewhere, and return whether any did."""
        for index, step in enumerate(self.interaction.steps):
            self.next_step = index
            if isinstance(step, InputRound) and self.state == state:
                return True
        self.next_step = 0
        return False

    def resume(self, answers: dict[str, Json]) -> None:
        """Continue past the current round with the client's answers.

        If they differ from the recorded ones, switch to an interaction that had them. Raises PlaybackMiss if none did.
        """
        current, bindings = self._current_round, self.progress.bindings
        number = self.interaction.rounds.index(current)
        live = _decisions(current, answers)
        for candidate in self._candidates(number):
            recorded = candidate.rounds[number]
            if bindings.try_bind(unify(_recorded_decisions(recorded), live)):
                if candidate != self.interaction:
                    self.progress.release(self.group, self.interaction)
                    self.progress.played.add(candidate)
                self.interaction = candidate
                self.next_step = candidate.steps.index(recorded) + 1
                return
        self.progress.release(self.group, self.interaction)
        if current.answers is None:
            raise PlaybackMiss(f"The recording of {self.name} ends at its question: {self._label} has no answer.")
        old, new = _as_answer(_recorded_decisions(current)), _as_answer(live)
        raise PlaybackMiss(misses.other_answer(self.name, self.interaction, old, new, bindings))

    async def play(self, request: Message, emit: Emit) -> Message | None:
        """Play from the next step. Return the `input_required` reply that it stops at, unsent, or None at the end."""
        while self.next_step < len(self.interaction.steps):
            step = self.interaction.steps[self.next_step]
            if isinstance(step, MessageRecord):
                await self.client.send_unsolicited(self._echo(step), request, emit)
            elif self._should_ask(step, request):
                questions = self.progress.bindings.echo(step.questions, step.record.literal)
                if rpc.is_stateless(request):
                    return self._input_required(request, step, questions)
                wait = step.answers is not None or self.interaction.reply is None
                answers = {}
                for key, question in questions.items():
                    answers[key] = await self.client.ask(request, question, emit, wait=wait)
                if wait:
                    self.resume(answers)
                    continue
            self.next_step += 1
        if "progressToken" in rpc.meta(request) and any(_is_progress(step) for step in self.interaction.steps):
            await asyncio.sleep(_PAUSE_AFTER_PROGRESS)
        await emit(self._as_written(self._reply(request), request))
        for record in self.interaction.after:
            await self.client.send_unsolicited(self._echo(record), request, None)
        return None

    @property
    def _current_round(self) -> InputRound:
        step = self.interaction.steps[self.next_step]
        assert isinstance(step, InputRound)
        return step

    @property
    def _label(self) -> str:
        return misses.label(self.interaction)

    def _candidates(self, number: int) -> Iterator[Interaction]:
        """Yield the playable interactions that went as this one did up to a round, and have an answer to that."""
        so_far = [_recorded_decisions(earlier) for earlier in self.interaction.rounds[:number]]
        others = (other for other in self.group.interactions() if other.repeatable or other not in self.progress.played)
        for candidate in chain([self.interaction], others):
            rounds = candidate.rounds
            if len(rounds) <= number or rounds[number].answers is None:
                continue
            if [_recorded_decisions(earlier) for earlier in rounds[:number]] == so_far:
                yield candidate

    def _should_ask(self, input_round: InputRound, request: Message) -> bool:
        """A client of the recorded generation is asked as recorded. Any other is asked only what it can answer."""
        methods = [question.get("method") for question in input_round.questions.values() if isinstance(question, dict)]
        if rpc.is_stateless(request) == self.interaction.stateless:
            if self.interaction.stateless or "roots/list" not in methods:
                return True
            return self.client.can_answer(request, "roots/list")
        if input_round.answers is None or not methods:
            return False
        return all(method in QUESTIONS and self.client.can_answer(request, method) for method in methods)

    def _input_required(self, request: Message, input_round: InputRound, questions: dict[str, Json]) -> Message:
        recorded = section(input_round.record.body, "result") or {"requestState": self.state}
        result = {**recorded, "resultType": "input_required"}
        if questions:
            result["inputRequests"] = questions
        return protocol_versions.reply(request, result)

    def _reply(self, request: Message) -> Message:
        record, result = self.interaction.reply, self.interaction.result
        if record is None or not isinstance(record.body, dict) or not (record.body.keys() & {"result", "error"}):
            raise PlaybackMiss(f"The recording of {self.name} has no reply: {self._label} never got one.")
        if not result:
            if "error" in record.body:
                return Message.of({**self._echo(record), "id": request.id})
            return rpc.reply(request, {})
        task_id = _task_id(result)
        if task_id and self.interaction.call and not self._uses_tasks_as_recorded(request):
            task_result = self.library.task_results.get(str(task_id))
            if task_result is None:
                raise PlaybackMiss(f"The recording of {self.name} has no result: {self._label} began a task only.")
            record, result = task_result
        schema = {"properties": {"structuredContent": section(self.library.tools.get(self.name), "outputSchema")}}
        echoed = self.progress.bindings.echo(result, record.literal, schema)
        return protocol_versions.reply(request, echoed, was_stateless=self.interaction.stateless)

    def _uses_tasks_as_recorded(self, request: Message) -> bool:
        same_generation = rpc.is_stateless(request) == self.interaction.stateless
        return same_generation and ("task" in self.interaction.params) == ("task" in request.params)

    def _as_written(self, reply: Message, request: Message) -> Message:
        """Return the reply in the service's own spelling, unless playback had to adapt it to this client."""
        record = self.interaction.reply
        assert record
        value = {**self._echo(record), "id": request.id}
        if value != reply.value:
            return reply
        edit = partial(self.progress.bindings.echo, literal=record.literal)
        raw = layout.message_bytes(value, layout.read(record.layout), edit)
        if request.head is None and b"\n" in raw:  # it was recorded on HTTP, and stdio takes one line
            return reply
        return Message(raw, reply.value)

    def _echo(self, record: MessageRecord) -> dict[str, Any]:
        echoed: dict[str, Any] = self.progress.bindings.echo(record.body, record.literal)
        return echoed


def _is_progress(step: MessageRecord | InputRound) -> bool:
    return isinstance(step, MessageRecord) and step.method == "notifications/progress"


def _task_id(result: dict[str, Any]) -> Json:
    """Return the id of the task that a result announces, in either generation's shape, or None."""
    task_id = section(result, "task").get("taskId")
    if not task_id and result.get("resultType") == "task":
        return result.get("taskId")
    return task_id


def _decisions(input_round: InputRound, answers: dict[str, Json]) -> list[Json]:
    """Return what a person chose. A model's sample and a client's roots differ on every run, so they are left out."""
    decisions = []
    for key, question in input_round.questions.items():
        if isinstance(question, dict) and question.get("method") == "elicitation/create":
            answer = section(answers, key)
            decisions.append({"action": answer.get("action"), "content": answer.get("content") or {}})
    return decisions


def _recorded_decisions(input_round: InputRound) -> list[Json]:
    return _decisions(input_round, input_round.answers or {})


def _as_answer(decisions: list[Json]) -> Json:
    """Return the decisions in the shape that the paths of a miss refer to."""
    return {"answer": decisions[0] if len(decisions) == 1 else decisions}
