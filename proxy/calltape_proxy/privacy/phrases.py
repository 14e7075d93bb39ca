"""Which personal values are followed into later text, in what spellings, and where a copy stands alone.

Names are short, and many are parts of other words. So unlike secrets they are searched as they are written.
"""

import re
import unicodedata
from collections.abc import Iterator

from calltape_proxy.model import jsontext
from calltape_proxy.privacy.hits import encode
from calltape_proxy.privacy.placeholder import OPENING
from calltape_proxy.privacy.terms import VALUES, has_cjk
from calltape_proxy.privacy.value_variants import SELF_EVIDENT, base64_cores
from calltape_proxy.values.lazy_regex import lazy_compile

_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_MAX_LENGTH = 512
_NUMBERED_KINDS = ("national_id", "passport", "bank_account")
# An ASCII or two-byte letter, an accent, or the escape of one.
_LETTER_BEFORE = lazy_compile(rb"(?:(?<!\\)[A-Za-z0-9]|[\xc3-\xd3][\x80-\xbf]|\\u0[0-4]\w\w)\Z")
_OTHER_ESCAPE_BEFORE = lazy_compile(rb"(?:\\u(?!0[0-4])\w{4}|%[0-7][0-9A-F])\Z")
_LETTER_AFTER = lazy_compile(rb"[A-Za-z0-9]|[\xc3-\xd3]|\\+u0[0-4]")
# One word beside these is part of a key, a path, an identifier or base64.
_JOINED_AFTER = lazy_compile(rb'[_+/=]|-\w|\.\w|\\*":')
_DECIMAL_BEFORE = lazy_compile(rb"[0-9][.-]\Z")


def followed(kind: str, value: str) -> Iterator[str]:
    """Yield the value, and the parts of it that people quote, if they are distinctive enough to mask everywhere."""
    if len(value) > _MAX_LENGTH or OPENING in value:
        return
    candidates = [value]
    if kind == "name":
        candidates.append(" ".join(word for word in value.split() if word.lower().strip(".,") not in VALUES["titles"]))
    elif kind == "address":
        lines = value.splitlines()
        candidates += [line.strip() for line in (*lines, lines[0].partition(",")[0]) if re.search(r"\d", line)]
    for candidate in dict.fromkeys(candidates):
        if is_distinctive(kind, candidate):
            yield candidate


def is_distinctive(kind: str, value: str) -> bool:
    """Return whether every copy of a value is likely to be about the same person."""
    is_cjk = has_cjk(value)
    if kind == "name":
        if is_cjk or " " in value:
            return len(value) >= (2 if is_cjk else 5)
        return len(value) >= 3 and not value.islower() and value.lower() not in VALUES["everyday"]
    if kind == "address":  # not a town or a postal code
        if is_cjk:
            return len(value) >= 6 or is_numbered_street(value)
        has_number = re.search(r"\d", value) and re.search(r"[^\W\d]{3}", value)
        return len(value) >= 8 and bool(has_number or value.count(" ") >= 2)
    if kind == "health":
        return len(value) >= (3 if is_cjk else 6)
    if kind == "location":
        return re.fullmatch(r"[-+]?\d+\.\d{4,}", value) is not None
    return len(value) >= 6 and len(set(value)) > 2


def is_numbered_street(text: str) -> bool:
    """Return whether a short CJK text is a street with a house number, such as 庞街6号."""
    return re.fullmatch(r"[^\W\d]{2,}\d+[号號番]", text) is not None


def spellings(kind: str, value: str) -> set[bytes]:
    """Return the forms in which a value is searched for."""
    forms = {value}
    if kind in _NUMBERED_KINDS:
        forms.add(re.sub(r"[ ./-]", "", value))
    elif has_cjk(value):
        forms |= {separator.join(value.split()) for separator in ("", " ", "\u3000")}
    elif kind == "health" or " " in value:
        forms |= {value.upper(), value.lower(), value.title(), value.capitalize(), value.replace(" ", "+")}
    if not value.isascii():
        forms |= {unicodedata.normalize(form, value) for form in ("NFC", "NFD")}
    if "\n" in value:
        forms |= {separator.join(value.splitlines()) for separator in (", ", " ")}
    if not value.isprintable() or '"' in value or "\\" in value:
        for _ in range(2):
            forms |= {jsontext.dump_text(form)[1:-1] for form in forms}
    return set(map(encode, forms))


def clues(value: str) -> list[tuple[bytes, int]]:
    """Return pieces of a value in base64 (unit 4) and hex (unit 2), unless the scanner would decode it unasked."""
    data = encode(value)[:24]
    if len(data) < 6 or (value.isascii() and len(value) >= SELF_EVIDENT):
        return []
    found = [] if value.isascii() else [(data.hex().encode(), 2), (data.hex().upper().encode(), 2)]
    for text in base64_cores(data):
        found += [(form, 4) for form in {text, text.translate(_URL_SAFE)}]
    return found


def stands_alone(data: bytes, start: int, end: int) -> bool:
    """Return whether a copy is no part of a longer word or number. CJK text has no spaces to show that."""
    text = data[start:end]
    before = data[max(0, start - 6) : start]
    if text[0] < 0xE3 and _LETTER_BEFORE.search(before) and not _OTHER_ESCAPE_BEFORE.search(before):
        return False
    ends_in_cjk = len(text) >= 3 and text[-3] >= 0xE3
    if not ends_in_cjk and _LETTER_AFTER.match(data, end):
        return False
    if text.isdigit() and _DECIMAL_BEFORE.search(before):
        return False
    is_joined = before.endswith((b"_", b"+", b"/", b"-")) or _JOINED_AFTER.match(data, end)
    return not (is_joined and text.replace(b"-", b"").isalpha())
