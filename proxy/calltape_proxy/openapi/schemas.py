"""A description's schemas as plain JSON Schema 2020-12, each complete in itself."""

import re
from typing import Any, Literal
from urllib.parse import unquote

from calltape_proxy import pointer
from calltape_proxy.wire.jsontext import Json

_MAPS = ("properties", "patternProperties", "dependentSchemas")
_NESTS: tuple[str, ...] = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_NESTS += ("allOf", "anyOf", "oneOf", "prefixItems", "unevaluatedProperties", "unevaluatedItems")
_DROPPED = ("nullable", "discriminator", "xml", "externalDocs", "example", "$id", "$schema", "$defs")
_HOPS = 32


class Unmappable(Exception):
    """Something in an operation that calltape cannot use. The text completes "it is not a tool, because"."""


def resolve(document: Json, node: Json) -> Json:
    """Follows references within the file."""
    for _ in range(_HOPS):
        if not (isinstance(node, dict) and isinstance(ref := node.get("$ref"), str)):
            return node
        target = _target(document, ref)
        node = {**target, **{key: node[key] for key in node if key != "$ref"}} if isinstance(target, dict) else target
    raise Unmappable("its $refs go round in a circle")


def _target(document: Json, ref: str) -> Json:
    if not ref.startswith("#/"):
        raise Unmappable(f"it refers to {ref}, outside this file. Bundle the description into one file")
    if (found := pointer.get(document, unquote(ref[1:]))) is pointer.MISSING:
        raise Unmappable(f"it refers to {ref}, which the file does not have")
    return found


class Schemas:
    """`absent` marks the properties that do not travel in this direction."""

    def __init__(self, document: Json, absent: Literal["readOnly", "writeOnly"]) -> None:
        self._document = document
        self._absent = absent
        self._names: dict[str, str] = {}
        self._converted: dict[str, tuple[Json, set[str]]] = {}

    def standalone(self, schema: Json) -> Json:
        """With all that it refers to under `$defs`."""
        wanted: set[str] = set()
        converted, definitions = self._convert(schema, wanted), {}
        while wanted:
            if (ref := wanted.pop()) not in self._converted:
                inner: set[str] = set()
                self._converted[ref] = self._convert(_target(self._document, ref), inner), inner
            definitions[self._names[ref]], inner = self._converted[ref]
            wanted.update(one for one in inner if self._names[one] not in definitions)
        return {**converted, "$defs": dict(sorted(definitions.items()))} if definitions else converted

    def fields(self, schema: Json, depth: int = 0) -> tuple[dict[str, Json], list[str]] | None:
        """The properties and the required names of a schema that is a plain object. Else None."""
        schema = resolve(self._document, schema)
        if not isinstance(schema, dict) or depth > _HOPS or "oneOf" in schema or "anyOf" in schema:
            return None
        if schema.get("type") not in (None, "object", ["object", "null"]):
            return None
        properties: dict[str, Json] = {}
        required: list[str] = []
        own = schema.get("properties") or {}, _required(schema)
        for part in (*(self.fields(one, depth + 1) for one in schema.get("allOf", [])), own):
            if part is None:
                return None
            properties |= {name: one for name, one in part[0].items() if not self._is_absent(one)}
            required += [name for name in part[1] if not self._is_absent(part[0].get(name))]
        return properties, required

    def _is_absent(self, schema: Json) -> bool:
        schema = resolve(self._document, schema)
        return isinstance(schema, dict) and schema.get(self._absent) is True

    def _convert(self, schema: Json, refs: set[str]) -> Json:
        if isinstance(schema, list):
            return [self._convert(one, refs) for one in schema]
        if not isinstance(schema, dict):
            return schema
        new: dict[str, Any] = {}
        for key, value in schema.items():
            if key in _MAPS and isinstance(value, dict):
                new[key] = {name: self._convert(one, refs) for name, one in value.items()}
            elif key in _NESTS:
                # A discriminator tells apart choices that may overlap.
                new["anyOf" if key == "oneOf" and "discriminator" in schema else key] = self._convert(value, refs)
            elif key == "$ref":
                refs.add(value)
                new[key] = f"#/$defs/{self._name(value)}"
            elif key == "required":
                properties = schema.get("properties") or {}
                new[key] = [name for name in _required(schema) if not self._is_absent(properties.get(name))]
            elif key not in _DROPPED and not key.startswith("x-"):
                new[key] = value
        for bound in ("Minimum", "Maximum"):  # 3.0 has flags here, and 3.1 numbers
            if isinstance(new.get(flag := f"exclusive{bound}"), bool) and new.pop(flag) and bound.lower() in new:
                new[flag] = new.pop(bound.lower())
        return _or_null(new) if schema.get("nullable") is True else new

    def _name(self, ref: str) -> str:
        if ref not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", ref.rpartition("/")[2])
            self._names[ref] = f"{name}_{len(self._names)}" if name in self._names.values() else name
        return self._names[ref]


def _required(schema: dict[str, Any]) -> list[str]:
    """`required: true` on a property is a common slip."""
    return schema["required"] if isinstance(schema.get("required"), list) else []


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    if isinstance(schema.get("type"), str) and not {"$ref", "allOf", "anyOf", "oneOf", "enum"} & schema.keys():
        return {**schema, "type": [schema["type"], "null"]}
    return {"anyOf": [schema, {"type": "null"}]}
