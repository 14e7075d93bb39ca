"""Every call that differs between operating systems."""

import contextlib
import getpass
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

T = TypeVar("T")
Process = subprocess.Popen[bytes]
Stream = int | IO[bytes] | None
POSIX = os.name == "posix"
_SECRETS = ("CALLTAPE_KEY", "CALLTAPE_TOKEN", "CALLTAPE_MODEL_KEY")


def run(main: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on the fastest event loop that this system has."""
    import asyncio  # not at the top, so that a child can be started before it is loaded

    if not POSIX:
        return asyncio.run(main)
    import uvloop

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(main)


def on_stop(callback: Callable[[], object]) -> None:
    """Calls back, in the running loop, when the process is asked to end."""
    import asyncio

    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        if POSIX:
            loop.add_signal_handler(number, callback)
        else:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(callback))
    if POSIX and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        loop.add_signal_handler(signal.SIGHUP, callback)


def spawn(
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    stdin: Stream = subprocess.PIPE,
    stdout: Stream = subprocess.PIPE,
    stderr: Stream = subprocess.PIPE,
) -> Process:
    """Starts a command, with no shell, as the head of a process group. `env` adds to the environment.

    calltape's own secrets are not passed on.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in _SECRETS}
    environment = {**inherited, **(env or {})}
    # Windows starts `npx` only under its full name, `npx.cmd`.
    program = command[0] if POSIX else shutil.which(command[0], path=environment.get("PATH")) or command[0]
    return subprocess.Popen(
        [program, *command[1:]],
        env=environment,
        cwd=cwd,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        bufsize=0,
        start_new_session=POSIX,
    )


def end_group(process: Process, *, force: bool = False) -> None:
    """Signals a process from `spawn` and all that it started."""
    with contextlib.suppress(OSError):
        if POSIX:
            os.killpg(process.pid, signal.SIGKILL if force else signal.SIGTERM)
        else:
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True, check=False)


async def stop_group(process: Process, grace: float) -> None:
    """Asks the group to end, and makes it after `grace` seconds."""
    import asyncio

    end_group(process)
    deadline = time.monotonic() + grace
    try:
        while process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
    finally:
        end_group(process, force=True)
        process.wait()


def can_poll(descriptor: int) -> bool:
    """Whether the event loop can watch this descriptor. If not, a thread must block on it."""
    mode = os.fstat(descriptor).st_mode
    return POSIX and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def is_root() -> bool:
    return sys.platform != "win32" and os.geteuid() == 0
