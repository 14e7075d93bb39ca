"""What a grant covers, and what an approver is told about identical writes."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import msgspec
import pytest

from calltape_proxy.privacy.key import Key
from calltape_proxy.tape import holds
from tests.app.console.helpers import Console
from tests.support.approving import answer, held
from tests.support.ledger import COMMAND, TOOLS, Ledger
from tests.support.processes import ROOT, eventually, outcome
from tests.support.web import streamable

ASK = {"rules": [{"tool": "book", "action": "ask"}], "approvals": {"timeout": 600}}


def test_each_of_two_identical_holds_names_the_other_and_then_the_one_that_went_out(ws, ledger):
    ws.configure(ASK)
    watcher = ws.start("approvals", "--watch")
    one, two = (ws.agent("proxy", *ledger.target) for _ in range(2))
    one.start_call("book", n=1)
    eventually(lambda: "y: approve" in watcher.stdout)
    two.start_call("book", n=1)
    held(ws, 2)
    one.start_call("book", n=2)
    first, second, _ = held(ws, 3)
    assert [hold["twins"] for hold in ws.json("approvals")] == [[second.id], [first.id], []]
    eventually(lambda: f"An identical call is waiting too: {second.id}" in watcher.stdout)
    answer(ws, first)
    left, other = held(ws, 2)
    assert (left.twins, left.repeats["session"], other.repeats) == ([], first.session, None)
    assert "Same as the call" in ws.run("approvals").stdout


def test_an_approval_command_is_told_of_a_twin(ws, ledger):
    script = "import json, sys; twins = json.load(sys.stdin)['twins']; print(*twins); sys.exit(1 if twins else 7)"
    ws.configure({**ASK, "approvals": {"command": [sys.executable, "-c", script]}})
    agent = ws.agent("proxy", *ledger.target)
    agent.start_call("book")
    [first] = held(ws)
    assert first.id in agent.call("book")["content"][0]["text"]


def test_the_approver_of_a_twin_hears_that_it_is_held_again(ws, ledger):
    ws.configure({**ASK, "tools": {"book": {"duplicates": "ask"}}})
    agent = ws.agent("proxy", *ledger.target)
    calls = [agent.start_call("book") for _ in range(2)]
    first, second = held(ws, 2)
    answer(ws, first)
    with pytest.raises(holds.NotSent, match="held again"):
        answer(ws, second)
    answer(ws, held(ws)[0], "deny")
    assert sorted(outcome(agent.reply(call)["result"]) for call in calls) == ["denied", "ok"]


def test_always_on_two_cards_makes_one_grant_which_one_revocation_ends(ws, ledger):
    ws.configure(ASK)
    agent = ws.agent("proxy", *ledger.target)
    calls = [agent.start_call("book", n=n) for n in range(3)]
    scopes = ("always", "always", "session")
    named = {answer(ws, hold, scope=scope).grant.id for hold, scope in zip(held(ws, 3), scopes, strict=True)}
    assert [outcome(agent.reply(call)["result"]) for call in calls] == ["ok"] * 3
    [grant] = ws.json("grants")
    assert named == {grant["id"]}
    ws.run("grants", "--revoke", grant["id"])
    agent.start_call("book", n=3)
    assert held(ws)[0].arguments == {"n": 3}


def test_a_grant_does_not_cover_a_repeat_even_of_a_call_that_races_it(ws, ledger):
    ws.configure(ASK)
    agent = ws.agent("proxy", *ledger.target)
    call = agent.start_call("book", n=1)
    answer(ws, held(ws)[0], scope="always")
    agent.reply(call)
    repeat = agent.start_call("book", n=1)
    [hold] = held(ws)
    assert hold.repeats["outcome"] == "ok" and ledger.calls() == [{"n": 1}]
    answer(ws, hold)
    assert outcome(agent.reply(repeat)["result"]) == "ok"
    racing = [agent.start_call("book", n=2) for _ in range(2)]
    answer(ws, held(ws)[0], "deny")
    assert sorted(outcome(agent.reply(call)["result"]) for call in racing) == ["denied", "ok"]
    assert ledger.calls() == [{"n": 1}, {"n": 1}, {"n": 2}]


@pytest.fixture(params=["scripts", "ports"])
def namesakes(request, ws, web):
    """Two services with one default name and different tools: each one's ledger, and the arguments that reach it."""
    found = []
    for name, tools in (("a", TOOLS), ("b", TOOLS[1:])):
        (folder := ws.folder / name).mkdir()
        ledger = Ledger(folder / "ledger.log")
        ledger.tools = tools
        if request.param == "ports":
            found.append((ledger, ["--url", web(streamable(ledger)).url]))
            continue
        (folder / "server.py").write_text(
            f"import os, runpy, sys\nos.environ['LEDGER_TOOLS'] = {json.dumps(tools)!r}\n"
            f"sys.argv.append({str(ledger.path)!r})\nrunpy.run_path({COMMAND[-1]!r}, run_name='__main__')\n"
        )
        found.append((ledger, ["--", sys.executable, folder / "server.py"]))
    return found


