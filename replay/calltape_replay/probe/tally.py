"""Collects what each trial showed into the report, and decides its verdict."""

from collections.abc import Callable, Collection

from calltape_replay.probe.journey import Journey
from calltape_replay.probe.report import HeldProbe, ProbeFinding, ProbeNote, ProbeReport
from calltape_replay.probe.saving import Saver
from calltape_replay.probe.trials import PROBES, Probe, Trial, Unjudged
from calltape_replay.scenario.format import Scenario
from calltape_replay.scenario.scenario_run import ScenarioRun

_NOT_APPLICABLE = {
    "failed-write": "No write was refused.",
    "other-account": "No step uses an id of something that the account owns.",
    "skipped-step": "No step uses an id from a reply, or builds on an earlier write.",
    "after-delete": "The journey deletes or cancels nothing by its id.",
    "bad-argument": "No step has an amount, or a schema that forbids a value.",
}


class Tally:
    """`probes` are those that were asked for. Every text goes through `redact`."""

    def __init__(self, report: ProbeReport, probes: Collection[Probe]) -> None:
        self.redact: Callable[[str], str] = str
        self.found: dict[tuple[Probe, str], tuple[ProbeFinding, Scenario, ScenarioRun]] = {}
        self.held_against_other: list[Trial] = []
        self.not_held: set[tuple[Probe, str]] = set()  # where a trial's finding went to another probe
        self._report = report
        self._probes = probes

    def has_error(self, name: Probe, step: str) -> bool:
        """Return whether a probe has found an error in a step."""
        return (name, step) in self.found and self.found[name, step][0].severity == "error"

    def note(self, trial: Trial, judgement: Unjudged | None, name: Probe | None = None) -> None:
        """Count a trial that found nothing, under its own probe or under `name`."""
        name = name or trial.probe
        if judgement is None:
            self._report.held.append(HeldProbe(name, trial.call.id))
            if name == "other-account":
                self.held_against_other.append(trial)
        elif judgement.is_unknown:
            self.unknown(name, trial.call.id, judgement.reason)
        else:
            self.skip(name, trial.call.id, judgement.reason)

    def remark(self, text: str) -> None:
        """Add a note that does not change the verdict."""
        self._report.notes.append(self.redact(text))

    def skip(self, name: str, step: str | None, reason: str) -> None:
        """Say that a probe does not apply."""
        self._report.skipped.append(ProbeNote(name, step, self.redact(reason)))

    def unknown(self, name: str, step: str | None, reason: str) -> None:
        """Say that a probe could not be judged."""
        self._report.unknown.append(ProbeNote(name, step, self.redact(reason)))

    def finished(self, journey: Journey, saver: Saver | None) -> ProbeReport:
        """Save the findings, list each probe and step under one outcome, and return the report with its verdict."""
        report = self._report
        report.name = self.redact(report.name)
        for trial in self.held_against_other:
            if trial.caveat is None or (trial.probe, trial.call.id) in self.found:
                continue
            if trial.caveat.is_unknown:
                self.unknown(trial.probe, trial.call.id, trial.caveat.reason)
            else:
                self.remark(trial.caveat.reason)
        for name, step in sorted(self.not_held):
            if name != "failed-write" and ("failed-write", step) in self.found:
                self.skip(name, step, "It was refused, but changed the state. See the failed-write finding.")
                report.held = [held for held in report.held if (held.probe, held.step) != (name, step)]
        for finding, scenario, run in self.found.values():
            if saver:
                finding.scenario = str(saver.save(finding, scenario, run.redactor))
            report.findings.append(finding)
        report.findings.sort(key=lambda finding: (finding.severity, PROBES.index(finding.probe)))
        report.unknown = list(dict.fromkeys(report.unknown))
        unsettled = {*self.found, *((note.probe, note.step) for note in report.unknown)}
        report.held = [held for held in dict.fromkeys(report.held) if (held.probe, held.step) not in unsettled]
        tried = {*self.found, *((held.probe, held.step) for held in report.held)}
        report.skipped = [note for note in dict.fromkeys(report.skipped) if (note.probe, note.step) not in tried]
        mentioned = {name for name, _ in (*tried, *unsettled)} | {note.probe for note in report.skipped}
        has_run = any(call.record for call in journey.calls)
        for name in PROBES:
            if name not in self._probes:
                self.skip(name, None, "It is not among those that --only names.")
            elif not has_run:
                self.skip(name, None, "The journey itself did not run.")
            elif name not in mentioned:
                self.skip(name, None, _NOT_APPLICABLE.get(name, "The journey has no write that succeeds."))
        report.skipped.sort(key=lambda note: PROBES.index(note.probe))
        if has_run and not (tried or report.unknown):
            self.unknown("journey", None, "No probe applies to this journey, so nothing was shown.")
        elif has_run and not report.unknown and not any(call.acts for call in journey.writes):
            self.unknown("journey", None, "No write of the journey was seen to change anything.")
        if any(finding.severity == "error" for finding in report.findings):
            report.verdict = "fail"
        elif not report.unknown:
            report.verdict = "pass"
        return report
