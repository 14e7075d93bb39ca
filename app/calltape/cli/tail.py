"""`calltape tail`: follows calls as they are recorded."""

import asyncio
import contextlib
from argparse import ArgumentParser, Namespace

from calltape.api.following import Follower, follow, last_calls
from calltape.cli import filters, output
from calltape.cli.options import whole_number
from calltape.cli.show import print_call
from calltape_proxy.model.records import CallRecord, as_json
from calltape_proxy.runtime import system

EXAMPLE = "calltape tail --tool 'create_*'"


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("--json", action="store_true", help="print one JSON object for each call, a line each")
    parser.add_argument("--lines", "-n", type=whole_number, default=10, metavar="N", help="start with the last N calls")
    parser.add_argument("--no-follow", action="store_true", help="print those and end")
    filters.add_filters(parser)


async def run(args: Namespace) -> int:
    """Print the last calls, and then each new one until a signal arrives."""
    location = args.source.tape_location()
    where = filters.read_filter(args)
    stop = asyncio.Event()
    system.on_stop(stop.set)
    if args.no_follow:
        for call in await last_calls(location, Follower(where), args.lines):
            _print(call, args.json)
    else:
        async with contextlib.aclosing(follow(location, where, args.lines, stop)) as calls:
            async for call in calls:
                _print(call, args.json)
    return 0


def _print(call: CallRecord, wants_json: bool) -> None:
    if wants_json:
        output.stream_json(as_json(call))
    else:
        print_call(call, f"{output.local_time(call.started, date=False)} {call.session[:6]}")
