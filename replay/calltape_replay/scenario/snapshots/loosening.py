"""Makes the template of one string or number from what each run had there. It loosens the smallest parts that moved."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise

from calltape_oracles.inference import names
from calltape_oracles.inference.generalize import UUID, looks_generated
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_replay.scenario.snapshots import clock, templates
from calltape_replay.scenario.snapshots.clock import DAY, Moment
from calltape_replay.scenario.snapshots.naming import MIN_NOISY_SIZE, SIZES, Origin, Texts, Use, Variables
from calltape_replay.scenario.snapshots.samples import MARK, Sample
from calltape_replay.scenario.snapshots.templates import AGO, FORMS, LOOPBACK, SPANS

# A string is never split inside one of these.
ATOM = rf"\[private:[\w.:-]+\]|\ue000[^\ue001]*\ue001|{UUID}|{clock.TIME}|{LOOPBACK}|{AGO}|{SPANS}"
_DECIMAL = r"(?<![\w.])\d{1,3}(?:,\d{3})+(?:\.\d+)?(?!\d)|(?<![\w.])\d+\.\d+(?![.\d])"
_LEVELS = [
    re.compile(rf"{ATOM}|{_DECIMAL}|(?P<cut>{separator})")
    for separator in (r"""\s+|["'`()\[\]{}<>,;|]""", r"[/?&=:#@\\*!$€£¥%]", r"[-_.+]")
]
_LEVELS += [re.compile(rf"(?P<cut>{ATOM})"), re.compile(rf"(?P<cut>{_DECIMAL}|\d+)")]
_ATOM = re.compile(ATOM)
# The digits of a counter in hex or base 62 turn into letters later, though a few runs may not show that.
_ENCODED = re.compile(
    r"\d[A-Za-z]+\d+[A-Za-z]+\d|\d[A-Za-z]{2,}\d|[A-Za-z]{2}\d+[A-Za-z]+\d|[a-z][A-Z]\d|^(?=.*[a-f])[0-9a-f]{12,}$"
)
_WEEKDAY = "|".join(clock.WEEKDAYS)
_STEADY_PIECE = re.compile(rf"{ATOM}|\b(?:{_WEEKDAY})\b|{_DECIMAL}|[A-Za-z0-9][\w-]*", re.ASCII)
_TIMING_KEY = re.compile(
    r"took|elapsed|latency|runtime|uptime|(response|process|execution|query|exec)\w*time|(?<=_)ms$"
)
_UNIT_AFTER = re.compile(r" ?(day|hour|minute|min|second|sec)s?\b")
_TIMING_AFTER = re.compile(r" ?(ms|milliseconds|µs)\b")
_UNITS = {"day": "days", "hour": "hours", "min": "minutes", "sec": "seconds"}
_SETUP_AGE = 2 * DAY
_CALENDAR_RANGE = (-32 * DAY, 400 * DAY)
_MAX_STEADY_TIMING = 100
_MIN_TOKEN = 16
_LONG_PAUSE = 10
_MAX_QUOTED = 24


@dataclass(frozen=True)
class Loose:
    """A hole that names no value, and the reason for it."""

    hole: str
    why: str


Part = str | Loose | Use
Guesser = Callable[[str, str, Origin], Part | None]  # takes a piece, the text before it, and where it stands


