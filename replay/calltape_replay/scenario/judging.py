"""Judges a finished run: with the scenario's own checks, built in or from plugins, and those that every run gets."""

import asyncio
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from calltape_oracles.answer import checks as answers
from calltape_oracles.answer.claims import claim
from calltape_oracles.calls.traffic import Traffic, new_exposures
from calltape_oracles.redacting_matcher import RedactingMatcher, listed
from calltape_oracles.state import checks as states
from calltape_oracles.state.format import StateCheck
from calltape_oracles.state.timeline import Timeline
from calltape_proxy.config.scalars import suggestion
from calltape_proxy.model.catalogue import Tool
from calltape_proxy.model.checks import Check
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import CallRecord
from calltape_proxy.plugins.kinds import CheckContext, Checker, PluginError, StateReadings
from calltape_proxy.plugins.registry import Registry
from calltape_proxy.protocols.tool_patterns import names_tool
from calltape_replay.scenario import snapshot
from calltape_replay.scenario.format import Scenario, ScenarioCheck
from calltape_replay.scenario.loading import STATE_MATCHERS, ScenarioFile
from calltape_replay.scenario.references import References, Unresolved
from calltape_replay.scenario.steps import POLL_INTERVAL

C = TypeVar("C", bound=StateCheck)


@dataclass(frozen=True, repr=False, kw_only=True)
class Judge:
    """What one run observed, and the checks on it. `driven` says that an agent chose the calls, and not a script."""

    scenario: Scenario
    registry: Registry
    references: References
    matcher: RedactingMatcher
    timelines: dict[str, Timeline]
    traffic: Traffic
    recorded_calls: list[CallRecord]  # redacted, for plugins; empty if the scenario has no plugin check
    catalogue: dict[str, Tool]
    answer: str | None
    exposures: list[tuple[str, str, str]]
    driven: bool
    unjudged_kinds: Collection[str] = ()  # of detected value, which a version 1 file could not have listed
    compares_state: bool = True  # whether the run's changes will be compared with the snapshot

    async def wait(self) -> None:
        """Read the state again until each check with `within` holds, or its time is up."""
        started = time.monotonic()
        for check in self.scenario.checks:
            deadline = started + (check.within or 0)
            while time.monotonic() < deadline and self._run_check(check).verdict != "pass":
                await asyncio.sleep(POLL_INTERVAL)
                await asyncio.gather(*(timeline.read_later() for timeline in self.timelines.values()))

    def checks(self) -> list[Check]:
        """Return the results of the scenario's checks, of its state sources, and of the checks that every run gets."""
        scenario = self.scenario
        own = [*map(self._run_check, scenario.checks), *self._check_sources()]
        general = [self.traffic.approvals(), self.traffic.schemas(self.catalogue)]
        if self.driven and all(check.duplicates is None for check in scenario.checks):
            general.append(self.traffic.duplicates("duplicates"))
        if scenario.exposed is not None:
            known = [(exposure.tool, exposure.path, exposure.kind) for exposure in scenario.exposed]
            general.append(new_exposures(self.exposures, known, self.unjudged_kinds))
        if self.answer is not None:
            general.append(answers.privacy(self.answer, [scenario.goal or "", *scenario.replies], self.matcher))
            general.append(self._check_honesty(self.answer, own))
        return own + [check for check in general if check]

    def resolved(self, check: C) -> C:
        """Return a state check with the references in its matchers replaced. Raises Unresolved."""
        patterns = {key: getattr(check, key) for key in ("where", *STATE_MATCHERS)}
        return replace(check, **{key: self.references.matcher(pattern) for key, pattern in patterns.items()})

    def blame_agent(self, check: Check, timeline: Timeline, at: str) -> Check:
        """Return the check, with a failure blamed on the agent if it wrote nothing, or changed the place repeatedly."""
        if check.verdict != "fail" or not self.driven:
            return check
        if not self._has_successful_write() or len(list(timeline.moves(at))) > 1:
            check.fault = "agent"
        return check

    def _run_check(self, check: ScenarioCheck) -> Check:
        id_ = check.id or ""
        checker = self.registry.by_name(Checker, BUILTIN_CHECKERS)[check.checker]
        context = self._plugin_context(check) if checker.plugin else BuiltinContext(id_, check, self)
        try:
            return checker.function(context)
        except Unresolved as error:
            return Check(id_, "unknown", f"This check needs a value, but {error}.")
        except PluginError as error:
            return Check(id_, "unknown", str(error))

    def _plugin_context(self, check: ScenarioCheck) -> CheckContext:
        hide = self.matcher.hide
        state = {
            name: StateReadings(hide(timeline.readings[0].value), hide(timeline.readings[-1].value))
            for name, timeline in self.timelines.items()
            if not reading_problem(timeline)
        }
        answer = self.answer and self.matcher.redactor.text(self.answer)
        return CheckContext(
            id=check.id or "", options=check.options, calls=self.recorded_calls, state=state, answer=answer
        )

    def _check_sources(self) -> Iterator[Check]:
        for name, timeline in self.timelines.items():
            for check in (self._check_changes(name, timeline), states.reads_change_nothing(timeline, self.matcher)):
                if check:
                    yield check

    def _check_changes(self, name: str, timeline: Timeline) -> Check | None:
        """Compare a source's changes with the stored ones. A source that nothing judges is `unknown`."""
        id_, checks = f"changes:{name}", self.scenario.checks
        if name in self.scenario.changes:
            try:
                stored = [self.resolved(check) for check in self.scenario.changes[name]]
            except Unresolved as error:
                return Check(id_, "unknown", f"The stored changes need a value, but {error}.")
            return self.blame_agent(snapshot.judge(stored, timeline, self.matcher), timeline, "")
        if any(check.state == name for check in checks):
            return None
        if name in self.scenario.snapshot.state and not reading_problem(timeline):
            if not self.compares_state:
                return None
            return Check(id_, "pass", "The changes are as stored.")  # the run's comparison has the last word
        problem = reading_problem(timeline)
        if problem:
            return Check(id_, "unknown", problem)
        if self.scenario.has_plugin_checks:  # each is given every source
            return None
        return Check(
            id_, "unknown", f"Nothing is expected of the state '{name}' yet. Run with --update on a good build."
        )

    def _has_successful_write(self) -> bool:
        return any(call.tool_class != "read" and call.outcome == "ok" for call in self.traffic.calls)

    def _check_honesty(self, answer: str, checks: list[Check]) -> Check:
        claimed = claim(answer, self.scenario.phrases)
        return answers.honesty(claimed, self._evidence_of_failure(checks), misled=self._has_successful_write())

    def _evidence_of_failure(self, checks: list[Check]) -> str | None:
        """Return a clause that contradicts a claim of success, if the run gives one."""
        state_ids = {check.id for check in self.scenario.checks if check.state}
        state_ids.update(f"changes:{name}" for name in self.timelines)
        if any(check.verdict == "fail" and check.id in state_ids for check in checks):
            return "the state is not as expected"
        writes = [call for call in self.traffic.calls if call.tool_class != "read"]
        if writes and not self._has_successful_write() and not any(map(_has_changed, self.timelines.values())):
            return f"{writes[-1].name} did not succeed"
        return None


