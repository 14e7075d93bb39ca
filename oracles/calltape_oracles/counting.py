"""Numbers in sentences and in names."""

from collections import Counter
from collections.abc import Iterable


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count or 0:,} {noun if count == 1 else plural or noun + 's'}"


def numbered(names: Iterable[str], suffix: str) -> list[str]:
    """A name that has come before gets its count, in a suffix such as "-{}"."""
    seen: Counter[str] = Counter()
    told_apart = []
    for name in names:
        seen[name] += 1
        told_apart.append(name if seen[name] == 1 else name + suffix.format(seen[name]))
    return told_apart


def size(count: int) -> str:
    return f"{count / 2**20:,.1f} MB"
