"""Whether a call that takes any SQL statement was given one that writes, or a query."""

import re

from calltape_proxy.model.jsontext import Json
from calltape_proxy.values import walk

_SELECT = re.compile(r"\s*select\s[^;]*\sfrom\s[^;]*;?\s*", re.IGNORECASE)
_WRITE = re.compile(r"\b(insert|update|delete|create|drop|alter|into|nextval)\b", re.IGNORECASE)


def is_sql_write(arguments: Json) -> bool:
    """Return whether an argument starts as a statement that writes does."""
    return any(_WRITE.match(text) for _, text in walk.strings(arguments))


def is_sql_query(arguments: Json) -> bool:
    """Return whether the arguments are one SELECT, with nothing in it that writes."""
    text = " ".join(text for _, text in walk.strings(arguments))
    return _SELECT.fullmatch(text) is not None and _WRITE.search(text) is None
