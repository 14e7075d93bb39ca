"""`telemetry.otlp`, judged by what a receiver gets."""

import contextlib
import json
import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

import calltape
from calltape_proxy.runtime import log
from calltape_proxy.telemetry import exporting
from tests.record.helpers import last_task
from tests.record.test_record import ONE_CALL
from tests.support.ledger import COMMAND, Ledger
from tests.support.processes import CALLTAPE, eventually, free_port, require_program
from tests.support.providers import TOKENS_IN, TOKENS_OUT, Provider
from tests.support.web import ACCEPT, STATELESS, fetch, post, rpc_call, streamable
from tests.telemetry.receiver import Receiver, attributes

TRACE, PARENT, OTHER_PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7", "b7ad6b7169203331"
EMAIL, DECLARED = "ana.reyes@corp-mail.com", "moonlit-harbour"


@pytest.fixture
def receiver():
    with contextlib.closing(Receiver()) as started:
        yield started


@pytest.fixture
def said(monkeypatch):
    """What calltape logs in this process."""
    lines = []
    monkeypatch.setattr(log, "say", lines.append)
    return lines


@pytest.fixture
def patient(monkeypatch):
    """On a busy machine even a receiver on loopback can be slow."""
    monkeypatch.setattr(exporting, "PATIENCE", 60)
    monkeypatch.setattr(exporting, "CLOSE_TIMEOUT", 60)
    monkeypatch.setattr(exporting, "LOAD_TIMEOUT", 60)


def workspace(home, url, **config):
    return calltape.Workspace(home.tape, home.configure({"telemetry": {"otlp": url}, **config}))


@pytest.mark.parametrize(("status", "error_type"), [(0, None), (7, "7")])
def test_a_tasks_span_says_how_its_agent_ended(home, receiver, patient, status, error_type):
    workspace(home, receiver.url).record(["sh", "-c", f"exit {status}"])
    span = eventually(receiver.spans)["invoke_agent"]
    assert attributes(span).get("error.type") == error_type
    assert (span.status.code == span.status.STATUS_CODE_ERROR) == bool(status)


def test_a_recorded_task_is_one_trace_across_processes(home, web, receiver, patient):
    provider, shop, ledger = web(lambda body: "Done.", Provider), web(), Ledger(home.folder / "ledger.log")
    home.configure({"telemetry": {"otlp": receiver.url, "headers": {"X-Key": "k"}}})
    curl = [require_program("curl"), "-sSf", "-o", "/dev/null"]
    turn = json.dumps({"model": "scripted", "messages": [{"role": "user", "content": "Book a room."}]})
    steps = [
        [*curl, "--json", turn, f"{provider.url}/v1/chat/completions"],
        [*ONE_CALL, *CALLTAPE, "proxy", "--name", "ledger", "--", *COMMAND, str(ledger.path)],
        [*curl, f"{shop.url}/orders/17"],
        [*curl, "-H", f"traceparent: 00-{TRACE}-{PARENT}-01", f"{shop.url}/traced"],
    ]
    script = " && ".join(map(shlex.join, steps))
    run = calltape.Workspace(home.tape, home.env["CALLTAPE_CONFIG"]).record(["sh", "-c", script], task="job")
    assert run.status == 0

    spans = eventually(lambda: "tools/call book" in receiver.spans() and receiver.spans())
    task, traced = spans.pop("invoke_agent"), spans.pop("GET /traced")
    assert sorted(spans) == ["GET /orders/{id}", "chat scripted", "tools/call book"]
    assert (task.parent_span_id, attributes(task)["calltape.session.label"]) == (b"", "job")
    for span in spans.values():
        assert (span.trace_id, span.parent_span_id, span.kind) == (task.trace_id, task.span_id, Span.SPAN_KIND_CLIENT)
        assert task.start_time_unix_nano < span.start_time_unix_nano < span.end_time_unix_nano < task.end_time_unix_nano
        assert attributes(span)["calltape.task.id"] == run.task
    assert (traced.trace_id.hex(), traced.parent_span_id.hex()) == (TRACE, PARENT)
    assert [link.span_id for link in traced.links] == [task.span_id]
    expected = {
        "chat scripted": {"gen_ai.provider.name": "openai", "gen_ai.usage.output_tokens": TOKENS_OUT},
        "tools/call book": {"mcp.method.name": "tools/call", "gen_ai.tool.name": "book", "network.transport": "pipe"},
        "GET /orders/{id}": {"http.response.status_code": 200, "server.port": shop.server_port},
    }
    for name, some in expected.items():
        assert attributes(spans[name]).items() >= some.items()

    assert [point.as_int for point in receiver.points("gen_ai.client.inference.usage.input_tokens")] == [TOKENS_IN]
    assert [point.count for point in receiver.points("http.client.request.duration")] == [1, 1]
    assert {headers["x-key"] for _, _, headers, _ in receiver.seen} == {"k"}
    assert last_task(home).record.calls == 3  # no export went through the task's forward proxy