@dataclass(frozen=True, repr=False)
class Loosener:
    """Makes templates. For rows that earlier runs left, it has no `variables`, and `samples` has one for each row."""

    samples: Sequence[Sample]
    variables: Variables | None
    sent: Collection[str]
    guess: Guesser | None = None
    has_writes: bool = True

    def parts(self, texts: Texts, origin: Origin) -> list[Part] | None:
        """Return the template's parts, or None if the recording differs in a way that no clock or id explains."""
        live = self._live(texts)
        is_steady = len(set(live)) == 1 and (len(live) > 1 or len(set(filter(None, texts))) <= 1)
        if is_steady:
            return self._steady_with_recording(texts, origin)
        return self._varying(texts, origin, 0)

    def _live(self, texts: Texts) -> list[str]:
        pairs = [(text, sample) for text, sample in zip(texts, self.samples, strict=True) if text is not None]
        return [text for text, sample in pairs if not sample.recorded] or [text for text, _ in pairs]

    def _steady_with_recording(self, texts: Texts, origin: Origin) -> list[Part] | None:
        latest, first = texts[-1] or "", self.samples[0]
        recorded = texts[0] if first.recorded else None
        if recorded is None or first.unmarked(recorded) == first.unmarked(latest):
            return self._steady(latest, origin)
        old, new = _STEADY_PIECE.findall(recorded), _STEADY_PIECE.findall(latest)
        if len(old) != len(new) or _STEADY_PIECE.sub("", recorded) != _STEADY_PIECE.sub("", latest):
            return None
        slow = {}
        for before, after in zip(old, new, strict=True):
            if first.unmarked(before) != first.unmarked(after):
                slow[after] = self._slow_piece(before, after, origin)
        if None in slow.values():
            return None
        return self._steady(latest, origin, slow)

    def _slow_piece(self, recorded: str, piece: str, origin: Origin) -> Part | None:
        """Return the part for a piece that differed from the recording, and then stayed the same."""
        why = "it differed from the recording"
        if MARK.fullmatch(piece) or re.fullmatch(LOOPBACK, piece) or piece in clock.WEEKDAYS:
            return self._steady_piece(piece, "", "", origin) or piece
        if all(re.fullmatch(FORMS["duration"], text) for text in (recorded, piece)):
            return Loose("any duration", why)
        if PLACEHOLDER.fullmatch(piece) or PLACEHOLDER.fullmatch(recorded):
            return piece  # the recording may have been redacted under another key or other settings
        moment = clock.read(piece)
        if moment and clock.read(recorded):
            part = self._steady_piece(piece, "", "", origin)
            return part if part and moment.is_round else Loose("any time", why)
        if piece.isdecimal() and recorded.isdecimal() and self._unit_of(origin, ""):
            return Loose("any integer", why)
        is_random = all(
            looks_generated(origin.key, text, self.samples[-1].window.started) for text in (recorded, piece)
        )
        if is_random or (piece.isdecimal() and recorded.isdecimal() and origin.key in ("pid", "port")):
            return Loose(f"any {form_of([recorded, piece])}", why)
        return None

    def _steady(self, text: str, origin: Origin, chosen: dict[str, Part | None] | None = None) -> list[Part]:
        """Return the parts of a text that did not move. Some would, on another day or another machine."""
        parts: list[Part] = []
        end = 0
        for found in _STEADY_PIECE.finditer(text):
            before, after = text[max(0, found.start() - 12) : found.start()], text[found.end() : found.end() + 14]
            part = (chosen or {}).get(found[0]) or self._steady_piece(found[0], before, after, origin)
            if part is not None:
                parts += [text[end : found.start()], part]
                end = found.end()
            elif "-" in found[0].strip("-") or "_" in found[0].strip("_"):
                parts += [text[end : found.start()], *self._steady_within(found[0])]
                end = found.end()
        return [*parts, text[end:]]

    def _steady_within(self, word: str) -> list[Part]:
        """A word such as INV-20260105-A may hold today's date."""
        if _ATOM.fullmatch(word):
            return [word]
        pieces = re.split(rf"({clock.TIME}|(?<=-)20\d\d(?=-))", word)
        return [(self._calendar_piece(piece) if index % 2 else None) or piece for index, piece in enumerate(pieces)]

    def _steady_piece(self, piece: str, before: str, after: str, origin: Origin) -> Part | None:
        marked = MARK.fullmatch(piece)
        if marked:
            return self.variables.given(marked[1]) if self.variables else Loose("any anything", "each run has its own")
        if piece in self.sent:
            return None
        if re.fullmatch(LOOPBACK, piece):
            return Loose("any address", "the service may listen on another port")
        if re.fullmatch(AGO, piece):
            return Loose("any duration", "it is relative to the present")
        guessed = self.guess(piece, before, origin) if self.guess else None
        if guessed:
            return guessed
        if re.fullmatch(templates.NUMBER, piece) and not clock.read(piece):
            is_whole_value = not (before or after)
            is_timing = _TIMING_AFTER.match(after) or (is_whole_value and _is_timing_key(origin.key))
            if is_timing and not self._is_setting(piece, origin):
                return Loose("timing", "it looks like a measurement of time")
            is_size = names.mentions(origin.key, SIZES) if is_whole_value else after.startswith(" bytes")
            if is_size and float(piece) >= MIN_NOISY_SIZE and self.has_writes:
                return Loose("size", "a size moves a little with the ids and times that it holds")
            unit = self._unit_of(origin if is_whole_value else None, after)
            if unit:
                return Loose(f"elapsed {unit}", f"it may count {unit}")
        return self._calendar_piece(piece)

    def _is_setting(self, number: str, origin: Origin) -> bool:
        """A measurement this large would not be the same in several runs, as `timeout_ms: 5000` is."""
        is_uptime = "uptime" in names.words(origin.key)  # in minutes or hours, it does hold still
        return len(self.samples) > 2 and float(number) >= _MAX_STEADY_TIMING and not is_uptime

    def _unit_of(self, origin: Origin | None, after: str) -> str | None:
        """Return the unit of a number that may count up to or down from some moment."""
        found = _UNIT_AFTER.match(after)
        if found:
            return _UNITS.get(found[1]) or _UNITS[found[1][:3]]
        words = names.words(origin.key) if origin else ()
        if {"ttl", "countdown"} & set(words) or words[-2:] == ("expires", "in"):
            return "seconds"
        if {"left", "remaining", "until", "since", "ago", "age", "old", "to", "in"}.isdisjoint(words):
            return None
        return next((word for word in words if word in templates.UNITS), None)

    def _calendar_piece(self, piece: str) -> Part | None:
        window = self.samples[-1].window
        today = datetime.fromtimestamp(window.started, UTC)
        if piece in clock.WEEKDAYS:
            is_near = (clock.WEEKDAYS.index(piece) - today.weekday()) % 7 in (6, 0, 1)
            return self._moving("it may be today's weekday") if is_near else None
        if piece == str(today.year):
            return self._moving("it may be the current year")
        moment = clock.read(piece)
        if moment is None:
            return None
        if not moment.has_date:
            is_now = moment.resolution == 60 and (window.started - moment.seconds + 5) % 900 < 70 + _length(window)
            return self._moving("it may be the time of day") if is_now else None
        age = window.ended - moment.seconds
        if not moment.is_round:
            is_recent = -14 * 3600 * (moment.zone is None) <= age < _SETUP_AGE
            return Loose("setup", "it is recent, so it may be when the service was set up") if is_recent else None
        if any(piece[:10] in text for text in self.sent) or not _CALENDAR_RANGE[0] < -age < _CALENDAR_RANGE[1]:
            return None
        return self._moving("it may follow today's date")

    def _moving(self, why: str) -> Loose:
        return Loose("calendar" if self.variables else "any anything", why)

    def _varying(self, texts: Texts, origin: Origin, level: int) -> list[Part]:
        live = self._live(texts)
        if len(set(live)) == 1 and (len(live) > 1 or len(set(filter(None, texts))) <= 1):
            parts = self._steady_with_recording(texts, origin) if level else None
            return parts if parts is not None else self._steady(live[0], origin)
        is_whole = all(_ATOM.fullmatch(text) or re.fullmatch(templates.NUMBER, text) for text in live)
        if is_whole or level == len(_LEVELS):
            return [self._hole(texts, origin)]
        splits = [None if text is None else _split(text, level) for text in texts]
        model = splits[-1] or []
        if self.samples[0].recorded and len(live) > 1 and not _is_like(splits[0], model, level):
            texts, splits = [None, *texts[1:]], [None, *splits[1:]]
        if not all(split is None or _is_like(split, model, level) for split in splits):
            return self._with_common_ends(texts, splits, origin) if level == 0 else [self._hole(texts, origin)]
        live_splits = [_split(text, level) for text in live]
        if level in (1, 2) and _is_cut_by_chance(live_splits):
            return [self._hole(texts, origin)]
        parts = []
        for index, piece in enumerate(model):
            column = [None if split is None else split[index] for split in splits]
            is_separator = index % 2 and level < 3
            if is_separator:
                parts.append(piece)
                continue
            if level == 2 and len(set(self._live(column))) == 1 and self._is_part_of_clock(piece):
                # It stands beside a part that varies, as in 26.01.05-17.
                parts.append(Loose("any integer", "it may be part of a time"))
                continue
            inner = replace(origin, key=_word_before(model, index) or origin.key) if len(model) > 1 else origin
            parts += self._varying(column, inner, level + 1)
        return parts

    def _is_part_of_clock(self, piece: str) -> bool:
        now = datetime.fromtimestamp(self.samples[-1].window.started, UTC)
        return piece in now.strftime("%Y %y %m %d %H %M %Y%m %y%m %y%m%d %m%d %H%M").split()

    def _with_common_ends(self, texts: Texts, splits: list[list[str] | None], origin: Origin) -> list[Part]:
        """Return the words that all the texts start and end with, and one hole between them."""
        known = [split for split in splits if split is not None]
        shortest = min(map(len, known))
        head = next((count for count in range(shortest) if len({split[count] for split in known}) > 1), shortest)
        tail = 0
        while head + tail < shortest and len({split[-1 - tail] for split in known}) == 1:
            tail += 1
        middles = [None if split is None else "".join(split[head : len(split) - tail]) for split in splits]
        model = known[-1]
        start, end = "".join(model[:head]), "".join(model[len(model) - tail :])
        return [*self._steady(start, origin), self._hole(middles, origin), *self._steady(end, origin)]

    def _hole(self, marked: Texts, origin: Origin) -> Part:
        texts = [text and sample.unmarked(text) for text, sample in zip(marked, self.samples, strict=True)]
        live = self._live(texts)
        moments = [clock.read(text) for text in live]
        if all(moments) and self._are_times(moments):
            return self._time_hole(texts, origin)
        form = form_of(live)
        if texts[0] and self.samples[0].recorded and form == "integer":
            form = form_of([*live, texts[0]]) if re.fullmatch(FORMS["amount"], texts[0]) else form
        why = _describe(texts)
        if all(re.fullmatch(FORMS["duration"], text) for text in live) and " " in "".join(live):
            return Loose("any duration", why)
        if form in ("integer", "number") and self._measures_time(texts, origin):
            return Loose("any number", why)
        if self.variables is None or form == "anything":
            return Loose(f"any {form}", why)
        return self.variables.use(texts, form, origin, why)

    def _measures_time(self, texts: Texts, origin: Origin) -> bool:
        """Return whether a number is a timing, an uptime or a countdown. Two of those can agree by chance."""
        if _is_timing_key(origin.key) or self._unit_of(origin, "") or "seconds" in names.words(origin.key):
            return True
        seen = [
            (float(text), sample.window)
            for text, sample in zip(texts, self.samples, strict=True)
            if text and re.fullmatch(templates.NUMBER, text)
        ]
        steps = {later[0] - earlier[0] for earlier, later in pairwise(seen)}
        keeps_pace = all(
            later[1].started - earlier[1].ended - 1
            <= abs(later[0] - earlier[0])
            <= later[1].ended - earlier[1].started + 1
            for earlier, later in pairwise(seen)
        )
        # A count may be ahead of the recording too, after a trial run, but then it moves by equal steps.
        is_even = len({later[0] - earlier[0] for earlier, later in pairwise(seen[1:])}) == 1
        may_be_count = is_even and seen[-1][0] > seen[0][0] and seen[1][1].started - seen[0][1].ended < _LONG_PAUSE
        return len(steps) > 1 and keeps_pace and not (origin.is_id or origin.is_count or may_be_count)

    def _are_times(self, moments: list[Moment | None]) -> bool:
        """A number of ten digits is a time only if it is near the present."""
        now = self.samples[-1].window.started
        digits = [moment for moment in moments if moment and moment.shape.startswith(("unix", "compact"))]
        return all(abs(moment.seconds - now) < _CALENDAR_RANGE[1] for moment in digits)

    def _time_hole(self, texts: Texts, origin: Origin) -> Part:
        pairs = zip(texts, self.samples, strict=True)
        read = [(clock.read(text), sample) for text, sample in pairs if text and not sample.recorded]
        seen = [(moment, sample.window) for moment, sample in read if moment]
        latest = self.samples[-1].window
        if self.variables is None:
            is_past = all(moment.has_date and moment.seconds <= latest.started for moment, _ in seen)
            return Loose("earlier" if is_past else "any time", "an earlier run made it")
        if not seen or _is_of_previous_run(seen):
            return Loose("any time", "it is the time of an earlier run")
        if all(moment.is_round and moment.resolution <= 60 for moment, _ in seen) and _is_one_tick(seen):
            return Loose("calendar", "it followed the clock, to the minute")
        instants = [moment.near(latest.started) for moment, _ in seen]
        if instants != sorted(instants) and not seen[-1][0].has_date:
            return Loose("any time", "it may be a countdown")
        offset = clock.offset_from_clock(seen) if instants == sorted(instants) else None
        if offset is None or (seen[-1][0].resolution == DAY and offset % DAY):
            return self.variables.use(texts, "time", replace(origin, family="time"), _describe(texts))
        hole = f"now{offset:+}" if offset else "now"
        why = f"it was {templates.duration(offset)} from the clock in each run" if offset else "it followed the clock"
        if seen[-1][0].resolution < 1:
            return self.variables.instant(texts, hole, origin, why)
        return Loose(hole, why)


