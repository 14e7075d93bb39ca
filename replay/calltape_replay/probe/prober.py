"""Runs the happy journey, then each trial, and confirms each suspicion with the scenario that reproduces it."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from calltape_oracles.redacting_matcher import RedactingMatcher
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import CallRecord
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.tape import reports
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.transport.target import Target
from calltape_replay.probe import absences, access, arguments, controls, ledgers, refusals, repeats, scripts
from calltape_replay.probe.journey import Call, Journey, is_refusal
from calltape_replay.probe.observer import Observer
from calltape_replay.probe.report import ProbeFinding, ProbeReport
from calltape_replay.probe.saving import Saver, as_yaml
from calltape_replay.probe.tally import Tally
from calltape_replay.probe.trials import PROBES, Judgement, Probe, Seen, Skip, Suspicion, Trial, Unjudged, doubt
from calltape_replay.scenario import suite
from calltape_replay.scenario.format import Scenario
from calltape_replay.scenario.guesses import Guesses
from calltape_replay.scenario.judging import reading_problem, require_plugin_checks
from calltape_replay.scenario.plan import Plan, is_remote
from calltape_replay.scenario.repairs import Attempt
from calltape_replay.scenario.report import ScenarioResult
from calltape_replay.scenario.scenario_run import RunOptions, ScenarioRun
from calltape_replay.scenario.snapshots.clock import DAY

MAX_TRIALS = 200


@dataclass(frozen=True, repr=False, kw_only=True)
class ProbeOptions:
    """How to probe. `on_progress` gets a line at a time, of which the first says how many writes will be made."""

    other_account: str | None = None
    allow_remote: bool = False
    only: Sequence[str] = ()
    seed: int = 0
    max_trials: int = MAX_TRIALS
    on_progress: Callable[[str], None] = lambda line: None


def check_plan(plan: Plan, options: ProbeOptions) -> None:
    """Raise SetupError if the plan cannot be probed with these options. Nothing is called."""
    if not plan.file.scenario.steps:
        raise SetupError(f"{plan.file.path} has no steps to probe. Write a journey with `calltape scenario`.")
    for name in options.only:
        if name not in PROBES:
            raise SetupError(f"There is no probe '{name}'. There are: {', '.join(PROBES)}.")
    if any(is_remote(target.url) for target in (plan.target, *plan.others.values())) and not options.allow_remote:
        raise SetupError("The service is beyond loopback, and probing makes real writes. Give --allow-remote to go on.")
    if options.other_account:
        access.check_other_account(plan, options.other_account)
    require_plugin_checks(plan.file, plan.config.registry)


async def probe(plan: Plan, recorder: Recorder, options: ProbeOptions, saver: Saver | None = None) -> ProbeReport:
    """Probe the plan's journey, and save and return the report. The caller checks the plan, and closes the recorder."""
    started = time.perf_counter()
    async with suite.attempting(recorder, RunOptions(allow_remote=options.allow_remote)) as attempt:
        report = await _Prober(plan, attempt, options, saver).run()
    report.duration_ms = round((time.perf_counter() - started) * 1000, 1)
    await recorder.commit()
    redactor = Redactor(recorder.key, plan.config)
    summary = {"title": report.name, "verdict": report.verdict}
    await reports.save(await recorder.tape(), "probe", redactor.redact(summary), redactor.redact(report.as_json()))
    return report


