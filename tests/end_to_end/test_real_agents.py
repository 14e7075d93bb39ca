"""One client and one framework of `make agents` record a task and play it back, in a namespace with no network."""

import shutil
import subprocess
import sys

import pytest

from tests.agents.clients import CLIENTS, node
from tests.support.processes import ROOT, require_program

TEST = "tests/agents/test_playback.py::test_a_recorded_task_plays_back_on_another_machine"
AGENTS = ["claude-code", "pydantic-ai"]
NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "true"]


@pytest.mark.timeout(900)  # the first run installs the agents
def test_a_real_client_and_a_real_framework_play_their_tasks_back():
    if not shutil.which("unshare") or subprocess.run(NAMESPACES, capture_output=True).returncode:
        pytest.skip("other people's agents run only in Linux user, network and process namespaces, which are absent")
    require_program("ip")
    require_program("curl")
    node()
    for name in AGENTS:
        CLIENTS[name].program()
    command = [sys.executable, "-m", "tests.agents", TEST, "-k", " or ".join(AGENTS), "-q"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout + done.stderr
