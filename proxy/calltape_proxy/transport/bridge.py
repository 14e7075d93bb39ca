"""A Streamable HTTP service for an agent that is not on HTTP: the bridge acts as the HTTP client."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any

from calltape_proxy.model.catalogue import listed_tools
from calltape_proxy.model.errors import ServiceError
from calltape_proxy.oauth.challenge import scope_advice
from calltape_proxy.protocols import mcp_headers, rpc, sse
from calltape_proxy.protocols.message import UNREADABLE, Head, Item, Message
from calltape_proxy.protocols.service import Emit, Link, discard
from calltape_proxy.protocols.urls import redirect_target, request_target
from calltape_proxy.transport.cookies import Cookies
from calltape_proxy.transport.http_service import Answered, HttpService, response_head
from calltape_proxy.transport.legacy import LegacyService, status_error

_MAX_REDIRECTS = 4
_MAX_EMPTY_RESUMPTIONS = 5
_MAX_PAUSE = 30.0
_MAX_RETRY_AFTER = 300.0
_DELETE_TIMEOUT = 0.7
# A token is renewed, an earlier stream is given up, and a busy or restarting service comes back.
_TRANSIENT_STATUSES = (401, 408, 409, 425, 429)


@dataclass(slots=True)
class _Progress:
    """How far the response to one message has got, over any redirects and resumptions."""

    unanswered: set[object]  # the ids of requests
    last_event: str | None = None
    retry: float = 0.5
    rejection: Message | None = None  # a whole response with a status of 300 or more
    advanced: bool = False

    @property
    def rejection_head(self) -> Head | None:
        return self.rejection.head if self.rejection else None

    def note_event(self, event: sse.Event, *, has_data: bool) -> None:
        event_id = event.field(b"id")
        if event_id:
            self.last_event = event_id
        if has_data or event_id is not None:
            self.advanced = True
        retry = event.field(b"retry") or ""
        if retry.isdecimal():
            self.retry = min(60, int(retry[:9]) / 1000)


class Bridge:
    """A `Service` that keeps the MCP session, the cookies and the GET stream for its agent.

    `cookie` is the configured Cookie header, to which those that the service sets are added.
    """

    def __init__(self, http: HttpService, transport: str = "auto", cookie: str = "") -> None:
        self._http = http
        self._cookies = Cookies(http.upstream.origin, cookie)
        self._target = request_target(http.url)
        self._legacy = LegacyService(http, cookies=self._cookies) if transport == "sse" else None
        self._may_be_legacy = transport == "auto"
        self._session_headers: dict[str, str] = {}
        self._handshake: list[Message] = []
        self._expired = False
        self._handshake_lock = asyncio.Lock()
        self._listener: asyncio.Task[None] | None = None
        self._running: dict[object, asyncio.Task[None]] = {}
        self._tools: dict[str, dict[str, Any]] = {}

    async def open(self, link: Link) -> None:
        """Keep the link. Nothing is sent before the agent's first message."""
        self._link = link
        if self._legacy:
            await self._legacy.open(link)

    async def close(self) -> None:
        """End the session at the service, and close the connections."""
        if self._listener:
            self._listener.cancel()
        if self._legacy:
            await self._legacy.close()
        if "mcp-session-id" in self._session_headers:
            with contextlib.suppress(ServiceError, TimeoutError):
                async with asyncio.timeout(_DELETE_TIMEOUT):
                    await self._send(Message.parse(b""), "DELETE", self._session_headers, _Progress(set()), discard)
        await self._http.close()

    async def exchange(self, message: Message, reply: Emit) -> None:
        """Send a message, and give `reply` each message that comes back for it. Raises ServiceError."""
        if message.value is UNREADABLE and not message.raw.lstrip().startswith((b"{", b"[")):
            raise ServiceError("A line that is not JSON cannot go to an HTTP service.", sent=False)
        if message.method == "notifications/cancelled":
            was_running = self._hang_up(message.params.get("requestId"))
            if was_running and not self._handshake:  # in the stateless protocol, hanging up is the cancellation
                return
        # What follows the handshake needs its session, and must not overtake it.
        if not message.is_reply:
            async with self._handshake_lock:
                if self._expired and message.method != "initialize":
                    await self._repeat_handshake()
                if message.method in ("initialize", "notifications/initialized") and not self._legacy:
                    await self._post_handshake(message, reply)
                    return
        if self._legacy:
            await self._legacy.exchange(message, reply)
        else:
            await self._post_cancellable(message, reply)

    def _hang_up(self, request_id: object) -> bool:
        """Stop waiting for the response to a request. Return whether it was still running."""
        if not isinstance(request_id, str | int | float) or request_id not in self._running:
            return False
        self._running[request_id].cancel()
        return True

    async def _post_cancellable(self, message: Message, reply: Emit) -> None:
        task = asyncio.create_task(self._post(message, reply))
        own_id = message.id if message.is_request else None  # an answer's id is the service's, and may be a call's too
        self._running[own_id] = task
        try:
            await asyncio.wait([task])
        finally:
            self._running.pop(own_id, None)
            task.cancel()
        if not task.cancelled():
            task.result()

    async def _post_handshake(self, message: Message, reply: Emit) -> None:
        if message.method == "initialize":
            self._session_headers, self._handshake = {}, []
        try:
            await self._post(message, reply)
        except ServiceError as error:
            if error.sent or not (message.is_request and self._may_be_legacy and await self._try_legacy(error)):
                raise
            assert self._legacy
            await self._legacy.exchange(message, reply)
            return
        self._handshake.append(message)
        self._expired = False
        if not message.is_request:
            if self._listener:
                self._listener.cancel()
            self._listener = asyncio.create_task(self._listen())

    async def _repeat_handshake(self) -> None:
        handshake = self._handshake
        try:
            for message in handshake:
                await self._post_handshake(message, discard)
        except ServiceError as error:
            self._handshake = handshake
            raise ServiceError(str(error), sent=False, status=error.status) from None

    async def _try_legacy(self, rejection: ServiceError) -> bool:
        """Return whether the service speaks HTTP+SSE. Raises ServiceError if only its stream asks for a credential."""
        legacy = LegacyService(self._http, cookies=self._cookies)
        await legacy.open(self._link)
        try:
            await legacy.connect()
        except ServiceError as error:
            if error.refuses_credential and not rejection.refuses_credential:
                raise
            return False
        self._legacy = legacy
        return True

    def _headers_for(self, message: Message) -> dict[str, str]:
        if not rpc.is_stateless(message):
            return self._session_headers
        name = message.params.get("name")
        return mcp_headers.headers(message, self._tools.get(name) if isinstance(name, str) else None)

    async def _post(self, message: Message, reply: Emit, *, may_relist: bool = True) -> None:
        progress = _Progress({part.id for part in message.parts or [message] if part.is_request})
        headers = self._headers_for(message)
        try:
            await self._send(message, "POST", headers, progress, reply)
        except ServiceError:
            if progress.last_event is None:
                raise
        if progress.rejection:
            if may_relist and await self._can_retry_after_relisting(message, headers, progress.rejection):
                await self._post(message, reply, may_relist=False)
            else:
                await self._pass_on_rejection(message, progress.rejection, reply)
            return
        empty_resumptions = 0
        while progress.unanswered and progress.last_event is not None and empty_resumptions < _MAX_EMPTY_RESUMPTIONS:
            if not await self._resume(progress, reply):
                empty_resumptions += 1
        if progress.unanswered:
            raise ServiceError("The service ended its response without a reply.")

    async def _can_retry_after_relisting(self, message: Message, headers: dict[str, str], rejection: Message) -> bool:
        """A call may be rejected unread, for lack of headers that only the tool's present schema names.

        The pipeline lists the tools, so that the list is recorded and compared with the pin.
        """
        if message.method != "tools/call" or not rpc.is_stateless(message):
            return False
        if rpc.error_code(rejection) != mcp_headers.HEADER_MISMATCH:
            return False
        return await self._link.relist_tools(message) and self._headers_for(message) != headers

    async def _pass_on_rejection(self, message: Message, rejection: Message, reply: Emit) -> None:
        head = rejection.head
        assert head
        self._expired = head.status == 404 and "mcp-session-id" in self._session_headers
        may_be_legacy = message.method == "initialize" and self._may_be_legacy and head.status in (404, 405)
        if rpc.error_code(rejection) is None or not message.is_request or may_be_legacy:
            raise status_error(head)
        advice = scope_advice(head)
        if advice:  # the agent cannot see the header that says so
            rejection = _with_advice(rejection, advice)
        # Clients choose their protocol version by this error, so it goes on as it is, under the request's id.
        if rejection.id != message.id:
            rejection = rpc.with_id(rejection, message.id)
        await reply(rejection)

    async def _resume(self, progress: _Progress, reply: Emit) -> bool:
        """Ask for the rest of a stream. Return whether that brought anything."""
        await asyncio.sleep(progress.retry)
        progress.advanced = False
        headers = dict(self._session_headers)
        if progress.last_event:
            headers["last-event-id"] = progress.last_event
        with contextlib.suppress(ServiceError):
            await self._send(Message.parse(b""), "GET", headers, progress, reply)
        return progress.advanced

    async def _listen(self) -> None:
        """Keep the GET stream open, for as long as the service has one."""

        async def unsolicited(item: Item) -> None:
            if isinstance(item, Message):
                await self._link.unsolicited(item)

        progress = _Progress(set(), retry=0)
        pause = 0.0
        while True:
            advanced = await self._resume(progress, unsolicited)
            pause = 0.2 if advanced else min(_MAX_PAUSE, pause * 2 + 0.5)
            rejection = progress.rejection_head
            if rejection:
                if _is_transient(rejection.status):
                    pause = max(pause, _retry_after(rejection))
                elif progress.last_event is not None:  # the service may have forgotten that event, so start afresh
                    progress.last_event = None
                else:
                    return
            await asyncio.sleep(pause)

    async def _send(
        self, message: Message, method: str, headers: dict[str, str], progress: _Progress, reply: Emit
    ) -> None:
        """Make one HTTP request, and follow the redirects that keep its method and origin."""

        async def receive(item: Item) -> None:
            response = response_head(item)
            if response:
                self._receive_head(message, response)
            if isinstance(item, Message):
                await self._receive_message(message, item, progress, reply)

        accept = "text/event-stream" if method == "GET" else "application/json, text/event-stream"
        fixed = [("accept", accept), ("user-agent", "calltape")]
        if method == "POST":
            fixed.append(("content-type", "application/json"))
        for _ in range(_MAX_REDIRECTS):
            progress.rejection = None
            request = self._cookies.added_to(Head([*fixed, *headers.items()], method, self._target))
            await self._http.exchange(message.carried(request), receive)
            rejection = progress.rejection_head
            if rejection is None or rejection.status not in (307, 308):
                return
            target = redirect_target(self._http.upstream.origin + self._target, rejection)
            if target is None:
                return
            self._target = target

    def _receive_head(self, request: Message, response: Head) -> None:
        self._cookies.keep(self._target, response)
        if request.method == "initialize" and response.status < 300:
            session_id = response.get("mcp-session-id")
            if session_id:
                self._session_headers["mcp-session-id"] = session_id

    async def _receive_message(self, request: Message, item: Message, progress: _Progress, reply: Emit) -> None:
        if item.head and item.head.status >= 300:
            progress.rejection = item
            return
        if item.event:
            progress.note_event(item.event, has_data=bool(item.raw))
        if item.value is UNREADABLE or not (item.method or item.is_reply or item.parts):
            return
        if request.method == "initialize":
            version = item.result.get("protocolVersion")
            if isinstance(version, str):
                self._session_headers["mcp-protocol-version"] = version
        elif request.method == "tools/list":
            self._tools.update((tool["name"], tool) for tool in listed_tools(item.result))
        was_waiting = bool(progress.unanswered)
        progress.unanswered -= {part.id for part in item.parts or [item] if part.is_reply}
        item.streamed = False
        await reply(item)
        if was_waiting and not progress.unanswered and item.event:
            raise Answered


def _is_transient(status: int) -> bool:
    """Return whether a rejected GET is worth repeating. With 405 or 501 a service says that it has no such stream."""
    return status in _TRANSIENT_STATUSES or (status >= 500 and status != 501)


def _retry_after(response: Head) -> float:
    seconds = response.get("retry-after") or ""
    return min(float(seconds), _MAX_RETRY_AFTER) if seconds.isdecimal() else 0.0


def _with_advice(reply: Message, advice: str) -> Message:
    error = reply.value["error"]
    text = f"{error.get('message') or ''} {advice}".strip()
    return reply.edited({**reply.value, "error": {**error, "message": text}})
