"""HTTP requests to a service, sent as given: no redirects, cookies, added headers, decoding or silent resending."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol
from urllib.parse import urlsplit

from calltape_proxy.config import network
from calltape_proxy.config.schema import ServiceConfig
from calltape_proxy.model.errors import ServiceError
from calltape_proxy.protocols import framing, urls
from calltape_proxy.protocols.message import Head, Headers, Upload
from calltape_proxy.transport import scope
from calltape_proxy.transport.http1 import Broken, Http1, OnInterim
from calltape_proxy.transport.pool import Pool
from calltape_proxy.transport.tls import ClientTls

_NOT_SENT = framing.HOP_BY_HOP | {"host", "expect"}
_SIGNED_HOST = re.compile(r"SignedHeaders=(?:[\w-]+(?:;|%3B))*host\b")
_CONNECT_TIMEOUT = 30
_MAX_REDIRECTS = 4


class Credentials(Protocol):
    """A stored sign-in."""

    async def __call__(self) -> dict[str, str]:
        """Return the headers that it adds to a request."""

    async def replace(self, refused: dict[str, str]) -> bool:
        """Note that the service answered 401 to these headers. Return whether there are now others."""


class Response:
    """A response whose body is still to be read. Close it, whether or not all of it was read."""

    def __init__(self, head: Head, connection: Http1, upstream: "Upstream") -> None:
        self.head = head
        self.connection = connection
        self.on_read: Callable[[int], Awaitable[None]] | None = None  # is told each piece's size, and may hold it up
        self.expects_end = False  # the rest of the body is not wanted, and closing need not hang up at once
        self._upstream = upstream

    @property
    def complete(self) -> bool:
        """Whether all of the body has been read."""
        return self.connection.complete

    async def read(self) -> bytes:
        """Return the next piece of the body, still in its content coding. It is empty at the end."""
        try:
            data = await self.connection.read()
        except Broken as error:
            problem = f"sent a reply that {error.problem}" if error.problem else "hung up in the middle of its reply"
            raise ServiceError(f"The service at {self._upstream.origin} {problem}.") from None
        if self.on_read:
            await self.on_read(len(data))
        return data

    async def read_all(self) -> bytes:
        """Return the rest of the body, still in its content coding."""
        pieces = []
        while piece := await self.read():
            pieces.append(piece)
        return b"".join(pieces)

    def close(self) -> None:
        """Give the connection back."""
        if self.expects_end:
            self._upstream.pool.release_at_end(self.connection)
        else:
            self._upstream.pool.release(self.connection)


class Upstream:
    """One service. The configured credentials go to its URL, to what lies beneath that, and nowhere else."""

    def __init__(self, url: str, settings: ServiceConfig, credentials: Credentials | None = None) -> None:
        parts = urlsplit(url)
        self._url = url
        authority = parts.netloc.rpartition("@")[2]
        if not authority.isascii():
            authority = authority.encode("idna").decode()
        self.origin = f"{parts.scheme}://{authority}"
        self._headers = network.configured_headers(url, settings.headers)
        self._host = self._headers.pop("host", authority)
        self._endpoints = scope.RecentPaths()
        self._credentials = credentials
        self._proxy = network.upstream_proxy(url, settings)
        self._secure = parts.scheme == "https"
        needs_tls = self._secure or settings.ca or (self._proxy or "").startswith("https:")
        self._tls = ClientTls(settings.ca) if needs_tls else None
        login = network.configured_headers(self._proxy or "", {})
        self._proxy_headers = [("proxy-authorization", value) for value in login.values()]
        # Only TLS makes a connection dear, and only its handshake shows that the service has taken the connection up.
        self.pool = Pool(self._connect, keeps_spare=self._secure)

    def add_endpoint(self, target: str) -> None:
        """Take a legacy server's message endpoint as part of the service, if it lies close enough to its URL."""
        if scope.is_own_endpoint(self._url, target):
            self._endpoints.add(target)

    async def request(
        self,
        head: Head,
        body: bytes | Upload,
        *,
        repeatable: bool,
        is_write: bool = False,
        on_interim: OnInterim | None = None,
    ) -> Response:
        """Send a request, and return once the response's head has come. Raises ServiceError.

        If a stored sign-in is refused it is renewed, and anything but a write is then sent once more.
        """
        if not (self._headers or self._credentials):
            return await self._send(head, body, {}, repeatable=repeatable, on_interim=on_interim)
        send = partial(self._send, head, body, repeatable=repeatable, on_interim=on_interim)
        targets = [head.target, *urls.destinations(head)]
        if not all(scope.is_beneath(self._url, target) or target in self._endpoints for target in targets):
            return await send({})
        if not self._credentials or head.get("authorization") is not None:  # an agent's own identity comes first
            return await send(self._headers)
        signed = await self._credentials()
        response = await send(signed | self._headers)
        try:
            if response.head.status != 401 or not await self._credentials.replace(signed) or is_write:
                return response
        except BaseException:
            response.close()
            raise
        response.close()
        return await send(await self._credentials() | self._headers)

    async def fetch(self, url: str, headers: Headers | None = None, *, method: str = "GET") -> tuple[Head, bytes]:
        """Send a request with no body, follow redirects within the origin, and return the last head and body.

        A redirect to another origin, or one too many, is returned as it is. Raises ServiceError.
        """
        target = urls.request_target(url)
        for _ in range(_MAX_REDIRECTS):
            response = await self.request(Head(list(headers or []), method, target), b"", repeatable=method == "GET")
            with contextlib.closing(response):
                body = await response.read_all()
            redirect = urls.redirect_target(self.origin + target, response.head)
            if redirect is None:
                break
            target = redirect
        return response.head, body

    async def open_tunnel(self) -> Http1:
        """Return a connection on which nothing has been said, through any upstream proxy. Raises ServiceError."""
        return await self._connect(bare=True)

    async def close(self) -> None:
        """Close the idle connections."""
        await self.pool.close()

    async def _send(
        self,
        head: Head,
        body: bytes | Upload,
        credentials: dict[str, str],
        *,
        repeatable: bool,
        on_interim: OnInterim | None,
    ) -> Response:
        """A kept connection can die unannounced, and then nobody knows whether the request ran.

        A request that is safe to repeat is then tried once more. Any other takes only what the pool trusts not to die.
        """
        try:
            request = self._write(head, body, credentials)
        except ValueError as error:
            raise ServiceError(f"The request for {self.origin} cannot be sent: {error}.", sent=False) from None
        upload = body if isinstance(body, Upload) else None
        idle = self.pool.take_for_read() if repeatable else self.pool.take_for_write()
        try:
            if idle:
                try:
                    return await self._send_on(idle, head.method, request, on_interim, upload)
                except Broken as error:
                    if error.problem or idle.answered:
                        raise
                    self.pool.retire(idle)
                    if not repeatable:
                        raise
            return await self._send_on(await self.pool.connect(), head.method, request, on_interim, upload)
        except Broken as error:
            if error.problem:
                raise ServiceError(f"The service at {self.origin} sent a reply that {error.problem}.") from None
            raise ServiceError(f"The service at {self.origin} hung up without a valid reply.") from None

    def _write(self, head: Head, body: bytes | Upload, credentials: dict[str, str]) -> bytes:
        """Return the request as it goes out, but for the body of an upload. Raises ValueError."""
        host = head.get("host") if not credentials and _signs_host(head) else None
        target = self.origin + head.target if self._proxy and not self._secure else head.target
        if isinstance(body, Upload):
            return framing.write_upload_head(head, target, self._headers_for(head, host, credentials))
        if head.trailers:
            return framing.write_request(head, target, self._headers_for(head, host, credentials), body)
        key = self, host, len(body), *credentials.items()
        headers: bytes
        last_key, headers = head.memo.get("request", (None, b""))
        if key != last_key:
            headers = framing.request_headers(head, self._headers_for(head, host, credentials), len(body))
            head.memo["request"] = key, headers
        return framing.request_line(head, target) + headers + body

    def _headers_for(self, head: Head, host: str | None, credentials: dict[str, str]) -> Headers:
        headers = [("host", host or self._host), *credentials.items(), *_forwarded(head, credentials)]
        if self._proxy and not self._secure:
            headers += self._proxy_headers
        return headers

    async def _send_on(
        self, connection: Http1, method: str, request: bytes, on_interim: OnInterim | None, upload: Upload | None
    ) -> Response:
        try:
            head = await connection.send(method, request, on_interim, upload)
        except BaseException:
            connection.close()
            raise
        if self._tls and not connection.is_kept:
            self._tls.remember(connection.tls)
        return Response(head, connection, self)

    async def _connect(self, *, bare: bool = False) -> Http1:
        where = f"the service at {self.origin}"
        scheme, host, port = urls.origin(self._proxy or self._url)
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                tls = self._tls.context if self._tls and scheme == "https" and (self._proxy or not bare) else None
                _, connection = await asyncio.get_running_loop().create_connection(
                    partial(Http1, busy=bare), host or "", port or 80, ssl=tls
                )
                if self._proxy and (self._secure or bare):
                    return await self._tunnel(connection, bare=bare)
                return connection
        except ssl.SSLCertVerificationError as error:
            problem = f"The certificate of {where} was refused: {error.verify_message}. Name its CA with --ca."
        except ssl.SSLError:
            problem = f"TLS failed with {where}. Check whether its URL should start with http://."
        except (OSError, UnicodeError):
            problem = f"Cannot connect to {where}. Check that it is running, and its URL."
            if self._proxy:
                problem = f"The upstream proxy did not connect to {where}. Check --upstream-proxy or HTTPS_PROXY."
        if self._tls:
            self._tls.forget()
        raise ServiceError(problem, sent=False)

    async def _tunnel(self, plain: Http1, *, bare: bool) -> Http1:
        _, host, port = urls.origin(self.origin)
        authority = urls.authority(host or "", port)
        try:
            headers = [("host", authority), *self._proxy_headers]
            request = framing.write_request(Head([], "CONNECT"), authority, headers, b"")
            if (await plain.send("CONNECT", request)).status != 200:
                raise Broken
            if bare:
                return plain
            assert self._tls
            inner = Http1()
            transport = await asyncio.get_running_loop().start_tls(
                plain.transport, inner, self._tls.context, server_hostname=host
            )
        except BaseException:
            plain.close()
            raise
        assert transport
        inner.connection_made(transport)
        return inner


def _signs_host(head: Head) -> bool:
    """Return whether the agent's signature covers Host, as S3's does. With another Host it could only fail."""
    return bool(_SIGNED_HOST.search(head.get("authorization") or head.target))


def _forwarded(head: Head, credentials: dict[str, str]) -> Headers:
    """Return the request's end-to-end headers, and those that ask the next hop for what the proxy can relay."""
    dropped = _NOT_SENT
    if head.get("connection"):
        dropped = dropped | framing.connection_options(head)
    headers = [pair for pair in head.headers if pair[0] not in dropped and pair[0] not in credentials]
    options = []
    if head.get("te") and "trailers" in head.tokens("te"):
        headers.append(("te", "trailers"))
        options.append("TE")
    protocols = framing.offered_protocols(head)
    if protocols:
        headers.append(("upgrade", ", ".join(protocols)))
        options.append("Upgrade")
    if options:
        headers.append(("connection", ", ".join(options)))
    return headers
