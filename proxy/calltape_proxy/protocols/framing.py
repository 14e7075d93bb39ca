"""The syntax of HTTP/1.0 and 1.1 (RFC 9112), with no I/O: heads, and where a body ends.

Requests are read strictly, since guards judge them. Responses are read as leniently as common clients read them.
Both are written out again in standard form, so that neither end sees framing that it could read in another way.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from http import HTTPStatus

from calltape_proxy.protocols.message import Head, Headers

MAX_HEAD = 1 << 20
HOP_BY_HOP = frozenset(
    (
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    )
)

_CACHED_HEAD = 16 << 10  # the lines of a longer head are not worth remembering
_CACHED_WHOLE = 4 << 10
_MAX_CHUNK_LINE = 16 << 10
_TOKEN = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_HEAD_END = re.compile(rb"\n\r?\n")
_BLANK_LINES = re.compile(rb"[\r\n]*")
_FOLD = re.compile(rb"\r?\n[ \t]+")
_REQUEST_LINE = re.compile(rb"(%b) +([^\x00-\x20\x7f]+) +HTTP/([0-9]\.[0-9])\r?" % _TOKEN)
_REQUEST_START = re.compile(_TOKEN)
_REQUEST_FIELD = re.compile(rb"(%b):([^\0\r]*)\r?" % _TOKEN)
_STATUS_LINE = re.compile(rb"(?is)HTTP/([0-9](?:\.[0-9])?)[ \t]+([1-9][0-9][0-9])(?![0-9])[ \t]?(.*)")
_RESPONSE_NAME = re.compile(rb"[!-~][ -~]*")
_CHUNK_SIZE = re.compile(rb"0*([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\r]*)?\r?")
_TARGET = re.compile(r"[^\x00-\x20\x7f]+")
_IDLE_TIMEOUT = re.compile(r"""(?i)\btimeout *= *"?([0-9]+)""")
_LINE_BREAKS = str.maketrans("\r\n\0", "   ")
_PHRASES = {status.value: status.phrase for status in HTTPStatus}

# A header as (name in lower case, value), and its name as (in lower case, as written).
Field = tuple[tuple[str, str], tuple[str, str]]
FieldReader = Callable[[bytes], Field | None]


class Malformed(ValueError):
    """The text completes the sentence "The request ..." or "The reply ...", and quotes nothing of it."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


class Buffer:
    """Bytes that have arrived and are still to be parsed."""

    __slots__ = ("_searched", "data")

    def __init__(self) -> None:
        self.data = bytearray()
        self._searched = 0

    def take(self, most: int | None = None) -> bytes:
        """Remove and return at most `most` bytes, or all of them."""
        taken = bytes(self.data[:most])
        del self.data[:most]
        self._searched = 0
        return taken

    def take_head(self) -> bytes | None:
        """Take the lines of a head, or return None if it is still incomplete. Blank lines before it are skipped."""
        if self.data.startswith((b"\r", b"\n")) and (blank := _BLANK_LINES.match(self.data)):
            del self.data[: blank.end()]
        return self.take_lines()

    def take_lines(self) -> bytes | None:
        """Take everything up to a blank line, or return None if there is none yet."""
        end = _HEAD_END.search(self.data, self._searched)
        if (end.start() if end else len(self.data) - 2) > MAX_HEAD:
            raise Malformed(f"has over {MAX_HEAD >> 20} MiB of headers", 431)
        if end is None:
            self._searched = max(0, len(self.data) - 2)
            return None
        lines = bytes(self.data[: end.start()])
        del self.data[: end.end()]
        self._searched = 0
        return lines


class Body:
    """A body of a known length, or with a `length` of None one that ends with its connection."""

    __slots__ = ("done", "length", "trailers")

    def __init__(self, length: int | None) -> None:
        self.length = length  # what is left of it
        self.done = length == 0
        self.trailers: Sequence[tuple[str, str]] = ()

    @property
    def ends_with_connection(self) -> bool:
        return self.length is None

    def take(self, buffer: Buffer) -> bytes:
        """Take as much of the content as has arrived."""
        data = buffer.take(self.length)
        if self.length is not None:
            self.length -= len(data)
            self.done = self.length == 0
        return data


class ChunkedBody(Body):
    """Chunk extensions concern one connection, and are dropped."""

    __slots__ = ("_after_data", "_at_trailers", "_left", "_read_field", "spelling")

    def __init__(self, read_field: FieldReader) -> None:
        super().__init__(None)
        self.spelling: dict[str, str] = {}
        self._read_field = read_field
        self._left = 0
        self._after_data = False
        self._at_trailers = False

    @property
    def ends_with_connection(self) -> bool:
        return False

    def take(self, buffer: Buffer) -> bytes:
        content = bytearray()
        while buffer.data and not self._at_trailers:
            if self._left:
                data = buffer.take(self._left)
                self._left -= len(data)
                content += data
            elif not self._take_line(buffer):
                break
        if self._at_trailers and not self.done:
            self._take_trailers(buffer)
        return bytes(content)

    def _take_line(self, buffer: Buffer) -> bool:
        """Take the line break after a chunk, or the next chunk's size. Return False if it is still incomplete."""
        end = buffer.data.find(b"\n", 0, _MAX_CHUNK_LINE)
        if end < 0:
            if len(buffer.data) >= _MAX_CHUNK_LINE:
                raise Malformed("has a chunk with no valid size")
            return False
        line = buffer.take(end)
        if self._after_data:
            if line not in (b"", b"\r"):
                raise Malformed("has a chunk that is longer than its size")
        elif size := _CHUNK_SIZE.fullmatch(line):
            self._left = int(size[1], 16)
            self._at_trailers = self._left == 0
        else:
            raise Malformed("has a chunk with no valid size")
        self._after_data = self._left > 0
        if not self._at_trailers:  # the last line feed stays, as the first half of the blank line that ends the body
            del buffer.data[:1]
        return True

    def _take_trailers(self, buffer: Buffer) -> None:
        lines = buffer.take_lines()
        if lines is None:
            return
        if self._read_field is _response_field:
            lines = _FOLD.sub(b" ", lines)
        fields, self.spelling = _read_fields(lines.split(b"\n")[1:], self._read_field)
        # These say how a message is framed or routed, which a trailer may not (RFC 9110, 6.5.1).
        self.trailers = [pair for pair in fields if pair[0] not in HOP_BY_HOP | {"content-length", "host"}]
        self.done = True


