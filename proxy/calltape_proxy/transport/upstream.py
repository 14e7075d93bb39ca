"""HTTP requests to a service, sent as given: no redirects, cookies, added headers, decoding or silent resending."""

import ssl
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from calltape_proxy.config import ServiceConfig
from calltape_proxy.errors import ServiceError, SetupError
from calltape_proxy.transport.addresses import company_proxy, own_headers
from calltape_proxy.wire.message import Head

Credentials = Callable[[], Awaitable[dict[str, str]]]
HOP_BY_HOP = frozenset(
    (
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    )
)
_NOT_SENT = HOP_BY_HOP | {"host", "content-length", "expect"}
_CONNECT_TIMEOUT = 30


class Response:
    def __init__(self, response: aiohttp.ClientResponse, origin: str) -> None:
        self._response = response
        self._origin = origin
        pairs = [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in response.raw_headers]
        self.head = Head([pair for pair in pairs if pair[0] not in HOP_BY_HOP], status=response.status)

    @property
    def complete(self) -> bool:
        """Whether all of the body has been read."""
        return self._response.content.at_eof()

    async def read(self) -> bytes:
        """The next piece of the body, still in its content coding. Empty at the end."""
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, OSError):
            raise ServiceError(f"The service at {self._origin} hung up in the middle of its reply.") from None

    def close(self) -> None:
        self._response.release() if self._response.content.is_eof() else self._response.close()


class Upstream:
    """One origin. The configured credentials go to it and nowhere else."""

    def __init__(self, url: str, settings: ServiceConfig, credentials: Credentials | None = None) -> None:
        parts = urlsplit(url)
        self.origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._headers = own_headers(url, settings)
        self._credentials = credentials
        self._proxy = company_proxy(url, settings)
        self._tls = _tls(settings.ca) if settings.ca or "https" in (parts.scheme, (self._proxy or "")[:5]) else None
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    async def request(self, head: Head, body: bytes, *, repeatable: bool) -> Response:
        """A kept connection can die unannounced, and then nobody knows whether the request ran.

        So only a request that is safe to repeat uses one, and is tried once more. Any other gets a new connection.
        """
        own = {**await self._credentials(), **self._headers} if self._credentials else self._headers
        headers = [pair for pair in head.headers if pair[0] not in _NOT_SENT and pair[0] not in own]
        headers += own.items()
        url = URL(self.origin + head.target, encoded=True)
        for kept in (True, False) if repeatable else (False,):
            try:
                response = await self._session(kept).request(
                    head.method, url, headers=headers, data=body or None, allow_redirects=False, proxy=self._proxy
                )
                return Response(response, self.origin)
            except (aiohttp.ClientError, OSError, ValueError) as error:
                failure = self._explain(error)
                if not failure.sent:
                    break
        raise failure

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()
        self._sessions.clear()

    def _session(self, kept: bool) -> aiohttp.ClientSession:
        if kept not in self._sessions:
            session = self._sessions[kept] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, force_close=not kept, ssl=self._tls or True),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
                auto_decompress=False,
                max_field_size=1 << 17,
            )
            session._retry_connection = False  # or it would send a PUT or DELETE twice; there is no public switch
        return self._sessions[kept]

    def _explain(self, error: Exception) -> ServiceError:
        where = f"the service at {self.origin}"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            why = getattr(error.certificate_error, "verify_message", "it is not trusted")
            return ServiceError(f"The certificate of {where} was refused: {why}. Name its CA with --ca.", sent=False)
        if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
            return ServiceError(
                f"The company proxy did not connect to {where}. Check --upstream-proxy or HTTPS_PROXY.", sent=False
            )
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return ServiceError(f"Cannot connect to {where}. Check that it is running, and its address.", sent=False)
        if isinstance(error, ValueError):
            return ServiceError(f"The request for {where} has a header or path that HTTP does not allow.", sent=False)
        return ServiceError(f"The service at {self.origin} hung up without a valid reply.")


def _tls(ca: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        if ca:
            context.load_verify_locations(ca)
    except OSError as error:
        raise SetupError(f"Cannot read the CA file {ca}: {error.strerror}. It must hold PEM certificates.") from None
    return context
