"""A recording of any size, kept in a scratch database and read a record at a time."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Self, TypeVar

from msgspec.structs import replace

from calltape_proxy.model import jsontext
from calltape_proxy.model.catalogue import Tool
from calltape_proxy.model.records import CallRecord, MessageRecord, Recording, SessionRecord
from calltape_proxy.model.tasks import ANSWER, PROMPT, TURN, Task
from calltape_proxy.tape import contents
from calltape_proxy.tape.scratch import Lazy, Scratch

R = TypeVar("R", MessageRecord, CallRecord)

_SPAN = 1 << 32  # more than any record's number
_PAGE_BYTES = 256 << 10
_STORY_KINDS = (PROMPT, TURN, ANSWER, "note", "gap")


def new_scratch() -> Scratch:
    """Return a scratch database for any number of spools."""
    return Scratch("CREATE TABLE records (id INTEGER PRIMARY KEY, data BLOB)")


class Records(Generic[R]):
    """A session's messages or calls, in the order of their numbers. Each reading gives a new copy.

    The fields in `traffic` are stored as JSON, which can be nested more deeply than a pickle.
    """

    def __init__(self, scratch: Scratch, traffic: tuple[str, ...]) -> None:
        self._scratch = scratch
        self._traffic = traffic
        self._start = scratch.new_number() * _SPAN
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[R]:
        for page in self.pages():
            yield from page

    def pages(self) -> Iterator[list[R]]:
        """Yield the records in lists of a bounded size. They may be replaced meanwhile."""
        after, end = self._start - 1, self._start + _SPAN
        while True:
            page: list[R] = []
            size = 0
            rows = self._scratch.run("SELECT id, data FROM records WHERE id > ? AND id < ? ORDER BY id", after, end)
            for id_, data in rows:
                page.append(self._unpack(data))
                after, size = id_, size + len(data)
                if size >= _PAGE_BYTES:
                    break
            rows.close()
            if page:
                yield page
            if size < _PAGE_BYTES:
                return

    def get(self, number: int | None) -> R | None:
        """Return the record with this number, or None."""
        if number is None:
            return None
        data = self._scratch.value("SELECT data FROM records WHERE id = ?", self._start + number)
        return None if data is None else self._unpack(data)

    def add(self, number: int, record: R) -> bool:
        """Add a record, unless its number is taken, and return whether it was added."""
        added = self._scratch.run(
            "INSERT OR IGNORE INTO records VALUES (?, ?)", self._start + number, self._pack(record)
        )
        self._count += added.rowcount
        return added.rowcount > 0

    def replace(self, number: int, record: R) -> None:
        """Store a record in place of the one with this number."""
        self._scratch.run("UPDATE records SET data = ? WHERE id = ?", self._pack(record), self._start + number)

    def _pack(self, record: R) -> bytes:
        traffic = jsontext.dump([getattr(record, name) for name in self._traffic])
        return pickle.dumps((replace(record, **dict.fromkeys(self._traffic)), traffic))

    def _unpack(self, data: bytes) -> R:
        packed: tuple[R, bytes] = pickle.loads(data)
        record, traffic = packed
        for name, value in zip(self._traffic, jsontext.parse(traffic), strict=True):
            setattr(record, name, value)
        return record


class Spool:
    """It reads as a `Recording` does. `bare_calls` lack their arguments and results, which `messages` hold."""

    def __init__(self, session: SessionRecord, scratch: Scratch | None = None) -> None:
        scratch = scratch or new_scratch()
        self.session = session
        self.messages = Records[MessageRecord](scratch, ("body", "service_body", "head", "layout"))
        self.bare_calls = Records[CallRecord](scratch, ("terms",))

    @classmethod
    def of(cls, recording: Recording, scratch: Scratch | None = None) -> Self:
        """Return a copy of a recording."""
        spool = cls(replace(recording.session), scratch)
        for message in recording.messages:
            spool.messages.add(message.n, message)
        for call in recording.calls:
            spool.bare_calls.add(call.seq, replace(call, **dict.fromkeys(contents.FIELDS)))
        return spool

    def mark_stopped(self, call: CallRecord) -> None:
        """Note that a call's request did not go out, if so. A request is stored before the gate has decided on it."""
        request = None if call.sent else self.messages.get(call.request)
        if request:
            self.messages.replace(request.n, replace(request, delivery="stopped"))

    @property
    def calls(self) -> Lazy[CallRecord]:
        """The calls, with their arguments and results."""
        return Lazy(lambda: map(self.with_content, self.bare_calls), len(self.bare_calls))

    def with_content(self, call: CallRecord) -> CallRecord:
        """Give one of `bare_calls` its arguments and its result, and return it."""
        contents.add_messages(call, self.messages.get(call.request), self.messages.get(call.reply))
        return call

    def catalogue(self) -> dict[str, Tool]:
        """Return what `Recording.catalogue` does."""
        return {name: tool for page in in_pages([self]) for name, tool in page.catalogue().items()}

    def load(self) -> Recording:
        """Return the whole recording, in memory."""
        return contents.assemble(self.session, self.bare_calls, list(self.messages))


@dataclass
class SpooledTask:
    """A task whose sessions are spools."""

    id: str
    recordings: list[Spool]

    @classmethod
    def of(cls, task: Task) -> "SpooledTask":
        """Return a copy of a task."""
        scratch = new_scratch()
        return cls(task.id, [Spool.of(recording, scratch) for recording in task.recordings])

    @property
    def service_recordings(self) -> list[Spool]:
        """The sessions with MCP servers and APIs."""
        return [recording for recording in self.recordings if recording.session.is_with_service]

    @cached_property
    def story(self) -> Task:
        """The task in memory, with only its prompts, turns, answers and notes."""
        recordings = []
        for recording in self.recordings:
            told = [message for message in recording.messages if message.kind in _STORY_KINDS]
            recordings.append(Recording(session=recording.session, calls=[], messages=told))
        return Task(id=self.id, recordings=recordings)

    def load(self) -> Task:
        """Return the whole task, in memory."""
        return Task(id=self.id, recordings=[recording.load() for recording in self.recordings])


def in_pages(recordings: Iterable[Spool]) -> Iterator[Recording]:
    """Yield the messages of these recordings as short recordings with no calls."""
    for recording in recordings:
        for page in recording.messages.pages():
            yield Recording(session=recording.session, calls=[], messages=page)


AnyRecording = Recording | Spool


def spooled(recording: AnyRecording) -> Spool:
    """Return a spool as it is, and a copy of a recording."""
    return recording if isinstance(recording, Spool) else Spool.of(recording)
