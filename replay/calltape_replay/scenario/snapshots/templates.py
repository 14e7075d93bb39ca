"""Templates for strings and numbers that vary, and the test of a live value against one.

A template is text with holes:

    {{NAME}}, {{NAME+1}}   one of the snapshot's `values`, or a number or time at that distance from it
    {{NAME|OTHER}}         either of two values that were equal in every run, such as the ids of two tables
    {{any FORM}}           any value of a form, such as integer or uuid
    {{now}}, {{now+3600}}  a time during the run, or that many seconds after one
    {{earlier}}            a time before the run
    {{calendar}}           the stored date, time, weekday or year, or the same moved on with the clock
    {{setup}}              the stored time, or a later one at which the service was set up again
    {{elapsed days}}       the stored number, or the same moved by the days (hours, minutes, seconds) that have passed
    {{timing}}             the stored number; another is only noted
    {{size}}               the stored number; one within 1% of it is only noted
    {{braces}}             two opening braces

A placeholder in a template is a hole too, for the private value that it stands for.
"""

import re
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import NamedTuple

from calltape_oracles.inference.generalize import UUID
from calltape_proxy.privacy.placeholder import PLACEHOLDER, kind_of
from calltape_replay.scenario.snapshots import clock
from calltape_replay.scenario.snapshots.clock import DAY, Moment, Window
from calltape_replay.scenario.snapshots.format import Snapshot, Value
from calltape_replay.scenario.snapshots.observing import Run, stored_window

NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?"
LOOPBACK = r"(?:127\.0\.0\.1|localhost|\[::1\]):\d{2,5}"
_SPAN = r"\d+ ?(?:years?|months?|weeks?|days?|hours?|hrs?|minutes?|mins?|seconds?|secs?|[wdhms])(?![A-Za-z])"
SPANS = rf"(?<![\w.]){_SPAN}(?:,? (?:and )?{_SPAN}|{_SPAN})+"
AGO = rf"(?:(?<![\w.])(?:{_SPAN},? )+|\b(?:an?|a few) [a-z]+ )ago\b|\bjust now\b"
FORMS = {
    "integer": r"-?\d+",
    "number": NUMBER,
    "amount": r"-?\d[\d,]*(?:\.\d+)?",
    "uuid": UUID,
    **{f"hex{length}": f"[0-9a-fA-F]{{{length}}}" for length in (24, 32, 40, 64)},
    "word": r"[\w+/=.~%-]+?",
    "token": r"\S+?",
    "address": LOOPBACK,
    "time": clock.TIME,
    "duration": rf"{AGO}|{SPANS}|{_SPAN}|yesterday|last [a-z]+",
    "space": r"\s*",
    "text": r".+?",
    "anything": r".*?",
}
UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": DAY}
_KEYWORD_PATTERNS = {
    "now": clock.TIME,
    "earlier": clock.TIME,
    "setup": clock.TIME,
    "calendar": rf"{clock.TIME}|[A-Za-z]+day|\d{{4}}",
    "elapsed": NUMBER,
    "timing": NUMBER,
    "size": NUMBER,
    "braces": r"\{\{",
}
KEYWORDS = frozenset(("any", *_KEYWORD_PATTERNS))
_HOLE = re.compile(
    rf"\{{\{{(?P<name>[A-Za-z_]\w*)(?P<twins>(?:\|\w+)*)(?: (?P<detail>\w+))?"
    rf"(?P<offset>[+-]\d+(?:\.\d+)?)?\}}\}}|{PLACEHOLDER.pattern}"
)
_PLURAL = re.compile(r"^( \+[a-z]{3,}?)s?\b")  # one row, and then two rows
_ABSENT_WORDS = frozenset(("undefined", "null", "None", "NaN", "nil"))
Bindings = MutableMapping[str, str]


class Hole(NamedTuple):
    """A place in a template. For a placeholder, `name` is the whole placeholder."""

    name: str
    detail: str = ""
    offset: Decimal = Decimal(0)
    twins: tuple[str, ...] = ()


class Mismatch(NamedTuple):
    """Why a value does not fit, as a clause or an empty string. One that does not fail is a note."""

    reason: str = ""
    fails: bool = True
    is_tied: bool = False  # it disagrees with a value that the run showed elsewhere


@lru_cache(maxsize=4096)
def parse(template: str) -> tuple[str | Hole, ...]:
    """Return a template's literal strings and holes."""
    parts: list[str | Hole] = []
    end = 0
    for found in _HOLE.finditer(template):
        parts.append(template[end : found.start()])
        twins = tuple((found["twins"] or "").split("|")[1:])
        parts.append(Hole(found["name"] or found[0], found["detail"] or "", Decimal(found["offset"] or 0), twins))
        end = found.end()
    parts.append(template[end:])
    return tuple(part for part in parts if part != "")


