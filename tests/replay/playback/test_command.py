import sys

import httpx2 as httpx
import pytest
from mcp import Client, StdioServerParameters, types

from tests.replay.playback import orders
from tests.support.processes import CALLTAPE, HOTEL, ROOT


def test_an_api_is_played_from_an_export_under_another_key(ws):
    with orders.serving() as shop:
        proxy, address = ws.listen("proxy", "--api", shop.url, "--session", "shop")
        with httpx.Client(base_url=address, trust_env=False) as http:
            live = orders.shop_once(http, "ann@corp-mail.com")
        proxy.stop()
    ws.run("export", "shop", "-o", "shop.jsonl")
    assert "--listen" in ws.run("playback", "shop.jsonl", status=2).stderr
    ws.env["CALLTAPE_TAPE"] = str(ws.folder / "elsewhere.db")
    playback, address = ws.listen("playback", "shop.jsonl", "--strict")
    with httpx.Client(base_url=address, trust_env=False) as http:
        played = orders.shop_once(http, "somebody.else@corp-mail.com")
        assert {name: got.status_code for name, got in played.items()} == {n: g.status_code for n, g in live.items()}
        for name in ("before", "stats"):
            assert played[name].json() == live[name].json()
        for name in ("logo", "events", "receipt", "paid"):
            assert played[name].content == live[name].content
            assert played[name].headers["content-type"] == live[name].headers["content-type"]
        assert played["again"].json() == live["again"].json() | {"email": "somebody.else@corp-mail.com"}
        assert played["order"].headers["location"] == f"{address}/orders/1"
        assert sorted(http.cookies) == ["a", "b"]

        for path, difference in (("/orders/2", '/id is "1", not "2"'), ("/products?in_stock=0", "/in_stock is")):
            missed = http.get(path)
            assert (missed.status_code, missed.headers["content-type"]) == (403, "application/problem+json")
            assert difference in missed.json()["detail"]
        assert "used up" in http.post("/payments", json={"order": 1}).json()["detail"]
        assert http.post("/payments", json={"order": 1}, headers={"Calltape-Session": "other"}).status_code == 201
    assert playback.stop() == 1
    assert "No recording matches GET /orders/{id}" in playback.stderr and "3 requests had no answer" in playback.stderr
    assert b"somebody.else" not in b"".join(path.read_bytes() for path in ws.folder.glob("elsewhere.db*"))


@pytest.mark.anyio
async def test_official_clients_of_both_eras_each_get_the_whole_recording_on_http(ws):
    agent = ws.agent("proxy", "--", *HOTEL).initialize()
    agent.request("tools/list")
    quote = agent.call("get_quote", room_id="garden-double")["structuredContent"]
    agent.call("create_booking", quote_id=quote["quote_id"], guest={"email": "ann@corp-mail.com"})
    agent.close()
    _, address = ws.listen("playback", "last")
    for mode in ("auto", "legacy", "2026-07-28"):
        async with Client(address, mode=mode) as client:
            assert (await client.call_tool("get_quote", {"room_id": "garden-double"})).structured_content == quote
            wanted = {"quote_id": quote["quote_id"], "guest": {"email": f"{mode}@corp-mail.com"}}
            booked = await client.call_tool("create_booking", wanted)
            assert booked.structured_content["guest"]["email"] == wanted["guest"]["email"]
            assert (await client.call_tool("create_booking", wanted)).is_error


def test_playback_needs_none_of_the_configurations_secrets_and_applies_its_faults(ws):
    agent = ws.agent("proxy", "--", sys.executable, ROOT / "tests/replay/writing/tracker.py", "data.json").initialize()
    teams = agent.call("list_teams")
    agent.close()
    ws.configure(
        {
            "services": {"tracker": {"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "${UNSET_TOKEN}"}}},
            "private": {"guest": {"env": "UNSET_GUEST"}},
            "default": "deny",
            "faults": [{"tool": "list_teams", "error": "Try again.", "times": 1}],
        }
    )
    agent = ws.agent("playback", "last").initialize()
    assert agent.call("list_teams")["_meta"]["calltape/outcome"] == "fault"
    assert agent.call("list_teams") == teams
    assert agent.close() == 0


@pytest.mark.anyio
async def test_a_stateless_recording_with_an_approval_dialog_serves_either_era_without_the_dialog(ws):
    asked = []

    async def approve(context, params):
        asked.append(params)
        fields = params.requested_schema["properties"]
        return types.ElicitResult(action="accept", content={k: v.get("enum", [True])[0] for k, v in fields.items()})

    async def quote(mode, *command):
        server = StdioServerParameters(command=CALLTAPE[0], args=[*CALLTAPE[1:], *command], env=ws.env)
        async with Client(server, mode=mode, elicitation_callback=approve) as client:
            return (await client.call_tool("get_quote", {"room_id": "garden-double"})).structured_content

    ws.configure({"default": "ask", "approvals": {"elicitation": True}})
    live = await quote("auto", "proxy", "--", *HOTEL)
    assert live["total"] == 240 and "initialize" not in [message.method for message in ws.recording().messages]
    assert [await quote(mode, "playback", "last") for mode in ("legacy", "auto")] == [live, live]
    assert len(asked) == 1
