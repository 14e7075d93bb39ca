"""Tells what a step did from what any call does, by what the happy run showed."""

import dataclasses

from calltape_oracles.redacting_matcher import RedactingMatcher
from calltape_replay.probe import ledgers
from calltape_replay.probe.effects import Effect, effects_of, is_bookkeeping, is_observed
from calltape_replay.probe.journey import Call, Journey, is_refusal
from calltape_replay.probe.shifts import Shift, shifts_of
from calltape_replay.scenario.scenario_run import ScenarioRun


class Observer:
    """Give it the happy run first."""

    def __init__(self, journey: Journey) -> None:
        self._journey = journey
        self._ambient: set[tuple[str, str]] = set()  # the places that a read changes too
        self.shared: set[tuple[str, str]] = set()  # the lists that every write adds to, which may be logs
        self.logs: set[tuple[str, str]] = set()  # the lists that a refused call was seen to add to
        self.elapsed = 0.0  # the seconds that the last run took

    def learn(self, run: ScenarioRun) -> None:
        """Give each of the journey's calls its record and its changes in the happy run."""
        journey = self._journey
        for call in journey.calls:
            call.record = run.results.get(call.id)
            call.is_probed = call.is_probed and call.record is not None and not is_refusal(call.record)
            if call.is_read and call.record and call.record.tool_class == "read" and not call.step.within:
                self._ambient |= {effect.place for effect in self.effects(run, call.id, call) or ()}
        for call in journey.writes:
            call.effects = self.effects(run, call.id, call) or []
        shared = ledgers.shared_lists(journey.writes)
        self.shared = {place for place in shared if not ledgers.is_ledger(place, journey.writes)}
        for call in journey.calls:
            call.effects = self.effects(run, call.id, call) or []
            call.asides = self.asides(run, call.id, call)
            call.shifts = self.shifts(run, call.id)

    def effects(self, run: ScenarioRun, step: str, call: Call) -> list[Effect] | None:
        """Return what a step changed, apart from bookkeeping, or None if a change may have gone unseen."""
        effects = effects_of(run.timelines, step, RedactingMatcher(run.redactor))
        if effects is None:
            return None
        subjects = call.words | self._journey.subjects
        excused = self._ambient | self.shared
        effects = [each for each in effects if each.place not in excused and not is_bookkeeping(each, subjects)]
        if not effects and not is_observed(run.timelines, step):  # a log that grew says nothing of an unread source
            return None
        return effects

    def asides(self, run: ScenarioRun, step: str, call: Call) -> list[Effect]:
        """Return the rows that `effects` leaves out, apart from those of lists that are shown to be logs."""
        subjects = call.words | self._journey.subjects
        asides = []
        for effect in effects_of(run.timelines, step, RedactingMatcher(run.redactor)) or ():
            if not effect.only_adds or effect.place in self._ambient:
                continue
            if effect.place not in self.shared and not is_bookkeeping(effect, subjects):
                continue
            is_log = effect.place in self.logs or ledgers.names_request(effect, call)
            if not is_log or ledgers.amounts_in(effect):
                asides.append(effect)
        return asides

    def shifts(self, run: ScenarioRun, step: str) -> list[Shift]:
        """Return the times that a step moved by far more than had passed."""
        shifts = shifts_of(run.timelines, step, self.elapsed, RedactingMatcher(run.redactor))
        kept = []
        for shift in shifts:
            # Only the collection's name can excuse it: `next_billing_at` is named like a stamp.
            rows = dataclasses.replace(shift.effect, at=f"{shift.effect.at.rpartition('/')[0]}/*")
            if shift.effect.place not in self._ambient and not is_bookkeeping(rows, self._journey.subjects):
                kept.append(shift)
        return kept
