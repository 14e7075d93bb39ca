"""Every pairing of an agent's transport with a service's, and what happens when a service misbehaves."""

import json
import os
import shlex
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client

from tests.support.ledger import COMMAND
from tests.support.processes import CALLTAPE, HOTEL, Workspace, eventually, free_port
from tests.support.web import ACCEPT, STATELESS, fetch, legacy, messages, open_session, post, rpc_call, streamable

EMAIL = "margit.olsen@hotelmail.org"


@pytest.fixture(scope="module")
def hotel(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("hotel"))
    yield workspace.spawn([*HOTEL, "--port", "0"]).address()
    workspace.close()


def through_proxy(ws, agent, target):
    if agent == "http":
        return ws.listen("proxy", *target)[1]
    return StdioServerParameters(command=CALLTAPE[0], args=[*CALLTAPE[1:], "proxy", *map(str, target)], env=ws.env)


@pytest.mark.anyio
@pytest.mark.parametrize("era", ["auto", "legacy"])
@pytest.mark.parametrize("agent", ["stdio", "http"])
@pytest.mark.parametrize("service", ["stdio", "http"])
async def test_the_official_client_books_a_room_with_an_email_that_it_never_sees(ws, hotel, era, agent, service):
    ws.configure({"private": {"guest_email": {"value": EMAIL, "fill": {"create_booking": "/guest/email"}}}})
    target = ["--", *HOTEL] if service == "stdio" else ["--url", hotel]
    async with Client(through_proxy(ws, agent, target), mode=era) as client:
        assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[era]
        rooms = (await client.call_tool("search_rooms", {"guests": 2})).structured_content["rooms"]
        quote = (await client.call_tool("get_quote", {"room_id": rooms[0]["id"]})).structured_content
        booked = await client.call_tool("create_booking", {"quote_id": quote["quote_id"], "guest": {"name": "M"}})
        [tool] = [tool for tool in (await client.list_tools()).tools if tool.name == "create_booking"]
    assert '"email":' not in json.dumps(tool.input_schema)
    assert booked.structured_content["guest"]["email"] == "[private:guest_email]"
    if service == "http":
        assert EMAIL in json.dumps(json.load(fetch(hotel.replace("/mcp", "/state")))["bookings"][-1])
    ws.close()
    assert [(call.tool_class, call.outcome) for call in ws.recording().calls] == [("read", "ok")] * 2 + [
        ("write", "ok")
    ]
    assert EMAIL.encode() not in ws.stored_bytes()


@pytest.mark.anyio
@pytest.mark.parametrize("agent", ["stdio", "http", "sse"])
async def test_a_legacy_service_serves_every_kind_of_agent(ws, ledger, web, agent):
    ws.configure({"rules": [{"class": "read", "action": "allow"}], "default": "deny"})
    server = through_proxy(ws, "stdio" if agent == "stdio" else "http", ["--url", web(legacy(ledger)).url + "/sse"])
    async with Client(sse_client(server) if agent == "sse" else server, mode="legacy") as client:
        assert (await client.call_tool("echo", {"a": 1})).structured_content == {"a": 1}
        assert (await client.call_tool("book", {})).meta == {"calltape/outcome": "denied"}
    assert ledger.calls() == []
    ws.close()
    assert [call.outcome for call in ws.recording().calls] == ["ok", "denied"]


def test_a_stdio_service_reaches_an_http_agent_with_progress_and_its_own_requests(ws, ledger):
    _, url = ws.listen("proxy", *ledger.target)
    session = {**ACCEPT, **open_session(url)}
    progress, reply = messages(fetch(url, rpc_call("progress", meta={"progressToken": 9}), session))
    assert (progress["params"]["progressToken"], reply["id"]) == (9, 1)
    stream = messages(fetch(url, rpc_call("sample", 2), session))
    assert fetch(url, {"jsonrpc": "2.0", "id": next(stream)["id"], "result": {"said": "hi"}}, session).status == 202
    assert next(stream)["result"]["structuredContent"] == {"said": "hi"}
    assert fetch(url, b"{nope", session).status == 400
    assert fetch(url, None, session, "DELETE").status == 200
    assert fetch(url, rpc_call("echo"), session).status == 404


def test_each_failure_of_an_http_service_is_one_error_and_a_write_is_never_resent(ws, web):
    def handle(request):
        status = json.loads(request.body)["params"]["arguments"]["status"]
        request.answer(b"<html>Oops</html>", status, {"content-type": "text/html"}) if status else request.hang_up()

    service = web(handle)
    agent = ws.agent("proxy", "--url", service.url)
    errors = [agent.reply(agent.start_call("book", status=status))["error"] for status in (401, 404, 502, 0)]
    assert [
        words in error["message"] for words, error in zip(["401", "404", "502", "hung up"], errors, strict=True)
    ] == [True] * 4
    assert all(not -32768 <= error["code"] <= -32000 for error in errors)
    assert agent.close() == 0
    assert len(service.seen) == 4 and agent.stdout.count("\n") == 4
    assert [call.outcome for call in ws.recording().calls] == ["error", "error", "uncertain", "uncertain"]


