"""Finds the stretches of a text that are escaped, base64 or hex, and decodes them for another scan."""

import binascii
import re
import string
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from calltape_proxy.privacy import escapes
from calltape_proxy.values.byte_regex import EDGE, LazyPattern, Span, after_edge
from calltape_proxy.values.lazy_regex import lazy_compile

_ALPHABET = (string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/").encode()
_BASE64_BYTES = _ALPHABET + b"-_"
_HEX_BYTES = string.hexdigits.encode()
_STANDARD = bytes.maketrans(b"-_", b"+/")


def _sextets(values: Iterable[int], without: bytes = b"") -> bytes:
    """Return a character class of the letters for these six-bit values, in both alphabets of base64."""
    letters = bytes(_ALPHABET[value] for value in values).replace(b"+", b"+-").replace(b"/", b"/_")
    return b"[" + letters.translate(None, without).replace(b"-", b"\\-") + b"]"


# Four characters of base64 that decode to three of text. Few words, ids or stretches of an image pass for several in
# a row, and the match gives the alignment.
_PLACES: tuple[Sequence[int], ...] = (
    [2, 3, *range(8, 32)],
    [value for value in range(64) if value % 16 in (0, 2, 3, 4, 5, 6, 7)],
    [value for value in range(64) if value % 4 < 2],
    range(64),
)
_QUAD = b"(?:%b)" % b"".join(map(_sextets, _PLACES))


def _quad_without_hex_at(position: int) -> bytes:
    classes = [_sextets(values) for values in _PLACES]
    classes[position] = _sextets(_PLACES[position], without=b"0123456789abcdef-")
    return b"".join(classes)


# Two are enough at the start of a word, unless they could be part of a UUID.
_UNLIKE_ID = b"(?:%b)" % b"|".join(map(_quad_without_hex_at, range(4)))
BASE64 = LazyPattern(b"%b(?:%b%b|%b%b)%b*|%b{4,}" % (EDGE, _UNLIKE_ID, _QUAD, _QUAD, _UNLIKE_ID, _QUAD, _QUAD))
BASE64_WITHIN_RUN = LazyPattern(b"%b{4,}" % _QUAD)
# Seven characters of text: a timestamp or the end of a UUID often passes for six.
HEX = LazyPattern(rb"(?:[2-7][0-9A-Fa-f]|0[9aAdD]){7,}")
_ESCAPED = LazyPattern(b'[^"]*(?:' + escapes.TRIGGER + b"|" + escapes.WRAPPED + b')[^"]*')
_ESCAPED_OR_NON_ASCII = LazyPattern(b'[^"]*(?:' + escapes.TRIGGER + b"|" + escapes.WRAPPED + rb'|[\x80-\xff])[^"]*')
_BASE64_RUN = lazy_compile(rb"[A-Za-z0-9+/_-]*")
_HEX_RUN = lazy_compile(rb"[0-9A-Fa-f]*")


class Part(Protocol):
    """One decoded stretch of a text."""

    data: bytes

    def source(self, start: int, end: int) -> Span:
        """Return where a span of `data` lies in the text."""


class _Base64:
    def __init__(self, text: bytes, start: int, end: int) -> None:
        if (end - start) % 4 == 1:  # one character alone holds no whole byte
            end -= 1
        self._start, self._end = start, end
        tail = text[end : end + -(end - start) % 4]
        self._padding = len(tail) - len(tail.lstrip(b"="))
        self.data = binascii.a2b_base64(text[start:end].translate(_STANDARD) + b"==")

    def source(self, start: int, end: int) -> Span:
        last = self._end + self._padding if end == len(self.data) else self._start + (end * 4 + 2) // 3
        return self._start + start * 4 // 3, last


class _Hex:
    def __init__(self, text: bytes, start: int, end: int) -> None:
        self._start = start
        self.data = binascii.a2b_hex(text[start : end - (end - start) % 2])

    def source(self, start: int, end: int) -> Span:
        return self._start + start * 2, self._start + end * 2


class Layer:
    """Decoded parts, joined so that one scan covers them all."""

    def __init__(self, parts: list[Part]) -> None:
        self._parts = parts
        self._starts: list[int] = []
        at = 0
        for part in parts:
            self._starts.append(at)
            at += len(part.data) + 1
        self.data = b"\0".join([part.data for part in parts])

    def source(self, start: int, end: int) -> Span | None:
        """Return where a span of the decoded data lies in the text, cut to the part in which it starts."""
        index = bisect_right(self._starts, start) - 1
        part, base = self._parts[index], self._starts[index]
        end = min(end - base, len(part.data))
        return part.source(start - base, end) if start - base < end else None


def escaped_parts(text: bytes, *, non_ascii: bool, quotes: bool) -> Iterator[Part]:
    """Yield each stretch that has escapes, decoded. The flags say what characters some known value holds."""
    spans: Iterable[Span]
    if quotes:
        spans = [(0, len(text))]
    elif non_ascii:
        spans = _ESCAPED_OR_NON_ASCII.spans(text)
    else:
        spans = _ESCAPED.spans(text)
    for start, end in spans:
        source = text[start:end]
        part = escapes.Unescaped(source, start)
        if part.data != source:
            yield part


def base64_parts(text: bytes, clues: Iterable[tuple[int, int, int]], margin: int) -> Iterator[Part]:
    """Yield the base64 around the clues, decoded. Each clue is a span and the position of some group of four."""
    return (_Base64(text, *span) for span in _windows(text, clues, margin, 4, _BASE64_BYTES, _BASE64_RUN))


def hex_parts(text: bytes, clues: Iterable[tuple[int, int, int]], margin: int) -> Iterator[Part]:
    """Yield the hex around the clues, decoded. Each clue is a span and the position of some pair of digits."""
    return (_Hex(text, *span) for span in _windows(text, clues, margin, 2, _HEX_BYTES, _HEX_RUN))


def _windows(
    text: bytes, clues: Iterable[tuple[int, int, int]], margin: int, unit: int, alphabet: bytes, run: re.Pattern[bytes]
) -> Iterator[Span]:
    """Yield the encoded spans around the clues. The margin keeps a chance clue in an image from decoding all of it."""
    windows: dict[int, Span] = {}
    for start, end, anchor in sorted(clues):
        start = after_edge(text, start)
        phase = anchor % unit
        low = max(0, start - margin)
        first = low + len(text[low:start].rstrip(alphabet))
        if 0 < first < start and text[first - 1] == ord("\\") and text[first] in b"nrt":
            first += 1
        first += (phase - first) % unit
        found = run.match(text, start, end + margin)
        if found is None or found.end() <= first:
            continue
        last = found.end()
        before = windows.get(phase)
        if before and first <= before[1]:
            windows[phase] = before[0], max(last, before[1])
            continue
        if before:
            yield before
        windows[phase] = first, last
    yield from windows.values()
