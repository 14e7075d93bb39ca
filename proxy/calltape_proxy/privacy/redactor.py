"""Redaction of everything that is stored or printed. Only this module makes the type that the tape accepts."""

import base64
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Final

from calltape_proxy.config.problems import raise_first
from calltape_proxy.config.redaction import MIN_VALUE_LENGTH, masking_problems
from calltape_proxy.config.schema import Config
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.plugins.kinds import Detector, PluginError
from calltape_proxy.privacy import envelope, mirror
from calltape_proxy.privacy.credentials import in_command, in_config, in_header, in_url
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.placeholder import PLACEHOLDER, named
from calltape_proxy.protocols.message import as_utf8
from calltape_proxy.runtime import log
from calltape_proxy.values import pointer
from calltape_proxy.values.lazy_regex import lazy_compile

if TYPE_CHECKING:
    from calltape_proxy.privacy.rewrite import Replace
    from calltape_proxy.privacy.scanner import Scanner

WITHHELD: Final = "[withheld: this could not be scanned for private values]"
_SEAL: Final = object()
_OPENING_IN_BASE64 = (b"W3ByaXZhdGU6", b"twcml2YXRlO", b"bcHJpdmF0ZT")  # at each alignment
_FILE = lazy_compile(rb'"(?:blob|data)": ?("[A-Za-z0-9+/=]+")')
_WRAPPED_HEADER = lazy_compile(r"=\?base64\?([A-Za-z0-9+/=]*)\?=", re.IGNORECASE)
_SCHEMAS = {"inputSchema", "outputSchema"}
_ID_HEADERS = ("mcp-session-id", "last-event-id", "content-length")
_MAX_CACHED_HEADS = 256
_MAX_CACHED_HEAD_SIZE = 16384
_KEY_BEGINS = lazy_compile(r"-----BEGIN[A-Z0-9 ]{0,24} PRIVATE KEY")
_KEY_LINE = lazy_compile(r"[A-Za-z0-9+/=]{16,}|(?<!\S)[A-Za-z0-9+/=]+(?=\s*$)")
_KEY_CONTINUES = lazy_compile(r"[A-Za-z0-9+/=]{16}|(?:Proc-Type|DEK-Info|Version|Comment):|^\s*$")


class Redacted:
    """Compact JSON that is safe to store.

    `literal` lists the placeholders that were already in the value, and `withheld` says that it could not be scanned.
    """

    __slots__ = ("changed", "literal", "text", "withheld")

    def __init__(self, seal: object, text: str, literal: tuple[str, ...], changed: bool, withheld: bool) -> None:
        if seal is not _SEAL:
            raise TypeError("only a Redactor makes a Redacted")
        self.text = text
        self.literal = literal
        self.changed = changed
        self.withheld = withheld

    def __repr__(self) -> str:
        return f"Redacted({self.text[:200]})"


