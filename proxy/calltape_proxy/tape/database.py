"""An open tape: connections, transactions and the schema's version, on SQLite and PostgreSQL alike."""

import asyncio
import contextlib
import os
import re
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, Table, event, inspect, select
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine
from sqlalchemy.pool import StaticPool

from calltape_proxy.errors import SetupError, missing_extra
from calltape_proxy.key import Key, key_path, load_key
from calltape_proxy.tape import schema
from calltape_proxy.tape.failures import TapeBusy, TapeUnavailable
from calltape_proxy.tape.location import Location

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

PATIENCE = 30.0
# One writer at a time on PostgreSQL too: it makes a duplicate check and its insert one step, across proxies.
_POSTGRES_LOCK = "SELECT pg_advisory_xact_lock(7161128523521486949)"
_POSTGRES_SETTINGS = {"lock_timeout": "1s", "idle_in_transaction_session_timeout": "120s"}


class TapeDamaged(SetupError):
    """The file or its tables are not as calltape left them."""


class Tape:
    def __init__(self, location: Location, key: Key | None = None, *, absent: bool = False) -> None:
        self.location = location
        self.absent = absent  # no file yet: an empty database in memory stands in
        self.is_sqlite = location.url is None
        self._key = key
        self._engine = _engine(location, absent)
        self._writing = asyncio.Lock()

    @property
    def key(self) -> Key:
        """Loaded on first use, since reading a tape needs none."""
        if self._key is None:
            path = self.location.path
            if path and not self.absent and not key_path(path).exists() and not os.environ.get("CALLTAPE_KEY"):
                raise SetupError(f"This needs the tape's key. Restore {key_path(path)}, or set CALLTAPE_KEY.")
            self._key = Key.random() if self.absent else load_key(path)
        return self._key

    def insert(self, table: Table) -> "sqlite.Insert | postgresql.Insert":
        """An insert that takes an `on_conflict` clause."""
        if self.is_sqlite:
            return sqlite.insert(table)
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[AsyncConnection]:
        """A connection outside any transaction. A failure of the database leaves it as a SetupError."""
        try:
            async with self._engine.connect() as connection:
                yield connection
        except Exception as error:
            if isinstance(error, SQLAlchemyError | sqlite3.Error | OSError) or "asyncpg" in type(error).__module__:
                raise self._explain(error) from None
            raise

    @contextlib.asynccontextmanager
    async def read(self) -> AsyncIterator[AsyncConnection]:
        """One consistent view, however long it is kept."""
        async with self.connect() as connection, _transaction(connection) as execute:
            await execute("BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextlib.asynccontextmanager
    async def write(self, patience: float = PATIENCE) -> AsyncIterator[AsyncConnection]:
        """The only write transaction on the tape, waited for up to `patience` seconds."""
        deadline = time.monotonic() + patience
        async with self._writing, self.connect() as connection, _transaction(connection) as execute:
            while True:
                try:
                    await execute("BEGIN IMMEDIATE" if self.is_sqlite else f"BEGIN; {_POSTGRES_LOCK}")
                    break
                except Exception as error:
                    if not isinstance(self._explain(error), TapeBusy) or time.monotonic() > deadline:
                        raise
                    if not self.is_sqlite:
                        await execute("ROLLBACK")
            yield connection

    async def prepare(self) -> None:
        """Creates or migrates the tables."""
        async with self.connect() as connection:
            if await connection.run_sync(self._revision) == schema.REVISION:
                return
        if self.is_sqlite:
            await self._use_wal()
        async with self.write() as connection:
            found = await connection.run_sync(self._revision)
            if found != schema.REVISION:
                # A new tape skips Alembic, whose import would delay the first write. A test holds the two equal.
                await connection.run_sync(migrate if found else schema.create)

    async def check_key(self, *, adopt: bool = False) -> None:
        """Refuses a key other than the one that the tape was first written with."""
        query = select(schema.facts.c.value).where(schema.facts.c.name == "key")
        async with self.connect() as connection:
            known = await connection.scalar(query)
        if known is None and adopt:
            async with self.write() as connection:
                first = self.insert(schema.facts).values(name="key", value=self.key.fingerprint)
                await connection.execute(first.on_conflict_do_nothing())
                known = await connection.scalar(query)
        if known is not None and known != self.key.fingerprint:
            raise SetupError(
                f"The tape {self.location} was written with another key. "
                "Restore its key file or CALLTAPE_KEY, or choose another --tape."
            )

    async def close(self) -> None:
        await self._engine.dispose()

    def _revision(self, connection: Connection) -> str | None:
        tables = inspect(connection).get_table_names()
        if "alembic_version" not in tables and not (self.is_sqlite and tables):
            return None
        found = str(connection.exec_driver_sql("SELECT * FROM alembic_version").scalar()) if "facts" in tables else ""
        if not found.isdecimal():
            raise SetupError(f"{self.location} is another program's database. Choose another --tape.")
        if int(found) > int(schema.REVISION):
            raise SetupError(f"The tape {self.location} is from a newer release (format {found}). Upgrade calltape.")
        return found

    async def _use_wal(self) -> None:
        # Changing the journal needs the file to itself, and SQLite does not wait for that.
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                async with self.connect() as connection:
                    await connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
                    await connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return
            except TapeBusy:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.05)

    def _explain(self, error: Exception) -> SetupError:
        cause = getattr(error, "orig", None) or error
        text = (str(cause).partition("\n")[0].rpartition(">: ")[2] or type(cause).__name__).rstrip(".")
        if "is locked" in text or "lock timeout" in text or "deadlock" in text:
            return TapeBusy(f"The tape {self.location} is locked by another process. Try again when that has ended.")
        if "Could not decode" in text:  # the rest quotes the row
            return TapeDamaged(f"The tape {self.location} is damaged: a record is not UTF-8. Restore it from a copy.")
        if re.search("malformed|no such (table|column)|(relation|column) .* does not exist", text):
            return TapeDamaged(f"The tape {self.location} is damaged ({text}). Restore it, or choose another --tape.")
        if "not a database" in text:
            return SetupError(f"{self.location} is not a tape, or is damaged ({text}). Choose another --tape.")
        advice = "the disk's free space and the file's permissions" if self.is_sqlite else "the server and the address"
        return TapeUnavailable(f"The tape {self.location} cannot be used: {text}. Check {advice}.")


