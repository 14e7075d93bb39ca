"""An audit as SARIF 2.1.0, for code scanning services."""

import hashlib
import os
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

from calltape_oracles.leaks.report import AuditReport, ReportedFinding
from calltape_proxy.config.saving import save
from calltape_proxy.model import jsontext

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_WHERE = {
    "to-agent": "was shown to the agent",
    "to-service": "went from one service to another",
    "to-model": "went from a service to the model",
    "in-answer": "is in the agent's answer",
}
_RANKS = {"critical": 95.0, "high": 75.0, "medium": 50.0, "low": 20.0}


def write_sarif(path: str | os.PathLike[str], report: AuditReport, config: Path | None = None) -> None:
    """Write the audit's exposures. Raises SetupError if the file cannot be written.

    Code scanning needs a file for each result. It gets the one where a leak is accepted or stopped: the baseline, or
    else the configuration.
    """
    file = (report.baseline and report.baseline.file) or config or "calltape.yaml"
    save(Path(path), jsontext.dump_text(sarif(report, Path(file)), indent=2).encode() + b"\n")


def sarif(report: AuditReport, file: Path) -> dict[str, Any]:
    """Return the SARIF log. What was not inspected is a notification, and makes the run an unsuccessful one."""
    exposed = [finding for finding in report.findings if finding.outcome == "exposed"]
    rules: dict[str, dict[str, Any]] = {}
    for finding in exposed:  # the worst comes first, and gives its rule's severity
        rules.setdefault(_rule_id(finding), _rule(finding))
    problems = [part.as_check() for part in report.uninspected if part.verdict == "unknown"]
    unread = [*report.incomplete, *(f"{check.id}. {check.detail}" for check in problems)]
    invocation = {
        "executionSuccessful": not unread,
        "exitCode": report.exit_status,
        "toolExecutionNotifications": [{"level": "error", "message": _message(text)} for text in unread],
    }
    run = {
        "tool": {
            "driver": {"name": "calltape", "version": metadata.version("calltape"), "rules": list(rules.values())}
        },
        "invocations": [invocation],
        "results": [_result(finding, _uri(file), has_baseline=report.baseline is not None) for finding in exposed],
        "properties": {"verdict": report.verdict, "sessions": report.sessions},
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule_id(finding: ReportedFinding) -> str:
    return f"{finding.direction}/{finding.kind}"


def _rule(finding: ReportedFinding) -> dict[str, Any]:
    return {
        "id": _rule_id(finding),
        "shortDescription": {"text": f"A value of the kind {finding.kind} {_WHERE[finding.direction]}"},
        "help": {"text": "Cut the field with `returns`, stop the move with `flows`, or accept it in the baseline."},
        "properties": {"tags": ["security", "privacy"], "security-severity": str(_RANKS[finding.severity] / 10)},
    }


def _result(finding: ReportedFinding, uri: str, *, has_baseline: bool) -> dict[str, Any]:
    place = f"{finding.service}/{finding.tool} {finding.path}".rstrip()
    identity = jsontext.dump([finding.service, finding.tool, finding.path, finding.kind, finding.direction])
    location = {
        "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}},
        "logicalLocations": [{"name": finding.tool, "fullyQualifiedName": place, "kind": "member"}],
    }
    result: dict[str, Any] = {
        "ruleId": _rule_id(finding),
        "level": _level(finding),
        "rank": _RANKS[finding.severity],
        "message": _message(finding.detail),
        "locations": [location],
        "partialFingerprints": {"calltapePlace/v1": hashlib.sha256(identity).hexdigest()[:32]},
        "occurrenceCount": finding.count,
    }
    if has_baseline:
        is_accepted = not (finding.new or finding.warning)
        result["baselineState"] = "unchanged" if is_accepted else "new"
        result["suppressions"] = [{"kind": "external", "status": "accepted"}] if is_accepted else []
    return result


def _level(finding: ReportedFinding) -> str:
    if finding.verdict == "fail":
        return "error"
    return "warning" if finding.warning else "note"


def _message(text: str) -> dict[str, str]:
    """In a SARIF message, square brackets make a link and braces mark an argument."""
    escapes = {"[": "\\[", "]": "\\]", "\\": "\\\\", "{": "{{", "}": "}}"}
    return {"text": text.translate(str.maketrans(escapes))}


def _uri(file: Path) -> str:
    """Return a path below the working directory as a relative URI, as code scanning expects."""
    absolute = file.absolute()
    if absolute.is_relative_to(Path.cwd()):
        return quote(absolute.relative_to(Path.cwd()).as_posix())
    return absolute.as_uri()
