"""The line between the agent and a service: values are masked on the way in, and restored or refused on the way out."""

import base64
import re
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from calltape_proxy.config.problems import raise_first
from calltape_proxy.config.redaction import configured_kinds, hidden_kind_problems
from calltape_proxy.config.schema import Config
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import Refusal
from calltape_proxy.model.jsontext import Json
from calltape_proxy.plugins.kinds import Detector, PluginError
from calltape_proxy.privacy import envelope, schemas
from calltape_proxy.privacy.filling import fill
from calltape_proxy.privacy.hits import DECLARED, MARK, PROBE, Hit, encode, settle
from calltape_proxy.privacy.permits import NOTHING, Permit, Permits, RouteOf, visible_tool
from calltape_proxy.privacy.placeholder import PLACEHOLDER, named
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.protocols import api, readings
from calltape_proxy.protocols.message import Message
from calltape_proxy.values import pointer

if TYPE_CHECKING:
    from calltape_proxy.privacy.rewrite import Replace, Rewriter
    from calltape_proxy.privacy.stream import StreamMasker


MAX_HIDDEN = 50_000
MAX_HIDDEN_BYTES = 8 << 20
_SEALED = "calltape-sealed."
# Opaque text that the agent hands back, and that the service needs exactly as it was.
_OPAQUE_IN_REPLY = ("/result/requestState", "/result/result/requestState", "/result/nextCursor", "/requestState")
_OPAQUE_IN_REQUEST = ("/params/requestState", "/params/cursor")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")


Release = Callable[[str, pointer.Path], str | None]
"""Given a placeholder and its place in the arguments: another service's hidden value, if a flow lets it go there."""


class _HiddenValues:
    """The values hidden from the agent for one service. The least recently shown is forgotten first."""

    def __init__(self) -> None:
        self.values: OrderedDict[str, str] = OrderedDict()
        self._size = 0

    def remember(self, placeholder: str, value: str) -> None:
        if placeholder in self.values:
            self.values.move_to_end(placeholder)
            return
        self.values[placeholder] = value
        self._size += len(value)
        while len(self.values) > MAX_HIDDEN or self._size > MAX_HIDDEN_BYTES:
            self._size -= len(self.values.popitem(last=False)[1])


class _Call(NamedTuple):
    service: str
    permit: Permit
    schema: Json
    # The paths of the envelope, where a number may equal a private value by chance.
    envelope_paths: set[tuple[str, ...]]
    release: Release | None


