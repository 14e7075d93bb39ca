"""The other ways in which a receiver may read a body's bytes.

One receiver obeys a charset or a part's transfer encoding, and the next ignores it. A message's value holds only one of
those readings, so whatever looks for private values has to look at the others too.
"""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

from calltape_proxy.protocols.message import Head

_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w-]+)""", re.IGNORECASE)


class Reading(NamedTuple):
    """A body or one of its parts: its bytes, the text that the message's value shows for them, and another text."""

    raw: bytes
    shown: str
    other: str


def charset(head: Head | None) -> str:
    """Return the name of the text codec that the Content-Type names, or `utf-8`."""
    return _codec(head.get("content-type") or "") if head else "utf-8"


def _codec(content_type: str) -> str:
    found = _CHARSET.search(content_type)
    if found is None:
        return "utf-8"
    try:
        name = codecs.lookup(found[1]).name
        b"a\xff".decode(name, "replace")  # some codecs are not for text, and `undefined` refuses everything
    except (LookupError, UnicodeError):
        return "utf-8"
    return name


def respells_ascii(head: Head) -> bool:
    """Return whether the charset is one, such as UTF-16, in whose bytes even an ASCII value cannot be found."""
    return b"a".decode(charset(head), "replace") != "a"


def may_differ(head: Head | None) -> bool:
    """Return False if a body under this head has only one reading. It is quick."""
    if head is None or head.get("content-type") == "application/json":
        return False
    return charset(head) != "utf-8" or head.media_type.startswith("multipart/")


def as_text(raw: bytes) -> str:
    """Return the bytes as a receiver that ignores every label reads them. Nothing is lost."""
    return raw.decode("utf-8", "surrogateescape")


def of_body(raw: bytes, head: Head, *, is_decoded: bool) -> Iterator[Reading]:
    """Yield the readings that a message's value lacks. `is_decoded` says that it holds the body in its charset."""
    codec = charset(head)
    if codec != "utf-8":
        plain, labelled = as_text(raw), raw.decode(codec, "replace")
        if plain != labelled:
            yield Reading(raw, labelled, plain) if is_decoded else Reading(raw, plain, labelled)
    yield from of_parts(raw, head)


def of_parts(raw: bytes, head: Head) -> Iterator[Reading]:
    """Yield each part of a multipart body that says something else once its labels are obeyed."""
    if not head.media_type.startswith("multipart/"):
        return
    lowered = raw.lower()
    if b"content-transfer-encoding" not in lowered and b"charset" not in lowered:
        return
    import email

    # Latin-1 takes the bytes through the parser unchanged.
    document = email.message_from_string(f"Content-Type: {head.get('content-type')}\r\n\r\n{raw.decode('latin-1')}")
    for part in document.walk():
        if part.is_multipart():
            continue
        encoding = part.get("content-transfer-encoding", "").strip()
        del part["content-transfer-encoding"]
        written = part.get_payload(decode=True)
        part["content-transfer-encoding"] = encoding  # the parser does not know one with white space after it
        content = part.get_payload(decode=True)
        assert isinstance(written, bytes) and isinstance(content, bytes)
        texts = [as_text(content)]
        if (codec := _codec(part.get("content-type", ""))) != "utf-8":
            texts.append(content.decode(codec, "replace"))
        shown = as_text(written)
        yield from (Reading(written, shown, text) for text in dict.fromkeys(texts) if text != shown)
