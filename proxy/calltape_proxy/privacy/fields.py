"""Finds the values of sensitive fields, in JSON at any depth of quoting and in `name=value` text."""

import re
from collections.abc import Iterator, Sequence

from calltape_proxy.config.redaction import kind_for_field
from calltape_proxy.model import jsontext
from calltape_proxy.privacy import names, passwords
from calltape_proxy.privacy.hits import FIELD, Hit, decode, encode
from calltape_proxy.values.byte_regex import EDGE, LazyPattern, Span, after_edge
from calltape_proxy.values.cells import is_typed_key
from calltape_proxy.values.lazy_regex import lazy_compile
from calltape_proxy.values.words import words

_SPACE = rb"(?:[ \t\r\n]|\\++[nrt])*+"
_NAME_BYTES = bytes(range(0x80, 0x100)) + b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
_AFTER_NAME = lazy_compile(rb"(\\*+\"|')? *+(=>|:=|[:=>]) *+")
# {"name": "API_KEY", "value": ...}, as in lists of variables and headers.
_AS_PAIR = rb'\\*",(?:\s|\\+[nrt])*\\*"[vV]alue\\*":'
_PAIR = lazy_compile(rb'(?<!\\)\\*+",')
_SKIP = lazy_compile(_SPACE)
_OPENING = lazy_compile(rb'\\*+"')
_CLOSES = lazy_compile(_SPACE + rb"(?:[,:\]}]|\Z)")
_AFTER_STRING = lazy_compile(rb"\)+[;,]?(?:\s|\\+[nr])| ?[+.%] |;?(?:[\r\n]|\\+[nr](?:\s|\\+[nrt]))")
_NUMBER = lazy_compile(rb"-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?")
_BETWEEN = lazy_compile(_SPACE + rb"(?:([\[{])|([\]}])|[,:]|true|false|null)")
_COLON = lazy_compile(_SPACE + b":")
_SCHEMA = lazy_compile(
    rb"\{" + _SPACE + rb'\\*+"(?:type\\*+": ?(?:\[|\\*+"(?:string|integer|number|boolean|object|array|null)\\*+")'
    rb'|(?:\$ref|anyOf|oneOf|allOf|enum|title|description|default|format|items|properties|m..Length|pattern)\\*+")'
)
_SINGLE_QUOTED = lazy_compile(rb"'([^'\"\n\0]*+)'")
_BARE = lazy_compile(rb"[^\x00-\x20\"'\\&,;<>]++")
_ELEMENT = lazy_compile(rb"([^<>\"\0]++)</")
_GROUPS = lazy_compile(rb"\+?\(?[0-9]++(?:[ ().-]{1,2}[0-9]++)*+")
_COOKIES = lazy_compile(rb"[^\x00-\x1f\"'\\]++")
_COOKIE_PAIR = lazy_compile(rb"[^\s=()]+=(?!>)")
SCHEME = lazy_compile(rb"(?i:bearer|basic|token|apikey|negotiate) ++")
_ANY_SCHEME = lazy_compile(rb"[A-Za-z][A-Za-z-]{1,19} (?=[\w.~+/-]{16})(?=[\w.~+/-]{0,64}[0-9])")
_CODE = lazy_compile(rb"[$<{*%\[(=/~]|.*[(\[]|[A-Za-z]+(?:\{|\)|=%|::)|-\$|[A-Za-z_]+(?:\.[A-Za-z_]+)+(?:$|/)")
_WHOLE_WORD = lazy_compile(rb"[^\x00-\x20\"'\\,;<>]++")
_NOT_VALUES = frozenset(
    b"null none nil true false undefined required optional string str int text bool boolean number any missing "
    b"invalid expired incorrect include omit same-origin redacted bearer basic bytes amd64 arm64 i386".split()
)
# Under these names a plain word is a mode or a status.
_STATUS_NAME = lazy_compile("(?i)(?:auth|authorization|credentials?|cookies?|bearer|pin)$")
_IDENTIFIER = lazy_compile(r"_*[A-Za-z][a-z]*(?:_*[A-Za-z][a-z]+)*|[A-Z]+(?:_[A-Z]+)+")
_EXPRESSION = lazy_compile(
    r"!+[\w.]{1,2}$|[-+]?\d$|[A-Za-z_$][\w$]*\??\.[A-Za-z_$][A-Za-z_$.?]*$|[`|&?]|[#=]\s*$|[@:][a-z_]+$"
    r"|(?:New|Get|Read|Convert\w*)-[A-Z][A-Za-z]+$"
)
_PROPERTY = lazy_compile(r"[a-z]{4,}\.[A-Za-z_]\w{0,31}")
_UNPACKED = lazy_compile(rb"  \w+, \Z")
_MEMBER = lazy_compile(rb"(?:this|self|[a-z]{1,2})\.")
_CONTENT_KEYS = frozenset(["", "value", "data", "text", "key", "raw", "plain", "number"])
_MAX_UNQUOTED = 8192
_MAX_GENERATED = 65
_DIGIT_COUNTS = {"card": (12, 19), "ssn": (9, 9), "phone": (7, 20)}


