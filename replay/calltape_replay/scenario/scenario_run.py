"""One run of one scenario: connect, read the state, let the script or the driver act, judge, and gather evidence."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin

from msgspec.structs import replace

from calltape_oracles.calls.traffic import Traffic, is_named
from calltape_oracles.leaks.exposure import newer_kinds
from calltape_oracles.redacting_matcher import RedactingMatcher
from calltape_oracles.state.sources import Unreadable
from calltape_oracles.state.timeline import Timeline
from calltape_proxy.config.schema import Config
from calltape_proxy.model.catalogue import Tool, catalogue_digest
from calltape_proxy.model.checks import Check, combine
from calltape_proxy.model.errors import ServiceError
from calltape_proxy.model.jsontext import Json, as_text
from calltape_proxy.model.records import CallRecord, Recording, timestamp
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.protocols.service import Service
from calltape_proxy.protocols.tool_patterns import names_tool
from calltape_proxy.tape import reader
from calltape_proxy.tape.entries import MessageEntry
from calltape_proxy.transport.assembly import service_for
from calltape_proxy.transport.target import Target
from calltape_proxy.values import pointer, walk
from calltape_replay.browser import app_step
from calltape_replay.browser.factory import BROWSER_PAGES
from calltape_replay.drivers.contract import Driver, DriverContext, DriverResult
from calltape_replay.scenario.differences import Finding
from calltape_replay.scenario.editing import Edit
from calltape_replay.scenario.format import Scenario
from calltape_replay.scenario.fresh_names import new_suffix
from calltape_replay.scenario.guesses import Guesses
from calltape_replay.scenario.judging import Judge, reading_problem, with_expected_failures
from calltape_replay.scenario.observer import Observer
from calltape_replay.scenario.plan import REMOTE, Plan, is_remote, root_variable, with_variables
from calltape_replay.scenario.read_source import ReadSource
from calltape_replay.scenario.references import References, Unresolved
from calltape_replay.scenario.report import ScenarioResult, StoredCheck, state_of
from calltape_replay.scenario.run_context import RunContext
from calltape_replay.scenario.snapshot_verdicts import SnapshotVerdicts, remarks
from calltape_replay.scenario.snapshots.format import UNDONE
from calltape_replay.scenario.snapshots.observing import Run
from calltape_replay.scenario.snapshots.samples import SUFFIX
from calltape_replay.scenario.stand_ins import StandIns
from calltape_replay.scenario.steps import Script, states_outcome, with_stored_outcomes
from calltape_replay.scenario.updating import Update
from calltape_replay.scenario.withholding import must_be_stopped

_MIN_HANDSHAKE_TIMEOUT = 60


def live_service(proxy: Proxy, target: Target) -> Service:
    """Return a connection to the real service at the target."""
    return service_for(proxy, target, pages=BROWSER_PAGES)


@dataclass(frozen=True, repr=False)
class RunOptions:
    """The options that apply to every scenario of one command."""

    driver: Driver | None = None
    script: Scenario | None = None  # its steps and answer replace the scenario's
    update: bool = False
    allow_remote: bool = False
    build: str | None = None
    service: Callable[[Proxy, Target], Service] = live_service  # or a substitute, such as mocks
    strict: bool = False  # a note fails too
    accept_errors: bool = False  # `update` may store a failure in place of a success
    review: Callable[[Finding], bool] | None = None  # says whether `update` is to store a change

    @property
    def driver_name(self) -> str:
        """What makes the calls, as a report names it."""
        return self.driver.name if self.driver else "script"

    @property
    def is_driven(self) -> bool:
        """Whether something other than the scenario's own steps chooses the calls."""
        return bool(self.driver or self.script)


