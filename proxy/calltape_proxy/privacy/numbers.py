"""Detects cards, phones, IBANs, US SSNs and public IP addresses, and leaves ids and timestamps alone."""

import ipaddress
import re
from collections.abc import Iterator
from functools import lru_cache

from calltape_proxy.privacy.names import names_id
from calltape_proxy.values.byte_regex import EDGE, LazyPattern, Span, after_edge
from calltape_proxy.values.lazy_regex import lazy_compile

_KEY = lazy_compile(rb"([A-Za-z_-]{1,40})\\*\"? ?[:=] ?\[?\\*\"?\Z")
_JOINED_BEFORE = lazy_compile(rb"(?:[0-9][.,]|[0-9A-Fa-f]{4}-)\Z")
_JOINED_AFTER = lazy_compile(rb"\.[0-9]*[1-9]|-[0-9A-Fa-f]{4}")
_NOT_DIGITS = bytes(byte for byte in range(256) if not 48 <= byte <= 57)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")

# For the hints, a left edge that is not inside a UUID: a list of ids then needs no pass of these detectors.
ALONE = rb"(?:\A|[^\w-]|\\[nrt]|(?:\A|[^0-9A-Fa-f])[0-9A-Fa-f]{0,3}-)"
_CARD = rb"(?:(?:[2-6][0-9]{3}|1800|0604)[0-9]{8,15}|[1-6][0-9]{3}(?:[ .+-][0-9]{3,6}){2,})\b"
CARD = LazyPattern(EDGE + _CARD)
CARD_HINT = ALONE + _CARD
_ISSUERS = lazy_compile(
    rb"4(?:[0-9]{12}|[0-9]{15}|[0-9]{18})|(?:5[0-8]|2[2-7])[0-9]{14}|3[47][0-9]{13}|3[0689][0-9]{12}"
    rb"|(?:35|6[0-9])(?:[0-9]{14}|[0-9]{17})|(?:2131|1800)[0-9]{11}"
)
_CARD_WORDS = lazy_compile(rb"(?i)card|\bcc\b|visa|maestro|amex|credit|debit")
_GROUP = lazy_compile(rb"[0-9]+")

