"""Runs an ASGI application on a socket that is bound first, so that a busy port is one clear line."""

import asyncio
import contextlib
import errno
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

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


class _Corked:
    """A transport that sends a response's head together with its body: one system call and one packet, not two."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self._soon = asyncio.get_running_loop().call_soon
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> object:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head or not data.startswith(b"HTTP/1.1 2"):
            self._transport.write(self._head + data)
            self._head = b""
        else:
            self._head = data
            self._soon(self._flush)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._head and not self._transport.is_closing():
            self.write(b"")


class _Protocol(HttpToolsProtocol):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(cast(asyncio.Transport, _Corked(transport)))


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
        http=_Protocol,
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
