"""Holds a call until a person answers, and turns every other ending into a refusal."""

import asyncio
import dataclasses
import secrets
import time
from collections.abc import Callable

from msgspec.structs import replace

from calltape_proxy.gate import command, dialog, flows
from calltape_proxy.gate.approval_queue import Hold
from calltape_proxy.gate.binding import binding_of
from calltape_proxy.gate.tool_settings import settings_for
from calltape_proxy.model.approval_request import ApprovalRequest
from calltape_proxy.model.errors import Refusal
from calltape_proxy.model.jsontext import Json
from calltape_proxy.pipeline.call import Call
from calltape_proxy.pipeline.exchange import Exchange
from calltape_proxy.pipeline.replies import Replies
from calltape_proxy.pipeline.session import Session
from calltape_proxy.pipeline.states import CallState
from calltape_proxy.pipeline.writes import WriteLedger
from calltape_proxy.privacy.boundary import Boundary
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.message import Message
from calltape_proxy.runtime import log
from calltape_proxy.tape import rows


class Parked(Exception):
    """The agent has been sent our question, and will call again with the answer."""


class Holder:
    """Asks about one connection's held calls: of a scripted approver, a grant, a terminal, a command or the client."""

    def __init__(self, session: Session, replies: Replies, writes: WriteLedger) -> None:
        self.client_capabilities: Json = None  # from its handshake
        self._session = session
        self._proxy = session.proxy
        self._replies = replies
        self._writes = writes
        self._open_dialogs: dict[str, Callable[[Message], None]] = {}  # by request id

    async def hold(self, exchange: Exchange, call: Call, reason: str | None, *, grantable: bool) -> None:
        """Return once the call has an approval. Raises Refusal or Parked. `grantable` lets a standing grant answer."""
        proxy = self._proxy
        question = self._approval_request(call, reason)
        if call.hold:
            call.hold.stop(f"An identical call went out first, so this one is held again, as {question.id}.")
        if proxy.approver is not None:
            call.approval = proxy.approver(question)
            call.approval.binding = question.binding
        else:
            await proxy.recorder.tape()
            if proxy.config.spans_task(proxy.config.approvals):
                question.task = await self._session.ledger.task_id()
            if grantable and call.tool_class != "sensitive":
                call.approval = await proxy.approvals.granted(question)
            if call.approval is None:
                await self._ask(exchange, call, question)
        _require_approval(call)

    async def resume(self, call: Call, retry: Message) -> None:
        """Take the answer in a stateless client's retry, or else wait for one from elsewhere. Raises Refusal."""
        assert call.hold
        responses = retry.params.get("inputResponses")
        response = responses.get(dialog.KEY) if isinstance(responses, dict) else None
        approval = dialog.approval(call.hold.question, response, self._session.entry.client, call.hold.shown)
        if approval:
            call.hold.give(approval)
        await call.wait_for_answer()
        if approval and approval.answer == "deny":  # a refusal outweighs an approval from elsewhere
            call.approval = approval
        _require_approval(call)

    def take_dialog_reply(self, reply: Message) -> None:
        """Take the client's reply to one of our own dialogs. A reply to one that has closed is ignored."""
        if on_reply := self._open_dialogs.pop(str(reply.id), None):
            on_reply(reply)

    def _approval_request(self, call: Call, reason: str | None) -> ApprovalRequest:
        proxy, session, now = self._proxy, self._session, time.time()
        settings = settings_for(proxy.config, call.requested)
        question = ApprovalRequest(
            id=secrets.token_hex(4),
            service=rows.name(proxy.redactor, session.service),
            tool=rows.name(proxy.redactor, call.name),
            tool_class=call.tool_class,
            arguments=call.requested.arguments,
            terms={name: call.requested.terms.get(name) for name in settings.terms},
            session=session.id,
            seq=call.seq,
            asked=now,
            expires=now + proxy.config.approvals.timeout,
            binding=binding_of(proxy.recorder.key, call.requested),
            reason=reason,
            repeats=dataclasses.asdict(call.earlier) if call.earlier else None,
            identity=rows.identity(proxy.redactor, session.identity),
            flows=flows.named(call.crossings),
        )
        if call.tool_class != "read":
            claim = self._writes.claim_for(call, settings)
            question.fingerprint = claim.fingerprint
            question.repeats_since = claim.since
        return self._masked(question, proxy.by_name)

    def _masked(self, question: ApprovalRequest, boundary: Boundary) -> ApprovalRequest:
        """Return the question without what the boundary hides. A plugin's reason may quote the arguments."""
        if not boundary.active:
            return question
        shown = [question.arguments, question.terms, question.reason, question.flows]
        arguments, terms, reason, crossings = boundary.inbound(self._session.service, shown)
        return replace(question, arguments=arguments, terms=terms, reason=reason, flows=crossings)

    async def _ask(self, exchange: Exchange, call: Call, question: ApprovalRequest) -> None:
        config, queue = self._proxy.config, self._proxy.approvals
        if len(queue) >= config.limits.open_holds:
            raise Refusal(f"{len(queue)} calls already wait for approval (limits.open_holds). Try again later.")
        call.check_wanted()
        hold = await queue.open(question)
        call.start_hold(hold)
        log.say(f"Holding {question.service}/{question.tool}. Answer with `calltape approve {question.id}`, or deny.")
        if config.approvals.command:
            self._start_command(config.approvals.command, hold)
        hold.shown = time.time()
        if not (config.approvals.elicitation and self._client_can_ask(exchange.request)):
            await call.wait_for_answer()
        elif rpc.is_stateless(exchange.request):
            await self._park(exchange, call, hold)
        else:
            await self._elicit(exchange, call, hold)

    def _start_command(self, words: list[str], hold: Hold) -> None:
        config_path = self._proxy.config_path
        asking = asyncio.create_task(command.ask(words, config_path.parent if config_path else None, hold))
        hold.answer.add_done_callback(lambda _: asking.cancel())

    def _client_can_ask(self, request: Message) -> bool:
        if request.method != "tools/call":
            return False
        if rpc.is_stateless(request):
            return dialog.is_offered(rpc.meta(request).get(rpc.CLIENT_CAPABILITIES))
        return dialog.is_offered(self.client_capabilities)

    def _for_dialog(self, hold: Hold) -> ApprovalRequest:
        """The dialog passes through the agent's client, so it shows no more than the agent may see."""
        return self._masked(hold.question, self._proxy.boundary)

    async def _elicit(self, exchange: Exchange, call: Call, hold: Hold) -> None:
        """Ask in the client's dialog with a request of our own, as the handshake protocol versions do."""
        id_ = dialog.STATE_PREFIX + hold.question.id

        def on_reply(reply: Message) -> None:
            if approval := dialog.approval(hold.question, reply.result, self._session.entry.client, hold.shown):
                hold.give(approval)

        self._open_dialogs[id_] = on_reply
        request = rpc.request(id_, "elicitation/create", dialog.params(self._for_dialog(hold)))
        try:
            await self._replies.send_dialog(exchange, request)
            await call.wait_for_answer()
        finally:
            is_still_open = self._open_dialogs.pop(id_, None) is not None
            if is_still_open and hold.answer.done():
                dismissal = rpc.notification("notifications/cancelled", {"requestId": id_})
                await self._replies.send_dialog(exchange, dismissal)

    async def _park(self, exchange: Exchange, call: Call, hold: Hold) -> None:
        """Ask in the client's dialog with an `input_required` result, as the stateless version does."""
        rounds, request = self._session.rounds, exchange.request
        token = secrets.token_hex(16)
        key = rpc.round_key(request.method, request.params, dialog.STATE_PREFIX + token)
        rounds[key] = call
        call.park(request)

        def is_parked() -> bool:
            return call.state is CallState.PARKED and call.hold is hold

        def expire() -> None:
            if is_parked():
                rounds.pop(key, None)
                call.end_unsent("expired")

        def on_answer(_: object) -> None:
            if is_parked():
                hold.confirm("It goes out when the client's own dialog is closed, unless it is declined there.")

        hold.answer.add_done_callback(on_answer)
        asyncio.get_running_loop().call_later(max(0, hold.question.expires - time.time()), expire)
        result = dialog.input_required(self._for_dialog(hold), token)
        await self._replies.send_dialog(exchange, rpc.reply(request, result))
        raise Parked


def _require_approval(call: Call) -> None:
    approval = call.approval
    if approval is None:
        raise Refusal(
            f"This {call.name} call needs the user's approval, and none came in time. It was not run. Tell the user; "
            "if they want it, call again while they answer with `calltape approve` (`calltape approvals` lists holds).",
            "expired",
        )
    if approval.answer == "approve":
        return
    if approval.via == "elicitation":
        raise Refusal(
            f"This {call.name} call needs approval, and the client declined it, for the user or by itself. "
            "It was not run. Do not retry it; tell the user."
        )
    reason = f" Their reason: {approval.reason}" if approval.reason else ""
    raise Refusal(f"The user denied this {call.name} call, and it was not run. Do not retry it.{reason}")
