"""Which differences between two texts come from when and where an agent runs, and not from what it was asked."""

import os
import re
import tempfile
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Self

from calltape_oracles.inference import names
from calltape_proxy.privacy.placeholder import PLACEHOLDER

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?i:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6}"
_DAY = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[/.]\d\d?[/.]\d{{4}}|\d{{4}}年\d\d?月\d\d?日"
    rf"|{_MONTH} +\d\d?(?:st|nd|rd|th)?,? \d{{4}}|\d\d?(?:st|nd|rd|th)? {_MONTH},? \d{{4}}"
)
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z| ?[+-]\d\d:?\d\d| [A-Z]{2,4}T\b| UTC| GMT)?"
MOMENT = re.compile(
    rf"(?<![A-Za-z0-9])(?:{_WEEKDAY} +{_MONTH} +\d\d? {_CLOCK} \d{{4}}"
    rf"|(?:{_WEEKDAY},? +)?(?:{_DAY})(?:(?:T|,? | at ){_CLOCK})?(?: \({_WEEKDAY}\))?|{_CLOCK}|{_WEEKDAY}\b)"
)
_SEGMENT = rf"(?:[\w.@+~%-]|{PLACEHOLDER.pattern})*(?:[\w~-]|{PLACEHOLDER.pattern})"
_POSIX_PATH = rf"(?:(?<![\w/<.:\]-])|(?<=file://)|(?<=\\n))~?(?:/{_SEGMENT})+"
PATH = re.compile(rf"{_POSIX_PATH}|\b[A-Za-z]:(?:(?:/|\\+){_SEGMENT})+")
DIRECTORY_LINE = re.compile(r"(?<=[:>] |d>)/[^\n<]*[^\s<]")  # it may hold spaces
LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\]):\d{2,5}")
UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
WORD = re.compile(r"[A-Za-z0-9]+")
TOKEN = re.compile(r"[A-Za-z0-9_-]+")
NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:e-?\d+)?(?: ?(?:[mµn]?s|sec|seconds?)\b)?")

_SLACK = timedelta(minutes=1)
_ZONE_SHIFTS = range(-12 * 3600, 14 * 3600 + 1, 900)
_HEX = re.compile(r"[0-9a-f]{8,}|[0-9A-F]{8,}")
_CHANGE_OF_CLASS = re.compile(r"(?=[a-z][A-Z0-9]|[A-Z][0-9]|[0-9][A-Za-z])")
_GAP = r"""[\s\\"'`*:=#>(\[]*(?:is|was)?[\s\\"'`*:=(\[]*$"""
_CLAUSE_START = r"(?:^|[\n\[(<|;]|[.,] )[\W_]*(?:the )?"
_NOW_LABEL = re.compile(
    r"(?i)(?:\btoday(?:'s date)?| now(?==)|\bit is now|\bright now"
    r"|今天是?|今日は?|[当當]前(?:日期|时间|時間)[:：是]?"
    r"|\bcurrent[ _-]?(?:\w+ ){0,3}(?:date|time|datetime|day)(?: ?\(\w+\))?"
    rf"|{_CLAUSE_START}(?:now|it is|it's)){_GAP}"
)
_DATE_LABEL = re.compile(rf"(?i)(?: (?:date|time)(?==)|{_CLAUSE_START}(?:date|time|timestamp)){_GAP}")
_DIRECTORY_LABEL = re.compile(
    rf"(?i)\b(?:cwd|pwd|home|workdir|workspace|(?:working|current|home|project)[ _](?:dir|directory|folder)"
    rf"|(?:working|running) in){_GAP}"
)
_RUN_LABEL = re.compile(
    r"(?i)(?<![a-z])(?:(?:session|request|run|trace|span|conversation|thread|correlation|chunk|process)[ _-]?id"
    rf"|nonce|pid|pgid){_GAP}"
)
_LOOSE_RUN_LABEL = re.compile(rf"(?i)(?<![a-z])(?:session|run|trace){_GAP}")
_MEASURE_LABEL = re.compile(
    r"(?i)(?<![a-z])(?:wall[ _]time|took|token count"
    rf"|(?:elapsed|duration|latency)(?:[ _]?(?:time|ms|s|seconds))?){_GAP}"
)
_MACHINE_LINE = re.compile(
    r"(?i)[\W_]*(?:(?:is|a|my|the|this|current|default|local|directory) )*"
    r"(?:os|operating system|platform|shell|git|hostname|host|machine|time ?zone|x-[\w-]+)"
    r"(?: (?:is|version|name|type|repo|repository|branch))*\**[:>]"
)
_STAMP_WORDS = frozenset(
    ["created", "inserted", "updated", "modified", "issued", "generated", "expires", "expiry", "exp", "timestamp"]
)
_KEY = re.compile(r"""([A-Za-z][\w-]*)[\s\\"'`*:=#/>(\[]*(?:is )?$""")


