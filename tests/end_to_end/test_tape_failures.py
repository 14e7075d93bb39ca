"""The tape is deleted, replaced, locked or frozen under a running proxy."""

import asyncio
import contextlib
import shutil
import sqlite3
import sys

import pytest

from calltape_proxy.config.schema import Config, ToolConfig
from calltape_proxy.privacy.key import load_key
from calltape_proxy.tape import recorder as recording
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.tape.verify import verify
from tests.proxy.tape.helpers import KEY, Talk, record
from tests.support import postgres
from tests.support.processes import eventually, outcome
from tests.support.web import fetch

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let an open file be replaced")


def health(url):
    return fetch(url + "/.calltape/health").status


def other_tape(ws):
    """Another tape with the same key, which holds one session of 20 calls."""

    async def make():
        recorder = Recorder(Location.of(ws.folder / "other.db"), load_key(ws.tape))
        await record(recorder, calls=20)
        await recorder.close()

    asyncio.run(make())
    return ws.folder / "other.db"


def remove(ws, pattern):
    for path in ws.folder.glob(pattern):
        path.unlink()


def restore(ws, other):
    remove(ws, "tape.db-*")
    shutil.copyfile(other, ws.tape)


# Each way to lose a tape, and the numbers of calls in the sessions that are then at its path.
LOSSES = {
    "deleted": (lambda ws, other: ws.tape.unlink(), []),
    "deleted with its key": (lambda ws, other: remove(ws, "tape.db*"), []),
    "log deleted": (lambda ws, other: remove(ws, "tape.db-wal"), [1]),
    "renamed over": (lambda ws, other: other.replace(ws.tape), [20]),
    "copied over": (lambda ws, other: shutil.copyfile(other, ws.tape), [20]),
    "restored": (restore, [20]),
    "emptied": (lambda ws, other: ws.tape.write_bytes(b""), []),
}


@posix_only
@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_tape_stops_the_next_write_and_what_took_its_place_is_unharmed(ws, ledger, loss):
    lose, calls_left = LOSSES[loss]
    other = other_tape(ws)
    agent = ws.agent("proxy", *ledger.target)
    agent.request("tools/list")
    agent.call("book", n=1)
    lose(ws, other)
    refused = agent.call("book", n=2)
    assert outcome(refused) == "denied" and "deleted or replaced" in refused["content"][0]["text"]
    assert outcome(agent.call("echo")) == "ok"
    assert agent.close() == 0 and "Restart calltape" in agent.stderr and "could not be recorded" in agent.stderr
    assert ledger.calls() == [{"n": 1}]
    found = ws.on_tape(verify)
    assert (found.problems, found.sessions, found.calls) == ([], len(calls_left), sum(calls_left))


@posix_only
def test_an_older_copy_of_the_tape_is_noticed_though_a_prune_and_a_scrub_are_not(ws, ledger):
    shutil.copyfile(backup := other_tape(ws), ws.tape)
    agent = ws.agent("proxy", *ledger.target)
    agent.call("book", n=1)
    ws.run("prune", "--older-than", "0s", "--force")
    ws.run("scrub")
    assert outcome(agent.call("book", n=2)) == "ok"
    shutil.copyfile(backup, ws.tape)
    assert "deleted or replaced" in agent.call("book", n=3)["content"][0]["text"]
    assert agent.close() == 0 and len(ledger.calls()) == 2
    assert ws.json("verify")["calls"] == 20


