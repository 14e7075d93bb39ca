"""Adds tasks, a service's identity, the proxy's side of an answer to holds, and the console's index."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("sessions", Column("identity", Text))
    op.add_column("grants", Column("identity", Text))
    op.add_column("holds", Column("process", Text))
    op.add_column("holds", Column("taken", Boolean))
    op.add_column("holds", Column("receipt", LargeBinary))
    op.create_table(
        "learned",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("session", Text, nullable=False),
        Column("at", Double, nullable=False),
        Column("digest", Text, nullable=False),
        Column("source", LargeBinary, nullable=False),
        Column("value", LargeBinary),
        sqlite_autoincrement=True,
    )
    op.create_index("learned_by_digest", "learned", ["digest"])
    op.create_index("learned_by_session", "learned", ["session"])
    has_value = text("value IS NOT NULL")
    op.create_index("learned_with_value", "learned", ["at"], sqlite_where=has_value, postgresql_where=has_value)
    for column in ("task", "task_key", "conversation"):
        op.add_column("sessions", Column(column, Text))
        op.create_index(f"sessions_by_{column}", "sessions", [column])
    op.add_column("grants", Column("task", Text))
    op.create_table(
        "task_state",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("task", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("at", Double, nullable=False),
        Column("value", LargeBinary),
        Column("seal", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("task_state_by_name", "task_state", ["task", "name"])
    _create_index_tables()


def _create_index_tables() -> None:
    op.create_table(
        "index_blocks",
        Column("last", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        Column("first", BigInteger, nullable=False),
        Column("has_holds", Boolean, nullable=False),
        Column("phrases", Text, nullable=False),
        Column("words", Text, nullable=False),
    )
    op.create_table(
        "index_watched",
        Column("block", BigInteger, primary_key=True, autoincrement=False),
        Column("call", BigInteger, primary_key=True, autoincrement=False),
        Column("seal", Text, nullable=False),
    )
    op.create_table(
        "index_counts",
        Column("block", BigInteger, primary_key=True, autoincrement=False),
        Column("tool", Text, primary_key=True),
        Column("outcome", Text, primary_key=True),
        Column("calls", Integer, nullable=False),
        Column("durations", Text, nullable=False),
    )
    op.create_table(
        "index_tools",
        Column("id", Text, primary_key=True),
        Column("origin", Text, nullable=False),
        Column("service", Text, nullable=False),
        Column("identity", Text),
        Column("name", Text, nullable=False),
        Column("class", Text, nullable=False),
        Column("outcomes", Text, nullable=False),
        Column("durations", Text, nullable=False),
    )
