import random
import time

import pytest

from calltape_proxy.config.schema import Config, Retention
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import prune as pruning
from calltape_proxy.tape import reader, reports, space, upkeep
from calltape_proxy.tape.prune import Choice, prune, retain
from calltape_proxy.tape.verify import verify
from tests.proxy.tape.helpers import KEY, Talk, record, sql

pytestmark = pytest.mark.anyio


async def ids(tape):
    return [session.id for session in reversed(await reader.list_sessions(tape))]


@pytest.mark.parametrize("stragglers", [0, 600])
async def test_by_age_sparing_open_sessions_and_bodies_in_use(recorder, tape, monkeypatch, stragglers):
    monkeypatch.setattr(pruning, "_LATE_MESSAGES_WITHIN", stragglers)
    old = [await record(recorder), await record(recorder, text="other")]
    still_open = await (await Talk(recorder).call("note")).recording()
    choice = Choice(before=time.time())
    new = await record(recorder)
    planned = await prune(tape, choice, dry_run=True)
    assert len(await ids(tape)) == 4
    done = await prune(tape, choice)
    assert done == planned
    assert (done.sessions, done.open) == ([one.session.id for one in old], [still_open.session.id])
    assert await reader.load(tape, new.session.id) == new
    assert await sql(tape, "SELECT (SELECT count(*) FROM bodies), count(*) FROM messages") == [(1, 6)]
    assert (await verify(tape)).problems == []
    assert [(entry.action, entry.detail["sessions"]) for entry in await upkeep.entries(tape)] == [
        ("prune", done.sessions)
    ]


async def test_by_size_the_oldest_go_and_the_file_shrinks(recorder, tape):
    words = random.Random(1)
    for _ in range(8):
        talk = Talk(recorder)
        for _ in range(5):
            await talk.call("read", data={"text": "".join(words.choices("ghijklmnopqrstuvwxyz   ", k=50_000))})
        await talk.end()
    everything, before = await ids(tape), await space.used(tape)
    assert (await retain(tape, Retention())).sessions == (await retain(tape, Retention(days=1))).sessions == []
    done = await retain(tape, Retention(size_mb=2))
    assert done.sessions + await ids(tape) == everything
    assert 3 <= len(await ids(tape)) <= 4
    assert (await retain(tape, Retention(size_mb=2))).sessions == []
    if path := tape.location.path:
        assert sum(file.stat().st_size for file in path.parent.glob("tape.db*")) <= 2 << 20 < before
    else:
        await space.rewrite(tape)
        assert await space.used(tape) < before * 0.7


async def test_a_proxy_may_go_on_with_a_session_that_was_pruned(recorder, tape):
    talk = await Talk(recorder).call("first")
    await recorder.commit()
    for name in ("second", "third"):
        assert (await prune(tape, Choice(sessions=[talk.id], force=True))).sessions == [talk.id]
        assert (await verify(tape)).problems == []
        assert [call.name for call in (await (await talk.call(name)).recording()).calls] == [name]
        assert (await verify(tape)).problems == []
    await sql(tape, "DELETE FROM messages WHERE n = 5")
    assert (await verify(tape)).problems


async def test_a_session_whose_proxy_died_long_ago_is_not_open(recorder, tape, monkeypatch):
    crashed = await (await Talk(recorder).call("note")).recording()
    monkeypatch.setattr(pruning, "ABANDONED_AFTER", 0)
    assert (await retain(tape, Retention(days=0))).sessions == [crashed.session.id]


async def test_tampering_is_not_pruned_away_unnoticed(recorder, tape):
    edited, removed, _ = [(await record(recorder)).session.id for _ in range(3)]
    await sql(tape, f"UPDATE messages SET at = 0 WHERE session = '{edited}'")
    await sql(tape, f"DELETE FROM sessions WHERE id = '{removed}'")
    assert (await prune(tape, Choice(max_size=0))).altered == await ids(tape) == [edited]
    await prune(tape, Choice(before=time.time(), force=True))
    assert (await upkeep.entries(tape))[-1].detail == {"sessions": [edited], "altered": [edited]}
    assert "a whole session" in (await verify(tape)).problems[-1].detail


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
async def test_old_reports_take_their_screenshots_along_and_nothing_else(tape, tmp_path):
    home = tape.location.attachments
    files = [home / "shots/step.png", home / "shots/notes.txt", home / "mine.png", tmp_path / "else/where.png"]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    redact = Redactor(KEY, Config()).redact
    listed = [*map(str, files), "../else/where.png", "shots/gone.png"]
    old = await reports.save(tape, "run", redact({}), redact({"scenarios": [{"attachments": listed}]}))
    choice = Choice(before=time.time())
    new = await reports.save(tape, "eval", redact({}), redact({}))
    assert (await prune(tape, choice)).attachments == 1
    assert [file.exists() for file in files] == [False, True, True, True]
    assert await reports.find(tape, old) is None
    assert (await reports.find(tape, new)).id == new
    assert (await verify(tape)).problems == []
