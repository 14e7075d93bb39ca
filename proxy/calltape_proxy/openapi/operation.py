"""One operation of a description: as a tool, and as the request that a call of that tool makes."""

from dataclasses import dataclass, field
from typing import Any

from calltape_proxy.openapi.naming import named
from calltape_proxy.openapi.schemas import Schemas, Unmappable, resolve
from calltape_proxy.wire import api, jsontext, routes
from calltape_proxy.wire.jsontext import Json
from calltape_proxy.wire.message import Message

_SET_ELSEWHERE = ("accept", "content-type", "authorization")
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().endswith(("/json", "+json"))


@dataclass(eq=False)
class Operation:
    """Its methods raise Unmappable."""

    name: str
    method: str
    path: str
    given: dict[str, Any] = field(repr=False)  # with its path's parameters
    document: Json = field(repr=False)
    schemas: Schemas = field(repr=False)

    def parameters(self, place: str) -> dict[str, dict[str, Any]]:
        """The operation's own override its path's."""
        resolved = [resolve(self.document, one) for one in self.given["parameters"]]
        found = {one["name"]: one for one in resolved if one.get("in") == place}
        if place == "path":  # descriptions forget some
            return {slot: {**found.get(slot, {}), "required": True} for slot in routes.slots(self.path)}
        return {name: one for name, one in found.items() if place != "header" or name.lower() not in _SET_ELSEWHERE}

    @property
    def request_body(self) -> dict[str, Any]:
        return resolve(self.document, self.given.get("requestBody")) or {}

    def tool(self, supplied: set[str]) -> dict[str, Any]:
        """`supplied` are the headers that the configuration sets."""
        if self.given.get("elsewhere"):
            raise Unmappable("it is served from an address of its own")
        for name, cookie in self.parameters("cookie").items():
            if cookie.get("required") and "cookie" not in supplied:
                raise Unmappable(f"it needs the cookie {name}. Give a Cookie header with --header")
        _, _, properties, required = self._body()
        for key, (place, name, one) in self._arguments(properties).items():
            if place == "path" and one.get("style", "simple") != "simple":
                raise Unmappable(f"its path takes {name} in the {one['style']} style")
            if not (place == "header" and name.lower() in supplied):
                described = {"description": one["description"]} if one.get("description") else {}
                [holder] = one["content"].values() if "content" in one else [one]
                own = holder.get("schema")
                properties[key] = {**(own if isinstance(own, dict) else {"type": "string"}), **described}
                required += [key] * bool(one.get("required"))
        texts = dict.fromkeys(str(self.given[key]).strip() for key in ("summary", "description") if self.given.get(key))
        hints = {"readOnlyHint": self.method in api.READ_METHODS}
        hints |= {"idempotentHint": True} if self.method in ("PUT", "DELETE") else {}
        hints |= {"destructiveHint": True} if self.method == "DELETE" else {}
        schema = {"type": "object", "properties": properties, "required": list(dict.fromkeys(required))}
        return {
            "name": self.name,
            "description": "\n\n".join(texts),
            "inputSchema": self.schemas.standalone(schema),
            "annotations": hints,
        }

    def request(self, base: str, arguments: dict[str, Any], headers: dict[str, str]) -> Message:
        """Raises ValueError if an argument of the path is missing."""
        media_type, form, fields, _ = self._body()
        sent, query, own = dict(arguments), [], {}
        for key, (place, name, one) in self._arguments(fields).items():
            if (value := sent.pop(key, None)) is None:
                continue
            if place == "header":
                own[name] = _joined(value, ",")
            elif place == "path":
                sent[key] = _joined(value, ",") if isinstance(value, list | dict) else value
            else:
                for part, item in _in_query(name, value, one).items():
                    query.append(f"?{part}" if part in fields or part in sent else part)
                    sent[query[-1]] = item
        if form in ("json", "text") and "body" not in sent:
            form = None
        own |= {"content-type": media_type} if form and media_type else {}
        http = {"method": self.method, "path": base + self.path, "query": query, "body": form}
        if form is None:  # what the description does not know goes in the query
            query += [key for key in sent if key not in query and key.strip("{}") not in routes.slots(self.path)]
        return named(api.make_request(f"{self.method} /", sent, http, own | headers), self.name)

    def _arguments(self, fields: dict[str, Json]) -> dict[str, tuple[str, str, dict[str, Any]]]:
        """Each parameter by its argument's name. A name that is taken is marked as in a recorded call."""
        found: dict[str, tuple[str, str, dict[str, Any]]] = {}
        for place, marked in (("query", "?{}"), ("path", "{{{}}}"), ("header", "header:{}")):
            for name, one in self.parameters(place).items():
                found[marked.format(name) if name in fields or name in found else name] = place, name, one
        return found

    def _body(self) -> tuple[str | None, str | None, dict[str, Json], list[str]]:
        """The media type, its form as `api.make_request` knows it, and the arguments that it adds and requires."""
        body = self.request_body
        if not (content := body.get("content")):
            return None, None, {}, []
        usable = [kind for kind in content if is_json(kind) or kind == "*/*"]
        usable += [kind for kind in content if kind.startswith((api.FORM, "text/"))]
        if not usable:
            raise Unmappable(f"its body is {' or '.join(content)}, and a tool can send JSON, a form or text")
        kind = usable[0]
        schema = (content[kind] or {}).get("schema", {})
        media_type = None if "*" in kind else kind
        fields = self.schemas.fields(schema)
        if kind.startswith(api.FORM):
            if not fields or not fields[0]:
                raise Unmappable("its form has no plain list of fields")
            return media_type, "form", *fields
        if fields and fields[0] and not kind.startswith("text/"):
            return media_type, "fields", *fields
        form = "text" if kind.startswith("text/") and not is_json(kind) else "json"
        return media_type, form, {"body": schema}, ["body"] * bool(body.get("required"))


def _joined(value: Json, separator: str) -> str:
    items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
    listed = items if isinstance(items, list) else [items]
    return separator.join(jsontext.as_text(item) for item in listed)


def _in_query(name: str, value: Json, parameter: dict[str, Any]) -> dict[str, Json]:
    style = parameter.get("style", "form")
    if "content" in parameter and not isinstance(value, str):
        return {name: jsontext.dump_text(value)}
    if isinstance(value, dict) and style == "deepObject":
        return {f"{name}[{key}]": item for key, item in value.items()}
    if isinstance(value, list | dict) and not parameter.get("explode", style == "form"):
        return {name: _joined(value, separator_of(parameter))}
    return value if isinstance(value, dict) else {name: value}


def separator_of(parameter: dict[str, Any]) -> str:
    return _SEPARATORS.get(parameter.get("style", ""), ",")
