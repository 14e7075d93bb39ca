"""Compares what an agent now tells its model with what it told it in the recording.

Two texts are read side by side. Where they differ, one of the explanations must cover the difference: a placeholder's
value, a value that is carried on, or something incidental such as today's date. What is explained is remembered, so
that the model's replies can be given this run's values.
"""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from calltape_oracles.inference import names
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import KINDS, PLACEHOLDER, kind_of
from calltape_proxy.values import pointer
from calltape_proxy.values.payloads import embedded_json
from calltape_replay.playback.placeholder_match import possible_values
from calltape_replay.playback.task import incidental
from calltape_replay.playback.task.bindings import TaskBindings
from calltape_replay.playback.task.carried import ShortId, labelled_ids, labelled_values
from calltape_replay.playback.task.conversation import Role
from calltape_replay.playback.task.differences import common_length
from calltape_replay.playback.task.incidental import Surroundings

_WINDOW = 400  # no explanation begins further than this before a difference
_LABEL_LENGTH = 60
_SHORT_ID = 3
_MAX_NAME_WORDS = 5
_MAX_FREE_VALUE = 200
_OUTCOMES = frozenset(["error", "status", "exit", "reason"])
_CODE = re.compile(r"(?=.*\d)[A-Za-z][\w-]{2,}")

Ends = tuple[int, int]  # where an explanation ends, in the recorded text and in the live one


class LiveCall(NamedTuple):
    """What is known of the calls to a live service that lie behind a tool's result."""

    nouns: frozenset[str]
    writes: bool


@dataclass(frozen=True, repr=False)
class Evidence:
    """What every comparison in one playback goes by. `acted_on` is all that the recorded model said."""

    bindings: TaskBindings
    surroundings: Surroundings
    acted_on: str


