"""Memory from 100,000 to 1,000,000 calls, and latency with 500 open streams. It reads /proc, so it needs Linux."""

import re
import statistics
import tempfile
from pathlib import Path

from tests.bench import load
from tests.support.processes import CALLTAPE, Workspace, free_port


def memory_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return [int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024 for field in ("VmRSS", "VmHWM")]


def main(calls=1_000_000):
    with tempfile.TemporaryDirectory() as folder, load.started([*load.SERVICE, service := free_port()], service):
        workspace, port = Workspace(folder), free_port()
        command = [*CALLTAPE, "proxy", "--listen", f"127.0.0.1:{port}", "--url", f"http://127.0.0.1:{service}/mcp"]
        with load.started(command, port, env=workspace.env) as proxy:
            client, ratios = load.shake_hands(load.HttpClient(port)), []
            for _ in range(5):
                alone = statistics.median(load.latencies(client, 1000))
                streams = [load.HttpClient(port) for _ in range(500)]
                for stream in streams:
                    stream.open_stream()
                ratios.append(statistics.median(load.latencies(client, 1000)) / alone)
                for stream in streams:
                    stream.socket.close()
            print(f"Median latency with 500 open streams: {statistics.median(ratios):.2f} times that with none")
            load.throughput(port, calls=calls // 10)
            early, _ = memory_mb(proxy)
            load.throughput(port, calls=calls - calls // 10)
            late, peak = memory_mb(proxy)
        print(f"Memory: {early:.0f} MB at {calls // 10:,} calls and {late:.0f} MB at {calls:,}; peak {peak:.0f} MB")
        print(f"Tape: {workspace.tape.stat().st_size / (calls + 10_000):.0f} bytes a call")


if __name__ == "__main__":
    main()
