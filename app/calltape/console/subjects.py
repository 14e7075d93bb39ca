"""The values that people have searched for. They stay in this process's memory, and a URL has only a random name."""

import secrets
import time

LIFETIME = 1800  # seconds
_MAX_KEPT = 50


class Subjects:
    """Keeps the latest values for a while, so that a page of results can be reloaded and returned to."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[str, float]] = {}

    def add(self, value: str) -> str:
        """Keep a value, and return its name."""
        name = secrets.token_hex(8)
        self._kept[name] = value, time.monotonic() + LIFETIME
        self._forget_old()
        return name

    def get(self, name: str) -> str | None:
        """Return the value of this name, or None if it has been forgotten."""
        self._forget_old()
        return self._kept[name][0] if name in self._kept else None

    def _forget_old(self) -> None:
        latest = list(self._kept.items())[-_MAX_KEPT:]
        self._kept = {name: kept for name, kept in latest if kept[1] > time.monotonic()}
