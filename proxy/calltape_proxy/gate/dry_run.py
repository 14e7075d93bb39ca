"""What a configuration would have decided for the calls of a recording. Nothing is sent or written."""

import contextlib

from msgspec import Struct

from calltape_proxy.config.schema import Config, ToolConfig
from calltape_proxy.gate import api_calls, duplicates
from calltape_proxy.gate.judge import Judge
from calltape_proxy.gate.policy import Policy
from calltape_proxy.gate.recorded_flows import RecordedFlows
from calltape_proxy.gate.tool_settings import settings_for
from calltape_proxy.model.records import CallRecord, MessageRecord, Recording
from calltape_proxy.model.request import CallRequest, Route
from calltape_proxy.privacy.key import Key
from calltape_proxy.protocols import api, routes
from calltape_proxy.values import pointer


class DryRunDecision(Struct):
    session: str
    seq: int
    name: str
    outcome: str  # as recorded
    action: str  # allow, ask, deny, hide or duplicate
    rule: str | None
    reason: str | None
    changed: bool  # whether that differs from how the call was treated then


def dry_run(config: Config, recordings: list[Recording], flows: RecordedFlows | None = None) -> list[DryRunDecision]:
    """Return a decision for each call, in time order, since rates and duplicates reach across sessions.

    Rules see placeholders, and not the private values that they stand for.
    """
    policy = Policy(config)
    writes = _Writes(config)
    flows = flows or RecordedFlows(config, recordings)
    sessions = {recording.session.id: _RecordedSession(recording, policy, writes) for recording in recordings}
    first_of_task: dict[str, _RecordedSession] = {}
    for recording in recordings:
        session = sessions[recording.session.id]
        session.join(first_of_task.setdefault(recording.session.task_id, session))
    calls = [(call, sessions[recording.session.id]) for recording in recordings for call in recording.calls]
    calls.sort(key=lambda pair: pair[0].started)
    return [session.decide(call, flows) for call, session in calls]


class _Writes:
    """Stands in for the tape's record of which writes went out, and when."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._key = Key.random()
        self._sent_at: dict[str, float] = {}

    def is_repeat(self, request: CallRequest, settings: ToolConfig, now: float) -> bool:
        earlier = self._sent_at.get(self._fingerprint(request, settings))
        return earlier is not None and now - earlier <= duplicates.window(self._config, settings)

    def add(self, request: CallRequest, settings: ToolConfig, now: float) -> None:
        self._sent_at[self._fingerprint(request, settings)] = now

    def _fingerprint(self, request: CallRequest, settings: ToolConfig) -> str:
        return duplicates.fingerprint(self._key, "", request, settings)


class _RecordedSession:
    def __init__(self, recording: Recording, policy: Policy, writes: _Writes) -> None:
        self._session = recording.session
        self._config = policy.config
        self._judge = Judge(policy)
        self._writes = writes
        self._tools = recording.catalogue()
        self._api_requests = {
            message.n: message
            for message in recording.messages
            if message.method == api.METHOD and message.kind == "request" and message.head
        }

    def join(self, other: "_RecordedSession") -> None:
        """Share what the rules know of a task with another of its sessions."""
        self._judge.history.task = other._judge.history.task
        self._judge.task_counts = other._judge.task_counts

    def decide(self, call: CallRecord, flows: RecordedFlows) -> DryRunDecision:
        request = _request_of(self._session.service, call, self._api_requests.get(call.request))
        settings = settings_for(self._config, request)
        self._judge.describe(request, settings, self._tools.get(call.name))
        decision = self._judge.decide(request, self._judge.counts, call.started)
        decision = flows.apply(decision, request, self._session.port, call.started)
        action: str = decision.action
        rule = decision.rule
        if action in ("allow", "ask") and request.tool_class != "read":
            if duplicates.stops_repeats(settings) and self._writes.is_repeat(request, settings, call.started):
                action = "duplicate" if settings.duplicates == "block" else "ask"
                rule = "duplicates"
            may_have_taken_effect = call.sent and (call.outcome == "ok" or "uncertain" in call.marks)
            if action != "duplicate" and may_have_taken_effect:
                self._writes.add(request, settings, call.started)
        if action in ("allow", "ask") and call.outcome == "ok":
            self._judge.note_success(request, call.service_result or call.result)
        changed = action != _recorded_action(call)
        return DryRunDecision(
            self._session.id, call.seq, call.name, call.outcome, action, rule, decision.reason, changed
        )


def _recorded_action(call: CallRecord) -> str:
    if call.approval or call.outcome in ("held", "expired"):
        return "ask"
    if call.outcome == "denied" and "blocked" not in call.marks:
        return "hide" if "hidden" in call.marks else "deny"
    return "duplicate" if call.outcome == "duplicate" else "allow"


def _request_of(service: str, call: CallRecord, api_request: MessageRecord | None) -> CallRequest:
    """Return a recorded call as it went to the service. `api_request` is its message, if it is an API call."""
    arguments = call.arguments if call.service_arguments is None else call.service_arguments
    request = CallRequest(service, call.name, arguments)
    if api_request is None:
        return request
    method, _, target = api_request.head["line"].partition(" ")
    request.route = Route(method, target.partition("?")[0])
    http = pointer.get(api_request.body, "/params/http")
    if isinstance(http, dict) and isinstance(arguments, dict):
        headers = dict(api_request.head.get("headers", []))
        with contextlib.suppress(ValueError):  # an id was withheld from the tape
            message = api.make_request(f"{method} /", arguments, http, headers)
            is_described = routes.without_operation(call.name) != routes.name(method, http["path"])
            api_calls.read_into(request, message, (lambda *_: call.name) if is_described else None)
    return request
