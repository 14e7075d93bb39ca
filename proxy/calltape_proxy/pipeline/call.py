"""A call while it is under way: its state, its entry on the tape, and what the gate has decided about it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from calltape_proxy.config.schema import Fault
from calltape_proxy.gate.approval_queue import Hold
from calltape_proxy.gate.flows import Crossing
from calltape_proxy.gate.rules import ALLOWED, Decision
from calltape_proxy.model.errors import Outcome, Refusal, ServiceError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.request import CallRequest, ToolClass
from calltape_proxy.pipeline.states import TRANSITIONS, CallState, InvalidTransition
from calltape_proxy.protocols import api
from calltape_proxy.protocols.message import Message
from calltape_proxy.tape.entries import CallEntry, SessionEntry
from calltape_proxy.tape.recorder import Recorder

CALL_METHODS = ("tools/call", api.METHOD)


class Call(CallEntry):
    """Only these methods change `state`. With no recorder, the call leaves no record on the tape.

    `release` gives back the places in limits that a decision took.
    """

    def __init__(
        self,
        session: SessionEntry,
        seq: int,
        requested: CallRequest,
        recorder: Recorder | None,
        release: Callable[[Decision], None] = Decision.release,
    ) -> None:
        super().__init__(session, seq, requested.name, requested.tool_class, time.time())
        self.requested = requested
        self.state = CallState.RECEIVED
        self.decision = ALLOWED
        self.was_admitted = False  # in this round or an earlier one
        self.flows_asked: frozenset[str] = frozenset()  # the moves of values that its approver was asked about
        self.crossings: Sequence[Crossing] = ()  # the values that flows hold it for
        self.faults: list[Fault] = []
        self.hold: Hold | None = None
        self.parked_request: Message | None = None  # what goes out if the client's dialog approves it
        self._recorder = recorder
        self._release = release
        self._clock = time.perf_counter()
        self._wake: asyncio.Future[None] | None = None

    @property
    def is_finished(self) -> bool:
        return self.state is CallState.ENDED

    def changed(self) -> None:
        """Queue the call's entry to be written again."""
        if self._recorder:
            self._recorder.call(self)

    def reclassify(self, tool_class: ToolClass) -> None:
        """Correct the class of a call that was made before its tool was listed."""
        self.tool_class = self.requested.tool_class = tool_class
        if tool_class == "read":
            self.fingerprint = self.earlier = None
            self.marks = tuple(mark for mark in self.marks if mark not in ("repeat", "uncertain"))
        self.changed()

    def start_hold(self, hold: Hold) -> None:
        """Wait for an approver from now on. Raises as `check_wanted` does."""
        self.hold = hold
        self.check_wanted()
        self._move_to(CallState.HELD)
        self.outcome = "held"
        self.changed()

    async def wait_for_answer(self) -> None:
        """Wait for the hold to be answered, and set `approval`. That is None if the hold expired."""
        assert self.hold
        await self.wait(self.hold.answer)
        self.approval = self.hold.answer.result()
        if self.state is CallState.HELD:
            self._move_to(CallState.RECEIVED)
            self.outcome = "uncertain"

    def park(self, request: Message) -> None:
        """Keep the request until a stateless client calls again with its user's answer."""
        self._move_to(CallState.PARKED)
        self.parked_request = request

    def resume(self) -> Message | None:
        """Start the next round of a call that is parked or awaits input. Return the parked request, if any."""
        parked, self.parked_request = self.parked_request, None
        self._move_to(CallState.HELD if parked else CallState.RECEIVED)
        self.outcome = "held" if parked else "uncertain"
        self.duration_ms = None
        return parked

    def admit(self) -> None:
        """Let the call past the gate. Raises as `check_wanted` does."""
        if self.state is not CallState.RECEIVED:
            self.check_wanted()
        self._move_to(CallState.ADMITTED)

    def dispatch(self) -> None:
        """Note that the call is being handed to the service."""
        self._move_to(CallState.SENT)
        self.sent = True
        self.changed()

    def cancel(self) -> bool:
        """Stop a call that has not been admitted. Return False, and do nothing, if it is too late for that."""
        if self.state is CallState.PARKED:
            self.end_unsent("cancelled")
        elif self.state in (CallState.RECEIVED, CallState.HELD):
            self._move_to(CallState.CANCELLED)
            if self._wake and not self._wake.done():
                self._wake.set_result(None)
        elif self.state is not CallState.CANCELLED:
            return False
        return True

    def await_input(self) -> None:
        """End a round that the service answered with `input_required`."""
        self.mark("input_required")
        self._end_round(CallState.AWAITING_INPUT, "ok", took_effect=False)

    def await_task(self) -> None:
        """End a round that the service answered with a task."""
        self.mark("task")
        self._end_round(CallState.AWAITING_TASK, "uncertain", took_effect=True)

    def stop_waiting(self) -> None:
        """End a call whose next round or task result can no longer come, because its session has ended."""
        if self.state is CallState.PARKED:
            self.end_unsent("cancelled")
        elif self.state in (CallState.AWAITING_INPUT, CallState.AWAITING_TASK):
            self._move_to(CallState.ENDED)
            self.changed()

    def end(self, outcome: Outcome, *, took_effect: bool = True) -> None:
        """End the call. A write that may have taken effect keeps its fingerprint, by which a repeat is known."""
        self._end_round(CallState.ENDED, outcome, took_effect)

    def end_unknown(self, outcome: Outcome = "uncertain") -> None:
        """End a call that went out, and got no answer that says whether it took effect."""
        if self.tool_class != "read":
            self.mark("uncertain")
        self.end(outcome)

    def end_unsent(self, outcome: Outcome) -> None:
        """End a call whose present round did not go out, and give back its place in any limit."""
        had_earlier_round = self.reply is not None and "input_required" in self.marks
        if not had_earlier_round:
            self.sent = False
            self._release(self.decision)
            self.decision = ALLOWED
        self.parked_request = None
        self.end(outcome, took_effect=False)

    def refuse(self, refusal: Refusal) -> None:
        """End the call with a refusal, and pass that on to whoever approved it."""
        if refusal.mark:
            self.mark(refusal.mark)
        if self.hold:
            self.hold.stop(f"The agent was told: {refusal}")
        self.end_unsent(refusal.outcome)

    async def wait(self, future: asyncio.Future[Any] | None = None, timeout: float | None = None) -> None:
        """Wait for the future or the timeout. Raises Refusal as soon as the agent cancels the call."""
        if self.state is not CallState.CANCELLED:
            self._wake = asyncio.get_running_loop().create_future()
            awaited = [self._wake, future] if future else [self._wake]
            await asyncio.wait(awaited, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        self._check_not_cancelled()

    def check_wanted(self) -> None:
        """Raise Refusal if the agent has cancelled the call, or ServiceError if it has been ended meanwhile."""
        self._check_not_cancelled()
        self.check_not_ended()

    def check_not_ended(self) -> None:
        """Raise ServiceError if the call was ended while it waited, as it is when its connection closes."""
        if self.state is CallState.ENDED:
            raise ServiceError("The call ended before it could be sent.", sent=False)

    def _check_not_cancelled(self) -> None:
        if self.state is CallState.CANCELLED:
            raise Refusal("The call was cancelled before it was sent.", "cancelled")

    def _end_round(self, state: CallState, outcome: Outcome, took_effect: bool) -> None:
        self._move_to(state)
        if self.hold:
            self.hold.stop(f"It ended first ({outcome}).")
        self.outcome = outcome
        self.claim = None
        self.duration_ms = int((time.perf_counter() - self._clock) * 1e6) / 1000
        if not took_effect:
            self.fingerprint = None
        self.changed()

    def _move_to(self, state: CallState) -> None:
        if state not in TRANSITIONS[self.state]:
            raise InvalidTransition(self.state, state)
        self.state = state


def arguments(request: Message) -> Json:
    """Return a call's arguments, or an empty object if it has none."""
    given = request.params.get("arguments")
    return {} if given is None else given
