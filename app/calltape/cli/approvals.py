"""`calltape approvals`: lists the calls that wait, or asks about each as it comes."""

import asyncio
import sys
import time
from argparse import ArgumentParser, Namespace

from calltape.api.approving import POLL_INTERVAL, Approvals, Scope, list_pending, watch_approvals
from calltape.cli import output
from calltape.cli.approve import VIA, print_answer
from calltape_proxy.gate.dialog import approval_lines
from calltape_proxy.model.approval_request import ApprovalRequest
from calltape_proxy.model.errors import SetupError
from calltape_proxy.transport.pipes import PipeReader

EXAMPLE = "calltape approvals --watch"
_SCOPES: dict[str, Scope] = {"y": "once", "yes": "once", "s": "session", "session": "session", "always": "always"}


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("--watch", action="store_true", help="stay, and ask about each hold as it comes")
    output.add_json(parser)


async def run(args: Namespace) -> int:
    """Print the calls that wait. With --watch, keep asking about them, or printing them as JSON lines."""
    if args.watch:
        location = args.source.tape_location()
        if not args.json:
            output.say(f"Waiting for holds on {location}. Ctrl-C ends this.")
        async with watch_approvals(location, VIA) as approvals:
            if args.json:
                await _stream(approvals)
            else:
                await _prompt(approvals)
        return 0
    waiting = await list_pending(args.source)
    if args.json:
        output.print_json([request.as_json() for request in waiting])
    elif waiting:
        for request in waiting:
            _print_card(request)
        output.say("Answer with `calltape approve ID` or `calltape deny ID`.")
    else:
        output.say("No call is waiting.")
    return 0


def _print_card(request: ApprovalRequest) -> None:
    now = time.time()
    tool = output.brief(f"{request.service}/{request.tool}")
    about = f"  {request.tool_class}, {max(0, request.expires - now):.0f} s left"
    output.say((request.id, "yellow"), "  ", (tool, "bold"), (about, "dim"))
    for line in approval_lines(request, now):
        output.say("    " + line)


async def _stream(approvals: Approvals) -> None:
    printed: set[str] = set()
    while True:
        waiting = await approvals.pending()
        for request in waiting:
            if request.id not in printed:
                output.stream_json(request.as_json())
        printed = {request.id for request in waiting}
        await asyncio.sleep(POLL_INTERVAL)


async def _prompt(approvals: Approvals) -> None:
    """A line answers the card that is on the screen. One that is typed while no card is shown answers nothing."""
    keyboard = PipeReader(sys.stdin.fileno())
    next_line = asyncio.create_task(keyboard.read())
    shown: ApprovalRequest | None = None
    while True:
        await asyncio.wait([next_line], timeout=POLL_INTERVAL)
        if next_line.done():
            line = next_line.result()
            if not line:
                return
            if shown and await _answer(approvals, shown, line.decode("utf-8", "replace")):
                shown = None
            next_line = asyncio.create_task(keyboard.read())
        waiting = {request.id: request for request in await approvals.pending()}
        if shown and shown.id in waiting:
            _print_new_warnings(shown, waiting[shown.id])
            shown = waiting[shown.id]
        elif shown:
            output.say(f"{shown.id} has ended.")
            shown = None
            await asyncio.sleep(1)  # so that an answer meant for it cannot land on the next
        elif waiting and not next_line.done():
            shown = next(iter(waiting.values()))
            _print_card(shown)
            output.say(("    y: approve   s: for this session   always   n [reason]: deny", "bold"))


def _print_new_warnings(shown: ApprovalRequest, current: ApprovalRequest) -> None:
    """Add to the card on the screen if an identical call has been held or sent since it was printed."""
    now = time.time()
    for line in current.warnings(now):
        if line not in shown.warnings(now):
            output.say("    " + line)


async def _answer(approvals: Approvals, request: ApprovalRequest, line: str) -> bool:
    """Act on a typed line, and return whether it was an answer."""
    word, _, reason = line.strip().partition(" ")
    word = word.lower()
    try:
        if word in ("n", "no"):
            print_answer(await approvals.answer(request.id, "deny", reason=reason.strip() or None))
        elif word in _SCOPES and not reason:
            print_answer(await approvals.answer(request.id, "approve", _SCOPES[word]), _SCOPES[word])
        else:
            output.say("Type y, s, always or n, then Enter.")
            return False
    except SetupError as error:
        output.say(str(error))
    return True
