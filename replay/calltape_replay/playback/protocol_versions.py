"""Lets a client of either MCP generation use a recording of either: greetings, result envelopes and lists."""

from typing import Any

from calltape_proxy.model.catalogue import Tool, listed_tools
from calltape_proxy.privacy import schemas
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.mcp_server import GREETINGS, ServerIdentity, method_not_found
from calltape_proxy.protocols.message import Message
from calltape_proxy.tape.scratch import SpillingDict
from calltape_replay.playback.interactions import Interaction, section

_STATELESS_ONLY = ("resultType", "ttlMs", "cacheScope")
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_ACKNOWLEDGED = ("ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")


class HandshakeResponder:
    """Answers what clients ask by themselves, where the recorded client asked otherwise or not at all.

    It must first be given every interaction.
    """

    def __init__(self, service: str) -> None:
        self._service = service
        self._greetings: dict[str, dict[str, Any]] = {}  # the first result of each
        self._served_stateless = False
        self._server_info: Any = None
        self._used: set[str] = set()  # the first part of each method
        self._requested = {method: SpillingDict[str, bool]() for method in _NAMED_BY}  # with whether it was a read

    def add(self, interaction: Interaction) -> None:
        """Take note of the next interaction."""
        method, result = interaction.method, interaction.result
        self._used.add(method.partition("/")[0])
        if result and method in GREETINGS:
            self._greetings.setdefault(method, result)
        elif result:
            self._served_stateless = self._served_stateless or interaction.stateless
        self._server_info = self._server_info or section(result, "_meta").get(rpc.SERVER_INFO)
        if method in _NAMED_BY and isinstance(name := interaction.params.get(_NAMED_BY[method]), str):
            is_read = bool(interaction.call and interaction.repeatable)
            self._requested[method][name] = is_read or self._requested[method].get(name, False)

    @property
    def stateless(self) -> bool:
        """Whether the recorded service spoke the stateless generation."""
        return self._served_stateless or list(self._greetings) == ["server/discover"]

    @property
    def identity(self) -> ServerIdentity:
        """What the recorded service said of itself, or else what its traffic shows."""
        greeting = self._greetings.get("initialize") or self._greetings.get("server/discover") or {}
        info = greeting.get("serverInfo") or self._server_info or {"name": self._service, "version": "playback"}
        capabilities: dict[str, Any] = {kind: {} for kind in ("tools", "resources", "prompts") if kind in self._used}
        return ServerIdentity(info, greeting.get("capabilities", capabilities), greeting.get("instructions"))

    def greet(self, request: Message) -> Message:
        """Return the reply to `initialize` or `server/discover`: the recorded one, or else one that fits the rest."""
        recorded = self._greetings.get(request.method or "")
        if request.method == "server/discover":
            if not self.stateless:  # the client then falls back to the handshake, as it did with the real service
                return method_not_found(request)
            return reply(request, recorded or self.identity.discover_result())
        if recorded is None:
            return rpc.reply(request, self.identity.initialize_result(request))
        version = recorded.get("protocolVersion", rpc.HANDSHAKE_VERSION)
        wanted = request.params.get("protocolVersion")
        if wanted in rpc.HANDSHAKE_VERSIONS:
            version = min(str(version), wanted)
        return rpc.reply(request, {**recorded, "protocolVersion": version})

    def unrecorded(self, request: Message) -> Message | None:
        """Return an acknowledgement, or a list of what the recording can answer, or None for any other request."""
        if request.method in _ACKNOWLEDGED:
            return rpc.reply(request, {})
        if request.params.get("cursor") is not None:
            return None
        match request.method:
            case "tools/list":
                return rpc.reply(request, {"tools": self._called_tools()})
            case "prompts/list":
                prompts = [{"name": name} for name in self._requested["prompts/get"]]
                return rpc.reply(request, {"prompts": prompts})
            case "resources/list":
                resources = [{"name": uri, "uri": uri} for uri in self._requested["resources/read"]]
                return rpc.reply(request, {"resources": resources})
            case "resources/templates/list":
                return rpc.reply(request, {"resourceTemplates": []})
        return None

    def _called_tools(self) -> list[Tool]:
        return [
            {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": is_read}}
            for name, is_read in self._requested["tools/call"].items()
        ]


def reply(request: Message, result: dict[str, Any], *, was_stateless: bool = True) -> Message:
    """Return a recorded result as a reply in the protocol generation of the request."""
    stateless = rpc.is_stateless(request)
    if request.method == "tools/list" and listed_tools(result):
        result = {**result, "tools": [_with_loose_schema(tool, stateless) for tool in result["tools"]]}
    if stateless and "resultType" in result:
        return Message.of({"jsonrpc": "2.0", "id": request.id, "result": result})
    if was_stateless and not stateless:
        result = {key: value for key, value in result.items() if key not in _STATELESS_ONLY}
        if not isinstance(result.get("structuredContent", {}), dict):  # the earlier generation has only objects there
            del result["structuredContent"]
    return rpc.reply(request, result)


def _with_loose_schema(tool: Any, stateless: bool) -> Any:
    """A placeholder may stand anywhere in a result, and clients check results against the output schema."""
    schema = section(tool, "outputSchema")
    if not schema:
        return tool
    if not stateless and schema.get("type") != "object":
        return {key: value for key, value in tool.items() if key != "outputSchema"}
    return {**tool, "outputSchema": schemas.loosen(schema)}