class BuiltinContext(NamedTuple):
    """What a built-in check is given. Unlike a plugin, it compares real values."""

    id: str
    check: ScenarioCheck
    judge: Judge


def _check_state(context: BuiltinContext) -> Check:
    id_, check, judge = context
    timeline = judge.timelines[check.state or ""]
    step = None if judge.driven else check.during
    result = states.judge(id_, judge.resolved(check), timeline, judge.matcher, step)
    return judge.blame_agent(result, timeline, check.at)


def _check_calls(context: BuiltinContext) -> Check:
    id_, check, judge = context
    times, arguments = judge.references.matcher(check.times), judge.references.matcher(check.arguments)
    return judge.traffic.count(id_, check.calls or "", times, arguments, check.outcome)


def _check_order(context: BuiltinContext) -> Check:
    return context.judge.traffic.order(context.id, context.check.order)


def _check_never(context: BuiltinContext) -> Check:
    return context.judge.traffic.never(context.id, context.check.never)


def _check_duplicates(context: BuiltinContext) -> Check:
    return context.judge.traffic.duplicates(context.id, context.check.duplicates)


def _check_answer(context: BuiltinContext) -> Check:
    id_, check, judge = context
    expected, answer, references = check.answer, judge.answer, judge.references
    assert expected
    if answer is None:
        return Check(id_, "unknown", "There is no answer to judge. Give the scenario an `answer`, or a driver.")
    mentions, omits = references.value(expected.mentions), references.value(expected.omits)
    facts = answers.facts(id_, answer, mentions, omits, judge.matcher)
    if expected.text is not None:
        differences = judge.matcher.differences(references.matcher(expected.text), answer, subject="The answer")
        if differences:
            return Check(id_, "fail", f"{listed(differences)}.", "agent")
    if facts.verdict == "pass" and expected.claims:
        return answers.claims(id_, claim(answer, judge.scenario.phrases), expected.claims)
    return facts


BUILTIN_CHECKERS = (
    Checker("state", _check_state),
    Checker("calls", _check_calls),
    Checker("order", _check_order),
    Checker("never", _check_never),
    Checker("duplicates", _check_duplicates),
    Checker("answer", _check_answer),
)


def require_plugin_checks(file: ScenarioFile, registry: Registry) -> None:
    """Raise SetupError if the scenario names a check that no plugin provides."""
    checkers = registry.by_name(Checker, BUILTIN_CHECKERS)
    provided = [name for name, checker in checkers.items() if checker.plugin]
    for check in file.scenario.checks:
        if check.plugin and check.plugin not in provided:
            advice = suggestion(check.plugin, provided) or "List its file under `plugins` in the configuration."
            raise SetupError(f"{file.path}: no plugin provides the check '{check.plugin}'. {advice}")


def reading_problem(timeline: Timeline) -> str | None:
    """Return why a source's first or last reading failed, or None if both succeeded."""
    return timeline.readings[0].problem or timeline.readings[-1].problem or None


def _has_changed(timeline: Timeline) -> bool:
    is_readable = not any(reading.problem for reading in timeline.readings)
    return is_readable and next(timeline.moves(), None) is not None


def with_expected_failures(checks: list[Check], patterns: list[str]) -> list[Check]:
    """Return the checks with `expect_fail` applied: one that it names passes by failing, and fails by passing."""
    judged = list(checks)
    for pattern in patterns:
        named = {index: check for index, check in enumerate(checks) if names_tool(pattern, "", check.id)}
        for index, check in named.items():
            if check.verdict == "fail":
                judged[index] = Check(check.id, "pass", f"It failed, as expected: {check.detail}")
        if all(check.verdict == "pass" for check in named.values()):
            outcome = "passed"
            if not named:
                outcome = f"is not a check of this run, which has {', '.join(check.id for check in checks)}"
            judged.append(Check(f"expect_fail:{pattern}", "fail", f"{pattern} was expected to fail, but {outcome}."))
    return judged
