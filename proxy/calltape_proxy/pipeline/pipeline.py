"""One connection between an agent and a service.

    agent ─► admission steps (admission.py) ─► service
    agent ◄─ commit ◄─ record ◄─ mask ◄─ fault ◄─ pair with its request (replies.py) ◄─ service

This module chooses the steps for each message, sends what passes them, and answers for what does not.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from calltape_proxy.gate import dialog, methods
from calltape_proxy.model.errors import Refusal, ServiceError, SetupError
from calltape_proxy.pipeline import masking, validation
from calltape_proxy.pipeline.admission import Admission, Steps, run_steps
from calltape_proxy.pipeline.call import CALL_METHODS, Call
from calltape_proxy.pipeline.exchange import Exchange, Pending
from calltape_proxy.pipeline.holding import Holder, Parked
from calltape_proxy.pipeline.listing import ToolLister
from calltape_proxy.pipeline.order import Order
from calltape_proxy.pipeline.replies import Replies
from calltape_proxy.pipeline.requests import Requests
from calltape_proxy.pipeline.session import Session
from calltape_proxy.pipeline.states import UNSENT, CallState
from calltape_proxy.pipeline.writes import WriteLedger
from calltape_proxy.protocols import api, rpc
from calltape_proxy.protocols.message import Message
from calltape_proxy.protocols.service import Emit, Service, discard
from calltape_proxy.tape.entries import MessageEntry

HUNG_UP = "hung up"  # what to cancel an exchange's task with when that is the agent's doing, and not a shutdown
_REPEATABLE = ("ping", "server/discover", "tools/list", "prompts/list", "resources/list", "resources/read")


class Pipeline:
    """`unsolicited` takes what the service sends outside any exchange. `ordered` is for an agent on stdio."""

    def __init__(self, session: Session, service: Service, unsolicited: Emit, *, ordered: bool = False) -> None:
        self.session = session
        self.service = service
        self.on_gone: Callable[[str, bool], object] = lambda reason, failed: None
        self._proxy = session.proxy
        self._order = Order(enabled=ordered)
        self._requests = Requests(session)
        self._replies = Replies(session, self._requests, unsolicited, Order(enabled=ordered))
        self._lister = ToolLister(session, service, self._requests, self._replies)
        self._writes = WriteLedger(session, self._order)
        self._holder = Holder(session, self._replies, self._writes)
        self._steps = Steps(session, self._requests, self._lister, self._holder, self._writes, self._order)
        self._calls: dict[Message, Exchange] = {}  # by the message as it arrived
        self._methods_at_gate: dict[object, Call] = {}  # by request id

    @property
    def account(self) -> str:
        """Who the agent calls as. Two accounts' identical writes are not duplicates of each other."""
        return self._writes.account

    @account.setter
    def account(self, account: str) -> None:
        self._writes.account = account

    async def open(self) -> None:
        """Start or connect to the service. Raises SetupError."""
        await self.service.open(self)

    async def close(self) -> None:
        """Close the service, and end the calls that it has not answered."""
        await self.service.close()
        self._requests.abandon_all()
        await self.session.ledger.close()

    async def exchange(self, message: Message, reply: Emit, via: Service | None = None) -> None:
        """Take one message from the agent to the service, and give `reply` all that comes back for it.

        `via` is for a request that a web page makes. It goes there in place of the pipeline's own service.
        """
        if self._proxy.recorder.crowded:
            await self._proxy.recorder.room()
        adapter = self.session.adapter_for(message)
        exchange = Exchange(adapter.named(message), reply, adapter, by_page=via is not None)
        outgoing: Message | None
        try:
            if message.method in CALL_METHODS:
                self._calls[message] = exchange
                outgoing = await self._admit_call(exchange)
            else:
                outgoing = await self._admit_other(exchange)
            if outgoing is not None:
                self._requests.dispatch(exchange, outgoing)
                await (via or self.service).exchange(outgoing, partial(self._replies.deliver, exchange))
                await self._replies.finish(exchange)
        except Refusal as refusal:
            await self._replies.refuse(exchange, refusal)
        except ServiceError as error:
            await self._replies.fail(exchange, error)
        except SetupError as error:
            text = f"calltape could not record this call, so it was not sent. {error} Tell the user."
            await self._replies.refuse(exchange, Refusal(text, mark="unrecorded"))
        except Parked:
            self._requests.close_exchange(exchange)
        except asyncio.CancelledError as cause:
            is_cancelled = HUNG_UP in cause.args or exchange.sent is None
            self._requests.abandon(exchange, "cancelled" if is_cancelled else "uncertain")
            raise
        except Exception as error:  # fail closed, and without its text, which could quote traffic
            name = type(error).__name__
            self.session.note(f"A message could not be handled ({name}). Please report this.")
            failure = ServiceError(f"calltape failed ({name}).", sent=exchange.sent is not None)
            await self._replies.fail(exchange, failure)
        finally:
            self._calls.pop(message, None)

    async def _admit_call(self, exchange: Exchange) -> Message:
        """Take a call through its steps, and return the message to send."""
        proxy, request = self._proxy, exchange.request
        outgoing, is_plain = request, False
        call = self._continued_call(request) if self.session.rounds else None
        if call is None:
            call = self.session.start_call(request)
            is_plain = proxy.policy.is_empty and not proxy.pins and not proxy.boundary.active
            steps = self._steps.for_plain_call if is_plain else self._steps.for_new_call
        elif parked := call.resume():
            # Our own question's answer and state go no further.
            outgoing = rpc.with_id(parked, request.id).carried(request.head)
            steps = self._steps.for_parked_call
        elif call.was_admitted:
            steps = self._steps.for_later_round
        else:  # its first round was in a batch, and so met no rule
            steps = self._steps.for_new_call
        if exchange.by_page:
            call.mark("page")
        exchange.call = call
        self._requests.expect(exchange, Pending(request, call=call))
        admission = Admission(exchange, call, outgoing)
        await run_steps(steps, admission)
        call.was_admitted = True
        is_read = admission.outgoing.repeatable = call.tool_class == "read"
        if is_plain and is_read:
            self._replies.expect_plain_read(exchange)
        return admission.outgoing

    def _continued_call(self, request: Message) -> Call | None:
        """Return the call that a retry continues. Each state that the proxy saw issued does so only once."""
        rounds, params = self.session.rounds, request.params
        if "requestState" not in params and "inputResponses" not in params:
            return None
        call = rounds.pop(rpc.round_key(request.method, params, params.get("requestState")), None)
        if call is None or call.state not in (CallState.PARKED, CallState.AWAITING_INPUT):
            return None
        return call

    async def _admit_other(self, exchange: Exchange) -> Message | None:
        """Take a batch, or a message that is not a call, past the gate. Return what to send, if anything."""
        message = exchange.request
        for part in message.parts or [message]:
            if part.method == "tools/call":
                self._requests.expect(exchange, Pending(part, call=self.session.start_call(part)))
            elif part.is_request:
                self._requests.expect(exchange, Pending(part))
        if await self._handle_locally(exchange):
            return None
        outgoing = await self._validate_and_fill(exchange) if self._proxy.guarded else message
        if self._proxy.policy.has_rules:
            for part in outgoing.parts or [outgoing]:
                await self._admit_method(exchange, part)
        self._requests.record(exchange, outgoing)
        await self._admit_batched_calls(exchange)
        if self._order.last_in_line and message.method != "ping":
            await self._order.wait_for_turn()
        is_http_read = message.head is not None and message.head.method in api.READ_METHODS
        outgoing.repeatable = is_http_read or message.method in _REPEATABLE
        return outgoing

    async def _handle_locally(self, exchange: Exchange) -> bool:
        """Act on a message that concerns the proxy itself. Return True if it is to go no further."""
        message = exchange.request
        if message.is_reply and str(message.id).startswith(dialog.STATE_PREFIX):
            self._requests.record(exchange, None, kind="answer")
            self._holder.take_dialog_reply(message)
            return True
        if message.method == "initialize":
            self._holder.client_capabilities = message.params.get("capabilities")
            self.session.has_handshake = True
        elif message.method == "notifications/cancelled" and await self._cancel(message):
            self._requests.record(exchange, None)
            return True
        return False

    async def _validate_and_fill(self, exchange: Exchange) -> Message:
        """Return a message other than a call as it may go out, or a substitute. Raises Refusal if nothing may."""
        boundary, message = self._proxy.boundary, exchange.request
        fill = partial(masking.filled, boundary, self.session.service, None)
        try:
            validation.validate(message)
            await self._steps.check_message_flows(message)
            return await masking.off_loop(message, fill, message) if boundary.active else message
        except Refusal as refusal:
            substitute = validation.substitute(message)
            if substitute is None:
                raise
            if boundary.active:
                substitute = fill(substitute)
            self._requests.record(exchange, None)
            self.session.note(str(refusal))
            self._requests.record(Exchange(substitute, discard), substitute, delivery="made")
            return substitute

    async def _admit_method(self, exchange: Exchange, message: Message) -> None:
        """Apply any rules for a method such as `resources/read`. The tape gets notes about it, and no call."""
        session = self.session
        request = methods.request_of(self._proxy.config, session.service, message)
        if request is None:
            return
        call = self._methods_at_gate[message.id] = Call(session.entry, 0, request, None, session.ledger.release)
        try:
            await run_steps(self._steps.for_method, Admission(exchange, call, message, is_method=True))
        except Refusal as refusal:
            call.refuse(refusal)
            session.note(f"{call.name} was stopped by {call.rule}.", aloud=False)
            raise
        except BaseException:
            call.end_unsent("cancelled")
            raise
        finally:
            self._methods_at_gate.pop(message.id, None)
        if call.approval:
            session.note(f"{call.name} was approved.", aloud=False)
        for mark in call.marks:
            session.note(f"{call.name}: {mark} by {call.rule}.", aloud=False)

    async def _admit_batched_calls(self, exchange: Exchange) -> None:
        batched = [Admission(exchange, pending.call, pending.request) for pending in exchange.pending if pending.call]
        # All are admitted before the first commit waits, since a batch can only go out whole.
        for admission in batched:
            await run_steps(self._steps.for_batched_call, admission)
        for admission in batched:
            await self._steps.commit(admission)

    async def _cancel(self, message: Message) -> bool:
        """End the call that a cancellation names. Return True if the service will never see that call."""
        pending = self._requests.find(message.params.get("requestId"))
        if pending is None:
            return False
        call = pending.call or self._methods_at_gate.get(pending.request.id)
        if call is None:
            return False
        if call.state in UNSENT and not self._proxy.guarded:  # it only waits for its commit, so let it go first
            await self._order.wait_for_turn()
        if call.state is CallState.SENT:
            call.end_unknown("cancelled")
            return False
        return call.cancel()

    @property
    def is_deciding(self) -> bool:
        """Whether any call is still on this side of the service, as a held one is."""
        return bool(self._methods_at_gate) or any(exchange.sent is None for exchange in self._calls.values())

    def is_holding(self, message: Message) -> bool:
        """Return whether the call that a message made is still on this side of the service."""
        exchange = self._calls.get(message)
        if exchange is None:
            return message.id in self._methods_at_gate
        return exchange.sent is None

    def withdraw(self, message: Message) -> None:
        """Cancel the call that a message made, if it has not gone out."""
        exchange = self._calls.get(message)
        if exchange and exchange.call and exchange.sent is None:
            exchange.call.cancel()

    # The rest is the `Link` that the service is given.

    @property
    def rewrites(self) -> bool:
        proxy = self._proxy
        return proxy.boundary.active or proxy.policy.cuts_results or bool(proxy.config.faults or proxy.config.flows)

    async def unsolicited(self, message: Message) -> None:
        await self._replies.deliver(None, message)

    async def relist_tools(self, call: Message) -> bool:
        judged = [one.call for one in self._calls.values() if one.call and one.sent and one.sent.id == call.id]
        return await self._lister.relist(call, judged)

    async def stderr(self, lines: list[str]) -> None:
        await self._proxy.recorder.room()
        self._proxy.recorder.message(MessageEntry(self.session.entry, "none", "stderr", "\n".join(lines)))

    def gone(self, reason: str, *, failed: bool) -> None:
        self.on_gone(reason, failed)
