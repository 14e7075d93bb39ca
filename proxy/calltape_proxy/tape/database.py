"""An open tape: connections, transactions and the schema's version, on SQLite and PostgreSQL alike."""

import asyncio
import contextlib
import os
import re
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from calltape_proxy.model.errors import SetupError
from calltape_proxy.privacy.key import Key, key_path, load_key
from calltape_proxy.tape.deadline import ShutdownDeadline
from calltape_proxy.tape.driver import Driver, Insert, driver_of
from calltape_proxy.tape.failures import TapeBusy, TapeFull, TapeReplaced, TapeUnavailable
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.postgres import PostgresConnector
from calltape_proxy.tape.replacement import FileMonitor, side_files
from calltape_proxy.tape.revision import REVISION
from calltape_proxy.tape.sqlite import SqliteDriver

if TYPE_CHECKING:
    from sqlalchemy import Table
    from sqlalchemy.dialects import postgresql, sqlite
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

LOCK_TIMEOUT = 30.0
_MAX_IDLE_DRIVERS = 4
_SQLITE_SCHEMA = Path(__file__).with_name("schema.sql")
_CHECKPOINT = "PRAGMA wal_checkpoint(PASSIVE)"
_SQLITE_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"
_POSTGRES_TABLES = "SELECT relname FROM pg_class WHERE relkind = 'r' AND pg_table_is_visible(oid)"
# PostgreSQL's are lock_not_available and deadlock_detected, then undefined_table and undefined_column.
_BUSY_CODES = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, "55P03", "40P01")
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, "42P01", "42703")


class TapeDamaged(SetupError):
    """The file or its tables are not as calltape left them."""


