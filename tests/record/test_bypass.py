"""Programs that ignore HTTP_PROXY are led through the proxy where that can be done, and are otherwise reported."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import calltape
from calltape_proxy.runtime import log
from calltape_proxy.transport.forward import bypass
from tests.record.helpers import calls
from tests.support import packages
from tests.support.certificates import certificate
from tests.support.processes import require_program

PROGRAMS = Path(__file__).parent / "programs"
NODE_PATHS = ["default", "own", "again", "fetch"]
RUNTIMES = {
    "node": lambda: ([require_program("node"), PROGRAMS / "node_clients.cjs"], NODE_PATHS),
    "node22": lambda: ([packages.node(22), PROGRAMS / "node_clients.cjs"], NODE_PATHS),
    "java": lambda: (
        [require_program("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", PROGRAMS / "JavaClients.java"],
        ["old", "new"],
    ),
}

# It talks to itself and through the proxy, and to the service directly if DIRECT is set. It keeps those connections
# until the file in its arguments is gone, or else for no time.
AGENT = """
import http.client, os, socket, sys, time, urllib.request
urllib.request.urlopen(f"http://{sys.argv[1]}/proxied").read()
own = socket.create_server(("127.0.0.1", 0))
inside = socket.create_connection(own.getsockname()), own.accept()
proxy = socket.create_connection(os.environ["HTTP_PROXY"][7:].split(":"))
if os.environ.get("DIRECT"):
    direct = http.client.HTTPConnection(sys.argv[1])
    direct.request("POST", "/direct")
    direct.getresponse().read()
open(sys.argv[2], "w").close()
while os.path.exists(sys.argv[2]):
    time.sleep(0.01)
"""


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_runtime_that_ignores_the_variables_is_recorded_and_played(home, web, monkeypatch, runtime):
    program, paths = RUNTIMES[runtime]()
    authority = certificate(home.folder / "private.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    monkeypatch.setenv("XDG_DATA_HOME", str(home.folder / 'it\'s a "data" folder'))
    services = web(), web(tls=authority)
    monkeypatch.setenv("NODE_OPTIONS", "--title=kept")
    workspace, command = calltape.Workspace(home.tape), [*program, *(service.url for service in services)]
    assert workspace.record(command).status == 0
    assert [name for _, name, _ in calls(home)] == [f"POST /{path}" for path in paths] * 2
    report = workspace.playback_task("task:last", command)
    assert report.verdict == "pass", report.lines
    assert [len(service.seen) for service in services] == [len(paths)] * 2


def test_a_connection_that_goes_round_the_proxy_is_reported_and_never_passes(home, web, monkeypatch):
    service, waiting, said = web(), home.folder / "waiting", []
    look = bypass._direct_connections

    def look_and_release(*arguments):
        was_waiting = waiting.exists()
        yield from look(*arguments)
        if was_waiting:
            waiting.unlink()

    monkeypatch.setattr(bypass, "_direct_connections", look_and_release)
    monkeypatch.setattr(log, "say", said.append)
    address, workspace = service.url.removeprefix("http://"), calltape.Workspace(home.tape)
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-Sc", AGENT, address, waiting]

    def direct_posts():
        return sum(path == "/direct" for _, path, _, _ in service.seen)

    clean = workspace.record(command).task
    assert (workspace.playback_task(f"task:{clean}", command).verdict, said) == ("pass", [])

    monkeypatch.setitem(os.environ, "DIRECT", "1")
    report = workspace.playback_task(f"task:{clean}", command)
    assert (report.exit_status, direct_posts()) == (3, 1)
    assert f"connected to {address} without the proxy, so that traffic was real" in report.gaps[0]

    task = f"task:{workspace.record(command).task}"
    [warning] = said
    assert f"connected to {address} without the proxy" in warning
    assert [(part.tool, part.what) for part in workspace.audit(task).uninspected] == [(address, "host")]
    with pytest.raises(calltape.SetupError, match="add --live direct"):
        workspace.playback_task(task, command)
    assert direct_posts() == 2
    assert (workspace.playback_task(task, command, live="direct").verdict, direct_posts()) == ("pass", 3)


# It forbids other processes to inspect it, as ssh-agent does, and stays until it has been looked at three times.
HIDDEN_AGENT = """
import ctypes, sys, time, urllib.request
ctypes.CDLL(None).prctl(4, int(sys.argv[2]), 0, 0, 0)
urllib.request.urlopen(sys.argv[1]).read()
while len(open(sys.argv[3]).read()) < 3:
    time.sleep(0.01)
"""
COUNTING_CALLTAPE = """
import runpy, sys
from calltape_proxy.transport.forward.bypass import BypassWatch
look, looks = BypassWatch._look, open(sys.argv[-1], "w", buffering=1)
def count(watch, agent):
    is_waiting = agent.status() == "sleeping"
    look(watch, agent)
    print("." * is_waiting, end="", file=looks, flush=True)
BypassWatch._look = count
runpy.run_module("calltape", run_name="__main__")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="prctl is Linux's")
def test_a_program_whose_connections_cannot_be_read_is_named(home, web):
    service = web()
    without_privileges = [require_program("setpriv"), "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []

    def run(*arguments, dumpable):
        agent = [sys.executable, "-Sc", HIDDEN_AGENT, service.url, str(int(dumpable)), home.folder / "looks"]
        command = [*without_privileges, sys.executable, "-c", COUNTING_CALLTAPE, *arguments, "--", *agent]
        return subprocess.run(command, env=home.env, capture_output=True, text=True, timeout=60)

    problem = "The system does not show the connections of python"
    assert f"Warning: {problem}" in run("record", dumpable=False).stderr
    played = run("playback", "task:last", "--strict", dumpable=False)
    assert played.returncode == 1 and f"Note: {problem}" in played.stderr
    assert run("playback", "task:last", "--strict", dumpable=True).returncode == 0


def test_a_go_program_is_warned_of_before_it_runs(home, monkeypatch):
    program = shutil.which("prometheus", path=packages.CACHE / "prometheus/bin") or require_program("prometheus")
    workspace, said = calltape.Workspace(home.tape), []
    monkeypatch.setattr(log, "say", said.append)
    workspace.record([program, "--version"])
    [note] = workspace.playback_task("task:last", [program, "--version"]).notes
    assert note.startswith("prometheus is written in Go") and said == [f"Warning: {note}"]


def test_a_live_listener_refuses_an_agent_that_goes_round_its_playback(home, web, capfd):
    service, workspace = web(), calltape.Workspace(home.tape)
    with workspace.proxy(api=service.url, name="desk") as listener:
        command = [require_program("curl"), "-s", "--noproxy", "*", "-d", "a=1", f"{listener.url}/book"]
        task = f"task:{workspace.record(command).task}"
        report = workspace.playback_task(task, command)
        assert (report.exit_status, len(service.seen)) == (3, 1)
        assert "under `calltape playback`" in capfd.readouterr().out
        workspace.playback_task(task, command, live="direct")
        assert len(service.seen) == 2
