"""The services of a recorded task, and which of them a process or a request of this run means."""

import copy
import difflib
import shlex
from collections.abc import Collection, Container, Iterator
from functools import cached_property, partial
from typing import Self
from urllib.parse import urlsplit

from calltape_proxy.config.schema import Config
from calltape_proxy.model.records import SessionRecord
from calltape_proxy.privacy.placeholder import OPENING
from calltape_proxy.protocols.message import Head, Message
from calltape_proxy.protocols.urls import is_loopback
from calltape_proxy.tape import merging
from calltape_proxy.tape.scratch import Scratch, Set
from calltape_proxy.tape.spool import Spool, SpooledTask
from calltape_proxy.transport import scope
from calltape_proxy.transport.forward.origins import Origin
from calltape_replay.playback.client import PlaybackClient
from calltape_replay.playback.library import Lookup
from calltape_replay.playback.misses import Miss
from calltape_replay.playback.placeholder_match import unify
from calltape_replay.playback.progress import Progress
from calltape_replay.playback.service import Playback
from calltape_replay.playback.task.bindings import TaskBindings
from calltape_replay.playback.task.comparison import Comparison, Evidence
from calltape_replay.playback.task.findings import Findings


class ServicePlayback(Playback):
    """One service's part in a task. A client that connects again goes on from where it was."""

    def join(self, bindings: TaskBindings) -> None:
        """Share the values of placeholders with the rest of the task."""
        self._carried = bindings.carried
        self._progress = Progress(self._library.index, bindings.for_service())

    def connection(self, scheme: str | None = None) -> Self:
        """Return what serves one more connection. `scheme` is that of a listener, if the client uses one."""
        other = copy.copy(self)
        other._client = PlaybackClient()
        other._scheme = scheme
        return other

    def greet(self, request: Message) -> Message:
        self._client.capabilities = request.params.get("capabilities")
        greeting = self._library.handshake.greet(request)
        return Message.of(self._progress.bindings.echo(greeting.value, self._library.literal))

    async def close(self) -> None:
        self._client.close()

    def has_answer(self, request: Message) -> bool:
        """Return whether the recording holds a request like this one."""
        return any(self._progress.matches(self._library.index, one.content) for one in self._readings(request))

    @property
    def has_played(self) -> bool:
        """Whether anything has been asked for, other than what a client lists by itself."""
        return any(
            not interaction.method.endswith("/list") and interaction.reply for interaction in self._progress.played
        )

    def played_calls(self) -> Container[int]:
        """Return the seq of each call that has been played."""
        played = Set[int](Scratch(cache_kb=2000))
        for interaction in self._progress.played:
            if interaction.call:
                played.add(interaction.call.seq)
        return played

    def _readings(self, request: Message) -> Iterator[Lookup]:
        for lookup in self._library.readings(request):
            for content in self._carried.readings(lookup.content):
                yield lookup._replace(content=content)


class RecordedService:
    """All that a task did with one service."""

    def __init__(self, recording: Spool, services: "RecordedServices") -> None:
        self.recording = recording
        self.session = recording.session
        self.origin = Origin.of(self.session.target)
        self.is_live = is_named(services.live, self.session.service, self.origin)
        self.is_ignored = is_named(services.ignore, self.session.service, self.origin)
        self._services = services

    @property
    def name(self) -> str:
        """Its name, with its port if the name is only a host that others may share."""
        if self.origin and self.session.service == self.origin.host and is_loopback(self.origin.host):
            return self.origin.authority
        return self.session.service

    @cached_property
    def playback(self) -> ServicePlayback:
        services = self._services
        bindings = services.evidence.bindings
        playback = ServicePlayback(self.recording, bindings.redactor, ignore=services.ignore, on_miss=self._on_miss)
        playback.join(bindings)
        return playback

    @cached_property
    def listeners(self) -> list[Origin]:
        """The addresses of the calltape listeners through which the recorded agent reached it."""
        hosts = {Head(one.headers).get("host") for one in self.recording.messages if one.direction == "to-service"}
        found = filter(None, (Origin.of(f"http://{host}") for host in hosts if host))
        own = self.origin
        return [one for one in found if not (own and one.host == own.host and one.port in (own.port, 80))]

    def is_behind(self, where: Origin) -> bool:
        """Return whether the recorded agent reached it through a listener at this address."""
        return any(where._replace(scheme="http").is_same(listener) for listener in self.listeners)

    def _on_miss(self, miss: Miss) -> None:
        if self.is_ignored:
            return
        if not self.recording.messages:
            miss = Miss(miss.name, f"No recording matches {miss.name}. The recorded task did not use this service.")
        self._services.findings.call_missed(self._services.evidence.bindings.redactor.text(self.name), miss)


