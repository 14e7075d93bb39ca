import json
import urllib.request

import pytest

from tests.support import postgres
from tests.support.processes import HOTEL, eventually


@pytest.fixture
def team(ws):
    ws.env |= {"CALLTAPE_TAPE": postgres.server().database(), "CALLTAPE_KEY": "one key for the whole team"}
    return ws


@pytest.fixture
def hotel(ws):
    return ws.spawn([*HOTEL, "--port", "0"]).address()


def bookings(hotel):
    with urllib.request.urlopen(hotel.removesuffix("/mcp") + "/state", timeout=60) as reply:
        return len(json.load(reply)["bookings"])


def quote(agent):
    room = agent.call("search_rooms", guests=2)["structuredContent"]["rooms"][0]["id"]
    return agent.call("get_quote", room_id=room)["structuredContent"]["quote_id"]


def test_two_proxies_share_holds_and_duplicates_and_the_commands_work(team, hotel):
    rules = [{"tool": "create_booking", "action": "ask"}]
    team.configure({"tools": {"create_booking": {"duplicates": "block"}}, "rules": rules})
    # One after the other, so that `last` is the second.
    one, two = (team.agent("proxy", "--name", "hotel", "--url", hotel).initialize() for _ in range(2))
    booking = {"quote_id": quote(one), "guest": {"name": "Zebulon Quarrington"}}
    held = one.start_call("create_booking", **booking)
    [hold] = eventually(lambda: team.json("approvals"))
    assert bookings(hotel) == 0
    team.run("approve", hold["id"])
    assert not one.reply(held)["result"].get("isError")
    assert two.call("create_booking", **booking)["_meta"]["calltape/outcome"] == "duplicate"
    assert bookings(hotel) == 1
    assert (one.close(), two.close()) == (0, 0)

    team.configure({"private": {"guest": {"value": "Zebulon Quarrington"}}})
    said = one.stderr + two.stderr
    for command, expected in [
        ("sessions", "hotel"),
        ("tail --no-follow", "duplicate"),
        ("scrub", "in 2 sessions"),
        ("show last", "[private:guest]"),
        ("audit last", "blocked"),
        ("export last -o two.jsonl", "1 call"),
        ("prune --older-than 0s", "Removed 2 sessions"),
        ("import two.jsonl", "Imported 1 call"),
        ("verify", "1 session, "),
    ]:
        done = team.run(*command.split())
        assert expected in done.stdout
        said += done.stdout + done.stderr
    assert postgres.PASSWORD not in said + (team.folder / "two.jsonl").read_text()


def test_the_server_restarts_under_a_proxy(team, hotel):
    agent = team.agent("proxy", "--url", hotel).initialize()
    agent.request("tools/list")
    quote_id = quote(agent)
    assert not agent.call("create_booking", quote_id=quote_id).get("isError")
    postgres.server().stop()
    try:
        assert not agent.call("search_rooms", guests=1).get("isError")
        assert "could not record" in agent.call("create_booking", quote_id=quote_id)["content"][0]["text"]
        assert bookings(hotel) == 1
    finally:
        postgres.server().start()
    assert not agent.call("create_booking", quote_id=quote_id).get("isError")
    assert agent.close() == 0
    recording = team.recording()
    assert sum(call.name == "create_booking" and call.sent for call in recording.calls) == bookings(hotel) == 2
    assert "gap" in [message.kind for message in recording.messages]
    team.run("verify")
    assert postgres.PASSWORD not in agent.stderr
