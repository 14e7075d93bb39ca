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


def read_and_write(client, _):
    load.latencies(client, READS // 2)
    load.latencies(client, WRITES // 2, "save")


def save_guests(client, number):
    """These load the readers of personal records and the table of phone numbers."""
    guest = {"name": f"Ann Lee{chr(97 + number)}", "phone": f"+44 20 7946 09{number:02}", "address": "12 Harbour Road"}
    params = {"name": "save", "arguments": {"guest": guest}}
    reply = client.ask(json.dumps({"jsonrpc": "2.0", "id": "guest", "method": "tools/call", "params": params}).encode())
    assert b"structuredContent" in reply


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        workspace = Workspace(folder)
        options = {"cwd": folder, "env": workspace.env}
        processes = [
            stack.enter_context(load.started(command, **options)) for command in wrapped_commands(workspace, folder)
        ]
        clients = [load.shake_hands(load.StdioClient(process)) for process in processes]
        for name, work in {"records with emails": read_and_write, "and then guests' details": save_guests}.items():
            for _ in range(2):  # the second time, each has heard what the others learned
                for number, client in enumerate(clients):
                    work(client, number)
            sizes = [megabytes(process.pid) for process in processes]
            print(f"{name}: PSS with helpers, mean {statistics.mean(sizes):.1f} MB, most {max(sizes):.1f} (aim: 30)")


if __name__ == "__main__":
    main()
