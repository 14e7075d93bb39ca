"""The one scanner: finds known and detected values in a text and in every layer of encoding inside it."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from calltape_proxy.config.redaction import VERSION_2_KINDS, compile_pattern, configured_kinds, disabled_kinds
from calltape_proxy.config.schema import Redact
from calltape_proxy.plugins.kinds import Detector, PluginError
from calltape_proxy.privacy import escapes, layers, noise, phrases
from calltape_proxy.privacy.detectors import FROM_DATA, canonical
from calltape_proxy.privacy.fields import Fields
from calltape_proxy.privacy.hits import DECLARED, DETECTED, FIELD, KNOWN, MARK, PROBE, Hit, decode, encode
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.known import Clue, KnownValues
from calltape_proxy.privacy.limits import can_be_masked, worth_learning
from calltape_proxy.privacy.names import is_bare_name
from calltape_proxy.privacy.placeholder import KINDS, PLACEHOLDER_BYTES, named
from calltape_proxy.privacy.triggers import Triggers
from calltape_proxy.privacy.value_variants import Known
from calltape_proxy.values.byte_regex import LazyPattern, Pattern, PatternSet
from calltape_proxy.values.lazy_regex import lazy_compile

if TYPE_CHECKING:
    from calltape_proxy.privacy.structure import Structure

MAX_LAYERS = 10
_MAX_SURVEYED = 64
_MAX_SURVEYED_SIZE = 4096
# The order of the hints in the pattern set. Those of the detectors come after these.
_ESCAPED, _WRAPPED, _BASE64, _HEX, _FIELDS, _FIRST_DETECTOR = range(6)
_INSIDE_ESCAPE = lazy_compile(rb"%[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\\x[0-9A-Fa-f]{2}|&#?\w{1,8};")
_BACKSLASHES = LazyPattern(rb'\\[^"]*')
_CONTENT = lazy_compile(rb"[A-Za-z0-9\x80-\xff]")
_LEARNED_KINDS = frozenset(["secret", *VERSION_2_KINDS])
# Where one of these has the same span as a labelled value, its check digits or shape say more than the label.
_SELF_EVIDENT_KINDS = ("email", "iban", "ssn", "ip")
_STRING_ENDS = bytes.maketrans(b'"\\', b"\n\n")


class Search(Struct, frozen=True):
    """What a scan looks for, beyond declared values."""

    # The detected kinds, or None for all of them.
    kinds: frozenset[str] | None = None
    fields: bool = True
    # Whether records and sentences are read for people's data, where `fields` is set.
    people: bool = True
    learn: bool = True
    # Whether placeholders are hits themselves.
    marks: bool = False


class Scanner:
    """Looks for the `declared` private values, the configured `secrets`, and what `detectors` and `redact` find.

    Raises PluginError if a detector's hint is not a valid pattern.
    """

    def __init__(
        self,
        key: Key,
        declared: Mapping[str, str],
        secrets: Iterable[str],
        redact: Redact,
        detectors: Sequence[Detector],
        clock: Callable[[], float],
    ) -> None:
        self._key = key
        self._fields = Fields([field for field in redact.fields if not is_bare_name(field)])
        self._configured_fields = redact.fields
        self._triggers = Triggers(redact.fields)
        self._disabled = disabled_kinds(redact)
        self._detectors = dict(enumerate(detectors, _FIRST_DETECTOR))
        self._patterns = [(kind, compile_pattern(source)) for kind, source in redact.patterns.items()]
        self._patterns_see_escapes = any('"' in source or "\\\\" in source for source in redact.patterns.values())
        # What these look for may hold a character that JSON escapes, so they must also see each string decoded.
        self._needs_decoded_strings = self._patterns_see_escapes or any(detector.plugin for detector in detectors)
        allowed = ((kind, canonical(kind, value)) for value in redact.allow for kind in KINDS)
        self._allowed = {(kind, spelling) for kind, spelling in allowed if spelling}
        self._allowed_globs = [value.lower().replace("[", "[[]") for value in redact.allow]
        names = [*configured_kinds(redact), *declared, *(detector.name for detector in detectors)]
        self._placeholder_names = {encode(name) for name in names}
        hints = [escapes.TRIGGER, escapes.WRAPPED_HINT, layers.BASE64.source, layers.HEX.source, self._fields.hint]
        self._hints = PatternSet(
            hints + [_checked_hint(detector) for detector in detectors],
            apart=[index for index, detector in self._detectors.items() if detector in FROM_DATA],
        )
        teaching = [index for index, detector in self._detectors.items() if detector.name in _LEARNED_KINDS]
        self._teaching_hints = frozenset([*range(_FIRST_DETECTOR), *teaching])
        # The hints in each of the latest messages in which `may_teach` found no personal label, until they are scanned.
        self._surveyed: dict[bytes, list[int]] = {}
        self._declared = {value: named(name) for name, value in declared.items()}
        fixed = [Known(value, name, named(name), DECLARED, math.inf) for name, value in declared.items()]
        fixed += [self._known("secret", value) for value in secrets if can_be_masked(value)]
        self.known = KnownValues(fixed, clock)
        # Each is called with the values that were not known before, on the thread that scans, before the scan returns.
        self.observers: list[Callable[[list[Known]], None]] = []

    def placeholder(self, kind: str, value: str) -> str:
        """Return the placeholder for a value: its name if it is declared, or else its kind and a keyed hash."""
        return self._declared.get(value) or f"[private:{kind}:{self._key.digest('value', canonical(kind, value))[:16]}]"

    def learn(self, values: Iterable[tuple[str, str]], *, notify: bool = True) -> None:
        """Remember pairs of a kind and a value, so that later copies are found without their context.

        The observers are told of the new ones, unless `notify` is off.
        """
        distinctive = []
        for kind, value in dict.fromkeys(values):
            if self._allows(kind, value):
                continue
            if kind not in VERSION_2_KINDS:
                if worth_learning(value):
                    distinctive.append(self._known(kind, value))
            elif kind not in self._disabled:
                distinctive += [self._known(kind, part) for part in phrases.followed(kind, value)]
        if not distinctive:
            return
        new = self.known.learn(distinctive)
        if new and notify:
            for observer in self.observers:
                observer(new)

    def may_teach(self, data: bytes) -> bool:
        """Return False if a scan would find at most values that show what they are, such as emails. It is quick."""
        data = data.strip()
        present = self._hints.present(data)
        if not self._teaching_hints.isdisjoint(present) or self._triggers.marks(data):
            return True
        if len(data) <= _MAX_SURVEYED_SIZE:
            if len(self._surveyed) >= _MAX_SURVEYED:
                self._surveyed.clear()
            self._surveyed[data] = present
        copies: list[Hit] = []
        return bool(self.known.find(data, copies) or copies)

    def is_surveyed(self, data: bytes) -> bool:
        """Return whether `may_teach` has done most of the work of scanning these very bytes."""
        return len(data) <= _MAX_SURVEYED_SIZE and data in self._surveyed

    @property
    def looks_across_strings(self) -> bool:
        """Whether something that is looked for may hold a quote, so that the spacing of JSON could hide it."""
        return self._needs_decoded_strings or self.known.has_quote

    def scan(self, data: bytes, search: Search, *, json: bool = False) -> list[Hit]:
        """Return every hit, in no order. Hits may overlap.

        Raises ValueError or MemoryError if the data cannot be scanned in linear time, and PluginError if a plugin's
        detector fails.
        """
        self.known.sweep()
        hits = self._scan_abridged(data, search) if len(data) >= noise.MIN_RUN else None
        if hits is None:
            hits = self._scan_whole(data, search)
        if json and self._needs_decoded_strings and search.kinds != frozenset():
            hits += [Hit(start, start + 1, PROBE, "", "") for start, _ in _BACKSLASHES.spans(data)]
        return hits

    def _scan_abridged(self, data: bytes, search: Search) -> list[Hit] | None:
        """Return the hits, found without reading the noise in long base64, or None if the text must be read whole."""
        runs = noise.long_runs(data)
        if not runs or any(detector.plugin for detector in self._detectors.values()):
            return None
        text = list(noise.encoded_text(data))
        if self._patterns:
            text += [(hit.start, hit.end) for hit in self._match_configured_patterns(data)]
        while True:
            generation = self.known.generation
            copies: list[Hit] = []
            wanted = [(start, end) for start, end, _ in self.known.find(data, copies)]
            wanted += [(hit.start, hit.end) for hit in copies]
            abridged = noise.Abridged(data, runs, text + wanted, self.known.margin)
            hits = self._scan_whole(abridged.data, search)
            if not search.learn or self.known.generation == generation:
                return hits if abridged.restore(hits) else None
            search = replace(search, learn=False)  # what was just learned may have a copy in what was left out

    def _scan_whole(self, data: bytes, search: Search) -> list[Hit]:
        while True:
            state = _State(16 * len(data) + 65536)
            hits = self._scan(data, search, state, 0)
            if not state.learned_late:
                return hits
            search = replace(search, learn=False)

    def _scan(self, data: bytes, search: Search, state: "_State", depth: int, has_records: bool = True) -> list[Hit]:
        present = self._surveyed.pop(data, None) if len(data) <= _MAX_SURVEYED_SIZE else None
        if present:
            has_records = False
        else:
            present = self._hints.present(data)
        has_hint = len(present) > 1
        hits: list[Hit] = []
        kinds = search.kinds
        if kinds is None or kinds:
            marks = self._triggers.marks(data) if has_records and search.fields and search.people else []
            labelled = self._structure.find(data, marks) if marks else []
            if has_hint or labelled or self._patterns:
                hits = self._detect(data, present, search, labelled)
            if search.learn and hits and self._learn_from(hits) and depth > 0:
                state.learned_late = True
            if labelled:  # an empty hit only had a value to teach
                hits = [hit for hit in hits if hit.end > hit.start]
        copies: list[Hit] = []
        clues = self.known.find(data, copies)
        if copies:
            hits = _with_copies(hits, copies)
        if kinds is not None and hits:
            hits = [hit for hit in hits if hit.rank <= DECLARED or hit.kind in kinds]
        looks_encoded = has_hint and min(present) <= _HEX
        if (looks_encoded or clues or (self.known.has_non_ascii and not data.isascii())) and depth < MAX_LAYERS:
            hits += self._scan_next_layer(data, present, clues, search, state, depth, hits)
        if (hits or search.marks) and b"[private:" in data:
            hits = self._around_placeholders(data, hits, marks=search.marks)
        return hits

    @cached_property
    def _structure(self) -> "Structure":
        """The readers are slow to import, and a proxy may never see a personal label."""
        from calltape_proxy.privacy.structure import Structure

        return Structure(self._configured_fields, self._triggers)

    def _learn_from(self, hits: list[Hit]) -> bool:
        """Learn the secrets and the values of sensitive fields, and return whether any was new."""
        found = [(hit.kind, hit.value) for hit in hits if hit.rank == FIELD or hit.kind in _LEARNED_KINDS]
        if not found:
            return False
        generation = self.known.generation
        self.learn(found)
        return self.known.generation != generation

    def _detect(self, data: bytes, present: list[int], search: Search, labelled: list[Hit]) -> list[Hit]:
        hits: list[Hit] = []
        kinds = search.kinds
        for index in sorted(present):
            detector = self._detectors.get(index)
            if detector and (kinds is None or detector.name in kinds):
                if detector.name in VERSION_2_KINDS and not search.people:
                    continue
                for start, end in detector.function(data):
                    hits.append(Hit(start, end, DETECTED, detector.name, decode(data[start:end])))
        if search.fields and _FIELDS in present:
            hits += self._fields.find(data)
        if self._disabled:
            hits = [hit for hit in hits if hit.kind not in self._disabled]
            labelled = [hit for hit in labelled if hit.kind not in self._disabled]
        if any(hit.kind == "card" and hit.rank == DETECTED and hit.value.isdigit() for hit in hits):
            from calltape_proxy.privacy.id_columns import without_ids

            hits = without_ids(data, hits)
        if labelled:
            hits = _with_labelled(hits, labelled)
        if self._patterns:
            hits += self._match_configured_patterns(data)
        if hits and _ESCAPED in present:
            # What starts in the middle of an escape is found whole in the next layer.
            hits = [hit for hit in hits if hit.rank == FIELD or not _inside_escape(data, hit.start)]
        if self._allowed_globs:
            hits = [hit for hit in hits if not self._allows(hit.kind, hit.value)]
        placeholders: dict[tuple[str, str], str] = {}
        for hit in hits:
            identity = hit.kind, hit.value
            if identity not in placeholders:
                placeholders[identity] = self.placeholder(hit.kind, hit.value)
            hit.placeholder = placeholders[identity]
        return hits

    def _match_configured_patterns(self, data: bytes) -> Iterator[Hit]:
        # Each string becomes a line, so that `^`, `$`, `\b` and `.` mean in JSON text what they mean in a string.
        lines = data.replace(b"\\n", b"\n\n").replace(b"\\r", b"\n\n").replace(b"\\t", b"  ").translate(_STRING_ENDS)
        for kind, pattern in self._patterns:
            spans = set(pattern.spans(lines))
            if self._patterns_see_escapes:
                spans.update(pattern.spans(data))
            for start, end in spans:
                yield Hit(start, end, DETECTED, kind, decode(data[start:end]))

    def _scan_next_layer(
        self,
        data: bytes,
        present: list[int],
        clues: list[Clue],
        search: Search,
        state: "_State",
        depth: int,
        already_found: list[Hit],
    ) -> list[Hit]:
        """Decode one layer and scan it. Return the new hits, with their spans mapped back to `data`."""
        parts = self._decode(data, present, clues)
        if not parts:
            return []
        layer = layers.Layer(parts)
        state.budget -= len(layer.data)
        if state.budget < 0:
            raise ValueError("the text is encoded too many times over to scan")
        # Records were read through their escapes already, unless those hid the quotes.
        has_records = any(not isinstance(part, escapes.Unescaped) or part.shows_quotes for part in parts)
        decoded_hits = self._scan(layer.data, search, state, depth + 1, has_records)
        if not decoded_hits:
            return []
        seen = {(hit.start, hit.end, hit.rank) for hit in already_found}
        hits: list[Hit] = []
        for hit in decoded_hits:
            span = layer.source(hit.start, hit.end)
            if span and (*span, hit.rank) not in seen:
                hit.start, hit.end = span
                hit.quote = None
                hits.append(hit)
        return hits

    def _decode(self, data: bytes, present: list[int], clues: list[Clue]) -> list[layers.Part]:
        known = self.known
        parts: list[layers.Part] = []
        if _ESCAPED in present or _WRAPPED in present or (known.has_non_ascii and not data.isascii()):
            parts += layers.escaped_parts(data, non_ascii=known.has_non_ascii, quotes=known.has_quote)
        for index, unit, pattern, decode_parts in (
            (_BASE64, 4, layers.BASE64, layers.base64_parts),
            (_HEX, 2, layers.HEX, layers.hex_parts),
        ):
            # A clue does not say how its encoding is aligned, so every alignment is tried.
            spans = [(start, end, phase) for start, end, size in clues if size == unit for phase in range(unit)]
            if index in present:
                spans += [(start, end, end) for start, end in pattern.spans(data)]
            if spans:
                parts += decode_parts(data, spans, known.margin)
        return parts

    def _around_placeholders(self, data: bytes, hits: list[Hit], *, marks: bool) -> list[Hit]:
        """Trim the hits so that placeholders stay whole, which makes a second redaction change nothing."""
        placeholders = list(PLACEHOLDER_BYTES.finditer(data))
        ends = [placeholder.end() for placeholder in placeholders]
        kept: list[Hit] = []
        for hit in hits:
            pieces = []
            position = hit.start
            index = bisect_right(ends, hit.start)
            while index < len(placeholders) and placeholders[index].start() < hit.end:
                if self._is_protected(placeholders[index], hit):
                    pieces.append((position, placeholders[index].start()))
                    position = ends[index]
                index += 1
            # A field that holds JSON goes whole: the pieces between its placeholders would not be JSON.
            if not pieces or (hit.quote == b"" and data.find(b'"', hit.start, hit.end) >= 0):
                kept.append(hit)
            elif hit.rank >= FIELD:
                pieces.append((position, hit.end))
                quote = None if hit.quote else hit.quote
                for start, end in pieces:
                    if _CONTENT.search(data, start, end):
                        kept.append(replace(hit, start=start, end=end, quote=quote))
        if marks:
            kept += [Hit(*found.span(), MARK, found[1].decode(), "", found[0].decode()) for found in placeholders]
        return kept

    def _is_protected(self, placeholder: re.Match[bytes], hit: Hit) -> bool:
        """An unknown name may itself hold a value. But it is no secret just for standing under `password`."""
        if placeholder[1] in self._placeholder_names:
            return True
        return hit.rank >= FIELD and hit.start <= placeholder.start() and placeholder.end() <= hit.end

    def _known(self, kind: str, value: str) -> Known:
        return Known(value, kind, self.placeholder(kind, value), KNOWN, math.inf)

    def _allows(self, kind: str, value: str) -> bool:
        if not self._allowed_globs:
            return False
        if (kind, canonical(kind, value)) in self._allowed:
            return True
        return any(fnmatchcase(value.lower(), glob) for glob in self._allowed_globs)


class _State:
    """What the layers of one scan share. `budget` is how many more decoded bytes may be scanned."""

    __slots__ = ("budget", "learned_late")

    def __init__(self, budget: int) -> None:
        self.budget = budget
        # A value learned in a decoded layer may have a copy in one that was scanned before.
        self.learned_late = False


def _with_labelled(hits: list[Hit], labelled: list[Hit]) -> list[Hit]:
    """Return the hits, and one for each labelled value that they do not already name."""
    named_spans = {(hit.start, hit.end) for hit in hits if hit.rank == FIELD}
    evident_spans = {(hit.start, hit.end) for hit in hits if hit.kind in _SELF_EVIDENT_KINDS}
    for hit in labelled:
        span = hit.start, hit.end
        if hit.kind in VERSION_2_KINDS and span in evident_spans and not hit.quote:
            continue
        if span not in named_spans or hit.start == hit.end:
            named_spans.add(span)
            hits.append(hit)
    return hits


def _with_copies(hits: list[Hit], copies: list[Hit]) -> list[Hit]:
    """Return the hits and the copies of known values. A copy that is a field's whole value takes over its quoting."""
    quotes = {(hit.start, hit.end): hit.quote for hit in hits if hit.quote is not None}
    for copy in copies:
        copy.quote = quotes.get((copy.start, copy.end))
    return hits + copies


def _checked_hint(detector: Detector) -> bytes:
    if detector.plugin is not None:
        try:
            Pattern(detector.hint)
        except ValueError as error:
            raise PluginError(
                f"The plugin {detector.plugin} gives the detector '{detector.name}' a hint that is not valid: {error}. "
                "Hints use RE2's syntax, which has no lookaround or backreferences."
            ) from None
    return detector.hint


def _inside_escape(data: bytes, position: int) -> bool:
    nearby = _INSIDE_ESCAPE.finditer(data, max(0, position - 9), position + 9)
    return any(escape.start() < position < escape.end() for escape in nearby)
