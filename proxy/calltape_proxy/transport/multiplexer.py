"""Shares one two-way channel among many exchanges, and finds the exchange that each incoming message is for."""

import asyncio
import itertools
import sys
from collections.abc import Awaitable, Callable

from calltape_proxy.model.errors import ServiceError
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.message import Message
from calltape_proxy.protocols.service import Emit
from calltape_proxy.transport.budget import UNDELIVERED_BYTES, Budget

Send = Callable[[Message], Awaitable[None]]
_BACKLOG = 256
_KEYS = (str, int, float)


class _Exchange:
    """A request or a batch that waits for its replies. None in its inbox ends it.

    An `asyncio.Queue` for each request would cost as much as all the rest of the relay.
    """

    __slots__ = ("arrival", "has_room", "inbox", "unanswered", "undelivered")

    def __init__(self, ids: list[object]) -> None:
        self.unanswered = set(ids)
        self.inbox: list[Message | ServiceError | None] = []
        self.undelivered = 0  # bytes
        self.arrival: asyncio.Future[None] | None = None
        self.has_room: asyncio.Event | None = None  # made once the inbox is full

    def put(self, item: Message | ServiceError | None) -> None:
        self.inbox.append(item)
        if self.arrival and not self.arrival.done():
            self.arrival.set_result(None)

    def take(self) -> Message | ServiceError | None:
        if self.has_room:
            self.has_room.set()
        return self.inbox.pop(0)

    async def room(self) -> None:
        while len(self.inbox) >= _BACKLOG:
            self.has_room = self.has_room or asyncio.Event()
            self.has_room.clear()
            await self.has_room.wait()


class RequestMultiplexer:
    """Sends with `send`, and is given each incoming message through `route`."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._by_id: dict[object, _Exchange] = {}
        self._by_token: dict[object, _Exchange] = {}
        self._aliases = (f"calltape-alias-{number}" for number in itertools.count(1))
        self._failure: str | None = None
        self._budget = Budget(UNDELIVERED_BYTES)

    @property
    def busy(self) -> bool:
        """Whether any request is unanswered."""
        return bool(self._by_id)

    async def exchange(self, message: Message, reply: Emit) -> None:
        """Send a message, and give `reply` what is routed to it until it is answered. Raises ServiceError."""
        if self._failure:
            raise ServiceError(self._failure, sent=False)
        original, alias = message.id, None
        if message.is_request and original in self._by_id:  # two HTTP requests may both be id 1
            alias = next(self._aliases)
            message = rpc.with_id(message, alias)
        ids: list[object] = [message.id]
        if not message.is_request:
            ids = [part.id for part in message.parts or () if part.is_request]
        if not ids:
            if message.method == "notifications/cancelled":
                await self._enqueue(self._find(self._by_id, message.params.get("requestId")), None)
            await self._send(message)
            return
        exchange, token = _Exchange(ids), rpc.meta(message).get("progressToken")
        for id_ in ids:
            self._by_id[id_] = exchange
        if isinstance(token, _KEYS):
            self._by_token.setdefault(token, exchange)
        try:
            await self._send(message)
            while True:
                if not exchange.inbox:
                    exchange.arrival = asyncio.get_running_loop().create_future()
                    await exchange.arrival
                item = exchange.take()
                if item is None:
                    break
                if isinstance(item, ServiceError):
                    raise item
                await reply(_with_original_id(item, original) if alias else item)
                self._release(exchange, len(item.raw))
                if not (exchange.unanswered or exchange.inbox):
                    break
        except asyncio.CancelledError:
            self._remove(exchange, ids, token)  # first, since the service may not read until it has been read from
            if exchange.unanswered and message.is_request and not self._failure:
                await self._send(rpc.notification("notifications/cancelled", {"requestId": message.id}))
            raise
        finally:
            self._remove(exchange, ids, token)

    def stop_pushing_back(self) -> None:
        """Lift the limit, so that the last messages of a service that has ended are read before its exchanges fail."""
        self._budget.resize(sys.maxsize)

    def route_at_once(self, message: Message) -> bool:
        """Give a single reply to its exchange if that needs no waiting. Otherwise return False, and change nothing."""
        exchange, size = self._by_id.get(message.id), len(message.raw)
        if exchange is None or exchange.inbox or not (message.is_reply and self._budget.fits(size)):
            return False
        del self._by_id[message.id]
        exchange.unanswered.discard(message.id)
        exchange.undelivered += size
        self._budget.take(size)
        exchange.put(message)
        return True

    async def route(self, message: Message) -> bool:
        """Give a message to its exchange, or return False if it has none. Waits while too much is undelivered."""
        await self._budget.room(len(message.raw))
        if message.parse_error and message.is_too_complex:
            reason = f"The service's reply {message.parse_error.text}."
            return await self.fail_one(rpc.sniff_id(message.raw, message.raw), reason)
        if message.method == "notifications/progress":
            exchange = self._find(self._by_token, message.params.get("progressToken"))
        elif message.method:
            exchange = self._find(self._by_id, rpc.meta(message).get(rpc.SUBSCRIPTION))
        else:
            exchange = self._mark_answered(message)
            # A service that takes no batches says so with an error that has no id.
            batch = self._waiting_batch() if message.is_reply and message.id is None else None
            if batch:
                await self._enqueue(batch, message)
                return await self._enqueue(batch, None)
        return await self._enqueue(exchange, message)

    async def fail_one(self, id_: object, reason: str) -> bool:
        """Fail the exchange that waits for this id. Return False if there is none."""
        return await self._enqueue(self._find(self._by_id, id_), ServiceError(reason))

    async def fail(self, reason: str) -> None:
        """Fail every exchange, and refuse any later one."""
        self._failure = reason
        for exchange in set(self._by_id.values()):
            await self._enqueue(exchange, ServiceError(reason))

    def _mark_answered(self, message: Message) -> _Exchange | None:
        """Note the replies in a message or a batch, and return the exchange of the first."""
        first = None
        for part in message.parts or [message]:
            exchange = self._by_id.pop(part.id, None) if part.is_reply else None
            if exchange:
                exchange.unanswered.discard(part.id)
                first = first or exchange
        return first

    def _remove(self, exchange: _Exchange, ids: list[object], token: object) -> None:
        for id_ in ids:
            if self._by_id.get(id_) is exchange:
                del self._by_id[id_]
        if token is not None and self._find(self._by_token, token) is exchange:
            del self._by_token[token]
        while exchange.inbox:
            exchange.take()
        if exchange.undelivered:
            self._release(exchange, exchange.undelivered)

    def _release(self, exchange: _Exchange, size: int) -> None:
        exchange.undelivered -= size
        self._budget.release(size)

    def _waiting_batch(self) -> _Exchange | None:
        return next((exchange for exchange in self._by_id.values() if len(exchange.unanswered) > 1), None)

    @staticmethod
    def _find(table: dict[object, _Exchange], key: object) -> _Exchange | None:
        return table.get(key) if isinstance(key, _KEYS) else None

    async def _enqueue(self, exchange: _Exchange | None, item: Message | ServiceError | None) -> bool:
        if exchange is None:
            return False
        if isinstance(item, Message):
            exchange.undelivered += len(item.raw)
            self._budget.take(len(item.raw))
        await exchange.room()
        exchange.put(item)
        return True


def _with_original_id(message: Message, id_: object) -> Message:
    if message.is_reply:
        return rpc.with_id(message, id_)
    if rpc.SUBSCRIPTION in rpc.meta(message):
        return rpc.with_params(message, {**message.params, "_meta": {**rpc.meta(message), rpc.SUBSCRIPTION: id_}})
    return message
