"""`calltape audit`: which private and detected values went where."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from calltape.api.auditing import audit_sessions
from calltape.cli import output
from calltape.cli.options import SESSION_HELP, moment
from calltape.cli.reporting import add_reports, report_files, write_reports
from calltape_oracles.leaks.report import AuditReport, ReportedFinding, show_command
from calltape_proxy.runtime.formatting import counted

EXAMPLE = "calltape audit\ncalltape audit last --baseline leaks.json --update\ncalltape audit --subject ann@example.org"


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("sessions", nargs="*", metavar="SESSION", help=SESSION_HELP + "; by default all live traffic")
    parser.add_argument("--baseline", type=Path, metavar="FILE", help="fail only on leaks that this file does not list")
    parser.add_argument("--update", action="store_true", help="write what is found now to the baseline")
    output.add_deep(parser)
    parser.add_argument("--since", type=moment, metavar="TIME", help="live sessions active since, such as 2h")
    parser.add_argument(
        "--subject", metavar="VALUE", help="only this person: their email or other value, or - to read it from stdin"
    )
    add_reports(parser)
    parser.add_argument("--sarif", type=Path, metavar="FILE", help="also write a SARIF 2.1.0 report")


async def run(args: Namespace) -> int:
    """Print the audit, and return the exit status of its verdict."""
    files = report_files(args, sarif=args.sarif)
    subject = args.subject
    if subject == "-":
        subject = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    report = await audit_sessions(
        args.source,
        args.sessions,
        baseline_path=args.baseline,
        update=args.update,
        since=args.since,
        subject=subject,
        deep=args.deep,
    )
    write_reports(args, files, report)
    if not args.json:
        _print(report)
    return report.exit_status


def _print(report: AuditReport) -> None:
    if report.findings:
        columns = ["OUTCOME", "SEVERITY", "KIND", "DIRECTION", "SERVICE", "TOOL", "PATH", "COUNT", "FIRST"]
        output.table(columns, map(_row, report.findings))
        output.say()
    for finding in report.findings:
        if finding.sources:
            output.say(_describe_flow(finding))
    for finding in report.leaks:
        if finding.why:
            output.say(f"New: {finding.kind} at {_place(finding.service, finding.tool, finding.path)}: {finding.why}.")
    if any(finding.warning for finding in report.findings):
        advice = "To judge those too, delete the baseline and make it again with --update."
        output.say((f"Warning: this version 1 baseline does not judge what is marked as a warning. {advice}", "yellow"))
    for reason in report.incomplete:
        output.say((reason, "yellow"))
    for part in report.uninspected:
        place = part.tool if part.what == "host" else _place(part.service, part.tool)
        what = "traffic to" if part.what == "host" else f"{part.what} ({part.count}) in"
        text = f"Not inspected: {what} {place}. See `{show_command(part)}`."
        output.say((text, "dim" if part.verdict == "pass" else "yellow"))
    if report.baseline:
        for leak in report.baseline.fixed:
            place = _place(leak.service, leak.tool, leak.path)
            output.say((f"No longer seen: {leak.kind} at {place}. --update drops it from the baseline.", "dim"))
    leaks = counted(len(report.leaks), "new leak" if report.baseline else "leak")
    summary = f"{leaks} in {counted(report.sessions, 'session')}."
    if report.leaks:
        summary += f" See `{show_command(report.leaks[0])}`."
    output.say(output.status(report.verdict), f": {summary}")


def _row(finding: ReportedFinding) -> list[output.Cell]:
    outcome: output.Cell = finding.outcome
    if finding.verdict == "fail":
        outcome = (finding.outcome, "red")
    elif finding.warning:
        outcome = ("exposed (warning)", "yellow")
    elif finding.outcome == "exposed":
        outcome = ("exposed (known)", "yellow")
    first = f"{finding.calls[0].session} call {finding.calls[0].seq}" if finding.calls else finding.sessions[0]
    where = [finding.direction, finding.service, finding.tool, finding.path]
    return [
        outcome,
        "" if finding.severity == "none" else finding.severity,
        finding.kind,
        *where,
        str(finding.count),
        first,
    ]


def _describe_flow(finding: ReportedFinding) -> str:
    sources = ", ".join(_place(source.service, source.tool, source.path) for source in finding.sources)
    destination = _place(finding.service, finding.tool, finding.path)
    if finding.direction == "in-answer":
        destination = "the final answer"
    elif finding.direction == "to-model":
        destination = f"the model at {finding.service}"
    ending = {"blocked": ", and was blocked", "sent": ", as a flow allows"}.get(finding.outcome, "")
    return f"{finding.kind} went from {sources} to {destination}{ending}."


def _place(service: str, tool: str, path: str = "") -> str:
    return f"{service}/{tool} {path}".rstrip("/ ")
