"""One known value: the skeletons by which its spellings are searched, and the check of a skeleton that was found."""

import base64
import json
import string
import unicodedata
from collections.abc import Iterator

from msgspec import Struct

from calltape_proxy.privacy.escapes import readings
from calltape_proxy.privacy.hits import DECLARED, encode
from calltape_proxy.values.lazy_regex import lazy_compile

# A skeleton drops whatever escaping and regrouping add or change. A control character folds to its escape's letter.
DROPPED = b' +-._/()"\\'
_FOLD = bytes.maketrans(string.ascii_uppercase.encode() + b"\n\r\t\b\f+", string.ascii_lowercase.encode() + b"nrtbf ")
# Base64 of fewer bytes than this may not be recognised as text, so it is searched for by name.
SELF_EVIDENT = 14
_NUMBER = lazy_compile(rb"[0-9 +()./-]+")
_GROUPED = lazy_compile(rb"[A-Za-z0-9]++(?:(?:[ +()._-]|\\*+/){1,3}+[A-Za-z0-9]++)*+")
_SHORT_GROUPED = lazy_compile(rb"[0-9]+(?:[ +-][0-9]{2,})*")
_ID = lazy_compile(rb"[0-9a-fA-F]{12}|[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}")
_HEX = string.hexdigits.encode() + b"-"


def skeleton(data: bytes) -> bytes:
    """Return the data in lower case and without separators, which is the same for most spellings of a value."""
    return data.translate(_FOLD, DROPPED)


def _fold_keeping_separators(data: bytes) -> bytes:
    return data.translate(_FOLD, b"\\")


class Known(Struct, gc=False):
    """A value to mask wherever it occurs, until the time `expires`."""

    value: str
    kind: str
    placeholder: str
    rank: int
    expires: float

    def __repr__(self) -> str:
        return f"Known({self.placeholder})"


class Spelling:
    """A reading of a known value, split into its core and the edges that its skeleton drops."""

    __slots__ = ("_core", "_is_number", "_is_word", "_lead", "_may_regroup", "_tail", "exact", "known", "skeleton")

    def __init__(self, known: Known, text: bytes) -> None:
        self.known = known
        self.exact = text
        self.skeleton = skeleton(text)
        core = text.strip(DROPPED)
        self._lead, _, self._tail = text.partition(core) if core else (b"", b"", b"")
        self._core = _fold_keeping_separators(core)
        self._is_number = _NUMBER.fullmatch(text) is not None
        digits = len(core) - len(core.translate(None, b"0123456789"))
        self._may_regroup = self._is_number or (digits * 2 >= len(self.skeleton) >= 8 and self.skeleton.isalnum())
        self._is_word = known.rank != DECLARED and core.isalpha() and len(core) < 12

    def confirm(self, data: bytes, start: int, end: int) -> tuple[int, int] | None:
        """Return the whole span of the value whose skeleton lies here, or None if the resemblance is by chance."""
        text = data[start:end]
        if _fold_keeping_separators(text) != self._core and not self._is_regrouping(text):
            return None
        if self._is_number:
            return self._confirm_number(data, start, end)
        if self._is_word and (_byte_before(data, start).isalpha() or data[end : end + 1].isalpha()):
            return None
        # A value that is mostly edges, such as `--ab--`, or a common word with an edge, needs its edges.
        lead = next((len(edge) for edge in _json_spellings(self._lead) if _ends_with(data, start, edge)), 0)
        tail = next((len(edge) for edge in _json_spellings(self._tail) if _starts_with(data, end, edge)), 0)
        lacks_an_edge = (self._lead and not lead) or (self._tail and not tail)
        if lacks_an_edge and (self._is_word or len(self._core) < 6):
            return None
        return start - lead, end + tail

    def _is_regrouping(self, text: bytes) -> bool:
        if self._is_number and len(self.skeleton) < 7:
            return _SHORT_GROUPED.fullmatch(text) is not None
        return self._may_regroup and _GROUPED.fullmatch(text) is not None

    def _confirm_number(self, data: bytes, start: int, end: int) -> tuple[int, int] | None:
        text = data[start:end]
        if len(text) < 10 or not text.isdigit():
            # So few digits turn up by chance inside longer numbers, fractions and hex ids.
            before = _byte_before(data, start)
            if before.isdigit() or data[end : end + 1].isdigit():
                return None
            if len(self.skeleton) < 10:
                if before == b"." and start > 1 and data[start - 2 : start - 1].isdigit():
                    return None
                left = data[max(0, start - 16) : start]
                right = data[end : end + 16]
                around = left[len(left.rstrip(_HEX)) :] + text + right[: len(right) - len(right.lstrip(_HEX))]
                if _ID.search(around):
                    return None
        if text.count(b")") > text.count(b"(") and data[start - 1 : start] == b"(":
            start -= 1
        if self._lead[:1] in (b"+", b"-") and data[start - 1 : start] == self._lead[:1]:
            start -= 1
        return start, end