def _request_field(line: bytes) -> Field:
    found = _REQUEST_FIELD.fullmatch(line)
    if found is None:
        raise Malformed("has a header that is not of the form `Name: value`")
    written = found[1].decode()
    name = written.lower()
    return (name, found[2].strip(b" \t").decode("utf-8", "surrogateescape")), (name, written)


def _response_field(line: bytes) -> Field | None:
    """Return None for a line that is no header."""
    raw_name, colon, value = line.partition(b":")
    raw_name = raw_name.rstrip(b" \t")
    if not colon or not _RESPONSE_NAME.fullmatch(raw_name):
        return None
    written = raw_name.decode()
    name = written.lower()
    return (name, _response_text(value).strip(" \t")), (name, written)


def _response_text(raw: bytes) -> str:
    return raw.removesuffix(b"\r").replace(b"\r", b" ").replace(b"\0", b" ").decode("latin-1")


# Most lines recur. Reusing their strings also spares each later step from hashing them again.
_cached_request_field = lru_cache(maxsize=256)(_request_field)
_cached_response_field = lru_cache(maxsize=256)(_response_field)


def _read_fields(lines: list[bytes], read_field: FieldReader) -> tuple[Headers, dict[str, str]]:
    fields = list(filter(None, map(read_field, lines)))
    return [field[0] for field in fields], dict([field[1] for field in fields])


def check_request_start(buffer: Buffer) -> None:
    """Refuse at once what can never become a request, such as a TLS handshake."""
    if buffer.data and not _REQUEST_START.match(buffer.data):
        raise Malformed("is not HTTP. Check whether the URL should start with http://")


def read_request(raw: bytes) -> tuple[Head, Body]:
    """Return a request's head, and a reader for its body. Raises Malformed."""
    head, length = _cached_request(raw) if len(raw) < _CACHED_WHOLE else _read_request(raw)
    return head.copy(), ChunkedBody(_request_field) if head.chunked else Body(length)


