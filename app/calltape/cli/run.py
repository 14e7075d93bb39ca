"""`calltape run`: takes scenarios to a live service, and reports what it really did."""

import contextlib
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from calltape.api.running import plan_run
from calltape.cli.commands import INTERRUPTED
from calltape.cli.drivers import add_driver_options, agent_options
from calltape.cli.interrupts import until_interrupted
from calltape.cli.options import add_inputs, positive_number
from calltape.cli.reporting import add_reports, report_files, write_reports
from calltape.cli.run_report import Progress, Review, print_summary
from calltape.cli.targets import add_target, target_options

EXAMPLE = """\
calltape run config/scenarios/hotel
calltape run --update book-a-room.yaml --url http://127.0.0.1:8765/mcp
calltape run scenarios --tag smoke --jobs 4 --junit report.xml
"""


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    add = parser.add_argument
    add("scenarios", nargs="*", type=Path, metavar="SCENARIO", help="a scenario file, or a directory of them")
    add("--update", action="store_true", help="calibrate on a good build, and store what held as the expectation")
    add("--accept-errors", action="store_true", help="let --update store a failure in place of a success")
    add("--yes", "-y", action="store_true", help="let --update store every change without asking")
    add("--strict", action="store_true", help="also fail on notes, such as a new field or a reworded message")
    add_inputs(parser)
    add("--allow-remote", action="store_true", help="allow writes to a service beyond loopback")
    add("--tag", action="append", default=[], help="only scenarios with one of these tags; repeatable")
    add("--skip-tag", action="append", default=[], metavar="TAG", help="leave out scenarios with this tag; repeatable")
    add("--jobs", "-j", type=positive_number, default=1, metavar="N", help="run this many scenarios at once")
    add(
        "--runs",
        type=positive_number,
        metavar="N",
        help="run each this often, and report pass rates and pass^k; with --update, calibrate in N runs and not 3",
    )
    add(
        "--script", type=Path, metavar="FILE", help="take the calls and the answer from a CATT calls file or a scenario"
    )
    add("--build", metavar="LABEL", help="the service's build, for the evidence; else the version that it reports")
    add("--verbose", "-v", action="store_true", help="also list the checks that passed")
    add_reports(parser)
    add_target(parser)
    add_driver_options(parser)


async def run(args: Namespace) -> int:
    """Run the scenarios, print each result as it comes, and return the report's exit status."""
    files = report_files(args)
    can_ask = sys.stdin.isatty() and sys.stdout.isatty() and not args.json
    # A plugin or a state function may print, and with --json stdout is for the report.
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        planned = plan_run(
            args.source,
            args.scenarios,
            target_options(args),
            agent_options(args),
            script=args.script,
            tags=args.tag,
            skip_tags=args.skip_tag,
            update=args.update,
            allow_remote=args.allow_remote,
            build=args.build,
            strict=args.strict,
            accept_errors=args.accept_errors,
            inputs=args.input,
            inputs_file=args.inputs,
            review=Review() if can_ask and not args.yes else None,
        )
        progress = None
        if not args.json:
            named_tape = planned.location if args.tape else None
            total = len(planned.plans) * (1 if args.update else args.runs or 1)
            progress = Progress(total, verbose=args.verbose, named_tape=named_tape)
        report = await until_interrupted(planned.run(runs=args.runs, jobs=args.jobs, on_result=progress))
    if report is None:
        return INTERRUPTED
    if not args.json:
        print_summary(report)
    write_reports(args, files, report)
    return report.exit_status