class Fields:
    """Finds the fields with built-in sensitive names, and those that `configured` names."""

    def __init__(self, configured: Sequence[str]) -> None:
        self._configured = names.Configured(configured)
        self._names = LazyPattern(_names_pattern(configured))
        self.hint = self._names.source

    def find(self, data: bytes) -> Iterator[Hit]:
        """Yield a hit for each value of a sensitive field."""
        done = 0
        for start, end in self._names.spans(data):
            if start < done:
                continue
            name_start, name_end, separator = _locate_name(data, after_edge(data, start), end)
            if not separator or data.endswith(b"[private:", 0, name_start):
                continue
            if data.startswith((b"::", b"== "), separator.start(2)):  # a path in Rust or C++, or a comparison
                continue
            if separator[2] == b">" and not data.endswith(b"<", 0, name_start):  # not an XML element
                continue
            name = decode(data[name_start:name_end])
            kind = self._kind(name)
            if not kind:
                continue
            # A field inside an object may be sensitive in its own right.
            search_inside = kind in names.ENDINGS and data.startswith((b"[", b"{"), separator.end())
            for hit in _values(data, separator, name, kind):
                if not search_inside:
                    done = hit.end
                if not _is_plausible(hit, name) or _reads_as_code(data, name_start, separator, hit):
                    continue
                if not passwords.is_own_account(data, hit.start, name, hit.value):
                    yield hit

    def _kind(self, name: str) -> str | None:
        if field := self._configured.field(name):
            return kind_for_field(field)
        return names.field_kind(name)


def _names_pattern(configured: Sequence[str]) -> bytes:
    """Return a pattern for the end of any sensitive name, with the separator that follows it."""
    endings = " ".join(names.ENDINGS.values()).split()
    stems = [stem for stem in endings if not any(stem != other and stem.endswith(other) for other in endings)]
    anywhere = b"|".join([*map(_stem_pattern, stems), *map(_configured_name_pattern, configured)])
    last_words = " ".join(names.LAST_WORDS.values())
    after_break = "|".join(last_words.split()).encode()
    capitalised = "|".join([*last_words.title().split(), *last_words.upper().split()]).encode()
    last_word = rb"(?:%b|_)(?i:%b)|%b" % (EDGE, after_break, capitalised)
    return rb"(?:(?i:%b)|%b)[_-]?[0-9]?(?:(?:\\*\"|')? *[:=>]|%b)" % (anywhere, last_word, _AS_PAIR)


def _stem_pattern(stem: str) -> bytes:
    """Allow a separator between the words of a stem such as `apikey`."""
    return names.STEM_BREAK.sub("[_ .-]?", stem).encode()


def _configured_name_pattern(name: str) -> bytes:
    letters = [character for character in name if character.isalnum()]
    cases = ("|".join(sorted({letter.lower(), letter.upper()})) for letter in letters)
    return encode("[_ .-]?".join(f"(?:{either})" for either in cases))


def _locate_name(data: bytes, start: int, end: int) -> tuple[int, int, re.Match[bytes] | None]:
    """Given a match of a name's ending, return where the whole name starts and ends, and the separator after it."""
    if pair := _PAIR.search(data, start, end):
        name_end = pair.start()
        separator = _AFTER_NAME.match(data, start + len(data[start : end - 1].rstrip(b'\\"')))
    else:
        name_end = start + len(data[start : end - 1].rstrip(b" \\\"'"))
        separator = _AFTER_NAME.match(data, name_end)
    before = data[max(0, start - 64) : start]
    name_start = start - len(before) + len(before.rstrip(_NAME_BYTES))
    if 0 < name_start < start and data[name_start - 1] == ord("\\"):  # the letter of an escape
        name_start += 1
    return name_start, name_end, separator


