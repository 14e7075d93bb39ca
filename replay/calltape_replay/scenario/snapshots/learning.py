"""Learns a snapshot from the runs of one journey. It starts from the last run, and loosens only what moved."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from calltape_oracles.inference import names
from calltape_oracles.inference.times import is_number
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json, canonical
from calltape_proxy.privacy.placeholder import OPENING
from calltape_proxy.values import pointer, walk
from calltape_proxy.values.pointer import MISSING, Path
from calltape_replay.scenario.snapshots import clock, rows, templates, views
from calltape_replay.scenario.snapshots.format import STATE, Reply, Snapshot, Variation, location_of
from calltape_replay.scenario.snapshots.loosening import Guesser, Loose, Loosener, Part
from calltape_replay.scenario.snapshots.naming import COUNT, ROWS, Origin, Use, Variables
from calltape_replay.scenario.snapshots.samples import MARK, Sample

Column = Sequence[Json]  # what each sample has at one place, or MISSING
_FIRST_RUN = "the recording had this, so the first run may differ from later ones"


@dataclass(frozen=True, repr=False)
class Journey:
    """What is known of the steps, apart from their replies."""

    calls: Mapping[str, str]  # by step id
    writes: Collection[str]  # the ids of the steps that are not reads
    sent: Collection[str] = ()  # the literal strings in the arguments
    creates: Collection[str] = ()  # the ids of the steps that appear to add a row
    limits: Mapping[str, int] = field(default_factory=dict)  # the most rows that a step asks for
    starts_afresh: bool = False  # the service is started or reset for each run
    alone: bool = True  # no other scenario used the service between the runs


@dataclass(repr=False)
class _Rule:
    """A variation whose templates still hold variables that have no names."""

    options: dict[str, Any] = field(default_factory=dict)
    templates: dict[str, list[Part]] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)


def learn(samples: Sequence[Sample], journey: Journey, guess: Callable[[Variables], Guesser] | None = None) -> Snapshot:
    """Return the snapshot that all the samples fit. A recording, if there is one, comes first."""
    variables = Variables(samples, journey.alone)
    loosener = Loosener(samples, variables, journey.sent, guess(variables) if guess else None, bool(journey.writes))
    writes = _Writes(samples, journey)
    learned = {}
    for name in samples[-1].views:
        learner = _Learner(name, loosener, journey, writes)
        column = [sample.views.get(name, MISSING) for sample in samples]
        if column[0] is not MISSING and column[0]["outcome"] != column[-1]["outcome"]:
            column[0] = MISSING
        learned[name] = learner.value(column, ()), learner.rules
    values = variables.named()
    replies, state = {}, {}
    for name, (view, rules) in learned.items():
        varies = _merged({path: _variation(rule, is_guess=guess is not None) for path, rule in rules.items()}, view)
        reply = Reply(**view, writes=name in journey.writes and "text" in view, varies=varies)
        if name in journey.calls:
            replies[name] = reply
        else:
            state[name.removeprefix(STATE)] = reply
    window = samples[-1].window
    return Snapshot(
        runs=sum(not sample.recorded for sample in samples),
        taken=clock.iso(window.started),
        seconds=round(window.ended - window.started + 0.05, 1),
        zone=clock.local_zone(window.started),
        values=values,
        replies=replies,
        state=state,
    )


@dataclass(repr=False)
class _Writes:
    """What each run's writes returned, which shows whose a new row is."""

    samples: Sequence[Sample]
    journey: Journey

    @cached_property
    def words(self) -> dict[int, set[str]]:
        """The words in each sample's replies to writes, by the sample's identity."""
        return {
            id(sample): rows.words_of([sample.views.get(name) for name in self.journey.writes])
            for sample in self.samples
        }

    def precede(self, name: str) -> bool:
        """Return whether a step is a write, or comes after one."""
        for step in self.journey.calls:
            if step in self.journey.writes:
                return True
            if step == name:
                return False
        return False