class Boundary:
    """Keeps declared values, and the kinds in `hide_from_agent`, from the agent. `active` says whether there are any.

    Raises SetupError if `hide_from_agent` has a kind that nothing detects.
    """

    def __init__(self, redactor: Redactor, config: Config, route_of: RouteOf = lambda service, tool: None) -> None:
        if set(config.redact.hide_from_agent).difference(configured_kinds(config.redact)):
            plugin_kinds = [detector.name for detector in config.registry.all(Detector)]
            raise_first(hidden_kind_problems(config.redact, plugin_kinds))
        self.active = bool(config.private or config.redact.hide_from_agent)
        self._redactor = redactor
        self._values = {name: private.value or "" for name, private in config.private.items()}
        self._numeric = {name for name, value in self._values.items() if _NUMBER.fullmatch(value)}
        self._kinds = frozenset(config.redact.hide_from_agent)
        self._permits = Permits(config, route_of)
        self._lock = threading.Lock()
        self._hidden: dict[str, _HiddenValues] = {}
        self._maskers: dict[str, Rewriter] = {}
        self._checker: Rewriter | None = None
        # What the agent sent before any service showed it is no secret from the agent.
        self._sent_by_agent = _HiddenValues()
        self._schemas: dict[tuple[str, str], Json] = {}

    def inbound(self, service: str, message: Json) -> Json:
        """Return a service's message, masked, or the same object if it needs no change. Raises if the scan fails."""
        raw = jsontext.dump(message)
        masker = self._masker(service)
        new = masker.json(raw)
        if new is raw:
            return message
        masked = envelope.restore(message, jsontext.parse(new), masker.string, strings=True)
        if b'"uri":' in new:
            masked = _with_valid_uris(message, masked)
        if isinstance(message, list):
            masked = [self._seal(service, old, item) for old, item in zip(message, masked, strict=True)]
        masked = self._seal(service, message, masked)
        return message if masked == message else masked

    def inbound_text(self, service: str, text: str) -> str:
        """Return a string from a service, masked. Raises if the scan fails."""
        return self._masker(service).string(text)

    def stream(self, service: str) -> "StreamMasker":
        """Return a masker for one body that a service sends in chunks."""
        from calltape_proxy.privacy.stream import StreamMasker

        return StreamMasker(self._redactor.scanner, self._masker(service), list(self._values.values()))

    def outbound(self, service: str, tool: str | None, message: Json, release: Release | None = None) -> Json:
        """Return the agent's message as the service should get it, with placeholders resolved and fields filled in.

        `tool` is None unless the message is a call. Raises Refusal if it holds a value that may not go there, or if it
        cannot be scanned.
        """
        permit = NOTHING if tool is None else self._permit(service, tool, message)
        schema = self._schemas.get((service, tool or ""))
        new = message
        with _refusing_unscanned():
            if self._needs_restoring(message):
                envelope_paths = {tuple(pointer.split(place)) for place, _ in envelope.ids(message, strings=False)}
                new = self._restore(_Call(service, permit, schema, envelope_paths, release), message, ())
        for name, place in permit.fill:
            value = _as_schema_type(self._values[name], schema, place)
            arguments = fill(pointer.get(new, "/params/arguments"), place, value)
            new = pointer.put(new, "/params/arguments", arguments)
        return self._unseal(service, new)

    def check_readings(self, message: Message) -> None:
        """Raise Refusal if another reading of a request's body has a guarded value that `outbound` would not see."""
        if not readings.may_differ(message.head):
            return
        with _refusing_unscanned():
            others = api.other_readings(message)
            is_hiding = any(self._guarded_in(one.other) - self._guarded_in(one.shown) for one in others)
        if is_hiding:
            raise _blocked(
                "This body holds a private value or a placeholder that its charset or a part's encoding disguises. "
                "Leave that out, or send the body as plain UTF-8 and label it so."
            )

    def _guarded_in(self, text: str) -> Counter[str]:
        """Count the placeholders, declared values and hidden values in a text."""
        hits = self._redactor.scanner.scan(encode(text), self._rewriter(marks=True).search)
        guarded = [hit for hit in hits if hit.rank <= DECLARED or self._was_hidden(hit)]
        return Counter(hit.placeholder for hit in settle(guarded))

    def lacks_schema(self, service: str, tool: str, message: Json) -> bool:
        """Return whether a private number may go in this call, while the type that the tool wants for it is unknown."""
        if not self._numeric or (service, tool) in self._schemas:
            return False
        permit = self._permit(service, tool, message)
        return any(name in self._numeric for name, _ in (*permit.fill, *permit.send))

    def learn_schema(self, service: str, tool: dict[str, Json]) -> None:
        """Remember a tool's input schema, which says whether a private number is sent as a number or a string."""
        self._schemas[service, tool["name"]] = tool.get("inputSchema")

    def tools(
        self, service: str, tools: list[Json], released: Callable[[str], Sequence[tuple[str, str]]] = lambda tool: ()
    ) -> list[Json]:
        """Return the tool list as the agent should see it, or the same list if it needs no change.

        `released` gives each kind of other services' hidden values that a tool may take, with a pointer to where.
        """
        shown = []
        for tool in tools:
            if isinstance(tool, dict) and isinstance(name := tool.get("name"), str):
                permit = self._permits.of(service, name)._replace(released=released(name))
                if any(permit):
                    self.learn_schema(service, tool)
                tool = visible_tool(tool, permit, self._numeric)
            shown.append(tool)
        return tools if all(new is old for new, old in zip(shown, tools, strict=True)) else shown

    def _permit(self, service: str, tool: str, message: Json) -> Permit:
        if pointer.get(message, "/method") == api.METHOD:
            return self._permits.of(service, tool, pointer.get(message, "/params/http/path"))
        return self._permits.of(service, tool)

    def _needs_restoring(self, message: Json) -> bool:
        """Return whether a message may hold a placeholder or a guarded value, and note the other values that it has."""
        if self._checker is None:
            self._checker = self._rewriter(marks=True)
        needs_restoring = False
        for hit in self._redactor.scanner.scan(jsontext.dump(message), self._checker.search, json=True):
            if hit.rank <= DECLARED or hit.rank == PROBE or self._was_hidden(hit):
                needs_restoring = True
            else:
                with self._lock:
                    self._sent_by_agent.remember(hit.placeholder, "")
        return needs_restoring

    def _rewriter(self, replace: "Replace | None" = None, *, marks: bool = False) -> "Rewriter":
        from calltape_proxy.privacy.rewrite import Rewriter, placeholder_of
        from calltape_proxy.privacy.scanner import Search

        return Rewriter(self._redactor.scanner, Search(self._kinds, marks=marks), replace or placeholder_of)

    def _masker(self, service: str) -> "Rewriter":
        if service not in self._maskers:
            self._maskers[service] = self._rewriter(partial(self._hide, service))
        return self._maskers[service]

    def _hide(self, service: str, hit: Hit, _: bytes) -> str:
        if hit.rank > DECLARED:
            with self._lock:
                self._hidden.setdefault(service, _HiddenValues()).remember(hit.placeholder, hit.value)
        return hit.placeholder

    def _was_hidden(self, hit: Hit) -> bool:
        was_masked = any(hit.placeholder in hidden.values for hidden in list(self._hidden.values()))
        return was_masked and hit.placeholder not in self._sent_by_agent.values

    def _restore(self, call: _Call, value: Json, path: pointer.Path) -> Json:
        """Resolve placeholders one value at a time, since each path has its own permit. Unchanged parts are reused."""
        if isinstance(value, list):
            items = [self._restore(call, item, (*path, index)) for index, item in enumerate(value)]
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        if isinstance(value, dict):
            fields = {
                self._restore_text(call, key, path): self._restore(call, value[key], (*path, key)) for key in value
            }
            return value if all(key in value and value[key] is item for key, item in fields.items()) else fields
        if value is None or isinstance(value, bool) or path in call.envelope_paths:
            return value
        text = jsontext.as_text(value)
        new = self._restore_text(call, text, path)
        if new is text:
            return value
        if PLACEHOLDER.fullmatch(text):
            return _as_schema_type(new, call.schema, pointer.join(path[2:]))
        return new

    def _restore_text(self, call: _Call, text: str, path: pointer.Path) -> str:
        if path[:2] != ("params", "arguments"):
            call = call._replace(permit=NOTHING, release=None)
        return self._rewriter(partial(self._replacement, call, path[2:]), marks=True).string(text)

    def _replacement(self, call: _Call, path: pointer.Path, hit: Hit, written: bytes) -> str | None:
        """Return the value to send for a placeholder, or None to leave a real value as it is. Raises Refusal."""
        service, permit = call.service, call.permit
        if hit.rank == MARK:
            released = call.release(hit.placeholder, path) if call.release else None
            value = released or self._resolve(service, permit, path, hit)
            if written == hit.placeholder.encode():
                return value
            if b"%" in written and b"private" in written:
                return quote(value, safe="", errors="surrogatepass")
            raise _blocked(f"The placeholder {hit.placeholder} is inside encoded text. Write it as plain text.")
        if hit.rank <= DECLARED:
            if not any(permit.allows(name, path) for name, value in self._values.items() if value == hit.value):
                raise _blocked(f"This holds the private value {hit.kind}, which may not be sent here. Leave it out.")
        elif self._was_hidden(hit):
            came_from_service = self._hidden_value(service, hit) is not None
            if hit.kind not in permit.kinds or not came_from_service:
                raise _blocked(f"This holds a hidden {hit.kind} value, which may not be sent here. Leave it out.")
        return None

    def _resolve(self, service: str, permit: Permit, path: pointer.Path, hit: Hit) -> str:
        if hit.placeholder == named(hit.kind):
            value = self._values.get(hit.kind)
            is_allowed = permit.allows(hit.kind, path)
        else:
            value = self._hidden_value(service, hit)
            is_allowed = hit.kind in permit.kinds
        # The agent wrote this text, so it may itself hold a value.
        shown = self._redactor.text(hit.placeholder)
        if value is None:
            raise _blocked(
                f"The placeholder {shown} stands for no value that may go to this service, and would overwrite real "
                "data. Leave it out, or ask the user for the value."
            )
        if not is_allowed:
            places = [place for name, place in permit.send if name == hit.kind]
            advice = f"Use it only at {', '.join(places)}." if places else "Use it only in a tool that lists it."
            raise _blocked(f"The placeholder {shown} may not be sent here. {advice}")
        return value

    def _hidden_value(self, service: str, hit: Hit) -> str | None:
        hidden = self._hidden.get(service)
        return hidden.values.get(hit.placeholder) if hidden else None

    def _seal(self, service: str, original: Json, masked: Json) -> Json:
        """Encrypt each opaque value that masking changed, so that the service can be given the original later."""
        for place in _OPAQUE_IN_REPLY:
            state = pointer.get(original, place)
            if isinstance(state, str) and pointer.get(masked, place) != state:
                sealed = self._redactor.key.encrypt(jsontext.dump([service, state]))
                masked = pointer.put(masked, place, _SEALED + base64.urlsafe_b64encode(sealed).decode())
        return masked

    def _unseal(self, service: str, message: Json) -> Json:
        for place in _OPAQUE_IN_REQUEST:
            text = pointer.get(message, place)
            if isinstance(text, str) and text.startswith(_SEALED):
                try:
                    sealed = base64.urlsafe_b64decode(text.removeprefix(_SEALED))
                    owner, state = jsontext.parse(self._redactor.key.decrypt(sealed))
                except ValueError:
                    owner = state = None
                if owner != service:
                    raise _blocked(f"This {pointer.last_key(place)} was altered, or is another service's. Start again.")
                message = pointer.put(message, place, state)
        return message


