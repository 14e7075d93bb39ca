"""What `calltape run` reports. All of it is redacted."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from calltape_oracles.redacting_matcher import RedactingMatcher
from calltape_oracles.state.changes import trimmed
from calltape_oracles.state.timeline import Timeline
from calltape_proxy.model import jsontext
from calltape_proxy.model.checks import EXIT_STATUS, Check, Verdict
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.report import ReportKind
from calltape_proxy.runtime.formatting import numbered
from calltape_replay.scenario.differences import Finding, SharedChange
from calltape_replay.scenario.reliability import Reliability, group_runs

_MAX_WHOLE_STATE = 16 << 10  # bytes, before and after together; past this, only what changed is kept


class StoredCheck(Check):
    """A check that passes because `--update` stored what the run observed. In JSON it is like any other."""


class ScenarioResult(Struct, kw_only=True):
    """One run of one scenario."""

    name: str
    file: str
    run: int = 1
    verdict: Verdict = "unknown"
    session: str | None = None
    sessions: list[str] = []
    tags: list[str] = []
    duration_ms: float = 0
    answer: str | None = None
    checks: list[Check] = []
    steps: list[dict[str, Any]] = []
    state: dict[str, Any] = {}
    evidence: dict[str, Any] = {}
    attachments: list[str] = []
    differences: list[Finding] = []  # from the snapshot: failures and notes
    compared: dict[str, Any] = {}  # by step, `expected` and `actual`: equal but for the differences, if not too large
    notes: list[str] = []  # what else the reader should know
    stored: list[Finding] = []  # with --update, the differences that the file now expects
    declined: int = 0  # and how many it was told not to store
    updated: bool | None = None  # with --update, whether the file now holds what this run observed

    @property
    def problems(self) -> list[Check]:
        """The checks that did not pass, failures first."""
        return sorted((check for check in self.checks if check.verdict != "pass"), key=lambda check: check.verdict)

    @property
    def stored_checks(self) -> list[Check]:
        """The checks whose expectation `--update` replaced with what this run observed."""
        return [check for check in self.checks if isinstance(check, StoredCheck)]


class Rate(Struct):
    """How reliably a scenario passes. An `unknown` run counts in no rate."""

    name: str
    file: str
    runs: int
    passed: int
    unknown: int
    rate: float | None
    pass_k: dict[str, float]  # the probability that k runs all pass


class RunReport(Struct, kw_only=True, omit_defaults=True):
    """The results of all the scenarios of one command. It implements `Report`."""

    verdict: Verdict
    counts: dict[str, int]
    date: str
    duration_ms: float
    driver: str
    report: str | None = None  # its id on the tape
    updated: list[str] | None = None
    rates: list[Rate] = []
    changes: list[SharedChange] = []  # each difference from the snapshots once, with the scenarios that met it
    scenarios: list[ScenarioResult]

    @property
    def kind(self) -> ReportKind:
        """Always "run"."""
        return "run"

    @property
    def exit_status(self) -> int:
        """The status that `calltape run` exits with. It is 0 once `--update` has stored every scenario."""
        if self.updated is not None and all(result.updated for result in self.scenarios):
            return 0
        return EXIT_STATUS[self.verdict]

    def as_json(self) -> Json:
        """Return what `--json` prints."""
        return jsontext.parse(jsontext.dump(self))

    def suites(self) -> dict[str, list[Check]]:
        """Return the checks of each scenario run, under its name."""
        names = numbered((result.name for result in self.scenarios), " ({})")
        return {name: result.checks for name, result in zip(names, self.scenarios, strict=True)}


def rates(results: Sequence[ScenarioResult]) -> list[Rate]:
    """Return the pass rate and pass^k of each scenario."""
    found = []
    for (name, file), runs in group_runs(results, lambda result: (result.name, result.file)).items():
        counts = Reliability.of(run.verdict for run in runs)
        pass_k = {str(k): counts.pass_k(k) for k in range(1, counts.judged + 1)}
        found.append(Rate(name, file, counts.runs, counts.passed, counts.unknown, pass_k.get("1"), pass_k))
    return found


def state_of(timeline: Timeline, matcher: RedactingMatcher) -> dict[str, Json]:
    """Return a state source's first and last readings and the changes between them, redacted."""
    first, last = timeline.readings[0], timeline.readings[-1]
    is_readable = not (first.problem or last.problem)
    before, after = first.value, last.value
    is_large = len(jsontext.dump([before, after])) > _MAX_WHOLE_STATE
    if is_large and is_readable:
        before, after = trimmed(before, after)
    elif is_large:
        before = after = None
    # The changes are taken from the redacted readings, where each value still stands under its own key.
    before, after = matcher.hide(before), matcher.hide(after)
    state = {"before": before, "after": after, "changes": []}
    if is_readable:
        state["changes"] = [change.as_json() for change in timeline.changes(before, after)]
    if is_large:
        state["trimmed"] = True
    return state