class ScenarioRun:
    """One run of a plan, against a target whose variables have been filled in."""

    def __init__(
        self,
        plan: Plan,
        options: RunOptions,
        proxy: Proxy,
        target: Target,
        variables: dict[str, str],
        attachments: Path,
        *,
        started: float | None = None,
        guesses: Guesses | None = None,
    ) -> None:
        """`started` is when the environment began to be set up. A calibration gives all its runs the same `guesses`."""
        self.observed: Run | None = None  # in version 2, all that is compared with the snapshot
        self.snapshot_checks: set[str] = set()  # the ids of the checks that only the snapshot keeps from passing
        self.edits: list[Edit] | None = None  # with `update`, unless the run saw too little to store
        self._plan = plan
        self._options = options
        self._proxy = proxy
        self._variables = variables | root_variable(target)
        self._scenario = plan.file.scenario
        self._scripted = options.script or self._scenario
        declared = {name: private.value or "" for name, private in plan.config.private.items()}
        has_snapshot = self._scenario.version > 1
        stand_ins = StandIns(proxy.redactor, declared, fresh=has_snapshot)
        self._matcher = RedactingMatcher(proxy.redactor, stand_ins.fit)
        self._references = References(stand_ins, self._variables, guesses or Guesses())
        self._references.take_inputs(plan.inputs, self._scenario.inputs, self._scenario.optional_inputs)
        self._steps_to_run = with_stored_outcomes(self._scripted.steps, self._scripted.snapshot)
        self._differences: list[Finding] = []
        self._compared: dict[str, Json] = {}
        self._observer: Observer | None = None
        if has_snapshot:
            self._references.fresh[SUFFIX] = new_suffix()
            self._observer = Observer(
                self._scenario.snapshot,
                self._scenario.steps,
                self._references,
                self._matcher,
                started or time.time(),
                plan.file.variables,
            )
        others = {name: Target(name, with_variables(each.settings, variables)) for name, each in plan.others.items()}
        self._context = RunContext(
            proxy=proxy,
            target=target,
            label=plan.file.name,
            make_service=options.service,
            account=plan.account,
            capabilities=_capabilities(self._scripted),
            read_only=any(is_remote(each.url) for each in (target, *others.values())) and not options.allow_remote,
            others=others,
            withholds=any(map(must_be_stopped, self._steps_to_run)),
            handshake_timeout=max(_MIN_HANDSHAKE_TIMEOUT, self._scenario.timeout),
        )
        self._script = Script(
            self._context,
            self._references,
            self._matcher,
            self._scenario.timeout,
            attachments,
            updating=options.update and (options.accept_errors or not has_snapshot),
            observer=None if options.is_driven else self._observer,
        )
        self._driver_result = DriverResult()
        self._calls: list[CallRecord] = []

    @property
    def halted(self) -> Check | None:
        """The check of the step that stopped the script, if one did."""
        return self._script.halted

    @property
    def is_unanswered(self) -> bool:
        """Whether the script stopped because a step with `must_answer` got no reply."""
        return self._script.is_unanswered

    @property
    def missing_inputs(self) -> list[str]:
        """The inputs that were invented for the step that stopped the script."""
        return self._script.missing_inputs

    @property
    def results(self) -> dict[str, CallRecord]:
        """Each step's last call, by its id. It is not redacted."""
        return self._references.results

    @property
    def timelines(self) -> dict[str, Timeline]:
        """The readings of each state source. They are not redacted."""
        return self._context.timelines

    @property
    def catalogue(self) -> dict[str, Tool]:
        """The tools that the run's services listed."""
        return self._context.catalogue

    @property
    def redactor(self) -> Redactor:
        """What hides the private values of this run."""
        return self._proxy.redactor

    async def run(self, result: ScenarioResult) -> None:
        """Run the scenario, and fill in the result."""
        async with self._context.stack:
            try:
                await self._set_up()
                await self._make_calls()
                checks = await self._judge()
            except ServiceError as error:
                checks = [Check("service", "unknown", str(error))]
            await self._fill_in(result, checks + self._reasons_not_to_pass(checks))

    async def _set_up(self) -> None:
        await self._reset()  # before connecting, so that a process starts on what was reset
        await self._context.connection()
        for name, source in self._scenario.state.items():
            readable = await self._context.reader(with_variables(source, self._variables), self._plan.file.directory)
            await self._context.watch(name, readable, self._chosen_values())
        for name, read in self._scenario.reads.items():
            client = await self._context.unguarded_client(read.call, read.account)
            await self._context.watch(name, ReadSource(read, client, self._references, self._scenario.timeout))

    def _chosen_values(self) -> set[tuple[str, str]]:
        """Return the keys and values that the steps send. Version 1 keeps taking any time near now for a clock."""
        if self._scenario.version == 1:
            return set()
        leaves = walk.leaves([step.arguments for step in self._scenario.steps])
        return {(pointer.last_key(path), as_text(leaf)) for path, leaf in leaves}

    async def _reset(self) -> None:
        if self._scenario.reset is None:
            return
        source = with_variables(self._scenario.reset, self._variables)
        base = self._context.target.url or ""
        if source.http and not self._options.allow_remote and is_remote(urljoin(base, source.http)):
            raise ServiceError(f"The service could not be reset. {REMOTE}")
        try:
            resetter = await self._context.reader(source, self._plan.file.directory)
            await resetter.trigger()
        except Unreadable as error:
            raise ServiceError(f"The service could not be reset. {error}") from None

    async def _make_calls(self) -> None:
        if self._options.driver:
            self._driver_result = await self._run_driver(self._options.driver)
        else:
            self._driver_result = await self._run_script()

    async def _run_script(self) -> DriverResult:
        scripted = self._scripted
        await self._script.run(self._steps_to_run)
        if self._scenario.goal and not (scripted.steps or scripted.answer):
            return DriverResult(
                unknown="It has a goal and no steps, so it needs a driver: --model, --agent or --script."
            )
        if scripted.answer and not self._script.halted:
            try:
                return DriverResult(self._references.value({"$join": scripted.answer}))
            except Unresolved as error:
                self._script.checks.append(Check("answer:made", "fail", f"The answer needs a value, but {error}."))
        return DriverResult()

    async def _run_driver(self, driver: Driver) -> DriverResult:
        context = self._context
        connection = await context.connection()
        connection.client.after_call = context.read_state
        with tempfile.TemporaryDirectory(prefix="calltape-", ignore_cleanup_errors=True) as directory:
            driver_context = DriverContext(
                proxy=self._proxy,
                target=context.target.as_account(context.account),
                client=connection.client,
                session=connection.session,
                goal=self._references.value(self._scenario.goal or ""),
                replies=self._references.value(self._scenario.replies),
                folder=Path(directory),
            )
            result = await driver.drive(driver_context)
        await context.read_state(polling=True)
        return result

    async def _judge(self) -> list[Check]:
        scenario, script, context = self._scenario, self._script, self._context
        recordings = await self._read_tape_if_needed()
        recorded_calls = sorted((call for recording in recordings for call in recording.calls), key=_start_time)
        self._calls = self._all_calls(recorded_calls)
        if self._options.is_driven:
            self._map_steps_to_calls()
        if self._driver_result.unknown:
            return [*script.checks, Check("driver", "unknown", self._driver_result.unknown)]
        if script.halted and script.halted.verdict == "unknown":
            return script.checks
        judge = Judge(
            scenario=scenario,
            registry=self._proxy.config.registry,
            references=self._references,
            matcher=self._matcher,
            timelines=context.timelines,
            traffic=Traffic(context.target.name, self._calls, self._matcher),
            recorded_calls=recorded_calls,
            catalogue=context.catalogue,
            answer=self._driver_result.answer,
            exposures=_exposures(recordings, self._plan.config) if self._needs_exposures else [],
            driven=self._options.is_driven,
            unjudged_kinds=newer_kinds(self._plan.config) if scenario.version == 1 else (),
            compares_state=self._compares_state,
        )
        await judge.wait()
        checks = script.checks + judge.checks()
        if self._observer:
            checks = await self._compare(self._observer, checks)
        if self._options.update and not script.halted:
            checks = self._update(judge, checks)
        return with_expected_failures(checks, scenario.expect_fail)

    @property
    def _compares_state(self) -> bool:
        """A script that stopped has not made its changes, which would only repeat its failure, if that is one."""
        halted = self.halted
        return halted is None or any(names_tool(pattern, "", halted.id) for pattern in self._scenario.expect_fail)

    async def _compare(self, observer: Observer, checks: list[Check]) -> list[Check]:
        """Return the checks with the verdicts of the snapshot."""
        await self._proxy.recorder.commit()  # so that the redactor knows all that the traffic showed
        timelines = self._context.timelines if self._compares_state else {}
        readable = {name: each for name, each in timelines.items() if not reading_problem(each)}
        self.observed = observer.run(readable, self._sources_with_undone_changes())
        verdicts = SnapshotVerdicts(self._scenario, self.observed, self.redactor, strict=self._options.strict)
        checks = verdicts.applied_to(checks, self.halted)
        self._differences, self.snapshot_checks = verdicts.findings, verdicts.check_ids
        if not self._options.update:
            self._compared = verdicts.compared()
        if self._options.update and self._options.accept_errors:
            unstated = (step for step in self._scenario.steps if not states_outcome(step))
            self.snapshot_checks |= {f"step:{step.id}" for step in unstated}
        return checks

    def _sources_with_undone_changes(self) -> list[str]:
        if self._options.is_driven:  # an agent may take another way to the same end
            return []
        stored = self._scenario.snapshot.state
        return [name for name in self._scenario.state if self._options.update or name + UNDONE in stored]

    @property
    def _needs_exposures(self) -> bool:
        return self._scenario.exposed is not None or (self._options.update and self._observer is None)

    async def _read_tape_if_needed(self) -> list[Recording]:
        """Return the run's sessions as they are on the tape, or nothing if memory holds all that the checks need."""
        log = self._context.log
        lacks_reply = self._options.driver and not all(log.has_reply(call) for call in log.calls)
        if not (lacks_reply or self._needs_exposures or self._scenario.has_plugin_checks):
            return []
        await self._proxy.recorder.commit()
        tape = await self._proxy.recorder.tape()
        return [await reader.load(tape, session_id) for session_id in self._session_ids()]

    def _session_ids(self) -> list[str]:
        return [session.id for session in self._context.sessions if session.entry.numbered]

    def _all_calls(self, recorded: list[CallRecord]) -> list[CallRecord]:
        """Return the run's calls, with real values where the agent got a reply, and otherwise as on the tape."""
        log = self._context.log
        calls = {(call.session, call.seq): call for call in recorded}
        for call in log.calls:
            if log.has_reply(call) or (call.session.id, call.seq) not in calls:
                calls[call.session.id, call.seq] = log.record(call)
        return sorted(calls.values(), key=_start_time)

    def _map_steps_to_calls(self) -> None:
        """Make a reference to a step mean the agent's last successful call of that step's tool."""
        successful = [call for call in self._calls if call.outcome == "ok" and "page" not in call.marks]
        for step in self._scenario.steps:
            for call in successful:
                if is_named(step.call, self._context.target.name, call.name):
                    self._references.add(step.id or "", call)

    def _update(self, judge: Judge, checks: list[Check]) -> list[Check]:
        """Work out `edits`, and return the checks with those that the edits settle marked as stored."""
        for timeline in judge.timelines.values():
            problem = reading_problem(timeline)
            if problem:
                return [*checks, Check("update", "unknown", f"Nothing was stored. {problem}")]
        directories = [self._variables[name] for name in ("folder", "root") if name in self._variables]
        update = Update(judge, variables=[*self._plan.file.variables, *directories])
        try:
            update.gather(checks)
        except Unresolved as error:
            return [*checks, Check("update", "fail", f"Nothing was stored, since {error}.")]
        self.edits = update.edits
        return [_as_stored(check) if check.id in update.settled else check for check in checks]

    def _reasons_not_to_pass(self, checks: list[Check]) -> list[Check]:
        scenario = self._scenario
        if scenario.doubt:
            return [Check("doubt", "unknown", scenario.doubt)]
        if not checks or (self._options.driver and not (scenario.checks or scenario.state)):
            return [Check("checks", "unknown", "Nothing says what should have happened. Add `checks`.")]
        return []

    async def _fill_in(self, result: ScenarioResult, checks: list[Check]) -> None:
        recorder, redact = self._proxy.recorder, self._proxy.redactor.text
        timelines, answer = self._context.timelines, self._driver_result.answer
        result.verdict = combine(check.verdict for check in checks)
        if timelines:  # the state may hold, under any key, a value that only the traffic shows to be private
            await recorder.commit()
        result.state = {name: state_of(timeline, self._matcher) for name, timeline in timelines.items()}
        if self._context.connections:
            self._record_answer_and_state(result.state)
        if result.verdict != "pass" or answer is not None or self._scenario.has_plugin_checks:
            # From the traffic, the redactor learns of values that a sentence may quote without their keys.
            await recorder.commit()
        result.checks = [replace(check, id=redact(check.id), detail=redact(check.detail)) for check in checks]
        result.differences, result.compared = self._differences, self._compared
        # Steps that all say how they end, as a probe's do, were written to need no snapshot.
        wants_snapshot = self._scenario.snapshot.entries or not all(step.outcome for step in self._scenario.steps)
        if self.observed and wants_snapshot and not self._options.update:
            result.notes = remarks(self._scenario.snapshot, self.observed)
        result.answer = answer and redact(answer)
        result.sessions = self._session_ids()
        if self._calls:
            result.session = self._calls[0].session
        elif result.sessions:
            result.session = result.sessions[0]
        result.steps = self._matcher.hide(self._steps())
        result.evidence = self._matcher.hide(self._evidence())
        result.attachments = sorted(map(str, self._script.attachments.glob("*")))

    def _record_answer_and_state(self, state: dict[str, Json]) -> None:
        recorder, entry = self._proxy.recorder, self._context.sessions[0].entry
        if self._driver_result.answer is not None and not self._options.driver:  # a driver records its own
            recorder.message(MessageEntry(entry, "none", "final", self._driver_result.answer))
        if state:
            readings = {name: {"before": source["before"], "after": source["after"]} for name, source in state.items()}
            recorder.message(MessageEntry(entry, "none", "state", readings, delivery="made"))

    def _steps(self) -> list[Json]:
        causes = {name: _causes_of_change(timeline) for name, timeline in self._context.timelines.items()}
        steps = []
        for number, call in enumerate(self._calls, 1):
            step = self._context.log.step_of(call)
            changed = [name for name in causes if any(call.name in names for names in causes[name].get(step, ()))]
            steps.append(
                {
                    "id": step or str(number),
                    "call": call.name,
                    "class": call.tool_class,
                    "outcome": call.outcome,
                    "duration_ms": call.duration_ms,
                    "changed": changed,
                }
            )
        return steps

    def _evidence(self) -> dict[str, Json]:
        context = self._context
        evidence = dict(self._driver_result.provenance)
        for connection in context.connections.values():
            browser = getattr(connection.service, "browser_version", None)
            if browser:
                evidence["browser"] = browser
                break
        return evidence | {
            "service": context.target.name,
            "build": self._options.build or self._reported_build(),
            "catalogue_digest": catalogue_digest(context.catalogue.values(), "run") if context.catalogue else None,
            "scenario_digest": self._plan.file.digest,
            "driver": self._options.driver_name,
            "date": timestamp(time.time()),
        }

    def _reported_build(self) -> str | None:
        """Return the version that the service gives, or else the `build` in its state."""
        connections, timelines = self._context.connections.values(), self._context.timelines.values()
        labels = [pointer.get(connection.client.server_info, "/version") for connection in connections]
        labels += [pointer.get(timeline.readings[0].value, "/build") for timeline in timelines]
        return next((label for label in labels if label and isinstance(label, str)), None)


