"""Changes a journey's steps during calibration, so that it can be repeated and each write has an effect to check.

Each change is proposed from what one run showed, and kept only if a further run confirms it.
"""

import dataclasses
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from calltape_oracles.inference import names, vocabulary
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord
from calltape_proxy.values import pointer
from calltape_replay.scenario import fresh_names, idle_writes, priming, storing
from calltape_replay.scenario.format import Scenario, Step
from calltape_replay.scenario.guesses import Guesses
from calltape_replay.scenario.plan import Plan
from calltape_replay.scenario.report import ScenarioResult
from calltape_replay.scenario.scenario_run import ScenarioRun
from calltape_replay.scenario.snapshots import views
from calltape_replay.scenario.snapshots.comparing import compare
from calltape_replay.scenario.snapshots.drafting import literal_strings

# The run is None if its service did not start.
Attempted = tuple[ScenarioResult, ScenarioRun | None]
Attempt = Callable[[Plan, Guesses], Awaitable[Attempted]]
_NOT_COLLISIONS = (401, 403, 404, 405, 429)
_SAFE_METHODS = ("PROPFIND", "REPORT", "SEARCH", "QUERY")  # reads by their standards, though they have a body


@dataclass(repr=False)
class Repairs:
    """Runs one journey. `plan` has the changes so far, and `remarks` tell of them.

    `on_trial` is called when the runs before can no longer be compared with those to come.
    """

    plan: Plan
    attempt: Attempt
    on_trial: Callable[[], None]
    guesses: Guesses = field(default_factory=lambda: Guesses(calibrating=True))
    remarks: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)  # by the id of an added step, the step that it copies
    _unrepairable: set[str] = field(default_factory=set)
    _tried_suffix: set[str] = field(default_factory=set)
    _tried_primer: set[str] = field(default_factory=set)
    _tried_links: set[str] = field(default_factory=set)

    @property
    def scenario(self) -> Scenario:
        """The scenario with the changes so far."""
        return self.plan.file.scenario

    async def run(self) -> Attempted:
        """Make one whole run, after as many trials as its writes need."""
        result, run = await self._run_steps(self.scenario.steps)
        while run and (step := self._colliding_step(run)):
            result, run = await self._give_fresh_names(step, result, run)
        while run and (step := self._write_of_stored_text(run)):
            result, run = await self._give_suffix(step, run)
        while run and (primers := self._next_primers(run)):
            result, run = await self._prime(primers, run)
        return result, run

    async def _run_steps(self, steps: list[Step]) -> Attempted:
        return await self.attempt(self._with_steps(steps), self.guesses)

    def _with_steps(self, steps: list[Step]) -> Plan:
        file = dataclasses.replace(self.plan.file, scenario=replace(self.scenario, steps=steps))
        return dataclasses.replace(self.plan, file=file)

    async def _after_failed_trials(self) -> Attempted:
        await self._run_steps(self.scenario.steps)  # this run undoes what a trial stored, so it is unlike later ones
        return await self._run_steps(self.scenario.steps)

    def _colliding_step(self, run: ScenarioRun) -> Step | None:
        """Return the first write that was refused, or had no effect, where the stored reply shows a success."""
        for step in self.scenario.steps:
            name = step.id or ""
            if run.observed is None or name not in run.observed.views or name in self._unrepairable:
                continue
            if name in writes_of(run) and self._has_collided(step, run.observed.shown(name)):
                return step
        return None

    def _has_collided(self, step: Step, view: Json) -> bool:
        snapshot = self.scenario.snapshot
        stored = snapshot.replies.get(step.id or "")
        if view["outcome"] not in ("ok", "error") or view.get("status") in _NOT_COLLISIONS:
            return False
        if stored is None:
            return view["outcome"] == "error" and not (step.outcome or step.error or step.status)
        if views.reports_failure(stored.view):
            return False
        if views.reports_failure(view):
            return True
        before, after = _text_of(stored.view), _text_of(view)
        if fresh_names.CONFLICT.search(after) and not fresh_names.CONFLICT.search(before):
            return True
        # Some services answer a second create with the old row, or with none.
        words = [text for text in literal_strings(step.arguments) if len(text) > 2 and any(map(str.isalpha, text))]
        was_echoed = any(text in before and text not in after for text in words)
        return not snapshot.runs and (was_echoed or (stored.status, view.get("status")) == (201, 200))

    async def _give_fresh_names(self, step: Step, result: ScenarioResult, run: ScenarioRun) -> Attempted:
        """Try fresh names for a step's create, and return the first run in which it works, or else one without them."""
        name = step.id or ""
        assert run.observed
        view = run.observed.shown(name)
        candidates = fresh_names.attempts(step.arguments, _text_of(view), is_conflict=view.get("status") == 409)
        self._unrepairable.add(name)
        for fresh in candidates:
            steps = [_freshened(each, fresh) for each in self.scenario.steps]
            new_result, new_run = await self._run_steps(steps)
            if new_run is None or new_run.observed is None or name not in new_run.observed.views:
                continue
            repaired = next(each for each in steps if each.id == name)
            view = new_run.observed.shown(name)
            if not (self._has_collided(repaired, view) or views.reports_failure(view)):
                self.plan = self._with_steps(steps)
                self.on_trial()
                listed = " and ".join(f"'{each.value}'" for each in fresh)
                self.remarks.append(
                    f"{step.call} collided with an earlier run, so each run now appends a suffix to {listed}."
                )
                return new_result, new_run
        if candidates and not run.halted:  # the attempts came between this run and the next
            self.on_trial()
            return await self._run_steps(self.scenario.steps)
        return result, run

    def _writes_after_recording(self, run: ScenarioRun, tried: Collection[str]) -> list[Step]:
        """Return the untried writes of a draft whose service may still hold what the recording wrote."""
        if self.scenario.snapshot.runs or self.plan.starts_afresh or run.halted or run.observed is None:
            return []
        writes = writes_of(run)
        return [step for step in self.scenario.steps if step.id in writes and step.id not in tried]

    def _write_of_stored_text(self, run: ScenarioRun) -> Step | None:
        """Return the first write that changed nothing, and that sends a text which was stored already."""
        for step in self._writes_after_recording(run, self._tried_suffix):
            if idle_writes.is_idle(step, run) and idle_writes.stored_phrases(step, run):
                return step
        return None

    async def _give_suffix(self, step: Step, run: ScenarioRun) -> Attempted:
        """Try a suffix on the texts that a write sends. Return the run in which it took effect, or one without any."""
        self._tried_suffix.add(step.id or "")
        self.on_trial()
        for phrase in idle_writes.stored_phrases(step, run):
            steps = [_freshened(each, [phrase]) for each in self.scenario.steps]
            result, trial = await self._run_steps(steps)
            if trial and _ends_alike(run, trial) and not idle_writes.is_idle(step, trial):
                self.plan = self._with_steps(steps)
                self.remarks.append(
                    f"{step.call} only stored what was there already, so each run now appends a suffix to "
                    f"'{phrase.value}'."
                )
                return result, trial
        return await self._after_failed_trials()

    def _next_primers(self, run: ScenarioRun) -> list[priming.Primer]:
        for step in self._writes_after_recording(run, self._tried_primer):
            self._tried_primer.add(step.id or "")
            if primers := priming.primers(step, self.scenario, run, writes_of(run)):
                return primers
        return []

    async def _prime(self, primers: list[priming.Primer], run: ScenarioRun) -> Attempted:
        """Try other values before a write. Return the run in which it put its own back, or one without a primer."""
        self.on_trial()
        for primer in primers:
            result, trial = await self._run_steps(primer.added_to(self.scenario.steps, on_trial=True))
            if trial and _ends_alike(run, trial) and primer.took_effect(trial):
                self.plan = self._with_steps(primer.added_to(self.scenario.steps))
                self.copies |= primer.copies
                keys = " and ".join(dict.fromkeys(setting.key for setting in primer.settings))
                self.remarks.append(
                    f"{primer.write.call} found its {keys} stored already, so the new step {primer.id} first sends "
                    "another value."
                )
                return result, trial
        return await self._after_failed_trials()

    def unproven_links(self, run: ScenarioRun) -> list[Step]:
        """Return the writes with a link that the service accepted, though nothing showed it to be the right one."""
        doubted = self.guesses.doubted_steps() & writes_of(run)
        return [step for step in self.scenario.steps if step.id in doubted and step.id not in self.copies]

    async def try_other_links(self, run: ScenarioRun, places: Collection[tuple[str, str]]) -> None:
        """Keep another candidate for an unproven link if a write takes effect with it, or the run is more as recorded.

        `places` are the step and the pointer of each place where every run so far differed from the recording.
        """
        ids = [step.id for step in self.scenario.steps]
        for step in self.unproven_links(run):
            name = step.id or ""
            later = [(shown_by, at) for shown_by, at in places if shown_by in ids[ids.index(name) :]]
            is_idle = idle_writes.is_idle(step, run)
            # A wrong removal could not be undone, so none is tried.
            if name in self._tried_links or not (later or is_idle) or _removes(step):
                continue
            self._tried_links.add(name)
            self.on_trial()
            for _ in self.guesses.rivals_in_turn(name):
                _, trial = await self._run_steps(self.scenario.steps)
                if not (trial and _ends_alike(run, trial)):
                    continue
                has_effect = is_idle and not idle_writes.is_idle(step, trial)
                if has_effect or self._count_misses(trial, later) < self._count_misses(run, later):
                    self.guesses.prove(name)
                    self.remarks.append(f"{step.call} accepted a wrong link, so it now sends the next candidate.")
                    return
            await self._run_steps(self.scenario.steps)  # this run undoes what a trial stored
            return

    def _count_misses(self, run: ScenarioRun, places: Collection[tuple[str, str]]) -> int:
        assert run.observed
        failures = [each for each in compare(self.scenario.snapshot, run.observed) if each.fails]
        return sum(
            any(each.name == name and pointer.covers(at, each.stored_path) for each in failures) for name, at in places
        )