def test_a_grant_stays_with_one_of_two_services_that_share_a_name(ws, namesakes):
    ws.configure(ASK)
    (ledger_a, target_a), (ledger_b, target_b) = namesakes
    first, again, other = (ws.agent("proxy", *target).initialize() for target in (target_a, target_a, target_b))
    call = first.start_call("book", n=1)
    [granted] = held(ws)
    answer(ws, granted, scope="always")
    first.reply(call)
    assert outcome(again.call("book", n=2)) == "ok"
    other.start_call("book", n=1)
    [hold] = held(ws)
    assert hold.service == granted.service and hold.identity != granted.identity and hold.repeats is None
    assert (len(ledger_a.calls()), ledger_b.calls()) == (2, [])
    assert granted.identity in ws.run("grants").stdout
    ws.run("export", granted.session, "-o", "shared.jsonl")
    assert '"identity":' not in (ws.folder / "shared.jsonl").read_text()
    ws.run("verify")
    with closing(sqlite3.connect(ws.tape, timeout=30)) as tape, tape:
        tape.execute("UPDATE grants SET identity = NULL")
    assert ws.json("grants") == []


def test_the_tools_page_keeps_two_services_that_share_a_name_apart(ws, namesakes):
    for _, target in (*namesakes, namesakes[0]):
        agent = ws.agent("proxy", *target).initialize()
        listing = agent.request("tools/list")["result"]
        while "nextCursor" in listing:
            listing = agent.request("tools/list", {"cursor": listing["nextCursor"]})["result"]
        agent.close()
    identities = {session["identity"] for session in ws.json("sessions")}
    text = Console(ws).page("/tools").text
    assert len(identities) == 2 and all(identity in text for identity in identities)
    assert "Changes to definitions None." in text and (text.count("/echo"), text.count("/book")) == (1, 2)


def test_grants_on_a_version_1_tape_still_cover_their_name_and_are_revoked_together(ws, ledger):
    shutil.copy(ROOT / "tests/fixtures/v1/tape.db", ws.tape)
    ws.env["CALLTAPE_KEY"] = "the-key-of-the-fixtures"
    with closing(sqlite3.connect(ws.tape)) as tape, tape:
        for id_ in ("0000aaaa", "0000bbbb"):
            row = (id_, "ledger", "book", None, "ana", 1.0)
            seal = Key(ws.env["CALLTAPE_KEY"]).digest("grant", msgspec.msgpack.encode(row))
            tape.execute("INSERT INTO grants VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, seal))
    ws.configure(ASK)
    unnamed = ws.agent("proxy", "--", *COMMAND, ledger.path)
    assert outcome(unnamed.call("book", n=1)) == "ok"
    ws.run("verify")
    ws.run("grants", "--revoke", "0000aaaa")
    assert ws.json("grants") == []
