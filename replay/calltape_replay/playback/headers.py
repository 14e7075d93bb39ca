"""Which of a request's headers could have decided its reply. Any header could, unless it is known not to."""

import re
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import SessionRecord
from calltape_proxy.privacy.names import names_credential
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.protocols import signatures
from calltape_proxy.protocols.message import Head
from calltape_proxy.tape import layout
from calltape_replay.playback.interactions import Interaction

_OF_TRANSPORT = (
    "host|connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|http2-settings|expect|via|priority"
    "|content-length|content-encoding|accept-encoding|cache-control|pragma|calltape-.*"
)
_OF_CLIENT = (
    "(?:.*-)?user-agent|referer|dnt|upgrade-insecure-requests|sec-(?:fetch|ch|gpc|websocket).*"
    "|x-stainless-.*|x-goog-api-client|amz-sdk-.*|.*-telemetry"
)
_OF_TRACING = "traceparent|tracestate|baggage|b3|x-b3-.*|x-datadog-.*|newrelic|.*-trace(?:-?id|-context)?|.*-span-?id"
# These follow from the time or from the rest of the request.
_DERIVED = (
    "date|x-(?:amz|ms|goog)-date|(?:x-)?(?:request-)?timestamp|(?:.*-)?(?:nonce|signature)|signature-input|dpop"
    "|content-md5|(?:content-|repr-)?digest|.*-content-sha256|.*-checksum-.*"
)
_REQUEST_ID = re.compile("(?:.*-)?(?:request-?id|correlation-?id|idempotency-(?:key|token))")
_INCIDENTAL = re.compile("|".join((_OF_TRANSPORT, _OF_CLIENT, _OF_TRACING, _DERIVED, _REQUEST_ID.pattern)))
_OF_MCP = re.compile("accept|content-type|last-event-id|origin|mcp-.*")
_ANYTHING = {"accept": "*/*", "accept-language": "*", "accept-charset": "*"}  # the same as no such header
# The tape hides an unusual scheme behind a placeholder of its own.
_SCHEME = re.compile(rf"(?P<shown>[\w-]+ +)|{PLACEHOLDER.pattern}(?=\[)")
_LISTS = (*_ANYTHING, "content-type", "range")
_USUAL_PARAMETER = re.compile(r';(?:boundary=(?:"[^"]*"|[^;]*)|charset="?utf-?8"?(?=;|$))')


def preferences(head: Head, path: str) -> list[Hashable]:
    """Return what chooses between requests that match, from the most particular."""
    ids = tuple(sorted(pair for pair in head.headers if _REQUEST_ID.fullmatch(pair[0])))
    slash = path.endswith("/")
    client = head.get("user-agent"), head.get("accept-encoding")
    general: list[Hashable] = [(slash, client), slash]
    return [(slash, ids), *general] if ids else general


class HeaderNames(NamedTuple):
    """The significant headers that any of some requests had, and those in which they differ."""

    names: set[str]
    varying: set[str]


class SignificantHeaders:
    """Reads the headers that matter, by name, in one spelling. It must first be given every interaction."""

    def __init__(self, session: SessionRecord, ignore: Collection[str]) -> None:
        self._is_api = session.protocol == "api"
        self._target = session.target
        self._ignore = {name.lower() for name in ignore}
        self._given_cookies: set[str] = set()
        self._kept_cookies: set[str] = set()
        self._knows_signers = False

    def add(self, interaction: Interaction) -> None:
        """Take note of an interaction's cookies and signature."""
        if interaction.reply:
            given = Head(interaction.reply.headers).values("set-cookie")
            self._given_cookies.update(value.partition("=")[0].strip() for value in given)
        self._kept_cookies.update(_cookies(Head(interaction.request.headers)))
        self._knows_signers = self._knows_signers or bool(layout.read(interaction.request.layout).signer)

    def of_interaction(self, interaction: Interaction) -> dict[str, Json]:
        """Return the significant headers of a recorded request."""
        record = interaction.request
        return self.of_request(Head(record.headers), layout.read(record.layout).signer)

    def names_in(self, interactions: Iterable[Interaction]) -> HeaderNames:
        """Return the names of these recorded requests' significant headers."""
        found = HeaderNames(set(), set())
        first = None
        for headers in map(self.of_interaction, interactions):
            first = headers if first is None else first
            found.names.update(headers)
            found.varying.update(name for name in headers | first if headers.get(name) != first.get(name))
        return found

    def of_request(self, head: Head, signer: str | None = None) -> dict[str, Json]:
        """Return the significant headers of a request. `signer` is who signed it, if that is known already."""
        headers: dict[str, Json] = {}
        for name in dict(head.headers):
            if name in self._ignore or _INCIDENTAL.fullmatch(name) or (not self._is_api and _OF_MCP.fullmatch(name)):
                continue
            value = self._value(head, name, signer)
            if value is not None:
                headers[name] = value
        return headers

    def hides_signer(self, head: Head) -> bool:
        """Return whether the request is signed, and the tape is too old to say who signed its requests."""
        return not self._knows_signers and signatures.signer(head.get("authorization") or "") is not None

    def compared(self, recorded: HeaderNames, live: dict[str, Json]) -> frozenset[str] | None:
        """Return the names to compare, or None for all.

        An MCP client is set up anew for playback, so it need send only the headers that tell these calls apart.
        """
        if self._is_api:
            return None
        names, varying = recorded
        return frozenset(name for name in names if name in live or (name in varying and not names_credential(name)))

    def _value(self, head: Head, name: str, signer: str | None) -> Json:
        value = ", ".join(head.values(name)).strip()
        if name == "cookie":
            # Playback makes every cookie valid for its host, even one that the recorded client could not keep.
            cookies = _cookies(head).items()
            kept, given = self._kept_cookies, self._given_cookies
            return {key: text for key, text in cookies if key in kept or key not in given} or None
        if name == "authorization":
            return _authorization(value, signer or signatures.signer(value))
        if name == "origin" and self._is_own_origin(value, head):
            return None
        if name in _LISTS:
            value = _USUAL_PARAMETER.sub("", re.sub(r"\s*([,;])\s*", r"\1", value.lower()))
        return None if value == _ANYTHING.get(name) else value

    def _is_own_origin(self, origin: str, head: Head) -> bool:
        """The proxy gives the service its own origin in place of the listener's."""
        try:
            hosts = head.get("host"), urlsplit(self._target).netloc.rpartition("@")[2]
        except ValueError:
            return False
        return origin.partition("://")[2] in filter(None, hosts)


def _authorization(value: str, signer: str | None) -> list[str]:
    """Return the scheme, which is empty unless the tape would show it, and the account's credential."""
    if signer:
        return ["", signer]
    scheme = _SCHEME.match(value)
    if scheme is None:
        return ["", value]
    return [scheme["shown"] or "", value[scheme.end() :]]


def _cookies(head: Head) -> dict[str, str]:
    cookies: dict[str, str] = {}
    for pair in ";".join(head.values("cookie")).split(";"):
        name, _, value = pair.strip().partition("=")
        if name:
            cookies.setdefault(name, value.strip('" '))
    return cookies
