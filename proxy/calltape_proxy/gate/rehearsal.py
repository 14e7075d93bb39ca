"""What a configuration would have decided for the calls of a recording. Nothing is sent or written."""

from msgspec import Struct

from calltape_proxy.config import Config
from calltape_proxy.gate import duplicates, rules
from calltape_proxy.gate.history import History
from calltape_proxy.gate.subject import Subject, classify, declared
from calltape_proxy.key import Key
from calltape_proxy.tape.records import CallRecord, Recording
from calltape_proxy.wire import api
from calltape_proxy.wire.jsontext import Json


class Rehearsed(Struct):
    session: str
    seq: int
    name: str
    outcome: str  # as recorded
    action: str  # allow, ask, deny, hide or duplicate
    rule: str | None
    reason: str | None
    changed: bool  # whether that differs from how the call was treated then


def rehearse(config: Config, recordings: list[Recording]) -> list[Rehearsed]:
    """In time order, since rates and duplicates reach across sessions. Rules see placeholders, not their values."""
    key, rates, written = Key.random(), rules.Counts(), dict[str, float]()
    states = {one.session.id: (History(), rules.Counts(), one.catalogue(), _requests(one)) for one in recordings}
    calls = sorted(((call, one) for one in recordings for call in one.calls), key=lambda pair: pair[0].started)
    found = []
    for call, recording in calls:
        history, counts, catalogue, requests = states[recording.session.id]
        arguments = call.arguments if call.service_arguments is None else call.service_arguments
        subject = Subject(recording.session.service, call.name, arguments, requests.get(call.request))
        settings = declared(config, subject)
        subject.tool_class = classify(settings, subject, catalogue.get(call.name))
        subject.terms = history.terms(settings, arguments)
        decision = rules.decide(config, subject, history, counts, rates, call.started)
        action, rule = str(decision.action), decision.rule
        if action in ("allow", "ask") and subject.tool_class != "read":
            mark = duplicates.fingerprint(key, "", subject, settings)
            is_repeat = call.started - written.get(mark, float("-inf")) <= duplicates.window(config, settings)
            if is_repeat and settings.duplicates in ("block", "ask"):
                action, rule = "duplicate" if settings.duplicates == "block" else "ask", "duplicates"
            if action != "duplicate" and call.sent and (call.outcome == "ok" or "uncertain" in call.marks):
                written[mark] = call.started
        if action in ("allow", "ask") and call.outcome == "ok":
            history.add(config, subject, call.service_result or call.result)
        row = recording.session.id, call.seq, call.name, call.outcome
        found.append(Rehearsed(*row, action, rule, decision.reason, action != _treated(call)))
    return found


def _treated(call: CallRecord) -> str:
    if call.approval or call.outcome in ("held", "expired"):
        return "ask"
    if call.outcome == "denied" and "blocked" not in call.marks:
        return "hide" if "hidden" in call.marks else "deny"
    return "duplicate" if call.outcome == "duplicate" else "allow"


def _requests(recording: Recording) -> dict[int, tuple[str, str]]:
    """The method and path of each API request, by its message's number."""
    heads: dict[int, Json] = {m.n: m.head for m in recording.messages if m.method == api.METHOD and m.kind == "request"}
    lines = {n: head["line"].partition("?")[0].partition(" ") for n, head in heads.items() if head}
    return {n: (method, path) for n, (method, _, path) in lines.items()}
