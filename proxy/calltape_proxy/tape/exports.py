"""A session as a JSON Lines file: a first line with the version, its messages and calls, and a digest of them all.

A task's file has its id in the first line, and then each session in turn: a line for it, its messages and its calls.

The digest needs no key, so it shows damage and careless edits anywhere. It does not prove who wrote the file.
"""

import contextlib
import hashlib
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple, TextIO, TypeVar

import msgspec

from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord, MessageRecord, Recording, SessionRecord
from calltape_proxy.model.tasks import Task
from calltape_proxy.tape import contents
from calltape_proxy.tape.reredact import RecordRedactor
from calltape_proxy.tape.scratch import Scratch
from calltape_proxy.tape.spool import Spool, SpooledTask, new_scratch

SESSION_VERSION = 1
TASK_VERSION = 2
T = TypeVar("T")
_Parsed = tuple[int, dict[str, Json]]  # a line's number and fields
_SESSION_ID = re.compile(r"[0-9A-Za-z_-]{1,64}")
_UNICODE_LINE_BREAK = re.compile("[\x85\u2028\u2029]")  # some readers end a line at these too
_NOT_EXPORTED = (*contents.FIELDS, "session", "position", "identity")
_OMITTED_IF_EMPTY = ("literal", "flags", "marks", "terms")
_TRAFFIC_FIELDS = ("body", "service_body", "head")
_TIME_FIELDS = ("at", "started", "active", "ended", "duration_ms")
_MAX_TIME = 253_402_214_400  # the year 9999, past which a time cannot be printed
_MAX_INTEGER = 2**31


class Altered(SetupError):
    """The file was an export, and is no longer as it was written."""


class _Line(NamedTuple):
    number: int
    text: str


def write_export(
    file: IO[bytes], recordings: Sequence[Spool], task_id: str | None, redactor: RecordRedactor
) -> SpooledTask:
    """Write a task, or without a `task_id` one session, and return it as it reads back.

    Raises Leftover if a scan of that still finds anything.
    """
    digest = hashlib.sha256()
    for fields in _objects(recordings, task_id):
        line = _render_line(fields).encode() + b"\n"
        digest.update(line)
        file.write(line)
    file.write(_render_line({"digest": f"sha256:{digest.hexdigest()}"}).encode() + b"\n")
    text = io.TextIOWrapper(file, "utf-8")
    try:
        written = _parse(text, "The export", allows_task=True)
    finally:
        text.detach()
    for recording in written.recordings:
        redactor.check(recording)
    return written


def holds_task(path: Path) -> bool:
    """Return whether a file starts as an exported task does."""
    with _open(path) as file:
        return any("task" in _object(line.text) for line in itertools.islice(_lines(file), 1))


def spool_export(path: Path) -> Spool:
    """Return the recording in an export file. Raises Altered, or SetupError if it is no export."""
    with _open(path) as file:
        return _parse(file, str(path), allows_task=False).recordings[0]


def spool_task_export(path: Path) -> SpooledTask:
    """Return the task in an export file. An exported session gives a task of that session alone."""
    with _open(path) as file:
        return _parse(file, str(path), allows_task=True)


def read_export(path: Path) -> Recording:
    """Return what `spool_export` does, in memory."""
    return spool_export(path).load()


def read_task_export(path: Path) -> Task:
    """Return what `spool_task_export` does, in memory."""
    return spool_task_export(path).load()


@contextlib.contextmanager
def _open(path: Path) -> Iterator[TextIO]:
    """Bytes that are not text are replaced, to tell a damaged export from some other file."""
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        with path.open(encoding=encoding, errors="replace") as text:
            yield text
    except FileNotFoundError:
        raise SetupError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None


def _lines(file: TextIO) -> Iterator[_Line]:
    file.seek(0)
    for number, raw in enumerate(file, 1):
        text = raw if raw.endswith("\n") else raw.rstrip("\x1a\0")
        if number == 1:
            text = text.lstrip("\ufeff")
        if text := text.strip():
            yield _Line(number, text)


def _parse(file: TextIO, name: str, *, allows_task: bool) -> SpooledTask:
    header = _check_envelope(file, name)
    lines = (line for line, _ in itertools.pairwise(_lines(file)))  # all but the digest
    if "task" not in header:
        recording = _recording(((line.number, _object(line.text)) for line in lines), name, new_scratch())
        return SpooledTask(recording.session.task_id, [recording])
    if not allows_task:
        raise SetupError(f"{name} holds a whole task, and one session is needed here. Export that session alone.")
    scratch = new_scratch()
    recordings = [_recording(group, name, scratch) for group in _by_session(itertools.islice(lines, 1, None))]
    task_id = header["task"]
    has_valid_id = isinstance(task_id, str) and _SESSION_ID.fullmatch(task_id)
    if not (has_valid_id and recordings) or len({one.session.id for one in recordings}) < len(recordings):
        raise Altered(f"{name} is not a valid task: it needs an id, and sessions that differ. Export it again.")
    for recording in recordings:
        recording.session.task = task_id
    return SpooledTask(task_id, sorted(recordings, key=lambda recording: recording.session.started))


