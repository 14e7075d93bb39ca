"""What the name of a field, header, parameter or variable says about its value, in any naming style."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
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
_ENDINGS = [(kind, tuple(endings.split())) for kind, endings in ENDINGS.items()]
_LAST_WORDS = {word: kind for kind, words in LAST_WORDS.items() for word in words.split()}
_NOT_SECRET = re.compile(
    r"(?:page|paging|pagination|next|prev|previous|continuation|continue|cursor|progress|sync|delta|resume|resumption"
    r"|scroll|forward|backward|idempotency|request|cancellation|change|max|min|per|start|starting|end|stop|first|last"
    r"|eos|bos|pad|unk)token$|(?:first|second|last|boarding|day|render|map|drop)p(?:ass|in)$"
)
_ID_WORD = re.compile(
    "ids?|[ug]uid|cursor|offset|time(?:stamp)?|ts|at|date|created|updated|modified|expires|[mn]s|seq(?:uence)?"
    "|version|etag|sha|hash|size|bytes|count|total|amount|token|marker|isbn|ean|upc|gtin|sku"
)
_CREDENTIAL_WORDS = {"key", "sig", "signature", "pat", "dsn", "session", "sid"}
_PUBLIC_KEYS = {"idempotency", "websocket", "public", "cache", "sort", "partition", "primary", "foreign", "routing"}


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def squash(name: str) -> str:
    return "".join(character for character in name.casefold() if character.isalnum())


@lru_cache(maxsize=4096)
def field_kind(name: str) -> str | None:
    parts = words(name)
    while parts and parts[-1].isdigit():
        parts.pop()
    joined = "".join(parts)
    if not joined or _NOT_SECRET.search(joined):
        return None
    return next((kind for kind, endings in _ENDINGS if joined.endswith(endings)), _LAST_WORDS.get(parts[-1]))


@lru_cache(maxsize=4096)
def names_id(name: str) -> bool:
    """Whether the field holds an id, a cursor, a time or a quantity, which only look like cards and phones."""
    parts = words(name)
    return bool(parts and _ID_WORD.fullmatch(parts[-1])) and not field_kind(name) and not {"card", "tax"} & set(parts)


def names_credential(name: str) -> bool:
    """For headers, variables, options and query parameters, where a bare `key` or `sig` is a credential too."""
    parts = words(name)
    if name.lower() in ("pwd", "oldpwd", "calltape-session"):
        return False
    if field_kind(name) == "secret":
        return True
    return bool(parts) and parts[-1] in _CREDENTIAL_WORDS and not _PUBLIC_KEYS & set(parts) and parts != ["session"]
