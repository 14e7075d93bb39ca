"""Lists sessions, and selects calls from one."""

from typing import Any, NamedTuple, TypedDict, get_args

from calltape.api.arguments import Time, check_choice, check_keywords, to_timestamp
from calltape.api.results import CommandResult
from calltape.api.settings import SettingsSource
from calltape_proxy.model.errors import Outcome, SetupError
from calltape_proxy.model.records import CallRecord, MessageRecord, Origin, Recording, SessionRecord, as_json
from calltape_proxy.tape import reader
from calltape_proxy.tape.database import open_tape
from calltape_proxy.tape.reader import EVERYTHING, Filter
from calltape_proxy.tape.scratch import Lazy, Scratch, Set
from calltape_proxy.tape.spool import Spool


class SessionView(CommandResult):
    """A session, those of its calls and messages that pass the filters, and the tools that were listed in it."""

    session: SessionRecord
    calls: list[CallRecord]
    messages: list[MessageRecord]
    tools: list[dict[str, Any]]

    def as_json(self) -> dict[str, Any]:
        """Return what `calltape show --json` prints."""
        return {
            "session": as_json(self.session),
            "calls": [as_json(call) for call in self.calls],
            "messages": [as_json(message) for message in self.messages],
            "tools": self.tools,
        }


class FilterOptions(TypedDict, total=False):
    """The keywords that select sessions and calls. Each means what its flag means."""

    service: str | None
    label: str | None
    origin: str | None
    since: Time | None
    until: Time | None
    tool: str | None
    outcome: str | None
    text: str | None


def make_filter(source: SettingsSource, options: FilterOptions) -> Filter:
    """Return the tape's filter for these options. Raises SetupError for a value that could match nothing."""
    check_keywords(options, FilterOptions)
    check_choice("outcome", options.get("outcome"), get_args(Outcome))
    check_choice("origin", options.get("origin"), get_args(Origin))
    where = Filter(
        service=options.get("service"),
        label=options.get("label"),
        origin=options.get("origin"),
        since=to_timestamp(options.get("since")),
        until=to_timestamp(options.get("until")),
        tool=options.get("tool"),
        outcome=options.get("outcome"),
        text=options.get("text"),
    )
    if not where.text:
        return where
    from calltape.api.todays import with_placeholders

    return with_placeholders(source, where)


async def list_sessions(source: SettingsSource, where: Filter, limit: int | None) -> list[SessionRecord]:
    """Return the sessions that pass the filter, newest first."""
    async with open_tape(source.tape_location()) as tape:
        return await reader.list_sessions(tape, where, limit)


class SessionStream(NamedTuple):
    """What a `SessionView` holds, read from a spool each time that it is needed."""

    recording: Spool
    calls: Lazy[CallRecord]
    messages: Lazy[MessageRecord]

    def as_json(self) -> dict[str, Any]:
        """Return what `SessionView.as_json` does, for `write_json` or a template."""
        return {
            "session": as_json(self.recording.session),
            "calls": Lazy(lambda: map(as_json, self.calls)),
            "messages": Lazy(lambda: map(as_json, self.messages)),
            "tools": list(self.recording.catalogue().values()),
        }


def stream_session(recording: Spool, where: Filter = EVERYTHING, seq: int | None = None) -> SessionStream:
    """Return the calls that pass the filter, or only call `seq`, with their messages."""
    if where == EVERYTHING and seq is None:
        return SessionStream(recording, recording.calls, Lazy(lambda: recording.messages))
    chosen = Set[int](Scratch())
    count = 0
    for call in recording.bare_calls:
        if seq in (None, call.seq) and where.passes(recording.session, recording.with_content(call)):
            count += chosen.add(call.seq)
    if seq is not None and not count:
        raise _no_such_call(recording.session, seq)
    return SessionStream(
        recording,
        Lazy(lambda: (recording.with_content(call) for call in recording.bare_calls if call.seq in chosen), count),
        Lazy(lambda: (message for message in recording.messages if message.call in chosen)),
    )


def view_session(recording: Recording, where: Filter = EVERYTHING, seq: int | None = None) -> SessionView:
    """Return what `stream_session` does, in memory."""
    calls = [call for call in where.select(recording) if seq in (None, call.seq)]
    if seq is not None and not calls:
        raise _no_such_call(recording.session, seq)
    messages = recording.messages
    if where != EVERYTHING or seq:
        chosen = {call.seq for call in calls}
        messages = [message for message in messages if message.call in chosen]
    tools = list(recording.catalogue().values())
    return SessionView(session=recording.session, calls=calls, messages=messages, tools=tools)


def _no_such_call(session: SessionRecord, seq: int) -> SetupError:
    return SetupError(f"The session has no call {seq}. `calltape show {session.id}` lists its calls.")
