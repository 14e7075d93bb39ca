"""Starts a task, and lets a proxy or a hook find the task that it belongs to."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from calltape.api.settings import Settings, SettingsSource
from calltape_proxy.model.tasks import TASK_ID, Membership, new_task_id
from calltape_proxy.runtime import running_tasks
from calltape_proxy.runtime.running_tasks import RunningTask


@contextlib.contextmanager
def start_task(
    settings: Settings, *, keep_inputs: bool = False, playback: dict[str, Any] | None = None, is_offline: bool = False
) -> Iterator[RunningTask]:
    """Yield a new task, which the proxies and hooks among this process's descendants join during the block."""
    location = settings.location
    task = RunningTask(
        id=new_task_id(),
        tape=location.url or str(location.path),
        config=str(settings.config_path) if settings.config_path else None,
        keep_inputs=keep_inputs,
        playback=playback,
        is_offline=is_offline,
    )
    with running_tasks.register(task):
        yield task


def joined(source: SettingsSource) -> SettingsSource:
    """Return the source for a proxy's or a hook's own process.

    Under a running task that has the task's tape and key and, unless it names one itself, the task's configuration.
    """
    task = running_tasks.current()
    if task is None:
        return source
    key = running_tasks.inherited_variable(task, "CALLTAPE_KEY")
    if key:
        os.environ["CALLTAPE_KEY"] = key
    return dataclasses.replace(source, running_task=task)


def membership(settings: Settings, *, on_stdio: bool, conversation: str | None = None) -> Membership:
    """Return the task for the sessions of this process. `on_stdio` says that its client is the one that started it."""
    if settings.running_task:
        return Membership(task=settings.running_task.id)
    named = os.environ.get(running_tasks.VARIABLE, "").strip()
    if TASK_ID.fullmatch(named):
        return Membership(task=named)
    client = None
    if on_stdio:
        from calltape_proxy.runtime import ancestry

        client = ancestry.stdio_client()
    return Membership(label=named or None, conversation=conversation, client=client)
