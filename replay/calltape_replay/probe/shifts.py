"""Times that a step moves by far more than the time that passed, as a renewal moves an expiry."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from calltape_oracles.inference import names
from calltape_oracles.redacting_matcher import RedactingMatcher
from calltape_oracles.state.changes import changes, is_absent
from calltape_oracles.state.timeline import Timeline
from calltape_proxy.model.jsontext import Json, as_text
from calltape_proxy.values import pointer
from calltape_replay.probe.effects import Effect, place_of
from calltape_replay.scenario.format import ScenarioCheck
from calltape_replay.scenario.snapshots import clock

_SLACK = 60  # seconds; a clock that shows only minutes jumps by this much
_TOLERANCE = 0.15  # months differ in length


@dataclass(frozen=True, repr=False)
class Shift:
    """One time that moved. Both distances are in seconds."""

    effect: Effect
    moved: float | None  # None if there was no time before
    ahead: float  # of the present, afterwards

    @property
    def gain(self) -> float:
        """How far it moved. A time that was absent or past, and now lies ahead, counts from the present."""
        if self.moved is None or 0 < self.ahead < self.moved:
            return self.ahead
        return self.moved

    def repeats(self, first: "Shift") -> bool:
        """Return whether it moved as far as an earlier shift did, which a random lifetime would not."""
        distances = (first.gain, first.moved or 0)
        return any(abs((self.moved or 0) - each) <= abs(each) * _TOLERANCE for each in distances)

    def unchanged(self, during: str) -> ScenarioCheck:
        """Return the check that a step leaves the time as it is. `unchanged` itself would overlook a clock."""
        return ScenarioCheck(state=self.effect.source, at=self.effect.at, flat=True, during=during, added=0)

    def at_most(self, seconds: float, during: str) -> ScenarioCheck | None:
        """Return the check that a step moves the time no further. Only a number that had not passed can have one."""
        if self.effect.kind != "number" or self.gain != self.moved:
            return None
        change = self.effect.changes[0]
        if not all(isinstance(side, int | float) for side in (change.before, change.after)):
            return None
        return self.effect.at_most(round((change.after - change.before) * seconds / self.gain), during)


def shifts_of(timelines: Mapping[str, Timeline], step: str, elapsed: float, matcher: RedactingMatcher) -> list[Shift]:
    """Return the times that a step moved far. `elapsed` is how long the whole run took."""
    now, far = time.time(), _SLACK + 2 * elapsed
    found = []
    for name, timeline in timelines.items():
        first, last = timeline.span(step)
        if first.problem or last.problem:
            continue
        for change in changes(first.value, last.value):
            before, after = _seconds(change.before), _seconds(change.after)
            if after is None or abs(after - now) <= far or (before is None and not is_absent(change.before)):
                continue
            moved = None if before is None else after - before
            is_id = names.may_be_id_key(pointer.last_key(change.at))
            if is_id or change.at in timeline.noisy_paths or (moved is not None and abs(moved) <= far):
                continue
            at, kind = place_of(change, first.value, matcher)
            found.append(Shift(Effect(name, at, kind, first.value, last.value, [change]), moved, after - now))
    return found


def _seconds(value: Json) -> float | None:
    moment = clock.read(as_text(value)) if isinstance(value, str | int | float) else None
    return moment.seconds if moment and moment.has_date else None
