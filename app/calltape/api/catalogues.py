"""Fetches a service's tool catalogue, and reviews it, pins it or writes a configuration from it."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from calltape.api.arguments import as_list
from calltape.api.proposing import propose
from calltape.api.recordings import SessionRef
from calltape.api.results import CommandResult
from calltape.api.settings import Settings, SettingsSource
from calltape.api.targets import TargetOptions, names_target, require_target, with_target
from calltape.api.wiring import open_proxy, temporary_tape
from calltape.clients.starter import Starter, proposal_text
from calltape.directories import user_config_path
from calltape_oracles.catalogue.finding import Catalogue
from calltape_oracles.catalogue.report import CatalogueReport, catalogue_report
from calltape_proxy.config.profile import load_profile
from calltape_proxy.config.saving import save
from calltape_proxy.config.schema import Config
from calltape_proxy.gate import drift
from calltape_proxy.model import jsontext
from calltape_proxy.model.catalogue import Tool
from calltape_proxy.model.errors import ServiceError, SetupError
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.pipeline.session import Session
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.protocols import rpc
from calltape_proxy.tape import reader
from calltape_proxy.transport.assembly import load_openapi, open_client
from calltape_proxy.transport.client import Client
from calltape_proxy.transport.target import Target
from calltape_replay.browser.factory import BROWSER_PAGES

DEFAULT_TIMEOUT = 60.0


class PinResult(CommandResult):
    """A pin that was written. `changes` says how the tools differ from the pin that it replaced.

    `enforced` is whether the configuration names a pin for the service, so that the proxy checks it.
    """

    python_only = ("enforced",)

    file: str
    tools: int
    changes: list[str]
    enforced: bool


class InitResult(CommandResult):
    """A starter configuration. `variables` are the environment variables that it needs in place of secrets."""

    text: str
    file: str | None
    service: str
    tools: int
    variables: list[str]


async def check_catalogue(
    source: SettingsSource,
    options: TargetOptions,
    *,
    pin_path: Path | None,
    profile_name: str | None,
    strict: bool,
    timeout: float,
) -> CatalogueReport:
    """Review a service's tools, and the configuration against them. No tool is called."""
    config = source.load().config
    target = require_target(options, config)
    profile = load_profile(profile_name) if profile_name else None
    pin_file = pin_path or target.settings.pin
    pin = drift.load_pin(Path(pin_file)) if pin_file else None
    redactor = Redactor(Key.random(), with_target(config, target))
    catalogue = await fetch_catalogue(target, config, redactor, timeout)
    return catalogue_report(catalogue, config, redactor, pin=pin, profile=profile, strict=strict)


async def pin_catalogue(
    source: SettingsSource, options: TargetOptions, path: Path | None, *, timeout: float
) -> PinResult:
    """Write a service's tool definitions to `path`, or else to the service's configured `pin`."""
    settings = source.load()
    target = require_target(options, settings.config)
    destination = path or target.settings.pin
    if not destination:
        raise SetupError(f"Say where to write the pin: -o FILE, or `pin: FILE` under services.{target.name}.")
    path = Path(destination)
    earlier = _read_earlier_pin(path)
    redactor = Redactor(settings.key(), with_target(settings.config, target))
    catalogue = await fetch_catalogue(target, settings.config, redactor, timeout)
    pin = drift.pin(catalogue.tools, redactor)
    document = {"version": pin.version, "tools": {name: asdict(tool) for name, tool in pin.tools.items()}}
    save(path, jsontext.dump_text(document, indent=2).encode() + b"\n")
    changes = drift.changes(earlier, catalogue.tools) if earlier else {}
    return PinResult(
        file=str(path),
        tools=len(pin.tools),
        changes=[redactor.text(f"{name} {change}.") for name, change in changes.items()],
        enforced=bool(target.settings.pin),
    )


