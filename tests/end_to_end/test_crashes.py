"""The proxy is killed, the tape is locked or full, and many proxies start at once."""

import json
import random
import sqlite3
import sys
import time

import pytest

from tests.bench.crashes import kill_under_load
from tests.support.processes import CALLTAPE, Agent, eventually, outcome


def test_after_a_kill_every_write_that_the_service_got_is_on_the_tape(ws):
    """`make bench ARGS=crashes` does this 200 times."""
    counts = kill_under_load(ws, kills=8, chance=random.Random(1))
    assert counts["writes in the ledger"] > 0 and counts["left uncertain"] > 0
    assert counts["missing from the tape"] == 0


def test_sigterm_leaves_everything_on_the_tape(ws, ledger):
    agent = ws.agent("proxy", *ledger.target)
    agent.request("tools/list")
    for id_ in [agent.start_call("echo", n=n) for n in range(300)]:
        agent.reply(id_)
    agent.start_call("book", seconds=600)
    eventually(ledger.calls)
    assert agent.stop() == 0
    recording = ws.recording()
    assert [call.outcome for call in recording.calls] == ["ok"] * 300 + ["uncertain"] and recording.session.ended


def test_a_proxy_stopped_at_once_still_records(ws, ledger):
    agent = ws.agent("proxy", *ledger.target)
    agent.request("tools/list")
    agent.call("echo")
    assert agent.stop() == 0
    assert [call.outcome for call in ws.recording().calls] == ["ok"]


def test_twelve_proxies_start_together_on_a_new_tape(ws, ledger):
    agents = [ws.agent("proxy", *ledger.target) for _ in range(12)]
    calls = [agent.start_call("book", n=n) for n, agent in enumerate(agents)]
    assert [outcome(agent.reply(call)["result"]) for agent, call in zip(agents, calls, strict=True)] == ["ok"] * 12
    assert [agent.close() for agent in agents] == [0] * 12
    assert [session["calls"] for session in ws.json("sessions")] == [1] * 12
    ws.run("verify")


def test_while_another_process_holds_the_lock_reads_flow_and_nothing_is_lost(ws, ledger):
    agent = ws.agent("proxy", *ledger.target)
    agent.request("tools/list")
    agent.call("book", n=0)
    other = sqlite3.connect(ws.tape, isolation_level=None, timeout=30)
    other.execute("BEGIN IMMEDIATE")
    release = time.monotonic() + 10
    late = ws.agent("proxy", *ledger.target)
    writes = [(one, one.start_call("book", n=n)) for n, one in enumerate((agent, late), 1)]
    assert agent.request("ping")["result"] == {} and outcome(agent.call("echo")) == "ok"
    time.sleep(max(0, release - time.monotonic()))
    assert len(ledger.calls()) == 1
    other.close()
    assert [outcome(one.reply(id_)["result"]) for one, id_ in writes] == ["ok", "ok"]
    assert (agent.close(), late.close()) == (0, 0)
    assert sorted(session["calls"] for session in ws.json("sessions")) == [1, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="the file size limit is set with prlimit")
def test_on_a_full_disk_reads_go_on_with_a_recorded_gap_and_writes_are_refused(ws, ledger):
    import resource

    agent = ws.spawn([*CALLTAPE, "proxy", *ledger.target], Agent)
    agent.request("tools/list")
    agent.call("book", n=1)
    resource.prlimit(agent.popen.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    assert outcome(agent.call("echo", lost=True)) == "ok"
    refused = agent.call("book", n=2)
    assert outcome(refused) == "denied" and "free space" in refused["content"][0]["text"]
    assert outcome(agent.call("echo", lost=True)) == "ok"
    eventually(lambda: "reads go on unrecorded" in agent.stderr)
    resource.prlimit(agent.popen.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert outcome(agent.call("book", n=2)) == "ok"
    assert agent.close() == 0
    assert ledger.calls() == [{"n": 1}, {"n": 2}]
    assert "could not be recorded" in json.dumps([m.body for m in ws.recording().messages if m.kind == "gap"])
    assert "could not be recorded" in ws.run("show", "last").stdout
    ws.run("verify")
