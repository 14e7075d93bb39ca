"""Tells in one pass whether a text has a label that is worth reading its structure for. Most text has none."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache

from calltape_proxy.privacy import names
from calltape_proxy.privacy.hits import splice
from calltape_proxy.privacy.terms import FIELDS, has_cjk
from calltape_proxy.values.byte_regex import LazyPattern, PatternSet, Span, alternatives
from calltape_proxy.values.lazy_regex import lazy_compile

_STRONG, _WEAK, _SIGN, _OPENING, _OTHER_LETTERS, _AGENT, _CAPITALISED_PAIR, _PAIR_OR_HEADER = range(8)
_STRONG_ROLES = (
    *("name", "given_name", "family_name", "address", "street", "birth_date", "national_id", "ssn", "passport"),
    *("bank_account", "coordinate", "short_coordinate", "health", "phone", "card", "secret"),
    "bank_code",
)
_GAP = rb"[ _.'-]?"
_DELIMITER = (
    rb"""(?: ?#)?[*`.]*(?:[\\"',;|=:>()\t\r\n\xe2\xef]| [ |=:(\xe2\r\n\\]| \w+=| ?<[/Tt]|&[\w%.\[\]]+[=;]"""
    rb"|\] ?=|%5D=|\xe3\x80\x91| ?\.\.\.| - )"
)
# Each of these also admits the next column of a table, whose values are on other lines.
_THEN_COORDINATES = rb"""(?:[\\"' ]*[:=>\xef][\x80-\xbf\\"'\[({ \nnPOINT-]*[0-9]+\.| *[,|\t]|\\+[nt"],)"""
_THEN_NAME = rb"""(?:[*\\"']* ?[:=>][*\\"' \[]*(?:[A-Z\x80-\xff]|\\u)|[,;\t\xef][^ ]| +[|\xe2]|\\+uff1a)"""
_PLURAL = rb"(?i:e?[ns])?"
_WRAPPER = rb"(?:_?(?i:info|details|list|data))?"
_THEN_RECORD = rb"""(?:[\\"']*(?::|\xef..) *(?:[\[{\r\n]|\\+[rn])|>| \w+=| ?\()"""
# A label that is a value, as in a list of columns, is about what stands in other objects.
_ENDS_VALUE = rb"""\\*["'](?:\s|\\+[nrt])*[,}\]]"""
# Without such a key, a member's value that ends in a term, as `"title": "iPhone"` does, labels nothing.
_PAIR_OR_HEADER_KEY = rb"""(?i:val(?:ue)?|answer|cols|headers?|fields|keys|row_?type|column\w*)\\*["']:"""
_ENDS_MEMBER = lazy_compile(rb'\\*+"\]?(?:,(?:\s|\\++[nt])*+\\*+"\w++\\*+":|(?:\s|\\++[nt])*+\})')
# Between the commas of a header there are at most three words.
_CLAUSE_BEFORE = lazy_compile(rb"[A-Za-z](?: [a-z]++){3}\Z")
_CLAUSE_AFTER = lazy_compile(rb",(?: [a-z]++){4}")
# A whole object. From its second level on, this matches more than that.
_OBJECT = rb"\{(?:[^{}]|\{(?s:.*)\})*\}"
_ACCENTED_OR_CJK = rb"[\xc3-\xc5\xcc\xe3-\xe9]|\\u(?:0[01]|[3-9])"
_TWO_CAPITALISED = rb"[a-z\x80-\xbf] [A-Z\xc3][a-z\x80-\xbf]"
# A label at the head of a column, and not before its value.
_IN_HEADER = rb"(?:[*`]*(?:[,;|\t\r\n\xe2\xef]| [ |\xe2]|\\+[nrt]))"
_PARTS_OF_NAME = rb"""(?i:name)[\\"']*: ?[\[{][\[{\\"' \nn]*(?i:first|given|family|last)"""
_EMAIL_IN_ROW = rb"""["'], ?\\*["'][\w.+-]+@[\w.-]+\\*["'][,)\]]"""
# A control's label may be anywhere on its page, and be followed by anything.
_FORM_CONTROL = rb"(?:<|\\u003[Cc])(?i:input|textarea|select)[\s>\\]"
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
        """Return a position in each personal label. Where `name` occurs, signs of a person and common names count."""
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
        spans: list[Span] = []
        if _STRONG in present:
            spans += patterns.strong.spans(data)
        if _WEAK in present and patterns.has_context(data, present):
            spans += patterns.context.spans(data)
        has_pairs = _PAIR_OR_HEADER in present
        starts = [start + 1 for start, end in spans if _may_be_label(data, end - 1, has_pairs=has_pairs)]
        if (_CAPITALISED_PAIR in present or _OTHER_LETTERS in present) and (_WEAK in present or _AGENT in present):
            starts += patterns.common_names(data)
        return [_start_of_character(data, start) for start in sorted(starts)]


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
        qualifiers = spell.any_of([*_terms("person", "purpose", "numbering"), "name"])
        fillers = rb"(?:%b%b)*%b" % (_GAP, spell.any_of(_FILLERS), _GAP)
        personal = [
            spell.labels([*_terms(*_STRONG_ROLES), *spaced]) + rb"(?:%b%b|%b[0-9]|__c)*" % (fillers, qualifiers, _GAP),
            any_name + fillers + spell.any_of(_terms("person")),  # as in `nom du client`
        ]
        then_name_label = rb"(?i:e?n|s)?" + _GAP + spell.any_of(_terms("any_name")) + _DELIMITER  # as in `user_name`
        strong = [
            b"(?:%b)%b" % (b"|".join(personal), _DELIMITER),
            places + _THEN_COORDINATES,
            b"%b(?:s?%b|%b)" % (people, _THEN_NAME, then_name_label),
            _PARTS_OF_NAME,
            _EMAIL_IN_ROW,
            _FORM_CONTROL,
            b"BEGIN:VCARD",
        ]
        self._weak_label = spell.labels(_terms("any_name", "place", "condition", "document"))
        self._sign_label = spell.labels(_terms("email", "trait"))
        self._sign = rb"""(?:%b%b|(?i:contact|login)[\\"': ]+[\w.+-]+@)""" % (self._sign_label, _DELIMITER)
        self._opening = people + _PLURAL + _WRAPPER + _THEN_RECORD
        agents = spell.labels(_terms("agent"))
        self.kinds_of_label = PatternSet(
            [
                b"|".join(strong),
                self._weak_label + _DELIMITER,
                self._sign,
                self._opening,
                _ACCENTED_OR_CJK,
                agents + _DELIMITER,
                _TWO_CAPITALISED,
                _PAIR_OR_HEADER_KEY,
            ]
        )
        self._heading = LazyPattern(b"(?:%b|%b)%b" % (any_name, agents, _IN_HEADER))
        self.strong = LazyPattern(b"|".join(strong))
        self.context = LazyPattern(b"%b|%b" % (self._sign, self._opening))

    def common_names(self, data: bytes) -> list[int]:
        """Return a position in each common name, and if there is one, in each header of a column of names."""
        from calltape_proxy.privacy import common_names

        found = common_names.marks(data)
        if found:
            found += [start + 1 for start, _ in self._heading.spans(data)]
        return found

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