class RecordedServices:
    """`live` and `ignore` hold the names that the user gave. A service that was not recorded is an empty one."""

    def __init__(
        self,
        task: SpooledTask,
        config: Config,
        evidence: Evidence,
        findings: Findings,
        *,
        live: Collection[str],
        ignore: Collection[str],
    ) -> None:
        self.evidence = evidence
        self.findings = findings
        self.live = live
        self.ignore = ignore
        self.recorded = [RecordedService(recording, self) for recording in merging.by_service(task)]
        self._config = config
        self._unrecorded: dict[tuple[str, str, str], RecordedService] = {}
        self._found_at: dict[Origin, Origin] = {}  # where this run reaches what was recorded at an origin

    def named(self, name: str, protocol: str, address: str | list[str]) -> RecordedService:
        """Return the service that a `calltape proxy` of this name and address stands for."""
        target = address if isinstance(address, str) else shlex.join(address)
        alike = [one for one in self.recorded if one.session.protocol == protocol]
        candidates = [one for one in alike if one.session.service == name]
        candidates = candidates or [one for one in alike if one.session.target == target]
        if not candidates:
            return self._empty(name, protocol, target)
        service = max(candidates, key=partial(self._likeness, target))
        self.learn(service.session.command, address)
        return service

    def learn(self, recorded: list[str], command: str | list[str]) -> None:
        """Take this run's paths and ports from a command line, wherever it is like the recorded one."""
        comparison = Comparison(self.evidence)
        for old, new in zip(recorded[1:], [] if isinstance(command, str) else command[1:], strict=False):
            comparison.same(old, new, "prompt")
        self.evidence.bindings.carried.update(comparison.carried)

    def at(self, where: Origin, protocol: str, path: str, request: Message | None = None) -> RecordedService:
        """Return the service at an origin and a path. An API's `request` helps where its port has changed."""
        alike = [one for one in self.recorded if one.session.protocol == protocol]
        for origin in self._recorded_origins(where):
            here = [one for one in alike if origin.is_same(one.origin) and _serves(one.session.target, path, protocol)]
            if here:
                self._found_at.setdefault(origin, where)
                return max(here, key=lambda one: (_path_of(one.session.target) == path, len(one.session.target)))
        behind = [one for one in alike if one.is_behind(where)]
        service = next((one for one in behind if path.split("/")[1:2] == [one.session.service]), None)
        service = service or next(iter(behind), None) or self._configured(where, alike, path)
        service = service or self._at_redacted_host(where, alike, path)
        service = service or self._on_other_port(where, alike, path, request)
        return service or self._empty(where.host, protocol, where.url)

    def _recorded_origins(self, where: Origin) -> Iterator[Origin]:
        """Yield what an origin may have been in the recording."""
        yield from (recorded for recorded, live in list(self._found_at.items()) if live == where)
        yield from filter(None, map(Origin.of, self.evidence.bindings.carried.readings(where.url)))

    def _configured(self, where: Origin, alike: list[RecordedService], path: str) -> RecordedService | None:
        for one in alike:
            settings = self._config.services.get(one.session.service)
            url = (settings.url or settings.api or "") if settings else ""
            if where.is_same(Origin.of(url)) and _serves(url, path, one.session.protocol):
                return one
        return None

    def _at_redacted_host(self, where: Origin, alike: list[RecordedService], path: str) -> RecordedService | None:
        """A public IP address is a placeholder on the tape."""
        for one in alike:
            origin = "/".join(one.session.target.split("/")[:3])
            if OPENING in origin and _serves(one.session.target, path, one.session.protocol):
                fills = unify(origin, where.url)
                if self.evidence.bindings.try_bind(fills):
                    return one
        return None

    def _on_other_port(
        self, where: Origin, alike: list[RecordedService], path: str, request: Message | None
    ) -> RecordedService | None:
        """A server on loopback often has a new port in each run. Nothing goes live on a guess between several."""
        if not is_loopback(where.host) or any(where.is_same(one.origin) for one in self.recorded):
            return None
        candidates = []
        for one in alike:
            origin = one.origin
            is_free = origin and is_loopback(origin.host) and self._found_at.get(origin, where) == where
            if (
                origin
                and is_free
                and origin.scheme == where.scheme
                and one.session.service not in self._config.services
            ):
                is_mcp = one.session.protocol == "mcp"
                if not is_mcp or _path_of(one.session.target) == _path_of(path):
                    candidates.append(one)
        if request:
            answering = [one for one in candidates if one.playback.has_answer(request)]
            candidates = answering or [one for one in candidates if not one.is_live][:1]
        if not candidates or (len(candidates) > 1 and candidates[0].is_live):
            return None
        chosen = candidates[0]
        assert chosen.origin
        if request is None or chosen.playback.has_answer(request):
            self._found_at[chosen.origin] = where
            self.evidence.bindings.carried.add(chosen.origin.authority, where.authority)
        return chosen

    def _likeness(self, target: str, service: RecordedService) -> float:
        recorded = self.evidence.bindings.carried.text(service.session.target)
        return difflib.SequenceMatcher(None, recorded, target).ratio()

    def _empty(self, name: str, protocol: str, target: str) -> RecordedService:
        key = name, protocol, target
        if key not in self._unrecorded:
            session = SessionRecord(id="none", service=name, target=target, started=0)
            if protocol == "api":
                session.protocol = "api"
            elif not is_named([*self.live, *self.ignore], name, Origin.of(target)):
                shown = self.evidence.bindings.redactor.text(name)
                self.findings.note(f"The recorded task did not use the server {shown}, so it was served with no tools.")
            self._unrecorded[key] = RecordedService(Spool(session), self)
        return self._unrecorded[key]


def is_named(names: Collection[str], service: str, origin: Origin | None) -> bool:
    """Return whether one of the names is a service's own, or its HOST:PORT."""
    return service in names or (origin is not None and origin.authority in names)


def _path_of(url: str) -> str:
    return urlsplit(url).path.rstrip("/")


def _serves(url: str, path: str, protocol: str) -> bool:
    """A hosted MCP server may have its key in its path, so any path of its origin can mean it."""
    base = "/" + "".join(url.partition("?")[0].split("/", 3)[3:])
    if OPENING in base:
        return protocol == "mcp" or path.startswith(base.partition(OPENING)[0])
    return protocol == "mcp" or scope.is_beneath(f"http://service{base}", path)
