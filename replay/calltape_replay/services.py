"""Chooses the service side for a target. Each kind's code is imported only when it is needed."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from calltape_proxy.client import Answerer, Client, connect
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.pipeline.session import Session
from calltape_proxy.service import Service
from calltape_proxy.target import Target
from calltape_proxy.transport.stdio_service import StdioService

if TYPE_CHECKING:
    from calltape_proxy.transport.http_service import HttpService
    from calltape_proxy.transport.listener import Mount


def service_for(proxy: Proxy, target: Target) -> Service:
    """For an agent that is not on HTTP: a stdio client, a scenario or a driver."""
    settings = target.settings
    if settings.command:
        return StdioService(settings, proxy.message_limit)
    if settings.api:
        return _http(proxy, target)
    from calltape_proxy.transport.bridge import Bridge

    return Bridge(_http(proxy, target), settings.transport)


@contextlib.asynccontextmanager
async def open_client(
    proxy: Proxy,
    target: Target,
    *,
    label: str | None = None,
    service: Service | None = None,
    capabilities: dict[str, Any] | None = None,
    answerer: Answerer | None = None,
) -> AsyncIterator[tuple[Client, Session]]:
    """A client on a new session with the target, through the pipeline. `service` stands in for the target's own."""
    session = Session(proxy, target.name, target.address, protocol=target.protocol, label=label)
    try:
        side = service or service_for(proxy, target)
        async with connect(session, side, capabilities=capabilities, answerer=answerer) as client:
            yield client, session
    finally:
        session.end()


def mount_for(proxy: Proxy, target: Target, label: str | None, prefix: str = "") -> "Mount":
    """For agents on HTTP. With a prefix, that path stands for the service's URL."""
    from calltape_proxy.transport.connections import Connections
    from calltape_proxy.transport.host import Host

    connections = Connections(proxy, target, label)
    if url := target.settings.url or target.settings.api:
        from calltape_proxy.transport.paths import Paths
        from calltape_proxy.transport.relay import Relay

        return Relay(connections, _http(proxy, target, shared=True), Paths(url, prefix))
    return Host(connections, lambda _: service_for(proxy, target), prefix or "/mcp")


def _http(proxy: Proxy, target: Target, *, shared: bool = False) -> "HttpService":
    from calltape_proxy.transport.http_service import HttpService

    return HttpService(target.settings, proxy.message_limit, shared=shared)