def _as_schema_type(value: str, schema: Json, place: str) -> Json:
    """Return the value as a number if the tool asks for one, or else as it is."""
    if _NUMBER.fullmatch(value) and schemas.type_at(schema, place) in ("integer", "number"):
        return jsontext.parse(value)
    return value


@contextmanager
def _refusing_unscanned() -> Iterator[None]:
    """Turn a failure to read or scan an agent's message into a Refusal."""
    try:
        yield
    except PluginError as error:
        raise _blocked(f"This message could not be checked for private values. {error}") from None
    except (ValueError, RecursionError, MemoryError):
        raise _blocked("This message could not be checked for private values. Send it in a simpler form.") from None


def _blocked(sentence: str) -> Refusal:
    return Refusal(sentence, "denied", mark="blocked")


def _with_valid_uris(original: Json, masked: Json) -> Json:
    """Percent-encode the placeholders in the protocol's own URIs, where brackets are not valid."""
    if isinstance(original, list) and isinstance(masked, list):
        return [_with_valid_uris(old, new) for old, new in zip(original, masked, strict=True)]
    if not (isinstance(original, dict) and isinstance(masked, dict)):
        return masked
    encoded = {
        key: item if key in ("structuredContent", "body") else _with_valid_uris(original.get(key), item)
        for key, item in masked.items()
    }
    if isinstance(uri := masked.get("uri"), str) and uri != original.get("uri"):
        encoded["uri"] = PLACEHOLDER.sub(lambda found: quote(found[0], safe=""), uri)
    return encoded
