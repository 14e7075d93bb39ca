"""`calltape probe`: replays a journey in the ways that agents go wrong, and reports what the service let through."""

import contextlib
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from calltape.api.probing import probe_scenario
from calltape.cli import output
from calltape.cli.commands import INTERRUPTED
from calltape.cli.interrupts import until_interrupted
from calltape.cli.options import add_inputs, positive_number
from calltape.cli.reporting import add_reports, report_files, write_reports
from calltape.cli.targets import add_target, target_options
from calltape_proxy.runtime.formatting import counted
from calltape_replay.probe.prober import MAX_TRIALS, ProbeOptions
from calltape_replay.probe.report import ProbeFinding, ProbeNote, ProbeReport
from calltape_replay.probe.trials import PROBES

EXAMPLE = """\
calltape probe checkout.yaml -o findings
calltape probe book-a-room.yaml --url http://127.0.0.1:8765/mcp --other-account bob --junit probe.xml
"""


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    add = parser.add_argument
    add("scenario", type=Path, metavar="SCENARIO", help="a scenario that passes")
    add("--other-account", metavar="NAME", help="one of the service's accounts that must not reach the journey's data")
    add("--output", "-o", type=Path, metavar="DIR", help="write a scenario that reproduces each finding here")
    add("--only", action="append", default=[], choices=PROBES, metavar="PROBE", help="run only this probe; repeatable")
    add("--seed", type=int, default=0, metavar="N", help="picks among the bad arguments, where a step has many")
    add(
        "--max-trials",
        type=positive_number,
        default=MAX_TRIALS,
        metavar="N",
        help=f"stop after this many, and report the rest as unknown (default: {MAX_TRIALS})",
    )
    add_inputs(parser)
    add("--allow-remote", action="store_true", help="allow probing a service beyond loopback")
    add_reports(parser)
    add_target(parser)


async def run(args: Namespace) -> int:
    """Probe, print the report, and return its exit status."""
    files = report_files(args)
    options = ProbeOptions(
        other_account=args.other_account,
        allow_remote=args.allow_remote,
        only=args.only,
        seed=args.seed,
        max_trials=args.max_trials,
        on_progress=lambda line: output.say((line, "dim")),
    )
    # With --json, stdout is for the report.
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        probing = probe_scenario(
            args.source,
            args.scenario,
            target_options(args),
            options,
            output=args.output,
            inputs=args.input,
            inputs_file=args.inputs,
        )
        report = await until_interrupted(probing)
    if report is None:
        return INTERRUPTED
    if not args.json:
        _print_report(report)
    write_reports(args, files, report)
    return report.exit_status


def print_finding(finding: ProbeFinding, prefix: str = "") -> None:
    """Print a finding, with its file and its guard."""
    output.say(prefix, output.status(finding.severity), f" {finding.probe} {finding.step}: {finding.detail}")
    if finding.scenario:
        output.say((f"{prefix}  Reproduce it: calltape run {finding.scenario}", "dim"))
    if finding.guard:
        output.say((f"{prefix}  Contain it with this configuration:", "dim"))
        for line in finding.guard.splitlines():
            output.say(f"{prefix}    {line}")


def _print_report(report: ProbeReport) -> None:
    output.say()
    for finding in report.findings:
        print_finding(finding)
    _print_notes("unknown", report.unknown)
    _print_notes("skipped", report.skipped)
    for note in report.notes:
        output.say((f"note {note}", "dim"))
    if any(finding.scenario is None for finding in report.findings):
        output.say("Give -o DIR for a scenario that reproduces each finding.")
    errors = sum(finding.severity == "error" for finding in report.findings)
    counts = f"{counted(errors, 'error')}, {counted(len(report.findings) - errors, 'warning')}, {len(report.held)} held"
    effort = f"{counted(report.writes['made'], 'write')} in {counted(report.runs, 'run')}"
    output.say(output.status(report.verdict), f" {report.name}: {counts}, {len(report.unknown)} unknown; {effort}.")


def _print_notes(word: str, notes: list[ProbeNote]) -> None:
    steps: dict[tuple[str, str], list[str]] = {}
    for note in notes:
        steps.setdefault((note.probe, note.reason), []).append(note.step or "")
    for (probe, reason), names in steps.items():
        subject = f"{probe} {', '.join(names)}".strip()
        output.say(output.status(word), f" {subject}: {reason}")
