"""The values that differ between a recorded task and its playback, such as a directory or a new build's ids."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, Self

from calltape_oracles.inference import names
from calltape_proxy.model.jsontext import Json
from calltape_proxy.values import walk

# A short value and the word before it, as in `"booking_id": 7`, `/bookings/7` or `booking #7`, at any depth of quoting.
_LABELLED = re.compile(
    r"""(?<![\w-])(?P<label>[A-Za-z][\w-]*+)(?=(?P<gap>[\\"']*+[\s:=#/][\s\\"':=#\[]{0,8}+)(?P<value>\w++)(?![.:-]\d))"""
)
_TOKEN_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"


class ShortId(NamedTuple):
    """An id that is too short to be told from other values, except by the name that it goes under."""

    nouns: frozenset[str]
    old: str
    new: str
    is_only_source: bool  # the conversation had no such value before

    def reversed(self) -> "ShortId":
        return self._replace(old=self.new, new=self.old)


@dataclass(repr=False)
class Carried:
    """What each recorded value has become. `times` are only ever turned back, since a model's own dates must stay."""

    values: dict[str, str] = field(default_factory=dict)
    times: dict[str, str] = field(default_factory=dict)
    short_ids: list[ShortId] = field(default_factory=list)

    def copy(self) -> Self:
        return replace(self, values=dict(self.values), times=dict(self.times), short_ids=list(self.short_ids))

    def update(self, other: Self) -> None:
        """Take over what a copy has learned."""
        self.values, self.times, self.short_ids = other.values, other.times, other.short_ids

    @property
    def pattern(self) -> re.Pattern[str]:
        """Finds the recorded values."""
        return _any_of(frozenset(self.values))

    def add(self, old: str, new: str) -> bool:
        """Note that a value has become another. Return False if either is already paired otherwise."""
        if old not in self.values and new in self.values.values():
            return False
        return self.values.setdefault(old, new) == new

    def add_short_id(self, short: ShortId) -> bool:
        """Note what a short id has become. Return False if that contradicts an earlier id of the same kind of thing."""
        for other in self.short_ids:
            if other.nouns == short.nouns and (other.old == short.old or other.new == short.new):
                return (other.old, other.new) == (short.old, short.new)
        self.short_ids.append(short)
        return True

    def text(self, text: str) -> str:
        """Return a recorded text with this run's values, apart from short ids."""
        return _swapped(text, self.values)

    def forward(self, recorded: Json) -> Json:
        """Return what the model said, with this run's values."""
        return _translated(recorded, "", self.values, self.short_ids)

    def readings(self, live: Json) -> Iterator[Json]:
        """Yield what a request of this run may have been in the recording, the likeliest first."""
        values = {new: old for old, new in self.values.items()}
        short_ids = [short.reversed() for short in self.short_ids]
        if values or short_ids:
            yield _translated(live, "", values, short_ids)
        yield live
        if self.times:
            yield _translated(live, "", values | {new: old for old, new in self.times.items()}, short_ids)


def labelled_values(text: str) -> Iterator[tuple[str, str]]:
    """Yield each word of a text that may label a value, with that value."""
    return ((found["label"], found["value"]) for found in _LABELLED.finditer(text))


def labelled_ids(text: str) -> Iterator[tuple[str, str]]:
    """Yield each value in a text that is labelled as an id, after its label."""
    return ((label, value) for label, value in labelled_values(text) if names.may_be_id_key(label))


@lru_cache(maxsize=16)
def _any_of(values: frozenset[str]) -> re.Pattern[str]:
    options = [re.escape(value) + (r"(?![\w-])" if "/" in value else "(?![A-Za-z0-9])") for value in values]
    options.sort(key=len, reverse=True)
    return re.compile(f"{_TOKEN_START}(?:{'|'.join(options) or '(?!)'})")


def _swapped(text: str, values: dict[str, str]) -> str:
    if not values:
        return text
    return _any_of(frozenset(values)).sub(lambda found: values[found[0]], text)


def _translated(value: Json, key: str, values: dict[str, str], short_ids: list[ShortId]) -> Json:
    if not short_ids:
        return walk.map_leaves(value, lambda leaf: _leaf(leaf, key, values, []))
    if isinstance(value, dict):
        return {name: _translated(item, name, values, short_ids) for name, item in value.items()}
    if isinstance(value, list):
        return [_translated(item, key, values, short_ids) for item in value]
    return _leaf(value, key, values, short_ids)


def _leaf(leaf: Json, key: str, values: dict[str, str], short_ids: list[ShortId]) -> Json:
    if type(leaf) is int:
        new = values.get(str(leaf)) or _short_id(key, ":", str(leaf), short_ids)
        return int(new) if new.isdecimal() else new
    if not isinstance(leaf, str):
        return leaf
    if short_ids:
        leaf = _with_short_ids(_short_id(key, ":", leaf, short_ids), short_ids)
    return _swapped(leaf, values)


def _with_short_ids(text: str, short_ids: list[ShortId]) -> str:
    pieces, end = [], 0
    for found in _LABELLED.finditer(text):
        pieces += [text[end : found.start("value")], _short_id(found["label"], found["gap"], found["value"], short_ids)]
        end = found.end("value")
    return "".join([*pieces, text[end:]])


def _short_id(label: str, gap: str, value: str, short_ids: list[ShortId]) -> str:
    """Return what a value under this label has become: the newest id of that kind of thing, or the only such value."""
    candidates = [short for short in reversed(short_ids) if short.old == value]
    if not candidates:
        return value
    is_id = names.may_be_id_key(label) or "#" in gap or "/" in gap
    if not is_id and names.is_quantity_key(label):
        return value
    nouns = names.nouns(label)
    for short in candidates:
        if short.nouns & nouns or (is_id and not nouns):
            return short.new
    if is_id and candidates[-1].is_only_source:
        return candidates[-1].new
    return value