class _Learner:
    """Learns the rules of one reply."""

    def __init__(self, name: str, loosener: Loosener, journey: Journey, writes: _Writes) -> None:
        self.rules: dict[Path, _Rule] = {}
        self._name = name
        self._loosener = loosener
        self._samples = loosener.samples
        self._journey = journey
        self._writes = writes

    def value(self, column: Column, path: Path) -> Json:
        """Return the sample to store for one place, and add the rules for it and for all inside it."""
        column = self._in_one_form(column)
        live = self._live(column)
        latest = live[-1]
        if len({_kind(item) for item in live}) > 1:
            self._add(path, "its type differed between runs", any=True)
            return self._stored(latest)
        if self._recorded(column) is not MISSING and _kind(column[0]) != _kind(latest):
            self._allow_recorded(column[0], path)
            column = [MISSING, *column[1:]]
        if isinstance(latest, dict):
            return self._object(column, path)
        if isinstance(latest, list):
            return self._list(column, path)
        if latest is None or isinstance(latest, bool):
            self._flag(column, path)
        else:
            self._text(column, path)
        return self._stored(latest)

    def _live(self, column: Column) -> list[Json]:
        pairs = [(item, sample) for item, sample in zip(column, self._samples, strict=True) if item is not MISSING]
        return [item for item, sample in pairs if not sample.recorded] or [item for item, _ in pairs]

    def _recorded(self, column: Column) -> Json:
        return column[0] if self._samples[0].recorded and len(column) > 1 else MISSING

    def _stored(self, value: Json) -> Json:
        return walk.map_strings(value, self._samples[-1].unmarked, keys=True)

    def _add(self, path: Path, why: str, **options: Any) -> _Rule:
        rule = self.rules.setdefault(path, _Rule())
        rule.options |= options
        if why:
            rule.reasons.append(why)
        return rule

    def _allow_recorded(self, recorded: Json, path: Path) -> None:
        """Accept what the recording had, where the journey's own writes can explain why no later run had it."""
        is_private = OPENING in jsontext.dump_text(recorded) and not isinstance(recorded, dict | list)
        if self._journey.writes and not self._journey.starts_afresh and not is_private:
            value = walk.map_strings(recorded, self._samples[0].unmarked, keys=True)
            self._add(path, _FIRST_RUN, also=[value], first_run=True)

    def _in_one_form(self, column: Column) -> Column:
        present = [item for item in column if item is not MISSING]
        for wrapper in views.COERCIBLE:
            if any(views.wrapper_of(item) == wrapper for item in present):
                return [views.in_form_of({wrapper: []}, item) for item in column]
        live = self._live(column)
        if all(isinstance(item, dict) for item in live) and _has_varying_keys(live):
            return [views.as_entries(item) if isinstance(item, dict) else item for item in column]
        return column

    def _flag(self, column: Column, path: Path) -> None:
        live = self._live(column)
        if len(set(live)) > 1:
            self._add(path, "it differed between runs", also=[not live[-1]])
        elif self._recorded(column) not in (MISSING, live[-1]):
            self._allow_recorded(column[0], path)

    def _text(self, column: Column, path: Path) -> None:
        texts = [None if item is MISSING else jsontext.as_text(item) for item in column]
        if self._recorded(column) is not MISSING and self._is_as_recorded(column[0], column[-1]):
            texts[0] = texts[-1]
        last = max(index for index, text in enumerate(texts) if text is not None)
        texts[-1] = texts[last]
        if path == ("status",) and len(set(self._live(column))) > 1:
            self._add(path, "it differed between runs", also=sorted(set(self._live(column))))
            return
        origin = self._origin(path, texts[last] or "", is_number(column[last]))
        parts = self._loosener.parts(texts, origin)
        if parts is None:
            self._allow_recorded(column[0], path)
            parts = self._loosener.parts([None, *texts[1:]], origin) or []
        if any(not isinstance(part, str) for part in parts):
            self._add(path, "").templates["like"] = parts

    def _is_as_recorded(self, recorded: Json, latest: Json) -> bool:
        if isinstance(recorded, str) and isinstance(latest, str):
            return self._samples[0].unmarked(recorded) == self._samples[0].unmarked(latest)
        return bool(recorded == latest)

    def _origin(self, path: Path, text: str, is_plain_number: bool) -> Origin:
        keys = [step for step in path if isinstance(step, str) and step not in views.WRAPPERS]
        call = self._journey.calls.get(self._name, "")
        origin = Origin(self._name, keys[-1] if len(keys) > 1 else "", COUNT, self._nouns(path))
        if origin.is_id:
            creates = (
                bool(self._loosener.variables)
                and self._name in self._journey.creates
                and names.is_own_id_key(origin.key)
            )
            return replace(origin, family=f"{call} {keys}", creates=creates and not self._has_id_above(path))
        if is_plain_number or text.isdecimal():
            return replace(origin, is_new_count=self._is_new_count(path))
        return replace(origin, family=rows.rough_shape(text))

    def _is_new_count(self, path: Path) -> bool:
        if path[0] != "changes" or path[2:] != ("after",):
            return False
        place = pointer.at(self._samples[-1].views[self._name], (*path[:2], "at"))
        return names.is_counter_key(str(place).rpartition("/")[2])

    def _nouns(self, path: Path) -> frozenset[str]:
        keys = [step for step in path[1:] if isinstance(step, str)]
        return names.call_nouns(self._journey.calls.get(self._name, "")).union(*map(names.nouns, keys))

    def _has_id_above(self, path: Path) -> bool:
        """Return whether an id is that of a row inside another, such as the order that a new payment belongs to."""
        parents = (pointer.at(self._samples[-1].views[self._name], path[:depth]) for depth in range(len(path) - 1))
        return any(isinstance(parent, dict) and path[-1] in parent for parent in parents)

    def _object(self, column: Column, path: Path) -> Json:
        live = self._live(column)
        fields = {}
        for key in dict.fromkeys(key for item in reversed(live) for key in item):
            inner = [MISSING if item is MISSING else item.get(key, MISSING) for item in column]
            fields[key] = self.value(inner, (*path, key))
            if not all(key in item for item in live):
                self._add((*path, key), "some runs did not have it", optional=True)
        return fields

    def _list(self, column: Column, path: Path) -> Json:
        present = [index for index, item in enumerate(column) if item is not MISSING]
        runs = [index for index in present if not self._samples[index].recorded]
        if len(runs) < 2:
            runs = present
        lists = [column[index] for index in runs]
        layout = None
        if self._loosener.variables is None and len(set(map(len, lists))) > 1:
            self._add(path, "its length differed", any=True)
            return self._stored(lists[-1])
        if len(lists) > 1 and self._loosener.variables:
            samples = [self._samples[index] for index in runs]
            recorded = None if runs == present else column[0]
            layout = rows.layout(lists, samples, lambda new: self._is_own(new, samples), recorded)
        if layout is None:
            return self._by_position(column, len(lists[-1]), path)
        return self._by_layout(layout, column, runs, path)

    def _by_position(self, column: Column, length: int, path: Path) -> Json:
        recorded = self._recorded(column)
        if recorded is not MISSING and len(recorded) != length:
            self._allow_recorded(recorded, path)
            column = [MISSING, *column[1:]]
        elif recorded is not MISSING and _is_permutation(recorded, self._live(column)[-1]):
            self._add(path, "the recording had another order", order="any")
            column = [MISSING, *column[1:]]
        return [
            self.value([MISSING if items is MISSING else items[index] for items in column], (*path, index))
            for index in range(length)
        ]

    def _by_layout(self, layout: rows.Layout, column: Column, runs: list[int], path: Path) -> Json:
        latest = column[runs[-1]]
        stored: list[Json] = []
        left_over: list[int] = []
        modelled: set[rows.Kind] = set()
        for position, row in enumerate(layout.rows):
            if row.earlier is None:
                stored.append(self.value(_row_column(row, column, runs), (*path, position)))
                if row.optional:
                    self._add((*path, position), "later runs had lost rows like it", optional=True)
                continue
            left_over.append(position)
            if row.earlier in modelled:
                stored.append(self._stored(latest[position]))
            else:
                modelled.add(row.earlier)
                stored.append(self._model(row.earlier, column, runs, latest[position], (*path, position)))
        lengths = [None if items is MISSING else str(len(items)) for items in column]
        if layout.is_reordered:
            self._add(path, "its order differed between runs", order="any")
        for kind in layout.vanished:
            run = max(run for run, indexes in enumerate(kind.indexes) if indexes)
            left_over.append(len(stored))
            sample = column[runs[run]][kind.indexes[run][0]]
            stored.append(self._model(kind, column, runs, sample, (*path, len(stored))))
        if left_over:
            keys = [canonical(self._stored(row)) for row in latest]
            why = f"it had {', '.join(filter(None, lengths))} rows"
            rule = self._add(path, why, left_over=left_over, distinct=len(set(keys)) == len(keys))
            if self._journey.limits.get(self._name, -1) >= len(latest):
                rule.options["page"] = self._journey.limits[self._name]
            if not layout.vanished and self._loosener.variables:
                origin = Origin(self._name, ROWS, COUNT, self._nouns(path))
                rule.templates["length"] = [self._loosener.variables.use(lengths, "integer", origin, "")]
        return stored

    def _model(self, kind: rows.Kind, column: Column, runs: list[int], sample: Json, path: Path) -> Json:
        """Return a left-over row, with rules that every row of its kind fits."""
        instances = {}
        has_enough = len(runs) > 2
        for run, indexes in zip(runs, kind.indexes, strict=True):
            for index in indexes:
                if has_enough and run == runs[-1] and index in kind.own:  # its times are not those of an earlier run
                    continue
                row = walk.map_strings(column[run][index], self._samples[run].unmarked, keys=True)
                instances[canonical(row)] = row
        model = self._stored(sample)
        others = [row for key, row in instances.items() if key != canonical(model)]
        latest = self._samples[-1]
        samples = [Sample({}, latest.window, {}) for _ in range(len(others) + 1)]
        learner = _Learner(self._name, Loosener(samples, None, self._journey.sent), self._journey, self._writes)
        stored = learner.value([*others, model], path)
        self.rules |= learner.rules
        self._add(path, "earlier runs left rows like it", repeats="anywhere" if kind.anywhere else "here")
        return stored

    def _is_own(self, new_rows: list[Json], samples: list[Sample]) -> bool:
        """Return whether the row that each run gained was made by that run, and not by the one before it."""
        if all(MARK.search(jsontext.dump_text(row)) for row in new_rows):
            return True
        if not self._writes.precede(self._name) and not self._name.startswith(STATE):
            return False
        is_current, is_previous = [], []
        for row, earlier, later in zip(new_rows, samples, samples[1:], strict=False):
            words, before, now = rows.words_of(row), self._writes.words[id(earlier)], self._writes.words[id(later)]
            is_current.append(bool(words & (now - before)))
            is_previous.append(bool(words & (before - now)) or _mentions_given(row, earlier, later))
        return all(is_current) or not all(is_previous)


