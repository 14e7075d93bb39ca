"""Writes output that may be too large to hold in memory."""

import tempfile
from collections.abc import Iterator
from typing import IO

import msgspec

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.tape.scratch import Lazy

_KEPT_IN_MEMORY = 4 << 20


def temporary_file() -> IO[bytes]:
    """Return a buffer that becomes a file with no name when it grows large."""
    return tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY)


def write_json(file: IO[bytes], value: Json) -> None:
    """Fill an empty file as `jsontext.dump_text(value, indent=2)` would, and end the line. A list may be `Lazy`."""
    try:
        for piece in _pieces(value, b"\n"):
            file.write(piece)
    except msgspec.DecodeError:  # NaN or a lone surrogate
        file.seek(0)
        file.truncate()
        for piece in _pieces(value, b""):
            file.write(piece)
    file.write(b"\n")


def _pieces(value: Json, margin: bytes) -> Iterator[bytes]:
    """`margin` starts a line at the value's depth, and is empty for compact JSON."""
    inner = margin and margin + b"  "
    if isinstance(value, Lazy):
        before = b"["
        for item in value:
            yield before + inner + _text(item, inner)
            before = b","
        yield b"[]" if before == b"[" else margin + b"]"
    elif isinstance(value, dict) and value:
        before = b"{"
        for key, item in value.items():
            yield before + inner + _text(key, inner) + (b": " if margin else b":")
            yield from _pieces(item, inner)
            before = b","
        yield margin + b"}"
    else:
        yield _text(value, margin)


def _text(value: Json, margin: bytes) -> bytes:
    compact = jsontext.dump(value)
    return msgspec.json.format(compact, indent=2).replace(b"\n", margin) if margin else compact
