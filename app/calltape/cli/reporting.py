"""--json, --junit and --html, for the commands that judge something."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from calltape.api.destinations import ReportFiles
from calltape.cli import output
from calltape_proxy.model.report import Report


def add_reports(parser: ArgumentParser) -> None:
    """Add --json, --junit and --html."""
    output.add_json(parser)
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write a JUnit XML report")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a one-file HTML report")


def report_files(args: Namespace, *, output: Path | None = None, sarif: Path | None = None) -> ReportFiles:
    """Return the files that those options name. Call it before the work, since it raises SetupError for a bad path."""
    return ReportFiles(args.source, junit=args.junit, html=args.html, output=output, sarif=sarif)


def write_reports(args: Namespace, files: ReportFiles, report: Report) -> None:
    """Print the report if --json asks for that, and write its files."""
    if args.json:
        output.print_json(report.as_json())
    files.write(report)


def print_profile(profile: Mapping[str, Any], notes: Iterable[str] = ()) -> None:
    """Print a host's profile, given as `Profile.report()`, and the notes on what the simulated host did."""
    output.say(f"Profile {profile['name']}. {profile['caveat']}")
    columns = ("behaviour", "value", "basis", "source")
    rows = [["" if row[key] is None else str(row[key]) for key in columns] for row in profile["behaviours"]]
    output.table(columns, rows)
    for note in dict.fromkeys(notes):
        output.say((note, "dim"))
    output.say()


def describe_counts(counts: Mapping[str, int]) -> str:
    """Return the numbers of each verdict as a phrase."""
    return f"{counts['pass']} passed, {counts['fail']} failed, {counts['unknown']} unknown"
