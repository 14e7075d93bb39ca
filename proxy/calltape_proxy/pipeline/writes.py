"""Puts each write on the tape before it goes out, and finds the identical write that went before it."""

import time

from calltape_proxy.config.schema import ToolConfig
from calltape_proxy.gate import duplicates
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import Refusal
from calltape_proxy.pipeline.call import Call
from calltape_proxy.pipeline.order import Order
from calltape_proxy.pipeline.session import Session
from calltape_proxy.tape.entries import Claim, Earlier

_MAX_QUOTED_RESULT = 1000


class WriteLedger:
    def __init__(self, session: Session, order: Order) -> None:
        self.account = ""  # two accounts' identical writes are not duplicates of each other
        self._session = session
        self._proxy = session.proxy
        self._recorder = session.proxy.recorder
        self._order = order

    def claim_for(self, call: Call, settings: ToolConfig) -> Claim:
        """Return the claim that the write must be granted in order to go out."""
        config = self._proxy.config
        scope = self.account
        if self._proxy.origin != "live":  # a run repeats its writes on purpose each time that it is run
            scope += self._session.id
        scope += self._session.identity or ""
        return Claim(
            fingerprint=duplicates.fingerprint(self._recorder.key, scope, call.requested, settings),
            since=time.time() - duplicates.window(config, settings),
            exclusive=duplicates.stops_repeats(settings) and not config.report_only,
        )

    async def find_earlier(self, call: Call, claim: Claim) -> None:
        """Set `call.earlier` to the identical write before it, if any. The commit checks again."""
        from calltape_proxy.tape.writer import find_earlier

        tape = await self._recorder.open()
        async with tape.driver() as driver:
            call.earlier = (await find_earlier(driver, [claim])).get(claim.fingerprint)
        if call.earlier:
            call.mark("repeat")

    async def commit(self, call: Call, claim: Claim) -> bool:
        """Record the write, and return whether it may go out. It may not if an identical one got there first."""
        call.check_not_ended()
        call.claim = claim
        call.changed()
        await self._order.wait_for_turn(self._recorder.commit())
        call.check_not_ended()
        return call.fingerprint is not None or call.tool_class == "read"

    async def refusal_of_repeat(self, call: Call, earlier: Earlier) -> Refusal:
        """Return the refusal of a blocked repeat, and note on the call what decided it."""
        result = await self._quoted_result(earlier)
        call.rule = "duplicates"
        return duplicates.refusal(call.name, earlier, time.time(), result)

    async def _quoted_result(self, earlier: Earlier) -> str | None:
        """Return the earlier write's result if it is short. It comes from the tape, and so holds nothing private."""
        if earlier.outcome != "ok":
            return None
        tape = await self._recorder.tape()
        from calltape_proxy.tape import reader

        record = await reader.find_call(tape, earlier.session, earlier.seq)
        if record is None:
            return None
        data = record.data
        text = " ".join(record.returned.texts) if data is None else jsontext.dump_text(data)
        return text if len(text) <= _MAX_QUOTED_RESULT else None
