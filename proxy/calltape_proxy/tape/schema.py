"""The tape's tables as they stand today. Each change to them is a file in migrations/versions."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

from calltape_proxy.tape.revision import REVISION
from calltape_proxy.tape.view import create_view

metadata = MetaData()
_Serial = BigInteger().with_variant(Integer, "sqlite")

facts = Table(
    "facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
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
    Column("identity", Text),  # the service's full address, where its name is only a default
    Column("task", Text),
    Column("task_key", Text),  # a keyed hash of the label or the client process, by which later sessions join the task
    Column("conversation", Text),  # likewise, of the client's id for the conversation
    Index("sessions_by_task", "task"),
    Index("sessions_by_task_key", "task_key"),
    Index("sessions_by_conversation", "conversation"),
    Index("sessions_by_start", "started"),
    Index("sessions_by_label", "label", "started"),
)

messages = Table(
    "messages",
    metadata,
    Column("session", Text, primary_key=True),
    Column("n", Integer, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
    Column("direction", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("method", Text),
    Column("call", Integer),
    Column("answers", Integer),
    Column("delivery", Text, nullable=False),
    Column("body", Text, nullable=False),  # continued by the shared body, if there is one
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

bodies = Table(
    "bodies",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("text", Text, nullable=False),
)

call_records = Table(
    "call_records",
    metadata,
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
    Column("fingerprint", Text),  # only on a write that ran, or may have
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

# Where a pruned session stood, if its proxy may yet add to it.
remnants = Table(
    "remnants",
    metadata,
    Column("session", Text, primary_key=True),
    Column("chain", Text, nullable=False),
    Column("messages", Integer, nullable=False),
    Column("calls", Integer, nullable=False),
    Column("seal", Text, nullable=False),
)

holds = Table(
    "holds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("session", Text, nullable=False),
    Column("seq", Integer, nullable=False),
    Column("expires", Double, nullable=False),
    Column("alive", Double, nullable=False),
    Column("question", LargeBinary, nullable=False),  # encrypted
    Column("answer", LargeBinary),  # encrypted
    Column("process", Text),
    Column("taken", Boolean),  # true once the proxy has the answer
    Column("receipt", LargeBinary),  # encrypted
)

grants = Table(
    "grants",
    metadata,
    Column("id", Text, primary_key=True),
    Column("service", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("session", Text),
    Column("by", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("seal", Text, nullable=False),
    Column("identity", Text),
    Column("task", Text),  # set if the grant covers its session's whole task
)

# What the rules need to know of a task, shared by its proxies: places taken in limits, calls that succeeded, and terms.
task_state = Table(
    "task_state",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("task", Text, nullable=False),
    Column("name", Text, nullable=False),  # a keyed hash
    Column("at", Double, nullable=False),
    Column("value", LargeBinary),  # encrypted
    Column("seal", Text, nullable=False),
    Index("task_state_by_name", "task", "name"),
    sqlite_autoincrement=True,
)

# Which service showed the agent which value, for the other proxies. See tape/learned.py.
learned = Table(
    "learned",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("session", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("digest", Text, nullable=False),  # the keyed hash in the value's placeholder
    Column("source", LargeBinary, nullable=False),  # encrypted
    Column("value", LargeBinary),  # encrypted; only for a value that another proxy could not find by itself
    Index("learned_by_digest", "digest"),
    Index("learned_by_session", "session"),
    Index(
        "learned_with_value", "at", sqlite_where=text("value IS NOT NULL"), postgresql_where=text("value IS NOT NULL")
    ),
    sqlite_autoincrement=True,
)

reports = Table(
    "reports",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("summary", Text, nullable=False),
    Column("body", Text, nullable=False),
    Index("reports_by_time", "at"),
)

upkeep = Table(
    "upkeep",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("action", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("seal", Text, nullable=False),
)

# The console derives the tables below from the calls, and no proxy writes to them. See tape/index.
index_blocks = Table(
    "index_blocks",
    metadata,
    Column("last", _Serial, primary_key=True, autoincrement=False),  # the id of its last call, which names the block
    Column("first", BigInteger, nullable=False),
    Column("has_holds", Boolean, nullable=False),
    Column("phrases", Text, nullable=False),  # each distinct short string in its calls
    Column("words", Text, nullable=False),  # each distinct word of the longer ones
)

# A block is out of date once one of these calls no longer has this seal.
index_watched = Table(
    "index_watched",
    metadata,
    Column("block", BigInteger, primary_key=True, autoincrement=False),
    Column("call", BigInteger, primary_key=True, autoincrement=False),
    Column("seal", Text, nullable=False),
)

index_counts = Table(
    "index_counts",
    metadata,
    Column("block", BigInteger, primary_key=True, autoincrement=False),
    Column("tool", Text, primary_key=True),
    Column("outcome", Text, primary_key=True),
    Column("calls", Integer, nullable=False),
    Column("durations", Text, nullable=False),
)

index_tools = Table(
    "index_tools",
    metadata,
    Column("id", Text, primary_key=True),
    Column("origin", Text, nullable=False),
    Column("service", Text, nullable=False),
    Column("identity", Text),
    Column("name", Text, nullable=False),
    Column("class", Text, nullable=False),
    Column("outcomes", Text, nullable=False),
    Column("durations", Text, nullable=False),
)


def create(connection: Connection) -> None:
    """Create the tables of a new tape, as every migration in turn would leave them."""
    metadata.create_all(connection, checkfirst=False)
    create_view(connection)
    connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    connection.exec_driver_sql(f"INSERT INTO alembic_version VALUES ('{REVISION}')")
