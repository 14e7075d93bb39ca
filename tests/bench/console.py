"""How much longer the console's pages take on a tape of 1,000,000 calls than on one of 10,000. The aim is under twice.

Each size is built as many short sessions, and as one long one, on SQLite and, where it is installed, on PostgreSQL.
The large tapes need about 4 GB of temporary space.
"""

import asyncio
import contextlib
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

import asyncpg
import httpx2

from calltape_proxy.tape.database import open_tape
from calltape_proxy.tape.location import Location
from tests.support import postgres
from tests.support.processes import Workspace

SMALL, LARGE = 10_000, 1_000_000
SHAPES = {"sessions of 20 calls": 20, "one session": None}
ROUNDS = 9
AIM = 2

_COUNT = "WITH RECURSIVE counter(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM counter WHERE i + 1 < {}) "
_SESSIONS = """
INSERT INTO sessions
       (id, label, service, origin, protocol, target, client, started, active, calls, messages, chain, seal)
SELECT printf('%012x', i), 'trip-' || i, 'hotel', 'live', 'mcp', '', 'bench', :start + i * :each,
       :start + (i + 1) * :each, :each, 2 * :each + 1, '', '' FROM counter"""
_MESSAGES = "INSERT INTO messages (session, n, at, direction, kind, method, call, answers, delivery, body, chain) "
_LISTINGS = """
SELECT printf('%012x', i), 1, :start + i * :each, 'to-agent', 'reply', 'tools/list', NULL, NULL, 'relayed',
       '{"id":0,"result":{"tools":[{"name":"tool_0","description":"Version ' || (i / 100) || '"}]}}', '' FROM counter"""
_TRAFFIC = """
SELECT printf('%012x', i / 2 / :each), i % (2 * :each) + 2, :start + i / 2.0, iif(i % 2, 'to-agent', 'to-service'),
       iif(i % 2, 'reply', 'request'), 'tools/call', i / 2 % :each + 1,
       iif(i % 2, i % (2 * :each) + 1, NULL), 'relayed',
       printf(iif(i % 2, '{"id":%d,"result":{"structuredContent":{"guest":"[private:email:%016x]"}}}',
                  '{"id":%d,"method":"tools/call","params":{"arguments":{"room":%d}}}'), i / 2, i / 2 % 50), ''
FROM counter"""
_CALLS = """
INSERT INTO call_records (session, seq, name, class, outcome, started, duration_ms, sent, request, reply, seal)
SELECT printf('%012x', i / :each), i % :each + 1, 'tool_' || (i % 7), 'read', iif(i % 13, 'ok', 'error'), :start + i,
       5 + i % 90, 1, 2 * (i % :each) + 2, 2 * (i % :each) + 3, '' FROM counter"""


def build(path, calls, each=None):
    """A tape of so many calls, `each` to a session, written by SQL. Nothing in it is sealed."""

    async def create():
        async with open_tape(Location.of(path), create=True):
            pass

    asyncio.run(create())
    values = {"each": each or calls, "start": time.time() - calls - 86400}
    sessions = calls // values["each"]
    with contextlib.closing(sqlite3.connect(path)) as tape:
        tape.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -200000")
        parts = {_SESSIONS: sessions, _MESSAGES + _LISTINGS: sessions, _MESSAGES + _TRAFFIC: 2 * calls, _CALLS: calls}
        for statement, rows in parts.items():
            tape.execute(_COUNT.format(rows) + statement, values)
        tape.commit()
        tape.execute("PRAGMA journal_mode = WAL")


async def copy_to_postgres(path, address):
    async with open_tape(Location.of(address)):
        pass
    server = await asyncpg.connect(address)
    with contextlib.closing(sqlite3.connect(path, detect_types=sqlite3.PARSE_DECLTYPES)) as tape:
        sqlite3.register_converter("BOOLEAN", lambda value: value == b"1")
        for table in ("sessions", "messages", "call_records"):
            rows = tape.execute(f"SELECT * FROM {table}")
            await server.copy_records_to_table(table, records=rows, columns=[one[0] for one in rows.description])
    await server.execute("VACUUM ANALYZE")  # as the server would by itself, in time
    await server.close()


def pages(calls, each=None):
    """Every list, and its costliest uses: a page from the middle, and a search that finds nothing."""
    session = f"/sessions/{calls // (each or calls) // 2:012x}"
    return {
        "sessions": "/",
        "sessions, no match": "/?q=absent",
        "sessions by label": "/?label=trip-0",
        "calls": "/calls",
        "calls, the middle": f"/calls?before={calls * 3 // 4}",
        "calls, no match": "/calls?q=absent",
        "calls, no such service": "/calls?service=absent",
        "calls that failed": "/calls?outcome=error&tool=tool_*",
        "a session": session,
        "a session, an early call": f"{session}?call={1 if each else 200}",
        "a session, no match": f"{session}?q=absent",
        "a session's messages": f"{session}/messages",
        "approvals": "/approvals",
        "leaks": "/leaks",
        "tools": "/tools",
        "runs": "/runs",
        "the pulse": "/pulse",
    }


def measure(each, sizes, database):
    """Median milliseconds for each page and size. The sizes take turns, so that a busy moment falls on both."""
    with contextlib.ExitStack() as stack:
        clients = {}
        for calls in sizes:
            workspace = Workspace(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            stack.callback(workspace.close)
            build(workspace.tape, calls, each)
            if database == "PostgreSQL":
                workspace.env |= {"CALLTAPE_TAPE": postgres.server().database(), "CALLTAPE_KEY": "a key for this tape"}
                asyncio.run(copy_to_postgres(workspace.tape, workspace.env["CALLTAPE_TAPE"]))
            address = workspace.listen("console")[1]
            client = httpx2.Client(base_url=address.partition("/?")[0], timeout=120, trust_env=False)
            clients[calls] = stack.enter_context(client)
            client.get(address).raise_for_status()
        times = {name: {calls: [] for calls in sizes} for name in pages(SMALL)}
        for name, by_size in times.items():
            for _ in range(ROUNDS):
                for calls, client in clients.items():
                    start = time.perf_counter()
                    client.get(pages(calls, each)[name]).raise_for_status()
                    by_size[calls].append(1000 * (time.perf_counter() - start))
    return {name: [statistics.median(by_size[calls]) for calls in sizes] for name, by_size in times.items()}


def main(large=LARGE):
    for database in ["SQLite", "PostgreSQL"] if postgres.programs() else ["SQLite"]:
        worst = 0
        for shape, each in SHAPES.items():
            print(f"{shape:28}{SMALL:>12,}{large:>12,}   ratio")
            for name, (few, many) in measure(each, (SMALL, large), database).items():
                print(f"  {name:26}{few:>9.1f} ms{many:>9.1f} ms{many / few:>8.2f}")
                worst = max(worst, many / few)
        print(f"On {database} the worst ratio is {worst:.2f} (aim: under {AIM}).")
