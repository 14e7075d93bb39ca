"""Working storage for a command that reads more than should be kept in memory.

It is a private SQLite database. What outgrows its cache goes to a temporary file that has no name, so nothing of it
outlasts the process.
"""

import contextlib
import hashlib
import itertools
import pickle
import sqlite3
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from calltape_proxy.model.errors import SetupError

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
T = TypeVar("T")

_CACHE_KB = 6000
_PAGE = 200
_TABLES = """
CREATE TABLE maps (map INTEGER, key BLOB, value BLOB, PRIMARY KEY (map, key)) WITHOUT ROWID;
CREATE TABLE lists (key BLOB, position INTEGER, item INTEGER, PRIMARY KEY (key, position)) WITHOUT ROWID;
"""


class Scratch:
    """A database with these `tables`, and room for maps and lists. Only one thread may use it at a time."""

    def __init__(self, tables: str = "") -> None:
        self._connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        # In a transaction that is never committed, nothing is written until the cache is full.
        self._connection.executescript(f"PRAGMA cache_size = -{_CACHE_KB}; BEGIN; {_TABLES} {tables}")
        self._numbers = itertools.count(1)

    def new_number(self) -> int:
        """Return a number that tells one user's rows from another's."""
        return next(self._numbers)

    def run(self, statement: str, *values: object) -> sqlite3.Cursor:
        """Run a statement. Raises SetupError if there is no room for what it stores."""
        try:
            return self._connection.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise no_room(error) from None

    def value(self, query: str, *values: object) -> Any:
        """Return the first column of a query's first row, or None."""
        row = self.run(query, *values).fetchone()
        return None if row is None else row[0]

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """Undo what the block changes."""
        self.run("SAVEPOINT trial")
        try:
            yield
        finally:
            self.run("ROLLBACK TO trial")
            self.run("RELEASE trial")


def no_room(error: Exception) -> SetupError:
    """Return the error for a temporary file that could not be written."""
    return SetupError(f"A temporary file cannot be written ({error}). Make room, or set TMPDIR to another directory.")


class Map(Generic[K, V]):
    """A dictionary in a scratch database. Keys with the same `repr` are the same, and a value is stored as a copy."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._number = scratch.new_number()

    def get(self, key: K) -> V | None:
        """Return a key's value, or None."""
        stored = self._scratch.value("SELECT value FROM maps WHERE map = ? AND key = ?", self._number, _stored(key))
        return None if stored is None else pickle.loads(stored)

    def pop(self, key: K) -> V | None:
        """Remove a key, and return its value or None."""
        value = self.get(key)
        self._scratch.run("DELETE FROM maps WHERE map = ? AND key = ?", self._number, _stored(key))
        return value

    def __setitem__(self, key: K, value: V) -> None:
        self._scratch.run("REPLACE INTO maps VALUES (?, ?, ?)", self._number, _stored(key), pickle.dumps(value))


class Set(Generic[K]):
    """A set in a scratch database. It cannot be listed."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._number = scratch.new_number()

    def add(self, key: K) -> bool:
        """Add a member, and return whether it is new."""
        added = self._scratch.run("INSERT OR IGNORE INTO maps VALUES (?, ?, NULL)", self._number, _stored(key))
        return added.rowcount > 0

    def __contains__(self, key: object) -> bool:
        return bool(self._scratch.value("SELECT 1 FROM maps WHERE map = ? AND key = ?", self._number, _stored(key)))


class Numbers:
    """The list of integers that a scratch database has under a key. It starts empty, and can only grow."""

    def __init__(self, scratch: Scratch, *key: Hashable) -> None:
        self._scratch = scratch
        self.key = _stored(key)

    def append(self, item: int) -> None:
        """Add an item at the end."""
        end = "SELECT coalesce(max(position) + 1, 0) FROM lists WHERE key = ?1"
        self._scratch.run(f"INSERT INTO lists VALUES (?1, ({end}), ?2)", self.key, item)

    def __len__(self) -> int:
        length: int | None = self._scratch.value("SELECT max(position) + 1 FROM lists WHERE key = ?", self.key)
        return length or 0

    def __iter__(self) -> Iterator[int]:
        for start in itertools.count(0, _PAGE):
            page = self.slice(start, _PAGE)
            yield from page
            if len(page) < _PAGE:
                return

    def slice(self, start: int, count: int) -> list[int]:
        """Return at most `count` items from a position."""
        query = "SELECT item FROM lists WHERE key = ? AND position >= ? ORDER BY position LIMIT ?"
        return [item for (item,) in self._scratch.run(query, self.key, start, count)]


class Lazy(Generic[T]):
    """Items that are read anew each time that they are iterated over."""

    def __init__(self, read: Callable[[], Iterable[T]], length: int | None = None) -> None:
        self._read = read
        self._length = length

    def __iter__(self) -> Iterator[T]:
        return iter(self._read())

    def __bool__(self) -> bool:
        if self._length is not None:
            return self._length > 0
        return any(True for _ in self)

    def __len__(self) -> int:
        if self._length is None:
            self._length = sum(1 for _ in self)
        return self._length


def batches(items: Iterable[T], size: int) -> Iterator[Sequence[T]]:
    """Yield the items in lists of at most `size`."""
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


def _stored(key: object) -> bytes:
    return hashlib.blake2b(repr(key).encode(), digest_size=16).digest()
