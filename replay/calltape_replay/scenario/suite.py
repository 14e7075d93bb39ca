"""The library entry points for scenarios: choose and plan them, then run them and save the report."""

import contextlib
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from calltape_proxy.config.schema import Config, ServiceConfig
from calltape_proxy.model import jsontext
from calltape_proxy.model.checks import Check, combine, count_verdicts
from calltape_proxy.model.errors import ServiceError, SetupError
from calltape_proxy.model.records import timestamp
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.runtime import log
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.transport.target import Target
from calltape_replay.browser import chromium
from calltape_replay.scenario import calibration, editing, starting, storing
from calltape_replay.scenario.calibration import Calibration
from calltape_replay.scenario.differences import Finding, shared_changes
from calltape_replay.scenario.guesses import Guesses
from calltape_replay.scenario.judging import require_plugin_checks
from calltape_replay.scenario.loading import ScenarioFile, find_scenarios
from calltape_replay.scenario.plan import Plan, Planner, is_remote, with_variables
from calltape_replay.scenario.repairs import Attempt
from calltape_replay.scenario.report import RunReport, ScenarioResult, rates
from calltape_replay.scenario.runner import Runner
from calltape_replay.scenario.scenario_run import RunOptions, ScenarioRun
from calltape_replay.scenario.scheduler import Job


def plan_scenarios(
    paths: Iterable[Path],
    planner: Planner,
    *,
    tags: Collection[str] = (),
    skip_tags: Collection[str] = (),
    needs_goal: bool = False,
) -> list[Plan]:
    """Load the scenarios in these files and directories, and return a plan for each one that is selected.

    An item of `tags` or `skip_tags` may hold several tags, separated by commas. With `needs_goal`, scenarios that
    have no `goal` are skipped. Raises SetupError if none is left.
    """
    files = _with_tags(find_scenarios(paths), _split_tags(tags), _split_tags(skip_tags))
    if needs_goal:
        files = _with_goals(files)
    return [planner.plan(file) for file in files]


async def run_scenarios(
    plans: Sequence[Plan],
    recorder: Recorder,
    options: RunOptions,
    *,
    runs: int | None = None,
    jobs: int = 1,
    on_result: Callable[[ScenarioResult], None] | None = None,
) -> RunReport:
    """Run each plan `runs` times, at most `jobs` at once, save the report on the tape and return it.

    With `update`, `runs` is how many runs calibrate a version 2 scenario. `on_result` is called as each run ends.
    A failed check is in the report; only a wrong set-up raises SetupError.
    The caller closes the recorder.
    """
    has_version_1 = any(plan.file.scenario.version == 1 for plan in plans)
    if options.update and (options.driver or options.script):
        raise SetupError("--update stores runs of a scenario's own steps. Leave out the driver.")
    if options.update and has_version_1 and (runs or 1) > 1:
        raise SetupError("--update stores one run of a version 1 scenario. Leave out --runs, or `calltape upgrade` it.")
    if options.accept_errors and not options.update:
        raise SetupError("--accept-errors is for --update. Add that, or leave it out.")
    for plan in plans:
        require_plugin_checks(plan.file, plan.config.registry)
    return await _Suite(recorder, options, on_result).run(plans, runs, jobs)


@contextlib.asynccontextmanager
async def attempting(recorder: Recorder, options: RunOptions) -> AsyncIterator[Attempt]:
    """Provide a function that runs a plan once, for a caller that derives each plan from the runs before it."""
    await recorder.tape()
    suite = _Suite(recorder, options, None)
    async with suite._shared_programs, chromium.reusing():
        yield suite._attempt