class Tape:
    """An open tape. Get one from `open_tape` or `connect`.

    `connect`, `read` and `write` give SQLAlchemy's connections. `driver` and `transaction` give the database's own,
    which are quicker, and on a SQLite file need no SQLAlchemy.

    `stand_in` is the SQLite URI of what is opened in place of the location's file, such as a copy.
    """

    def __init__(
        self,
        location: Location,
        key: Key | None = None,
        *,
        absent: bool = False,
        shutdown: ShutdownDeadline | None = None,
        stand_in: str | None = None,
    ) -> None:
        self.location = location
        self.is_snapshot = stand_in is not None  # it does not show what is written from now on
        self.resources = contextlib.ExitStack()  # closed with the tape
        self.absent = absent  # no file yet: an empty database in memory stands in
        self.is_sqlite = location.url is None
        self._key = key
        self._shutdown = shutdown or ShutdownDeadline()
        self._postgres = PostgresConnector(location.url, self._shutdown) if location.url else None
        self._monitor: FileMonitor | None = None
        if location.path and location.path.exists() and not (absent or stand_in):
            self._monitor = FileMonitor(location.path)
        self._is_recording = False
        self._is_replaced = False
        self._stand_in = stand_in
        self._engine: AsyncEngine | None = None
        self._file = None if absent or stand_in else location.path
        self._idle_drivers: list[SqliteDriver] = []
        self._checkpoint: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        self._writers = 0  # that hold it or wait for it
        self._opening = asyncio.Lock()

    @property
    def key(self) -> Key:
        """The tape's key. It is loaded on first use, since reading a tape needs none."""
        if self._key is None:
            path = self.location.path
            if path and not self.absent and not key_path(path).exists() and not os.environ.get("CALLTAPE_KEY"):
                raise SetupError(f"This needs the tape's key. Restore {key_path(path)}, or set CALLTAPE_KEY.")
            self._key = Key.random() if self.absent else load_key(path)
        return self._key

    def insert(self, table: "Table") -> "sqlite.Insert | postgresql.Insert":
        """Return an insert that takes an `on_conflict` clause, in this database's dialect."""
        if self.is_sqlite:
            from sqlalchemy.dialects import sqlite

            return sqlite.insert(table)
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator["AsyncConnection"]:
        """Yield a connection outside any transaction. A failure of the database is raised as a SetupError."""
        self.check_in_place()
        if self._engine is None:
            from calltape_proxy.tape import engines

            self._engine = engines.create(self.location, self.absent, self._postgres, self._stand_in)
        watching = self._postgres.operation() if self._postgres else contextlib.nullcontext()
        try:
            async with watching as operation:
                await self._open_monitor()
                async with self._engine.connect() as connection:
                    if operation:
                        operation.limit = None
                    yield connection
        except Exception as error:
            if _is_from_database(error):
                raise self._explain(error) from None
            raise

    @contextlib.asynccontextmanager
    async def read(self) -> AsyncIterator["AsyncConnection"]:
        """Yield a connection that sees one consistent view, however long it is kept."""
        async with self.connect() as connection:
            driver = driver_of(connection)
            try:
                await driver.run("BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ")
                yield connection
            finally:
                await _roll_back(driver)

    @contextlib.asynccontextmanager
    async def write(self, timeout: float = LOCK_TIMEOUT) -> AsyncIterator["AsyncConnection"]:
        """Yield a connection in the tape's only write transaction. Raises TapeBusy after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        await self._await_turn(deadline)
        try:
            async with self.connect() as connection, self._committing(driver_of(connection), None, deadline):
                yield connection
        finally:
            self._end_turn()

    @contextlib.asynccontextmanager
    async def driver(self) -> AsyncIterator[Driver]:
        """Yield a driver outside any transaction. A failure of the database is raised as a SetupError."""
        if self._file is None:
            async with self.connect() as connection:
                yield driver_of(connection)
            return
        self.check_in_place()
        try:
            await self._open_monitor()
            driver = self._idle_drivers.pop() if self._idle_drivers else await SqliteDriver.open(self._file)
            try:
                yield driver
            finally:
                if len(self._idle_drivers) < _MAX_IDLE_DRIVERS:
                    self._idle_drivers.append(driver)
                else:
                    await driver.close()
        except Exception as error:
            if _is_from_database(error):
                raise self._explain(error) from None
            raise

    @contextlib.asynccontextmanager
    async def transaction(
        self,
        locks: Collection[str] | None = None,
        *,
        timeout: float = LOCK_TIMEOUT,
        slow: bool = False,
        bulky: bool = False,
    ) -> AsyncIterator[Driver]:
        """Yield a driver in a write transaction. Raises TapeBusy after `timeout` seconds.

        It is the only one on the tape, unless it names its `locks`: then PostgreSQL runs it beside those that name
        other locks. `slow` says that it writes much, and `bulky` that it writes megabytes: then the disk is synced
        afterwards, beside the next transactions.
        """
        deadline = time.monotonic() + timeout
        await self._await_turn(deadline)
        defers = bulky and self._file is not None and self._checkpoint is None
        checkpoints = not defers and self._checkpoint is None
        try:
            async with (
                self.driver() as driver,
                self._committing(driver, locks, deadline, slow=slow, checkpoints=checkpoints),
            ):
                yield driver
            if defers:
                self._checkpoint = asyncio.create_task(self._checkpoint_aside())
        finally:
            self._end_turn()

    async def _checkpoint_aside(self) -> None:
        try:
            with contextlib.suppress(SetupError):  # the log keeps the data, and the next write reports the cause
                async with self.driver() as driver:
                    await driver.run(_CHECKPOINT, slow=True)
        finally:
            self._checkpoint = None

    @contextlib.asynccontextmanager
    async def _committing(
        self,
        driver: Driver,
        locks: Collection[str] | None,
        deadline: float,
        *,
        slow: bool = False,
        checkpoints: bool = True,
    ) -> AsyncIterator[None]:
        try:
            await self._begin(driver, locks, deadline)
            yield
            await driver.commit(slow=slow, checkpoints=checkpoints)
        except BaseException:
            await _roll_back(driver)
            raise
        self.check_in_place()  # it may have gone during the transaction

    async def _await_turn(self, deadline: float) -> None:
        """This process's writers queue here. Each waits at least a second, since most turns are short."""
        self._writers += 1
        try:
            if self._writers == 1:  # nobody is ahead, so it needs no timer
                await self._writing.acquire()
                return
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await self._writing.acquire()
                    return
                if self._is_past(deadline):
                    raise self._busy()
        except BaseException:
            self._writers -= 1
            raise

    def _end_turn(self) -> None:
        self._writers -= 1
        self._writing.release()

    async def _begin(self, driver: Driver, locks: Collection[str] | None, deadline: float) -> None:
        while True:
            try:
                await driver.begin(locks)
                return
            except Exception as error:
                if not isinstance(self._explain(error), TapeBusy) or self._is_past(deadline):
                    raise
                await _roll_back(driver)

    def _is_past(self, deadline: float) -> bool:
        return time.monotonic() > deadline or self._shutdown.has_passed

    def time_limit(self, seconds: int) -> contextlib.AbstractContextManager[object]:
        """Fail the block's work if it takes longer, as on one dead connection to a server that answers others."""
        return self._postgres.watch(seconds) if self._postgres else contextlib.nullcontext()

    def start_recording(self) -> None:
        """Watch the files more closely from now on."""
        self._is_recording = True

    async def _open_monitor(self) -> None:
        monitor = self._monitor
        if self._is_recording and monitor and not monitor.is_open:
            async with self._opening:
                if not monitor.is_open:
                    await asyncio.to_thread(monitor.open)

    @property
    def is_replaced(self) -> bool:
        """Whether the file was deleted, moved or overwritten since it was opened."""
        if self._monitor and not self._is_replaced:
            self._is_replaced = self._monitor.is_replaced()
        return self._is_replaced

    def check_in_place(self, *, has_lost_records: bool = False) -> None:
        """Raise TapeReplaced, from now on, if this is no longer the tape that was opened."""
        self._is_replaced |= has_lost_records
        if self.is_replaced:
            raise TapeReplaced(
                f"The tape {self.location} was deleted or replaced while in use. Restart calltape to go on with it."
            )

    async def disconnect(self) -> None:
        """Close the connections, so that another process can have the file to itself. More are opened on demand."""
        if self._checkpoint:
            await asyncio.wait([self._checkpoint])
        if self._monitor:
            async with self._opening:
                if self._monitor.is_replaced():
                    self._is_replaced = True
                    await asyncio.to_thread(self._monitor.abandon)
                elif not self._is_replaced:
                    await asyncio.to_thread(self._monitor.release)
        while self._idle_drivers:
            await self._idle_drivers.pop().close()
        if self._engine:
            with self.time_limit(2):
                await self._engine.dispose()

    async def prepare(self) -> None:
        """Create or migrate the tables, if need be."""
        async with self.driver() as driver:
            found = await self._revision(driver)
        if found == REVISION:
            return
        if self.is_sqlite:
            await self._use_wal()
        if self.is_sqlite and found is None:
            await self._create_sqlite_tables()
        else:
            await self._create_or_migrate()
        if self.is_sqlite:
            with contextlib.suppress(TapeBusy, TapeUnavailable):
                async with self.driver() as driver:
                    await driver.run(_CHECKPOINT, slow=True)

    async def _create_sqlite_tables(self) -> None:
        async with self.transaction(slow=True) as driver:
            found = await self._revision(driver)
            if found is None:
                for statement in _SQLITE_SCHEMA.read_text().split(";\n\n"):
                    await driver.run(statement)
                await _renew_serial(driver)
        if found not in (None, REVISION):  # an earlier release made it meanwhile
            await self._create_or_migrate()

    async def _create_or_migrate(self) -> None:
        from calltape_proxy.tape import engines, schema

        async with self.write() as connection:
            driver = driver_of(connection)
            found = await self._revision(driver)
            if found != REVISION:
                # A new tape skips Alembic, whose import would delay the first write. A test holds the two equal.
                await connection.run_sync(engines.migrate if found else schema.create)
                if self.is_sqlite:
                    await _renew_serial(driver)

    async def check_key(self, *, adopt: bool = False) -> None:
        """Raise SetupError unless the key is the tape's own. With `adopt`, a tape that has none yet takes it."""
        query = "SELECT value FROM facts WHERE name = 'key'"
        async with self.driver() as driver:
            known = await driver.scalar(query)
        if known is None and adopt:
            async with self.transaction(slow=True) as driver:
                await driver.insert(Insert("facts", ("name",)), [{"name": "key", "value": self.key.fingerprint}])
                known = await driver.scalar(query)
        if known is not None and known != self.key.fingerprint:
            raise SetupError(
                f"The tape {self.location} was written with another key. "
                "Restore its key file or CALLTAPE_KEY, or choose another --tape."
            )

    async def close(self) -> None:
        """Close the connections, and remove any temporary copy."""
        await self.disconnect()
        if self._monitor:
            self._monitor.close()
        if self._postgres:
            self._postgres.close()
        self.resources.close()

    async def _revision(self, driver: Driver) -> str | None:
        tables = await driver.column(_SQLITE_TABLES if self.is_sqlite else _POSTGRES_TABLES)
        if "alembic_version" not in tables and not (self.is_sqlite and tables):
            return None
        found = ""
        if "facts" in tables:
            found = str(await driver.scalar("SELECT * FROM alembic_version"))
        if not found.isdecimal():
            raise SetupError(f"{self.location} is another program's database. Choose another --tape.")
        if int(found) > int(REVISION):
            raise SetupError(f"The tape {self.location} is from a newer release (format {found}). Upgrade calltape.")
        return found

    async def _use_wal(self) -> None:
        # Changing the journal needs the file to itself, and SQLite does not wait for that.
        deadline = time.monotonic() + LOCK_TIMEOUT
        while True:
            try:
                async with self.driver() as driver:
                    await driver.run("PRAGMA auto_vacuum = INCREMENTAL", slow=True)
                    await driver.run("PRAGMA journal_mode = WAL", slow=True)
                return
            except TapeBusy:
                if self._is_past(deadline):
                    raise
                await asyncio.sleep(0.05)

    def _busy(self) -> TapeBusy:
        return TapeBusy(f"The tape {self.location} is locked by another process. Try again when that has ended.")

    def _explain(self, error: Exception) -> SetupError:
        """Return the error to report for a failure of the database. It is classified by its code."""
        location = self.location
        if isinstance(error, TimeoutError):
            return TapeUnavailable(f"The tape {location} does not answer. Check the server and the network.")
        cause = getattr(error, "orig", None) or error
        code = _error_code(cause)
        if code in _BUSY_CODES:
            return self._busy()
        text = (str(cause).partition("\n")[0].rpartition(">: ")[2] or type(cause).__name__).rstrip(".")
        if isinstance(cause, sqlite3.OperationalError) and code is None:
            # The sqlite3 module raises this itself, with no code, for undecodable text. Its message quotes the row.
            return TapeDamaged(f"The tape {location} is damaged: a record is not UTF-8. Restore it from a copy.")
        # SQLite has no code of its own for a missing table or column.
        if code in _DAMAGE_CODES or re.search("no such (table|column)", text):
            return TapeDamaged(f"The tape {location} is damaged ({text}). Restore it, or choose another --tape.")
        if code == sqlite3.SQLITE_NOTADB:
            return SetupError(f"{location} is not a tape, or is damaged ({text}). Choose another --tape.")
        if code == sqlite3.SQLITE_FULL:
            return TapeFull(f"The tape {location} is out of free space. Make room, or run `calltape prune`.")
        advice = "the disk's free space and the file's permissions" if self.is_sqlite else "the server and the URL"
        return TapeUnavailable(f"The tape {location} cannot be used: {text}. Check {advice}.")