def writes_of(run: ScenarioRun) -> set[str]:
    """Return the steps that may have changed something. Many services annotate nothing, so a read's name counts too."""
    return {step for step, call in run.results.items() if call.tool_class != "read" and not _is_named_as_read(call)}


def _is_named_as_read(call: CallRecord) -> bool:
    if call.returned.is_api:
        return call.name.partition(" ")[0] in _SAFE_METHODS
    return names.is_read_name(call.name)


def _removes(step: Step) -> bool:
    text = f"{step.call} {jsontext.dump_text(step.arguments)}"
    return names.mentions(text, vocabulary.DELETE_VERBS | vocabulary.CANCEL_VERBS)


def _ends_alike(before: ScenarioRun, trial: ScenarioRun) -> bool:
    """Return whether every step of a run ended as it had in an earlier one, and any new step succeeded."""
    if before.observed is None or trial.observed is None or trial.halted:
        return False
    old, new = before.observed, trial.observed
    failed = [{name for name in run.views if views.reports_failure(run.shown(name))} for run in (old, new)]
    return failed[0] == failed[1]


def _text_of(view: Json) -> str:
    return jsontext.dump_text([view.get(part) for part in ("data", "text", "error")])


def _freshened(step: Step, fresh: list[fresh_names.Name]) -> Step:
    keys = (*storing.SENT, "expect", "text", "error")
    return replace(step, **{key: fresh_names.freshened(getattr(step, key), fresh) for key in keys})
