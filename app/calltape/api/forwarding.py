"""Serves the forward proxy, and gives an agent the environment that leads through it."""

import contextlib
import dataclasses
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from calltape.api import joining
from calltape.api.listening import ListenOptions
from calltape.api.serving import Server, open_server
from calltape.api.settings import SettingsSource
from calltape.directories import user_data_path
from calltape_proxy.config.schema import Config
from calltape_proxy.model.errors import SetupError
from calltape_proxy.pipeline.agent_log import AgentLog
from calltape_proxy.pipeline.session import Session
from calltape_proxy.protocols import tool_patterns
from calltape_proxy.runtime import environment
from calltape_proxy.transport.forward.authority import Authority
from calltape_proxy.transport.forward.origins import Origin, check_host_patterns
from calltape_proxy.transport.forward.providers import DEFAULT_URLS, Provider, keys_in, providers_in
from calltape_proxy.transport.forward.proxy import ForwardProxy
from calltape_proxy.transport.forward.trust import CA_VARIABLES, Trust
from calltape_proxy.transport.forward.upstreams import Upstreams
from calltape_proxy.transport.server import parse_listen

UpstreamsFactory = Callable[[Trust], Upstreams]


@dataclass(frozen=True, repr=False)
class ForwardServer:
    """A forward proxy that is listening. `ca` is the file of certificates that its clients must trust."""

    url: str
    ca: str
    providers: Sequence[Provider]
    is_own_listener: Callable[[Origin], bool]  # whether a calltape at that address takes part in the same task

    def __repr__(self) -> str:
        return f"ForwardServer({self.url})"

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that send a program's HTTP, HTTPS and model traffic through the proxy."""
        variables = dict.fromkeys(environment.PROXY_VARIABLES, self.url)
        variables |= {"NO_PROXY": "", "no_proxy": "", "NODE_USE_ENV_PROXY": "1"}
        variables |= dict.fromkeys(CA_VARIABLES, self.ca)
        return variables | {provider.variable: provider.relay_url(self.url) for provider in self.providers}


@contextlib.asynccontextmanager
async def open_forward(
    server: Server,
    notes: Session,
    listen: ListenOptions,
    *,
    pass_through: Sequence[str] = (),
    label: str | None = None,
    upstreams: UpstreamsFactory | None = None,
) -> AsyncIterator[ForwardServer]:
    """Serve a forward proxy during the block. `upstreams` makes what answers in place of the real services."""
    proxy = server.proxy
    pass_through = [*proxy.config.pass_through, *pass_through]
    check_host_patterns(pass_through)
    _check_rules(proxy.config)
    earlier = environment.before_changes()
    _check_upstream_proxies(earlier)
    providers = providers_in(earlier)
    for key in keys_in(earlier):
        proxy.redactor.learn(key)
    authority = Authority(user_data_path() / "ca")
    trust = Trust(authority, earlier)
    behind = upstreams(trust) if upstreams else Upstreams(proxy, trust, label)
    forward = ForwardProxy(
        notes, behind, authority, providers, access=listen.access(), pass_through=pass_through, label=label
    )
    async with server.serve(listen, forward) as origin:
        yield ForwardServer(origin, trust.for_agent(), providers, behind.is_own_listener)


@contextlib.asynccontextmanager
async def relay_forward(
    source: SettingsSource,
    listen: ListenOptions,
    *,
    label: str | None,
    report_only: bool,
    pass_through: Sequence[str] = (),
    standalone: bool = False,
) -> AsyncIterator[tuple[ForwardServer, Server]]:
    """Serve a forward proxy for any number of agents, which the user points at it."""
    settings = (joining.joined(source) if standalone else source).load()
    if report_only:
        settings = dataclasses.replace(settings, config=replace(settings.config, report_only=True))
    if standalone:
        _forget_own_address(listen)
    async with open_server(settings, "live", standalone=standalone, report_only=report_only) as server:
        if standalone:
            server.proxy.membership = joining.membership(settings, on_stdio=False)
        log = AgentLog(server.proxy, [], label=label)
        try:
            async with open_forward(server, log.session, listen, pass_through=pass_through, label=label) as forward:
                server.announce(f"Forwarding at {forward.url} for clients that trust the CA in {forward.ca} ")
                yield forward, server
        finally:
            log.end()


def _check_rules(config: Config) -> None:
    """An origin's service is named by its host alone, so a rule for HOST:PORT would guard nothing."""
    for setting, name in _named_services(config):
        if name and name not in config.services and re.fullmatch(r"(?:[^:]+|\[.+\]):\d+", name):
            raise SetupError(
                f"{setting} names {name}, but a service's name has no port. Name the host alone for all its "
                f"ports, or add `services: {{NAME: {{api: http://{name}}}}}` and use NAME there."
            )


def _named_services(config: Config) -> Iterator[tuple[str, str | None]]:
    """Yield each setting that guards something, with each service that it names."""
    for index, rule in enumerate(config.rules):
        yield f"rules[{index}]", rule.service
        for pattern in rule.tool:
            yield f"rules[{index}]", tool_patterns.parse(pattern).service
    for index, flow in enumerate(config.flows):
        for pattern in (*flow.sources, *flow.to):
            yield f"flows[{index}]", pattern.partition("/")[0]
    for pattern in config.tools:
        yield "tools", tool_patterns.parse(pattern).service


def _check_upstream_proxies(variables: Mapping[str, str]) -> None:
    """Going round a proxy that the user has set would be worse than not starting."""
    for scheme in ("http", "https"):
        names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
        name = next((name for name in names if variables.get(name)), None)
        if name and variables[name].lower().startswith("socks"):
            raise SetupError(f"{name} names a SOCKS proxy, and calltape can use only an HTTP one. Change or unset it.")


def _forget_own_address(listen: ListenOptions) -> None:
    """The shell that starts the proxy may already be set up to use it, and a request would then go round for ever."""
    host, port = parse_listen(listen.listen)
    own = [Origin("http", host, port), Origin("http", "localhost", port)]
    for name in (*environment.PROXY_VARIABLES, *DEFAULT_URLS):
        value = os.environ.get(name, "")
        where = Origin.of(value if "://" in value else f"http://{value}")
        if where and any(where._replace(scheme="http").is_same(one) for one in own):
            del os.environ[name]
