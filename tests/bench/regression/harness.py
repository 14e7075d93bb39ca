"""What a user does with calltape's command line: record, write a scenario, calibrate it, and run it on each build."""

import json
import shlex
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.bench.regression import clients
from tests.bench.regression.deployment import Deployment, is_listening, spawn, wait_until
from tests.bench.regression.service import GOOD, BenchError, Build
from tests.support.processes import CALLTAPE

PROXY_PORT = 8700
RESET_PORT = 8701
SCENARIO = "scenario.yaml"
COMMAND_TIMEOUT = 900
TIMED_OUT = 124
CRASHED = 70  # Python exits with 1 after a traceback, which must not count as a catch


@dataclass
class Result:
    """The exit statuses for one service. A build that was never run has none."""

    state: bool = False
    reset: bool = False
    calls_left_out: int = 0  # calls of the journey that the tape put in another session
    problem: str | None = None  # why there is no calibrated scenario
    repeats: list[int] = field(default_factory=list)
    builds: dict[str, int] = field(default_factory=dict)
    control: int | None = None  # the good build, deployed last and in the same way as the others
    probed: dict | None = None  # the report of `probe` on the good build
    confirmed: list[str] = field(default_factory=list)  # the errors in it that direct requests showed too


def measure(deployment: Deployment, builds: list[Build], repeats: int, *, use_state: bool) -> Result:
    service = deployment.service
    for build in builds:
        deployment.patch(build)  # a patch that does not apply stops the benchmark before any verdict
    state = service.state(deployment.place) if use_state else None
    result = Result(state=state is not None)

    deployment.deploy(GOOD, "seed")
    calls = _record(deployment)
    session = _last_session(deployment)
    result.calls_left_out = calls - session["calls"]
    calibrate(deployment, session["id"], state, result)
    if result.problem:
        deployment.save("good")
        return result

    scenario = (deployment.directory / SCENARIO).read_bytes()
    for number in range(1, repeats + 1):
        result.repeats.append(_calltape(deployment, f"good-{number}", "run", SCENARIO).returncode)

    # Each build starts from what the good runs left, so that none is judged on another's damage.
    deployment.save("good")
    for build in builds:
        deployment.deploy(build, "good")
        result.builds[build.name] = _calltape(deployment, f"build-{build.name}", "run", SCENARIO).returncode
    deployment.deploy(GOOD, "good")
    result.control = _calltape(deployment, "control", "run", SCENARIO).returncode
    if (deployment.directory / SCENARIO).read_bytes() != scenario:
        raise BenchError(f"{service.name}: the scenario changed after its calibration.")
    return result


def probe(deployment: Deployment, result: Result) -> None:
    """Probe the good build with the calibrated scenario, and then try to confirm each error without calltape."""
    deployment.deploy(GOOD, "good")
    command = [*CALLTAPE, "probe", SCENARIO, "--json", "-o", "findings"]
    with (deployment.logs / "probe.txt").open("w") as progress:
        done = subprocess.run(command, cwd=deployment.directory, stdout=subprocess.PIPE, stderr=progress, check=False)
    print(f"{deployment.service.name}: probe: exit status {done.returncode}", flush=True)
    if not done.stdout:
        raise BenchError(f"{deployment.service.name}: `probe` gave no report. See {progress.name}.")
    result.probed = json.loads(done.stdout)
    for fault in deployment.service.faults:
        deployment.deploy(GOOD, "seed")
        with deployment.direct_client() as client:
            if fault.shows(client):
                result.confirmed += fault.errors


@contextmanager
def reset_endpoint(deployment: Deployment) -> Iterator[None]:
    """Serve the reset hook that a user would write: a POST puts the seed data back."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            deployment.reset()
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_) -> None:
            pass

    with HTTPServer(("127.0.0.1", RESET_PORT), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _record(deployment: Deployment) -> int:
    """Make the journey through the proxy, and return its number of calls."""
    service = deployment.service
    with _proxied_client(deployment) as client:
        service.journey(client, deployment.place)
    (deployment.logs / "journey.txt").write_text("".join(client.transcript.replies))
    if client.transcript.surprises:
        raise BenchError(f"{service.name}: the journey fails through the proxy:\n{client.transcript.surprises[0]}")
    return len(client.transcript.replies)


@contextmanager
def _proxied_client(deployment: Deployment) -> Iterator:
    log = deployment.logs / "proxy.log"
    command = [*CALLTAPE, "proxy", "--name", deployment.service.name]
    if deployment.service.logs_in:
        command.append("--keep-inputs")
    if not deployment.is_api:
        with clients.tool_client([*command, *deployment.target()], deployment.directory, log) as client:
            yield client
        return
    proxy = spawn([*command, "--listen", f"127.0.0.1:{PROXY_PORT}", *deployment.target()], deployment.directory, log)
    try:
        wait_until(lambda: is_listening(PROXY_PORT), proxy, log)
        with clients.api_client(f"http://127.0.0.1:{PROXY_PORT}") as client:
            yield client
    finally:
        proxy.terminate()
        proxy.wait(clients.TIMEOUT)


def calibrate(deployment: Deployment, session: str, state: str | None, result: Result) -> None:
    """Write and calibrate the scenario, and do so again with a reset if calltape asks for one."""
    draft = ["scenario", session, "-o", SCENARIO]
    if state:
        draft += ["--state", state]
    done = _draft_and_update(deployment, draft, "")
    if done.returncode != 0 and "--update" in done.args and "--reset" in done.stdout:
        result.reset = True
        (deployment.directory / SCENARIO).rename(deployment.logs / "without-reset.yaml")
        done = _draft_and_update(deployment, [*draft, "--reset", f"http://127.0.0.1:{RESET_PORT}/reset"], "-with-reset")
    if done.returncode != 0:
        command = "run --update" if "--update" in done.args else "scenario"
        result.problem = f"`{command}` exited with {done.returncode}"


def _last_session(deployment: Deployment) -> dict:
    """Return what `last` means now. Once calibration has run, it means another session."""
    listed = subprocess.check_output([*CALLTAPE, "sessions", "--json"], cwd=deployment.directory)
    (deployment.logs / "sessions.json").write_bytes(listed)
    return json.loads(listed)[0]


def _draft_and_update(deployment: Deployment, draft: list[str], suffix: str) -> subprocess.CompletedProcess:
    done = _calltape(deployment, f"scenario{suffix}", *draft)
    if done.returncode != 0:
        return done
    (deployment.logs / f"draft{suffix}.yaml").write_bytes((deployment.directory / SCENARIO).read_bytes())
    return _calltape(deployment, f"update{suffix}", "run", "--update", SCENARIO)


def _calltape(deployment: Deployment, label: str, *arguments: str) -> subprocess.CompletedProcess:
    """Run a command in the service's directory, and keep its output as `logs/LABEL.txt`."""
    command = [*CALLTAPE, *arguments]
    log = deployment.logs / f"{label}.txt"
    log.unlink(missing_ok=True)
    process = spawn(command, deployment.directory, log)
    try:
        status = process.wait(COMMAND_TIMEOUT)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        status = TIMED_OUT
    output = log.read_text()
    log.write_text(f"$ calltape {shlex.join(arguments)}\n{output}\nexit status {status}\n")
    if status == 1 and "Traceback (most recent call last)" in output and "calltape/cli/main.py" in output:
        status = CRASHED
    print(f"{deployment.service.name}: {label}: exit status {status}", flush=True)
    return subprocess.CompletedProcess(command, status, output)
