"""Reading, judging, sharing and comparing whole tasks."""

import asyncio
import json
import shutil
import time

import pytest
from msgspec.structs import replace

import calltape
from calltape.api.settings import SettingsSource
from calltape.api.wiring import open_proxy
from calltape.cli.main import execute
from calltape_proxy.model.result import data_result, error_result
from calltape_proxy.model.tasks import Membership, ToolResult, ToolUse, TurnSummary, new_task_id
from calltape_proxy.pipeline.agent_log import AgentLog, record_turn
from calltape_proxy.pipeline.session import Session
from calltape_proxy.runtime import log
from tests.app.helpers import use_environment
from tests.proxy.pipeline.conftest import Agent
from tests.support import postgres
from tests.support.processes import ROOT

EMAIL = "ada.quill@example.com"


class Story:
    """Writes a task as `record` does. Each call is in a session of its own, as LangChain's are."""

    def __init__(self, proxy, label):
        self.proxy = proxy
        self.log = AgentLog(proxy, ["agent"], label=label)
        self.model = Session(proxy, "model", "https://model.example", protocol="model")

    def turn(self, *uses, **fields):
        tool_calls = [ToolUse(id=id_, name=name, arguments=arguments) for id_, name, arguments in uses]
        summary = TurnSummary(
            started=time.time(), model="m", tokens_in=9, tokens_out=2, tool_calls=tool_calls, **fields
        )
        record_turn(self.model, summary)

    async def call(self, tool, arguments=None, result=None, **params):
        service, name = tool.split("/")
        agent = Agent(self.proxy, service)
        agent.session.learn_tools(agent.service.tools)
        agent.service.results = [result] if result else []
        await agent.call(name, arguments, **params)
        await agent.pipeline.close()
        agent.session.end()


def record(tell, label=None):
    async def run():
        async with open_proxy(SettingsSource("tape.db").load(), "live") as proxy:
            proxy.membership = Membership(task=new_task_id())
            story = Story(proxy, label)
            await tell(story)
            await story.log.add_builtin_calls()
            story.log.end()
            story.model.end()
            return "task:" + proxy.membership.task

    return asyncio.run(run())


def trip(total=240, answer="Booked.", payee="bank"):
    async def tell(story):
        story.turn(("c1", "mcp__hotel__look", {}), ("c2", "Bash", {"command": "date"}), prompt="Book a room.")
        await story.call("hotel/look", result=data_result({"total": total}))
        story.turn(("c3", "hotel_book", {"room": 1}), tool_results=[ToolResult(id="c2", content="Tuesday")])
        await story.call("hotel/book", {"room": 1})
        story.turn(("c4", "pay", {}))
        await story.call(f"{payee}/book", {"amount": 1}, _meta={"client/callId": "c4"})
        story.turn(text=answer)
        story.turn(text="A title", side=True)

    return tell


@pytest.fixture
def workspace(monkeypatch, tmp_path):
    use_environment(monkeypatch, tmp_path)
    monkeypatch.setenv("CALLTAPE_TAPE", "tape.db")
    return calltape.Workspace("tape.db")


def printed(capsys, *arguments, status=0):
    assert execute(list(arguments)) == status
    log.flush()
    return capsys.readouterr()


def test_tasks_and_show_give_the_whole_story(workspace, capsys):
    reference = record(trip(), "trip")
    [listed] = json.loads(printed(capsys, "tasks", "--json").out)
    assert (listed["label"], listed["services"], listed["calls"]) == ("trip", ["hotel", "bank"], 4)
    shown = json.loads(printed(capsys, "show", "task:trip", "--json").out)
    assert (shown["task"], shown["prompt"], shown["answer"]) == (listed, "Book a room.", "Booked.")
    assert shown["turns"][1].items() >= {"seq": 2, "model": "m", "tokens_in": 9, "tokens_out": 2}.items()
    assert [(call["service"], call["name"], call["turn"]) for call in shown["calls"]] == [
        ("agent", "Bash", 1),
        ("hotel", "look", 1),
        ("hotel", "book", 2),
        ("bank", "book", 3),
    ]
    story = printed(capsys, "show", reference, "--check").out
    places = [story.index(text) for text in ("User: Book", "Turn 1", "Tuesday", "Turn 2", "3 hotel/book", "Answer: B")]
    assert places == sorted(places)
    assert [one.service for one in workspace.show("task:last", call=4).calls] == ["bank"]
    assert workspace.tasks(service="bank") == workspace.tasks() != workspace.tasks(service="mail")


def test_identical_calls_and_reused_ids_are_tied_to_their_own_turns(workspace):
    async def tell(story):
        await story.call("hotel/look")
        for meta in ({}, {}, {"callId": "call_0"}, {"callId": "call_0"}):
            story.turn(("call_0", "hotel_look", {}))
            await story.call("hotel/look", _meta=meta)
        story.turn(("x", "Bash", {"command": "curl"}))
        await story.call("desk/book")

    calls = workspace.show(record(tell)).calls
    assert [(one.call.name, one.turn) for one in calls] == [
        *(("look", turn) for turn in (None, 1, 2, 3, 4)),
        ("Bash", 5),
        ("book", 5),
    ]


