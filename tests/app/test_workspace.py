"""`calltape.Workspace`, in this process, against a small API on a thread."""

import asyncio
import inspect
import json
import socket
import sys
import threading
import typing
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen
from xml.etree import ElementTree

import pytest

import calltape
from calltape import SetupError, Workspace
from calltape.cli.commands import COMMANDS
from calltape.cli.main import execute, parser_for
from calltape_proxy.model import jsontext
from tests.app.helpers import use_environment
from tests.replay.scenario.depot import Depot
from tests.support.oauth import Authority
from tests.support.processes import ROOT, eventually

METHODS = {name: name for name in COMMANDS if name not in ("demo", "console", "completion", "hook")}
METHODS |= {"eval": "evaluate", "import": "import_", "try": "try_"}
SECOND_METHODS = {"proxy": "forward_proxy", "playback": "playback_task"}
RENAMED = {("scenario", "sessions"): "session", ("proxy", "forward"): "listen"}
TOOL = {"name": "search", "description": "Searches the notes for a word.", "inputSchema": {"type": "object"}}


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    use_environment(monkeypatch, tmp_path)


@pytest.fixture
def depot():
    service = Depot()
    yield service
    service.close()


@pytest.fixture
def workspace():
    return Workspace("tape.db")


@pytest.fixture
def recorded(workspace, depot):
    """A workspace with one session, `first`: a read and a write."""
    record(workspace, depot, "first")
    return workspace


def configured(text):
    Path("config.yaml").write_text(text)
    return Workspace(Path("tape.db"), Path("config.yaml"))


def fetch(url, body=None, headers=None):
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {"content-type": "application/json", **(headers or {})})
    try:
        with urlopen(request, timeout=30) as reply:
            return reply.status, json.load(reply)
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


def record(workspace, depot, label):
    with workspace.proxy(api=depot.url, name="depot", session=label) as proxy:
        fetch(f"{proxy.url}/items")
        fetch(f"{proxy.url}/orders", {"note": "blue heron"})


def listing(*tools):
    Path("tools.json").write_text(json.dumps(tools))
    return [sys.executable, "-S", ROOT / "tests/support/listing.py", Path("tools.json").absolute()]


@pytest.mark.parametrize("command", METHODS)
def test_a_command_has_a_typed_and_documented_method_that_takes_its_flags(command):
    method = getattr(Workspace, METHODS[command])
    hints = typing.get_type_hints(method)
    parameters = list(inspect.signature(method).parameters.values())[1:]
    assert method.__doc__
    assert set(hints) == {"return", *(parameter.name for parameter in parameters)}

    keywords = {parameter.name for parameter in parameters}
    if parameters and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
        [group] = typing.get_args(hints[parameters[-1].name])
        keywords |= set(group.__annotations__)
    only_for_terminals = {"help", "tape", "config", "json", "verbose", "messages", "watch", "no_follow"}
    only_for_terminals |= {"describe", "default_config", "proxy_env"}  # what a client's entry starts the proxy with
    only_for_terminals |= {"check"}  # it only sets the exit status, and the result has the verdict
    only_for_terminals |= {"yes"}  # a method asks no questions
    if command in SECOND_METHODS:
        keywords |= set(inspect.signature(getattr(Workspace, SECOND_METHODS[command])).parameters)
    flags = {action.dest for action in parser_for(command)._actions} - only_for_terminals
    assert {RENAMED.get((command, flag), flag) for flag in flags} <= keywords


