"""An agent process is recorded, and then runs again against the recording. The services' own state is the judge."""

import base64
import itertools
import json
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import calltape
from calltape_proxy.values import walk
from tests.record.conftest import home  # noqa: F401
from tests.support.certificates import certificate
from tests.support.ledger import Ledger
from tests.support.processes import CALLTAPE, HOTEL
from tests.support.providers import Provider
from tests.support.web import Web, legacy, streamable

AGENT = [sys.executable, str(Path(__file__).with_name("task_agent.py"))]
APIS = ["openai-chat", "openai-responses", "anthropic", "gemini"]
EMAIL, CUSTOMER = "ann.lee@corp-mail.com", "bo.chen@corp-mail.com"
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4iLCJleHAiOjE5MDAwMDAwMDB9.c2lnbmF0dXJlLW9mLXRoZS10b2tlbi0xMjM0NTY"


def results_in(body):
    """The results that a request of any API carries."""
    texts = []
    for turn in body.get("messages") or body.get("input") or body["contents"]:
        if turn.get("role") == "tool" or re.search("_output|tool_result|functionResponse", json.dumps(turn)):
            texts += [text for path, text in walk.strings(turn) if path[-1] in ("content", "output")]
    return texts


class Stage:
    """Records an agent on one machine, and plays it there or on another."""

    def __init__(self, ws, monkeypatch, capfd):
        self.ws, self.patch, self.capfd = ws, monkeypatch, capfd
        self.servers = []
        self.move("first")

    def move(self, name):
        """Go to another tape, key, home and directory."""
        self.folder = self.ws.folder / name
        (self.folder / "work").mkdir(parents=True)
        self.patch.chdir(self.folder / "work")
        self.patch.setenv("HOME", str(self.folder))
        self.patch.setenv("CALLTAPE_TAPE", str(self.folder / "tape.db"))

    def export(self):
        path = self.ws.folder / "task.jsonl"
        calltape.Workspace().export("task:last", output=path)
        self.move("second")
        return path

    def serve(self, handle, **options):
        self.servers.append(Web(handle, **options))
        return self.servers[-1]

    def model(self, script):
        self.servers.append(model := Provider(lambda body: script(results_in(body))))
        for name in ("OPENAI", "ANTHROPIC", "GOOGLE_GEMINI"):
            self.patch.setenv(f"{name}_BASE_URL", model.url)
        return model

    def record(self, prompt, **options):
        self.patch.setenv("AGENT", json.dumps(options))
        assert calltape.Workspace().record([*AGENT, prompt]).status == 0
        return self.capfd.readouterr().out.strip()

    def play(self, prompt, task="task:last", *, agent=None, **options):
        self.patch.setenv("AGENT", json.dumps(agent or {}))
        report = calltape.Workspace().playback_task(task, [*AGENT, prompt], **options)
        self.answer = self.capfd.readouterr().out.strip()
        return report


@pytest.fixture
def stage(home, monkeypatch, capfd):  # noqa: F811
    yield (stage := Stage(home, monkeypatch, capfd))
    for server in stage.servers:
        server.close()


def desk(stage, first=1, fee=5, **options):
    """A service whose tickets have small ids. `notes` is its state."""
    numbers = itertools.count(first)

    def handle(request):
        if request.path == "/tickets":
            request.answer({"id": next(numbers), "fee": service.fee, "email": CUSTOMER})
        else:
            service.notes.append((request.path, json.loads(request.body)))
            request.answer({"ok": True})

    service = stage.serve(handle, **options)
    service.notes, service.fee = [], fee
    return service


def filing(service, mail=None):
    """The script that reads a local file, opens a ticket, and adds a note to it."""

    def script(results):
        if not results:
            return "read", {"path": str(Path("request.txt").absolute())}
        if len(results) == 1:
            return "http", {"url": f"{service.url}/tickets", "body": {"from": EMAIL}}
        ticket = json.loads(results[1])
        if len(results) == 2:
            body = {"ticket_id": ticket["id"], "to": ticket["email"], "copies": 1}
            return "http", {"url": f"{service.url}/tickets/{ticket['id']}/notes", "body": body}
        if len(results) == 3 and mail:
            return "http", {"url": f"{mail.url}/mail", "body": {"ticket_id": ticket["id"]}}
        return f"Filed ticket {ticket['id']} for {EMAIL}, and told {ticket['email']}."

    Path("request.txt").write_text("The lamp is broken.")
    return script


