"""Builds the tape's rows. Recording, importing and scrubbing all use these, so that they store a record alike."""

from collections.abc import Sequence
from typing import Any

import msgspec

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord, MessageRecord
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import seals
from calltape_proxy.tape.entries import CallEntry, MessageEntry, RedactedMessage, SharedBody

Row = dict[str, Any]

SHARED_FROM = 4096  # a body this long is stored once, however often it recurs
_MAX_NAME_LENGTH = 500


def storable(text: str) -> str:
    """Return the text in a form that both databases accept, with any NUL or lone surrogate escaped."""
    if text.isascii() and "\0" not in text:
        return text
    return text.replace("\0", "\\x00").encode("utf-8", "backslashreplace").decode()


def name(redactor: Redactor, text: str) -> str:
    """Return the name of a tool, service, label or client as it is stored: redacted and limited in length."""
    return storable(redactor.text(text)[:_MAX_NAME_LENGTH])


def identity(redactor: Redactor, text: str | None) -> str | None:
    """Return a service's identity as it is stored. It is not shortened, since two may differ only at the end."""
    return text and storable(redactor.text(text))


def shared_body(key: Key, body: str) -> SharedBody:
    """Split a long body after its JSON-RPC id, and hash the rest."""
    cut = 0
    if body.startswith('{"id":'):
        cut = body.find(",", 0, 200) + 1
    rest = body[cut:]
    return SharedBody(body, body[:cut], rest, seals.body(key, rest))


class SharedBodies:
    """Collects the long bodies of some messages, for the `bodies` table."""

    def __init__(self, key: Key) -> None:
        self._key = key
        self._by_digest: dict[str, str] = {}

    def add(self, body: str, prepared: SharedBody | None = None) -> tuple[str, str]:
        """Keep the part of a body after its JSON-RPC id. Return the part before it, and the digest of what was kept."""
        if prepared is None or prepared.whole is not body:  # it may have been redacted again since
            prepared = shared_body(self._key, body)
        self._by_digest[prepared.digest] = prepared.rest
        return prepared.start, prepared.digest

    def rows(self) -> list[Row]:
        """Return a row for each distinct body. They are sorted, so that two writers lock them in the same order."""
        return [{"digest": digest, "text": text} for digest, text in sorted(self._by_digest.items())]


def message_row(
    session_id: str,
    message: MessageEntry | MessageRecord,
    shared: SharedBodies,
    *,
    method: str | None,
    call: int | None,
    body: str,
    service_body: str | None,
    head: str | None,
    literal: Sequence[str],
    flags: Sequence[str],
    layout: Json,
    prepared: SharedBody | None = None,
) -> Row:
    """Return a message's row, without its link in the chain. A long body is added to `shared`.

    Only the message's number, time and routing are read from it. The keywords give its content, already redacted.
    """
    digest = None
    if len(body) >= SHARED_FROM:
        body, digest = shared.add(body, prepared)
    notes = None
    if literal or flags or layout:
        notes = json_column(_without_empty({"literal": list(literal), "flags": list(flags), "layout": layout}))
    return {
        "session": session_id,
        "n": message.n,
        "at": float(message.at),
        "direction": message.direction,
        "kind": message.kind,
        "method": method,
        "call": call,
        "answers": message.answers,
        "delivery": message.delivery,
        "body": body,
        "shared": digest,
        "service_body": service_body,
        "head": head,
        "notes": notes,
    }


def entry_row(entry: MessageEntry, content: RedactedMessage, shared: SharedBodies) -> Row:
    """Return the `message_row` of a live message."""
    method, body, service_body, head, layout = content
    flags = (*entry.flags, "withheld") if body.withheld else entry.flags
    literal = body.literal
    if head and head.literal:
        literal = tuple(dict.fromkeys((*literal, *head.literal)))
    if entry.real:
        literal = tuple(placeholder for placeholder in literal if placeholder not in entry.real)
    return message_row(
        entry.session.id,
        entry,
        shared,
        method=method,
        call=entry.call.seq if entry.call else None,
        body=body.text,
        service_body=service_body.text if service_body else None,
        head=head.text if head else None,
        literal=literal,
        flags=flags,
        layout=layout,
        prepared=entry.shared_body,
    )


def record_row(session_id: str, message: MessageRecord, shared: SharedBodies) -> Row:
    """Return the `message_row` of a record that was read from a tape or an export."""
    return message_row(
        session_id,
        message,
        shared,
        method=message.method,
        call=message.call,
        body=jsontext.dump_text(message.body),
        service_body=json_column(message.service_body),
        head=json_column(message.head),
        literal=message.literal,
        flags=message.flags,
        layout=message.layout,
    )


def call_row(session_id: str, call: CallEntry | CallRecord, fingerprint: str | None) -> Row:
    """Return a copy of the call as it is now, without a seal. Its name and details are not redacted here."""
    return {
        "session": session_id,
        "seq": call.seq,
        "name": call.name,
        "class": call.tool_class,
        "outcome": call.outcome,
        "started": float(call.started),
        "duration_ms": None if call.duration_ms is None else float(call.duration_ms),
        "sent": call.sent,
        "request": call.request,
        "reply": call.reply,
        "fingerprint": fingerprint,
        "details": call_details(call),
    }


def call_details(call: CallEntry | CallRecord) -> dict[str, Any] | None:
    """Return the fields that only some calls have, or None if this call has none of them."""
    if not (call.rule or call.marks or call.terms or call.approval or call.binding or call.repeats):
        return None
    return _without_empty(
        {
            "rule": call.rule,
            "marks": list(call.marks),
            "terms": call.terms,
            "approval": msgspec.to_builtins(call.approval),
            "binding": call.binding,
            "repeats": call.repeats,
        }
    )


def sealed_call_row(key: Key, row: Row) -> Row:
    """Return a redacted `call_row` as it is inserted: with its details as JSON text, and its seal."""
    sealed = {**row, "details": json_column(row["details"])}
    sealed["seal"] = seals.call(key, sealed)
    return sealed


def sealed_session_row(key: Key, row: Row) -> Row:
    """Return a session's row with its seal."""
    return {**row, "seal": seals.session(key, row)}


def json_column(value: Json) -> str | None:
    """Return the value as compact JSON, or None for SQL's NULL."""
    return None if value is None else jsontext.dump_text(value)


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in fields.items() if value}
