"""Keeps the HTTP statuses of an anonymous connection, which tell a refusal from a service that is down."""

from calltape_proxy.model.errors import CREDENTIAL_REFUSALS, ServiceError
from calltape_proxy.protocols.message import Item, Message
from calltape_proxy.protocols.service import Emit, Link, Service


class StatusWatcher:
    """A service behind the pipeline, whose own replies do not say with which status a request was rejected."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._statuses: list[int] = []

    @property
    def status(self) -> int | None:
        """The status of the requests since `reset`: a 401 or 403 if there was one, and otherwise the last."""
        for status in self._statuses:
            if status in CREDENTIAL_REFUSALS:
                return status
        return self._statuses[-1] if self._statuses else None

    def reset(self) -> None:
        """Forget the requests so far."""
        self._statuses.clear()

    async def open(self, link: Link) -> None:
        await self._service.open(link)

    async def exchange(self, message: Message, reply: Emit) -> None:
        async def receive(item: Item) -> None:
            if isinstance(item, Message) and item.head:
                self._statuses.append(item.head.status)
            await reply(item)

        try:
            await self._service.exchange(message, receive)
        except ServiceError as error:
            if error.status is not None:
                self._statuses.append(error.status)
            raise

    async def close(self) -> None:
        await self._service.close()
