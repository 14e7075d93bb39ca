"""Names that providers accept, for tools whose own names they would reject."""

import hashlib
import re
from collections.abc import Iterable

_LONGEST = 64
_REJECTED = re.compile(r"[^A-Za-z0-9_-]")


class Aliases:
    """A name keeps its alias for the whole conversation, and no two names share one."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def learn(self, names: Iterable[str]) -> None:
        """Names that need no alias come first, so that `a.b` never takes the name of `a_b`."""
        for name in sorted(names, key=lambda name: len(name) > _LONGEST or _REJECTED.search(name) is not None):
            self.alias(name)

    def alias(self, name: str) -> str:
        if name not in self._aliases:
            alias = plain = _REJECTED.sub("_", name)
            while not 0 < len(alias) <= _LONGEST or alias in self._names:
                mark = hashlib.sha256(ascii((name, alias)).encode()).hexdigest()[:8]
                alias = f"{plain[: _LONGEST - 9]}_{mark}"
            self._aliases[name], self._names[alias] = alias, name
        return self._aliases[name]

    def name(self, alias: str) -> str:
        return self._names.get(alias, alias)