def _is_one_tick(seen: list[tuple[Moment, clock.Window]]) -> bool:
    """Return whether a time moved on by one minute during all the runs."""
    return seen[-1][0].seconds - seen[0][0].seconds == 60 and len({moment.seconds for moment, _ in seen}) == 2


def _is_of_previous_run(seen: list[tuple[Moment, clock.Window]]) -> bool:
    is_before = [moment.near(window.started) + moment.resolution <= window.started for moment, window in seen]
    windows = [window for _, window in seen]
    was_made_earlier = [
        any(window.holds(moment, slack=0) for window in windows[:index]) for index, (moment, _) in enumerate(seen)
    ]
    return any(before and earlier for before, earlier in zip(is_before, was_made_earlier, strict=True))


def form_of(texts: Sequence[str]) -> str:
    """Return the narrowest form that these samples suggest, with room for what a few random ones may not show."""
    if all(PLACEHOLDER.fullmatch(text) for text in texts):
        return "text"
    if not all(texts):
        return "anything"
    for form in ("integer", "number", "amount", "uuid", "hex24", "hex32", "hex40", "hex64", "address", "word", "token"):
        if all(re.fullmatch(FORMS[form], text) for text in texts):
            return form
    return "text"


def _split(text: str, level: int) -> list[str]:
    """Return the pieces of a text, of which every second one is a separator."""
    pieces = []
    end = 0
    for found in _LEVELS[level].finditer(text):
        if found["cut"] is not None:
            pieces += [text[end : found.start()], found[0]]
            end = found.end()
    return [*pieces, text[end:]]


