"""The part of `doctor` that proves a guard is on: it finds every client's servers, and runs the wrapped entries."""

import asyncio
import os
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import msgspec

from calltape.clients import backups, probing
from calltape.clients.diagnostics import is_missing
from calltape.clients.entries import URL_KEYS, Entry
from calltape.clients.environments import Launch, launch_of
from calltape.clients.file import ClientFile, server_name
from calltape.clients.known import CLIENTS, Client
from calltape.clients.launcher import ProxyLine, launcher, module_launcher
from calltape.clients.probing import ProbeFailed, ProxyDescription
from calltape_proxy.model.checks import Check, Verdict
from calltape_proxy.model.errors import SetupError
from calltape_proxy.values import pointer

_AT_ONCE = 4


class ServerStatus(msgspec.Struct, kw_only=True):
    """One server of a client. `config` and `tape` are what its proxy reported, and `started` is None if not tried."""

    client: str
    file: str
    server: str
    wrapped: bool
    config: str | None = None
    tape: str | None = None
    enforced: bool = False
    started: bool | None = None


@dataclass(frozen=True)
class Expected:
    """What the user's own commands find: the configuration, whether it guards anything, and the tape."""

    config: Path | None
    is_guarding: bool
    tape: str | None


@dataclass(repr=False)
class Inspection:
    """`credentials` are the `NAME=VALUE` pairs and the commands of the entries, whose secrets a check may quote."""

    checks: list[Check] = field(default_factory=list)
    servers: list[ServerStatus] = field(default_factory=list)
    credentials: list[list[str]] = field(default_factory=list)


async def inspect_clients(expected: Expected, *, start: bool) -> Inspection:
    """Check every server in every client's file. With `start`, the wrapped servers are started too."""
    inspection = Inspection()
    files = list(_client_files(inspection.checks))
    in_use = {file.client.name for file in files if any(map(ProxyLine.of, file.entries.values()))}
    limit = asyncio.Semaphore(_AT_ONCE)

    async def check(server: _Server) -> list[Check]:
        async with limit:
            return await server.checks(start=start, is_client_in_use=server.file.client.name in in_use)

    by_file = {
        file: [_Server(file, place, expected) for place, entry in file.entries.items() if _is_enabled(entry)]
        for file in files
    }
    servers = [server for group in by_file.values() for server in group]
    results = dict(zip(servers, await asyncio.gather(*map(check, servers)), strict=True))
    for file, group in by_file.items():
        checks = [check for server in group for check in results[server]]
        proxied = sum(server.status.wrapped for server in group)
        if proxied and not any(check.id == "client" for check in checks):
            summary = f"{file.path}: {proxied} of {len(group)} servers go through the proxy."
            inspection.checks.append(Check("client", "pass", summary))
        inspection.checks += checks
    inspection.servers = [server.status for server in servers]
    inspection.credentials = [words for server in servers for words in server.credentials()]
    if start and all(server.status.started is None for server in servers):
        inspection.checks.append(Check("start", "unknown", "No wrapped server was started. Run `calltape wrap` first."))
    return inspection


def _client_files(checks: list[Check]) -> Iterator[ClientFile]:
    """Yield each file that exists, and add a check for one that cannot be read."""
    wrapped = {os.path.realpath(path) for path in backups.wrapped_files()}
    clients: dict[str, Client | None] = {
        os.path.realpath(path): client for client in CLIENTS.values() for path in client.files()
    }
    for path in dict.fromkeys([*clients, *sorted(wrapped)]):
        if not os.path.isfile(path):
            continue
        try:
            yield ClientFile(Path(path), clients.get(path))
        except SetupError as error:
            if path in wrapped:  # one that was never wrapped is not part of this set-up
                checks.append(Check("client", "fail", f"{error} Fix it, or restore its backup."))


def _is_enabled(entry: Entry) -> bool:
    has_target = any(entry.get(key) for key in ("command", *URL_KEYS))
    return has_target and entry.get("enabled") is not False and entry.get("disabled") is not True


