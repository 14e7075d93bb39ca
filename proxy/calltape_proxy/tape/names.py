"""Remembers a session's redacted names and target, which every batch writes again."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from calltape_proxy.privacy.redactor import WITHHELD, Redactor

T = TypeVar("T", bound=Hashable)
R = TypeVar("R")
_MAX_REMEMBERED = 256
_MAX_LENGTH = 8192  # an agent may send a name of any size


class RedactedNames:
    """What it holds is good until the redactor learns or forgets a value."""

    def __init__(self) -> None:
        self._generation: int | None = None
        self._redacted: dict[tuple[object, object], Any] = {}

    def get(self, redactor: Redactor, redact: Callable[[Redactor, T], R], name: T) -> R:
        """Return `redact(redactor, name)`."""
        try:
            generation = redactor.scanner.known.sweep()
        except Exception:  # no scanner can be built, so the name is withheld
            return redact(redactor, name)
        if generation != self._generation or len(self._redacted) >= _MAX_REMEMBERED:
            self._generation = generation
            self._redacted.clear()
        redacted: R | None = self._redacted.get((redact, name))
        if redacted is None:
            redacted = redact(redactor, name)
            if WITHHELD not in str(redacted) and len(str(name)) <= _MAX_LENGTH:
                self._redacted[redact, name] = redacted
        return redacted
