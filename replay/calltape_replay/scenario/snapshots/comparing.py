"""Compares a run with a snapshot. It calls nothing and reads no clock, so it can also judge replies made up offline."""

import re
from bisect import bisect_left
from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal, Self

from calltape_oracles.inference.times import is_number
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json, canonical
from calltape_proxy.privacy.placeholder import OPENING, PLACEHOLDER
from calltape_proxy.values import diff, pointer, walk
from calltape_proxy.values.pointer import MISSING, Path
from calltape_replay.scenario.snapshots import clock, templates, views, wording
from calltape_replay.scenario.snapshots.format import Reply, Snapshot, Variation, pointer_of
from calltape_replay.scenario.snapshots.observing import Run
from calltape_replay.scenario.snapshots.templates import Bindings, Mismatch, Templates

Kind = Literal["changed", "lost", "added", "gained", "repeated", "moved", "reworded", "length", "unseen"]
_EXACT = Variation()
_NEAR = 2
_MAX_TRIALS = 20_000  # of one stored row against one live row, in a list
_ZONED_TIME = re.compile(rf"(?=\d{{4}}-){clock.TIME}")


@dataclass(frozen=True, repr=False)
class Difference:
    """One place where a run differs from the snapshot. Both values are redacted, and an absent one is MISSING."""

    name: str  # a step's id, or STATE and a source's name
    path: Path  # in the run's view
    stored_path: Path
    kind: Kind  # a field is `added`, and a row or a line is `gained`
    expected: Json
    actual: Json
    fails: bool = True
    reason: str = ""
    at: str = ""  # within a change of state, the place in the state that changed


def compare(snapshot: Snapshot, run: Run) -> list[Difference]:
    """Return every difference in the replies and changes of state that both have, in order. A note does not fail."""
    matcher = Templates(snapshot, run, _zones(run))
    bound: dict[str, str] = {}
    differences = []
    for name, reply in snapshot.entries.items():
        if name in run.views:
            differences += _Comparison(name, snapshot, reply, run, matcher).differences(bound)
    return differences


def _zones(run: Run) -> frozenset[int]:
    texts = {found[0] for _, text in walk.strings(run.views) for found in _ZONED_TIME.finditer(text)}
    moments = filter(None, map(clock.read, texts))
    return frozenset(moment.zone for moment in moments if moment.zone is not None)


def _stored_values(snapshot: Snapshot) -> Iterator[str]:
    """Yield each string in the replies' data and in the changes of state."""
    for reply in snapshot.entries.values():
        for _, text in walk.strings([reply.data, reply.changes]):
            yield text


@dataclass
class _Rules:
    """A reply's `varies`, as a tree."""

    variation: Variation | None = None
    children: dict[str, "_Rules"] = field(default_factory=dict)

    @classmethod
    def of(cls, varies: dict[str, Variation]) -> Self:
        root = cls()
        for location, variation in varies.items():
            node: _Rules = root
            for step in pointer.split(pointer_of(location)):
                node = node.children.setdefault(step, _Rules())
            node.variation = variation
        return root


@dataclass(frozen=True, slots=True)
class _Place:
    """Where a comparison is, in the live view and in the stored one, and the rules that reach there."""

    path: Path
    stored_path: Path
    rules: tuple[_Rules, ...]

    @property
    def variation(self) -> Variation:
        return next((rules.variation for rules in self.rules if rules.variation), _EXACT)

    def child(self, stored: str | int, live: str | int | None = None) -> "_Place":
        steps = (str(stored), pointer.WILDCARD) if isinstance(stored, int) else (stored,)
        rules = tuple(node.children[step] for node in self.rules for step in steps if step in node.children)
        return _Place((*self.path, stored if live is None else live), (*self.stored_path, stored), rules)


