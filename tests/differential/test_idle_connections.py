"""Writes to real servers that close idle connections, judged by each server's own ledger."""

import asyncio
import contextlib

import pytest

from calltape_proxy.config.schema import ServiceConfig
from calltape_proxy.protocols.message import Head
from calltape_proxy.transport.upstream import Upstream
from tests.bench.distance import Distance
from tests.differential import servers
from tests.support.processes import eventually

pytestmark = pytest.mark.anyio

# Each closes a connection after a second or two of silence. Only Node says so.
NGINX = "keepalive_timeout 1s; access_log ../ledger; location / { return 204; }"
UVICORN = """
async def app(scope, receive, send):
    with open("ledger", "a") as ledger:
        print(scope["path"], file=ledger)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"saved"})
"""
NODE = """
const server = require("http").createServer((request, response) => {
  require("fs").appendFileSync("ledger", request.url + "\\n");
  response.end("saved");
});
server.keepAliveTimeout = 1000;
server.keepAliveTimeoutBuffer = 0;
server.listen(process.argv[2], "127.0.0.1");
"""
SERVERS = {
    "nginx": lambda ws: servers.nginx(ws, NGINX),
    "uvicorn": lambda ws: servers.uvicorn(ws, UVICORN, "--timeout-keep-alive", 1),
    "node": lambda ws: servers.nodejs(ws, NODE),
}
# A write after one of these crosses the server's close on the way, if it takes the connection of the last.
PAUSES = [0.85, 0.9, 0.93, 0.96, 0.99, 1.02, 1.93, 1.97]


async def write_after(pauses, port, name):
    upstream = Upstream(f"http://127.0.0.1:{port}", ServiceConfig())
    paths = [f"/{name}/{number}" for number in range(len(pauses))]
    try:
        for pause, path in zip(pauses, paths, strict=True):
            await asyncio.sleep(pause)
            with contextlib.closing(await upstream.request(Head([], "POST", path), b"", repeatable=False)) as response:
                await response.read_all()
    finally:
        await upstream.close()
    return paths


@pytest.mark.parametrize("server", SERVERS)
async def test_writes_share_connections_and_none_meets_a_close(ws, server):
    port = int(SERVERS[server](ws).rpartition(":")[2])
    with Distance(port) as busy, Distance(port) as idle:
        agents = [write_after([0] + [pause] * int(2.1 / pause), idle.port, pause) for pause in PAUSES]
        done = await asyncio.gather(write_after([0] * 25, busy.port, "busy"), *agents)

    def ran():
        return sorted(word for word in (ws.folder / "ledger").read_text().split() if word.startswith("/"))

    sent = sorted(path for paths in done for path in paths)
    eventually(lambda: len(ran()) >= len(sent))
    assert ran() == sent
    assert busy.connections < 10
