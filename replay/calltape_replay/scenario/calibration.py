"""`--update` on a version 2 scenario: runs its journey several times, repairs its steps, and learns its snapshot."""

import asyncio
import dataclasses
import re
import time
from collections.abc import Callable

from msgspec.structs import replace

from calltape_oracles.inference import names
from calltape_proxy.model import jsontext
from calltape_proxy.model.checks import Check, combine
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import OPENING, kind_of
from calltape_proxy.runtime.formatting import counted
from calltape_replay.scenario import differences, idle_writes, inputs, storing
from calltape_replay.scenario.coverage import scoring
from calltape_replay.scenario.differences import Finding
from calltape_replay.scenario.format import Step
from calltape_replay.scenario.loading import load_scenario
from calltape_replay.scenario.plan import Plan
from calltape_replay.scenario.repairs import Attempt, Repairs, writes_of
from calltape_replay.scenario.report import ScenarioResult
from calltape_replay.scenario.scenario_run import ScenarioRun
from calltape_replay.scenario.snapshot_verdicts import check_id
from calltape_replay.scenario.snapshots import revising, samples, views
from calltape_replay.scenario.snapshots.comparing import Difference, compare
from calltape_replay.scenario.snapshots.format import STATE, UNDONE, Snapshot, pointer_of
from calltape_replay.scenario.snapshots.learning import Journey, learn
from calltape_replay.scenario.snapshots.observing import Run, stored_run
from calltape_replay.scenario.snapshots.samples import Sample

RUNS = 3
_MIN_SPAN = 1.05  # seconds between the first run and the last, so that a clock shows itself
_INSERT = re.compile(r"\binsert\s+into\b", re.IGNORECASE)
_ROW_LIMIT = re.compile(
    r"(?<![a-z])(?:limit|first|top|take|per_?page|page_?size|max_?(?:results|count|items))\W{1,4}(\d{1,5})\b",
    re.IGNORECASE,
)
_RESET_ADVICE = (
    "If the journey needs the service as it was at first, write the scenario again with `calltape scenario --start "
    "COMMAND` or `--reset SOURCE`, or add `start: {command: [...]}` or `reset: {http: /reset}` to the file."
)
Review = Callable[[Finding], bool]


