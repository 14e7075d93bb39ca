import json
import urllib.request

import httpx2
import pytest

from tests.bench.console import pages
from tests.support import postgres
from tests.support.model import ScriptedModel, call
from tests.support.processes import HOTEL, eventually, outcome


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
    keeps_names = {"kinds": {"name": False}}  # so that scrub has a name to remove
    team.configure({"tools": {"create_booking": {"duplicates": "block"}}, "rules": rules, "redact": keeps_names})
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


def test_three_proxies_race_and_each_write_and_each_place_in_a_limit_is_taken_once(team, ledger):
    limit = {"tool": "confirm", "action": "allow", "limit": 7, "scope": "task"}
    rules = [limit, {"tool": "confirm", "action": "deny"}]
    team.configure({"tools": {"book": {"duplicates": "block"}}, "rules": rules})
    agents = [team.agent("proxy", "--session", "trip", *ledger.target) for _ in range(3)]
    for agent in agents:
        agent.call("book", warm=agent.popen.pid)
    booking = [(agent, agent.start_call("book", room=room)) for room in range(40) for agent in agents]
    confirming = [(agent, agent.start_call("confirm", n=n)) for n in range(5) for agent in agents]
    for calls, expected in ((booking, 40), (confirming, 7)):
        assert [outcome(agent.reply(id_)["result"]) for agent, id_ in calls].count("ok") == expected
    assert sorted(call["room"] for call in ledger.calls() if "room" in call) == list(range(40))
    assert len(ledger.calls("confirm")) == 7
    assert [agent.close() for agent in agents] == [0, 0, 0]
    assert "3 sessions" in team.run("verify").stdout


def test_a_recording_is_played_back_rerun_scored_and_shown(team, hotel):
    team.configure({"rules": [{"tool": "create_booking", "action": "ask"}]})
    console = team.listen("console")[1]
    agent = team.agent("proxy", "--name", "hotel", "--session", "trip", "--url", hotel).initialize()
    agent.request("tools/list")
    quote_id = quote(agent)
    held = agent.start_call("create_booking", quote_id=quote_id)
    [hold] = eventually(lambda: team.json("approvals"))
    team.run("approve", hold["id"], "--for", "always")
    booked = agent.reply(held)["result"]["structuredContent"]
    assert agent.close() == 0
    assert "create_booking" in team.run("grants").stdout
    team.run("grants", "--revoke", "all")
    assert team.json("grants") == []
    assert "ask" in team.run("try", "trip").stdout

    player = team.agent("playback", "trip").initialize()
    assert player.call("create_booking", quote_id=quote(player))["structuredContent"] == booked
    assert (player.close(), bookings(hotel)) == (0, 1)

    team.run("scenario", "trip", "-o", "trip.yaml", "--state", hotel.removesuffix("/mcp") + "/state")
    team.run("run", "--update", "trip.yaml")
    [rerun] = team.json("run", "trip.yaml")["scenarios"]
    assert (rerun["verdict"], bookings(hotel)) == ("pass", 5)  # calibration books three times
    team.run("diff", rerun["session"], rerun["session"])

    team.run("cases", "trip", "--prompt", "Book", "-o", "cases.json", "--tools-output", "tools.json")
    with ScriptedModel({"Book": [call("search_rooms", guests=2)]}) as model:
        scores = team.json("eval", "cases.json", "--tools", "tools.json", *model.options, status=1)
    assert scores["metrics"]["completion"] == scores["metrics"]["completion"] | {"passed": 0, "total": 1}
    assert {check["id"]: check["verdict"] for check in team.json("doctor", status=None)["checks"]}["tape"] == "pass"
    team.run("verify")

    session = f"/sessions/{team.recording('trip').session.id}"
    with httpx2.Client(base_url=console.partition("/?")[0], trust_env=False) as browser:
        browser.get(console)
        for path in pages(1).values():
            browser.get(path.replace(f"/sessions/{0:012x}", session).replace("call=200", "call=1")).raise_for_status()
        assert "create_booking" in browser.get("/tools").text
        assert "trip" in browser.get("/runs").text
        assert "create_booking" in browser.get(f"{session}/download/scenario").text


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
