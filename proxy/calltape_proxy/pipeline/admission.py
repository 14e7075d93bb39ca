"""The steps between a call's arrival and its dispatch, and the order in which they run.

Every step takes the call's Admission. It returns to let the call go on, and raises Refusal to stop it. A call is
filled before it is decided, so that the rules and the approver judge what would really go out.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from calltape_proxy.config import per_service
from calltape_proxy.config.schema import ToolConfig
from calltape_proxy.gate import dialog, duplicates, faults, flows, rules
from calltape_proxy.gate.binding import binding_of
from calltape_proxy.gate.tool_settings import NOTHING_DECLARED, settings_for
from calltape_proxy.model.errors import Refusal
from calltape_proxy.model.request import CallRequest
from calltape_proxy.model.sensitive import SensitiveStruct
from calltape_proxy.pipeline import masking, validation
from calltape_proxy.pipeline.call import Call, arguments
from calltape_proxy.pipeline.exchange import Exchange
from calltape_proxy.pipeline.flows import SETUP_METHODS, FlowGuard
from calltape_proxy.pipeline.holding import Holder
from calltape_proxy.pipeline.listing import ToolLister
from calltape_proxy.pipeline.order import Order
from calltape_proxy.pipeline.requests import Requests
from calltape_proxy.pipeline.session import Session
from calltape_proxy.pipeline.writes import WriteLedger
from calltape_proxy.protocols import mcp_headers, rpc
from calltape_proxy.protocols.message import Message

_UPLOAD_FROM = 256 << 10  # bytes


class Admission(SensitiveStruct):
    """One round of a call on its way through the steps."""

    exchange: Exchange
    call: Call
    outgoing: Message  # what would go to the service
    is_method: bool = False  # an MCP message other than a call, which only some rules apply to
    is_filled: bool = False
    settings: ToolConfig = NOTHING_DECLARED
    needs_approval: bool = False
    reason: str | None = None  # why it does
    grantable: bool = True  # whether a standing grant may approve it
    traced: list[flows.Traced] | None = None  # the values in it that services have shown


# A step that never waits is a plain function, since every call runs all of them.
Step = Callable[[Admission], Awaitable[None] | None]


async def run_steps(steps: Sequence[Step], admission: Admission) -> None:
    """Run each step in turn. Raises what a step raises."""
    for step in steps:
        waiting = step(admission)
        if waiting is not None:
            await waiting


class Steps:
    """One connection's admission steps, and the list of them for each kind of message."""

    def __init__(
        self,
        session: Session,
        requests: Requests,
        lister: ToolLister,
        holder: Holder,
        writes: WriteLedger,
        order: Order,
    ) -> None:
        self._session = session
        self._proxy = session.proxy
        self._policy = session.proxy.policy
        self._requests = requests
        self._lister = lister
        self._holder = holder
        self._writes = writes
        self._order = order
        self._flows = FlowGuard(session)

        prepare: list[Step] = [
            self.validate,
            self.fill,
            self.read,
            self.trace,
            self.redact_upload,
            self.record,
            self.load_definition,
        ]
        release: list[Step] = [self.recheck, self.commit, self.admit]
        self.for_new_call: list[Step] = [
            *prepare,
            self.load_terms,
            self.classify,
            self.apply_rules,
            self.check_flows,
            self.check_drift,
            self.check_repeat,
            self.hold,
            self.inject_faults,
            *release,
        ]
        # With nothing configured, every other step would do nothing.
        self.for_plain_call: list[Step] = [
            self.validate,
            self.read,
            self.redact_upload,
            self.record,
            self.classify,
            self.commit,
            self.admit,
        ]
        self.for_parked_call: list[Step] = [*prepare, self.take_dialog_answer, self.inject_faults, *release]
        self.for_later_round: list[Step] = [*prepare, *release]
        self.for_method: list[Step] = [self.apply_rules, self.hold, self.recheck, self.admit]
        # A batch that holds a call fails validation wherever anything is enforced, so no rule applies here.
        self.for_batched_call: list[Step] = [self.load_settings, self.classify, self.admit]

    def validate(self, admission: Admission) -> None:
        """Refuse a request that a guard and the service might read differently, or that has a stale approval."""
        request = admission.exchange.request
        if self._proxy.guarded:
            validation.validate(request)
        if per_service.unset_values(self._policy.config):
            tools = [admission.call.name, *self._session.tools]
            per_service.require_values(self._policy.config, self._session.service, tools)
        state = request.params.get("requestState")
        has_our_state = isinstance(state, str) and state.startswith(dialog.STATE_PREFIX)
        if has_our_state and admission.outgoing is request:  # otherwise the state led to a parked request
            raise Refusal("This approval has expired, was used, or was for another call. Nothing was run.", "expired")

    async def fill(self, admission: Admission) -> None:
        """Put the real private values into the request, where the configuration permits them."""
        exchange, call, boundary = admission.exchange, admission.call, self._proxy.boundary
        if exchange.by_page or not boundary.active:
            return
        service, unfilled = self._session.service, admission.outgoing
        release = await self._flows.release(call.requested, unfilled)
        fill = partial(masking.filled, boundary, service, call.name, unfilled, release)
        # This comes before any listing, since that goes out with the call's headers, which filling checks.
        filled = await masking.off_loop(unfilled, fill)
        if filled is not unfilled and boundary.lacks_schema(service, call.name, unfilled.value):
            await self._load_schema(exchange, call.name, unfilled)
            filled = await masking.off_loop(unfilled, fill)
        admission.outgoing = filled
        admission.is_filled = filled is not unfilled

    def read(self, admission: Admission) -> None:
        """Read what would go out into the CallRequest that every later step judges."""
        request = admission.call.requested
        request.is_listed = request.name in self._session.tools
        admission.exchange.adapter.read_into(request, admission.outgoing)
        if admission.is_filled:
            validation.check_fillable(request)

    async def trace(self, admission: Admission) -> None:
        """Find where the request's values came from. It comes before `record`, so that the tape redacts them all."""
        if admission.traced is None and self._flows.guards_destination and not admission.exchange.by_page:
            tracing = asyncio.ensure_future(self._flows.trace(admission.outgoing))
            await self._order.wait_for_turn(tracing)
            admission.traced = tracing.result()

    def redact_upload(self, admission: Admission) -> Awaitable[None] | None:
        """Redact a large request before it is queued."""
        if not _is_upload(admission.exchange.request):
            return None
        return self._requests.redact_ahead(admission.exchange, admission.outgoing)

    def record(self, admission: Admission) -> None:
        """Queue the request for the tape, and note any way in which it departs from the service's description."""
        self._requests.record(admission.exchange, admission.outgoing)
        self._session.note_problems(admission.call, admission.outgoing, None)

    def load_settings(self, admission: Admission) -> None:
        """Look up what the configuration declares about the tool."""
        admission.settings = settings_for(self._policy.config, admission.call.requested)

    async def load_definition(self, admission: Admission) -> None:
        """Load the tool's settings, and list the service's tools if a later step needs this one's definition."""
        self.load_settings(admission)
        session, name = self._session, admission.call.name
        request, outgoing = admission.exchange.request, admission.outgoing
        # A stateless request's headers repeat parts of its body, as its tool's schema says.
        has_stale_headers = outgoing is not request and outgoing.head is not None and rpc.is_stateless(request)
        is_unknown = name not in session.current and admission.exchange.adapter.lists_tools
        if is_unknown and (has_stale_headers or self._guards_need_definition(admission.settings)):
            await self._lister.ensure_listed(name, request)
        if has_stale_headers and outgoing.head:
            outgoing.head = mcp_headers.remade(outgoing.head, outgoing, session.tools.get(name))

    def load_terms(self, admission: Admission) -> Awaitable[None] | None:
        """Read what other sessions of the task have learned of the call's terms."""
        if not admission.settings.terms or self._proxy.origin == "playback":
            return None
        return self._session.ledger.load_terms(admission.settings, admission.call.requested)

    def classify(self, admission: Admission) -> None:
        """Give the call its class and its terms. A tool that is still unknown counts as a write."""
        session, call = self._session, admission.call
        request, definition = call.requested, session.tools.get(call.name)
        request.is_listed = definition is not None
        session.judge.describe(request, admission.settings, definition)
        call.tool_class = request.tool_class
        if admission.settings.terms:
            call.terms = request.terms
        if definition is None and admission.exchange.adapter.lists_tools:
            session.classify_when_listed(call)

    async def apply_rules(self, admission: Admission) -> None:
        """Apply the rules, in place of any earlier decision. They refuse the call, ask for an approval, or allow it."""
        session, call, ledger = self._session, admission.call, self._session.ledger
        if self._policy.session_rules or admission.settings.terms:
            ledger.report_if_defeated(admission.settings, call.requested)
        if self._policy.task_rules and ledger.rules_for(call.requested):
            decision = await ledger.decide(call.requested, call.decision, partial(self._decide, admission))
            if call.is_finished:  # its connection closed meanwhile
                ledger.release(decision)
                call.check_not_ended()
        else:
            ledger.release(call.decision)
            call.decision = rules.ALLOWED
            decision = self._decide(admission)
        call.decision = decision
        call.rule = decision.rule
        admission.needs_approval = False
        if decision.action == "allow":
            return
        if self._policy.config.report_only:
            call.mark(f"would-{decision.action}")
        elif decision.action == "ask":
            admission.needs_approval = True
            admission.reason = decision.explanation
        else:
            raise rules.refusal(self._policy.config, call.requested, decision, session.tools)

    def _decide(self, admission: Admission) -> rules.Decision:
        session, call, now = self._session, admission.call, time.time()
        call.decision.release()
        call.decision = rules.Decision("allow", places=call.decision.places)
        counts = session.counts_for(admission.exchange.request.head, now)
        if admission.is_method:
            return session.judge.decide_method(call.requested, counts, now)
        return session.judge.decide(call.requested, counts, now)

    async def check_flows(self, admission: Admission) -> None:
        """Refuse the call, or ask for an approval, if it holds another service's value that may not simply go here."""
        call, config = admission.call, self._policy.config
        await self.trace(admission)  # a flow may have been added while the call waited
        stopped = flows.stopped_values(config.flows, call.requested, self._session.entry.port, admission.traced or ())
        if not stopped:
            return
        if config.report_only:
            call.rule = stopped[0].rule
            call.mark(f"would-{stopped[0].action}")
            return
        explanation = flows.explain(config.flows, stopped)
        if stopped[0].action == "deny":
            call.rule = stopped[0].rule
            raise flows.refusal(call.name, explanation)
        moves = frozenset(crossing.describe() for crossing in stopped)
        if moves <= call.flows_asked:
            return
        call.flows_asked |= moves
        call.crossings = stopped
        call.rule = stopped[0].rule
        call.approval = None  # one that it has was given without knowing of these
        admission.reason = f"{admission.reason or ''} {explanation}".lstrip()
        admission.needs_approval = True
        admission.grantable = False

    async def check_message_flows(self, message: Message) -> None:
        """Refuse a message other than a call if a flow would stop a value in it. Only a call can wait for approval."""
        session, config = self._session, self._policy.config
        if not self._flows.guards_destination or message.method in SETUP_METHODS:
            return
        request = CallRequest(session.service, message.method or "(reply)")
        stopped = flows.stopped_values(config.flows, request, session.entry.port, await self._flows.trace(message))
        if stopped and config.report_only:
            session.note(f"{request.name}: would-deny by {stopped[0].rule}.", aloud=False)
        elif stopped:
            raise flows.refusal(request.name, flows.explain(config.flows, stopped))

    def check_drift(self, admission: Admission) -> None:
        """Refuse the call, or ask for an approval, if its tool is not as it was pinned."""
        session, call = self._session, admission.call
        if not self._proxy.pins or not admission.exchange.adapter.lists_tools:
            return
        change = session.drift_of(call.name)
        if change is None:
            return
        call.mark("drift")
        session.report_drift(call.name, change)
        config = self._policy.config
        action = config.services[session.service].drift
        if action == "report":
            return
        if config.report_only:
            call.mark(f"would-{action}")
        elif action == "ask":
            admission.needs_approval = True
            admission.reason = f"This tool {change}."
            admission.grantable = False
        else:
            raise Refusal(f"The tool {call.name} {change}, so it was not run. Tell the user.")

    async def check_repeat(self, admission: Admission) -> None:
        """Look for an identical write before anyone is asked about this one, and refuse it if repeats are blocked."""
        call, settings = admission.call, admission.settings
        if not admission.needs_approval or call.tool_class == "read":
            return
        claim = self._writes.claim_for(call, settings)
        await self._writes.find_earlier(call, claim)
        if call.earlier and claim.exclusive:
            if settings.duplicates == "block":
                raise await self._writes.refusal_of_repeat(call, call.earlier)
            admission.grantable = False

    async def hold(self, admission: Admission) -> None:
        """Wait for an approval, if an earlier step asked for one."""
        if admission.needs_approval:
            await self._holder.hold(admission.exchange, admission.call, admission.reason, grantable=admission.grantable)

    async def take_dialog_answer(self, admission: Admission) -> None:
        """Take the answer that a stateless client has brought back for a parked call."""
        await self._holder.resume(admission.call, admission.exchange.request)

    async def inject_faults(self, admission: Admission) -> None:
        """Apply the faults that act before the service does, and keep the rest for the reply."""
        call, policy = admission.call, self._policy
        if not policy.config.faults or call.was_admitted:
            return
        call.faults = faults.due(policy.config, call.requested, policy.faults_seen)
        for fault in call.faults:
            for mark in faults.marks(fault):
                call.mark(mark)
            if fault.delay:
                await call.wait(timeout=fault.delay)
            if refusal := faults.refusal(fault):
                raise refusal

    async def recheck(self, admission: Admission) -> None:
        """Decide again on a call that has waited, so that it goes out under the rules and the history of now."""
        call = admission.call
        was_delayed = bool(call.faults) and any(fault.delay for fault in call.faults)
        if not (call.approval or call.was_admitted or was_delayed):
            return
        while True:
            self._proxy.reload()
            rule_that_asked = call.rule
            await self.apply_rules(admission)
            await self.check_flows(admission)
            if "drift" not in call.marks:
                self.check_drift(admission)
                if "drift" in call.marks and admission.needs_approval and not admission.grantable:
                    call.approval = None  # it was given for the tool as it was pinned
            if call.approval:
                call.rule = rule_that_asked
                break
            if not admission.needs_approval:
                break
            grantable = admission.grantable and not call.flows_asked
            await self._holder.hold(admission.exchange, call, admission.reason, grantable=grantable)
        self.load_settings(admission)
        await run_steps([self.load_terms], admission)

    async def commit(self, admission: Admission) -> None:
        """Put a write on the tape before it goes out. If it repeats an earlier write, refuse it or hold it."""
        call, settings = admission.call, admission.settings
        while True:
            if call.approval:
                self._check_binding(admission, settings)
            if call.tool_class == "read":
                if self._order.last_in_line:
                    await self._order.wait_for_turn()
                return
            if _is_upload(admission.exchange.request):
                claim = await asyncio.to_thread(self._writes.claim_for, call, settings)
            else:
                claim = self._writes.claim_for(call, settings)
            if admission.outgoing.upload:  # with its body unread, it is not known to repeat anything
                claim.fingerprint = secrets.token_hex(16)
            if call.approval and call.approval.via == "grant":
                claim.exclusive = True  # a grant never covers a repeat
            elif call.approval and settings.duplicates == "ask":
                claim.accepted = call.earlier
            if await self._writes.commit(call, claim):
                break
            assert call.earlier
            if settings.duplicates == "block":
                raise await self._writes.refusal_of_repeat(call, call.earlier)
            call.rule = "duplicates"
            call.approval = None
            await self._holder.hold(admission.exchange, call, None, grantable=False)
            await self.recheck(admission)
        if call.earlier and self._policy.config.report_only and duplicates.stops_repeats(settings):
            call.mark(f"would-{settings.duplicates}")

    def admit(self, admission: Admission) -> None:
        """Let the call past the gate, unless the agent has cancelled it, and tell its approver so."""
        call = admission.call
        call.admit()
        if call.hold:
            call.hold.confirm()

    async def _load_schema(self, exchange: Exchange, name: str, like: Message) -> None:
        """Show the boundary the tool's definition, if the service or its description has one."""
        if exchange.adapter.lists_tools:
            await self._lister.ensure_listed(name, like)
        for tool in exchange.adapter.described_tools():
            if tool["name"] == name:
                self._proxy.boundary.learn_schema(self._session.service, tool)

    def _guards_need_definition(self, settings: ToolConfig) -> bool:
        if self._session.service in self._proxy.pins:
            return True
        return not settings.tool_class and (self._policy.needs_class or duplicates.stops_repeats(settings))

    def _check_binding(self, admission: Admission, settings: ToolConfig) -> None:
        """An approval covers what the approver saw. So this reads the call afresh, from what is about to go out."""
        call = admission.call
        assert call.approval
        sent = admission.exchange.adapter.as_sent(admission.outgoing)
        request = replace(call.requested, name=sent.params["name"], arguments=arguments(sent))
        request.terms = self._session.judge.terms(settings, request)
        call.binding = binding_of(self._proxy.recorder.key, request)
        if call.binding != call.approval.binding:
            raise Refusal(
                f"This {call.name} call or its terms changed after the approval was asked for, so it was not run. "
                "Call again to get a new approval."
            )


def _is_upload(request: Message) -> bool:
    """Return whether work on a request goes to a thread. A large one on stdio has to keep its place in the line."""
    return len(request.raw) >= _UPLOAD_FROM and request.head is not None
