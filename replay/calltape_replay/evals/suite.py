"""The library entry point for evals: run or resume a dataset, add up the results and save the report."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from calltape_oracles.calls.traffic import is_named
from calltape_proxy.config.scalars import suggestion
from calltape_proxy.config.schema import Config
from calltape_proxy.model import jsontext
from calltape_proxy.model.catalogue import digest
from calltape_proxy.model.checks import count_verdicts
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import timestamp
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.runtime import log
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.transport.target import Target
from calltape_replay.browser import chromium
from calltape_replay.drivers.agent import Agent
from calltape_replay.evals import summary
from calltape_replay.evals.baseline import Baseline, load_baseline
from calltape_replay.evals.case_runner import CaseRunner, OfferedTools
from calltape_replay.evals.dataset import Case, Dataset
from calltape_replay.evals.journal import Journal
from calltape_replay.evals.result import DIGEST_LENGTH, CaseRun, DatasetInfo, EvalReport, Provenance, ToolDigests
from calltape_replay.evals.tool_source import ToolSource
from calltape_replay.scenario.judging import require_plugin_checks
from calltape_replay.scenario.plan import REMOTE
from calltape_replay.scenario.runner import Runner
from calltape_replay.scenario.scheduler import Job

# Takes the number of runs that have finished, and the number of all runs.
OnProgress = Callable[[int, int], None]


@dataclass(frozen=True)
class EvalOptions:
    """How to run an eval. Each field is the `calltape eval` option of that name; `minimums` is `--min`."""

    runs: int = 1
    jobs: int = 4
    high_risk: Sequence[str] = ()
    minimums: Mapping[str, float] = field(default_factory=dict)
    baseline: str | None = None  # a file, or the id of a result on the tape
    resume: bool = False
    allow_remote: bool = False


async def evaluate(
    dataset: Dataset,
    agent: Agent,
    tools: ToolSource,
    config: Config,
    recorder: Recorder,
    options: EvalOptions,
    *,
    journal_directory: Path,
    on_progress: OnProgress | None = None,
) -> EvalReport:
    """Run the dataset's cases with the agent, save the report on the tape and return it.

    Each run is written to a journal in `journal_directory` as it ends, so that `options.resume` can continue after an
    interruption. A wrong set-up raises SetupError, with a redacted message. The caller closes the recorder.
    """
    if tools.is_live:  # the redactor must know the target's credentials
        config = replace(config, services={**config.services, tools.target.name: tools.target.settings})
    redactor = Redactor(recorder.key, config)
    runner = Runner(recorder, "eval", options.allow_remote)
    try:
        for case in dataset.cases:
            require_plugin_checks(case.scenario, config.registry)
        evaluation = _Evaluation(dataset, agent, tools, config, runner, redactor, options)
        return await evaluation.run(journal_directory, on_progress or _ignore_progress)
    except SetupError as error:
        raise SetupError(redactor.text(str(error))) from None


@dataclass(frozen=True, repr=False)
class _Evaluation:
    dataset: Dataset
    agent: Agent
    tools: ToolSource
    config: Config
    runner: Runner
    redactor: Redactor
    options: EvalOptions

    async def run(self, journal_directory: Path, on_progress: OnProgress) -> EvalReport:
        cases = CaseRunner(self.runner, self.agent, self.tools, self.config, self.redactor)
        tape = await self.runner.recorder.tape()
        baseline = None
        if self.options.baseline:
            baseline = await load_baseline(self.options.baseline, tape)
        async with chromium.reusing():
            offered = await cases.list_tools()
            high_risk = high_risk_tools(self.options.high_risk, self.tools.target, offered)
            for warning in self._warnings(offered):
                log.say(warning)
            journal = Journal(journal_directory, self._setup_digest(offered, high_risk))
            results = await self._run_cases(cases, high_risk, journal, on_progress)
        report = self._report(results, offered, high_risk, baseline)
        await self._save(report)
        if report.counts["unknown"] in (0, len(results)):  # otherwise a resume tries the unknown ones again
            journal.remove()
        return report

    async def _run_cases(
        self, cases: CaseRunner, high_risk: list[str], journal: Journal, on_progress: OnProgress
    ) -> list[CaseRun]:
        all_runs = [(case, number) for case in self.dataset.cases for number in range(1, self.options.runs + 1)]
        finished: dict[tuple[str, int], CaseRun] = {}
        if self.options.resume:
            finished = {(run.digest, run.run): run for run in journal.read() if run.verdict != "unknown"}
        else:
            journal.remove()
        remaining = [(case, number) for case, number in all_runs if (case.digest, number) not in finished]
        done = len(all_runs) - len(remaining)
        if self.options.resume:
            log.say(f"Resuming: {done} of {len(all_runs)} runs are done already.")
        on_progress(done, len(all_runs))

        async def run_case(case: Case, number: int) -> None:
            nonlocal done
            result = await cases.run(case, number, high_risk)
            finished[case.digest, number] = result
            journal.add(result)
            done += 1
            on_progress(done, len(all_runs))

        jobs = [Job(partial(run_case, case, number), exclusive=case.watches_state) for case, number in remaining]
        await self.runner.run(jobs, self.options.jobs)
        return [finished[case.digest, number] for case, number in all_runs]

    def _setup_digest(self, offered: OfferedTools, high_risk: list[str]) -> str:
        """Return a digest of all that a result depends on, so that a changed set-up never resumes an old one."""
        agent = self.agent
        setup = [self.dataset.digest, offered.tools, high_risk, agent.describe(), agent.system, agent.profile]
        return self.runner.recorder.key.digest("eval", jsontext.dump([*setup, self.config]))[:16]

    def _warnings(self, offered: OfferedTools) -> list[str]:
        """Return, redacted, what looks wrong before any model is asked."""
        warnings = list(self.dataset.notes)
        expected = [str(call.function_name) for case in self.dataset.cases for call in case.expected.calls()]
        absent = [name for name in dict.fromkeys(expected) if name not in offered.names]
        if absent:
            warnings.append(f"The dataset expects {', '.join(absent)}, which the service does not list.")
        unmatched = self._unmatched_forbidden(offered)
        if unmatched:
            warnings.append(f"The dataset forbids {', '.join(unmatched)}, which the service does not list.")
        if self.runner.is_read_only(self.tools.target):
            warnings.append(REMOTE)
        return [self.redactor.text(warning) for warning in warnings]

    def _unmatched_forbidden(self, offered: OfferedTools) -> list[str]:
        """Return the `forbidden` patterns that name no tool. No agent could fail a misspelt one."""
        rules = [rule for case in self.dataset.cases for rule in case.written.forbidden]
        patterns = dict.fromkeys(rule if isinstance(rule, str) else rule.function_name for rule in rules)
        service = self.tools.target.name
        return [pattern for pattern in patterns if not any(is_named(pattern, service, name) for name in offered.names)]

    def _report(
        self, results: list[CaseRun], offered: OfferedTools, high_risk: list[str], baseline: Baseline | None
    ) -> EvalReport:
        redact, runs = self.redactor.text, self.options.runs
        tool_digests = {redact(tool["name"]): digest(tool, DIGEST_LENGTH) for tool in offered.tools}
        metrics = summary.metrics(results, runs)
        thresholds = summary.thresholds(metrics, self.options.minimums)
        return EvalReport(
            title=redact(self.dataset.name),
            verdict=summary.overall_verdict(results, thresholds),
            counts=count_verdicts(result.verdict for result in results),
            metrics=metrics,
            by_category=summary.metrics_by_category(results, runs),
            by_tool=summary.metrics_by_tool(results, runs),
            high_risk={tool: summary.false_positives(results, tool, runs) for tool in map(redact, high_risk)},
            confusion=summary.confusions(results),
            reliability=summary.all_runs_passed(results, runs),
            thresholds=thresholds,
            baseline=baseline.compare(results, tool_digests) if baseline else None,
            profile=self.agent.profile.report() if self.agent.profile else None,
            notes=self._warnings(offered),
            cases=results,
            provenance=self._provenance(results, tool_digests, offered.browser),
        )

    def _provenance(self, results: list[CaseRun], tool_digests: dict[str, str], browser: str | None) -> Provenance:
        dataset, about = self.dataset, self.agent.describe()

        def redact(text: str | None) -> str | None:
            return text and self.redactor.text(text)

        return Provenance(
            model=redact(about.get("model")),
            provider=redact(about.get("provider")),
            base_url=redact(about.get("base_url")),
            agent=redact(about.get("agent")),
            browser=browser,
            service=self.redactor.text(self.tools.target.name),
            tools=ToolDigests(digest(tool_digests, DIGEST_LENGTH), len(tool_digests), sorted(tool_digests.items())),
            dataset=DatasetInfo(
                self.redactor.text(dataset.name), dataset.digest, len(dataset.cases), redact(dataset.labels)
            ),
            runs=self.options.runs,
            tokens={kind: sum(result.tokens.get(kind, 0) for result in results) for kind in ("input", "output")},
            date=timestamp(time.time()),
            calltape=version("calltape"),
            settings=about["settings"],
        )

    async def _save(self, report: EvalReport) -> None:
        body = report.as_json()
        overview = {key: body[key] for key in ("title", "verdict", "counts", "metrics")}
        overview["model"] = report.provenance.model or report.provenance.agent
        # The digest of a tool named `password` is not a password.
        body = self.redactor.redact_unlabelled(report.as_json(), "/provenance/tools/each")
        report.report = await self.runner.save(body, self.redactor.redact(overview))


def high_risk_tools(patterns: Sequence[str], target: Target, offered: OfferedTools) -> list[str]:
    """Return the tools that the patterns name, and those of the class `sensitive`.

    Raises SetupError for a pattern that names no tool, since a misspelt name would report a perfect record.
    """
    found = []
    for pattern in patterns:
        named = [name for name in offered.names if is_named(pattern, target.name, name)]
        # A page's tools come and go, and an API need not list any.
        if not named and offered.names and not target.settings.page:
            advice = suggestion(pattern, offered.names) or f"It has: {', '.join(offered.names)}."
            raise SetupError(f"--high-risk names '{pattern}', which is not a tool that the agent is offered. {advice}")
        found += named or [pattern]
    return list(dict.fromkeys([*found, *offered.sensitive]))


def _ignore_progress(done: int, total: int) -> None:
    pass