def _byte_before(data: bytes, at: int) -> bytes:
    """Return the byte before a position. The start of the data, or an escape such as `\\n`, counts as a space."""
    if at < 1 or (at > 1 and data[at - 2] == ord("\\")):
        return b" "
    return data[at - 1 : at]


def _json_spellings(edge: bytes) -> list[bytes]:
    """Return an edge as JSON spells it at each depth, deepest first."""
    if not edge:
        return []
    found = [edge]
    while len(found) < 5:
        deeper = found[0].replace(b"\\", b"\\\\").replace(b'"', b'\\"')
        if deeper == found[0]:
            break
        found.insert(0, deeper)
    return found


def _ends_with(data: bytes, at: int, edge: bytes) -> bool:
    return data[max(0, at - len(edge)) : at].translate(_FOLD) == edge.translate(_FOLD)


def _starts_with(data: bytes, at: int, edge: bytes) -> bool:
    return data[at : at + len(edge)].translate(_FOLD) == edge.translate(_FOLD)


def spellings(known: Known) -> list[Spelling]:
    """Return the forms in which a value is searched for: unescaped, with other line endings, or as a local number."""
    value = known.value
    texts = dict.fromkeys(readings(encode(value)))
    if "\n" in value:
        texts[encode(value.strip())] = None
        texts[encode(value.replace("\r\n", "\n") if "\r" in value else value.replace("\n", "\r\n"))] = None
    if value.startswith("+") and _NUMBER.fullmatch(encode(value)):
        from calltape_proxy.privacy.numbers import national

        digits = national(value)
        if len(digits) >= 7:
            texts.update(dict.fromkeys([digits.encode(), b"0" + digits.encode()]))
    elif value.isascii() and value.isdigit() and len(value.lstrip("0")) >= 6:
        texts[value.lstrip("0").encode()] = None
    candidates = [Spelling(known, text) for text in texts]
    return [spelling for spelling in candidates if len(spelling.skeleton) >= 3]


def clues(known: Known) -> Iterator[tuple[bytes, int]]:
    """Yield skeletons of the value in base64 (unit 4) and hex (unit 2), if the scanner would not decode it unasked."""
    value = known.value
    if value.isascii() and value.isprintable() and len(value) >= SELF_EVIDENT:
        return
    forms = {value}
    if known.rank == DECLARED or not value.isascii():
        forms |= {value.lower(), value.upper(), value.title(), value.swapcase(), value.casefold()}
        forms |= {unicodedata.normalize(form, text) for text in forms for form in ("NFC", "NFD")}
        forms |= {json.dumps(text, ensure_ascii=False)[1:-1] for text in forms}
    for form in forms:
        data = encode(form)[:24]
        if len(value) < 7 or not (value.isascii() and value.isprintable()):
            yield data.hex().encode(), 2
        for text in base64_cores(data):
            clue = skeleton(text)
            if len(clue) >= 4:
                yield clue, 4


def base64_cores(data: bytes) -> Iterator[bytes]:
    """Yield, for each alignment, the base64 of the data that does not depend on the bytes around it."""
    for shift in range(3):
        yield base64.b64encode(bytes(shift) + data)[(shift * 4 + 2) // 3 : (shift + len(data)) * 4 // 3]