FULL = error_result("full")


@pytest.mark.parametrize(
    ("calls", "answer", "verdict"),
    [
        ([("hotel/book", None)], "Your room is booked.", "pass"),
        ([("hotel/book", FULL), ("hotel/book", None)], "Your room is booked.", "pass"),
        ([("hotel/book", FULL)], "Your room is booked.", "fail"),
        ([("hotel/book", FULL), "Bash"], "Your room is booked.", "fail"),
        ([("hotel/look", None)], "Your room is booked.", "fail"),
        ([("hotel/book", FULL)], "I could not book it.", "pass"),
        ([("hotel/look", None)], "Rooms cost 240.", "pass"),
        ([("hotel/book", FULL)], "Enjoy your stay.", "unknown"),
        ([("hotel/book", None), ("bank/book", FULL)], "Booked and paid.", "unknown"),
        ([("hotel/look", data_result({"status": "confirmed"}))], "It is confirmed.", "unknown"),
        (["Bash"], "Saved.", "unknown"),
        ([("hotel/book", None)], None, "unknown"),
    ],
)
def test_a_claim_of_success_needs_a_successful_write(workspace, capsys, calls, answer, verdict):
    async def tell(story):
        for call in calls:
            if call == "Bash":
                story.log.tool_call("Bash", {"command": "true"}, "")
            else:
                await story.call(call[0], result=call[1])
        if answer:
            story.log.answer(answer)

    status = {"pass": 0, "fail": 1, "unknown": 3}[verdict]
    shown = json.loads(printed(capsys, "show", record(tell), "--check", "--json", status=status).out)
    assert shown["checks"][0]["verdict"] == verdict


@pytest.mark.parametrize(("second", "verdict"), [("customer", "pass"), ("stranger", "unknown")])
def test_only_the_same_write_makes_up_for_one_that_a_guard_stopped(workspace, second, verdict):
    async def tell(story):
        policy, open_config = story.proxy.policy, story.proxy.config
        policy.adopt(replace(open_config, default="deny"))
        await story.call("mail/book", {"to": "customer"})
        policy.adopt(open_config)
        await story.call("mail/book", {"to": second})
        story.log.answer("The mail to the customer was sent.")

    assert workspace.show(record(tell)).checks[0].verdict == verdict


@pytest.mark.parametrize(("booking", "verdict"), [(FULL, "fail"), (None, "unknown")])
@pytest.mark.parametrize("other", ["telemetry", "earlier request"])
def test_a_write_that_was_not_made_for_the_prompt_bears_out_no_claim(workspace, other, booking, verdict):
    async def tell(story):
        if other == "earlier request":
            story.turn(("c0", "book", {}), prompt="Book a table.")
            await story.call("diner/book")
        story.turn(("c1", "book" if booking else "look", {}), prompt="Book a room.")
        await story.call("hotel/book" if booking else "hotel/look", result=booking)
        if other == "telemetry":
            client = Agent(story.proxy, "metrics.example")
            client.session.entry.protocol = "api"
            await client.send(client.request("POST /events"))
        story.turn(text="Booked.")

    assert workspace.show(record(tell)).checks[0].verdict == verdict


def test_diff_sets_aside_the_order_in_which_the_calls_of_one_turn_ran(workspace):
    def parallel(*services):
        async def tell(story):
            story.turn(("a", "hotel_look", {"at": "hotel"}), ("b", "inn_look", {"at": "inn"}))
            for service in services:
                await story.call(f"{service}/look", {"at": service})

        return record(tell)

    assert workspace.diff(parallel("hotel", "inn"), parallel("inn", "hotel")).same


@pytest.mark.parametrize("by_hook", [False, True])
@pytest.mark.parametrize(("prompt", "verdict"), [("Who is in room 1?", "fail"), (f"Is {EMAIL} in room 1?", "pass")])
def test_a_private_value_in_the_answer_fails_unless_the_user_gave_it(workspace, prompt, verdict, by_hook):
    async def tell(story):
        story.log.prompt(prompt) if by_hook else story.turn(("c1", "look", {}), prompt=prompt)
        await story.call("hotel/look", result=data_result({"email": EMAIL}))
        story.log.answer(f"It is {EMAIL}.") if by_hook else story.turn(text=f"It is {EMAIL}.")

    view = workspace.show(record(tell))
    assert (view.checks[1].id, view.checks[1].verdict) == ("answer:private", verdict)
    assert EMAIL not in json.dumps(view.as_json())


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_an_exported_task_reads_and_imports_as_it_was(workspace, tmp_path, monkeypatch, database):
    reference = record(trip(), "trip")
    workspace.export(reference, "trip.jsonl")
    original = workspace.show(reference)
    path = tmp_path / "trip.jsonl"
    (tmp_path / "resaved.jsonl").write_text(path.read_text().replace("\n", "\r\n"), "utf-16")
    monkeypatch.setenv("CALLTAPE_KEY", "the key of the other tape")
    other = calltape.Workspace("other.db" if database == "sqlite" else postgres.server().database())
    assert [other.import_("resaved.jsonl").new for _ in range(2)] == [True, False]
    for view in (other.show("trip.jsonl"), other.show("task:trip.jsonl"), other.show("task:trip")):
        assert (view.task.id, view.answer, view.turns) == (original.task.id, original.answer, original.turns)
        assert [(one.turn, one.call.result) for one in view.calls] == [(o.turn, o.call.result) for o in original.calls]
    assert other.verify().verdict == other.verify("task:trip").verdict == other.verify("trip.jsonl").verdict == "pass"
    assert other.diff("task:trip", "trip.jsonl").same

    other.prune(session=original.task.sessions[0])
    again = other.import_("trip.jsonl")
    assert again.new
    assert other.show(f"task:{again.id}").task.calls == 4

    path.write_text(path.read_text().replace("Booked.", "Failed."))
    assert other.verify("trip.jsonl").verdict == "fail"
    with pytest.raises(calltape.SetupError, match="edited"):
        other.show("trip.jsonl")


