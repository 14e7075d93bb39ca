"""Makes a write show its effect where the recording already left its values in the service.

A primer is the same write with other values, made just before it. The recorded write then has to put its own back.
The state shows that it did, or else one of the journey's reads does, made once more between the two.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from calltape_oracles.inference import names
from calltape_oracles.inference.times import is_number
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.values import pointer, walk
from calltape_replay.scenario import fresh_names, references
from calltape_replay.scenario.format import Scenario, Step
from calltape_replay.scenario.scenario_run import ScenarioRun
from calltape_replay.scenario.snapshots import views

_NUMBER = r"-?\d{1,9}(?:\.\d+)?"
_WORDS = r"[^\W\d_](?:[\w -]{0,78}[^\W\d_])?"
# In SQL or GraphQL.
_ASSIGNMENT = re.compile(rf"""(\w+)"?\s*[=:]\s*(?:({_NUMBER}|(?i:true|false))(?![\w.])|(['"])({_WORDS})\3)""")
_CONDITION = re.compile(r"\bwhere\b", re.IGNORECASE)
_FLAGS = {"true": "false", "false": "true"}
_ACCOUNTS = frozenset(("user", "account", "me", "member", "admin", "token", "role", "permission"))


@dataclass(frozen=True, repr=False)
class Setting:
    """A value that a write sends, as text, and another to send first. `span` is its place within a longer string."""

    path: pointer.Path
    key: str
    value: str
    span: tuple[int, int] | None = None
    other: str = ""


@dataclass(frozen=True, repr=False)
class Primer:
    """Other values for one write. `read` shows them, where there is no state source."""

    write: Step
    settings: Sequence[Setting]
    read: Step | None = None

    @property
    def id(self) -> str:
        """The id of the step that sends the other values."""
        return f"prime_{self.write.id}"

    @property
    def copies(self) -> dict[str, str]:
        """The id of each step that it adds, and of the step that this is a copy of."""
        copies = {self.id: self.write.id or ""}
        if self.read:
            copies[self._read_id] = self.read.id or ""
        return copies

    @property
    def _read_id(self) -> str:
        return f"primed_{self.write.id}"

    def added_to(self, steps: Sequence[Step], *, on_trial: bool = False) -> list[Step]:
        """Return the journey with this primer in it. On trial, a refusal does not cut the journey short."""
        arguments = self.write.arguments
        for setting in sorted(self.settings, key=lambda setting: setting.span or (0, 0), reverse=True):
            arguments = _with_other(arguments, setting)
        added = [replace(self.write, id=self.id, arguments=arguments)]
        if self.read:
            added.append(replace(self.read, id=self._read_id))
        if on_trial:
            added = [replace(step, outcome=["ok", "error"]) for step in added]
        index = steps.index(self.write)
        return [*steps[:index], *added, *steps[index:]]

    def took_effect(self, trial: ScenarioRun) -> bool:
        """Return whether a trial showed the recorded write replace one of the other values with its own."""
        if trial.observed is None or not self.copies.keys() <= trial.observed.views.keys():
            return False
        if self.read:
            before, after = (trial.observed.views[name] for name in (self._read_id, self.read.id or ""))
            moves = [(leaf, pointer.at(after, path)) for path, leaf in walk.leaves(before)]
        else:
            changes = [change for each in trial.timelines.values() for change in each.changes_during(self.write.id)]
            moves = [(change.before, change.after) for change in changes if not change.has_rows]
        return any(_is(old, each.other) and _is(new, each.value) for old, new in moves for each in self.settings)


def primers(step: Step, scenario: Scenario, run: ScenarioRun, writes: Collection[str]) -> list[Primer]:
    """Return the primers to try in turn for a draft's write, if it sets values that were there before it."""
    stored = scenario.snapshot.replies.get(step.id or "")
    if stored is None or views.reports_failure(stored.view) or _has_expectations(step) or scenario.checks:
        return []
    if not references.steps_named(step.arguments).isdisjoint(writes):  # its row is new in each run
        return []
    sent = list(_settings(step, step.arguments, ()))
    if run.timelines:
        before, after = _state_around(step, run)
        return [Primer(step, each) for each in _trials(step, sent, before, after)]
    if stored.status == 201 or _adds_or_alternates(step, scenario):
        return []
    assert run.observed
    for read in _later_reads(step, scenario, writes):
        recorded, live = scenario.snapshot.replies[read.id or ""].view, run.observed.views[read.id or ""]
        if trials := _trials(step, sent, recorded, live):
            return [Primer(step, each, read) for each in trials]
    return []


def _has_expectations(step: Step) -> bool:
    return step != Step(step.call, step.id, step.service, step.arguments, step.account, step.http, step.headers)


def _state_around(step: Step, run: ScenarioRun) -> tuple[Json, Json]:
    """Return the rows that a step changed, before and after it. If it changed none, that is the whole state."""
    changed: list[list[Json]] = []
    whole: list[list[Json]] = []
    for timeline in run.timelines.values():
        readings = timeline.span(step.id)
        whole.append([reading.value for reading in readings])
        for change in timeline.changes_during(step.id):
            if change.has_rows or change.before is pointer.MISSING or change.after is pointer.MISSING:
                return None, None
            changed.append([reading.at(change.at.rpartition("/")[0]) for reading in readings])
    before, after = zip(*(changed or whole), strict=True)
    return list(before), list(after)