_EXTENSION = rb"(?: ?(?:x|ext\.? ?)[0-9]{1,6})?\b"
_INTERNATIONAL = rb"\+[1-9][0-9]{0,2}(?:[ .-]?\([0-9]{1,4}\))?(?:[ .-]?[0-9]){6,14}"
_AMERICAN = rb"(?:(?:001|1)[ .-])?(?:[0-9]{3}-[0-9]{3}-|[0-9]{3}\.[0-9]{3}\.|[2-9][0-9]{2} [2-9][0-9]{2}[ -])[0-9]{4}"
_BRACKETED = rb"(?:\b1 ?)?\([0-9]{2,5}\)[ -]?[0-9]{3,4}[ .-]?[0-9]{3,4}"
_TRUNK = rb"0[1-9][0-9]{0,3}(?:[ .-][0-9]{2,8}){1,4}"
PHONE = LazyPattern(b"(?:%b|%b|%b(?:%b|%b))%b" % (_INTERNATIONAL, _BRACKETED, EDGE, _AMERICAN, _TRUNK, _EXTENSION))
PHONE_HINT = rb"\+[1-9][0-9 .(-]{3}|\([0-9]{2,5}\)|%b(?:%b|%b)" % (
    ALONE,
    _AMERICAN,
    rb"0[1-9][0-9]{0,3}[ .-][0-9]{2}[0-9 .-]{4}",
)
_PHONE_WORDS = (
    rb"(?i:(?:tele|cell)?phone|tel|mobile|cell|fax|call(?:ed|ing)?|dial|sms|whatsapp|(?:text|reach|contact) me)"
)
_LOOSE = rb"\(?[0-9](?:[ .()-]{0,2}[0-9]){6,14}\b"
LABELLED_PHONE = LazyPattern(EDGE + _PHONE_WORDS + rb"\b(?:[ :#.,?'-]|\\+n|\n|[A-Za-z]){1,32}" + _LOOSE)
LABELLED_PHONE_HINT = EDGE + _PHONE_WORDS + rb"\b(?:[ :#.,?'-]|\\+n|\n|[A-Za-z])+\(?[0-9][0-9 .()-]{6}"
_LAST_WORD = lazy_compile(rb"[\w\x80-\xff]{1,32}+(?:[\r\n]|\\+[rn])")
_LOOSE_END = lazy_compile(rb"\(?[0-9][0-9 .()-]*\Z")
_DATE = lazy_compile(
    rb"(?:19|20)[0-9]{2}([.-])[01]?[0-9]\1[0-3]?[0-9]\b|[0-3]?[0-9]([ .-])[0-3]?[0-9]\2(?:19|20)[0-9]{2}\b"
)
_NOT_A_PHONE = lazy_compile(rb"[0-9]+\.[0-9]+|1[0-9]{9}(?:[0-9]{3})?|[0-9]{1,3}(?:\.[0-9]{1,3}){3}")
_OTHER_LABEL = lazy_compile(rb"(?i)\b(?:id|order|ticket|took|returned|failed|code|ref|reference)\b")
CODE_LABEL = (
    rb"(?i:sku|part|order|invoice|tracking|serial|model|item|product|article|batch|lot|isbn|barcode|mpn|catalog)"
    rb"(?i:[ _-]?(?:no\.?|number|num|nr|id|code|ref))?"
)
"""The name of a number that is often grouped as a phone's is."""
_CODE_BEFORE = lazy_compile(
    rb"""(?:(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))%b[\\"' :=#>*]++|\b(?!(?i:tel|fax|ph|mob)-)[A-Z]{1,4}-)\Z"""
    % CODE_LABEL
)
_LOCAL = rb"(?:1[3-9][0-9][ -]?[0-9]{4}[ -]?[0-9]{4}|0[1-9][0-9]{7,9}|0[1-9][0-9]{0,2}[ -][0-9]{3,4}[ -]?[0-9]{3,4})\b"
_CJK = rb"[\xe3-\xed\xef][\x80-\xbf]{2}"
LOCAL_PHONE = LazyPattern(EDGE + _LOCAL)
LOCAL_PHONE_HINT = rb"%b[ :(]{0,2}%b|%b%b[ )]?%b" % (_CJK, _LOCAL, EDGE, _LOCAL, _CJK)
_CJK_BEFORE = lazy_compile(_CJK + rb"[ :(]{0,2}\Z")
_CJK_AFTER = lazy_compile(rb"[ )]?" + _CJK)
# The words for the number of an order, a parcel, an invoice or an account.
_CJK_OTHER_LABEL = lazy_compile("訂單|订单|單號|单号|編號|编号|序號|序号|發票|发票|帳號|账号|注文|伝票|統編".encode())

