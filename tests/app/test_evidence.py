"""A command that inspected nothing does not pass."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from calltape import Workspace
from calltape.cli.main import execute
from tests.app.helpers import use_environment
from tests.app.test_workspace import listing, record
from tests.replay.scenario.depot import Depot


@pytest.fixture
def workspace(monkeypatch, tmp_path):
    use_environment(monkeypatch, tmp_path)
    monkeypatch.setenv("CALLTAPE_TAPE", str(tmp_path / "tape.db"))
    return Workspace()


@pytest.fixture
def depot():
    service = Depot()
    yield service
    service.close()


def test_verify_on_an_empty_tape_is_unknown(workspace, capsys):
    assert execute(["verify", "--json"]) == 3
    nothing = {"sessions": 0, "messages": 0, "calls": 0, "problems": [], "upkeep": []}
    assert json.loads(capsys.readouterr().out) == {"verdict": "unknown", **nothing}
    assert execute(["verify"]) == 3
    assert "nothing was checked" in capsys.readouterr().out


def test_verify_passes_on_the_sealed_log_of_a_tape_that_was_pruned_empty(workspace, depot, capsys):
    record(workspace, depot, "first")
    workspace.prune(session="first")
    assert execute(["verify"]) == 0
    assert "holds no session, and its log" in capsys.readouterr().out


def test_a_check_of_no_tools_is_unknown(workspace, capsys):
    assert execute(["check", "--junit", "check.xml", "--", *map(str, listing())]) == 3
    assert "no tool to review" in capsys.readouterr().out
    assert ElementTree.parse("check.xml").getroot().get("errors") == "1"


def test_a_diff_of_two_empty_recordings_is_unknown(workspace, depot, capsys):
    for label in ("a", "b"):
        workspace.record([sys.executable, "-c", ""], task=label)
    for pair in (["a", "b"], ["task:a", "task:b"]):
        assert execute(["diff", *pair]) == 3
        assert "nothing else to compare" in capsys.readouterr().out
        assert workspace.diff(*pair).as_json()["verdict"] == "unknown"
    record(workspace, depot, "full")
    assert (workspace.diff("full", "full").verdict, workspace.diff("a", "full").verdict) == ("pass", "fail")


def test_a_diff_of_two_runs_that_reached_no_service_is_unknown(workspace):
    Path("down.yaml").write_text("steps: [{call: look}]")
    runs = [workspace.run("down.yaml", command=[sys.executable, "-c", ""]) for _ in range(2)]
    assert [run.verdict for run in runs] == ["unknown"] * 2
    assert workspace.diff(*runs).verdict == "unknown"
