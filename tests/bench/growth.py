"""Peak memory and CPU time of show, audit, export and playback, at two sizes: python -m tests.bench.growth [CALLS]

Each runs on one long session, and on a task of many short ones, all of which the audit reads. Every call returns
another email. Playback is asked for every call, and each reply is checked.
"""

import asyncio
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from calltape_proxy.config.schema import Config
from calltape_proxy.model.tasks import Membership, new_task_id
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.privacy.key import load_key
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.recorder import Recorder
from tests.proxy.tape.helpers import Talk
from tests.support.processes import CALLTAPE, Workspace

FACTOR = 10
CALLS_IN_SHORT_SESSION = 100
LIMIT_MB = 200
TOOLS = [{"name": "look", "inputSchema": {}, "annotations": {"readOnlyHint": True}}]
AGENT = [sys.executable, str(Path(__file__).with_name("growth_agent.py"))]
# A child's peak starts at its parent's size, so a small process stands between this one and each command.
MEASURE = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), usage.ru_utime + usage.ru_stime)
"""


def commands(shape, calls):
    """Return each command, with the exit status that it must have."""
    reference = "task:last" if shape == "task" else "last"
    if shape == "task":
        agent = [*AGENT, str(calls), *CALLTAPE, "proxy", "--name", "hotel", "--", "serve"]
        playback = [*CALLTAPE, "playback", reference, "--", *agent]
    else:
        playback = [*AGENT, str(calls), *CALLTAPE, "playback", reference]
    return {
        "playback": (playback, 0),
        "export": ([*CALLTAPE, "export", reference, "-o", "out.jsonl"], 0),
        "audit": ([*CALLTAPE, "audit"], 1),
        "show": ([*CALLTAPE, "show", reference, "--json"], 0),
    }


async def record(tape, calls, per_session):
    recorder = Recorder(Location.of(tape), load_key(tape))
    proxy = Proxy(Config(), recorder)
    proxy.membership = Membership(task=new_task_id())
    for start in range(0, calls, per_session):
        talk = Talk(recorder, tools=TOOLS, proxy=proxy)
        await talk.request("tools/list", {})
        for number in range(start, min(start + per_session, calls)):
            data = {"number": number, "email": f"guest{number}@example.org", "note": "quiet room " * 40}
            await talk.call("look", {"number": number}, data)
            talk.received.clear()
            talk.got.clear()
        talk.session.end()
    await recorder.close()


def make_tape(directory, shape, calls):
    directory.mkdir()
    asyncio.run(record(Workspace(directory).tape, calls, CALLS_IN_SHORT_SESSION if shape == "task" else calls))


def measure(directory, command, expected_status):
    """Return the peak MB of the command's largest process, and the CPU seconds of them all."""
    words = [sys.executable, "-c", MEASURE, *command]
    done = subprocess.run(words, cwd=directory, env=Workspace(directory).env, capture_output=True, text=True)
    status, peak, seconds = done.stdout.split()
    assert int(status) == expected_status and "Traceback" not in done.stderr, done.stderr
    return float(peak), float(seconds)


def main(calls=20_000):
    sizes = (calls, calls * FACTOR)
    cases = [(shape, size) for size in reversed(sizes) for shape in ("task", "session")]
    with tempfile.TemporaryDirectory() as parent:
        directories = {case: Path(parent, f"{case[0]}-{case[1]}") for case in cases}
        with ProcessPoolExecutor(2) as pool:
            for made in [pool.submit(make_tape, directories[case], *case) for case in cases]:
                made.result()
        with ThreadPoolExecutor(2) as pool:
            figures = {
                (name, *case): pool.submit(measure, directories[case], *command)
                for case in cases
                for name, command in commands(*case).items()
            }
    print(f"At {sizes[0]:,} and {sizes[1]:,} calls. The limit is {LIMIT_MB} MB.")
    print(f"{'':18}{'peak MB':>16}{'CPU seconds':>16}")
    for name, shape in sorted({key[:2] for key in figures}):
        peaks, seconds = zip(*(figures[name, shape, size].result() for size in sizes), strict=True)
        row = "".join(f"{figure:8.0f}" for figure in peaks) + "".join(f"{figure:8.1f}" for figure in seconds)
        print(f"{name:10}{shape:8}{row}{'  over the limit' if max(peaks) > LIMIT_MB else ''}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
