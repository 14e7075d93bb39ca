"""An agent on HTTP and a service on HTTP: each request and response passes as it is, through the pipeline."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any

from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import ServiceError
from calltape_proxy.protocols import api, framing
from calltape_proxy.protocols.message import UNREADABLE, Head, Headers, Interim, Item, Message, ParseError, Tunnel
from calltape_proxy.protocols.urls import destinations, same_origin_target
from calltape_proxy.transport import reach, scope
from calltape_proxy.transport.abandoned import AbandonedRequests
from calltape_proxy.transport.connections import Caller, Connection, Connections, endpoint_key, session_key
from calltape_proxy.transport.host import Host
from calltape_proxy.transport.http_service import HttpService, response_head
from calltape_proxy.transport.legacy import LegacyService
from calltape_proxy.transport.logins import Logins
from calltape_proxy.transport.paths import Paths
from calltape_proxy.transport.responder import Responder

MAX_CONNECTIONS = 10_000
# A legacy client sends nothing more until its POST is accepted, so a held call cannot keep it waiting.
_ACCEPT_AFTER = 1.0
_RULES_CHECKED_EVERY = 0.5
_READ_OFF_LOOP_FROM = 1 << 20
_OUTSIDE_URL = "This path leads outside the service's URL."
_LOGIN_ADVICE = (
    "This service wants a sign-in, and its OAuth metadata names its own URL, not the proxy's. "
    "Run `calltape login` for the service, and the proxy will sign in for the agent."
)


class Relay(ABC):
    """What relaying MCP and relaying a plain API have in common. `listener` is the origin that the agent used."""

    def __init__(self, connections: Connections, http: HttpService, paths: Paths) -> None:
        self.connections = connections
        self._http = http
        self._paths = paths
        self._abandoned = AbandonedRequests()

    def handle(self, message: Message, caller: Caller, responder: Responder) -> Coroutine[Any, Any, None]:
        """Relay one request, and write its response."""
        head = message.head
        assert head
        head.target = self._paths.at_service(head.target)
        listener = f"{responder.scheme}://{head.get('host')}"
        if head.get("origin") == listener:
            head = message.head = head.having({"origin": self._paths.origin})
        return self._relay(message, head, caller, responder, listener)

    async def close(self) -> None:
        """End every session, and close the connections to the service."""
        await self.connections.close()
        await self._http.upstream.close()

    @abstractmethod
    async def _relay(self, message: Message, head: Head, caller: Caller, responder: Responder, listener: str) -> None:
        """Relay a request whose target is already the one at the service."""

    def _upgrade_problem(self, head: Head) -> str | None:
        if framing.offered_protocols(head) and self.connections.proxy.guards(self.connections.target.name):
            return "asks to switch to a protocol whose messages no rule could judge"
        return None

    def _leaves_prefix(self, head: Head) -> bool:
        if not self._paths.prefix:
            return False
        return any(map(self._paths.leaves_prefix, [head.target, *destinations(head)]))

    def _through_proxy(self, item: Item, request: Head, listener: str) -> Item:
        """Return part of a response, with the URLs in its headers made to lead through the proxy."""
        if isinstance(item, Message) and item.head:
            rewritten = self._paths.through_proxy(item.head, request.target, listener)
            if rewritten is not item.head:
                return item.carried(rewritten)
        elif isinstance(item, Interim):
            return Interim(self._paths.through_proxy(item.head, request.target, listener))
        elif isinstance(item, Head):
            return self._paths.through_proxy(item, request.target, listener)
        return item

    async def _tunnel(self, tunnel: Tunnel, responder: Responder) -> None:
        """Nothing in a tunnel can be judged, so it ends when a rule comes to apply to its service."""
        proxy, service = self.connections.proxy, self.connections.target.name
        carrying = asyncio.create_task(responder.emit(tunnel))
        try:
            while not (carrying.done() or proxy.guards(service)):
                await asyncio.wait([carrying], timeout=_RULES_CHECKED_EVERY)
                proxy.reload()
        finally:
            carrying.cancel()


class ApiRelay(Relay):
    """Relays a plain HTTP API. Each request is a call, and each caller has one session, which a login continues."""

    def __init__(self, connections: Connections, http: HttpService, paths: Paths) -> None:
        super().__init__(connections, http, paths)
        self._logins = Logins()

    async def _relay(self, message: Message, head: Head, caller: Caller, responder: Responder, listener: str) -> None:
        proxy = self.connections.proxy
        head = message.head = self._paths.toward_service(head, listener)
        if len(message.raw) > _READ_OFF_LOOP_FROM:
            message = await asyncio.to_thread(api.read_request, message)
        else:
            message = api.read_request(message)
        if proxy.guarded:
            head = message.head = head.without("host")  # even a signed one, which could select another site
            problem = self._upgrade_problem(head) or reach.api_problem(head, self._paths, proxy.config.services)
            if problem:
                message.parse_error = ParseError(problem)
        elif self._leaves_prefix(head):
            await responder.refuse(403, _OUTSIDE_URL, is_api=True)
            return

        key = caller.key(message)
        connection = self.connections.find(key)
        if connection is None:
            self.connections.make_room(MAX_CONNECTIONS)
            connection = self.connections.add(caller, self._http, self._logins.session_for(caller))
            self.connections.register(connection, key)
            await connection.pipeline.open()

        async def emit(item: Item) -> None:
            if isinstance(item, Tunnel):
                await self._tunnel(item, responder)
            else:
                self._logins.note(connection.session, caller, item)
                await responder.emit(self._through_proxy(item, head, listener))

        await connection.exchange(message, responder, emit, self._abandoned)


class McpRelay(Relay):
    """Relays MCP, on Streamable HTTP or legacy HTTP+SSE, and follows the service's own sessions.

    A Streamable HTTP agent of a legacy service cannot be relayed, so it is served by a `Host`.
    """

    def __init__(self, connections: Connections, http: HttpService, paths: Paths) -> None:
        super().__init__(connections, http, paths)
        self._transport = connections.target.settings.transport
        self._sessionless = False  # the service performs the handshake but issues no Mcp-Session-Id
        self._host = Host(connections, lambda head: LegacyService(http, _legacy_headers(head)), path=None)

    async def _relay(self, message: Message, head: Head, caller: Caller, responder: Responder, listener: str) -> None:
        legacy_connection = self.connections.find(endpoint_key(head.target))
        if self.connections.proxy.guarded:
            head = message.head = head.without("host")  # even a signed one, which could select another site
            problem = self._upgrade_problem(head) or self._problem(message, head, legacy_connection)
            if problem:
                message.parse_error = ParseError(problem)
        elif self._leaves_prefix(head):
            await responder.refuse(403, _OUTSIDE_URL)
            return
        if legacy_connection:
            await self._post_legacy(legacy_connection, message, responder)
        elif self._transport == "sse" and self._is_streamable(head):
            await self._host.handle(message, caller, responder)
        else:
            await self._forward(message, head, caller, responder, listener)

    async def _forward(self, message: Message, head: Head, caller: Caller, responder: Responder, listener: str) -> None:
        connection = await self._connection(message, head, caller)
        needs_host = False

        async def emit(item: Item) -> None:
            nonlocal needs_host
            if isinstance(item, Tunnel):
                await self._tunnel(item, responder)
                return
            response = response_head(item)
            if response:
                if message.method == "initialize":
                    body = item if isinstance(item, Message) else None
                    needs_host = scope.calls_for_legacy(response.status, body) and await self._detect_legacy(head)
                self._track_session(connection, caller, message, response)
            item = self._through_proxy(item, head, listener)
            if isinstance(item, Message):
                if response and response.status == 401 and not (caller.credential or self._paths.is_direct):
                    item = _with_login_advice(item)
                elif not response and head.method == "GET":
                    item = self._adopt_endpoint(connection, item, head, listener, responder)
            if not needs_host:
                await responder.emit(item)

        try:
            await connection.exchange(message, responder, emit, self._abandoned)
        finally:
            if responder in connection.streams:
                self.connections.drop(connection)
        if needs_host:
            self.connections.unregister(connection)
            await self._host.handle(message, caller, responder, connection.session)
            self.connections.drop(connection)

    def _problem(self, message: Message, head: Head, legacy_connection: Connection | None) -> str | None:
        """Return why the request may not be sent while anything is enforced, or None."""
        if legacy_connection:
            if head.method != "POST":
                return "is for a URL that takes only POST"
            return reach.legacy_problem(head)
        ends_known_session = False
        if head.method == "DELETE":
            connection = self.connections.find(session_key(head.get("mcp-session-id")))
            ends_known_session = connection is not None and connection.has_session_id
        return reach.mcp_problem(message, self._paths, ends_known_session=ends_known_session)

    async def _connection(self, message: Message, head: Head, caller: Caller) -> Connection:
        """Return the connection that a request belongs to, which may be a new one."""
        connections = self.connections
        session_id = head.get("mcp-session-id")
        key = session_key(session_id) if session_id else caller.key(message)
        is_initialize = message.method == "initialize"
        opens_legacy_stream = not session_id and self._opens_legacy_stream(head)
        connection = connections.find(key)
        if connection and not opens_legacy_stream:
            if not is_initialize:
                return connection
            if self._sessionless or not connection.established:
                connection.established = True
                return connection
        connections.make_room(MAX_CONNECTIONS)
        connection = connections.add(caller, self._http)
        connection.established = is_initialize
        if not opens_legacy_stream:
            connections.register(connection, key)
        await connection.pipeline.open()
        return connection

    def _track_session(self, connection: Connection, caller: Caller, request: Message, response: Head) -> None:
        assert request.head
        if response.status >= 300:
            if request.method == "initialize":
                connection.established = False
        elif request.method == "initialize":
            session_id = response.get("mcp-session-id")
            self._sessionless = session_id is None
            connection.has_session_id = connection.session.has_handshake = not self._sessionless
            if session_id:
                self.connections.unregister(connection)
                self.connections.register(connection, session_key(session_id))
            else:
                self.connections.register(connection, caller.key())
        elif request.head.method == "DELETE" and request.head.get("mcp-session-id"):
            connection.idle_limit = 0
        elif request.method and request.method != "server/discover":
            connection.established = True

    def _adopt_endpoint(
        self, connection: Connection, item: Message, head: Head, listener: str, stream: Responder
    ) -> Message:
        """A legacy stream's first event says where to POST. That must be the proxy, and it names this connection."""
        if not item.event or item.event.field(b"event") != "endpoint":
            return item
        reference = item.raw.decode("utf-8", "replace")
        target = same_origin_target(self._paths.origin + head.target, reference)
        if target:
            self._http.upstream.add_endpoint(target)
            round_trip = self._paths.at_service(self._paths.at_proxy(target, head.target, ""))
            self.connections.register(connection, endpoint_key(target), endpoint_key(round_trip))
            connection.streams.append(stream)
        return Message(self._paths.at_proxy(reference, head.target, listener).encode(), UNREADABLE, None, item.event)

    async def _post_legacy(self, connection: Connection, message: Message, responder: Responder) -> None:
        async def emit(item: Item) -> None:
            if _is_from_proxy(item):  # a legacy client reads messages only from its stream
                await connection.send_unsolicited(item)
            else:
                await responder.emit(item)

        with connection:
            exchange = asyncio.create_task(connection.pipeline.exchange(message, emit))
            try:
                await asyncio.wait([exchange], timeout=_ACCEPT_AFTER)
                await responder.end()
                await exchange
            finally:
                exchange.cancel()

    def _opens_legacy_stream(self, head: Head) -> bool:
        if head.method != "GET" or "text/event-stream" not in (head.get("accept") or ""):
            return False
        if self._transport == "sse":
            return True
        return not self._sessionless and head.get("mcp-protocol-version") is None

    def _is_streamable(self, head: Head) -> bool:
        """Return whether a request comes from an agent that speaks Streamable HTTP."""
        at_base = head.target.partition("?")[0].rstrip("/") == self._paths.base.rstrip("/")
        is_endpoint = self.connections.find(endpoint_key(head.target)) is not None
        return at_base and not is_endpoint and (head.method == "POST" or head.get("mcp-session-id") is not None)

    async def _detect_legacy(self, head: Head) -> bool:
        """Return whether the service speaks legacy HTTP+SSE, trying to connect if that is not yet known."""
        if self._transport == "auto" and self._is_streamable(head):
            probe = LegacyService(self._http, _legacy_headers(head))
            with contextlib.suppress(ServiceError):
                await probe.connect()
                self._transport = "sse"
            await probe.close()
        return self._transport == "sse"


def _is_from_proxy(item: Item) -> bool:
    """Return whether this is a JSON-RPC message that the proxy made, and not the service's response to a POST."""
    if not isinstance(item, Message) or item.event or not (item.method or item.is_reply):
        return False
    return item.head is None or item.head.status == 502


def _legacy_headers(head: Head) -> Headers:
    """Return the agent's headers that still mean something on the legacy transport."""
    return [pair for pair in head.headers if not pair[0].startswith(("mcp-", "accept", "content-"))]


def _with_login_advice(reply: Message) -> Message:
    """A client that checks the metadata's `resource` against the URL that it used cannot sign in through a proxy."""
    assert reply.head
    if not any("resource_metadata" in value for value in reply.head.values("www-authenticate")):
        return reply
    body = reply.value if isinstance(reply.value, dict) else {"error": "invalid_token"}
    if "jsonrpc" in body:
        return reply
    described = f"{jsontext.as_text(body.get('error_description', ''))} {_LOGIN_ADVICE}".lstrip()
    return Message.of({**body, "error_description": described}, reply.head.having({"content-type": "application/json"}))
