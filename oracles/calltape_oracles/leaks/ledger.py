"""Every sighting of an audit, in a scratch database, to be read back in time order."""

import contextlib
import math
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from sys import intern
from typing import Any, NamedTuple

from calltape_oracles.leaks import stories
from calltape_oracles.leaks.places import identity
from calltape_oracles.leaks.sightings import PRUNED, Sighting
from calltape_proxy.model import jsontext
from calltape_proxy.model.records import MessageRecord, Recording, SessionRecord
from calltape_proxy.model.tasks import Task
from calltape_proxy.privacy import origins
from calltape_proxy.privacy.placeholder import OPENING, kind_of
from calltape_proxy.tape.scratch import Scratch
from calltape_proxy.values.bounded import BoundedDict

_TABLES = """
CREATE TABLE sessions (id TEXT UNIQUE, task TEXT, record BLOB, last_n INTEGER, last_at REAL, first_at REAL);
CREATE INDEX sessions_by_task ON sessions (task);
CREATE TABLE sightings (
    id INTEGER PRIMARY KEY, at REAL, stage INTEGER, session TEXT, call INTEGER,
    value TEXT, direction TEXT, shown_kind TEXT, details BLOB
);
CREATE INDEX sightings_by_time ON sightings (at, stage);
CREATE INDEX sightings_by_value ON sightings (value, session, call);
CREATE INDEX sightings_by_call ON sightings (session, call);
CREATE INDEX sightings_in_stories ON sightings (session) WHERE stage = 2;
CREATE TABLE mentions (value TEXT, session TEXT, n INTEGER, PRIMARY KEY (value, session, n)) WITHOUT ROWID;
CREATE TABLE told (session TEXT, message BLOB);
CREATE INDEX told_by_session ON told (session);
CREATE TABLE notes (session TEXT, call INTEGER, kind TEXT, value TEXT);
CREATE INDEX notes_by_session ON notes (session);
CREATE TABLE changed_sessions (id TEXT PRIMARY KEY);
CREATE TABLE changed_tasks (id TEXT UNIQUE);
CREATE TABLE wanted (value TEXT PRIMARY KEY);
"""
_SELECT = "SELECT id, at, session, call, direction, details FROM sightings"
_IN_ORDER = "ORDER BY at, stage, id"


class _Stage(IntEnum):
    """What a sighting was found in. That orders those of one moment."""

    MESSAGE = 0
    PART = 1
    STORY = 2


class Position(NamedTuple):
    """How far a session has been read."""

    n: int = -1
    at: float = 0


class Mention(NamedTuple):
    """A message in which a service showed a value."""

    session: str
    n: int


