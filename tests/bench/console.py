"""How much longer the console's pages take on a tape of 1,000,000 calls than on one of 10,000. The aim is under twice.

Each size is built as sessions of 20 calls, or with `--one-session` as one, on SQLite and, where it is installed, on
PostgreSQL. Every reply holds a personal value. Pages are timed once the index and the audit have been made, and the
time to make them is reported too. The large tapes need about 4 GB of temporary space.
"""

import asyncio
import contextlib
import re
import sqlite3
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg
import httpx2
import psutil

from calltape_proxy.tape.database import open_tape
from calltape_proxy.tape.location import Location
from tests.support import postgres
from tests.support.processes import Workspace

SMALL, LARGE = 10_000, 1_000_000
SHAPES = {"sessions of 20 calls": 20, "one session": None}
ROUNDS = 7
AIM = 2
OLDEST = "Москва"  # only the first call has it
_FIGURES = {
    "indexing, once": "s",
    "the first audit": "s",
    "leaks, meanwhile": "ms",
    "approvals, meanwhile": "ms",
    "memory": "MB",
}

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
        tape.execute(
            "UPDATE messages SET body = replace(body, 'room', ?) WHERE session = ? AND n = 2", (OLDEST, "0" * 12)
        )
        tape.commit()
        tape.execute("PRAGMA journal_mode = WAL")


async def copy_to_postgres(path, address):
    async with open_tape(Location.of(address)):
        pass
    server = await asyncpg.connect(address)
    with contextlib.closing(sqlite3.connect(path, detect_types=sqlite3.PARSE_DECLTYPES)) as tape:
        sqlite3.register_converter("BOOLEAN", lambda value: value == b"1")
        for table in ("facts", "sessions", "messages", "bodies", "call_records", "learned", "reports"):
            rows = tape.execute(f"SELECT * FROM {table}")
            await server.copy_records_to_table(table, records=rows, columns=[one[0] for one in rows.description])
    for table in ("call_records", "learned"):
        await server.execute(f"SELECT setval('{table}_id_seq', max(id)) FROM {table}")
    await server.execute("VACUUM ANALYZE")  # as the server would by itself, in time
    await server.close()


def pages(calls, each=None):
    """Every list, and its costliest uses: a page from the middle, and searches that find nothing or the oldest call."""
    session = f"/sessions/{calls // (each or calls) // 2:012x}"
    return {
        "the newest task": "/",
        "tasks": "/tasks",
        "sessions": "/sessions",
        "sessions, no match": "/sessions?q=absent",
        "sessions by label": "/sessions?label=trip-0",
        "calls": "/calls",
        "calls, the middle": f"/calls?before={calls * 3 // 4}",
        "search, no match": "/calls?q=absent",
        "search, the oldest call": f"/calls?q={OLDEST.lower()}",
        "search, many matches": "/calls?q=room",
        "search, no such service": "/calls?service=absent",
        "search, failed calls": "/calls?outcome=error&tool=hotel/tool_*",
        "a session": session,
        "a session, an early call": f"{session}?call={1 if each else 200}",
        "a session, no match": f"{session}?q=absent",
        "a session's messages": f"{session}/messages",
        "approvals": "/approvals",
        "tools": "/tools",
        "runs": "/runs",
        "the pulse": "/pulse",
    }


def column_total(html, label):
    return sum(int(count.replace(",", "")) for count in re.findall(rf'data-label="{label}">([\d,]+)', html))


class Console:
    """A console on a tape of its own."""

    def __init__(self, stack, database, calls, each):
        self.calls, self.each = calls, each
        workspace = Workspace(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback(workspace.close)
        build(workspace.tape, calls, each)
        if database == "PostgreSQL":
            workspace.env |= {"CALLTAPE_TAPE": postgres.server().database(), "CALLTAPE_KEY": "a key for this tape"}
            asyncio.run(copy_to_postgres(workspace.tape, workspace.env["CALLTAPE_TAPE"]))
        process, address = workspace.listen("console")
        self.started = time.perf_counter()
        self.process = psutil.Process(process.popen.pid)
        self.http = stack.enter_context(
            httpx2.Client(base_url=address.partition("/?")[0], timeout=120, trust_env=False)
        )
        self.http.get(address).raise_for_status()

    def text(self, address):
        return self.http.get(address).raise_for_status().text

    def milliseconds(self, address):
        start = time.perf_counter()
        self.text(address)
        return 1000 * (time.perf_counter() - start)

    def wait_for(self, address):
        """Return the page once it covers the whole tape."""
        while "data-behind" in (text := self.text(address)):
            time.sleep(1)
        return text

    def index(self):
        """Return the seconds from the start until Tools and search covered every call."""
        assert column_total(self.wait_for("/tools"), "Calls") == self.calls
        seconds = time.perf_counter() - self.started
        assert self.wait_for(f"/calls?q={OLDEST.lower()}").count(OLDEST) == 1
        return seconds

    def audit(self):
        """Return the seconds that the first audit takes, and the median time of Leaks and Approvals meanwhile."""
        start, leaks, approvals = time.perf_counter(), [], []
        while "data-behind" in (text := self.text("/leaks")):
            leaks.append(self.milliseconds("/leaks"))
            approvals.append(self.milliseconds("/approvals"))
            time.sleep(2)
        assert column_total(text, "Times") == self.calls
        return time.perf_counter() - start, statistics.median(leaks or [0]), statistics.median(approvals or [0])


def compare(consoles, addresses):
    """Print each page's median times, and return its ratio. The sizes take turns, so a busy moment falls on both."""
    ratios = {}
    for name in addresses[0]:
        rounds = [
            [console.milliseconds(its[name]) for console, its in zip(consoles, addresses, strict=True)]
            for _ in range(ROUNDS)
        ]
        few, many = map(statistics.median, zip(*rounds, strict=True))
        ratios[name] = many / few
        print(f"  {name:26}{few:>9.1f} ms{many:>9.1f} ms{many / few:>8.2f}", flush=True)
    return ratios


def prepare(stack, database, sizes, each):
    """Return a console for each size, with the times of its indexing and of its first audit."""
    prepared = []
    for calls in sizes:
        console = Console(stack, database, calls, each)
        prepared.append((console, console.index(), *console.audit()))
    return prepared


def main(large=LARGE):
    each = None if "--one-session" in sys.argv else 20
    databases = ["SQLite"]
    if postgres.programs():
        databases.append("PostgreSQL")
        postgres.server()
    ratios = {}
    with contextlib.ExitStack() as stack:
        # Preparing a tape takes minutes and one core, so the databases do that at the same time.
        with ThreadPoolExecutor() as pool:
            prepared = list(pool.map(lambda database: prepare(stack, database, (SMALL, large), each), databases))
        for database, rows in zip(databases, prepared, strict=True):
            consoles, *figures = zip(*rows, strict=True)
            figures.append([console.process.memory_info().rss / 1e6 for console in consoles])
            print(f"{database:28}{SMALL:>12,}{large:>12,}   ratio")
            for (name, unit), (few, many) in zip(_FIGURES.items(), figures, strict=True):
                print(f"  {name:26}{few:>9.1f} {unit:2}{many:>9.1f} {unit:2}")
            audits = {"leaks": "/leaks", "flows": "/flows"}
            found = compare(consoles, [pages(console.calls, each) | audits for console in consoles])
            ratios |= {f"{name} ({database})": ratio for name, ratio in found.items()}
    over = [f"{name}: {ratio:.1f}" for name, ratio in ratios.items() if ratio >= AIM]
    print(f"{len(ratios) - len(over)} of {len(ratios)} ratios are under {AIM}.", *over, sep="\n  ")
