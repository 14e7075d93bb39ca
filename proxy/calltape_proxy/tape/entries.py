"""What waits in memory to be recorded. None of it is redacted yet, so none of it prints its content."""

import secrets
import time
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from calltape_proxy.model.errors import Outcome
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import Approval, Delivery, Direction, Origin, SessionProtocol, port_of
from calltape_proxy.model.request import ToolClass
from calltape_proxy.model.sensitive import SensitiveStruct
from calltape_proxy.model.tasks import Membership
from calltape_proxy.plugins.kinds import Listener
from calltape_proxy.privacy.redactor import LineRedactor, Redacted, Redactor
from calltape_proxy.protocols.message import Head, Message
from calltape_proxy.tape.names import RedactedNames
from calltape_proxy.tape.sharing import Sharing


class RedactedMessage(NamedTuple):
    """The parts of a message that came from traffic, as they may be stored."""

    method: str | None
    body: Redacted
    service_body: Redacted | None
    head: Redacted | None
    layout: Json


class SharedBody(NamedTuple):
    """A long redacted body, as the `bodies` table takes it. `whole` is `start` and then `rest`."""

    whole: str
    start: str  # up to the end of its JSON-RPC id, which stays in the message's row
    rest: str
    digest: str  # of `rest`


@dataclass(slots=True, eq=False, repr=False)
class SessionEntry:
    """A live session."""

    redactor: Redactor
    service: str
    origin: Origin
    protocol: SessionProtocol
    target: str | list[str]  # a URL or a command
    label: str | None = None
    client: str | None = None
    identity: str | None = None
    listeners: tuple[Listener, ...] = ()
    membership: Membership = field(default_factory=Membership)
    sharing: Sharing | None = None  # where the values that it sees are noted for other proxies
    idle: float = 0  # it joins no task that has been silent for longer than this
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    started: float = field(default_factory=time.time)
    ended: float | None = None
    agent_status: int | None = None  # the exit status of the agent that this session ran
    numbered: int = 0  # how many of its messages have been queued
    stderr: LineRedactor | None = None
    names: RedactedNames = field(default_factory=RedactedNames)
    # Changes to its task's state, which go with its next batch.
    task_facts: list[tuple[str, Json]] = field(default_factory=list)
    released_places: list[int] = field(default_factory=list)
    # What the tape holds of it so far.
    stored: bool = False
    task: str | None = None
    stored_keys: tuple[str | None, str | None] = (None, None)  # by which it joined that task
    stored_calls: int = 0
    stored_messages: int = 0
    chain: str = ""
    lost: int = 0  # messages that could not be written, and that no gap has reported yet

    @property
    def port(self) -> str | None:
        """The service's port, if it is named by its host."""
        return port_of(self.service, self.target) if isinstance(self.target, str) else None


@dataclass(slots=True)
class Earlier:
    """The identical write that came before."""

    session: str
    seq: int
    started: float
    outcome: Outcome
    finished: bool

    @property
    def reference(self) -> str:
        """The call as SESSION:SEQ."""
        return f"{self.session}:{self.seq}"


@dataclass(slots=True, eq=False, repr=False)
class CallEntry:
    """A live call. Its row is written again each time that it is given to the recorder."""

    session: SessionEntry
    seq: int
    name: str
    tool_class: ToolClass
    started: float
    outcome: Outcome = "uncertain"  # true of any open call, and so of one whose proxy dies
    duration_ms: float | None = None
    sent: bool = False
    request: int = 0
    reply: int | None = None
    rule: str | None = None
    marks: tuple[str, ...] = ()
    terms: Json = None
    approval: Approval | None = None
    binding: str | None = None
    fingerprint: str | None = None
    claim: "Claim | None" = None
    earlier: Earlier | None = None
    stored: bool = False
    announced: bool = False  # to the listeners and observers

    @property
    def is_finished(self) -> bool:
        """Whether the call has ended, so that listeners may be told of it."""
        return self.duration_ms is not None

    @property
    def repeats(self) -> str | None:
        """The identical write that came before, as SESSION:SEQ."""
        return self.earlier.reference if self.earlier else None

    def mark(self, mark: str) -> None:
        """Add a mark, unless the call already has it."""
        if mark not in self.marks:
            self.marks += (mark,)


@dataclass(slots=True)
class Claim:
    """A write's request to go out, settled in the transaction that records it."""

    fingerprint: str
    since: float  # an identical write from this time on is a repeat
    exclusive: bool  # whether a repeat is stopped
    accepted: Earlier | None = None  # the earlier write that an approver agreed to repeat


class MessageEntry(SensitiveStruct):
    """A message in the queue. Redacting it replaces its content, service view and head with `redacted`."""

    session: SessionEntry
    direction: Direction
    kind: str
    content: Message | Json  # the agent's view
    service_view: Message | None = None
    method: str | None = None
    call: CallEntry | None = None
    answers: int | None = None
    delivery: Delivery = "relayed"
    flags: tuple[str, ...] = ()
    head: Head | None = None
    real: Container[str] = ()  # placeholders in content that was read from the tape, whose values the agent had
    n: int = 0
    at: float = 0
    redacted: RedactedMessage | None = None
    shared_body: SharedBody | None = None  # made with `redacted` if that is large, so that the writer need not hash it
    lessons: int = 0  # its session's `Sharing.lessons` when it was redacted
    # For a reply that a survey found nothing to learn from: the generation of the known values before that survey.
    surveyed_in: int | None = None
    is_deferred: bool = False  # its turn has passed, and it is left to the worker. See tape/offload
    plain_head: str | None = None  # the stored form of its head then, in which redaction changed nothing
    cost: int = 0  # its share of the queue, in bytes
