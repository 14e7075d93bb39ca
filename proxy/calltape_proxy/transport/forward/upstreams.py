"""What lies behind the forward proxy. Playback overrides these methods, to answer from a recording."""

import contextlib

from msgspec.structs import replace

from calltape_proxy.config.schema import ServiceConfig
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.protocols.message import Chunk, Head, Message, Trailers
from calltape_proxy.protocols.service import Emit, Link, Service
from calltape_proxy.protocols.urls import is_loopback, origin
from calltape_proxy.transport import assembly, own_listeners
from calltape_proxy.transport.forward.origins import Origin
from calltape_proxy.transport.forward.trust import Trust
from calltape_proxy.transport.http_service import HttpService
from calltape_proxy.transport.listener import Mount
from calltape_proxy.transport.paths import Paths
from calltape_proxy.transport.stream import Stream
from calltape_proxy.transport.target import Target
from calltape_proxy.transport.upstream import Upstream


class Upstreams:
    """The real services and models."""

    def __init__(self, proxy: Proxy, trust: Trust, label: str | None = None) -> None:
        self._proxy = proxy
        self._trust = trust
        self._label = label

    def mount(self, target: Target) -> Mount:
        """Return what serves a service, whose request targets are its own. Raises SetupError."""
        target = Target(target.name, self._trusting(target.settings), target.named)
        return assembly.relay_for(self._proxy, target, self._label, ForwardPaths(target.url or ""))

    def model(self, target: Target) -> Service:
        """Return what answers the requests to a model: with a head and then chunks. Raises SetupError."""
        return ModelService(Upstream(target.url or "", self._trusting(target.settings)))

    def is_own_listener(self, where: Origin) -> bool:
        """Return whether another calltape listens there, and records on the same tape."""
        recorder = self._proxy.recorder
        if not is_loopback(where.host):
            return False
        return own_listeners.is_listening(recorder.location, recorder.key, where.host, where.port)

    def unrecorded(self, where: Origin) -> HttpService:
        """Return what relays requests that are not to be recorded here. Raises SetupError."""
        return HttpService(self._trusting(ServiceConfig(api=where.url)), self._proxy.message_limit, shared=True)

    async def connect(self, where: Origin) -> Stream:
        """Return a connection for a tunnel that is not inspected. Raises ServiceError."""
        return await Upstream(where.url, self._trusting(ServiceConfig(api=where.url))).open_tunnel()

    async def connect_for_silent_client(self, where: Origin) -> Stream:
        """Like `connect`, for a client that may be waiting for the server's greeting, or may only be slow to begin."""
        return await self.connect(where)

    def _trusting(self, settings: ServiceConfig) -> ServiceConfig:
        if origin(settings.url or settings.api or "")[0] != "https":
            return settings
        return replace(settings, ca=self._trust.for_service(settings.ca))


class ForwardPaths(Paths):
    """An agent of the forward proxy uses the service's own URLs, so those in a response stay as they are."""

    is_direct = True

    def at_proxy(self, reference: str, requested: str, listener: str) -> str:
        if not self.query:
            return reference
        # The configured query may hold a key. A redirect to https:// must stay one, though.
        named = Origin.of(reference)
        return super().at_proxy(reference, requested, named.url if named else listener)


class ModelService:
    """A model on HTTP. Each piece of its reply is passed on as it arrives, still in its content coding."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream

    async def open(self, link: Link) -> None:
        pass

    async def exchange(self, message: Message, reply: Emit) -> None:
        head, body = message.head, message.raw
        assert head
        if message.packed:
            head, body = head.having({"content-encoding": message.packed[0]}), message.packed[1]
        # A kept connection spares each turn a TLS handshake, and asking a model twice does no harm.
        response = await self._upstream.request(head, body, repeatable=True)
        with contextlib.closing(response):
            await reply(response.head)
            while data := await response.read():
                await reply(Chunk(data))
            if response.head.trailers:
                await reply(Trailers(Head(list(response.head.trailers), spelling=response.head.spelling)))

    async def close(self) -> None:
        await self._upstream.close()