class _Rewriters:
    """The searches for the different parts of a message. `has_fields` says that `redact.fields` names some."""

    def __init__(self, scanner: "Scanner", has_fields: bool, replace: "Replace | None" = None) -> None:
        from calltape_proxy.privacy.rewrite import Rewriter, placeholder_of
        from calltape_proxy.privacy.scanner import Search

        replace = replace or placeholder_of
        self.scanner = scanner
        self._has_fields = has_fields
        self.everything = Rewriter(scanner, Search(), replace)
        self.values = Rewriter(scanner, Search(fields=False), replace)
        self.ids = Rewriter(scanner, Search(kinds=frozenset(["email"]), fields=False), replace)
        self._tools = Rewriter(scanner, Search(people=False), replace)
        self._schemas = Rewriter(scanner, Search(kinds=frozenset(["secret"]), fields=False), replace)

    def message(self, value: Json, raw: bytes) -> bytes:
        """Return a value, redacted, as JSON. `raw` is the value as JSON."""
        if not self._has_fields:
            return self._data(value, raw)
        data = envelope.with_protocol_fields(value, value, lambda text: None)
        if data is value:
            return self._data(value, raw)
        masked = jsontext.parse(self._data(data, jsontext.dump(data)))
        masked = envelope.with_protocol_fields(value, masked, self.values.string)
        return jsontext.dump(envelope.restore(value, masked, self.values.string, strings=False))

    def _data(self, value: Json, raw: bytes) -> bytes:
        catalogue = envelope.catalogue(value) if b'"inputSchema":' in raw else None
        if catalogue:
            masked = self._catalogue(value, *catalogue)
        else:
            new = self._json(value, raw)
            if new is raw or envelope.is_intact(value, new):
                return new
            masked = jsontext.parse(new)
        return jsontext.dump(envelope.restore(value, masked, self.values.string, strings=False))

    def _json(self, value: Json, raw: bytes) -> bytes:
        may_repeat_data = type(value) is dict and "result" in value
        if may_repeat_data and not self.scanner.is_surveyed(raw) and not self.scanner.looks_across_strings:
            return mirror.rewrite_once(value, raw, self.everything.json) or self.everything.json(raw)
        return self.everything.json(raw)

    def _catalogue(self, value: Json, place: str, tools: list[Json]) -> Json:
        """In a tool's definition, a field named `password` and an example address are no one's data."""
        without_schemas = [{key: None if key in _SCHEMAS else part for key, part in tool.items()} for tool in tools]
        masked = jsontext.parse(self._tools.json(jsontext.dump(pointer.put(value, place, without_schemas))))
        for original, tool in zip(tools, pointer.get(masked, place), strict=True):
            for key in original.keys() & _SCHEMAS:
                tool[key] = jsontext.parse(self._schemas.json(jsontext.dump(original[key])))
        return masked