@pytest.mark.parametrize(
    ("words", "use"),
    [
        (["show", "first"], lambda workspace: workspace.show("first")),
        (["show", "last", "--call", "2"], lambda workspace: workspace.show(call=2)),
        (["audit"], lambda workspace: workspace.audit()),
        (["diff", "first", "last"], lambda workspace: workspace.diff("first", "last")),
        (["export", "last", "-o", "a.har"], lambda workspace: workspace.export("last", "a.har")),
        (["verify"], lambda workspace: workspace.verify()),
        (["scrub", "--dry-run"], lambda workspace: workspace.scrub(dry_run=True)),
        (["prune", "--older-than", "0", "--dry-run"], lambda workspace: workspace.prune(older_than=0, dry_run=True)),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_result_has_the_fields_of_the_commands_json(recorded, capfd, words, use):
    result = use(recorded)
    execute([*words, "--json", "--tape", "tape.db"])
    printed = json.loads(capfd.readouterr().out)
    assert json.loads(jsontext.dump(result.as_json())) == printed
    assert [key for key in printed if not hasattr(result, key)] == []


def test_a_proxy_relays_until_its_block_ends(workspace, depot):
    with workspace.proxy(api=depot.url, headers={"X-Owner": "ann"}) as proxy:
        assert fetch(f"{proxy.url}/items") == (200, {"items": depot.items})
    assert depot.requests[0][3]["X-Owner"] == "ann"
    assert [call.name for call in workspace.show().calls] == ["GET /items"]
    with pytest.raises(URLError):
        fetch(f"{proxy.url}/items")


def test_a_proxy_saves_its_traffic_and_stops_when_its_block_raises(workspace, depot):
    threads = threading.active_count()
    with pytest.raises(KeyError), workspace.proxy(api=depot.url) as proxy:
        fetch(f"{proxy.url}/items")
        raise KeyError
    assert workspace.sessions()[0].calls == 1
    eventually(lambda: threading.active_count() <= threads + 1)  # the log's writer may have started


def test_with_no_target_a_proxy_serves_each_configured_service(depot):
    workspace = configured(f"services: {{east: {{api: '{depot.url}'}}, west: {{api: '{depot.url}'}}}}")
    with workspace.proxy() as proxy:
        assert proxy.urls == {"east": f"{proxy.url}/east", "west": f"{proxy.url}/west"}
        fetch(proxy.urls["west"] + "/items")
    assert [session.service for session in workspace.sessions()] == ["west"]


def test_a_proxy_enforces_rules_unless_it_only_reports(depot):
    workspace = configured("rules: [{tool: POST /orders, action: deny}]")
    for report_only, orders in ((False, 0), (True, 1)):
        with workspace.proxy(api=depot.url, report_only=report_only) as proxy:
            fetch(f"{proxy.url}/orders", {})
        assert len(depot.orders) == orders


def test_a_proxy_asks_for_the_token_that_is_set(workspace, depot, monkeypatch):
    monkeypatch.setenv("CALLTAPE_TOKEN", "t" * 20)
    with workspace.proxy(api=depot.url) as proxy:
        assert fetch(f"{proxy.url}/items")[0] == 401
    assert depot.requests == []


def test_a_proxy_that_cannot_listen_raises_on_entry(workspace, depot):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SetupError, match="in use"):
        workspace.proxy(api=depot.url, listen=f"127.0.0.1:{taken.getsockname()[1]}").__enter__()


def test_a_workspace_keeps_its_tape_when_the_working_directory_changes(recorded, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path.parent)
    assert len(recorded.sessions()) == 1


def test_methods_work_inside_a_running_event_loop(workspace, depot):
    async def use():
        record(workspace, depot, "async")
        with workspace.playback("async") as playback:
            return await asyncio.to_thread(fetch, f"{playback.url}/items")

    assert asyncio.run(use())[0] == 200


def test_a_session_can_be_named_in_any_way(recorded):
    [session] = recorded.sessions()
    recorded.export(session, "first.jsonl")
    references = [session.id, session.id[:5], "first", "last", "first.jsonl", Path("first.jsonl"), recorded.load()]
    assert {recorded.show(reference).session.id for reference in references} == {session.id}
    assert {recorded.verify(reference).calls for reference in references} == {2}


def test_a_label_comes_before_a_file_that_has_no_suffix(recorded, depot):
    recorded.export("first", "second")
    assert recorded.show("second").session.label == "first"
    record(recorded, depot, "second")
    assert recorded.show("second").session.label == "second"


def test_filters_select_sessions_and_calls(recorded):
    assert len(recorded.sessions(service="depot", since=timedelta(hours=1), text="heron")) == 1
    assert recorded.sessions(until=datetime(2020, 1, 1)) == recorded.sessions(outcome="denied") == []
    assert [call.seq for call in recorded.show(tool="POST *").calls] == [2]
    assert [call.name for call in recorded.tail(lines=1)] == ["POST /orders"]


def test_follow_starts_when_it_is_called(recorded, depot):
    calls = recorded.follow(tool="POST *", timeout=60)
    record(recorded, depot, "second")
    assert next(calls).session == recorded.show("second").session.id
    assert list(recorded.follow(timeout=0.1)) == []


def test_playback_answers_without_the_service_and_lists_misses(recorded, depot):
    with recorded.playback("first") as playback:
        assert fetch(f"{playback.url}/items")[1]["items"][0] == {"sku": "pen", "stock": 500}
        fetch(f"{playback.url}/other")
    assert [miss.name for miss in playback.misses] == ["GET /other"]
    assert len(depot.requests) == 2
    assert recorded.sessions()[0].origin == "playback"


def test_a_strict_playback_raises_for_a_miss(recorded):
    with pytest.raises(calltape.PlaybackMissError, match="/other"), recorded.playback(strict=True) as playback:
        fetch(f"{playback.url}/other")


def test_an_isolated_playback_ignores_the_users_settings_and_leaves_the_tape_alone(recorded, monkeypatch):
    monkeypatch.setenv("CALLTAPE_TOKEN", "t" * 20)
    monkeypatch.setenv("CALLTAPE_CONFIG", "missing.yaml")
    with calltape.playback("first", tape="tape.db") as playback:
        assert fetch(f"{playback.url}/items")[0] == 200
    assert len(recorded.sessions()) == 1


def test_an_audit_fails_on_a_leak_until_a_baseline_accepts_it(workspace, depot):
    depot.flaws.add("leaky")
    record(workspace, depot, "leaky")
    report = workspace.audit(["leaky"], junit="out/audit.xml", html=Path("out/audit.html"))
    assert (report.verdict, [leak.kind for leak in report.leaks]) == ("fail", ["email"])
    assert ElementTree.parse("out/audit.xml").getroot().get("failures") == "1"
    assert "exposed" in Path("out/audit.html").read_text()
    with pytest.raises(calltape.SetupError, match="Cannot write a report"):
        workspace.audit(["leaky"], junit="out/audit.xml/inside.xml")
    workspace.audit("leaky", baseline="leaks.json", update=True)
    assert workspace.audit(baseline="leaks.json").verdict == "pass"


def test_a_generated_scenario_passes_on_a_good_build_and_fails_on_a_bad_one(recorded, depot):
    draft = recorded.scenario("first", "order.yaml", state="/state")
    assert Path(draft.file).read_text() == draft.text
    recorded.run("order.yaml", update=True)
    results = []
    good = recorded.run([Path("order.yaml")], api=depot.url, on_result=results.append)
    depot.flaws.add("double")
    bad = recorded.run("order.yaml")
    assert (good.verdict, bad.verdict, results) == ("pass", "fail", good.scenarios)
    [scenario] = recorded.diff(good, bad).scenarios
    assert (scenario.status, scenario.a, scenario.b) == ("changed", "pass", "fail")


def test_a_run_takes_a_driver_made_of_public_types(workspace, depot):
    class Answering:
        name = "mine"

        async def drive(self, context: calltape.DriverContext):
            return calltape.DriverResult(answer=f"Done: {context.goal}")

    Path("goal.yaml").write_text("goal: Say hello\nanswer: {contains: hello}")
    report = workspace.run("goal.yaml", api=depot.url, driver=Answering())
    assert (report.driver, report.scenarios[0].answer) == ("mine", "Done: Say hello")


def test_cases_come_from_a_session_and_an_agent_program_is_scored_on_them(recorded, depot):
    [case] = recorded.cases("first", prompt="Order a pen", category="orders", output="cases.json")
    assert [call["functionName"] for call in case["expectedCall"]] == ["GET /items", "POST /orders"]
    progress = []
    report = recorded.evaluate(
        "cases.json",
        api=depot.url,
        agent=[sys.executable, "-S", "-c", "print('I did nothing.')"],
        min={"selection": 0.5},
        output="result.json",
        on_progress=lambda *counts: progress.append(counts),
    )
    assert (report.verdict, report.thresholds[0].min, progress) == ("fail", 0.5, [(0, 1), (1, 1)])
    assert json.loads(Path("result.json").read_text())["report"] == report.report


def test_a_held_call_is_denied_or_approved_with_a_grant(depot):
    workspace = configured("rules: [{tool: POST /orders, action: ask}]")
    with workspace.proxy(api=depot.url) as proxy, ThreadPoolExecutor() as pool:
        denied = pool.submit(fetch, f"{proxy.url}/orders", {"n": 1})
        workspace.deny(eventually(workspace.approvals)[0].id, reason="Not now.")
        assert "Not now." in denied.result()[1]
        approved = pool.submit(fetch, f"{proxy.url}/orders", {"n": 2})
        answer = workspace.approve(eventually(workspace.approvals)[0], scope="always")
        assert approved.result()[0] == 201
    assert [order["n"] for order in depot.orders] == [2]
    assert workspace.show().calls[1].approval.via == "python"
    assert [grant.id for grant in workspace.grants()] == [answer.grant]
    assert workspace.grants(revoke=answer.grant) == []


def test_try_shows_what_a_rule_would_change(recorded):
    result = configured("rules: [{tool: POST /orders, action: deny}]").try_(changed=True)
    assert [(call.name, call.action) for call in result.calls] == [("POST /orders", "deny")]
    assert result.actions == {"allow": 1, "deny": 1}


def test_an_export_is_imported_once(recorded):
    Path("first.jsonl").write_text(recorded.export().text)
    other = Workspace("other.db")
    assert [other.import_("first.jsonl").new for _ in range(2)] == [True, False]
    assert other.diff("first", "first.jsonl").same


@pytest.mark.parametrize(
    ("output", "given", "chosen"),
    [("a.HAR", None, "har"), ("a.htm", None, "html"), ("a.txt", None, "jsonl"), ("a.har", "HTML", "html")],
)
def test_an_exports_format_is_named_or_follows_the_suffix(recorded, output, given, chosen):
    assert recorded.export("last", output, format=given).format == chosen
    assert ("<html" in Path(output).read_text()) == (chosen == "html")


def test_a_plugins_exporter_gets_the_recording_redacted_again(recorded):
    Path("notes.py").write_text(
        "from calltape import plugins\n"
        "@plugins.exporter(suffixes=['.notes'])\n"
        "def notes(recording):\n"
        "    return recording.calls[1].arguments['note']\n"
    )
    workspace = configured("plugins: [notes.py]\nprivate: {bird: {value: blue heron}}")
    assert workspace.export("last", "a.notes").format == "notes"
    assert Path("a.notes").read_text() == "[private:bird]"


def test_a_broken_plugin_stops_a_proxy_but_not_reading_or_approving(recorded, depot):
    Path("broken.py").write_text("raise RuntimeError")
    configured("tape: tape.db\nplugins: [broken.py]")
    workspace = Workspace(config="config.yaml")
    with pytest.raises(calltape.PluginError, match="broken"):
        workspace.proxy(api=depot.url).__enter__()
    assert (len(workspace.sessions()), workspace.approvals()) == (1, [])
    assert {check.id: check.verdict for check in workspace.doctor().checks}["plugins"] == "fail"


def test_scrub_removes_a_value_that_was_declared_later(recorded):
    assert configured("private: {bird: {value: blue heron}}").scrub().records > 0
    assert recorded.show(call=2).calls[0].arguments == {"note": "[private:bird]"}
    verified = recorded.verify()
    assert (verified.verdict, [entry.action for entry in verified.upkeep]) == ("pass", ["scrub"])


def test_prune_removes_only_the_named_session(recorded, depot):
    record(recorded, depot, "second")
    assert recorded.prune(older_than="30d", max_size="1GB").sessions == []
    assert len(recorded.prune(session="first").sessions) == 1
    assert [session.label for session in recorded.sessions()] == ["second"]


def test_check_notices_a_change_since_the_pin(workspace):
    assert workspace.pin("tools.pin", command=listing(TOOL)).tools == 1
    assert workspace.check(command=listing(TOOL), pin="tools.pin").verdict == "pass"
    changed = listing(TOOL | {"description": "Deletes the notes that hold a word."})
    assert workspace.check(command=changed, pin="tools.pin").verdict == "fail"
    assert workspace.sessions() == []


def test_init_writes_the_workspaces_own_configuration():
    workspace = Workspace("tape.db", "new.yaml")
    assert workspace.init(command=listing(TOOL), name="notes").file == str(Path("new.yaml").absolute())
    assert workspace.check().service == "notes"


def test_unwrap_restores_what_wrap_changed(workspace):
    original = json.dumps({"mcpServers": {"a": {"command": "one"}, "b": {"command": "two"}}}, indent=2)
    client_file = Path("mcp.json")
    client_file.write_text(original)
    [file] = workspace.wrap(file=client_file, server="b").files
    assert [change.server for change in file.changed] == ["b"]
    assert "proxy" in json.loads(client_file.read_text())["mcpServers"]["b"]["args"]
    workspace.unwrap(file="mcp.json")
    assert client_file.read_text() == original


def test_login_stores_tokens_and_logout_removes_them(workspace):
    with Authority() as authority, ThreadPoolExecutor() as browser:
        try:
            login = workspace.login(url=authority.url, on_url=lambda url: browser.submit(lambda: urlopen(url).close()))
            assert login.signed_in and Path(login.file).exists()
            assert workspace.login(url=authority.url, logout=True).changed
            assert not Path(login.file).exists()
        finally:
            authority.shutdown()


def test_doctor_cannot_judge_a_tape_that_a_broken_configuration_may_name():
    Path("config.yaml").write_text("rules: 7")
    verdicts = {check.id: check.verdict for check in Workspace(config="config.yaml").doctor().checks}
    assert (verdicts["configuration"], verdicts["tape"]) == ("fail", "unknown")


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda workspace: workspace.show("nowhere"), SetupError, "nowhere"),
        (lambda workspace: workspace.sessions(outcome="fine"), SetupError, "outcome must be one of"),
        (lambda workspace: workspace.sessions(since="soon"), SetupError, "not a time"),
        (lambda workspace: workspace.sessions(limit=-1), SetupError, "limit"),
        (lambda workspace: workspace.sessions(labl="a"), TypeError, "labl"),
        (lambda workspace: workspace.check(uri="a"), TypeError, "uri"),
        (lambda workspace: workspace.run("a.yaml", modle="a"), TypeError, "modle"),
        (lambda workspace: workspace.check(), SetupError, "Name a service"),
        (lambda workspace: workspace.check(command="python server.py"), SetupError, "list of words"),
        (lambda workspace: workspace.check(url="localhost:1"), SetupError, "http://"),
        (lambda workspace: workspace.run(), SetupError, "Name a scenario"),
        (lambda workspace: workspace.run("a.yaml", runs=0), SetupError, "runs"),
        (lambda workspace: workspace.run("a.yaml", agent="a", max_calls=0), SetupError, "max_calls"),
        (lambda workspace: workspace.evaluate("a.json", model="m", min={"speed": 1}), SetupError, "selection"),
        (lambda workspace: workspace.export(format="pdf"), SetupError, "jsonl, har, html"),
        (lambda workspace: workspace.export("last", "tape.db"), SetupError, "part of the tape"),
        (lambda workspace: workspace.approve("abc", scope="ever"), SetupError, "scope must be one of"),
        (lambda workspace: workspace.prune(), SetupError, "Say what to remove"),
        (lambda workspace: workspace.prune(older_than=30), SetupError, "no unit"),
        (lambda workspace: workspace.prune(max_size=-1), SetupError, "size"),
    ],
)
def test_wrong_usage_is_explained(workspace, use, error, message):
    with pytest.raises(error, match=message):
        use(workspace)
