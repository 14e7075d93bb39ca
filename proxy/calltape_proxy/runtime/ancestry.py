"""The processes around this one: its ancestors, the client that started it, and the peer of a loopback socket.

psutil takes a megabyte, so it is imported on demand. A stdio proxy on Linux finds its client without it.
"""

import contextlib
import os
import socket
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

# Where a process's descriptors cannot be read, these are taken to only pass their input on to a command.
_LAUNCHERS = frozenset(("sh", "bash", "dash", "zsh", "cmd", "uv", "uvx", "pipx", "calltape"))


def lineage(pid: int | None = None) -> Iterator["psutil.Process"]:
    """Yield a process, by default this one, and then each of its ancestors that can be seen."""
    import psutil

    with contextlib.suppress(psutil.Error):
        process: psutil.Process | None = psutil.Process(pid)
        while process:
            yield process
            process = process.parent()


def process_name(process: "psutil.Process") -> str | None:
    """Return a string that tells a process from those on any machine, or None if it has gone."""
    return _name(process.pid, start_mark(process))


def start_mark(process: "psutil.Process") -> str | None:
    """Return a string that tells a process from others that have had its id, or None if it has gone."""
    import psutil

    try:
        if psutil.LINUX:  # psutil adds the time of booting to these ticks, and that moves when the clock is set
            return _parent_and_start(process.pid)[1]
        return f"{process.create_time():.2f}"
    except (psutil.Error, OSError):
        return None


def is_running(pid: int, start: str | None) -> bool:
    """Return whether the process with this id is still the one with this `start_mark`."""
    if sys.platform == "linux":
        return next(_lineage_on_linux(pid), None) == (pid, start)
    process = next(lineage(pid), None)
    return process is not None and start_mark(process) == start


def lineage_ids(pid: int) -> list[int]:
    """Return the ids of the processes that `lineage` yields."""
    if sys.platform == "linux":
        return [one for one, _ in _lineage_on_linux(pid)]
    return [process.pid for process in lineage(pid)]


def stdio_client() -> str | None:
    """Return the `process_name` of the program that speaks to this one on stdio, past any shell or launcher."""
    if sys.platform == "linux":
        return _stdio_client_on_linux()
    for process in lineage(os.getppid()):
        if not _is_launcher(process):
            return process_name(process)
    return None


def socket_owner(local: tuple[str, int], remote: tuple[str, int]) -> int | None:
    """Return the id of the process on this machine that has a TCP connection from `local` to `remote`, or None."""
    import psutil

    wanted = _plain(local), _plain(remote)
    with contextlib.suppress(psutil.Error, OSError):  # macOS shows other processes' sockets only to root
        for connection in psutil.net_connections("tcp"):
            if connection.pid and (_plain(connection.laddr), _plain(connection.raddr)) == wanted:
                return connection.pid
    return None


def _plain(address: tuple[str, int] | tuple[()]) -> tuple[str, int] | None:
    return (address[0].removeprefix("::ffff:"), address[1]) if address else None


def _name(pid: int, start: str | None) -> str | None:
    return start and f"{socket.gethostname()} {pid} {start}"


def _parent_and_start(pid: int) -> tuple[int, str]:
    """Linux only. Raises OSError."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return int(fields[1]), fields[19].decode()


def _lineage_on_linux(pid: int) -> Iterator[tuple[int, str]]:
    """Yield the id and the `start_mark` of a process, and of each of its ancestors that can be seen."""
    with contextlib.suppress(OSError):
        while pid:
            parent, start = _parent_and_start(pid)
            yield pid, start
            pid = parent


def _stdio_client_on_linux() -> str | None:
    for pid, start in _lineage_on_linux(os.getppid()):
        if not _shares_our_input(pid):
            return _name(pid, start)
    return None


def _shares_our_input(pid: int) -> bool:
    try:
        own = os.fstat(0)
        is_stream = stat.S_ISFIFO(own.st_mode) or stat.S_ISSOCK(own.st_mode)
        return is_stream and os.path.samestat(own, os.stat(f"/proc/{pid}/fd/0"))
    except OSError:
        return False


def _is_launcher(process: "psutil.Process") -> bool:
    import psutil

    try:
        return Path(process.name()).stem.lower() in _LAUNCHERS
    except (psutil.Error, OSError):
        return False