def literal(text: str) -> str:
    """Return the template of exactly this text."""
    return text.replace("{{", "{{braces}}")


def problem(template: str, values: Iterable[str]) -> str | None:
    """Return what is wrong with a template, as the end of a sentence, or None."""
    for hole in parse(template):
        if isinstance(hole, str) or hole.name.startswith("["):
            continue
        if hole.name == "any" and hole.detail not in FORMS:
            return f"has an unknown form after `any`. Use one of: {', '.join(FORMS)}."
        if hole.name == "elapsed" and hole.detail not in UNITS:
            return f"needs a unit after `elapsed`. Use one of: {', '.join(UNITS)}."
        for name in (hole.name, *hole.twins):
            if name not in KEYWORDS and name not in values:
                return f"names '{name}', which is not one of the snapshot's `values`."
    return None


def hole_of(value: Value) -> Hole:
    """Return the hole that any first occurrence of a value must fit."""
    if value.form in FORMS:
        return Hole("any", value.form)
    hole = parse(f"{{{{{value.form}}}}}")[0]
    return hole if isinstance(hole, Hole) else Hole("any", value.form)


def quantity(text: str) -> Decimal | None:
    """Return a number, or a time in seconds, or None for any other text."""
    try:
        number = Decimal(text.replace(",", ""))
        return round(number, 6) if number.is_finite() else None
    except InvalidOperation:
        moment = clock.read(text)
        return round(Decimal(moment.seconds), 3) if moment else None


def spelled(number: Decimal) -> str:
    """Return a number with no needless zeros."""
    return f"{number.normalize():f}"