@posix_only
def test_an_idle_proxy_notices_that_its_tape_was_moved_and_leaves_it_whole(ws, ledger, web):
    service = web(lambda request: request.answer({}))
    proxy, url = ws.listen("proxy", "--api", service.url)
    assert (fetch(url + "/orders", {"n": 1}).status, health(url)) == (200, 200)
    ws.tape.rename(ws.folder / "moved.db")
    eventually(lambda: "deleted or replaced" in proxy.stderr)
    assert health(url) == 503
    successor = ws.agent("proxy", *ledger.target)
    assert outcome(successor.call("book")) == "ok"
    assert proxy.stop() == 0
    assert outcome(successor.call("book")) == "ok" and successor.close() == 0
    assert ws.json("verify")["calls"] == 2
    shutil.copy(ws.folder / "tape.db.key", ws.folder / "moved.db.key")
    assert ws.json("verify", "--tape", "moved.db")["calls"] == 1


def test_a_database_that_was_emptied_stops_the_next_write(ws, ledger):
    address = postgres.server().database()
    ws.env |= {"CALLTAPE_TAPE": address, "CALLTAPE_KEY": "one key for the whole team"}
    agent = ws.agent("proxy", *ledger.target)
    agent.call("book", n=1)
    postgres.server().sql(address, "TRUNCATE sessions, messages, call_records, facts")
    assert "deleted or replaced" in agent.call("book", n=2)["content"][0]["text"]
    assert agent.close() == 0 and ledger.calls() == [{"n": 1}]
    ws.run("verify", status=3)


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@posix_only
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_with_a_stuck_tape_health_fails_reads_go_on_with_a_gap_and_sigterm_works(ws, web, database):
    stuck, complaint = locked(ws.tape), "is locked"
    if database == "postgresql":
        ws.env |= {"CALLTAPE_TAPE": postgres.server().database(), "CALLTAPE_KEY": "one key for the whole team"}
        stuck, complaint = postgres.server().frozen(), "does not answer"
    page = b"word " * 200_000
    service = web(lambda request: request.answer(page, headers={"content-type": "text/plain"}))
    (proxy, url), (stopped, stopped_url), (idle, _) = (ws.listen("proxy", "--api", service.url) for _ in range(3))
    with stuck:
        assert health(url) == 503
        assert fetch(stopped_url + "/page").read() == page
        assert (stopped.stop(), idle.stop()) == (0, 0) and "2 messages could not be recorded" in stopped.stderr
        for _ in range(recording.BACKLOG // len(page) + 3):
            assert fetch(url + "/page").read() == page
        eventually(lambda: complaint in proxy.stderr)
        if database == "postgresql":
            refused = fetch(url + "/orders", {"n": 1})
            assert refused.status == 403 and complaint.encode() in refused.read()
            assert complaint in ws.run("sessions", status=2).stderr
    eventually(lambda: health(url) == 200)
    assert fetch(url + "/orders", {"n": 2}).read() == page
    assert proxy.stop() == 0 and "being written again" in proxy.stderr
    assert [seen[0] for seen in service.seen].count("POST") == 1
    assert "gap" in [message.kind for message in ws.recording().messages]
    ws.run("verify")


@pytest.mark.anyio
async def test_under_a_lock_a_write_times_out_and_the_queue_stays_within_its_bytes(tmp_path, monkeypatch):
    for name, value in (("BACKLOG", 1 << 20), ("STALLED_AFTER", 0.1), ("LOCK_TIMEOUT", 0.2)):
        monkeypatch.setattr(recording, name, value)
    recorder = Recorder(Location.of(tmp_path / "tape.db"), KEY)
    talk = Talk(recorder, config=Config(tools={"look": ToolConfig(tool_class="read")}))
    await talk.call("send", {"n": 1})
    with locked(tmp_path / "tape.db"):
        await talk.call("send", {"n": 2})
        for _ in range(20):
            await talk.call("look", data={"text": "word " * 20_000})
            assert recorder._backlog < recording.BACKLOG + 300_000
    await talk.call("send", {"n": 3})
    recorded = await talk.end()
    assert [call.arguments for call in recorded.calls if call.name == "send" and call.sent] == [{"n": 1}, {"n": 3}]
    assert "gap" in [message.kind for message in recorded.messages]
    assert (await verify(await recorder.tape())).problems == []
    await recorder.close()