def test_callers_outcomes_and_redaction(home, web, receiver, patient):
    ledger = streamable(Ledger(home.folder / "ledger.log"))

    def serve(request):
        if b'"broken"' not in request.body:
            return ledger(request)
        error = {"code": -32603, "message": f"No account for {EMAIL} or {DECLARED}."}
        return request.answer({"jsonrpc": "2.0", "id": 1, "error": error})

    service, header = web(serve), f"00-{TRACE}-{PARENT}-01"
    config = {"private": {"code": {"value": DECLARED}}, "rules": [{"tool": ["admin_wipe"], "action": "deny"}]}
    with workspace(home, receiver.url, **config).proxy(url=service.url, name="ledger", session=EMAIL) as proxy:

        def call(tool, meta=None, headers=None, **arguments):
            post(proxy.url, rpc_call(tool, meta=STATELESS | (meta or {}), **arguments), **(headers or {}))

        call("in_header", headers={"traceparent": header})
        call("in_both", {"traceparent": f"00-{TRACE}-{OTHER_PARENT}-01"}, {"traceparent": header})
        call("unsampled", {"traceparent": f"00-{TRACE}-{PARENT}-00"})
        call("malformed", {"traceparent": [7]}, {"traceparent": f"00-{'0' * 32}-{PARENT}-01"})
        call("book", fail=True, guest="only-in-the-arguments")
        call("admin_wipe")
        call("broken")
        call(f"find {EMAIL} {DECLARED}")

    spans = receiver.spans()
    by_tool = {attributes(span)["gen_ai.tool.name"].split()[0]: span for span in spans.values()}
    assert sorted(by_tool) == ["admin_wipe", "book", "broken", "find", "in_both", "in_header", "malformed"]
    in_header, in_both = by_tool.pop("in_header"), by_tool.pop("in_both")
    assert (in_header.trace_id.hex(), in_header.parent_span_id.hex()) == (TRACE, PARENT)
    assert (in_both.trace_id.hex(), in_both.parent_span_id.hex()) == (TRACE, OTHER_PARENT)
    [(trace, parent)] = {(span.trace_id.hex(), span.parent_span_id) for span in by_tool.values()}
    assert (trace != TRACE, parent) == (True, b"")

    denied = dict.fromkeys(["admin_wipe", "find"], "denied")  # the second would have sent a declared value
    errors = {tool: attributes(span).get("error.type") for tool, span in by_tool.items()}
    assert errors == {"book": "tool_error", "broken": "-32603", "malformed": None} | denied
    assert by_tool["broken"].status.code == Status.STATUS_CODE_ERROR
    assert by_tool["broken"].status.message.startswith("No account for [")
    assert attributes(by_tool["admin_wipe"])["calltape.rule"]
    assert sum(point.as_int for point in receiver.points("calltape.calls")) == 8
    for private in (EMAIL, DECLARED, "only-in-the-arguments"):
        assert private.encode() not in receiver.received


def test_a_path_is_redacted_and_a_receiver_may_take_only_spans(home, web, said, patient):
    shop = web(lambda request: request.answer({}, 404))
    with contextlib.closing(Receiver(["/v1/traces"])) as receiver:
        config = {"private": {"code": {"value": DECLARED}}}
        with workspace(home, f"{receiver.url}/v1/traces", **config).proxy(api=shop.url) as proxy:
            fetch(f"{proxy.url}/codes/{DECLARED}/for/{EMAIL}?page=in-the-query").read()
            fetch(f"{proxy.url}/missing").read()
        span, missing = receiver.spans().values()
    assert span.name.startswith("GET /codes/[") and span.name.endswith("]/for/{id}")
    assert (attributes(missing)["error.type"], said) == ("404", [])
    for private in (EMAIL, DECLARED, "in-the-query"):
        assert private.encode() not in receiver.received


@pytest.mark.parametrize(("collector", "reason"), [("dead", "the connection failed"), ("hanging", "slow to answer")])
def test_a_broken_collector_holds_up_neither_calls_nor_shutdown(home, web, said, monkeypatch, collector, reason):
    # Only what the exporter has learned of the collector can end the wait in time, and no request ever times out.
    monkeypatch.setattr(exporting, "CLOSE_TIMEOUT", 3600)
    monkeypatch.setattr(exporting, "LOAD_TIMEOUT", 60)
    monkeypatch.setattr(exporting, "MAX_QUEUED_SPANS", 5)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600")
    url = f"http://user:{DECLARED}@127.0.0.1:{free_port()}"
    if collector == "hanging":
        url = web(lambda request: request.server.ended.wait()).url
    shop = web()
    with workspace(home, url).proxy(api=shop.url) as proxy, ThreadPoolExecutor(4) as pool:
        statuses = pool.map(lambda n: fetch(f"{proxy.url}/orders", {"n": n}, ACCEPT).status, range(8))
        assert list(statuses) == [200] * 8
    assert len(home.recording().calls) == 8
    [failure, dropped] = said
    assert reason in failure and DECLARED not in failure
    assert dropped.startswith("3 spans were dropped")
    assert all(thread.daemon for thread in threading.enumerate() if thread.name == "calltape-telemetry")


def test_when_it_is_off_a_proxy_on_stdio_loads_none_of_it(home):
    home.env["PYTHONPROFILEIMPORTTIME"] = "1"
    agent = home.agent("proxy", "--", *COMMAND, home.folder / "ledger.log")
    agent.call("book", room=1)
    assert agent.close() == 0
    assert "calltape_proxy.tape.recorder" in agent.stderr
    assert "telemetry" not in agent.stderr and "prometheus" not in agent.stderr


def test_set_up_errors(home, web, monkeypatch):
    shop = web()
    for telemetry, cause in [
        ({"otlp": "localhost:4318"}, "starts with http://"),
        ({"headers": {"a": "b"}}, "needs otlp"),
    ]:
        broken = calltape.Workspace(home.tape, home.configure({"telemetry": telemetry}))
        with pytest.raises(calltape.SetupError, match=cause), broken.proxy(api=shop.url):
            pass
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http", None)
    missing = pytest.raises(calltape.SetupError, match=r"telemetry\.otlp needs the 'otel' extra")
    with missing, workspace(home, shop.url).proxy(api=shop.url):
        pass
    assert [check.id for check in workspace(home, shop.url).doctor().checks if check.verdict == "fail"] == ["telemetry"]
