"""RE2 over bytes: linear time on any input, and the interpreter lock is released while it runs."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import re2

Span = tuple[int, int]

EDGE = rb"(?:\\[nrt]|\b)"
"""The left edge of a word. In JSON text, the letter of an escape such as `\\n` would otherwise hide it."""

_NEVER = rb"[^\x00-\xff]"
_BACKSLASH = ord("\\")
_LONG = 8 << 10  # bytes
_UNANCHORED = re2._Anchor.UNANCHORED


def after_edge(data: bytes, start: int) -> int:
    """Return where the word starts, given the start of a match of a pattern that begins with EDGE."""
    return start + 2 if data[start] == _BACKSLASH else start


def _options(*, utf8: bool) -> "re2.Options":
    options = re2.Options()
    options.encoding = re2.Options.Encoding.UTF8 if utf8 else re2.Options.Encoding.LATIN1
    options.never_capture = True
    options.log_errors = False
    options.max_mem = 32 << 20
    return options


class LazyPattern:
    """A pattern that is compiled on first use. It reads one byte as one character, unless `utf8` is set."""

    def __init__(self, source: bytes, *, utf8: bool = False) -> None:
        self.source = source
        self._utf8 = utf8

    @cached_property
    def _match(self) -> Callable[[object, bytes, int, int], list[Span]]:
        return self._compile()

    def _compile(self) -> Callable[[object, bytes, int, int], list[Span]]:
        try:
            compiled = re2.compile(self.source, _options(utf8=self._utf8))
        except re2.error as error:
            reason = error.args[0]
            raise ValueError(reason.decode(errors="replace") if isinstance(reason, bytes) else reason) from None
        # The binding's private matcher takes half the time for each match.
        match: Callable[[object, bytes, int, int], list[Span]] = compiled._regexp.Match
        return match

    def spans(self, data: bytes) -> Iterator[Span]:
        """Yield the start and end of each match that is not empty."""
        match, position, size = self._match, 0, len(data)
        while position < size:
            start, end = match(_UNANCHORED, data, position, size)[0]
            if start < 0:
                return
            if end > start:
                yield start, end
                position = end
            else:
                position = end + 1


class Pattern(LazyPattern):
    """A pattern that is compiled at once. Raises ValueError, with RE2's reason, if it is not valid."""

    def __init__(self, source: bytes, *, utf8: bool = False) -> None:
        super().__init__(source, utf8=utf8)
        self._match = self._compile()


class PatternSet:
    """Tells in one pass which of several patterns occur, so that the others need no pass of their own.

    The patterns whose indexes are in `apart` share a second pass.
    """

    def __init__(self, sources: Sequence[bytes], apart: Sequence[int] = ()) -> None:
        self._apart = list(apart)
        self._second = PatternSet([sources[index] for index in apart]) if apart else None
        self._sources = [_NEVER if index in apart else source for index, source in enumerate(sources)]
        self._match = self._compile()

    @cached_property
    def _match_aside(self) -> Callable[[bytes], list[int]]:
        """Searches lock an automaton while they extend it, so a thread's long one would stall the event loop's."""
        return self._compile()

    def _compile(self) -> Callable[[bytes], list[int]]:
        patterns = re2.Set.SearchSet(_options(utf8=False))
        # RE2 reports running out of memory as no match, so one pattern always matches.
        for source in [*self._sources, rb"\A"]:
            patterns.Add(source)
        patterns.Compile()
        match: Callable[[bytes], list[int]] = patterns._set.Match  # private, and quicker
        return match

    def present(self, data: bytes) -> list[int]:
        """Return the indexes of the patterns that occur, and always one index past the last. Raises MemoryError."""
        is_aside = len(data) > _LONG and threading.current_thread() is not threading.main_thread()
        found = self._match_aside(data) if is_aside else self._match(data)
        if not found:
            raise MemoryError("the scan ran out of memory")
        if self._second and len(others := self._second.present(data)) > 1:
            found += [self._apart[index] for index in others if index < len(self._apart)]
        return found


def alternatives(options: Iterable[list[bytes]]) -> bytes:
    """Return a pattern for any of the options, each a sequence of patterns, with common beginnings written once.

    RE2 builds its automaton while it searches, and each new state costs as much as there are branches to try.
    """
    return _alternatives(sorted(options), 0)


def _alternatives(options: Sequence[Sequence[bytes]], depth: int) -> bytes:
    """The options are sorted, and the same up to `depth`."""
    longer = [option for option in options if len(option) > depth]
    patterns = []
    for first, group in groupby(longer, itemgetter(depth)):
        same = list(group)
        patterns.append(b"".join(same[0][depth:]) if len(same) == 1 else first + _alternatives(same, depth + 1))
    if len(longer) < len(options):
        return b"(?:%b)?" % b"|".join(patterns)
    return patterns[0] if depth and len(patterns) == 1 else b"(?:%b)" % b"|".join(patterns)