def _adds_or_alternates(step: Step, scenario: Scenario) -> bool:
    """Return whether a write makes a row, or the journey sends that row other values by itself."""
    if "insert " in jsontext.dump_text(step.arguments).lower():
        return True
    if " /" not in step.call and names.is_create_name(step.call):
        return True
    for other in scenario.steps:
        if step.id in references.steps_named(other.arguments):
            return True
        is_same_row = other.call == step.call and _selectors(other) == _selectors(step)
        if other is not step and is_same_row and other.arguments.keys() & step.arguments.keys() - {"sql", "query"}:
            return True
    return False


def _selectors(step: Step) -> dict[str, Json]:
    return {key: value for key, value in step.arguments.items() if _selects(step, key) or fresh_names.is_naming(key)}


def _selects(step: Step, key: str) -> bool:
    return names.may_be_id_key(key) or "{" + key.strip("{}") + "}" in step.call


def _later_reads(step: Step, scenario: Scenario, writes: Collection[str]) -> Iterator[Step]:
    """Yield the reads after a write that could be made before it too."""
    index = scenario.steps.index(step)
    earlier = {each.id for each in scenario.steps[:index]}
    for read in scenario.steps[index + 1 :]:
        if read.id in writes or read.id not in scenario.snapshot.replies or _has_expectations(read):
            continue
        if references.steps_named([read.arguments, read.headers]) <= earlier:
            yield read


def _settings(step: Step, value: Json, path: pointer.Path) -> Iterator[Setting]:
    """Yield each number, flag and word that a step spells out, apart from those that say which row is meant."""
    kind, key = references.kind(value), pointer.last_key(path)
    if kind == "$join":
        for index, part in enumerate(value[kind]):
            if isinstance(part, str):
                yield from _assignments(part, (*path, kind, index))
                if _CONDITION.search(part):
                    return
    elif isinstance(value, dict) and not kind:
        for field, item in value.items():
            yield from _settings(step, item, (*path, field))
    elif isinstance(value, str | int | float) and not _selects(step, key):
        if re.fullmatch(f"{_NUMBER}|{_WORDS}", jsontext.as_text(value)):
            yield Setting(path, key, jsontext.as_text(value))
        elif isinstance(value, str):
            yield from _assignments(value, path)


def _assignments(text: str, path: pointer.Path) -> Iterator[Setting]:
    for found in _ASSIGNMENT.finditer(_CONDITION.split(text)[0]):
        group = 2 if found[2] else 4
        if not names.may_be_id_key(found[1]):
            yield Setting(path, found[1], found[2].lower() if found[2] else found[4], found.span(group))


def _trials(step: Step, sent: list[Setting], before: Json, after: Json) -> list[list[Setting]]:
    """Return up to two sets of the values that are held as often after the write as before, each with another."""
    is_about_account = not _ACCOUNTS.isdisjoint(names.nouns(f"{step.call} {' '.join(step.arguments)}"))
    is_sole = sum(not fresh_names.is_naming(setting.key) for setting in sent) == 1
    changed = []
    for setting in sent:
        old, new = _held(before, setting.key), _held(after, setting.key)
        count = sum(_is(leaf, setting.value) for leaf in old)
        if not count or count != sum(_is(leaf, setting.value) for leaf in new):
            continue
        # To switch something on, or to another status, may not be undone, unless the recording came from there.
        is_choice = setting.value in _FLAGS or names.is_enum(setting.key, setting.value)
        if is_choice and (is_about_account or not (is_sole or setting.value == "true")):
            continue
        if other := _other(setting, old):
            changed.append(Setting(setting.path, setting.key, setting.value, setting.span, other))
    changed.sort(key=lambda setting: (fresh_names.is_naming(setting.key), setting.other == f"{setting.value}x"))
    plain = [setting for setting in changed if not fresh_names.is_naming(setting.key)]
    if len(plain) > 1:
        return [plain, plain[:1]]
    return [changed[:1]] if changed and (plain or len(sent) == 1) else []


def _held(value: Json, key: str) -> list[Json]:
    """Return the leaves under a key. An argument that is only called `value` may be stored under any."""
    wanted = names.words(key)
    return [leaf for path, leaf in walk.leaves(value) if wanted in (names.words(pointer.last_key(path)), ("value",))]


def _other(setting: Setting, held: list[Json]) -> str | None:
    """Return another value. A number or a word is one that no row has, in case it is what selects the row."""
    if setting.value in _FLAGS:
        return _FLAGS[setting.value]
    if names.is_enum(setting.key, setting.value) and not setting.value.isdecimal():
        words = (leaf for leaf in held if isinstance(leaf, str) and re.fullmatch(_WORDS, leaf))
        return next((word for word in words if word != setting.value), None)
    others = [f"{setting.value}x"]
    if re.fullmatch(_NUMBER, setting.value):
        places = len(setting.value.partition(".")[2])
        numbers = [float(setting.value) + shift for shift in (-1, 1, -2, 2, 3, 4, 5)]
        others = [f"{number:.{places}f}" for number in numbers if number > 0]
    return next((other for other in others if not any(_is(leaf, other) for leaf in held)), None)


def _is(stored: Json, sent: str) -> bool:
    """A database may keep a flag as 1 or 0, and a number as text or with other decimals."""
    if sent in _FLAGS and isinstance(stored, int):
        return bool(stored == (sent == "true"))
    is_numeric = is_number(stored) or (isinstance(stored, str) and re.fullmatch(_NUMBER, stored))
    if is_numeric and re.fullmatch(_NUMBER, sent):
        return float(stored) == float(sent)
    return bool(stored == sent)


def _with_other(arguments: Json, setting: Setting) -> Json:
    old = pointer.at(arguments, setting.path)
    if setting.span:
        new = old[: setting.span[0]] + setting.other + old[setting.span[1] :]
    else:
        new = setting.other if isinstance(old, str) else jsontext.parse(setting.other)
    return references.with_value(arguments, setting.path, new)
