"""HTTP content codings, decoded a piece at a time and never past a size limit."""

import zlib
from collections.abc import Callable

from calltape_proxy.wire.message import UNREADABLE, Head, Message

Step = Callable[[bytes, int], bytes]


class Undecodable(ValueError):
    """The text completes the sentence "The body ..."."""


def _zlib(coding: str) -> Step:
    inflater: zlib._Decompress | None = None

    def step(data: bytes, room: int) -> bytes:
        nonlocal inflater
        out = b""
        while data and len(out) < room:
            if inflater is None or inflater.eof:  # gzip may hold several members
                bare = coding == "deflate" and data[0] & 0x0F != 8
                inflater = zlib.decompressobj(-15 if bare else 47)
            out += inflater.decompress(data, room - len(out))
            data = inflater.unused_data
        return out

    return step


def _brotli(_: str) -> Step:
    import brotli

    inflater = brotli.Decompressor()
    return lambda data, room: bytes(inflater.process(data, output_buffer_limit=room))


def _zstd(_: str) -> Step:
    import zstandard

    inflater = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)

    def step(data: bytes, room: int) -> bytes:
        # This decoder takes no output limit, so it is given too little at a time to pass one by much.
        out = bytearray()
        for at in range(0, len(data), 256):
            out += inflater.decompress(data[at : at + 256])
            if len(out) >= room:
                break
        return bytes(out)

    return step


_CODINGS = {"gzip": _zlib, "x-gzip": _zlib, "deflate": _zlib, "br": _brotli, "zstd": _zstd}


def decoder(content_encoding: str, limit: int) -> Callable[[bytes], bytes]:
    """A function from each piece of a body to its decoded bytes. Both raise Undecodable."""
    names = [name for part in content_encoding.lower().split(",") if (name := part.strip()) not in ("", "identity")]
    if any(name not in _CODINGS for name in names):
        raise Undecodable("has a content coding that calltape cannot read")
    steps = [_CODINGS[name](name) for name in reversed(names)]

    def decode(data: bytes) -> bytes:
        for step in steps:
            try:
                data = step(data, limit + 1) if data else data
            except Exception:  # each library has its own error class
                raise Undecodable("is not validly compressed") from None
            if len(data) > limit:
                raise Undecodable("is larger than limits.message_mb once decoded")
        return data

    return decode


def read_body(raw: bytes, head: Head, limit: int, parse: Callable[[bytes, Head], Message]) -> Message:
    """A whole HTTP body as a message. If it was compressed, those bytes are kept to go on unless it is edited."""
    coding = head.get("content-encoding")
    if not coding or not raw:
        return parse(raw, head)
    head = head.without("content-encoding")
    try:
        message = parse(decoder(coding, limit)(raw), head)
    except Undecodable as error:
        message = Message(b"", UNREADABLE, head)
        message.flaw = str(error)
    message.packed = coding, raw
    return message
