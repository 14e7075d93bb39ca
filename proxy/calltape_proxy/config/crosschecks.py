"""Finds what is wrong with a configuration in which every field is valid when taken alone."""

import re
from collections.abc import Iterator

from calltape_proxy.config.document import Document
from calltape_proxy.config.flows import flow_problems
from calltape_proxy.config.problems import Problem
from calltape_proxy.config.redaction import NAME_PATTERN, hidden_kind_problems
from calltape_proxy.config.scalars import fold, suggestion
from calltape_proxy.config.schema import Account, Config, Fault, Private, Rule, ServiceConfig, Telemetry, When
from calltape_proxy.model.jsontext import Json
from calltape_proxy.plugins.discovery import may_have_installed_plugins
from calltape_proxy.protocols import tool_patterns
from calltape_proxy.values.pointer import Path
from calltape_proxy.values.urls import is_http_url

Problems = Iterator[Problem]

_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def problems(config: Config, document: Document) -> Problems:
    """Yield each problem in a configuration, which was converted from `document`. No plugin is run."""
    for name, service in config.services.items():
        yield from _check_service(service, ("services", name))
    for name, private in config.private.items():
        yield from _check_private(private, ("private", name), config)
    written = {tuple(fold(str(step)) for step in path) for path in document.source.lines}
    for index, rule in enumerate(config.rules):
        for key in _empty_conditions(rule, config.version):
            if ("rules", str(index), key) in written:
                yield Problem(("rules", index, key), "is empty. Fill it in, or remove the key to cover every call.")
        yield from _check_rule(rule, ("rules", index), config)
    yield from flow_problems(config, written)
    for index, fault in enumerate(config.faults):
        if fault == Fault(tool=fault.tool, nth=fault.nth, times=fault.times):
            yield Problem(
                ("faults", index), "has no effect. Add error, delay, lose_reply, rate_limit, change or plant."
            )
    for index, file in enumerate(config.plugins):
        if not file:
            yield Problem(("plugins", index), "is empty. Give the path of a Python file.")
    yield from _check_telemetry(config.telemetry, ("telemetry",))
    yield from _check_list_of_names(config.redact.fields, ("redact", "fields"))
    # A plugin may add kinds. In that case the proxy checks them when it starts, since it runs the plugins anyway.
    if config.redact.hide_from_agent and not config.plugins and not may_have_installed_plugins():
        yield from hidden_kind_problems(config.redact)


def _check_name(path: Path) -> Problems:
    if not re.fullmatch(NAME_PATTERN, str(path[-1])):
        yield Problem(path, "needs a name made of letters, digits, '_', '-' and '.'.")


def _check_list_of_names(names: list[str], path: Path) -> Problems:
    if any(not name or "," in name for name in names):
        yield Problem(path, "must be one name, or a list of names in brackets, such as [first, second].")


def _check_service(service: ServiceConfig, path: Path) -> Problems:
    yield from _check_name(path)
    targets = [key for key in ("command", "url", "api", "page") if getattr(service, key)]
    if len(targets) != 1:
        given = " and ".join(targets) or "none"
        yield Problem(path, f"needs exactly one of command, url, api and page, but has {given}.")
    if service.command and not service.command[0].strip():
        yield Problem((*path, "command"), "must start with a program.")
    for key in ("url", "api", "page", "proxy"):
        url = getattr(service, key)
        if url and not (key == "page" and url.startswith("file://")):
            yield from _check_url(url, (*path, key))
    yield from _check_identity(service, path)
    for name, account in service.accounts.items():
        yield from _check_identity(account, (*path, "accounts", name))


def _check_telemetry(telemetry: Telemetry, path: Path) -> Problems:
    if telemetry.otlp:
        yield from _check_url(telemetry.otlp, (*path, "otlp"))
    elif telemetry.otlp is None and telemetry.headers:
        yield Problem(path, "needs otlp, the URL of a collector, such as http://localhost:4318.")
    yield from _check_headers(telemetry.headers, (*path, "headers"))


def _check_url(url: str, path: Path) -> Problems:
    if "${" not in url and (not is_http_url(url) or any(character.isspace() for character in url)):
        yield Problem(path, "must be a URL that starts with http:// or https://, with a host and no spaces.")


