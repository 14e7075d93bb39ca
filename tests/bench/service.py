"""An MCP service that costs almost nothing, on stdio or, given a port, on HTTP. It uses the standard library alone.

`lookup` is a read whose result holds an email in both text and structured content, and differs each time.
`save` is a write, which appends its `entry` to the file named by LEDGER before it answers.
"""

import asyncio
import itertools
import json
import os
import sys

TOOLS = [
    {"name": "lookup", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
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
    data = {"ticket": "t-@N@", "contact": "guest.@N@@example.org", "rooms": rooms}
    result = {"content": [{"type": "text", "text": json.dumps(data)}], "structuredContent": data}
    return json.dumps(result, separators=(",", ":")).encode().split(b"@N@")


def answer(raw):
    message = json.loads(raw)
    if "id" not in message:
        return None
    if message["method"] == "tools/call":
        arguments = message["params"]["arguments"]
        if LEDGER and "entry" in arguments:
            os.write(LEDGER, f"{arguments['entry']}\n".encode())
        size = arguments.get("size", 1024)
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
