"""Reads the calls, model turns and tasks that have ended from the batches that a recorder has written.

Only a batch's redacted rows and messages are read. No other part of telemetry sees a batch.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field

from calltape_proxy.model import jsontext, tasks
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.redactor import Redacted
from calltape_proxy.protocols import api, urls
from calltape_proxy.protocols.models import stored
from calltape_proxy.tape.entries import CallEntry, MessageEntry, RedactedMessage, SessionEntry
from calltape_proxy.tape.rows import Row
from calltape_proxy.values.bounded import BoundedDict

if TYPE_CHECKING:
    from calltape_proxy.tape.writer import Batch

T = TypeVar("T")
Category = Literal["mcp", "http", "builtin", "turn", "task"]

_MAX_OPEN = 10_000
_MAX_ERROR_LENGTH = 300
_HTTP_METHODS = ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE")
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?")


class Peer(NamedTuple):
    """A service, with its host and port if it is on HTTP."""

    service: str
    address: str | None = None
    port: int | None = None


class Labels(NamedTuple):
    """What metrics tell operations apart by."""

    category: Category
    peer: Peer
    name: str | None  # of the tool, the route or the model
    outcome: str
    tool_class: str | None = None
    error_type: str | None = None
    http_method: str | None = None
    http_status: int | None = None
    dialect: str | None = None


class Caller(NamedTuple):
    """The span that a request's `traceparent` names."""

    trace_id: int
    span_id: int
    is_sampled: bool


class Operation(Struct, kw_only=True, gc=False):
    """A call, a turn or a task that has ended. `seq` is a call's number in its session."""

    labels: Labels
    started: float
    seconds: float
    session: str
    task: str
    label: str | None
    has_task_span: bool  # whether a `record` runs its task, and so reports the task as an operation too
    seq: int | None = None
    rule: str | None = None
    caller: Caller | None = None
    error_text: str | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None


class _Exchange(Struct, gc=False):
    """What the messages of a call or a turn have said. They can be in earlier batches than its end."""

    caller: Caller | None = None
    http_method: str | None = None
    http_status: int | None = None
    dialect: str | None = None
    error_code: int | None = None
    error_text: str | None = None


class _Head(Struct):
    line: str = ""
    headers: list[tuple[str, str]] = []


class _Meta(Struct):
    traceparent: str = ""


class _Params(Struct):
    meta: _Meta = field(name="_meta", default_factory=_Meta)


class _Error(Struct):
    code: int | None = None
    message: str = ""


class _Body(Struct):
    params: _Params = field(default_factory=_Params)
    error: _Error | None = None
    dialect: str | None = None


_NOTHING = _Exchange()


