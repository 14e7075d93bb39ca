"""Measures what a suite of scenarios would catch, and which tools it leaves out. No tool is called."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from calltape.api.catalogues import fetch_catalogue
from calltape.api.results import CommandResult
from calltape.api.running import target_for_scenario
from calltape.api.settings import SettingsSource
from calltape.api.targets import TargetOptions, check_one_target, has_address, with_target
from calltape_proxy.model import jsontext
from calltape_proxy.model.checks import EXIT_STATUS
from calltape_proxy.model.errors import ServiceError, SetupError
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.runtime import log
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.tape import reports
from calltape_proxy.tape.database import open_tape
from calltape_proxy.transport.target import Target
from calltape_replay.scenario import starting
from calltape_replay.scenario.coverage import journeys, scoring
from calltape_replay.scenario.coverage.scoring import Score, Survivor
from calltape_replay.scenario.loading import ScenarioFile, find_scenarios
from calltape_replay.scenario.plan import Plan, Planner, with_variables
from calltape_replay.scenario.steps import with_stored_outcomes
from calltape_replay.scenario.withholding import must_be_stopped

if TYPE_CHECKING:
    from calltape_proxy.openapi.description import Description

CoverageVerdict = Literal["measured", "pass", "fail", "unknown"]


class ToolUse(Struct, kw_only=True):
    """A tool or an operation, and the scenarios that call it. `listed` is None where there is no catalogue."""

    name: str
    scenarios: list[str]
    service: str
    listed: bool | None


class MutantCounts(Struct, kw_only=True):
    """How many mutants were judged and caught. If `sampled`, more were `possible`."""

    total: int
    caught: int
    possible: int
    sampled: bool


class CoverageReport(CommandResult):
    """What the scenarios would catch and what they call. `notes` say which catalogues could not be had.

    The verdict is `unknown` if any part could not be measured, and `pass` or `fail` only against a minimum.
    """

    verdict: CoverageVerdict
    tools: list[ToolUse]
    mutants: MutantCounts
    survivors: list[Survivor]
    duplicates: list[list[str]]
    scenarios: list[Score]
    notes: list[str]

    @property
    def exit_status(self) -> int:
        """The status that the command exits with."""
        if self.verdict == "measured":
            return 0
        return EXIT_STATUS[self.verdict]


async def measure_coverage(
    source: SettingsSource,
    paths: Sequence[Path],
    target: TargetOptions,
    *,
    minimum: float | None,
    exhaustive: bool,
    timeout: float,
) -> CoverageReport:
    """Score the scenarios in these files and directories. `minimum` is the percentage that must be caught."""
    check_one_target(target)
    if not paths:
        raise SetupError("Name a scenario file, or a directory of them. `calltape scenario` writes one from a session.")
    if minimum is not None and not 0 <= minimum <= 100:
        raise SetupError("The minimum is a percentage, from 0 to 100.")
    config_path = source.config_path()
    planner = Planner(
        config=config_path if source.config else None,
        default_config=config_path,
        aim=partial(target_for_scenario, target),
        account=target.get("account"),
    )
    is_aimed = has_address(target) or bool(target.get("service"))
    usage = _Usage(timeout)
    scores, survivors, by_service = [], [], []
    for file in find_scenarios(paths):
        plan = None
        if is_aimed or source.config or file.scenario.config or file.scenario.target:
            plan = planner.plan(file)
        else:
            with contextlib.suppress(SetupError):  # it is run with a TARGET, which only the catalogue needs
                plan = planner.plan(file)
        await usage.add(file, plan)
        by_service.append((plan.target.name if plan else file.scenario.service or "", file.scenario))
        score, found = scoring.score(file.scenario, None if exhaustive else scoring.BUDGET)
        scores.append(score)
        survivors += found
    total, possible = sum(each.total for each in scores), sum(each.possible for each in scores)
    counts = MutantCounts(total=total, caught=total - len(survivors), possible=possible, sampled=total < possible)
    is_partial = any(each.unmeasured or each.unmeasured_steps for each in scores) or (is_aimed and usage.has_failed)
    report = CoverageReport(
        verdict=_verdict(counts, minimum, is_partial=is_partial),
        tools=list(usage.tools.values()),
        mutants=counts,
        survivors=survivors,
        duplicates=journeys.duplicates(by_service),
        scenarios=scores,
        notes=list(dict.fromkeys(usage.notes)),
    )
    try:
        await _save(report, source)
    except SetupError as error:
        log.say(f"The report is not on the tape. {error}")
    return report


async def _save(report: CoverageReport, source: SettingsSource) -> None:
    """Keep the report for the console, unless there is no tape yet."""
    settings = source.load(secrets=False)
    if settings.location.path and not settings.location.path.exists():
        return
    scores = report.scenarios
    summary = {
        "title": scores[0].name if len(scores) == 1 else counted(len(scores), "scenario"),
        "verdict": report.verdict,
        "mutants": {"caught": report.mutants.caught, "total": report.mutants.total},
    }
    async with open_tape(settings.location, settings.key(), create=True) as tape:
        redactor = Redactor(tape.key, settings.config)
        await reports.save(tape, "coverage", redactor.redact(summary), redactor.redact(report.as_json()))


def _verdict(counts: MutantCounts, minimum: float | None, *, is_partial: bool) -> CoverageVerdict:
    if minimum is not None and counts.caught * 100 < minimum * counts.total:
        return "fail"
    if is_partial or not counts.total:
        return "unknown"
    if minimum is None:
        return "measured"
    return "unknown" if counts.sampled else "pass"


@dataclass(repr=False)
class _Listing:
    """A service's tools, or None if they could not be listed."""

    names: list[str] | None = None
    description: "Description | None" = None


