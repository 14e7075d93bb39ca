"""Tells in one pass whether a text has a label that is worth reading its structure for. Most text has none."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache

from calltape_proxy.privacy import names
from calltape_proxy.privacy.hits import splice
from calltape_proxy.privacy.terms import FIELDS, has_cjk
from calltape_proxy.values.byte_regex import LazyPattern, PatternSet, alternatives
from calltape_proxy.values.lazy_regex import lazy_compile

_STRONG, _WEAK, _SIGN, _OPENING, _OTHER_LETTERS = range(5)
_STRONG_ROLES = (
    *("name", "given_name", "family_name", "address", "street", "birth_date", "national_id", "ssn", "passport"),
    *("bank_account", "coordinate", "short_coordinate", "health", "phone", "card", "secret"),
)
_GAP = rb"[ _.'-]?"
_DELIMITER = rb"""[*`.]*(?:[\\"',;|=:>()\t\r\n\xe2\xef]| [ |=:(\xe2\r\n\\]| \w+=| ?<[/Tt]|&[\w%.\[\]]+[=;])"""
# Each of these also admits the next column of a table, whose values are on other lines.
_THEN_COORDINATES = rb"""(?:[\\"' ]*[:=>\xef][\x80-\xbf\\"'\[({ \nn-]*[0-9]+\.| *[,|\t]|\\+[nt"],)"""
_THEN_NAME = rb"""(?:[*\\"']* ?[:=>][*\\"' ]*(?:[A-Z\x80-\xff]|\\u)|[,;\t\xef][^ ]| +[|\xe2]|\\+uff1a)"""
_PLURAL = rb"(?i:e?[ns])?"
_WRAPPER = rb"(?:_?(?i:info|details|list|data))?"
_THEN_RECORD = rb"""(?:[\\"']*(?::|\xef..) *(?:[\[{\r\n]|\\+[rn])|>| \w+=| ?\()"""
# A label that is a value, as in a list of columns, is about what stands in other objects.
_ENDS_VALUE = rb"""\\*["'](?:\s|\\+[nrt])*[,}\]]"""
# A whole object. From its second level on, this matches more than that.
_OBJECT = rb"\{(?:[^{}]|\{(?s:.*)\})*\}"
_ACCENTED_OR_CJK = rb"[\xc3-\xc5\xcc\xe3-\xe9]|\\u(?:0[01]|[3-9])"
_PARTS_OF_NAME = rb"""(?i:name)[\\"']*: ?[\[{][\[{\\"' \nn]*(?i:first|given|family|last)"""
_EMAIL_IN_ROW = rb"""["'], ?\\*["'][\w.+-]+@[\w.-]+\\*["'][,)\]]"""
# Shorter terms end too many other words, as `rue` ends `true`.
_MIN_UNBOUNDED_TERM = 5
_STRIDE = 2048
_KEPT_OF_RUN = 64
_BASE64_RUN = lazy_compile(rb"[A-Za-z0-9+/]{256,}+|(?:[A-Za-z0-9+/]{0,76}+\\n)(?:[A-Za-z0-9+/]{60,76}+\\n){4,}+")
_FILLERS = frozenset(FIELDS["filler"])


class Triggers:
    """`configured` are the names under `redact.fields`."""

    def __init__(self, configured: Sequence[str]) -> None:
        self._configured = tuple(configured)
        # Without other letters the patterns are half the size. They are added once a text has one.
        self._patterns = _patterns(self._configured, ascii_only=all(map(str.isascii, configured)))

    def marks(self, data: bytes) -> list[int]:
        """Return a position in each personal label. Where `name` or the like occurs, signs of a person count too."""
        if len(data) > _STRIDE:
            data = _without_base64(data)
        # Every session starts with this, which would otherwise read as the opening of a customer's record.
        data = data.replace(b'clientInfo":', b'__________":')
        patterns = self._patterns
        present = patterns.kinds_of_label.present(data)
        if len(present) == 1:
            return []
        if patterns.ascii_only and _OTHER_LETTERS in present:
            patterns = self._patterns = _patterns(self._configured, ascii_only=False)
            present = patterns.kinds_of_label.present(data)
        if _WEAK in present and patterns.has_context(data, present):
            pattern = patterns.strong_or_context
        elif _STRONG in present:
            pattern = patterns.strong
        else:
            return []
        return [_start_of_character(data, start + 1) for start, _ in pattern.spans(data)]


class _Patterns:
    """A strong label, such as `dob`, is personal anywhere. A weak one, such as `name`, needs context.

    Context is a sign of a person beside it, such as `email`, or the opening of a record, such as `customer: {`.
    """

    def __init__(self, configured: Sequence[str], ascii_only: bool) -> None:
        self.ascii_only = ascii_only
        spell = _Speller(ascii_only)
        english = " ".join([*names.ENDINGS.values(), *names.LAST_WORDS.values()]).split()
        spaced = [names.STEM_BREAK.sub(" ", stem) for stem in english]
        spaced += [" ".join(filter(str.isalnum, field)) for field in configured]
        people = spell.labels(_terms("person"))
        any_name = spell.labels(_terms("any_name"))
        places = spell.labels(_terms("place"))
        qualifiers = spell.any_of(_terms("person", "purpose", "numbering"))
        fillers = rb"(?:%b%b)*%b" % (_GAP, spell.any_of(_FILLERS), _GAP)
        personal = [
            spell.labels([*_terms(*_STRONG_ROLES), *spaced]) + rb"(?:%b%b|%b[0-9])*" % (fillers, qualifiers, _GAP),
            any_name + fillers + spell.any_of(_terms("person")),  # as in `nom du client`
        ]
        then_name_label = rb"(?i:e?n|s)?" + _GAP + spell.any_of(_terms("any_name")) + _DELIMITER  # as in `user_name`
        strong = [
            b"(?:%b)%b" % (b"|".join(personal), _DELIMITER),
            places + _THEN_COORDINATES,
            b"%b(?:%b|%b)" % (people, _THEN_NAME, then_name_label),
            _PARTS_OF_NAME,
            _EMAIL_IN_ROW,
        ]
        self._weak_label = spell.labels(_terms("any_name", "place", "condition"))
        self._sign_label = spell.labels(_terms("email", "trait"))
        self._sign = rb"""(?:%b%b|(?i:contact|login)[\\"': ]+[\w.+-]+@)""" % (self._sign_label, _DELIMITER)
        self._opening = people + _PLURAL + _WRAPPER + _THEN_RECORD
        self.kinds_of_label = PatternSet(
            [b"|".join(strong), self._weak_label + _DELIMITER, self._sign, self._opening, _ACCENTED_OR_CJK]
        )
        self.strong = LazyPattern(b"|".join(strong))
        self.strong_or_context = LazyPattern(b"|".join([*strong, self._sign, self._opening]))

    def has_context(self, data: bytes, present: list[int]) -> bool:
        """Return False if no weak label in the data can be in a person's record."""
        has_sign, has_opening = _SIGN in present, _OPENING in present
        if not (has_sign or has_opening):
            return False
        if _STRONG in present or (has_sign and has_opening):
            return True
        if not has_sign:
            return len(self._weak_after_opening.present(data)) > 1
        # A brace without a partner, as in a quoted piece of code, hides which object a label is in.
        return data.count(b"{") != data.count(b"}") or len(self._weak_beside_sign.present(data)) > 1

    @cached_property
    def _weak_after_opening(self) -> PatternSet:
        return PatternSet([b"%b(?:[^}]|%b)*%b%b" % (self._opening, _OBJECT, self._weak_label, _DELIMITER)])

    @cached_property
    def _weak_beside_sign(self) -> PatternSet:
        weak, in_same_object = self._weak_label + _DELIMITER, b"(?:[^{}]|%b)*" % _OBJECT
        either_label = b"(?:%b|%b)" % (self._weak_label, self._sign_label)
        return PatternSet(
            [weak + in_same_object + self._sign, self._sign + in_same_object + weak, either_label + _ENDS_VALUE]
        )


@lru_cache(maxsize=4)
def _patterns(configured: tuple[str, ...], *, ascii_only: bool) -> _Patterns:
    return _Patterns(configured, ascii_only)


def _start_of_character(data: bytes, position: int) -> int:
    while position < len(data) and 0x80 <= data[position] < 0xC0:
        position += 1
    return position


def _without_base64(data: bytes) -> bytes:
    """Return the data with most of any long base64 blanked. It holds no label, and would make RE2 build every state."""
    edits = []
    position = 0
    while position < len(data):
        if run := _BASE64_RUN.match(data, position):
            position = run.end() - _KEPT_OF_RUN
            edits.append((run.start(), position, bytes(position - run.start())))
        position += _STRIDE
    return splice(data, edits) if edits else data


def _terms(*roles: str) -> list[str]:
    return [term for role in roles for term in FIELDS[role]]


class _Speller:
    """Writes the patterns for terms. With `ascii_only`, it leaves out the spellings that have other letters."""

    def __init__(self, ascii_only: bool) -> None:
        self._ascii_only = ascii_only
        self._term = cache(self._spell)

    def labels(self, terms: Iterable[str]) -> bytes:
        """Return a pattern for the end of a label that is one of the terms."""
        terms = set(terms)
        short = {term for term in terms if term.isascii() and len(term) < _MIN_UNBOUNDED_TERM}
        if not short:
            return self.any_of(terms)
        capitalised = alternatives([term[0].upper().encode(), *self._term(term)[1:]] for term in short)
        after_break = rb"(?:\A|[^A-Za-z0-9]|\\n|\\\\t)" + self.any_of(short)
        return b"(?:%b|%b|[a-z]%b)" % (self.any_of(terms - short), after_break, capitalised)

    def any_of(self, terms: Iterable[str]) -> bytes:
        """Return a pattern for any of the terms, in any case and with any separator between its words."""
        kept = [term for term in set(terms) if not (self._ascii_only and has_cjk(term))]
        return b"(?i:%b)" % alternatives(map(self._term, kept))

    def _spell(self, term: str) -> list[bytes]:
        first, *others = term.lower().split()
        character_pattern = _ascii_pattern if self._ascii_only else _character_pattern
        pattern = list(map(character_pattern, first))
        for word in others:
            spelled = [_GAP, *map(character_pattern, word)]
            pattern += [b"(?:%b)?" % b"".join(spelled)] if word in _FILLERS and len(word) > 1 else spelled
        return pattern


@cache
def _ascii_pattern(character: str) -> bytes:
    """Return a pattern for a character without its accent, such as `o` or `oe` for `ö`, if it has such a spelling."""
    base = "ss" if character == "ß" else unicodedata.normalize("NFD", character)[0]
    if character.isascii() or not base.isascii():
        return _character_pattern(character)
    return b"%be?" % base.encode()


@cache
def _character_pattern(character: str) -> bytes:
    """Return a pattern for a character in UTF-8, as a JSON escape, or without its accent."""
    if character.isascii():
        return re.escape(character).encode()
    if character == "ß" or unicodedata.normalize("NFD", character)[0].isascii():
        return rb"(?:%b(?:\xcc.)?|[\xc3-\xc5].|\\+u0[01]..)" % _ascii_pattern(character)
    cases = sorted({character, character.upper()})
    return b"(?:%b)" % b"|".join(b"%b|\\\\+u%04x" % (case.encode(), ord(case[0])) for case in cases)
