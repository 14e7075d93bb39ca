"""Records what the agent sends, and keeps track of the requests that wait for a reply in either direction."""

from calltape_proxy.model.errors import Outcome
from calltape_proxy.model.records import Delivery
from calltape_proxy.pipeline.call import CALL_METHODS
from calltape_proxy.pipeline.exchange import Exchange, Pending
from calltape_proxy.pipeline.session import Session
from calltape_proxy.pipeline.states import OPEN, CallState
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.message import Message
from calltape_proxy.tape.entries import MessageEntry
from calltape_proxy.values.bounded import BoundedDict

_MAX_FROM_AGENT = 10_000
_MAX_FROM_SERVICE = 1000


class Requests:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = session.proxy.recorder
        # By id. Each direction has its own ids.
        self._from_agent = BoundedDict[object, Pending](_MAX_FROM_AGENT)
        self._from_service = BoundedDict[object, MessageEntry](_MAX_FROM_SERVICE)

    def expect(self, exchange: Exchange, pending: Pending) -> None:
        """Note a request that the service owes a reply to."""
        exchange.pending.append(pending)
        if pending.request.id is not None and exchange.adapter.has_request_ids:
            self._from_agent[pending.request.id] = pending

    def expect_of_agent(self, entry: MessageEntry, id_: object) -> None:
        """Note a request of the service's, so that the agent's reply can be recorded as answering it."""
        self._from_service[id_] = entry

    def find(self, id_: object) -> Pending | None:
        """Return the unanswered request with this id, which may be any JSON value, or None."""
        return self._from_agent.get(id_) if isinstance(id_, str | int | float) else None

    def take_answered(self, exchange: Exchange | None, reply: Message) -> Pending | None:
        """Close and return the request that a reply answers. Its own exchange comes first, since ids may be reused."""
        for pending in exchange.pending if exchange else ():
            if pending.request.id == reply.id and not pending.answered:
                self.close(pending)
                return pending
        found = self.find(reply.id)
        if found:
            self.close(found)
        return found

    def close(self, pending: Pending) -> None:
        """Stop waiting for a reply to one request."""
        pending.answered = True
        if self._from_agent.get(pending.request.id) is pending:
            del self._from_agent[pending.request.id]

    def close_exchange(self, exchange: Exchange) -> None:
        """Stop waiting for any reply in the exchange, and leave its calls as they are."""
        for pending in exchange.pending:
            self.close(pending)

    def dispatch(self, exchange: Exchange, outgoing: Message) -> None:
        """Note that the exchange is going to the service. Raises InvalidTransition for a call that is not admitted."""
        for pending in exchange.pending:
            if pending.call:
                pending.call.dispatch()
        exchange.sent = outgoing

    def abandon(self, exchange: Exchange, outcome: Outcome) -> None:
        """End the calls that will get no reply here. A reply that still arrives elsewhere is paired all the same."""
        self.record(exchange, None)
        for pending in exchange.pending:
            call = pending.call
            if call and not pending.answered and call.state in OPEN:
                if exchange.sent:
                    call.end_unknown(outcome)
                else:
                    call.end_unsent(outcome)
            if not (call and exchange.sent):
                self.close(pending)

    def abandon_all(self) -> None:
        """End every open call, since the connection has closed. A cancelled one is left to its own exchange."""
        for pending in self._from_agent.values():
            call = pending.call
            if call and call.state in OPEN and call.state is not CallState.CANCELLED:
                call.end_unknown()
        self._from_agent.clear()

    async def redact_ahead(self, exchange: Exchange, outgoing: Message) -> None:
        """Redact a large call before it is recorded, so that no other call's commit waits behind it."""
        request = exchange.request
        service_view = None if outgoing is request else outgoing
        entry = MessageEntry(self._session.entry, "to-service", request.kind, request, service_view, request.method)
        entry.call, entry.head = exchange.call, request.head
        await self._recorder.redact_ahead(entry)
        exchange.redacted_ahead = entry

    def record(
        self, exchange: Exchange, outgoing: Message | None, *, delivery: Delivery = "relayed", kind: str | None = None
    ) -> None:
        """Record the exchange's request, unless that has been done. `outgoing` is None if it goes no further."""
        if exchange.recorded:
            return
        exchange.recorded = True
        request, session = exchange.request, self._session.entry
        if session.client is None:
            session.client = rpc.client_name(request)
        parts = None if request.method else request.parts
        waiting = iter(exchange.pending)
        for part in parts or [request]:
            entry = MessageEntry(session, "to-service", kind or part.kind, part, None, part.method)
            entry.head = request.head
            entry.delivery = delivery if outgoing else "stopped"
            if parts:
                entry.flags = ("batch",)
            elif outgoing and outgoing is not request:
                entry.service_view = outgoing
            if request.upload:
                entry.flags = ("uninspected",)
            if ahead := exchange.redacted_ahead:
                entry.redacted, entry.shared_body, entry.lessons = ahead.redacted, ahead.shared_body, ahead.lessons
                exchange.redacted_ahead = None
            if part.is_reply and (asked := self._from_service.pop(part.id, None)):
                entry.method, entry.answers, entry.call = asked.method, asked.n, asked.call
            self._recorder.message(entry)
            if part.is_request or part.method in CALL_METHODS:
                _link(next(waiting), entry)


def _link(pending: Pending, entry: MessageEntry) -> None:
    """Tie a request and its call to their message on the tape. A call keeps the number of its first round."""
    pending.n = entry.n
    call = entry.call = pending.call
    if call:
        call.request = call.request or entry.n
        call.changed()