class OperationReader:
    """Give it every batch of one recorder, in order. Only with `finds_callers` does it look for `traceparent`."""

    def __init__(self, *, finds_callers: bool) -> None:
        self._finds_callers = finds_callers
        self._calls = BoundedDict[CallEntry, _Exchange](_MAX_OPEN)
        self._turns = BoundedDict[tuple[str, int | None], _Exchange](_MAX_OPEN)  # by session and request
        self._has_task_ended = False

    def read(self, batch: "Batch") -> Iterator[Operation]:
        """Yield the operations that ended in a batch."""
        for entry, content in batch.messages:
            if entry.call:
                self._note_call(entry.call, entry, content)
            elif content.method == stored.METHOD:
                self._note_turn(entry, content)
            elif entry.kind == tasks.TURN:
                yield self._turn(entry, content, batch.sessions[entry.session])
        for call in batch.finished:
            yield self._call(call, batch.calls[call], batch.sessions[call.session])
        for session, row in batch.sessions.items():
            is_task = session.membership.runs_agent and session.protocol == "agent"
            if is_task and row["ended"] and not self._has_task_ended:
                self._has_task_ended = True
                labels = Labels("task", Peer(row["service"]), None, "ok")
                if session.agent_status != 0:
                    labels = labels._replace(outcome="error", error_type=str(session.agent_status or "_OTHER"))
                yield _operation(labels, session, row, row["started"], row["ended"] - row["started"])

    def _note_call(self, call: CallEntry, entry: MessageEntry, content: RedactedMessage) -> None:
        is_http = content.method == api.METHOD
        if entry.n == call.request:
            caller = _caller(content, in_body=not is_http) if self._finds_callers else None
            if is_http:
                method = _decode(content.head, _Head).line.partition(" ")[0]
                self._calls[call] = _Exchange(caller, method if method in _HTTP_METHODS else "_OTHER")
            elif caller:
                self._calls[call] = _Exchange(caller)
        elif entry.kind == "reply" and entry.direction == "to-agent":
            if is_http:
                self._calls.get(call, _Exchange()).http_status = _status(content)
            elif call.outcome == "error" and (error := _decode(content.body, _Body).error):
                exchange = self._calls.setdefault(call, _Exchange())
                exchange.error_code, exchange.error_text = error.code, error.message[:_MAX_ERROR_LENGTH]

    def _note_turn(self, entry: MessageEntry, content: RedactedMessage) -> None:
        if entry.kind == "reply":
            self._turns.get((entry.session.id, entry.answers), _Exchange()).http_status = _status(content)
        elif dialect := _decode(content.body, _Body).dialect:
            caller = _caller(content, in_body=False) if self._finds_callers else None
            self._turns[entry.session.id, entry.n] = _Exchange(caller, dialect=dialect)

    def _call(self, call: CallEntry, row: Row, session: Row) -> Operation:
        exchange = self._calls.pop(call, _NOTHING)
        category: Category = "mcp"
        if exchange.http_method:
            category = "http"
        elif session["protocol"] == "agent":
            category = "builtin"
        outcome = row["outcome"]
        labels = Labels(
            category,
            _peer(session["service"], session["target"]),
            row["name"],
            outcome,
            row["class"],
            None if outcome == "ok" else _error_type(outcome, exchange),
            exchange.http_method,
            exchange.http_status,
        )
        operation = _operation(labels, call.session, session, row["started"], (row["duration_ms"] or 0) / 1000)
        operation.seq, operation.caller, operation.error_text = row["seq"], exchange.caller, exchange.error_text
        if row["details"]:
            operation.rule = row["details"].get("rule")
        return operation

    def _turn(self, entry: MessageEntry, content: RedactedMessage, session: Row) -> Operation:
        body: Json = None if content.body.withheld else jsontext.parse(content.body.text)
        summary = tasks.read_summary(body)
        exchange = self._turns.pop((entry.session.id, summary.request), _NOTHING)
        peer = _peer(session["service"], session["target"])
        labels = Labels("turn", peer, summary.model, "ok", dialect=exchange.dialect)
        if summary.error:
            status = exchange.http_status or 0
            labels = labels._replace(outcome="error", error_type=str(status) if status >= 300 else "_OTHER")
        started = summary.started or entry.at
        operation = _operation(labels, entry.session, session, started, entry.at - started)
        operation.caller = exchange.caller
        operation.error_text = summary.error and summary.error[:_MAX_ERROR_LENGTH]
        operation.tokens_in, operation.tokens_out = summary.tokens_in, summary.tokens_out
        return operation


def _operation(labels: Labels, session: SessionEntry, row: Row, started: float, seconds: float) -> Operation:
    return Operation(
        labels=labels,
        started=started,
        seconds=max(seconds, 0),  # the clock may have been set back
        session=row["id"],
        task=row["task"],
        label=row["label"],
        has_task_span=session.membership.task is not None,
    )


def _error_type(outcome: str, exchange: _Exchange) -> str:
    if outcome != "error":
        return outcome
    if exchange.http_method:
        status = exchange.http_status or 0
        return str(status) if status >= 300 else "_OTHER"
    return "tool_error" if exchange.error_code is None else str(exchange.error_code)


@lru_cache(maxsize=256)
def _peer(service: str, target: str) -> Peer:
    """Of a target only the host and the port are kept, and of a command nothing."""
    if not target.lower().startswith(("http://", "https://")):
        return Peer(service)
    try:
        _, host, port = urls.origin(target)
    except ValueError:  # a placeholder stands in its host
        return Peer(service)
    return Peer(service, host, port)


def _caller(request: RedactedMessage, *, in_body: bool) -> Caller | None:
    """MCP's `_meta` comes first, since one HTTP request can carry several messages."""
    given = []
    if in_body and "traceparent" in request.body.text:
        given.append(_decode(request.body, _Body).params.meta.traceparent)
    if request.head and "traceparent" in request.head.text:
        given += [value for name, value in _decode(request.head, _Head).headers if name == "traceparent"]
    for text in given:
        if found := _TRACEPARENT.fullmatch(text.strip()):
            return Caller(int(found[1], 16), int(found[2], 16), bool(int(found[3], 16) & 1))
    return None


def _status(reply: RedactedMessage) -> int | None:
    line = _decode(reply.head, _Head).line
    return int(line) if line.isdecimal() else None


def _decode(part: Redacted | None, shape: type[T]) -> T:
    """Return the fields of a message that `shape` names, or their defaults if it has another shape."""
    try:
        return msgspec.json.decode(part.text, type=shape) if part else shape()
    except (ValueError, RecursionError):
        return shape()
