"""The benchmark's own guards, on a stand-in program. The services themselves run in `make bench`."""

import sys

import pytest

from tests.bench.regression import harness, report, services
from tests.bench.regression.deployment import Deployment
from tests.bench.regression.harness import Result
from tests.bench.regression.service import GOOD, BenchError, Build, Fault, Patch, Service


class Till(Service):
    name = "till"
    version = "1.0"
    copied = ("till.py",)
    bad = [Build(name, "It is wrong", [Patch("till.py", "20", "0")]) for name in ("no-tax", "crash", "unreachable")]
    harmless = [Build(name, "It is fine", []) for name in ("reworded", "new-field")]

    def __init__(self, installed=None):
        self.installed = installed

    def install(self):
        return self.installed

    def seed(self, place):
        (place.data / "sales").write_text("seed")


@pytest.fixture
def deployment(tmp_path):
    installed = tmp_path / "installed"
    installed.mkdir()
    (installed / "till.py").write_text("tax = 20")
    (installed / "library.py").write_text("tax = 20")
    with Deployment(Till(installed), tmp_path / "work") as deployment:
        yield deployment


def test_a_build_leaves_neither_its_patch_nor_its_data_to_the_next(deployment):
    program, sales = deployment.place.program / "till.py", deployment.place.data / "sales"
    deployment.deploy(Till.bad[0], "seed")
    assert program.read_text() == "tax = 0"
    assert (deployment.service.installed / "till.py").read_text() == "tax = 20"
    sales.write_text("damaged")

    deployment.deploy(GOOD, "seed")
    assert (program.read_text(), sales.read_text()) == ("tax = 20", "seed")


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (Patch("till.py", "21", "0"), "0 times"),
        (Patch("till.py", " ", ""), "2 times"),
        (Patch("absent.py", "20", "0"), "not a file of the program's copy"),
        (Patch("library.py", "20", "0"), "not a file of the program's copy"),
    ],
)
def test_a_patch_that_does_not_apply_is_an_error(deployment, patch, message):
    with pytest.raises(BenchError, match=message):
        deployment.patch(Build("broken", "It is wrong", [patch]))
    assert (deployment.service.installed / "library.py").read_text() == "tax = 20"


# Stands in for calltape: `scenario` writes its arguments as the file, and `run --update` refuses a file with no reset.
NEEDS_A_RESET = """
import pathlib, sys
file = pathlib.Path("scenario.yaml")
if sys.argv[2] == "scenario":
    file.write_text(" ".join(sys.argv[2:]))
elif "--reset" not in file.read_text():
    sys.exit(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("refusal", "expected"),
    [("Add --start or --reset.", Result(reset=True)), ("No.", Result(problem="`run --update` exited with 1"))],
)
def test_a_reset_is_added_only_when_calibration_asks_for_one(deployment, monkeypatch, refusal, expected):
    monkeypatch.setattr(harness, "CALLTAPE", [sys.executable, "-c", NEEDS_A_RESET, refusal])
    result = Result()
    harness.calibrate(deployment, "45b1", None, result)
    assert result == expected


@pytest.mark.parametrize(("control", "caught"), [(0, "1 of 3"), (1, "0 of 3")])
def test_only_status_1_is_a_catch_and_only_while_the_good_build_passes(control, caught):
    statuses = {"no-tax": 1, "crash": 2, "unreachable": 3, "reworded": 0, "new-field": 3}
    result = Result(repeats=[0, 1], builds=statuses, control=control)
    table = report.render([report.Row(Till(), Till.bad + Till.harmless, 2, result)])
    assert f"| till | 1.0 | no | no | 1 of 2 | {caught} | 1 of 2 |" in table


def test_held_out_services_have_totals_of_their_own():
    held_out = Till()
    held_out.held_out = True
    rows = [
        report.Row(Till(), [], 2, Result(repeats=[0, 0], control=0)),
        report.Row(held_out, [], 2, Result(problem="x")),
    ]
    known, others = report.render(rows).split("### Held-out services")
    assert "Good runs passed: 2 of 2" in known
    assert "Good runs passed: 0 of 2" in others


def test_an_error_of_probe_counts_as_confirmed_only_if_a_direct_request_showed_it():
    till = Till()
    till.faults = [Fault("It sells twice", ["retry sell"], bool), Fault("It was mended", ["race sell"], bool)]
    severities = {"retry": "error", "race": "error", "bad-argument": "warning"}
    found = [{"probe": name, "step": "sell", "severity": each, "detail": "Oh."} for name, each in severities.items()]
    result = Result(control=0, probed={"findings": found, "held": [], "unknown": []}, confirmed=["retry sell"])
    table = report.render([report.Row(till, [], 0, result)])
    assert "| till | 2 | 1 | 1 | 0 | 0 | It sells twice |" in table
    assert table.endswith("confirmed: 1.\n- till: race sell: Oh.")


@pytest.mark.parametrize("service", services.load().values(), ids=lambda service: service.name)
def test_each_service_has_enough_builds(service):
    names = [build.name for build in service.bad + service.harmless]
    assert len(service.bad) >= 3
    assert len(service.harmless) >= 2
    assert len(set(names)) == len(names)
