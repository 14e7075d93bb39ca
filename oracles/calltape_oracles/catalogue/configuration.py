"""Settings that name a tool or a field that the service does not have, and so never take effect."""

from collections.abc import Iterator
from typing import NamedTuple

from calltape_oracles.catalogue.finding import Catalogue, Finding, Findings, Severity, Tool
from calltape_proxy.config.scalars import suggestion
from calltape_proxy.config.schema import Config, Places
from calltape_proxy.gate.matching import is_named
from calltape_proxy.gate.methods import names_standard_method
from calltape_proxy.model.jsontext import Json
from calltape_proxy.protocols import tool_patterns
from calltape_proxy.protocols.tool_patterns import glob_matches
from calltape_proxy.values import pointer
from calltape_proxy.values.schema import branches, resolve

_MAX_DEPTH = 8


class Mention(NamedTuple):
    """A setting that names tools, and the fields of theirs that it relies on."""

    setting: str
    pattern: str
    arguments: tuple[str, ...] = ()
    data: tuple[str, ...] = ()
    is_for_this_service: bool = False  # whether something besides the pattern says so


def review(catalogue: Catalogue, config: Config) -> Findings:
    """Yield a finding for each tool or field that the configuration names and the catalogue lacks."""
    unmapped = [{"name": name} for name, _ in catalogue.unmapped]
    requests = [(catalogue.request_for(tool), tool) for tool in (*catalogue.tools, *unmapped)]
    mentions = [
        *_in_rules(config, catalogue.service),
        *_in_tools(config, catalogue.service),
        *_in_flows(config),
        *_in_privacy(config),
        *_in_faults(config),
    ]
    for mention in mentions:
        named = [tool for request, tool in requests if is_named(request, mention.pattern)]
        if named:
            yield from _absent_fields(mention, named)
        else:
            yield from _absent_tool(mention, catalogue, config)


def _in_rules(config: Config, service: str) -> Iterator[Mention]:
    for index, rule in enumerate(config.rules):
        if rule.service is not None and not glob_matches(rule.service, service):
            continue
        fields = tuple(_matched_fields(rule.when.arguments, ())) if rule.when else ()
        for pattern in rule.tool:
            if not names_standard_method(pattern):
                yield Mention(f"rules[{index}]", pattern, fields, is_for_this_service=rule.service == service)
        sees_only_this_service = rule.service == service and not config.spans_task(rule)
        for pattern in rule.after:
            yield Mention(f"rules[{index}].after", pattern, is_for_this_service=sees_only_this_service)


def _in_tools(config: Config, service: str) -> Iterator[Mention]:
    for pattern, tool in config.tools.items():
        yield Mention(f"tools.{pattern}", pattern, tuple(tool.duplicate_ignore))
        if tool_patterns.parse(pattern).service not in (None, "", service):
            continue
        for name, term in tool.terms.items():
            setting = f"tools.{pattern}.terms.{name}"
            yield Mention(setting, term.source, data=(term.value, *term.where))
            yield Mention(setting, pattern, tuple(term.where.values()))


def _in_flows(config: Config) -> Iterator[Mention]:
    """In a flow, a name without a `/` is a service's, and not a tool's."""
    for index, flow in enumerate(config.flows):
        for pattern in flow.sources:
            if "/" in pattern and not names_standard_method(pattern):
                yield Mention(f"flows[{index}].from", pattern)
        for pattern in flow.to:
            if "/" in pattern and not names_standard_method(pattern):
                yield Mention(f"flows[{index}].to", pattern, tuple(flow.at))


def _in_privacy(config: Config) -> Iterator[Mention]:
    for name, private in config.private.items():
        yield from _in_permit(f"private.{name}.fill", private.fill)
        for permit in private.send_targets:
            yield from _in_permit(f"private.{name}.send_to", permit)
    for kind, patterns in config.redact.hide_from_agent.items():
        for pattern in patterns:
            yield Mention(f"redact.hide_from_agent.{kind}", pattern)


def _in_permit(setting: str, permit: Places) -> Iterator[Mention]:
    for pattern, fields in permit.items():
        yield Mention(setting, pattern, (fields,) if isinstance(fields, str) else tuple(fields))


def _in_faults(config: Config) -> Iterator[Mention]:
    for index, fault in enumerate(config.faults):
        if fault.tool != "*":
            yield Mention(f"faults[{index}]", fault.tool, data=tuple(fault.change))


def _matched_fields(pattern: Json, path: pointer.Path) -> Iterator[str]:
    """Yield the pointer of each field that a matcher looks at."""
    keys = [key for key in pattern if not key.startswith("$")] if isinstance(pattern, dict) else []
    for key in keys:
        yield from _matched_fields(pattern[key], (*path, key))
    if path and not keys:
        yield pointer.join(path)


def _absent_tool(mention: Mention, catalogue: Catalogue, config: Config) -> Findings:
    pattern, service = tool_patterns.parse(mention.pattern), catalogue.service
    owner, name = pattern.service, pattern.tool
    listed = [tool["name"] for tool in catalogue.tools]
    if owner and not glob_matches(owner, service):
        if owner not in config.services and name in listed:
            detail = f"{mention.setting} is for the service '{owner}', and this one is named '{service}'. See --name."
            yield Finding("absent-service", "warning", name, detail)
        return
    likely = suggestion(name, listed)
    severity: Severity = "warning"
    advice = likely or "Remove it, or correct the name."
    if owner == service or mention.is_for_this_service:
        if "*" not in name and "?" not in name:
            severity = "error"
    elif config.services.keys() - {service} and not likely:
        severity, advice = "note", "It may be meant for another service."
    yield Finding("absent-tool", severity, name, f"{mention.setting} names {name}, which {service} lacks. {advice}")


def _absent_fields(mention: Mention, named: list[Tool]) -> Findings:
    name = named[0]["name"]
    severity: Severity = "error" if mention.setting.startswith("private.") else "warning"
    for part, fields in (("inputSchema", mention.arguments), ("outputSchema", mention.data)):
        for field in fields:
            # A wildcard may cover tools of many shapes, so it is enough that one has the field.
            if not any(_may_have(tool.get(part), tool.get(part), pointer.split(field)) for tool in named):
                detail = f"{mention.setting} names the field {field}, which is not in the {part} of {name}."
                yield Finding("absent-field", severity, name, detail)


def _may_have(root: Json, schema: Json, steps: list[str], depth: int = 0) -> bool:
    """Return False only if the schema lists its fields and this path is not among them."""
    if not isinstance(schema, dict) or not steps or depth > _MAX_DEPTH:
        return True
    alternatives = branches(schema)
    if isinstance(schema.get("$ref"), str):
        alternatives.append(resolve(root, schema["$ref"]))
    if any(_may_have(root, alternative, steps, depth + 1) for alternative in alternatives):
        return True
    fields, step = schema.get("properties"), steps[0]
    if isinstance(fields, dict) and step in fields:
        return _may_have(root, fields[step], steps[1:])
    if (step == "*" or step.isdecimal()) and (schema.get("type") == "array" or "items" in schema):
        return _may_have(root, schema.get("items"), steps[1:])
    if schema.get("additionalProperties") not in (None, False) or "patternProperties" in schema:
        return True
    return not alternatives and fields is None and "object" in str(schema.get("type", "object"))
