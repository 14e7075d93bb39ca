"""The second process. It ends with its input, and so with the proxy."""

import gc
import os
import sys
from pathlib import Path

import msgspec

from calltape_proxy.config.schema import Config, Redact
from calltape_proxy.privacy.key import Key, load_key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.protocols.message import Message
from calltape_proxy.tape import learned, redacting, rows, seals
from calltape_proxy.tape.entries import CallEntry, MessageEntry, SessionEntry
from calltape_proxy.tape.offload.jobs import LENGTH_SIZE, Job, Reply, Sealed, Setup, frame
from calltape_proxy.tape.rows import Row, SharedBodies
from calltape_proxy.tape.sharing import LIVE, Sharing


class Worker:
    """Between jobs it remembers only which notes it has made."""

    def __init__(self, key: Key, redact: Redact) -> None:
        self._key = key
        self._redactor = Redactor(key, Config(redact=redact))
        self._sharing = Sharing(self._redactor, LIVE)
        self._known = self._redactor.scanner.known

    def seal(self, job: Job) -> Sealed | None:
        """Return the job's rows, or None if a reply held something that the proxy itself has to learn of."""
        sessions = {
            id_: SessionEntry(self._redactor, state.service, "live", state.protocol, "", id=id_, sharing=self._sharing)
            for id_, state in job.sessions.items()
        }
        for session_id, digest, n in job.sent:
            self._sharing.add_sent(session_id, [digest], n)
        shared, messages = SharedBodies(self._key), []
        for message in job.messages:
            row = self._row(message, sessions[message.session], shared) if isinstance(message, Reply) else message
            if row is None:
                return None
            state = job.sessions[row["session"]]
            row["chain"] = state.chain = seals.link(self._key, state.chain, row)
            messages.append(row)
        notes = self._sharing.unsaved()
        self._sharing.mark_saved(notes)
        return Sealed(messages, shared.rows(), learned.rows(self._key, notes.values()))

    def _row(self, reply: Reply, session: SessionEntry, shared: SharedBodies) -> Row | None:
        call = CallEntry(session, reply.seq, reply.tool, "read", reply.at)
        entry = MessageEntry(session, "to-agent", "reply", Message.parse(reply.raw), None, "tools/call", call)
        entry.n, entry.at, entry.answers = reply.n, reply.at, reply.answers
        before = self._known.sweep()
        redacted = redacting.redact_and_note(entry)
        if redacted.body.withheld or self._known.generation != before:
            return None
        row = rows.entry_row(entry, redacted, shared)
        row["head"] = reply.head
        return row


def _receive() -> bytes:
    """Return the next message, or nothing once the proxy has gone."""
    return sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(LENGTH_SIZE)))


def _send(message: object) -> None:
    sys.stdout.buffer.write(frame(message))
    sys.stdout.buffer.flush()


def main() -> None:
    """Answer the jobs that come on stdin."""
    gc.set_threshold(50_000, 20, 100)
    setup = msgspec.msgpack.decode(_receive(), type=Setup)
    key = load_key(Path(os.fsdecode(setup.tape_path)) if setup.tape_path else None)
    worker = Worker(key, setup.redact)
    _send(key.fingerprint)
    while data := _receive():
        sealed = worker.seal(msgspec.msgpack.decode(data, type=Job))
        _send(sealed)
        if sealed is None:  # it forgets what it has learned, and the notes that were not returned
            worker = Worker(key, setup.redact)


if __name__ == "__main__":
    main()