class _Server:
    def __init__(self, file: ClientFile, place: pointer.Path, expected: Expected) -> None:
        self.file = file
        self._name = server_name(place)
        self._entry = file.entries[place]
        self._line = ProxyLine.of(self._entry)
        self._expected = expected
        self._wrap = f"calltape wrap --file {shlex.quote(str(file.path))}"
        project = file.project_directory(place)
        self._is_in_project_file = project is not None and place[0] != "projects"
        directory = project or os.getcwd()
        self._launch = launch_of(file.client, self._entry, file.path, directory) if self._line else Launch()
        self.status = ServerStatus(
            client=file.client.name, file=str(file.path), server=self._name, wrapped=self._line is not None
        )

    def credentials(self) -> list[list[str]]:
        return [self._launch.command, *([f"{name}={value}"] for name, value in self._launch.env.items())]

    async def checks(self, *, start: bool, is_client_in_use: bool) -> list[Check]:
        if self._line is None:
            return [self._unwrapped(is_client_in_use)]
        missing = [Check("client", "fail", problem) for problem in self._missing_files(self._line)]
        if missing:
            return missing
        if not start and (doubt := self._reason_not_to_run()):
            return [self._check("unknown", f"{doubt}, so only --start runs it.")]
        try:
            description = await probing.describe(self._launch)
        except ProbeFailed as error:
            if start:
                self.status.started = False
            return [self._failure(f"Its proxy ends as {self.file.client.name} starts it: {error} {self._env_hint()}")]
        self.status.config, self.status.tape = description.config, description.tape
        self.status.enforced = description.enforced
        checks = [self._check("fail", problem) for problem in self._problems(description)]
        summary = self._summary(description)
        if start:
            try:
                await probing.start(self._launch)
                self.status.started = True
                summary += " It started and answered."
            except ProbeFailed as error:
                self.status.started = False
                checks.append(self._failure(f"It did not start. {error}"))
        return checks or [self._check("pass", summary)]

    def _check(self, verdict: Verdict, detail: str) -> Check:
        return Check(f"server {self._name}", verdict, f"In {self.file.path}. {detail.strip()}")

    def _failure(self, detail: str) -> Check:
        if self._launch.is_exact:
            return self._check("fail", detail)
        return self._check("unknown", f"It needs input that only its client has. {detail}")

    def _unwrapped(self, is_client_in_use: bool) -> Check:
        fix = f"Run: {self._wrap}"
        if not self._expected.is_guarding:
            return self._check("pass", f"It is not wrapped, so its calls are not recorded. {fix}")
        # In a client with nothing wrapped, that may be what the user means.
        verdict: Verdict = "fail" if is_client_in_use else "unknown"
        return self._check(verdict, f"It is not wrapped, so no rule applies to it. {fix}")

    def _missing_files(self, line: ProxyLine) -> Iterator[str]:
        name, file = self._name, self.file.path
        if is_missing(line.launcher[0]):
            fix = f"Run: {self._wrap}" if line.is_wrapped else f"Correct it in {file}."
            yield f"The server {name} starts {line.launcher[0]}, which is missing. {fix}"
        for config in line.values("--config"):
            if os.path.isabs(config) and not os.path.isfile(config):
                fix = f"Restore it, or run: {self._wrap} --config FILE"
                yield f"The server {name} uses {config}, which is missing. {fix}"
        # A bare name is looked up on the client's PATH, which may differ from ours. `--start` tries it.
        if line.service and os.path.isabs(line.service[0]) and is_missing(line.service[0]):
            yield f"The server {name} runs {line.service[0]}, which is missing. Install it, or correct it in {file}."

    def _reason_not_to_run(self) -> str | None:
        """A project's file may come from anyone. Any program can be named calltape, and a configuration runs code."""
        if backups.find(self.file.path):
            return None
        line = ProxyLine.of({"command": self._launch.command})
        if line is None or not self._is_this_calltape(line.launcher):
            return "It starts another calltape than this one"
        if not self._is_in_project_file:
            return None
        if self._entry.get(self.file.client.env_key) or self._entry.get("cwd"):
            return "It is a project's own entry, and sets its proxy's variables or directory"
        words = [part for word in line.options for part in word.split("=", 1)]
        named = [path for option, path in pairwise(words) if option in ("--config", "--default-config")]
        if any(path != str(self._expected.config) for path in named):
            return "It is a project's own entry, and names a configuration, which may have plugins"
        return None

    def _is_this_calltape(self, command: list[str]) -> bool:
        program, *arguments = command
        found = shutil.which(program) or program
        if arguments and self._is_in_project_file:  # otherwise Python may import `calltape` from the project
            return [found, *arguments] == module_launcher()
        ours = [os.path.realpath(words[0]) for words in (launcher(None), module_launcher())]
        return os.path.realpath(found) in ours and set(arguments) <= set(module_launcher())

    def _env_hint(self) -> str:
        if self._launch.env.keys() >= os.environ.keys():
            return ""
        return f"If it lacks a variable that is set here, run: {self._wrap}"

    def _problems(self, description: ProxyDescription) -> Iterator[str]:
        assert self._line
        expected = self._expected.config
        is_chosen = self._line.values("--config") or "CALLTAPE_CONFIG" in (
            self._entry.get(self.file.client.env_key) or ()
        )
        is_same = description.config and expected and os.path.realpath(description.config) == os.path.realpath(expected)
        if expected and not is_same and not is_chosen:
            found = description.config or "no configuration"
            yield f"Its proxy finds {found}, so {expected} does not apply to it. Run: {self._wrap}"
        for name in description.unset:
            fix = f"Run: {self._wrap}" if os.environ.get(name) else "Set it where the client starts."
            yield f"Its proxy lacks {name}, so it cannot mask that value, and refuses a service that uses it. {fix}"
        for problem in description.problems:
            yield f"As its client starts it, its proxy cannot use {description.tape}: {problem}"

    def _summary(self, description: ProxyDescription) -> str:
        summary = f"Configuration: {description.config or 'none'}. Tape: {description.tape}"
        if self._expected.tape not in (None, description.tape):
            summary += ", which is not the one that your commands read"
        if description.enforced:
            return f"{summary}. Rules are enforced."
        return f"{summary}. No rule can stop its calls."
