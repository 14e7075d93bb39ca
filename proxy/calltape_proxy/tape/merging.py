"""Makes one recording of several sessions, for whatever reads a task as a single conversation."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from calltape_proxy.model.records import CallRecord, MessageRecord, Recording, SessionRecord
from calltape_proxy.model.tasks import Task
from calltape_proxy.tape import contents
from calltape_proxy.tape.scratch import Scratch
from calltape_proxy.tape.spool import Spool, SpooledTask, new_scratch
from calltape_proxy.tape.ties import task_calls

_TABLES = """
CREATE TABLE times (part INTEGER, old INTEGER, at REAL);
CREATE TABLE numbers (part INTEGER, old INTEGER, new INTEGER, PRIMARY KEY (part, old)) WITHOUT ROWID;
"""


class Part(NamedTuple):
    """One of the sessions to merge. Its calls and its messages are each read twice."""

    session: SessionRecord
    calls: Iterable[CallRecord]
    messages: Iterable[MessageRecord]


def by_service(task: SpooledTask) -> list[Spool]:
    """Return one recording for each service of a task, in which a client's reconnections are one session."""
    groups: dict[tuple[str, str, str], list[Spool]] = defaultdict(list)
    for recording in task.service_recordings:
        session = recording.session
        groups[session.service, session.protocol, session.target].append(recording)
    scratch = new_scratch()
    merged = []
    for group in groups.values():
        if len(group) == 1 and _is_in_order(group[0].bare_calls):
            merged.append(group[0])
        else:
            merged.append(merge_parts([Part(one.session, one.bare_calls, one.messages) for one in group], scratch))
    return merged


def service_calls(task: Task) -> Recording:
    """Return a task's sessions with all its services as one, under the task's label.

    Where the model was recorded, an API that it never called as a tool is left out, as is a shell's or a client's own.
    """
    recordings = task.service_recordings
    if task.turns():
        called = {one.session.id for one in task_calls(task) if one.use}
        recordings = [one for one in recordings if one.session.protocol == "mcp" or one.session.id in called]
    merged = merge(recordings or [Recording(session=task.recordings[0].session, calls=[], messages=[])])
    merged.session.label = task.record.label
    return merged


def merge(recordings: list[Recording]) -> Recording:
    """Return what `merge_parts` does, in memory."""
    return merge_parts([Part(one.session, one.calls, one.messages) for one in recordings]).load()


def merge_parts(parts: Sequence[Part], scratch: Scratch | None = None) -> Spool:
    """Return a recording with the calls and messages of all of these, numbered again in the order of time.

    Its session is the first one's, and its calls are in the order of `ties.task_calls`.
    """
    seqs = _Numbering((index, call.seq, call.started) for index, part in enumerate(parts) for call in part.calls)
    numbers = _Numbering(_message_times(parts))
    merged = Spool(replace(parts[0].session), scratch)
    session = merged.session
    for index, part in enumerate(parts):
        for call in part.calls:
            call = replace(
                call,
                session=session.id,
                seq=seqs.get(index, call.seq),
                request=numbers.get(index, call.request) or 0,
                reply=numbers.get(index, call.reply),
                **dict.fromkeys(contents.FIELDS),
            )
            merged.bare_calls.add(call.seq, call)
        for message in part.messages:
            message = replace(
                message,
                n=numbers.get(index, message.n),
                call=seqs.get(index, message.call),
                answers=numbers.get(index, message.answers),
            )
            merged.messages.add(message.n, message)
    ends = [part.session.ended for part in parts]
    session.active = max(part.session.active for part in parts)
    session.ended = None if None in ends else max(filter(None, ends))
    session.calls, session.messages = len(merged.bare_calls), len(merged.messages)
    return merged


class _Numbering:
    """Numbers records from 1 in the order of time. Each is given as its part, its number there and its time."""

    def __init__(self, times: Iterable[tuple[int, int, float]]) -> None:
        self._scratch = Scratch(_TABLES, cache_kb=2000)
        self._scratch.run_many("INSERT INTO times VALUES (?, ?, ?)", times)
        self._scratch.run("INSERT INTO numbers SELECT part, old, row_number() OVER (ORDER BY at, rowid) FROM times")

    def get(self, part: int, old: int | None) -> int | None:
        if old is None:
            return None
        new: int | None = self._scratch.value("SELECT new FROM numbers WHERE part = ? AND old = ?", part, old)
        return new


def _message_times(parts: Sequence[Part]) -> Iterator[tuple[int, int, float]]:
    for index, part in enumerate(parts):
        at = -math.inf
        for message in part.messages:
            at = max(at, message.at)  # within a session the order is the tape's, whatever the clock did
            yield index, message.n, at


def _is_in_order(calls: Iterable[CallRecord]) -> bool:
    """Return whether merging would leave each call its number."""
    started = -math.inf
    for seq, call in enumerate(calls, 1):
        if call.seq != seq or call.started < started:
            return False
        started = call.started
    return True
