"""The readings of one source during a run: before the first call, and after each."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Protocol

from calltape_oracles.inference.times import is_clock
from calltape_oracles.state.changes import Change, changes, rows_of
from calltape_oracles.state.sources import Unreadable
from calltape_proxy.model.jsontext import Json, as_text
from calltape_proxy.values import pointer


class Readable(Protocol):
    """A source of state."""

    async def read(self) -> Json:
        """Return the state. Raises Unreadable."""


@dataclass(repr=False)
class Reading:
    """The value of a source at one moment, or the reason why there is none."""

    value: Json = None
    problem: str | None = None
    step: str = ""  # the id of the step that came before it
    call: str = ""
    only_read: bool = False  # nothing but a `read` call has run since the last reading

    def at(self, location: str) -> Json:
        """Return the value at a pointer, which may have selectors, or MISSING."""
        return pointer.get(self.value, location, selectors=True)


@dataclass(repr=False)
class Timeline:
    """Takes and keeps the readings of one source."""

    name: str
    reader: Readable
    readings: list[Reading] = field(default_factory=list)
    noisy_paths: set[str] = field(default_factory=set)  # values that change with no call, such as a request count
    chosen: Collection[tuple[str, str]] = ()  # the keys and values that the steps send, which are never a clock's
    clock: Callable[[], float] = time.time

    async def begin(self) -> None:
        """Take the first reading. The source is read twice, to learn which values change by themselves."""
        first = await self._read(Reading())
        second = first if first.problem else await self._read(Reading())
        self.readings = [second]
        if not second.problem:
            self.noisy_paths = {change.at for change in changes(first.value, second.value) if not change.has_rows}

    async def read(self, step: str = "", call: str = "", *, only_read: bool = False) -> None:
        """Add a reading, after the given step and call."""
        self.readings.append(await self._read(Reading(step=step, call=call, only_read=only_read)))

    async def read_later(self) -> None:
        """Read again while waiting for a slow outcome. Only the last reading of a wait is kept."""
        if len(self.readings) > 1 and not self.readings[-1].call:
            self.readings.pop()
        await self.read()

    def changes(self, before: Json, after: Json, at: str = "") -> list[Change]:
        """Return the changes between two values, apart from clocks and values that change by themselves."""
        now = self.clock()
        return [change for change in changes(before, after, at) if not self._is_noise(change, now)]

    def net_changes(self) -> list[Change]:
        """Return the changes from the first reading to the last."""
        return self.changes(self.readings[0].value, self.readings[-1].value)

    def undone_changes(self) -> list[Change]:
        """Return what `net_changes` cannot show: rows that came and went, and values that left and came back.

        A row is given as it was last seen, so it does not matter at which reading a slow write first showed.
        """
        first = self.readings[0]
        history: dict[str, list[Change]] = {}
        for before, after in pairwise(reading for reading in self.readings if not reading.problem):
            for change in self.changes(before.value, after.value):
                history.setdefault(change.at, []).append(change)
        undone = []
        for at, moves in history.items():
            removed = [row for change in moves if not change.added for row in change.removed]
            if rows := [row for row in removed if row not in rows_of(first.at(at))]:
                undone.append(Change(at, added=rows))
            if not any(change.has_rows for change in moves) and moves[0].before == moves[-1].after:
                undone += [Change(at, moves[0].before, change.before) for change in moves[1:]]
        return undone

    def span(self, step: str | None) -> tuple[Reading, Reading]:
        """Return the readings before and after a step, or the first and the last if no step is given."""
        readings = self.readings
        if step is None:
            return readings[0], readings[-1]
        indexes = [index for index, reading in enumerate(readings) if reading.step == step]
        if not indexes:
            return readings[0], Reading(problem=f"The step '{step}' did not run.")
        return readings[indexes[0] - 1], readings[indexes[-1]]

    def changes_during(self, step: str | None) -> list[Change]:
        """Return the changes during a step. If the source could not be read around it, none was seen."""
        first, last = self.span(step)
        if first.problem or last.problem:
            return []
        return self.changes(first.value, last.value)

    def moves(self, at: str = "") -> Iterator[tuple[Reading, Reading]]:
        """Yield each pair of readings between which the value at a pointer changed."""
        for before, after in pairwise(reading for reading in self.readings if not reading.problem):
            if self.changes(before.at(at), after.at(at), at):
                yield before, after

    def during(self, at: str) -> str:
        """Return a phrase such as " during create_booking", or an empty string if the value never changed."""
        calls = list(dict.fromkeys(after.call or "the wait" for _, after in self.moves(at)))
        return f" during {' and '.join(calls)}" if calls else ""

    def _is_noise(self, change: Change, now: float) -> bool:
        if change.at in self.noisy_paths:
            return True
        key = pointer.last_key(change.at)
        if not (is_clock(key, change.before, now) and is_clock(key, change.after, now)):
            return False
        return all((key, as_text(side)) not in self.chosen for side in (change.before, change.after))

    async def _read(self, reading: Reading) -> Reading:
        try:
            reading.value = await self.reader.read()
        except Unreadable as error:
            reading.problem = f"The state '{self.name}' could not be read. {error}"
        return reading
