"""What a proxy and its worker send each other: MessagePack, with its length in front."""

from typing import Any

import msgspec
from msgspec import Struct

from calltape_proxy.config.schema import Redact
from calltape_proxy.model.records import SessionProtocol

LENGTH_SIZE = 4


class Setup(Struct):
    """The first message. The worker finds the key as the proxy did, and answers with its fingerprint."""

    tape_path: bytes | None
    redact: Redact


class Reply(Struct, array_like=True):
    """A reply that is not redacted yet. Its head is."""

    session: str
    n: int
    at: float
    answers: int | None
    seq: int
    tool: str
    head: str | None
    raw: bytes


class SessionState(Struct, array_like=True):
    service: str
    protocol: SessionProtocol
    chain: str


class Job(Struct):
    """One batch. A message that the proxy has redacted is its row, without its link in the chain."""

    sessions: dict[str, SessionState]
    messages: list[Reply | dict[str, Any]]
    sent: list[tuple[str, str, int]]  # as `Sharing.sent_in` gives them


class Sealed(Struct):
    """The rows of a job, for the tables `messages`, `bodies` and `learned`."""

    messages: list[dict[str, Any]]
    bodies: list[dict[str, Any]]
    notes: list[dict[str, Any]]


def frame(message: object) -> bytes:
    """Return a message as it goes through the pipe."""
    data = msgspec.msgpack.encode(message)
    return len(data).to_bytes(LENGTH_SIZE) + data
