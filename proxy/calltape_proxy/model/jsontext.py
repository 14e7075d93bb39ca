"""JSON in and out, with every number kept as it was written."""

import json
import math
import re
from decimal import MAX_PREC, MIN_EMIN, Context, Decimal
from json.encoder import encode_basestring_ascii
from typing import Any, Self, TypeAlias

import msgspec

Json: TypeAlias = Any

MAX_DEPTH = 200
MAX_VALUES = 4_000_000  # an array or object counts as three, as it takes about that much more memory
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_EVERY_DIGIT = Context(prec=MAX_PREC, Emin=MIN_EMIN)
_MINUS_ZERO = re.compile(rb"-0(?:[,\]}\s]|\Z)")
_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?[ \t\r\n]*+(?:[\[{"]|-?[0-9]|true|false|null|NaN|-?Infinity)')
_QUICK_REFUSAL_FROM = 64 << 10  # bytes; decoding a large file only to find that it is not JSON takes long
_SURROGATE = re.compile("[\ud800-\udfff]")


class Number(float):
    """A number whose spelling a plain int or float would lose, such as `1.10`, `1e400` or `-0`."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


class RepeatedKey(ValueError):
    """An object names one key twice, so two readers may disagree on its meaning."""


class TooComplex(ValueError):
    """The text completes the sentence "The message ..."."""


def _parse_float(text: str) -> float:
    value = float(text)
    return value if repr(value) == text and "e" not in text else Number(text)


def _parse_int(text: str) -> int | Number:
    return Number(text) if text == "-0" or len(text) > 4000 else int(text)


def _dict_with_unique_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    value = dict(pairs)
    if len(value) != len(pairs):
        raise RepeatedKey("an object repeats a key")
    return value


def _encode_number(value: object) -> msgspec.Raw:
    if isinstance(value, Number):
        return msgspec.Raw(value.text)
    raise TypeError(f"{type(value).__name__} is not JSON")


_decode_fast = msgspec.json.Decoder(float_hook=_parse_float).decode
_decode_lenient = json.JSONDecoder(
    parse_float=_parse_float, parse_int=_parse_int, parse_constant=Number, strict=False
).decode
_decode_strict = json.JSONDecoder(
    parse_float=_parse_float, parse_int=_parse_int, parse_constant=Number, object_pairs_hook=_dict_with_unique_keys
).decode
_encode = msgspec.json.Encoder(enc_hook=_encode_number).encode


def parse(raw: bytes | str, *, unique_keys: bool = False) -> Json:
    """Return the value of a JSON text, whose strings may hold lone surrogates and invalid bytes.

    Raises ValueError if it is not JSON, TooComplex if it is too large or too deep, and with `unique_keys` RepeatedKey.
    """
    if len(raw) > _QUICK_REFUSAL_FROM and isinstance(raw, bytes) and not _OPENING.match(raw):
        raise ValueError("it does not start as JSON does")
    if len(raw) > MAX_VALUES // 3 and _has_too_many_values(raw):
        raise TooComplex(f"holds more than {MAX_VALUES:,} values")
    try:
        if not unique_keys:
            try:
                data = raw.encode() if isinstance(raw, str) else raw
                if not _MINUS_ZERO.search(data):
                    return _decode_fast(data)
            except (ValueError, msgspec.DecodeError):
                pass
        text = raw if isinstance(raw, str) else raw.decode("utf-8", "surrogateescape")
        decode = _decode_strict if unique_keys else _decode_lenient
        return decode(text.removeprefix("\ufeff"))
    except RecursionError:
        raise TooComplex("is nested too deeply") from None


def _has_too_many_values(raw: bytes | str) -> bool:
    """Parsed, a text such as `[{},{},...]` takes thirty times its size."""
    data = raw.encode("utf-8", "replace") if isinstance(raw, str) else raw
    if not data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"[", b"{")) and data[:1024].strip():
        return False
    if _count_values(data, 0, len(data)) <= MAX_VALUES:
        return False
    count = start = 0
    for string in _STRING.finditer(data):
        count += _count_values(data, start, string.start())
        start = string.end()
        if count > MAX_VALUES:
            return True
    return count + _count_values(data, start, len(data)) > MAX_VALUES


def _count_values(data: bytes, start: int, end: int) -> int:
    containers = data.count(b"[", start, end) + data.count(b"{", start, end)
    return data.count(b",", start, end) + 2 * containers


def dump(value: Json) -> bytes:
    """Return a value as compact JSON, in valid UTF-8."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _SURROGATE.sub(escape, _dump_with_surrogates(value)).encode()


def dump_text(value: Json, *, indent: int = 0) -> str:
    """Return a value as a JSON string, which is compact unless `indent` is given."""
    if not indent:
        return dump(value).decode()
    try:
        return msgspec.json.format(dump(value), indent=indent).decode()
    except msgspec.DecodeError:  # NaN or a lone surrogate
        return dump(value).decode()


def as_text(value: Json) -> str:
    """Return a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dump_text(value)


def escape(found: re.Match[str]) -> str:
    """Return the character that was matched, as a JSON escape. It is a replacement function for `re.sub`."""
    return f"\\u{ord(found[0]):04x}"


def _dump_with_surrogates(value: Json) -> str:
    if isinstance(value, dict):
        return (
            "{"
            + ",".join(
                f"{_dump_with_surrogates(str(key))}:{_dump_with_surrogates(item)}" for key, item in value.items()
            )
            + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_dump_with_surrogates, value)) + "]"
    return value.text if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def canonical(value: Json) -> str:
    """Return one spelling for equal values, with keys sorted, and `2.0` the same as `2`."""
    if type(value) is str:
        return encode_basestring_ascii(value)
    if type(value) is int:
        return str(value)
    if isinstance(value, dict):
        return "{" + ",".join([f"{canonical(key)}:{canonical(value[key])}" for key in sorted(value)]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(canonical, value)) + "]"
    if isinstance(value, float) and math.isfinite(value):
        exact = Decimal(repr(value))
        return str(int(exact)) if exact == exact.to_integral_value() else str(exact.normalize(_EVERY_DIGIT))
    return repr(value) if isinstance(value, float) else json.dumps(value)


def equal(first: Json, second: Json) -> bool:
    """Return whether two values are equal as JSON. Python's own `==` takes `true` for `1`, and `false` for `0`."""
    if first != second:
        return False
    if not isinstance(first, dict | list):
        return isinstance(first, bool) == isinstance(second, bool)
    return dump(first) == dump(second) or canonical(first) == canonical(second)


def too_deep(value: Json) -> bool:
    """Return whether a value is nested more than MAX_DEPTH deep."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    return True
