"""The way back: each message from the service is paired, masked and recorded before the agent gets it."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace

from calltape_proxy.gate import faults
from calltape_proxy.model.catalogue import listed_tools
from calltape_proxy.model.errors import Refusal, ServiceError, SetupError
from calltape_proxy.pipeline import catalogue, masking, outcomes
from calltape_proxy.pipeline.call import Call
from calltape_proxy.pipeline.exchange import Exchange, Pending
from calltape_proxy.pipeline.flows import FlowGuard
from calltape_proxy.pipeline.order import Order
from calltape_proxy.pipeline.requests import Requests
from calltape_proxy.pipeline.returns import Returns
from calltape_proxy.pipeline.session import Session
from calltape_proxy.pipeline.states import CallState
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.message import Chunk, Head, Interim, Item, Message, Trailers, Tunnel
from calltape_proxy.protocols.service import Emit
from calltape_proxy.tape.entries import MessageEntry
from calltape_proxy.tape.redacting import OFF_LOOP_FROM

_COMMIT_TIMEOUT = 10.0
_NOT_SHARED = (
    "calltape could not record which values this reply holds, as its flows require, so it is withheld. "
    "The call itself was made. Tell the user."
)
_WITHHELD = "calltape could not check this reply for private values, so it is withheld. The call itself was made."


class Replies:
    """`unsolicited` takes what belongs to no exchange."""

    def __init__(self, session: Session, requests: Requests, unsolicited: Emit, order: Order) -> None:
        self._session = session
        self._proxy = session.proxy
        self._recorder = session.proxy.recorder
        self._requests = requests
        self._unsolicited = unsolicited
        self._order = order
        self._flows = FlowGuard(session)
        self._returns = Returns(session)

    def expect_plain_read(self, exchange: Exchange) -> None:
        """Let the reply to a read that no step applies to go to the agent first, and be recorded afterwards."""
        session = self._session
        if self._proxy.origin != "live" or session.on_reply or exchange.by_page or self._proxy.apis:
            return
        exchange.is_plain_read = True
        # This runs once the request is on its way, while there is nothing else to do.
        asyncio.get_running_loop().call_soon(self._flows.survey_request, exchange)

    async def deliver(self, exchange: Exchange | None, item: Item) -> None:
        """Take what the service sent, for this exchange or for none, and pass it on to the agent."""
        if not isinstance(item, Message):
            assert exchange
            await self._deliver_stream(exchange, item)
            return
        if self._recorder.crowded:
            await self._recorder.room()
        if exchange and exchange.holds_stream and item.streamed:
            item = _as_whole_reply(exchange, item)
        if exchange:
            is_resumable = item.event is not None and item.event.field(b"id") is not None
            is_accepted = item.head is not None and item.head.status == 202
            if is_resumable or is_accepted:
                exchange.may_reply_elsewhere = True

        has_values = False  # until a survey says that it may
        if exchange and exchange.is_plain_read and self._may_go_first(exchange, item):
            has_values = self._flows.may_have_values(exchange, item)
            if not has_values:
                await self._deliver_first(exchange, item)
                return

        parts = None if item.id is not None else item.parts
        if parts is None:
            seen, call = await self._process(exchange, item)
            ends_write = call is not None and call.tool_class != "read"
        else:
            seen, ends_write = await self._process_batch(exchange, item, parts)

        has_news = self._session.ledger.take_news()
        if not ends_write or self._flows.guards_source:  # otherwise the write's commit shares its values
            has_values = has_values or self._survey(exchange, item)
        if has_values and not await self._share(item) and self._flows.guards_source and seen is not None:
            seen = self._withheld(exchange if item.is_reply else None, item, _NOT_SHARED)
        if has_news or ends_write:
            with contextlib.suppress(SetupError):  # the write has happened, so the agent must hear of it
                await self._order.wait_for_turn(self._recorder.commit(timeout=_COMMIT_TIMEOUT))
        elif self._order.last_in_line and not (exchange and exchange.request.method == "ping"):
            await self._order.wait_for_turn()
        if seen is not None:
            emit = exchange.emit if exchange else self._unsolicited
            await emit(seen)

    def _may_go_first(self, exchange: Exchange, message: Message) -> bool:
        """Return whether this is the read's reply, and only a survey for new values must come before it is sent."""
        if message.id != exchange.request.id or not message.is_reply or message.streamed:
            return False
        if self._order.last_in_line or exchange.pending[0].answered or not self._proxy.policy.is_empty:
            return False
        return len(message.raw) <= OFF_LOOP_FROM  # a larger one could wait long for a slow agent, and its record too

    async def _deliver_first(self, exchange: Exchange, reply: Message) -> None:
        pending = exchange.pending[0]
        assert pending.call
        self._requests.close(pending)
        try:
            await exchange.emit(reply)
        finally:
            entry = self._record(exchange, pending, reply, reply, None)
            entry.surveyed_in = exchange.surveyed_in
            pending.call.reply = entry.n
            outcomes.settle(self._session, pending.call, pending.request, reply, reply, is_lost=False)

    def _survey(self, exchange: Exchange | None, message: Message) -> bool:
        """Return whether a recorded message may have values to share. If not, its record says so."""
        has_values = self._flows.may_have_values(exchange, message)
        if exchange and exchange.reply_entry:
            entry, exchange.reply_entry = exchange.reply_entry, None
            if entry.content is message and not (has_values or self._proxy.config.flows):
                entry.surveyed_in = exchange.surveyed_in
        return has_values

    async def _share(self, message: Message) -> bool:
        """Let the other proxies know of a message's values before the agent has them. Return False if that failed."""
        if len(message.raw) > OFF_LOOP_FROM:  # it takes long, and other messages do not wait for it
            return await self._flows.share()
        sharing = asyncio.ensure_future(self._flows.share())
        await self._order.wait_for_turn(sharing)
        return sharing.result()

    def _withheld(self, answered: Exchange | Pending | None, message: Message, text: str) -> Message:
        """Return what the agent gets in place of a message that it may not have. `answered` has its request, if any."""
        if answered is None:
            notice = rpc.notification("notifications/message", {"level": "warning", "data": text})
        else:
            notice = self._session.adapter_for(answered.request).refusal(answered.request, Refusal(text, "uncertain"))
        if notice.head or not (message.head or message.event):
            return notice
        return notice.carried(message.head and Head([("content-type", "application/json")], status=200), message.event)

    async def finish(self, exchange: Exchange) -> None:
        """Flush a masked stream and end any unanswered call, since the service has no more to say in this exchange."""
        if exchange.masker and not _loses_stream(exchange):
            await exchange.emit(Chunk(exchange.masker.finish()))
        if not exchange.may_reply_elsewhere:
            self._requests.abandon(exchange, "uncertain")

    async def send_dialog(self, exchange: Exchange, message: Message) -> None:
        """Record and send the agent a message of the proxy's own approval dialog."""
        self._record_own(message, "answer", exchange.call)
        if self._session.on_reply and exchange.call and message.is_reply:
            self._session.on_reply(exchange.call, message)
        await exchange.emit(message)

    async def refuse(self, exchange: Exchange, refusal: Refusal) -> None:
        """End the exchange's calls as refused, and tell the agent why."""

        def make_reply(request: Message, _: Call | None) -> Message:
            return self._session.adapter_for(request).refusal(request, refusal)

        if not exchange.pending:
            self._session.note(str(refusal))
        await self._answer_in_place(exchange, make_reply, lambda call: call.refuse(refusal))

    async def fail(self, exchange: Exchange, error: ServiceError) -> None:
        """End the exchange's calls as failed, and tell the agent whether each may have taken effect."""
        text = self._proxy.redactor.text(str(error))
        # Where the agent is one of calltape's own commands, it reports the error itself.
        self._session.note(text, aloud=self._proxy.origin in ("live", "playback") or not exchange.pending)

        def may_have_taken_effect(call: Call | None) -> bool:
            return error.sent and call is not None and call.tool_class != "read"

        def make_reply(request: Message, call: Call | None) -> Message:
            adapter = self._session.adapter_for(request)
            if may_have_taken_effect(call):
                warning = "The call may have taken effect; check before repeating it."
                return adapter.failure(request, f"{text} {warning}", "uncertain")
            return adapter.failure(request, text, "error")

        def end(call: Call) -> None:
            if may_have_taken_effect(call):
                call.end_unknown()
            else:
                call.end("error", took_effect=False)

        await self._answer_in_place(exchange, make_reply, end)

    async def _deliver_stream(self, exchange: Exchange, item: Head | Chunk | Interim | Trailers | Tunnel) -> None:
        boundary, service = self._proxy.boundary, self._session.service
        if isinstance(item, Head) and item.status != 101 and exchange.adapter.streams_are_replies:
            is_checked = self._flows.guards_source or self._returns.applies_to(exchange)
            is_events = item.media_type == "text/event-stream" and item.status < 300
            exchange.holds_stream = is_checked and not is_events
        if exchange.holds_stream:
            return
        if isinstance(item, Head):
            exchange.head = item
            exchange.may_reply_elsewhere = item.status == 202
        if boundary.active:
            if isinstance(item, Head):
                item = masking.streamed_head(boundary, service, item)
            elif isinstance(item, Interim | Trailers):
                item = type(item)(masking.masked_head(boundary, service, item.head))
            elif isinstance(item, Chunk):
                exchange.masker = exchange.masker or boundary.stream(service)
                item = Chunk(exchange.masker.feed(item.data))
        if not _loses_stream(exchange):
            await exchange.emit(item)

    async def _process_batch(
        self, exchange: Exchange | None, batch: Message, parts: list[Message]
    ) -> tuple[Message, bool]:
        """Return the batch as the agent is to get it, and whether it ends a write."""
        kept, ends_write = [], False
        for part in parts:
            seen, call = await self._process(exchange, part, batch)
            if seen:
                kept.append(seen)
            if call and call.tool_class != "read":
                ends_write = True
        if kept != parts:
            batch = batch.edited([part.value for part in kept])
        return batch, ends_write

    async def _process(
        self, exchange: Exchange | None, message: Message, batch: Message | None = None
    ) -> tuple[Message | None, Call | None]:
        """Pair, mask and record one message. Return what the agent is to get, and the call that it ends."""
        session = self._session
        pending = self._pair(exchange, message)
        method = pending.request.method if pending else message.method
        call = pending.call if pending else None

        seen = message
        if method == "tools/list" or (pending is None and message.is_reply and listed_tools(message.result)):
            session.learn_tools(listed_tools(message.result))
            seen = catalogue.visible_tools(session, message)
        elif method == "notifications/tools/list_changed":
            session.current.clear()
        is_lost = False
        if pending and call and call.faults and not outcomes.needs_input(message):
            is_lost = _loses_reply(call)
            seen = self._with_faults(call, pending.request, message)
        unmasked = seen
        shown: list[tuple[str, str | None]] = []
        if self._proxy.policy.cuts_results or self._proxy.config.flows:
            seen, shown = await self._cut_and_scanned(exchange, pending, seen)
        if self._proxy.boundary.active:
            seen = await self._masked(seen, pending)

        entry = self._record(exchange, pending, message, seen, batch)
        if shown and not (pending and pending.own_reply):
            self._flows.note_shown(entry, shown)
        if pending is None:
            if message.is_request:
                self._requests.expect_of_agent(entry, message.id)
            outcomes.settle_task(session, message)
            is_dropped = message.streamed or (exchange is not None and _loses_stream(exchange))
            return (None if is_dropped else seen), None
        if pending.own_reply:
            entry.delivery = "stopped"
            if not pending.own_reply.done():
                pending.own_reply.set_result(message)
            return None, None
        if call:
            call.reply = entry.n
            if exchange and call is exchange.call and batch is None:
                exchange.reply_entry = entry
            session.note_problems(call, pending.request, message)
            outcomes.settle(session, call, pending.request, message, seen, is_lost=is_lost)
        else:
            outcomes.settle_task(session, message, pending.request)

        if seen.streamed:
            return None, call
        if exchange and exchange.by_page:
            seen = unmasked
        if call and session.on_reply:
            session.on_reply(call, seen)
        return seen, call

    def _pair(self, exchange: Exchange | None, message: Message) -> Pending | None:
        """Close and return the request that the message answers, or return None."""
        if message.is_reply and (pending := self._requests.take_answered(exchange, message)):
            return pending
        # An HTTP failure, such as a 401 or a gateway's page, comes in place of the exchange's reply.
        is_http_failure = message.head is not None and message.head.status >= 300
        if is_http_failure and exchange and exchange.pending and not exchange.pending[0].answered:
            self._requests.close(exchange.pending[0])
            return exchange.pending[0]
        return None

    def _with_faults(self, call: Call, request: Message, reply: Message) -> Message:
        adapter = self._session.adapter_for(request)
        if _loses_reply(call):
            notice = adapter.refusal(request, Refusal(faults.LOST_REPLY, "uncertain"))
            return notice.carried(None, reply.event) if reply.event else notice
        for fault in call.faults:
            if reply.result and not reply.streamed and (fault.change or fault.plant):
                reply = rpc.with_result(reply, adapter.mutate_result(fault, reply.result))
        return reply

    async def _cut_and_scanned(
        self, exchange: Exchange | None, pending: Pending | None, message: Message
    ) -> tuple[Message, list[tuple[str, str | None]]]:
        """Return a message with only the fields that its tool returns, and the values in it that flows need."""
        try:
            if self._proxy.policy.cuts_results:
                message = await masking.off_loop(message, self._returns.apply, exchange, pending, message)
            return message, await self._flows.values_shown(message)
        except Exception:  # whatever went wrong, the message is not known to be safe
            return self._withheld(pending, message, _WITHHELD), []

    async def _masked(self, message: Message, pending: Pending | None) -> Message:
        session = self._session
        try:
            seen = await masking.off_loop(message, masking.masked, self._proxy.boundary, session.service, message)
        except Exception:  # whatever went wrong, the message is not known to be safe
            return self._withheld(pending, message, _WITHHELD)
        seen.streamed = message.streamed
        if seen is not message and seen.result.get("cacheScope") == "public":
            return rpc.with_result(seen, {**seen.result, "cacheScope": "private"})
        return seen

    def _record(
        self, exchange: Exchange | None, pending: Pending | None, message: Message, seen: Message, batch: Message | None
    ) -> MessageEntry:
        """Record a message in the service's view and in the agent's, which is `seen`."""
        session = self._session.entry
        if pending:
            entry = MessageEntry(session, "to-agent", "reply", seen, None, pending.request.method, pending.call)
            entry.answers = pending.n
        else:
            call = exchange.call if exchange else None
            entry = MessageEntry(session, "to-agent", message.kind, seen, None, message.method, call)
        if seen is not message:
            entry.service_view = message
        entry.head = (batch or message).head
        if exchange and exchange.head and not message.event:
            trailers = message.head.trailers if message.head else ()
            entry.head = replace(exchange.head, trailers=trailers)
            exchange.head = None
        entry.flags = ("batch",) if batch else _flags(message, entry.kind)
        # An MCP keep-alive is not worth a row. An API's event is part of its body, even without data.
        if message.raw or not message.event or (exchange and exchange.adapter.streams_are_replies):
            self._recorder.message(entry)
        return entry

    async def _answer_in_place(
        self, exchange: Exchange, make_reply: Callable[[Message, Call | None], Message], end: Callable[[Call], None]
    ) -> None:
        """Answer, in the service's place, every request of the exchange that still waits."""
        self._requests.record(exchange, None)
        if not exchange.pending:
            await _answer_non_request(exchange, make_reply)
            return
        session, replies = self._session, []
        for pending in [pending for pending in exchange.pending if not pending.answered]:
            self._requests.close(pending)
            call = pending.call
            reply = make_reply(pending.request, call)
            if self._proxy.boundary.active:
                reply = masking.masked(self._proxy.boundary, session.service, reply)
            is_cancelled = call is not None and call.state is CallState.CANCELLED
            if call:
                end(call)
            if pending.request.id is None or is_cancelled:  # a cancelled request gets no reply
                continue
            entry = self._record_own(reply, "reply", call)
            entry.method = pending.request.method
            entry.answers = pending.n
            if call:
                call.reply = entry.n
                if session.on_reply:
                    session.on_reply(call, reply)
            replies.append(reply)
        if not replies:
            return
        if session.ledger.take_news():
            with contextlib.suppress(SetupError):
                await self._recorder.commit(timeout=_COMMIT_TIMEOUT)
        if exchange.request.parts:
            await exchange.emit(Message.of([reply.value for reply in replies]))
        else:
            await exchange.emit(replies[0])

    def _record_own(self, message: Message, kind: str, call: Call | None) -> MessageEntry:
        entry = MessageEntry(self._session.entry, "to-agent", kind, message, None, message.method, call)
        entry.delivery = "made"
        entry.head = message.head
        self._recorder.message(entry)
        return entry


