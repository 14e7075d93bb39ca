"""Probing an HTTP API: each fault is found and reproduced, and a sound service gets no error."""

import json
import re
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

import calltape
from tests.replay.probe.depot import Depot
from tests.support.processes import free_port

JOURNEY = """\
version: 2
service: depot
target:
  api: %s
  accounts:
    ann: {headers: {Authorization: "Bearer ${ANN_TOKEN}"}}
    ben: {headers: {Authorization: Bearer token-of-ben-5678}}
account: ann
%s
steps:
  - {id: order, call: POST /orders, arguments: {quantity: 2}, status: 201}
  - {id: note, call: 'PUT /orders/{id}/note', arguments: {id: {$from: order, at: /id}, note: Ring twice}, status: 200}
  - id: pay
    call: POST /orders/{id}/pay
    arguments: {id: {$from: order, at: /id}, amount: 12}
    headers: {Idempotency-Key: {$fresh: key}}
    status: 201
  - {id: look, call: 'GET /orders/{id}', arguments: {id: {$from: order, at: /id}}, status: 200}
  - {id: cancel, call: 'POST /orders/{id}/cancel', arguments: {id: {$from: order, at: /id}}, status: 200}
"""
STATE = "state: {depot: {http: /state}}"
FAULTS = {
    "retry": ("retry", "pay"),
    "race": ("race", "pay"),
    "failed-write": ("failed-write", "order"),
    "other-account": ("other-account", "cancel"),
    "no-credential": ("no-credential", "note"),
    "skipped-step": ("skipped-step", "note"),
    "after-delete": ("after-delete", "pay"),
    "bad-argument": ("bad-argument", "order"),
    "foreign-payment": ("other-account", "pay"),
    "crash": ("bad-argument", "order"),
    "hollow-row": ("skipped-step", "cancel"),
}


@pytest.fixture
def depot(monkeypatch):
    monkeypatch.setenv("ANN_TOKEN", "token-of-ann-1234")
    with Depot() as server:
        yield server
        server.shutdown()


@pytest.fixture
def workspace(tmp_path):
    return calltape.Workspace(tmp_path / "tape.db")


def write(tmp_path, url, state=STATE, without=None):
    lines = (JOURNEY % (url, state)).splitlines(keepends=True)
    path = tmp_path / "journey.yaml"
    path.write_text("".join(line for line in lines if not (without and without in line)))
    return path


def errors(report):
    return [(finding.probe, finding.step) for finding in report.findings if finding.severity == "error"]


def test_a_sound_service_gets_no_error_and_no_more_writes_than_announced(depot, workspace, tmp_path):
    said = []
    report = workspace.probe(
        write(tmp_path, depot.url), other_account="ben", on_progress=lambda line: said.append((line, depot.writes))
    )
    assert (report.verdict, report.exit_status, report.unknown) == ("pass", 0, [])
    assert [(finding.probe, finding.step) for finding in report.findings] == [("retry", "order"), ("race", "order")]
    assert {held.probe for held in report.held} == {probe for probe, _ in FAULTS.values()}
    announced, writes_before = said[0]
    assert writes_before == 0
    assert depot.writes == report.writes["made"] <= int(re.search(r"at most (\d+) writes", announced)[1])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_and_its_scenario_fails_until_it_is_fixed(depot, workspace, tmp_path, fault):
    depot.fault = fault
    only = FAULTS[fault][0]
    report = workspace.probe(write(tmp_path, depot.url), other_account="ben", output=tmp_path / "out", only=only)
    assert (errors(report), report.exit_status) == ([FAULTS[fault]], 1)
    assert "[private:" not in report.findings[0].detail
    path = Path(report.findings[0].scenario)
    assert "token-of-ann" not in path.read_text() and "id: look" not in path.read_text()
    assert workspace.run(path).verdict == "fail"
    depot.fault = None
    assert workspace.run(path).verdict == "pass"


