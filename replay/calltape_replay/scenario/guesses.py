"""What a draft is not sure to be sending rightly, and what runs have shown about it.

A value that may have come from several places is written as `{$either: [CANDIDATE, ...]}`, best first. A plain run
sends the first. Calibration moves on to the others when a step goes wrong, and then writes down the one that held.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from calltape_oracles.inference import names
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.values import pointer
from calltape_proxy.values.pointer import MISSING

_MAX_ATTEMPTS = 6  # for one step in one run


@dataclass(repr=False)
class _Choice:
    """One `$either` of one step: the candidate in use, and the value that it has had in each run."""

    index: int
    sent: list[Json] = field(default_factory=list)
    rivals: list[int] = field(default_factory=list)  # the candidates that would have sent other values
    is_proven: bool = False  # a reply showed its row, or a run went wrong with another


@dataclass(repr=False)
class Guesses:
    """One object serves all the runs of a calibration. `needed_inputs` names the optional inputs that were needed."""

    calibrating: bool = False
    needed_inputs: set[str] = field(default_factory=set)
    _choices: dict[tuple[str, str], _Choice] = field(default_factory=dict)
    _confirmed: dict[str, int] = field(default_factory=dict)  # the last choice that worked, by its list of candidates
    _step: str = ""
    _open: dict[str, tuple[Sequence[Json], Sequence[Json]]] = field(default_factory=dict)  # candidates, and values
    _attempts: Iterator[Mapping[str, int]] | None = None
    _first_attempt: Mapping[str, int] = field(default_factory=dict)

    def begin(self, step: str) -> None:
        """Start a step."""
        self._step, self._open, self._attempts = step, {}, None

    def choose(self, candidates: Sequence[Json], values: Sequence[Json]) -> Json:
        """Return the value to send while calibrating, given each candidate's, or MISSING if none has one."""
        key = jsontext.canonical(candidates)
        choice = self._choices.setdefault((self._step, key), _Choice(self._confirmed.get(key, 0)))
        if values[choice.index] is MISSING:
            choice.index = next((index for index, value in enumerate(values) if value is not MISSING), 0)
        self._open[key] = candidates, values
        return values[choice.index]

    def confirm(self, reply: Json) -> None:
        """Note that the step went as it was recorded, with the candidates now in use."""
        for key, (candidates, values) in self._open.items():
            choice = self._choices[self._step, key]
            choice.sent.append(values[choice.index])
            choice.rivals = _with_other_values(values, choice.index) or choice.rivals
            was_replaced = self._attempts is not None and choice.index != self._first_attempt.get(key)
            choice.is_proven |= was_replaced or _shows_row(reply, candidates, values) is True
            self._confirmed[key] = choice.index

    def is_contradicted_by(self, reply: Json) -> bool:
        """Return whether a reply shows another row than the one that the candidates were taken from.

        A row's `id` and `number` may have been equal in the recording. If the wrong one is sent where they differ,
        the call may well succeed, but the row in its reply does not have both.
        """
        return any(_shows_row(reply, candidates, values) is False for candidates, values in self._open.values())

    def doubted_steps(self) -> set[str]:
        """Return the steps that worked with one candidate, where another would have sent something else."""
        return {step for (step, _), choice in self._choices.items() if choice.rivals and not choice.is_proven}

    def rivals_in_turn(self, step: str) -> Iterator[None]:
        """Put each rival of a doubted step in use, one at a time. After the last, the first choice is restored."""
        for choice in self._choices_of(step):
            first = dataclasses.replace(choice)
            for index in [] if choice.is_proven else first.rivals:
                choice.index, choice.sent = index, []
                yield
            choice.index, choice.sent, choice.rivals, choice.is_proven = dataclasses.astuple(first)

    def prove(self, step: str) -> None:
        """Note that a whole run showed a step's candidates in use to be the right ones."""
        for choice in self._choices_of(step):
            choice.is_proven = True

    def _choices_of(self, step: str) -> list[_Choice]:
        return [choice for (name, _), choice in self._choices.items() if name == step]

    def try_others(self) -> bool:
        """Put the step's next untried candidates in use. If there are none, restore the first, and return False."""
        if self._attempts is None:
            self._first_attempt = {key: self._choices[self._step, key].index for key in self._open}
            self._attempts = itertools.islice(self._other_attempts(), _MAX_ATTEMPTS - 1)
        changes = next(self._attempts, None)
        for key, index in {**self._first_attempt, **(changes or {})}.items():
            self._choices[self._step, key].index = index
        return changes is not None

    def settled(self, step: str, value: Json) -> Json:
        """Return what a step sends, with each `$either` replaced by the candidate that held."""
        if isinstance(value, list):
            return [self.settled(step, item) for item in value]
        if not isinstance(value, dict) or "$literal" in value:
            return value
        if "$either" in value:
            return self._settled_choice(step, value)
        fields = {key: self.settled(step, item) for key, item in value.items()}
        if list(fields) == ["$join"] and all(isinstance(part, str) for part in fields["$join"]):
            return "".join(fields["$join"])
        return fields

    def _settled_choice(self, step: str, either: dict[str, Json]) -> Json:
        candidates = either["$either"]
        choice = self._choices.get((step, jsontext.canonical(candidates)))
        if choice is None or not choice.sent:
            return either
        chosen = candidates[choice.index]
        for literal in candidates:
            never_moved = not isinstance(literal, dict) and all(str(sent) == str(literal) for sent in choice.sent)
            # A link that never moved could only break when its source is reworded. That of an id is worth keeping.
            if never_moved and not names.may_be_id_key(_field_of(chosen)):
                return literal
        return chosen

    def _other_attempts(self) -> Iterator[dict[str, int]]:
        """Yield the ways to send other values, those with the fewest changes first."""
        others: dict[str, list[int]] = {}
        for key, (_, values) in self._open.items():
            if rivals := _with_other_values(values, self._first_attempt[key]):
                others[key] = rivals
        for count in range(1, len(others) + 1):
            for keys in itertools.combinations(others, count):
                for indexes in itertools.product(*(others[key] for key in keys)):
                    yield dict(zip(keys, indexes, strict=True))