def _mentions_given(row: Json, earlier: Sample, later: Sample) -> bool:
    text = jsontext.dump_text(row)
    return any(value in text for name, value in earlier.given.items() if value and value != later.given.get(name))


def _row_column(row: rows.Row, column: Column, runs: list[int]) -> Column:
    items: list[Json] = [MISSING] * len(column)
    for run, index in zip(runs, row.indexes, strict=True):
        if index is not None:
            items[run] = column[run][index]
    return items


def _kind(value: Json) -> object:
    if is_number(value):
        return float
    return views.wrapper_of(value) or type(value)


def _has_varying_keys(objects: list[dict[str, Json]]) -> bool:
    """Return whether an object is a table whose keys are ids or names that runs make up."""
    if any(MARK.search(key) for key in objects[-1]):
        return True
    everywhere = set(objects[0]).intersection(*objects[1:])
    passing = {key for fields in objects for key in fields} - everywhere
    return bool(passing) and all(any(map(str.isdigit, key)) or len(key) > 15 for key in passing)


def _is_permutation(one: list[Json], other: list[Json]) -> bool:
    for key in (canonical, rows.rough_shape):
        before, after = list(map(key, one)), list(map(key, other))
        if before == after:
            return False
        if sorted(before) == sorted(after):
            return True
    return False


