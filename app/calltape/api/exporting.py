"""Exports a session or a task to a file that can be shared, and imports one."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from calltape.api.deep import learn_from_recordings
from calltape.api.destinations import check_destination
from calltape.api.reading import view_session
from calltape.api.recordings import SessionRef, is_task, load_task
from calltape.api.results import CommandResult
from calltape.api.settings import Settings, SettingsSource
from calltape.api.todays import TodaysRedaction, is_export, tape_key
from calltape_oracles.leaks import Audit
from calltape_oracles.leaks.residue import Residue, residue
from calltape_proxy.config.saving import save
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import MessageRecord, Recording
from calltape_proxy.model.tasks import ANSWER, PROMPT, Task
from calltape_proxy.plugins.kinds import Exporter
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import importing, merging, reports
from calltape_proxy.tape.database import open_tape
from calltape_proxy.tape.exports import (
    export_text,
    holds_task,
    parse_export,
    parse_task_export,
    read_export,
    read_task_export,
    task_export_text,
)
from calltape_proxy.tape.reredact import RecordRedactor

NATIVE_FORMAT = "jsonl"
_BINARY_PARTS = ("image", "audio", "blob", "binary")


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
        builtin = (
            Exporter(NATIVE_FORMAT, partial(export_text, redactor=self.redactor), (".jsonl",)),
            Exporter("har", _har_text, (".har",)),
            Exporter("html", _html_text, (".html", ".htm")),
        )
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
        if name != NATIVE_FORMAT:
            # Writing the native format is what redacts a recording again, so the others start from its result.
            recording = parse_export(export_text(recording, self.redactor), "The export")
        text = self._by_name[name].function(recording)
        RecordRedactor(self.redactor).check_file(text)
        return text

    def render_task(self, task: Task, name: str) -> str:
        """Return the text of a task's export, as `render` does a session's."""
        text = task_export_text(task, self.redactor)
        if name == "har":
            text = _har_text(*parse_task_export(text, "The export").recordings)
        elif name != NATIVE_FORMAT:
            text = self._by_name[name].function(_as_one_session(parse_task_export(text, "The export")))
        RecordRedactor(self.redactor).check_file(text)
        return text


async def export_session(
    source: SettingsSource,
    session: SessionRef,
    path: Path | None,
    *,
    format_name: str | None,
    screenshots: bool,
    deep: bool = False,
) -> ExportResult:
    """Export a session, and write it to `path` if there is one. `screenshots` copies a run's beside that file."""
    settings = source.load()
    exporters = Exporters(settings)
    format_name = exporters.choose(format_name, path)
    if path:
        if path.is_dir():
            raise SetupError(f"{path} is a directory. Name a file, such as {path / 'session.jsonl'}.")
        check_destination(path, settings)
    elif screenshots:
        raise SetupError("--screenshots copies them beside the file, so -o must name one.")
    task = await load_task(source, session)
    today = TodaysRedaction(settings, exporters.redactor)
    if not is_export(session):
        await today.load_learned(required=False)
    if deep:
        learn_from_recordings(task.recordings, today.redactor)
    task = replace(task, recordings=[today.apply(recording) for recording in task.recordings])
    recording, is_whole_task = task.recordings[0], is_task(session)
    text = exporters.render_task(task, format_name) if is_whole_task else exporters.render(recording, format_name)
    copies = []
    if path:
        save(path, text.encode())
        if screenshots:
            copies = await _copy_screenshots(settings, task.record.sessions, path)
    return ExportResult(
        session=recording.session.id,
        file=str(path) if path else None,
        format=format_name,
        calls=sum(len(one.calls) for one in task.recordings),
        uninspected=sum(map(_count_binary_parts, task.recordings)),
        personal=residue(task.recordings),
        task=task.id if is_whole_task else None,
        text=text,
        screenshots=copies,
    )


async def import_session(source: SettingsSource, path: Path) -> ImportResult:
    """Add an exported session or task to the tape. Raises Leftover if a private value would remain in it."""
    settings = source.load()
    if holds_task(path):
        task = read_task_export(path)
        async with open_tape(settings.location, settings.key(), create=True) as tape:
            task_id, is_new = await importing.add_task(tape, task, Redactor(tape.key, settings.config))
        return ImportResult(id=task_id, new=is_new, calls=sum(len(one.calls) for one in task.recordings), task=task_id)
    recording = read_export(path)
    async with open_tape(settings.location, settings.key(), create=True) as tape:
        session_id, is_new = await importing.add(tape, recording, Redactor(tape.key, settings.config))
    return ImportResult(id=session_id, new=is_new, calls=len(recording.calls))


def _as_one_session(task: Task) -> Recording:
    """Return a task for a format that knows only sessions: calls named `service/tool`, and its words as notes."""
    recordings = []
    for recording in task.recordings:
        calls = [replace(call, name=f"{recording.session.service}/{call.name}") for call in recording.calls]
        messages = [message for message in recording.messages if message.kind not in (PROMPT, ANSWER)]
        recordings.append(
            replace(recording, calls=calls, messages=[] if recording.session.protocol == "model" else messages)
        )
    record = task.record
    words = [(record.started, f"The user said: {prompt}") for prompt in task.prompts()]
    if task.answer() is not None:
        words.append((record.active, f"The agent answered: {task.answer()}"))
    notes = [
        MessageRecord(n=n, at=at, direction="none", kind="note", body=text) for n, (at, text) in enumerate(words, 1)
    ]
    heading = replace(recordings[0].session, id=task.id, label=record.label, service=", ".join(record.services))
    return merging.merge([Recording(session=heading, calls=[], messages=notes), *recordings])


def _har_text(*recordings: Recording) -> str:
    from calltape.reports.har import har

    first, *others = map(har, recordings)
    if others:
        entries = [entry for document in (first, *others) for entry in document["log"]["entries"]]
        first["log"]["entries"] = sorted(entries, key=lambda entry: entry["startedDateTime"])
    return jsontext.dump_text(first, indent=2) + "\n"


def _html_text(recording: Recording) -> str:
    from calltape.reports.html import render

    return render("session", view_session(recording).as_json())


def _count_binary_parts(recording: Recording) -> int:
    audit = Audit()
    audit.add(recording)
    return sum(part.count for part in audit.uninspected() if part.what in _BINARY_PARTS)


async def _copy_screenshots(settings: Settings, session_ids: list[str], beside: Path) -> list[str]:
    async with open_tape(settings.location) as tape:
        originals = [path for id_ in session_ids for path in await reports.screenshots_of(tape, id_)]
    copies = []
    for original in dict.fromkeys(originals):
        copy = beside.with_name(f"{beside.stem}-{original.name}")
        save(copy, original.read_bytes())
        copies.append(str(copy))
    return copies
