"""Splits a name into words, whatever its naming style."""

import re
from functools import lru_cache

_ASCII_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"


@lru_cache(maxsize=4096)
def words(name: str, *, attach_digits: bool = False, other_scripts: bool = False) -> tuple[str, ...]:
    """Return the lower-case words of a name: `orderID`, `Order-Id` and `order_id` all give ("order", "id").

    A run of digits is a word of its own; with `attach_digits`, it stays on the word that it follows. Characters outside
    ASCII separate words; with `other_scripts`, each such letter is a word, since some scripts have no spaces.
    """
    pattern = f"(?:{_ASCII_WORD})[0-9]*" if attach_digits else _ASCII_WORD
    pattern += "|[0-9]+"
    if other_scripts:
        pattern += r"|[^\W\x00-\x7f]"
    return tuple(word.lower() for word in re.findall(pattern, name))
