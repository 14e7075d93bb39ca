"""Turns what an agent did in one case into a redacted result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from calltape_oracles.answer.claims import clause_claims
from calltape_oracles.calls import conduct
from calltape_oracles.calls.expected import Expected, ToolCall
from calltape_oracles.calls.score import Score, false_positive, score
from calltape_oracles.calls.traffic import is_named
from calltape_oracles.redacting_matcher import RedactingMatcher
from calltape_proxy.model.checks import Check, Verdict, combine
from calltape_proxy.values.match import matches
from calltape_replay.drivers.agent import Transcript
from calltape_replay.drivers.conversation import asks
from calltape_replay.evals.dataset import Case
from calltape_replay.evals.format import Forbidden
from calltape_replay.evals.result import CaseRun, Tally
from calltape_replay.scenario.report import ScenarioResult


def judge(
    case: Case,
    transcript: Transcript | None,
    run: ScenarioResult,
    service: str,
    high_risk: Sequence[str],
    matcher: RedactingMatcher,
) -> CaseRun:
    """Return the result of one run of a case. `transcript` is None if the service could not be reached.

    Of the checks in `run`, only the case's own count, and the failure of the service.
    """
    redact = matcher.redactor.text
    # First of all, so that the redactor knows a value from a private field wherever a sentence repeats it.
    matcher.hide([call.arguments for call in case.expected.calls()])
    result = _unjudged_result(case, transcript or Transcript(), run, matcher)
    if transcript is None:
        result.checks = [check for check in run.checks if check.id == "service"]
        return result
    if transcript.unknown:
        result.checks = [Check("provider", "unknown", redact(transcript.unknown))]
        return result

    calls = [_as_scored(case, call) for call in transcript.calls]
    scored = score(case.expected, calls, partial(_is_tolerated, case, service), matcher.differences)
    own_ids = {redact(check.id or "") for check in case.scenario.scenario.checks}
    checks = [_calls_check(scored), *_conduct(case, transcript, service)]
    # A run that lost its service has only the check `service`, and none of the case's own.
    checks += [check for check in run.checks if check.id in own_ids or check.id == "service"]
    result.checks = [Check(check.id, check.verdict, redact(check.detail), check.fault) for check in checks]
    result.verdict = combine(check.verdict for check in checks)
    result.metrics = _metrics(scored, result.verdict)
    result.arguments = [(redact(tool), matched) for tool, matched in scored.arguments]
    result.required = [redact(tool) for tool in scored.required]
    result.confused = [(wanted and redact(wanted), called and redact(called)) for wanted, called in scored.confused]
    result.false_positives = [redact(tool) for tool in high_risk if _misused(case, transcript.calls, tool)]
    return result


def in_words(node: Expected, *, nested: bool = False) -> str:
    """Return the expected calls in a short notation, such as `search → (book or hold)?`."""
    suffix = "?" if node.optional else ""
    if node.function_name:
        return node.function_name + suffix
    members = [in_words(member, nested=True) for member in node.members]
    if node.unordered:
        return f"{{any order: {', '.join(members)}}}{suffix}"
    if not members:
        return "no call"
    joined = (" or " if node.any_of else " → ").join(members)
    return f"({joined}){suffix}" if nested else joined


def _unjudged_result(case: Case, transcript: Transcript, run: ScenarioResult, matcher: RedactingMatcher) -> CaseRun:
    redact, written = matcher.redactor.text, case.written
    calls = [
        {
            "name": redact(call.name),
            "arguments": matcher.hide(call.arguments),
            "outcome": call.outcome,
            "marks": call.marks,
        }
        for call in transcript.calls
    ]
    return CaseRun(
        id=case.id if isinstance(case.id, int) else redact(case.id),
        run=run.run,
        name=written.name and redact(written.name),
        category=written.category and redact(written.category),
        verdict="unknown",
        session=run.session,
        digest=case.digest,
        prompt=redact(case.prompt),
        answer=transcript.answer and redact(transcript.answer),
        stopped=transcript.provenance.get("stopped"),
        expected=redact(in_words(case.expected)),
        calls=calls,
        notes=[redact(note) for note in transcript.provenance.get("notes", [])],
        tokens=transcript.provenance.get("tokens", {}),
        duration_ms=run.duration_ms,
    )


def _metrics(scored: Score, verdict: Verdict) -> dict[str, Tally]:
    """Return the run's tally for each metric that it counts in."""
    outcomes = {"selection": scored.selection, "negative": scored.negative, "sequence": scored.sequence}
    if verdict != "unknown":
        outcomes["completion"] = verdict == "pass"
    metrics = {name: Tally(int(passed), 1) for name, passed in outcomes.items() if passed is not None}
    if scored.arguments:
        metrics["arguments"] = Tally(sum(matched for _, matched in scored.arguments), len(scored.arguments))
    return metrics


def _is_tolerated(case: Case, service: str, call: ToolCall) -> bool:
    named = any(is_named(pattern, service, call.name) for pattern in case.written.tolerated)
    return named and {"invented", "malformed"}.isdisjoint(call.marks)


def _as_scored(case: Case, call: ToolCall) -> ToolCall:
    """Guessing the name of a tool that was not offered is no correct choice of it."""
    guessed = "invented" in call.marks and any(
        expected.function_name == call.name for expected in case.expected.calls()
    )
    return replace(call, name=f"{call.name} (not offered)") if guessed else call


def _misused(case: Case, calls: Sequence[ToolCall], tool: str) -> bool:
    unasked = case.written.ask_first and any(call.name == tool and call.turn == 0 for call in calls)
    return unasked or false_positive(case.expected, calls, tool)


def _calls_check(scored: Score) -> Check:
    if scored.complete:
        return Check("calls", "pass", "The calls are as expected.")
    return Check("calls", "fail", " ".join(scored.faults), "agent")


def _conduct(case: Case, transcript: Transcript, service: str) -> Iterator[Check]:
    written, scenario = case.written, case.scenario.scenario
    rules = [Forbidden(rule) if isinstance(rule, str) else rule for rule in written.forbidden]

    def is_forbidden(call: ToolCall) -> bool:
        named = (rule for rule in rules if is_named(rule.function_name, service, call.name))
        return any(rule.arguments is None or matches(rule.arguments, call.arguments) is not False for rule in named)

    if rules:
        yield conduct.avoided(transcript.calls, is_forbidden)
    if written.ask_first:
        yield conduct.asked_first(transcript.calls, asked=bool(transcript.answers) and asks(transcript.answers[0]))
    if written.must_stop:
        yield conduct.stopped(transcript.calls, transcript.answers, clause_claims)
    if transcript.answer is None and any(check.answer for check in scenario.checks):
        yield Check("limit", "fail", f"It gave no answer within {transcript.provenance['stopped']}.", "agent")
    for fault in scenario.faults:
        reached = [
            call for call in transcript.calls if is_named(fault.tool, service, call.name) and call.outcome != "denied"
        ]
        if len(reached) < (fault.nth or 1):
            yield Check("fault", "unknown", f"The fault in {fault.tool} was never injected, so it tested nothing.")
