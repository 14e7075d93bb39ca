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
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from calltape_proxy.model.errors import SetupError
from calltape_proxy.privacy.key import Key

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
T = TypeVar("T")

_PAGE = 200
_KEYS_IN_MEMORY = 5000
_TABLES = """
CREATE TABLE maps (map INTEGER, key BLOB, value BLOB, PRIMARY KEY (map, key)) WITHOUT ROWID;
CREATE TABLE lists (key BLOB, position INTEGER, item INTEGER, PRIMARY KEY (key, position)) WITHOUT ROWID;
"""


class Scratch:
    """A database with these `tables`, and room for maps and lists. Only one thread may use it at a time."""

    def __init__(self, tables: str = "", *, cache_kb: int = 6000) -> None:
        self._connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        # In a transaction that is never committed, nothing is written until the cache is full.
        self._connection.executescript(f"PRAGMA cache_size = -{cache_kb}; BEGIN; {_TABLES} {tables}")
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

    def run_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run a statement once for each row. Raises as `run` does."""
        try:
            self._connection.executemany(statement, rows)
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

    def __getitem__(self, key: K) -> V:
        value = self.get(key)
        if value is None:
            raise KeyError(key)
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

    def last(self) -> int:
        """Return the last item of a list that has one."""
        item: int = self._scratch.value("SELECT item FROM lists WHERE key = ? ORDER BY position DESC LIMIT 1", self.key)
        return item

    def slice(self, start: int, count: int) -> list[int]:
        """Return at most `count` items from a position."""
        query = "SELECT item FROM lists WHERE key = ? AND position >= ? ORDER BY position LIMIT ?"
        return [item for (item,) in self._scratch.run(query, self.key, start, count)]


class SpillingDict(MutableMapping[K, V]):
    """A dictionary whose later keys go to a scratch database of its own. One that stays small has none.

    It may hold private values, so what spills is encrypted under a key that is only in memory.
    """

    def __init__(self) -> None:
        self._first: dict[K, V] = {}
        self._scratch: Scratch | None = None
        self._spilled = 0

    @cached_property
    def _key(self) -> Key:
        return Key.random()

    def _name(self, key: K) -> str:
        return self._key.digest("scratch", repr(key))

    def _item(self, stored: bytes) -> tuple[K, V]:
        item: tuple[K, V] = pickle.loads(self._key.decrypt(stored))
        return item

    def __getitem__(self, key: K) -> V:
        if key in self._first or self._scratch is None:
            return self._first[key]
        stored = self._scratch.value("SELECT item FROM items WHERE key = ?", self._name(key))
        if stored is None:
            raise KeyError(key)
        return self._item(stored)[1]

    def __setitem__(self, key: K, value: V) -> None:
        if key in self._first or (self._scratch is None and len(self._first) < _KEYS_IN_MEMORY):
            self._first[key] = value
            return
        self._scratch = self._scratch or Scratch("CREATE TABLE items (key TEXT UNIQUE, item BLOB)", cache_kb=1000)
        row = self._key.encrypt(pickle.dumps((key, value))), self._name(key)
        if self._scratch.run("INSERT OR IGNORE INTO items (item, key) VALUES (?, ?)", *row).rowcount:
            self._spilled += 1
        else:
            self._scratch.run("UPDATE items SET item = ? WHERE key = ?", *row)

    def __delitem__(self, key: K) -> None:
        if key in self._first or self._scratch is None:
            del self._first[key]
        elif self._scratch.run("DELETE FROM items WHERE key = ?", self._name(key)).rowcount:
            self._spilled -= 1
        else:
            raise KeyError(key)

    def __iter__(self) -> Iterator[K]:
        yield from self._first
        if self._scratch:
            yield from (self._item(item)[0] for (item,) in self._scratch.run("SELECT item FROM items ORDER BY rowid"))

    def __len__(self) -> int:
        return len(self._first) + self._spilled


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