def _is_like(split: list[str] | None, model: list[str], level: int) -> bool:
    """Return whether two texts have the same structure at one level."""
    if split is None or len(split) != len(model):
        return False
    if level == 3:
        return True
    if level == 4:  # letters and digits are told apart only where the letters are the same, as in e17
        return split[::2] == model[::2] and not _ENCODED.search("".join(model))
    return [piece.strip() for piece in split[1::2]] == [piece.strip() for piece in model[1::2]]


def _is_cut_by_chance(splits: list[list[str]]) -> bool:
    """Return whether tokens of one length have their separators at different places, as base64 has."""
    lengths = {sum(map(len, split)) for split in splits}
    layouts = {tuple(map(len, split)) for split in splits}
    shares_piece = any(
        pieces[0] and len(set(pieces)) == 1 for pieces in zip(*(each[::2] for each in splits), strict=True)
    )
    return len(lengths) == 1 and min(lengths) >= _MIN_TOKEN and len(layouts) > 1 and not shares_piece


def _word_before(pieces: list[str], index: int) -> str:
    words = re.findall("[A-Za-z_]{2,}", _ATOM.sub("", "".join(pieces[max(0, index - 6) : index])))
    if not words:
        return ""
    word = str(words[-1]).lower()
    if index > 0 and pieces[index - 1] in ("/", "#"):
        return f"{word}_id"
    return word


def _is_timing_key(key: str) -> bool:
    return _TIMING_KEY.search("_".join(names.words(key))) is not None


def _length(window: clock.Window) -> float:
    return window.ended - window.started


def _describe(texts: Texts) -> str:
    seen = [text for text in texts if text is not None]
    if len(seen) > 5 or any(len(text) > _MAX_QUOTED or not text for text in seen):
        return "it differed between runs"
    return f"it was {', '.join(seen)}"
