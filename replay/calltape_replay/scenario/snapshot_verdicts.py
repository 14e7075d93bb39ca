"""Gives a run's checks the verdicts of its comparison with the snapshot."""

from msgspec.structs import replace

from calltape_proxy.model import jsontext
from calltape_proxy.model.checks import Check
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.runtime.formatting import counted
from calltape_replay.scenario import differences
from calltape_replay.scenario.differences import Finding
from calltape_replay.scenario.format import Scenario, Step
from calltape_replay.scenario.loading import STEP_MATCHERS
from calltape_replay.scenario.snapshots.comparing import compare
from calltape_replay.scenario.snapshots.drafting import guesses
from calltape_replay.scenario.snapshots.format import STATE, Snapshot
from calltape_replay.scenario.snapshots.observing import Run
from calltape_replay.scenario.snapshots.revising import reverted

_MAX_IN_DETAIL = 4
_MAX_COMPARED = 64 << 10  # bytes of one view


def check_id(name: str) -> str:
    """Return the id of the check that judges one of a snapshot's entries."""
    if name.startswith(STATE):
        return f"changes:{name.removeprefix(STATE)}"
    return f"step:{name}"


class SnapshotVerdicts:
    """Compares a run with its scenario's snapshot. With `strict`, a note is a failure."""

    def __init__(self, scenario: Scenario, run: Run, redactor: Redactor, *, strict: bool) -> None:
        calls = {step.id or "": step.call for step in scenario.steps}
        self._differences = compare(scenario.snapshot, run)
        self.findings = differences.findings(self._differences, calls, redactor.text)
        if strict:
            self.findings = [replace(finding, fails=True) for finding in self.findings]
        self.check_ids: set[str] = set()  # of the checks that would pass but for the snapshot
        self._scenario = scenario
        self._run = run
        self._steps = {step.id: step for step in scenario.steps}
        # Such as a file that was upgraded and not yet calibrated, which keeps the verdict that it had.
        has_own_checks = scenario.checks or scenario.changes or any(map(_expects_something, scenario.steps))
        self._is_judged_by_hand = bool(has_own_checks) and not scenario.snapshot.replies

    def applied_to(self, checks: list[Check], halted: Check | None) -> list[Check]:
        """Return the checks, with those of the steps and the state failing where the run differs."""
        by_id = {check.id: check for check in checks}
        failures: dict[str, list[Finding]] = {}
        for finding in list(self.findings):
            id_ = check_id(finding.step)
            if halted and id_ == halted.id:
                self._merge_into_halt(finding, halted, is_first=id_ not in failures)
                failures[id_] = []
            elif finding.fails:
                failures.setdefault(id_, []).append(finding)
        for name in self._run.views:
            id_ = check_id(name)
            own = by_id.get(id_)
            judged = self._judged(name, own, failures.get(id_, []))
            if judged:
                by_id[id_] = judged
            is_unjudged = name.startswith(STATE) and own is not None and own.verdict == "unknown"
            if is_unjudged or (judged and (own is None or own.verdict == "pass")):
                self.check_ids.add(id_)
        return list(by_id.values())

    def compared(self) -> dict[str, Json]:
        """Return each view that has a finding, and the same view as it would have been without its differences."""
        sides = {}
        for name in dict.fromkeys(finding.step for finding in self.findings):
            actual = self._run.shown(name)
            if len(jsontext.dump(actual)) <= _MAX_COMPARED:
                expected = reverted(actual, [each for each in self._differences if each.name == name])
                sides[name] = {"expected": expected, "actual": actual}
        return sides

    def _merge_into_halt(self, finding: Finding, halted: Check, *, is_first: bool) -> None:
        """A call that ended in another way differs everywhere, and the check that stopped the script says why."""
        if not is_first or halted.fault == "agent":
            self.findings.remove(finding)
            return
        finding.detail, finding.fails = halted.detail, True

    def _judged(self, name: str, own: Check | None, failures: list[Finding]) -> Check | None:
        id_ = check_id(name)
        if failures:
            details = [finding.detail for finding in failures[:_MAX_IN_DETAIL]]
            if len(failures) > _MAX_IN_DETAIL:
                details.append(f"There are {len(failures) - _MAX_IN_DETAIL} more.")
            if own and own.verdict == "fail":
                details.insert(0, own.detail)
            return Check(id_, "fail", " ".join(details), "service")
        if name in self._scenario.snapshot.replies or own is None or own.verdict != "pass":
            return None
        step = self._steps.get(name)
        if step is None or _expects_something(step) or self._is_judged_by_hand:
            return None
        return Check(id_, "unknown", f"Nothing is expected of {step.call} yet. Run with --update on a good build.")


def _expects_something(step: Step) -> bool:
    has_matcher = any(getattr(step, key) is not None for key in STEP_MATCHERS)
    return has_matcher or bool(step.outcome or step.app or step.must_refuse)


def remarks(snapshot: Snapshot, run: Run) -> list[str]:
    """Return the sentences that say what a comparison with this snapshot could not show."""
    if not snapshot.entries:
        return ["It has no snapshot yet. Store one with --update on a good build."]
    if not snapshot.runs:
        loosened = counted(guesses(snapshot), "place")
        return [f"This is a draft, with a guess in {loosened}. Calibrate it with --update on a good build."]
    if run.placeholder is None:
        stored = jsontext.dump_text([reply.view for reply in snapshot.entries.values()])
        unknown = {found[0] for found in PLACEHOLDER.finditer(stored) if found[2]} - run.given.keys()
        if unknown:
            return [
                f"{counted(len(unknown), 'private value')} could be checked only by kind, since the snapshot was "
                "made under another key. Set the same CALLTAPE_KEY on each machine to compare them exactly."
            ]
    return []
