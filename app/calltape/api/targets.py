"""Resolves the options that name a service to a `Target`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import urlsplit

from msgspec.structs import replace

from calltape.api.arguments import Strings, StrPath, as_list, check_choice
from calltape_proxy.config.schema import Config, ServiceConfig
from calltape_proxy.model.errors import SetupError
from calltape_proxy.transport.target import Target, default_name
from calltape_proxy.values.urls import is_http_url

NO_TARGET = (
    "Name a service: `-- COMMAND...`, --url URL, --api URL, --page URL, or --service NAME from the configuration."
)
TRANSPORTS = ("auto", "http", "sse")
_ADDRESS_OPTIONS = ("command", "url", "url_env", "api", "page")
_HEADER_LINE = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*:([^\r\n\0]*)\s*", re.ASCII)


class TargetOptions(TypedDict, total=False):
    """The keywords that name a service. Give one of `command`, `url`, `url_env`, `api`, `page` and `service`.

    Each means what the command line's flag of that name means. `command` is a list of words, and `headers` is
    `header` as a mapping.
    """

    command: Sequence[StrPath]
    url: str | None
    url_env: str | None
    api: str | None
    page: str | None
    service: str | None
    name: str | None
    headers: Mapping[str, str] | None
    header: Strings
    header_env: Strings
    optional_header_env: Strings
    account: str | None
    ca: StrPath | None
    upstream_proxy: str | None
    transport: str | None
    openapi: StrPath | None
    website: bool
    page_origin: Strings


def has_address(options: TargetOptions) -> bool:
    """Return whether the options give a command or a URL, as opposed to the name of a configured service."""
    return any(options.get(name) for name in _ADDRESS_OPTIONS)


def names_target(options: TargetOptions) -> bool:
    """Return whether the options name a service in any way."""
    return has_address(options) or bool(options.get("service"))


def check_one_target(options: TargetOptions) -> None:
    """Raise SetupError if the options name more than one service."""
    addresses = _addresses(options)
    if len(addresses) > 1 or (addresses and options.get("service")):
        raise SetupError("Give one target only: `-- COMMAND...`, --url, --api, --page or --service.")


def find_target(options: TargetOptions, config: Config) -> Target | None:
    """Return the service that the options name, or None if they name none.

    A command or URL that the configuration has takes that service's name and settings.
    """
    check_one_target(options)
    addresses = _addresses(options)
    service = options.get("service")
    if service:
        target = Target.configured(config, service)
    elif addresses:
        [(kind, address)] = addresses.items()
        target = _target_at(kind, address, options.get("name"), config)
    else:
        return None
    settings = _apply_options(target.as_account(options.get("account")).settings, options)
    return Target(options.get("name") or target.name, settings, named=target.named)


def require_target(options: TargetOptions, config: Config) -> Target:
    """Return the service that the options name, or else the configuration's only service."""
    if len(config.services) == 1 and not names_target(options):
        options = options.copy()
        [options["service"]] = config.services
    target = find_target(options, config)
    if target is None:
        raise SetupError(NO_TARGET)
    return target


def targets_by_prefix(config: Config, named: Target | None) -> dict[str, Target]:
    """Return what a listener serves: the named target alone, or else each configured service under its name."""
    if named:
        return {"": named}
    if not config.services:
        raise SetupError(NO_TARGET)
    return {f"/{name}": Target(name, service) for name, service in config.services.items()}


def listener_path(prefix: str, target: Target) -> str:
    """Return the path at which a listener serves a target. It may hold a secret."""
    url = target.settings.url or target.settings.api
    return prefix or (urlsplit(url).path if url else "/mcp")


def with_target(config: Config, target: Target) -> Config:
    """Return the configuration with the target among its services, so that the redactor knows its credentials."""
    return replace(config, services={**config.services, target.name: target.settings})


def _addresses(options: TargetOptions) -> dict[str, Any]:
    """Return the commands and URLs that were given, by their field of ServiceConfig."""
    command = options.get("command") or ()
    if isinstance(command, str | os.PathLike):
        raise SetupError("Give command as a list of words, such as ['python', 'server.py'].")
    url = options.get("url")
    url_variable = options.get("url_env")
    if url_variable:
        url = _read_variable(url_variable, "--url-env")
    given = {
        "command": [str(word) for word in command],
        "url": url,
        "api": options.get("api"),
        "page": options.get("page"),
    }
    return {kind: address for kind, address in given.items() if address}


