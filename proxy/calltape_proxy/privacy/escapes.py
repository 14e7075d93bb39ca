"""Undoes one layer of percent, form, HTML and backslash escapes, and folds Unicode forms and case."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from functools import lru_cache

from calltape_proxy.privacy.hits import decode, encode
from calltape_proxy.values.lazy_regex import lazy_compile

_B64 = rb"[A-Za-z0-9+/]"
# Characters that respell ASCII: odd spaces, invisible marks, dashes in numbers, ligatures and full-width forms.
_LOOKALIKE = (
    rb"\xc2[\xa0\xad]|\xe2\x80[\x80-\x8d\xaf]|\xe2\x81\xa0|\xef\xbb\xbf|\xef\xac[\x80-\x86]"
    rb"|[0-9)] ?(?:\xe2\x80[\x90-\x95]|\xe2\x88\x92)|\xef\xbc[\x90-\x99\xa0-\xba]|\xef\xbd[\x81-\x9a]"
)
TRIGGER = (
    rb"%[0-9A-Fa-f]{2}|&#[0-9]|&#[xX][0-9A-Fa-f]|&[A-Za-z][A-Za-z0-9]+;|\\(?:u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2}|/)|"
    + _LOOKALIKE
)
# Base64 that is wrapped into lines. The short form is what the scanner looks for first.
WRAPPED = _B64 + rb"{60}(?:\\+r|\r)?(?:\\+n|\n)" + _B64
WRAPPED_HINT = _B64 + rb"{20}(?:\\+r|\r)?(?:\\+n|\n)" + _B64

_ESCAPE = (
    rb"%[0-9A-Fa-f]{2}|&(?:#[0-9]{1,8};?|#[xX][0-9A-Fa-f]{1,8};?|[A-Za-z][A-Za-z0-9]{1,31};)"
    rb"|\\(?<!\\\\)\\*+(?:u[dD][89abAB][0-9A-Fa-f]{2}\\++u[dD][c-fC-F][0-9A-Fa-f]{2}"
    rb"|u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2}|/)"
    rb"|(?:\n(?<=B{60}\n)|\r(?<=B{60}\r)\n|\\(?<=B{60}\\)\\*+(?:r\\++)?n)(?=B++(?:[=\r\n\\\"]|\Z))".replace(
        b"B{", _B64 + b"{"
    ).replace(b"B++", _B64 + b"++")
)
# A plus is a space where an escape later in the word shows it to be form-encoded.
_PLUS = rb"|\+(?<=[A-Za-z0-9._~+-]\+)(?=[A-Za-z0-9._~+-]{0,64}+%[0-9A-Fa-f]{2})"
_CHARACTER = rb"|[\xc2-\xf4][\x80-\xbf]{1,3}"
_TOKENS = lazy_compile(_ESCAPE + _PLUS + _CHARACTER)
# Text in another script is mostly such runs, which are decoded at once where no positions are needed.
_RUNS_OR_TOKENS = lazy_compile(
    rb"(?=[%&+\\\r\n\xc2-\xf4])(?:"
    rb"(\\(?<!\\\\)\\*+u[0-9a-cefA-CEF][0-9A-Fa-f]{3}(?:\\++u[0-9a-cefA-CEF][0-9A-Fa-f]{3})++"
    rb"|(?:[\xe5-\xe9][\x80-\xbf]{2})++)|" + _TOKENS.pattern + b")"
)
_ESCAPES = lazy_compile(_ESCAPE)
_RESPELLED = {
    **dict.fromkeys([0xAD, 0x200B, 0x200C, 0x200D, 0x2060, 0xFEFF, 0x307]),
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    0x131: "i",
}


@lru_cache(maxsize=16384)
def _decode_token(token: bytes) -> bytes:
    """Return what one escape or character stands for."""
    if token[0] >= 0x80:
        try:
            character = token.decode()
        except UnicodeDecodeError:
            return token
        folded = unicodedata.normalize("NFKD", character)
        if not folded.isascii():
            folded = unicodedata.normalize("NFKD", folded.casefold())
        return folded.translate(_RESPELLED).encode()
    if token == b"+":
        return b" "
    if token[0] == ord("%"):
        return bytes.fromhex(token[1:].decode())
    if token[0] == ord("&"):
        import html  # its table of entities is large

        return encode(html.unescape(token.decode()))
    body = token.replace(b"\\", b"").decode()
    if body[0] == "u":
        return encode(bytes.fromhex(body.replace("u", "")).decode("utf-16-be", "surrogatepass"))
    if body[0] == "x":
        return bytes.fromhex(body[1:])
    return b"/" if body == "/" else b""


def _replace(found: re.Match[bytes]) -> bytes:
    token = found[0]
    if len(token) >= 64:  # a long run of backslashes would fill the cache
        token = re.sub(rb"\\+", rb"\\", token)
    return _decode_token(token)


def _replace_run(found: re.Match[bytes]) -> bytes:
    run = found[1]
    if not run:
        return _replace(found)
    if run[0] >= 0x80:  # ideographs have no other forms
        return run
    return bytes.fromhex(run.translate(None, b"\\u").decode()).decode("utf-16-be").encode()


class Unescaped:
    """A stretch of text with one layer undone, which can say where its bytes came from."""

    def __init__(self, source: bytes, offset: int = 0) -> None:
        self._source = source
        self._offset = offset
        self._starts: list[int] = []
        self._pieces: list[tuple[int, int, int]] = []
        self.data = _RUNS_OR_TOKENS.sub(_replace_run, source)
        self.shows_quotes = b'"' in self.data and b'"' not in source

    def source(self, start: int, end: int) -> tuple[int, int]:
        """Return where a span of `data` lies in the text, widened to whole escapes."""
        if not self._starts:
            self._map_positions()
        index = bisect_right(self._starts, start) - 1
        plain_end, token_start, token_end = self._pieces[index]
        first = token_start if start < plain_end else token_end + start - plain_end
        plain_end, _, token_end = self._pieces[bisect_left(self._starts, end) - 1]
        return self._offset + first, self._offset + token_end + max(0, end - plain_end)

    def _map_positions(self) -> None:
        self._starts, self._pieces = [0], [(0, 0, 0)]
        shift = 0
        for found in _TOKENS.finditer(self._source):
            start, end = found.span()
            size = len(_replace(found))
            self._starts.append(start + shift)
            self._pieces.append((start + shift + size, start, end))
            shift += size - (end - start)


def readings(value: bytes) -> list[bytes]:
    """Return the value and each further decoding of it, since a scan cannot tell its own escapes from added ones."""
    found = [value]
    while len(found) < 6:
        decoded = _TOKENS.sub(_replace, found[-1])
        if decoded == found[-1]:
            break
        found.append(decoded)
    return found


def unescape(text: str) -> str:
    """Return one spelling for a secret, however often it was escaped."""
    if not any(mark in text for mark in "%&\\"):
        return text
    data = encode(text)
    for _ in range(6):
        data, count = _ESCAPES.subn(_replace, data)
        if not count:
            break
    return decode(data)
