"""Exports a session or a task to a file that can be shared, and imports one."""

import contextlib
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from calltape.api.deep import learn_from_recordings
from calltape.api.destinations import check_destination
from calltape.api.reading import stream_session
from calltape.api.recordings import SessionRef, is_task, spool_task
from calltape.api.results import CommandResult
from calltape.api.settings import Settings, SettingsSource
from calltape.api.streaming import temporary_file, write_json
from calltape.api.todays import TodaysRedaction, is_export, tape_key
from calltape_oracles.leaks.residue import Residue, residue
from calltape_oracles.leaks.sightings import PassageReader
from calltape_oracles.leaks.uninspected import BINARY_IN_TEXT, opaque_parts
from calltape_proxy.config.saving import save
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import MessageRecord, Recording
from calltape_proxy.model.tasks import ANSWER, PROMPT
from calltape_proxy.plugins.kinds import Exporter
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import importing, merging, reports
from calltape_proxy.tape.database import open_tape
from calltape_proxy.tape.exports import holds_task, spool_task_export, write_export
from calltape_proxy.tape.reredact import RecordRedactor
from calltape_proxy.tape.scratch import Lazy, Scratch, no_room
from calltape_proxy.tape.spool import Spool, SpooledTask, in_pages

NATIVE_FORMAT = "jsonl"
_SUFFIXES = {NATIVE_FORMAT: (".jsonl",), "har": (".har",), "html": (".html", ".htm")}
_BINARY_PARTS = ("image", "audio", "blob", "binary", BINARY_IN_TEXT)


class ExportResult(CommandResult):
    """An export. `uninspected` counts the images and other binary parts, which redaction cannot see into."""

    python_only = ("text", "screenshots")

    session: str
    file: str | None
    format: str
    calls: int
    uninspected: int
    text: str
    screenshots: list[str]
    personal: list[Residue] = []  # the fields that still look personal
    task: str | None = None  # set if a task was exported, and then `session` is its first


class ImportResult(CommandResult):
    """An imported session or task. `new` is false if the tape had it already."""

    id: str
    new: bool
    calls: int
    task: str | None = None  # `id` again, if that is a task's


class Exporters:
    """The built-in export formats and those of the plugins, under one configuration's redaction."""

    def __init__(self, settings: Settings) -> None:
        self.redactor = Redactor(tape_key(settings) or Key.random(), settings.config)
        builtin = [Exporter(name, partial(self.render, name=name), suffixes) for name, suffixes in _SUFFIXES.items()]
        self._by_name = settings.config.registry.by_name(Exporter, builtin)

    def choose(self, name: str | None, path: Path | None) -> str:
        """Return the format of this name, else the one for the file's suffix, else JSON Lines."""
        if name:
            if name.lower() not in self._by_name:
                raise SetupError(f"There is no export format '{name}'. The formats are: {', '.join(self._by_name)}.")
            return name.lower()
        suffix = path.suffix.lower() if path else None
        for exporter in self._by_name.values():
            if suffix in exporter.suffixes:
                return exporter.name
        return NATIVE_FORMAT

    def render(self, recording: Recording, name: str) -> str:
        """Return the text of an export. Raises Leftover if a private value is still in it."""
        spool = Spool.of(recording)
        RecordRedactor(self.redactor).rewrite([spool])
        with self.rendered([spool], None, name) as file:
            return _text_of(file)

    @contextlib.contextmanager
    def rendered(self, recordings: list[Spool], task_id: str | None, name: str) -> Iterator[IO[bytes]]:
        """Yield a temporary file with the export of a redacted task, or without a `task_id` of one session.

        Raises Leftover if a private value is still in it.
        """
        record_redactor = RecordRedactor(self.redactor)
        with temporary_file() as file:
            try:
                # Every format is made from what the native one reads back as, since that is what has been checked.
                written = write_export(file, recordings, task_id, record_redactor)
                if name != NATIVE_FORMAT:
                    file.seek(0)
                    file.truncate()
                    self._write(file, written, name, is_whole_task=task_id is not None)
                file.flush()
            except OSError as error:
                raise no_room(error) from None
            record_redactor.check_file(file)
            file.seek(0)
            yield file

    def _write(self, file: IO[bytes], task: SpooledTask, name: str, *, is_whole_task: bool) -> None:
        if name == "har":
            from calltape.reports.har import har

            write_json(file, har(task.recordings))
            return
        recording = _as_one_session(task) if is_whole_task else task.recordings[0]
        if name == "html":
            from calltape.reports.html import render_in_pieces

            pieces = render_in_pieces("session", stream_session(recording).as_json())
        else:
            pieces = iter([self._by_name[name].function(recording.load())])
        for piece in pieces:
            file.write(piece.encode("utf-8", "surrogatepass"))


