"""Which live value each recorded placeholder stands for in one conversation with a playback."""

import itertools
import re
from collections.abc import Collection, Container, Iterable, MutableMapping

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy import schemas
from calltape_proxy.privacy.placeholder import KINDS, OPENING, PLACEHOLDER, kind_of
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.privacy.stand_ins import stand_in
from calltape_proxy.tape.scratch import SpillingDict
from calltape_proxy.values import pointer
from calltape_proxy.values.payloads import embedded_json
from calltape_proxy.values.words import words
from calltape_replay.playback.binder import Binder
from calltape_replay.playback.placeholder_match import Fills

_JSON_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?')
_LABEL = re.compile(r"""([\w-]+)[\\"']*\s*[:=>][\s\\"']*$""")
_MAX_ATTEMPTS = 50  # some kinds have few stand-ins
_NOT_A_TOKEN = {"key", "apikey", "password", "passphrase", "pin"}


class Bindings(Binder):
    """Playback's binder. A value belongs to one placeholder only, and a placeholder to one value.

    With `fake`, a placeholder that is served before the agent has given its value is bound to an invented one.
    """

    def __init__(self, recorded: Container[str], redactor: Redactor, *, fake: bool = False) -> None:
        super().__init__(redactor)
        self.stand_ins = SpillingDict[str, str]()  # by placeholder
        self._fake = fake
        self._recorded = recorded
        self._owners: MutableMapping[str, str] = SpillingDict()  # the recorded placeholder, by a value's identity
        self._claimed: set[str] = set()  # the placeholders that a request's headers have matched
        self._has_key = False  # a live value has hashed to a recorded placeholder

    def owner(self, placeholder: str, value: Json) -> str | None:
        """Return the recorded placeholder that a value of this placeholder's kind already belongs to, if any."""
        return self._owner_of(self._identity(placeholder, value))

    def admits(self, fills: Fills) -> bool:
        """Return whether every value is its placeholder's own, or both are still free."""
        placeholder_of: dict[str, str] = {}
        identity_of: dict[str, str] = {}
        for placeholder, value in fills:
            identity = self._identity(placeholder, value)
            owner = self._owner_of(identity)
            if owner == placeholder:
                continue
            if owner or placeholder in self:
                return False
            if placeholder_of.setdefault(identity, placeholder) != placeholder:
                return False
            if identity_of.setdefault(placeholder, identity) != identity:
                return False
        return True

    def owns(self, fills: Fills) -> bool:
        """Return whether every value is known to be its placeholder's own."""
        return all(self.owner(placeholder, value) == placeholder for placeholder, value in fills)

    def may_stand_in(self, fills: Fills) -> bool:
        """Return whether nothing in the conversation shows that these header values differ from the recorded ones."""
        unowned = {placeholder for placeholder, value in fills if self.owner(placeholder, value) != placeholder}
        return not self._has_key and self._claimed.isdisjoint(unowned) and self.admits(fills)

    def claim(self, placeholders: Iterable[str]) -> None:
        """Note that a request's headers have matched these placeholders, so that no other value can stand in."""
        self._claimed.update(placeholders)

    def carry_on(self, text: str) -> str:
        """Return recorded text with the paths, ports and ids of this run. Only a task's playback knows of any."""
        return text

    def echo(self, value: Json, literal: Collection[str], schema: Json = None, path: pointer.Path = ()) -> Json:
        """Return recorded content with the agent's own values back in it.

        `literal` lists the placeholders that the recorded agent saw as such, which stay. With a `schema`, a bound
        number becomes a string where the schema requires one.
        """
        if not self._edits_replies():
            return value
        if isinstance(value, list):
            return [self.echo(item, literal, schema, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {
                str(self.echo(key, literal)): self.echo(item, literal, schema, (*path, key))
                for key, item in value.items()
            }
        if not (isinstance(value, str) and OPENING in value):
            return value
        if self._fake:
            self._invent_values(value, pointer.last_key(path), literal)
        if value in self and value not in literal:
            bound = self._values[value]
            wanted = schemas.type_at(schema, pointer.join(path)) if schema else None
            if wanted == "string":
                return str(bound)
            if wanted in ("integer", "number") and value in self.stand_ins and str(bound).lstrip("+").isdecimal():
                return int(bound)
            return bound
        if embedded_json(value) is not None:
            return _JSON_STRING.sub(lambda found: self._echo_json_string(found, literal), value)
        return self.substitute(value, keep=literal)

    def _edits_replies(self) -> bool:
        return bool(self._values) or self._fake

    def _invent_values(self, text: str, key: str, literal: Collection[str]) -> None:
        """Bind each free placeholder of a text to a stand-in. The nearest label, or else the key, picks its form."""
        for found in PLACEHOLDER.finditer(text):
            placeholder = found[0]
            if placeholder in self or placeholder in literal:
                continue
            label = _LABEL.search(text, max(0, found.start() - 60), found.start())
            self._invent_value(placeholder, label[1] if label else key)

    def _invent_value(self, placeholder: str, key: str) -> None:
        kind = kind_of(placeholder)
        # The tape does not say which secrets were JWTs, and a JWT will do for any opaque token.
        if kind == "secret" and _NOT_A_TOKEN.isdisjoint(words(key)):
            kind = "jwt"
        for attempt in itertools.count():
            value = stand_in(kind, placeholder + "+" * attempt, key)
            if self.owner(placeholder, value) is None or attempt == _MAX_ATTEMPTS:
                break
        self.stand_ins[placeholder] = value
        self._bind(placeholder, float(value) if kind == "location" else value)

    def _echo_json_string(self, found: re.Match[str], literal: Collection[str]) -> str:
        """Echo one string inside JSON that is held as text, so that the rest keeps its layout."""
        string, colon = found[1], found[2]
        if OPENING not in string:
            return found[0]
        echoed = self.echo(jsontext.parse(string), literal)
        if colon:  # a key must stay a string
            return jsontext.dump_text(str(echoed)) + colon
        return jsontext.dump_text(echoed)

    def _bind(self, placeholder: str, value: Json) -> None:
        kind = kind_of(placeholder)
        if placeholder not in self and kind not in KINDS:
            self.redactor.learn(str(value), kind)  # this machine's configuration may not know the kind
        super()._bind(placeholder, value)
        identity = self._identity(placeholder, value)
        self._owners[identity] = placeholder
        if identity == placeholder and kind in KINDS:
            self._has_key = True

    def _identity(self, placeholder: str, value: Json) -> str:
        """Return the value's placeholder under this machine's key, which is the recorded one if the key is the same."""
        text = str(value)
        if PLACEHOLDER.fullmatch(text):
            return text
        return self.redactor.scanner.placeholder(kind_of(placeholder), text)

    def _owner_of(self, identity: str) -> str | None:
        return identity if identity in self._recorded else self._owners.get(identity)
