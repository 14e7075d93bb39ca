"""The tasks that `record` and `playback` are running, so that a process that the agent starts can find its own.

Clients pass few variables on to their servers. So each running task has a file, in a directory that only the user can
read and that no variable moves, named after the process whose descendants belong to it.
"""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from calltape_proxy.model.errors import SetupError

VARIABLE = "CALLTAPE_TASK"


class RunningTask(Struct, kw_only=True, frozen=True):
    """What a process needs in order to join a running task."""

    id: str
    tape: str  # a path, or a URL
    config: str | None = None
    keep_inputs: bool = False
    playback: dict[str, Any] | None = None  # under `playback`, what its proxies need to know
    is_offline: bool = False  # it is a playback with no live service, so a live listener must not serve it
    pid: int = 0  # these three are set by `register`
    process: str | None = None
    namespace: int = 0  # containers may share the directory, and each has its own process ids

    def __repr__(self) -> str:
        return f"RunningTask({self.id})"  # the tape's URL may hold a password


@contextlib.contextmanager
def register(task: RunningTask) -> Iterator[None]:
    """Make this process's descendants members of the task, for the duration of the block. Raises SetupError."""
    from calltape_proxy.runtime import ancestry

    directory = _directory()
    start = ancestry.start_mark(next(ancestry.lineage()))
    task = msgspec.structs.replace(task, pid=os.getpid(), process=start, namespace=_namespace())
    path = directory / f"{task.namespace}-{task.pid}-{task.id}.json"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(directory):
            raise SetupError(f"{directory} is not a directory that only you can use. Remove it, and try again.")
        for other_path, other in _read_all():
            if other.namespace == task.namespace and not _is_running(other):
                other_path.unlink(missing_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(msgspec.json.encode(task))
    except OSError as error:
        raise SetupError(f"Cannot register the task in {directory}: {error.strerror}. Make that writable.") from None
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def current() -> RunningTask | None:
    """Return the running task that CALLTAPE_TASK names, or else that of this process's nearest ancestor with one."""
    named = os.environ.get(VARIABLE)
    for _, task in _read_all() if named else ():
        if task.id == named and (task.namespace != _namespace() or _is_running(task)):
            return task
    return of_process(os.getppid())


def any_registered() -> bool:
    """Return whether any task may be running. This is quick."""
    return any(_directory().glob(f"{_namespace()}-*.json"))


def of_process(pid: int) -> RunningTask | None:
    """Return the task that a process, or its nearest ancestor with one, is running."""
    by_pid = {task.pid: task for _, task in _read_all() if _is_running(task)}
    if not by_pid:
        return None
    from calltape_proxy.runtime import ancestry

    return next((by_pid[one] for one in ancestry.lineage_ids(pid) if one in by_pid), None)


def inherited_variable(task: RunningTask, name: str) -> str | None:
    """Return a variable of the process that runs a task. A secret is passed on in this way, and not in its file."""
    import psutil

    if task.namespace != _namespace():
        return None
    try:
        return psutil.Process(task.pid).environ().get(name)
    except psutil.Error:
        return None


def _directory() -> Path:
    if sys.platform == "win32":
        import platformdirs

        return platformdirs.user_runtime_path("calltape", appauthor=False) / "tasks"
    return Path(f"/tmp/calltape-tasks-{os.getuid()}")


def _namespace() -> int:
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:  # only Linux has them
        return 0


def _is_private(directory: Path) -> bool:
    """Another user could otherwise choose the tape and the configuration of this user's proxies."""
    status = directory.lstat()
    if sys.platform == "win32":
        return True
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077


def _read_all() -> list[tuple[Path, RunningTask]]:
    """Return the registered tasks, oldest first."""
    directory = _directory()
    if not (directory.exists() and _is_private(directory)):
        return []
    found = []
    for path in directory.glob("*.json"):
        with contextlib.suppress(OSError, msgspec.DecodeError):  # it is being written or removed
            found.append((path.stat().st_mtime_ns, path, msgspec.json.decode(path.read_bytes(), type=RunningTask)))
    return [(path, task) for _, path, task in sorted(found, key=lambda item: item[0])]


def _is_running(task: RunningTask) -> bool:
    from calltape_proxy.runtime import ancestry

    return task.namespace == _namespace() and ancestry.is_running(task.pid, task.process)