def _values(data: bytes, separator: re.Match[bytes], name: str, kind: str) -> Iterator[Hit]:
    """Yield the values after a name and its separator, in JSON, double or single quotes, XML or plain text."""
    start = separator.end()
    closing_quote, sign = separator[1] or b"", separator[2]
    if closing_quote.endswith(b'"') and sign == b":":
        quote = closing_quote[-_escaping_backslashes(len(closing_quote) - 1) - 1 :]
        yield from _json_values(data, start, quote, kind, everything=kind not in names.ENDINGS)
        return
    if opening := _OPENING.match(data, start):
        # In JSON and in source code, this quote may close a string that ends in "password:".
        if not _CLOSES.match(data, opening.end()) and not _AFTER_STRING.match(data, opening.end()):
            hit = _quoted_string(data, opening.end(), opening[0], kind)
            hit.quote = None
            yield hit
        return
    delimited = _ELEMENT if sign == b">" else _SINGLE_QUOTED
    if found := delimited.match(data, start):
        if _AFTER_STRING.match(data, start + 1):
            return
        yield _hit(data, *found.span(1), kind)
    elif span := _unquoted_value(data, start, name, kind, is_assignment=separator[0] == b"="):
        yield _hit(data, *span, kind)


def _hit(data: bytes, start: int, end: int, kind: str) -> Hit:
    if kind == "secret" and (scheme := SCHEME.match(data, start, end)):
        start = scheme.end()
    return Hit(start, end, FIELD, kind, decode(data[start:end]))


def _is_plausible(hit: Hit, name: str) -> bool:
    """Return whether a field's value could be of its kind, and is not a mask, a status or a count."""
    value = hit.value
    if not value.strip("*•@ ") or (len(value) < 12 and encode(value.lower()) in _NOT_VALUES):
        return False
    if hit.kind == "secret" and not passwords.could_be_secret(value, name):
        return False
    if limits := _DIGIT_COUNTS.get(hit.kind):
        digits = sum(map(str.isdigit, value))
        return limits[0] <= digits <= limits[1] and digits * 2 >= len(value)
    if hit.kind == "secret" and len(value) < 12 and value.isalpha() and _STATUS_NAME.search(name):
        return False
    if name.lower() in ("pwd", "oldpwd") and value.startswith("/"):
        return False
    if hit.quote and hit.kind == "secret":  # a small number under `token` or `pass` is a count
        return len(value) >= (6 if name.lower().endswith("token") else 3)
    return True


def _reads_as_code(data: bytes, name_start: int, separator: re.Match[bytes], hit: Hit) -> bool:
    """Return whether an unquoted value is a variable or an expression, as in `this.token = next` or `f(token=t)`."""
    if hit.kind != "secret" or hit.start != separator.end() or hit.quote is not None:
        return False
    name = data[name_start : separator.start()]
    if separator[0] == b" = " and b"passw" not in name.lower() and _PROPERTY.fullmatch(hit.value):
        return True
    if passwords.is_generated(data[hit.start : hit.end]):
        return False
    if _EXPRESSION.match(hit.value):
        return True
    if not _IDENTIFIER.fullmatch(hit.value):
        return False
    if separator[0] == b" = " and _UNPACKED.search(data, max(0, name_start - 32), name_start):
        return True
    following = data[hit.end : hit.end + 1]
    if separator[0].startswith(b" ") and not name.isupper() and b"passw" not in name.lower():
        return True
    is_snake_case = "_" in hit.value and hit.value.islower() and name.islower()
    if is_snake_case and words(decode(name))[-1] in words(hit.value)[1:]:  # as in `token=reset_token`
        return True
    if following in (b",", b";", b")", b"}") and len(words(hit.value)) > 1:
        return True
    is_argument = data.endswith((b"(", b", "), 0, name_start) and following in (b",", b")")
    return len(hit.value) < 3 or (separator[2] == b"=" and (is_argument or _MEMBER.match(name) is not None))