class _Place(NamedTuple):
    """A difference. The texts agree for `run` characters from `old_start` and `new_start`."""

    old: str
    new: str
    old_start: int
    new_start: int
    run: int
    key: str

    @property
    def at(self) -> int:
        return self.old_start + self.run

    def in_new(self, position: int) -> int:
        return self.new_start + position - self.old_start

    def before(self, position: int) -> str:
        return (f"{self.key}: " + self.old[max(0, position - _LABEL_LENGTH) : position])[-_LABEL_LENGTH:]

    def covering(self, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """Yield the recorded text's matches that touch the difference."""
        for found in pattern.finditer(self.old, max(self.old_start, self.at - _WINDOW), self.at + _WINDOW):
            if found.start() > self.at:
                return
            if found.end() >= self.at:
                yield found


class Comparison:
    """One attempt to match a request with a recorded one. Nothing that it learns counts until `commit`."""

    def __init__(self, evidence: Evidence) -> None:
        self.carried = evidence.bindings.carried.copy()
        self.explained = 0
        self.has_doubt = False  # something matched that the user should still be told of
        self.earlier: list[Json] = []  # the recorded conversation so far
        self._evidence = evidence
        self._bindings = evidence.bindings
        self._surroundings = evidence.surroundings
        self._values: dict[str, Json] = {}  # by placeholder
        self._role: Role = "prompt"
        self._live: LiveCall | None = None
        self._carried_pattern = self.carried.pattern

    def same(self, old: Json, new: Json, role: Role, live: LiveCall | None = None) -> bool:
        """Return whether a recorded value and a live one differ only in ways that can be explained."""
        self._role, self._live = role, live
        self._carried_pattern = self.carried.pattern  # compiled once here, since a result may hold many new ids
        if role == "reply":
            old = self.carried.forward(old)
        if not self._same_value(old, new, ""):
            return False
        if live:
            self._note_unchanged_ids(old, new, live)
        return True

    def commit(self) -> None:
        """Make what was learned hold for the rest of the playback."""
        self._bindings.carried.update(self.carried)
        self._bindings.bind(list(self._values.items()))

    def _same_value(self, old: Json, new: Json, key: str) -> bool:
        if isinstance(old, dict) and isinstance(new, dict):
            return self._same_fields(old, new)
        if isinstance(old, list) and isinstance(new, list):
            return len(old) == len(new) and all(map(self._same_value, old, new, [key] * len(old)))
        if isinstance(old, dict | list) or isinstance(new, dict | list):
            return False
        if isinstance(old, str) and isinstance(new, str):
            if old == new:
                return True
            held_old, held_new = embedded_json(old), embedded_json(new)
            if held_old is not None and held_new is not None:
                return self._same_value(held_old, held_new, key)
        elif jsontext.canonical(old) == jsontext.canonical(new):
            return True
        elif any(value is None or isinstance(value, bool) for value in (old, new)):
            return False
        if (
            isinstance(old, str)
            and PLACEHOLDER.fullmatch(old)
            and (kind_of(old) == "secret" or not isinstance(new, str))
        ):
            return self._takes(old, new)
        if isinstance(old, str) != isinstance(new, str):
            return False
        return self._same_text(str(old), str(new), key)

    def _same_fields(self, old: dict[str, Json], new: dict[str, Json]) -> bool:
        added = [name for name in new if name not in old]
        for name, value in old.items():
            live_name = name
            if name not in new:  # an id or a private value may be a key
                if not (added and self._same_text(name, added[0], "")):
                    return False
                live_name = added.pop(0)
            if not self._same_value(value, new[live_name], name):
                return False
        self.has_doubt = self.has_doubt or bool(added)
        return not added or self._live is not None

    def _same_text(self, old: str, new: str, key: str) -> bool:
        old_start = new_start = 0
        while True:
            run = common_length(old, old_start, new, new_start)
            if old_start + run == len(old) and new_start + run == len(new):
                return True
            place = _Place(old, new, old_start, new_start, run, key)
            ends = next(filter(None, self._explanations(place)), None)
            if ends is None or ends == (old_start, new_start):
                return False
            self.explained += 1
            old_start, new_start = ends

    def _explanations(self, place: _Place) -> Iterator[Ends | None]:
        yield self._carried_value(place)
        yield self._private_value(place)
        yield self._stand_in_for_plain_value(place)
        if self._role == "reply":
            return
        yield self._token(place, incidental.LOOPBACK, lambda _, old, new: self.carried.add(old, new))
        yield self._token(place, incidental.MOMENT, self._is_other_moment)
        yield self._token(place, incidental.DIRECTORY_LINE, self._is_working_directory)
        yield self._token(place, incidental.PATH, self._is_moved_path)
        if self._live:
            yield self._token(place, incidental.TOKEN, self._is_new_id)
        for pattern in (incidental.UUID, incidental.WORD, incidental.TOKEN):
            yield self._token(place, pattern, self._is_random_id)
        yield self._token(place, incidental.NUMBER, self._is_incidental_number)
        yield self._whole_line(place)

    def _token(self, place: _Place, pattern: re.Pattern[str], judge: Callable[[str, str, str], bool]) -> Ends | None:
        for found in place.covering(pattern):
            live = pattern.match(place.new, place.in_new(found.start()))
            if live and live[0] != found[0] and judge(place.before(found.start()), found[0], live[0]):
                return found.end(), live.end()
        return None

    def _carried_value(self, place: _Place) -> Ends | None:
        for found in place.covering(self._carried_pattern):
            start, new = place.in_new(found.start()), self.carried.values[found[0]]
            if place.new.startswith(new, start):
                return found.end(), start + len(new)
        return None

    def _private_value(self, place: _Place) -> Ends | None:
        # Redaction puts a number's placeholder in quotes.
        quoted = PLACEHOLDER.match(place.old, place.at + 1) if place.old.startswith('"', place.at) else None
        if quoted and place.old.startswith('"', quoted.end()):
            number = re.compile(r"-?[\d.]+").match(place.new, place.in_new(place.at))
            if number and self._takes(quoted[0], number[0]):
                return quoted.end() + 1, number.end()
        for found in place.covering(PLACEHOLDER):
            if found.end() > place.at:
                for value, end in self._values_at(place, found):
                    if self._takes(found[0], value):
                        return found.end(), end
        return None

    def _values_at(self, place: _Place, found: re.Match[str]) -> Iterator[tuple[str, int]]:
        placeholder, start = found[0], place.in_new(found.start())
        for known in (self._values.get(placeholder), self._bindings.value_of(placeholder)):
            if known is not None and place.new.startswith(str(known), start):
                yield str(known), start + len(str(known))
        rest = place.old[found.end() : found.end() + _WINDOW]
        following = PLACEHOLDER.split(rest, maxsplit=1)[0]
        if following == place.old[found.end() :] and place.new.endswith(following):
            for value, end in possible_values(placeholder, place.new[: len(place.new) - len(following)], start, ""):
                yield _unescaped(value), end
        for length in (12, 2):
            if following:
                for value, end in possible_values(placeholder, place.new, start, following[:length]):
                    yield _unescaped(value), end

    def _takes(self, placeholder: str, value: Json) -> bool:
        """Return whether a value can be the one that a placeholder hides, and if so remember it."""
        bindings, kind = self._bindings, kind_of(placeholder)
        owner = bindings.owner(placeholder, value)
        if owner == placeholder:
            if placeholder not in bindings:
                self._values[placeholder] = value
            return True
        if kind == "secret":  # a playback has no key, and a live service gives new tokens
            fits = placeholder not in bindings.stand_ins or self._live is not None
        elif bindings.own_key and kind in KINDS and self._role != "context":
            fits = bindings.redactor.text(str(value)) == placeholder
        else:
            # The agent may know for itself a value that a service has already been given a stand-in for.
            has_stand_in = str(bindings.value_of(placeholder)) == bindings.stand_ins.get(placeholder)
            is_free = placeholder not in bindings or has_stand_in
            is_new = self._values.get(placeholder) == value or (
                placeholder not in self._values and value not in self._values.values()
            )
            fits = owner is None and is_free and is_new and _is_one_value(kind, str(value))
            if fits and has_stand_in and self._role == "result" and not self._live:
                self.has_doubt = True
        if fits:
            self._values[placeholder] = value
        return fits

    def _stand_in_for_plain_value(self, place: _Place) -> Ends | None:
        """A value that a service's reply had redacted may be in the clear here, where no field's name gave it away."""
        at = place.in_new(place.at)
        for placeholder, stand_in in self._bindings.stand_ins.items():
            start = place.new.find(stand_in, max(place.new_start, at - len(stand_in) + 1), at + len(stand_in))
            if start < 0:
                continue
            old_start, end = place.at - (at - start), start + len(stand_in)
            for length in (12, 1):
                for value, old_end in possible_values(placeholder, place.old, old_start, place.new[end : end + length]):
                    is_own = self._bindings.owner(placeholder, value) == placeholder
                    is_unknown = not (self._bindings.own_key or PLACEHOLDER.search(value))
                    if is_own or (is_unknown and _is_one_value(kind_of(placeholder), value)):
                        return old_end, end
        return None

    def _is_other_moment(self, before: str, old: str, new: str) -> bool:
        surroundings, role = self._surroundings, self._role
        was_now, is_now = surroundings.was_now(old), surroundings.is_now(new, time.time())
        if incidental.is_round_time(old) and incidental.is_round_time(new):  # it is always such a time in some zone
            was_now = is_now = False
        is_labelled = role != "result" and (incidental.names_now(before) or incidental.names_date(before))
        if is_labelled and role == "prompt" and not (was_now or incidental.names_now(before)):
            if self._is_users_choice(old):  # as in `Date: 2027-05-01`, for a booking
                return False
            self.has_doubt = True
        is_known = self.carried.times.get(old) == new or role == "context"
        is_system_date = role == "system" and re.search(r"\d{4}", old) is not None
        if is_known or is_labelled or (was_now and is_now) or (is_system_date and (was_now or is_now)):
            self.carried.times[old] = new
            return True
        if is_system_date:  # it may be a clock that the agent's own tests have set
            self.has_doubt = True
            return True
        if self._live and incidental.names_stamp(before):
            self.carried.add(old, new)
            return True
        return False

    def _is_working_directory(self, before: str, old: str, new: str) -> bool:
        is_named = " " in old + new and incidental.names_directory(before)
        return is_named and os.path.isdir(new) and self._add_paths(old, new)

    def _is_moved_path(self, before: str, old: str, new: str) -> bool:
        surroundings, role = self._surroundings, self._role
        if role == "result" and self.carried.text(old) != old:
            return False
        if incidental.names_directory(before) or surroundings.has_moved(old, new) or role == "context":
            return self._add_paths(old, new)
        if role != "system":
            return False
        self.has_doubt = self.has_doubt or not surroundings.is_here(new)
        return self._add_paths(old, new)

    def _add_paths(self, old: str, new: str) -> bool:
        self.carried.add(old, new)
        self.carried.add(*incidental.moved_roots(old, new))
        return True

    def _is_random_id(self, before: str, old: str, new: str) -> bool:
        if self._is_users_choice(old):
            return False
        if incidental.identifies_run(before, old, new):
            if len(old) > 5:
                self.carried.add(old, new)
            return True
        if not incidental.are_random(old, new):
            return False
        if self._role == "result" and self._was_seen(old):
            return False
        return self.carried.add(old, new)

    def _is_new_id(self, before: str, old: str, new: str) -> bool:
        """Return whether two words are the ids that two builds of a service gave to one thing."""
        assert self._live
        label = incidental.label_of(before)
        nouns = names.nouns(label)
        is_count = old.isdecimal() and label.endswith("s") and not label.lower().endswith("ids")
        if names.mentions(label, _OUTCOMES) or (is_count and not before.endswith("/")):
            return False
        is_named = names.id_likelihood(label) >= names.IdLikelihood.LIKELY
        if not is_named and self._live.writes:  # a key such as `number` means an id only for something new
            is_named = names.may_be_id_key(label) and not names.is_quantity_key(label)
        if not is_named or names.is_enum(label, old) or label == "code":
            is_measure = names.is_amount_key(label) or names.is_quantity_key(label) or names.is_enum(label, old)
            is_code = bool(_CODE.fullmatch(old) and _CODE.fullmatch(new))
            is_numbered = (old + new).isdecimal() and (before.endswith("#") or bool(nouns & self._live.nouns))
            is_known = any((short.old, short.new) == (old, new) for short in self.carried.short_ids)
            if is_known and (before.endswith(("#", "/")) or is_numbered):
                return True
            if is_measure or not (self._live.writes and (is_code or is_numbered)):
                return False
        is_only_source = not self._was_seen(old)
        if len(old) > _SHORT_ID:
            return is_only_source and self.carried.add(old, new)
        short = ShortId(nouns or self._live.nouns, old, new, is_only_source)
        is_known = any((other.old, other.new) == (old, new) for other in self.carried.short_ids)
        return (is_known or not self._was_given(short)) and self.carried.add_short_id(short)

    def _was_given(self, short: ShortId) -> bool:
        """Return whether the conversation already had this id for that kind of thing, as in `order 7`."""
        for step in self.earlier:
            tool = pointer.get(step, "/name") if isinstance(step, dict) and "arguments" in step else None
            for label, value in labelled_values(jsontext.as_text(step)):
                if value == short.old and _labels_kind(label, tool, short.nouns):
                    return True
        return False

    def _note_unchanged_ids(self, old: Json, new: Json, live: LiveCall) -> None:
        """An id that both builds gave must stay as it is, even if another thing's id has that number and changes."""
        in_new = set(labelled_ids(jsontext.as_text(new)))
        for label, value in labelled_ids(jsontext.as_text(old)):
            if len(value) <= _SHORT_ID and (label, value) in in_new:
                self.carried.add_short_id(ShortId(names.nouns(label) or live.nouns, value, value, False))

    def _is_incidental_number(self, before: str, old: str, new: str) -> bool:
        if self._role in ("result", "context") and incidental.is_measurement(before, old, new):
            return True
        if self._live and incidental.names_stamp(before):
            return True
        with contextlib.suppress(ValueError):
            return self._surroundings.is_unix_present(float(old), float(new), time.time())
        return False

    def _whole_line(self, place: _Place) -> Ends | None:
        """A line may be a fact about the machine, or JSON that a client has put amid its own words."""
        old, old_end = _line_at(place.old, place.at)
        new, new_end = _line_at(place.new, place.in_new(place.at))
        if self._role in ("context", "system") and incidental.describes_machine(old):
            return (old_end, new_end) if old.partition(":")[0] == new.partition(":")[0] else None
        held_old, held_new = embedded_json(old), embedded_json(new)
        if held_old is not None and held_new is not None and self._same_value(held_old, held_new, place.key):
            return old_end, new_end
        return None

    def _is_users_choice(self, value: str) -> bool:
        """A value that the user gave, and that the model acted on, says what the task is about."""
        return self._role == "prompt" and _was_used(value, self._evidence.acted_on)

    def _was_seen(self, value: str) -> bool:
        pattern = re.compile(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])")
        return any(pattern.search(jsontext.as_text(step)) for step in self.earlier)


