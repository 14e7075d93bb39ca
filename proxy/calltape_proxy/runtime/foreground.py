"""Runs a program as if the user had started it directly: with this process's streams, terminal and signals."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from calltape_proxy.model.errors import SetupError
from calltape_proxy.runtime import log, system

_FORWARDED = ("INT", "QUIT", "TERM", "HUP", "USR1", "USR2")
_STOP_DELAY = 0.1  # seconds in which a stop that was meant for the whole group reaches this process too


def check_command(command: Sequence[str]) -> None:
    """Raise SetupError if there is no such program, before anything is set up for it."""
    if not command:
        raise SetupError("Give the agent's command after --, such as: calltape record -- python agent.py")
    if not (shutil.which(command[0]) or os.path.exists(command[0])):
        shown = command[0].split(" ")[0].partition("=")[0]  # a whole command line in one word may hold a secret
        raise SetupError(f"Cannot start '{shown}': no such command. Give its full path, and each argument as a word.")


async def run(
    command: Sequence[str], environment: Mapping[str, str], *, forward_signals: bool, on_start: Callable[[int], None]
) -> int:
    """Run a program to its end, and return its status, which is negative if a signal ended it. Raises SetupError.

    It stays in this process's group, so the terminal and job control reach it directly. With `forward_signals`, one
    that is sent to this process alone is passed on, and none ends this process before it has finished the tape.
    `on_start` is given the program's process id.
    """
    with contextlib.ExitStack() as stack:
        # The handlers come first, since the program can be ready for Control-C before this process runs again.
        sentinel = None
        if forward_signals and sys.platform == "win32":
            signal.signal(signal.SIGINT, lambda *_: None)  # the console tells every process that is attached to it
        elif forward_signals:
            sentinel = stack.enter_context(contextlib.closing(_Sentinel()))
            for number in (signal.Signals[f"SIG{name}"] for name in _FORWARDED):
                if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    asyncio.get_running_loop().add_signal_handler(number, sentinel.forward, number)
        process = _start(command, environment)
        stack.callback(process.kill)  # does nothing unless this task is cancelled
        on_start(process.pid)
        if sentinel is None:
            return await asyncio.to_thread(process.wait)
        sentinel.guard(process)
        return await asyncio.to_thread(_wait_and_stop_with, process)


def exit_status(status: int) -> int:
    """Return a program's status as this process's own. If a signal ended the program, end by the same signal."""
    if status >= 0 or sys.platform == "win32":
        return status
    import resource

    log.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # this process's memory holds unredacted traffic
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    return 128 - status


def _start(command: Sequence[str], environment: Mapping[str, str]) -> system.Process:
    words: Sequence[str] = command
    if not system.POSIX:
        from calltape_proxy.runtime import windows

        words = [shutil.which(command[0]) or command[0], *command[1:]]
        if windows.is_batch_file(words[0]):
            words = windows.batch_command_line(words, os.environ.get("SYSTEMROOT", "C:\\Windows"))
    try:
        # The descriptors that this process inherited stay open, as for `<(...)`. Its own are closed on exec.
        return subprocess.Popen(words, env=environment, close_fds=False)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "it is not a valid command"
        raise SetupError(f"Cannot start '{command[0]}': {reason}. Check the command.") from None


class _Sentinel:
    """Tells a signal to the whole group, which the program has had already, from one to this process alone.

    It is a shell in the same group, which answers each line until a signal ends it with that signal's number. If
    its input ends first, this process was killed, and it kills the program too.
    """

    def __init__(self) -> None:
        self._program: system.Process | None = None
        self._sent_to_group: set[int] = set()  # and not yet handled by this process
        self._shell = self._start()

    def guard(self, program: system.Process) -> None:
        """Tell the shell which program it is to kill."""
        assert self._shell.stdin
        self._program = program
        with contextlib.suppress(BrokenPipeError):  # a signal has ended it, and `forward` will start another
            self._shell.stdin.write(b"%d\n" % program.pid)

    def forward(self, number: signal.Signals) -> None:
        """Send the program a signal that this process has had, unless the program has had it too."""
        if self._program is None or self._program.returncode is not None:
            return
        if not self._answers():
            # Two signals that wait together are handled in the order of their numbers, so it matters which this was.
            self._sent_to_group.add(abs(self._shell.wait()))
            self.close()
            self._shell = self._start()
            self.guard(self._program)
        if number in self._sent_to_group:
            self._sent_to_group.remove(number)
        else:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._program.pid, number)

    def close(self) -> None:
        """End the shell, and leave the program alone."""
        with self._shell:
            self._shell.kill()
            self._shell.wait()

    def _answers(self) -> bool:
        assert self._shell.stdin and self._shell.stdout
        try:
            self._shell.stdin.write(b"\n")
        except BrokenPipeError:
            return False
        return bool(self._shell.stdout.read(1))

    def _start(self) -> system.Process:
        answer = 'read -r pid || exit; while read -r _; do echo; done; kill -s KILL "$pid"'
        traps = [f"trap 'exit {signal.Signals[f'SIG{name}']:d}' {name}" for name in _FORWARDED]
        script = "; ".join([*traps, answer])
        return subprocess.Popen(
            ["/bin/sh", "-c", script, "calltape-sentinel"],
            env={"PATH": os.defpath},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )


def _wait_and_stop_with(process: system.Process) -> int:
    """A full-screen program suspends itself for Ctrl-Z, and the user's shell comes back only once this process has."""
    import psutil

    while True:
        _, status = os.waitpid(process.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            process.returncode = os.waitstatus_to_exitcode(status)
            return process.returncode
        time.sleep(_STOP_DELAY)
        if os.isatty(0) and psutil.Process(process.pid).status() == psutil.STATUS_STOPPED:
            os.killpg(0, signal.SIGTSTP)
