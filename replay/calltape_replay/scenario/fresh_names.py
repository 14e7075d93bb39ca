"""Gives a name that collides a suffix which is new on each run, wherever the steps use that name."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from calltape_oracles.inference import names
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import OPENING
from calltape_proxy.values import pointer
from calltape_replay.scenario import references
from calltape_replay.scenario.snapshots.samples import SUFFIX

CONFLICT = re.compile(r"already|\bexists\b|duplicate|unique|\btaken\b|conflict|in use", re.IGNORECASE)
_NAMING_WORDS = frozenset(
    ("name", "username", "login", "slug", "key", "code", "sku", "title", "email", "path", "file", "filename", "id")
)
_QUOTED = re.compile(r"""(['"`])([^'"`\n]{1,80})\1""")
_CREATED_IN_SQL = re.compile(
    r"\bcreate\s+(?:\w+\s+){0,3}?(?:table|view|index|schema|type|role)\s+([\w.]+)", re.IGNORECASE
)
_TAIL = re.compile(r"@.*|\.[A-Za-z]\w{0,4}$")  # the suffix goes before an email's domain or a file's extension
_MAX_NAME_LENGTH = 80
_last_suffix = 0


def new_suffix() -> str:
    """Return nine digits that rise with the clock, so that names made with them sort in the order of their runs."""
    global _last_suffix
    _last_suffix = max(_last_suffix + 1, int(time.time() * 10) % 900_000_000 + 100_000_000)
    return str(_last_suffix)


@dataclass(frozen=True)
class Name:
    """A value in a step's arguments that a service may insist is unique."""

    value: str | int
    key: str
    is_quoted: bool = False  # it stood in quotes in a query, where the same word may also be a column


def is_naming(key: str) -> bool:
    """Return whether the value under a key may be what a service knows a row by."""
    return names.mentions(key, _NAMING_WORDS)


def attempts(arguments: Json, refusal: str, *, is_conflict: bool) -> list[list[Name]]:
    """Return the sets of names to make fresh in turn, until a create succeeds. `refusal` is the text of its reply."""
    found = list({name.value: name for name in _names_in(arguments, ())}.values())
    words = set(names.words(refusal))

    def evidence(name: Name) -> int:
        is_quoted_back = re.search(rf"(?<!\w){re.escape(str(name.value))}(?!\w)", refusal) is not None
        key_words = set(names.words(name.key))
        is_field_named = bool(key_words) and key_words <= words
        return 4 * is_quoted_back + 2 * is_field_named + is_naming(name.key)

    found.sort(key=evidence, reverse=True)
    likely = [name for name in found if evidence(name)] or found
    sets = [[name] for name in found[:4]]
    if not CONFLICT.search(refusal) and not is_conflict:  # it may be no collision at all, so one trial is enough
        return [likely] if likely else []
    if len(likely) > 1:
        sets.insert(2, likely)
    return sets


def _names_in(value: Json, path: pointer.Path) -> Iterator[Name]:
    kind = references.kind(value)
    if kind == "$join":
        for part in value[kind]:
            if isinstance(part, str):
                yield from _names_in_query(part)
    elif kind:
        return
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _names_in(item, (*path, step))
    elif type(value) is int and names.is_own_id_key(pointer.last_key(path)):
        yield Name(value, pointer.last_key(path))
    elif isinstance(value, str):
        inside = list(_names_in_query(value))
        yield from inside
        if not inside and _can_be_name(value):
            yield Name(value.rstrip("/").rpartition("/")[2] or value, pointer.last_key(path))


def _names_in_query(text: str) -> Iterator[Name]:
    for found in _CREATED_IN_SQL.finditer(text):
        yield Name(found[1].rpartition(".")[2], "name")
    for found in _QUOTED.finditer(text):
        label = re.search(r"(\w+)\W{0,4}$", text[: found.start()])
        if _can_be_name(found[2]):
            yield Name(found[2], label[1] if label else "", is_quoted=True)


def _can_be_name(text: str) -> bool:
    return len(text) <= _MAX_NAME_LENGTH and "\n" not in text and OPENING not in text and bool(re.search(r"\w", text))


def freshened(value: Json, fresh: Sequence[Name]) -> Json:
    """Return what a step sends or expects, with each of these names new on every run."""
    for name in fresh:
        value = _freshened(value, name, "")
    return value


def _freshened(value: Json, name: Name, key: str) -> Json:
    kind = references.kind(value)
    if kind == "$join":
        parts = [_freshened(part, name, "") for part in value[kind]]
        return value | {kind: [each for part in parts for each in _joined_parts(part)]}
    if kind == "$from":
        return value | _freshened_options(value, name)
    if kind and kind != "$either":
        return value
    if isinstance(value, dict):
        return {field: _freshened(item, name, key if kind else field) for field, item in value.items()}
    if isinstance(value, list):
        return [_freshened(item, name, key) for item in value]
    if isinstance(name.value, int):
        is_same = str(value) == str(name.value) and names.may_be_id_key(key)
        return {"$fresh": name.key, "like": name.value} if is_same else value
    return _freshened_text(value, name) if isinstance(value, str) else value


def _freshened_options(reference: dict[str, Json], name: Name) -> dict[str, Json]:
    """A link may find its row, or its place in a text, by the name."""
    options = {}
    if "where" in reference:
        options["where"] = _freshened(reference["where"], name, "")
    if "pattern" in reference and isinstance(name.value, str):
        stem = re.escape(_split(name.value)[0]).replace("\\ ", " ").replace("\\-", "-")
        options["pattern"] = re.sub(rf"(?<![\w\\]){re.escape(stem)}(?!\w)", r"\g<0>\\d*", reference["pattern"])
    return options


def _freshened_text(text: str, name: Name) -> Json:
    stem, tail = _split(str(name.value))
    pattern = rf"(?<![\w-]){re.escape(stem)}(?={re.escape(tail)}(?![\w-]))"
    if name.is_quoted and text != name.value and " " in text:
        pattern = rf"""(?<=['"`%]){re.escape(stem)}(?={re.escape(tail)}['"`%])"""
    parts: list[Json] = []
    end = 0
    for found in re.finditer(pattern, text):
        is_in_placeholder = text.rfind(OPENING, 0, found.start() + 1) > text.rfind("]", 0, found.start())
        if not is_in_placeholder:
            parts += [text[end : found.end()], {"$fresh": SUFFIX}]
            end = found.end()
    if not parts:
        return text
    return {"$join": [part for part in (*parts, text[end:]) if part != ""]}


def _joined_parts(part: Json) -> list[Json]:
    if isinstance(part, dict) and list(part) == ["$join"]:
        return list(part["$join"])
    return [part]


def _split(name: str) -> tuple[str, str]:
    tail = _TAIL.search(name, 1)
    return (name[: tail.start()], tail[0]) if tail else (name, "")
