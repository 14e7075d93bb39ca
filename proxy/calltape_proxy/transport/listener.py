"""The port that agents connect to: one handler in front of one service, or of several by name."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Protocol

from calltape_proxy.model.tasks import TASK_ID
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.protocols import codings
from calltape_proxy.protocols.framing import Malformed
from calltape_proxy.protocols.message import Head, Message
from calltape_proxy.protocols.urls import authority
from calltape_proxy.runtime import log
from calltape_proxy.telemetry.endpoint import MetricsEndpoint, asks_for_metrics
from calltape_proxy.transport import uploads
from calltape_proxy.transport.access import TOKEN_HEADER, Access
from calltape_proxy.transport.connections import Caller, Connections
from calltape_proxy.transport.inbound import Request
from calltape_proxy.transport.responder import JSON, Responder

HEALTH = "/.calltape/health"
LABEL_HEADER = "calltape-session"
TASK_HEADER = "calltape-task"
_WHOLE_URL = re.compile(r"(?i)https?://([^/?#@]*)([/?].*)?")


class Mount(Protocol):
    """A service at the listener: a Relay or a Host."""

    connections: Connections

    async def handle(self, message: Message, caller: Caller, responder: Responder) -> None: ...

    async def close(self) -> None: ...


Answer = Callable[[Request, Responder], Awaitable[None]]


class ClosingHandler(Protocol):
    """What answers at a port: a Listener or a ForwardProxy."""

    def __call__(self, request: Request) -> Coroutine[Any, Any, None]: ...

    async def close(self) -> None: ...


class OpenRequests:
    """The requests that are being answered."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    async def answer(self, request: Request, answer: Answer, *, is_api: bool) -> None:
        """Answer one request, whatever goes wrong with it. `is_api` chooses the form of an error."""
        responder = Responder(request)
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        try:
            await answer(request, responder)
        except Malformed as error:
            await responder.refuse(error.status, f"The request {error}.", is_api=is_api)
        except asyncio.CancelledError:
            if not responder.started:
                text = "calltape is stopping. A call that was sent may have taken effect."
                await responder.refuse(503, text, is_api=is_api)
            elif not responder.finished and is_api:
                responder.abort()
        except Exception as error:  # its text could quote traffic
            log.say(f"A request could not be handled ({type(error).__name__}). Please report this.")
            if not responder.started:
                await responder.refuse(500, "calltape could not handle this request.", is_api=is_api)
            elif not responder.finished:
                responder.abort()
        finally:
            self._tasks.discard(task)
            request.on_hang_up = None
            if not request.finished:
                await responder.end()

    async def close(self) -> None:
        """Give quick replies a moment to finish. Then end holds and streams."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=0.3)
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=0.2)


class Listener:
    """A request handler. `mounts` are keyed by the first segment of the path, and one under "" takes every request."""

    def __init__(self, proxy: Proxy, mounts: dict[str, Mount], access: Access | None = None) -> None:
        self._proxy = proxy
        self._mounts = mounts
        self._access = access or Access()
        self._requests = OpenRequests()
        self._metrics = MetricsEndpoint(proxy)

    def __call__(self, request: Request) -> Coroutine[Any, Any, None]:
        """Answer one request."""
        if request.head.get("host") is None:  # HTTP/1.0
            request.head = request.head.having({"host": authority(*request.local_address)})
        refusal = self._refusal(request)
        mount = self._mount_for(request.head.target)
        return self._requests.answer(request, partial(self._route, mount, refusal), is_api=_serves_api(mount))

    async def close(self) -> None:
        """End the open requests, and close each service."""
        await self._requests.close()
        self._metrics.close()
        self._proxy.recorder.flush()
        await asyncio.gather(*(mount.close() for mount in self._mounts.values()))

    def _route(
        self, mount: Mount | None, refusal: tuple[int, str] | None, request: Request, responder: Responder
    ) -> Awaitable[None]:
        if request.head.target == HEALTH:
            return report_health(self._proxy, responder)
        if refusal:
            return _refuse(responder, mount, *refusal)
        if asks_for_metrics(request.head):
            return self._report_metrics(request, responder)
        if mount is None:
            names = ", ".join("/" + name for name in self._mounts)
            return _refuse(responder, mount, 404, f"No service is here. There are: {names}.")
        return self._handle(mount, request, responder)

    async def _report_metrics(self, request: Request, responder: Responder) -> None:
        await responder.whole(await self._metrics.answer(request.head))

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        """Return the status and the reason with which a request is refused, or None. Reduces a whole URL to a path."""
        head = request.head
        refusal = None
        if not head.target.startswith("/"):
            refusal = _to_origin_form(head, request.local_address[1])
        if head.method == "CONNECT":
            return 405, "This listener serves its own service, and opens no tunnels."
        return refusal or self._access.refusal(head)

    def _mount_for(self, target: str) -> Mount | None:
        if "" in self._mounts:
            return self._mounts[""]
        return self._mounts.get(target[1:].partition("?")[0].partition("/")[0])

    def _may_stream_to(self, mount: Mount) -> bool:
        """Only a live API takes a body that was not read, and only while no guard would have to read it."""
        self._proxy.reload()
        return _serves_api(mount) and self._proxy.origin != "playback" and not self._proxy.guarded

    async def _handle(self, mount: Mount, request: Request, responder: Responder) -> None:
        head, limit = request.head, self._proxy.message_limit
        body = await request.read_body(limit)
        if body is None and not self._may_stream_to(mount):
            await _refuse(responder, mount, 413, f"The request is over {limit >> 20} MiB. Raise limits.message_mb.")
            return
        label, task = head.get(LABEL_HEADER), head.get(TASK_HEADER)
        if task is not None and not TASK_ID.fullmatch(task):
            await _refuse(responder, mount, 400, "Calltape-Task takes a task's id, as CALLTAPE_TASK gives it.")
            return
        if label is not None or task or self._access.token:
            own_headers = [LABEL_HEADER, TASK_HEADER, TOKEN_HEADER]
            if self._access.has_bearer_token(head):
                own_headers.append("authorization")
            head = head.without(*own_headers)
        if body is None:
            message = uploads.unread_request(request, head)
        else:
            message = codings.read_body(body, head, limit, self._proxy.read)
        caller = Caller(head, label or mount.connections.label, task)
        if self._proxy.origin == "live" and not (task or self._proxy.membership.task):
            caller.peer = request.peer
            caller.task = await caller.peer.running_task(self._proxy.recorder.location)
        await mount.handle(message, caller, responder)


async def report_health(proxy: Proxy, responder: Responder) -> None:
    """Needs no token, and so says nothing but whether the tape is being written."""
    if await proxy.recorder.is_writable():
        status, text = 200, "ok"
    else:
        status, text = 503, "tape unavailable"
    await responder.whole(Message.of({"status": text}, Head([JSON], status=status)))


def _to_origin_form(head: Head, port: int) -> tuple[int, str] | None:
    """Reduce a whole URL to its path if it names this listener, or say why the target is refused."""
    if head.target == "*" and head.method == "OPTIONS":
        return None
    url = _WHOLE_URL.fullmatch(head.target)
    if not (url and url[1] == head.get("host") and url[1].endswith(f":{port}")):
        return 400, "This listener serves its own service. Send a path, not another origin's URL."
    head.target = "/" + (url[2] or "").removeprefix("/")
    return None


async def _refuse(responder: Responder, mount: Mount | None, status: int, text: str) -> None:
    await responder.refuse(status, text, is_api=_serves_api(mount))


def _serves_api(mount: Mount | None) -> bool:
    return mount is not None and mount.connections.target.protocol == "api"