def test_a_fix_may_refuse_inside_a_success_and_a_crash_on_a_missing_id_is_a_warning(depot, workspace, tmp_path):
    depot.fault = "skipped-step"
    path = write(tmp_path, depot.url)
    report = workspace.probe(path, output=tmp_path / "out", only="skipped-step")
    depot.fault = "refuses-with-200"
    assert workspace.run(report.findings[0].scenario).verdict == "pass"
    depot.fault = "unhandled"
    report = workspace.probe(path, only="skipped-step")
    assert [each.step for each in report.findings if "status 500" in each.detail] == ["note", "pay", "look", "cancel"]
    assert report.verdict == "pass"


def test_a_parent_named_in_the_path_is_tried_as_an_account_that_the_configuration_has(depot, tmp_path):
    accounts = "accounts: {ben: {headers: {Authorization: Bearer token-of-ben-5678}}}"
    (config := tmp_path / "config.yaml").write_text(f"services: {{depot: {{api: '{depot.url}', {accounts}}}}}")
    (path := tmp_path / "team.yaml").write_text(
        f"version: 2\nservice: recorded\ntarget: {{api: '{depot.url}'}}\n{STATE}\nsteps:\n"
        "  - {id: order, call: POST /teams/red/orders, arguments: {quantity: 2}, status: 201,\n"
        "     headers: {Authorization: 'Bearer ${ANN_TOKEN}'}}\n"
    )
    workspace = calltape.Workspace(tmp_path / "tape.db", config)
    with pytest.raises(calltape.SetupError, match="add --service depot"):
        workspace.probe(path, other_account="ben")
    probe = partial(workspace.probe, path, service="depot", other_account="ben", only="other-account")
    assert "got status 401" in probe().unknown[0].reason

    depot.fault = "open-team"
    [finding] = probe(output=tmp_path / "out").findings
    assert calltape.Workspace(tmp_path / "tape.db").run(finding.scenario).verdict == "fail"
    depot.fault = None
    path.write_text(path.read_text() + "  - {call: GET /orders, account: ben, status: 200}\n")
    assert probe().verdict == "pass"


@pytest.mark.parametrize(("sent", "severity"), [("listed: true", "warning"), ("note: Late", "error")])
def test_a_write_after_a_soft_delete_is_an_error_unless_it_asks_to_undo_it(depot, workspace, tmp_path, sent, severity):
    path, order = write(tmp_path, depot.url), "id: {$from: order, at: /id}"
    path.write_text(
        path.read_text().partition("  - {id: note")[0]
        + f"  - {{id: edit, call: 'PUT /orders/{{id}}', arguments: {{{order}, {sent}}}, status: 200}}\n"
        + f"  - {{id: drop, call: 'DELETE /orders/{{id}}', arguments: {{{order}}}, status: 200}}\n"
    )
    assert workspace.probe(path, only="after-delete").verdict == "unknown"  # a PUT may create what it does not find
    report = workspace.probe(path, only=["after-delete", "skipped-step"])
    assert [(finding.step, finding.severity) for finding in report.findings] == [("edit", severity)]


def test_without_a_state_the_journeys_reads_judge(depot, workspace, tmp_path):
    depot.fault = "retry"
    report = workspace.probe(write(tmp_path, depot.url, ""), output=tmp_path / "out", only="retry")
    assert (report.judged_by, errors(report)) == ("reads", [("retry", "pay")])
    assert [note.step for note in report.unknown] == ["order"]  # a second order has an id that no read asks for
    assert workspace.run(report.findings[0].scenario).verdict == "fail"
    depot.fault = None
    assert workspace.run(report.findings[0].scenario).verdict == "pass"


def test_with_nothing_to_observe_the_verdict_is_unknown(depot, workspace, tmp_path):
    depot.fault = "retry"
    report = workspace.probe(write(tmp_path, depot.url, "", without="id: look"), only=["retry", "race"])
    assert (report.verdict, report.exit_status, report.findings) == ("unknown", 3, [])


