"""What a key, or the name of a tool, suggests about values. Every function accepts any naming style."""

import re
from collections.abc import Collection
from enum import IntEnum
from functools import lru_cache

from calltape_oracles.inference import vocabulary
from calltape_proxy.values.words import words as split_words

_ACRONYM_PLURAL = re.compile(r"(?<=[A-Z]{2})s(?![a-z])")
_LOGIN = re.compile(r"\b(log ?in|log ?on|sign ?in|o?auth|authenticate|tokens?|sessions?|connect)\b")
_SIGN_UP = re.compile(r"\b(sign ?up|register|registrations?|enroll?)\b")


class IdLikelihood(IntEnum):
    """How strongly a key says that its value is an id. A weaker key needs more evidence from the value or its use."""

    NONE = 0
    POSSIBLE = 1  # `code`, `key`: as often a constant, such as an error code
    LIKELY = 2  # `loan_no`, `ticket`: an id if a write returned it
    CERTAIN = 3  # `id`, `booking_ref`: even a small number is an id


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """Return the words of a name in lower case: `orderIDs` and `order-ids` both give `("order", "ids")`."""
    return split_words(_ACRONYM_PLURAL.sub("S", name), attach_digits=True)


@lru_cache(maxsize=4096)
def id_likelihood(key: str) -> IdLikelihood:
    """Answer "is this key an id?", in the sense of a value that a service makes up and that differs between runs.

    Redaction asks another question, whether digits could be a card or a phone number, and so has its own test.
    """
    parts = words(key)
    if not parts:
        return IdLikelihood.NONE
    singular = (*parts[:-1], parts[-1].removesuffix("s"))
    if _ends_with(singular, vocabulary.CERTAIN_IDS):
        return IdLikelihood.CERTAIN
    if parts[-1] in vocabulary.LIKELY_IDS:
        return IdLikelihood.LIKELY
    if parts[-1] in vocabulary.POSSIBLE_IDS:
        return IdLikelihood.POSSIBLE
    return IdLikelihood.NONE


def may_be_id_key(key: str) -> bool:
    """Return whether a key gives any sign of an id."""
    return id_likelihood(key) is not IdLikelihood.NONE


def is_own_id_key(key: str) -> bool:
    """Return whether a key holds a row's own id, as `id` does. `room_id` may refer to a row that is always there."""
    parts = words(key)
    is_foreign = len(parts) > 1 and parts[-1] in ("id", "ids")
    return id_likelihood(key) is IdLikelihood.CERTAIN and not is_foreign


def is_random_key(key: str) -> bool:
    """Return whether a key names a value that is drawn at random, such as `salt`."""
    return _ends_with(words(key), vocabulary.RANDOM)


def is_single_use_key(key: str) -> bool:
    """Return whether the caller must invent a new value for each request, as for `Idempotency-Key`."""
    joined = "_".join(words(key))
    return any(phrase in joined for phrase in vocabulary.SINGLE_USE)


def is_time_key(key: str) -> bool:
    """Return whether a key names a time or a duration."""
    return _ends_with(words(key), vocabulary.TIMES)


def is_amount_key(key: str) -> bool:
    """Return whether a key names money or an ordered quantity, which a check must keep exact."""
    return mentions(key, vocabulary.AMOUNTS)


def is_quantity_key(key: str) -> bool:
    """Return whether a number under this key measures something, and so is not an id. Any plural does."""
    return mentions(key, vocabulary.QUANTITIES) or key.endswith("s")


def may_name_role(key: str) -> bool:
    """Return whether a key is formed as `payer`, `assignee` and `paid_for` are, which take the id of someone."""
    last = "".join(words(key)[-1:])
    is_role = last in ("by", "for", "to", "from", "with") or last.endswith(("er", "or", "ee", "ers", "ors", "ees"))
    return is_role and not mentions(key, vocabulary.QUANTITIES - {"paid", "charged"})


def is_counter_key(key: str) -> bool:
    """Return whether a number under this key is likely to depend on what earlier runs did."""
    return mentions(key, vocabulary.COUNTERS)


def is_running_key(key: str) -> bool:
    """Return whether a number in a new row depends on the rows before it, as `balance_after` does.

    This is narrower than `is_counter_key`, since a `count` in a new row is the row's own.
    """
    parts = words(key)
    if parts in (("n",), ("nr",), ("num",)) or "".join(parts).startswith("balance"):
        return True
    if parts[-1:] in (("before",), ("after",)):
        parts = parts[:-1]
    return _ends_with(parts, vocabulary.RUNNING)


def is_enum(key: str, text: str) -> bool:
    """Return whether a string is one of a few that its key can have, such as a status."""
    parts = words(key)
    if _ends_with(parts, vocabulary.ENUMS_OR_IDS):
        return not any(char.isdigit() for char in text)
    return _ends_with(parts, vocabulary.ENUMS)


def mentions(name: str, word_list: frozenset[str]) -> bool:
    """Return whether any word of a name is in the list."""
    return not word_list.isdisjoint(words(name))


@lru_cache(maxsize=4096)
def nouns(name: str) -> frozenset[str]:
    """Return the things that a name speaks of: `create_orders` and `orderId` both give `order`."""
    found = {_singular(word) for word in words(name) if not word.isdecimal() and word not in vocabulary.FILLERS}
    return frozenset(found - vocabulary.ID_SUFFIXES - vocabulary.FILLERS)


def call_nouns(name: str) -> frozenset[str]:
    """Return the things that a call is about. For an API, the last named segment of the path decides."""
    _, is_route, path = name.partition(" /")
    for segment in reversed((path if is_route else name).split("/")):
        if "{" not in segment and nouns(segment):
            return nouns(segment)
    return frozenset()


def is_read_name(tool: str) -> bool:
    """Return whether a tool's name says that it only reads."""
    may_write = vocabulary.CREATE_VERBS | vocabulary.CHANGE_VERBS | {"or", "and"}
    return mentions(tool, vocabulary.READ_VERBS) and not mentions(tool, may_write)


def is_create_name(call: str) -> bool:
    """Return whether a tool's name, or an API call's method, says that it creates something."""
    return mentions(call.partition("/")[0], vocabulary.CREATE_VERBS)


def is_login_name(call: str) -> bool:
    """Return whether a call's name says that it opens a session."""
    return _LOGIN.search(_last_words(call)) is not None


def is_sign_up_name(call: str) -> bool:
    """Return whether a call's name says that it opens an account."""
    return _SIGN_UP.search(_last_words(call)) is not None


def _last_words(call: str) -> str:
    """Return the words of a tool's name, or of the last segment of a path: `/auth/users` is about users."""
    return " ".join(words(call.rstrip("/").rpartition("/")[2]))


def _ends_with(parts: tuple[str, ...], endings: Collection[str]) -> bool:
    return "".join(parts[-1:]) in endings or "_".join(parts[-2:]) in endings


def _singular(word: str) -> str:
    if word.endswith("ies"):
        return word.removesuffix("ies") + "y"
    if word.endswith("ss"):
        return word
    return word.removesuffix("s")