@dataclass(frozen=True, repr=False)
class Surroundings:
    """When the task was recorded, and when and where it is being played."""

    recorded_at: tuple[float, float]  # its start and its end
    started: float
    directories: tuple[str, ...]  # the agent's working directory, its home, and that for temporary files

    @classmethod
    def here(cls, recorded_at: tuple[float, float], started: float) -> Self:
        return cls(recorded_at, started, (os.getcwd(), os.path.expanduser("~"), tempfile.gettempdir()))

    def is_now(self, text: str, now: float) -> bool:
        """Return whether a date or a time is that of this run."""
        return _could_be_now(text, self.started, now)

    def was_now(self, text: str) -> bool:
        """Return whether a date or a time could be that of the recording, whose time zone is not known."""
        first, last = self.recorded_at
        # Just after a recording, a date beside today's is more likely to be meant than to come from another zone.
        if self.started - last < 3600 and not re.search(r"\d:\d\d", text):
            return _could_be_now(text, first, last)
        return any(_could_be_now(text, first + shift, last + shift) for shift in _ZONE_SHIFTS)

    def is_unix_present(self, old: float, new: float, now: float) -> bool:
        """Return whether each of two numbers is the Unix time of its run, in seconds or a fraction of them."""
        first, last = self.recorded_at
        return any(
            first - 60 <= old / ticks <= last + 60 and self.started - 60 <= new / ticks <= now + 60
            for ticks in (1, 1e3, 1e6, 1e9)
        )

    def is_here(self, path: str) -> bool:
        """Return whether a path lies in one of this run's directories, or is on this machine."""
        return any(_is_within(path, directory) for directory in self.directories) or os.path.exists(path)

    def has_moved(self, old: str, new: str) -> bool:
        """Return whether two paths differ only in that the second lies where this run does."""
        working, home, _ = self.directories
        if _is_within(old, working) and working != os.sep:
            return False
        _, root = moved_roots(old, new)
        return bool(root) and (_is_within(working, root) or _is_within(home, root))


def moved_roots(old: str, new: str) -> tuple[str, str]:
    """Return two paths without the segments that both end in."""
    left, right = old.split("/"), new.split("/")
    while len(left) > 2 and len(right) > 2 and left[-1] == right[-1]:
        left.pop()
        right.pop()
    return "/".join(left), "/".join(right)


def are_random(old: str, new: str) -> bool:
    """Return whether two words look like two draws of one random id."""
    if UUID.fullmatch(old) and UUID.fullmatch(new):
        return True
    if len(old) != len(new) or (old + new).isdecimal():
        return False
    if sum(left != right for left, right in zip(old, new, strict=True)) < 5:  # as in a serial number
        return False
    if _HEX.fullmatch(old) and _HEX.fullmatch(new):
        return True
    return len(old) >= 8 and len(_CHANGE_OF_CLASS.findall(f"{old} {new}")) >= 6


def is_round_time(text: str) -> bool:
    """Return whether a text is only a time such as `9:00` or `5:30 PM`, which people choose and clocks seldom show."""
    return re.fullmatch(r"\d\d?:[03]0(?: ?[AP]M)?", text) is not None


def names_now(before: str) -> bool:
    """Return whether the words before a date say that it is today's."""
    return _NOW_LABEL.search(before) is not None


def names_date(before: str) -> bool:
    """Return whether the words before a date are a bare label, such as `Date:`, which may mean today or any day."""
    return _DATE_LABEL.search(before) is not None


def names_directory(before: str) -> bool:
    """Return whether the words before a path say that the agent runs there."""
    return _DIRECTORY_LABEL.search(before) is not None


def identifies_run(before: str, old: str, new: str) -> bool:
    """Return whether two words are labelled as the ids of their runs, or of a process in them."""
    if not (re.search(r"\d", old + new) or len(old) == len(new) > 5):
        return False
    if _RUN_LABEL.search(before):
        return True
    return min(len(old), len(new)) >= 4 and bool(re.search(r"\d", old + new) and _LOOSE_RUN_LABEL.search(before))


def is_measurement(before: str, old: str, new: str) -> bool:
    """Return whether two numbers in a tool's result measure the call itself, as its duration does."""
    if _MEASURE_LABEL.search(before):
        # A bare `duration: 90` is as likely to be a film's.
        return "duration" not in label_of(before).lower() or not (old + new).isdecimal() or "ms" in before[-8:].lower()
    return all(re.fullmatch(r"\d+\.\d+ ?(?:s|sec|seconds?)|[\d.]+ ?[mµn]s", number) for number in (old, new))


def describes_machine(line: str) -> bool:
    """Return whether a line is a labelled fact about the machine, such as `Platform: linux`."""
    return _MACHINE_LINE.match(line) is not None


def names_stamp(before: str) -> bool:
    """Return whether the key before a time says that a service read it from its clock."""
    return names.mentions(label_of(before), _STAMP_WORDS)


def label_of(before: str) -> str:
    """Return the key or word that a value follows."""
    found = _KEY.search(before)
    return found[1] if found else ""


def _is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def _could_be_now(text: str, first: float, last: float) -> bool:
    """Return whether a date, a time or both lie in a period, in local time or in UTC."""
    clock = re.search(r"(\d\d?):(\d\d)(?::[\d.,]+)?(?: ?([AP])M)?", text)
    day_text = re.sub(_CLOCK, " ", text)
    for zone in (None, UTC):
        start = datetime.fromtimestamp(first, zone).replace(tzinfo=None) - _SLACK
        end = datetime.fromtimestamp(last, zone).replace(tzinfo=None) + _SLACK
        for day in {start.date(), end.date()}:
            if not _is_day(day_text, day):
                continue
            if clock is None:
                return True
            hour = int(clock[1]) % 12 + 12 * (clock[3] == "P") if clock[3] else int(clock[1])
            if start <= datetime(day.year, day.month, day.day) + timedelta(hours=hour, minutes=int(clock[2])) <= end:
                return True
    return False


def _is_day(text: str, day: date) -> bool:
    """Return whether a text could name a day, with its numbers in any order. One that names none could."""
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    numbers += [index for index, month in enumerate(_MONTHS, 1) if month in text.lower()]
    if numbers:
        return sorted(numbers) == sorted([day.year, day.month, day.day])
    weekday = re.search(_WEEKDAY, text)
    return weekday is None or weekday[0][:3] == ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")[day.weekday()]
