"""Finds credentials by where they stand: in a header, a URL, a command line or a service's configuration."""

import base64
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from calltape_proxy.config.schema import Config
from calltape_proxy.privacy.names import field_kind, names_credential
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.values.lazy_regex import lazy_compile

# Given a credential, the text to put in its place.
Conceal = Callable[[str], str]

# A token that stands where nothing marks it as one.
UNMARKED = lazy_compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)[A-Za-z0-9]{20,}")
_SCHEME = lazy_compile(r"([A-Za-z][A-Za-z0-9-]{2,19} +)(\S.*)", re.DOTALL)
_COOKIE = lazy_compile(r"(^|;)([^=;]*=)?([^;]*)")
_USER = lazy_compile(r"(?<=://)([^/?#\s]*)@")
_PARAMETER = lazy_compile(r"(?<=[?&#;])([^=&#;?\s]{1,64})=([^&#\s]+)")
_PATH_PARAMETER = lazy_compile(r"(?<=;)([^=&#;?/\s]{1,64})=([^&#;?/\s]+)")
_CONCEALED_IN_PATH = lazy_compile(rf"{PLACEHOLDER.pattern}[;/]")
_SESSION_ID = lazy_compile(r"(?i).*sess(?:ion)?[_-]?id")
# In a query, a plain `session_id` is as often a record's id, which replay needs. These are a login's.
_SESSION_COOKIES = ("jsessionid", "phpsessid")
_HEADER = lazy_compile(r"([A-Za-z][\w-]*)(: *)(?!//)(.+)", re.DOTALL)
_ASSIGNMENT = lazy_compile(r"(-{0,2}[A-Za-z_][\w.-]*)=(.+)", re.DOTALL)
# An option such as --no-auth takes no value.
_OPTION = lazy_compile(r"--?(?!(?:no|disable|enable|skip|require|use|with|without|allow)-)[A-Za-z][\w-]*")
_INLINE_OPTION = lazy_compile(rf"(?<!\S)({_OPTION.pattern})( +['\"]?)([^\s'\"-][^\s'\"]*)")


def in_header(name: str, value: str, conceal: Conceal) -> str:
    """Return a header's value with `conceal` applied to each credential in it. A scheme such as `Bearer` stays."""
    lowered = name.lower()
    if not value.strip():
        return value
    if lowered in ("cookie", "set-cookie"):
        return _in_cookies(value, conceal, first_only=lowered == "set-cookie")
    if not names_credential(name) or lowered.startswith("access-control-"):
        if "://" in value or lowered == "location":
            return in_url(value, conceal)
        return value
    found = _SCHEME.fullmatch(value.strip())
    if not found or not (lowered.endswith("authorization") or found[1].lower() == "bearer "):
        return conceal(value.strip())
    scheme, credential = found.groups()
    if scheme.lower().strip() == "basic":
        _learn_basic_password(credential, conceal)
    return scheme + conceal(credential)


def _in_cookies(header: str, conceal: Conceal, *, first_only: bool) -> str:
    def conceal_cookie(found: re.Match[str]) -> str:
        separator, name, value = found.groups("")
        if not value:
            return found[0]
        return separator + name + conceal(value.strip('" '))

    return _COOKIE.sub(conceal_cookie, header, count=1 if first_only else 0)


def _learn_basic_password(encoded: str, conceal: Conceal) -> None:
    try:
        user, _, password = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return
    conceal(password or user)