class Redactor:
    """Replaces private and detected values with placeholders. What cannot be scanned is withheld whole.

    `credentials` are secrets to mask besides those in the configuration. Raises SetupError if the configuration has
    something that cannot be masked safely. Its plugins run on first use, and `plugin_failure` is the latest
    error of theirs for which something was withheld.
    """

    def __init__(
        self, key: Key, config: Config, credentials: Iterable[str] = (), clock: Callable[[], float] = time.monotonic
    ) -> None:
        raise_first(masking_problems(config))
        self.key = key
        self._config = config
        self._clock = clock
        self._secrets = [re.sub(r"(?i)^(?:bearer|basic) +", "", secret) for secret in credentials]
        self._secrets += in_config(config)
        self._lock = threading.Lock()
        self._built: _Rewriters | None = None
        self._logged_failures: set[str] = set()
        self.plugin_failure: PluginError | None = None
        self._heads: dict[tuple[object, ...], Redacted] = {}
        self._cached_header = lru_cache(maxsize=1024)(self._header)

    @property
    def scanner(self) -> "Scanner":
        """Built on first use. Reading it ahead of time, on a thread, takes that cost off the first message."""
        return self._engine().scanner

    def _engine(self) -> _Rewriters:
        if self._built is None:
            with self._lock:
                if self._built is None:
                    self._built = _Rewriters(self._new_scanner(), bool(self._config.redact.fields))
        return self._built

    def _new_scanner(self) -> "Scanner":
        """These parts are slow to import and compile."""
        from calltape_proxy.privacy.detectors import DETECTORS
        from calltape_proxy.privacy.scanner import Scanner

        declared = {name: private.value or "" for name, private in self._config.private.items()}
        detectors = self._config.registry.all(Detector, DETECTORS)
        return Scanner(self.key, declared, self._secrets, self._config.redact, detectors, self._clock)

    def redact(self, value: Json) -> Redacted:
        """Return a JSON value, redacted. A message keeps its id and method even if the rest is withheld."""
        try:
            engine = self._built or self._engine()
            raw = jsontext.dump(value)
            new = engine.message(value, raw)
            return Redacted(_SEAL, new.decode(), _literal_placeholders(raw, new), new is not raw and new != raw, False)
        except Exception as error:
            self._log_failure(error)
            return _withheld(value)

    def redact_unlabelled(self, value: Json, place: str) -> Redacted:
        """Redact a value in which the part at the pointer `place` has names that are not the labels of its data."""
        rest = self.redact(pointer.put(value, place, None))
        if rest.withheld:
            return rest
        try:
            part = jsontext.parse(self._engine().values.json(jsontext.dump(pointer.get(value, place))))
        except Exception as error:
            self._log_failure(error)
            return _withheld(value)
        whole = pointer.put(jsontext.parse(rest.text), place, part)
        return Redacted(_SEAL, jsontext.dump(whole).decode(), rest.literal, whole != value, False)

    def text(self, text: str) -> str:
        """Return a string, redacted, or WITHHELD."""
        try:
            return self._engine().everything.string(text)
        except Exception as error:
            self._log_failure(error)
            return WITHHELD

    def url(self, url: str) -> str:
        """Return a URL, redacted, including the credentials in its user part and query."""
        return self.text(in_url(url, self._conceal))

    def command(self, argv: Sequence[str]) -> list[str]:
        """Return a command line, redacted, including the values of options such as `--token`."""
        return [self.text(word) for word in in_command(argv, self._conceal)]

    def head(self, line: str, headers: Sequence[tuple[str, str]]) -> Redacted:
        """Return an HTTP start line and its headers, redacted, as `{"line": ..., "headers": [...]}`."""
        try:
            generation = (self._built or self._engine()).scanner.known.sweep()
            key = (generation, line, *headers)
            if cached := self._heads.get(key):
                return cached
            if sum(len(value) for _, value in headers) + len(line) > _MAX_CACHED_HEAD_SIZE:
                return self._head(line, headers, cache=False)
            if len(self._heads) >= _MAX_CACHED_HEADS:
                self._heads.clear()
            return self._heads.setdefault(key, self._head(line, headers, cache=True))
        except Exception as error:
            self._log_failure(error)
            return Redacted(_SEAL, jsontext.dump_text({"line": WITHHELD, "headers": []}), (), True, True)

    def lines(self) -> "LineRedactor":
        """Return a new redactor for one stream of lines, such as a service's stderr."""
        return LineRedactor(self, self._config)

    def leftovers(self, value: Json) -> list[str]:
        """Return the kinds of the values that redaction would still replace. Raises if the value cannot be scanned."""
        from calltape_proxy.privacy.hits import Hit

        kinds: dict[str, str] = {}

        def record_kind(hit: Hit, _: bytes) -> str:
            kinds[hit.placeholder] = hit.kind
            return hit.placeholder

        raw = jsontext.dump(value)
        new = _Rewriters(self.scanner, bool(self._config.redact.fields), record_kind).message(value, raw)
        if new == raw:
            return []
        # A hit in the envelope was put back, and is no leftover.
        added = {kind for mark, kind in kinds.items() if new.count(mark.encode()) > raw.count(mark.encode())}
        return sorted(added or set(kinds.values()))

    def learn(self, value: str, kind: str = "secret") -> None:
        """Mask this value wherever it occurs from now on, if it is distinctive enough."""
        self.scanner.learn([(kind, value)])

    def _log_failure(self, error: Exception) -> None:
        """Name a failing plugin once. The message of any other error could quote the value."""
        if not isinstance(error, PluginError):
            return
        self.plugin_failure = PluginError(str(error))  # without the traceback, whose frames hold the value
        if str(error) not in self._logged_failures:
            self._logged_failures.add(str(error))
            log.say(f"{error} Whatever could not be scanned is withheld.")

    def _conceal(self, credential: str) -> str:
        if not credential or PLACEHOLDER.fullmatch(credential):
            return credential
        self.learn(credential)
        return self.scanner.placeholder("secret", credential)

    def _head(self, line: str, headers: Sequence[tuple[str, str]], *, cache: bool) -> Redacted:
        header = self._cached_header if cache else self._header
        # Everything is learned in the first pass, so that the second finds copies in earlier headers too.
        for _ in range(2):
            before = self.scanner.known.generation
            clean_line = header("", line, before)[1]
            clean = [header(name, value, before) for name, value in headers]
            if self.scanner.known.generation == before:
                break
        raw = jsontext.dump({"line": line, "headers": headers})
        new = jsontext.dump({"line": clean_line, "headers": clean})
        return Redacted(_SEAL, new.decode(), _literal_placeholders(raw, new), new != raw, False)

    def _header(self, name: str, value: str, _generation: int) -> tuple[str, str]:
        """Redact one header, or the start line if it has no name. `_generation` is only part of the cache key."""
        engine = self._engine()
        if not name:
            return name, engine.everything.string(in_url(value, self._conceal))
        if name.lower() in _ID_HEADERS:
            return name, engine.ids.string(value)
        plain = _unwrapped(value)
        # A header is as sensitive as a field of its name.
        field = jsontext.dump({name: in_header(name, plain, self._conceal)})
        rewriter = engine.values if name.lower().endswith("cookie") else engine.everything
        ((name, clean),) = jsontext.parse(rewriter.json(field)).items()
        return name, value if clean == plain else clean


