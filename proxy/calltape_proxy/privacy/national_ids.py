"""Detects national identity numbers by their shape and check digits."""

import importlib
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path

from calltape_proxy.privacy.numbers import ALONE, candidates
from calltape_proxy.values.byte_regex import EDGE, LazyPattern, Span

_SHAPES = list(tomllib.loads(Path(__file__).with_name("id_shapes.toml").read_text("utf-8")).values())
_ANY_SHAPE = rb"(?:%b)\b" % "|".join(shape["pattern"] for shape in _SHAPES).encode()
HINT = ALONE + _ANY_SHAPE
_CANDIDATE = LazyPattern(EDGE + _ANY_SHAPE)
_TAIWAN_LETTERS = "ABCDEFGHJKLMNPQRSTUVXYWZIO"


def _is_taiwanese(number: str) -> bool:
    digits = f"{_TAIWAN_LETTERS.index(number[0]) + 10}{number[1:]}"
    return sum(int(digit) * int(weight) for digit, weight in zip(digits, "19876543211", strict=True)) % 10 == 0


def _is_chinese(number: str) -> bool:
    """python-stdnum would also refuse the districts that have been renumbered since a card was issued."""
    from stdnum.iso7064 import mod_11_2

    return bool(mod_11_2.is_valid(number.upper())) and "01" <= number[10:12] <= "12" and "01" <= number[12:14] <= "31"


def _is_german_pension_number(number: str) -> bool:
    number = number.replace(" ", "")
    digits = f"{number[:8]}{ord(number[8]) - ord('A') + 1:02}{number[9:11]}"
    products = (int(digit) * int(weight) for digit, weight in zip(digits, "212571212121", strict=True))
    return sum(sum(divmod(product, 10)) for product in products) % 10 == int(number[11])


_OWN_CHECKS = {"taiwan": _is_taiwanese, "china": _is_chinese, "german_pension": _is_german_pension_number}


def _check(name: str) -> Callable[[str], bool]:
    return _OWN_CHECKS.get(name) or importlib.import_module(f"stdnum.{name}").is_valid


def national_ids(data: bytes) -> Iterator[Span]:
    """Yield the span of each identity number that passes its country's check."""
    for start, end in candidates(_CANDIDATE, data):
        number = data[start:end].decode()
        if data[start - 1 : start] in (b"+", b"-") and number[0].isalpha():  # in base64, or in a longer code
            continue
        for shape in _SHAPES:
            if re.fullmatch(shape["pattern"], number) and ("check" not in shape or _check(shape["check"])(number)):
                yield start, end
                break
