"""Detects API keys and tokens: by a provider's shape, or by their randomness under a name such as `MAILGUN_KEY`."""

import math
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise
from pathlib import Path

from calltape_proxy.privacy.names import field_kind, names_id, names_key
from calltape_proxy.values.byte_regex import EDGE, LazyPattern, PatternSet, Span, after_edge, alternatives
from calltape_proxy.values.lazy_regex import lazy_compile

_TABLES = tomllib.loads(Path(__file__).with_name("key_shapes.toml").read_text("utf-8"))
SHAPES: dict[str, str] = _TABLES["shapes"]
_HINTS: dict[str, str] = _TABLES["hints"]
_STARTS = {name: re.sub(r"\{\d+,?\d*\}.*", "", shape).encode() for name, shape in SHAPES.items() if name not in _HINTS}
SHAPES_HINT = b"%b(?:%b)|%b" % (
    EDGE,
    alternatives([start[:1], start[1:]] if start[:2].isalnum() else [start] for start in _STARTS.values()),
    "|".join(_HINTS.values()).encode(),
)
# All the shapes together take megabytes once compiled, so a text that hints at only a few is searched for each of them.
_MAX_SEPARATE_SEARCHES = 4

PROSE = lazy_compile(rb"[A-Za-z][a-z]*(?:[/-][a-z]+)*\.?")
_FIELD_BEFORE = lazy_compile(rb"([A-Za-z_]{1,40})\\*\": ?\\*\"\Z")
_BASE64_BEFORE = lazy_compile(rb"[A-Za-z0-9+/]{24}[+/]\Z")

_SEPARATOR = rb"""(?:[\\"'`*]* *(?:[:=]|=>|\xef\xbc\x9a) *| +(?:is |was )?)[\\"'`*]*"""
_KEY_WORD = rb"(?i:key|pat|token|secret|credential)"
KEYED_HINT = _KEY_WORD + _SEPARATOR + rb"[\w+/-]{12}"
_KEYED = LazyPattern(_KEY_WORD + _SEPARATOR + rb"[\w+/.~-]{16,}=*")
_KEYED_PARTS = lazy_compile(rb"%b(%b)(.+)" % (_KEY_WORD, _SEPARATOR))
_NAME_BEFORE = lazy_compile(rb"(?:(?<!\\)[A-Za-z0-9]+[ _.-]?){0,3}\Z")
_UUID = lazy_compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_FILE_OR_HOST = lazy_compile(r"\.[a-z]{2,5}$|^[./]|/[a-z]{3,}/")
_MIN_ENTROPY = 3.0


@cache
def _hint_of_each_shape() -> PatternSet:
    return PatternSet([EDGE + _STARTS[name] if name in _STARTS else _HINTS[name].encode() for name in SHAPES])


@cache
def _any_of(*shapes: str) -> LazyPattern:
    return LazyPattern(b"%b(?:%b)" % (EDGE, "|".join(shapes).encode()))


def _matches(data: bytes) -> Iterator[Span]:
    shapes = list(SHAPES.values())
    hinted = [shapes[index] for index in _hint_of_each_shape().present(data) if index < len(shapes)]
    if len(hinted) > _MAX_SEPARATE_SEARCHES:
        return _any_of(*shapes).spans(data)
    return chain.from_iterable(_any_of(shape).spans(data) for shape in hinted)


def shaped(data: bytes) -> Iterator[Span]:
    """Yield the span of each key that has a provider's shape."""
    for start, end in _matches(data):
        start = after_edge(data, start)
        if _is_signed_cursor(data, start) or PROSE.fullmatch(data, start, end):
            continue
        # Among the bytes of an image, a short prefix follows `+` or `/` by chance.
        by_chance = data[start:end].translate(None, b"+/=").isalnum() and _BASE64_BEFORE.search(
            data[max(0, start - 25) : start]
        )
        if not by_chance:
            yield start, end


def _is_signed_cursor(data: bytes, start: int) -> bool:
    """A signed cursor has the shape of a JWT, so only the name of its field tells them apart."""
    if not data.startswith(b"eyJ", start):
        return False
    field = _FIELD_BEFORE.search(data, max(0, start - 48), start)
    return field is not None and names_id(field[1].decode())


def keyed(data: bytes) -> Iterator[Span]:
    """Yield the span of each random string that follows the name of a key, in a field or in a sentence."""
    for start, end in _KEYED.spans(data):
        parts = _KEYED_PARTS.match(data, start, end)
        before = _NAME_BEFORE.search(data[max(0, start - 32) : start])
        if not parts or not before:
            continue
        name = (before[0] + data[start : parts.start(1)]).decode()
        value = parts[2].rstrip(b".").decode()
        is_sentence = not parts[1].strip(b" iswa\\\"'`*")
        if _is_key(name, value, is_sentence=is_sentence):
            yield parts.start(2), parts.start(2) + len(value)


def _is_key(name: str, value: str, *, is_sentence: bool) -> bool:
    if field_kind(name) == "secret":
        return is_sentence and is_random(value)  # in a field, any value under such a name is a secret
    if not names_key(name) or not is_random(value):
        return False
    # Under a lower-case `key` of any other kind, a UUID or a hash is more often an id, which replay needs.
    is_variable = name.rpartition(" ")[2].isupper() and "_" in name
    return is_variable or not (_UUID.fullmatch(value) or (value.lower() == value and name.lower() == "key"))


def is_random(value: str) -> bool:
    """Return whether a string is too varied, and changes between letters and digits too often, to be made of words."""
    if len(value) < 16 or _FILE_OR_HOST.search(value):
        return False
    entropy = -sum(count / len(value) * math.log2(count / len(value)) for count in Counter(value).values())
    classes = [(character.isdigit(), character.isupper()) for character in value if character.isalnum()]
    changes = sum(left != right for left, right in pairwise(classes))
    has_digit = any(is_digit for is_digit, _ in classes)
    if value.isalnum() and not any(is_upper for _, is_upper in classes) and changes >= 4:  # one case changes less often
        return entropy >= _MIN_ENTROPY
    return entropy >= _MIN_ENTROPY and changes >= len(classes) * (0.25 if has_digit else 0.45)
