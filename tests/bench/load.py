"""Lean clients, so that what is timed is the proxy and not the load."""

import contextlib
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.support.processes import eventually

SERVICE = [sys.executable, str(Path(__file__).with_name("service.py"))]
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
OPENING = [
    {"id": 0, "method": "initialize", "params": HELLO},
    {"method": "notifications/initialized"},
    {"id": 1, "method": "tools/list"},
]


def call(number, tool="lookup", size=1024):
    params = b'{"name":"%b","arguments":{"entry":%d,"size":%d}}' % (tool.encode(), number, size)
    return b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":%b}' % (number + 2, params)


@contextlib.contextmanager
def started(command, port=None, **options):
    process = subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        **options,
    )
    try:
        if port:
            eventually(lambda: _listens(port))
        yield process
    finally:
        with contextlib.suppress(OSError):
            process.stdin.close()
        if port:
            process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        process.stdout.close()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class StdioClient:
    def __init__(self, process):
        self._process = process

    def ask(self, body, *, answered=True):
        self._process.stdin.write(body + b"\n")
        self._process.stdin.flush()
        return self._process.stdout.readline() if answered else None


class HttpClient:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._headers = (
            b" /mcp HTTP/1.1\r\nhost: 127.0.0.1:%d\r\naccept: application/json, text/event-stream\r\n"
            b"mcp-session-id: bench\r\nauthorization: Bearer bench-token-0123456789\r\n" % port
        )
        self._buffer = b""

    def send(self, body):
        start = b"POST%bcontent-type: application/json\r\n" % self._headers
        self.socket.sendall(b"%bcontent-length: %d\r\n\r\n%b" % (start, len(body), body))

    def open_stream(self):
        self.socket.sendall(b"GET%b\r\n" % self._headers)
        assert b" 200 " in self.socket.recv(4096)

    def poll(self):
        """Reads once. Gives the response if that completes it."""
        data = self.socket.recv(1 << 16)
        assert data, "the connection was closed"
        self._buffer += data
        head, found, body = self._buffer.partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
        if not found or (len(body) < int(length) if length else not body.endswith(b"0\r\n\r\n")):
            return None
        whole, self._buffer = self._buffer, b""
        return whole

    def ask(self, body, *, answered=True):
        self.send(body)
        while (response := self.poll()) is None:
            pass
        return response


def shake_hands(client, steps=OPENING):
    for message in steps:
        client.ask(json.dumps({"jsonrpc": "2.0", **message}).encode(), answered="id" in message)
    return client


def latencies(client, count, tool="lookup", size=1024):
    """In milliseconds, sorted. Each call follows the last at once, so deferred work is paid for too."""
    times = []
    for number in range(count):
        body, start = call(number, tool, size), time.perf_counter()
        reply = client.ask(body)
        times.append((time.perf_counter() - start) * 1000)
        assert b"structuredContent" in reply, reply[:300]
    return sorted(times)


def throughput(port, seconds=None, calls=None, tool="lookup", connections=32):
    """Calls a second, for that long or for that many calls."""
    clients = [HttpClient(port) for _ in range(connections)]
    with selectors.DefaultSelector() as selector:
        start, sent, done = time.perf_counter(), 0, 0
        for client in clients:
            selector.register(client.socket, selectors.EVENT_READ, client)
            client.send(call(sent := sent + 1, tool))
        while done < sent:
            for key, _ in selector.select():
                if (response := key.data.poll()) is not None:
                    assert b"structuredContent" in response, response[:300]
                    done += 1
                    if sent < calls if calls else time.perf_counter() - start < seconds:
                        key.data.send(call(sent := sent + 1, tool))
        elapsed = time.perf_counter() - start
    for client in clients:
        client.socket.close()
    return done / elapsed
