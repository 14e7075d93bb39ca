"""The built-in detectors of values that look personal or secret, and the spelling of each kind that is hashed."""

import ipaddress
import re
import unicodedata
from collections.abc import Iterator

from calltape_proxy.plugins.kinds import Detector
from calltape_proxy.privacy import national_ids, numbers, secrets
from calltape_proxy.privacy.escapes import unescape
from calltape_proxy.privacy.mentions import MENTIONS
from calltape_proxy.values.byte_regex import LazyPattern, Span
from calltape_proxy.values.lazy_regex import lazy_compile

_BACKSLASH, _QUOTE, _PLUS = b'\\"+'

# Two-byte letters cover Latin, Greek and Cyrillic. Wider scripts put no space between a sentence and an address.
_LETTER = rb"[\xc3-\xd3][\x80-\xbf]"
_LOCAL_REVERSED = lazy_compile(rb"(?:[A-Za-z0-9._+'-]++|[\x80-\xbf][\xc3-\xd3])++")
_DOMAIN = lazy_compile(
    rb"(?:(?:[A-Za-z0-9-]++|%b)++\.){1,8}(?:xn--[a-z0-9-]++|(?:[A-Za-z]|%b){2,24}+)" % (_LETTER, _LETTER)
)
_FILE_ENDINGS = (b".png", b".jpg", b".jpeg", b".gif", b".svg", b".webp", b".js", b".css", b".json", b".service")
# The bytes of an image spell a shorter address by chance, and masking it would damage the image.
_BEYOND_CHANCE = 16
_CONTROL = lazy_compile(rb"[\x01-\x08\x0e-\x1f]")

_CODE_HEADING = LazyPattern(numbers.CODE_LABEL + rb"""[\\"' ]*(?:[,;|\t\r\n\]]|\\[nrt])""")

_BEARER = LazyPattern(rb"(?i:bearer)[ +]+[\w.~+/-]{8,}=*")
_BEARER_SCHEME = lazy_compile(rb".{6}[ +]+")
_URL_USER = rb"://[^\x00-\x20/:@,;\"\\]*:(?:[0-9]*[^\x00-\x200-9/?#\"\\][^\x00-\x20/\"\\]*|[0-9]+)@"
_EXAMPLE_LOGIN = lazy_compile(rb"(?i)//user(?:name)?:pass(?:word|wd)?@\Z")
_URL_PASSWORD = LazyPattern(_URL_USER)
_AFTER_URL_USER = lazy_compile(_URL_USER + rb"\Z")

_BREAK = rb"(?:[ \t\r\n]|\\+[nrt])*"
_ARMOUR = rb"[A-Z0-9 ]{0,24} PRIVATE KEY(?: BLOCK)?-----"
_ABOUT = rb"(?:Proc-Type|DEK-Info|Version|Comment): [\w,. ]+(?:-[\w,. ]+)*"
_BODY = rb"(?:[A-Za-z0-9+/=]|\\+/)"
# Neither form can run past the next header, so many headers with no footer still take linear time.
_PRIVATE_KEY = LazyPattern(
    b"-----BEGIN%b(?:(?:%b(?:%b|%b+))+%b-----END%b|(?:%b(?:%b|%b{16,}))+)"
    % (_ARMOUR, _BREAK, _ABOUT, _BODY, _BREAK, _ARMOUR, _BREAK, _ABOUT, _BODY)
)


def _emails(data: bytes) -> Iterator[Span]:
    at_sign = data.find(b"@")
    while at_sign >= 0:
        if span := _email_around(data, at_sign):
            yield span
        at_sign = data.find(b"@", at_sign + 1)