class _Suite:
    """What the runs of one command share: redactors, and programs that were started with `shared: true`."""

    def __init__(
        self, recorder: Recorder, options: RunOptions, on_result: Callable[[ScenarioResult], None] | None
    ) -> None:
        self._runner = Runner(recorder, "run", options.allow_remote)
        self._recorder = recorder
        self._options = options
        self._on_result = on_result
        self._redactors: dict[bytes, Redactor] = {}
        self._shared_variables: dict[str, dict[str, str]] = {}
        self._shared_programs = contextlib.AsyncExitStack()
        self._updated_files: list[str] = []

    async def run(self, plans: Sequence[Plan], runs: int | None, concurrency: int) -> RunReport:
        started = time.time()
        await self._recorder.tape()  # a tape that cannot be opened must fail before any call is made
        async with self._shared_programs:
            if self._options.update:
                results = await self._update(plans, runs or calibration.RUNS, concurrency)
            else:
                results = await self._runner.run(self._jobs(plans, runs or 1, _lock_keys(plans)), concurrency)
        verdicts = [result.verdict for result in results]
        report = RunReport(
            verdict=combine(verdicts),
            counts=count_verdicts(verdicts),
            date=timestamp(started),
            duration_ms=round((time.time() - started) * 1000, 1),
            driver=self._options.driver_name,
            changes=shared_changes((result.name, result.differences) for result in results),
            scenarios=results,
        )
        if self._options.update:
            report.updated = self._updated_files
        elif (runs or 1) > 1:
            report.rates = rates(results)
        title = results[0].name if len(plans) == 1 else counted(len(plans), "scenario")
        summary = {"title": title, "verdict": report.verdict, "counts": report.counts}
        redactor = self._redactor(plans[0])
        report.report = await self._runner.save(redactor.redact(report.as_json()), redactor.redact(summary))
        return report

    def _jobs(self, plans: Sequence[Plan], runs: int, keys: Sequence[str | None]) -> list[Job[ScenarioResult]]:
        return [
            Job(partial(self._run_once, plan, number), key)
            for plan, key in zip(plans, keys, strict=True)
            for number in range(1, runs + 1)
        ]

    async def _update(self, plans: Sequence[Plan], runs: int, concurrency: int) -> list[ScenarioResult]:
        """Calibrate in rounds, so that each scenario sees what the others leave behind, as it will in a suite."""
        keys = _lock_keys(plans)
        users = Counter(keys)
        calibrations = {
            index: Calibration(plan, self._attempt, runs, self._options.accept_errors, not key or users[key] == 1)
            for index, (plan, key) in enumerate(zip(plans, keys, strict=True))
            if plan.file.scenario.version > 1
        }
        old = [index for index in range(len(plans)) if index not in calibrations]
        jobs = self._jobs([plans[index] for index in old], 1, [keys[index] for index in old])
        results = dict(zip(old, await self._runner.run(jobs, concurrency), strict=True))
        while waiting := [index for index, each in calibrations.items() if not each.is_complete]:
            await self._runner.run([Job(calibrations[index].advance, keys[index]) for index in waiting], concurrency)
        review = _asking_once(self._options.review)
        for index, finished in calibrations.items():
            results[index], is_changed = finished.finish(review)
            if is_changed:
                self._updated_files.append(results[index].file)
            if self._on_result:
                self._on_result(results[index])
        return [results[index] for index in range(len(plans))]

    async def _run_once(self, plan: Plan, number: int) -> ScenarioResult:
        result, run = await self._attempt(plan, None)
        result.run = number
        if run and self._options.update:
            self._store(plan.file.path, run.edits, result)
        if self._on_result:
            self._on_result(result)
        return result

    async def _attempt(self, plan: Plan, guesses: Guesses | None) -> tuple[ScenarioResult, ScenarioRun | None]:
        """Run a plan once. The run is None if its environment could not be set up."""
        timer, started = time.perf_counter(), time.time()
        redactor = self._redactor(plan)
        result = ScenarioResult(
            name=redactor.text(plan.file.name),
            file=redactor.text(str(plan.file.path)),
            tags=[redactor.text(tag) for tag in plan.file.scenario.tags],
        )
        run = None
        try:
            async with self._environment(plan) as variables:
                run = self._scenario_run(plan, variables, started, guesses)
                await run.run(result)
        except ServiceError as error:
            result.checks = [Check("start", "unknown", redactor.text(str(error)))]
        except SetupError as error:
            raise SetupError(redactor.text(str(error))) from None
        result.duration_ms = round((time.perf_counter() - timer) * 1000, 1)
        return result, run

    def _scenario_run(
        self, plan: Plan, variables: dict[str, str], started: float, guesses: Guesses | None
    ) -> ScenarioRun:
        target, *others = (
            Target(each.name, with_variables(each.settings, variables)) for each in (plan.target, *plan.others.values())
        )
        services = {each.name: each.settings for each in (*others, target)}
        config = replace(plan.config, services={**plan.config.services, **services})
        farthest = next((each for each in others if is_remote(each.url)), target)
        proxy = self._runner.proxy(config, farthest, self._redactor(plan), plan.file.scenario.approvals)
        attachments = self._recorder.location.attachments / secrets.token_hex(6)
        return ScenarioRun(plan, self._options, proxy, target, variables, attachments, started=started, guesses=guesses)

    def _store(self, path: Path, edits: list[editing.Edit] | None, result: ScenarioResult) -> None:
        result.updated = edits is not None
        if edits:
            storing.write(path, editing.edited_text(path, edits))
            self._updated_files.append(result.file)

    @contextlib.asynccontextmanager
    async def _environment(self, plan: Plan) -> AsyncIterator[dict[str, str]]:
        if not (plan.start and plan.start.shared and plan.lock_key):
            async with starting.prepared(plan) as variables:
                yield variables
            return
        if plan.lock_key not in self._shared_variables:
            variables = await self._shared_programs.enter_async_context(starting.prepared(plan))
            self._shared_variables[plan.lock_key] = variables
        yield self._shared_variables[plan.lock_key]

    def _redactor(self, plan: Plan) -> Redactor:
        """Return a redactor that knows the credentials of the target, and of all else that the scenario reaches."""
        scenario = plan.file.scenario
        services = {**plan.config.services, plan.target.name: plan.target.settings}
        services |= {name: other.settings for name, other in plan.others.items()}
        sources = [source for source in (scenario.reset, *scenario.state.values()) if source]
        for index, source in enumerate(sources):
            services[f" {index}"] = ServiceConfig(
                api=source.http or source.database, headers=source.headers, command=source.command, env=source.env
            )
        if plan.start:
            services[" start"] = ServiceConfig(command=plan.start.command, env=plan.start.env)
        config = Config(
            services=services, private=plan.config.private, redact=plan.config.redact, plugins=plan.config.plugins
        )
        key = jsontext.dump(config)
        if key not in self._redactors:
            self._redactors[key] = Redactor(self._recorder.key, config)
        return self._redactors[key]


