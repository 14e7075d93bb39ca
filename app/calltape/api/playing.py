"""Serves a recording in place of its service."""

import contextlib
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from pathlib import Path

from calltape.api.arguments import check_choice
from calltape.api.listening import ListenOptions
from calltape.api.recordings import SessionRef, is_task, recording_key, spool_recording
from calltape.api.serving import Server, open_server
from calltape.api.settings import Settings, SettingsSource
from calltape.api.wiring import temporary_tape
from calltape_proxy.config.loading import load_config
from calltape_proxy.config.schema import Config
from calltape_proxy.model.errors import SetupError
from calltape_proxy.pipeline.session import Session
from calltape_proxy.runtime import log
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.tape.spool import Spool
from calltape_proxy.transport.stdio_agent import StdioAgent
from calltape_replay.playback.misses import Miss
from calltape_replay.playback.service import Playback

VALUES = ("fake", "placeholders")


@dataclass(frozen=True)
class PlaybackServer:
    """A recording that is being served at `url`. `misses` grows with each request that it has no answer for."""

    url: str
    misses: list[Miss]

    def __str__(self) -> str:
        return self.url


class PlaybackMissError(AssertionError):
    """A strict playback got requests that the recording has no answer for."""

    def __init__(self, misses: list[Miss]) -> None:
        super().__init__("\n".join(miss.text for miss in misses))
        self.misses = misses


async def play_on_stdio(
    source: SettingsSource,
    session: SessionRef,
    *,
    ignore: Collection[str],
    label: str | None,
    values: str | None = None,
) -> tuple[int, list[Miss]]:
    """Serve the agent on this process's stdio until it ends. Return the exit status and the misses."""
    fake = serves_stand_ins(values, is_task=is_task(session))
    settings = load_settings(source)
    recording = await spool_recording(source, session)
    if recording.session.protocol == "api":
        raise SetupError("This is a recording of an API, whose clients speak HTTP. Add --listen 127.0.0.1:8080.")
    own_key = await recording_key(source, recording) is not None
    async with open_server(settings, "playback", standalone=True) as server:
        playback = Playback(
            recording, server.proxy.redactor, ignore=ignore, on_miss=_log_miss, own_key=own_key, fake=fake
        )
        agent_session = Session(server.proxy, recording.session.service, playback.address, label=label)
        agent = StdioAgent(agent_session, playback, server.stopping)
        await agent.open()
        _announce(server, recording, "on stdio.")
        return await agent.serve(), playback.misses


@contextlib.asynccontextmanager
async def play_on_http(
    source: SettingsSource,
    session: SessionRef,
    listen: ListenOptions,
    *,
    ignore: Collection[str],
    label: str | None,
    values: str | None = None,
    isolated: bool = False,
    standalone: bool = False,
) -> AsyncIterator[tuple[PlaybackServer, Server]]:
    """Serve agents on HTTP.

    An `isolated` playback records to a temporary tape, and takes only faults and redaction from a configuration that
    the caller named.
    """
    from calltape_replay.playback.mount import PlaybackMount

    fake = serves_stand_ins(values, is_task=is_task(session))
    async with contextlib.AsyncExitStack() as stack:
        if isolated:
            config = load_config(Path(source.config), secrets=False) if source.config else Config()
            settings = Settings(config, None, stack.enter_context(temporary_tape()))
            source = SettingsSource(source.tape)
        else:
            settings = load_settings(source)
        recording = await spool_recording(source, session)
        key = await recording_key(source, recording)
        server = await stack.enter_async_context(open_server(settings, "playback", standalone=standalone, key=key))
        playback = Playback(
            recording,
            server.proxy.redactor,
            ignore=ignore,
            on_miss=_log_miss if standalone else lambda miss: None,
            scheme="https" if listen.tls else "http",
            own_key=key is not None,
            fake=fake,
        )
        mount = PlaybackMount(server.proxy, playback, label)
        origin = await stack.enter_async_context(server.listen(listen, {"": mount}))
        url = origin if mount.is_api else f"{origin}/mcp"
        _announce(server, recording, f"at {url} ")
        yield PlaybackServer(url, playback.misses), server


def serves_stand_ins(values: str | None, *, is_task: bool) -> bool:
    """Return whether placeholders are served as stand-ins, given the user's choice of `VALUES`, if any."""
    check_choice("values", values, VALUES)
    return is_task if values is None else values == "fake"


def load_settings(source: SettingsSource) -> Settings:
    """The service is not reached, so its credentials need not be set. Private values that are set stay off the tape."""
    try:
        return source.load()
    except SetupError:
        return source.load(secrets=False)


def _announce(server: Server, recording: Spool, where: str) -> None:
    server.announce(f"Playing back {counted(len(recording.calls), 'call')} of session {recording.session.id} {where}")


def _log_miss(miss: Miss) -> None:
    log.say(miss.text)
