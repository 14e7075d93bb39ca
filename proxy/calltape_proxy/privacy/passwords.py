"""Whether a value under a name such as `password` can be a secret. Source code, translations and lock files have such
names too, and a wrong guess is learned and masked everywhere.
"""

import re

from calltape_proxy.values.lazy_regex import lazy_compile
from calltape_proxy.values.words import words

_VERSION_RANGE = lazy_compile(
    r"(?:npm:|workspace:)?(?:(?:[~^=v]|[<>]=? ?)?\d+(?:\.[\dx*]+){1,2}(?:-[a-z][\w.]*)?[ |,]*)+|[~^]\d+"
)
_PACKAGE = lazy_compile(r"[\w@/:.-]+@[~^]?\d+\.\d+\.\d+[\w.-]*|sha(?:1|256|384|512)-[\w+/=]{28,}")
_PATH_OR_TEMPLATE = lazy_compile(
    r"\.{1,2}/[\w./@-]+|(?:[$#%]?\{\{?[^{}]*\}?\})+|<[\w -]+>|<[%?].*[%?]>|\$\([a-z]+ .*|\$[A-Z]+(?:_[A-Z]+)+"
    r"|\.{3}\W*|%\(\w+\)s|%[sdvq]|[\W_]{1,3}"
)
_WORDS_ONLY = lazy_compile(r"[A-Za-z_ -]+")
_SENTENCE = lazy_compile(r"[^a-z\d]\D* \D*[.?:।]|\D{4,}[。？：]|(?=.* )(?i:.*\b(?:password|token|api key)s?\b)\D*")
_NOT_IN_TEXT = lazy_compile(r"[\d!@#$^&*_+=]|[a-z][A-Z]{2}[a-z]|[A-Z][a-z][A-Z]")
_CAPTION_WORDS = frozenset(
    words("error errors label message msg title placeholder hint help menu action button alert tooltip invalid")
)
_ACCOUNT = lazy_compile(rb"""(?<![A-Z])[A-Z]++_(?:USER|USERNAME|DB|DATABASE)[\\"']* ?[:=][ \\"']*([a-z]++)""")
_NEARBY = 512


def could_be_secret(value: str, name: str) -> bool:
    """Return False for a version, a path, a template, a message, or a value that only repeats its field's name."""
    if _VERSION_RANGE.fullmatch(value) or _PATH_OR_TEMPLATE.fullmatch(value) or _PACKAGE.fullmatch(value):
        return False
    if name == "accesskey" and len(value) == 1:  # a shortcut in HTML
        return False
    value_words, name_words = words(value), words(name)
    if value.lower() in name_words[:-1]:  # as in `POSTGRES_PASSWORD: postgres`
        return False
    if len(name_words) > 2 and "".join(value_words) == "".join(name_words):
        return False
    if len(value) <= 256 and _is_message(value, name):
        return False
    # As in `"jwt": "JWT"` and `ACCESS_TOKEN = "access_token"`. But `password` is a password that people do choose.
    is_plain = _WORDS_ONLY.fullmatch(value) is not None and "passw" not in name.lower()
    return not (
        is_plain and value_words and value_words[-1:] == name_words[-1:] and len(value_words) <= len(name_words)
    )


def _is_message(value: str, name: str) -> bool:
    """Return whether a value is text for a user to read, as under `error.bad_credentials` or `form.login.password`."""
    if _SENTENCE.fullmatch(value):
        return True
    if _NOT_IN_TEXT.search(value) or (value.isascii() and " " not in value and not value[:1].isupper()):
        return False
    return not _CAPTION_WORDS.isdisjoint(words(name)) or (
        name.count(".") >= 2 and not (value.isascii() and value.islower())
    )


def is_generated(value: bytes) -> bool:
    """Return whether a value mixes letters and digits as no expression does, whatever brackets it has."""
    has_each_class = all(re.search(characters, value) for characters in (rb"[a-z]", rb"[A-Z]", rb"[0-9]"))
    return len(value) >= 8 and has_each_class and not re.search(rb"[a-z]{5}|[A-Z]{3}_[A-Z]{3}|[{=]|\(\)$", value)


def is_own_account(data: bytes, position: int, name: str, value: str) -> bool:
    """Return whether a variable such as `MYSQL_PASSWORD` only repeats the word in `MYSQL_USER` or `MYSQL_DATABASE`."""
    prefix = name.partition("_")[0]
    if not (name.isupper() and prefix.isalnum() and value.isalpha() and value.islower()):
        return False
    nearby = data[max(0, position - _NEARBY) : position + _NEARBY]
    return any(
        found[0].startswith(prefix.encode()) and found[1] == value.encode() for found in _ACCOUNT.finditer(nearby)
    )
