"""The memory of each of 15 stdio proxies on one tape, started as `wrap` starts them, after reads and writes."""

import contextlib
import json
import statistics
import tempfile
from pathlib import Path

import psutil

from tests.bench import load
from tests.support.processes import Workspace

PROXIES = 15
READS, WRITES = 100, 20


def wrapped_commands(workspace, folder):
    settings = Path(folder, ".mcp.json")
    entry = {"command": load.SERVICE[0], "args": load.SERVICE[1:]}
    settings.write_text(json.dumps({"mcpServers": {f"service{number}": entry for number in range(PROXIES)}}))
    workspace.run("wrap", "--file", settings)
    return [[entry["command"], *entry["args"]] for entry in json.loads(settings.read_text())["mcpServers"].values()]


def megabytes(pid):
    """The proportional set size of a proxy and of all that it started, but for the service."""
    proxy = psutil.Process(pid)
    helpers = [child for child in proxy.children(recursive=True) if child.cmdline() != load.SERVICE]
    return sum(process.memory_full_info().pss for process in [proxy, *helpers]) / 1e6


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        workspace = Workspace(folder)
        options = {"cwd": folder, "env": workspace.env}
        processes = [
            stack.enter_context(load.started(command, **options)) for command in wrapped_commands(workspace, folder)
        ]
        clients = [load.shake_hands(load.StdioClient(process)) for process in processes]
        for _ in range(2):  # the second time, each has heard what the others learned
            for client in clients:
                load.latencies(client, READS // 2)
                load.latencies(client, WRITES // 2, "save")
        sizes = [megabytes(process.pid) for process in processes]
    print(f"PSS with helpers: mean {statistics.mean(sizes):.1f} MB, largest {max(sizes):.1f} MB (aim: 30)")


if __name__ == "__main__":
    main()
