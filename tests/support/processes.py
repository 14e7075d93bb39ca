"""The calltape command and other programs, run as a user runs them."""

import asyncio
import json
import os
import queue
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from calltape_proxy.tape import reader
from calltape_proxy.tape.database import open_tape
from calltape_proxy.tape.location import Location
from tests.support import forking

ROOT = Path(__file__).parents[2]
CALLTAPE = [sys.executable, "-m", "calltape"]
HOTEL = [sys.executable, "-m", "calltape.demo.hotel"]
PATIENCE = 60


def eventually(probe, seconds=PATIENCE):
    """The probe's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s: {probe}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def unavailable(reason):
    """Skips a test for want of a system package, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


class Process:
    """A running program whose output is collected as it comes."""

    def __init__(self, command, **options):
        pipe = subprocess.PIPE
        self.popen = subprocess.Popen([str(word) for word in command], stdin=pipe, stdout=pipe, stderr=pipe, **options)
        self.lines = queue.Queue()
        self._out, self._err = [], []
        self._readers = [
            threading.Thread(target=self._collect, args=pair, daemon=True)
            for pair in ((self.popen.stdout, self._out), (self.popen.stderr, self._err))
        ]
        for thread in self._readers:
            thread.start()

    def _collect(self, stream, kept):
        with stream:
            for line in stream:
                kept.append(line)
                if kept is self._out:
                    self.lines.put(line)
        if kept is self._out:
            self.lines.put(b"")

    @property
    def stdout(self):
        return b"".join(self._out).decode(errors="replace")

    @property
    def stderr(self):
        return b"".join(self._err).decode(errors="replace")

    def address(self):
        """The first loopback address that the program prints."""

        def printed():
            ended = self.popen.poll() is not None
            found = re.search(r"https?://(127\.0\.0\.1|localhost):\d+\S*", self.stdout + self.stderr)
            assert found or not ended, f"it ended without listening: {self.wait()} {self.stderr}"
            return found

        return eventually(printed)[0]

    def write(self, data):
        self.popen.stdin.write(data)
        self.popen.stdin.flush()

    def read_line(self):
        return self.lines.get(timeout=PATIENCE)

    def wait(self):
        status = self.popen.wait(PATIENCE)
        for thread in self._readers:
            thread.join(5)
        return status

    def close(self):
        """Closes stdin, as a client does when it is done, and gives the exit status."""
        self.popen.stdin.close()
        return self.wait()

    def stop(self):
        self.popen.terminate()
        try:
            return self.wait()
        finally:
            self.popen.kill()


class Agent(Process):
    """Speaks JSON-RPC, a line at a time, to a program on stdio."""

    def __init__(self, command, **options):
        super().__init__(command, **options)
        self.unclaimed = []
        self._next = 0

    def send(self, method, params=None, **fields):
        """Sends a request and gives its id."""
        self._next += 1
        message = {"jsonrpc": "2.0", "id": self._next, "method": method, "params": params or {}, **fields}
        self.write(json.dumps(message).encode() + b"\n")
        return message["id"]

    def notify(self, method, params=None):
        self.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params or {}}).encode() + b"\n")

    def receive(self, wanted):
        """The first message for which `wanted` holds."""
        while not (found := [message for message in self.unclaimed if wanted(message)]):
            line = self.read_line()
            assert line, f"stdout closed: {self.wait()} {self.stderr}"
            if line.startswith(b"{"):
                self.unclaimed.append(json.loads(line.decode(errors="surrogateescape")))
        self.unclaimed.remove(found[0])
        return found[0]

    def reply(self, id_):
        return self.receive(lambda m: "method" not in m and m.get("id") == id_ and type(m["id"]) is type(id_))

    def request(self, method, params=None):
        return self.reply(self.send(method, params))

    def initialize(self, **capabilities):
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": capabilities,
            "clientInfo": {"name": "test", "version": "1"},
        }
        self.request("initialize", hello)
        self.notify("notifications/initialized")
        return self

    def start_call(self, tool, /, **arguments):
        return self.send("tools/call", {"name": tool, "arguments": arguments})

    def call(self, tool, /, **arguments):
        return self.reply(self.start_call(tool, **arguments))["result"]


class Workspace:
    """A folder with a tape of its own, and none of the user's settings."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.tape = self.folder / "tape.db"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("CALLTAPE_")}
        self.env |= {f"XDG_{kind}_HOME": str(self.folder / kind.lower()) for kind in ("CONFIG", "DATA")}
        self.env["CALLTAPE_TAPE"] = str(self.tape)
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of some hundred processes compiles everything
        self._started = []

    def configure(self, config):
        """Makes this text, or these settings, the configuration in force."""
        path = self.folder / "calltape.yaml"
        path.write_text(config if isinstance(config, str) else json.dumps(config))
        self.env["CALLTAPE_CONFIG"] = str(path)
        return path

    def run(self, *arguments, status=0, **options):
        """Runs a command to its end, and checks its exit status unless that is None."""
        options = {"cwd": self.folder, "env": self.env, "timeout": 170, "input": "", **options}
        words = [str(word) for word in arguments]
        if forking.can_fork(words, options["env"]):
            done = forking.run(words, **options)
        else:
            done = subprocess.run([*CALLTAPE, *words], capture_output=True, encoding="utf-8", **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, command, *arguments, status=0):
        return json.loads(self.run(command, "--json", *arguments, status=status).stdout)

    def spawn(self, command, kind=Process):
        """Any program. It is stopped when the test ends."""
        self._started.append(process := kind(command, cwd=self.folder, env=self.env))
        return process

    def start(self, *arguments):
        return self.spawn([*CALLTAPE, *arguments])

    def agent(self, *arguments):
        """`calltape ARGUMENTS` with an agent on its stdio."""
        return self.spawn([*CALLTAPE, *arguments], Agent)

    def listen(self, command, *arguments):
        """`calltape COMMAND --listen ...`: the process, and its address."""
        process = self.start(command, "--listen", "127.0.0.1:0", *arguments)
        return process, process.address()

    def on_tape(self, work):
        """What `await work(tape)` gives. This is much quicker than a command."""

        async def run():
            async with open_tape(Location.of(self.env["CALLTAPE_TAPE"])) as tape:
                return await work(tape)

        with ThreadPoolExecutor(1) as pool:  # the test may have an event loop of its own
            return pool.submit(asyncio.run, run()).result()

    def recording(self, reference="last"):
        async def read(tape):
            return await reader.load(tape, (await reader.find_session(tape, reference)).id)

        return self.on_tape(read)

    def stored_bytes(self):
        """Everything in the tape and its side files."""
        return b"".join(path.read_bytes() for path in self.folder.glob("tape.db*"))

    def close(self):
        for process in reversed(self._started):
            process.stop()


def outcome(result):
    """How the proxy says that a call ended, or `ok` if it says nothing."""
    return result.get("_meta", {}).get("calltape/outcome", "ok")
