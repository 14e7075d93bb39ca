"""Decides what each column of a record holds, from its label, the labels beside it and the label around it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from calltape_proxy.config.redaction import kind_for_field
from calltape_proxy.privacy import common_names, names, shapes, vocabulary
from calltape_proxy.privacy.vocabulary import Label
from calltape_proxy.values.byte_regex import Span

Shape = Callable[[str, bool], list[Span]]
"""Given a cell's text and whether it is open-ended, the spans of the values in it."""

_NAME_ROLES = ("name", "given_name", "family_name")
_SURE_SIGNS_OF_PERSON = ("given_name", "family_name", "email", "birth_date", "national_id", "ssn", "passport")
_SIGNS_OF_PERSON = (*_SURE_SIGNS_OF_PERSON, "trait", "health")
# Shops and offices have these too.
_CONTACT_ROLES = ("phone", "address", "street")
_HEALTH_DETAILS = ("name", "code", "description", "title", "label", "substance", "term")
_CREDITS = ("authors", "contributors", "maintainers", "developers")
_WITH_CONTENT = (*_NAME_ROLES, "any_name", "address", "street", "birth_date", "national_id", "ssn", "passport")


class Column(NamedTuple):
    """The kind of the values in a column, and how to find them in a cell."""

    position: int
    kind: str
    shape: Shape
    role: str


def _one(find: Callable[[str, bool], Span | None]) -> Shape:
    def spans(text: str, open_ended: bool) -> list[Span]:
        span = find(text, open_ended)
        return [span] if span else []

    return spans


def _proper_name(text: str, open_ended: bool) -> list[Span]:
    span = shapes.name(text, open_ended)
    return [span] if span and shapes.is_proper_name(text[: span[1]]) else []


def _full_name(text: str, open_ended: bool) -> list[Span]:
    return [span for span in _proper_name(text, open_ended) if shapes.is_full_name(text[: span[1]])]


def _common_name(text: str, open_ended: bool) -> list[Span]:
    return [span for span in _proper_name(text, open_ended) if common_names.is_common(text[: span[1]])]


def _common_name_in_field(text: str, open_ended: bool) -> list[Span]:
    """In running text, `Author: Ann Lee` is a published credit."""
    return [] if open_ended else _common_name(text, open_ended)


def _capitalised_name(text: str, open_ended: bool) -> list[Span]:
    """Words in lower case are more often a description, as of a test case."""
    return _common_name(text, open_ended) if text.islower() else _proper_name(text, open_ended)


def _configured_name(text: str, open_ended: bool) -> list[Span]:
    """Under `redact.fields: [name]` anything goes, except the name of a file or a repository."""
    stem, _, extension = text.rpartition(".")
    if "/" in text or (stem and extension.islower() and len(extension) <= 4):
        return []
    return _anything(text, open_ended)


def _anything(text: str, open_ended: bool) -> list[Span]:
    if open_ended:
        return _one(shapes.phrase)(text, open_ended)
    return [] if shapes.is_blank(text) else [(0, len(text))]


def _health(text: str, open_ended: bool) -> list[Span]:
    span = shapes.phrase(text, open_ended)
    if not span or not any(map(str.isalpha, text)) or vocabulary.read(text)[:2] == ("health", ""):
        return []
    return [span]


def _numbered_street(text: str, open_ended: bool) -> list[Span]:
    """In an address, this is a street under any label."""
    is_numbered = re.search(r"(?<!\S)\d{1,5}[A-Za-z]?(?![\w:./])", text) and re.search(r"[A-Z][^\W\dA-Z]{2}", text)
    return _one(shapes.address)(text, open_ended) if is_numbered else []


def _precise_coordinates(text: str, open_ended: bool) -> list[Span]:
    """Two decimals say no more than the name of a town does."""
    return shapes.coordinates(text, 3)


def _coordinates(text: str, open_ended: bool) -> list[Span]:
    return shapes.coordinates(text, 1)


def _coordinate_pair(text: str, open_ended: bool) -> list[Span]:
    spans = shapes.coordinates(text, 3)
    return spans if len(spans) == 2 else []


