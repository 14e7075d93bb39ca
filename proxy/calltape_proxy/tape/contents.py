"""A call's arguments and result are stored once, in its messages. This puts them back on the call."""

from collections.abc import Iterable

from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord, MessageRecord, Recording, SessionRecord
from calltape_proxy.values import pointer

FIELDS = ("arguments", "result", "error", "service_arguments", "service_result")


def add_request(call: CallRecord, body: Json, service_body: Json) -> None:
    """Set a call's arguments from the agent's and the service's views of its request."""
    call.arguments = _field(body, "params", "arguments")
    if call.arguments is None and body is not None:
        call.arguments = {}
    call.service_arguments = _field(service_body, "params", "arguments")


def add_reply(call: CallRecord, body: Json, service_body: Json) -> None:
    """Set a call's result or error from the agent's and the service's views of its reply."""
    call.result = _field(body, "result")
    call.error = _field(body, "error")
    call.service_result = _field(service_body, "result")


def add_messages(call: CallRecord, request: MessageRecord | None, reply: MessageRecord | None) -> None:
    """Set a call's arguments and its result or error from its messages."""
    add_request(call, *_views(request))
    add_reply(call, *_views(reply))


def assemble(session: SessionRecord, calls: Iterable[CallRecord], messages: list[MessageRecord]) -> Recording:
    """Return a recording of these records. Each call's content is replaced, in place, with that of its messages."""
    by_number = {message.n: message for message in messages}
    recording = Recording(session=session, calls=list(calls), messages=messages)
    for call in recording.calls:
        request, reply = by_number.get(call.request), by_number.get(call.reply or 0)
        if request and not call.sent:  # a request is stored before the gate has decided on it
            request.delivery = "stopped"
        add_messages(call, request, reply)
    return recording


def _views(message: MessageRecord | None) -> tuple[Json, Json]:
    if message is None:
        return None, None
    return message.body, message.service_body


def _field(body: Json, *path: str) -> Json:
    value = pointer.at(body, path)
    return None if value is pointer.MISSING else value