class _Comparison:
    """The comparison of one reply."""

    def __init__(self, name: str, snapshot: Snapshot, reply: Reply, run: Run, matcher: Templates) -> None:
        self._name = name
        self._snapshot = snapshot
        self._reply = reply
        self._run = run
        self._templates = matcher
        # Data that comes with errors is still data, as in GraphQL.
        self._failed = reply.outcome == "error" or (reply.data is None and views.reports_failure(reply.view))
        self._has_one_line = sum(line != "" for line in reply.text or ()) == 1

    def differences(self, bound: Bindings) -> list[Difference]:
        stored, live = self._reply.view, self._run.views[self._name]
        root = _Place((), (), (_Rules.of(self._reply.varies),))
        if live.get("outcome") != stored["outcome"]:
            return self._value(stored["outcome"], live.get("outcome"), root.child("outcome"), bound)
        return self._fields(stored, live, root, bound)

    def _value(self, stored: Json, live: Json, place: _Place, bound: Bindings) -> list[Difference]:
        variation = place.variation
        if variation.any or any(_is_equal(other, self._shown(place)) for other in variation.also):
            return []
        live = views.in_form_of(stored, live)
        if isinstance(stored, dict) and isinstance(live, dict) and views.wrapper_of(stored) == views.wrapper_of(live):
            return self._fields(stored, live, place, bound)
        if isinstance(stored, list) and isinstance(live, list):
            return self._list(stored, live, place, bound)
        mismatch = self._mismatch(stored, live, place, bound)
        if mismatch is None:
            return []
        if mismatch.fails and self._is_reworded(stored, live, place, bound):
            return [self._difference("reworded", stored, place, bound, fails=False)]
        return [self._difference("changed", stored, place, bound, fails=mismatch.fails, reason=mismatch.reason)]

    def _mismatch(self, stored: Json, live: Json, place: _Place, bound: Bindings) -> Mismatch | None:
        template = place.variation.like
        is_private = isinstance(stored, str) and OPENING in stored
        if template is None and not is_private:
            return None if _is_equal(stored, live) else Mismatch()
        if template is None and stored == self._shown(place):
            return None
        hides_type = is_private and PLACEHOLDER.fullmatch(stored) is not None
        if live is None or not (hides_type or _type_of(stored) == _type_of(live)):
            return Mismatch()
        if template is None:
            template = templates.literal(stored)
        mismatch = self._templates.mismatch(str(template), jsontext.as_text(stored), jsontext.as_text(live), bound)
        if mismatch and mismatch.fails and self._is_lone_weekday(stored, live):
            return Mismatch("it was the weekday of the calibration", fails=False)
        return mismatch

    def _is_lone_weekday(self, stored: Json, live: Json) -> bool:
        """With no date in the reply to contradict it, today's weekday may be that of the service's own clock."""
        if stored not in clock.WEEKDAYS or live not in clock.WEEKDAYS:
            return False
        return re.search(clock.TIME, jsontext.dump_text([self._reply.data, self._reply.text])) is None

    def _is_reworded(self, stored: Json, live: Json, place: _Place, bound: Bindings) -> bool:
        is_text = all(isinstance(side, str) or views.wrapper_of(side) == views.LINES for side in (stored, live))
        if not (is_text and self._is_message(stored, place)):
            return False
        return self._says_the_same(stored, place, bound)

    def _says_the_same(self, stored: Json, place: _Place, bound: Bindings) -> bool:
        before = views.plain_text(self._filled(stored, place, bound))
        after = views.plain_text(self._shown(place))
        before = self._with_loose_values(before, after, stored, place, bound)
        if not wording.is_reworded(before, after, self._run.sent, failed=self._failed):
            return False
        is_text_of_read = self._is_line(place.stored_path[:-1]) and not self._reply.writes
        if self._failed or is_text_of_read:  # neither confirms what the data now is
            return True
        return not wording.drops_value(before, after, _stored_values(self._snapshot))

    def _with_loose_values(self, before: str, after: str, stored: Json, place: _Place, bound: Bindings) -> str:
        """Return the stored message with the live one's value in each hole that the rest of the run left open."""
        for path, sample in walk.strings(stored):
            inner = place
            for step in path:
                inner = inner.child(step)
            if inner.variation.like is not None:
                before = self._templates.adopt(str(inner.variation.like), sample, before, after, bound)
        return before

    def _is_message(self, stored: Json, place: _Place) -> bool:
        path = place.stored_path
        if self._failed or not self._is_line(path[:-1]):
            return wording.is_message_field(path, failed=self._failed)
        return isinstance(stored, str) and wording.is_message_line(
            stored, writes=self._reply.writes, alone=self._has_one_line
        )

    def _is_line(self, list_path: Path) -> bool:
        return list_path == ("text",)

    def _fields(
        self, stored: dict[str, Json], live: dict[str, Json], place: _Place, bound: Bindings
    ) -> list[Difference]:
        differences = []
        for key, item in stored.items():
            child = place.child(key)
            if key in live:
                differences += self._value(item, live[key], child, bound)
            elif not child.variation.optional:
                differences.append(self._difference("lost", item, child, bound))
        for key in live:
            if key not in stored:
                child = place.child(key)
                reason = self._why_more_than_a_field(child, stored)
                differences.append(self._difference("added", MISSING, child, bound, fails=bool(reason), reason=reason))
        return differences

    def _why_more_than_a_field(self, place: _Place, stored_keys: Collection[str]) -> str:
        """Return why a new key is a failure, or an empty string if it is only a new field."""
        path, shown, reply = place.path, self._shown(place), self._reply
        if OPENING in jsontext.dump_text([shown]):
            return "it holds a personal or secret value"
        if path[0] == "changes" and len(path) == 3:
            return "calibration saw no such change there"
        outermost = path if stored_keys else path[:-1]  # an empty object's first field counts as the object itself
        if not self._failed and outermost in (("data", "errors"), ("data", "error")) and shown:
            return "it reports an error"
        if path == ("text",) and reply.data is not None:
            return "the text no longer repeats the data"
        if path in (("data",), ("text",), ("blocks",)) and reply.data is None and not (reply.text or reply.blocks):
            return "the stored reply has no content"
        if path[0] != "headers" and all(re.search(r"\d", str(key)) for key in (path[-1], *stored_keys)):
            return "the keys there name rows"
        return ""

    def _list(self, stored: list[Json], live: list[Json], place: _Place, bound: Bindings) -> list[Difference]:
        variation = place.variation
        if len(stored) == len(live) and not variation.left_over and variation.length is None:
            trial: Bindings = ChainMap({}, bound)
            found = [
                difference
                for index, row in enumerate(stored)
                for difference in self._value(row, live[index], place.child(index), trial)
            ]
            if not any(difference.fails for difference in found):
                bound.update(_own(trial))
                return found
        is_text = place.path[-1] == views.LINES or self._is_line(place.path)
        differences = self._rows(stored, live, place, bound)
        is_message = is_text and self._is_whole_message(place) and all(isinstance(line, str) for line in stored + live)
        if is_message and any(each.fails for each in differences) and self._says_the_same(stored, place, bound):
            return [self._difference("reworded", stored, place, bound, fails=False)]
        if variation.length is not None and len(live) != variation.page:
            mismatch = self._templates.mismatch(str(variation.length), str(len(stored)), str(len(live)), bound)
            if mismatch and not any(difference.fails for difference in differences):
                wanted = self._templates.filled(str(variation.length), str(len(stored)), bound)
                # Only a length that is tied to another value says how many rows there should be.
                counts = int(wanted) if mismatch.is_tied else MISSING, len(live)
                differences.append(
                    Difference(self._name, place.path, place.stored_path, "length", *counts, reason=mismatch.reason)
                )
        return differences

    def _is_whole_message(self, place: _Place) -> bool:
        return wording.is_message_field(place.stored_path, failed=self._failed)

    def _rows(self, stored: list[Json], live: list[Json], place: _Place, bound: Bindings) -> list[Difference]:
        """Compare two lists whose rows do not simply match one by one."""
        left_over = set(place.variation.left_over)
        required = [index for index in range(len(stored)) if index not in left_over]
        partners, differences = self._pair(stored, required, live, place, bound)
        unpaired = [index for index in range(len(live)) if index not in partners]
        strays = self._not_left_over(stored, live, unpaired, partners, place, bound)
        missing = set(required) - set(partners.values())
        absent = {index for index in missing if place.child(index).variation.optional}
        if len(live) == place.variation.page:
            last_seen = max((*partners.values(), min(left_over, default=len(stored))))
            absent |= {index for index in missing if index > last_seen}
            if absent:
                reason = "the page is full, so its last stored rows were not compared"
                differences.append(self._difference("unseen", MISSING, place, bound, fails=False, reason=reason))
        missing -= absent

        order = [partners[index] for index in sorted(partners)]
        is_reordered = order != sorted(order)
        if is_reordered:
            differences.append(self._difference("moved", stored, place, bound, fails=place.variation.order is None))
        wanted = [index for index in required if index not in absent and (index in missing or not is_reordered)]
        shown = sorted(strays) if is_reordered else sorted({*partners, *strays})
        keys = [wanted, [partners.get(index, -1 - index) for index in shown]]
        copies = Counter(map(canonical, live))
        position = 0
        for left, right in self._align(keys, [stored[index] for index in wanted], [live[index] for index in shown]):
            if right is not None:
                position = shown[right]
            if left is not None and wanted[left] not in missing:
                continue
            if left is not None and right is not None:
                child = place.child(wanted[left], position)
                differences += self._value(stored[wanted[left]], live[position], child, bound)
            elif left is not None:
                child = place.child(wanted[left])
                differences.append(self._lost_row(stored[wanted[left]], child, bound))
            else:
                is_copy = copies[canonical(live[position])] > 1
                differences.append(self._extra_row(stored, live, position, place, strays[position], is_copy=is_copy))
        return differences

    def _align(self, keys: list[list[int]], stored: list[Json], live: list[Json]) -> diff.IndexPairs:
        """Between the rows that matched, pair those that are most alike."""
        pairs = diff.align(keys)
        if all(None not in pair for pair in pairs):
            return pairs
        return diff.align(keys, [[_likeness(row) for row in side] for side in (stored, live)])

    def _pair(
        self, stored: list[Json], required: list[int], live: list[Json], place: _Place, bound: Bindings
    ) -> tuple[dict[int, int], list[Difference]]:
        """Return the stored index of each live row that matches one, and the notes on those rows."""
        partners: dict[int, int] = {}
        notes: list[Difference] = []
        by_content: dict[str, list[int]] = {}
        for index, row in enumerate(live):
            by_content.setdefault(canonical(row), []).append(index)
        is_long = len(live) * len(required) > _MAX_TRIALS
        left_over = place.variation.left_over
        from_end = [index for index in reversed(required) if left_over and index > min(left_over)]
        from_start = [index for index in required if not left_over or index < min(left_over)]
        misses = 0
        for indexes, direction in ((from_start, 1), (from_end, -1)):
            position = 0 if direction == 1 else len(live) - 1
            for index in indexes:
                equal = by_content.get(canonical(stored[index]), [])
                candidates: Sequence[int] = equal
                if (place.child(index).rules or not equal) and not (is_long and equal):
                    # In a long list that is much changed, only the rows close by are tried.
                    near = range(max(0, position - _NEAR), min(len(live), position + _NEAR + 1))
                    candidates = range(len(live)) if misses < _MAX_TRIALS else near
                for candidate in self._own_first(
                    _outwards(candidates, position, direction), stored[index], live, place
                ):
                    if candidate in partners:
                        continue
                    trial: Bindings = ChainMap({}, bound)
                    found = self._value(stored[index], live[candidate], place.child(index, candidate), trial)
                    if not any(difference.fails for difference in found):
                        bound.update(_own(trial))
                        notes += found
                        partners[candidate] = index
                        if abs(candidate - position) <= 1 or len(candidates) == 1:
                            position = candidate + direction
                        break
                    misses += 1
        return _in_order_among_equals(partners, stored, live), notes

    def _own_first(self, candidates: Iterator[int], row: Json, live: list[Json], place: _Place) -> Iterable[int]:
        """The recording's row has the same placeholder as this run's own. Try first the row with the real value."""
        if not place.variation.left_over:
            return candidates
        text = jsontext.dump_text(row)
        sent = [value for name, value in self._run.given.items() if name.startswith(OPENING) and name in text]
        if not sent:
            return candidates
        return sorted(candidates, key=lambda index: not any(value in jsontext.dump_text(live[index]) for value in sent))

    def _not_left_over(
        self,
        stored: list[Json],
        live: list[Json],
        unpaired: list[int],
        partners: dict[int, int],
        place: _Place,
        bound: Bindings,
    ) -> dict[int, str]:
        """Return the unpaired rows that no earlier run can have left, each with a reason or an empty string."""
        models = [index for index in place.variation.left_over if place.child(index).variation.repeats]
        if not models:
            return dict.fromkeys(unpaired, "")
        copies = Counter(map(canonical, live))
        strays = {}
        for index in unpaired:
            fitting = [model for model in models if self._fits(stored[model], live[index], place.child(model, index))]
            if not fitting:
                strays[index] = "it is unlike the rows that calibration left; if a failed run left it, remove it"
            elif (place.variation.distinct and copies[canonical(live[index])] > 1) or self._is_fresh(live[index]):
                strays[index] = ""
            elif not any(_is_in_place(model, index, partners, place) for model in fitting):
                strays[index] = "rows from earlier runs stood elsewhere in the list"
        return strays

    def _fits(self, stored: Json, live: Json, place: _Place) -> bool:
        return not any(difference.fails for difference in self._value(stored, live, place, {}))

    def _is_fresh(self, row: Json) -> bool:
        text = jsontext.dump_text(row)
        return any(name.startswith("fresh:") and value and value in text for name, value in self._run.given.items())

    def _lost_row(self, row: Json, place: _Place, bound: Bindings) -> Difference:
        is_harmless = self._is_line(place.path[:-1]) and isinstance(row, str) and not row.strip()
        is_harmless = is_harmless and self._reply.writes
        return replace(self._difference("lost", row, place, bound, fails=not is_harmless), actual=MISSING)

    def _extra_row(
        self, stored: list[Json], live: list[Json], index: int, place: _Place, reason: str, *, is_copy: bool
    ) -> Difference:
        row = live[index]
        bound: Bindings = {}  # there is no stored row to fill in
        child = _Place((*place.path, index), (*place.stored_path, len(stored)), ())
        is_blank = isinstance(row, str) and not row.strip()
        if not is_blank and is_copy:
            return self._difference("repeated", MISSING, child, bound)
        is_private = OPENING in jsontext.dump_text([self._shown(child)])
        if self._is_line(place.path) and isinstance(row, str) and not is_private:
            lines = [line for line in stored if isinstance(line, str)]
            is_spacing = is_blank and (self._reply.writes or any(map(wording.is_advice, map(str, live))))
            is_remark = wording.is_advice(row) or wording.is_markup_comment(row, lines)
            if is_spacing or is_remark or wording.is_new_field(row, lines):
                return self._difference("gained", MISSING, child, bound, fails=False)
        if place.variation.grows and not self._is_fresh(row):
            return self._difference(
                "gained", MISSING, child, bound, fails=False, reason="an earlier run may have left it"
            )
        return self._difference("gained", MISSING, child, bound, reason=reason)

    def _difference(
        self, kind: Kind, stored: Json, place: _Place, bound: Bindings, *, fails: bool = True, reason: str = ""
    ) -> Difference:
        actual = MISSING if kind == "lost" else self._shown(place)
        expected = self._filled(stored, place, bound)
        at = ""
        if place.path[0] == "changes" and len(place.path) > 2 and place.path[2] != "at":
            at = str(pointer.at(self._run.shown(self._name), (*place.path[:2], "at"))) or "/"
        return Difference(self._name, place.path, place.stored_path, kind, expected, actual, fails, reason, at)

    def _filled(self, stored: Json, place: _Place, bound: Bindings) -> Json:
        """Return a stored value with this run's ids in it, so that a diff shows only what is wrong."""
        if not place.rules:
            return stored
        if isinstance(stored, dict):
            return {key: self._filled(item, place.child(key), bound) for key, item in stored.items()}
        if isinstance(stored, list):
            return [self._filled(item, place.child(index), bound) for index, item in enumerate(stored)]
        if place.variation.like is None or stored is MISSING:
            return stored
        text = self._templates.filled(str(place.variation.like), jsontext.as_text(stored), bound)
        if is_number(stored) and re.fullmatch(templates.NUMBER, text) and not re.match(r"-?0\d", text):
            return jsontext.parse(text)
        return text

    def _shown(self, place: _Place) -> Json:
        """Return the live value at a place, redacted. Where redaction took a whole object, that is its placeholder."""
        value = self._run.shown(self._name)
        for step in place.path:
            if step in views.COERCIBLE:
                value = views.in_form_of({step: []}, value)
            inner = pointer.at(value, [step])
            if inner is MISSING:
                return value if isinstance(value, str) else f"{OPENING}value]"
            value = inner
        return value


