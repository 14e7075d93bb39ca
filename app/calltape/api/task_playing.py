"""Runs an agent again, with its model and its services answered from a recorded task."""

import contextlib
from collections.abc import AsyncIterator, Collection, Sequence
from functools import partial

from calltape.api import joining, launching
from calltape.api.arguments import StrPath
from calltape.api.playback_host import PlaybackHost
from calltape.api.playing import load_settings, serves_stand_ins
from calltape.api.recordings import TaskRef, recording_key, spool_task
from calltape.api.serving import Server, open_server
from calltape.api.settings import SettingsSource
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.tasks import Membership
from calltape_proxy.pipeline.proxy import Proxy
from calltape_replay.playback.task.replay import PlaybackReport, Replay
from calltape_replay.playback.task.upstreams import RecordedUpstreams


async def play_task(
    source: SettingsSource,
    reference: TaskRef,
    command: Sequence[StrPath],
    *,
    live: Collection[str] = (),
    ignore: Collection[str] = (),
    values: str | None = None,
    strict: bool = False,
    label: str | None = None,
    standalone: bool = False,
) -> PlaybackReport:
    """Run an agent to its end, and return the report. A `standalone` run passes this process's signals on to it."""
    if not command:
        raise SetupError("Give the agent's command after --, such as: calltape playback task:last -- python agent.py")
    words = launching.agent_command(command)
    fake = serves_stand_ins(values, is_task=True)
    # What goes live needs its credentials, and the private values that it must not be sent.
    settings = source.load() if live else load_settings(source)
    task = await spool_task(source, reference)
    own_key = await recording_key(source, task.recordings[0]) is not None
    async with open_server(settings, "playback", standalone=False) as server, _live_proxy(server, live) as live_proxy:
        redactor = server.proxy.redactor
        replay = Replay(task, settings.config, redactor, live=live, ignore=ignore, fake=fake, own_key=own_key)
        replay.learn_command(words)
        host = PlaybackHost(server, live_proxy, replay.services)
        upstreams = partial(RecordedUpstreams, replay, server.proxy, live_proxy, host.is_listener)
        async with host.open() as address:
            with joining.start_task(settings, playback=address, is_offline=replay.is_offline) as running:
                live_proxy.membership = Membership(task=running.id)
                run, bypasses = await launching.launch(
                    server, running, words, label=label, upstreams=upstreams, standalone=standalone
                )
    replay.check_bypasses(bypasses)
    if live:
        replay.check_live_calls(await spool_task(source, f"task:{run.task}"))
    return replay.report(run.task, run.status, strict=strict)


@contextlib.asynccontextmanager
async def _live_proxy(server: Server, live: Collection[str]) -> AsyncIterator[Proxy]:
    """Yield the proxy for what is live, under the whole configuration. With nothing live, it is the playback's own."""
    played, settings = server.proxy, server.settings
    if not live:
        yield played
        return
    proxy = Proxy(settings.config, played.recorder, config_path=settings.config_path, redactor=played.redactor)
    proxy.logs_notes = False
    played.by_name = proxy.by_name  # so that a live model gets no declared value
    try:
        yield proxy
    finally:
        await proxy.close()
