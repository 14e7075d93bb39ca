"""The port that agents connect to: one ASGI callable in front of one service, or of several by name."""

import asyncio
import contextlib
from collections.abc import MutableMapping
from functools import lru_cache
from typing import Any, Protocol

from calltape_proxy import log
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.transport.access import TOKEN_HEADER, Access
from calltape_proxy.transport.connections import Caller, Connections
from calltape_proxy.transport.responder import JSON, Lookout, Receive, Responder, Send
from calltape_proxy.wire import codings
from calltape_proxy.wire.message import Head, Message

HEALTH = "/.calltape/health"
LABEL_HEADER = "calltape-session"


class Mount(Protocol):
    """A service at the listener: a Relay or a Host."""

    connections: Connections

    async def handle(self, message: Message, caller: Caller, responder: Responder) -> None: ...

    async def close(self) -> None: ...


class Listener:
    """`mounts` are by the first segment of the path. One under "" takes every request."""

    def __init__(self, proxy: Proxy, mounts: dict[str, Mount], access: Access | None = None) -> None:
        self._proxy = proxy
        self._mounts = mounts
        self._access = access or Access()
        self._requests: set[asyncio.Task[Any]] = set()
        self._lookout = Lookout()

    async def __call__(self, scope: MutableMapping[str, Any], receive: Receive, send: Send) -> None:
        query = scope["query_string"]
        target = (scope["raw_path"] + b"?" + query if query else scope["raw_path"]).decode("utf-8", "surrogateescape")
        head = Head(list(map(_decoded, scope["headers"])), scope["method"], target)
        mount = self._mounts.get("") or self._mounts.get(target[1:].partition("?")[0].partition("/")[0])
        refusal = self._access.refusal(head) if target.startswith("/") else (400, "Send a path, not a whole address.")
        body = b"" if refusal or not mount else await self._read(receive)
        responder = Responder(head, scope["scheme"], receive, send, self._lookout)
        task = asyncio.current_task()
        assert task
        self._requests.add(task)
        try:
            if target == HEALTH:
                await self._health(responder)
            elif refusal or not mount:
                names = ", ".join("/" + name for name in self._mounts)
                await _refuse(responder, mount, *refusal or (404, f"No service is here. There are: {names}."))
            elif body is None:
                limit = self._proxy.message_limit >> 20
                await _refuse(responder, mount, 413, f"The request is over {limit} MiB. Raise limits.message_mb.")
            else:
                await self._handle(mount, head, body, responder)
        except asyncio.CancelledError:
            if not responder.started:
                await _refuse(
                    responder, mount, 503, "calltape is stopping. A call that was sent may have taken effect."
                )
        except Exception as error:  # its text could quote traffic
            log.say(f"A request could not be handled ({type(error).__name__}). Please report this.")
            if not responder.started:
                await _refuse(responder, mount, 500, "calltape could not handle this request.")
        finally:
            self._requests.discard(task)
            await responder.end()

    async def close(self) -> None:
        """Quick replies get a moment to finish. Then holds and streams are ended, and each service is closed."""
        if self._requests:
            await asyncio.wait(self._requests, timeout=0.3)
        for task in self._requests:
            task.cancel()
        if self._requests:
            await asyncio.wait(self._requests, timeout=0.2)
        self._proxy.recorder.flush()
        await asyncio.gather(*(mount.close() for mount in self._mounts.values()))

    async def _handle(self, mount: Mount, head: Head, body: bytes, responder: Responder) -> None:
        label = head.get(LABEL_HEADER)
        if label is not None or self._access.token:
            head = head.without(LABEL_HEADER, TOKEN_HEADER, *["authorization"] * self._access.bears_token(head))
        message = codings.read_body(body, head, self._proxy.message_limit, self._proxy.read)
        await mount.handle(message, Caller(head, label or mount.connections.label), responder)

    async def _read(self, receive: Receive) -> bytes | None:
        """The request's body, or None if it is past the limit or its sender has gone."""
        pieces, size = [], 0
        while True:
            event = await receive()
            pieces.append(piece := event.get("body", b""))
            size += len(piece)
            if size > self._proxy.message_limit or event["type"] == "http.disconnect":
                return None
            if not event.get("more_body"):
                return b"".join(pieces)

    async def _health(self, responder: Responder) -> None:
        """Needs no token, and so says nothing but whether the tape is being written."""
        well = self._proxy.recorder.trouble is None
        if not well:
            with contextlib.suppress(Exception):
                await self._proxy.recorder.commit()
                well = True
        state = {"status": "ok" if well else "tape unavailable"}
        await responder.whole(Message.of(state, Head([JSON], status=200 if well else 503)))


@lru_cache(maxsize=256)
def _decoded(header: tuple[bytes, bytes]) -> tuple[str, str]:
    """Most headers recur. Reusing their strings spares each later step from hashing them again."""
    return header[0].decode("latin-1"), header[1].decode("utf-8", "surrogateescape")


async def _refuse(responder: Responder, mount: Mount | None, status: int, text: str) -> None:
    await responder.refuse(status, text, is_api=bool(mount and mount.connections.target.protocol == "api"))