def _with_other_values(values: Sequence[Json], chosen: int) -> list[int]:
    """Return the first candidate for each value that is not the chosen one's."""
    first_with: dict[str, int] = {}
    for index, value in enumerate(values):
        if value is not MISSING and str(value) != str(values[chosen]):
            first_with.setdefault(str(value), index)
    return list(first_with.values())


def _shows_row(reply: Json, candidates: Sequence[Json], values: Sequence[Json]) -> bool | None:
    """Return whether a reply is the row that the candidates are fields of, or None if it has too few of those."""
    row = _fields_of_one_row(candidates, values)
    shown = {key: reply[key] for key in row if isinstance(reply, dict) and key in reply}
    if len(shown) < 2:
        return None
    return all(str(value) == str(row[key]) for key, value in shown.items())


def _field_of(candidate: Json) -> str:
    """Return the name of the field whose whole value a candidate takes, or an empty string."""
    if not isinstance(candidate, dict) or "pattern" in candidate:
        return ""
    return pointer.last_key(candidate.get("take") or candidate.get("at", ""))


def _fields_of_one_row(candidates: Sequence[Json], values: Sequence[Json]) -> dict[str, Json]:
    """Return the values of the candidates that are fields of the same object as the first such candidate."""
    rows: dict[str, dict[str, Json]] = {}
    for candidate, value in zip(candidates, values, strict=True):
        if _field_of(candidate) and value is not MISSING:
            place = candidate.get("at", "") + candidate.get("take", "")
            row = jsontext.canonical([candidate["$from"], candidate.get("where"), place.rpartition("/")[0]])
            rows.setdefault(row, {})[_field_of(candidate)] = value
    return next(iter(rows.values()), {})
