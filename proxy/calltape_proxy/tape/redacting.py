"""Redacts entries on their way to the tape. Whatever came from traffic passes through here, or is not stored."""

import asyncio
import contextlib
import shlex
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redacted, Redactor
from calltape_proxy.protocols import api
from calltape_proxy.protocols.message import UNREADABLE, Message
from calltape_proxy.tape import binary, labelled, layout, noting, rows
from calltape_proxy.tape.entries import CallEntry, MessageEntry, RedactedMessage, SessionEntry
from calltape_proxy.tape.rows import Row
from calltape_proxy.tape.sharing import Sharing

if TYPE_CHECKING:
    from calltape_proxy.privacy.value_variants import Known

OFF_LOOP_FROM = 64 << 10  # bytes; work on a larger message goes to a thread
STRIDE = 16  # messages: few enough for a short pause, and enough that most calls meet none
_TIME_SLICE = 0.001
_SessionNames = tuple[str | tuple[str, ...], str | None, str, str | None, str | None]


class RedactionQueue:
    """Redacts messages in the order they came, a few at a time, so that a batch finds most of that work done.

    `on_stderr` is given what a service wrote to its stderr, once that is redacted. It may be called from a thread.
    """

    def __init__(self, key: Key, on_stderr: Callable[[str], None]) -> None:
        self.on_redacted: Callable[[MessageEntry, RedactedMessage], None] | None = None  # sees both forms
        self.defers_for: Sharing | None = None  # the sessions whose replies are left to the worker, where they can be
        self._key = key
        self._on_stderr = on_stderr
        self._waiting: deque[MessageEntry] = deque()
        self._lock = asyncio.Lock()
        self._aside = asyncio.Lock()  # one at a time, since each takes several times its size in memory
        self._task: asyncio.Task[None] | None = None

    def add(self, entry: MessageEntry) -> None:
        """Queue an entry. Its `redacted` is set in the background, or by the next `catch_up`."""
        if entry.redacted:
            return
        self._waiting.append(entry)
        if self._task is None and len(self._waiting) >= STRIDE:
            self._task = asyncio.create_task(self._keep_up())

    async def catch_up(self) -> None:
        """Return once every entry that was added before this call is redacted or deferred."""
        async with self._lock:
            slice_end = time.perf_counter() + _TIME_SLICE
            for _ in range(len(self._waiting)):
                entry = self._waiting.popleft()
                if self.defers_for and entry.surveyed_in is not None and _defer(entry, self.defers_for):
                    continue
                if entry.cost > OFF_LOOP_FROM:
                    await asyncio.to_thread(self.redact, entry)
                else:
                    self.redact(entry)
                paused_at = time.perf_counter()
                if paused_at > slice_end:
                    await asyncio.sleep(0)
                    # Its turn is as long as the traffic's was, or a busy relay would leave it ever further behind.
                    now = time.perf_counter()
                    slice_end = now + max(_TIME_SLICE, now - paused_at)

    async def redact_deferred(self, entries: Iterable[MessageEntry]) -> None:
        """Redact here, after all, those of the entries that were left to the worker."""
        deferred = [entry for entry in entries if entry.is_deferred]
        if deferred:
            for entry in deferred:
                entry.is_deferred, entry.surveyed_in = False, None
            self._waiting.extend(deferred)
            await self.catch_up()

    async def redact_aside(self, entry: MessageEntry) -> None:
        """Redact an entry on a thread, after those that were added before, and without holding up later ones."""
        await self.catch_up()
        async with self._aside:
            await asyncio.to_thread(self.redact, entry)

    def redact(self, entry: MessageEntry) -> RedactedMessage:
        """Redact an entry now, and return the result."""
        if entry.kind == "stderr":
            entry.content = _redact_stderr(entry.session, str(entry.content))
            self._on_stderr(entry.content)
        entry.redacted = redact_and_note(entry)
        if len(entry.redacted.body.text) > OFF_LOOP_FROM:
            entry.shared_body = rows.shared_body(self._key, entry.redacted.body.text)
        if self.on_redacted:
            self.on_redacted(entry, entry.redacted)
        return entry.redacted

    async def redact_again(self, entry: MessageEntry) -> None:
        """Redact an entry again if other proxies' values have been learned since."""
        sharing = entry.session.sharing
        if sharing and entry.lessons != sharing.lessons and entry.content is not None:
            if entry.cost > OFF_LOOP_FROM:
                entry.redacted = await asyncio.to_thread(redact_and_note, entry)
            else:
                entry.redacted = redact_and_note(entry)

    async def _keep_up(self) -> None:
        with contextlib.suppress(Exception):  # the entry's batch tries it again, and reports the failure
            await self.catch_up()
        self._task = None


def redact_calls(calls: Iterable[tuple[CallEntry, Row]]) -> None:
    """Redact, in place, the name and the details in each call's row."""
    names: dict[str, str] = {}
    for call, row in calls:
        redactor = call.session.redactor
        if call.name not in names:
            names[call.name] = call.session.names.get(redactor, rows.name, call.name)
        row["name"] = names[call.name]
        if row["details"]:
            row["details"] = _redact_details(redactor, row["details"])


def session_row(session: SessionEntry, now: float) -> Row:
    """Return a live session's redacted row. The writer adds its counts, its chain and its seal."""
    target = session.target if isinstance(session.target, str) else tuple(session.target)
    names = target, session.label, session.service, session.identity, session.client
    return {
        "id": session.id,
        **session.names.get(session.redactor, _stored_names, names),
        "origin": session.origin,
        "protocol": session.protocol,
        "started": session.started,
        "active": now,
        "ended": session.ended,
    }


