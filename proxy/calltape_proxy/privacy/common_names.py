"""Recognises a person's full name by its common parts, where no label or neighbouring field shows it to be one."""

import tomllib
from pathlib import Path

from calltape_proxy.privacy.escapes import unescape
from calltape_proxy.privacy.hits import decode
from calltape_proxy.privacy.terms import VALUES, has_cjk
from calltape_proxy.values.lazy_regex import lazy_compile

_LISTS = tomllib.loads(Path(__file__).with_name("common_names.toml").read_text("utf-8"))
_GIVEN = frozenset(_LISTS["given"].split())
_FAMILY = frozenset(_LISTS["family"].split())
_CJK_FAMILY = tuple(_LISTS["cjk_family"].split())
_WORD = rb"(?:[A-Za-z'.\x80-\xc5-]|\\++u0[01]..){1,24}+"
_PARTICLE = rb"(?: (?:d[aeo]s?|del|la|v[ao]n|de[nr]))*+"
# Each pattern starts with a set of bytes, which is quick to search for, and only then looks behind.
_CAPITALISED = lazy_compile(
    rb"[A-Z\xc3](?<![a-z] .)(?<![A-Z].)%b(?:%b [A-Z\xc3]%b){1,4}+(?! [a-z])" % (_WORD, _PARTICLE, _WORD)
)
_IDEOGRAPHS = lazy_compile(
    rb"[\xe4-\xe9](?<![\xe3-\xe9]...)..(?:(?: |\xe3\x80\x80)?[\xe3-\xe9]..){2,5}+(?![\xe3-\xe9])"
)
_ESCAPED_IDEOGRAPHS = lazy_compile(
    rb"\\u(?<!u[3-9]...\\u)(?<!u[3-9]...\\\\u)[4-9]...(?: ?\\++u[3-9]...){2,5}+(?!\\++u[3-9])"
)
_MAX_WORDS = 5


def marks(data: bytes) -> list[int]:
    """Return the position of each common name that may be a whole value, and is not in the middle of a sentence."""
    patterns = [_CAPITALISED]
    if not data.isascii():
        patterns.append(_IDEOGRAPHS)
    if b"\\u" in data:
        patterns.append(_ESCAPED_IDEOGRAPHS)
    positions = []
    for pattern in patterns:
        if names := set(filter(_is_common_spelling, set(pattern.findall(data)))):
            positions += [found.start() for found in pattern.finditer(data) if found[0] in names]
    return positions


def _is_common_spelling(spelling: bytes) -> bool:
    if spelling.isascii() and b"\\" not in spelling:
        first, *_, last = spelling.decode().split()
        if first not in _GIVEN and last not in _FAMILY and first.isalpha():
            return False
    return is_common(unescape(decode(spelling)))


def is_common(name: str) -> bool:
    """Return whether a full name starts with a common given name, or has a common family name."""
    if has_cjk(name):
        return _is_common_in_cjk(name.replace(" ", "").replace("\u3000", ""))
    if name.isupper() or name.islower():
        name = name.title()
    parts = [word for word in name.split() if word.lower().strip(".,") not in VALUES["titles"]]
    if not 2 <= len(parts) <= _MAX_WORDS:
        return False
    return parts[0].partition("-")[0] in _GIVEN or parts[-1] in _FAMILY or parts[0].removesuffix(",") in _FAMILY


def _is_common_in_cjk(name: str) -> bool:
    """One character and another is more often a word, such as 黃瓜, than a name."""
    family = max((family for family in _CJK_FAMILY if name.startswith(family)), key=len, default="")
    if len(family) == 1:
        return len(name) == 3
    return bool(family) and 1 <= len(name) - len(family) <= 3
