"""The keyed hashes that make an edit to the tape show. The writer makes them, and `verify` makes them again.

Each message's hash covers the one before it. A call's seal covers its row. A session's seal covers its row, and so
its last message and its counts. The roll covers the set of sessions.
"""

from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any

from calltape_proxy.key import Key

Row = Mapping[Any, Any]

_message = itemgetter(
    *("session", "n", "at", "direction", "kind", "method", "call", "answers", "delivery"),
    *("shared", "notes", "head", "service_body", "body"),
)
_call = itemgetter(
    *("session", "seq", "name", "class", "outcome", "started", "duration_ms"),
    *("sent", "request", "reply", "fingerprint", "details"),
)
_session = itemgetter(
    *("id", "label", "service", "origin", "protocol", "target", "client"),
    *("started", "active", "ended", "calls", "messages", "chain"),
)
_grant = itemgetter("id", "service", "tool", "session", "by", "at")
_upkeep = itemgetter("at", "action", "detail")


def _joined(fields: Iterable[object]) -> str:
    # No field holds a NUL: JSON escapes it, and the writer spells it out in plain text.
    return "\0".join(map(str, fields))


def link(key: Key, previous: str, row: Row) -> str:
    return key.digest("message", previous + _joined(_message(row)))


def body(key: Key, text: str) -> str:
    return key.digest("body", text)


def call(key: Key, row: Row) -> str:
    return key.digest("call", _joined(_call(row)))


def session(key: Key, row: Row) -> str:
    return key.digest("session", _joined(_session(row)))


def grant(key: Key, row: Row) -> str:
    return key.digest("grant", _joined(_grant(row)))


def upkeep(key: Key, row: Row) -> str:
    return key.digest("upkeep", _joined(_upkeep(row)))


def roll(key: Key, current: str | None, session_ids: Iterable[str]) -> str:
    """The roll with these sessions added or, if they were in it, taken out. An empty tape's roll is None."""
    total = int(current or key.digest("roll", ""), 16)
    for session_id in session_ids:
        total ^= int(key.digest("roll", session_id), 16)
    return f"{total:032x}"
