"""Answers CONNECT. TLS and plain HTTP inside a tunnel are read like any other request, and the rest is not."""

import asyncio
import contextlib
import re
import socket
from collections.abc import Callable
from functools import partial

from calltape_proxy.model.errors import ServiceError
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.runtime.tasks import TaskSet
from calltape_proxy.transport.forward.authority import Authority
from calltape_proxy.transport.forward.origins import Origin
from calltape_proxy.transport.forward.services import origin_target
from calltape_proxy.transport.forward.uninspected import Uninspected
from calltape_proxy.transport.forward.upstreams import Upstreams
from calltape_proxy.transport.inbound import Handler, Inbound, Request
from calltape_proxy.transport.stream import Stream, splice

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_TLS_HANDSHAKE = 0x16
_HTTP_START = re.compile(rb"[A-Z][A-Z-]*(?: /|\Z| \Z| https?:| \*)")
_HTTP2_START = b"PRI * HTTP/2"
_SILENCE = 1.0  # seconds after which a client is taken to be waiting for the server to speak first
_RULES_CHECKED_EVERY = 0.5


class Tunnels:
    """`handler_for` gives the handler of the requests inside a tunnel, from its origin and its CONNECT request."""

    def __init__(
        self,
        proxy: Proxy,
        authority: Authority,
        upstreams: Upstreams,
        uninspected: Uninspected,
        handler_for: Callable[[Origin, Request], Handler],
    ) -> None:
        self._proxy = proxy
        self._authority = authority
        self._upstreams = upstreams
        self._uninspected = uninspected
        self._handler_for = handler_for
        self._tasks = TaskSet()

    async def pass_through(self, request: Request, where: Origin) -> None:
        """Connect the agent to the service, and read nothing. Raises ServiceError."""
        service = await self._upstreams.connect(where)
        self._uninspected.passed(where)
        await splice(request.take_over(_ESTABLISHED), service)

    async def inspect(self, request: Request, where: Origin) -> None:
        """Accept a tunnel, and treat it as its first bytes require."""
        agent = request.take_over(_ESTABLISHED)
        with contextlib.closing(agent.transport):
            service = await self._server_that_speaks_first(agent, where)
            start = bytes(agent.buffer.data[:32])
            if service:
                await self._carry(agent, where, service)
            elif not start:
                return
            elif start[0] == _TLS_HANDSHAKE:
                await self._serve(agent, request, where)
            elif _HTTP_START.match(start) and not start.startswith(_HTTP2_START):
                await self._serve(agent, request, where._replace(scheme="http"))
            elif self._is_guarded(where):
                self._uninspected.refused(where)
            else:
                with contextlib.suppress(ServiceError):
                    await self._carry(agent, where, await self._upstreams.connect(where))

    async def _server_that_speaks_first(self, agent: Stream, where: Origin) -> Stream | None:
        """Wait for the first bytes in a tunnel. Return the connection to the service if they are the service's."""
        agent_spoke = self._tasks.start(_first_bytes(agent))
        await asyncio.wait([agent_spoke], timeout=_SILENCE)
        if not (agent_spoke.done() or self._is_guarded(where)):
            with contextlib.suppress(ServiceError):
                service = await self._upstreams.connect_for_silent_client(where)
                service_spoke = self._tasks.start(_first_bytes(service))
                await asyncio.wait([agent_spoke, service_spoke], return_when=asyncio.FIRST_COMPLETED)
                if service.buffer.data and not agent.buffer.data:
                    agent_spoke.cancel()
                    return service
                service.transport.close()
        await agent_spoke
        return None

    async def _carry(self, agent: Stream, where: Origin, service: Stream) -> None:
        """Nothing in this tunnel can be judged, so it ends when a rule comes to apply to its origin."""
        self._uninspected.passed(where)
        carrying = asyncio.create_task(splice(agent, service))
        try:
            while not (carrying.done() or self._is_guarded(where)):
                await asyncio.wait([carrying], timeout=_RULES_CHECKED_EVERY)
        finally:
            carrying.cancel()

    async def _serve(self, agent: Stream, request: Request, where: Origin) -> None:
        """The event loop cannot start TLS on bytes that it has already read, so they go through a socket pair."""
        loop = asyncio.get_running_loop()
        context = self._authority.context_for(where.host) if where.scheme == "https" else None
        near, far = socket.socketpair()
        _, pipe = await loop.connect_accepted_socket(Stream, near)
        carrying = asyncio.create_task(splice(agent, pipe))
        try:
            inbound = partial(Inbound, self._handler_for(where, request), where.scheme, set(), self._tasks)
            try:
                await loop.connect_accepted_socket(inbound, far, ssl=context)
            except OSError:
                self._uninspected.distrusted(where)
            await carrying
        finally:
            carrying.cancel()

    def _is_guarded(self, where: Origin) -> bool:
        self._proxy.reload()
        names = [origin_target(where).name]
        for name, settings in self._proxy.config.services.items():
            configured = Origin.of(settings.url or settings.api or "")
            if configured and where._replace(scheme=configured.scheme).is_same(configured):
                names.append(name)
        return any(map(self._proxy.guards, names))


async def _first_bytes(stream: Stream) -> None:
    if not stream.buffer.data:
        await stream.wait_for_data()