def _whereabouts(text: str, open_ended: bool) -> list[Span]:
    if spans := _coordinates(text, open_ended):
        return spans
    is_variable = open_ended and text.isidentifier() and text.islower()
    return _one(shapes.street)(text, open_ended) if any(map(str.isalpha, text)) and not is_variable else []


_BY_ROLE: dict[str, tuple[str, Shape]] = {
    **dict.fromkeys(_NAME_ROLES, ("name", _one(shapes.name))),
    "address": ("address", _one(shapes.address)),
    "street": ("address", _one(shapes.street)),
    "birth_date": ("birth_date", _one(shapes.birth_date)),
    "part_of_birth_date": ("birth_date", _anything),
    "national_id": ("national_id", _one(shapes.identifier)),
    "ssn": ("national_id", _one(shapes.identifier)),
    "passport": ("passport", _one(shapes.identifier)),
    "bank_account": ("bank_account", _one(shapes.identifier)),
    "health": ("health", _health),
    "phone": ("phone", _one(shapes.phone)),
    "card": ("card", _one(shapes.card)),
    "secret": ("secret", _one(shapes.secret)),
}


def _may_hold_own_email(text: str, label: Label) -> bool:
    """Return whether an email under this label is that of the record's subject. One under `created_by` is not."""
    return (label.role in ("address", "trait") and not label.owner) or text.lower() in ("contact", "login")


class _Record:
    """What the labels of one record say about it as a whole."""

    def __init__(self, header: tuple[str, ...], parents: tuple[str, ...], emails: tuple[int, ...]) -> None:
        self.parent_text = vocabulary.subject(parents)
        self.parent = vocabulary.read(self.parent_text)
        self.labels = [self._read(text) for text in header]
        self.has_thing_fields = any(map(vocabulary.describes_thing, header))
        unqualified = {label.role for label in self.labels if not label.owner}
        # An `item` or a `document` can be a person. A company has an email too, but no birth date.
        is_only_person = not (unqualified - {"email"}).isdisjoint(_SURE_SIGNS_OF_PERSON)
        # A request's own `name` is that of a tool or a prompt.
        self.is_thing = (self.parent.role == "thing" and not is_only_person) or parents == ("params",)
        self.has_email = bool(emails)
        if any(_may_hold_own_email(header[index], self.labels[index]) for index in emails):
            unqualified.add("email")
        is_person = self.parent.role == "person" or not unqualified.isdisjoint((*_SIGNS_OF_PERSON, *_CONTACT_ROLES))
        if self.has_thing_fields:
            is_person = self.parent.role == "person" or not unqualified.isdisjoint(_SURE_SIGNS_OF_PERSON)
        self.is_person = is_person and not self.is_thing
        # A repository has a `full_name`, but no email or phone beside it.
        self.names_thing = self.is_thing and unqualified.isdisjoint(("email", *_CONTACT_ROLES))
        self.has_contact = not unqualified.isdisjoint(_CONTACT_ROLES)
        self.has_bank_code = any(label.role == "bank_code" for label in self.labels)
        self.is_address = self.parent.role in ("address", "street")
        self.addressed = {label.qualifier for label in self.labels if label.role in ("address", "street")}
        self.contacted = {label.qualifier for label in self.labels if label.role in ("email", "phone")}
        self.coordinates = sum(label.role in ("coordinate", "short_coordinate") for label in self.labels)
        self.counts = Counter(header)

    def _read(self, text: str) -> Label:
        """Read a label together with its parent, as in `name: {first: ...}` and `passport: {number: ...}`."""
        own = vocabulary.read(text)
        role = self.parent.role
        if role in ("", "person", "agent", "thing"):
            return own
        if role == "health" and (vocabulary.is_content(text) or text.lower() in _HEALTH_DETAILS):
            return self.parent
        joined = vocabulary.read(f"{self.parent_text} {text}")
        if joined.role in (*_NAME_ROLES, "street") and joined.qualifier == self.parent.qualifier:
            return joined
        if role == "birth_date" and text.lower() in ("day", "month", "year"):
            return Label("part_of_birth_date")
        if role == "address" and text.lower() == "number":
            return Label("address_part")
        if vocabulary.is_content(text) and role in (*_WITH_CONTENT, "bank_account", "phone", "place", "document"):
            return self.parent
        return own


