"""Binary content on the tape: base64, in runs that each decode alone, with a placeholder between two runs.

A placeholder that is put straight into base64 takes bits of the bytes on either side of it, and hides the alignment of
what follows. So binary content that holds a private value is redacted as bytes, and then encoded around the gaps.
"""

import base64
import contextlib
from collections.abc import Callable

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import PLACEHOLDER, PLACEHOLDER_BYTES
from calltape_proxy.privacy.redactor import Redacted, Redactor
from calltape_proxy.values import multipart, pointer, walk

_SCANNED_AS_TEXT_BELOW = 256 << 10


def redact(body: Json, redactor: Redactor) -> Redacted:
    """Redact an API's request or reply, so that its binary content can still be decoded."""
    redacted = redactor.redact(body)
    if not redacted.changed or redacted.withheld:
        return redacted
    pointers = _binary_pointers(body)
    if not pointers:
        return redacted
    redacted_as_text = jsontext.parse(redacted.text)
    for at in pointers:
        content = pointer.get(body, at)
        if pointer.get(redacted_as_text, at) != content:
            with contextlib.suppress(ValueError):
                body = pointer.put(body, at, encode(_redact_bytes(decode(content), redactor)))
    del redacted_as_text
    clean = redactor.redact(body)
    clean.changed, clean.literal = True, redacted.literal
    return clean


def _redact_bytes(data: bytes, redactor: Redactor) -> bytes:
    if len(data) < _SCANNED_AS_TEXT_BELOW:
        return _redact_text(data, redactor)
    from calltape_proxy.privacy import noise
    from calltape_proxy.privacy.hits import settle, splice
    from calltape_proxy.privacy.scanner import Search

    data = splice(data, [(start, end, _redact_text(data[start:end], redactor)) for start, end in noise.prose(data)])
    # What stands alone among the other bytes is found in their base64, where the scanner skips the noise.
    hits = redactor.scanner.scan(base64.b64encode(data), Search())
    for hit in hits:
        hit.start, hit.end = (hit.start * 3 + 3) // 4, min(hit.end * 3 // 4, len(data))
    return splice(data, [(hit.start, hit.end, hit.placeholder.encode()) for hit in settle(hits)])


def _redact_text(data: bytes, redactor: Redactor) -> bytes:
    return redactor.text(data.decode("utf-8", "surrogateescape")).encode("utf-8", "surrogateescape")


def decode(content: str, fill: Callable[[str], object] = lambda placeholder: placeholder) -> bytes:
    """Return the bytes, with what `fill` gives for each placeholder. Raises ValueError if a run is not base64."""
    pieces, start = [], 0
    for found in PLACEHOLDER.finditer(content):
        pieces.append(base64.b64decode(content[start : found.start()], validate=True))
        pieces.append(str(fill(found[0])).encode("utf-8", "surrogateescape"))
        start = found.end()
    return b"".join([*pieces, base64.b64decode(content[start:], validate=True)])


def joined(body: Json) -> Json:
    """Return a stored request or reply with its binary content as plain base64, placeholders included."""
    for at in _binary_pointers(body):
        content = pointer.get(body, at)
        if "[" in content:
            with contextlib.suppress(ValueError):
                body = pointer.put(body, at, base64.b64encode(decode(content)).decode())
    return body


def encode(data: bytes) -> str:
    """Return the bytes as they are stored. This is the reverse of `decode`."""
    pieces, start = [], 0
    for found in PLACEHOLDER_BYTES.finditer(data):
        pieces += [base64.b64encode(data[start : found.start()]), found[0]]
        start = found.end()
    return b"".join([*pieces, base64.b64encode(data[start:])]).decode()


def _binary_pointers(body: Json) -> list[str]:
    """Return the pointers to the base64 strings in an API's request or reply."""
    request_format = pointer.get(body, "/params/http/body")
    pointers = []
    if pointer.get(body, "/result/format") == "base64":
        pointers.append("/result/body")
    elif request_format == "base64":
        pointers.append("/params/arguments/body")
    elif request_format == "multipart":
        arguments = pointer.get(body, "/params/arguments")
        for path, _ in walk.leaves(arguments):
            if len(path) > 1 and path[-1] == "base64" and multipart.is_part(pointer.at(arguments, path[:-1])):
                pointers.append("/params/arguments" + pointer.join(path))
    return [at for at in pointers if isinstance(pointer.get(body, at), str)]