def _start_time(call: CallRecord) -> float:
    return call.started


def _as_stored(check: Check) -> Check:
    if check.verdict == "pass":
        return check
    detail = "Stored what this run observed."
    if check.verdict == "fail":
        detail += f" Before that: {check.detail}"
    return StoredCheck(check.id, "pass", detail)


def _causes_of_change(timeline: Timeline) -> dict[str, list[str]]:
    """Return, for each step during which the state changed, the names of the calls before each such reading."""
    causes: dict[str, list[str]] = {}
    for _, reading in timeline.moves():
        causes.setdefault(reading.step, []).append(reading.call)
    return causes


def _capabilities(scenario: Scenario) -> dict[str, Json]:
    """Return only the client capabilities that the steps need, since a service may act on each."""
    capabilities: dict[str, Json] = {}
    if any(step.elicit for step in scenario.steps):
        capabilities["elicitation"] = {}
    if any(step.app for step in scenario.steps):
        capabilities |= app_step.CAPABILITIES
    return capabilities


def _exposures(recordings: list[Recording], config: Config) -> list[tuple[str, str, str]]:
    from calltape_oracles.leaks import findings

    exposed = [finding for finding in findings(recordings, config.flows) if finding.outcome == "exposed"]
    return sorted({(finding.tool, finding.path, finding.kind) for finding in exposed})
