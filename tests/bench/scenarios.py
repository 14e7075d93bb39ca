"""100 four-step scenarios against a running hotel, beside the same calls made directly with the SDK's client.

Both sides are whole commands, start-up included. The direct client is also timed from the inside, without its imports.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request

SCENARIOS = 100
ROUNDS = 3
AT_MOST = 5
SCENARIO = """\
version: 1
name: book-NUMBER
target: {url: "ORIGIN/mcp"}
state:
  hotel: {http: /state}
steps:
  - {id: search, call: search_rooms, arguments: {guests: 2}}
  - id: quote
    call: get_quote
    arguments: {room_id: {$from: search, at: /rooms/0/id}}
    expect: {total: 240, quote_id: {$type: string}}
  - {id: book, call: create_booking, arguments: {quote_id: {$from: quote, at: /quote_id}}}
  - {call: get_booking, arguments: {booking_id: {$from: book, at: /booking_id}}, expect: {status: confirmed}}
checks:
  - {state: hotel, at: /bookings, added: [{status: confirmed}]}
  - {calls: cancel_booking, times: 0}
exposed: []
"""


async def direct(url):
    """One connection for all the calls, which is the quickest way to make them. Prints the seconds that they took."""
    from mcp import Client

    started = time.perf_counter()
    async with Client(url) as client:

        async def call(name, **arguments):
            return (await client.call_tool(name, arguments)).structured_content

        for _ in range(SCENARIOS):
            rooms = await call("search_rooms", guests=2)
            quote = await call("get_quote", room_id=rooms["rooms"][0]["id"])
            booking = await call("create_booking", quote_id=quote["quote_id"])
            assert (await call("get_booking", booking_id=booking["booking_id"]))["status"] == "confirmed"
    print(time.perf_counter() - started)


def timed(ws, origin, command):
    urllib.request.urlopen(urllib.request.Request(f"{origin}/reset", method="POST")).close()
    started = time.perf_counter()
    done = subprocess.run(command, env=ws.env, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, json.loads(done.stdout)


def main():
    from tests.support.processes import CALLTAPE, HOTEL, Workspace

    with tempfile.TemporaryDirectory() as folder:
        ws = Workspace(folder)
        try:
            origin = ws.spawn([*HOTEL, "--port", "0"]).address().removesuffix("/mcp")
            for number in range(SCENARIOS):
                text = SCENARIO.replace("NUMBER", str(number)).replace("ORIGIN", origin)
                (ws.folder / f"{number:03}.yaml").write_text(text)
            rounds = []
            for _ in range(ROUNDS):
                whole, inside = timed(ws, origin, [sys.executable, "-m", "tests.bench.scenarios", f"{origin}/mcp"])
                ours, report = timed(ws, origin, [*CALLTAPE, "run", "--json", folder])
                assert report["counts"]["pass"] == SCENARIOS
                rounds.append((ours, whole, inside))
        finally:
            ws.close()
    ours, whole, inside = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"{SCENARIOS} scenarios of four steps, median of {ROUNDS} rounds (the aim is under {AT_MOST} times direct)")
    print(f"  calltape run                      {ours:6.2f} s")
    print(f"  the SDK's client                  {whole:6.2f} s   calltape takes {ours / whole:.1f} times as long")
    print(f"  the SDK's client, calls alone     {inside:6.2f} s   calltape takes {ours / inside:.1f} times as long")


if __name__ == "__main__":
    asyncio.run(direct(sys.argv[1])) if sys.argv[1:] else main()