async def _roll_back(driver: Driver) -> None:
    with contextlib.suppress(Exception):  # some failures have rolled back already
        await driver.run("ROLLBACK")


async def _renew_serial(driver: Driver) -> None:
    """A number in a SQLite file's header tells this tape from one that is copied over it."""
    await driver.run(f"PRAGMA user_version = {secrets.randbelow(2**31 - 1) + 1}")


def _is_from_database(error: Exception) -> bool:
    return isinstance(error, sqlite3.Error | OSError) or type(error).__module__.startswith(("sqlalchemy", "asyncpg"))


def _error_code(error: BaseException) -> int | str | None:
    """Return SQLite's primary result code, or PostgreSQL's SQLSTATE, if the error has one."""
    extended: int | None = getattr(error, "sqlite_errorcode", None)
    if extended is not None:
        return extended & 0xFF
    return getattr(error, "sqlstate", None)


async def connect(
    location: Location, key: Key | None = None, *, create: bool = False, shutdown: ShutdownDeadline | None = None
) -> Tape:
    """Open a tape, which the caller must close. Without `create`, one that does not exist reads as empty."""
    path = location.path
    if path and create:
        key = key or load_key(path)
        _create_file(path)
    tape = Tape(location, key, absent=path is not None and not path.exists(), shutdown=shutdown)
    try:
        return await _prepare_or_close(tape, create=create)
    except TapeUnavailable as failure:
        if create or path is None:
            raise
        try:
            return await _snapshot(location, path, key)
        except (TapeUnavailable, OSError):
            raise failure from None


