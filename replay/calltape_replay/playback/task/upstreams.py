"""What lies behind the forward proxy in a playback: the recording, but for what the user has named as live."""

from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from calltape_proxy.model.errors import ServiceError, SetupError
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.protocols import api
from calltape_proxy.protocols.message import Message
from calltape_proxy.protocols.service import Service
from calltape_proxy.transport.forward.origins import Origin
from calltape_proxy.transport.forward.trust import Trust
from calltape_proxy.transport.forward.upstreams import Upstreams
from calltape_proxy.transport.http_service import HttpService
from calltape_proxy.transport.listener import Mount
from calltape_proxy.transport.stream import Stream
from calltape_proxy.transport.target import Target
from calltape_replay.playback.task.model import ObservedModel
from calltape_replay.playback.task.mounts import OriginMount, ServiceMount
from calltape_replay.playback.task.replay import Replay
from calltape_replay.playback.task.services import RecordedService, is_named


class RecordedUpstreams(Upstreams):
    """`played` records what the recording answers. `live` applies the configuration to whatever goes out."""

    def __init__(
        self, replay: Replay, played: Proxy, live: Proxy, is_listener: Callable[[Origin], bool], trust: Trust
    ) -> None:
        super().__init__(live, trust)
        self._replay = replay
        self._played = played
        self._is_listener = is_listener
        self._mounts: dict[tuple[RecordedService, Origin, str], Mount] = {}

    def mount(self, target: Target) -> Mount:
        where = self._reached(target)
        if target.protocol == "api":
            return OriginMount(self._played, target, partial(self._api_mount, where, target))
        service = self._replay.services.at(where, "mcp", urlsplit(target.url or "").path)
        return self._new_mount(service, where, target, "")

    def model(self, target: Target) -> Service:
        self._reached(target)
        if self._replay.is_model_live:
            return ObservedModel(super().model(target), self._replay.model)
        return self._replay.model

    def is_own_listener(self, where: Origin) -> bool:
        """Any other listener would call its service, so the recording answers in its place."""
        return self._is_listener(where)

    def unrecorded(self, where: Origin) -> HttpService:
        if not (self._is_listener(where) or self._is_live(where)):
            raise SetupError(self._replay.refuse_unread(where))
        return super().unrecorded(where)

    async def connect(self, where: Origin) -> Stream:
        if not self._is_live(where):
            raise ServiceError(self._replay.refuse_unread(where), sent=False)
        return await super().connect(where)

    async def connect_for_silent_client(self, where: Origin) -> Stream:
        if not self._is_live(where):
            raise ServiceError(self._replay.refuse_unread(where, is_silent=True), sent=False)
        return await self.connect(where)

    def _is_live(self, where: Origin) -> bool:
        return is_named(self._replay.services.live, where.host, where)

    def _reached(self, target: Target) -> Origin:
        where = Origin.of(target.url or "")
        assert where
        self._replay.read_origins.add(where.authority)
        return where

    def _api_mount(self, where: Origin, target: Target, message: Message) -> Mount:
        assert message.head
        path = message.head.target.partition("?")[0]
        service = self._replay.services.at(where, "api", path, api.read_request(message))
        prefix = f"/{service.session.service}"
        if not (service.is_behind(where) and f"{path}/".startswith(prefix + "/")):
            prefix = ""
        key = service, where, prefix
        if key not in self._mounts:
            self._mounts[key] = self._new_mount(service, where, target, prefix)
        return self._mounts[key]

    def _new_mount(self, service: RecordedService, where: Origin, target: Target, prefix: str) -> Mount:
        if not (service.is_live or where.authority in self._replay.services.live):
            return ServiceMount(self._played, service, prefix if service.is_behind(where) else None)
        name = service.session.service
        configured = self._proxy.config.services.get(name)
        if configured and where.is_same(Origin.of(configured.url or configured.api or "")):
            return super().mount(Target(name, configured))
        return super().mount(Target(name, target.settings, named=name != target.name))
