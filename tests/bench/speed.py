"""A direct connection, calltape and the peers, in turn for five rounds. Each figure is the median of the rounds.

There are two reads of about 1 KB, each with a new email: a list of rooms, and five rows with millisecond timestamps.
"""

import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.bench import load
from tests.support import packages
from tests.support.processes import CALLTAPE, Workspace, free_port

ROUNDS = 5
# Each measure, and how many times better than the best peer calltape is meant to be.
MEASURES = {
    "HTTP 1 KB, median ms": 5,
    "HTTP 1 KB, p99 ms": None,
    "HTTP rows, median ms": 5,
    "HTTP write, median ms": 1,
    "stdio 1 KB, median ms": 7,
    "stdio 1 KB, p99 ms": None,
    "stdio rows, median ms": 7,
    "stdio write, median ms": None,
    "stdio 1 MB, median ms": 10,
    "first reply on stdio, ms": 2,
    "HTTP calls a second": 6,
    "HTTP row calls a second": 6,
    "HTTP writes a second": None,
}


def peer_python():
    """The peers need Python 3.12 or later."""
    candidates = [shutil.which(name) for name in ("python3.13", "python3.12")]
    candidates += sorted(Path.home().glob(".pyenv/versions/3.1[23]*/bin/python"))
    for path in [sys.executable, *filter(None, candidates)]:
        probe = [path, "-c", "import sys; sys.exit(sys.version_info < (3, 12))"]
        if subprocess.run(probe, capture_output=True).returncode == 0:
            return path
    return None


def contestants(with_peers):
    """For each, its command on stdio and its command on HTTP from one port to another, or None."""
    found = {
        "direct": (load.SERVICE, None),
        "calltape": (
            [*CALLTAPE, "proxy", "--", *load.SERVICE],
            lambda port, origin: [*CALLTAPE, "proxy", "--listen", f"127.0.0.1:{port}", "--url", f"{origin}/mcp"],
        ),
    }
    if not with_peers or not (python := peer_python()):
        print("Without the peers, which need Python 3.12 or later.")
        return found
    cassette = [packages.venv("mcp-cassette==0.4.0", python=python) / "mcp-cassette", "record", "--cassette", "c.json"]
    mitmdump = packages.venv("mitmproxy==12.3.*", python=python) / "mitmdump"
    quiet = ["-q", "-w", "flows", "--set", "confdir=mitm"]
    return found | {
        "mcp-cassette": ([*cassette, "--", *load.SERVICE], None),
        "mitmproxy": (None, lambda port, origin: [mitmdump, *quiet, "--mode", f"reverse:{origin}@127.0.0.1:{port}"]),
    }


def on_stdio(command, options):
    start = time.perf_counter()
    with load.started(command, **options) as process:
        client = load.shake_hands(load.StdioClient(process), load.OPENING[:1])
        first = (time.perf_counter() - start) * 1000
        load.shake_hands(client, load.OPENING[1:])
        load.latencies(client, 20, "save")  # by its reply, everything is loaded
        small, rows = load.latencies(client, 2000), load.latencies(client, 1000, "search")
        writes = load.latencies(client, 200, "save")
        large = load.latencies(client, 9, size=1 << 20)
    return {
        "first reply on stdio, ms": first,
        "stdio 1 KB, median ms": statistics.median(small),
        "stdio 1 KB, p99 ms": small[len(small) * 99 // 100],
        "stdio rows, median ms": statistics.median(rows),
        "stdio write, median ms": statistics.median(writes),
        "stdio 1 MB, median ms": statistics.median(large),
    }


def on_http(port):
    client = load.shake_hands(load.HttpClient(port))
    load.latencies(client, 20, "save")
    small, rows = load.latencies(client, 1000), load.latencies(client, 1000, "search")
    writes = load.latencies(client, 200, "save")
    client.socket.close()
    load.throughput(port, seconds=1)  # the rates below are those of sustained load
    return {
        "HTTP 1 KB, median ms": statistics.median(small),
        "HTTP 1 KB, p99 ms": small[len(small) * 99 // 100],
        "HTTP rows, median ms": statistics.median(rows),
        "HTTP write, median ms": statistics.median(writes),
        "HTTP calls a second": load.throughput(port, seconds=2),
        "HTTP row calls a second": load.throughput(port, seconds=2, tool="search"),
        "HTTP writes a second": load.throughput(port, seconds=1, tool="save"),
    }


def measure(name, stdio, http, service_port):
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(folder)
        options = {"cwd": folder, "env": workspace.env}
        figures = on_stdio(stdio, options) if stdio else {}
        if name == "direct":
            figures |= on_http(service_port)
        elif http:
            with load.started(http(port := free_port(), f"http://127.0.0.1:{service_port}"), port, **options):
                figures |= on_http(port)
        if name == "calltape":
            check_tape(workspace)
    return figures


def check_tape(workspace):
    """Speed must not come from recording or scanning less."""
    with sqlite3.connect(workspace.tape) as tape:
        calls, redacted = tape.execute("SELECT count(*), sum(result LIKE '%[private:email:%') FROM calls").fetchone()
    assert calls == redacted > 5449 and b"@example.org" not in workspace.stored_bytes(), (calls, redacted)


def report(medians):
    names = list(medians)
    print(f"{'':26}" + "".join(f"{name:>14}" for name in names) + "   calltape against the best peer")
    for measure_name, wanted in MEASURES.items():
        row = {name: medians[name][measure_name] for name in names if measure_name in medians[name]}
        is_rate = "a second" in measure_name
        if not is_rate:
            row = {name: value - row["direct"] * (name != "direct") for name, value in row.items()}
        sign = {name: "" if is_rate or name == "direct" else "+" for name in names}
        cells = [f"{row[name]:{sign[name]}.{0 if row[name] > 20 else 2}f}" if name in row else "" for name in names]
        verdict = ""
        if peers := [value for name, value in row.items() if name not in ("direct", "calltape")]:
            ratio = row["calltape"] / max(peers) if is_rate else min(peers) / row["calltape"]
            verdict = f"{ratio:.1f} times better" if ratio >= 1 else f"{1 / ratio:.1f} times worse"
            verdict += f" (aim: {wanted})" if wanted else ""
        print(f"{measure_name:26}" + "".join(f"{cell:>14}" for cell in cells) + f"   {verdict}")


def main(rounds=ROUNDS, with_peers=True):
    commands, figures = contestants(with_peers), defaultdict(lambda: defaultdict(list))
    with load.started([*load.SERVICE, port := free_port()], port):
        for _ in range(rounds):
            for name, (stdio, http) in commands.items():
                for measure_name, value in measure(name, stdio, http, port).items():
                    figures[name][measure_name].append(value)
    report({name: {key: statistics.median(values) for key, values in own.items()} for name, own in figures.items()})


if __name__ == "__main__":
    main()