def _labels_kind(label: str, tool: Json, kind: frozenset[str]) -> bool:
    """Return whether a label names this kind of thing. For a bare `id`, the name of the call that has it decides."""
    if nouns := names.nouns(label):
        return nouns == kind
    # A client may put the server's name before the tool's.
    return isinstance(tool, str) and names.may_be_id_key(label) and names.call_nouns(tool) >= kind


def _was_used(value: str, arguments: str) -> bool:
    """A date may go on with its time, but a short number must not be part of a longer one."""
    return re.search(rf"(?<!\d){re.escape(value)}(?!\d)", arguments) is not None


def _line_at(text: str, position: int) -> tuple[str, int]:
    end = text.find("\n", position)
    if end < 0:
        end = len(text)
    return text[text.rfind("\n", 0, position) + 1 : end], end


def _unescaped(value: str) -> str:
    """A value inside quoted JSON has its escapes."""
    if "\\" in value:
        with contextlib.suppress(ValueError):
            return str(jsontext.parse(f'"{value}"'))
    return value


def _is_one_value(kind: str, value: str) -> bool:
    """A name has no fixed form, but it must not swallow the sentence that follows it."""
    if kind == "name":
        lower_case = [word for word in value.split() if word.islower()]
        is_mixed = len(lower_case) < len(value.split()) and (
            any(len(word) > 3 for word in lower_case) or value.split()[-1].islower()
        )
        return len(value.split()) <= _MAX_NAME_WORDS and "\n" not in value and not is_mixed
    return kind not in KINDS or len(value) <= _MAX_FREE_VALUE
