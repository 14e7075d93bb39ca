"""Where this proxy's holds wait. An answer comes by way of the tape, or from within the process."""

import asyncio
import contextlib
import time

from calltape_proxy import log
from calltape_proxy.errors import SetupError
from calltape_proxy.gate.question import Question
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.tape.records import Approval

POLL = 0.1


class Hold:
    def __init__(self, question: Question) -> None:
        self.question = question
        self.answer: asyncio.Future[Approval | None] = asyncio.get_running_loop().create_future()  # None: expired

    def give(self, approval: Approval | None) -> None:
        """The first answer stands."""
        if not self.answer.done():
            self.answer.set_result(approval)


class Desk:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._holds: dict[str, Hold] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._watcher: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._holds)

    async def granted(self, question: Question) -> Approval | None:
        from calltape_proxy.tape import holds

        for grant in await holds.list_grants(await self._recorder.tape()):
            if (grant.service, grant.tool) == (question.service, question.tool) and grant.session in (
                None,
                question.session,
            ):
                return Approval(
                    answer="approve",
                    by=grant.by,
                    via="grant",
                    at=grant.at,
                    binding=question.binding,
                    scope="session" if grant.session else "always",
                )
        return None

    async def open(self, question: Question) -> Hold:
        """Lists the hold for every terminal. It is taken off the list once it is answered, or at its expiry."""
        from calltape_proxy.tape import holds

        hold = self._holds[question.id] = Hold(question)
        try:
            await holds.post(await self._recorder.tape(), question)
        except BaseException:
            hold.give(None)
            raise
        finally:
            self._tasks.add(task := asyncio.create_task(self._end(hold)))
            task.add_done_callback(self._tasks.discard)
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        return hold

    async def close(self) -> None:
        for hold in self._holds.values():
            hold.give(None)
        if running := {*self._tasks, *filter(None, [self._watcher])}:
            await asyncio.wait(running, timeout=1)

    async def _end(self, hold: Hold) -> None:
        from calltape_proxy.tape import holds

        await asyncio.wait([hold.answer], timeout=max(0, hold.question.expires - time.time()))
        last_moment = None
        try:
            last_moment = await holds.withdraw(await self._recorder.tape(), hold.question.id)
        except SetupError as error:
            log.say(str(error))
        finally:
            del self._holds[hold.question.id]
            hold.give(last_moment)

    async def _watch(self) -> None:
        from calltape_proxy.tape import holds

        tape, beat = await self._recorder.tape(), time.monotonic()
        while self._holds:
            # With the tape out of reach no answer arrives, and the holds expire.
            with contextlib.suppress(SetupError):
                for id_, approval in (await holds.answers(tape, list(self._holds))).items():
                    if hold := self._holds.get(id_):
                        hold.give(approval)
                if time.monotonic() - beat > holds.HEARTBEAT:
                    await holds.keep_alive(tape, list(self._holds))
                    beat = time.monotonic()
            await asyncio.sleep(POLL)
