"""A leak stays a leak when the session that showed the value is in another task, pruned or imported."""

import json
from pathlib import Path

import pytest

from calltape.api.auditing import audit_sessions
from calltape.api.exporting import export_session, import_session
from calltape.api.maintenance import prune_tape
from calltape.api.settings import SettingsSource
from calltape.api.wiring import open_proxy
from calltape_proxy.model.result import data_result
from calltape_proxy.model.tasks import Membership, new_task_id
from calltape_proxy.tape import learned
from calltape_proxy.tape.database import open_tape
from tests.proxy.pipeline.conftest import Agent

pytestmark = pytest.mark.anyio
CARD, EMAIL = "4111 1111 1111 1111", "mira.holt@example.org"


@pytest.fixture(autouse=True)
def only_reporting(settings):
    config = {"version": 2, "report_only": True, "flows": [{"from": "crm", "to": "mail", "action": "deny"}]}
    Path(settings.config).write_text(json.dumps(config))


async def task(settings, service, arguments=None, data=None):
    """Record a task of one call, and return its session."""
    async with open_proxy(settings.load(), "live") as proxy:
        proxy.membership = Membership(task=new_task_id())
        agent = Agent(proxy, service)
        agent.service.results = [data_result(data or {})]
        await agent.call("work", arguments)
        agent.session.end()
    return agent.session.entry


async def read(settings):
    return await task(settings, "crm", data={"card": CARD, "contact": EMAIL})


async def send(settings):
    return await task(settings, "mail", {"body": f"Pay with {CARD}."})


async def audit(settings, *sessions, baseline=None, update=False):
    return await audit_sessions(settings, sessions, baseline_path=baseline, update=update, since=None)


async def prune(settings, session):
    await prune_tape(settings, before=None, max_size=None, sessions=[session.id], force=False, dry_run=False)


def moves(report):
    return [(source.service, source.path, leak.kind, leak.service) for leak in report.leaks for source in leak.sources]


async def kinds_noted(settings):
    async with open_tape(settings.load().location) as tape:
        notes = learned.notes_between(tape, 0, await learned.last_id(tape))
        return {note.source.kind async for page in notes for note in page}


async def test_a_pruned_source_is_kept_until_the_last_session_that_passed_its_value_on(settings, visitor, tmp_path):
    source, first, second = await read(settings), await send(settings), await send(settings)
    await audit(settings, baseline=tmp_path / "known.json", update=True)
    await prune(settings, source)
    assert await kinds_noted(settings) == {"card"}
    assert not (await audit(settings, first.id, baseline=tmp_path / "known.json")).exit_status
    assert "a session that was pruned" in (await visitor.settled("/leaks")).text
    assert "first shown in a session that was pruned" in (await visitor.settled("/flows")).text
    await prune(settings, second)
    for sessions in ([], [first.id]):
        assert moves(await audit(settings, *sessions)) == [("crm", "(pruned)", "card", "mail")]
    await prune(settings, first)
    assert not await kinds_noted(settings)


async def test_a_pruned_session_is_no_source_for_what_was_sent_before_it(settings):
    await send(settings)
    await prune(settings, await read(settings))
    assert (await audit(settings)).verdict == "pass"


async def test_an_import_is_audited_with_the_other_imports(settings, tmp_path):
    other = SettingsSource(str(tmp_path / "other.db"), settings.config)
    for session in (await read(settings), leak := await send(settings)):
        path = tmp_path / f"{session.id}.jsonl"
        await export_session(settings, session.id, path, format_name=None, screenshots=False)
        await import_session(other, path)
    assert moves(await audit(other, leak.id)) == [("crm", "/card", "card", "mail")]


async def test_a_task_shows_a_value_from_another_task_as_exposed(settings, visitor):
    await read(settings)
    await send(settings)
    text = (await visitor.page("/")).text
    assert "card exposed" in text and "From crm/work in another task" in text
    assert "flows[0] would have stopped this call" in text
    assert "would-deny" in (await visitor.page("/calls")).text