class _Prober:
    def __init__(self, plan: Plan, attempt: Attempt, options: ProbeOptions, saver: Saver | None) -> None:
        self._attempt = attempt
        self._options = options
        self._saver = saver
        self._journey = Journey(plan, {})
        self._observer = Observer(self._journey)
        self._report = ProbeReport(name=plan.file.name, seed=options.seed, writes={"at_most": 0, "made": 0})
        self._probes = [name for name in PROBES if name in (options.only or PROBES)]
        self._tally = Tally(self._report, self._probes)
        self._refused: set[tuple[Probe, str]] = set()

    async def run(self) -> ProbeReport:
        if await self._list_tools():
            self._announce()
            if await self._run_happy():
                self._warn_of_pinned_ids()
                await self._run_trials()
                await self._check_other_account()
        return self._tally.finished(self._journey, self._saver)

    async def _list_tools(self) -> bool:
        """Connect, calling nothing, to learn which steps write."""
        plan = self._journey.plan
        if plan.target.settings.api and not plan.target.settings.openapi:
            return True
        result, run = await self._run(Scenario(version=2, name=plan.file.name, timeout=plan.file.scenario.timeout))
        if run is None or any(check.id == "service" for check in result.checks):
            self._tally.unknown("journey", None, result.problems[0].detail)
            return False
        self._journey = Journey(plan, run.catalogue)
        self._observer = Observer(self._journey)
        return True

    def _announce(self) -> None:
        journey = self._journey
        trials = [each for each in self._derive() if isinstance(each, Trial)][: self._options.max_trials]
        usual = scripts.count_writes(journey, journey.scenario)
        usual += sum(self._writes_of(group) for group in _groups(trials))
        as_other = [trial for trial in trials if trial.probe == "other-account"]
        usual += max((sum(self._writes_of([each]) for each in self._controls(trial)) for trial in as_other), default=0)
        # A trial may be run again by itself, and a suspicion is confirmed in up to two more runs.
        most = usual + sum(self._writes_of([trial]) * (2 + trial.shares_run) for trial in trials)
        self._report.writes["at_most"] = most
        self._options.on_progress(
            f"Probing makes at most {counted(most, 'write')}, and about {usual:,} if it finds nothing, "
            f"in {counted(len(trials), 'trial')}."
        )

    def _warn_of_pinned_ids(self) -> None:
        pinned = ", ".join(self._journey.pinned_ids())
        if pinned:
            self._tally.remark(
                f"The snapshot expects the same id in every run from: {pinned}. Rows that probing leaves behind may "
                "change it, and the scenario will then fail on a sound service. Give it a `reset` or a `start`, or "
                "restore the service's data afterwards."
            )

    def _writes_of(self, group: Sequence[Trial]) -> int:
        return scripts.count_writes(self._journey, scripts.script(self._journey, group, group[0].before))

    async def _run_happy(self) -> bool:
        journey, report = self._journey, self._report
        reads = scripts.reads_as_state(journey)
        if not journey.scenario.state:
            report.judged_by = "reads" if reads else "replies"
        result, run = await self._run(replace(journey.scenario, reads=journey.scenario.reads | reads))
        if run is None or run.halted or not run.results:
            self._tally.unknown("journey", None, f"The journey itself does not work. {result.problems[0].detail}")
            return False
        self._observer.learn(run)
        # Rows that earlier probing left behind show in what reads return, and say nothing against the journey.
        excused = {f"step:{call.id}" for call in journey.calls if call.is_read} & run.snapshot_checks
        excused |= {f"{kind}:{name}" for name in reads for kind in ("changes", "reads")}
        # Nor does a step or a readable source of which nothing is expected yet.
        unjudged = {f"changes:{name}" for name, each in run.timelines.items() if not reading_problem(each)}
        unjudged |= run.snapshot_checks
        for check in result.problems:
            if check.id in excused or (check.verdict == "unknown" and check.id in unjudged):
                if check.verdict == "fail" and check.id.startswith("step:"):
                    report.notes.append(f"The happy run differs from the snapshot. {check.detail}")
            else:
                self._tally.unknown("journey", None, f"The scenario does not pass as it is. {check.detail}")
        return True

    def _derive(self) -> Iterator[Trial | Skip]:
        journey, options = self._journey, self._options
        derived = (
            *access.other_account_trials(journey, options.other_account),
            *access.no_credential_trials(journey),
            *absences.skipped_step_trials(journey),
            *repeats.trials(journey),
            *absences.after_delete_trials(journey),
            *arguments.trials(journey, options.seed),
            *refusals.trials(journey),  # last, since an amount that is too large may use something up
        )
        return (each for each in derived if each.probe in self._probes)

    async def _run_trials(self) -> None:
        trials: list[Trial] = []
        for each in self._derive():
            if isinstance(each, Skip):
                self._tally.skip(each.probe, each.step, each.reason)
            elif each.probe in ("retry", "race") and self._journey.scenario.state and not each.call.acts:
                self._tally.skip(each.probe, each.call.id, "It changed nothing in the state in the happy run.")
            elif len(trials) < self._options.max_trials:
                trials.append(each)
            else:
                self._tally.unknown(each.probe, each.call.id, "It was not tried in full. Raise --max-trials.")
        done = 0
        for group in _groups(trials):
            done += len(group)
            probes = ", ".join(dict.fromkeys(trial.probe for trial in group))
            self._options.on_progress(self._tally.redact(f"[{done}/{len(trials)}] {group[0].call.id} ({probes})"))
            await self._run_group(group)

    async def _check_other_account(self) -> None:
        """What held against the other account is `unknown`, unless that account is shown to work."""
        other, held = self._options.other_account, self._tally.held_against_other
        if not (other and held) or access.is_shown_to_work(self._journey, other):
            return
        target = controls.with_made_up_account(self._journey.plan.target, other)
        for control in self._controls(held[0]):
            _, run = await self._run(scripts.script(self._journey, [control], control.before), target)
            if run and controls.shows_account_works(control, run.results):
                return
        reason = (
            f"Nothing shows that the account '{other}' works, so its credential may be wrong or stale. If it is "
            f"right, add a step with `account: {other}` that succeeds, such as a read of its own data."
        )
        for trial in held:
            self._tally.unknown(trial.probe, trial.call.id, reason)

    def _controls(self, trial: Trial) -> Iterator[Trial]:
        return controls.controls(self._journey, trial, self._options.other_account or "")

    async def _run_group(self, group: Sequence[Trial]) -> None:
        """Run trials one after another. Once one has changed something, those after it are run again, each alone."""
        result, run = await self._run(scripts.script(self._journey, group, group[0].before))
        is_disturbed = False
        alone, suspected = [], []
        for trial in group:
            if is_disturbed:
                alone.append(trial)
                continue
            seen = self._see(trial, trial.before, result, run)
            judgement = self._judge(seen) if isinstance(seen, Seen) else seen
            if isinstance(seen, Seen):
                is_disturbed = bool(seen.effects or (run and run.halted and seen.record is None))
                is_disturbed = is_disturbed or not (seen.is_refused or trial.watched.is_read or trial.watched.effects)
            if isinstance(judgement, Suspicion):
                suspected.append((trial, judgement))
            else:
                self._tally.note(trial, judgement)
        for trial, suspicion in suspected:
            await self._confirm(trial, suspicion)
        for trial in alone:
            if not self._tally.has_error(trial.probe, trial.call.id):
                await self._run_group([trial])

    def _see(
        self, trial: Trial, before: Sequence[Call], result: ScenarioResult, run: ScenarioRun | None
    ) -> Seen | Unjudged:
        """Return what a run showed of a trial, or why it did not get that far."""
        if run is None or not (run.results or run.halted or trial.sent[0].anonymous):
            return Unjudged(result.problems[0].detail, is_unknown=True)
        for call in before:
            record = run.results.get(call.id)
            if record is None or (call.is_probed and is_refusal(record)):
                in_order = self._journey.calls[: len(trial.before)]
                is_reordered = [each.id for each in trial.before] != [each.id for each in in_order]
                if is_reordered and record is not None:
                    return Unjudged(f"{call.name} is refused in the order that this probe needs.")
                reason = f"The journey did not get past '{call.id}' this time. A `reset` gives each run a clean start."
                return Unjudged(reason, is_unknown=True)
        first = trial.sent[0]
        record = run.results.get(first.id or "")
        halted = run.halted if run.halted and run.halted.id == f"step:{first.id}" else None
        if record and not record.sent:
            return Unjudged(f"The configuration stopped {trial.call.name} when it was sent {trial.what}.")
        is_unanswered = halted is not None and (record is None or run.is_unanswered or not _has_reply(record))
        if halted and is_unanswered and first.must_answer and halted.verdict == "fail":
            record = None
        elif halted and (is_unanswered or halted.verdict == "unknown"):
            return Unjudged(halted.detail, is_unknown=True)
        elif record is None and (run.halted or not first.anonymous):
            return Unjudged((run.halted or result.problems[0]).detail, is_unknown=True)
        return Seen(
            trial=trial,
            record=record,
            effects=self._observer.effects(run, trial.sent[-1].id or "", trial.watched),
            effects_of=lambda call: self._observer.effects(run, call.id, call) or [],
            matcher=RedactingMatcher(run.redactor),
            has_state=bool(self._journey.scenario.state),
            refused=self._refused,
            probes=self._probes,
            asides=self._observer.asides(run, trial.sent[-1].id or "", trial.watched),
            shifts=self._observer.shifts(run, trial.sent[-1].id or ""),
        )

    def _judge(self, seen: Seen) -> Judgement:
        trial = seen.trial
        judgement = trial.judge(seen) or refusals.crash(seen)
        if seen.is_refused:
            self._refused |= {(trial.probe, each) for each in trial.about}
            judgement = self._judge_refusal(seen, judgement)
        if judgement is None and trial.probe not in ("retry", "race") and not (seen.effects or trial.watched.is_read):
            return self._judge_the_rest(seen)
        return judgement

    def _judge_refusal(self, seen: Seen, judgement: Judgement) -> Judgement:
        """A refusal holds only if it changed nothing. Without `failed-write`, the trial's own probe reports that."""
        trial = seen.trial
        if isinstance(judgement, Suspicion) and judgement.severity == "error" and not judgement.expect:
            return judgement
        if trial.call.is_read or trial.probe == "race":
            return judgement
        refusal = refusals.judge(self._journey, seen)
        if "failed-write" not in self._probes:
            if not isinstance(refusal, Suspicion):
                return judgement or refusal
            refusal = dataclasses.replace(refusal, probe=None)
            is_graver = refusal.severity == "error" and seen.record is not None
            return refusal if is_graver else judgement or refusal
        if isinstance(refusal, Suspicion):
            self._tally.not_held.add((trial.probe, trial.call.id))
            return refusal if seen.record else judgement or refusal
        if trial.probe == "failed-write":
            return refusal
        self._tally.note(trial, refusal, "failed-write")
        return judgement

    def _judge_the_rest(self, seen: Seen) -> Judgement:
        """Judge a write that changed only times, or lists that may be logs."""
        call = seen.trial.watched
        usual = {shift.effect.place for shift in call.shifts}
        # Within a day of the present, a time may be a clock in another zone.
        moved = [each for each in seen.shifts if each.effect.place in usual and abs(each.ahead) > DAY]
        if moved and (seen.is_refused or seen.trial.probe in ("other-account", "no-credential", "after-delete")):
            described = seen.describe([each.effect for each in moved])
            detail = f"When {call.name} was sent {seen.trial.what}, {described}."
            return Suspicion("warning", detail, [each.unchanged(seen.during) for each in moved])
        asides = [
            each
            for each in seen.asides
            if each.place in self._observer.shared and not ledgers.names_request(each, call)
        ]
        if seen.is_refused:
            self._observer.logs |= {each.place for each in seen.asides if not ledgers.amounts_in(each)}
            asides = [each for each in asides if ledgers.amounts_in(each)]
        return doubt(seen, asides, seen.unchanged(asides)) if asides else None

    async def _confirm(self, trial: Trial, suspicion: Suspicion) -> None:
        """Keep the smallest scenario that shows the suspicion again. One that does not show again is `unknown`."""
        name, step = suspicion.probe or trial.probe, trial.call.id
        if self._tally.has_error(name, step) or ((name, step) in self._tally.found and suspicion.severity == "warning"):
            return
        for before in (scripts.fewest(self._journey, trial, suspicion), trial.before):
            scenario = scripts.reproduction(self._journey, trial, before, suspicion)
            result, run = await self._run(scenario)
            own = {check.id for check in scenario.checks} or {f"step:{trial.sent[0].id}"}
            has_failed = any(check.verdict == "fail" and check.id in own for check in result.checks)
            is_shown = has_failed and isinstance(self._see(trial, before, result, run), Seen)
            stays_down = suspicion.is_fatal and result.verdict == "unknown" and before is trial.before
            if run and (is_shown or stays_down):
                guard = self._tally.redact(as_yaml(suspicion.guard)) if suspicion.guard else None
                detail = self._tally.redact(suspicion.detail)
                finding = ProbeFinding(probe=name, step=step, severity=suspicion.severity, detail=detail, guard=guard)
                self._tally.found[name, step] = finding, scenario, run
                return
        if suspicion.severity == "error":
            self._tally.unknown(name, step, f"This was seen once, and not in two more runs: {suspicion.detail}")
        else:
            self._tally.skip(name, step, f"This was seen once, and not in two more runs: {suspicion.detail}")

    async def _run(self, scenario: Scenario, target: Target | None = None) -> tuple[ScenarioResult, ScenarioRun | None]:
        started = time.monotonic()
        result, run = await self._attempt(scripts.plan_of(self._journey, scenario, target), Guesses())
        self._observer.elapsed = time.monotonic() - started
        self._report.runs += 1
        if run:
            self._tally.redact = run.redactor.text
            sent = [step for step in scenario.steps if step.id in run.results and run.results[step.id].sent]
            self._report.writes["made"] += scripts.count_writes(self._journey, replace(scenario, steps=sent))
        return result, run


def _has_reply(record: CallRecord) -> bool:
    """Return whether the service itself answered, and not the proxy in its place."""
    return record.outcome in ("ok", "error") and record.returned.proxy_outcome is None


def _groups(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Return the trials by run. Those that can share a run do so with the others of their step."""
    groups: dict[object, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.call.id if trial.shares_run else trial, []).append(trial)
    return list(groups.values())
