"""The two ways in which a live proxy serves an agent: on stdio and on HTTP."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator
from dataclasses import dataclass

from msgspec.structs import replace

from calltape.api.joining import joined, membership
from calltape.api.listening import ListenOptions
from calltape.api.serving import Server, open_server
from calltape.api.settings import Settings, SettingsSource
from calltape.api.targets import TargetOptions, find_target, listener_path, targets_by_prefix, with_target
from calltape_proxy.config.schema import Config
from calltape_proxy.pipeline.session import Session
from calltape_proxy.protocols import tool_patterns
from calltape_proxy.protocols.service import Service
from calltape_proxy.runtime import log, system
from calltape_proxy.transport import child
from calltape_proxy.transport.stdio_agent import StdioAgent
from calltape_proxy.transport.stdio_service import StdioService
from calltape_proxy.transport.target import Target


@dataclass(frozen=True, repr=False)
class ProxyServer:
    """A proxy that is listening. Give an agent `url` in place of the service's own.

    `urls` has the URL of each service, by name. With several services, `url` is only the listener's origin.
    """

    url: str
    urls: dict[str, str]

    def __str__(self) -> str:
        return self.url

    def __repr__(self) -> str:
        return f"ProxyServer({', '.join(self.urls)})"  # a service's path may hold a secret


async def relay_stdio(
    settings: Settings, target: Target, process: system.Process | None, *, label: str | None, report_only: bool
) -> int:
    """Serve the agent on stdio, and return the exit status. `process` is the service, if it has been started."""
    async with _open_live(settings, target, report_only=report_only, standalone=True) as server:
        proxy = server.proxy
        proxy.membership = membership(settings, on_stdio=True)
        service: Service
        if process:
            service = StdioService(target.settings, proxy.message_limit, process)
        else:
            from calltape_proxy.transport.assembly import service_for
            from calltape_replay.browser.factory import BROWSER_PAGES

            service = service_for(proxy, target, pages=BROWSER_PAGES)
        session = Session(proxy, target.name, target.address, label=label, identity=target.identity)
        agent = StdioAgent(session, service, server.stopping)
        if not await agent.open():
            return 0
        server.announce(f"Relaying {target.name} on stdio.")
        _warn_if_unnamed(settings.config, target)
        return await agent.serve()


@contextlib.asynccontextmanager
async def relay_http(
    source: SettingsSource,
    options: TargetOptions,
    listen: ListenOptions,
    *,
    label: str | None,
    report_only: bool,
    standalone: bool = False,
) -> AsyncIterator[tuple[ProxyServer, Server]]:
    """Serve agents on HTTP. With no target, each configured service is served under its name."""
    from calltape_proxy.transport.assembly import mount_for
    from calltape_replay.browser.factory import BROWSER_PAGES

    settings = (joined(source) if standalone else source).load()
    named = find_target(options, settings.config)
    targets = targets_by_prefix(settings.config, named)
    for target in targets.values():
        if target.settings.command:
            child.check(target.settings)
    async with _open_live(settings, named, report_only=report_only, standalone=standalone) as server:
        if standalone:
            server.proxy.membership = membership(settings, on_stdio=False)
        mounts = {
            prefix.removeprefix("/"): mount_for(server.proxy, target, label, prefix, pages=BROWSER_PAGES)
            for prefix, target in targets.items()
        }
        async with server.listen(listen, mounts) as origin:
            paths = {target.name: listener_path(prefix, target) for prefix, target in targets.items()}
            served = [f"{name} at {origin}{server.proxy.redactor.text(path)}" for name, path in paths.items()]
            server.announce(f"Relaying {' and '.join(served)} ")
            if named:
                _warn_if_unnamed(settings.config, named)
            urls = {name: origin + path for name, path in paths.items()}
            url = next(iter(urls.values())) if len(urls) == 1 else origin
            yield ProxyServer(url, urls), server


def _open_live(
    settings: Settings, target: Target | None, *, report_only: bool, standalone: bool
) -> contextlib.AbstractAsyncContextManager[Server]:
    config = settings.config
    if report_only:
        config = replace(config, report_only=True)
    if target:
        config = with_target(config, target)
    settings = dataclasses.replace(settings, config=config)
    return open_server(settings, "live", standalone=standalone, report_only=report_only)


def _warn_if_unnamed(config: Config, target: Target) -> None:
    """Rules that say `hotel/...` do not apply to a service that goes by another name."""
    patterns = [*config.tools, *(tool for rule in config.rules for tool in rule.tool)]
    patterns += [f"{rule.service}/*" for rule in config.rules if rule.service]
    patterns += [tool for private in config.private.values() for tool in private.fill]
    services = {tool_patterns.parse(pattern).named_service for pattern in patterns}
    names = sorted(service for service in services if service)
    if names and target.name not in (*names, *config.services):
        log.say(
            f"This service is named {target.name}, so what is set for {', '.join(names)} does not apply. See --name."
        )