class Calibration:
    """One scenario's calibration. Call `advance` until `is_complete`, and then `finish`."""

    def __init__(self, plan: Plan, attempt: Attempt, runs: int, accept_errors: bool, alone: bool) -> None:
        """`alone` says that no other scenario uses the service between this one's runs."""
        self._runs = runs
        self._accept_errors = accept_errors
        self._alone = alone
        self._done: list[tuple[Run, ScenarioRun]] = []
        self._repairs = Repairs(plan, attempt, on_trial=self._done.clear)
        self._result: ScenarioResult | None = None
        self._has_failed = False

    @property
    def plan(self) -> Plan:
        """The plan, with the repairs so far."""
        return self._repairs.plan

    @property
    def is_complete(self) -> bool:
        """Whether there are enough runs, or one went so wrong that nothing can be stored."""
        return self._has_failed or len(self._done) >= self._runs

    async def advance(self) -> None:
        """Make one more whole run. If a repair had to be tried, the count of runs starts again."""
        if self._done and len(self._done) == self._runs - 1:
            await asyncio.sleep(self._done[0][0].window.ended + _MIN_SPAN - time.time())
        result, run = await self._repairs.run()
        self._result = result
        if not (run and run.observed and run.edits is not None):
            self._fail(result, run)
            return
        self._done.append((run.observed, run))
        if self.is_complete and self._repairs.unproven_links(run) and not self._unstable_step():
            await self._repairs.try_other_links(run, _first_run_places(self._learned_so_far()))

    def _learned_so_far(self) -> Snapshot:
        return self._learn(self.plan.file.scenario.snapshot, [[] for _ in self._done], set(), [])

    def _fail(self, result: ScenarioResult, run: ScenarioRun | None) -> None:
        self._has_failed = True
        result.updated = False
        if run:  # what merely differs from the old snapshot is not why nothing was stored
            stopper = run.halted.id if run.halted else None
            result.differences = [each for each in result.differences if check_id(each.step) == stopper]
            result.checks = [
                each
                for each in result.checks
                if each.id == stopper or each.id not in run.snapshot_checks or each.verdict == "unknown"
            ]
            result.verdict = combine(check.verdict for check in result.checks)
        if run is None or run.halted is None or run.halted.verdict != "fail":
            return
        if run.missing_inputs:
            advice = inputs.how_to_give(run.missing_inputs, inputs.inputs_path(self.plan.file.path).name)
            needed = ", ".join(run.missing_inputs)
            raise SetupError(f"{self.plan.file.path} needs the input {needed}: an invented value was refused. {advice}")
        if run.halted.fault == "agent":
            return
        if self._done:
            problem = f"The journey cannot be repeated: it worked {counted(len(self._done), 'time')}, and then failed."
        elif self.plan.file.scenario.snapshot.runs:
            problem = "A step that used to succeed failed."
        else:
            problem = "The journey cannot be repeated: a step that succeeded in the recording failed."
        accept = "" if self._accept_errors else " If the failure is right, store it with --accept-errors."
        result.checks.append(Check("update", "fail", f"{problem} {_RESET_ADVICE}{accept}"))

    def finish(self, review: Review | None) -> tuple[ScenarioResult, bool]:
        """Store what was learned. Return the last run's result, and whether the file changed."""
        result = self._result
        assert result
        if self._has_failed:
            return result, False
        unstable = self._unstable_step()
        if unstable:
            detail = f"The journey cannot be repeated: {unstable.call} succeeded in one run and failed in another."
            result.checks.append(Check("update", "fail", f"{detail} {_RESET_ADVICE}"))
            result.verdict, result.updated = "fail", False
            return result, False

        old = self.plan.file.scenario.snapshot
        unsteady = self._leave_out_undone_changes(old)
        found = [[each for each in compare(old, seen) if revising.is_change(each)] for seen, _ in self._done]
        changes = self._changes(found, is_draft=not old.runs)
        declined = {change.cause for change in changes if old.runs and review and not review(change)}
        last_run = self._done[-1][1]
        snapshot = old
        has_new_entries = old.entries.keys() != self._done[-1][0].views.keys()
        accepted = [each for in_run in found for each in in_run if self._cause(each) not in declined]
        if not old.runs or accepted or has_new_entries or self._repairs.remarks:
            snapshot = self._learn(old, found, declined, accepted)
        is_changed = storing.store(
            self.plan.file,
            self._settled_steps(),
            snapshot,
            copies=self._repairs.copies,
            needed_inputs=self._repairs.guesses.needed_inputs,
            edits=last_run.edits or [],
        )

        result.differences = [change for change in changes if change.cause in declined]
        result.stored = [change for change in changes if change.cause not in declined]
        result.notes = [last_run.redactor.text(remark) for remark in (*self._repairs.remarks, *self._summary(snapshot))]
        result.notes += [
            f"What later steps undo in the state '{source}' differed between runs, so it is not checked."
            for source in unsteady
        ]
        result.notes += scoring.summary(load_scenario(self.plan.file.path).scenario)
        still_failing = {check_id(change.step) for change in result.differences if change.fails}
        result.checks = [_as_stored(check, last_run, still_failing) for check in result.checks]
        result.verdict = combine(check.verdict for check in result.checks)
        result.declined = len(still_failing)
        result.updated = not still_failing
        return result, is_changed

    def _unstable_step(self) -> Step | None:
        for step in self.plan.file.scenario.steps:
            ends = {(view["outcome"], views.reports_failure(view)) for view in self._views_of(step.id or "")}
            if len(ends) > 1:
                return step
        return None

    def _leave_out_undone_changes(self, old: Snapshot) -> list[str]:
        """Keep a source's undone changes only if each run had as many. Return the sources for which they differed.

        What lives only for a moment, such as a job in a queue, is seen in some runs and not in others.
        """
        unsteady = []
        for source in self.plan.file.scenario.state:
            name = STATE + source + UNDONE
            changes = [seen.views[name]["changes"] for seen, _ in self._done]
            counts = {tuple(len(change.get("added", ())) for change in in_run) for in_run in changes}
            if len(counts) > 1:
                unsteady.append(source)
            if len(counts) > 1 or not (any(changes) or name in old.entries):
                for seen, _ in self._done:
                    del seen.views[name], seen.redacted[name]
        return unsteady

    def _views_of(self, name: str) -> list[Json]:
        return [seen.shown(name) for seen, _ in self._done]

    def _calls(self) -> dict[str, str]:
        return {step.id or "": step.call for step in self.plan.file.scenario.steps}

    def _cause(self, difference: Difference) -> str:
        call = self._calls().get(difference.name, difference.name)
        return self._done[-1][1].redactor.text(differences.cause_of(difference, call))

    def _changes(self, found: list[list[Difference]], *, is_draft: bool) -> list[Finding]:
        """Return each change that any run showed, once. Of a draft's, calibration explains all but those of fields."""
        changes: dict[tuple[str, str], Finding] = {}
        for in_run in found:
            if is_draft:
                in_run = [each for each in in_run if each.kind in ("added", "lost") and isinstance(each.path[-1], str)]
            for change in differences.findings(in_run, self._calls(), self._done[-1][1].redactor.text):
                changes[change.step, change.cause] = change
        return list(changes.values())

    def _learn(
        self, old: Snapshot, found: list[list[Difference]], declined: set[str], accepted: list[Difference]
    ) -> Snapshot:
        evidence = []
        # A draft's samples are the recording. Those of an earlier calibration are needed if one run is all there is.
        if old.entries and (not old.runs or len(self._done) == 1):
            stored, seen = stored_run(old), self._done[-1][0]
            for name in stored.views.keys() & seen.views.keys() if old.runs else ():
                changed = [each for each in accepted if each.name == name]
                stored.views[name] = revising.brought_up_to_date(stored.views[name], seen.shown(name), changed)
            evidence.append(_sample(stored, recorded=True))
            evidence[0].given = {f"fresh:{samples.SUFFIX}": "", **evidence[0].given}
        for (seen, _), in_run in zip(self._done, found, strict=True):
            undone = [each for each in in_run if self._cause(each) in declined]
            shown = {
                name: revising.reverted(seen.shown(name), [each for each in undone if each.name == name])
                for name in seen.views
            }
            evidence.append(_sample(Run(shown, seen.window, seen.given)))
        scenario, (last, last_run) = self.plan.file.scenario, self._done[-1]
        placeholder = last_run.redactor.scanner.placeholder
        invented = _invented([seen for seen, _ in self._done], placeholder)
        for sample in evidence:
            sample.invented = invented
        journey = Journey(
            calls=self._calls(),
            writes=writes_of(last_run),
            sent=last.sent,
            creates={step.id or "" for step in scenario.steps if _creates(step)},
            limits={step.id or "": limit for step in scenario.steps if (limit := _row_limit(step))},
            starts_afresh=self.plan.starts_afresh,
            alone=self._alone,
        )
        snapshot = replace(learn(evidence, journey), key=last_run.redactor.key.fingerprint)
        snapshot = revising.with_earlier_rules(snapshot, old, accepted)
        if declined:
            return snapshot
        return revising.fitted(snapshot, [dataclasses.replace(seen, placeholder=placeholder) for seen, _ in self._done])

    def _settled_steps(self) -> list[Step]:
        steps = []
        for step in self.plan.file.scenario.steps:
            parts = {key: self._repairs.guesses.settled(step.id or "", getattr(step, key)) for key in storing.SENT}
            steps.append(replace(step, **parts))
        return steps

    def _summary(self, snapshot: Snapshot) -> list[str]:
        rules = {(name, at): rule for name, reply in snapshot.entries.items() for at, rule in reply.varies.items()}
        lines = [f"Calibrated in {counted(len(self._done), 'run')}: {counted(len(rules), 'place')} may vary."]
        unchecked = [f"{at} of {name}" for (name, at), rule in rules.items() if rule.any and rule.why]
        if unchecked:
            lines.append(f"These varied too much to be checked: {', '.join(unchecked)}.")
        lines += self._untested_writes(snapshot)
        unproven = ", ".join(step.id or "" for step in self._repairs.unproven_links(self._done[-1][1]))
        if unproven:
            lines.append(
                f"These writes link to one of several values that were equal in the recording, and no reply showed "
                f"which is right: {unproven}. Check their `$from`."
            )
        first_only = [f"{at} of {name}" for name, at in _first_run_places(snapshot)]
        if first_only:
            lines.append(
                f"The recording differed from every run at {', '.join(first_only[:5])}, so both are accepted. "
                "With `reset` or `start`, the scenario would check what the first run does."
            )
        return lines

    def _untested_writes(self, snapshot: Snapshot) -> list[str]:
        run = self._done[-1][1]
        writes = [step for step in self.plan.file.scenario.steps if step.id in writes_of(run)]
        idle = ", ".join(step.id or "" for step in writes if idle_writes.is_idle(step, run))
        if idle:
            advice = "" if self.plan.starts_afresh else " If they only repeat an earlier run, add `reset` or `start`."
            return [
                f"These steps changed nothing in the state, so they would pass if they did nothing: {idle}.{advice}"
            ]
        primed = {*self._repairs.copies, *self._repairs.copies.values()}
        unprimed = [step for step in writes if step.id not in primed]
        unproven = ", ".join(step.id or "" for step in unprimed if idle_writes.may_be_idle(step, snapshot))
        if unproven and not (run.timelines or self.plan.starts_afresh):
            return [
                f"These steps write the same in each run, so they may pass even if they do nothing: {unproven}. "
                "Add `state`, `reset` or `start`."
            ]
        return []


