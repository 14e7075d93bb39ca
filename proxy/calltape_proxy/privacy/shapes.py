"""Whether a labelled value can be of the kind that its label suggests, and where in its cell it stands.

Each function takes the text of a cell. `open_ended` says that nothing marks its end, so a sentence may go on in it.
"""

import re

from calltape_proxy.privacy import vocabulary
from calltape_proxy.privacy.passwords import is_generated
from calltape_proxy.privacy.phrases import is_numbered_street
from calltape_proxy.privacy.terms import VALUES, has_cjk
from calltape_proxy.values.byte_regex import Span
from calltape_proxy.values.lazy_regex import lazy_compile

_NOT_IN_NAME = lazy_compile(r"""[0-9_/\\@<>{}\[\]=:;|$%#*+!?&\n\t，。：；、]|\w\(|\.[a-z]{2,4}$|^\W""")
_NUMBER_AFTER_WORD = lazy_compile(r"(?<=[a-z]{2})\d{1,4}\b")
_NAME_WORD = lazy_compile(r"""[^\s0-9_/\\@<>{}\[\]()=:;,|"`$%#*+!?&，。：；、（）「」]++""")
_MESSAGE = lazy_compile(
    r"(?i)\b(?:this field|is required|must (?:be|not)|may not|cannot be|invalid|not provided|e\.g\.)"
)
_CODE = lazy_compile(
    r"[{}\[\]<>=$`\\]|\w\(\S*[_.\"']|\w\([a-z)]|\|\||&&|\w\($|\w_\w|://|@|^[/~.(%]|::|\w\.\w+\(|^[a-z]+\)"
)
_SENTENCE_END = lazy_compile(
    r"(?<=\w{5})\. (?=[A-Z][a-z']* [a-z]{2})|(?<=\d{3})\. |[。；!?]| \| | - [a-z]|，(?![0-9])|\s#\s"
)
_LOWER_CASE_RUN = lazy_compile(r"(?<!\S)(?:[a-z]+,? ){4}")
_ADDRESS_LINE = lazy_compile(r"\r?\n[ \t]*+([^\n\r:：=|\0]{2,64}+)(?=[\r\n]|\Z)")
_POSTAL_CODE = lazy_compile(r"\d{4}|\b[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}\b|\b[A-Z]\d[A-Z] ?\d[A-Z]\d\b")
_MONTH = r"[^\W\d_]{3,10}\.?"
DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|(?:19|20)\d\d[01]\d[0-3]\d(?!\d)"
    r"|(?:民[國国]|昭和|平成|令和|大正)? ?\d{1,4} ?[年년] ?\d\d? ?[月월](?: ?\d\d? ?[日號号일])?|\d{2,3}/\d\d?/\d\d?"
    rf"|\d\d?(?:st|nd|rd|th|er|\.)?[ -](?:de |of )?{_MONTH},?[ -](?:de )?\d{{4}}"
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
)
_DATE = lazy_compile(DATE)
_EPOCH = lazy_compile(r"-?\d{8,13}")
_OTHER_DATE = lazy_compile(r"(?=(?:\D*+\d){3})(?![0\W]*\Z)(?!\d+\Z)[\w ,./:()+-]{5,40}")
IDENTIFIER = (
    r"(?:[A-Z]{1,4}[ -]?)?[A-Za-z]{0,6}\d[A-Za-z\d]*+"
    r"(?:[./-][A-Z\d]++| \d++[A-Z\d]*+| [A-Z](?![\w']| [a-z]))*+(?:\([\dA]\))?"
)
_IDENTIFIER = lazy_compile(IDENTIFIER)
# Some documents' numbers can be all letters. Unlike a status such as VERIFIED, they cannot be pronounced.
_LETTER_CODE = lazy_compile(r"(?=.*[B-DF-HJ-NP-TV-XZ]{4})[A-Z]{9}")
_NOT_IDENTIFIER = lazy_compile(r"\d+\.\d+|\d{4}-\d\d-\d\d.*|0x.*")
_DIGIT_GROUPS = lazy_compile(r"[+(（]{0,2}\d(?:[ ()（）./-]{0,3}\d)++(?: ?(?:x|ext\.? ?|#|轉|转)\d{1,6})?")
_COORDINATE = lazy_compile(r"(?<![\w.])[-+]?(\d{1,3})\.(\d++)(?![\w.])")
_DEGREES = lazy_compile(r"""\d{1,3}° ?\d\d?['′] ?[\d.]+["″]? ?[NSEW]""")
_CAMEL_CASE = lazy_compile(r"[a-z]{4}[A-Z]|[A-Z]{3}[a-z]{2}|^(?!Mac)[A-Z][a-z]{2,}[A-Z]\w+$")
_MAX_NAME_WORDS = 8


