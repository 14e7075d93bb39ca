"""Who may use the console. Every request passes here first, and every response leaves with the same headers.

The listener's `Access` trusts any page on loopback. This cannot, since a service under test serves pages there too.
"""

import hmac
import ipaddress
import secrets
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calltape.reports.html import policy, render
from calltape_proxy.protocols.urls import is_loopback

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


class Guard:
    """ASGI middleware that admits only the holder of `token`, and only from the console's own host and pages.

    The token is exchanged for a cookie, so that it need not stay in the URL.
    """

    def __init__(self, app: ASGIApp, host: str, port: int, more_hosts: Iterable[str] = ()) -> None:
        self.token = secrets.token_hex(24)
        self._cookie_value = secrets.token_hex(24)
        self._csrf = secrets.token_hex(24)
        self._cookie_name = f"calltape-{port}"  # a browser shares its cookies among all the ports of a host
        self._app = app
        self._is_local = is_loopback(host)
        self._hosts = {_hostname(name) for name in (host, *more_hosts)} - {None}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        headers = dict(_HEADERS)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                added = [(name.encode(), value.encode()) for name, value in headers.items()]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        app = self._app
        if not self._is_own_host(request):
            app = PlainTextResponse("This Host is not the console's. If it should be, pass --allow-host.", 403)
        elif _is_from_other_site(request):
            app = PlainTextResponse("Another site's page may not use the console.", 403)
        elif matches_secret(_given_token(request), self.token):
            cookie = f"{self._cookie_name}={self._cookie_value}; Path=/; HttpOnly; SameSite=Strict"
            if scope["scheme"] == "https":
                cookie += "; Secure"
            headers["set-cookie"] = cookie
        elif not matches_secret(request.cookies.get(self._cookie_name), self._cookie_value):
            app = HTMLResponse(render("locked", None), 401, {"www-authenticate": "Bearer"})
            headers["content-security-policy"] = f"{policy()}; frame-ancestors 'none'"
        await app({**scope, "state": {"csrf": self._csrf}}, receive, send_with_headers)

    def _is_own_host(self, request: Request) -> bool:
        name = _hostname(request.headers.get("host", ""))
        if is_loopback(name) or name in self._hosts:
            return True
        # DNS rebinding needs a name, so beyond loopback any IP address will do.
        return not self._is_local and _is_ip_address(name)


def matches_secret(given: str | None, secret: str) -> bool:
    """Return whether a value from a request equals the secret, comparing in constant time."""
    return bool(given and given.isascii() and hmac.compare_digest(given, secret))


def _given_token(request: Request) -> str | None:
    in_query = request.query_params.get("token")
    if in_query:
        return in_query
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    return credentials if scheme.lower() == "bearer" else None


def _is_from_other_site(request: Request) -> bool:
    """Following a link from another site is allowed, since that site cannot read the page."""
    host = request.headers.get("host", "")
    origin = request.headers.get("origin")
    if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
        return True
    is_navigation = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
    return request.headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_navigation


def _hostname(authority: str) -> str | None:
    if "@" in authority or "/" in authority:
        return None
    try:
        return urlsplit("//" + authority).hostname
    except ValueError:
        return None


def _is_ip_address(name: str | None) -> bool:
    try:
        ipaddress.ip_address(name or "")
    except ValueError:
        return False
    return True