def _target_at(kind: str, address: Any, name: str | None, config: Config) -> Target:
    if kind != "command":
        _check_url(kind, address)
    if not name:
        matching = (known for known, entry in config.services.items() if getattr(entry, kind) == address)
        name = next(matching, None)
    is_named = bool(name)
    name = name or default_name(ServiceConfig(**{kind: address}))
    return Target(name, _settings_at(kind, address, config.services.get(name)), named=is_named)


def _settings_at(kind: str, address: Any, configured: ServiceConfig | None) -> ServiceConfig:
    """A configured service's headers and variables go only to the address that they were configured for."""
    bare = ServiceConfig(**{kind: address})
    if configured is None:
        return bare
    if getattr(configured, kind) != address:
        return replace(bare, accounts=configured.accounts, pin=configured.pin, drift=configured.drift)
    if kind == "command":
        return replace(configured, cwd=None)
    return configured


def _apply_options(settings: ServiceConfig, options: TargetOptions) -> ServiceConfig:
    headers = _parse_headers(_header_lines(options))
    if headers:
        if settings.command:
            raise SetupError("--header is for a service on HTTP. A command takes its credentials from the environment.")
        configured = {name.lower(): value for name, value in settings.headers.items()}
        settings = replace(settings, headers=configured | headers)
    openapi = options.get("openapi")
    if openapi:
        if not settings.api:
            raise SetupError("--openapi describes an API. Give its URL with --api URL.")
        settings = replace(settings, openapi=str(Path(openapi).absolute()))
    ca = options.get("ca")
    if ca:
        settings = replace(settings, ca=str(Path(ca).absolute()))
    check_choice("transport", options.get("transport"), TRANSPORTS)
    return replace(
        settings,
        proxy=options.get("upstream_proxy") or settings.proxy,
        transport=options.get("transport") or settings.transport,
        website=options.get("website") or settings.website,
        origins=settings.origins + as_list(options.get("page_origin")),
    )


def _check_url(option: str, url: str) -> None:
    if not is_http_url(url):
        raise SetupError(
            f"--{option} takes a URL that starts with http:// or https://, such as http://127.0.0.1:8765/mcp."
        )


def _header_lines(options: TargetOptions) -> list[str]:
    """Return each header of the options as `Name: value`. A later line replaces an earlier one of the same name."""
    lines = [f"{name}: {value}" for name, value in (options.get("headers") or {}).items()]
    lines += as_list(options.get("header"))
    for option in as_list(options.get("header_env")):
        prefix, variable = _header_source(option, "--header-env")
        lines.append(prefix + _read_variable(variable, "--header-env"))
    for option in as_list(options.get("optional_header_env")):
        prefix, variable = _header_source(option, "--optional-header-env")
        if os.environ.get(variable, "").strip():
            lines.append(prefix + os.environ[variable])
    return lines


def _header_source(option: str, flag: str) -> tuple[str, str]:
    """Split `K=VARIABLE` or `K=Bearer VARIABLE` into the start of a header line and the variable that ends it."""
    name, _, source = option.partition("=")
    scheme, space, variable = source.strip().rpartition(" ")
    if not variable.isidentifier():
        raise SetupError(f"{flag} takes Name=VARIABLE, or 'Name=Bearer VARIABLE'.")
    return f"{name}: {scheme}{space}", variable


def _read_variable(name: str, flag: str) -> str:
    if not os.environ.get(name):
        raise SetupError(f"The variable {name} is not set, and {flag} needs it.")
    return os.environ[name]


def _parse_headers(lines: list[str]) -> dict[str, str]:
    headers = {}
    for line in lines:
        found = _HEADER_LINE.fullmatch(line)
        if not found:
            raise SetupError("--header takes 'Name: value' on one line, in quotes.")
        headers[found[1].lower()] = found[2].strip()
    return headers
