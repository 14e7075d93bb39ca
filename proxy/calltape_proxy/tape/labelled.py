"""Keeps off the tape a value that only another reading of an API's body shows, as under a wrong charset.

Redacting the text that the message holds would leave such a value there, for anyone who reads it the other way. So the
body is stored as binary content, with the value replaced in its bytes.
"""

from collections import Counter
from collections.abc import Iterable

from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.privacy.redactor import WITHHELD, Redactor
from calltape_proxy.protocols import api, readings
from calltape_proxy.protocols.message import Head
from calltape_proxy.tape import binary


def without_hidden_values(value: Json, head: Head | None, redactor: Redactor, raw: bytes | None = None) -> Json:
    """Return a request or reply that `binary.redact` can finish, which is the same object unless it hides a value.

    `raw` is the body as it came. A stored body's is made again from its text.
    """
    if head is None or not readings.may_differ(head):
        return value
    if raw is None:
        raw = api.text_bytes(value, head)
    try:
        cleaned = _cleaned(raw, readings.of_body(raw, head, is_decoded=api.is_decoded(value)), redactor)
    except (ValueError, RecursionError):
        cleaned = WITHHELD.encode()
    return value if cleaned is raw else api.with_binary_body(value, binary.encode(cleaned))


def _cleaned(raw: bytes, others: Iterable[readings.Reading], redactor: Redactor) -> bytes:
    for reading in others:
        other = redactor.text(reading.other)
        if other == reading.other:
            continue
        in_other, in_shown = _placeholders(other), _placeholders(redactor.text(reading.shown))
        if other != WITHHELD and in_other <= in_shown:
            continue
        if reading.raw not in raw or not in_shown <= in_other:  # no one reading shows every value
            found = _placeholders(redactor.text(readings.as_text(raw))) | in_other | in_shown
            return " ".join([WITHHELD, *found]).encode()
        raw = raw.replace(reading.raw, other.encode("utf-8", "surrogateescape"))
    return raw


def _placeholders(text: str) -> Counter[str]:
    return Counter(found[0] for found in PLACEHOLDER.finditer(text))