def _unquoted_value(data: bytes, at: int, name: str, kind: str, *, is_assignment: bool) -> Span | None:
    """Return the span of an unquoted value, unless it reads as prose or as source code."""
    if kind in _DIGIT_COUNTS:
        found = _GROUPS.match(data, at)
        return found.span() if found else None
    lowered = name.lower()
    if lowered.endswith("cookie"):
        found = _COOKIES.match(data, at, at + _MAX_UNQUOTED)
        if found and _COOKIE_PAIR.match(found[0]):
            return found.span()
    scheme = SCHEME.match(data, at)
    if not scheme and lowered.endswith("authorization"):
        scheme = _ANY_SCHEME.match(data, at)
    start = scheme.end() if scheme else at
    word = _WHOLE_WORD.match(data, start, start + _MAX_GENERATED)
    if (
        word
        and lowered.endswith(("password", "passwd", "pwd", "pass"))
        and len(word[0]) < _MAX_GENERATED
        and passwords.is_generated(word[0])
    ):
        is_in_brackets = word[0].endswith(b")") and b"(" not in word[0] and b"(" in data[max(0, at - 80) : at]
        return start, start + len(word[0].rstrip(b".}:)]" if is_in_brackets else b".}:"))
    found = _BARE.match(data, start, start + _MAX_UNQUOTED)
    if not found:
        return None
    value = found[0].rstrip(b".)]}:")
    if lowered.endswith(decode(value)) or name.endswith(decode(value)):  # as in `api_key=api_key`, or empty
        return None
    if scheme and value.isalpha() and len(value) < 8 and "auth" not in lowered:  # as in "token: token expired"
        return None
    is_base64_with_slash = len(value) >= 20 and value.startswith(b"/")
    if kind == "secret" and _CODE.match(value) and not is_base64_with_slash:
        return None
    is_plain_word = value.replace(b"_", b"").isalpha() and len(value) < 20
    if kind == "secret" and is_plain_word and not is_assignment and not scheme:
        ends_line = data[found.end() : found.end() + 1] in (b"", b"\n", b"\r", b"\\", b'"', b"\0")
        if not (ends_line and "passw" in lowered):
            return None
    return start, start + len(value)


def _escaping_backslashes(backslashes: int) -> int:
    """Return how many of the backslashes before a quote belong to it: 0, 1, 3, 7 and so on with each depth of JSON."""
    return (~backslashes & (backslashes + 1)) - 1


def _quoted_string(data: bytes, start: int, quote: bytes, kind: str) -> Hit:
    """Return a hit for the string that starts here, up to the quote that closes it or the string around it."""
    at = start
    while (end := data.find(b'"', at)) >= 0:
        escaping = _escaping_backslashes(end - at - len(data[at:end].rstrip(b"\\")))
        if escaping < len(quote):
            end -= escaping
            break
        at = end + 1
    hit = _hit(data, start, end if end >= 0 else len(data), kind)
    hit.quote = b""
    if "\\" not in hit.value:
        return hit
    for _ in range(len(quote).bit_length()):  # once for each depth of JSON
        try:
            hit.value = jsontext.parse(f'"{hit.value}"')
        except ValueError:
            break
    return hit


def _json_values(data: bytes, at: int, quote: bytes, kind: str, *, everything: bool) -> Iterator[Hit]:
    """Yield the scalars of the JSON value that starts here.

    Unless `everything` is set, an object gives only those under a key such as `value`.
    """
    depth, key = 0, ""
    while True:
        if space := _SKIP.match(data, at):
            at = space.end()
        hit = None
        if data.startswith(quote, at):
            hit = _quoted_string(data, at + len(quote), quote, kind)
            at = hit.end + len(quote)
            if not data.startswith(quote, hit.end):
                depth = 0
            elif depth and _COLON.match(data, at):
                key = hit.value
                continue
        elif found := _NUMBER.match(data, at):
            at = found.end()
            needed_quote = quote if _CLOSES.match(data, at) else None
            hit = Hit(found.start(), at, FIELD, kind, found[0].decode(), quote=needed_quote)
        elif (found := _BETWEEN.match(data, at)) and not (depth == 0 and _SCHEMA.match(data, at)):
            if found[1]:
                depth += 1
            elif found[2]:
                depth -= 1
            at = found.end()
        else:
            break
        if hit and (everything or key.lower() in _CONTENT_KEYS or is_typed_key(key)):
            yield hit
        if depth <= 0 or (depth > 2 and not everything):
            break
    # An empty hit says how far the value ran, so that a nest of such fields is read only once.
    yield Hit(at, at, FIELD, kind, "")
