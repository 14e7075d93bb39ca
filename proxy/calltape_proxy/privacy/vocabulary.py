"""What a label says about its value, in any language under `languages/` and in any naming style."""

import unicodedata
from functools import lru_cache
from typing import NamedTuple

from calltape_proxy.privacy.names import field_kind
from calltape_proxy.privacy.terms import FIELDS
from calltape_proxy.values.lazy_regex import lazy_compile
from calltape_proxy.values.words import words

_ACCENTS = lazy_compile("[\u0300-\u036f]")
_IN_BRACKETS = lazy_compile(r"\(.*?\)")
# SQL names a computed column by its expression. These functions keep the column's values.
_SQL_CALL = lazy_compile(r"(?i)(?:min|max|lower|upper|trim|any_value|first|last|distinct)\(([\w.]+)\)")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
_NUMBERED_ROLES = ("national_id", "ssn", "passport", "bank_account", "phone", "card")
_CONTEXT_ROLES = ("thing_field", "content", "wrapper", "purpose", "filler", "numbering")
_MAX_LABEL_LENGTH = 96
# A term this long is recognised at the end of a compound word, as in `Lieferadresse`.
_MIN_COMPOUND_TERM = 7


_FILLERS = frozenset(FIELDS["filler"])


def split(label: str) -> list[str]:
    """Return a label's words, without accents, digits or words such as `of`. Each CJK character is a word."""
    if not label.isascii():
        label = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", label)))
        label = label.replace("ß", "ss").replace("°", "").replace("No ", "N ")
    parts = [word for word in words(label, other_scripts=True) if not word.isdigit()]
    return [word for word in parts if word not in _FILLERS] or parts


def _spellings(role: str) -> set[str]:
    terms = FIELDS[role]
    spellings = {"".join(split(spelling)) for term in terms for spelling in (term, term.translate(_UMLAUTS))}
    words.cache_clear()  # it is for the labels in traffic, and thousands of terms would stay in it
    return spellings


# Where two lists share a term, the earlier role holds.
_ROLES = {term: role for role in reversed(FIELDS) if role not in _CONTEXT_ROLES for term in _spellings(role)}
_PEOPLE, _THINGS, _PURPOSES, _NUMBERING = map(_spellings, ("person", "thing", "purpose", "numbering"))
_THING_FIELDS, _CONTENTS, _WRAPPERS = map(_spellings, ("thing_field", "content", "wrapper"))


class Label(NamedTuple):
    """A label's role, such as "address", and what qualifies it: `owner` is "person", "thing", "other" or empty."""

    role: str = ""
    qualifier: str = ""
    owner: str = ""


@lru_cache(maxsize=8192)
def read(label: str) -> Label:
    """Return what a label means. The longest term at its end decides, or else one at its start."""
    if len(label) > _MAX_LABEL_LENGTH:
        return Label()
    if call := _SQL_CALL.fullmatch(label):
        label = call[1]
    parts = split(_IN_BRACKETS.sub("", unicodedata.normalize("NFKC", label)))
    found = _by_ending(parts) or _by_start(parts) or _in_compound(parts)
    if found.role == "ssn" or not (kind := field_kind(label)):
        return found
    return Label(kind)


def _by_ending(parts: list[str]) -> Label | None:
    for index in range(len(parts)):
        if role := _role("".join(parts[index:])):
            if role in ("person", "thing", "agent", "account") and (head := _by_start(parts)):  # as in `nombre_cliente`
                return head
            found = _qualified(role, parts[:index])
            # An abbreviation such as `nss` or `rg` means other things after other words.
            is_abbreviation = len(parts[index:]) == 1 and len(parts[-1]) <= 3 and parts[-1].isascii()
            if (
                is_abbreviation
                and found.owner in ("other", "thing")
                and role in ("national_id", "document", "bank_account", "street", "health")
            ):
                return Label()
            return found
    return None


def _by_start(parts: list[str]) -> Label | None:
    for index in range(len(parts) - 1, 0, -1):
        role, rest = _role("".join(parts[:index])), "".join(parts[index:])
        if role not in ("", "person", "thing", "trait", "agent", "account") and (
            rest in _PURPOSES or _singular(rest) in _PEOPLE | _THINGS
        ):
            found = _qualified(role, parts[index:])
            # In `address_type` and `diagnosis_model`, the last word is what the value is.
            return found if found.owner != "thing" or role == "any_name" else None
    return None


def _in_compound(parts: list[str]) -> Label:
    last = parts[-1] if parts else ""
    for index in range(2, len(last) - 3):
        if (role := _role(last[index:])) and role not in ("agent", "account"):
            found = _qualified(role, [*parts[:-1], last[:index]])
            if found.owner != "other" or len(last) - index >= _MIN_COMPOUND_TERM:
                return found
    return Label()


def _role(term: str) -> str:
    """Return the role of a term, of a plural such as `customers`, or of one with a word for "number"."""
    if role := _ROLES.get(term):
        return role
    for word in _NUMBERING:
        for rest in (term.removesuffix(word), term.removeprefix(word)):
            if _ROLES.get(rest) in _NUMBERED_ROLES and (word != "id" or _ROLES[rest] in ("passport", "national_id")):
                return _ROLES[rest]
    role = _ROLES.get(_singular(term), "")
    return role if role in ("person", "thing") else ""


def _singular(word: str) -> str:
    for ending in ("", "s", "es", "n", "en"):
        stem = word.removesuffix(ending)
        if stem in _PEOPLE or stem in _THINGS:
            return stem
    return word


def _qualified(role: str, parts: list[str]) -> Label:
    qualifier = "".join(parts)
    for index in range(len(parts)):
        ending = _singular("".join(parts[index:]))
        if ending in _THINGS:
            return Label(role, qualifier, "thing")
        if ending in _PEOPLE:
            return Label(role, qualifier, "person")
    return Label(role, qualifier, "other" if qualifier and qualifier not in _PURPOSES else "")


@lru_cache(maxsize=4096)
def describes_thing(label: str) -> bool:
    """Return whether a field such as `price` or `mimeType` shows that its record is about a thing."""
    return "".join(split(label)) in _THING_FIELDS


@lru_cache(maxsize=4096)
def is_content(label: str) -> bool:
    """Return whether a label such as `value` or `text` leaves it to the label around it to say what this is."""
    return not label or "".join(split(label)) in _CONTENTS


@lru_cache(maxsize=4096)
def subject(parents: tuple[str, ...]) -> str:
    """Return the nearest of the labels around a record that says what it is about, without a word such as `info`."""
    for label in reversed(parents):
        parts = split(label)
        joined = "".join(parts)
        if joined in _WRAPPERS or joined in _CONTENTS or not parts:
            continue
        if parts[-1] in _WRAPPERS and joined not in _THINGS:
            return " ".join(parts[:-1])
        return label
    return ""