def is_blank(text: str) -> bool:
    """Return whether a value only says that there is none, names a type, or is a form's complaint."""
    return text.lower().strip(" .*•-—–_?x") in VALUES["blanks"] or not any(map(str.isalnum, text))


def name(text: str, open_ended: bool) -> Span | None:
    """Return the span of a value that can be a person's name, or a part of one."""
    if open_ended:
        text = text[: _end_of_name(text)]
        if text[:1].islower() and " " not in text:  # a variable
            return None
    letters = _NUMBER_AFTER_WORD.sub("", text) if " " in text and text.istitle() else text
    if not 0 < len(text) <= 80 or _NOT_IN_NAME.search(letters) or is_blank(text):
        return None
    parts = text.split()
    plain_words = [word for word in parts if word.islower() and word not in VALUES["particles"]]
    if len(parts) > _MAX_NAME_WORDS or (len(plain_words) > 1 and (len(parts) > 3 or not text.islower())):
        return None
    if vocabulary.read(text).role in ("name", "given_name", "family_name", "any_name", "email"):
        return None
    return 0, len(text)


def _end_of_name(text: str) -> int:
    """Return where the capitalised words at the start of a phrase end, or 0 if they only open a sentence or code."""
    end = count = position = 0
    while (word := _NAME_WORD.match(text, position)) and count < _MAX_NAME_WORDS:
        spelling = word[0]
        if not spelling.islower() and not (count and has_cjk(spelling) != has_cjk(text[:end])):
            if not any(map(str.isalpha, spelling)):
                break
            end, count = word.end(), count + 1
            if spelling.endswith(".") and len(spelling) > 4 and spelling[:-1].lower() not in VALUES["titles"]:
                if spelling.count(".") == 1:
                    end -= 1
                break
        elif spelling not in VALUES["particles"] and spelling.rstrip(".") not in VALUES["titles"]:
            break
        if text[word.end() : word.end() + 1] not in (" ", "\u3000"):
            break
        position = word.end() + 1
    rest = text[end:]
    if re.match(r"[\w(\[]", rest) or (count == 1 and not has_cjk(text[:end]) and re.match(r" [\w=|]", rest)):
        return 0
    return end if count > 1 or not re.search(r"[a-z][A-Z][a-z]+[A-Z]|\.\w", text[:end]) else 0


def is_proper_name(text: str) -> bool:
    """Return whether a name is written as a person's is, and is not an organisation's."""
    if has_cjk(text):
        return len(text) <= 12 and not any(word in text for word in VALUES["organisations"] if has_cjk(word))
    if _CAMEL_CASE.search(text) or (text.islower() and " " not in text):
        return False
    return VALUES["organisations"].isdisjoint(word.strip(".,") for word in text.lower().split())


def is_full_name(text: str) -> bool:
    """Return whether a name has a given and a family part."""
    if has_cjk(text):
        return 2 <= len(text) <= 4 or len(text.replace("・", " ").split()) == 2
    return sum(not word.islower() for word in text.split()) >= 2


def phrase(text: str, open_ended: bool) -> Span | None:
    """Return the span of a value that is words, and not code, a URL or a form's complaint."""
    if open_ended and (end := _SENTENCE_END.search(text)):
        text = text[: end.start()]
    if open_ended:
        text = text.rstrip(" .,") if len(text) > 12 else text.rstrip()
    if is_blank(text) or _MESSAGE.search(text) or (open_ended and _CODE.search(text)):
        return None
    return 0, len(text)


def street(text: str, open_ended: bool) -> Span | None:
    """Return the span of a value that can be a street, a city or a postal code."""
    span = phrase(text, open_ended)
    if not span or span[1] > 300:
        return None
    text = text[: span[1]]
    if open_ended and " " not in text and _CAMEL_CASE.search(text):
        return None
    is_label = vocabulary.read(text)[:2] in (("street", ""), ("address", ""), ("address_part", ""))
    if _CODE.search(text) or (is_label and not re.search(r"(?<!line )\b\d", text.lower())):
        return None
    if _LOWER_CASE_RUN.search(text) and not re.search(r"\d", text[:40]):
        return None
    return span


