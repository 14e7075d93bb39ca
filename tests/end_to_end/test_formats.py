"""Real files of each released format, which every later release must open whole. The fixtures are never edited."""

import json
import re
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.support.processes import HOTEL, ROOT

FORMATS = sorted((ROOT / "tests" / "fixtures").glob("v*"))
CALLS = [("search_rooms", "ok"), ("get_quote", "ok"), ("create_booking", "ok"), ("create_booking", "duplicate")]
CUSTOMER = "GET /customers/{id}"


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def old(request, ws):
    shutil.copytree(request.param, ws.folder, dirs_exist_ok=True)
    ws.env |= {"CALLTAPE_KEY": "the-key-of-the-fixtures", "CALLTAPE_CONFIG": str(ws.folder / "config.yaml")}
    return ws


def test_the_tape_and_the_export_open_whole_and_unaltered(old):
    on_tape, exported = (old.json("show", session) for session in ("fixture", "session.jsonl"))
    for shown in (on_tape, exported):
        assert [(call["name"], call["outcome"]) for call in shown["calls"]] == CALLS
        booking = shown["calls"][2]
        assert booking["service_arguments"]["guest"]["email"] == "[private:guest_email]"
        assert (booking["terms"], booking["approval"]["answer"]) == ({"total": 240}, "approve")
    assert on_tape["messages"] == exported["messages"]
    old.run("verify")
    old.run("verify", "session.jsonl")
    assert old.agent("playback", "session.jsonl").call("search_rooms", guests=2) == on_tape["calls"][0]["result"]


def test_the_scenario_and_the_configuration_still_run_onto_the_old_tape(old):
    address = old.spawn([*HOTEL, "--port", "0"]).address()
    old.env["HOTEL_URL"] = address
    assert old.json("run", "scenario.yaml")["verdict"] == "pass"
    old.run("verify")


@pytest.mark.parametrize("old", FORMATS[1:], indirect=True, ids=lambda folder: folder.name)
def test_the_exported_task_and_the_baseline_open_whole(old):
    on_tape, exported = (old.json("show", task) for task in ("task:lookup", "task.jsonl"))
    for shown in (on_tape, exported):
        assert [(call["name"], call["turn"]) for call in shown["calls"]] == [("get_customer", 1), (CUSTOMER, 1)]
        assert shown["prompt"] == "What is the email of customer 7?"
        assert shown["answer"] == f"It is {shown['calls'][1]['result']['body']['email']}."
    assert on_tape["turns"] == exported["turns"]

    audit = old.json("audit", "--baseline", "baseline.json")
    known = {(row["direction"], row["new"]) for row in audit["findings"] if row["outcome"] == "exposed"}
    assert known == {("to-agent", False), ("to-model", False), ("in-answer", False)}
    assert audit["baseline"]["fixed"] == []

    lines = map(json.loads, (old.folder / "task.jsonl").read_text().splitlines())
    targets = {line["session"]["protocol"]: line["session"]["target"] for line in lines if "session" in line}
    played = old.run("playback", "task.jsonl", "--", sys.executable, "agent.py", targets["model"], targets["api"])
    assert "pass: played 2 of 2 turns and 1 of 1 call" in played.stderr


def test_files_from_a_newer_release_say_so(old):
    with closing(sqlite3.connect(old.tape)) as tape, tape:
        tape.execute("UPDATE alembic_version SET version_num = '999'")
    assert "newer release" in old.run("sessions", status=2).stderr
    for name, command in (
        ("session.jsonl", ["show"]),
        ("scenario.yaml", ["run"]),
        ("config.yaml", ["try", "--config"]),
    ):
        path = old.folder / name
        path.write_text(re.sub(r'(version"?: ?)\d', r"\g<1>999", path.read_text(), count=1))
        assert "newer release" in old.run(*command, name, status=2).stderr
