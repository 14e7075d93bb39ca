"""Recognises binary content that a message holds as text, where the detectors cannot read it."""

import base64
import codecs
import re
from collections.abc import Container

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.protocols import api, readings
from calltape_proxy.protocols.message import Head
from calltape_proxy.values import walk

START_LENGTH = 24  # characters of base64, which are enough for any signature

# Each has at least 24 fixed bits, so that a token, a hash or an id is not taken for a file.
_FILE = re.compile(
    b"|".join(
        [
            rb"\x1f\x8b\x08|PK\x03\x04|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|7z\xbc\xaf|Rar!\x1a",
            rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|BM.{4}\0{4}",
            rb"RIFF.{4}(?:WEBP|WAVE|AVI )|\0.{3}ftyp|OggS\0|fLaC|ID3[\2-\4]\0|\x1a\x45\xdf\xa3",
            rb"%PDF-\d|\xd0\xcf\x11\xe0|SQLite format 3\0|PAR1\x15|Obj\x01|ARROW1\0|\x7fELF",
        ]
    ),
    re.DOTALL,
)
_FILE_OR_UTF_16 = re.compile(_FILE.pattern + rb"|(?:\xff\xfe|\xfe\xff)?\0?(?:[\t\n\r -~]\0){7}", re.DOTALL)
# These four are matched in JSON text.
_BASE64_START = re.compile(rb"(?:\\[nrt]|[^\w+/-])([\w+/-]{%d})" % START_LENGTH)
_DATA_URL = re.compile(rb'data:[^,"]{0,200};base64,([A-Za-z0-9+/]{%d,})' % START_LENGTH)
_WIDE_TEXT = re.compile(rb"\\u0000(?:[ -~](?:\\{1,8}u0000){1,3}){7}")
_ESCAPED_SLASH = re.compile(rb"\\{1,8}/")
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x1a]")
_UNDECODED = re.compile(r"[\x80-\x9f\udc80-\udcff\ufffd]")
_WIDE_MARKS = (readings.as_text(codecs.BOM_UTF16_LE), readings.as_text(codecs.BOM_UTF16_BE))


def in_strings(value: Json, listed: Container[str]) -> bool:
    """Return whether a string holds a file in base64, or UTF-16. `listed` has the starts of files to leave out."""
    text = jsontext.dump(value)
    if b"\\/" in text:
        text = _ESCAPED_SLASH.sub(b"/", text)
    for start in set(_BASE64_START.findall(text)):
        if _FILE_OR_UTF_16.match(base64.urlsafe_b64decode(start)) and start.decode() not in listed:
            return True
    for data in _DATA_URL.findall(text):
        content = base64.b64decode(data[: len(data) // 4 * 4])
        if data[:START_LENGTH].decode() not in listed and _is_binary(readings.as_text(content)):
            return True
    return _WIDE_TEXT.search(text) is not None


def in_http_body(value: Json, head: Head) -> bool:
    """Return whether an API's request or reply holds binary content as its text, as a field or as an encoded part."""
    if api.form_of(value) not in ("text", "form", "multipart"):
        return False
    if any(_is_binary(text) for _, text in walk.strings(value)):
        return True
    raw = api.text_bytes(value, head)
    if _FILE.match(raw.removeprefix(codecs.BOM_UTF16)):  # encoding has added the mark
        return True
    return any(_is_binary(part.other) for part in readings.of_parts(raw, head))


def _is_binary(text: str) -> bool:
    """A log has control characters, and text in an unnamed charset has undecoded bytes. Only a file has both."""
    if "\0" in text or text.startswith(_WIDE_MARKS):
        return True
    return _CONTROL.search(text) is not None and _UNDECODED.search(text) is not None
