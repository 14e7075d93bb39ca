"""`calltape export`: writes a session to a file that can be shared."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from calltape.api.exporting import ExportResult, export_session
from calltape.cli import output
from calltape.cli.options import SESSION_HELP
from calltape_proxy.model.errors import SetupError
from calltape_proxy.runtime import log
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.tape.reredact import Leftover

_FIELDS_SHOWN = 20
EXAMPLE = "calltape export last -o booking.jsonl\ncalltape export last -o booking.html"


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("session", metavar="SESSION", help=SESSION_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the file, or - for stdout")
    parser.add_argument(
        "--format",
        metavar="NAME",
        help="jsonl, har, html or a plugin's; by default from FILE's suffix, else jsonl, which alone can be imported",
    )
    parser.add_argument("--screenshots", action="store_true", help="copy a run's, which are not redacted, beside FILE")
    output.add_deep(parser)
    output.add_json(parser)


async def run(args: Namespace) -> int:
    """Write the export. Return 1, and write nothing, if a private value would remain in it."""
    path = None if str(args.output) == "-" else args.output
    if path is None and args.json:
        raise SetupError("--json and `-o -` both need stdout. Give one of them.")
    try:
        result = await export_session(
            args.source,
            args.session,
            path,
            format_name=args.format,
            screenshots=args.screenshots,
            deep=args.deep,
            keep_text=False,
            copy_to=None if path else sys.stdout.buffer,
        )
    except Leftover as error:
        log.say(f"{error} after redaction, so nothing was written. Find it with `calltape show --messages`.")
        return 1
    if path is None:
        _name_personal_fields(result)
        return 0
    for screenshot in result.screenshots:
        log.say(f"Wrote {screenshot}. A screenshot is not redacted.")
    if args.screenshots and not result.screenshots:
        log.say("The session has no screenshots.")
    if args.json:
        output.print_json(result.as_json())
    else:
        output.say(f"Wrote {path}: {counted(result.calls, 'call')}, as {result.format}.")
    if result.uninspected:
        parts = counted(result.uninspected, "image or other binary part")
        log.say(f"It holds {parts}, which redaction cannot see into.")
    _name_personal_fields(result)
    return 0


def _name_personal_fields(result: ExportResult) -> None:
    if not result.personal:
        return
    log.say("These fields still look personal. To redact one, add its name to `redact.fields` and export again.")
    for field in result.personal[:_FIELDS_SHOWN]:
        log.say(f"  {field.service}/{field.tool} {field.path or '(its text)'}: {field.why}")
    if len(result.personal) > _FIELDS_SHOWN:
        log.say(f"  and {len(result.personal) - _FIELDS_SHOWN} more, which --json lists")