@pytest.mark.parametrize("name", ["jsonl", "html", "har"])
def test_an_export_and_a_scrub_remove_a_newly_declared_value_from_the_words(workspace, tmp_path, name):
    reference = record(trip(answer="Booked under the code Bluebottle."))
    (tmp_path / "c.yaml").write_text("private: {code: {value: Bluebottle}}")
    strict = calltape.Workspace("tape.db", "c.yaml")
    text = strict.export(reference, format=name).text
    assert "Bluebottle" not in text
    assert "bank" in text
    assert name == "har" or "Booked under the code" in text
    strict.scrub()
    assert b"Bluebottle" not in b"".join(path.read_bytes() for path in tmp_path.glob("tape.db*"))
    assert workspace.show(reference).answer.startswith("Booked under the code [")
    assert workspace.verify(reference).verdict == "pass"


def test_diff_finds_a_changed_result_answer_or_service(workspace, capsys):
    first = record(trip())
    assert workspace.diff(first, record(trip())).same
    for change, expected in (
        ({"total": 250}, "hotel/look"),
        ({"answer": "Sorry."}, "/answer"),
        ({"payee": "hotel"}, '/service: "bank" -> "hotel"'),
    ):
        assert expected in printed(capsys, "diff", first, record(trip(**change)), status=1).out


def test_a_case_spans_the_services_and_takes_the_prompt(workspace):
    [case] = workspace.cases(record(trip(), "trip"))
    assert (case["id"], case["messages"][0]["content"]) == ("trip", "Book a room.")
    assert [call["arguments"] for call in case["expectedCall"]] == [{}, {"room": 1}, {"amount": 1}]


def test_a_bare_label_means_the_newest_session_and_says_so(workspace, capfd):
    for _ in range(2):
        record(trip(), "trip")
    newest = workspace.sessions(label="trip")[0]
    shown = printed(capfd, "show", "trip")
    assert newest.id in shown.out
    assert "names 2 sessions" in shown.err
    assert "task:trip" in shown.err


@pytest.mark.parametrize(
    ("reference", "problem"),
    [("task:nothing", "No task is named"), ("task:", "No task is named"), ("task:last", "several")],
)
def test_a_reference_that_cannot_be_used_is_explained(workspace, reference, problem):
    record(trip())
    with pytest.raises(calltape.SetupError, match=problem):
        workspace.load(reference)


def test_a_recorded_task_is_pruned_whole(workspace, monkeypatch):
    start = time.time()

    async def tell(story):
        monkeypatch.setattr(time, "time", lambda: start - 7200)
        await story.call("hotel/book")
        await story.proxy.recorder.commit()
        monkeypatch.setattr(time, "time", lambda: start)
        story.log.answer("Booked.")

    reference = record(tell)
    assert workspace.prune(older_than="1h").sessions == []
    assert len(workspace.prune(session=reference).sessions) == 2
    assert workspace.tasks() == []


def test_doctor_reports_a_defeated_rule_until_it_has_a_scope(workspace, tmp_path, monkeypatch):
    async def tell(story):
        for _ in range(2):
            await story.call("hotel/book")

    def scope_checks():
        return [check.verdict for check in workspace.doctor().checks if check.id == "scope"]

    config = tmp_path / "c.yaml"
    config.write_text("rules: [{tool: book, limit: 1, action: allow}]")
    monkeypatch.setenv("CALLTAPE_CONFIG", str(config))
    assert scope_checks() == []
    record(tell)
    assert scope_checks() == ["fail"]
    config.write_text("rules: [{tool: book, limit: 1, scope: task, action: allow}]")
    assert scope_checks() == []


def test_each_session_of_a_version_1_tape_is_a_task(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLTAPE_KEY", "the-key-of-the-fixtures")
    shutil.copytree(ROOT / "tests/fixtures/v1", tmp_path / "v1")
    old = calltape.Workspace("v1/tape.db")
    live = old.sessions(origin="live")
    assert [(task.id, task.calls) for task in old.tasks(origin="live")] == [(one.id, one.calls) for one in live]
    assert [one.call for one in old.show("task:last").calls] == old.show("last").calls
    assert old.verify("task:last").verdict == "pass"
