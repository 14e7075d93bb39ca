"""`calltape init`: writes a starter configuration from a service's catalogue, or from a recording."""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from calltape.api.catalogues import init_config
from calltape.cli import output
from calltape.cli.targets import add_listed_target, target_options
from calltape.directories import user_config_path
from calltape_proxy.runtime import log
from calltape_proxy.runtime.formatting import counted

EXAMPLE = """\
calltape init --name files -- npx -y @modelcontextprotocol/server-filesystem ./notes
calltape init -o hotel.yaml --name hotel --url http://127.0.0.1:8765/mcp
calltape init -o privacy.yaml task:last
"""


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument(
        "sessions",
        nargs="*",
        metavar="SESSION",
        help="propose `returns` and `flows` from these; then TARGET is optional",
    )
    add_listed_target(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="where to write, or - for stdout; else the configuration"
    )
    parser.add_argument("--force", action="store_true", help="replace a file that exists")


async def run(args: Namespace) -> int:
    """Write the configuration to a file or to stdout."""
    sessions = args.sessions
    result = await init_config(
        args.source, target_options(args), args.output, force=args.force, timeout=args.timeout, sessions=sessions
    )
    if result.variables:
        log.say(f"No secret is written down. Set {', '.join(result.variables)} wherever calltape starts.")
    if result.file is None:
        sys.stdout.buffer.write(result.text.encode())
        return 0
    option = "" if Path(result.file) == user_config_path() else f" --config {shlex.quote(result.file)}"
    if sessions and not result.tools:
        output.say(f"Wrote {result.file}, from the recording of {result.service}.")
        output.say(f"Read it through, then run: calltape try{option} {shlex.join(sessions)}")
        return 0
    output.say(f"Wrote {result.file}, with the {counted(result.tools, 'tool')} of {result.service}.")
    output.say(f"Read it through, then run: calltape check{option}")
    return 0
