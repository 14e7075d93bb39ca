"""Where this proxy's holds wait. An answer comes by way of the tape, or from within the process."""

import asyncio
import contextlib
import time

from msgspec.structs import replace

from calltape_proxy.model.approval_request import ApprovalRequest, Receipt
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import Approval
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.runtime import log
from calltape_proxy.tape import rows
from calltape_proxy.tape.recorder import Recorder

POLL = 0.1


class Hold:
    """One question that waits for its answer."""

    def __init__(self, question: ApprovalRequest) -> None:
        loop = asyncio.get_running_loop()
        self.question = question
        self.shown = question.asked  # when the client's dialog went out, which may be much later
        self.answer: asyncio.Future[Approval | None] = loop.create_future()  # None: expired
        self.receipt: asyncio.Future[Receipt] = loop.create_future()
        self.tape_answer: Approval | None = None  # set if it came by the tape, where its giver awaits the receipt

    def give(self, approval: Approval | None) -> None:
        """Answer the hold, or expire it with None. The first answer stands."""
        if not self.answer.done():
            self.answer.set_result(approval)

    def confirm(self, note: str | None = None) -> None:
        """Tell the approver that the answer was followed. The first receipt stands."""
        if not self.receipt.done():
            self.receipt.set_result(Receipt(followed=True, note=note))

    def stop(self, why: str) -> None:
        """End the hold, and tell anyone who has approved it why the call was not sent."""
        self.give(None)
        if not self.receipt.done():
            self.receipt.set_result(Receipt(followed=False, note=why))


class ApprovalQueue:
    def __init__(self, recorder: Recorder, redactor: Redactor) -> None:
        self._recorder = recorder
        self._redactor = redactor
        self._holds: dict[Hold, asyncio.Task[None]] = {}  # each with the task that takes it off the tape
        self._watcher: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._unanswered())

    async def granted(self, question: ApprovalRequest) -> Approval | None:
        """Return the approval of a standing grant that covers the question, or None."""
        from calltape_proxy.tape import grants

        # A grant is written with its receipt, and the agent's next call can be quicker than that.
        confirming = [task for hold, task in self._holds.items() if hold.tape_answer and hold.receipt.done()]
        if confirming:
            await asyncio.wait(confirming)
        for grant in await grants.list_grants(await self._recorder.tape()):
            if grant.covers(question):
                return Approval(
                    answer="approve",
                    by=grant.by,
                    via="grant",
                    at=grant.at,
                    binding=question.binding,
                    scope="session" if grant.session else "always",
                )
        return None

    async def open(self, question: ApprovalRequest) -> Hold:
        """Return a new hold, which every terminal lists until it is answered or expires."""
        from calltape_proxy.tape import holds

        hold, posted = Hold(question), asyncio.Event()
        self._holds[hold] = asyncio.create_task(self._retire(hold, posted))
        try:
            question.twins = await holds.post(await self._recorder.tape(), question)
        except BaseException:
            hold.give(None)
            raise
        finally:
            posted.set()
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        return hold

    async def close(self) -> None:
        """Stop every hold, and wait briefly for them to be taken off the tape."""
        for hold in self._holds:
            hold.stop("It was shutting down.")
        running = set(self._holds.values())
        if self._watcher:
            running.add(self._watcher)
        if running:
            await asyncio.wait(running, timeout=1)

    def _unanswered(self) -> dict[str, Hold]:
        return {hold.question.id: hold for hold in self._holds if not hold.answer.done()}

    async def _retire(self, hold: Hold, posted: asyncio.Event) -> None:
        from calltape_proxy.tape import holds

        try:
            await posted.wait()
            await asyncio.wait([hold.answer], timeout=max(0, hold.question.expires - time.time()))
            hold.give(None)
            tape = await self._recorder.tape()
            if hold.tape_answer:
                receipt = await hold.receipt
                if receipt.note:
                    receipt.note = self._redactor.text(receipt.note)
                approval = replace(hold.tape_answer, by=rows.name(self._redactor, hold.tape_answer.by))
                await holds.confirm(tape, hold.question, approval, receipt)
            else:
                await holds.withdraw(tape, hold.question.id)
        except SetupError as error:
            log.say(str(error))
        finally:
            del self._holds[hold]

    async def _watch(self) -> None:
        from calltape_proxy.tape import holds, presence

        tape = await self._recorder.tape()
        # By the wall clock, since the monotonic one stands still while the machine sleeps.
        last_heartbeat = time.time()
        while self._holds:
            # With the tape out of reach no answer arrives, and the holds expire.
            with contextlib.suppress(SetupError):
                waiting = self._unanswered()
                for id_, approval in (await holds.take_answers(tape, list(waiting))).items():
                    _take(waiting[id_], approval)
                if abs(time.time() - last_heartbeat) > presence.HEARTBEAT:
                    await holds.keep_alive(tape, [hold.question for hold in self._holds if _is_open(hold)])
                    last_heartbeat = time.time()
            await asyncio.sleep(POLL)


def _take(hold: Hold, approval: Approval) -> None:
    if hold.answer.done():
        return
    hold.tape_answer = approval
    hold.give(approval)
    if approval.answer != "approve":
        hold.confirm()


def _is_open(hold: Hold) -> bool:
    return not hold.answer.done() or (hold.tape_answer is not None and not hold.receipt.done())
