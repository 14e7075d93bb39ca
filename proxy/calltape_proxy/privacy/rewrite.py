"""Replaces what the scanner finds, so that JSON stays JSON at every depth and a blob stays base64."""

import base64
import binascii
from bisect import bisect_right
from collections.abc import Callable

from calltape_proxy.model import jsontext
from calltape_proxy.privacy.hits import MARK, PROBE, Hit, decode, encode, settle, splice
from calltape_proxy.privacy.scanner import Scanner, Search
from calltape_proxy.values import payloads
from calltape_proxy.values.byte_regex import LazyPattern, Span
from calltape_proxy.values.lazy_regex import lazy_compile

Edit = tuple[int, int, bytes]
# Given a hit and the bytes that it covers: the text to put there, or None to leave them.
Replace = Callable[[Hit, bytes], str | None]

_MAX_ROUNDS = 4
_BACKSLASH, _QUOTE = b'\\"'
_EDGES = b' "\\\r\n\t,:;<>()[]{}'
_OUTSIDE_STRINGS = b"0123456789.,:eE+-[]{} \t\r\ntruefalsn"
_GROUPED = lazy_compile(rb"[0-9][ -][0-9]")
_SCALAR = lazy_compile(rb"[0-9A-Za-z.+-]+")
_SCALAR_BYTES = b"0123456789.eE+-truefalsn"
_OPENS_JSON = lazy_compile(rb'(?:\xef\xbb\xbf)?\s*[\[{"]')
_FIELD_BEFORE = lazy_compile(rb'": ?\Z')
_BLOB = LazyPattern(rb'"(?:blob|data)": ?"(?:[A-Za-z0-9+/]|\\[nr/])+=*(?:\\[nr])*"')


def placeholder_of(hit: Hit, _: bytes) -> str:
    """The default Replace: return the hit's placeholder."""
    return hit.placeholder


class Rewriter:
    """Replaces the hits of one search. Where nothing is replaced, a method returns the object that it was given."""

    def __init__(self, scanner: Scanner, search: Search, replace: Replace = placeholder_of) -> None:
        self._scanner = scanner
        self.search = search
        self._replace = replace

    def string(self, text: str) -> str:
        """Rewrite a string, which may be JSON or any other text."""
        data = encode(text)
        new = self.text(data)
        return text if new is data else decode(new)

    def text(self, data: bytes) -> bytes:
        """Rewrite bytes, which may be JSON or anything else."""
        if _OPENS_JSON.match(data) and payloads.read(decode(data), [payloads.json_value]):
            return self.json(data)
        return self._until_settled(data, json=False)

    def json(self, data: bytes) -> bytes:
        """Rewrite bytes that are known to be valid JSON."""
        return self._until_settled(data, json=True)

    def _until_settled(self, data: bytes, *, json: bool) -> bytes:
        """A placeholder in the middle of a word gives the rest an edge, which may show it to be a value too."""
        for _ in range(_MAX_ROUNDS):
            hits = self._scanner.scan(data, self.search, json=json)
            if not hits:
                break
            if json:
                edits, rescan = self._json_edits(data, hits)
            else:
                edits, rescan = self.edits(data, hits), False
            if not edits:
                break
            rescan = rescan or _splits_a_word(data, edits)
            data = splice(data, edits)
            if not rescan or self.search.marks:
                break
        return data

    def edits(self, data: bytes, hits: list[Hit]) -> list[Edit]:
        """Return the edits for text that is not JSON as a whole, though it may hold some."""
        edits: list[Edit] = []
        for hit in settle(hits):
            new = self._replace(hit, data[hit.start : hit.end])
            if new is None:
                continue
            quote = hit.quote or b""
            if not quote and _is_json_number(data, hit):
                quote = b'"'
            edits.append((hit.start, hit.end, quote + encode(new) + quote))
        return edits

    def _json_edits(self, data: bytes, hits: list[Hit]) -> tuple[list[Edit], bool]:
        """Most hits are spliced in place. A string where that might cut an escape is decoded and rewritten alone.

        The flag says that there was such a string: it was rewritten without its key, so the result needs another scan.
        """
        edits: list[Edit] = []
        if data.find(b'"blob":') >= 0 or data.find(b'"mimeType":') >= 0:
            edits, hits = self._rewrite_blobs(data, hits)
        unsafe = [hit for hit in hits if hit.quote is None and _is_unsafe_to_splice(data, hit)]
        if unsafe:
            unsafe = _not_within_fields(unsafe, hits)
        if unsafe:
            token_edits, hits = self._rewrite_tokens(data, unsafe, hits)
            edits += token_edits
        for hit in settle(hits):
            new = self._replace(hit, data[hit.start : hit.end])
            if new is not None:
                quote = hit.quote or b""
                edits.append((hit.start, hit.end, quote + new.encode() + quote))
        edits.sort()
        return edits, bool(unsafe)

    def _rewrite_tokens(self, data: bytes, unsafe: list[Hit], hits: list[Hit]) -> tuple[list[Edit], list[Hit]]:
        """Return the edits for the strings and numbers that the unsafe hits touch, and the hits that lie elsewhere."""
        # With its escaped quotes blanked out, every quote in the text opens or closes a string.
        blanked = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        field_starts = {hit.end: hit.start for hit in hits if hit.quote == b""}
        spans: list[Span] = []
        edits: list[Edit] = []
        done = 0  # always outside a string
        for hit in sorted(unsafe, key=lambda hit: (hit.start, -hit.end, hit.rank)):
            crosses_quote = b'"' in blanked[hit.start : hit.end]
            while token := _next_token(blanked, hit, done, crosses_quote):
                start, done = token
                new: str | None
                if blanked[start] != _QUOTE:
                    new = self._replace(hit, blanked[start:done])
                elif field_starts.get(done - 1) == start + 1:  # the whole string is replaced as a field's value
                    continue
                else:
                    old = jsontext.parse(data[start:done])
                    rewritten = self.string(old)
                    new = None if rewritten is old else rewritten
                spans.append(token)
                if new is not None:
                    edits.append((start, done, jsontext.dump(new)))
        handled = set(map(id, unsafe))
        remaining = [hit for hit in hits if id(hit) not in handled]
        remaining += [hit for hit in unsafe if field_starts.get(hit.end) == hit.start and hit.rank != MARK]
        return edits, _outside(spans, remaining)

    def _rewrite_blobs(self, data: bytes, hits: list[Hit]) -> tuple[list[Edit], list[Hit]]:
        """Clients check that binary content is base64, so its placeholders go inside the encoding."""
        starts = sorted(hit.start for hit in hits)
        spans: list[Span] = []
        edits: list[Edit] = []
        for key, end in _BLOB.spans(data):
            start = data.index(b'"', key + 6)
            near = data[max(0, key - 200) : key] + data[end : end + 200]
            if bisect_right(starts, start) == bisect_right(starts, end - 1):
                continue
            if data.startswith(b'"data"', key) and b'"mimeType"' not in near:
                continue
            try:
                content = base64.b64decode(jsontext.parse(data[start:end]))
            except binascii.Error:
                continue
            inner = self.edits(content, self._scanner.scan(content, self.search))
            if inner:
                spans.append((start, end))
                edits.append((start + 1, end - 1, base64.b64encode(splice(content, inner))))
        return edits, _outside(spans, hits)


