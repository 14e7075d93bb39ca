"""Reading the tape from the command line, and what a user is told when the set-up is wrong."""

import json
import socket

import pytest

from calltape.cli.commands import COMMANDS
from calltape.cli.main import parser_for
from tests.support.ledger import COMMAND
from tests.support.processes import Workspace, eventually

EMAIL, TOKEN = "margit.olsen@hotelmail.org", "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    ws = Workspace(tmp_path_factory.mktemp("recorded"))
    ws.said = ""
    for label in ("first", "second"):
        agent = ws.agent("proxy", "--session", label, "--", *COMMAND, ws.folder / "log", "--token", "plain-secret-123")
        agent.initialize().request("tools/list")
        agent.call("echo", note=f"write to {EMAIL} \x1b[31m", access_token="opaque-value-4711")
        agent.call("shout", text=f"using {TOKEN} and opaque-value-4711 and plain-secret-123\n")
        if label == "second":
            agent.call("book", fail=True, city="Tromsø")
        agent.close()
        ws.said += agent.stderr
    return ws


def test_nothing_planted_is_in_the_tape_or_in_any_output(recorded):
    commands = [
        ["sessions"],
        ["sessions", "--json"],
        ["show", "last", "--messages"],
        ["show", "last", "--json"],
        ["show", "last", "--call", "1"],
    ]
    printed = "".join(recorded.run(*command).stdout for command in commands) + recorded.said
    assert "[private:email:" in printed and "\x1b" not in printed
    everything = printed + recorded.stored_bytes().decode(errors="replace")
    assert [value for value in (EMAIL, TOKEN, "opaque-value-4711", "plain-secret-123") if value in everything] == []
    assert [path.stat().st_mode & 0o077 for path in recorded.folder.glob("tape.db*")] == [0, 0]


def test_sessions_and_calls_are_found_by_name_and_filter(recorded):
    second, first = recorded.json("sessions")
    assert [(one["label"], one["service"], one["calls"]) for one in (second, first)] == [
        ("second", "ledger", 3),
        ("first", "ledger", 2),
    ]
    shown = json.loads(recorded.run("--tape", recorded.tape, "--json", "show", first["id"][:8]).stdout)
    assert shown["session"]["id"] == first["id"]
    assert {"seq", "name", "class", "arguments", "result", "outcome", "duration_ms"} <= set(shown["calls"][0])
    for narrowing in (["--tool", "b*"], ["--outcome", "Error"], ["--text", "tromsø", "--since", "1h"]):
        assert [one["label"] for one in recorded.json("sessions", *narrowing)] == ["second"]
        assert [call["name"] for call in recorded.json("show", "last", *narrowing)["calls"]] == ["book"]
    assert recorded.json("sessions", "--until", "2001-01-01") == []


def test_a_tape_that_does_not_exist_lists_as_empty_and_is_not_made(ws):
    assert ws.json("sessions") == ws.json("approvals") == []
    assert list(ws.folder.iterdir()) == []


def test_tail_follows_a_tape_that_appears_later(ws, ledger):
    tail, agent = ws.start("tail", "--json", "--tool", "book"), ws.agent("proxy", *ledger.target)
    agent.call("book", n=0)
    eventually(lambda: '"ok"' in tail.stdout)
    agent.call("echo")
    agent.call("book", n=1, seconds=0.5)
    eventually(lambda: tail.stdout.count('"outcome":"ok"') > 1)
    assert tail.stop() == 0
    assert [
        (call["arguments"]["n"], call["outcome"])
        for call in map(json.loads, tail.stdout.splitlines())
        if call["duration_ms"] is not None
    ] == [
        (0, "ok"),
        (1, "ok"),
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["proxy", "--config", "bad.yaml", "--", "cat"], "bad.yaml:2: rules[0] has the unknown key 'acton'"),
        (["proxy", "--config", "unset.yaml", "--service", "a"], "NOT_SET_ANYWHERE"),
        (["proxy", "--config", "absent.yaml", "--", "cat"], "absent.yaml does not exist"),
        (["proxy", "--", "no-such-server", "--token", "hunter2-secret"], "'no-such-server': no such command"),
        (["proxy", "--listen", "0", "--", "no-such-server"], "'no-such-server': no such command"),
        (["proxy", "--listen", "BUSY", "--", "cat"], "the port is in use"),
        (["proxy", "--listen", "nowhere", "--", "cat"], "HOST:PORT"),
        (["proxy", "--url", "localhost:1/mcp?token=hunter2-secret"], "http://"),
        (["proxy", "--url", "http://127.0.0.1:1", "--header", "hunter2-secret"], "Name: value"),
        (["proxy", "server", "--token=hunter2-secret"], "goes after --"),
        (["proxy", "--service", "hotel"], "no service 'hotel'"),
        (["proxy"], "Name a service"),
        (["sessions", "--tape", "bad.yaml"], "is not a tape"),
        (["show", "last"], "no live session"),
        (["sesions"], "Did you mean 'sessions'?"),
    ],
)
def test_a_wrong_set_up_is_one_clear_line(ws, arguments, words):
    (ws.folder / "bad.yaml").write_text("rules:\n  - {tool: a, acton: deny}\n" + "#" * 200)
    (ws.folder / "unset.yaml").write_text("services: {a: {command: ['${NOT_SET_ANYWHERE}']}}")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = ws.run(*(word.replace("BUSY", str(busy.getsockname()[1])) for word in arguments), status=2)
    assert words in done.stderr and len(done.stderr.splitlines()) == 1 and done.stdout == ""
    assert "hunter2" not in done.stderr


def test_a_writer_with_another_key_is_refused_before_any_write_goes_out(recorded, ws, ledger):
    ws.env |= {"CALLTAPE_TAPE": str(recorded.tape), "CALLTAPE_KEY": "not-the-key-of-this-tape"}
    agent = ws.agent("proxy", *ledger.target)
    agent.start_call("book")
    assert agent.wait() == 2 and "another key" in agent.stderr
    assert ledger.calls() == [] and len(ws.json("sessions")) == 2


def test_every_command_has_help_with_an_example(ws):
    assert all(f"calltape {name}" in parser_for(name).format_help().partition("example:")[2] for name in COMMANDS)
    assert ws.run("--version").stdout.startswith("calltape 0.")
