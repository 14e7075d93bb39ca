import json
import shlex
import sqlite3
from contextlib import closing

import pytest

from tests.support.processes import HOTEL, Workspace

NAME = "Zebulon Quarrington"
KEEPS_NAMES = {"redact": {"kinds": {"name": False}}}  # so that the name is on the tape until it is declared
LATE = {"private": {"guest_name": {"value": NAME}}}


def book(agent):
    room = agent.call("search_rooms", guests=2)["structuredContent"]["rooms"][0]["id"]
    quote = agent.call("get_quote", room_id=room)["structuredContent"]["quote_id"]
    return agent.call("create_booking", quote_id=quote, guest={"name": NAME, "email": "zeb@example.org"})


@pytest.fixture
def elsewhere(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("elsewhere"))
    yield workspace
    workspace.close()


@pytest.mark.parametrize("declared_in_time", [True, False])
@pytest.mark.parametrize("words", [["Zebulon O'Quarry"], ["Zebulon", "Quarry"]], ids=["quoted", "two words"])
def test_a_value_in_the_services_command_is_removed_however_it_is_quoted(ws, ledger, words, declared_in_time):
    config = {"private": {"guest_name": {"value": " ".join(words)}}}
    ws.configure(config if declared_in_time else {})
    others = [
        "https://example.org/?token=k3Jd9sLq0aZx",
        "--password=hunter2hunter2",
        "Authorization: Bearer abcdef123456",
    ]
    agent = ws.agent("proxy", *ledger.target, *words, *others).initialize()
    agent.close()
    assert (b"Quarry" not in ws.stored_bytes()) == declared_in_time
    ws.configure(config)
    exported = ws.run("export", "last", "-o", "-").stdout
    ws.run("scrub")
    assert "guest_name" in exported and b"Quarry" not in exported.encode() + ws.stored_bytes()
    assert len(shlex.split(ws.json("sessions")[0]["target"].partition("guest_name")[2].partition(" ")[2])) == 3
    ws.run("verify")


def test_an_export_is_clean_and_works_without_the_key(ws, elsewhere):
    ws.configure(KEEPS_NAMES)
    agent = ws.agent("proxy", "--name", "hotel", "--", *HOTEL).initialize()
    book(agent)
    agent.close()
    ws.configure(LATE)
    files = [elsewhere.folder / f"trip.{suffix}" for suffix in ("jsonl", "har", "html")]
    for file in files:
        ws.run("export", "last", "-o", file)
        assert "guest_name" in (text := file.read_text())
        assert not any(value in text for value in ("Quarrington", "zeb@", (ws.folder / "tape.db.key").read_text()[:32]))
    entries = json.loads(files[1].read_text())["log"]["entries"]
    assert [entry["comment"] for entry in entries][-2:] == ["get_quote", "create_booking"]
    assert "booking_id" in json.loads(entries[-1]["response"]["content"]["text"])["result"]["structuredContent"]
    assert "part of the tape" in ws.run("export", "last", "-o", "tape.db.key", status=2).stderr

    # The file's own wording cannot be redacted, so this value is bound to be left.
    ws.configure({"private": {"word": {"value": "startedDateTime"}}})
    assert "nothing was written" in ws.run("export", "last", "-o", "left.har", status=1).stderr
    assert not (ws.folder / "left.har").exists()

    elsewhere.run("verify", "trip.jsonl")
    assert elsewhere.run("export", "trip.jsonl", "-o", "-").stdout == files[0].read_text()
    assert not list(elsewhere.folder.glob("tape.db*"))
    assert [elsewhere.json("import", "trip.jsonl")["new"] for _ in range(2)] == [True, False]
    assert elsewhere.json("verify")["calls"] == 3
    played = elsewhere.agent("playback", "trip.jsonl").initialize()
    assert played.call("search_rooms", guests=2)["structuredContent"] == ws.recording().calls[0].data

    files[0].write_text(files[0].read_text().replace("confirmed", "cancelled"))
    assert "edited" in elsewhere.run("verify", "trip.jsonl", status=1).stdout
    assert "edited" in elsewhere.run("import", "trip.jsonl", status=2).stderr


def test_scrub_verify_and_prune_beside_a_running_proxy(ws):
    ws.run("verify", status=3)
    assert "Say what to remove" in ws.run("prune", status=2).stderr
    ws.configure(KEEPS_NAMES)
    agent = ws.agent("proxy", "--", *HOTEL).initialize()
    book(agent)
    assert NAME.encode() in ws.stored_bytes()
    ws.configure(LATE | {"retention": {"days": 0}})
    assert "Restart it" in ws.run("scrub").stderr
    assert b"Quarrington" not in ws.stored_bytes()
    assert ws.json("prune")["open"] == [id_ := ws.recording().session.id]
    agent.call("search_rooms", guests=1)
    agent.close()
    verified = ws.json("verify")
    assert (verified["calls"], [entry["action"] for entry in verified["upkeep"]]) == (4, ["scrub"])

    with closing(sqlite3.connect(ws.tape)) as database, database:
        database.execute("UPDATE messages SET body = replace(body, 'confirmed', 'cancelled')")
    assert f"Session {id_}: message" in ws.run("verify", "last", status=1).stdout
    assert "Spared as altered" in ws.run("prune", status=1).stderr
    assert "Removed 1 session" in ws.run("prune", "--older-than", "0s", "--force").stdout
    assert "prune: 1 session, with altered records" in ws.run("verify").stdout
