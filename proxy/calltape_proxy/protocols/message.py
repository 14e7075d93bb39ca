"""What travels between an agent and a service: the bytes as they came, and a parsed copy."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal, NamedTuple, Self

from msgspec import Struct

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.protocols.sse import Event

UNREADABLE: Final = object()
Headers = list[tuple[str, str]]
_IDS = (str, int, float)
_NO_FIELDS: Final[dict[str, Any]] = {}


def as_utf8(header: str) -> str:
    """Return a response header's value read as UTF-8, if it is that. Values are held as Latin-1, byte for byte."""
    try:
        return header.encode("latin-1").decode()
    except UnicodeError:
        return header


@dataclass(slots=True)
class Head:
    """The start of an HTTP request or response. Header names are in lower case.

    Copy one with `without`, `having` or `dataclasses.replace`, which keep every other field.
    """

    headers: Headers
    method: str = ""
    target: str = ""
    status: int = 0
    trailers: Sequence[tuple[str, str]] = ()  # the fields that followed a chunked body, named in lower case
    version: str = ""  # "1.0" or "1.1", where it came from a socket
    reason: str | None = None
    spelling: Mapping[str, str] = field(default_factory=dict, compare=False)  # each name as it was written
    chunked: bool = False
    get: Callable[[str], str | None] = field(init=False, compare=False)  # a header's first value
    # What has been worked out from everything but the target and the trailers. A head that recurs shares it.
    memo: dict[object, Any] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        self.get = dict(reversed(self.headers)).get
        self.memo = {}

    def __repr__(self) -> str:
        return f"Head({self.status or self.method})"

    @property
    def line(self) -> str:
        """The status of a response, or the method and target of a request."""
        return str(self.status) if self.status else f"{self.method} {self.target}"

    @property
    def media_type(self) -> str:
        """The Content-Type in lower case, without its parameters."""
        given = self.get("content-type") or ""
        if given == "application/json":  # by far the most common
            return given
        return given.partition(";")[0].strip().lower()

    def values(self, name: str) -> list[str]:
        """Return every value of a header, in order."""
        return [value for key, value in self.headers if key == name]

    def tokens(self, name: str) -> list[str]:
        """Return the members of a header that is a comma-separated list, in lower case."""
        tokens = [part.strip(" \t") for part in ",".join(self.values(name)).lower().split(",")]
        return [token for token in tokens if token]

    def add_trailers(self, trailers: Sequence[tuple[str, str]], spelling: Mapping[str, str]) -> None:
        """Set the trailers, and remember how their names were written."""
        self.trailers = trailers
        self.spelling = {**spelling, **self.spelling}

    def copy(self) -> "Head":
        """Return an equal head, in a fraction of the time that `replace` takes, and with the same `memo`."""
        copy = object.__new__(Head)
        copy.headers = self.headers
        copy.method = self.method
        copy.target = self.target
        copy.status = self.status
        copy.trailers = self.trailers
        copy.version = self.version
        copy.reason = self.reason
        copy.spelling = self.spelling
        copy.chunked = self.chunked
        copy.get = self.get
        copy.memo = self.memo
        return copy

    def without(self, *names: str) -> Self:
        """Return a copy without these headers."""
        return replace(self, headers=[pair for pair in self.headers if pair[0] not in names])

    def having(self, headers: dict[str, str]) -> Self:
        """Return a copy with these headers in place of any of the same names."""
        return replace(self, headers=[*self.without(*headers).headers, *headers.items()])


class Chunk(Struct):
    """A piece of a streamed HTTP body that is not made of messages."""

    data: bytes


class Interim(Struct):
    """A 1xx response, which comes before the final one."""

    head: Head


class Trailers(Struct):
    """The end of a streamed body. The fields that followed it are the headers of `head`."""

    head: Head


class Tunnel(Struct):
    """The service's connection, once it has switched to another protocol."""

    stream: Any  # a transport's own type, which the layers between two transports pass on untouched


class Upload(Struct):
    """A request's body that is still arriving, framed as its head says. Reading it may raise ServiceError."""

    pieces: AsyncIterator[bytes]


class ParseError(NamedTuple):
    """Why a message's bytes and its parsed value may not say the same. Code reads `kind`, and people read `text`."""

    text: str  # completes the sentence "The message ..."
    kind: Literal["invalid", "too-complex", "truncated"] = "invalid"


TRUNCATED: Final = ParseError("is cut short", "truncated")


