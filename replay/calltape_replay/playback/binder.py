"""The table that binds stored placeholders to live values, for playback and for scenarios."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, MutableMapping

from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape.scratch import SpillingDict
from calltape_replay.playback.placeholder_match import Fills


class Binder(ABC):
    """The live value that each placeholder stands for, during one conversation or run.

    `placeholder_match` finds the values that stand where a stored text has placeholders. A subclass decides, in
    `admits`, which of those it accepts.
    """

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self._values: MutableMapping[str, Json] = SpillingDict()

    def __contains__(self, placeholder: str) -> bool:
        return placeholder in self._values

    def value_of(self, placeholder: str) -> Json:
        """Return the value that a placeholder stands for, or None."""
        return self._values.get(placeholder)

    @abstractmethod
    def admits(self, fills: Fills) -> bool:
        """Return whether each value could be what its placeholder stands for, given what is bound so far."""

    def bind(self, fills: Fills) -> None:
        """Make each placeholder stand for its value. A placeholder that was found as itself binds nothing."""
        for placeholder, value in fills:
            if value != placeholder:
                self._bind(placeholder, value)

    def try_bind(self, fills: Fills | None) -> bool:
        """Bind the values if there was a match and all are admitted, and return whether they were."""
        if fills is None or not self.admits(fills):
            return False
        self.bind(fills)
        return True

    def substitute(self, text: str, keep: Collection[str] = ()) -> str:
        """Return the text with each bound placeholder replaced by its value, apart from those in `keep`."""

        def value_of(found: re.Match[str]) -> str:
            if found[0] in keep:
                return found[0]
            return str(self._values.get(found[0], found[0]))

        return PLACEHOLDER.sub(value_of, text)

    def _bind(self, placeholder: str, value: Json) -> None:
        self._values[placeholder] = value
