"""A write over TLS at a 50 ms round trip, against a direct client that keeps its connection.

The service runs on uvicorn, which closes a connection that is idle for 5 s, and does not announce that.
"""

import contextlib
import http.client
import select
import ssl
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.bench import load, service
from tests.bench.distance import Distance
from tests.support.certificates import certificate
from tests.support.processes import CALLTAPE, ROOT, Workspace, free_port
from tests.support.web import ACCEPT

SCHEDULES = {
    "back to back": [0] * 30,
    "after pauses of 1 to 4 s": [1, 2, 3, 4, 1.5, 2.5, 3.5],
    "after pauses of 5 and 8 s": [5, 8],
}


async def app(scope, receive, send):
    """Answers at /events with an event stream, as the MCP SDK does by default, and elsewhere with JSON."""
    request = await receive()
    reply = service.answer(request["body"]) if scope["method"] == "POST" else None
    if reply is None:
        await send({"type": "http.response.start", "status": 202 if scope["method"] == "POST" else 405})
        await send({"type": "http.response.body"})
    elif scope["path"] == "/events":
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        await send({"type": "http.response.body", "body": b"data: %b\n\n" % reply, "more_body": True})
        await send({"type": "http.response.body"})
    else:
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})


class DirectClient:
    def __init__(self, port, pem):
        self.connection = http.client.HTTPSConnection("127.0.0.1", port, context=ssl.create_default_context(cafile=pem))

    def ask(self, body, *, answered=True):
        if self.connection.sock and select.select([self.connection.sock], [], [], 0)[0]:
            self.connection.close()
        self.connection.request("POST", "/mcp", body, ACCEPT)
        return self.connection.getresponse().read()


def start_clients(stack, folder):
    pem, port, workspace = certificate(folder / "tls.pem"), free_port(), Workspace(folder)
    uvicorn = [sys.executable, "-m", "uvicorn", "tests.bench.round_trip:app", "--port", port, "--ssl-certfile", pem]
    uvicorn += ["--lifespan", "off", "--log-level", "critical"]
    stack.enter_context(load.started(uvicorn, port, cwd=ROOT, env={**workspace.env, "LEDGER": str(folder / "ledger")}))
    far = stack.enter_context(Distance(port)).port
    proxy, options = [*CALLTAPE, "proxy", "--ca", pem, "--url"], {"cwd": folder, "env": workspace.env}
    listening = [*proxy, f"https://127.0.0.1:{far}/mcp", "--listen", f"127.0.0.1:{(near := free_port())}"]
    stack.enter_context(load.started(listening, near, **options))
    bridge = stack.enter_context(load.started([*proxy, f"https://127.0.0.1:{far}/events"], **options))
    direct, on_http = DirectClient(far, pem), load.HttpClient(near)
    stack.callback(direct.connection.close)
    stack.callback(on_http.socket.close)
    return {"direct": direct, "agent on HTTP": on_http, "agent on stdio": load.StdioClient(bridge)}


def described(times, direct):
    median = statistics.median(times)
    return f"{median:.1f} ({min(times):.0f} to {max(times):.0f}), {median / statistics.median(direct):.2f} times"


def main():
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        clients, sent = start_clients(stack, Path(name)), 0
        for client in clients.values():
            load.shake_hands(client)
        print(f"{'median (range), ms':28}" + "".join(f"{name:>34}" for name in clients))
        for schedule, pauses in SCHEDULES.items():
            times = {name: [] for name in clients}
            for pause in pauses:
                time.sleep(pause)
                for who, client in clients.items():
                    body, start = load.call(sent := sent + 1, "save"), time.perf_counter()
                    assert b"structuredContent" in client.ask(body)
                    times[who].append((time.perf_counter() - start) * 1000)
            cells = [described(own, times["direct"]) for own in times.values()]
            print(f"{schedule:28}" + "".join(f"{cell:>34}" for cell in cells))
        assert Path(name, "ledger").read_text().split() == [str(number + 1) for number in range(sent)]
    print(f"The aim is 1.2 times. The service ran each of {sent} writes once.")


if __name__ == "__main__":
    main()
