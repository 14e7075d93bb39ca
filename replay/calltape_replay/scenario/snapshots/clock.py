"""Finds dates and times in text, and says whether one has moved with the clock. The clock is passed in."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache

DAY = 86400
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_WEEKDAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? +)?"
_MONTH = (
    "(?P<month>Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember|t)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\.?"
)
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?P<fraction>[.,]\d+)?)?"
    r"(?:[ \u202f]?(?P<half>[AaPp])\.?[Mm]\b)?"
)
_ZONE = r"(?P<zone> ?(?:GMT|UTC)?[+-]\d\d(?::?\d\d)?(?![\d:])|Z| ?UTC| GMT)?"
_AND_CLOCK = rf"(?:(?P<joint>T|,? (?:at )?){_CLOCK}{_ZONE})?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_FORMATS = {
    "file name": rf"{_YEAR}[-_.](?P<month>\d\d)[-_.](?P<day>\d\d)(?P<joint>[T_ -])(?P<hour>\d\d)[-_.]?(?P<minute>\d\d)"
    r"[-_.]?(?P<second>\d\d)(?P<fraction>[-_.]\d{3}(?:\d{3})?)?(?P<zone>Z)?",
    "iso": rf"{_YEAR}[-/](?P<month>\d\d)[-/](?P<day>\d\d){_AND_CLOCK}",
    "ctime": rf"{_WEEKDAY}{_MONTH} +(?P<day>\d\d?) {_CLOCK}(?: [A-Z]{{3}})? {_YEAR}{_ZONE}",
    "month first": rf"{_WEEKDAY}{_MONTH} +(?P<day>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}{_AND_CLOCK}",
    "day first": rf"{_WEEKDAY}(?P<day>\d\d?)[ -]{_MONTH},?[ -]{_YEAR}{_AND_CLOCK}",
    "slashes": rf"(?P<month>\d\d?)/(?P<day>\d\d?)/{_YEAR}{_AND_CLOCK}",
    "dots": rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}{_AND_CLOCK}",
    "compact": r"(?P<year>20\d\d)(?P<month>0\d|1[012])(?P<day>[0-3]\d)"
    r"(?:[T_-]?(?P<hour>[012]\d)(?P<minute>[0-5]\d)(?P<second>[0-5]\d)(?P<zone>Z)?)?",
    "time of day": rf"(?<!:){_CLOCK}{_ZONE}(?!:\d)",
    "unix": r"(?P<ticks>(?:1[5-9]|2[01])\d{8}(?:\d{3}){0,3})(?P<fraction>\.\d+)?",
}
_COMPILED = {name: re.compile(pattern) for name, pattern in _FORMATS.items()}
_ANY_FORMAT = re.sub(r"\(\?P<\w+>", "(?:", "|".join(_FORMATS.values()))
TIME = rf"(?<![A-Za-z0-9])(?:{_ANY_FORMAT})(?![A-Za-z0-9])"
SLACK = 5.0  # seconds by which a service's clock may be off


@dataclass(frozen=True)
class Moment:
    """A date or a time as a service wrote it. One with no zone is read as UTC."""

    seconds: float  # since 1970, or for a time of day, since midnight
    resolution: float
    shape: str  # two moments of one shape are written in the same way
    zone: int | None  # seconds east of UTC
    has_date: bool

    @property
    def is_round(self) -> bool:
        """Whether it is a whole minute, as a time that somebody chose usually is."""
        return self.seconds % 60 == 0

    def near(self, clock: float) -> float:
        """Return the moment in seconds since 1970. A time of day is taken on the day that is nearest the clock."""
        if self.has_date:
            return self.seconds
        return self.seconds + round((clock - self.seconds) / DAY) * DAY


@dataclass(frozen=True)
class Window:
    """When a run began and ended."""

    started: float
    ended: float

    def holds(self, moment: Moment, offset: float = 0, slack: float = SLACK) -> bool:
        """Return whether the moment is `offset` seconds after some instant of the run."""
        instant = moment.near(self.started + offset) - offset
        return self.started - moment.resolution - slack <= instant <= self.ended + slack + min(moment.resolution, 1)


@lru_cache(maxsize=4096)
def read(text: str) -> Moment | None:
    """Return the moment that the whole text spells, or None."""
    for name, pattern in _COMPILED.items():
        found = pattern.fullmatch(text)
        if found:
            try:
                return _moment(name, found.groupdict())
            except ValueError:
                return None
    return None


def _moment(name: str, parts: dict[str, str | None]) -> Moment:
    fraction = float("0." + (parts.get("fraction") or "")[1:])
    ticks = parts.get("ticks")
    if ticks:
        unit = 10.0 ** (10 - len(ticks))
        resolution = 0.001 if parts["fraction"] else unit
        return Moment((int(ticks) + fraction) * unit, resolution, f"{name} {len(ticks)}", 0, True)
    hour, minute, second = (int(parts.get(key) or 0) for key in ("hour", "minute", "second"))
    if parts.get("half"):
        hour = hour % 12 + (12 if parts["half"] in ("p", "P") else 0)
    zone = _zone(parts.get("zone"))
    seconds = _midnight(parts) + hour * 3600 + minute * 60 + second + fraction - (zone or 0)
    resolutions = (("fraction", 0.001), ("second", 1), ("minute", 60))
    resolution = next((size for key, size in resolutions if parts.get(key)), DAY)
    shape = f"{name} {parts.get('joint')} {bool(parts.get('second'))} {zone is not None}"
    return Moment(seconds, resolution, shape, zone, bool(parts.get("year")))


def _midnight(parts: dict[str, str | None]) -> float:
    if not parts.get("year"):
        return 0
    name, day = parts["month"] or "", int(parts["day"] or 0)
    month = int(name) if name.isdecimal() else _MONTHS.index(name[:3]) + 1
    if month > 12:  # the day came first
        month, day = day, month
    return datetime(int(parts["year"] or 0), month, day, tzinfo=UTC).timestamp()


def _zone(text: str | None) -> int | None:
    if not text:
        return None
    found = re.search(r"([+-])(\d\d):?(\d\d)?", text)
    if not found:
        return 0
    seconds = int(found[2]) * 3600 + int(found[3] or 0) * 60
    return -seconds if found[1] == "-" else seconds


def offset_from_clock(seen: Collection[tuple[Moment, Window]]) -> int | None:
    """Return the roundest number of seconds by which every moment follows its run, or None if there is none."""
    if all(window.holds(moment, slack=1) for moment, window in seen):
        return 0
    earliest = max(moment.near(window.started) - window.ended for moment, window in seen) - 1
    latest = min(moment.near(window.started) + moment.resolution - window.started for moment, window in seen) + 1
    for unit in (3600, 900, 60, 10, 1):
        offset = round((earliest + latest) / 2 / unit) * unit
        if earliest <= offset <= latest:
            return offset
    return None


def local_zone(seconds: float) -> int:
    """Return how many seconds east of UTC this machine's clock is at a time."""
    offset = datetime.fromtimestamp(seconds, UTC).astimezone().utcoffset() or timedelta()
    return int(offset.total_seconds())


def days_passed(then: Window, now: Window, zones: Collection[int]) -> set[int]:
    """Return how many midnights lie between two runs: in UTC, in this machine's zone, and in each of these zones."""
    return {
        int((later + zone) // DAY - (earlier + zone) // DAY)
        for zone in {0, local_zone(now.started), *zones}
        for earlier in (then.started, then.ended)
        for later in (now.started, now.ended)
    }


def iso(seconds: float) -> str:
    """Return a time in ISO 8601, to the millisecond."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
