"""SQLAlchemy's side of a tape. It is imported when a connection is first asked for, which most proxies never do."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, event
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.pool import StaticPool

from calltape_proxy.tape.location import Location
from calltape_proxy.tape.postgres import PostgresConnector
from calltape_proxy.tape.sqlite import BUSY_TIMEOUT, SETTINGS


def create(location: Location, absent: bool, postgres: PostgresConnector | None, stand_in: str | None) -> AsyncEngine:
    """Return the engine for a tape. The arguments are as in `Tape`."""
    # Transactions are begun by hand, because the drivers' own never take the write lock up front.
    options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True, "pool_reset_on_return": None}
    if postgres:
        return create_async_engine(
            "postgresql+asyncpg://", async_creator=postgres.connect, pool_pre_ping=True, **options
        )
    if absent:
        return create_async_engine("sqlite+aiosqlite://", poolclass=StaticPool, **options)
    url = URL.create("sqlite+aiosqlite", database=str(location.path))
    if stand_in:
        url = URL.create("sqlite+aiosqlite", database=stand_in, query={"uri": "true"})
    engine = create_async_engine(url, connect_args={"timeout": BUSY_TIMEOUT}, **options)
    event.listen(engine.sync_engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    for setting in SETTINGS:
        cursor.execute(f"PRAGMA {setting}")
    cursor.close()


def migrate(connection: Connection) -> None:
    """Bring the tables up to the current revision, within the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    if not connection.in_transaction():
        connection.begin()  # or Alembic would commit the caller's transaction, which SQLAlchemy knows nothing of
    settings = Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(settings, "head")
