"""The tutorial's commands, run in order, print what the page shows."""

import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

from tests.support import packages
from tests.support.processes import ROOT, eventually, free_port, require_program

PAGE = (ROOT / "docs" / "tutorial.md").read_text()
# Digests, ids, durations and ports differ in each run.
INCIDENTAL = re.compile(r"\b[0-9a-f]{12,16}\b|[\d.]+ m?s\b|(?<=127\.0\.0\.1:)\d+")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def shell(ws, script):
    done = subprocess.run(["sh", "-ec", script], cwd=ws.folder, env=ws.env, capture_output=True, encoding="utf-8")
    return done.returncode, done.stdout + done.stderr


def test_the_tutorial_ends_in_a_job_that_catches_its_bug(ws):
    port = free_port()
    programs = [sys.executable, packages.node(), require_program("curl"), require_program("sed"), require_program("sh")]
    ws.env = {"HOME": str(ws.folder), "PATH": ":".join(str(Path(program).parent) for program in programs)}
    blocks = re.findall(r"```(sh|text)\n(.*?)```|(Stop the shop)", PAGE.replace("3000", str(port)), re.S)
    shown = 0

    for language, block, stop in blocks:
        if block.startswith("npm install"):
            (ws.folder / "node_modules").symlink_to(packages.npm(block.split()[-1]))
        elif block.startswith("node "):
            shop = ws.spawn([packages.node(), *shlex.split(block)[1:]])
            eventually(lambda: is_listening(port))
        elif stop:
            shop.stop()
        elif language == "sh":
            status, output = shell(ws, block)
            assert status == block.endswith("# exits with 1\n"), f"{block}\n{output}"
        else:
            for line in block.splitlines():
                assert INCIDENTAL.sub("", line) in INCIDENTAL.sub("", output), output
                shown += 1
    assert shown > 15

    job = re.search(r"- run: (calltape .*)", PAGE)[1]
    bad_merge = re.search(r"^sed .*", PAGE, re.M)[0]
    ws.env["HOME"] = str(ws.folder / "another-machine")
    assert shell(ws, job)[0] == 0
    assert shell(ws, f"{bad_merge}\n{job}")[0] == 1
    assert "stock after the run is 8" in (ws.folder / "out" / "scenarios.xml").read_text()
