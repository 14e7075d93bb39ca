"""The leaks that a team already knows of. It names paths and kinds, never values, so it holds under any key."""

from collections.abc import Container, Iterator, Sequence
from typing import Annotated, Literal, Self

from msgspec import Meta, field
from msgspec.structs import replace

from calltape_oracles.leaks.audit import Audit
from calltape_oracles.leaks.exposure import Exposure, names_same_tool
from calltape_oracles.leaks.rows import Finding, Source
from calltape_oracles.leaks.sightings import PRUNED, Direction
from calltape_oracles.leaks.uninspected import Uninspected
from calltape_proxy.config.redaction import VERSION_2_KINDS
from calltape_proxy.config.schema import Section

Count = Annotated[int, Meta(ge=1)]
# These say that a recording failed, and not what a tool is like, so a version 2 baseline cannot accept them.
_ACCIDENTS = ("gap", "withheld")


class Origin(Section, frozen=True):
    """A place that a leaked value is known to come from."""

    service: str
    tool: str
    path: str

    def covers(self, source: Source) -> bool:
        """Return whether this is where a value came from."""
        found = Exposure(source.tool, self.path if source.path == PRUNED else source.path, "")
        return self.service == source.service and Exposure(self.tool, self.path, "").covers(found, wildcards="steps")


class Leak(Section, frozen=True):
    """A known exposure. Version 1 has only the first five fields, and a count that is left out is not checked."""

    service: str
    tool: str
    path: str
    kind: str
    direction: Direction
    sources: list[Origin] = field(name="from", default_factory=list)
    strangers: list[str] = []
    per_call: Count | None = None
    per_session: Count | None = None

    def covers(self, finding: Finding) -> bool:
        """Return whether this entry is for the finding's place and kind."""
        if finding.outcome != "exposed" or self.service != finding.service or self.direction != finding.direction:
            return False
        found = Exposure(finding.tool, finding.path, finding.kind)
        return Exposure(self.tool, self.path, self.kind).covers(found, wildcards="steps")

    def differences(self, finding: Finding) -> Iterator[str]:
        """Yield a phrase for each way in which a finding at this place goes beyond what is known."""
        for source in finding.sources:
            if not any(origin.covers(source) for origin in self.sources):
                yield f"it now comes from {source.service}/{source.tool} {source.path}".rstrip()
        for path in finding.strangers:
            if path not in self.strangers:
                yield f"it now goes with an address at {path} that no other service had shown"
        # Lists grow and shrink, and sessions differ in length far more.
        if self.per_call and finding.most_per_call > max(2 * self.per_call, self.per_call + 4):
            yield f"{finding.most_per_call} values in one call, where the baseline has {self.per_call}"
        elif self.per_session and finding.most_per_session > max(5 * self.per_session, self.per_session + 19):
            yield f"{finding.most_per_session} values in one session, where the baseline has {self.per_session}"

    def describing(self, found: Sequence[Finding]) -> Self:
        """Return this entry with the sources and the counts of these findings. Sources that still apply stay."""
        sources = [source for finding in found for source in finding.sources]
        kept = [origin for origin in self.sources if any(map(origin.covers, sources))]
        added = {
            (source.service, source.tool, source.path)
            for source in sources
            if not any(origin.covers(source) for origin in kept)
        }
        return replace(
            self,
            sources=kept + [Origin(service=service, tool=tool, path=path) for service, tool, path in sorted(added)],
            strangers=sorted({path for finding in found for path in finding.strangers}),
            per_call=max(finding.most_per_call for finding in found),
            per_session=max(finding.most_per_session for finding in found),
        )


class Unseen(Section, frozen=True):
    service: str
    tool: str
    what: str

    def covers(self, part: Uninspected) -> bool:
        """Return whether this entry accepts that the content was not inspected."""
        return self.service == part.service and self.what == part.what and names_same_tool(self.tool, part.tool)


class Baseline(Section, frozen=True):
    version: Literal[1, 2]
    exposed: list[Leak]
    uninspected: list[Unseen] = []

    @classmethod
    def of(cls, audit: Audit, earlier: "Baseline | None" = None, newer: Container[str] = VERSION_2_KINDS) -> Self:
        """Return a baseline that accepts all that the audit found.

        It has the version of an earlier one, whose entries stay as they were written if they still apply.
        """
        baseline = cls(version=2, exposed=[]) if earlier is None else earlier
        exposed = [row for row in audit.findings() if row.outcome == "exposed" and baseline.judges(row, newer)]
        leaks = [leak for leak in baseline.exposed if any(map(leak.covers, exposed))]
        leaks += [
            Leak(service=row.service, tool=row.tool, path=row.path, kind=row.kind, direction=row.direction)
            for row in exposed
            if not any(leak.covers(row) for leak in leaks)
        ]
        unseen = [Unseen(service=part.service, tool=part.tool, what=part.what) for part in audit.uninspected()]
        if baseline.version >= 2:
            leaks = [leak.describing([row for row in exposed if leak.covers(row)]) for leak in leaks]
            unseen = [entry for entry in unseen if entry.what not in _ACCIDENTS]
        leaks.sort(key=lambda leak: (leak.service, leak.tool, leak.path, leak.kind, leak.direction))
        return cls(version=baseline.version, exposed=leaks, uninspected=unseen)

    def judges(self, finding: Finding, newer: Container[str] = VERSION_2_KINDS) -> bool:
        """Return False for what version 1 could not have found. `newer` are the kinds that it did not know."""
        if self.version >= 2:
            return True
        is_listed = any(leak.kind == finding.kind for leak in self.exposed)
        return finding.direction != "to-model" and (is_listed or finding.kind not in newer)

    def news(self, finding: Finding) -> str | None:
        """Return what is new about an exposure, or None if it is a known leak."""
        entries = [leak for leak in self.exposed if leak.covers(finding)]
        if not entries:
            return "it is not in the baseline"
        if self.version == 1:
            return None
        return min(("; ".join(leak.differences(finding)) for leak in entries), key=len) or None

    def excuses(self, part: Uninspected) -> bool:
        """Return whether the content is known not to be inspected."""
        if self.version >= 2 and part.what in _ACCIDENTS:
            return False
        return any(entry.covers(part) for entry in self.uninspected)

    def fixed(self, findings: Sequence[Finding]) -> list[Leak]:
        """Return the known leaks that are not among the findings."""
        return [leak for leak in self.exposed if not any(map(leak.covers, findings))]