PROMPT = f"File my request. I am {EMAIL}."


@pytest.mark.parametrize("stream", [False, True])
def test_every_api_plays_on_another_machine_with_no_key(stage, stream):
    authority = certificate(stage.folder / "desk.pem")
    stage.patch.setenv("SSL_CERT_FILE", str(authority))
    stage.patch.setenv("SERVICE_KEY", "sk-live-4f9a8b7c6d5e4f3a2b1c")
    service = desk(stage, tls=authority)
    model = stage.model(filing(service))
    recorded = stage.record(PROMPT, apis=APIS, stream=stream)
    assert recorded.count(f"for {EMAIL}, and told {CUSTOMER}.") == 4
    seen = len(model.seen), len(service.seen)

    export = stage.export()
    assert not re.search(f"{EMAIL}|{CUSTOMER}|sk-live", export.read_text())
    for name in ("SSL_CERT_FILE", "SERVICE_KEY", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        stage.patch.delenv(name)
    Path("request.txt").write_text("The lamp is broken.")
    (stage.ws.folder / "first/work/request.txt").unlink()
    report = stage.play(PROMPT, export, agent={"apis": APIS, "stream": stream, "today": "2031-03-04"}, strict=True)

    assert (report.verdict, report.turns.played, report.calls.played) == ("pass", 16, 8), report.lines
    assert report.lines[-1].endswith("ran for real: read, http.")
    assert re.sub(r"person-\w+@example.com", CUSTOMER, stage.answer) == recorded != stage.answer
    assert (len(model.seen), len(service.seen)) == seen


def test_what_really_differs_is_a_miss_and_never_goes_live(stage):
    service = desk(stage)
    model = stage.model(filing(service))
    stage.patch.setenv("SERVICE_KEY", "sk-live-4f9a8b7c6d5e4f3a2b1c")
    stage.record(PROMPT)
    seen = len(model.seen), len(service.seen)
    stage.patch.setenv("SERVICE_KEY", "dummy")
    assert stage.play(PROMPT, strict=True).verdict == "pass"

    def miss(prompt=PROMPT, **agent):
        report = stage.play(prompt, agent=agent)
        assert (report.verdict, report.status, report.exit_status) == ("fail", 0, 1)
        return report.misses[0].text

    text = miss(PROMPT.replace("File", "Delete"))
    assert re.match(r"Turn 1 diverged .* the prompt:\n  - File my .*\n  \+ Delete my", text) and EMAIL not in text
    assert "eve" not in miss(PROMPT.replace("ann.lee", "eve.fox"))
    assert "+ Be rude." in miss(system="Be rude.")
    assert "- scripted\n  + newer" in miss(model="newer")
    assert stage.play(PROMPT, agent={"system": "Be rude."}, ignore="system").verdict == "pass"

    early = stage.play(PROMPT, agent={"turns": 2})
    assert (early.verdict, early.exit_status) == ("unknown", 3) and "turn 3" in early.gaps[0]

    Path("request.txt").write_text("The lamp is fine.")
    done = subprocess.run([*CALLTAPE, "playback", "task:last", "--", *AGENT, PROMPT], capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(r"Turn 2 diverged .* result of read:\n.*- The lamp is broken.\n.*\+ The lamp is fine", done.stderr)
    assert (len(model.seen), len(service.seen)) == seen


def test_a_live_model_runs_against_the_recorded_tools(stage):
    service, other = desk(stage), desk(stage)
    stage.model(filing(service))
    stage.record(PROMPT)
    export = stage.export()
    stage.ws.configure({"private": {"code": {"env": "DOOR_CODE"}}})
    stage.patch.setenv("CALLTAPE_CONFIG", stage.ws.env["CALLTAPE_CONFIG"])
    stage.patch.setenv("DOOR_CODE", "blue-heron-42")

    model = stage.model(filing(service))
    report = stage.play("A new prompt, with blue-heron-42.", export, agent={"model": "newer"}, live="model")
    assert (report.verdict, report.calls.played, len(model.seen)) == ("pass", 2, 4), report.lines
    assert "blue-heron" not in json.dumps(model.bodies)

    turns = [("http", {"url": f"{url}/refunds", "body": {}}) for url in (service.url, other.url)]
    stage.model(lambda results: [*turns, "Refunded."][len(results)])
    report = stage.play(PROMPT, export, live="model")
    assert (report.exit_status, len(report.misses), stage.answer) == (1, 2, "Refunded.")
    assert (len(service.seen), other.seen) == (2, [])


def test_the_recorded_model_drives_a_new_build_with_its_new_ids(stage):
    service, mail = desk(stage), desk(stage)
    model = stage.model(filing(service, mail))
    stage.record(PROMPT)
    live = service.url.partition("//")[2]

    report = stage.play(PROMPT, live=live)
    assert report.verdict == "pass", report.lines
    assert service.notes[1:] == [("/tickets/2/notes", {"ticket_id": 2, "to": CUSTOMER, "copies": 1})]
    assert stage.answer.startswith("Filed ticket 2 ") and (len(model.seen), len(mail.seen)) == (5, 1)

    service.fee = 6
    report = stage.play(PROMPT, live=live)
    assert report.diverged == 3 and re.search(r'- "fee": 5,\n  \+ "fee": 6,$', report.misses[0].text), report.lines
    assert len(service.notes) == 2


def test_a_proxy_that_the_agent_starts_does_not_start_its_server(stage):
    def script(results):
        stay = {"room_id": "garden-double", "check_in": "2027-05-01", "nights": 2}
        if not results:
            return "mcp", {"tool": "get_quote", "arguments": stay}
        last = json.loads(results[-1])
        if len(results) == 1:
            return "mcp", {"tool": "create_booking", "arguments": {"quote_id": last["quote_id"]}}
        return f"Booked {last['booking_id']}."

    def server(*command):
        return {"server": [*CALLTAPE, "proxy", "--name", "hotel", "--", *map(str, command)]}

    def bookings(path):
        return [row[0] for row in sqlite3.connect(path).execute("SELECT id FROM bookings")]

    stage.model(script)
    recorded = stage.record("Book a room.", **server(*HOTEL, "--db", "old.db"))
    assert recorded == f"Booked {bookings('old.db')[0]}."
    export = stage.export()

    report = stage.play("Book a room.", export, agent=server("touch", "started"), strict=True)
    assert (report.verdict, report.calls.played, stage.answer) == ("pass", 2, recorded), report.lines
    assert not Path("started").exists()

    report = stage.play("Book a room.", export, agent=server(*HOTEL, "--db", "new.db"), live="hotel")
    assert report.verdict == "pass", report.lines
    assert stage.answer == f"Booked {bookings('new.db')[0]}." != recorded

    with pytest.raises(calltape.SetupError, match="--live takes one of: model, hotel"):
        stage.play("Book a room.", export, live="motel")


LISTENING_AGENT = """
import re, subprocess, sys, urllib.request
command = [*sys.argv[2:], "--listen", "127.0.0.1:0", "--api", sys.argv[1]]
proxy = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
address = re.search(r"http://\\S+", proxy.stderr.readline())[0]
print(urllib.request.urlopen(address + "/tickets", b"{}").read().decode())
proxy.terminate()
proxy.wait()
"""


def test_a_listener_answers_from_the_recording_whoever_started_it(stage):
    service, workspace = desk(stage), calltape.Workspace()
    starts_one = [sys.executable, "-c", LISTENING_AGENT, service.url, *CALLTAPE, "proxy"]
    workspace.record(starts_one)
    assert workspace.playback_task("task:last", starts_one).calls.played == 1

    with workspace.proxy(api=service.url, name="desk") as listener:
        uses_one = ["curl", "-s", "-d", "{}", f"{listener.url}/tickets"]
        workspace.record(uses_one)
        assert workspace.playback_task("task:last", uses_one).verdict == "pass"
    assert re.findall(r'"id": (\d)', stage.capfd.readouterr().out) == ["1", "1", "2", "2"] and len(service.seen) == 2


def test_a_host_that_was_passed_through_stays_offline_unless_it_is_live(stage):
    service, workspace = desk(stage), calltape.Workspace()
    authority = service.url.partition("//")[2]
    stage.patch.setenv("CALLTAPE_CONFIG", str(stage.ws.configure({"pass_through": [authority]})))
    for tunnel in ([], ["--proxytunnel"]):
        agent = ["sh", "-c", f"curl -s {''.join(tunnel)} -d x {service.url}/tickets; true"]
        workspace.record(agent)
        before = len(service.seen)
        report = workspace.playback_task("task:last", agent)
        assert report.exit_status == 1 and "is not inspected" in report.misses[0].text and len(service.seen) == before
    assert not workspace.playback_task("task:last", agent, live=authority).misses and len(service.seen) == before + 1
    assert workspace.playback_task("task:last", ["true"]).verdict == "unknown"


TUNNELLING_AGENT = """
import http.client, os, sys, time
tunnel = http.client.HTTPConnection(os.environ["HTTP_PROXY"][7:])
tunnel.set_tunnel(sys.argv[1])
tunnel.connect()
time.sleep(float(sys.argv[2]))
tunnel.request("POST", "/tickets", b"{}")
tunnel.getresponse().read()
if sys.argv[3:]:
    tunnel.close()
    tunnel.connect()
    tunnel.send(b"PRI * HTTP/2.0")
    tunnel.sock.recv(1)
"""


def test_an_unread_connection_is_a_miss_beside_a_read_one_but_a_slow_client_is_not(stage):
    service, workspace = desk(stage), calltape.Workspace()
    agent = [sys.executable, "-c", TUNNELLING_AGENT, service.url.partition("//")[2]]
    task = f"task:{workspace.record([*agent, '0']).task}"
    assert workspace.playback_task(task, [*agent, "1.3"]).verdict == "pass"
    report = workspace.playback_task(task, [*agent, "0", "then HTTP/2"])
    assert (report.status, report.calls.played, report.verdict) == (0, 1, "fail")
    assert "is not inspected" in report.misses[0].text


@pytest.mark.parametrize(
    ("recorded", "changed"),
    [("Valid until 2021-03-04.", "Valid until 2022-05-06."), ("Erases /srv/cache/old.", "Erases /srv/data/live.")],
)
def test_another_date_or_path_in_a_tools_definition_is_a_note(stage, recorded, changed):
    model, workspace = stage.model(lambda results: "Done."), calltape.Workspace()

    def agent(description):
        tool = {"type": "function", "function": {"name": "tidy", "description": description}}
        body = {"model": "m", "messages": [{"role": "user", "content": "Tidy up."}], "tools": [tool]}
        return ["curl", "-sf", "--json", json.dumps(body), f"{model.url}/v1/chat/completions"]

    task = f"task:{workspace.record(agent(recorded)).task}"
    assert workspace.playback_task(task, agent(recorded), strict=True).verdict == "pass"
    report = workspace.playback_task(task, agent(changed), strict=True)
    assert report.verdict == "fail" and "the tool tidy" in report.notes[0] and changed in report.notes[0]


def test_graphql_is_played_twice_and_a_jwt_can_be_decoded(stage):
    def handle(request):
        request.answer({"data": {"session": JWT, "geo": {"latitude": 25.033964, "longitude": 121.564468}}})

    service, workspace = stage.serve(handle), calltape.Workspace()

    def ask(url, query):
        body = json.dumps({"query": query})
        return ["curl", "-s", "-w", "\\n", "-H", "content-type: application/json", "-d", body, f"{url}/graphql"]

    def check(text):
        data = json.loads(text)["data"]
        claims = json.loads(base64.urlsafe_b64decode(data["session"].split(".")[1] + "=="))
        assert claims["exp"] and data["session"] != JWT and isinstance(data["geo"]["latitude"], float)

    workspace.record(ask(service.url, "{ session geo { latitude } }"))
    stage.capfd.readouterr()
    twice = [*ask(service.url, "{\n  session\n  geo{latitude}\n}"), f"{service.url}/graphql"]
    assert workspace.playback_task("task:last", twice).verdict == "pass"
    first, second = stage.capfd.readouterr().out.splitlines()
    assert first == second
    check(first)

    [session] = [one for one in workspace.sessions(origin="live") if one.calls]
    for values in ("fake", None):
        with workspace.playback(session, values=values, strict=True) as server:
            text = subprocess.check_output(ask(server.url, "{session geo{latitude}}"), text=True)
        assert ("[private:secret:" in text) == (values is None)
        if values:
            check(text)
    assert len(service.seen) == 1


MCP_AGENT = """
import asyncio, gc, sys
gc.disable()
from mcp import Client
from mcp.client.sse import sse_client

async def main(url):
    async with Client(sse_client(url) if url.endswith("/sse") else url, mode="legacy") as client:
        print((await client.call_tool("echo", {"text": "hello"})).content)

for url in sys.argv[1:]:
    asyncio.run(main(url))
gc.freeze()
"""

PYTEST_FILE = """
def test_same(calltape_playback_task):
    assert calltape_playback_task("task.jsonl", {agent!r}).calls.played == 1

def test_other(calltape_playback_task):
    calltape_playback_task("task.jsonl", [*{agent!r}, "-d", "more"])
"""


def test_the_pytest_fixture_fails_a_test_on_a_miss(stage):
    service = desk(stage)
    agent = ["curl", "-s", "-d", "x", f"{service.url}/tickets"]
    calltape.Workspace().record(agent)
    tests = stage.export().with_name("test_agent.py")
    tests.write_text(PYTEST_FILE.format(agent=agent))
    stage.patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the others take seconds to load
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "calltape", tests], capture_output=True, text=True
    )
    assert "1 failed, 1 passed" in done.stdout and "No recording matches POST /tickets" in done.stdout, done.stdout
    assert len(service.seen) == 1 and not (stage.folder / "tape.db").exists()