def _read_request(raw: bytes) -> tuple[Head, int | None]:
    first, *lines = raw.split(b"\n")
    found = _REQUEST_LINE.fullmatch(first)
    if found is None:
        raise Malformed("does not start with a line such as `GET /path HTTP/1.1`")
    if not found[3].startswith(b"1"):
        raise Malformed("is not HTTP/1.1 or HTTP/1.0, which are the versions that calltape serves", 505)
    headers, spelling = _read_fields(lines, _cached_request_field if len(raw) < _CACHED_HEAD else _request_field)
    version = "1.0" if found[3] == b"1.0" else "1.1"
    target = found[2].decode("utf-8", "surrogateescape")
    head = Head(headers, found[1].decode(), target, version=version, spelling=spelling)
    repeats = len(spelling) < len(headers)
    if "host" not in spelling and version == "1.1":
        raise Malformed("has no Host header")
    if repeats and len(head.values("host")) > 1:
        raise Malformed("has more than one Host header")
    if "transfer-encoding" not in spelling:
        return head, _content_length(head, repeats) or 0

    codings = head.tokens("transfer-encoding")
    if "content-length" in spelling:
        raise Malformed("has both Content-Length and Transfer-Encoding")
    if version == "1.0" or codings[-1:] != ["chunked"]:
        raise Malformed("has a Transfer-Encoding that does not say where its body ends")
    if len(codings) > 1:
        raise Malformed("has a transfer coding other than chunked. Use Content-Encoding", 501)
    head.chunked = True
    return head, None


def check_response_start(buffer: Buffer) -> None:
    """Raise Malformed at once for what can never become a response."""
    if not b"HTTP/".startswith(buffer.data[:5].upper()):
        raise Malformed("is not HTTP")


def read_response(raw: bytes, method: str) -> tuple[Head, Body]:
    """Return a response's head, with its hop-by-hop headers, and a reader for its body. Raises Malformed.

    `method` is that of the request.
    """
    head, length = _cached_response(raw, method) if len(raw) < _CACHED_WHOLE else _read_response(raw, method)
    return head.copy(), ChunkedBody(_response_field) if head.chunked else Body(length)


def _read_response(raw: bytes, method: str) -> tuple[Head, int | None]:
    if b"\n " in raw or b"\n\t" in raw:
        raw = _FOLD.sub(b" ", raw)
    first, *lines = raw.split(b"\n")
    found = _STATUS_LINE.fullmatch(first)
    if found is None:
        raise Malformed("does not start with a line such as `HTTP/1.1 200 OK`")
    headers, spelling = _read_fields(lines, _cached_response_field if len(raw) < _CACHED_HEAD else _response_field)
    status = int(found[2])
    version = "1.1" if found[1] == b"1.1" else "1.0"
    head = Head(headers, status=status, version=version, reason=_response_text(found[3]), spelling=spelling)
    if not has_body(method, status):
        return head, 0
    if "transfer-encoding" in spelling and (codings := transfer_codings(head)):
        head = head.without("content-length")
        head.chunked = codings[-1] == "chunked"
        return head, None

    repeats = len(spelling) < len(headers)
    length = _content_length(head, repeats)
    if length is not None and (repeats or not str(head.get("content-length")).isdigit()):
        head = head.having({"content-length": str(length)})
    return head, length


# Whole heads recur too: most of one client's differ only in their length.
_cached_request = lru_cache(maxsize=64)(_read_request)
_cached_response = lru_cache(maxsize=64)(_read_response)


def _content_length(head: Head, repeats: bool) -> int | None:
    given = head.get("content-length")
    if given is None:
        return None
    if repeats or "," in given:  # one length may be given several times
        lengths = set(head.tokens("content-length"))
        given = lengths.pop() if len(lengths) == 1 else ""
    if not (given.isascii() and given.isdigit() and len(given) < 100 and int(given) < 1 << 63):
        raise Malformed("has a Content-Length that is not one number")
    return int(given)


def transfer_codings(head: Head) -> list[str]:
    """Return the codings in Transfer-Encoding, without `identity`."""
    return [coding for coding in head.tokens("transfer-encoding") if coding != "identity"]


def has_body(method: str, status: int) -> bool:
    """Return whether a response has content, whatever its headers say."""
    if method == "CONNECT" and status < 300:
        return False
    return method != "HEAD" and status >= 200 and status not in (204, 304)


def keeps_alive(head: Head) -> bool:
    """Return whether the connection may be used again after this message."""
    if head.get("connection") is None:
        return head.version == "1.1"
    options = head.tokens("connection")
    return "close" not in options and (head.version == "1.1" or "keep-alive" in options)


def declares_no_content(head: Head) -> bool:
    """Return whether a response is a 204 with no header that hints at a body."""
    return head.status == 204 and head.get("content-length") in (None, "0") and head.get("transfer-encoding") is None


def idle_timeout(head: Head) -> float | None:
    """Return the seconds for which a response's Keep-Alive says that its connection will be kept."""
    announced = head.get("keep-alive")
    found = _IDLE_TIMEOUT.search(announced) if announced else None
    return float(found[1]) if found else None