def _outwards(indexes: Sequence[int], position: int, direction: int) -> Iterator[int]:
    """Yield sorted indexes from a position onwards in one direction, and then the rest."""
    split = bisect_left(indexes, position if direction == 1 else position + 1)
    if direction == 1:
        return chain(indexes[split:], indexes[:split])
    return chain(reversed(indexes[:split]), reversed(indexes[split:]))


def _own(trial: Bindings) -> Bindings:
    assert isinstance(trial, ChainMap)
    return trial.maps[0]


def _in_order_among_equals(partners: dict[int, int], stored: list[Json], live: list[Json]) -> dict[int, int]:
    """Return the pairs, with equal rows such as blank lines paired again so that as many as possible are in order."""
    order = [partners[index] for index in sorted(partners)]
    if order == sorted(order):
        return partners
    keys = {canonical(live[index]): canonical(stored[partner]) for index, partner in partners.items()}
    wanted = sorted(partners.values())
    sides = [[canonical(row) for row in stored], [keys.get(canonical(row), "") for row in live]]
    aligned = {
        right: left
        for left, right in diff.align(sides)
        if left is not None and right is not None and sides[0][left] == sides[1][right]
    }
    return aligned if len(aligned) >= len(wanted) and len(stored) != len(live) else partners


def _is_in_place(model: int, index: int, partners: dict[int, int], place: _Place) -> bool:
    """Return whether a left-over row stands between the same required rows as its model does."""
    if place.child(model).variation.repeats == "anywhere":
        return True
    return all((partner < model) == (other < index) for other, partner in partners.items())


def _likeness(row: Json) -> str:
    """Return what a row that was changed probably still has: the start of a line, or an object's first field."""
    if isinstance(row, dict):
        return re.sub(r"\d+", "", canonical(next(iter(row.items()), None)))[:40]
    return re.sub(r"\d+", "", jsontext.as_text(row))[:8]


def _type_of(value: Json) -> type:
    return float if is_number(value) else type(value)


def _is_equal(one: Json, other: Json) -> bool:
    if isinstance(one, dict | list):
        return canonical(one) == canonical(other)
    return _type_of(one) == _type_of(other) and bool(one == other)
