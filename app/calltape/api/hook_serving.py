"""The server of one conversation's hooks. It ends with its client, or after `limits.idle` of silence."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

import msgspec

from calltape.api.builtin_calls import BuiltinCalls
from calltape.api.hooking import ACCEPTED, READY, Handover
from calltape.api.serving import Server, open_server
from calltape.api.settings import SettingsSource
from calltape.clients.hooks import runtime
from calltape.clients.hooks.events import HookEvent
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.tasks import AGENT_SERVICE
from calltape_proxy.pipeline.agent_log import AgentLog
from calltape_proxy.runtime import ancestry, environment

_POLL_INTERVAL = 0.25
_LINGER = 2.0  # seconds of silence after the client has gone, in case that was only a shell that ran one hook


async def serve_hooks(client: str, given: bytes) -> int:
    """Serve the hooks that a `Handover` describes. Standard output gets one line: that it is ready, or why not."""
    handover = msgspec.json.decode(given, type=Handover)
    environment.restore()
    source = SettingsSource(
        handover.tape,
        handover.config,
        running_task=handover.running_task,
        default_config=Path(handover.default_config) if handover.default_config else None,
        service=AGENT_SERVICE,
    )
    try:
        async with open_server(source.load(), "live", standalone=True) as server:
            server.proxy.membership = handover.membership
            await _Conversation(server, client, handover).serve()
    except SetupError as error:
        with contextlib.suppress(OSError):
            os.write(1, f"{error}\n".encode())
        return 2
    return 0


class _Conversation:
    def __init__(self, server: Server, client: str, handover: Handover) -> None:
        self._server = server
        self._client = client
        self._handover = handover
        self._log = AgentLog(server.proxy, [client])
        self._calls = BuiltinCalls(self._log)
        self._connections = 0
        self._last_heard = time.monotonic()

    async def serve(self) -> None:
        await self._log.open()
        path, limit = self._handover.socket, self._server.proxy.message_limit
        listener = await asyncio.start_unix_server(self._answer, path, limit=limit)
        os.write(1, READY)
        try:
            while not self._server.stopping.is_set() and not self._is_over():
                await asyncio.sleep(_POLL_INTERVAL)
        finally:
            Path(path).unlink(missing_ok=True)
            listener.close()
            await self._calls.close()
            self._log.end()

    def _is_over(self) -> bool:
        silence = time.monotonic() - self._last_heard
        if self._connections or silence < _LINGER:
            return False
        if client := self._handover.client_process:  # one that is not known is taken to be running
            *_, pid, start = client.split()
            if not ancestry.is_running(int(pid), start):
                return True
        return silence > self._server.proxy.config.limits.idle and not self._calls.any_running

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Only ACCEPTED lets a tool run, so whatever goes wrong here refuses it."""
        self._connections += 1
        try:
            event = HookEvent(**jsontext.parse(await reader.readline()))
            refusal = await self._handle(event, reader)
            await self._server.proxy.recorder.commit()
            writer.write(refusal.encode(errors="replace") if refusal else ACCEPTED)
        except SetupError as error:
            writer.write(f"calltape could not record this. {error} Tell the user.".encode())
        except ValueError:
            writer.write(b"This is too large for calltape to read. See limits.message_mb.")
        finally:
            writer.close()
            self._connections -= 1
            self._last_heard = time.monotonic()

    async def _handle(self, event: HookEvent, reader: asyncio.StreamReader) -> str | None:
        if event.kind == "before":
            runtime.note_run(self._client)
            return await self._calls.start(event, hung_up=reader.read)
        if event.kind == "after":
            await self._calls.finish(event)
        elif event.text and event.kind == "prompt":
            self._log.prompt(event.text)
        elif event.text:
            self._log.answer(event.text)
        return None
