"""A call as the gate sees it, and what the configuration declares about its tool."""

from dataclasses import dataclass, field
from typing import Any

from calltape_proxy.config import Config, ToolClass, ToolConfig, names_tool
from calltape_proxy.wire import api, routes
from calltape_proxy.wire.jsontext import Json

_NOTHING_DECLARED = ToolConfig()


@dataclass(slots=True, repr=False)
class Subject:
    service: str
    name: str
    arguments: Json = None  # as they would go out
    request: tuple[str, str] | None = None  # an API call's method and path, with its ids in place
    tool_class: ToolClass = "write"
    terms: dict[str, Any] = field(default_factory=dict)  # a term with no source is absent

    def named(self, pattern: str) -> bool:
        if names_tool(pattern, self.service, self.name):
            return True
        if self.request is None:
            return False
        method, path = self.request
        spelled = f"{method} {routes.plain(path)}".rstrip("/")
        wildcards = routes.as_wildcards(pattern)
        in_full = " " in pattern.partition("/")[0]
        return bool(wildcards.fullmatch(spelled if in_full else f"{self.service}/{spelled}"))


def declared(config: Config, subject: Subject) -> ToolConfig:
    """Every entry under `tools` that names the tool, merged. Exact names win over wildcards, long over short."""
    if not config.tools:
        return _NOTHING_DECLARED
    patterns = sorted(filter(subject.named, config.tools), key=lambda name: ("*" in name, -len(name)))
    entries = [config.tools[pattern] for pattern in patterns]
    if len(entries) < 2:
        return entries[0] if entries else _NOTHING_DECLARED
    merged: dict[str, Any] = {}
    for entry in reversed(entries):
        given = {name: getattr(entry, name) for name in ToolConfig.__struct_fields__}
        merged |= {name: value for name, value in given.items() if value not in (None, [], {})}
    return ToolConfig(**merged)


def classify(settings: ToolConfig, subject: Subject, definition: Json) -> ToolClass:
    """As declared, else from the HTTP method or the tool's annotations, else `write`."""
    if settings.tool_class:
        return settings.tool_class
    if subject.request:
        return "read" if subject.request[0] in api.READ_METHODS else "write"
    annotations = definition.get("annotations") if isinstance(definition, dict) else None
    return "read" if isinstance(annotations, dict) and annotations.get("readOnlyHint") is True else "write"
