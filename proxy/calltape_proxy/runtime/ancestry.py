"""The processes around this one: its ancestors, the client that started it, and the peer of a loopback socket."""

import contextlib
import os
import socket
import stat
from collections.abc import Iterator
from pathlib import Path

import psutil

# Where a process's descriptors cannot be read, these are taken to only pass their input on to a command.
_LAUNCHERS = frozenset(("sh", "bash", "dash", "zsh", "cmd", "uv", "uvx", "pipx", "calltape"))


def lineage(pid: int | None = None) -> Iterator[psutil.Process]:
    """Yield a process, by default this one, and then each of its ancestors that can be seen."""
    with contextlib.suppress(psutil.Error):
        process: psutil.Process | None = psutil.Process(pid)
        while process:
            yield process
            process = process.parent()


def process_name(process: psutil.Process) -> str | None:
    """Return a string that tells a process from those on any machine, or None if it has gone."""
    start = start_mark(process)
    return start and f"{socket.gethostname()} {process.pid} {start}"


def start_mark(process: psutil.Process) -> str | None:
    """Return a string that tells a process from others that have had its id, or None if it has gone."""
    try:
        if psutil.LINUX:  # psutil adds the time of booting to these ticks, and that moves when the clock is set
            return Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
        return f"{process.create_time():.2f}"
    except (psutil.Error, OSError):
        return None


def is_running(pid: int, start: str | None) -> bool:
    """Return whether the process with this id is still the one with this `start_mark`."""
    process = next(lineage(pid), None)
    return process is not None and start_mark(process) == start


def stdio_client() -> str | None:
    """Return the `process_name` of the program that speaks to this one on stdio, past any shell or launcher."""
    for process in lineage(os.getppid()):
        if not _passes_input_on(process):
            return process_name(process)
    return None


def socket_owner(local: tuple[str, int], remote: tuple[str, int]) -> int | None:
    """Return the id of the process on this machine that has a TCP connection from `local` to `remote`, or None."""
    wanted = _plain(local), _plain(remote)
    with contextlib.suppress(psutil.Error, OSError):  # macOS shows other processes' sockets only to root
        for connection in psutil.net_connections("tcp"):
            if connection.pid and (_plain(connection.laddr), _plain(connection.raddr)) == wanted:
                return connection.pid
    return None


def _plain(address: tuple[str, int] | tuple[()]) -> tuple[str, int] | None:
    return (address[0].removeprefix("::ffff:"), address[1]) if address else None


def _passes_input_on(process: psutil.Process) -> bool:
    try:
        if not psutil.LINUX:
            return Path(process.name()).stem.lower() in _LAUNCHERS
        own = os.fstat(0)
        is_stream = stat.S_ISFIFO(own.st_mode) or stat.S_ISSOCK(own.st_mode)
        return is_stream and os.path.samestat(own, os.stat(f"/proc/{process.pid}/fd/0"))
    except (psutil.Error, OSError):
        return False
