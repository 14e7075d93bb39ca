"""A proxy's own connection to a SQLite tape.

A small statement takes less time than a trip to a thread and back, so it runs on the event loop's. It never waits
there: a lock is waited for with the loop's timers, and large batches and syncs of the disk go to a thread.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any, Self, TypeVar

from calltape_proxy.tape.driver import Driver, Insert, insert_sql, marks
from calltape_proxy.tape.rows import Row

T = TypeVar("T")

SETTINGS = ("synchronous = NORMAL", "secure_delete = ON", "journal_size_limit = 16777216")
BUSY_TIMEOUT = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02
_CHECKPOINT_FROM = 1000  # pages in the log, as is SQLite's default
_COMMITS_PER_CHECK = 64
_MIN_ROWS_TO_COMBINE = 8
_MAX_ROWS = 1024  # in one statement, of which SQLite takes 32,766 values


class SqliteDriver(Driver):
    """Get one from `open`. It serves one task at a time."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._commits = 0

    @classmethod
    async def open(cls, path: Path) -> Self:
        """Connect to a tape's file."""
        driver = cls(sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False))
        try:
            for setting in (*SETTINGS, "wal_autocheckpoint = 0"):
                await driver.run(f"PRAGMA {setting}", slow=True)
        except BaseException:
            await driver.close()
            raise
        return driver

    async def close(self) -> None:
        """Close the connection. The last one to the file copies the log into it."""
        await _in_thread(self._connection.close)

    async def run(self, sql: str, *values: object, slow: bool = False) -> Sequence[Sequence[Any]]:
        deadline, pause = None, _FIRST_PAUSE
        while True:
            try:
                if slow:
                    return await _in_thread(partial(self._fetch, sql, values))
                return self._fetch(sql, values)
            except sqlite3.OperationalError as error:
                deadline = deadline or time.monotonic() + BUSY_TIMEOUT
                is_busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not is_busy or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def insert(self, insert: Insert, rows: Sequence[Row], *, slow: bool = False) -> None:
        if not rows:
            return
        sql, values_of = insert_sql(insert, tuple(rows[0]))
        if not slow:
            self._connection.executemany(sql, map(values_of, rows))
        elif len(rows) < _MIN_ROWS_TO_COMBINE:
            await _in_thread(partial(self._connection.executemany, sql, map(values_of, rows)))
        else:
            for start in range(0, len(rows), _MAX_ROWS):
                await self._insert_together(sql, list(map(values_of, rows[start : start + _MAX_ROWS])))

    async def replace(self, insert: Insert, rows: Sequence[Row], *, slow: bool = False) -> None:
        # SQLite rewrites a page of each index whose column a statement sets, even to the value that it has.
        if rows and not slow:
            sql, values_of = _update_sql(insert, tuple(rows[0]))
            rows = [row for row in rows if not self._connection.execute(sql, values_of(row)).rowcount]
        await self.insert(insert, rows, slow=slow)

    async def commit(self, *, slow: bool = False, checkpoints: bool = True) -> None:
        # SQLite syncs the disk in a checkpoint, and in the commit after one. So commits go to a thread in pairs.
        self._commits += 1
        if not checkpoints:
            await self.run("COMMIT", slow=slow)
        elif slow or self._commits % _COMMITS_PER_CHECK < 2:
            await _in_thread(self._commit_and_checkpoint)
        else:
            self._connection.execute("COMMIT")

    def _fetch(self, sql: str, values: Sequence[object]) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    async def _insert_together(self, sql: str, rows: list[Sequence[object]]) -> None:
        """After each statement a thread must win the interpreter's lock back from a busy event loop.

        So one statement takes all the rows, padded to one of a few sizes so that it is prepared only once.
        """
        columns = len(rows[0])
        size = 1 << (len(rows) - 1).bit_length()
        padding = [None] * ((size - len(rows)) * columns)
        values = [*chain.from_iterable(rows), *padding, len(rows)]
        await _in_thread(partial(self._fetch, _multi_row_sql(sql, columns, size), values))

    def _commit_and_checkpoint(self) -> None:
        self._connection.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_FROM}")
        try:
            self._connection.execute("COMMIT")
        finally:
            self._connection.execute("PRAGMA wal_autocheckpoint = 0")


async def _in_thread(work: Callable[[], T]) -> T:
    """A task that is cancelled waits for the work all the same, since its next step would use the same connection."""
    job = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(job)
    except asyncio.CancelledError:
        await asyncio.wait([job])
        raise


@lru_cache(maxsize=16)
def _update_sql(insert: Insert, columns: tuple[str, ...]) -> tuple[str, "itemgetter[Any]"]:
    """Return the statement that updates a row if no index has to change, and the function that takes its values."""
    changed = [column for column in columns if column not in insert.unique + insert.indexed]
    assignments = ", ".join(f'"{column}" = ?' for column in changed)
    conditions = [f'"{column}" = ?' for column in insert.unique]
    conditions += [f'+"{column}" IS ?' for column in insert.indexed]  # with the plus, its index is not searched
    sql = f"UPDATE {insert.table} SET {assignments} WHERE {' AND '.join(conditions)}"
    return sql, itemgetter(*changed, *insert.unique, *insert.indexed)


@lru_cache(maxsize=64)
def _multi_row_sql(sql: str, columns: int, size: int) -> str:
    """Return an insert of up to `size` rows. Its last parameter says how many of them to take."""
    row = marks(range(columns))
    return sql.replace(f"VALUES {row}", f"SELECT * FROM (VALUES {', '.join([row] * size)}) WHERE true LIMIT ?")
