"""Makes the calls of the `growth` benchmark, and checks each reply: growth_agent.py CALLS COMMAND..."""

import itertools
import json
import subprocess
import sys

AT_ONCE = 20  # few enough for their replies to fit in a pipe


def main(calls, *command):
    ids = itertools.count(1)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def request(method, *each_params):
            messages = [{"jsonrpc": "2.0", "id": next(ids), "method": method, "params": one} for one in each_params]
            print(*map(json.dumps, messages), sep="\n", file=server.stdin, flush=True)
            replies = [json.loads(server.stdout.readline()) for _ in messages]
            return [reply["result"] for reply in sorted(replies, key=lambda reply: reply["id"])]

        request("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
        request("tools/list", {})
        for start in range(0, int(calls), AT_ONCE):
            numbers = list(range(start, min(start + AT_ONCE, int(calls))))
            results = request("tools/call", *({"name": "look", "arguments": {"number": one}} for one in numbers))
            assert [result.get("structuredContent", {}).get("number") for result in results] == numbers, results
    return server.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
