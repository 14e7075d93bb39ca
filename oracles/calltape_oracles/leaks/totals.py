"""Sums up judged sightings as the rows of an audit."""

import copy
from typing import Self

from calltape_oracles.leaks.places import keyless
from calltape_oracles.leaks.rows import Finding, Source, rank, severity_of
from calltape_oracles.leaks.sightings import Direction, Outcome, Sighting
from calltape_oracles.leaks.uninspected import Link
from calltape_proxy.privacy.placeholder import kind_of
from calltape_proxy.tape.scratch import Map, Scratch, Set

MAX_LINKS = 200

_RowKey = tuple[str, str, str, str, Direction, Outcome]
_Call = tuple[str, int | float]  # a session, and a call's number or else a message's time


class Tally:
    """How often something arose, in which sessions, and in which calls at first."""

    def __init__(self) -> None:
        self.count = 0
        self.sessions: dict[str, None] = {}
        self.calls: dict[Link, None] = {}

    def add(self, session: str, seq: int | None) -> None:
        """Count one more."""
        self.count += 1
        self.sessions[session] = None
        if seq and len(self.calls) < MAX_LINKS:
            self.calls[Link(session, seq)] = None

    def copy(self) -> Self:
        """Return a copy that can be added to by itself."""
        other = copy.copy(self)
        vars(other).update({name: dict(value) for name, value in vars(self).items() if isinstance(value, dict)})
        return other


class _Row(Tally):
    """A finding while it is being summed up."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number
        self.sources: dict[tuple[str, str, str], Source] = {}
        self.strangers: dict[str, None] = {}
        self.most_per_call = 0
        self.most_per_session = 0

    def finding(self, key: _RowKey) -> Finding:
        finding = Finding(*key, self.count, list(self.sessions), list(self.calls), list(self.sources.values()))
        finding.most_per_call, finding.most_per_session = self.most_per_call, self.most_per_session
        if finding.sources:
            finding.strangers = sorted(self.strangers)
        finding.severity = severity_of(finding)
        return finding


class Totals:
    """The rows are in memory. What tells their values apart, which grows with the traffic, is in `scratch`."""

    def __init__(self, scratch: Scratch) -> None:
        self._rows: dict[_RowKey, _Row] = {}
        self._counted = Set[tuple[int, _Call | str, str]](scratch)  # by row, then call or session
        self._counts = Map[tuple[int, _Call | str], int](scratch)
        self._rows_of_call = Map[_Call, set[_RowKey]](scratch)
        self._strangers_of_call = Map[_Call, set[str]](scratch)

    def copy(self) -> Self:
        """Return a copy for a trial of the scratch database."""
        other = copy.copy(self)
        other._rows = {key: row.copy() for key, row in self._rows.items()}
        return other

    def add(self, seen: Sighting, outcome: Outcome, source: Sighting | None) -> None:
        """Count a sighting in its row."""
        key = keyless(seen.session.service), seen.tool, seen.path, kind_of(seen.value), seen.direction, outcome
        if key not in self._rows:
            self._rows[key] = _Row(len(self._rows))
        row, call = self._rows[key], (seen.session.id, seen.call or seen.at)
        row.add(seen.session.id, seen.call)
        in_call = self._count_value(row, call, seen.value)
        row.most_per_call = max(row.most_per_call, in_call)
        row.most_per_session = max(row.most_per_session, self._count_value(row, seen.session.id, seen.value))
        if source and len(row.sources) < MAX_LINKS:
            place = keyless(source.session.service), source.tool, source.path
            row.sources.setdefault(place, Source(*place, source.session.id, source.call))
        if in_call == 1 and seen.call and seen.direction == "to-service":
            self._rows_of_call[call] = {key, *(self._rows_of_call.get(call) or ())}
            row.strangers.update(dict.fromkeys(self._strangers_of_call.get(call) or ()))

    def add_stranger(self, session: str, seq: int, path: str) -> None:
        """Note that a call had, at this path, an email or a phone that no other service had shown."""
        known = self._strangers_of_call.get((session, seq)) or set()
        if path not in known:
            self._strangers_of_call[session, seq] = {path, *known}
            for key in self._rows_of_call.get((session, seq)) or ():
                self._rows[key].strangers[path] = None

    def findings(self) -> list[Finding]:
        """Return the rows, with what matters most first."""
        return sorted((self._rows[key].finding(key) for key in sorted(self._rows)), key=rank)

    def _count_value(self, row: _Row, scope: _Call | str, value: str) -> int:
        """Return how many different values the row now has in a call or a session, or 0 if it had this one."""
        if not self._counted.add((row.number, scope, value)):
            return 0
        count = (self._counts.get((row.number, scope)) or 0) + 1
        self._counts[row.number, scope] = count
        return count
