"""Resolves a reference to a session or a task: an id, a unique prefix, a label, `last`, or an exported file."""

import os
from collections.abc import Iterable
from pathlib import Path

from calltape.api.arguments import StrPath
from calltape.api.settings import SettingsSource
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import Recording, SessionRecord
from calltape_proxy.model.tasks import Task, TaskRecord
from calltape_proxy.privacy.key import Key
from calltape_proxy.runtime import log
from calltape_proxy.tape import merging, reader, tasks
from calltape_proxy.tape.database import Tape, open_tape
from calltape_proxy.tape.spool import Spool, SpooledTask

SessionRef = StrPath | SessionRecord | Recording | TaskRecord | Task
"""An id, a unique prefix, a label, `"last"`, an exported file, an item of `sessions()`, or a loaded recording.

For a task: one of the first four after `"task:"`, an exported task, an item of `tasks()`, or a loaded task.
"""

TaskRef = SessionRef
TASK_PREFIX = "task:"


async def find_session(source: SettingsSource, reference: SessionRef) -> SessionRecord | Path:
    """Return the session on the tape, or the exported file, that a reference names.

    A file with a suffix is an export. A bare word is first looked up on the tape, where it may be a label.
    """
    name = reference_name(reference)
    path = Path(name)
    is_file = os.path.isfile(name)
    if is_file and path.suffix:
        return path
    try:
        async with open_tape(source.tape_location()) as tape:
            session = await reader.find_session(tape, name)
            if session.label == name:
                await _mention_others(tape, session, name)
            return session
    except SetupError:
        if is_file:
            return path
        raise


async def _mention_others(tape: Tape, session: SessionRecord, label: str) -> None:
    labelled = await reader.list_sessions(tape, reader.Filter(label=label))
    if len(labelled) > 1:
        log.say(
            f"The label '{label}' names {len(labelled)} sessions. This is the newest, {session.id}. "
            f"Use task:{label} for its whole task, or see the others with `calltape sessions --label`."
        )
    elif not session.is_with_service:
        log.say(f"This is only the agent's own session. Use task:{label} for its whole task.")


async def find_task(source: SettingsSource, reference: TaskRef) -> TaskRecord | Path:
    """Return the task on the tape, or the exported file, that a reference to a task names."""
    name = reference_name(reference)
    if not name.startswith(TASK_PREFIX):
        return Path(name)
    name = name.removeprefix(TASK_PREFIX)
    if os.path.isfile(name) and Path(name).suffix:
        return Path(name)
    async with open_tape(source.tape_location()) as tape:
        return await tasks.find_task(tape, name)


def reference_name(reference: SessionRef) -> str:
    """Return a reference as the command line would spell it."""
    if isinstance(reference, Recording):
        return reference.session.id
    if isinstance(reference, SessionRecord):
        return reference.id
    if isinstance(reference, Task | TaskRecord):
        return TASK_PREFIX + reference.id
    return os.fspath(reference)


def is_task(reference: SessionRef) -> bool:
    """Return whether a reference names a task: `task:REF`, an exported task, an item of `tasks()` or a loaded task."""
    if isinstance(reference, Recording | SessionRecord):
        return False
    name = reference_name(reference)
    if name.startswith(TASK_PREFIX):
        return True
    if not os.path.isfile(name):
        return False
    from calltape_proxy.tape.exports import holds_task

    return holds_task(Path(name))


async def load_task(source: SettingsSource, reference: TaskRef) -> Task:
    """Return the whole task that a reference names. A reference to a session gives a task of that session alone."""
    if isinstance(reference, Task):
        return reference
    if not is_task(reference):
        recording = await load_recording(source, reference)
        return Task(id=recording.session.task_id, recordings=[recording])
    found = await find_task(source, reference)
    if isinstance(found, Path):
        from calltape_proxy.tape.exports import read_task_export

        return read_task_export(found)
    async with open_tape(source.tape_location()) as tape:
        return await tasks.load_task(tape, found.id)


async def spool_task(source: SettingsSource, reference: TaskRef) -> SpooledTask:
    """Return what `load_task` does, without holding it in memory."""
    if isinstance(reference, Task):
        return SpooledTask.of(reference)
    if not is_task(reference):
        recording = await spool_recording(source, reference)
        return SpooledTask(recording.session.task_id, [recording])
    found = await find_task(source, reference)
    if isinstance(found, Path):
        from calltape_proxy.tape.exports import spool_task_export

        return spool_task_export(found)
    async with open_tape(source.tape_location()) as tape:
        return await tasks.spool_task(tape, found.id)


async def spool_recording(source: SettingsSource, reference: SessionRef) -> Spool:
    """Return what `load_recording` does, without holding it in memory."""
    if isinstance(reference, Recording):
        return Spool.of(reference)
    if is_task(reference):
        return _one_service(await spool_task(source, reference), None)
    found = await find_session(source, reference)
    if isinstance(found, Path):
        from calltape_proxy.tape.exports import spool_export

        return spool_export(found)
    async with open_tape(source.tape_location()) as tape:
        return await reader.spool(tape, found.id)


async def load_recording(source: SettingsSource, reference: SessionRef, service: str | None = None) -> Recording:
    """Return the whole session that a reference names.

    For a task, that is all its sessions with one service, as one. `service` says which, if the task has several.
    """
    if isinstance(reference, Recording):
        return reference
    if is_task(reference):
        return _one_service(await spool_task(source, reference), service).load()
    found = await find_session(source, reference)
    if isinstance(found, Path):
        from calltape_proxy.tape.exports import read_export

        return read_export(found)
    async with open_tape(source.tape_location()) as tape:
        return await reader.load(tape, found.id)


def _one_service(task: SpooledTask, name: str | None) -> Spool:
    services = merging.by_service(task)
    if not services:
        raise SetupError(f"The task {task.id} has no session with a service. See `calltape show task:{task.id}`.")
    chosen = [one for one in services if one.session.service == name] or [one for one in services if one.calls]
    chosen = chosen or services
    if len(chosen) > 1:
        choices = ", ".join(f"{one.session.id} ({one.session.service})" for one in chosen)
        raise SetupError(f"This takes one service, and the task {task.id} has several. Name a session: {choices}.")
    return chosen[0]


async def load_recordings(source: SettingsSource, references: Iterable[SessionRef]) -> list[Recording]:
    """Return the sessions that the references name, in their order. A task stands for its sessions with services."""
    recordings = []
    for reference in references:
        if is_task(reference):
            recordings += (await load_task(source, reference)).service_recordings
        else:
            recordings.append(await load_recording(source, reference))
    return recordings


async def recording_key(source: SettingsSource, recording: Recording | Spool) -> Key | None:
    """Return the key of a recording's placeholders, if the tape in force is the one that made it."""
    try:
        async with open_tape(source.tape_location()) as tape:
            found = await reader.list_sessions(tape, reader.Filter(session=recording.session.id))
            if not found or found[0].origin == "import":
                return None
            await tape.check_key()
            return tape.key
    except SetupError:
        return None
