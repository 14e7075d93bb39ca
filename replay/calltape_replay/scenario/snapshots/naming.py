"""The table of values that differ between runs. Two places share a name only if they agreed in every run."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise

from calltape_oracles.inference import names
from calltape_replay.scenario.snapshots.format import Value
from calltape_replay.scenario.snapshots.samples import Sample
from calltape_replay.scenario.snapshots.templates import FORMS, KEYWORDS, quantity, spelled

Texts = Sequence[str | None]  # one for each sample; None where a sample is no evidence
COUNT, ROWS = "count", "rows"  # the family of plain numbers, and the key of a list's length
_MEASURED = ("integer", "number", "amount", "time")
SIZES = frozenset(("size", "bytes", "length", "len"))
MIN_NOISY_SIZE = 200  # such a size moves a little with the ids and times that it holds
_MAX_ORIGINS = 20
_MAX_ANCHORS = 200  # how many of the latest numbers a new one is compared with


@dataclass(frozen=True)
class Origin:
    """Where a value was seen. Numbers of one `family` are expected to keep their distance from each other."""

    step: str
    key: str
    family: str
    nouns: frozenset[str] = frozenset()  # what the call and the path to the value speak of
    creates: bool = False  # it is the id of the row that the call made
    is_new_count: bool = False  # it is what a count in the state changed to

    @property
    def is_id(self) -> bool:
        """Whether the key suggests that the value names something, and does not count it."""
        return names.may_be_id_key(self.key)

    @property
    def is_count(self) -> bool:
        """Whether the value is the length of a list, or the key suggests that it is a count."""
        return self.family == COUNT and (self.key == ROWS or names.is_counter_key(self.key))


@dataclass(eq=False, repr=False)
class Variable:
    """One value that differs between runs."""

    texts: Texts
    form: str
    origin: Origin
    why: str
    given: str | None = None
    at_least: Decimal | None = None
    step: Decimal | None = None
    others: list[Origin] = field(default_factory=list)  # where else it was seen
    is_linkable: bool = True
    name: str = ""

    @property
    def needs_name(self) -> bool:
        """Whether anything more is known of it than its form."""
        return bool(self.others) or self.given is not None or self.at_least is not None or self.step is not None


@dataclass(frozen=True)
class Use:
    """A hole for a variable, at a distance from it."""

    variable: Variable
    offset: Decimal = Decimal(0)
    twins: tuple[Variable, ...] = ()  # others that were equal to it in every run, and would do as well

    def spelled(self) -> str:
        """Return the hole as a template has it. Call it once the table has given out its names."""
        variable = self.variable
        if not variable.needs_name:
            return f"{{{{any {variable.form}}}}}" if variable.form in FORMS else f"{{{{{variable.form}}}}}"
        sign = "+" if self.offset > 0 else ""
        either = "|".join(each.name for each in (variable, *self.twins))
        return f"{{{{{either}{sign}{spelled(self.offset) if self.offset else ''}}}}}"


@dataclass(repr=False)
class Variables:
    """Collects the variables of one snapshot. `alone` says that no other scenario used the service between runs."""

    samples: Sequence[Sample]
    alone: bool = True
    _all: list[Variable] = field(default_factory=list)
    _by_latest: dict[str | None, list[Variable]] = field(default_factory=dict)
    _numbers: list[Variable] = field(default_factory=list)
    _offsets: dict[str | None, list[tuple[Texts, Use]]] = field(default_factory=dict)  # by the latest text
    _given: dict[str, Variable] = field(default_factory=dict)

    def given(self, name: str) -> Use:
        """Return a hole for a value that the run itself supplies."""
        if name not in self._given:
            texts = [sample.given.get(name) for sample in self.samples]
            origin = Origin("", name.partition(":")[2], "")
            self._given[name] = self._add(Variable(texts, "text", origin, "the run supplies it", given=name))
        return Use(self._given[name])

    def use(self, texts: Texts, form: str, origin: Origin, why: str) -> Use:
        """Return a hole for a value that was each of these texts in turn."""
        live = [text for text, sample in zip(texts, self.samples, strict=True) if text and not sample.recorded]
        # Values that repeat, as a coin's do, could agree with others by chance.
        if len(set(live)) < len(live):
            return Use(Variable(texts, form, origin, why))
        for name, value in self.samples[-1].given.items():
            if value == texts[-1] and _agree(texts, [sample.given.get(name) for sample in self.samples]):
                return self.given(name)
        is_size = names.mentions(origin.key, SIZES)
        # In a few runs, its noise can rise in step with a counter.
        is_noisy = is_size and (quantity(texts[-1] or "") or 0) >= MIN_NOISY_SIZE
        related = self._at_distance(texts, origin) if form in _MEASURED and not is_noisy else None
        # A count may equal an id by chance. Its distance from another count says more.
        found = related if origin.is_count or origin.is_new_count else None
        found = found or self._same(texts) or self._same_offset(texts) or related
        # Two tables may count in step until a run is cut short, so each create's serial number is a value of its own.
        is_twin = found and origin.creates and form == "integer" and not found.offset
        if found and is_twin and all(each.origin.step != origin.step for each in (found.variable, *found.twins)):
            found = None
        if found:
            for each in (found.variable, *found.twins):
                each.others.append(origin)
            if found.offset:
                self._offsets.setdefault(texts[-1], []).append((texts, found))
            return found
        variable = self._add(Variable(texts, form, origin, why))
        if form in _MEASURED and len(self.samples) > 1 and not is_size:
            self._numbers.append(variable)
        return Use(variable)

    def counter(self, text: str, origin: Origin) -> Use:
        """Return a hole for a number that was seen once, and may move on each run but will not fall to nothing."""
        least = Decimal(min(int(text), 1))
        return Use(
            self._add(Variable([text], "integer", origin, "it looks like a count", at_least=least, is_linkable=False))
        )

    def instant(self, texts: Texts, form: str, origin: Origin, why: str) -> Use:
        """Return a hole for a precise time. Only a later step's copy is linked: two events may share an instant."""
        for variable in self._by_latest.get(texts[-1], []):
            if variable.origin.key != origin.key or not _agree(variable.texts, texts):
                continue
            if variable.origin.step == origin.step:
                variable.is_linkable = False
            if not variable.is_linkable:
                return Use(Variable(texts, form, origin, why))
            variable.others.append(origin)
            return Use(variable)
        return Use(self._add(Variable(texts, form, origin, why)))

    def named(self) -> dict[str, Value]:
        """Give a name to each variable that needs one, and return them as the snapshot's `values`."""
        values: dict[str, Value] = {}
        taken: Counter[str] = Counter(KEYWORDS)
        for variable in self._numbers:
            if variable.form != "time":
                self._measure_growth(variable)
        for variable in self._all:
            if not variable.needs_name:
                continue
            stem = "_".join(re.findall("[A-Za-z]+", variable.origin.key))[:30] or "value"
            taken[stem] += 1
            variable.name = stem if taken[stem] == 1 else f"{stem}_{taken[stem]}"
            values[variable.name] = _as_value(variable)
        return values

    def _add(self, variable: Variable) -> Variable:
        self._all.append(variable)
        self._by_latest.setdefault(variable.texts[-1], []).append(variable)
        return variable

    def _same(self, texts: Texts) -> Use | None:
        equal = [each for each in self._by_latest.get(texts[-1], []) if each.is_linkable and _agree(each.texts, texts)]
        return Use(equal[0], twins=tuple(equal[1:])) if equal else None

    def _same_offset(self, texts: Texts) -> Use | None:
        return next((use for seen, use in self._offsets.get(texts[-1], []) if _agree(seen, texts)), None)

    def _at_distance(self, texts: Texts, origin: Origin) -> Use | None:
        related = [
            variable
            for variable in self._numbers[-_MAX_ANCHORS:]
            if any(
                _are_related(seen, origin, alone=self.alone)
                for seen in (variable.origin, *variable.others[:_MAX_ORIGINS])
            )
        ]
        related.sort(
            key=lambda each: (
                not any(seen.is_count for seen in (each.origin, *each.others)),
                each.origin.key != origin.key,
            )
        )
        for variable in related:
            pairs = [(quantity(one), quantity(other)) for one, other in zip(variable.texts, texts) if one and other]  # noqa: B905
            distances = [other - one for one, other in pairs if one is not None and other is not None]
            if len(distances) > 2 and len(set(distances)) == 1:
                same = self._same(variable.texts) or Use(variable)
                twins = tuple(each for each in (same.variable, *same.twins) if each is not variable)
                return Use(variable, distances[0], twins)
        return None

    def _measure_growth(self, variable: Variable) -> None:
        """Note it if each run moved the number by the same amount."""
        seen = [(quantity(text), sample) for text, sample in zip(variable.texts, self.samples, strict=True) if text]
        numbers = [number for number, _ in seen if number is not None]
        live = [number for number, sample in seen if number is not None and not sample.recorded]
        if len(numbers) < 3 or len(numbers) < len(seen):
            return
        steady = live if len(live) > 2 else numbers
        steps = {later - earlier for earlier, later in pairwise(steady)}
        step = steps.pop()
        origins = (variable.origin, *variable.others)
        is_count = any(origin.is_count for origin in origins)
        if steps and is_count and numbers == sorted(numbers):
            variable.at_least = min(numbers[0], Decimal(1))
        if steps or not step or (numbers[1] - numbers[0]) / step < 0:
            return
        variable.why = f"each run moved it by {spelled(step)}"
        if any(origin.is_id for origin in origins) and not is_count:
            variable.at_least = Decimal(1) if min(numbers) > 0 and step > 0 else None
            return
        if step > 0:
            variable.at_least = min(numbers) if len(live) < len(numbers) else min(numbers) - step
        if self.alone and abs(step) != 1 and (numbers[1] - numbers[0]) % step == 0:
            variable.step = abs(step)


