"""What stands in for a private or detected value."""

import re

from calltape_proxy.config.redaction import BUILTIN_KINDS, NAME_PATTERN

PLACEHOLDER = re.compile(rf"\[private:({NAME_PATTERN})(?::([0-9a-f]{{16}}))?\]")
PLACEHOLDER_BYTES = re.compile(PLACEHOLDER.pattern.encode())
OPENING = "[private:"
KINDS = BUILTIN_KINDS


def named(name: str) -> str:
    """Return the placeholder of the private value that the configuration declares under this name."""
    return f"[private:{name}]"


def kind_of(placeholder: str) -> str:
    """Return a placeholder's detected kind, or the name of its private value."""
    return placeholder[len(OPENING) : -1].partition(":")[0]