def _variation(rule: _Rule, *, is_guess: bool) -> Variation:
    reasons = list(rule.reasons)
    options = dict(rule.options)
    for key, parts in rule.templates.items():
        options[key] = _spelled(parts)
        for part in parts:
            if isinstance(part, Loose):
                reasons.append(part.why)
            elif isinstance(part, Use) and not part.variable.needs_name:  # a named value has its own reason
                reasons.append(part.variable.why)
    only_given = all(
        isinstance(part, str) or (isinstance(part, Use) and part.variable.given)
        for parts in rule.templates.values()
        for part in parts
    )
    return Variation(**options, guess=is_guess and not only_given, why="; ".join(dict.fromkeys(filter(None, reasons))))


def _spelled(parts: list[Part]) -> str:
    template = text = ""
    for part in parts:
        if isinstance(part, str):
            text += part
            continue
        template += templates.literal(text) + (part.spelled() if isinstance(part, Use) else f"{{{{{part.hole}}}}}")
        text = ""
    return template + templates.literal(text)


def _merged(rules: dict[Path, Variation], view: Json) -> dict[str, Variation]:
    """Return the rules by pointer. One that every row of a list has is written once, with `*`."""
    groups: dict[tuple[Path, Path, bytes], list[Path]] = {}
    for path, variation in rules.items():
        depth = next((depth for depth, step in enumerate(path) if isinstance(step, int)), None)
        if depth is not None:
            key = path[:depth], path[depth + 1 :], jsontext.dump(_without_reason(variation))
            groups.setdefault(key, []).append(path)
    starred: dict[Path, Path] = {}
    for (above, below, _), paths in groups.items():
        if len(paths) > 1 and len(paths) == len(pointer.at(view, above)):
            starred |= dict.fromkeys(paths, (*above, pointer.WILDCARD, *below))
    return {location_of(starred.get(path, path)): variation for path, variation in rules.items()}


def _without_reason(variation: Variation) -> dict[str, Json]:
    return {name: getattr(variation, name) for name in variation.__struct_fields__ if name != "why"}
