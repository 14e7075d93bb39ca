"""The report of a catalogue's review."""

from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from calltape_oracles.catalogue.finding import SEVERITIES, Catalogue, Finding, Severity
from calltape_oracles.catalogue.review import review
from calltape_proxy.config.profile import Profile
from calltape_proxy.config.schema import Config
from calltape_proxy.gate import drift
from calltape_proxy.model import jsontext
from calltape_proxy.model.catalogue import catalogue_digest
from calltape_proxy.model.checks import EXIT_STATUS, Check, Verdict
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.report import ReportKind
from calltape_proxy.privacy.redactor import Redactor


class CatalogueReport(Struct, kw_only=True):
    """What `calltape check` found, redacted. It is a `Report`. With `strict`, warnings fail as errors do."""

    kind: ClassVar[ReportKind] = "check"

    service: str
    server: Json
    tools: list[str]
    digest: str
    findings: list[Finding]
    profile: Json = None
    strict: bool = False

    @property
    def failures(self) -> list[Finding]:
        """The findings that fail the review."""
        failing = ("error", "warning") if self.strict else ("error",)
        return [finding for finding in self.findings if finding.severity in failing]

    @property
    def verdict(self) -> Verdict:
        if self.failures:
            return "fail"
        return "pass" if self.tools else "unknown"

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    @property
    def counts(self) -> dict[Severity, int]:
        """The number of findings of each severity."""
        severities = [finding.severity for finding in self.findings]
        return {severity: severities.count(severity) for severity in SEVERITIES}

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return {
            "verdict": self.verdict,
            "service": self.service,
            "server": self.server,
            "tools": self.tools,
            "digest": self.digest,
            "counts": self.counts,
            "findings": msgspec.to_builtins(self.findings),
            "profile": self.profile,
        }

    def suites(self) -> dict[str, list[Check]]:
        """Return one suite, with a check for the service as a whole and one for each tool."""
        problems: dict[str | None, list[str]] = {tool: [] for tool in (None, *self.tools)}
        for finding in self.failures:
            problems.setdefault(finding.tool, []).append(f"{finding.rule}: {finding.detail}")
        checks = []
        for tool, lines in problems.items():
            if lines:
                checks.append(Check(tool or "catalogue", "fail", "\n".join(lines), "service"))
            elif not self.tools:
                checks.append(Check("catalogue", "unknown", "The service lists no tools, so none was reviewed."))
            else:
                checks.append(Check(tool or "catalogue", "pass", ""))
        return {self.service: checks}


def catalogue_report(
    catalogue: Catalogue,
    config: Config,
    redactor: Redactor,
    *,
    pin: drift.Pin | None = None,
    profile: Profile | None = None,
    strict: bool = False,
) -> CatalogueReport:
    """Review a catalogue and return the report."""
    # The review comes first, since it teaches the redactor the secrets that it finds.
    findings = review(catalogue, config, redactor, pin=pin, profile=profile)
    return CatalogueReport(
        service=redactor.text(catalogue.service),
        server=jsontext.parse(redactor.redact(catalogue.server).text),
        tools=[redactor.text(tool["name"]) for tool in catalogue.tools],
        digest=catalogue_digest(catalogue.tools),
        findings=findings,
        profile=profile.report() if profile else None,
        strict=strict,
    )
