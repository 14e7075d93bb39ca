"""Detects API keys and tokens: by a provider's shape, or by their randomness after `MAILGUN_KEY=` or `acme_sk_`."""

import math
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise
from pathlib import Path

from calltape_proxy.privacy.hits import decode
from calltape_proxy.privacy.names import field_kind, names_id, names_key
from calltape_proxy.privacy.passwords import could_be_secret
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
_KEY_WORD = rb"(?i:key|pat|token|secret|credential|password)"
KEYED_HINT = _KEY_WORD + _SEPARATOR + rb"[\w+/-]{12}"
_KEYED = LazyPattern(_KEY_WORD + _SEPARATOR + rb"[\w+/.~-]{16,}=*")
_KEYED_PARTS = lazy_compile(rb"%b(%b)(.+)" % (_KEY_WORD, _SEPARATOR))
_NAME_BEFORE = lazy_compile(rb"(?:(?<!\\)[A-Za-z0-9]+[ _.-]?){0,3}\Z")
# Many providers say in a key's prefix that it is one. Prefixes such as `key_` and `tok_` are those of ids.
_PREFIX = rb"(?:\b|_|\\[nrt])(?:sk|pat|secret|token|apikey)[_-](?:(?:live|test|prod|v[0-9])[_-])?"
PREFIXED_HINT = _PREFIX + rb"[A-Za-z0-9]{16}"
_PREFIXED = LazyPattern(PREFIXED_HINT + rb"[\w-]*")
_PREFIXED_PARTS = lazy_compile(_PREFIX + rb"(.+)")
_PROVIDER_BEFORE = lazy_compile(rb"(?<![\w\\])[A-Za-z0-9]{1,12}\Z")
OPTION_HINT = rb""" (?:--?[\w-]*(?i:password|passwd|token|secret|api-?key) |(?:-u|--user) [\\"']*[\w.@-]+:)"""
_OPTION = LazyPattern(OPTION_HINT + rb"""[\\"']*[^\x00-\x20\\"'`;|]+""")
_OPTION_PARTS = lazy_compile(rb""" (-[\w-]++) [\\"']*+([^-$<{\[(%/~.].{5,})""")
_UNLIKE_WORD = lazy_compile(rb"[0-9]|\w[!#&*@^:]")
_UUID = lazy_compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_FILE_OR_HOST = lazy_compile(r"\.[a-z]{2,5}$|^[./]|/[a-z]{3,}/")
_CAMEL_CASE = lazy_compile(r"[a-z]{2,}+(?:[A-Z][a-z]++)++")
_MIN_ENTROPY = 3.0
_MIN_RANDOM_LENGTH = 16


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
    return data.startswith(b"eyJ", start) and _is_under_id_key(data, start)


def _is_under_id_key(data: bytes, start: int) -> bool:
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
        is_namespace = name.lower() == "key" and data.startswith(b":", end)
        if not is_namespace and _is_key(name, value, is_sentence=is_sentence):
            yield parts.start(2), parts.start(2) + len(value)


def prefixed(data: bytes) -> Iterator[Span]:
    """Yield the span of each random string that has a prefix such as `sk_live_` or `acme_pat_`."""
    for start, end in _PREFIXED.spans(data):
        parts = _PREFIXED_PARTS.match(data, start, end)
        if not parts or not is_random(parts[1].decode()) or _FILE_OR_HOST.search(decode(data[end : end + 4])):
            continue
        start = after_edge(data, start)
        provider = _PROVIDER_BEFORE.search(data, max(0, start - 12), start)
        if provider and data.startswith(b"_", start):
            start = provider.start()
        if not _is_under_id_key(data, start):
            yield start, end


def in_options(data: bytes) -> Iterator[Span]:
    """Yield the span of each value after an option such as `--password`, and of the password in curl's `-u`."""
    for start, end in _OPTION.spans(data):
        parts = _OPTION_PARTS.match(data, start, end)
        if not parts or not _UNLIKE_WORD.search(parts[2]) or not could_be_secret(decode(parts[2]), decode(parts[1])):
            continue
        if parts[1] in (b"-u", b"--user"):
            user, _, password = parts[2].partition(b":")
            if password and not user.isdigit() and not password.startswith((b"/", b"$", b"<", b"[private:")):
                yield parts.end(2) - len(password), parts.end(2)
        elif field_kind(parts[1].decode()) == "secret":
            yield parts.span(2)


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
    if len(value) < _MIN_RANDOM_LENGTH or _FILE_OR_HOST.search(value) or _CAMEL_CASE.fullmatch(value):
        return False
    entropy = -sum(count / len(value) * math.log2(count / len(value)) for count in Counter(value).values())
    classes = [(character.isdigit(), character.isupper()) for character in value if character.isalnum()]
    changes = sum(left != right for left, right in pairwise(classes))
    has_digit = any(is_digit for is_digit, _ in classes)
    is_one_run = max(map(len, re.split(r"[\W_]", value))) >= _MIN_RANDOM_LENGTH
    if is_one_run and not any(is_upper for _, is_upper in classes) and changes >= 4:  # one case changes less often
        return entropy >= _MIN_ENTROPY
    return entropy >= _MIN_ENTROPY and changes >= len(classes) * (0.25 if has_digit else 0.45)