async def export_session(
    source: SettingsSource,
    session: SessionRef,
    path: Path | None,
    *,
    format_name: str | None,
    screenshots: bool,
    deep: bool = False,
    keep_text: bool = True,
    copy_to: IO[bytes] | None = None,
) -> ExportResult:
    """Export a session, and write it to `path` if there is one. `screenshots` copies a run's beside that file.

    Without `keep_text`, the result's `text` is empty and the export is never whole in memory. `copy_to` gets it too.
    """
    settings = source.load()
    exporters = Exporters(settings)
    format_name = exporters.choose(format_name, path)
    if path:
        if path.is_dir():
            raise SetupError(f"{path} is a directory. Name a file, such as {path / 'session.jsonl'}.")
        check_destination(path, settings)
    elif screenshots:
        raise SetupError("--screenshots copies them beside the file, so -o must name one.")
    task = await spool_task(source, session)
    recordings, task_id = task.recordings, task.id if is_task(session) else None
    today = TodaysRedaction(settings, exporters.redactor)
    if not is_export(session):
        await today.load_learned(required=False)
    if deep:
        learn_from_recordings(in_pages(recordings), today.redactor)
    record_redactor = RecordRedactor(exporters.redactor)
    generation = record_redactor.generation
    changes = sum(map(today.rewrite, recordings))
    result = ExportResult(
        session=recordings[0].session.id,
        file=str(path) if path else None,
        format=format_name,
        calls=sum(len(recording.bare_calls) for recording in recordings),
        uninspected=_count_binary_parts(recordings),
        personal=residue(recordings),
        task=task_id,
        text="",
        screenshots=[],
    )
    if changes or record_redactor.generation != generation:  # what one session taught may have copies in another
        record_redactor.rewrite(recordings)
    with exporters.rendered(recordings, task_id, format_name) as file:
        if path:
            save(path, file)
        if copy_to:
            file.seek(0)
            shutil.copyfileobj(file, copy_to)
        if keep_text:
            result.text = _text_of(file)
    if path and screenshots:
        result.screenshots = await _copy_screenshots(settings, [one.session.id for one in recordings], path)
    return result


async def import_session(source: SettingsSource, path: Path) -> ImportResult:
    """Add an exported session or task to the tape. Raises Leftover if a private value would remain in it."""
    settings = source.load()
    task = spool_task_export(path)
    calls = sum(len(recording.bare_calls) for recording in task.recordings)
    async with open_tape(settings.location, settings.key(), create=True) as tape:
        redactor = Redactor(tape.key, settings.config)
        if holds_task(path):
            task_id, is_new = await importing.add_task(tape, task, redactor)
            return ImportResult(id=task_id, new=is_new, calls=calls, task=task_id)
        session_id, is_new = await importing.add(tape, task.recordings[0], redactor)
    return ImportResult(id=session_id, new=is_new, calls=calls)


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode("utf-8", "surrogatepass")


def _as_one_session(task: SpooledTask) -> Spool:
    """Return a task for a format that knows only sessions: calls named `service/tool`, and its words as notes."""
    story, record = task.story, task.story.record
    words = [(record.started, f"The user said: {prompt}") for prompt in story.prompts()]
    if story.answer() is not None:
        words.append((record.active, f"The agent answered: {story.answer()}"))
    notes = [
        MessageRecord(n=n, at=at, direction="none", kind="note", body=text) for n, (at, text) in enumerate(words, 1)
    ]
    heading = replace(task.recordings[0].session, id=task.id, label=record.label, service=", ".join(record.services))
    return merging.merge_parts([merging.Part(heading, [], notes), *map(_as_part, task.recordings)])


def _as_part(recording: Spool) -> merging.Part:
    session = recording.session
    calls = Lazy(lambda: (replace(call, name=f"{session.service}/{call.name}") for call in recording.bare_calls))
    messages = Lazy(lambda: (message for message in recording.messages if message.kind not in (PROMPT, ANSWER)))
    return merging.Part(session, calls, [] if session.protocol == "model" else messages)


def _count_binary_parts(recordings: list[Spool]) -> int:
    reader = PassageReader(Scratch())
    passages = (passage for recording in recordings for passage in reader.read(recording, recording.messages))
    return sum(what in _BINARY_PARTS for passage in passages for what in opaque_parts(passage))


async def _copy_screenshots(settings: Settings, session_ids: list[str], beside: Path) -> list[str]:
    async with open_tape(settings.location) as tape:
        originals = [path for id_ in session_ids for path in await reports.screenshots_of(tape, id_)]
    copies = []
    for original in dict.fromkeys(originals):
        copy = beside.with_name(f"{beside.stem}-{original.name}")
        save(copy, original.read_bytes())
        copies.append(str(copy))
    return copies
