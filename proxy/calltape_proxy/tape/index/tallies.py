"""Counts of calls by tool and outcome, with their durations."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Row, Select, select

from calltape_proxy.model.catalogue import digest
from calltape_proxy.tape.schema import call_records, sessions

_ANSWERED = ("ok", "error")


class ToolKey(NamedTuple):
    """One tool of one service, in the traffic of one origin."""

    origin: str
    service: str
    identity: str | None
    name: str

    @property
    def id(self) -> str:
        """A name of fixed length, since PostgreSQL limits the size of a key."""
        return digest(list(self), 16)


@dataclass
class Tally:
    """Some calls of one tool. `durations` counts those that the service answered, by milliseconds to two digits."""

    tool_class: str = ""
    outcomes: Counter[str] = field(default_factory=Counter)
    durations: Counter[str] = field(default_factory=Counter)

    def add(self, later: "Tally") -> None:
        """Count these calls too."""
        self.tool_class = later.tool_class
        self.outcomes += later.outcomes
        self.durations += later.durations

    def count(self, *outcomes: str) -> int:
        """Return the number of calls with these outcomes, or of all calls if none is given."""
        if not outcomes:
            return self.outcomes.total()
        return sum(self.outcomes[outcome] for outcome in outcomes)

    def latency(self, quantile: float) -> float | None:
        """Return a quantile of the durations by nearest rank, or None if there are none."""
        rank = math.ceil(quantile * self.durations.total())
        for duration in sorted(self.durations, key=float):
            rank -= self.durations[duration]
            if rank <= 0:
                return float(duration)
        return None


def select_calls() -> Select[Any]:
    """Return the query for the rows that `tally` takes."""
    of_session = (sessions.c[name] for name in ("origin", "service", "identity", "ended"))
    return select(call_records, *of_session).outerjoin(sessions, sessions.c.id == call_records.c.session)


def tally(calls: Iterable[Row[Any]]) -> dict[tuple[ToolKey, str], Tally]:
    """Count these calls, which are oldest first, by tool and outcome."""
    found: dict[tuple[ToolKey, str], Tally] = {}
    for row in calls:
        call = row._mapping
        outcome, duration = call["outcome"], call["duration_ms"]
        key = ToolKey(call["origin"] or "", call["service"] or "", call["identity"], call["name"]), outcome
        if key not in found:
            found[key] = Tally()
        counted = found[key]
        counted.tool_class = call["class"]
        counted.outcomes[outcome] += 1
        if outcome in _ANSWERED and duration is not None:
            counted.durations[f"{duration:.2g}"] += 1
    return found
