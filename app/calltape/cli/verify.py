"""`calltape verify`: checks that records are unaltered."""

from argparse import ArgumentParser, Namespace

from calltape.api.maintenance import UpkeepEntry, VerifyResult, verify_records
from calltape.cli import output
from calltape.cli.options import SESSION_HELP
from calltape_proxy.model.checks import EXIT_STATUS
from calltape_proxy.runtime.formatting import counted

EXAMPLE = "calltape verify\ncalltape verify booking.jsonl"
_SHOWN_ENTRIES = 10


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("session", nargs="?", metavar="SESSION", help=SESSION_HELP + "; by default the whole tape")
    output.add_json(parser)


async def run(args: Namespace) -> int:
    """Print what was checked, and return the exit status of the verdict."""
    result = await verify_records(args.source, args.session)
    if args.json:
        output.print_json(result.as_json())
    else:
        _print(result)
    return EXIT_STATUS[result.verdict]


def _print(result: VerifyResult) -> None:
    for entry in result.upkeep[-_SHOWN_ENTRIES:]:
        output.say((_describe(entry), "dim"))
    for problem in result.problems:
        where = f"Session {problem.session}: " if problem.session else ""
        output.say(f"{where}{problem.detail}.")
    if result.problems:
        summary = counted(len(result.problems), "problem")
    elif result.verdict == "unknown":
        summary = "the tape holds no session, so nothing was checked. Check --tape"
    elif not result.sessions:
        summary = "the tape holds no session, and its log of imports, scrubs and prunes is unaltered"
    else:
        counts = counted(result.sessions, "session"), counted(result.messages, "message"), counted(result.calls, "call")
        summary = f"{', '.join(counts)}; nothing was altered"
    output.say(output.status(result.verdict), f": {summary}.")


def _describe(entry: UpkeepEntry) -> str:
    nouns = {"sessions": "session", "reports": "report"}
    counts = [counted(len(entry.detail[key]), noun) for key, noun in nouns.items() if key in entry.detail]
    altered = ", with altered records" if entry.detail.get("altered") else ""
    return f"{output.local_time(entry.at)} {entry.action}: {', '.join(counts)}{altered}"