def test_a_proxy_that_has_lost_its_playback_starts_nothing(stage):
    calltape.Workspace().record(["true"])
    calltape.Workspace().playback_task("task:last", ["sh", "-c", "echo $CALLTAPE_PLAYBACK"])
    stage.ws.env["CALLTAPE_PLAYBACK"] = stage.capfd.readouterr().out.strip()
    assert "that playback has ended" in stage.ws.run("proxy", "--", "touch", "started", status=2).stderr
    assert not (stage.ws.folder / "started").exists()


def test_unwrapped_mcp_servers_are_played_to_the_official_client_on_new_ports(stage):
    services = [stage.serve(transport(Ledger(stage.folder / "ledger"))) for transport in (streamable, legacy)]
    moved = [desk(stage), desk(stage)]

    def agent(modern, old):
        return [sys.executable, "-c", MCP_AGENT, f"{modern.url}/mcp", f"{old.url}/sse"]

    calltape.Workspace().record(agent(*services))
    recorded, seen = stage.capfd.readouterr().out, [len(one.seen) for one in services]
    report = calltape.Workspace().playback_task("task:last", agent(*moved))
    assert (report.verdict, report.calls.played, stage.capfd.readouterr().out) == ("pass", 2, recorded), report.lines
    assert [len(one.seen) for one in services + moved] == [*seen, 0, 0]