@dataclass(repr=False)
class _Usage:
    """Gathers who calls what. Each service is asked for its catalogue once."""

    timeout: float
    tools: dict[tuple[str, str], ToolUse] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    has_failed: bool = False
    _listings: dict[str, _Listing] = field(default_factory=dict)

    async def add(self, file: ScenarioFile, plan: Plan | None) -> None:
        if plan is None:
            self.notes.append(f"{file.name} leads to no service, so its uncalled tools are not known. Give a TARGET.")
        else:
            await self._listing(plan, plan.target)
        for step in with_stored_outcomes(file.scenario.steps, file.scenario.snapshot):
            service, listing = step.service or file.scenario.service or "", _Listing()
            if plan:
                target = plan.others.get(step.service or "", plan.target)
                service, listing = target.name, await self._listing(plan, target)
            name = journeys.called_name(step, listing.description)
            listed = None if listing.names is None else False
            use = self.tools.setdefault(
                (service, name), ToolUse(name=name, scenarios=[], service=service, listed=listed)
            )
            if file.name not in use.scenarios and not must_be_stopped(step):
                use.scenarios.append(file.name)

    async def _listing(self, plan: Plan, target: Target) -> _Listing:
        key = jsontext.dump_text([target.name, target.settings, plan.start, plan.account])
        if key in self._listings:
            return self._listings[key]
        listing = _Listing()
        redactor = Redactor(Key.random(), with_target(plan.config, target))
        lacking = f"No catalogue of {target.name} could be had, so its uncalled tools are not known."
        if target.settings.api and not target.settings.openapi:
            self.notes.append(f"{lacking} Give the API's description with --api URL --openapi FILE.")
        else:
            try:
                listing = await self._fetch(plan, target, redactor)
            except (SetupError, ServiceError) as error:
                self.notes.append(redactor.text(f"{lacking} {error}"))
                self.has_failed = True
        for name in listing.names or ():
            use = ToolUse(name=name, scenarios=[], service=target.name, listed=True)
            self.tools.setdefault((target.name, name), use).listed = True
        self._listings[key] = listing
        return listing

    async def _fetch(self, plan: Plan, target: Target, redactor: Redactor) -> _Listing:
        settings = target.settings
        if settings.api and settings.openapi:
            from calltape_proxy.openapi.description import Description

            url = with_variables(settings.api, {"port": "80"})  # only its path matters
            description = Description(Path(settings.openapi), url, tuple(settings.headers))
            return _Listing(list(description.operations), description)
        if plan.start and not (plan.target.url or b"{folder}" in jsontext.dump(plan.start)):
            plan = dataclasses.replace(plan, start=None)  # it would only set up data, and perhaps the user's own
        account = plan.account if target is plan.target else None
        async with starting.prepared(plan) as variables:
            filled = Target(target.name, with_variables(settings, variables)).as_account(account)
            catalogue = await fetch_catalogue(filled, plan.config, redactor, self.timeout)
        return _Listing([tool["name"] for tool in catalogue.tools])