def _lock_keys(plans: Sequence[Plan]) -> list[str | None]:
    """While one scenario depends on a service's state, no other scenario may call that service."""
    if any(plan.others for plan in plans):  # a job takes one lock, and such a scenario would need several
        return ["all"] * len(plans)
    contended = {plan.lock_key for plan in plans if plan.needs_isolation}
    return [plan.lock_key if plan.lock_key in contended else None for plan in plans]


def _asking_once(review: calibration.Review | None) -> calibration.Review | None:
    """Return a review that asks about each change only for the first scenario that met it."""
    if review is None:
        return None
    answers: dict[str, bool] = {}

    def ask(finding: Finding) -> bool:
        if finding.cause not in answers:
            answers[finding.cause] = review(finding)
        return answers[finding.cause]

    return ask


def _split_tags(given: Collection[str]) -> set[str]:
    return {tag.strip() for item in given for tag in item.split(",")}


def _with_tags(files: list[ScenarioFile], wanted: set[str], unwanted: set[str]) -> list[ScenarioFile]:
    selected = [file for file in files if unwanted.isdisjoint(file.scenario.tags)]
    if wanted:
        selected = [file for file in selected if wanted.intersection(file.scenario.tags)]
    if not selected:
        known = ", ".join(sorted({tag for file in files for tag in file.scenario.tags})) or "none"
        raise SetupError(f"No scenario is left by --tag and --skip-tag. Their tags: {known}.")
    return selected


def _with_goals(files: list[ScenarioFile]) -> list[ScenarioFile]:
    selected = [file for file in files if file.scenario.goal]
    if not selected:
        raise SetupError("A model or an agent needs a scenario with a `goal`, and none of these has one.")
    if len(selected) < len(files):
        log.say(f"Leaving out {len(files) - len(selected)} with no `goal`.")
    return selected
