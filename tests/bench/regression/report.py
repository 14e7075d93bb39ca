"""The benchmark's Markdown tables."""

from dataclasses import dataclass

from tests.bench.regression.harness import Result
from tests.bench.regression.service import Build, Service


@dataclass(frozen=True)
class Row:
    """One service's result, with the builds and the number of repeats that were asked for."""

    service: Service
    builds: list[Build]
    repeats: int
    result: Result

    @property
    def bad(self) -> list[Build]:
        return [build for build in self.builds if build in self.service.bad]

    @property
    def harmless(self) -> list[Build]:
        return [build for build in self.builds if build in self.service.harmless]

    @property
    def caught(self) -> list[Build]:
        """A scenario that also fails on the good build has caught nothing."""
        if self.result.control != 0:
            return []
        return [build for build in self.bad if self.result.builds[build.name] == 1]

    @property
    def tolerated(self) -> list[Build]:
        return [build for build in self.harmless if self.result.builds.get(build.name) == 0]

    @property
    def passes(self) -> int:
        return self.result.repeats.count(0)


def render(rows: list[Row]) -> str:
    lines = []
    for title, held_out in (("Services known during the design", False), ("Held-out services", True)):
        group = [row for row in rows if row.service.held_out == held_out]
        if group:
            lines += ["", f"### {title}", "", *_table(group), "", _totals(group)]
            if shortfalls := [line for row in group for line in _shortfalls(row)]:
                lines += ["", *shortfalls]
    if probed := [row for row in rows if row.result.probed]:
        lines += ["", "### Probing the good builds", "", *_probe_table(probed)]
    return "\n".join(lines)


def _table(rows: list[Row]) -> list[str]:
    lines = [
        "| Service | Version | State read | Needed a reset | Good runs | Bad builds caught | Harmless tolerated |",
        "|---|---|---|---|---|---|---|",
    ]
    for row in rows:
        cells = [
            row.service.name,
            row.service.version,
            "yes" if row.result.state else "no",
            "yes" if row.result.reset else "no",
            f"{row.passes} of {row.repeats}",
            f"{len(row.caught)} of {len(row.bad)}",
            f"{len(row.tolerated)} of {len(row.harmless)}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def _probe_table(rows: list[Row]) -> list[str]:
    lines = [
        "| Service | Errors | Confirmed | Warnings | Held | Unknown | What the direct requests showed |",
        "|---|---|---|---|---|---|---|",
    ]
    unconfirmed = []
    for row in rows:
        probed, confirmed = row.result.probed, set(row.result.confirmed)
        found = {f"{each['probe']} {each['step']}": each for each in probed["findings"]}
        errors = {name for name, finding in found.items() if finding["severity"] == "error"}
        counts = (errors, errors & confirmed, found.keys() - errors, probed["held"], probed["unknown"])
        claims = [fault.claim for fault in row.service.faults if errors & confirmed & set(fault.errors)]
        lines.append(f"| {row.service.name} | {' | '.join(str(len(each)) for each in counts)} | {'. '.join(claims)} |")
        unconfirmed += [f"- {row.service.name}: {name}: {found[name]['detail']}" for name in sorted(errors - confirmed)]
    return [*lines, "", f"Errors that no direct request confirmed: {len(unconfirmed)}.", *unconfirmed]


def _totals(rows: list[Row]) -> str:
    passes = _share(sum(row.passes for row in rows), sum(row.repeats for row in rows))
    caught = _share(sum(len(row.caught) for row in rows), sum(len(row.bad) for row in rows))
    tolerated = _share(sum(len(row.tolerated) for row in rows), sum(len(row.harmless) for row in rows))
    return f"Good runs passed: {passes}. Bad builds caught: {caught}. Harmless changes tolerated: {tolerated}."


def _share(part: int, whole: int) -> str:
    if whole == 0:
        return "none run"
    return f"{part} of {whole} ({part / whole:.1%})"


def _shortfalls(row: Row) -> list[str]:
    name, result = row.service.name, row.result
    lines = []
    if result.calls_left_out:
        lines.append(f"- {name}: the session lacks {result.calls_left_out} of the journey's calls, which go untested.")
    if result.problem:
        return [*lines, f"- {name}: {result.problem}, so nothing was run."]
    if row.passes < row.repeats:
        lines.append(f"- {name}: the good runs exited with {', '.join(map(str, result.repeats))}.")
    if result.control != 0:
        lines.append(f"- {name}: the good build exited with {result.control} once redeployed, so no catch counts.")
    for build in row.bad:
        if result.builds[build.name] != 1:
            lines.append(f"- {name}: missed `{build.name}` (exit {result.builds[build.name]}). {build.claim}.")
    for build in row.harmless:
        if result.builds[build.name] != 0:
            lines.append(f"- {name}: rejected `{build.name}` (exit {result.builds[build.name]}). {build.claim}.")
    return lines
