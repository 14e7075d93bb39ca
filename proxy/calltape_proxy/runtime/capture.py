"""Runs a command, with no shell, and captures what it prints."""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from calltape_proxy.model.sensitive import SensitiveStruct
from calltape_proxy.runtime import system

_POLL_INTERVAL = 0.05


class StartError(Exception):
    """The command could not be started. The message is the system's reason, such as "No such file or directory"."""


class Completed(SensitiveStruct, eq=True):
    """The exit status and the output of a command. The output is not redacted."""

    status: int
    stdout: str
    stderr: str


class CapturedProcess:
    """A running command whose output goes to unnamed files. Unlike a pipe, a leftover child cannot hold those open."""

    def __init__(self, process: system.Process, stdout: IO[bytes], stderr: IO[bytes]) -> None:
        self._process = process
        self._stdout = stdout
        self._stderr = stderr

    def poll(self) -> int | None:
        """Return the exit status, or None while the command is running."""
        return self._process.poll()

    async def wait(self, stop_when: Callable[[], object] | None = None) -> None:
        """Wait until the command exits, or until `stop_when` returns true."""
        if stop_when is None:
            await asyncio.to_thread(self._process.wait)
            return
        while self.poll() is None and not stop_when():
            await asyncio.sleep(_POLL_INTERVAL)

    async def stop(self, grace: float) -> int:
        """End the command and all that it started, by force after `grace` seconds. Return the exit status."""
        await system.stop_group(self._process, grace)
        return self._process.returncode

    def release(self) -> int:
        """Let whatever the finished command started keep running. Return the exit status."""
        system.release_group(self._process)
        return self._process.returncode

    def stdout(self, limit: int | None = None) -> str:
        """Return the standard output so far, or the whole lines within its last `limit` bytes."""
        return _read_tail(self._stdout, limit)

    def stderr(self, limit: int | None = None) -> str:
        """Return the standard error so far, or the whole lines within its last `limit` bytes."""
        return _read_tail(self._stderr, limit)


@contextlib.asynccontextmanager
async def running(
    command: Sequence[str], *, env: Mapping[str, str] | None = None, cwd: str | Path | None = None, grace: float = 0
) -> AsyncIterator[CapturedProcess]:
    """Keep a command running during the block, then end it and all that it started. Raises StartError.

    Its standard error is merged into its standard output.
    """
    with _temporary_file() as output:
        child = _spawn(command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        process = CapturedProcess(child, output, output)
        try:
            yield process
        finally:
            await process.stop(grace)


async def run(
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    stdin: bytes = b"",
    keep_children: bool = False,
    grace: float = 0,
    stop_when: Callable[[], object] | None = None,
    max_output: int | None = None,
) -> Completed:
    """Run a command to its end, and return its status and output. Raises StartError.

    If the task is cancelled or `stop_when` returns true, the command is ended, by force after `grace` seconds. What it
    started is ended too, unless the command exited by itself and `keep_children` is set. Only the last `max_output`
    bytes of each stream are returned.
    """
    with _temporary_file() as source, _temporary_file() as stdout, _temporary_file() as stderr:
        source.write(stdin)
        source.seek(0)
        child = _spawn(command, env=env, cwd=cwd, stdin=source, stdout=stdout, stderr=stderr)
        process = CapturedProcess(child, stdout, stderr)
        try:
            await process.wait(stop_when)
        finally:
            if keep_children and process.poll() is not None:
                status = process.release()
            else:
                status = await process.stop(grace)
        return Completed(status, process.stdout(max_output), process.stderr(max_output))


async def run_piped(command: Sequence[str], *, stdin: bytes, cwd: str | Path | None = None) -> Completed:
    """Run a command whose input and output must not reach the disk, and return its result. Raises StartError.

    It counts as running until its standard output is closed, even if only a child still holds that. If the task is
    cancelled before then, the command and all that it started are killed. Its standard error is discarded.
    """
    process = _spawn(command, cwd=cwd, stderr=subprocess.DEVNULL)
    try:
        output, _ = await asyncio.to_thread(process.communicate, stdin)
    except BaseException:
        system.end_group(process, force=True)
        raise
    system.release_group(process)
    return Completed(process.returncode, output.decode(errors="replace"), "")


def _spawn(command: Sequence[str], **options: Any) -> system.Process:
    try:
        return system.spawn(command, **options)
    except OSError as error:
        raise StartError(error.strerror or str(error)) from None
    except ValueError as error:
        raise StartError(str(error)) from None


def _read_tail(file: IO[bytes], limit: int | None) -> str:
    size = file.seek(0, os.SEEK_END)
    if limit is None or size <= limit:
        file.seek(0)
        return file.read().decode(errors="replace")
    file.seek(size - limit)
    _partial_line, _, lines = file.read().partition(b"\n")
    return lines.decode(errors="replace")


def _temporary_file() -> IO[bytes]:
    import tempfile  # every proxy loads this module, and few run a command

    return tempfile.TemporaryFile()