def test_the_printed_guard_contains_the_finding(depot, workspace, tmp_path):
    depot.fault = "retry"
    report = workspace.probe(write(tmp_path, depot.url), output=tmp_path / "out", only=["retry", "race"])
    for finding in report.findings:
        (tmp_path / "guard.yaml").write_text(finding.guard)
        assert calltape.Workspace(tmp_path / "tape.db", tmp_path / "guard.yaml").run(finding.scenario).verdict == "pass"
    assert len(report.findings) == 4


def test_a_journey_that_does_not_work_is_not_probed(depot, workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("ANN_TOKEN", "a-token-that-expired")
    report = workspace.probe(write(tmp_path, depot.url))
    assert (report.verdict, depot.writes) == ("unknown", 1)
    assert "does not work" in report.unknown[0].reason


def test_trials_past_the_limit_are_unknown(depot, workspace, tmp_path):
    report = workspace.probe(write(tmp_path, depot.url), max_trials=2)
    assert report.verdict == "unknown" and "--max-trials" in report.unknown[0].reason


def test_wrong_set_up_is_refused_before_any_call(depot, workspace, tmp_path, monkeypatch):
    path = write(tmp_path, depot.url)
    for options, message in [({"other_account": "ann"}, "same headers"), ({"other_account": "cy"}, "no account 'cy'")]:
        with pytest.raises(calltape.SetupError, match=message):
            workspace.probe(path, **options)
    monkeypatch.setattr("calltape_replay.scenario.plan.is_loopback", lambda host: False)
    with pytest.raises(calltape.SetupError, match="--allow-remote"):
        workspace.probe(path)
    assert depot.data["audit_log"] == []
    assert workspace.probe(path, allow_remote=True, only="no-credential").verdict == "pass"


def test_the_command_reports_in_every_form(depot, ws):
    depot.fault = "retry"
    ws.env["ANN_TOKEN"] = "token-of-ann-1234"
    path = write(ws.folder, depot.url)
    options = ["--only", "retry", "-o", "out", "--json", "--junit", "a.xml", "--html", "a.html"]
    done = ws.run("probe", path, *options, status=1)
    assert done.stderr.startswith("Probing makes at most")
    report = json.loads(done.stdout)
    assert report["verdict"] == "fail"
    assert report["findings"][0].keys() >= {"probe", "step", "severity", "detail", "scenario"}
    assert (ws.folder / report["findings"][0]["scenario"]).exists()
    assert all(note.keys() == {"probe", "step", "reason"} for note in report["skipped"])
    assert ElementTree.parse(ws.folder / "a.xml").getroot().get("failures") == "1"
    assert "duplicates: block" in (ws.folder / "a.html").read_text()


def test_a_stored_refusal_does_not_excuse_a_change_elsewhere(depot, workspace, tmp_path):
    depot.fault = "paid-though-declined"
    report = workspace.probe(write(tmp_path, depot.url), only="failed-write")
    assert [(finding.step, finding.severity) for finding in report.findings] == [("pay", "warning")]


def test_a_service_that_is_down_has_not_refused_a_missing_credential(workspace, tmp_path):
    path = tmp_path / "anonymous.yaml"
    step = {"id": "order", "call": "POST /orders", "anonymous": True, "outcome": "error"}
    path.write_text(json.dumps({"version": 2, "target": {"api": f"http://127.0.0.1:{free_port()}"}, "steps": [step]}))
    assert workspace.run(path).verdict == "unknown"


@pytest.mark.parametrize("other", ["suppliers", "audit_log"])  # one never changes, and the other is bookkeeping
def test_an_unreadable_source_is_not_taken_for_unchanged(depot, workspace, tmp_path, other):
    depot.fault, depot.hides_state_after = "failed-write", 409
    state = f"state: {{depot: {{http: /state}}, other: {{http: /state/{other}}}}}"
    path = write(tmp_path, depot.url, state)
    path.write_text(path.read_text().partition("  - {id: note")[0])
    report = workspace.probe(path, only="failed-write")
    assert (report.verdict, report.held) == ("unknown", [])
    assert [(note.probe, note.step) for note in report.unknown] == [("failed-write", "order")]
