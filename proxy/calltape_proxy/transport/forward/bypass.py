"""Notices the TCP connections of an agent's processes that go round the forward proxy.

A process's sockets can only be sampled, so a connection that lasts less than an interval may be missed.
"""

import contextlib
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

import psutil

from calltape_proxy.protocols.urls import is_loopback
from calltape_proxy.runtime import ancestry
from calltape_proxy.transport.forward.origins import Origin

_MIN_INTERVAL = 0.05
_IDLE_RATIO = 50  # it rests this many times as long as a look takes, and so uses 2% of a core at most
_LAUNCHER_WORDS = 6  # as in `python -E -P -m calltape proxy`
_GO_BUILD_ID = re.compile(rb'\x04\x00\x00\x00Go\x00\x00|\xff Go build ID: "')  # in ELF, and in other formats
_GO_HEAD_SIZE = 32 << 10


class DirectConnection(NamedTuple):
    """A program, and the address that it reached without the proxy."""

    program: str
    where: Origin

    def __str__(self) -> str:
        return f"{self.program} connected to {self.where.authority} without the proxy"


@dataclass
class Bypasses:
    """`connections` has each address that was reached directly, other than a calltape's and the agent's own."""

    connections: dict[Origin, DirectConnection] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)  # the programs whose sockets the system would not show

    @property
    def warning(self) -> str | None:
        """What to tell the user of the programs that could not be watched."""
        if not self.unreadable:
            return None
        return (
            f"The system does not show the connections of {', '.join(sorted(self.unreadable))}, so one that went "
            "round the proxy would not have been noticed."
        )


class _Socket(NamedTuple):
    process: psutil.Process
    local: Origin
    remote: Origin | None  # None if it listens


class BypassWatch:
    """Collects what it sees in `found`."""

    def __init__(self, proxy: Origin, is_own_listener: Callable[[Origin], bool]) -> None:
        self.found = Bypasses()
        self._proxy = proxy
        self._is_own_listener = is_own_listener
        self._denied: set[psutil.Process] = set()  # in the latest look
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, pid: int) -> None:
        """Watch a process and its descendants, from a thread."""
        self._thread = threading.Thread(target=self._run, args=(pid,), daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop watching. `found` is then complete."""
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def _run(self, pid: int) -> None:
        interval = _MIN_INTERVAL
        with contextlib.suppress(psutil.NoSuchProcess):
            agent = psutil.Process(pid)
            while not self._stopping.wait(interval):
                began = time.thread_time()
                self._look(agent)
                interval = max(_MIN_INTERVAL, (time.thread_time() - began) * _IDLE_RATIO)

    def _look(self, agent: psutil.Process) -> None:
        sockets: list[_Socket] = []
        denied = set()
        for process in [agent, *agent.children(recursive=True)]:
            try:
                sockets += _sockets(process)
            except psutil.AccessDenied:
                denied.add(process)
        for connection in _direct_connections(sockets, agent, self._proxy):
            if not self._is_own_listener(connection.where):
                self.found.connections.setdefault(connection.where, connection)
        # Any process is unreadable while it exits, so one refusal says nothing.
        for process in denied & self._denied:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE and not _is_behind_calltape(process, agent):
                    self.found.unreadable.add(process.name())
        self._denied = denied


def runtime_warning(program: str) -> str | None:
    """Return what to tell the user of a program that is known to go round the proxy, however briefly."""
    with contextlib.suppress(OSError), open(shutil.which(program) or program, "rb") as file:
        if _GO_BUILD_ID.search(file.read(_GO_HEAD_SIZE)):
            return (
                f"{PurePath(program).name} is written in Go, which uses no proxy for localhost. Its requests to local "
                "services are real and unguarded, and a brief one may go unnoticed."
            )
    return None


def _direct_connections(sockets: list[_Socket], agent: psutil.Process, proxy: Origin) -> Iterator[DirectConnection]:
    listening = {socket.local.port for socket in sockets if socket.remote is None}
    local_ends = {socket.local for socket in sockets}
    for process, local, remote in sockets:
        if remote is None or local.port in listening or remote.is_same(proxy):
            continue
        is_internal = remote in local_ends or (remote.port in listening and is_loopback(remote.host))
        with contextlib.suppress(psutil.NoSuchProcess):
            if not (is_internal or _is_behind_calltape(process, agent) or _is_inherited(local)):
                yield DirectConnection(process.name(), remote)


def _sockets(process: psutil.Process) -> Iterator[_Socket]:
    """Yield the sockets of a process that listen, or that have been connected. Raises psutil.AccessDenied."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for connection in process.net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN and connection.laddr:
                yield _Socket(process, _origin(*connection.laddr), None)
            elif connection.status != psutil.CONN_SYN_SENT and connection.laddr and connection.raddr:
                yield _Socket(process, _origin(*connection.laddr), _origin(*connection.raddr))


def _origin(host: str, port: int) -> Origin:
    return Origin("http", host.removeprefix("::ffff:"), port)


def _is_behind_calltape(process: psutil.Process, agent: psutil.Process) -> bool:
    """What a wrapped server does is the business of its own proxy, which under playback does not start it."""
    for ancestor in ancestry.lineage(process.pid):
        words = (ancestor.as_dict(["cmdline"])["cmdline"] or [])[:_LAUNCHER_WORDS]  # None if it may not be read
        if any(PurePath(word).stem == "calltape" and command in ("proxy", "hook") for word, command in pairwise(words)):
            return True
        if ancestor == agent:
            break
    return False


def _is_inherited(local: Origin) -> bool:
    """The agent gets this process's descriptors, such as a standard input that is a socket."""
    return any(socket.local == local for socket in _sockets(psutil.Process()))
