"""Kills the proxy at random moments under load, and compares the tape with the service's own ledger."""

import contextlib
import itertools
import json
import random
import sqlite3
import tempfile
import threading
import time

from tests.bench import load
from tests.support.processes import CALLTAPE, Workspace

IN_FLIGHT = 16


def _work(process, numbers, answered):
    """Keeps reads and writes in flight until the proxy is gone."""
    with contextlib.suppress(OSError, ValueError):
        for sent in itertools.count(1):
            number = next(numbers)
            process.stdin.write(load.call(number, "save" if number % 2 else "lookup") + b"\n")
            process.stdin.flush()
            if sent >= IN_FLIGHT:
                answered.add(json.loads(process.stdout.readline())["id"] - 2)


def kill_under_load(workspace, kills, chance):
    ledger, numbers, answered = workspace.folder / "ledger", itertools.count(), set()
    env = {**workspace.env, "LEDGER": str(ledger)}
    for _ in range(kills):
        with load.started([*CALLTAPE, "proxy", "--", *load.SERVICE], env=env) as process:
            before = len(answered)
            load.shake_hands(load.StdioClient(process))
            worker = threading.Thread(target=_work, args=(process, numbers, answered))
            worker.start()
            # Most kills land in steady traffic, and some while the tape is still being opened.
            while chance.random() < 0.995 and len(answered) < before + IN_FLIGHT:
                time.sleep(0.01)
            time.sleep(chance.uniform(0, 0.15))
            process.kill()
            worker.join()
    workspace.run("verify")
    with contextlib.closing(sqlite3.connect(workspace.tape)) as tape:
        assert tape.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        saved = dict(tape.execute("SELECT json_extract(arguments, '$.entry'), outcome FROM calls WHERE name = 'save'"))
    written = {number for number in map(int, ledger.read_text().split()) if number % 2}
    assert set(saved.values()) <= {"ok", "uncertain"}
    assert all(saved[number] == "ok" for number in answered if number % 2), "a delivered reply is not on the tape"
    return {
        "kills": kills,
        "writes in the ledger": len(written),
        "missing from the tape": len(written - saved.keys()),
        "left uncertain": sum(outcome == "uncertain" for outcome in saved.values()),
    }


def time_to_stop(workspace):
    """Seconds from SIGTERM to the end, with reads that are not yet on the tape."""
    with load.started([*CALLTAPE, "proxy", "--", *load.SERVICE], env=workspace.env) as process:
        load.latencies(load.shake_hands(load.StdioClient(process)), 1000)
        start = time.perf_counter()
        process.terminate()
        process.wait()
        seconds = time.perf_counter() - start
    assert workspace.recording().session.calls == 1000
    return seconds


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name, count in kill_under_load(Workspace(folder), 200, random.Random(0)).items():
            print(f"{name:24}{count:>8}")
        print(f"{'SIGTERM to exit, worst of 5':24} {max(time_to_stop(Workspace(folder)) for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
