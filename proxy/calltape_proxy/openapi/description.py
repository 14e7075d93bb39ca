"""An OpenAPI file, as the describer of one API."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from calltape_proxy.files.document import read_document
from calltape_proxy.openapi import validation
from calltape_proxy.openapi.naming import named
from calltape_proxy.openapi.operation import Operation
from calltape_proxy.openapi.schemas import Schemas, Unmappable, resolve
from calltape_proxy.wire import api, routes
from calltape_proxy.wire.jsontext import Json
from calltape_proxy.wire.message import Message

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_SLOT = re.compile(r"\{([^{}/]+)\}")
# An encoded slash or semicolon is part of a value, so it is set aside while the path is made plain.
_SET_ASIDE = {"%2F": "\ufdd0", "%3B": "\ufdd1"}
_PUT_BACK = str.maketrans("\ufdd0\ufdd1", "/;")
_MALFORMED = (AttributeError, KeyError, TypeError, RecursionError)


class Description:
    """`url` is the API's address, and `supplied` names the headers that the configuration sets."""

    def __init__(self, path: Path, url: str, supplied: Iterable[str] = ()) -> None:
        file = read_document(path)
        document = self._document = file.value if isinstance(file.value, dict) else {}
        if "swagger" in document:
            raise file.error(["swagger"], "this is Swagger 2. Convert it to OpenAPI 3.0 or 3.1.")
        if not re.match(r"3(\.[01]\b|$)", str(document.get("openapi"))):
            raise file.error(["openapi"], "this is not an OpenAPI 3.0 or 3.1 description. Check its `openapi` key.")
        if not isinstance(document.get("paths") or {}, dict):
            raise file.error(["paths"], "paths must map each path to its operations.")
        self._supplied = {name.lower() for name in supplied}
        self._requests, self._replies = Schemas(document, "readOnly"), Schemas(document, "writeOnly")
        own, served = urlsplit(url).path.rstrip("/"), _server_paths(document.get("servers"))
        self._base = own or next(iter(served), "")
        self._bases = sorted({own, "", *served, *(own + one for one in served)}, key=len, reverse=True)
        self._unread: list[tuple[str, str]] = []
        self.operations: dict[str, Operation] = {}
        for template, item in (document.get("paths") or {}).items():
            if template.startswith("/"):
                self._add(template, item)
        # A fixed segment wins over a parameter.
        ranked = sorted(
            self.operations.values(),
            key=lambda one: [("{" in part, -len(_SLOT.sub("", part))) for part in one.path.split("/")],
        )
        self._patterns = [(one, _pattern(one.path)) for one in ranked]

    def _add(self, template: str, item: Json) -> None:
        try:
            item = resolve(self._document, item) or {}
            for method in (key for key in item if key in _METHODS):
                given = item[method]
                parameters = [*(item.get("parameters") or []), *(given.get("parameters") or [])]
                servers = given.get("servers") or item.get("servers") or []
                elsewhere = servers and not _urls(servers) & _urls(self._document.get("servers") or [])
                name = str(given.get("operationId") or "")
                name = name if name and name not in self.operations else f"{method.upper()} {template}"
                whole = {**given, "parameters": parameters, "elsewhere": elsewhere}
                self.operations[name] = Operation(name, method.upper(), template, whole, self._document, self._requests)
        except (Unmappable, *_MALFORMED) as error:
            self._unread.append((template, _why(error)))

    @cached_property
    def _mapped(self) -> tuple[list[dict[str, Any]], list[tuple[str, str]]]:
        hooks = self._document.get("webhooks") or {}
        tools, unmapped = (
            [],
            [*self._unread, *((str(name), "it is a webhook, which the service sends") for name in hooks)],
        )
        for name, operation in self.operations.items():
            try:
                tools.append(operation.tool(self._supplied))
            except (Unmappable, *_MALFORMED) as error:
                unmapped.append((name, _why(error)))
        return tools, unmapped

    @property
    def tools(self) -> list[dict[str, Any]]:
        return self._mapped[0]

    @property
    def unmapped(self) -> list[tuple[str, str]]:
        """Each operation that is not among the tools, and why. Its requests are still named."""
        return self._mapped[1]

    def request(self, name: str, arguments: dict[str, Any], headers: dict[str, str]) -> Message:
        """The request for an operation. Raises ValueError if it cannot be made."""
        if why := dict(self.unmapped).get(name):
            raise ValueError(f"{name} is not a tool, because {why}")
        return self.operations[name].request(self._base, arguments, headers)

    def name(self, request: Message) -> Message:
        params = request.params
        if (found := self._find(request)) is None:
            return request
        operation, base, slots = found
        http, arguments = params["http"], dict(params["arguments"])
        if routes.slots(http["path"]) == list(slots):
            return named(request, operation.name)
        for slot in routes.slots(http["path"]):
            arguments.pop(f"{{{slot}}}" if f"{{{slot}}}" in arguments else slot, None)
        arguments.update({f"{{{slot}}}" if slot in arguments else slot: text for slot, text in slots.items()})
        slash = "/" * http["path"].endswith("/")
        path = base + operation.path.rstrip("/") + slash
        return named(request, operation.name, arguments=arguments, http={**http, "path": path})

    def problems(self, request: Message, reply: Message | None) -> list[str]:
        if (found := self._find(request)) is None:
            is_probe = request.head and request.head.method in ("HEAD", "OPTIONS")
            return [] if reply or is_probe else ["the description has no operation with this method and path."]
        try:
            if reply is None:
                return list(validation.of_request(found[0], request, found[2], self._supplied))
            return list(validation.of_reply(found[0], self._replies, reply)) if reply.head else []
        except (Unmappable, *_MALFORMED):  # the fault is the description's, and not this call's
            return []

    def _find(self, request: Message) -> tuple[Operation, str, dict[str, str]] | None:
        """Read as leniently as a service might, so that no other spelling of a path dodges a rule on its operation."""
        assert request.head
        method, path = api.method_of(request.head), request.head.target.partition("?")[0]
        guarded = re.sub("%2F|%3B", lambda found: _SET_ASIDE[found[0].upper()], path, flags=re.I)
        for plain in dict.fromkeys(routes.plain(one).rstrip("/") for one in (guarded, path)):
            for base in (one for one in self._bases if plain.lower().startswith(one.lower())):
                for operation, pattern in self._patterns:
                    if operation.method == method and (found := pattern.fullmatch(plain, len(base))):
                        values = (value.translate(_PUT_BACK) for value in found.groups())
                        return operation, base, dict(zip(routes.slots(operation.path), values, strict=True))
        return None


def _pattern(template: str) -> re.Pattern[str]:
    return re.compile("([^/]+)".join(map(re.escape, _SLOT.split(template.rstrip("/"))[::2])), re.I)


def _urls(servers: Json) -> set[str]:
    return {server["url"] for server in servers}


def _server_paths(servers: Json) -> list[str]:
    paths = []
    for server in servers if isinstance(servers, list) else []:
        try:
            url = server["url"]
            for name, variable in (server.get("variables") or {}).items():
                url = url.replace(f"{{{name}}}", str(variable["default"]))
            paths.append(routes.plain(urlsplit(url).path).rstrip("/"))
        except (ValueError, *_MALFORMED):
            continue
    return paths


def _why(error: Exception) -> str:
    return str(error) if isinstance(error, Unmappable) else "its description is malformed"
