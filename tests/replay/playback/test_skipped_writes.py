"""A write that the agent's own code made, outside any tool call, must come again."""

import sys

import pytest

import calltape
from tests.record.conftest import home  # noqa: F401
from tests.replay.playback.test_tasks import desk, stage  # noqa: F401

WORKFLOW = """
import json, os, sys, urllib.request as http
def post(url, body):
    http.urlopen(http.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})).read()
turn = {"model": "m", "messages": [{"role": "user", "content": "Approve?"}]}
post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", turn)
if not os.environ.get("SKIP"):
    post(sys.argv[1] + "/notes", {"text": "Approved."})
"""


@pytest.mark.parametrize("is_live", [False, True])
def test_a_run_that_leaves_out_a_write_does_not_pass(stage, is_live):  # noqa: F811
    service = desk(stage)
    stage.model(lambda results: "Approved.")
    command, workspace = [sys.executable, "-c", WORKFLOW, service.url], calltape.Workspace()
    authority = service.url.removeprefix("http://")
    live = [authority] if is_live else []
    assert workspace.record(command).status == 0
    assert workspace.playback_task("task:last", command, live=live).verdict == "pass"

    stage.patch.setenv("SKIP", "1")
    report = workspace.playback_task("task:last", command, live=live)
    assert report.exit_status == 3
    assert f"{authority}/POST /notes" in report.gaps[0]
    assert workspace.playback_task("task:last", command, live=live, ignore=[authority]).verdict == "pass"
    assert len(service.notes) == 1 + is_live


PAYER = """
import json, sys, time, urllib.request as http, uuid
http.urlopen(sys.argv[4]).read()
body = {"amount": int(sys.argv[2]), "to": sys.argv[3], "request": str(uuid.uuid4()), "at": int(time.time())}
http.urlopen(http.Request(sys.argv[1] + "/pay", json.dumps(body).encode(), {"content-type": "application/json"})).read()
"""


def test_a_write_that_reaches_a_live_service_with_other_arguments_does_not_pass(stage):  # noqa: F811
    service, workspace = desk(stage), calltape.Workspace()
    payer, rates = [sys.executable, "-c", PAYER, service.url], stage.serve(lambda request: request.answer({})).url
    task = f"task:{workspace.record([*payer, '40', 'ann@example.org', rates]).task}"

    def play(amount, to, **options):
        return workspace.playback_task(task, [*payer, amount, to, rates], live=service.url[7:], **options)

    same = play("40", "ann@example.org", strict=True)
    assert (same.verdict, same.live_calls) == ("pass", 1), same.lines
    more = play("400", "ann@example.org")
    assert (more.exit_status, service.notes[-1][1]["amount"]) == (3, 400)
    assert more.gaps[0].endswith('\n  - "amount": 40,\n  + "amount": 400,')
    stranger = play("40", "eve@example.org")
    assert stranger.exit_status == 3 and "eve" not in stranger.gaps[0].partition("\n")[2]
    assert play("400", "ann@example.org", ignore="amount").verdict == "pass"


def test_a_write_that_a_live_service_now_refuses_does_not_pass(stage):  # noqa: F811
    statuses = [500, 200]
    service = stage.serve(lambda request: request.answer({}, statuses.pop()))
    stage.model(lambda results: "Approved.")
    turn = '{"model": "m", "messages": [{"role": "user", "content": "Approve?"}]}'
    script = f"curl -s --json '{turn}' $OPENAI_BASE_URL/chat/completions; curl -s -d a=1 {service.url}/notes"
    command, workspace = ["sh", "-c", script], calltape.Workspace()
    workspace.record(command)
    report = workspace.playback_task("task:last", command, live=service.url.removeprefix("http://"))
    assert (report.exit_status, report.turns.played) == (3, 1)
    assert "or failed there" in report.gaps[0]


def test_a_live_model_may_skip_a_read_but_not_a_write(stage):  # noqa: F811
    service = stage.serve(lambda request: request.answer({"ok": True}))
    read, write = ("http", {"url": f"{service.url}/notes"}), ("http", {"url": f"{service.url}/notes", "body": {}})

    def script(*turns):
        stage.model(lambda results: [*turns, "Noted."][len(results)])

    script(read, write)
    stage.record("Add a note.")
    export = stage.export()
    script(write)
    assert stage.play("Add a note.", export, live="model").verdict == "pass"
    script(write, write)
    report = stage.play("Add a note.", export, live=["model", service.url.removeprefix("http://")])
    assert report.exit_status == 3 and "more often than in the recording" in report.gaps[0], report.lines
    script()
    assert "never used these tools, which may write: http" in stage.play("Add a note.", export, live="model").notes[0]
    script(read)
    for live in (["model"], ["model", service.url.removeprefix("http://")]):
        report = stage.play("Add a note.", export, live=live)
        assert report.exit_status == 3 and "POST /notes" in report.gaps[0], report.lines
