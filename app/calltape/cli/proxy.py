"""`calltape proxy`: relays and records."""

import os
import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from calltape.cli import serving
from calltape.cli.settings import load_settings
from calltape.cli.targets import NO_TARGET, add_target, find_target, require_target, with_target
from calltape_proxy import log
from calltape_proxy.config import Config
from calltape_proxy.errors import SetupError
from calltape_proxy.pipeline.session import Session
from calltape_proxy.target import Target
from calltape_proxy.transport import stdio_service
from calltape_proxy.transport.stdio_agent import StdioAgent
from calltape_replay.services import mount_for, service_for

EXAMPLE = """\
calltape proxy -- npx -y @modelcontextprotocol/server-filesystem ./notes
calltape proxy --listen 127.0.0.1:8080 --url https://example.com/mcp --header "Authorization: Bearer $TOKEN"
"""


def arguments(parser: ArgumentParser) -> None:
    serving.add_listener(parser)
    add_target(parser)
    parser.add_argument("--report-only", action="store_true", help="record what the rules decide, and enforce none")


async def run(args: Namespace) -> int:
    settings = load_settings(args)
    config = replace(settings.config, report_only=True) if args.report_only else settings.config
    target = find_target(args, config) if args.listen else require_target(args, config)
    if target is None and not config.services:
        raise SetupError(NO_TARGET)
    if target and target.protocol == "api" and not args.listen:
        raise SetupError("An API's clients speak HTTP, so --api needs --listen, such as --listen 127.0.0.1:8080.")
    targets = [target] if target else [Target(name, entry) for name, entry in config.services.items()]
    config = with_target(config, target) if target else config
    async with serving.running(settings, config, "live") as (proxy, stop):
        proxy.always_report_only = args.report_only
        if not args.listen:
            [target] = targets
            session = Session(proxy, target.name, target.address, label=args.label)
            agent = StdioAgent(session, service_for(proxy, target), stop)
            await agent.open()
            serving.announce(settings, f"Relaying {target.name} on stdio.")
            _warn_if_unnamed(settings.config, target)
            return await agent.serve()
        for one in targets:
            _check_command(one)
        prefixes = {one.name: "" if target else f"/{one.name}" for one in targets}
        mounts = {prefixes[one.name][1:]: mount_for(proxy, one, args.label, prefixes[one.name]) for one in targets}

        def ready(origin: str) -> None:
            addresses = [f"{one.name} at {origin}{prefixes[one.name] or _path(one)}" for one in targets]
            serving.announce(settings, proxy.redactor.text(f"Relaying {' and '.join(addresses)}") + " ")
            if target:
                _warn_if_unnamed(settings.config, target)

        await serving.listen(args, proxy, stop, mounts, ready)
    return 0


def _path(target: Target) -> str:
    from urllib.parse import urlsplit

    url = target.settings.url or target.settings.api
    return urlsplit(url).path if url else "/mcp"


def _check_command(target: Target) -> None:
    """A listener starts its child with the first session, but a missing command is better heard of now."""
    settings = target.settings
    if not settings.command:
        return
    program = str(Path(settings.cwd or "", name)) if os.sep in (name := settings.command[0]) else name
    if not shutil.which(program, path=settings.env.get("PATH")):
        stdio_service.start(settings).kill()  # raises, with the reason


def _warn_if_unnamed(config: Config, target: Target) -> None:
    """Rules that say `hotel/...` do not apply to a service that goes by another name."""
    patterns = [*config.tools, *(tool for rule in config.rules for tool in rule.tool)]
    patterns += [f"{rule.service}/" for rule in config.rules if rule.service]
    patterns += [tool for private in config.private.values() for tool in private.fill]
    names = sorted(
        {name for pattern in patterns if (name := pattern.rpartition("/")[0].partition("/")[0]).isidentifier()}
    )
    if names and target.name not in (*names, *config.services):
        log.say(
            f"This service is named {target.name}, so what is set for {', '.join(names)} does not apply. See --name."
        )
