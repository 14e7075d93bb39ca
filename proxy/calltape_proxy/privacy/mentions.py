"""Detects the values that a sentence announces, as in "born on 3 May 1990" or "手機0912345678".

What follows a word is read by announced.py, which is slow to import and which most traffic never needs.
"""

import re
from collections.abc import Iterator

from calltape_proxy.plugins.kinds import Detector
from calltape_proxy.privacy.numbers import ends_header
from calltape_proxy.privacy.terms import PROSE, has_cjk
from calltape_proxy.values.byte_regex import EDGE, LazyPattern, Span, after_edge, alternatives

_BRACKETED_EMAIL = LazyPattern(rb"<(?:[\w.+-]+@|\[private:email)")
# Before a quote, the word is a key, and its value is read as a field's.
_AFTER_WORD = rb"(?:[ :#.\n\xef]|\\n)"
_IN_PATH_OR_CODE = (b"/", b"+", b"_", b"-", b".")


class _Mention:
    """Finds the values of one kind after the words that announce them."""

    def __init__(self, kind: str) -> None:
        spelled = {term: [re.escape(letter).encode() for letter in term] for term in PROSE[kind]}
        latin = alternatives(letters for term, letters in spelled.items() if not has_cjk(term))
        cjk = alternatives(letters for term, letters in spelled.items() if has_cjk(term))
        self._words = LazyPattern(rb"%b(?i:%b)|%b" % (EDGE, latin, cjk))
        self.detector = Detector(kind, rb"%b(?i:%b)%b|%b" % (EDGE, latin, _AFTER_WORD, cjk), self._spans)

    def _spans(self, data: bytes) -> Iterator[Span]:
        from calltape_proxy.privacy.announced import value_after

        for start, end in self._words.spans(data):
            is_part_of_word = data[end - 1 : end].isalnum() and data[end : end + 1].isalnum()
            if is_part_of_word or data.endswith(_IN_PATH_OR_CODE, 0, start):
                continue
            if ends_header(data, after_edge(data, start)):
                continue
            if span := value_after(data, end, self.detector.name):
                yield span


def _names_before_emails(data: bytes) -> Iterator[Span]:
    from calltape_proxy.privacy.announced import name_before

    for bracket, _ in _BRACKETED_EMAIL.spans(data):
        if span := name_before(data, bracket):
            yield span


MENTIONS = [
    Detector("name", _BRACKETED_EMAIL.source, _names_before_emails),
    *(_Mention(kind).detector for kind in PROSE),
]
