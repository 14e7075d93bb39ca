"""Serves the console on HTTP."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass

import uvicorn

from calltape.api.settings import SettingsSource
from calltape.console.access import Guard
from calltape.console.app import make_app
from calltape.console.source import Source
from calltape_proxy.model.errors import SetupError
from calltape_proxy.protocols.urls import is_loopback
from calltape_proxy.tape.location import Location
from calltape_proxy.transport.server import bind, origin_of, parse_listen, tls_context

DEFAULT_PORT = 8787


@dataclass(frozen=True, repr=False)
class RunningConsole:
    """`url` includes the token. `exposes_token` is true if other machines can reach it over plain HTTP."""

    url: str
    location: Location
    exposes_token: bool


@contextlib.asynccontextmanager
async def open_console(
    settings: SettingsSource, listen: str | None, allowed_hosts: Iterable[str], tls: tuple[str, str] | None
) -> AsyncIterator[RunningConsole]:
    """Serve the console at `listen`, by default on loopback, and yield where it is."""
    host, port = parse_listen(listen) if listen else ("127.0.0.1", None)
    async with contextlib.aclosing(Source(settings)) as source:
        await source.tape()  # a wrong URL is better reported now than on the first page
        source.indexer.start()
        with bind_or_default(host, port) as listening:
            guard = Guard(make_app(source), host, listening.getsockname()[1], allowed_hosts)
            async with serving(guard, listening, tls) as origin:
                origin = origin.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
                is_private = tls is not None or is_loopback(host)
                yield RunningConsole(f"{origin}/?token={guard.token}", source.location, exposes_token=not is_private)


def bind_or_default(host: str, port: int | None) -> socket.socket:
    """Return a socket on the port. With no port, it is on the default one, or on any if that is taken."""
    if port is None:
        with contextlib.suppress(SetupError):
            listening = bind(host, DEFAULT_PORT)
            listening.listen()
            return listening
    return bind(host, port or 0)


@contextlib.asynccontextmanager
async def serving(
    app: Callable[..., Awaitable[None]], listening: socket.socket, tls: tuple[str, str] | None = None
) -> AsyncIterator[str]:
    """Run an ASGI application on a bound socket, and yield its origin.

    `tls` is a certificate file and its key file.
    """
    # uvicorn's own log would show paths and tracebacks, which are not redacted.
    logging.getLogger("uvicorn.error").disabled = True
    settings = uvicorn.Config(
        app,
        interface="asgi3",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=620,  # longer than browsers keep an idle connection
    )
    settings.load()
    settings.ssl = tls_context(*tls) if tls else None
    server = uvicorn.Server(settings)  # started by hand: its `serve` would take over the signals
    server.lifespan = settings.lifespan_class(settings)
    await server.startup([listening])
    try:
        yield origin_of(listening, secure=bool(tls))
    finally:
        for accepting in server.servers:
            accepting.close()
        for connection in list(server.server_state.connections):
            connection.transport.close()
        await asyncio.sleep(0)
