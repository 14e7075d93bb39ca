"""What a configuration enforces, and what it lets through that its user may not expect."""

from collections.abc import Iterator

from msgspec.structs import replace

from calltape_proxy.config.scalars import suggestion
from calltape_proxy.config.schema import Config, Rule
from calltape_proxy.gate import flows
from calltape_proxy.gate.conditions import service_of
from calltape_proxy.gate.duplicates import stops_repeats
from calltape_proxy.gate.route_patterns import covers_service
from calltape_proxy.plugins.kinds import CallRule

_STRICTNESS = ("allow", "ask", "deny")


def is_enforced(config: Config, service: str | None = None) -> bool:
    """Return whether anything can stop a call or cut its result, at this service or at any."""
    if any(service is None or _may_name(pattern, service) for pattern in _cutting_results(config)):
        return True
    if config.report_only:
        return False
    if _has_restricting_flow(config, service):
        return True
    if config.registry.all(CallRule):
        return True
    pinned = [name for name, entry in config.services.items() if entry.pin and entry.drift != "report"]
    if service is None:
        return bool(config.rules or config.default != "allow" or _stopping_repeats(config) or pinned)
    return (
        config.default != "allow"
        or any(_may_cover(rule, service) for rule in config.rules)
        or any(_may_name(pattern, service) for pattern in _stopping_repeats(config))
        or service in pinned
    )


def _cutting_results(config: Config) -> list[str]:
    return [pattern for pattern, tool in config.tools.items() if tool.returns is not None]


def _has_restricting_flow(config: Config, service: str | None) -> bool:
    if service is None:
        return any(flow.action != "allow" for flow in config.flows)
    return flows.restricts_source(config.flows, service) or flows.restricts_destination(config.flows, service)


def _stopping_repeats(config: Config) -> list[str]:
    return [pattern for pattern, tool in config.tools.items() if stops_repeats(tool)]


def _may_cover(rule: Rule, service: str) -> bool:
    if rule.service and covers_service(rule.service, service) is False:
        return False
    return not rule.tool or any(_may_name(pattern, service) for pattern in rule.tool)


def _may_name(pattern: str, service: str) -> bool:
    owner = service_of(pattern)
    return owner is None or covers_service(owner, service) is not False


def dropped(before: Config, after: Config) -> str | None:
    """Return sentences on what an edit has stopped enforcing, or None."""
    if not is_enforced(before):
        return None
    if not is_enforced(after):
        return "No rule is in force now, and every call goes through."
    changes = []
    if after.report_only and not before.report_only:
        changes.append("With report_only, no rule stops a call.")
    if _STRICTNESS.index(after.default) < _STRICTNESS.index(before.default):
        changes.append(f"The default is now {after.default}, and was {before.default}.")
    if after.version < before.version:
        changes.append("The default no longer covers methods such as resources/read.")
    kept = [replace(rule, reason=None) for rule in after.rules]
    kept += [replace(rule, action="ask") for rule in kept if rule.action in ("deny", "hide")]  # these are stricter
    for index, rule in enumerate(before.rules):
        if (rule.action != "allow" or rule.limit is not None) and replace(rule, reason=None) not in kept:
            changes.append(f"The former rules[{index}] is gone or changed.")
    kept_flows = [replace(flow, reason=None) for flow in after.flows]
    kept_flows += [replace(flow, action="ask") for flow in kept_flows if flow.action == "deny"]
    for index, flow in enumerate(before.flows):
        if flow.action != "allow" and replace(flow, reason=None) not in kept_flows:
            changes.append(f"The former flows[{index}] is gone or changed.")
    for pattern in _cutting_results(before):
        if pattern not in _cutting_results(after):
            changes.append(f"The agent now gets every field of {pattern}.")
    plugin_rules = {rule.name for rule in after.registry.all(CallRule)}
    for plugin_rule in before.registry.all(CallRule):
        if plugin_rule.name not in plugin_rules:
            changes.append(f"The plugin rule {plugin_rule.name} is gone.")
    for pattern in _stopping_repeats(before):
        if pattern not in _stopping_repeats(after):
            changes.append(f"Duplicates of {pattern} now go through.")
    return " ".join(changes) or None


def warnings(config: Config) -> Iterator[str]:
    """Yield a sentence for each rule that cannot work as it is written."""
    for index, name in flows.unknown_services(config.flows, config.services) if config.services else ():
        if hint := suggestion(name, config.services):
            yield f"flows[{index}] names the service {name}, which is not configured. {hint}"
    for index, rule in enumerate(config.rules):
        if config.spans_task(rule):
            continue
        own = {rule.service} if rule.service else set(map(service_of, rule.tool))
        for pattern in rule.after:
            owner = service_of(pattern)
            if owner and own and all(name and covers_service(name, owner) is False for name in own):
                when = "never" if rule.action == "allow" else "always"
                yield (
                    f"rules[{index}].after names {pattern}, but `after` sees only the calls to the same service. "
                    f"The rule will {when} match. Add `scope: task`."
                )