def _first_run_places(snapshot: Snapshot) -> list[tuple[str, str]]:
    """Return the step and the pointer of each place where the recording differed from every run."""
    rules = [(name, at, rule) for name, reply in snapshot.entries.items() for at, rule in reply.varies.items()]
    return [(name, pointer_of(at)) for name, at, rule in rules if rule.first_run]


def _creates(step: Step) -> bool:
    return names.is_create_name(step.call) or _INSERT.search(jsontext.dump_text(step.arguments)) is not None


def _row_limit(step: Step) -> int | None:
    """Return how many rows a step asks for at most, as an argument or within a query."""
    found = _ROW_LIMIT.search(jsontext.dump_text(step.arguments))
    return int(found[1]) if found else None


def _sample(run: Run, *, recorded: bool = False) -> Sample:
    given = {name: value for name, value in run.given.items() if not name.startswith(OPENING)}
    marked = samples.marked(run.views, given)
    # This machine's directories and variables do not belong in the file.
    neutral = {name: f"{{{name.replace('run:', '')}}}" for name in given if not name.startswith("fresh:")}
    return Sample(marked, run.window, given | neutral, recorded)


def _invented(runs: list[Run], placeholder: Callable[[str, str], str]) -> frozenset[str]:
    """Return each placeholder for which the runs invented different values, and the placeholders of those values."""
    found = set()
    for stored in runs[-1].given:
        values = {run.given[stored] for run in runs if stored in run.given}
        if stored.startswith(OPENING) and len(values) > 1:
            found |= {stored, *(placeholder(kind_of(stored), value) for value in values)}
    return frozenset(found)


def _as_stored(check: Check, run: ScenarioRun, still_failing: set[str]) -> Check:
    if check.id in run.snapshot_checks and check.id not in still_failing and check.verdict != "pass":
        return Check(check.id, "pass", "Stored what the runs observed.")
    return check
