"""The playback's side of each `calltape proxy` that its agent starts. See `playback_member`."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from calltape.api.listening import ListenOptions
from calltape.api.playback_member import Answer, Greeting, Member
from calltape.api.serving import Server
from calltape_proxy.model.errors import SetupError
from calltape_proxy.pipeline.pipeline import Pipeline
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.pipeline.session import Session
from calltape_proxy.protocols.message import Item, Message
from calltape_proxy.runtime.tasks import TaskSet
from calltape_proxy.transport import assembly
from calltape_proxy.transport.forward.origins import Origin
from calltape_proxy.transport.listener import Mount
from calltape_proxy.transport.target import Target
from calltape_replay.browser.factory import BROWSER_PAGES
from calltape_replay.playback.task.mounts import ServiceMount
from calltape_replay.playback.task.services import RecordedService, RecordedServices

_LAST_REPLIES = 2.0  # seconds; a subscription never ends by itself


class PlaybackHost:
    """`live` is the proxy for a live service that shares a listener with recorded ones."""

    def __init__(self, server: Server, live: Proxy, services: RecordedServices) -> None:
        self._server = server
        self._live = live
        self._services = services
        self._token = secrets.token_hex(16)
        self._listeners: list[Origin] = []
        self._members = TaskSet()

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[dict[str, Any]]:
        """Accept proxies during the block. Yield what they need in order to connect."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._members.start(self._serve(reader, writer))

        listening = await asyncio.start_server(accept, "127.0.0.1", 0, limit=self._server.proxy.message_limit)
        try:
            yield {"port": listening.sockets[0].getsockname()[1], "token": self._token}
        finally:
            listening.close()
            for member in self._members:
                member.cancel()
            await self._members.wait()

    def is_listener(self, where: Origin) -> bool:
        """Return whether this playback listens at an origin, for one of its agent's proxies."""
        return any(where.is_same(listener) for listener in self._listeners)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, ValueError):
            greeting = msgspec.json.decode(await reader.readline(), type=Greeting)
            if not secrets.compare_digest(greeting.token.encode(), self._token.encode()):
                return
            services = [self._services.named(one.name, one.protocol, one.address) for one in greeting.members]
            try:
                if all(service.is_live for service in services):
                    _send(writer, Answer(is_live=True))
                elif greeting.listen:
                    await self._listen(greeting.listen, greeting.members, services, reader, writer)
                else:
                    _send(writer, Answer())
                    await self._relay(services[0], reader, writer)
            except SetupError as error:
                _send(writer, Answer(error=str(error)))

    def _mount(self, member: Member, service: RecordedService) -> tuple[str, Mount]:
        name = member.prefix.removeprefix("/")
        if service.is_live:
            target = Target.configured(self._live.config, member.name)
            return name, assembly.mount_for(self._live, target, None, member.prefix, pages=BROWSER_PAGES)
        return name, ServiceMount(self._server.proxy, service, member.prefix)

    async def _listen(
        self,
        listen: ListenOptions,
        members: list[Member],
        services: list[RecordedService],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        mounts = dict(map(self._mount, members, services))
        async with self._server.listen(listen, mounts) as origin:
            where = Origin.of(origin)
            assert where
            self._listeners.append(where)
            try:
                served = [f"{one.name} at {origin}{self._server.proxy.redactor.text(one.path)}" for one in members]
                _send(writer, Answer(served=" and ".join(served)))
                await reader.read()
            finally:
                self._listeners.remove(where)

    async def _relay(
        self, service: RecordedService, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        async def emit(item: Item) -> None:
            if isinstance(item, Message) and not writer.is_closing():
                writer.write(item.line)

        proxy = self._server.proxy
        session = Session(proxy, service.session.service, service.playback.address)
        pipeline = Pipeline(session, service.playback.connection(), emit, ordered=True)
        exchanges = TaskSet()
        await pipeline.open()
        try:
            while line := await reader.readline():
                if not line.isspace():
                    exchanges.start(pipeline.exchange(proxy.read(line.rstrip(b"\r\n")), emit))
            await exchanges.wait(timeout=_LAST_REPLIES)
        finally:
            for exchange in exchanges:
                exchange.cancel()
            await pipeline.close()
            session.end()


def _send(writer: asyncio.StreamWriter, answer: Answer) -> None:
    writer.write(msgspec.json.encode(answer) + b"\n")
