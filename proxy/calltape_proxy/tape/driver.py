"""Plain SQL on the database's own driver, for all that a proxy does with each call.

SQLAlchemy would cost a proxy more memory than the rest of it, and several times a statement's own time. The statements
here are written once, with `?` for each value, in the SQL that SQLite and PostgreSQL share.
"""

import hashlib
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from calltape_proxy.tape.rows import Row

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

# PostgreSQL's advisory lock on the whole tape. A transaction that names narrower locks only shares it.
TAPE_LOCK = 7161128523521486949
_MAX_NAMED_LOCKS = 200  # the server's table of locks is finite


class Insert(NamedTuple):
    """An insert of rows that all have the same columns. A row that is `unique` by these columns is replaced or kept."""

    table: str
    unique: tuple[str, ...] = ()
    replaces: bool = False
    indexed: tuple[str, ...] = ()  # the other columns that are in an index


class Driver(ABC):
    """One connection. `slow` marks work that may take long, which must not run on the event loop's thread."""

    @abstractmethod
    async def run(self, sql: str, *values: object, slow: bool = False) -> Sequence[Sequence[Any]]:
        """Run one statement, and return its rows."""

    async def scalar(self, sql: str, *values: object) -> Any:
        """Return the first column of a statement's first row, or None."""
        found = await self.run(sql, *values)
        return found[0][0] if found else None

    async def column(self, sql: str, *values: object, slow: bool = False) -> list[Any]:
        """Return the first column of a statement's rows."""
        return [row[0] for row in await self.run(sql, *values, slow=slow)]

    @abstractmethod
    async def insert(self, insert: Insert, rows: Sequence[Row], *, slow: bool = False) -> None:
        """Insert the rows, if there are any."""

    async def replace(self, insert: Insert, rows: Sequence[Row], *, slow: bool = False) -> None:
        """Do what `insert` does, for rows that most likely exist and keep the values of their indexed columns."""
        await self.insert(insert, rows, slow=slow)

    async def begin(self, locks: Collection[str] | None) -> None:
        """Begin a write that excludes those that name any of the same `locks`, or all others if that is None."""
        await self.run("BEGIN IMMEDIATE")  # SQLite has one writer at a time

    async def lock(self, name: str, *, shared: bool) -> None:  # noqa: B027
        """Take one more lock, until the write ends. Under SQLite's single writer there is nothing to take."""

    async def commit(self, *, slow: bool = False, checkpoints: bool = True) -> None:
        """Commit the transaction. Without `checkpoints`, the caller sees to copying SQLite's log into the file."""
        await self.run("COMMIT")


class _Aiosqlite(Driver):
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def run(self, sql: str, *values: object, slow: bool = False) -> Sequence[Sequence[Any]]:
        return list(await self._connection.execute_fetchall(sql, values))

    async def insert(self, insert: Insert, rows: Sequence[Row], *, slow: bool = False) -> None:
        if rows:
            sql, values_of = insert_sql(insert, tuple(rows[0]))
            await self._connection.executemany(sql, list(map(values_of, rows)))


class _Asyncpg(Driver):
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def run(self, sql: str, *values: object, slow: bool = False) -> Sequence[Sequence[Any]]:
        return list(await self._connection.fetch(_numbered(sql), *values))

    async def insert(self, insert: Insert, rows: Sequence[Row], *, slow: bool = False) -> None:
        if rows:
            sql, values_of = insert_sql(insert, tuple(rows[0]))
            await self._connection.executemany(_numbered(sql), list(map(values_of, rows)))

    async def begin(self, locks: Collection[str] | None) -> None:
        if locks is None or len(locks) > _MAX_NAMED_LOCKS:
            statements = [_lock_sql(TAPE_LOCK, shared=False)]
        else:
            statements = [_lock_sql(TAPE_LOCK, shared=True)]
            # Every writer takes its locks in the same order, so that no two wait for each other.
            statements += [_lock_sql(number, shared=False) for number in sorted(map(_lock_number, locks))]
        await self._connection.execute("; ".join(["BEGIN", *statements]))

    async def lock(self, name: str, *, shared: bool) -> None:
        await self._connection.execute(_lock_sql(_lock_number(name), shared=shared))


def driver_of(connection: "AsyncConnection") -> Driver:
    """Return the driver under one of SQLAlchemy's connections. It shares that connection's transaction."""
    assert connection.sync_connection
    own = connection.sync_connection.connection.driver_connection
    return _Aiosqlite(own) if connection.dialect.name == "sqlite" else _Asyncpg(own)


def marks(values: Collection[object]) -> str:
    """Return the list of parameters for an `IN` with these values, of which there must be at least one."""
    return f"({', '.join('?' * len(values))})"


@lru_cache(maxsize=64)
def insert_sql(insert: Insert, columns: tuple[str, ...]) -> tuple[str, "itemgetter[Any]"]:
    """Return the statement that inserts one row, and the function that takes its values from a row."""
    names = ", ".join(f'"{column}"' for column in columns)
    sql = f"INSERT INTO {insert.table} ({names}) VALUES {marks(columns)}"
    if insert.unique:
        action = "NOTHING"
        if insert.replaces:
            changes = [f'"{column}" = excluded."{column}"' for column in columns if column not in insert.unique]
            action = f"UPDATE SET {', '.join(changes)}"
        sql += f" ON CONFLICT ({', '.join(insert.unique)}) DO {action}"
    return sql, itemgetter(*columns)


@lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _lock_number(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1


def _lock_sql(number: int, *, shared: bool) -> str:
    function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
    return f"SELECT {function}({number})"
