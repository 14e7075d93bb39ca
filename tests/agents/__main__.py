"""`make agents`: installs the programs, then runs the tests with no network and none of the user's settings."""

import os
import subprocess
import sys
import tempfile

from tests.agents import clients, servers
from tests.support.processes import ROOT, require_program

arguments = sys.argv[1:]
# With `-k codex`, or `-k "codex or langgraph"`, the other clients are not installed.
named = [client for name, client in clients.CLIENTS.items() if name in " ".join(arguments).split()]
for client in named if named and "not" not in " ".join(arguments).split() else clients.CLIENTS.values():
    client.program()
for name in servers.NAMES:
    servers.script(name)
if not any(argument.startswith("tests/") for argument in arguments):
    arguments.append("tests/agents")

# The process namespace ends whatever a client leaves running.
isolated = [require_program("unshare"), "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
# Running tasks are registered by process id, which means nothing outside that namespace, so it gets its own registry.
registry = "/tmp/calltape-tasks-0"
prepare = f'mkdir -p -m 700 {registry} && mount -t tmpfs -o mode=700 tmpfs {registry} && "$0" link set lo up && "$@"'
with_loopback = ["sh", "-c", prepare, require_program("ip")]
tests = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "timeout", *arguments]
with tempfile.TemporaryDirectory() as home:
    environment = {"HOME": home, "PATH": os.pathsep.join([os.path.dirname(clients.node()), os.defpath]), "CI": "true"}
    sys.exit(subprocess.call([*isolated, *with_loopback, *tests], cwd=ROOT, env=environment))