IBAN = LazyPattern(
    EDGE + rb"[A-Za-z]{2}[0-9]{2}(?:[A-Za-z0-9]{11,30}|(?:[ +-][A-Za-z0-9]{4}){2,7}(?:[ +-][A-Za-z0-9]{1,3})?)\b"
)
IBAN_HINT = EDGE + (
    rb"(?:(?:[A-Z][A-Za-z]|[g-z][a-z]|[a-f][g-z])[0-9]{2}(?:[ +-]?[A-Za-z0-9]{4}){2}"
    rb"|(?:be|de|ee|ae|ad|ba)[0-9]{2}(?:(?:[ +]?[0-9]{4}){2}|(?:-[0-9]{4}){3}))"
)
SSN = LazyPattern(
    EDGE
    + rb"(?:[0-9]{3}-[0-9]{2}-[0-9]{4}|(?i:ssn|social security)[A-Za-z :#]{1,16}[0-9]{3}[ .]?[0-9]{2}[ .]?[0-9]{4})\b"
)
_SSN_END = lazy_compile(rb"([0-9]{3})[ .-]?([0-9]{2})[ .-]?([0-9]{4})\Z")
IP = LazyPattern(
    EDGE + rb"(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[23][0-9A-Fa-f]{3}:[0-9A-Fa-f]{1,4}(?:::?[0-9A-Fa-f]{1,4}){1,6}"
    rb"|[0-9A-Fa-f]{1,4}(?::[0-9A-Fa-f]{1,4}){7})\b"
)
_VERSION = lazy_compile(rb"(?i)(?:version|\bv|\bver|build|release|section|[a-z]{3}/(?<!://)|==|@)[\\\"':= ]{0,6}\Z")
_VERSION_SUFFIX = lazy_compile(rb"[-+~](?:[0-9]{1,2}(?![0-9.])|[a-z])|\.[a-z]{2,5}\b(?!\.)")
_IP_WORD = lazy_compile(rb"(?<![A-Za-z])(?i:ip)|[a-z]I[Pp]")
_PORT = lazy_compile(rb":[0-9]{2,5}\b| - - ")
_RELEASE_WORDS = lazy_compile(rb"(?i)version|upgrad|updat|install|bump|releas|firmware|unpack|section|oid\b|identifier")
_NETWORK_WORDS = lazy_compile(
    rb"(?i)://\Z|addr|host|client|peer|remote|origin|source|src|dns|server|gateway|proxy|forwarded|ping|connect|from"
)


def candidates(pattern: LazyPattern, data: bytes) -> Iterator[Span]:
    """Yield the matches that stand alone: not part of a decimal or a UUID, and not under a key that names an id."""
    for start, end in pattern.spans(data):
        start = after_edge(data, start)
        before = data[max(0, start - 48) : start]
        joined = _JOINED_BEFORE.search(before[-5:])
        if (joined and not joined[0].endswith(b",")) or _JOINED_AFTER.match(data, end, end + 24):
            continue
        if not _is_under_id_key(data[start:end], before):
            yield start, end


def _is_under_id_key(text: bytes, before: bytes) -> bool:
    if text.startswith(b"+") or not before.rstrip(b' ["\\').endswith((b":", b"=")):
        return False
    key = _KEY.search(before)
    # In prose, as in "reach me at: ...", only a plain number can be an id.
    if not key or not (b'"' in key[0] or text.isdigit()):
        return False
    return names_id(key[1].decode())


def digits_of(text: bytes) -> bytes:
    """Return the ASCII digits in the text."""
    return text.translate(None, _NOT_DIGITS)