def _by_session(lines: Iterable[_Line]) -> Iterator[Iterator[_Parsed]]:
    """Yield each session's line together with those that follow it."""
    sessions = 0

    def count_sessions(parsed: _Parsed) -> int:
        nonlocal sessions
        sessions += "session" in parsed[1]
        return sessions

    for _, group in itertools.groupby(((line.number, _object(line.text)) for line in lines), count_sessions):
        yield group


def _recording(lines: Iterator[_Parsed], name: str, scratch: Scratch) -> Spool:
    """Return the recording in a session's line and those that follow it."""
    number, first = next(lines, (1, {}))
    try:
        session = _record(first.get("session"), SessionRecord)
        recording = Spool(session, scratch)
        for number, fields in lines:  # noqa: B007 - an error names the line
            if isinstance(fields.get("call"), dict):
                call = _record({**fields["call"], **dict.fromkeys(contents.FIELDS), "session": session.id}, CallRecord)
                is_new = recording.bare_calls.add(call.seq, call)
            else:
                message = _message(fields.get("message"))
                is_new = recording.messages.add(message.n, message)
            if not is_new:
                raise ValueError("two records have one number")
        if not (_SESSION_ID.fullmatch(session.id) and _SESSION_ID.fullmatch(session.task_id)):
            raise ValueError("the session's id is not letters and digits")
    except (ValueError, msgspec.ValidationError) as error:
        # msgspec quotes a value that is not among the choices, and the file has not been redacted yet.
        reason = re.sub(r"value .* - at", "value - at", str(error))
        raise Altered(f"{name}:{number} is not a valid record: {reason}. Export it again.") from None
    for call in recording.bare_calls:
        recording.mark_stopped(call)
    return recording


def _check_envelope(file: TextIO, name: str) -> dict[str, Json]:
    """Check the version in the first line and the digest in the last, and return the first line's fields."""
    digest = hashlib.sha256()
    lines = _lines(file)
    first_text = last_text = next(lines, _Line(1, "")).text
    for line in lines:
        digest.update(last_text.encode() + b"\n")
        last_text = line.text
    first, last = _object(first_text), _object(last_text)
    # Either end marks the file as an export, so that damage to the other reads as damage.
    is_export = first.get("calltape") == "export" or "digest" in last or first_text.startswith('{"calltape":')
    if not is_export:
        raise SetupError(f"{name} is not a calltape export. Make one with `calltape export SESSION -o FILE.jsonl`.")
    version = first.get("version")
    newest = TASK_VERSION if "task" in first else SESSION_VERSION
    if type(version) is int and version > newest:
        raise SetupError(f"{name} is from a newer release (format {version}). Upgrade calltape.")
    if "digest" not in last:
        raise Altered(f"{name} is cut short or was added to: its last line is not the digest. Export it again.")
    if last["digest"] != f"sha256:{digest.hexdigest()}":
        raise Altered(f"{name} was edited or damaged: it does not match its digest. Export it again.")
    return first


def _objects(recordings: Sequence[Spool], task_id: str | None) -> Iterator[dict[str, Json]]:
    """Yield what each line holds, apart from the digest."""
    if task_id:
        yield {"calltape": "export", "version": TASK_VERSION, "task": task_id}
    for recording in recordings:
        header = {} if task_id else {"calltape": "export", "version": SESSION_VERSION}
        yield {**header, "session": _fields(recording.session)}
        for message in recording.messages:
            yield {"message": _fields(message)}
        for call in recording.bare_calls:
            yield {"call": _fields(call)}


def _render_line(fields: dict[str, Json]) -> str:
    line = jsontext.dump_text(fields)
    if line.isascii():
        return line
    return _UNICODE_LINE_BREAK.sub(jsontext.escape, line)


def _fields(record: msgspec.Struct) -> dict[str, Json]:
    fields = {}
    for name, value in zip(record.__struct_encode_fields__, msgspec.structs.astuple(record), strict=True):
        if name in _NOT_EXPORTED or value is None or (name in _OMITTED_IF_EMPTY and not value):
            continue
        fields[name] = _fields(value) if isinstance(value, msgspec.Struct) else value
    return fields


def _object(line: str) -> dict[str, Json]:
    try:
        value = jsontext.parse(line)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _record(fields: Json, kind: type[T]) -> T:
    """Convert fields to a record. Numbers outside traffic must fit the tape's columns."""
    if not isinstance(fields, dict):
        return msgspec.convert(fields, kind)
    checked = dict(fields)
    for name, value in fields.items():
        if name == "approval" and isinstance(value, dict):
            checked[name] = _record(value, dict)
        elif isinstance(value, int | float) and name not in _TRAFFIC_FIELDS:
            limit = _MAX_TIME if name in _TIME_FIELDS else _MAX_INTEGER
            if not 0 <= value < limit:
                raise ValueError("a number is out of range")
            if isinstance(value, float):
                checked[name] = float(value)  # the parser may return a subclass that keeps the spelling
    return msgspec.convert(checked, kind)


def _message(fields: Json) -> MessageRecord:
    message = _record(fields, MessageRecord)
    if message.n < 1:
        raise ValueError("a number is out of range")
    if isinstance(message.head, dict) and "headers" in message.head:
        msgspec.convert([message.head.get("line"), message.head["headers"]], tuple[str, list[tuple[str, str]]])
    return message