def _email_around(data: bytes, at_sign: int) -> Span | None:
    domain = _DOMAIN.match(data, at_sign + 1, at_sign + 256)
    if not domain:
        return None
    earliest = max(0, at_sign - 128)
    local_part = _LOCAL_REVERSED.match(data[earliest:at_sign][::-1])
    if not local_part:
        return None
    start, end = at_sign - local_part.end(), domain.end()
    if start and data[start - 1] == _BACKSLASH and data[start] in b"nrt":  # the letter of an escape
        start += 1
    while data[start] in b".'+-":
        start += 1
    if start >= at_sign or domain[0].endswith(_FILE_ENDINGS) or data.startswith(b"git@", start):
        return None
    if end - start < _BEYOND_CHANCE and _amid_binary(data, at_sign):
        return None
    if data[start - 1] != _QUOTE and _AFTER_URL_USER.search(data, earliest, at_sign + 1):  # a URL's password and host
        return None
    return start, end


def _amid_binary(data: bytes, position: int) -> bool:
    around = data[max(0, position - 48) : position + 48]
    return bool(_CONTROL.search(around)) and around.decode(errors="replace").count("\ufffd") > 6


def _bearers(data: bytes) -> Iterator[Span]:
    for start, end in _BEARER.spans(data):
        scheme = _BEARER_SCHEME.match(data, start)
        if scheme and not secrets.PROSE.fullmatch(data, scheme.end(), end):
            token = data[scheme.end() : end].rstrip(b".")
            yield scheme.end(), scheme.end() + len(token)


def _url_passwords(data: bytes) -> Iterator[Span]:
    for start, end in _URL_PASSWORD.spans(data):
        start = data.index(b":", start + 1) + 1
        if _EXAMPLE_LOGIN.search(data, max(0, start - 16), end):
            continue
        if data[start] not in b"${<*(" and not data.endswith(b"[private:", 0, start):
            yield start, end - 1


def _phones(data: bytes) -> list[Span]:
    spans = list(numbers.phones(data))
    if any(data[start] != _PLUS for start, _ in spans) and any(_CODE_HEADING.spans(data)):
        from calltape_proxy.privacy.id_columns import without_codes

        return without_codes(data, spans)
    return spans


_BY_SHAPE = (
    Detector("email", rb"@", _emails),
    Detector("secret", rb"(?i:bearer)[ +]", _bearers),
    Detector("secret", _URL_PASSWORD.source, _url_passwords),
    Detector("secret", rb"PRIVATE KEY", _PRIVATE_KEY.spans),
    Detector("card", numbers.CARD_HINT, numbers.cards),
    Detector("iban", numbers.IBAN_HINT, numbers.ibans),
    Detector("ssn", numbers.SSN.source, numbers.ssns),
    Detector("ip", numbers.IP.source, numbers.ips),
    Detector("phone", numbers.PHONE_HINT, _phones),
    Detector("phone", numbers.LABELLED_PHONE_HINT, numbers.labelled_phones),
)
FROM_DATA = (
    Detector("secret", secrets.SHAPES_HINT, secrets.shaped),
    Detector("secret", secrets.KEYED_HINT, secrets.keyed),
    Detector("secret", secrets.PREFIXED_HINT, secrets.prefixed),
    Detector("secret", secrets.OPTION_HINT, secrets.in_options),
    Detector("national_id", national_ids.HINT, national_ids.national_ids),
    *MENTIONS,
    Detector("phone", numbers.LOCAL_PHONE_HINT, numbers.local_phones),
)
"""These have long hints, which are searched in a pass of their own: in one automaton, the states would multiply."""
DETECTORS = (*_BY_SHAPE, *FROM_DATA)


def canonical(kind: str, value: str) -> str:
    """Return the spelling that is hashed, so that one value has one placeholder."""
    match kind:
        case "email":
            return value.lower() if value.isascii() else unicodedata.normalize("NFKD", value.casefold())
        case "phone":
            return numbers.national(value) or value
        case "card" | "ssn" | "iban":
            return re.sub(r"[\W_]", "", value.upper())
        case "ip":
            try:
                return str(ipaddress.ip_address(value))
            except ValueError:
                return value
    if value.startswith("-----BEGIN"):
        return "".join(value.replace("\\n", "").replace("\\r", "").replace("\\", "").split())
    return unescape(value)
