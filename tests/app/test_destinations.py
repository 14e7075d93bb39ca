"""A bad path for a report is refused before the work, which may be long and make real writes."""

import os
import sys
from pathlib import Path

import pytest

from calltape import SetupError, Workspace
from calltape.cli.main import execute
from tests.app.helpers import use_environment

SERVICE = [sys.executable, "-c", "open('started', 'w')"]
COMMANDS = {
    "run": ["run", "order.yaml"],
    "probe": ["probe", "order.yaml"],
    "check": ["check"],
    "eval": ["eval", "cases.json", "--agent", "true"],
}
METHODS = {
    "run": lambda workspace, **files: workspace.run("order.yaml", command=SERVICE, **files),
    "probe": lambda workspace, **files: workspace.probe("order.yaml", command=SERVICE, **files),
    "check": lambda workspace, **files: workspace.check(command=SERVICE, **files),
    "eval": lambda workspace, **files: workspace.evaluate("cases.json", agent="true", command=SERVICE, **files),
}
BAD = [
    ("junit", "tape.db", "part of the tape"),
    ("html", "tape.db.key", "part of the tape"),
    ("junit", "order.yaml/report.xml", "Not a directory"),
    ("html", ".", "Is a directory"),
]


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    use_environment(monkeypatch, tmp_path)
    monkeypatch.setenv("CALLTAPE_TAPE", str(tmp_path / "tape.db"))
    Path("order.yaml").write_text("steps: [{call: order}]")
    Path("cases.json").write_text('[{"messages": [{"role": "user", "content": "Hi"}], "expectedCall": []}]')


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize(("option", "path", "said"), BAD)
def test_the_service_is_not_started(name, option, path, said):
    with pytest.raises(SetupError, match=f"{said}.*--{option}"):
        execute([*COMMANDS[name], f"--{option}", path, "--", *SERVICE])
    with pytest.raises(SetupError, match=f"{said}.*--{option}"):
        METHODS[name](Workspace(), **{option: path})
    assert not Path("started").exists()


@pytest.mark.parametrize("name", ["probe", "eval"])
def test_nor_for_a_bad_output(name):
    with pytest.raises(SetupError, match="Not a directory"):
        execute([*COMMANDS[name], "-o", "order.yaml/out", "--", *SERVICE])
    with pytest.raises(SetupError, match="Not a directory"):
        METHODS[name](Workspace(), output="order.yaml/out")
    assert not Path("started").exists()


def test_an_audit_is_refused_before_it_reads_a_session():
    with pytest.raises(SetupError, match=r"Is a directory.*--sarif"):
        execute(["audit", "missing", "--sarif", "."])
    with pytest.raises(SetupError, match=r"Is a directory.*--sarif"):
        Workspace().audit("missing", sarif=".")


def test_a_good_path_is_accepted_and_the_check_leaves_nothing_behind():
    with pytest.raises(SetupError, match="No session or file"):
        Workspace().audit("missing", junit="new/audit.xml", html=os.devnull, sarif=os.devnull)
    assert not Path("new").exists()
