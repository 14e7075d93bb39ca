"""What `--update` stores: it changes what a run contradicted, fills in what was not stated, and keeps the rest."""

import time
from collections.abc import Iterable, Iterator

from calltape_oracles.inference import generalize, names
from calltape_oracles.inference.names import IdLikelihood
from calltape_oracles.inference.rows import is_numbered_name
from calltape_oracles.state import checks as states
from calltape_oracles.state.changes import compare_rows, rows_of
from calltape_oracles.state.timeline import Timeline
from calltape_proxy.model.checks import Check
from calltape_proxy.model.jsontext import Json
from calltape_proxy.protocols.tool_patterns import names_tool
from calltape_proxy.values import pointer, walk
from calltape_proxy.values.pointer import MISSING
from calltape_replay.scenario.editing import Edit
from calltape_replay.scenario.format import ScenarioCheck, Step
from calltape_replay.scenario.judging import Judge
from calltape_replay.scenario.loading import STATE_MATCHERS, STEP_MATCHERS
from calltape_replay.scenario.snapshot import Snapshot
from calltape_replay.scenario.steps import is_expected, observed, states_outcome
from calltape_replay.scenario.volatility import VolatileValues, literals


class Update:
    """The edits that make a scenario agree with the run that has just ended.

    `variables` are strings that came from outside the file, and so may differ next time.
    """

    def __init__(self, judge: Judge, variables: Iterable[str]) -> None:
        self.edits: list[Edit] = []
        self.settled: set[str] = set()  # the ids of the checks that the edits answer
        self._judge = judge
        self._matcher = judge.matcher
        self._now = time.time()

        steps, results, timelines = judge.scenario.steps, judge.references.results, judge.timelines.values()
        self._fresh = {*variables, *map(str, judge.references.fresh.values())}
        written = [leaf for step in steps for _, leaf in literals(step.arguments) if isinstance(leaf, str)]
        self._stable = {text for text in written if not any(len(one) > 3 and one in text for one in self._fresh)}
        for result in results.values():
            self._fresh |= self._ids_in(result.data) - self._stable
        first_and_last = [(timeline.readings[0].value, timeline.readings[-1].value) for timeline in timelines]
        self._volatile = VolatileValues(steps, results, first_and_last)
        self._fresh |= self._volatile.texts | set(map(str, self._volatile.ids))
        changes = [change for timeline in timelines for change in timeline.net_changes()]
        self._moved_keys = {pointer.last_key(change.at) for change in changes if not change.has_rows}

    def gather(self, checks: list[Check]) -> None:
        """Fill `edits` and `settled` from the run's checks. A check that is expected to fail is left as it is."""
        judge, scenario = self._judge, self._judge.scenario
        kept = {check.id for check in checks if any(names_tool(one, "", check.id) for one in scenario.expect_fail)}
        unmet = {check.id for check in checks if check.verdict != "pass"} - kept
        for index, step in enumerate(scenario.steps):
            if f"step:{step.id}" not in kept:
                self._add(f"step:{step.id}", self._step_edits(step, ("steps", index)))
        for index, check in enumerate(scenario.checks):
            if check.id in unmet:
                self._add(check.id or "", self._check_edits(check, ("checks", index)))
        # In version 2 the snapshot holds whatever the file does not already state.
        fills_gaps = scenario.version == 1
        for name, timeline in judge.timelines.items():
            if (f"changes:{name}" in unmet) if name in scenario.changes else fills_gaps:
                entries = self._snapshot(timeline).entries()
                entries = [entry | {"at": generalize.escaped(entry["at"])} for entry in entries]
                self._add(f"changes:{name}", [Edit(("changes", name), entries)])
        if "exposed" in unmet or (scenario.exposed is None and fills_gaps):
            exposed = [{"tool": tool, "path": path, "kind": kind} for tool, path, kind in judge.exposures]
            self._add("exposed", [Edit(("exposed",), generalize.escaped(exposed))])

    def _ids_in(self, data: Json) -> set[str]:
        ids = set()
        for path, text in walk.strings(data):
            key = pointer.last_key(path)
            if names.id_likelihood(key) is IdLikelihood.CERTAIN and generalize.looks_generated(key, text, self._now):
                ids.add(text)
        return ids

    def _add(self, id_: str, edits: Iterable[Edit]) -> None:
        found = list(edits)
        if found:
            self.edits += found
            self.settled.add(id_)

    def _snapshot(self, timeline: Timeline) -> Snapshot:
        return Snapshot(timeline, self._expectation, self._name_varies, self._volatile.varies)

    def _step_edits(self, step: Step, path: pointer.Path) -> Iterator[Edit]:
        call = self._judge.references.results[step.id or ""]
        stated = [key for key in STEP_MATCHERS if getattr(step, key) is not None]
        has_snapshot = self._judge.scenario.version > 1
        if has_snapshot and not (stated or step.outcome):
            return
        if not is_expected(step, call) and (states_outcome(step) or not has_snapshot):
            yield Edit((*path, "outcome"), call.outcome)
        for key in stated:
            written = getattr(step, key)
            pattern = self._judge.references.matcher(written)
            if key == "error" and call.outcome == "ok":
                yield Edit((*path, key), None)
            elif written is not True:
                yield from self._revised(written, pattern, observed(key, pattern, call), (*path, key), "")
        if not (stated or has_snapshot) and call.outcome == "ok" and isinstance(call.data, dict) and call.data:
            yield Edit((*path, "expect"), self._outline(call.data, ""))

    def _check_edits(self, check: ScenarioCheck, path: pointer.Path) -> Iterator[Edit]:
        judge = self._judge
        if check.calls and check.times != 0:  # a forbidden call stays forbidden
            arguments = judge.references.matcher(check.arguments)
            yield Edit((*path, "times"), len(judge.traffic.named(check.calls, arguments, check.outcome)))
        if check.state:
            yield from self._state_edits(check, judge.timelines[check.state], path)

    def _state_edits(self, check: ScenarioCheck, timeline: Timeline, path: pointer.Path) -> Iterator[Edit]:
        resolved, name = self._judge.resolved(check), pointer.last_key(check.at)
        before, after = states.sides(resolved, *timeline.span(check.during), self._matcher)
        snapshot = self._snapshot(timeline)
        for key in STATE_MATCHERS:
            written, pattern, at = getattr(check, key), getattr(resolved, key), (*path, key)
            alone = type(check)(at=check.at, where=resolved.where, **{key: pattern})
            if written is None or states.judge("", alone, timeline, self._matcher, check.during).verdict != "fail":
                continue
            if key == "expect":
                yield from self._revised(written, pattern, after, at, name)
            elif key == "count":
                yield Edit(at, len(rows_of(after)))
            elif key == "by":
                risen = states.rise(before, after)
                if risen is not MISSING:
                    yield Edit(at, risen)
            elif isinstance(after, dict | list):
                rows = getattr(compare_rows(before, after), key)
                if not isinstance(written, list):
                    yield Edit(at, len(rows))
                elif key == "changed":
                    yield Edit(at, [snapshot.changed_row(old, new, name) for _, old, new in rows])
                elif len(written) == len(rows):
                    yield from self._revised(written, pattern, [row for _, row in rows], at, name)
                else:
                    yield Edit(at, [snapshot.row(row, name) for _, row in rows])

    def _revised(self, written: Json, pattern: Json, value: Json, path: pointer.Path, key: str) -> Iterator[Edit]:
        """Yield the smallest edits that make a matcher accept the value. `pattern` is `written`, resolved."""
        if self._matcher.matches(pattern, value):
            return
        if isinstance(written, dict) and isinstance(value, dict) and not any(name[:1] in "$[" for name in written):
            for name, item in written.items():
                yield from self._revised(item, pattern[name], value.get(name, MISSING), (*path, name), name)
        elif isinstance(written, list) and isinstance(value, list) and len(written) == len(value):
            for index, item in enumerate(written):
                yield from self._revised(item, pattern[index], value[index], (*path, index), key)
        elif key in self._moved_keys and type(value) is type(written) is int:
            yield Edit(path, {"$type": "number"})  # the run itself changes it, so the next will find another
        elif value is MISSING:
            yield Edit(path, {"$exists": False})
        else:
            yield Edit(path, self._expectation(value, key))

    def _outline(self, value: Json, key: str) -> Json:
        """Return a matcher for a reply of which nothing was expected. Lists and counters may grow with each run."""
        if isinstance(value, list):
            return {"$type": "array"}
        if isinstance(value, dict):
            has_unusable_key = any(name.startswith("$") or self._name_varies(name) for name in value)
            if has_unusable_key or not isinstance(self._matcher.hide(value, key), dict):
                return {"$type": "object"}
            return {name: self._outline(item, name) for name, item in value.items()}
        if key in self._moved_keys or (names.is_counter_key(key) and not isinstance(value, str)):
            return {"$any": True}
        return self._expectation(value, key)

    def _expectation(self, value: Json, key: str) -> Json:
        with_placeholders = walk.map_strings(value, self._judge.references.stand_ins.emptied, keys=True)
        redacted = self._matcher.hide(with_placeholders, key)
        matcher = generalize.expectation(redacted, key, now=self._now, stable=self._stable, fresh=self._fresh)
        return generalize.escaped(matcher)

    def _name_varies(self, name: str) -> bool:
        """Return whether a key or a row's name may be another next time, or must not be written down."""
        if self._matcher.hide(name) != name:
            return True
        if name in self._stable:
            return False
        return name in self._fresh or is_numbered_name(name) or generalize.looks_generated("", name, self._now)