def test_a_connection_that_the_service_closes_unannounced_fails_nothing(ws, ledger, web):
    def handle(request):
        streamable(ledger, events=False)(request)
        request.hang_up()

    agent = ws.agent("proxy", "--url", web(handle).url).initialize()
    agent.request("tools/list")
    assert not any(agent.call(tool, n=n)["isError"] for n in range(20) for tool in ("echo", "book"))
    assert ledger.calls() == [{"n": n} for n in range(20)]


def test_an_expired_session_fails_one_request_and_is_opened_again(ws, ledger, web):
    def handle(request):
        expired = (
            request.command == "POST" and request.headers["mcp-session-id"] == "session-1" and b"book" in request.body
        )
        request.answer(status=404) if expired else streamable(ledger)(request)

    agent = ws.agent("proxy", "--url", web(handle).url).initialize()
    assert "404" in agent.reply(agent.start_call("book", n=1))["error"]["message"]
    assert agent.call("book", n=2)["structuredContent"] == {"n": 2}
    assert ledger.calls() == [{"n": 2}]


@pytest.mark.parametrize("agent", ["stdio", "http"])
def test_mirrored_headers_are_made_from_the_filled_body_and_the_unstripped_schema(ws, ledger, web, agent):
    properties = {"to": {"type": "string", "x-mcp-header": "To"}, "city": {"type": "string", "x-mcp-header": "City"}}
    ledger.tools = [{"name": "book", "inputSchema": {"type": "object", "properties": properties}}]

    def handle(request):
        if b'"book"' in request.body and not request.headers["mcp-param-to"]:
            return request.answer({"jsonrpc": "2.0", "id": 1, "error": {"code": -32020, "message": "mismatch"}}, 400)
        return streamable(ledger)(request)

    ws.configure({"private": {"guest_email": {"value": EMAIL, "fill": {"book": "/to"}}}})
    service, call = web(handle), rpc_call("book", meta=STATELESS, city="Tromsø")
    if agent == "stdio":
        assert "result" in ws.agent("proxy", "--url", service.url).request("tools/call", call["params"])
    else:
        assert "result" in post(
            ws.listen("proxy", "--url", service.url)[1], call, **{"mcp-method": "tools/call", "mcp-name": "book"}
        )
    headers = service.seen[-1][2]
    assert [headers[f"mcp-{name}"] for name in ("name", "param-to", "param-city")] == [
        "book",
        EMAIL,
        "=?base64?VHJvbXPDuA==?=",
    ]
    assert ledger.calls() == [{"city": "Tromsø", "to": EMAIL}]


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="descriptors are counted in /proc")
def test_dropped_sessions_give_back_their_processes_and_descriptors(ws, ledger):
    ws.configure({"limits": {"idle": 3, "sessions": 20}})
    proxy, url = ws.listen("proxy", "--", "sh", "-c", shlex.join([*COMMAND, str(ledger.path)]) + "; sleep 600")

    def descriptors():
        links = [path.resolve() for path in Path(f"/proc/{proxy.popen.pid}/fd").iterdir()]
        return len([link for link in links if "tape.db" not in link.name])

    def groups():
        return {pid for pid in leaders if Path(f"/proc/{pid}").exists()}

    leaders, baseline = set(), descriptors()
    for _ in range(200):
        reply = post(url, rpc_call("echo", pid=True), **open_session(url))
        pid = reply["result"]["structuredContent"]["pid"]
        leaders |= {pid, os.getpgid(pid)}
    eventually(lambda: not groups() and descriptors() <= baseline + 1)


def test_a_dead_service_is_one_clear_line_for_either_agent(ws):
    url = f"http://127.0.0.1:{free_port()}/mcp"
    agent = ws.agent("proxy", "--url", url)
    assert "Cannot connect" in agent.request("initialize")["error"]["message"]
    proxy, address = ws.listen("proxy", "--url", url)
    response = fetch(address, rpc_call("book"))
    assert response.status == 502 and "Cannot connect" in json.load(response)["error"]["message"]
    assert (agent.close(), proxy.stop()) == (0, 0)
    assert [len(process.stderr.splitlines()) for process in (agent, proxy)] == [2, 2]
    assert [call.outcome for call in ws.recording().calls] == ["error"]