def _splits_a_word(data: bytes, edits: list[Edit]) -> bool:
    for start, end, _ in edits:
        if (start and data[start - 1] not in _EDGES) or (end < len(data) and data[end] not in _EDGES):
            return True
    return False


def _not_within_fields(unsafe: list[Hit], hits: list[Hit]) -> list[Hit]:
    """Return the unsafe hits that are not replaced anyway, as part of a field's value."""
    fields = settle([hit for hit in hits if hit.quote is not None])
    starts = [field.start for field in fields]
    kept = []
    for hit in unsafe:
        index = bisect_right(starts, hit.start) - 1
        is_within = (
            index >= 0 and hit.end <= fields[index].end and hit.end - hit.start < fields[index].end - starts[index]
        )
        if not is_within or hit.rank in (MARK, PROBE):
            kept.append(hit)
    return kept


def _is_json_number(data: bytes, hit: Hit) -> bool:
    """Return whether the hit is a whole number that is the value of a JSON field."""
    if not data[hit.start : hit.end].isdigit() or not _FIELD_BEFORE.search(data, max(0, hit.start - 3), hit.start):
        return False
    return data[hit.end : hit.end + 1] in b",}\r\n"


def _next_token(blanked: bytes, hit: Hit, done: int, crosses_quote: bool) -> Span | None:
    """Return the next JSON string or scalar after `done` that the hit touches. Across a quote, only strings count."""
    position = max(hit.start, done)
    if position >= hit.end:
        return None
    is_inside_string = blanked.count(b'"', done, position) % 2 == 1
    if is_inside_string:
        start = blanked.rfind(b'"', done, position)
    elif crosses_quote:
        start = blanked.find(b'"', position, hit.end)
    else:
        scalar = _SCALAR.search(blanked, done + len(blanked[done:position].rstrip(_SCALAR_BYTES)))
        return scalar.span() if scalar and scalar.start() < hit.end else None
    if start < 0:
        return None
    return start, blanked.index(b'"', start + 1) + 1


def _outside(spans: list[Span], hits: list[Hit]) -> list[Hit]:
    """Return the hits that touch none of the spans, which are in order."""
    starts = [start for start, _ in spans]
    kept = []
    for hit in hits:
        index = bisect_right(starts, hit.end - 1) - 1
        if index < 0 or spans[index][1] <= hit.start:
            kept.append(hit)
    return kept


def _is_unsafe_to_splice(data: bytes, hit: Hit) -> bool:
    """Return whether a splice might cut an escape, cross a quote or leave a bare placeholder where a number stood."""
    start = hit.start
    text = data[start : hit.end]
    if hit.rank in (MARK, PROBE) or _BACKSLASH in text or _QUOTE in text:
        return True
    before = data[max(0, start - 5) : start]
    if before[-1:] != b'"' and (before[-1:] == b"\\" or b"\\u" in before):
        return True
    if text.strip(_OUTSIDE_STRINGS):
        return False
    opens_a_string = before.endswith(b'"') and text[:1] not in b",:]} \t\r\n"
    return not opens_a_string and not _GROUPED.search(text)