class Ledger:
    """`changed_from` is the time of the earliest sighting that was added or changed since its reader last reset it."""

    def __init__(self) -> None:
        self.scratch = Scratch(_TABLES)
        self.changed_from = math.inf
        self._records = BoundedDict[str, SessionRecord](1000)

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """Undo what the block adds."""
        changed_from = self.changed_from
        try:
            with self.scratch.trial():
                yield
        finally:
            self.changed_from = changed_from
            self._records.clear()

    def position(self, session_id: str) -> Position | None:
        """Return how far a session has been read, or None if it is not in the ledger."""
        row = self.scratch.run("SELECT last_n, last_at FROM sessions WHERE id = ?", session_id).fetchone()
        return Position(*row) if row else None

    def open_session(self, session: SessionRecord) -> Position:
        """Add a session, or take note of its new label or task. Return how far it has been read."""
        position = self.position(session.id)
        if position is None:
            row = session.id, session.task_id, pickle.dumps(session), math.inf
            self.scratch.run("INSERT INTO sessions VALUES (?, ?, ?, -1, 0, ?)", *row)
            return Position()
        earlier = self._record(session.id)
        if (earlier.service, earlier.label, earlier.task_id) != (session.service, session.label, session.task_id):
            self._note_change(self.scratch.value("SELECT first_at FROM sessions WHERE id = ?", session.id))
            update = "UPDATE sessions SET task = ?, record = ? WHERE id = ?"
            self.scratch.run(update, session.task_id, pickle.dumps(session), session.id)
            self.scratch.run("INSERT OR IGNORE INTO changed_tasks VALUES (?), (?)", earlier.task_id, session.task_id)
            self._records.clear()
        return position

    def add(self, session: SessionRecord, found: Sequence[Sighting], position: Position) -> None:
        """Add the sightings in a session's next messages, which end at this position."""
        for seen in found:
            self._insert(seen, _Stage.MESSAGE)
        first_at = min((seen.at for seen in found), default=math.inf)
        self._note_change(first_at)
        update = "UPDATE sessions SET last_n = ?, last_at = ?, first_at = min(first_at, ?) WHERE id = ?"
        self.scratch.run(update, *position, first_at, session.id)
        self.scratch.run("INSERT OR IGNORE INTO changed_sessions VALUES (?)", session.id)

    def add_mentions(self, mention: Mention, placeholders: Iterable[str]) -> None:
        """Note that a service's message held these values."""
        for placeholder in placeholders:
            self.scratch.run("INSERT OR IGNORE INTO mentions VALUES (?, ?, ?)", identity(placeholder), *mention)

    def add_told(self, session: SessionRecord, message: MessageRecord) -> None:
        """Add a message that tells part of a task's story."""
        stored = pickle.dumps((message.n, message.at, message.kind, message.literal, jsontext.dump(message.body)))
        self.scratch.run("INSERT INTO told VALUES (?, ?)", session.id, stored)
        self.scratch.run("INSERT OR IGNORE INTO changed_tasks VALUES (?)", session.task_id)

    def add_notes(self, sources: Mapping[str, Sequence[origins.Source]]) -> None:
        """Add where values were shown, by their hashes."""
        for digest, found in sources.items():
            for source in found:
                if self._has(digest, source.session, source.seq):
                    continue
                if source.is_stand_in:
                    self._add_stand_in(digest, source)
                else:
                    self.scratch.run(
                        "INSERT INTO notes VALUES (?, ?, ?, ?)", source.session, source.seq, source.kind, digest
                    )
                    self.scratch.run("INSERT OR IGNORE INTO changed_sessions VALUES (?)", source.session)

    def regroup(self, task_id: str) -> None:
        """Take note that a task's sessions now count as one agent's."""
        first_at = self.scratch.value("SELECT min(first_at) FROM sessions WHERE task = ?", task_id)
        if first_at is not None:
            self._note_change(first_at)

    def complete(self) -> None:
        """Add the sightings that no one message shows: those of parts of values, and those in each task's story."""
        of_changed = "SELECT notes.rowid, * FROM changed_sessions CROSS JOIN notes ON session = id ORDER BY notes.rowid"
        for row_id, _, session_id, call, kind, digest in self.scratch.run(of_changed):
            if self._has(digest, session_id, call) or self._add_part(digest, session_id, call, kind):
                self.scratch.run("DELETE FROM notes WHERE rowid = ?", row_id)
        for (task_id,) in self.scratch.run("SELECT id FROM changed_tasks ORDER BY rowid"):
            self._retell(task_id)
        self.scratch.run("DELETE FROM changed_sessions")
        self.scratch.run("DELETE FROM changed_tasks")

    def between(self, start: float, end: float) -> Iterator[Sighting]:
        """Yield the sightings from one time until just before another, in order."""
        return map(self._sighting, self.scratch.run(f"{_SELECT} WHERE at >= ? AND at < ? {_IN_ORDER}", start, end))

    def time_of_last(self, count: int) -> float:
        """Return the time from which there are `count` sightings, or minus infinity if there are fewer."""
        at: float | None = self.scratch.value("SELECT at FROM sightings ORDER BY at DESC LIMIT 1 OFFSET ?", count)
        return -math.inf if at is None else at

    def around(self, values: Iterable[str]) -> Iterator[Sighting]:
        """Yield, in order, the sightings of these values and of those that went to a service in one call with them."""
        self.scratch.run("DELETE FROM wanted")
        for value in values:
            self.scratch.run("INSERT INTO wanted VALUES (?)", value)
        self.scratch.run("""
            INSERT OR IGNORE INTO wanted SELECT other.value FROM wanted
            CROSS JOIN sightings AS own ON own.value = wanted.value AND own.direction = 'to-service'
            CROSS JOIN sightings AS other ON (other.session, other.call) = (own.session, own.call)
            WHERE other.direction = 'to-service'""")
        query = f"{_SELECT} INDEXED BY sightings_by_value WHERE value IN wanted {_IN_ORDER}"
        return map(self._sighting, self.scratch.run(query))

    def mentions(self, value: str) -> list[Mention]:
        """Return the messages in which services showed a value."""
        return [Mention(*row) for row in self.scratch.run("SELECT session, n FROM mentions WHERE value = ?", value)]

    def values_passed_on(self) -> Iterator[str]:
        """Yield the hash of each value that the agent sent anywhere."""
        for (value,) in self.scratch.run("SELECT DISTINCT value FROM sightings WHERE direction <> 'to-agent'"):
            yield value

    def get(self, sighting_id: int) -> Sighting:
        """Return the sighting that has this `id`."""
        return self._sighting(self.scratch.run(f"{_SELECT} WHERE id = ?", sighting_id).fetchone())

    def _has(self, digest: str, session_id: str, call: int | None) -> bool:
        query = "SELECT 1 FROM sightings WHERE value = ? AND session = ? AND call IS ? AND stage = 0"
        return bool(self.scratch.value(query, digest, session_id, call))

    def _add_stand_in(self, digest: str, source: origins.Source) -> None:
        """Like a part, it is a source for later sightings, and is not reported itself."""
        at, value = source.shown_at or 0, f"{OPENING}{source.kind}:{digest}]"
        session = SessionRecord(id=source.session, service=source.service, started=at)
        if self.position(session.id) is None:
            self.open_session(session)
        self._insert(
            Sighting(at, session, source.seq, source.tool, PRUNED, value, "to-agent", None, is_part=True),
            _Stage.MESSAGE,
        )
        self._note_change(at)

    def _add_part(self, digest: str, session_id: str, call: int | None, kind: str) -> bool:
        """A part of a value, such as the street of an address, was shown where the whole was."""
        query = "SELECT id FROM sightings WHERE session = ? AND call IS ? AND shown_kind = ? ORDER BY id LIMIT 1"
        whole_id = self.scratch.value(query, session_id, call, kind)
        if whole_id is None:
            return False
        part = self.get(whole_id)._replace(value=f"{OPENING}{kind}:{digest}]", is_part=True)
        self._insert(part, _Stage.PART)
        self._note_change(part.at)
        return True

    def _retell(self, task_id: str) -> None:
        """A later turn can change what an earlier one was, so a task's story is read whole."""
        recordings = []
        for (session_id,) in self.scratch.run("SELECT id FROM sessions WHERE task = ? ORDER BY rowid", task_id):
            told = self.scratch.run("SELECT message FROM told WHERE session = ? ORDER BY rowid", session_id)
            if messages := [_told_message(stored) for (stored,) in told]:
                recordings.append(Recording(session=self._record(session_id), calls=[], messages=messages))
        found = list(stories.sightings(Task(id=task_id, recordings=recordings)))
        of_task = (
            "INDEXED BY sightings_in_stories WHERE stage = 2 AND session IN (SELECT id FROM sessions WHERE task = ?)"
        )
        earlier = map(self._sighting, self.scratch.run(f"{_SELECT} {of_task}", task_id))
        for at, *_ in set(map(_told_fact, earlier)) ^ set(map(_told_fact, found)):
            self._note_change(at)
        self.scratch.run(f"DELETE FROM sightings {of_task}", task_id)
        for seen in found:
            self._insert(seen, _Stage.STORY)
            self.scratch.run("UPDATE sessions SET first_at = min(first_at, ?) WHERE id = ?", seen.at, seen.session.id)

    def _insert(self, seen: Sighting, stage: _Stage) -> None:
        shown_kind = kind_of(seen.value) if seen.direction == "to-agent" and not seen.is_cut else None
        details = seen.tool, seen.path, seen.value, seen.outcome, seen.is_cut, seen.was_approved, seen.is_part
        row = seen.at, int(stage), seen.session.id, seen.call, identity(seen.value), seen.direction, shown_kind
        self.scratch.run("INSERT INTO sightings VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", *row, pickle.dumps(details))

    def _sighting(self, row: tuple[Any, ...]) -> Sighting:
        id_, at, session_id, call, direction, details = row
        tool, path, value, outcome, is_cut, was_approved, is_part = pickle.loads(details)
        session = self._record(session_id)
        return Sighting(at, session, call, tool, path, value, direction, outcome, is_cut, was_approved, is_part, id_)

    def _record(self, session_id: str) -> SessionRecord:
        if session_id not in self._records:
            record = pickle.loads(self.scratch.value("SELECT record FROM sessions WHERE id = ?", session_id))
            record.id = intern(record.id)  # every row that lists the session has the same string
            self._records[session_id] = record
        return self._records[session_id]

    def _note_change(self, at: float) -> None:
        self.changed_from = min(self.changed_from, at)


def _told_message(stored: bytes) -> MessageRecord:
    n, at, kind, literal, body = pickle.loads(stored)
    return MessageRecord(n=n, at=at, direction="none", kind=kind, literal=literal, body=jsontext.parse(body))


def _told_fact(seen: Sighting) -> tuple[float, str, str, str, str | None]:
    return seen.at, seen.session.id, seen.tool, seen.value, seen.outcome