class Context:
    """`configured` are the names under `redact.fields`, whose values are of a kind of that name."""

    def __init__(self, configured: Sequence[str]) -> None:
        self._configured = names.Configured(configured)
        self.columns = lru_cache(maxsize=1024)(self._columns)

    def is_sensitive(self, label: str) -> bool:
        """Return whether a label could mark a personal or secret value in some record."""
        role = vocabulary.read(label).role
        return role not in ("", "thing", "trait", "email", "bank_code") or self._configured.field(label) is not None

    def _columns(self, header: tuple[str, ...], parents: tuple[str, ...], emails: tuple[int, ...]) -> list[Column]:
        """Return the sensitive columns. `emails` are the indexes of those that hold an email address."""
        record = _Record(header, parents, emails)
        unlabelled_emails = set() if any(header) else set(emails)
        columns = []
        for index, label in enumerate(record.labels):
            found = self._as_configured(header[index], label, record) or _by_label(header[index], label, record)
            if not found and index + 1 in unlabelled_emails:
                found = "name", _full_name
            if found:
                columns.append(Column(index, *found, label.role))
        return columns

    def _as_configured(self, text: str, label: Label, record: _Record) -> tuple[str, Shape] | None:
        field = self._configured.field(text)
        if field is None:
            return None
        if not names.is_bare_name(field):
            return kind_for_field(field), _anything
        is_thing = record.is_thing or (record.has_thing_fields and not record.is_person)
        if label.owner == "thing" or (is_thing and label.owner != "person" and label.role == "any_name"):
            return None
        return kind_for_field(field), _configured_name


def _by_label(text: str, label: Label, record: _Record) -> tuple[str, Shape] | None:
    role = label.role
    if role in _NAME_ROLES and (label.owner == "thing" or (role == "name" and record.names_thing and not label.owner)):
        return None
    if role in _BY_ROLE:
        return _BY_ROLE[role]
    if role == "any_name":
        return _any_name(label, record)
    if role == "person" and (label.owner in ("", "person") or text.lower().endswith("contact")):
        return "name", _full_name
    if role == "agent" and not record.has_thing_fields:
        return "name", _common_name_in_field
    if role == "account" and record.has_bank_code and not label.qualifier:
        return "bank_account", _one(shapes.identifier)
    if role == "document" and (record.is_person or label.owner == "person" or record.parent == label):
        return "national_id", _one(shapes.identifier)
    if role == "address_part":
        is_in_address = record.is_address or label.qualifier in record.addressed or "" in record.addressed
        if is_in_address or vocabulary.read(label.qualifier).role == "address":
            return "address", _one(shapes.street)
    if role == "coordinate" or (role == "short_coordinate" and (record.coordinates > 1 or not label.qualifier)):
        return "location", _coordinates if record.is_person or record.parent.role == "address" else _precise_coordinates
    if role == "place" and label.owner != "thing":
        if text.lower() == "position":  # more often a job or a point on a screen
            return "location", _coordinate_pair
        if record.counts[text] > 1:
            return "location", _precise_coordinates
        return "location", _whereabouts if record.is_person or label.owner == "person" else _coordinate_pair
    if role == "condition" and (record.is_person or label.owner == "person") and label.owner in ("", "person"):
        return "health", _health
    if not role and record.is_address and not names.names_id(text):
        return "address", _numbered_street
    return None


def _any_name(label: Label, record: _Record) -> tuple[str, Shape] | None:
    if label.owner == "person":
        is_account = label.qualifier.endswith(("user", "client"))  # one word is a login or a program
        return "name", _full_name if is_account else _proper_name
    if label.owner == "other" and label.qualifier in record.contacted:
        return "name", _proper_name
    if not label.owner and (record.is_person or record.is_address):
        return "name", _proper_name if record.has_email else _capitalised_name
    if vocabulary.read(label.qualifier)[:2] == ("health", ""):
        return "health", _health
    is_about_thing = record.is_thing or (record.has_thing_fields and not record.has_contact)
    if label.owner == "thing" or (is_about_thing and not label.owner) or record.parent_text in _CREDITS:
        return None
    if vocabulary.read(label.qualifier).role not in ("", "agent", "account"):  # as in `city_name`
        return None
    return "name", _common_name
