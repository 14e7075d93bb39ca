"""Serves a demo service on loopback."""

import contextlib
import os
import socket

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp

from calltape_proxy.errors import SetupError

HOST = "127.0.0.1"


def serve(app: ASGIApp, port: int, path: str = "") -> None:
    """Serves until a signal comes. Port 0 picks a free one; the address is printed once it takes connections."""
    try:
        listener = socket.create_server((HOST, port), backlog=2048)
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "No such port"
        raise SetupError(f"Cannot listen on {HOST}:{port}: {cause}. Give another --port, or 0 for any.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    local_only = TrustedHostMiddleware(app, allowed_hosts=[HOST, "localhost"])
    config = uvicorn.Config(local_only, log_level="warning", timeout_graceful_shutdown=1)
    with listener, contextlib.suppress(KeyboardInterrupt):
        print(f"http://{HOST}:{listener.getsockname()[1]}{path}", flush=True)
        uvicorn.Server(config).run([listener])