def _stored_names(redactor: Redactor, names: _SessionNames) -> Row:
    target, label, service, identity, client = names
    return {
        "target": _stored_target(redactor, target),
        "label": label and rows.name(redactor, label),
        "service": rows.name(redactor, service),
        "identity": rows.identity(redactor, identity),
        "client": client and rows.name(redactor, client),
    }


def _defer(entry: MessageEntry, sharing: Sharing) -> bool:
    """Leave a surveyed reply to the worker, if a redactor that knows no value will give the same result for it."""
    scanner, content = sharing.redactor.scanner, entry.content
    if entry.session.sharing is not sharing or entry.method != "tools/call" or entry.flags or entry.service_view:
        return False
    if not entry.call or entry.call.marks or entry.call.outcome != "ok":  # telemetry reads the text of an error
        return False
    assert isinstance(content, Message)
    if len(content.raw) > OFF_LOOP_FROM:
        return False
    if scanner.looks_across_strings or b"[private:" in content.raw:
        return False
    if scanner.known.has_non_ascii and not content.raw.isascii():  # a scan would try its other spellings
        return False
    head = _redact_head(entry)
    if (head and (head.changed or head.literal)) or scanner.known.generation != entry.surveyed_in:
        return False
    entry.is_deferred, entry.lessons = True, sharing.lessons
    entry.plain_head = head.text if head else None
    return True


def _stored_target(redactor: Redactor, target: str | tuple[str, ...]) -> str:
    if isinstance(target, str):
        return rows.storable(redactor.url(target))
    # A value may span words, so a command is also redacted whole.
    return rows.storable(redactor.text(shlex.join(redactor.command(target))))


def _redact_stderr(session: SessionEntry, text: str) -> str:
    if session.stderr is None:
        session.stderr = session.redactor.lines()
    return "\n".join(map(session.stderr.feed, text.split("\n")))


def redact_and_note(entry: MessageEntry) -> RedactedMessage:
    """Return an entry's redaction, and note its values for the other proxies."""
    sharing = entry.session.sharing
    if sharing is None:
        return _redact_entry(entry)
    entry.lessons = sharing.lessons
    learned: list[Known] = []
    sharing.watch(learned)
    try:
        redacted = _redact_entry(entry)
    finally:
        sharing.watch(None)
    noting.note_message(sharing, entry, redacted, learned)
    return redacted


def _redact_entry(entry: MessageEntry) -> RedactedMessage:
    redactor, content = entry.session.redactor, entry.content
    # The head and the service's view come first, since what is learned from them may have copies in the body.
    head, service_body = _redact_head(entry), None
    if entry.service_view:
        view = entry.service_view
        service_body = _redact_body(entry, view, _stored_value(view))
    if isinstance(content, Message):
        body, stored_layout = _redact_message(entry, content)
    else:
        body, stored_layout = redactor.redact(content), None
    method = entry.method
    if method is not None and method not in ("tools/call", api.METHOD):
        method = rows.name(redactor, method)
    return RedactedMessage(method, body, service_body, head, stored_layout)


def _redact_head(entry: MessageEntry) -> Redacted | None:
    redactor, content = entry.session.redactor, entry.content
    if entry.head:
        return redactor.head(entry.head.line, [*entry.head.headers, *entry.head.trailers])
    if isinstance(content, Message) and content.event and content.event.fields:
        return redactor.redact({"fields": [line.decode("utf-8", "surrogateescape") for line in content.event.fields]})
    return None


def _redact_message(entry: MessageEntry, message: Message) -> tuple[Redacted, Json]:
    """Return a message's body and its layout, as they are stored."""
    redactor, value = entry.session.redactor, _stored_value(message)
    described = None
    if entry.direction == "to-agent":
        # The layout comes first, since a value that it holds under a repeated key may have copies in the body.
        with contextlib.suppress(RecursionError):  # JSON that is nested this deeply is stored without one
            described = layout.describe(message, redactor, id_moved=value is not message.value)
    elif entry.head:
        described = layout.describe_request(entry.head, redactor)
    body = _redact_body(entry, message, value)
    if described is None or body.withheld:
        return body, None
    return body, layout.finish(described, message, body, redactor)


def _redact_body(entry: MessageEntry, message: Message, value: Json) -> Redacted:
    redactor = entry.session.redactor
    if entry.method != api.METHOD:
        return redactor.redact(value)
    if isinstance(message, api.ApiRequest | api.ApiReply):
        value = labelled.without_hidden_values(value, message.head, redactor, message.raw)
    return binary.redact(value, redactor)


def _stored_value(message: Message) -> Json:
    value = message.value
    if value is UNREADABLE:
        return message.raw.decode("utf-8", "surrogateescape") or None
    if len(message.raw) >= rows.SHARED_FROM and message.id is not None:
        return {"id": message.id, **value}  # with the id in front, the rest is the same each time
    return value


def _redact_details(redactor: Redactor, details: dict[str, Any]) -> dict[str, Any]:
    """Terms come from traffic and a reason from a person. The rest is calltape's own, and stays exact."""
    details = dict(details)
    if "terms" in details:
        terms = redactor.redact(details["terms"])
        details["terms"] = {} if terms.withheld else jsontext.parse(terms.text)
    approval = details.get("approval")
    if approval:
        redacted = {field: redactor.text(approval[field]) for field in ("by", "reason") if approval.get(field)}
        details["approval"] = {**approval, **redacted}
    return details