async def init_config(
    source: SettingsSource,
    options: TargetOptions,
    output: str | None,
    *,
    force: bool,
    timeout: float,
    sessions: Sequence[SessionRef] = (),
) -> InitResult:
    """Write a starter configuration to `output`, or else to the configuration's own path. `-` writes no file.

    `returns` and `flows` are proposed from the `sessions`. With those, no target is needed.
    """
    path = None
    if output != "-":
        path = Path(output or source.named_config() or user_config_path()).expanduser().absolute()
    if path and path.exists() and not force:
        raise SetupError(f"{path} exists. Choose another with -o FILE, print with -o -, or replace it with --force.")
    proposal = await propose(source, sessions) if sessions else None
    if proposal and not names_target(options):
        text = proposal_text(proposal)
        if path:
            save(path, text.encode())
        services = ", ".join(proposal.services)
        return InitResult(text=text, file=str(path) if path else None, service=services, tools=0, variables=[])
    config = source.load().config if options.get("service") else Config()
    target = require_target(options, config)
    redactor = Redactor(Key.random(), with_target(config, target))
    catalogue = await fetch_catalogue(target, config, redactor, timeout)
    starter = Starter(
        catalogue, redactor, is_named=bool(options.get("name") or options.get("service")), proposal=proposal
    )
    header_variables = {}
    for option in as_list(options.get("header_env")):
        header, _, variable = option.partition("=")
        header_variables[header.strip().lower()] = variable.strip()
    text = starter.text(target.settings, header_variables, options.get("url_env"))
    if path:
        save(path, text.encode())
    return InitResult(
        text=text,
        file=str(path) if path else None,
        service=starter.name,
        tools=len(catalogue.tools),
        variables=list(starter.variables),
    )


async def fetch_catalogue(target: Target, config: Config, redactor: Redactor, timeout: float) -> Catalogue:
    """Return the catalogue as the service gives it.

    No rule or pin applies, so it includes hidden tools and filled fields. The user's tape is not touched.
    """
    if target.settings.api and not target.settings.openapi:
        raise SetupError("An API has no catalogue of its own. Give its description with --openapi FILE.")
    target = Target(target.name, replace(target.settings, pin=None))
    without_rules = Config(services={target.name: target.settings}, limits=config.limits)
    with temporary_tape() as location:
        settings = Settings(without_rules, None, location)
        async with open_proxy(settings, "run", key=redactor.key, redactor=redactor) as proxy:
            try:
                load_openapi(proxy, target)  # reading a large description must not count as the service's delay
                async with asyncio.timeout(timeout), open_client(proxy, target, pages=BROWSER_PAGES) as opened:
                    client, session = opened
                    tools = await _list_tools(client)
            except TimeoutError:
                raise SetupError(f"The service did not list its tools in {timeout:g} s. Raise --timeout.") from None
            except ServiceError as error:
                raise SetupError(redactor.text(str(error))) from None
            banner = await _printed_banner(proxy, session)
    operations = {}
    operation_count = None
    if client.description:
        operations = {name: (found.method, found.path) for name, found in client.description.operations.items()}
        operation_count = client.description.operation_count
    return Catalogue(
        target.name,
        tools,
        client.instructions,
        client.server_info,
        operations,
        client.unmapped,
        banner,
        operation_count,
    )


async def _list_tools(client: Client) -> list[Tool]:
    try:
        return await client.tools()
    except ServiceError:
        # A service that has only resources or prompts does not know the method.
        if rpc.error_code(await client.request("tools/list", {})) == rpc.METHOD_NOT_FOUND:
            return []
        raise


async def _printed_banner(proxy: Proxy, session: Session) -> bool:
    """Return whether the service wrote text that is not JSON-RPC to its stdout."""
    await proxy.recorder.commit()
    if not session.entry.stored:
        return False
    recording = await reader.load(await proxy.recorder.tape(), session.id)
    return any("banner" in message.flags for message in recording.messages)


def _read_earlier_pin(path: Path) -> drift.Pin | None:
    """Return the pin that is about to be replaced. Any other file raises SetupError, so that it is left alone."""
    if not path.is_file() or not path.stat().st_size:
        return None
    try:
        return drift.load_pin(path)
    except SetupError as error:
        raise SetupError(f"{path} is not a pin, so it was left alone. Remove it, or choose another. {error}") from None
