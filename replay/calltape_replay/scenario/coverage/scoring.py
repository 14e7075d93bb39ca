"""Scores one scenario: how many mutants of its snapshot a run would fail on, and why the others would pass."""

import random
import textwrap
from itertools import zip_longest

from msgspec import Struct

from calltape_proxy.runtime.formatting import counted
from calltape_proxy.values import pointer
from calltape_proxy.values.pointer import Path
from calltape_replay.scenario.coverage.mutants import Change, Mutant, mutants_of
from calltape_replay.scenario.coverage.offline import OfflineJudge
from calltape_replay.scenario.format import Scenario
from calltape_replay.scenario.loading import STEP_MATCHERS
from calltape_replay.scenario.snapshots.comparing import Difference
from calltape_replay.scenario.snapshots.format import STATE, UNDONE, Reply, Snapshot, Variation, pointer_of

BUDGET = 1_000_000  # comparisons of one value, for one scenario
_UPDATE_BUDGET = 100_000
_MIN_SAMPLE = 12  # mutants of one reply, whatever its size
_MAX_TEMPLATE = 120
_CALIBRATE = "Run `calltape run --update` on a good build."
_ENVELOPE = ("outcome", "status", "headers")


class Survivor(Struct, kw_only=True):
    """A mutant that a run would pass. `noted` says that it would print a note, and so fail under `--strict`."""

    scenario: str
    step: str  # a step's id, or `state:` and a source's name
    path: str
    change: Change
    detail: str
    reason: str
    noted: bool


class Score(Struct, kw_only=True):
    """One scenario's mutants. `total` were judged, of `possible`. `unmeasured` says why there are none, and the fix."""

    name: str
    total: int = 0
    caught: int = 0
    possible: int = 0
    unmeasured: str | None = None
    unmeasured_steps: list[str] = []  # steps and state sources of which nothing is stored
    checks_nothing: list[str] = []  # those that would pass whatever their content
    notes: list[str] = []


