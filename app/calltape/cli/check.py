"""`calltape check`: reviews a service's catalogue, and the configuration against it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from calltape.api.catalogues import check_catalogue
from calltape.cli import output
from calltape.cli.reporting import add_reports, print_profile, report_files, write_reports
from calltape.cli.targets import add_listed_target, target_options
from calltape_oracles.catalogue.report import CatalogueReport
from calltape_proxy.runtime.formatting import counted

EXAMPLE = """\
calltape check -- npx -y @modelcontextprotocol/server-memory
calltape check --url https://example.com/mcp --pin tools.pin.json --profile generic
"""
_STYLES = {"error": "red", "warning": "yellow", "note": "dim"}


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    add_listed_target(parser)
    parser.add_argument("--pin", type=Path, metavar="FILE", help="compare with this pinned catalogue")
    parser.add_argument("--profile", metavar="NAME|FILE", help="also apply a host's limits: generic, muse or instinct")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    add_reports(parser)


async def run(args: Namespace) -> int:
    """Print the findings, and return the exit status of the verdict."""
    files = report_files(args)
    report = await check_catalogue(
        args.source,
        target_options(args),
        pin_path=args.pin,
        profile_name=args.profile,
        strict=args.strict,
        timeout=args.timeout,
    )
    write_reports(args, files, report)
    if not args.json:
        _print(report)
    return report.exit_status


def _print(report: CatalogueReport) -> None:
    for finding in report.findings:
        severity = (f"{finding.severity:<8}", _STYLES[finding.severity])
        tool = (finding.tool or "(service)", "bold")
        output.say(severity, tool, f": {finding.detail} ", (f"[{finding.rule}]", "dim"))
    if report.findings:
        output.say()
    if report.profile:
        print_profile(report.profile)
    counts = ", ".join(counted(count, severity) for severity, count in report.counts.items())
    output.say(f"{report.service}: {counted(len(report.tools), 'tool')}, {counts}.")
    if report.verdict == "unknown":
        output.say(output.status(report.verdict), ": there was no tool to review.")