def _create_file(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        _, index = side_files(path)
        if index.exists() and not path.exists():  # a proxy may still have it open for a tape that was deleted
            index.unlink(missing_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise SetupError(f"Cannot create the tape {path}: {error.strerror}. Choose another --tape.") from None


async def _prepare_or_close(tape: Tape, *, create: bool = False) -> Tape:
    try:
        await tape.prepare()
        if create:
            tape.start_recording()
            await tape.check_key(adopt=True)
    except BaseException:
        await tape.close()
        raise
    return tape


async def _snapshot(location: Location, path: Path, key: Key | None) -> Tape:
    """Open a file on a read-only or full disk, where SQLite cannot make its side files, for reading only."""
    import shutil
    import tempfile

    log, _ = side_files(path)
    has_log = log.exists() and log.stat().st_size > 0
    if not has_log:
        with contextlib.suppress(TapeUnavailable):  # it needs a migration
            return await _prepare_or_close(Tape(location, key, stand_in=f"{path.as_uri()}?immutable=1"))
    with contextlib.ExitStack() as resources:
        copy = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="calltape-")), path.name)
        shutil.copyfile(path, copy)
        if has_log:
            shutil.copyfile(log, side_files(copy)[0])
        migrated = await _prepare_or_close(Tape(location, key, stand_in=copy.as_uri()))
        await migrated.close()
        tape = Tape(location, key, stand_in=f"{copy.as_uri()}?mode=ro")
        tape.resources = resources.pop_all()
    return tape


@contextlib.asynccontextmanager
async def open_tape(location: Location, key: Key | None = None, *, create: bool = False) -> AsyncIterator[Tape]:
    """Open a tape as `connect` does, for the duration of the block."""
    tape = await connect(location, key, create=create)
    try:
        yield tape
    finally:
        await tape.close()