@dataclass(repr=False)
class Templates:
    """Tests one run's values against a snapshot's templates. `zones` are the time zones that the run's replies name."""

    snapshot: Snapshot
    run: Run
    zones: frozenset[int]

    def __post_init__(self) -> None:
        self._then = stored_window(self.snapshot)
        self._days = clock.days_passed(self._then, self.run.window, self.zones)

    def mismatch(self, template: str, sample: str, text: str, bound: Bindings) -> Mismatch | None:
        """Return why the text does not fit, or None if it does. Values that it shows first are added to `bound`."""
        parts = parse(template)
        holes = [part for part in parts if isinstance(part, Hole)]
        # Where a value is known, it marks the ends of its neighbours too.
        found = self._pieces(parts, text, bound) or self._pieces(parts, text, None)
        if found is None:
            return Mismatch()
        stored = self._pieces(parts, sample, None) or found
        problems = [self._check(*each, bound) for each in zip(holes, stored, found, strict=True)]
        return max(filter(None, problems), key=lambda problem: problem.fails, default=None)

    def filled(self, template: str, sample: str, bound: Bindings) -> str:
        """Return the sample with this run's values in place of the stored ones, as far as they are known."""
        parts = parse(template)
        stored = self._pieces(parts, sample, None)
        if stored is None:
            return sample
        pieces = iter(stored)
        text = ""
        for part in parts:
            if isinstance(part, str):
                text += part
                continue
            piece = next(pieces)
            text += piece if PLACEHOLDER.search(piece) else self._known(part, bound) or piece
        return text

    def adopt(self, template: str, sample: str, message: str, other: str, bound: Bindings) -> str:
        """Return a stored message with the values that another wording of it has for the holes that are still open."""
        parts = parse(template)
        holes = [part for part in parts if isinstance(part, Hole)]
        for hole, piece in zip(holes, self._pieces(parts, sample, None) or [], strict=False):
            if hole.name.startswith("[") or self._known(hole, bound) or not piece:
                continue
            pattern = self._pattern(hole)
            if pattern.startswith((FORMS["word"], FORMS["token"], FORMS["text"])):
                pattern = r"[\w+/=~-]*\d[\w+/=~-]*"
            for found in re.finditer(rf"(?<![A-Za-z0-9])(?:{pattern})(?![A-Za-z0-9])", other):
                is_new = found[0] == piece or found[0] not in re.findall(r"[\w.:+-]*\w", message)
                if is_new and not self._check(hole, piece, found[0], dict(bound)):
                    self._check(hole, piece, found[0], bound)
                    message = re.sub(rf"(?<![A-Za-z0-9]){re.escape(piece)}(?![A-Za-z0-9])", found[0], message, count=1)
                    break
        return message

    def _pieces(self, parts: tuple[str | Hole, ...], text: str, bound: Bindings | None) -> list[str] | None:
        pattern = ""
        for index, part in enumerate(parts):
            if isinstance(part, str):
                words = _literal_pattern(part, is_padding=len(parts) > 1 and (index > 0 or not part.strip()))
                follows_count = index > 0 and self._pattern(parts[index - 1]).startswith(FORMS["integer"])
                pattern += _PLURAL.sub(r"\1s?", words) if follows_count else words
                continue
            known = None if bound is None or part.offset else self._known(part, bound)
            pattern += f"({re.escape(known) if known else self._pattern(part)})"
        found = re.fullmatch(pattern, text, re.DOTALL)
        return list(found.groups()) if found else None

    def _pattern(self, hole: str | Hole) -> str:
        assert isinstance(hole, Hole)
        value = self.snapshot.values.get(hole.name)
        if value:
            return FORMS["anything"] if value.given else self._pattern(hole_of(value))
        if hole.name == "any":
            # Offline, a placeholder stands where the run would have a real value.
            return rf"{FORMS[hole.detail]}|\[private:[\w.:-]+\]"
        return _KEYWORD_PATTERNS.get(hole.name, FORMS["text"])

    def _known(self, hole: Hole, bound: Bindings) -> str | None:
        value = self.snapshot.values.get(hole.name)
        if value and value.given:
            return self.run.given.get(value.given)
        known = bound.get(hole.name) or self.run.given.get(hole.name)
        if known is None or not hole.offset:
            return known
        number = quantity(known)
        if number is None or not re.fullmatch(NUMBER, known):
            return None
        return spelled(number + hole.offset)

    def _check(self, hole: Hole, stored: str, text: str, bound: Bindings) -> Mismatch | None:
        if hole.name.startswith("["):
            return self._check_private(hole.name, text, bound)
        for twin in hole.twins:
            if twin in bound and self._check_value(Hole(twin, offset=hole.offset), stored, text, bound) is None:
                return None
        if hole.name in self.snapshot.values:
            return self._check_value(hole, stored, text, bound)
        if hole.name == "timing":
            return None if text == stored else Mismatch("it looks like a measurement of time", fails=False)
        if hole.name == "size" and text != stored:
            is_close = abs(float(text) - float(stored)) <= float(stored) / 100
            return Mismatch("it is within 1% of the stored size", fails=False) if is_close else Mismatch()
        if hole.name == "elapsed":
            return self._check_elapsed(UNITS[hole.detail], stored, text)
        if hole.name == "calendar":
            return self._check_calendar(stored, text)
        if hole.name in ("braces", "size"):
            return None
        if hole.name == "any" and hole.detail != "time":
            return Mismatch() if text in _ABSENT_WORDS and text != stored else None
        return self._check_time(hole, stored, text)

    def _check_private(self, placeholder: str, text: str, bound: Bindings) -> Mismatch | None:
        if text == placeholder:
            return None
        other = Mismatch("it is another private value")
        known = self.run.given.get(placeholder)
        if known is not None:
            return None if _same_private(known, text) else other
        if self.run.placeholder:
            return None if self.run.placeholder(kind_of(placeholder), text) == placeholder else other
        if text in _ABSENT_WORDS:
            return other
        if kind_of(placeholder) == "email" and "@" not in text and not PLACEHOLDER.fullmatch(text):
            return other
        if placeholder not in bound and self._stands_for_another(placeholder, text, bound):
            return Mismatch("it is the private value that belongs in another place")
        return None if _same_private(bound.setdefault(placeholder, text), text) else other

    def _stands_for_another(self, placeholder: str, text: str, bound: Bindings) -> bool:
        """Values of one kind that differed in calibration must still differ, though the key to them is missing."""
        kind = kind_of(placeholder)
        if bound.setdefault(f"{kind} {text}", placeholder) != placeholder:
            return True
        supplied = (name for name, value in self.run.given.items() if value == text and PLACEHOLDER.fullmatch(name))
        return any(kind_of(name) == kind for name in supplied)

    def _check_value(self, hole: Hole, stored: str, text: str, bound: Bindings) -> Mismatch | None:
        value = self.snapshot.values[hole.name]
        if value.given:
            return None if self.run.given.get(value.given, text) == text else Mismatch("the run sent another value")
        number = quantity(text)
        if hole.name in bound:
            earlier = quantity(bound[hole.name])
            is_same = not hole.offset and text == bound[hole.name]
            is_measured = value.form in ("integer", "number", "amount", "time")
            if is_same or (is_measured and None not in (number, earlier) and number == (earlier or 0) + hole.offset):
                return None
            relation = f"'{hole.name}' {hole.offset:+}" if hole.offset else f"the same as '{hole.name}'"
            return Mismatch(f"in calibration it was always {relation}, which this run showed elsewhere", is_tied=True)
        first = self._check(hole_of(value), stored, text, bound)
        if number is None:
            bound[hole.name] = text
            return first
        bound[hole.name] = spelled(number - hole.offset) if hole.offset else text
        return first or _check_counter(value, number - hole.offset)

    def _check_elapsed(self, unit: int, stored: str, text: str) -> Mismatch | None:
        moved = abs(float(text) - float(stored))
        if not moved:
            return None
        now = self.run.window
        shortest, longest = now.started - self._then.ended, now.ended - self._then.started
        is_in_step = shortest / unit - 1 <= moved <= longest / unit + 1
        if unit == UNITS["hours"]:  # soon after calibration, one hour more or less is likelier to be a fault
            is_in_step = is_in_step and longest > unit / 2
        if unit == DAY:
            is_in_step = moved in self._days or moved == longest // DAY
        return Mismatch("it has moved with the clock", fails=False) if is_in_step else Mismatch()

    def _check_calendar(self, stored: str, text: str) -> Mismatch | None:
        if text == stored:
            return None
        if stored in clock.WEEKDAYS and text in clock.WEEKDAYS:
            shift = clock.WEEKDAYS.index(text) - clock.WEEKDAYS.index(stored)
            if any((shift - days) % 7 == 0 for days in self._days):
                return Mismatch("it has moved with the calendar", fails=False)
            return Mismatch("it has not moved with the calendar")
        before, after = clock.read(stored), clock.read(text)
        if before is None or after is None:
            year = datetime.fromtimestamp(self.run.window.ended, UTC).year
            return None if stored.isdecimal() and text == str(year) else Mismatch()
        if before.shape == after.shape and self._has_kept_pace(before, after):
            return None
        return Mismatch()

    def _has_kept_pace(self, before: Moment, after: Moment) -> bool:
        wall_shift = after.seconds + (after.zone or 0) - before.seconds - (before.zone or 0)
        if before.has_date and any(days and wall_shift == days * DAY for days in self._days):
            return True
        if before.resolution > 60 or not (before.is_round and after.is_round):
            return False
        offset = before.near(self._then.started) - self._then.started
        return self.run.window.holds(after, offset, slack=60 + self.snapshot.seconds)

    def _check_time(self, hole: Hole, stored: str, text: str) -> Mismatch | None:
        before, after, now = clock.read(stored), clock.read(text), self.run.window
        if after is None:
            return None if text == stored else Mismatch("it is not a valid time")
        if before and before.shape != after.shape:
            return Mismatch("the time is written in another way")
        if hole.name == "now" and not now.holds(after, float(hole.offset)):
            error = after.near(now.started) - float(hole.offset) - now.started
            wanted = f"{duration(float(hole.offset))} from the clock" if hole.offset else "the time of the run"
            return Mismatch(f"it should be {wanted}, and is off by {duration(error)}")
        if hole.name == "now" and before:
            return self._check_zone(before.zone or 0, after.zone or 0)
        if hole.name == "earlier" and after.seconds > now.started + min(after.resolution, 1) + 0.005:
            return Mismatch("it should be a time before this run")
        if hole.name == "setup" and before and not _is_later_setup(before, after, now):
            return Mismatch()
        return None

    def _check_zone(self, stored: int, live: int) -> Mismatch | None:
        """The right instant may be in the wrong time zone. A service that writes local time follows its machine."""
        if live == stored or (stored, live) == (self.snapshot.zone, clock.local_zone(self.run.window.started)):
            return None
        if abs(live - stored) == UNITS["hours"]:
            return Mismatch("its time zone has moved by an hour, as for daylight saving time", fails=False)
        return Mismatch("it is in another time zone")


