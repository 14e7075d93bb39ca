"""An MCP service that costs almost nothing, on stdio or, given a port, on HTTP. It uses the standard library alone.

`lookup` is a read whose result holds an email in both text and structured content, and differs each time.
`search` is a read whose result is five rows with the time in milliseconds, and an email likewise.
`save` is a write, which appends its `entry` to the file named by LEDGER before it answers.
"""

import asyncio
import itertools
import json
import os
import sys
import time

TOOLS = [
    {"name": "lookup", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "search", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "save", "inputSchema": {"type": "object"}},
]
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "bench", "version": "1"},
}
LEDGER = os.open(os.environ["LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT) if "LEDGER" in os.environ else None
counter = itertools.count()
templates = {}


def template(size):
    rooms = [
        {
            "id": f"room-{n}",
            "name": "Garden double with a view of the harbour",
            "rate": 120 + n % 90,
            "free": n % 2 == 0,
        }
        for n in range(max(1, size // 225))
    ]
    return result_of({"ticket": "t-@N@", "contact": "guest.@N@@example.org", "rooms": rooms}).split(b"@N@")


def result_of(data):
    result = {"content": [{"type": "text", "text": json.dumps(data)}], "structuredContent": data}
    return json.dumps(result, separators=(",", ":")).encode()


def orders_template():
    rows = [{"id": f"order-{n}", "status": "shipped", "total": 120.5 + n, "updated_at": 7777} for n in range(5)]
    return result_of({"contact": "guest.8888@example.org", "orders": rows}).replace(b"7777", b"%d").split(b"8888")


ORDERS = orders_template()


def orders():
    now = time.time_ns() // 1_000_000
    times = tuple(now - 60_007 * n for n in range(5))
    return (b"%d" % next(counter)).join(ORDERS) % (times * 2)


def answer(raw):
    message = json.loads(raw)
    if "id" not in message:
        return None
    if message["method"] == "tools/call":
        arguments = message["params"]["arguments"]
        if LEDGER and "entry" in arguments:
            os.write(LEDGER, f"{arguments['entry']}\n".encode())
        size = arguments.get("size", 1024)
        if message["params"]["name"] == "search":
            result = orders()
        else:
            result = (b"%d" % next(counter)).join(templates.get(size) or templates.setdefault(size, template(size)))
    else:
        result = json.dumps({"initialize": HELLO, "tools/list": {"tools": TOOLS}}.get(message["method"], {})).encode()
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (json.dumps(message["id"]).encode(), result)


class Http(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer = transport, b""

    def data_received(self, data):
        self.buffer += data
        head, found, body = self.buffer.partition(b"\r\n\r\n")
        length = int(head.lower().partition(b"content-length:")[2].partition(b"\r")[0] or 0)
        if not found or len(body) < length:
            return
        self.buffer = b""
        if head.startswith(b"GET"):
            self.transport.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n: open\n\n")
        elif length and (reply := answer(body)):
            start = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nmcp-session-id: bench\r\n"
            self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (start, len(reply), reply))
        else:
            self.transport.write(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n")


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Http, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        asyncio.run(serve(int(sys.argv[1])))
    for line in sys.stdin.buffer:
        if reply := answer(line):
            sys.stdout.buffer.write(reply + b"\n")
            sys.stdout.buffer.flush()