def _as_whole_reply(exchange: Exchange, copy: Message) -> Message:
    """Return the reply for a stream that was held back, given the copy of it that was kept for the tape."""
    if copy.parse_error:
        raise ServiceError("The service's reply is too large or too long to be checked whole. See limits.message_mb.")
    exchange.holds_stream = copy.streamed = False
    return copy


async def _answer_non_request(exchange: Exchange, make_reply: Callable[[Message, Call | None], Message]) -> None:
    """HTTP needs a response even to a notification, and a message that could not be read may have been a request."""
    message = exchange.request
    if message.head:
        reply = make_reply(message, None)
        await exchange.emit(reply.carried(reply.head or Head([("content-type", "application/json")], status=403)))
    elif message.method is None and not message.is_reply:
        await exchange.emit(rpc.with_id(make_reply(message, None), rpc.sniff_id(message.raw, message.raw)))


def _flags(message: Message, kind: str) -> tuple[str, ...]:
    error = message.parse_error
    if error and not message.raw and error.kind != "truncated":
        return ("uninspected",)
    if message.streamed:
        return ("truncated",) if error else ()
    return ("banner",) if kind == "text" else ()


def _loses_reply(call: Call) -> bool:
    return any(fault.lose_reply for fault in call.faults)


def _loses_stream(exchange: Exchange) -> bool:
    call = exchange.call
    return call is not None and bool(call.faults) and exchange.adapter.streams_are_replies and _loses_reply(call)