def _is_later_setup(before: Moment, after: Moment, now: Window) -> bool:
    shift = after.seconds - before.seconds
    is_zone_error = shift % 900 == 0
    return shift == 0 or (shift > 0 and not is_zone_error and after.seconds < now.started)


def _check_counter(value: Value, number: Decimal) -> Mismatch | None:
    if value.at_least is not None and number < Decimal(str(value.at_least)):
        return Mismatch(f"it has only risen, from {spelled(Decimal(str(value.at_least)))}")
    sample = quantity(str(value.sample))
    if value.step and sample is not None and (number - sample) % Decimal(str(value.step)):
        return Mismatch(f"each run has moved it by {spelled(Decimal(str(value.step)))}")
    return None


def _same_private(one: str, other: str) -> bool:
    return one == other or ("@" in one and one.lower() == other.lower().replace("%40", "@"))


def _literal_pattern(text: str, *, is_padding: bool) -> str:
    """Spaces beside a hole may pad a column, whose width follows the value. A line's own indentation is exact."""
    indentation = "" if is_padding else text[: len(text) - len(text.lstrip(" "))]
    words = re.split(" +", text[len(indentation) :])
    return indentation + " +".join(map(re.escape, words))


def duration(seconds: float) -> str:
    """Return a signed length of time in its largest unit, such as `+1 h`."""
    for unit, size in (("d", DAY), ("h", 3600), ("min", 60)):
        if abs(seconds) >= size * 0.98:
            return f"{round(seconds / size, 1):+g} {unit}"
    return f"{seconds:+.0f} s"