def _agree(one: Texts, other: Texts) -> bool:
    pairs = [(left, right) for left, right in zip(one, other, strict=True) if left and right]
    return len(pairs) >= min(2, len(one)) and all(left == right for left, right in pairs)


def _are_related(anchor: Origin, origin: Origin, *, alone: bool) -> bool:
    """Return whether two numbers that kept their distance did so for a reason, and not only by counting in step."""
    if anchor.family == origin.family != COUNT:
        return True
    if "time" in (anchor.family, origin.family) or origin.is_id:
        return False
    is_same_subject = anchor.step == origin.step or not anchor.nouns.isdisjoint(origin.nouns)
    if anchor.is_id:  # with no count from before the write, the new row's number shows how many there should be
        return alone and origin.is_count and is_same_subject
    return anchor.step == origin.step or (
        anchor.family == origin.family and (is_same_subject or anchor.key == origin.key != ROWS)
    )


def _as_value(variable: Variable) -> Value:
    text = variable.texts[-1] or ""
    if variable.given:
        return Value(sample=text, given=variable.given, why=variable.why)
    sample = int(text) if variable.form == "integer" and text == str(int(text)) else text
    return Value(
        sample=sample,
        form=variable.form,
        at_least=None if variable.at_least is None else _plain(variable.at_least),
        step=None if variable.step is None else _plain(variable.step),
        why=variable.why,
    )


def _plain(number: Decimal) -> float:
    return int(number) if number == int(number) else float(number)
