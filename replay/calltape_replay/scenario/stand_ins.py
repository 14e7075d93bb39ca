"""What a scenario's stored placeholders stand for during one run: a value of their kind, the same one each time."""

import copy
import re
import secrets
from collections.abc import Mapping
from typing import Self

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.limits import worth_learning
from calltape_proxy.privacy.placeholder import KINDS, OPENING, PLACEHOLDER, kind_of, named
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.privacy.stand_ins import stand_in
from calltape_proxy.values import match
from calltape_proxy.values.pointer import MISSING
from calltape_replay.playback.binder import Binder
from calltape_replay.playback.placeholder_match import Fills, SearchMode, search

# The other kinds may be detected only by the key that they stand under.
_DETECTED_BY_VALUE = ("email", "card", "iban")
# A service may insist that no two of its users share one of these. A new name or birth date would only add noise.
IDENTIFYING_KINDS = ("email", "phone", "secret", "iban", "ssn", "national_id", "passport", "bank_account")
_SEARCH_MODES: dict[str, SearchMode] = {"$contains": "part", "$pattern": "regex"}


class StandIns(Binder):
    """A scenario's binder. `declared` holds the configuration's private values, by name.

    A placeholder that is sent first gets an invented value. One that a reply shows first stands for what it showed.
    With `fresh`, the invented values that identify someone are new on each run.
    """

    def __init__(self, redactor: Redactor, declared: Mapping[str, str], *, fresh: bool = False) -> None:
        super().__init__(redactor)
        self._declared = {named(name): value for name, value in declared.items()}
        self._invented: dict[str, str] = {}
        self._given: dict[str, str] = {}
        self._salt = secrets.token_hex(8) if fresh else ""

    @property
    def supplied(self) -> Mapping[str, str]:
        """The invented values and the inputs, by placeholder. Those that replies showed first are not among them."""
        return self._invented | self._given

    def give(self, placeholder: str | None, value: str) -> None:
        """Make a placeholder stand for an input's value, and keep that value out of all that is stored or printed."""
        self.redactor.learn(value, kind_of(placeholder) if placeholder else "secret")
        if placeholder:
            self._invented.pop(placeholder, None)
            self._values[placeholder] = self._given[placeholder] = value

    def take_back(self, placeholder: str) -> None:
        """Undo `give`, so that the placeholder gets its invented value again."""
        del self._values[placeholder], self._given[placeholder]

    def is_invented(self, placeholder: str) -> bool:
        """Return whether an invented value has been sent for the placeholder."""
        return placeholder in self._invented

    def filled(self, text: str, key: str = "") -> str:
        """Return the text with a value in place of each placeholder, inventing those that are not bound yet.

        A declared value's placeholder stays, for the proxy to restore where that is permitted. `key` is the name
        of the field that the text is for, which decides between a street and a postal code, for instance.
        """
        if OPENING not in text:
            return text
        for found in PLACEHOLDER.finditer(text):
            placeholder = found[0]
            if placeholder not in self and placeholder not in self._declared:
                self._invented[placeholder] = self._invent(found, key)
                self._bind(placeholder, self._invented[placeholder])
        return self.substitute(text)

    def _invent(self, placeholder: re.Match[str], key: str) -> str:
        kind = _kind_to_invent(placeholder)
        if not self._salt:  # version 1, whose runs have always sent this value
            return stand_in(kind, placeholder[0])
        return stand_in(kind, placeholder[0] + (self._salt if kind in IDENTIFYING_KINDS else ""), key)

    def private(self, name: str) -> str:
        """Return the real value of a private value, or an invented one if it is not declared."""
        return self._declared.get(named(name)) or self.filled(named(name))

    def emptied(self, text: str) -> str:
        """Return the text with each invented or given value replaced by its placeholder: the reverse of `filled`."""
        for placeholder, value in self._invented.items():
            text = text.replace(value, placeholder)
        for placeholder, value in self._given.items():
            if text == value or worth_learning(value):  # a password such as `admin` is also a word
                text = text.replace(value, placeholder)
        return text

    def fit(self, pattern: Json, value: Json, *, bind: bool = False) -> Json:
        """Return the matcher with each string that holds placeholders replaced by the value there, if that fits it.

        With `bind`, the placeholders stand for those values from now on.
        """
        if OPENING.encode() not in jsontext.dump(pattern):
            return pattern
        binder = self if bind else self._scratch_copy()
        return binder._fit(pattern, value)

    def admits(self, fills: Fills) -> bool:
        """Return whether each value is of its placeholder's kind, and agrees with any value that it had before."""
        bound = dict(self._values)
        for placeholder, value in fills:
            if value == placeholder:
                continue
            if not self._agrees(placeholder, value, bound.get(placeholder)):
                return False
            bound.setdefault(placeholder, value)
        return True

    def _agrees(self, placeholder: str, value: str, earlier: str | None) -> bool:
        redact = self.redactor.text
        if placeholder in self._declared:
            return value == self._declared[placeholder] or redact(value) == placeholder
        if earlier is not None:
            return value == earlier or redact(value) == redact(earlier)
        kind = kind_of(placeholder)
        if kind not in _DETECTED_BY_VALUE:
            return True
        detected = PLACEHOLDER.fullmatch(redact(value))
        return detected is not None and (detected[1] == kind or named(detected[1]) in self._declared)

    def _bind(self, placeholder: str, value: Json) -> None:
        if placeholder not in self and placeholder not in self._declared:
            super()._bind(placeholder, value)

    def _scratch_copy(self) -> Self:
        other = copy.copy(self)
        other._values = dict(self._values)
        return other

    def _fit(self, pattern: Json, value: Json) -> Json:
        if isinstance(pattern, str):
            return value if self._bind_text(pattern, value, "whole") else pattern
        if isinstance(pattern, list) and isinstance(value, list) and len(pattern) == len(value):
            return [self._fit(item, other) for item, other in zip(pattern, value, strict=True)]
        if not isinstance(pattern, dict):
            return pattern
        fields = value if isinstance(value, dict) else {}
        fitted: dict[str, Json] = {}
        for key, item in pattern.items():
            if key in match.OPERATORS:
                fitted[key] = self._fit_operand(key, item, value)
            else:
                unused = (name for name in fields if name not in fitted)
                name = next((name for name in unused if self._bind_text(key, name, "whole")), key)
                fitted[name] = self._fit(item, fields.get(name, MISSING))
        return fitted

    def _fit_operand(self, operator: str, operand: Json, value: Json) -> Json:
        if operator == "$in":
            return [self._fit(option, value) for option in operand]
        if operator in ("$eq", "$ne", "$not"):
            return self._fit(operand, value)
        if operator == "$contains" and isinstance(value, list):
            for item in value:
                fitted = self._scratch_copy()._fit(operand, item)
                if match.matches(fitted, item):
                    return fitted
            return operand
        if operator not in _SEARCH_MODES or not isinstance(operand, str):
            return operand
        if self._bind_text(operand, value, _SEARCH_MODES[operator]):
            return ""  # which any string contains, and matches
        if operator == "$pattern":  # left as it is, a placeholder would read as a class of characters
            return PLACEHOLDER.sub(lambda found: "\\" + found[0], operand)
        return operand

    def _bind_text(self, template: str, value: Json, mode: SearchMode) -> bool:
        """Bind a template's placeholders to what the value has in their places, and return whether that worked."""
        if OPENING not in template or value is MISSING or value is None:
            return False
        return self.try_bind(search(template, jsontext.as_text(value), mode, self._known_value))

    def _known_value(self, placeholder: str) -> str | None:
        return self._values.get(placeholder) or self._declared.get(placeholder)


def _kind_to_invent(placeholder: re.Match[str]) -> str:
    """Return a detected value's kind, or the kind that a private value's name suggests, as `work_email` does."""
    name, digest = placeholder[1], placeholder[2]
    if digest:
        return name
    words = re.split("[_.-]", name)
    return next((kind for kind in KINDS if kind in words), name)
