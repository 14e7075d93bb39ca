"""One person's values: the one that was asked about, and those that a service showed in the same record."""

import re
from collections.abc import Iterable

from calltape_oracles.leaks import places
from calltape_oracles.leaks.places import identity
from calltape_oracles.leaks.sightings import Passage
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import MessageRecord
from calltape_proxy.privacy.placeholder import OPENING, PLACEHOLDER, kind_of
from calltape_proxy.values import payloads

# Two parts of a result that differ in one of these are about two people.
_IDENTIFYING = frozenset(("email", "name", "national_id", "ssn", "passport"))
_BLANK_LINE = re.compile(r"\n\s*\n")


class Subject:
    """`placeholders` are those that the value has under each kind that it might have been taken for."""

    def __init__(self, placeholders: Iterable[str]) -> None:
        self.asked = {identity(placeholder) for placeholder in placeholders}
        self.values = set(self.asked)

    def has(self, placeholder: str) -> bool:
        """Return whether a value is this person's."""
        return identity(placeholder) in self.values

    def add(self, passed: Iterable[Passage]) -> None:
        """Take in the records that a session's service showed."""
        for message, call, _ in passed:
            view = service_view(message)
            if message.direction != "to-agent" or not self.is_among(_placeholders(view)):
                continue
            # A service that repeats a request, such as a mail about the person, does not tie its recipient to them.
            repeated = _placeholders([call.arguments, call.service_arguments]) if call else set()
            self.values.update(map(identity, self._record_in(view) - repeated))

    def is_among(self, placeholders: Iterable[str]) -> bool:
        """Return whether one of these is the value that was asked about."""
        return not self.asked.isdisjoint(map(identity, placeholders))

    def _record_in(self, value: Json) -> set[str]:
        """Return the placeholders that belong with the subject's, in a value that holds it.

        A record grows outwards from the subject's field, over each neighbour that is not about someone else.
        """
        parts = _parts(value)
        if parts is None:
            return _placeholders(value)
        neighbours = [(part, _placeholders(part)) for part in parts]
        record: set[str] = set()
        is_own_field = False
        for part, found in neighbours:
            if self.is_among(found):
                record |= self._record_in(part)
                is_own_field = is_own_field or (isinstance(part, str) and bool(PLACEHOLDER.fullmatch(part)))
        fields = {one for part, found in neighbours if _is_field(part) for one in found}
        is_object = isinstance(value, dict)
        if not is_object and _have_kind_in_common(record, fields):
            return record  # these are the other items of a list
        if not is_own_field and _conflict(record, fields):
            return record  # the subject is only mentioned in another's record
        record |= fields
        others = [found for part, found in neighbours if not _is_field(part) and not self.is_among(found)]
        if not is_object and any(_have_kind_in_common(record, found) for found in others):
            return record  # these are the other rows of a list
        return record.union(*(found for found in others if not _conflict(record, found)))


def service_view(message: MessageRecord) -> Json:
    """Return a message's body as the service had it."""
    return places.with_files_decoded(message.body if message.service_body is None else message.service_body)


def _parts(value: Json) -> list[Json] | None:
    """Return the members of an object or array, or of the data, paragraphs or lines in a text, or else None."""
    if isinstance(value, dict):
        return [[key, item] if OPENING in key else item for key, item in value.items()]
    if isinstance(value, list):
        return value
    if not isinstance(value, str) or len(_placeholders(value)) < 2:
        return None
    if payload := places.held_data(value):
        return [payload.value]
    for pieces in (_BLANK_LINE.split(value.strip()), payloads.lines(value)):
        if len(pieces) > 1:
            return list(pieces)
    return None


def _is_field(value: Json) -> bool:
    return isinstance(value, str) and len(_placeholders(value)) == 1


def _placeholders(value: Json) -> set[str]:
    return set(places.in_text(jsontext.as_text(value)))


def _conflict(record: set[str], others: set[str]) -> bool:
    return not _IDENTIFYING.isdisjoint(set(map(kind_of, record)) & set(map(kind_of, others - record)))


def _have_kind_in_common(record: set[str], others: set[str]) -> bool:
    return not set(map(kind_of, record)).isdisjoint(map(kind_of, others - record))
