"""Every call that differs between operating systems."""

import contextlib
import os
import select
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from calltape_proxy.runtime import log
from calltape_proxy.runtime.watchdog import Watchdog

if TYPE_CHECKING:
    from calltape_proxy.runtime.windows import Job

T = TypeVar("T")
Process = subprocess.Popen[bytes]
Stream = int | IO[bytes] | None
POSIX = os.name == "posix"
_SECRETS = {"CALLTAPE_KEY", "CALLTAPE_TOKEN", "CALLTAPE_MODEL_KEY"}

_watchdog = Watchdog()
_jobs: dict[Process, "Job"] = {}


def run(main: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the fastest event loop that this system has, and return its result."""
    import asyncio  # not at the top, so that a child can be started before it is loaded

    if not POSIX:
        return asyncio.run(main)
    import uvloop

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(main)


def on_stop(callback: Callable[[], object]) -> None:
    """Call `callback`, in the running loop, when the process is asked to end."""
    import asyncio

    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        if POSIX:
            loop.add_signal_handler(number, callback)
        else:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(callback))
    if POSIX and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        loop.add_signal_handler(signal.SIGHUP, callback)


def withhold(variables: Sequence[str]) -> None:
    """Keep these variables from every command that this process starts from now on."""
    _SECRETS.update(variables)


def spawn(
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    stdin: Stream = subprocess.PIPE,
    stdout: Stream = subprocess.PIPE,
    stderr: Stream = subprocess.PIPE,
) -> Process:
    """Start a command, with no shell, as the head of a process group. `env` adds to the environment.

    calltape's own secrets are not passed on. The group ends with this process, even if that is killed. Finish with
    `end_group(force=True)`, `stop_group` or `release_group`.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in _SECRETS}
    environment = {**inherited, **(env or {})}
    options = {"env": environment, "cwd": cwd, "stdin": stdin, "stdout": stdout, "stderr": stderr, "bufsize": 0}
    if not POSIX:
        return _spawn_on_windows(command, options)
    return _spawn_on_posix(command, options)


def _spawn_on_posix(command: Sequence[str], options: dict[str, Any]) -> Process:
    process: Process = subprocess.Popen(command, start_new_session=True, **options)
    _watchdog.watch(process.pid)
    return process


def _spawn_on_windows(command: Sequence[str], options: dict[str, Any]) -> Process:
    import shutil

    import psutil

    from calltape_proxy.runtime import windows

    # Windows starts `npx` only under its full name, `npx.cmd`.
    program = shutil.which(command[0], path=options["env"].get("PATH")) or command[0]
    command_line: Sequence[str] = [program, *command[1:]]
    if windows.is_batch_file(program):
        command_line = windows.batch_command_line(command_line, os.environ.get("SYSTEMROOT", "C:\\Windows"))
    # It is suspended until it is in the job, so that nothing it starts is left outside.
    process: Process = subprocess.Popen(command_line, creationflags=windows.CREATE_SUSPENDED, **options)
    try:
        _jobs[process] = windows.Job(process.pid)
    except OSError as error:
        log.say(f"{error}, so a child may keep running if calltape is killed.")
    finally:
        psutil.Process(process.pid).resume()
    return process


def end_group(process: Process, *, force: bool = False) -> None:
    """Signal a process from `spawn` and all that it started."""
    with contextlib.suppress(OSError):
        if POSIX:
            os.killpg(process.pid, signal.SIGKILL if force else signal.SIGTERM)
        elif process in _jobs:
            _jobs[process].terminate()
        elif process.poll() is None:
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True, check=False)
    if force:
        release_group(process)


def release_group(process: Process) -> None:
    """Let whatever a finished process from `spawn` left running outlive this process."""
    if POSIX:
        _watchdog.forget(process.pid)
    elif process in _jobs:
        _jobs.pop(process).release()


async def stop_group(process: Process, grace: float) -> None:
    """Ask a process from `spawn` and all that it started to end, and kill them after `grace` seconds."""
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
    """Return whether the event loop can watch this descriptor. If not, a thread must block on it."""
    mode = os.fstat(descriptor).st_mode
    return POSIX and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def has_hung_up(descriptor: int) -> bool:
    """Return whether the writer of a pipe or socket has closed it, even with data unread. False where unknown."""
    if not can_poll(descriptor):
        return False
    ended = select.POLLHUP | getattr(select, "POLLRDHUP", 0)
    poller = select.poll()
    poller.register(descriptor, ended)
    return any(events & ended for _, events in poller.poll(0))


def is_readable(socket: int) -> bool:
    """Return whether a socket has data, an end or an error waiting to be read."""
    if not POSIX:
        return bool(select.select([socket], [], [], 0)[0])
    poller = select.poll()
    poller.register(socket, select.POLLIN)
    return bool(poller.poll(0))


def user_name() -> str:
    """Return the login name of the user, or "unknown" if the system has none."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def is_root() -> bool:
    """Return whether this process runs as the POSIX superuser."""
    return sys.platform != "win32" and os.geteuid() == 0