class Message:
    """One JSON-RPC message or batch, or one HTTP body.

    `raw` and `value` never change, so use `edited` for other content. The transport or step that is passing a message
    on may set its `head`, `parse_error`, `packed`, `repeatable`, `streamed` and `upload`.
    """

    __slots__ = (
        "event",
        "head",
        "id",
        "method",
        "packed",
        "params",
        "parse_error",
        "raw",
        "repeatable",
        "result",
        "streamed",
        "upload",
        "value",
    )

    def __init__(self, raw: bytes, value: Json, head: Head | None = None, event: Event | None = None) -> None:
        self.raw = raw
        self.value = value
        self.head = head
        self.event = event
        self.parse_error: ParseError | None = None  # why a guard cannot trust `value`
        self.packed: tuple[str, bytes] | None = None  # the content coding, and the body as it arrived
        self.repeatable = False  # safe to send again on a connection that turns out to be dead
        self.streamed = False  # already sent on in pieces; this copy is for the tape
        self.upload: Upload | None = None  # the body, where it is too large to be in `raw`
        fields = value if type(value) is dict else _NO_FIELDS
        method, id_ = fields.get("method"), fields.get("id")
        self.method: str | None = method if type(method) is str else None
        self.id: str | int | float | None = id_ if isinstance(id_, _IDS) else None
        params, result = fields.get("params"), fields.get("result")
        self.params: dict[str, Any] = params if type(params) is dict else _NO_FIELDS
        self.result: dict[str, Any] = result if type(result) is dict else _NO_FIELDS

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.kind}, {len(self.raw)} bytes)"

    @staticmethod
    def parse(raw: bytes, head: Head | None = None, event: Event | None = None, *, strict: bool = False) -> "Message":
        """Return the message, with `parse_error` set if the bytes are not JSON. It never raises.

        `strict` also notices repeated keys, which matter wherever a guard reads the value.
        """
        if not raw:
            return Message(raw, UNREADABLE, head, event)
        try:
            return Message(raw, jsontext.parse(raw, unique_keys=strict), head, event)
        except jsontext.TooComplex as error:
            problem = ParseError(str(error), "too-complex")
        except jsontext.RepeatedKey:
            problem = ParseError("repeats a key")
        except ValueError:
            problem = ParseError("is not valid JSON" if strict else "is not JSON")
        # The tape still wants the value, if a lenient reader can find one.
        message = Message.parse(raw, head, event) if strict else Message(raw, UNREADABLE, head, event)
        message.parse_error = message.parse_error or problem
        return message

    @staticmethod
    def of(value: Json, head: Head | None = None) -> "Message":
        """Return the message that holds this value, as compact JSON."""
        return Message(jsontext.dump(value), value, head)

    @staticmethod
    def unread(head: Head, why: ParseError | None) -> "Message":
        """Return a stand-in for a body that was not read."""
        message = Message(b"", UNREADABLE, head)
        message.parse_error = why
        return message

    def edited(self, value: Json) -> "Message":
        """Return a message with another value, under the same HTTP head or event."""
        return Message(jsontext.dump(value), value, self.head, self.event)

    def carried(self, head: Head | None, event: Event | None = None) -> "Message":
        """Return the same content under another HTTP head or event."""
        copy = type(self)(self.raw, self.value, head, event)
        copy.parse_error = self.parse_error
        copy.packed = self.packed
        copy.repeatable = self.repeatable
        copy.streamed = self.streamed
        copy.upload = self.upload
        return copy

    @property
    def is_reply(self) -> bool:
        value = self.value
        return self.method is None and type(value) is dict and ("result" in value or "error" in value)

    @property
    def is_too_complex(self) -> bool:
        """Whether it is JSON past a limit of depth or size, and so was left unparsed."""
        return self.value is UNREADABLE and self.parse_error is not None and self.parse_error.kind == "too-complex"

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def kind(self) -> str:
        """What the tape calls it: request, notification, reply, event, http or text."""
        if self.method is not None:
            return "notification" if self.id is None else "request"
        if self.is_reply:
            return "reply"
        if self.event:
            return "event"
        return "http" if self.head else "text"

    @property
    def parts(self) -> "list[Message] | None":
        """The members of a JSON-RPC batch, or None if this is not one."""
        value = self.value
        if type(value) is list and any(type(item) is dict and "jsonrpc" in item for item in value):
            return [Message.of(item) for item in value]
        return None

    @property
    def line(self) -> bytes:
        """The bytes for a stdio peer. Between JSON's tokens a line break is only white space."""
        if self.head or self.event:
            return self.raw.replace(b"\r", b" ").replace(b"\n", b" ") + b"\n"
        return self.raw + b"\n"


Item = Message | Head | Chunk | Interim | Trailers | Tunnel