def score(scenario: Scenario, budget: int | None = BUDGET) -> tuple[Score, list[Survivor]]:
    """Judge a scenario's mutants: all of them, or as many as can be within a `budget` of comparisons."""
    result = Score(name=scenario.name or "", unmeasured=_why_not_measurable(scenario))
    if result.unmeasured:
        return result, []
    judge = OfflineJudge(scenario)
    if judge.problem:
        result.unmeasured = f"{judge.problem} Correct that, or run `calltape run --update` on a good build."
        return result, []

    names = [step.id or "" for step in scenario.steps] + [STATE + name for name in scenario.state]
    entries = scenario.snapshot.entries
    names += [STATE + name + UNDONE for name in scenario.state if STATE + name + UNDONE in entries]
    result.unmeasured_steps = [name for name in names if name not in entries]
    result.checks_nothing = [
        step.id or ""
        for step in scenario.steps
        if step.id not in entries and not step.app and all(getattr(step, key) is None for key in STEP_MATCHERS)
    ]
    survivors = []
    remaining = {name: list(mutants_of(judge.views[name])) for name in names if name in entries}
    found: dict[str, list[Survivor]] = {}
    # The cheapest go first, and leave what they do not need of their share to the others.
    for name in sorted(remaining, key=lambda name: len(remaining[name]) * judge.cost(name)):
        mutants = remaining[name]
        result.possible += len(mutants)
        if budget is not None:
            share = budget // (len(remaining) - len(found))
            mutants = _sample(mutants, max(_MIN_SAMPLE, share // judge.cost(name)), entries[name])
            budget -= len(mutants) * judge.cost(name)
        found[name] = _survivors(scenario, name, mutants, judge)
        result.total += len(mutants)
        in_content = sum(mutant.path[0] not in _ENVELOPE for mutant in mutants)
        if in_content and in_content == sum(pointer.split(each.path)[0] not in _ENVELOPE for each in found[name]):
            result.checks_nothing.append(name)
    for name in remaining:
        survivors += found[name]
    result.caught = result.total - len(survivors)
    result.notes = _notes(scenario, result, judge)
    if not result.total:
        result.unmeasured = f"Its snapshot has none of its steps. {_CALIBRATE}"
    return result, survivors


def summary(scenario: Scenario) -> list[str]:
    """Return the sentences in which `--update` gives a calibrated scenario's score."""
    result, _ = score(scenario, _UPDATE_BUDGET)
    if result.unmeasured:
        return [f"Its strength was not measured. {result.unmeasured}"]
    line = f"It catches {result.caught} of {counted(result.total, 'mutated reply', 'mutated replies')}"
    if result.total < result.possible:
        line += f", sampled from {result.possible}"
    line += "." if result.caught == result.total else "; `calltape coverage` lists the rest."
    return [line, *map(checks_nothing, result.checks_nothing)]


def checks_nothing(name: str) -> str:
    """Return the warning about a step or a state source whose content is not checked."""
    return f"Warning: {name} checks nothing in the content of its reply. Give it an `expect`, or narrow its `varies`."


def _why_not_measurable(scenario: Scenario) -> str | None:
    if scenario.version == 1:
        return "It is version 1, which has no snapshot. Run `calltape upgrade`, and then `calltape run --update`."
    if not scenario.steps:
        return "It has no steps, so no reply is stored. Give it steps, and run `calltape run --update`."
    if not scenario.snapshot.entries:
        return f"It has no snapshot. {_CALIBRATE}"
    if scenario.doubt:
        return "It has a `doubt`, so no run of it passes. Settle that, and remove the key."
    if scenario.expect_fail:
        return "It has `expect_fail`, under which a wrong reply can count as a pass. Remove that once it is fixed."
    return None


def _survivors(scenario: Scenario, name: str, mutants: list[Mutant], judge: OfflineJudge) -> list[Survivor]:
    view = judge.views[name]
    survivors = []
    for mutant in mutants:
        notes = judge.notes_if_passed(name, mutant.applied_to(view))
        if notes is not None:
            survivors.append(
                Survivor(
                    scenario=scenario.name or "",
                    step=name,
                    path=pointer.join(mutant.path),
                    change=mutant.change,
                    detail=mutant.describe(view),
                    reason=_reason(scenario.snapshot, name, mutant, notes),
                    noted=bool(notes),
                )
            )
    return survivors


def _sample(mutants: list[Mutant], count: int, reply: Reply) -> list[Mutant]:
    """Return the same `count` mutants each time, spread over the kinds of change and of place, loosened or not."""
    if len(mutants) <= count:
        return mutants
    loosened = {pointer_of(location) for location in reply.varies}
    groups: dict[tuple[object, ...], list[int]] = {}
    indexes = list(range(len(mutants)))
    random.Random(0).shuffle(indexes)
    for index in indexes:
        mutant = mutants[index]
        column = [pointer.WILDCARD if isinstance(step, int) else step for step in mutant.path]
        is_loosened = pointer.join(mutant.path) in loosened or pointer.join(column) in loosened
        groups.setdefault((is_loosened, mutant.change, *column), []).append(index)
    loosened_first = [groups[key][:count] for key in sorted(groups, key=lambda key: not key[0])]
    in_turn = [index for turn in zip_longest(*loosened_first[:count]) for index in turn if index is not None]
    return [mutants[index] for index in sorted(in_turn[:count])]


def _reason(snapshot: Snapshot, name: str, mutant: Mutant, notes: list[Difference]) -> str:
    """Return why a mutant passes: the rules that reach its place, with the reasons that they give."""
    if any(note.kind == "reworded" for note in notes):
        return "it counts as a rewording of a message"
    rules = [
        (location, rule)
        for location, rule in snapshot.entries[name].varies.items()
        if pointer.covers(pointer_of(location), mutant.path) and _bears_on(location, rule, mutant.path)
    ]
    if not rules and mutant.change != "change":  # rows may be alike by the rules inside them
        inside = snapshot.entries[name].varies.items()
        rules = [(at, rule) for at, rule in inside if pointer.is_below(pointer_of(at), pointer.join(mutant.path))][:1]
    reasons = [_explained(snapshot, location, rule) for location, rule in reversed(rules)]
    reasons += [note.reason for note in notes if note.reason]
    return "; ".join(dict.fromkeys(reasons)) or "the comparison takes it for the stored reply, or only notes it"


def _bears_on(location: str, rule: Variation, path: Path) -> bool:
    """A rule of a list says nothing of the values in a row, unless an earlier run left that row."""
    depth = len(pointer.split(pointer_of(location)))
    if rule.any or rule.also or rule.repeats or rule.optional or len(path) <= depth + 1:
        return True
    return rule.grows or rule.order is not None or path[depth] in rule.left_over


def _explained(snapshot: Snapshot, location: str, rule: Variation) -> str:
    named = (value.why for name, value in snapshot.values.items() if f"{{{{{name}" in str(rule.like))
    why = rule.why or next(filter(None, named), "the rule gives no reason")
    if rule.guess:
        why += " (a guess)"
    form = "may vary"
    if rule.any:
        form = "may be anything"
    elif rule.like is not None:
        form = f"is like {textwrap.shorten(str(rule.like), _MAX_TEMPLATE)}"
    return f"{location} {form}: {why}"


def _notes(scenario: Scenario, result: Score, judge: OfflineJudge) -> list[str]:
    notes = [checks_nothing(name) for name in result.checks_nothing]
    if result.unmeasured_steps:
        notes.append(f"Nothing is stored of {', '.join(result.unmeasured_steps)}, so that is unmeasured. {_CALIBRATE}")
    if result.total < result.possible:
        notes.append(f"It is large, so {result.total} of its {result.possible} mutants were sampled. --all judges all.")
    if not scenario.snapshot.runs:
        notes.append(f"It is a draft, so a good build may fail it too. {_CALIBRATE}")
    unjudged = judge.unjudged_expectations()
    unjudged += [f"`{key}`" for key in ("checks", "changes") if getattr(scenario, key)]
    if unjudged and result.caught < result.total:
        notes.append(f"These need a live run, and may catch some of the survivors: {', '.join(unjudged)}.")
    return notes
