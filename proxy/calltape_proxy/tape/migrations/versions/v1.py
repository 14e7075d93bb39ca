"""The first tape."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Text, text

from calltape_proxy.tape.view import create_view

revision = "1"
down_revision = None

_Serial = BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "facts",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "sessions",
        Column("id", Text, primary_key=True),
        Column("label", Text),
        Column("service", Text, nullable=False),
        Column("origin", Text, nullable=False),
        Column("protocol", Text, nullable=False),
        Column("target", Text, nullable=False),
        Column("client", Text),
        Column("started", Double, nullable=False),
        Column("active", Double, nullable=False),
        Column("ended", Double),
        Column("calls", Integer, nullable=False),
        Column("messages", Integer, nullable=False),
        Column("chain", Text, nullable=False),
        Column("seal", Text, nullable=False),
        Index("sessions_by_start", "started"),
        Index("sessions_by_label", "label", "started"),
    )
    op.create_table(
        "messages",
        Column("session", Text, primary_key=True),
        Column("n", Integer, primary_key=True, autoincrement=False),
        Column("at", Double, nullable=False),
        Column("direction", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("method", Text),
        Column("call", Integer),
        Column("answers", Integer),
        Column("delivery", Text, nullable=False),
        Column("body", Text, nullable=False),
        Column("shared", Text),
        Column("service_body", Text),
        Column("head", Text),
        Column("notes", Text),
        Column("chain", Text, nullable=False),
        Index(
            "messages_by_shared",
            "shared",
            sqlite_where=text("shared IS NOT NULL"),
            postgresql_where=text("shared IS NOT NULL"),
        ),
    )
    op.create_table(
        "bodies",
        Column("digest", Text, primary_key=True),
        Column("text", Text, nullable=False),
    )
    op.create_table(
        "call_records",
        Column("id", _Serial, primary_key=True),
        Column("session", Text, nullable=False),
        Column("seq", Integer, nullable=False),
        Column("name", Text, nullable=False),
        Column("class", Text, nullable=False),
        Column("outcome", Text, nullable=False),
        Column("started", Double, nullable=False),
        Column("duration_ms", Double),
        Column("sent", Boolean, nullable=False),
        Column("request", Integer, nullable=False),
        Column("reply", Integer),
        Column("fingerprint", Text),
        Column("details", Text),
        Column("seal", Text, nullable=False),
        Index("calls_by_session", "session", "seq", unique=True),
        Index(
            "calls_by_fingerprint",
            "fingerprint",
            "started",
            sqlite_where=text("fingerprint IS NOT NULL"),
            postgresql_where=text("fingerprint IS NOT NULL"),
        ),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "remnants",
        Column("session", Text, primary_key=True),
        Column("chain", Text, nullable=False),
        Column("messages", Integer, nullable=False),
        Column("calls", Integer, nullable=False),
        Column("seal", Text, nullable=False),
    )
    op.create_table(
        "holds",
        Column("id", Text, primary_key=True),
        Column("session", Text, nullable=False),
        Column("seq", Integer, nullable=False),
        Column("expires", Double, nullable=False),
        Column("alive", Double, nullable=False),
        Column("question", LargeBinary, nullable=False),
        Column("answer", LargeBinary),
    )
    op.create_table(
        "grants",
        Column("id", Text, primary_key=True),
        Column("service", Text, nullable=False),
        Column("tool", Text, nullable=False),
        Column("session", Text),
        Column("by", Text, nullable=False),
        Column("at", Double, nullable=False),
        Column("seal", Text, nullable=False),
    )
    op.create_table(
        "reports",
        Column("id", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("at", Double, nullable=False),
        Column("summary", Text, nullable=False),
        Column("body", Text, nullable=False),
        Index("reports_by_time", "at"),
    )
    op.create_table(
        "upkeep",
        Column("id", _Serial, primary_key=True),
        Column("at", Double, nullable=False),
        Column("action", Text, nullable=False),
        Column("detail", Text, nullable=False),
        Column("seal", Text, nullable=False),
    )
    create_view(op.get_bind())
