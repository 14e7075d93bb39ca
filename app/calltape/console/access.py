"""Who may use the console. Every request passes here first, and every response leaves with the same headers.

The listener's `Access` trusts any page on loopback. This cannot, since a service under test serves pages there too.
"""

import hmac
import ipaddress
import secrets
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calltape_proxy.transport.addresses import is_loopback

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "referrer-policy": "same-origin",  # with no-referrer, a form would post with the Origin `null`
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}
_NO_TOKEN = "This needs the console's token. Open the whole address that `calltape console` printed, with its ?token=."


class Guard:
    def __init__(self, app: ASGIApp, host: str, port: int, more_hosts: Iterable[str] = ()) -> None:
        self.token, self._pass, self._csrf = (secrets.token_hex(24) for _ in range(3))
        self._app = app
        self._local = is_loopback(host)
        self._hosts = {_name(name) for name in (host, *more_hosts)} - {None}
        self._cookie = f"calltape-{port}"  # a browser keeps one jar for all the ports of a host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, headers = Request(scope), dict(_HEADERS)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *((k.encode(), v.encode()) for k, v in headers.items())]
            await send(message)

        app = self._app
        if refusal := self._refusal(request):
            app = PlainTextResponse(refusal, 403)
        elif self._has_token(request):
            secure = "; Secure" if scope["scheme"] == "https" else ""
            headers["set-cookie"] = f"{self._cookie}={self._pass}; Path=/; HttpOnly; SameSite=Strict{secure}"
        elif not is_same(request.cookies.get(self._cookie), self._pass):
            app = PlainTextResponse(_NO_TOKEN, 401, {"www-authenticate": "Bearer"})
        await app({**scope, "state": {"csrf": self._csrf}}, receive, send_with_headers)

    def _has_token(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = request.query_params.get("token") or (bearer if scheme.lower() == "bearer" else None)
        return is_same(given, self.token)

    def _refusal(self, request: Request) -> str | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        name = _name(host)
        # Only a name can be pointed at this machine by a stranger's page, so beyond loopback any number will do.
        if not (is_loopback(name) or name in self._hosts or (not self._local and _is_number(name))):
            return "This Host is not the console's. If it should be, pass --allow-host."
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            return "Another site's page may not use the console."
        is_visit = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_visit:
            return "Another site's page may not use the console."
        return None


def is_same(given: str | None, secret: str) -> bool:
    return bool(given and given.isascii() and hmac.compare_digest(given, secret))


def _name(address: str) -> str | None:
    try:
        return None if "@" in address or "/" in address else urlsplit("//" + address).hostname
    except ValueError:
        return None


def _is_number(name: str | None) -> bool:
    try:
        ipaddress.ip_address(name or "")
    except ValueError:
        return False
    return True
