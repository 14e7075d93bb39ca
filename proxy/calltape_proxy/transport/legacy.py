"""A service on the legacy HTTP+SSE transport: requests go by POST, and everything comes back on one stream."""

import asyncio

from calltape_proxy.model.errors import ServiceError
from calltape_proxy.oauth.challenge import scope_advice
from calltape_proxy.protocols.message import Head, Headers, Item, Message
from calltape_proxy.protocols.service import Emit, Link
from calltape_proxy.protocols.urls import request_target, same_origin_target
from calltape_proxy.transport.cookies import Cookies
from calltape_proxy.transport.http_service import HttpService, response_head
from calltape_proxy.transport.multiplexer import RequestMultiplexer

_ENDPOINT_TIMEOUT = 10.0
_STATUS_ADVICE = {
    401: "Give it credentials with --header, or run `calltape login`.",
    403: "Check the credentials.",
    404: "Check the URL. If the session had expired, the next request opens a new one.",
}


def status_error(head: Head) -> ServiceError:
    """Return the error for an HTTP status where a message was due. The body is left out: it may be a whole page."""
    advice = scope_advice(head) or _STATUS_ADVICE.get(head.status, "")
    if not advice and 300 <= head.status < 400:
        advice = "That is a redirect to another origin; use that URL."
    was_rejected = 300 <= head.status < 500
    text = f"The service answered HTTP {head.status}. {advice}".strip()
    return ServiceError(text, sent=not was_rejected, status=head.status)


class LegacyService:
    """A `Service` on HTTP+SSE. `headers` are the agent's own, such as its credentials."""

    def __init__(self, http: HttpService, headers: Headers | None = None, cookies: Cookies | None = None) -> None:
        self._http = http
        self._cookies = cookies or Cookies(http.upstream.origin)
        self._headers = headers or []
        self._multiplexer = RequestMultiplexer(self._post)
        self._posting = asyncio.Lock()
        self._stream: asyncio.Task[None] | None = None
        self._link: Link | None = None

    async def open(self, link: Link) -> None:
        self._link = link

    async def connect(self) -> None:
        """Open the event stream, if need be. Raises ServiceError unless it names an endpoint."""
        if self._stream is None:
            self._endpoint: asyncio.Future[str] = asyncio.get_running_loop().create_future()
            self._stream = asyncio.create_task(self._listen())
        await asyncio.wait([self._endpoint], timeout=_ENDPOINT_TIMEOUT)
        failure: BaseException | None = ServiceError("The service sent no endpoint event.", sent=False)
        if self._endpoint.done():
            failure = self._endpoint.exception()
        if failure:
            await self.close()
            raise failure

    async def exchange(self, message: Message, reply: Emit) -> None:
        await self._multiplexer.exchange(message, reply)

    async def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.cancel()
            await asyncio.wait([stream])

    async def _post(self, message: Message) -> None:
        async def check(item: Item) -> None:
            response = response_head(item)
            if response:
                self._cookies.keep(head.target, response)
                if response.status >= 300:
                    raise status_error(response)

        # Messages set out in order, but a service that answers a POST only when it is done must not block the next.
        async with self._posting:
            await self.connect()
            head = Head([*self._headers, ("content-type", "application/json")], "POST", self._endpoint.result())
            posting = asyncio.create_task(self._http.exchange(message.carried(self._cookies.added_to(head)), check))
            await asyncio.wait([posting], timeout=0.2)
        await posting

    async def _listen(self) -> None:
        head = Head([*self._headers, ("accept", "text/event-stream")], "GET", request_target(self._http.url))
        reason = "The service closed its event stream."
        status = None
        try:
            await self._http.exchange(Message.parse(b"", self._cookies.added_to(head)), self._receive)
        except ServiceError as error:
            reason, status = str(error), error.status
        if not self._endpoint.done():
            self._endpoint.set_exception(ServiceError(reason, sent=False, status=status))
            return
        failed = self._multiplexer.busy
        await self._multiplexer.fail(reason)
        if self._link:
            self._link.gone(reason, failed=failed)

    async def _receive(self, item: Item) -> None:
        if isinstance(item, Head):
            self._cookies.keep(request_target(self._http.url), item)
        if not isinstance(item, Message):
            return
        if item.head:
            raise status_error(item.head)
        if item.event and item.event.field(b"event") == "endpoint":
            target = same_origin_target(self._http.url, item.raw.decode("utf-8", "replace"))
            if target is None:
                raise ServiceError("The service's endpoint event names another origin, where credentials must not go.")
            if not self._endpoint.done():
                self._http.upstream.add_endpoint(target)
                self._endpoint.set_result(target)
        elif item.raw and self._link and not await self._multiplexer.route(item):
            await self._link.unsolicited(item)
        await asyncio.sleep(0)
