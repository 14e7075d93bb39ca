"""Real files of each released format, which every later release must open whole. The fixtures are never edited."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.processes import HOTEL, ROOT

FORMATS = sorted((ROOT / "tests" / "fixtures").glob("v*"))
CALLS = [("search_rooms", "ok"), ("get_quote", "ok"), ("create_booking", "ok"), ("create_booking", "duplicate")]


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
        path.write_text(
            path.read_text().replace("version: 1", "version: 999").replace('"version":1', '"version":999', 1)
        )
        assert "newer release" in old.run(*command, name, status=2).stderr
