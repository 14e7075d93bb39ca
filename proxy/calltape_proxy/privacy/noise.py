"""Leaves out of a scan the stretches of long base64 that hold no text, such as most of a photograph.

On random bytes RE2 builds a new state at nearly every step, and the readers of structure find a label by chance.
"""

import binascii
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from calltape_proxy.privacy import layers
from calltape_proxy.privacy.hits import Hit
from calltape_proxy.values.byte_regex import LazyPattern, Span
from calltape_proxy.values.lazy_regex import lazy_compile

MIN_RUN = 64 << 10
_STRIDE = 8 << 10
_RUN = lazy_compile(rb"[A-Za-z0-9+/]*+")
_TEXT = lazy_compile(rb"[\t\n\r -~]{12}")
_PROSE = LazyPattern(rb"(?:[\t\n\r -~]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2,3}){20,}")


def long_runs(data: bytes) -> list[Span]:
    """Return the runs of base64 that are worth abridging, without up to a stride at the start of each."""
    runs = []
    start = 0
    for position in range(0, len(data), _STRIDE):
        found = _RUN.match(data, position, position + _STRIDE)
        assert found
        if found.end() < position + _STRIDE or found.end() == len(data):
            if found.end() - start >= MIN_RUN:
                runs.append((start, found.end()))
            start = position + _STRIDE
    return runs


def encoded_text(data: bytes) -> Iterator[Span]:
    """Yield the places where base64 or hex decodes to text."""
    yield from layers.HEX.spans(data)
    for start, end in layers.BASE64_WITHIN_RUN.spans(data):
        if end - start > _STRIDE or _TEXT.search(binascii.a2b_base64(data[start:end])):
            yield start, end


def prose(data: bytes) -> Iterable[Span]:
    """Return the stretches of a binary file that are UTF-8 text, in any script."""
    return _PROSE.spans(data)


class Abridged:
    """A text whose `runs` are cut down to their ends and the `wanted` spans, with a margin around each.

    Whole groups of four are cut, so that what is left is still base64, and JSON is still JSON.
    """

    def __init__(self, data: bytes, runs: list[Span], wanted: Iterable[Span], margin: int) -> None:
        self._starts = [0]  # of each piece, in `data`
        self._sources = [0]  # and in the whole text
        pieces = []
        for start, end in _cuts(runs, sorted(wanted), margin):
            pieces.append(data[self._sources[-1] : start])
            self._starts.append(self._starts[-1] + len(pieces[-1]))
            self._sources.append(end)
        self.data = b"".join([*pieces, data[self._sources[-1] :]])

    def restore(self, hits: list[Hit]) -> bool:
        """Give the hits their places in the whole text. Return False if one crosses a cut, and was not seen whole."""
        for hit in hits:
            index = bisect_right(self._starts, hit.start) - 1
            if index + 1 < len(self._starts) and hit.end > self._starts[index + 1]:
                return False
            shift = self._sources[index] - self._starts[index]
            hit.start, hit.end = hit.start + shift, hit.end + shift
        return True


def _cuts(runs: list[Span], wanted: list[Span], margin: int) -> Iterator[Span]:
    index = 0
    kept_until = 0
    for start, end in runs:
        kept_until = max(kept_until, start)
        while kept_until < end:
            following = end, end
            if index < len(wanted) and wanted[index][0] < end:
                following = wanted[index]
                index += 1
            length = (following[0] - kept_until - 2 * margin) // 4 * 4
            if length > 0:
                yield kept_until + margin, kept_until + margin + length
            kept_until = max(kept_until, following[1])