def passes_luhn(digits: bytes) -> bool:
    """Return whether the last digit is the check digit of a card."""
    total = sum(digits[-1::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)
    return total % 10 == 0


def cards(data: bytes) -> Iterator[Span]:
    """Yield the span of each payment card number."""
    for start, end in candidates(CARD, data):
        if data.endswith((b"_-", b" -", b":-"), 0, start) and data[start:end].isdigit():  # a negative id
            continue
        # An expiry date, a code or another card may stand next to it in the same row of groups.
        groups = [found.span() for found in _GROUP.finditer(data, start, end)]
        first = 0
        while first < len(groups):
            last = _last_group_of_card(data, groups, first)
            if last is None:
                first += 1
            else:
                yield groups[first][0], groups[last][1]
                first = last + 1


def _last_group_of_card(data: bytes, groups: list[Span], first: int) -> int | None:
    """Return the index of the group that ends the longest card number that starts at group `first`, if any does."""
    start = groups[first][0]
    for last in range(min(first + 4, len(groups) - 1), first - 1, -1):
        digits = digits_of(data[start : groups[last][1]])
        if not 12 <= len(digits) <= 19 or not passes_luhn(digits):
            continue
        if last - first == 4 and len(digits) == 19 and passes_luhn(digits[:16]):  # a card and its security code
            continue
        if _ISSUERS.fullmatch(digits):
            return last
        is_whole_row = first == 0 and last == len(groups) - 1
        if is_whole_row and _CARD_WORDS.search(data, max(0, start - 48), start):
            return last
    return None


@lru_cache(maxsize=1024)
def _country(prefix: str) -> tuple[int, frozenset[int]]:
    """Return the length of the country code that opens these three digits, and the lengths of its national numbers."""
    from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, PhoneMetadata

    for size in (1, 2, 3):
        code = int(prefix[:size])
        if regions := COUNTRY_CODE_TO_REGION_CODE.get(code):
            plan = PhoneMetadata.metadata_for_region_or_calling_code(code, regions[0])
            return size, frozenset(plan.general_desc.possible_length if plan and plan.general_desc else ())
    return 0, frozenset()


@lru_cache(maxsize=4096)
def national(phone: str) -> str:
    """Return the digits that stay the same however a phone number is written."""
    digits = digits_of(re.split("[xX]|ext", phone)[0].encode(errors="replace")).decode()
    if phone.lstrip("( ").startswith("+") or digits.startswith("00"):
        digits = digits.lstrip("0")
        if len(digits) > 3:
            code_length, _ = _country(digits[:3])
            digits = digits[code_length:]
    elif len(digits) == 11:
        digits = digits.removeprefix("1")
    return digits.lstrip("0")


def phones(data: bytes) -> Iterator[Span]:
    """Yield the span of each phone number that is written in an international, American or national format."""
    for start, end in candidates(PHONE, data):
        text = data[start:end]
        previous = data[start - 1 : start]
        if text.startswith(b"+"):
            length = _international_length(text)
            if length and not previous.isdigit():
                yield start, start + length
        elif _is_code(data, start):
            continue
        elif text.startswith(b"0") and not text.startswith(b"001"):
            if previous not in (b"-", b":") and _is_national_number(text):
                yield start, end
        else:
            yield start, end


def _is_code(data: bytes, start: int) -> bool:
    """Return whether digits in a phone's grouping end a longer code, or follow a word such as SKU."""
    return _CODE_BEFORE.search(data[max(0, start - 32) : start]) is not None


def _is_national_number(text: bytes) -> bool:
    """Return whether digits that start with a trunk prefix of 0 are a phone number, and not a date or a decimal."""
    if not 10 <= len(digits_of(text.partition(b"x")[0])) <= 11:
        return False
    separators = set(text.translate(None, b"0123456789"))
    return len(separators) == 1 and not _DATE.match(text) and not _NOT_A_PHONE.fullmatch(text)


def _international_length(text: bytes) -> int:
    """Return how much of the text is a number of a length that its country uses. Other numbers may follow it."""
    lengths = _country(digits_of(text)[:3].decode())[1]
    if re.fullmatch(rb"\+[0-9]{1,3}\.[0-9]{1,9}|\+[0-9]{4,}\.[0-9]+", text):
        return 0
    whole = text
    while text:
        number = national(text.decode())
        if len(number) >= 6 and len(number) in lengths:
            return len(text)
        text = text.rpartition(b" ")[0]
    return len(whole) if lengths and len(digits_of(whole)) >= 10 else 0


def labelled_phones(data: bytes) -> Iterator[Span]:
    """Yield the span of each number, in any grouping, that comes shortly after a word such as `phone` or `call`."""
    for start, end in LABELLED_PHONE.spans(data):
        found = _LOOSE_END.search(data, start, end)
        if not found or not could_be_phone(found[0]) or _JOINED_AFTER.match(data, end):
            continue
        if ends_header(data, after_edge(data, start)):
            continue
        if not _OTHER_LABEL.search(data, start, end) and not data.endswith((b"/", b"-"), 0, start):
            yield found.span()


def ends_header(data: bytes, word: int) -> bool:
    """Return whether the word that starts here names a table's last column. What follows is in the first."""
    return data.endswith((b",", b";", b"\t", b"\\t"), 0, word) and _LAST_WORD.match(data, word) is not None


def could_be_phone(text: bytes) -> bool:
    """Return whether digits that follow a word such as `phone` are not a date, a decimal, a time or an IP address."""
    return not _DATE.match(text) and not _NOT_A_PHONE.fullmatch(text)


def local_phones(data: bytes) -> Iterator[Span]:
    """Yield the span of each Taiwanese, Chinese, Japanese or Korean number that stands beside such text."""
    for start, end in candidates(LOCAL_PHONE, data):
        before = data[max(0, start - 18) : start]
        is_beside_cjk = _CJK_BEFORE.search(before) or _CJK_AFTER.match(data, end)
        if is_beside_cjk and not _CJK_OTHER_LABEL.search(before):
            yield start, end


@lru_cache(maxsize=1024)
def _iban_length(country: str) -> int:
    from stdnum import numdb

    layout = numdb.get("iban").info(country)[0][1].get("bban", "")
    return 4 + sum(map(int, re.findall("[0-9]+", layout))) if layout else 0


def ibans(data: bytes) -> Iterator[Span]:
    """Yield the span of each IBAN that has its country's length and valid check digits."""
    for start, end in IBAN.spans(data):
        start = after_edge(data, start)
        length = _iban_length(data[start : start + 2].decode().upper())
        if not length:
            continue
        text = data[start:end]
        compact = text.translate(None, b" +-")
        while length < len(compact) < len(text):  # the last group may be the next word
            text = text[: max(map(text.rfind, (b" ", b"+", b"-")))]
            compact = text.translate(None, b" +-")
        # In base64, `+` and `/` make words, and one in 97 of the right shape has valid check digits.
        by_chance = not (compact.isupper() or compact.islower()) and data.endswith((b"+", b"/"), 0, start)
        if len(compact) == length and not by_chance:
            from stdnum.iso7064 import mod_97_10

            if mod_97_10.is_valid((compact[4:] + compact[:4]).decode().upper()):
                yield start, start + len(text)


def ssns(data: bytes) -> Iterator[Span]:
    """Yield the span of each US Social Security number."""
    for start, end in candidates(SSN, data):
        found = _SSN_END.search(data, start, end)
        if found and found[1] not in (b"000", b"666") and found[2] != b"00" and found[3] != b"0000":
            yield found.span()


def ips(data: bytes) -> Iterator[Span]:
    """Yield the span of each public IP address, unless the words before it show that it is a version number."""
    for start, end in candidates(IP, data):
        if not _is_public(data[start:end]):
            continue
        before = data[max(0, start - 16) : start]
        if before.endswith(b"@") or _IP_WORD.search(before) or not _is_version(data, start, end):
            yield start, end


def _is_version(data: bytes, start: int, end: int) -> bool:
    """Few public addresses start with two small numbers, and most versions do. For those, the line decides."""
    if b":" in data[start:end]:
        return False
    line = data[max(0, start - 80) : start].rpartition(b"\n")[2].rpartition(b"\\n")[2]
    if _VERSION.search(line[-16:]) or _VERSION_SUFFIX.match(data, end):
        return True
    major, minor, patch, build = map(int, data[start:end].split(b"."))
    if not (
        (major <= 30 and minor <= 40)
        or patch == build == 0
        or (minor <= 9 and patch <= 9)
        or max(minor, patch, build) <= 30
    ):
        return False
    if _PORT.match(data, end):
        return False
    return bool(_RELEASE_WORDS.search(line)) or not _NETWORK_WORDS.search(line[-40:])


@lru_cache(maxsize=1024)
def _is_public(text: bytes) -> bool:
    try:
        address = ipaddress.ip_address(text.decode())
    except ValueError:
        return False
    # Eight pairs of hex digits are a hardware address or a fingerprint.
    if address.version == 6 and len(text) == 23 and b"::" not in text:
        return False
    return address.is_global and not address.is_multicast
