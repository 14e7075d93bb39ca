"""Turns a live run's replies and changes of state into what a snapshot is compared with, or learned from."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from calltape_oracles.redacting_matcher import RedactingMatcher
from calltape_oracles.state.changes import Change
from calltape_oracles.state.timeline import Timeline
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord
from calltape_proxy.model.result import Result
from calltape_proxy.protocols.message import Head
from calltape_proxy.values import pointer, walk
from calltape_proxy.values.pointer import MISSING
from calltape_replay.scenario.format import Step
from calltape_replay.scenario.references import References
from calltape_replay.scenario.snapshots import views
from calltape_replay.scenario.snapshots.clock import Window
from calltape_replay.scenario.snapshots.comparing import compare
from calltape_replay.scenario.snapshots.drafting import literal_strings
from calltape_replay.scenario.snapshots.format import STATE, UNDONE, Snapshot
from calltape_replay.scenario.snapshots.observing import Run

_DIRECTORIES = ("folder", "root")


@dataclass(repr=False)
class Observer:
    """Keeps the last reply of each step. `variables` are the strings that the file took from the environment."""

    snapshot: Snapshot
    steps: Sequence[Step]
    references: References
    matcher: RedactingMatcher
    started: float
    variables: Sequence[str] = ()
    _replies: dict[str, tuple[CallRecord, list[tuple[str, str]]]] = field(default_factory=dict)

    def add(self, step: str, call: CallRecord, head: Head | None) -> None:
        """Keep a step's reply, in place of any earlier attempt's."""
        self._replies[step] = call, list(head.headers) if head else []

    def ended_as_stored(self, step: str, *, in_any_success: bool = False) -> bool:
        """Return whether a step succeeded or failed as its stored reply did, and with that class of status.

        With `in_any_success`, the status does not count.
        """
        stored = self.snapshot.replies.get(step)
        if stored is None:
            return True
        call, headers = self._replies[step]
        view = views.reply_view(call.outcome, call.returned, headers)
        statuses = [stored.status, *(stored.varies["/status"].also if "/status" in stored.varies else [])]
        is_same_class = any((status or 0) // 100 == view.get("status", 0) // 100 for status in statuses)
        has_failed = views.reports_failure(stored.view)
        return (is_same_class or in_any_success) and views.reports_failure(view, expected=has_failed) == has_failed

    def matches(self, step: str) -> bool:
        """Return whether a step's reply is as stored, given the replies so far."""
        differences = compare(self.snapshot, self.run({}))
        return not any(difference.fails for difference in differences if difference.name == step)

    def run(self, timelines: Mapping[str, Timeline], undone: Collection[str] = ()) -> Run:
        """Return all that has been seen, with the changes to these sources, and the undone ones of those named."""
        redactor = self.matcher.redactor
        run = Run({}, Window(self.started, time.time()), self._given())
        run.sent = literal_strings([step.arguments for step in self.steps])
        if self.snapshot.key == redactor.key.fingerprint:
            run.placeholder = redactor.scanner.placeholder
        # A value that a later reply shows to be private must be hidden in the earlier ones too.
        for call, _ in self._replies.values():
            self.matcher.hide([call.arguments, call.result, call.error])
        for name, (call, headers) in self._replies.items():
            real = views.reply_view(call.outcome, call.returned, headers)
            hidden = Result(*self._hidden([call.result, call.error]))
            emptied = [(key, self.references.stand_ins.emptied(text)) for key, text in headers]
            self._add_view(run, name, real, views.reply_view(call.outcome, hidden, emptied))
        for name, timeline in timelines.items():
            self._add_changes(run, STATE + name, timeline.net_changes())
            if name in undone:
                self._add_changes(run, STATE + name + UNDONE, timeline.undone_changes())
        return run

    def _add_changes(self, run: Run, name: str, changes: list[Change]) -> None:
        self._add_view(run, name, views.state_view(changes), views.state_view(map(self._hidden_change, changes)))

    def _add_view(self, run: Run, name: str, real: Json, hidden: Json) -> None:
        # Once it is opened up, a text shows keys and columns that say more about its values.
        redacted = {part: self.matcher.hide(value) for part, value in hidden.items()}
        run.redacted[name] = redacted
        run.views[name] = _in_shape_of(redacted, real)

    def _hidden(self, values: list[Json]) -> list[Json]:
        emptied = walk.map_strings(values, self.references.stand_ins.emptied, keys=True)
        return [self.matcher.hide(value) for value in emptied]

    def _hidden_change(self, change: Change) -> Change:
        key = pointer.last_key(change.at)
        sides = [{} if side is MISSING else {key: side} for side in (change.before, change.after)]
        at, added, removed, *hidden = self._hidden([change.at, {key: change.added}, {key: change.removed}, *sides])
        before, after = (next(iter(side.values()), MISSING) for side in hidden)
        return Change(at, before, after, _rows(added), _rows(removed))

    def _given(self) -> dict[str, str]:
        references = self.references
        given = {f"fresh:{name}": jsontext.as_text(value) for name, value in references.fresh.items()}
        given |= {f"run:{name}": references.run[name] for name in _DIRECTORIES if name in references.run}
        given |= {f"variable:{number}": value for number, value in enumerate(self.variables, 1)}
        return given | dict(references.stand_ins.supplied)


def _rows(hidden: dict[str, Json]) -> list[Json]:
    (rows,) = hidden.values()
    return rows if isinstance(rows, list) else [rows]


def _in_shape_of(redacted: Json, real: Json) -> Json:
    """Return the real value, but the redacted one wherever redaction changed the structure, as for a private key."""
    if isinstance(real, dict) and isinstance(redacted, dict) and len(real) == len(redacted):
        pairs = zip(redacted.items(), real.values(), strict=True)
        if views.wrapper_of(real) == views.wrapper_of(redacted):
            return {key: _in_shape_of(hidden, item) for (key, hidden), item in pairs}
    if isinstance(real, list) and isinstance(redacted, list) and len(real) == len(redacted):
        return [_in_shape_of(hidden, item) for hidden, item in zip(redacted, real, strict=True)]
    if isinstance(real, dict | list) or isinstance(redacted, dict | list):
        return redacted
    return real
