"""The URL that an agent program is given. Its calls go through the host, and so onto the run's own session."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from calltape_oracles.calls.expected import ToolCall
from calltape_proxy.gate import api_calls
from calltape_proxy.model.catalogue import Tool
from calltape_proxy.model.errors import ServiceError
from calltape_proxy.model.request import CallRequest
from calltape_proxy.protocols import api, rpc
from calltape_proxy.protocols.mcp_server import ServerIdentity, ToolServer
from calltape_proxy.protocols.message import Item, Message
from calltape_proxy.transport import server
from calltape_proxy.transport.connections import Caller, Connections
from calltape_proxy.transport.listener import Listener
from calltape_proxy.transport.responder import Responder
from calltape_replay.drivers.agent import Conversation
from calltape_replay.drivers.host import OVER_LIMIT, result_and_outcome

# These describe the agent's connection to the endpoint, and not the run's connection to the service.
_STATELESS_META = (rpc.VERSION, rpc.CLIENT_INFO, rpc.CLIENT_CAPABILITIES)


@contextlib.asynccontextmanager
async def serving(conversation: Conversation) -> AsyncIterator[str]:
    """Listen on a free port of loopback, and provide the URL: that of an MCP server, or the base of an API."""
    listener = Listener(conversation.context.proxy, {"": _Endpoint(conversation)})
    with server.bind("127.0.0.1", 0) as listening:
        async with server.serving(listener, listening) as origin:
            try:
                yield origin if conversation.host.client.is_api else f"{origin}/mcp"
            finally:
                await listener.close()


class _Endpoint(ToolServer):
    """A `Mount` that answers each request with one whole response, and opens no streams."""

    def __init__(self, conversation: Conversation) -> None:
        self.connections = Connections(conversation.context.proxy, conversation.context.target, None)
        self._host = conversation.host
        self._offering = conversation.offering
        self._call_lock = asyncio.Lock()  # so that a change of state is attributed to the call that made it

    @property
    def identity(self) -> ServerIdentity:
        client = self._host.client
        info = client.server_info or {"name": self._host.session.service, "version": ""}
        return ServerIdentity(info, instructions=client.instructions or None)

    async def close(self) -> None:
        await self.connections.close()

    async def handle(self, message: Message, caller: Caller, responder: Responder) -> None:
        assert message.head
        if self._host.client.is_api:
            await self._relay(api.read_request(message), responder)
        elif message.head.method != "POST":
            await responder.refuse(405, "Send a POST.")
        elif not (message.method or message.is_reply):
            await responder.refuse(400, "The body is not one JSON-RPC message.")
        elif message.is_request:
            await self._answer(message, responder)

    async def list_tools(self) -> list[Tool]:
        tools = await self._offering.tools()
        if self._host.profile.result_size.value is None:
            return tools
        # A result that the host has cut fits no schema.
        return [{key: value for key, value in tool.items() if key != "outputSchema"} for tool in tools]

    async def call_tool(self, request: Message) -> Message:
        name, arguments = str(request.params.get("name")), request.params.get("arguments") or {}
        async with self._call_lock:
            return rpc.reply(request, await self._offering.use(name, arguments))

    async def serve_other(self, request: Message) -> Message:
        """Forward the request to the service, whose protocol generation may differ from the agent's."""
        params = request.params
        if rpc.is_stateless(request):
            meta = {key: value for key, value in rpc.meta(request).items() if key not in _STATELESS_META}
            params = {**params, "_meta": meta}
        reply = await self._host.client.request(str(request.method), params)
        if rpc.is_stateless(request) and "result" in reply.value:
            return rpc.reply(request, reply.result)
        return rpc.with_id(reply, request.id).carried(None)

    async def _answer(self, request: Message, responder: Responder) -> None:
        async def respond(reply: Item) -> None:
            assert isinstance(reply, Message)
            await responder.whole(reply)

        try:
            await self.handle_request(request, respond)
        except ServiceError as error:
            await responder.whole(rpc.error(request.id, rpc.SERVICE_FAILED, str(error)))

    async def _relay(self, request: Message, responder: Responder) -> None:
        call = self._api_call(request)
        async with self._call_lock:
            if not self._host.admit(call):
                call.outcome = "denied"
                await responder.refuse(403, OVER_LIMIT, is_api=True)
                return
            call.outcome = "uncertain"  # and stays so if no reply comes
            reply = await self._host.client.send(request)
        call.result, call.outcome = result_and_outcome(reply)
        await responder.whole(reply)

    def _api_call(self, request: Message) -> ToolCall:
        assert isinstance(request, api.ApiRequest)
        session = self._host.session
        named = session.adapter_for(request).named(request)
        call = ToolCall(named.params["name"], named.params["arguments"], turn=len(self._host.answers))
        call_request = CallRequest(session.service, call.name)
        api_calls.read_into(call_request, request)
        call.tool_class = "read" if call_request.only_reads else "write"
        return call