async def connect(location: Location, key: Key | None = None, *, create: bool = False) -> Tape:
    """Opens a tape. Without `create`, one that does not exist is left so, and reads as empty."""
    path = location.path
    if path and create:
        key = key or load_key(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            if not path.exists():
                path.touch(mode=0o600)
        except OSError as error:
            raise SetupError(f"Cannot create the tape {path}: {error.strerror}. Choose another --tape.") from None
    tape = Tape(location, key, absent=path is not None and not path.exists())
    try:
        await tape.prepare()
        if create:
            await tape.check_key(adopt=True)
    except BaseException:
        await tape.close()
        raise
    return tape


@contextlib.asynccontextmanager
async def open_tape(location: Location, key: Key | None = None, *, create: bool = False) -> AsyncIterator[Tape]:
    tape = await connect(location, key, create=create)
    try:
        yield tape
    finally:
        await tape.close()


@contextlib.asynccontextmanager
async def _transaction(connection: AsyncConnection) -> AsyncIterator[Callable[[str], Awaitable[object]]]:
    """Gives the driver's own `execute` to begin with. SQLAlchemy's takes four trips to SQLite's thread, not one."""
    driver: Any = (await connection.get_raw_connection()).driver_connection
    try:
        yield driver.execute
        await driver.execute("COMMIT")
    except BaseException:
        with contextlib.suppress(Exception):  # some failures have rolled back already
            await driver.execute("ROLLBACK")
        raise


def _engine(location: Location, absent: bool) -> AsyncEngine:
    # Transactions are begun by hand, because the drivers' own never take the write lock up front.
    options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True, "pool_reset_on_return": None}
    if url := location.url:
        try:
            import asyncpg
        except ImportError:
            raise missing_extra("A PostgreSQL tape", "postgres") from None

        async def dial() -> object:
            try:
                return await asyncpg.connect(url, timeout=10, server_settings=_POSTGRES_SETTINGS)
            except ValueError:  # its text may quote the password
                raise SetupError("The tape's address is not valid. Use postgresql://USER@HOST:PORT/NAME.") from None

        return create_async_engine("postgresql+asyncpg://", async_creator=dial, pool_pre_ping=True, **options)
    if absent:
        return create_async_engine("sqlite+aiosqlite://", poolclass=StaticPool, **options)
    engine = create_async_engine(URL.create("sqlite+aiosqlite", database=str(location.path)), **options)
    event.listen(engine.sync_engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    for setting in (
        "busy_timeout = 500",
        "synchronous = NORMAL",
        "secure_delete = ON",
        "journal_size_limit = 16777216",
    ):
        cursor.execute("PRAGMA " + setting)
    cursor.close()


def migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    if not connection.in_transaction():
        connection.begin()  # or Alembic would commit the caller's transaction, which SQLAlchemy knows nothing of
    settings = Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(settings, "head")
