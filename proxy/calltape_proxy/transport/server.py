"""Runs an ASGI application on a socket that is bound first, so that a busy port is one clear line."""

import asyncio
import contextlib
import errno
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable

import uvicorn

from calltape_proxy import system
from calltape_proxy.errors import SetupError


def parse_listen(text: str) -> tuple[str, int]:
    """HOST:PORT. With a port alone, the host is loopback."""
    host, _, port = text.strip().removeprefix("http://").rstrip("/").rpartition(":")
    if not (port.isascii() and port.isdecimal() and int(port) < 65536):
        raise SetupError(f"--listen takes HOST:PORT, such as 127.0.0.1:8080, not '{text}'.")
    return host.strip("[]") or "127.0.0.1", int(port)


def bind(host: str, port: int) -> socket.socket:
    listening = socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP
    )
    try:
        if system.POSIX:
            listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listening.bind((host, port))
    except OSError as error:
        listening.close()
        why = "the port is in use" if error.errno == errno.EADDRINUSE else (error.strerror or "").lower()
        raise SetupError(f"Cannot listen on {host}:{port}: {why}. Choose another --listen; port 0 picks one.") from None
    return listening


@contextlib.asynccontextmanager
async def serving(
    app: Callable[..., Awaitable[None]], listening: socket.socket, tls: tuple[str, str] | None = None
) -> AsyncIterator[str]:
    """Gives the origin that is served. `tls` is a certificate file and its key file."""
    # uvicorn's own log would show paths and tracebacks, which are not redacted.
    logging.getLogger("uvicorn.error").disabled = True
    settings = uvicorn.Config(
        app,
        interface="asgi3",
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=620,  # longer than clients keep an idle connection, so that it is never we who close it
        ssl_certfile=tls and tls[0],
        ssl_keyfile=tls and tls[1],
    )
    try:
        settings.load()
    except OSError as error:
        raise SetupError(f"Cannot use the TLS certificate and key: {error.strerror}. Both must be PEM files.") from None
    server = uvicorn.Server(settings)  # started by hand: its `serve` would take over the signals
    server.lifespan = settings.lifespan_class(settings)
    await server.startup([listening])
    host, port = listening.getsockname()[:2]
    try:
        yield f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    finally:
        for accepting in server.servers:
            accepting.close()
        for connection in list(server.server_state.connections):
            connection.transport.close()
        await asyncio.sleep(0)
