"""A request's body that is over the limit is streamed where no guard has to read it, and is refused elsewhere."""

import contextlib
import http.client
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import h11
import pytest

from tests.support.processes import eventually

BODY = random.Random(0).randbytes(3 << 20)
START = 1_200_000
SMALL_LIMIT = {"limits": {"message_mb": 1}}


@pytest.fixture
def service():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(30)
        yield listening


def listen(ws, service, config=SMALL_LIMIT):
    ws.configure(config)
    return ws.listen("proxy", "--api", f"http://127.0.0.1:{service.getsockname()[1]}")[1].removeprefix("http://")


@contextlib.contextmanager
def started_upload(address, service, *, chunked=False):
    """Yields both ends, once the service has been reached by an upload whose end the agent has yet to send."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=30)) as agent:
        agent.putrequest("PUT", "/files/7")
        agent.putheader(*(("Transfer-Encoding", "chunked") if chunked else ("Content-Length", len(BODY))))
        agent.endheaders(b"%x\r\n%b\r\n" % (START, BODY[:START]) if chunked else BODY[:1000])
        with service.accept()[0] as accepted:
            accepted.settimeout(30)
            yield agent, accepted


def receive(accepted):
    reader, body = h11.Connection(h11.SERVER), b""
    while not isinstance(event := reader.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            reader.receive_data(accepted.recv(1 << 20))
        elif isinstance(event, h11.Data):
            body += event.data
    return body, list(event.headers)


def test_an_upload_over_the_limit_is_committed_and_then_streamed(ws, service):
    address = listen(ws, service)
    endings = {False: BODY[1000:], True: b"%x\r\n%b\r\n0\r\nSum: 7\r\n\r\n" % (len(BODY) - START, BODY[START:])}
    for chunked, ending in endings.items():
        with started_upload(address, service, chunked=chunked) as (agent, accepted), ThreadPoolExecutor() as pool:
            assert ws.recording().calls[-1].outcome == "uncertain"
            pool.submit(agent.send, ending)
            assert receive(accepted) == (BODY, [(b"sum", b"7")] * chunked)
            accepted.sendall(b"HTTP/1.1 201 Created\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            assert agent.getresponse().status == 201

    with started_upload(address, service) as (agent, accepted):  # the service refuses it early
        assert accepted.recv(100).startswith(b"PUT")
        accepted.sendall(b"HTTP/1.1 507 Full\r\nContent-Length: 0\r\n\r\n")
        assert agent.getresponse().status == 507
        assert wait_for_end(accepted) < len(BODY)

    with started_upload(address, service) as (agent, accepted):  # the agent gives up
        assert accepted.recv(100).startswith(b"PUT")
        agent.close()
        assert wait_for_end(accepted) < len(BODY)

    eventually(lambda: ws.recording().calls[-1].duration_ms is not None)
    recording = ws.recording()
    assert [call.outcome for call in recording.calls[:2] + recording.calls[3:]] == ["ok", "ok", "uncertain"]
    assert not any(call.repeats for call in recording.calls)
    assert [message.flags for message in recording.messages if message.kind == "request"] == [["uninspected"]] * 4


def wait_for_end(accepted):
    size = 0
    with contextlib.suppress(ConnectionResetError):
        while data := accepted.recv(1 << 20):
            size += len(data)
    return size


def test_an_upload_over_the_limit_is_refused_under_a_rule(ws, service):
    address = listen(ws, service, {**SMALL_LIMIT, "rules": [{"tool": "DELETE /*", "action": "deny"}]})
    with contextlib.closing(http.client.HTTPConnection(address, timeout=30)) as agent:
        agent.request("PUT", "/files/7", BODY)
        assert agent.getresponse().status == 413
    service.setblocking(False)
    with pytest.raises(BlockingIOError):
        service.accept()