def in_url(url: str, conceal: Conceal) -> str:
    """Return a URL with `conceal` applied to its user part and to each parameter that holds a credential."""

    def conceal_user(found: re.Match[str]) -> str:
        if not found[1] or "[private:" in found[1]:
            return found[0]
        user, _, password = found[1].partition(":")
        if not password and _is_account_name(user, url[: found.start()]):
            return found[0]
        # With a password, the user's name is no secret elsewhere: it is replaced here, and not learned.
        if password and len(user) >= 16:  # some services take a token as the user
            conceal(unquote(user))
        return conceal(unquote(password or user)) + "@"

    def conceal_parameter(found: re.Match[str]) -> str:
        name, value = found.groups()
        if _is_secret_parameter(unquote(name), value) and not _CONCEALED_IN_PATH.match(value):
            return f"{name}={conceal(unquote(value))}"
        return found[0]

    def conceal_session(found: re.Match[str]) -> str:
        name, value = found.groups()
        return f"{name}={conceal(unquote(value))}" if _SESSION_ID.fullmatch(name) else found[0]

    path, mark, query = _USER.sub(conceal_user, url).partition("?")
    path = _PARAMETER.sub(conceal_parameter, _PATH_PARAMETER.sub(conceal_session, path))
    return path + _PARAMETER.sub(conceal_parameter, mark + query)


def _is_account_name(user: str, scheme: str) -> bool:
    """Return whether a URL's user with no password is only a name, as in `postgresql://postgres@host`, or a token."""
    if scheme.lower().endswith(("http://", "https://", "ws://", "wss://")):
        return user.isalpha() and user.islower() and len(user) < 16
    return not UNMARKED.search(user)


def _is_secret_parameter(name: str, value: str) -> bool:
    if field_kind(name) == "secret" or name.lower() in _SESSION_COOKIES:
        return True
    # Under `key`, `sig` or `code`, a plain word is more likely data.
    if name == "code":
        return len(value) >= 16
    looks_random = len(value) >= 16 or (len(value) >= 6 and not value.isalpha())
    return looks_random and names_credential(name)


def in_command(argv: Sequence[str], conceal: Conceal) -> list[str]:
    """Return a command line with `conceal` applied to the credentials in its options, assignments, headers and URLs."""
    words: list[str] = []
    for before, word in pairwise(["", *argv]):
        if _OPTION.fullmatch(before) and names_credential(before) and not word.startswith("--"):
            words.append(in_header("authorization", word, conceal))
        elif before in ("-u", "--user") and ":" in word and not re.fullmatch(r"\d+:\d+", word):
            user, _, password = word.partition(":")
            words.append(f"{user}:{conceal(password)}")
        else:
            words.append(_in_word(word, conceal))
    return words


def _in_word(word: str, conceal: Conceal, depth: int = 0) -> str:
    def conceal_option(found: re.Match[str]) -> str:
        option, gap, value = found.groups()
        return option + gap + conceal(value) if names_credential(option) else found[0]

    assignment = _ASSIGNMENT.fullmatch(word)
    if assignment and depth < 3:
        name, value = assignment.groups()
        return f"{name}={_in_assigned_value(name, value, conceal, depth + 1)}"
    if header := _HEADER.fullmatch(word):
        name, colon, value = header.groups()
        return name + colon + in_header(name, value, conceal)
    word = _INLINE_OPTION.sub(conceal_option, word)
    return in_url(word, conceal) if "://" in word else word


def _in_assigned_value(name: str, value: str, conceal: Conceal, depth: int) -> str:
    if not names_credential(name):
        return _in_word(value, conceal, depth)
    if value.lower().startswith(("bearer", "basic")):
        return in_header("authorization", value, conceal)
    if not name.isupper():
        return conceal(value)
    # After a variable in a shell's command line, the rest is the command.
    credential, space, rest = value.partition(" ")
    return conceal(credential) + space + _in_word(rest, conceal, depth)


def in_config(config: Config) -> list[str]:
    """Return the credentials in a configuration's URLs, commands, headers and variables."""
    found: list[str] = []

    def keep(value: str) -> str:
        found.append(value)
        return value

    in_url(config.tape or "", keep)
    for service in config.services.values():
        in_command(service.command, keep)
        # Hosted MCP servers often put the token in the path. An API's path holds ids, which replay needs.
        found += UNMARKED.findall(urlsplit(service.url or "").path)
        for url in (service.url, service.api, service.page, service.proxy, service.openapi):
            in_url(url or "", keep)
        tables = [service.headers, service.env]
        for account in service.accounts.values():
            tables += [account.headers, account.env]
        for table in tables:
            for name, value in table.items():
                in_header(name, value, keep)
    return found
