"""Two sessions or two runs side by side, and the search for the run to compare a failed one with."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from pathlib import PurePath
from typing import Any, NamedTuple

from sqlalchemy import Select, select
from starlette.requests import Request
from starlette.responses import Response

from calltape.console import queries
from calltape.console.pages import check_size, render_page, string_param, tape_of
from calltape_oracles.diff import compare
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import SessionRecord
from calltape_proxy.tape import reader, reports, schema
from calltape_proxy.tape.database import Tape

_REPORTS_AT_ONCE = 10
_SUGGESTIONS = 30


class ScenarioRun(NamedTuple):
    """One scenario in a saved run."""

    report: str
    at: float
    name: str
    file: str
    verdict: str
    session: str | None


class Side(NamedTuple):
    """A session, with its scenario's result if it belongs to a run."""

    session: SessionRecord
    run: ScenarioRun | None


async def diff(request: Request) -> Response:
    """Show the form that chooses two sessions or runs, and their comparison. Given only the later, find the earlier."""
    tape = await tape_of(request)
    after = string_param(request, "b")
    values: dict[str, Any] = {}
    status = 200
    if after:
        try:
            values = await _compare(tape, string_param(request, "a"), after)
        except SetupError as error:
            values = {"problem": str(error)}
            status = 404
    sessions = (await queries.session_page(tape)).rows
    return await render_page(
        request,
        "diff.html",
        status,
        **values,
        recent=[session for session in sessions if session.origin != "run"][:_SUGGESTIONS],
        recent_runs=(await queries.report_page(tape, None, "run")).rows[:_SUGGESTIONS],
    )


async def _compare(tape: Tape, a: str | None, b: str) -> dict[str, Any]:
    after = await _find(tape, b)
    before = await _find(tape, a) if a else None
    if isinstance(after, list) and not isinstance(before, Side):
        return {"pairs": _pairs(before or [], after)}
    if isinstance(after, list):
        assert isinstance(before, Side)
        after = await _same_scenario(tape, after, before)
    if isinstance(before, list):
        before = await _same_scenario(tape, before, after)

    is_itself = before is not None and before.session.id == after.session.id
    is_chosen = before is None or is_itself
    if is_chosen:
        before = await _earlier(tape, after)
    values = {"before": before, "after": after, "is_chosen": is_chosen, "is_itself": is_itself}
    if before is None:
        return values
    for side in (before, after):
        check_size(side.session, "diff")
    first, second = [await reader.load(tape, side.session.id) for side in (before, after)]
    return {**values, "diff": (await asyncio.to_thread(compare, first, second)).as_json()}


async def _find(tape: Tape, reference: str) -> Side | list[ScenarioRun]:
    """Return a session, or the scenarios of a run that has several. A request cannot name a file, as a command can."""
    try:
        session = await reader.find_session(tape, reference)
    except SetupError:
        report = await reports.find(tape, reference)
        if report is None:
            raise
    else:
        return Side(session, await _run_of(tape, session))
    if report.kind != "run":
        raise SetupError(f"{reference} is a report of `calltape {report.kind}`. Choose a session or a run.")
    scenarios = _scenarios(report.id, report.at, report.body)
    return await _side(tape, scenarios[0]) if len(scenarios) == 1 else scenarios


async def _side(tape: Tape, run: ScenarioRun) -> Side:
    sessions = await queries.sessions_by_id(tape, [run.session or ""])
    if run.session not in sessions:
        raise SetupError(f"The run {run.report} has no calls of {run.name} on this tape. They may have been pruned.")
    return Side(sessions[run.session], run)


async def _same_scenario(tape: Tape, scenarios: list[ScenarioRun], other: Side) -> Side:
    for run in scenarios:
        if run.name == other.session.label:
            return await _side(tape, run)
    raise SetupError(f"That run has {len(scenarios)} scenarios. Compare it with another run, or name one session.")


def _pairs(before: list[ScenarioRun], after: list[ScenarioRun]) -> list[tuple[ScenarioRun | None, ScenarioRun | None]]:
    """Pair the scenarios of two runs by name, with those that did not pass first."""
    unpaired = list(before)
    pairs: list[tuple[ScenarioRun | None, ScenarioRun | None]] = []
    for run in sorted(after, key=lambda run: run.verdict == "pass"):
        partner = next((earlier for earlier in unpaired if earlier.name == run.name), None)
        if partner:
            unpaired.remove(partner)
        pairs.append((partner, run))
    return pairs + [(run, None) for run in unpaired]


async def _earlier(tape: Tape, after: Side) -> Side | None:
    """Return the scenario's last passing run before this one, or for other traffic the last session of its label."""
    session = after.session
    if after.run:
        passed = await _last_passing(tape, after.run)
        return passed and await _side(tape, passed)
    if session.label:
        earlier = await queries.session_page(tape, queries.Cursor(session.started, session.id), label=session.label)
        for other in earlier.rows:
            if other.calls and other.service == session.service:
                return Side(other, await _run_of(tape, other))
    return None


async def _last_passing(tape: Tape, failed: ScenarioRun) -> ScenarioRun | None:
    columns = schema.reports.c
    has_name = columns.body.contains(jsontext.dump_text(failed.name), autoescape=True)
    query = select(schema.reports).where(columns.kind == "run", columns.at <= failed.at, has_name)
    async for run in _runs_in(tape, query.order_by(columns.at.desc(), columns.id)):
        is_same_scenario = run.name == failed.name and PurePath(run.file).name == PurePath(failed.file).name
        if is_same_scenario and run.verdict == "pass" and run.session not in (None, failed.session):
            return run
    return None


async def _run_of(tape: Tape, session: SessionRecord) -> ScenarioRun | None:
    if session.origin != "run":
        return None
    columns = schema.reports.c
    has_session = columns.body.contains(session.id, autoescape=True)
    query = select(schema.reports).where(columns.kind == "run", columns.at >= session.started, has_session)
    async with tape.connect() as connection:
        row = (await connection.execute(query.order_by(columns.at).limit(1))).first()
    scenarios = _scenarios(row.id, row.at, reader.parse(row.body)) if row else []
    return next((run for run in scenarios if run.session == session.id), None)


async def _runs_in(tape: Tape, query: Select[Any]) -> AsyncIterator[ScenarioRun]:
    """Yield the scenarios of the reports that a query gives, the last of each report first."""
    for offset in itertools.count(0, _REPORTS_AT_ONCE):
        async with tape.connect() as connection:
            rows = (await connection.execute(query.offset(offset).limit(_REPORTS_AT_ONCE))).all()
        if not rows:
            return
        for row in rows:
            for run in reversed(_scenarios(row.id, row.at, reader.parse(row.body))):
                yield run


def _scenarios(report_id: str, at: float, body: Any) -> list[ScenarioRun]:
    return [
        ScenarioRun(report_id, at, result["name"], result["file"], result["verdict"], result["session"])
        for result in body["scenarios"]
    ]
