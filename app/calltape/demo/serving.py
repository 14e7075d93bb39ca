"""What the demo services share: their options, their replies, and serving on stdio or on loopback."""

import contextlib
import gc
import json
import os
import socket
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Collection
from typing import Any, ParamSpec

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from calltape.demo.declined import Declined

HOST = "127.0.0.1"
P = ParamSpec("P")


def add_options(parser: ArgumentParser, builds: Collection[str]) -> None:
    """Add --port and --build."""
    parser.add_argument("--port", type=int, help=f"serve HTTP on this port of {HOST}, or 0 for any (default: stdio)")
    parser.add_argument("--build", default="good", choices=builds, help="a build with one deliberate fault")


def reply(action: Callable[P, dict[str, Any]], *args: P.args, **kwargs: P.kwargs) -> CallToolResult:
    """Call an action, and return its data or its refusal as a tool result.

    The result is built by hand, since the SDK would tidy away the extra or missing field of a bad build.
    """
    try:
        data = action(*args, **kwargs)
    except Declined as reason:
        return CallToolResult(content=[TextContent(text=str(reason))], is_error=True)
    return CallToolResult(content=[TextContent(text=json.dumps(data, ensure_ascii=False))], structured_content=data)


def state_routes(read: Callable[[], object], clear: Callable[[], None]) -> list[Route]:
    """Return the routes GET /state and POST /reset, which agents are not told of."""

    async def state(request: Request) -> JSONResponse:
        return JSONResponse(read())

    async def reset(request: Request) -> JSONResponse:
        clear()
        return await state(request)

    return [Route("/state", state), Route("/reset", reset, methods=["POST"])]


def serve(server: MCPServer, port: int | None, routes: Callable[[], list[Route]]) -> None:
    """Serve until interrupted, on stdio if there is no port. On HTTP, the URL is printed once it takes connections."""
    gc.freeze()  # or walking the SDK's models at exit takes a quarter as long as starting
    with contextlib.suppress(KeyboardInterrupt):
        if port is None:
            server.run()
            return
        app = server.streamable_http_app()
        app.routes.extend(routes())
        local_only = TrustedHostMiddleware(app, allowed_hosts=[HOST, "localhost"])
        config = uvicorn.Config(local_only, log_level="warning", timeout_graceful_shutdown=1)
        with _listen(port) as listener:
            print(f"http://{HOST}:{listener.getsockname()[1]}/mcp", flush=True)
            uvicorn.Server(config).run([listener])


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port), backlog=2048)
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "No such port"
        print(f"Cannot listen on {HOST}:{port}: {cause}. Give another --port, or 0 for any.", file=sys.stderr)
        sys.exit(2)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