def _unwrapped(value: str) -> str:
    """Return the text of a header, which MCP may have wrapped as `=?base64?...?=`."""
    if wrapped := _WRAPPED_HEADER.fullmatch(value):
        with suppress(ValueError):
            return base64.b64decode(wrapped[1] + "==").decode(errors="replace")
    return as_utf8(value)


class LineRedactor:
    """Redacts a stream of lines, in which a private key or a declared value may span several."""

    def __init__(self, redactor: Redactor, config: Config) -> None:
        self._redactor = redactor
        self._in_key = False
        # Each line of a declared value that has several, with its placeholder. The longest comes first.
        self._pieces: list[tuple[str, str]] = []
        for name, private in config.private.items():
            value = (private.value or "").strip()
            if "\n" in value:
                self._pieces += [(line.strip(), named(name)) for line in value.splitlines() if line.strip()]
        self._pieces.sort(key=lambda piece: -len(piece[0]))

    def feed(self, line: str) -> str:
        """Return the next line, redacted."""
        text = line
        for piece, placeholder in self._pieces:
            if len(piece) >= MIN_VALUE_LENGTH or text.strip() == piece:
                text = re.sub(re.escape(piece), placeholder, text, flags=re.IGNORECASE)
        if self._in_key:
            body, footer, rest = text.partition("-----END")
            self._in_key = _KEY_CONTINUES.search(body) is not None
            text = _KEY_LINE.sub(lambda found: self._redactor.scanner.placeholder("secret", found[0]), body)
            text += footer + rest
        header = _KEY_BEGINS.search(line)
        if header:
            self._in_key = "-----END" not in line[header.end() :]
        elif "-----END" in line:
            self._in_key = False
        return self._redactor.text(text)


def _literal_placeholders(raw: bytes, new: bytes) -> tuple[str, ...]:
    """Return the placeholders in `raw` that redaction left standing, since a made-up name may itself hold a value."""
    if b'"blob":' in raw or b'"mimeType":' in raw:
        raw, new = _with_file_contents(raw), _with_file_contents(new)
    if b"[private:" not in raw:
        return ()
    kept = set(PLACEHOLDER.findall(new.decode()))
    marks = (found for found in PLACEHOLDER.finditer(raw.decode()) if found.groups("") in kept)
    return tuple(dict.fromkeys(found[0] for found in marks))


def _with_file_contents(text: bytes) -> bytes:
    """Add what each blob or image holds, if a placeholder is inside its base64."""
    if not any(spelling in text for spelling in _OPENING_IN_BASE64):
        return text
    parts = [text]
    for found in _FILE.finditer(text):
        with suppress(ValueError):
            parts.append(base64.b64decode(jsontext.parse(found[1])).decode(errors="replace").encode())
    return b"\n".join(parts)


def _withheld(value: Json) -> Redacted:
    """Keep only the envelope, so that the call can still be paired."""
    marker: Json = {"calltape/withheld": WITHHELD}
    for place, part in envelope.ids(value, strings=False):
        if place in ("/id", "/method"):
            marker = pointer.put(marker, place, part)
    return Redacted(_SEAL, jsontext.dump_text(marker), (), True, True)
