"""The names of spans, metrics and attributes.

They follow OpenTelemetry's semantic conventions for HTTP, and version 0.1.0 of those for generative AI and MCP.
What those have no name for starts with `calltape.`.
"""

from typing import NamedTuple

from calltape_proxy.telemetry.operations import Category, Labels, Operation

Attributes = dict[str, str | int]


class Instrument(NamedTuple):
    """A metric. It is a histogram if it has bucket bounds, and else a counter."""

    name: str
    unit: str
    description: str
    bounds: tuple[float, ...] = ()


_SECONDS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_TASK_SECONDS = (1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200)

DURATIONS: dict[Category, Instrument] = {
    "mcp": Instrument("mcp.client.operation.duration", "s", "Duration of MCP tool calls.", _SECONDS),
    "http": Instrument("http.client.request.duration", "s", "Duration of API calls.", _SECONDS),
    "builtin": Instrument("gen_ai.execute_tool.duration", "s", "Duration of the agent's own tool calls.", _SECONDS),
    "turn": Instrument("gen_ai.client.inference.duration", "s", "Duration of model turns.", _SECONDS),
    "task": Instrument("gen_ai.invoke_agent.duration", "s", "Duration of recorded tasks.", _TASK_SECONDS),
}
CALLS = Instrument("calltape.calls", "{call}", "Tool and API calls that have ended.")
INPUT_TOKENS = Instrument("gen_ai.client.inference.usage.input_tokens", "{token}", "Tokens sent to models.")
OUTPUT_TOKENS = Instrument("gen_ai.client.inference.usage.output_tokens", "{token}", "Tokens that models produced.")

# By the API that the provider speaks: its name, and the name of its operation.
_PROVIDERS = {
    "openai-chat": ("openai", "chat"),
    "openai-responses": ("openai", "chat"),
    "anthropic": ("anthropic", "chat"),
    "gemini": ("gcp.gen_ai", "generate_content"),
}


def span_name(labels: Labels) -> str:
    """Return the operation and its target, such as `tools/call book` or `GET /orders/{id}`."""
    if labels.category == "http" and _route(labels):
        return labels.name or ""
    attributes = _of_category(labels)
    operation = attributes.get("mcp.method.name") or attributes.get("gen_ai.operation.name") or labels.http_method
    return f"{operation} {labels.name or ''}".strip()


def span_attributes(operation: Operation) -> Attributes:
    """Return the attributes of the operation's duration, and those with too many values for a metric."""
    details = {
        "calltape.task.id": operation.task,
        "calltape.session.id": operation.session,
        "calltape.session.label": operation.label,
        "calltape.call.seq": operation.seq,
        "calltape.rule": operation.rule,
        "gen_ai.usage.input_tokens": operation.tokens_in,
        "gen_ai.usage.output_tokens": operation.tokens_out,
    }
    return duration_attributes(operation.labels) | call_attributes(operation.labels) | _present(details)


def duration_attributes(labels: Labels) -> Attributes:
    """Return the attributes of a series in one of `DURATIONS`."""
    common = {
        "calltape.service": labels.peer.service,
        "server.address": labels.peer.address,
        "server.port": labels.peer.port,
        "error.type": labels.error_type,
    }
    return _present(_of_category(labels) | common)


def token_attributes(labels: Labels) -> Attributes:
    """Return the attributes of a series of tokens."""
    return duration_attributes(labels._replace(error_type=None)) | {"gen_ai.token.modality": "unknown"}


def call_attributes(labels: Labels) -> Attributes:
    """Return the attributes of a series of `CALLS`, or none for an operation that is no call."""
    if labels.tool_class is None:
        return {}
    return {
        "calltape.service": labels.peer.service,
        "calltape.call.class": labels.tool_class,
        "calltape.call.outcome": labels.outcome,
    }


def _of_category(labels: Labels) -> dict[str, str | int | None]:
    match labels.category:
        case "mcp":
            return {
                "mcp.method.name": "tools/call",
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": labels.name,
                "network.transport": "tcp" if labels.peer.address else "pipe",
            }
        case "http":
            route = _route(labels)
            return {
                "http.request.method": labels.http_method,
                "http.response.status_code": labels.http_status,
                "url.template": route,
                "gen_ai.tool.name": None if route else labels.name,
            }
        case "builtin":
            return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": labels.name}
        case "turn":
            provider, operation = _PROVIDERS.get(labels.dialect or "", ("_OTHER", "chat"))
            return {
                "gen_ai.operation.name": operation,
                "gen_ai.provider.name": provider,
                "gen_ai.request.model": labels.name,
            }
        case "task":
            return {"gen_ai.operation.name": "invoke_agent"}


def _route(labels: Labels) -> str | None:
    """Return the path in an API call's name. A call that an OpenAPI description names has none."""
    path = (labels.name or "").partition(" ")[2]
    return path if path.startswith("/") else None


def _present(attributes: dict[str, str | int | None]) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}
