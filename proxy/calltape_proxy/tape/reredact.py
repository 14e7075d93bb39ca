"""Redacts stored records again, with today's configuration: for an export, an import and a scrub."""

import shlex
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import IO

from msgspec.structs import replace

from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord, MessageRecord, Recording, SessionRecord
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.privacy.redactor import Redacted, Redactor
from calltape_proxy.protocols import api
from calltape_proxy.protocols.message import Head
from calltape_proxy.tape import binary, contents, labelled, layout
from calltape_proxy.tape.rows import storable
from calltape_proxy.tape.spool import Spool

Prepare = Callable[[list[MessageRecord]], object]

_CHUNK = 1 << 20
_OVERLAP = 1 << 16


class Leftover(SetupError):
    """Something private is still there after redaction."""


class RecordRedactor:
    """Redacts records. One that holds nothing to remove is returned as the same object, so `is` shows a change.

    Raises PluginError if a plugin's detector fails.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._text = lru_cache(maxsize=4096)(lambda text, _generation: storable(redactor.text(text)))

    @property
    def generation(self) -> int:
        """Changes when a value is learned. Records that were done before then may hold copies of it."""
        return self._redactor.scanner.known.generation

    def recording(self, recording: Recording) -> Recording:
        """Return a redacted copy of a recording. A value that is learned late is removed from earlier records too."""
        generation = self.generation
        recording = self._one_pass(recording)
        return recording if self.generation == generation else self._one_pass(recording)

    def rewrite(self, recordings: Sequence[Spool], prepare: Prepare | None = None) -> bool:
        """Redact recordings in place, and return whether any changed. A value learned from one is removed from all.

        `prepare` is given each page of messages before that is redacted.
        """
        generation = self.generation
        changes = sum(self._rewrite(recording, prepare) for recording in recordings)
        if self.generation != generation:
            changes += sum(self._rewrite(recording, prepare) for recording in recordings)
        return changes > 0

    def check(self, recording: Spool) -> None:
        """Raise Leftover unless the recording is clean."""
        for message in recording.messages:
            if self.message(message) is not message:
                kinds = self._redactor.leftovers([message.body, message.service_body, message.head])
                raise Leftover(f"Message {message.n} still holds a private value ({', '.join(kinds) or 'secret'})")
        for call in recording.bare_calls:
            if self.call(call) is not call:
                raise Leftover(f"Call {call.seq} still holds a private value")
        if self.session(recording.session) is not recording.session:
            raise Leftover("The session's label, service, client or target still holds a private value")

    def check_file(self, file: IO[bytes]) -> None:
        """Raise Leftover if a file holds a declared value, whatever put it there."""
        from calltape_proxy.privacy.scanner import Search

        search = Search(kinds=frozenset(), fields=False, learn=False)
        names = set()
        overlap = b""  # a value may span lines
        file.seek(0)
        while lines := file.readlines(_CHUNK):
            chunk = overlap + b"".join(lines)
            try:
                hits = self._redactor.scanner.scan(chunk, search)
            except ValueError:
                raise Leftover("The file cannot be scanned") from None
            # A short number is bound to turn up among times and ids. In traffic, `check` finds it.
            names |= {hit.kind for hit in hits if not (hit.value.isdecimal() and len(hit.value) < 12)}
            overlap = chunk[chunk.rfind(b"\n", 0, max(len(chunk) - _OVERLAP, 0)) + 1 :]
        if names:
            raise Leftover(f"The file still holds the private value {', '.join(sorted(names))}")

    def text(self, text: str) -> str:
        """Return plain text, redacted and storable."""
        clean = self._text(text, self.generation)
        self._check_plugins()
        return clean

    def value(self, value: Json) -> Json:
        """Return a JSON value, redacted."""
        if value is None:
            return None
        redacted = self._redactor.redact(value)
        self._check_plugins()
        return _if_changed(value, redacted)

    def _head(self, head: Json) -> Json:
        """Return a message's HTTP head or event fields, redacted."""
        if not (isinstance(head, dict) and "headers" in head):
            return self.value(head)
        return _if_changed(head, self._redactor.head(head["line"], list(map(tuple, head["headers"]))))

    def session(self, session: SessionRecord) -> SessionRecord:
        """Return a session's record, redacted."""
        new = replace(
            session,
            label=session.label and self.text(session.label),
            service=self.text(session.service),
            client=session.client and self.text(session.client),
            target=self._target(session),
            identity=session.identity and self.text(session.identity),
        )
        self._check_plugins()
        return session if new == session else new

    def message(self, message: MessageRecord) -> MessageRecord:
        """Return a message, redacted. `literal` still lists the placeholders that the agent saw, for the audit."""
        # The head and the service's view come first, since what is learned from them may have copies in the body.
        head, service_body = self._head(message.head), self._body(message, message.service_body)
        written = layout.redact_again(message.layout, self._redactor)
        body = self._body(message, message.body)
        flags = [self.text(flag) for flag in message.flags]
        if body is not message.body and isinstance(body, dict) and "calltape/withheld" in body:
            flags = list(dict.fromkeys([*flags, "withheld"]))
        new = replace(
            message,
            kind=self.text(message.kind),
            method=message.method and self.text(message.method),
            head=head,
            service_body=service_body,
            body=body,
            flags=flags,
            layout=layout.refit(written, body, api.recorded_reply_head(message), self._redactor),
            literal=[mark for mark in message.literal if PLACEHOLDER.fullmatch(mark) and self.text(mark) == mark],
        )
        self._check_plugins()
        return message if new == message else new

    def _body(self, message: MessageRecord, body: Json) -> Json:
        if message.method != api.METHOD or body is None:
            return self.value(body)
        body = labelled.without_hidden_values(body, Head(message.headers), self._redactor)
        return _if_changed(body, binary.redact(body, self._redactor))

    def call(self, call: CallRecord) -> CallRecord:
        """Return a call, redacted apart from its arguments and result, which are stored in its messages."""
        approval = call.approval and replace(
            call.approval,
            by=self.text(call.approval.by),
            via=self.text(call.approval.via),
            reason=call.approval.reason and self.text(call.approval.reason),
        )
        new = replace(
            call,
            name=self.text(call.name),
            rule=call.rule and self.text(call.rule),
            marks=[self.text(mark) for mark in call.marks],
            terms=call.terms and self.value(call.terms),
            approval=approval,
        )
        return call if new == call else new

    def _check_plugins(self) -> None:
        """Live traffic that cannot be scanned is withheld. Doing that to a stored record would destroy it."""
        if self._redactor.plugin_failure:
            raise self._redactor.plugin_failure

    def _target(self, session: SessionRecord) -> str:
        words = session.command
        if not words:
            return storable(self._redactor.url(session.target))
        clean = [self._redactor.url(word) for word in words]  # quoting would hide a value that holds a quote
        return self.text(session.target if clean == words else shlex.join(clean))

    def _rewrite(self, recording: Spool, prepare: Prepare | None) -> int:
        """Make one pass, and return the number of records that changed."""
        changes = 0
        for page in recording.messages.pages():
            if prepare:
                prepare(page)
            for message in page:
                if (clean := self.message(message)) is not message:
                    recording.messages.replace(message.n, clean)
                    changes += 1
        for call in recording.bare_calls:
            if (clean_call := self.call(call)) is not call:
                recording.bare_calls.replace(call.seq, clean_call)
                changes += 1
        before, recording.session = recording.session, self.session(recording.session)
        return changes + (recording.session is not before)

    def _one_pass(self, recording: Recording) -> Recording:
        messages = [self.message(message) for message in recording.messages]
        calls = [replace(self.call(call)) for call in recording.calls]
        return contents.assemble(self.session(recording.session), calls, messages)


def _if_changed(value: Json, redacted: Redacted) -> Json:
    if not redacted.changed:
        return value
    new = jsontext.parse(redacted.text)
    return value if jsontext.dump(new) == jsontext.dump(value) else new
