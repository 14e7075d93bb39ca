"""An anonymous step passes if the service turns it away, and not if the service is down."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.processes import free_port

RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "door", "version": "1"}},
    "tools/list": {"tools": [{"name": "get_item", "inputSchema": {}, "annotations": {"readOnlyHint": True}}]},
}


class Door(BaseHTTPRequestHandler):
    """An MCP server. Without a credential, a tool or method has the status in `statuses`, and 0 hangs up."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        method = request.get("method", self.command)
        reply = {"jsonrpc": "2.0", "id": request.get("id")}
        statuses = {} if "authorization" in self.headers else self.server.statuses
        tool = request.get("params", {}).get("name")
        status = statuses.get(tool, statuses.get(method, statuses.get("*")))
        if status is None and "id" in request:
            self.answer(200, reply | {"result": RESULTS.get(method, {})})
        elif status is None:
            self.answer(202 if request else 405, None)
        elif status:
            error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No."}}
            self.answer(status, error if self.server.explains else None)

    do_GET = do_POST

    def answer(self, status, body):
        raw = json.dumps(body).encode() if body else b""
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(raw)))
        self.end_headers()
        self.wfile.write(raw)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def door():
    with ThreadingHTTPServer(("127.0.0.1", 0), Door) as server:
        server.url, server.statuses, server.explains = f"http://127.0.0.1:{server.server_port}", {}, False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def scenario(url, *, kind="url", call="get_item", others=None, **keys):
    target = {kind: url, "headers": {"Authorization": "Bearer token-for-the-door"}}
    step = {"id": "try", "call": call, "anonymous": True, "outcome": "error", **keys}
    return json.dumps({"version": 2, "target": target, "services": others or {}, "steps": [step]})


@pytest.mark.parametrize("explains", [False, True], ids=["bare", "json-rpc"])
@pytest.mark.parametrize("method", ["*", "tools/call"])
@pytest.mark.parametrize(("status", "verdict"), [(401, "pass"), (403, "pass"), (500, "unknown"), (502, "unknown")])
def test_a_401_or_403_is_a_refusal_and_a_server_failure_is_not(harness, door, status, verdict, method, explains):
    door.statuses, door.explains = {method: status}, explains
    harness.write(scenario(door.url)).run(verdict)
    assert [check.verdict for check in harness.result.checks if check.id == "step:try"] == [verdict]


def test_a_closed_port_is_no_refusal(harness, door):
    others = {"gone": {"url": f"http://127.0.0.1:{free_port()}"}}
    assert "step:try" in harness.write(scenario(door.url, others=others, service="gone")).run("unknown")


def test_an_earlier_refusal_does_not_excuse_a_call_that_gets_no_reply(harness, door):
    door.statuses = {"open_safe": 401, "get_item": 0}
    journey = json.loads(scenario(door.url))
    journey["steps"].insert(0, journey["steps"][0] | {"id": "safe", "call": "open_safe"})
    assert list(harness.write(json.dumps(journey)).run("unknown")) == ["step:try"]


def test_a_legacy_service_refuses_at_its_event_stream(harness, door):
    door.statuses = {"*": 405, "GET": 401}
    harness.write(scenario(door.url)).run("pass")


@pytest.mark.parametrize(
    ("status", "keys", "verdict"), [(401, {}, "pass"), (502, {}, "unknown"), (503, {"status": 503}, "pass")]
)
def test_an_apis_gateway_failure_is_no_refusal(harness, door, status, keys, verdict):
    door.statuses = {"*": status}
    harness.write(scenario(door.url, kind="api", call="GET /items", **keys)).run(verdict)
