"""The audit's report. With a baseline, only what is new counts against it."""

from collections.abc import Container, Sequence
from typing import Any, ClassVar

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from calltape_oracles.leaks.audit import Audit
from calltape_oracles.leaks.baseline import Baseline, Leak
from calltape_oracles.leaks.rows import Finding
from calltape_oracles.leaks.uninspected import BINARY_IN_TEXT, Uninspected
from calltape_proxy.config.redaction import VERSION_2_KINDS
from calltape_proxy.model.checks import EXIT_STATUS, Check, Verdict, combine
from calltape_proxy.model.report import ReportKind


class ReportedFinding(Finding):
    """A finding. With a baseline, `new` says whether it is an exposure that the baseline does not accept, and `why`.

    `warning` marks an exposure that a version 1 baseline does not judge, since that version could not have found it.
    """

    new: bool | msgspec.UnsetType = msgspec.UNSET
    why: str | msgspec.UnsetType = msgspec.UNSET
    warning: bool | msgspec.UnsetType = msgspec.UNSET

    @property
    def verdict(self) -> Verdict:
        if self.outcome == "exposed" and self.new is not False:
            return "fail"
        return "pass"

    def as_check(self) -> Check:
        """Return the finding as a JUnit test case."""
        name = " ".join(filter(None, (self.tool, self.path, self.kind, self.direction, self.outcome)))
        return Check(name, self.verdict, self.detail)

    @property
    def detail(self) -> str:
        """A sentence on the finding, with the command that shows it."""
        why = f"; {self.why}" if self.why else ""
        return f"{self.describe()}{why} ({show_command(self)})"


class ReportedUninspected(Uninspected):
    """Content that could not be inspected. With a baseline, `new` says whether the baseline lacks it."""

    new: bool | msgspec.UnsetType = msgspec.UNSET

    @property
    def verdict(self) -> Verdict:
        return "pass" if self.new is False else "unknown"

    def as_check(self) -> Check:
        """Return the entry as a JUnit test case."""
        detail = f"Not inspected: {self.what}, {self.count} in all ({show_command(self)})"
        return Check(f"{self.tool} {self.what}".strip(), self.verdict, detail)


class BaselineSummary(Struct, omit_defaults=True):
    """`fixed` lists the baseline's entries that were not found again."""

    fixed: list[Leak]
    file: str | None = None


class AuditReport(Struct, omit_defaults=True):
    """What `calltape audit` found. It is a `Report`. `incomplete` has each reason why it cannot be a pass."""

    kind: ClassVar[ReportKind] = "audit"

    verdict: Verdict
    sessions: int
    findings: list[ReportedFinding]
    uninspected: list[ReportedUninspected]
    baseline: BaselineSummary | None = None
    incomplete: list[str] = []

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    @property
    def leaks(self) -> list[ReportedFinding]:
        """The findings that fail the audit."""
        return [finding for finding in self.findings if finding.verdict == "fail"]

    def as_json(self) -> Any:
        """Return what `--json` prints."""
        return msgspec.to_builtins(self)

    def suites(self) -> dict[str, list[Check]]:
        """Return one suite of checks for each service."""
        suites: dict[str, list[Check]] = {}
        for finding in self.findings:
            suites.setdefault(finding.service, []).append(finding.as_check())
        for part in self.uninspected:
            suites.setdefault(part.service, []).append(part.as_check())
        if self.incomplete:
            suites.setdefault("audit", []).append(Check("the audit is complete", "unknown", " ".join(self.incomplete)))
        return suites or {"audit": [Check("no value was exposed", "pass", "")]}


def audit_report(
    audit: Audit,
    baseline: Baseline | None = None,
    baseline_file: str | None = None,
    *,
    newer: Container[str] = VERSION_2_KINDS,
    incomplete: Sequence[str] = (),
) -> AuditReport:
    """Judge an audit against the baseline, if there is one, and return the report.

    `newer` are the kinds that version 1 did not know. `incomplete` says what the audit was not given.
    """
    findings = [ReportedFinding(*astuple(finding)) for finding in audit.findings()]
    uninspected = [ReportedUninspected(*astuple(part)) for part in audit.uninspected()]
    summary = None
    if baseline is not None:
        for finding in findings:
            _compare(finding, baseline, newer)
        for part in uninspected:
            is_judged = baseline.version >= 2 or part.what != BINARY_IN_TEXT
            part.new = is_judged and not baseline.excuses(part)
        summary = BaselineSummary([] if audit.subject else baseline.fixed(findings), baseline_file)
    reasons = list(incomplete)
    if not audit.sessions:
        reasons = ["There is no session to audit. Check --tape and --since."]
    elif not audit.has_traffic:
        reasons = ["The sessions hold no call, so there was nothing to audit."]
    elif audit.subject and not findings:
        reasons.append(
            "The subject's value is nowhere in these sessions. Check its spelling, or try another of theirs."
        )
    verdicts = [finding.verdict for finding in findings] + [part.verdict for part in uninspected]
    if reasons:
        verdicts.append("unknown")
    return AuditReport(combine(verdicts), len(audit.sessions), findings, uninspected, summary, reasons)


def _compare(finding: ReportedFinding, baseline: Baseline, newer: Container[str]) -> None:
    finding.new = False
    if finding.outcome != "exposed":
        return
    news = baseline.news(finding)
    if news and baseline.judges(finding, newer):
        finding.new, finding.why = True, news
    elif news:
        finding.warning = True


def show_command(row: Finding | Uninspected) -> str:
    """Return the command that shows where a row first arose."""
    if not row.calls:
        return f"calltape show {row.sessions[0]} --messages"
    return f"calltape show {row.calls[0].session} --call {row.calls[0].seq}"
