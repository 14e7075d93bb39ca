"""Writes a second on one PostgreSQL tape, through one proxy and through three.

Each proxy has one agent, which waits for each reply. The database is on loopback, and then at a 10 ms round trip,
where waiting for it and not the number of cores sets the pace. Every write claims its duplicate key.
"""

import contextlib
import itertools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench import load
from tests.bench.distance import Distance
from tests.support import postgres
from tests.support.processes import CALLTAPE, Workspace

SECONDS = 4
ROUND_TRIP = 0.01


def write_for(seconds, client, numbers):
    start, done = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        reply = client.ask(load.call(next(numbers), "save"))
        assert b"structuredContent" in reply, reply[:300]
        done += 1
    return done, done / (time.perf_counter() - start)


def writes_a_second(proxies, port, seconds):
    server, numbers = postgres.server(), itertools.count()
    url = server.database()
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        workspace = Workspace(directory)
        workspace.configure({"tools": {"save": {"duplicates": "block"}}})
        tape = url.replace(f":{server.port}/", f":{port}/")
        env = {**workspace.env, "CALLTAPE_TAPE": tape, "CALLTAPE_KEY": "bench-key-0123456789"}
        clients = []
        for _ in range(proxies):
            command = [*CALLTAPE, "proxy", "--", *load.SERVICE]
            process = stack.enter_context(load.started(command, cwd=directory, env=env))
            clients.append(load.shake_hands(load.StdioClient(process)))
        with ThreadPoolExecutor(proxies) as pool:
            warm_up = list(pool.map(lambda client: write_for(seconds / 8, client, numbers), clients))
            measured = list(pool.map(lambda client: write_for(seconds, client, numbers), clients))
    recorded = server.sql(url, "SELECT count(*) FROM call_records WHERE outcome = 'ok' AND fingerprint IS NOT NULL")
    assert int(recorded) == sum(done for done, _ in warm_up + measured)
    return sum(rate for _, rate in measured)


def main(seconds=SECONDS):
    near = postgres.server().port
    print(f"{'the database is':22}{'one proxy':>12}{'three':>12}")
    with Distance(near, ROUND_TRIP) as far:
        for name, port in {"on loopback": near, f"{ROUND_TRIP * 1000:g} ms away": far.port}.items():
            one, three = (writes_a_second(proxies, port, seconds) for proxies in (1, 3))
            print(f"{name:22}{one:12.1f}{three:12.1f}   {three / one:.1f} times", flush=True)


if __name__ == "__main__":
    main()
