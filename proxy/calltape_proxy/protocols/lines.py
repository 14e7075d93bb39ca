"""Cuts a byte stream into lines of bounded size."""

from msgspec import Struct

_EDGE = 4096


class Oversized(Struct):
    """A line past the limit. Only its two ends are kept, which is enough to tell whose it was."""

    start: bytes
    end: bytes


class Lines:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces: list[bytes] = []
        self._size = 0
        self._oversized: Oversized | None = None

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        """Return the lines that `data` completes, without their line feeds. Empty data ends the stream."""
        if not data:
            return [self._take()] if self._size else []
        *whole, rest = data.split(b"\n")
        lines: list[bytes | Oversized] = []
        for line in whole:
            if self._size or len(line) > self._limit:
                self._add(line)
                lines.append(self._take())
            else:
                lines.append(line)
        if rest:
            self._add(rest)
        return lines

    def only_line(self, data: bytes) -> bytes | None:
        """Return the line if `data` is exactly one, which then need not be fed. Otherwise return None."""
        if self._size or data.find(b"\n") != len(data) - 1 or len(data) > self._limit:
            return None
        return data[:-1]

    def _add(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._oversized:
            self._oversized.end = (self._oversized.end + piece)[-_EDGE:]
            return
        self._pieces.append(piece)
        if self._size > self._limit:
            so_far = b"".join(self._pieces)
            self._oversized = Oversized(so_far[:_EDGE], so_far[-_EDGE:])
            self._pieces = []

    def _take(self) -> bytes | Oversized:
        line = self._oversized or b"".join(self._pieces)
        self._pieces = []
        self._size = 0
        self._oversized = None
        return line
