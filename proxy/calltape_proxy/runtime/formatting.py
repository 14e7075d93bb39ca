"""Formats counts, sizes, repeated names and excerpts."""

import os
from collections import Counter
from collections.abc import Iterable


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, such as "1 call" or "1,200 calls"."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count or 0:,} {noun}"


def numbered(names: Iterable[str], suffix: str) -> list[str]:
    """Return the names, with a number on each repeat. `suffix` is a format string such as "-{}"."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else name + suffix.format(seen[name]))
    return result


def size(count: int) -> str:
    """Return a number of bytes in megabytes, such as "1.5 MB"."""
    return f"{count / 2**20:,.1f} MB"


def excerpt(text: str, width: int, start: int = 0) -> str:
    """Return at most `width` characters from `start`, with an ellipsis at each end where there was more."""
    shown = text[start : start + width]
    if start:
        shown = "…" + shown
    if len(text) > start + width:
        shown += "…"
    return shown


def excerpts_at_difference(old: str, new: str, width: int) -> tuple[str, str]:
    """Return an excerpt of each text, from a place that lets their first difference show."""
    common = len(os.path.commonprefix([old, new]))  # noqa: RUF071 - these are not paths
    start = 0
    if common > width // 2 and max(len(old), len(new)) > width:
        start = common - width // 4
    return excerpt(old, width, start), excerpt(new, width, start)