def address(text: str, open_ended: bool) -> Span | None:
    """Return the span of a postal address. Hosts, wallets and spreadsheet cells have addresses too."""
    span = street(text, open_ended)
    if not span:
        return None
    text = text[: span[1]]
    if has_cjk(text):
        return span if len(text) >= 5 or is_numbered_street(text) else None
    parts = text.split()
    if len(parts) < 2 or re.search(r"\d\.\d+\.\d|\b0x|:\S", text) or not re.search(r"[^\W\d]{2}", text):
        return None
    if any(map(str.isdigit, text)):
        return span if not open_ended or not text.islower() or text[0].isdigit() else None
    capitalised = sum(word[0].isalpha() and not word[0].islower() for word in parts)
    return span if capitalised >= 2 and capitalised * 2 >= len(parts) and len(parts) >= 3 else None


def address_end(text: str, end: int) -> int:
    """Given where the first line of an address ends, return where its last does: the one with the postal code."""
    position = end
    for _ in range(3):
        line = _ADDRESS_LINE.match(text, position)
        if not line or _CODE.search(line[1]) or _LOWER_CASE_RUN.search(line[1]):
            break
        position = line.end()
        if _POSTAL_CODE.search(line[1]):
            end = position
    return end


def birth_date(text: str, open_ended: bool) -> Span | None:
    """Return the span of a date, without any time of day, or of a whole field that may be one in a rarer format."""
    found = _EPOCH.fullmatch(text) or _DATE.match(text)
    if not found and not open_ended and not _MESSAGE.search(text):
        found = _OTHER_DATE.fullmatch(text)
    return found.span() if found else None


def identifier(text: str, open_ended: bool) -> Span | None:
    """Return the span of the number of a document or an account."""
    found = _IDENTIFIER.match(text) if open_ended else re.fullmatch(r"[^\W_][\w ./()+-]*", text)
    if not found or _NOT_IDENTIFIER.fullmatch(found[0]) or "_" in found[0]:
        return None
    digits = sum(map(str.isdigit, found[0]))
    size = sum(map(str.isalnum, found[0]))
    is_code = digits >= 4 or (digits >= 1 and found[0].isupper() and size >= 8 and " " not in found[0])
    is_code = is_code or (not open_ended and _LETTER_CODE.fullmatch(text) is not None)
    return found.span() if is_code and 6 <= size <= 31 else None


def phone(text: str, open_ended: bool) -> Span | None:
    """Return the span of a phone number."""
    return _digit_groups(text, 7, 24)


def card(text: str, open_ended: bool) -> Span | None:
    """Return the span of a card's number."""
    return _digit_groups(text, 12, 19)


def _digit_groups(text: str, least: int, most: int) -> Span | None:
    found = _DIGIT_GROUPS.match(text)
    if not found or re.fullmatch(r"\d+\.\d+|\d{4}-\d\d-\d\d.*", found[0]):
        return None
    return found.span() if least <= sum(map(str.isdigit, found[0])) <= most else None


def secret(text: str, open_ended: bool) -> Span | None:
    """Return the span of a password or a key."""
    if open_ended:
        found = re.match(r"[!-~]++", text)
        if re.match(r"[A-Za-z][a-z]* \w", text):  # a sentence
            return None
        is_code = found and _CODE.match(text) and not is_generated(found[0].encode())
        text = found[0].rstrip(",.;") if found and not is_code else ""
    if is_blank(text) or (has_cjk(text) and not re.search("[!-~]", text)) or vocabulary.read(text).role == "email":
        return None
    if " " in text and (_MESSAGE.search(text) or text.count(" ") > 3):
        return None
    return 0, len(text)


def coordinates(text: str, decimals: int) -> list[Span]:
    """Return the span of each coordinate in a value that holds one or two, with at least this many decimals."""
    if len(text) > 80:
        return []
    found = list(_COORDINATE.finditer(text))
    if not found or len(found) > 3 or any(int(number[1]) > 180 for number in found[:2]):
        return [degrees.span() for degrees in _DEGREES.finditer(text)]
    if max(len(number[2]) for number in found) < decimals:
        return []
    return [number.span() for number in found[:2]]