def connection_options(head: Head) -> set[str]:
    """Return the other headers that Connection names as being for this connection only (RFC 9110, 7.6.1)."""
    if head.get("connection") is None:
        return set()
    return set(head.tokens("connection")) - HOP_BY_HOP - {"close", "content-length", "content-encoding", "host"}


def offered_protocols(head: Head) -> list[str]:
    """Return the protocols that a request asks to switch to, but not HTTP/2 or TLS, which would hide HTTP traffic."""
    if head.get("upgrade") is None or head.version != "1.1" or "upgrade" not in head.tokens("connection"):
        return []
    offered = [protocol.strip() for value in head.values("upgrade") for protocol in value.split(",")]
    return [one for one in offered if one and not one.lower().startswith(("h2", "http/", "tls"))]


def _lines(fields: Sequence[tuple[str, str]], spelling: Mapping[str, str]) -> list[str]:
    return [f"{spelling.get(name, name)}: {value}" for name, value in fields]


def _join(lines: list[str]) -> str | None:
    """The lines and the blank one after them, or None if one holds a character that would change that structure."""
    text = "\r\n".join([*lines, "", ""])
    breaks = len(lines) + 1
    if text.count("\n") != breaks or text.count("\r") != breaks or "\0" in text:
        return None
    return text


def _request_bytes(lines: list[str]) -> bytes:
    text = _join(lines)
    if text is None:
        raise ValueError("a header or the path holds a control character")
    return text.encode("utf-8", "surrogateescape")


def _response_bytes(lines: list[str]) -> bytes:
    text = _join(lines) or _join([line.translate(_LINE_BREAKS) for line in lines])
    assert text
    return text.encode("latin-1", "replace")


def write_request(head: Head, target: str, headers: Headers, body: bytes) -> bytes:
    """Return the whole request, under `target` and `headers` in place of those in `head`.

    Raises ValueError for text that would change its structure.
    """
    if head.trailers:
        ending = last_request_chunk(head.trailers, head.spelling)
        return request_line(head, target) + request_headers(head, headers, None) + chunk(body) + ending
    return request_line(head, target) + request_headers(head, headers, len(body)) + body


def request_line(head: Head, target: str) -> bytes:
    """Return a request's first line, with its line break. Raises ValueError."""
    if not (_TARGET.fullmatch(target) and _TARGET.fullmatch(head.method)):
        raise ValueError("a header or the path holds a control character")
    # A server treats an HTTP/1.0 client differently, as by not compressing for it.
    return f"{head.method} {target} HTTP/{head.version or '1.1'}\r\n".encode("utf-8", "surrogateescape")


def request_headers(head: Head, headers: Headers, length: int | None) -> bytes:
    """Return the rest of a request's head, for a body of this length or else a chunked one. Raises ValueError."""
    if length is None:
        headers = [pair for pair in headers if pair[0] != "content-length"] + [("transfer-encoding", "chunked")]
    elif head.get("content-length") is not None:
        if len(head.spelling) < len(head.headers) or ("content-length", str(length)) not in headers:
            headers = Head(headers).having({"content-length": str(length)}).headers
    elif length or head.chunked or (not head.version and head.method in ("POST", "PUT", "PATCH")):
        headers = [*headers, ("content-length", str(length))]
    return _request_bytes(_lines(headers, head.spelling))


def write_upload_head(head: Head, target: str, headers: Headers) -> bytes:
    """Return the start of a request whose body follows, framed as it was when it came. Raises ValueError."""
    return request_line(head, target) + request_headers(head, headers, _content_length(head, repeats=True))


def last_request_chunk(trailers: Sequence[tuple[str, str]], spelling: Mapping[str, str]) -> bytes:
    """Return the end of a chunked request, with its trailers."""
    return _request_bytes(["0", *_lines(trailers, spelling)])


def write_response_head(head: Head, added: tuple[tuple[str, str], ...] = ()) -> bytes:
    """Return a response's status line and its headers, followed by those that are `added`."""
    key = "response", added
    written: bytes | None = head.memo.get(key)
    if written is None:
        reason = _PHRASES.get(head.status, "") if head.reason is None else head.reason
        lines = [f"HTTP/1.1 {head.status} {reason}", *_lines([*head.headers, *added], head.spelling)]
        written = head.memo[key] = _response_bytes(lines)
    return written


def chunk(data: bytes) -> bytes:
    """Return the data as one chunk. Empty data gives nothing, since an empty chunk would end the body."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def last_response_chunk(trailers: Sequence[tuple[str, str]], spelling: Mapping[str, str]) -> bytes:
    """Return the end of a chunked response, with its trailers."""
    return _response_bytes(["0", *_lines(trailers, spelling)])
