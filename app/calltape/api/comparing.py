"""Compares two sessions, two tasks, or two runs scenario by scenario."""

from typing import NamedTuple

from calltape.api.recordings import SessionRef, is_task, load_recording, load_task, reference_name
from calltape.api.results import CommandResult
from calltape.api.settings import SettingsSource
from calltape_oracles.diff import Comparison, compare
from calltape_oracles.diff.sessions import verdict_of
from calltape_oracles.diff.tasks import compare_tasks
from calltape_oracles.diff.values import Status
from calltape_proxy.model.checks import Verdict
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import Recording
from calltape_proxy.tape import reports
from calltape_proxy.tape.database import open_tape


class ScenarioComparison(CommandResult):
    """One scenario in two runs. `a` and `b` are its verdicts, and `comparison` compares its two sessions."""

    name: str
    status: Status
    a: Verdict | None
    b: Verdict | None
    comparison: Comparison | None


class RunComparison(CommandResult):
    """What differs between two runs. With nothing to compare, `verdict` is `unknown`."""

    same: bool
    verdict: Verdict
    scenarios: list[ScenarioComparison]


class _Outcome(NamedTuple):
    verdict: Verdict | None = None
    session: str | None = None


_Run = dict[str, _Outcome]  # by scenario name


async def diff(source: SettingsSource, a: SessionRef, b: SessionRef) -> Comparison | RunComparison:
    """Compare two sessions, tasks or runs. A session can also be compared with a task, or a run that has only one."""
    if is_task(a) or is_task(b):
        return compare_tasks(await load_task(source, a), await load_task(source, b))
    first = await _load(source, a)
    second = await _load(source, b)
    if isinstance(first, Recording) or isinstance(second, Recording):
        return compare(await _only_session(source, first), await _only_session(source, second))
    scenarios = [
        await _compare_scenario(source, name, first.get(name, _Outcome()), second.get(name, _Outcome()))
        for name in first | second
    ]
    same = all(scenario.status == "same" for scenario in scenarios)
    verdict = verdict_of(same=same, has_evidence=any(map(_has_evidence, scenarios)))
    return RunComparison(same=same, verdict=verdict, scenarios=scenarios)


def _has_evidence(scenario: ScenarioComparison) -> bool:
    """Two runs that reached neither a verdict nor the service have nothing to compare."""
    if scenario.comparison and scenario.comparison.verdict != "unknown":
        return True
    return scenario.a != "unknown"


async def _load(source: SettingsSource, reference: SessionRef) -> Recording | _Run:
    try:
        return await load_recording(source, reference)
    except SetupError:
        async with open_tape(source.tape_location()) as tape:
            report = await reports.find(tape, reference_name(reference))
        if report is None:
            raise
    if report.kind == "eval":
        raise SetupError(f"{reference} is an eval. Compare evals with `calltape eval --baseline`.")
    if report.kind != "run":
        raise SetupError(f"{reference} is a {report.kind} report. Only sessions, tasks and runs can be compared.")
    run: _Run = {}
    for scenario in report.body["scenarios"]:
        name = scenario["name"]
        copy = 1
        while name in run:  # it was run several times, or two files have one name
            copy += 1
            name = f"{scenario['name']} ({copy})"
        run[name] = _Outcome(scenario["verdict"], scenario["session"])
    return run


async def _only_session(source: SettingsSource, side: Recording | _Run) -> Recording:
    if isinstance(side, Recording):
        return side
    sessions = [outcome.session for outcome in side.values() if outcome.session]
    if len(sessions) != 1:
        raise SetupError(f"That run has {len(sessions)} sessions. Compare it with another run, or name one session.")
    return await load_recording(source, sessions[0])


async def _compare_scenario(source: SettingsSource, name: str, a: _Outcome, b: _Outcome) -> ScenarioComparison:
    recordings = [await load_recording(source, side.session) for side in (a, b) if side.session]
    comparison = compare(*recordings) if len(recordings) == 2 else None
    same_traffic = comparison.same if comparison else not recordings
    status: Status
    if a.verdict is None:
        status = "added"
    elif b.verdict is None:
        status = "removed"
    elif a.verdict == b.verdict and same_traffic:
        status = "same"
    else:
        status = "changed"
    return ScenarioComparison(name=name, status=status, a=a.verdict, b=b.verdict, comparison=comparison)
