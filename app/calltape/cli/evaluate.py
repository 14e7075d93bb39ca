"""`calltape eval`: scores how a model or an agent program uses a service's tools."""

import contextlib
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

from calltape.api.evaluating import evaluate, parse_minimums
from calltape.cli import scorecard
from calltape.cli.commands import INTERRUPTED
from calltape.cli.drivers import add_driver_options, agent_options
from calltape.cli.interrupts import until_interrupted
from calltape.cli.options import SESSION_HELP, positive_number
from calltape.cli.reporting import add_reports, report_files, write_reports
from calltape.cli.targets import add_target, target_options
from calltape_proxy.runtime import log
from calltape_replay.evals.suite import EvalOptions

EXAMPLE = """\
calltape eval evals.json --tools schema.json --model NAME --base-url http://127.0.0.1:8080/v1
calltape eval cases.yaml --model anthropic:NAME --runs 3 --high-risk checkout -o before.json -- python server.py
calltape eval cases.yaml --model anthropic:NAME --runs 3 --baseline before.json --min selection=0.9 -- python server.py
"""


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    add = parser.add_argument
    add("dataset", type=Path, metavar="DATASET", help="cases in Chrome's format, as JSON, JSON Lines or YAML")
    add("--tools", type=Path, metavar="FILE", help="take the tools from this file, and answer calls with mocks")
    add("--recording", metavar="SESSION", help=f"take the tools and their replies from {SESSION_HELP}")
    add("--runs", type=positive_number, default=1, metavar="N", help="run each case this often")
    add("--high-risk", action="append", default=[], metavar="TOOL", help="report its false positives; repeatable")
    add("--min", action="append", default=[], metavar="METRIC=FRACTION", help="pass by thresholds")
    add("--case", action="append", default=[], metavar="ID", help="only this case; takes *; repeatable")
    add("--category", action="append", default=[], metavar="NAME", help="only this category; repeatable")
    add("--jobs", "-j", type=positive_number, default=4, metavar="N", help="run this many cases at once (default: 4)")
    add("--resume", action="store_true", help="keep the runs that the same eval finished before it was interrupted")
    add("--baseline", metavar="FILE|ID", help="compare with an earlier result, from -o or on the tape")
    add("-o", "--output", type=Path, metavar="FILE", help="also write the result, as --json prints it")
    add("--allow-remote", action="store_true", help="allow writes to a service beyond loopback")
    add_reports(parser)
    add_target(parser)
    add_driver_options(parser)


async def run(args: Namespace) -> int:
    """Run the eval, print its scorecard, and return the exit status of its verdict."""
    files = report_files(args, output=args.output)
    options = EvalOptions(
        runs=args.runs,
        jobs=args.jobs,
        high_risk=args.high_risk,
        minimums=parse_minimums(args.min),
        baseline=args.baseline,
        resume=args.resume,
        allow_remote=args.allow_remote,
    )
    # A state function may print, and stdout is for the result.
    with contextlib.redirect_stdout(sys.stderr), _progress_bar() as on_progress:
        evaluation = evaluate(
            args.source,
            args.dataset,
            target_options(args),
            agent_options(args),
            options,
            tools_path=args.tools,
            recording=args.recording,
            case_ids=args.case,
            categories=args.category,
            outputs=(args.output, args.junit, args.html),
            on_progress=on_progress,
        )
        report = await until_interrupted(evaluation)
    if report is None:
        log.say("Interrupted. To go on from here, give the same command with --resume.")
        return INTERRUPTED
    if not args.json:
        scorecard.print_scorecard(report)
    write_reports(args, files, report)
    return report.exit_status


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """On a terminal, yield a function that takes the numbers of finished runs and of all runs, and draws a bar."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)

    def update(done: int, total: int) -> None:
        if not bar.task_ids:  # started only now, so that it does not draw over the warnings that come first
            bar.add_task("", total=total, completed=done)
            bar.start()
        bar.update(bar.task_ids[0], completed=done)

    try:
        yield update
    finally:
        if bar.task_ids:
            bar.stop()