def _may_be_label(data: bytes, delimiter: int, *, has_pairs: bool) -> bool:
    """Return False if the term before this delimiter only ends a clause or a value."""
    if data.startswith(b", ", delimiter):
        is_after_clause = _CLAUSE_BEFORE.search(data, max(0, delimiter - 48), delimiter)
        return not (is_after_clause or _CLAUSE_AFTER.match(data, delimiter))
    if data.startswith(b"'s ", delimiter):
        return False
    return has_pairs or not _ENDS_MEMBER.match(data, delimiter)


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


def _is_short(term: str) -> bool:
    """The words such as `le` in `né le` may be left out, so they do not count."""
    first, *others = term.split()
    required = first + "".join(word for word in others if word not in _FILLERS)
    return len(required) < _MIN_UNBOUNDED_TERM and not has_cjk(term)


class _Speller:
    """Writes the patterns for terms. With `ascii_only`, it leaves out the spellings that have other letters."""

    def __init__(self, ascii_only: bool) -> None:
        self._ascii_only = ascii_only
        self._term = cache(self._spell)

    def labels(self, terms: Iterable[str]) -> bytes:
        """Return a pattern for the end of a label that is one of the terms."""
        terms = set(terms)
        short = {term for term in terms if _is_short(term)}
        if not short:
            return self.any_of(terms)
        initials = {term: unicodedata.normalize("NFD", term)[0].upper().encode() for term in short}
        capitalised = alternatives([initial, *self._term(term)[1:]] for term, initial in initials.items())
        after_break = rb"(?:\A|[^A-Za-z0-9]|\\n|\\\\t|%5B)" + self.any_of(short)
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