def _check_headers(headers: dict[str, str], path: Path) -> Problems:
    seen = set()
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            yield Problem(path, "has a name that is not valid in HTTP. Write each as `Name: value`.")
        if _CONTROL.search(value):
            yield Problem((*path, name), "holds a line break or a control character. Remove it.")
        if name.lower() in seen:
            yield Problem((*path, name), "is given twice. Keep one of them.")
        seen.add(name.lower())


def _check_identity(identity: ServiceConfig | Account, path: Path) -> Problems:
    yield from _check_headers(identity.headers, (*path, "headers"))
    if any(not name or "=" in name or "\0" in name + value for name, value in identity.env.items()):
        yield Problem((*path, "env"), "has a variable that cannot be set. Write each as `NAME: value`.")


def _check_private(private: Private, path: Path, config: Config) -> Problems:
    yield from _check_name(path)
    sources = [source for source in (private.env, private.file, private.value) if source is not None]
    if len(sources) != 1:
        yield Problem(path, "needs exactly one of env, file and value.")
    recipients = [pattern for targets in private.send_targets for pattern in targets]
    yield from _check_list_of_names(recipients, (*path, "send_to"))
    if len(config.services) > 1:
        for pattern in private.fill:
            yield from _check_names_service(pattern, (*path, "fill"), config)
        for pattern in recipients:
            yield from _check_names_service(pattern, (*path, "send_to"), config)
    for pattern, fields in private.fill.items():
        if not fields or (isinstance(fields, list) and "" in fields):
            yield Problem((*path, "fill", pattern), "needs a pointer to a field, such as /guest/email.")


def _check_names_service(pattern: str, path: Path, config: Config) -> Problems:
    service = tool_patterns.parse(pattern).service
    if service is None:
        example = f"{next(iter(config.services))}/{pattern}"
        yield Problem(path, f"must name the service too, as in '{example}', since several are configured.")
    elif service not in config.services:
        advice = suggestion(service, config.services) or f"Use one of: {', '.join(config.services)}."
        yield Problem(path, f"names the service '{service}', which is not configured. {advice}")


def _empty_conditions(rule: Rule, version: int) -> list[str]:
    when = rule.when or When()
    conditions = {
        "tool": rule.tool,
        "class": rule.tool_class,
        "service": rule.service,
        "when": when.arguments or when.terms,
    }
    if version >= 2:
        conditions["after"] = rule.after
    return [key for key, condition in conditions.items() if not condition]


def _check_rule(rule: Rule, path: Path, config: Config) -> Problems:
    if rule.action == "hide" and (rule.when or rule.after or rule.limit is not None):
        yield Problem(path, "cannot hide a tool for only some calls. Use 'deny', or remove when, after and limit.")
    if rule.per is not None and rule.limit is None:
        yield Problem((*path, "per"), "means nothing without a limit. Add one.")
    if rule.per == 0 and config.version >= 2:
        yield Problem((*path, "per"), "is 0, so the limit would never be reached. Give seconds, or remove the key.")
    yield from _check_list_of_names(rule.tool, (*path, "tool"))
    yield from _check_list_of_names(rule.after, (*path, "after"))
    if rule.when is not None:
        yield from _check_when(rule.when, (*path, "when"), config)


def _check_when(when: When, path: Path, config: Config) -> Problems:
    for key, pattern in (("arguments", when.arguments), ("terms", when.terms)):
        if pattern is not None and not isinstance(pattern, dict):
            yield Problem((*path, key), "must be a mapping, such as {total: {$lte: 500}}.")
    if isinstance(when.arguments, dict):
        for key in when.arguments:
            if key.startswith("/"):
                yield Problem(
                    (*path, "arguments", key), "is a pointer. Nest the keys instead, as in {guest: {age: 17}}."
                )
    declared = sorted({term for tool in config.tools.values() for term in tool.terms})
    for term in _term_names(when.terms):
        if term not in declared:
            advice = suggestion(term, declared) or "Declare it under tools.NAME.terms."
            yield Problem((*path, "terms", term), f"is a term that no tool declares. {advice}")


def _term_names(pattern: Json) -> Iterator[str]:
    """Yield the keys of a matcher, including those below its operators."""
    if isinstance(pattern, list):
        for option in pattern:
            yield from _term_names(option)
    elif isinstance(pattern, dict):
        for key, operand in pattern.items():
            if key.startswith("$"):
                yield from _term_names(operand)
            else:
                yield key
