"""Finds the value in the words that follow one such as "born" or "手機", and the name before an email address."""

import re

from calltape_proxy.privacy import numbers, shapes
from calltape_proxy.privacy.terms import has_cjk
from calltape_proxy.values.byte_regex import Span
from calltape_proxy.values.lazy_regex import lazy_compile

_WINDOW = 192
_DIGIT = lazy_compile(rb"[0-9]")
_LAST_WORDS = lazy_compile(r"(?<![\\\w])(?:[^\W\d_][\w.'’-]*+ ){0,3}[^\W\d_][\w.'’-]*+\Z")
_BREAK = lazy_compile(
    r"[。；，]|\w{4}\. |(?i:\b(?:order|ticket|invoice|error|code|ref|version|issue|rfc)\b)|[訂订單单編编]"
)
_DATE = lazy_compile(shapes.DATE)
_IDENTIFIER = lazy_compile(rf"(?<![A-Za-z\d]){shapes.IDENTIFIER}")
_PHONE = lazy_compile(r"(?<![A-Za-z\d])[+(]{0,2}\d(?:[ ()./-]{0,2}\d){6,14}(?![A-Za-z\d])")
_PASSWORD = lazy_compile(r"[ :：「'`]*+([!#-&(-\[\]-_a-~]{4,}+)")


def _date(text: str) -> Span | None:
    found = _DATE.search(text)
    return found.span() if found else None


def _identifier(text: str) -> Span | None:
    found = _IDENTIFIER.search(text)
    if not found or not shapes.identifier(found[0], False):
        return None
    is_date = _DATE.fullmatch(found[0].rpartition(" ")[2]) and not found[0].rpartition(" ")[2].isdigit()
    return None if is_date else found.span()


def _phone(text: str) -> Span | None:
    found = _PHONE.search(text)
    return found.span() if found and numbers.could_be_phone(found[0].encode()) else None


def _password(text: str) -> Span | None:
    """A plain word after "the password is" is more often "wrong" than a password, unless it is in quotes."""
    found = _PASSWORD.match(text)
    value = found[1].rstrip(".,;)") if found else ""
    if not found or len(value) < 6 or value[0] in "[<{$%(*":
        return None
    if not text.endswith(("'", "「"), 0, found.start(1)) and not re.search(r"\d|\w[!#$%&*@^]", value):
        return None
    return found.start(1), found.start(1) + len(value)


# For each kind: how to find its value, and how many letters may come first. An ideograph counts as three.
_KINDS = {
    "phone": (_phone, 40),
    "birth_date": (_date, 24),
    "national_id": (_identifier, 32),
    "passport": (_identifier, 24),
    "bank_account": (_identifier, 18),
    "secret": (_password, 4),
}


def value_after(data: bytes, position: int, kind: str) -> Span | None:
    """Return the span of a value of this kind in the same clause as the word that ends here."""
    locate, reach = _KINDS[kind]
    if kind != "secret" and not _DIGIT.search(data, position, position + reach + 16):
        return None
    window = data[position : position + _WINDOW].decode("utf-8", "surrogateescape")
    window = re.split(r'["\0]', window.replace("\\n", "  "), maxsplit=1)[0]
    span = locate(window)
    if span is None:
        return None
    between = window[: span[0]]
    size = len(between) * (3 if has_cjk(between) else 1)
    if size > reach or _BREAK.search(between) or re.search(r"[\d,|=_/\[{(<>\\]", between):
        return None
    start, end = (position + _size(window[:edge]) for edge in span)
    return None if b"\\" in data[start:end] else (start, end)


def name_before(data: bytes, position: int) -> Span | None:
    """Return the span of the full name that ends just before this position, as in `Ann Lee <ann@example.org>`."""
    window_start = max(0, position - 96)
    before = data[window_start:position].rstrip(b' "\\')
    found = _LAST_WORDS.search(before.decode("utf-8", "surrogateescape"))
    text = found[0] if found else ""
    while text and shapes.name(text, True) != (0, len(text)):
        text = text.partition(" ")[2]
    if not (text and shapes.is_full_name(text) and shapes.is_proper_name(text)):
        return None
    end = window_start + len(before)
    return end - _size(text), end


def _size(text: str) -> int:
    return len(text.encode("utf-8", "surrogateescape"))
