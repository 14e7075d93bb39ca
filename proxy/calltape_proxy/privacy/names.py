"""What the name of a field, header, parameter or variable says about its value, in any naming style."""

from collections.abc import Iterable
from functools import lru_cache

from calltape_proxy.values.lazy_regex import lazy_compile
from calltape_proxy.values.words import words

# A name that ends in one of these, once its separators are gone, is of that kind.
ENDINGS = {
    "secret": "password passwd passphrase passcode secret token apikey accesskey secretkey privatekey signingkey "
    "encryptionkey sessionkey licensekey subscriptionkey masterkey accountkey authkey clientkey appkey authorization "
    "cookie cookies credential credentials passwords secrets apikeys passwordhash secretstring secretvalue "
    "codeverifier clientassertion securitycode recoverycode recoverycodes mnemonic seedphrase",
    "card": "cardnumber cardno cardnum creditcard ccnumber ccnum",
    "ssn": "socialsecuritynumber socialsecurityno",
    "phone": "phone phones phonenumber phonenumbers phoneno mobilenumber faxnumber cellnumber msisdn",
}
# These are too short to be trusted except as a name's whole last word.
LAST_WORDS = {
    "secret": "pwd pass pin otp totp cvv cvc jwt bearer auth",
    "card": "pan",
    "ssn": "ssn",
    "phone": "tel mobile cell fax",
}
# Where a separator may stand in one of those.
STEM_BREAK = lazy_compile(r"(?<=.)(?=key|num|no$|card|hash|string|value|verifier|assertion|code|phrase|security)")
_ENDINGS = [(kind, tuple(endings.split())) for kind, endings in ENDINGS.items()]
_LAST_WORDS = {word: kind for kind, listed in LAST_WORDS.items() for word in listed.split()}
_NOT_SECRET = lazy_compile(
    r"(?:page|paging|pagination|next|prev|previous|continuation|continue|cursor|progress|sync|delta|resume|resumption"
    r"|scroll|forward|backward|idempotency|request|cancellation|change|max|min|per|start|starting|end|stop|first|last"
    r"|eos|bos|pad|unk)token$|(?:first|second|last|boarding|day|render|map|drop)p(?:ass|in)$"
)
_IDENTITY_CARD = lazy_compile(r"\b(?:id|identity) ?card ?n")
_ID_WORD = lazy_compile(
    "ids?|[ug]uid|cursor|offset|time(?:stamp)?|ts|at|date|created|updated|modified|expires|[mn]s|seq(?:uence)?"
    "|version|etag|sha|hash|size|bytes|count|total|amount|token|marker|isbn|ean|upc|gtin|sku"
)
_CREDENTIAL_WORDS = {"key", "sig", "signature", "pat", "dsn", "session", "sid"}
_PUBLIC_KEYS = {"idempotency", "websocket", "public", "cache", "sort", "partition", "primary", "foreign", "routing"}
# These keys identify a record, or are published.
_RECORD_KEY = lazy_compile(
    "object|item|row|record|file|issue|project|parent|entity|node|resource|unique|dedupe?|lookup|group|index|start|next"
    "|last|evaluated|page|cursor|message|thread|event|task|job|lock|pub|publishable|host|site|gpg|pgp"
)


def squash(name: str) -> str:
    """Return a name's letters and digits, in lower case."""
    return "".join(character for character in name.casefold() if character.isalnum())


class Configured:
    """The names under `redact.fields`."""

    def __init__(self, fields: Iterable[str]) -> None:
        self._fields = {squash(field): field for field in fields}

    def field(self, name: str) -> str | None:
        """Return the configured name that is this one, or its last words, in any naming style."""
        if not self._fields:
            return None
        parts = words(name)
        for ending in (squash(name), *("".join(parts[index:]) for index in range(1, len(parts)))):
            if ending in self._fields:
                return self._fields[ending]
        return None


@lru_cache(maxsize=4096)
def field_kind(name: str) -> str | None:
    """Return the kind of value that a field of this name holds, such as "secret", or None if it is not sensitive."""
    parts = list(words(name))
    while parts and parts[-1].isdigit():
        parts.pop()
    joined = "".join(parts)
    if not joined or _NOT_SECRET.search(joined) or _IDENTITY_CARD.search(" ".join(parts)):
        return None
    for kind, endings in _ENDINGS:
        if joined.endswith(endings):
            return kind
    return _LAST_WORDS.get(parts[-1])


@lru_cache(maxsize=4096)
def names_id(name: str) -> bool:
    """Return whether a field holds an id, a cursor, a time or a quantity, which only look like cards and phones.

    This is not the question that inference asks of a key, which is whether its value will differ on the next run.
    """
    parts = words(name)
    if not parts or not _ID_WORD.fullmatch(parts[-1]):
        return False
    return field_kind(name) is None and "card" not in parts and "tax" not in parts


def names_credential(name: str) -> bool:
    """Return whether a header, variable, option or query parameter holds a credential. Here `key` and `sig` do."""
    parts = words(name)
    if name.lower() in ("pwd", "oldpwd", "calltape-session"):
        return False
    if field_kind(name) == "secret":
        return True
    if not parts or parts == ("session",):
        return False
    return parts[-1] in _CREDENTIAL_WORDS and _PUBLIC_KEYS.isdisjoint(parts)


def names_key(name: str) -> bool:
    """Return whether a name such as `MAILGUN_KEY` or `airtablePat` may hold a secret, if its value looks random."""
    parts = words(name)
    if not parts or parts[-1] not in ("key", "pat"):
        return False
    return (
        _PUBLIC_KEYS.isdisjoint(parts) and not any(map(_RECORD_KEY.fullmatch, parts[-2:])) and "s3" not in name.lower()
    )


def is_bare_name(field: str) -> bool:
    """Return whether a field is just `name`, in some language. Tools, files and products have one, as people do."""
    from calltape_proxy.privacy.terms import FIELDS

    return squash(field) in map(squash, FIELDS["any_name"])