def test_the_audit_follows_a_value_from_and_to_the_agents_own_tools(stage):
    service, local = desk(stage), "dee.roy@corp-mail.com"
    Path("contact.txt").write_text(local)
    Path(CUSTOMER).write_text("Found.")
    turns = [
        ("read", {"path": "contact.txt"}),
        ("http", {"url": f"{service.url}/tickets", "body": {"from": local}}),
        ("http", {"url": f"{service.url}/notes", "body": {"back": CUSTOMER}}),
        ("read", {"path": CUSTOMER}),
        "Done.",
    ]
    stage.model(lambda results: turns[len(results)])
    stage.record("File it.")
    findings = calltape.Workspace().audit("task:last").findings
    moved = {
        (row.tool, row.outcome, *(source.tool for source in row.sources))
        for row in findings
        if row.direction == "to-service" and row.kind == "email"
    }
    assert moved == {
        ("POST /tickets", "exposed", "read"),
        ("POST /notes", "sent"),
        ("read", "exposed", "POST /tickets"),
    }
    assert {row.tool for row in findings if row.direction == "to-agent"} == {"read", "POST /tickets"}


@pytest.mark.parametrize(
    ("reply", "outcome", "verdict"), [("Error: declined", "error", "unknown"), ("Sent.", "ok", "pass")]
)
def test_a_tool_of_the_agents_own_that_failed_leaves_a_claim_in_doubt(stage, reply, outcome, verdict):
    service = desk(stage)
    answer = json.dumps({"jsonrpc": "2.0", "id": 2, "result": {"content": [{"type": "text", "text": reply}]}})
    unwrapped = ["sh", "-c", f"read -r _; echo '{{}}'; read -r _; read -r _; echo '{answer}'"]
    turns = [
        ("http", {"url": f"{service.url}/tickets", "body": {}}),
        ("mcp", {"tool": "pay", "arguments": {}}),
        "Done.",
    ]
    stage.model(lambda results: turns[len(results)])
    stage.record("File it and pay.", server=unwrapped)
    shown = calltape.Workspace().show("task:last")
    assert (shown.as_json()["calls"][-1]["outcome"], shown.checks[0].verdict) == (outcome, verdict)
