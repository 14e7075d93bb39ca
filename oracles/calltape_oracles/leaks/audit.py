"""Follows each value through time and across sessions, and sums up what became of it."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Self

from calltape_oracles.leaks import places, stories
from calltape_oracles.leaks.ledger import Ledger, Mention, Position
from calltape_oracles.leaks.memory import Memory
from calltape_oracles.leaks.places import keyless
from calltape_oracles.leaks.rows import Finding
from calltape_oracles.leaks.sightings import Outcome, Passage, PassageReader, Sighting, sightings
from calltape_oracles.leaks.subject import Subject, service_view
from calltape_oracles.leaks.totals import Tally, Totals
from calltape_oracles.leaks.uninspected import Uninspected, opaque_parts, unread_stretch
from calltape_proxy.config.schema import Flow
from calltape_proxy.model import jsontext
from calltape_proxy.model.records import MessageRecord, SessionRecord
from calltape_proxy.privacy import origins
from calltape_proxy.privacy.placeholder import kind_of
from calltape_proxy.tape.scratch import Scratch, batches
from calltape_proxy.tape.spool import AnyRecording, Spool, spooled

Step = tuple[Sighting, Outcome, Sighting | None]
"""A sighting, what became of the value there, and where it came from if it travelled."""

_CONTACT_KINDS = ("email", "phone")
_SIGHTINGS_AT_ONCE = 500


class Audit:
    """Takes sessions one at a time, in any order, and keeps only their sightings, in a scratch database.

    `flows` are today's. With a `subject`, only that person's values are reported. A detected value is left out if its
    kind or its hash is in `ignored`. `keeps_mentions` makes `about` possible. `on_step` is called often during long
    work, and may raise to end it.
    """

    def __init__(
        self,
        flows: Sequence[Flow] = (),
        *,
        subject: Subject | None = None,
        ignored: Iterable[str] = (),
        keeps_mentions: bool = False,
        on_step: Callable[[], object] = lambda: None,
    ) -> None:
        self.sessions: dict[str, None] = {}
        self.services: set[str] = set()
        self.subject = subject
        self.has_traffic = False  # whether anything but a handshake or a list of tools was seen
        self.ledger = Ledger()
        self._flows = flows
        self._ignored = frozenset(ignored)
        self._keeps_mentions = keeps_mentions
        self._on_step = on_step
        self._passages = PassageReader(self.ledger.scratch)
        self._whole_tasks: set[str] = set()
        self._uninspected: dict[tuple[str, str, str], Tally] = {}
        self._judged_until: float
        self._start_judging()

    def add(self, recording: AnyRecording, *, in_task: bool = False, before: float = math.inf) -> None:
        """Add a session, or the messages that it has gained since it was added, up to the one numbered `before`.

        `in_task` says that its whole task is one agent's work.
        """
        session = recording.session
        if (in_task or not session.is_with_service) and session.task_id not in self._whole_tasks:
            self._whole_tasks.add(session.task_id)
            self.ledger.regroup(session.task_id)
        self.sessions[session.id] = None
        self.services.add(keyless(session.service))
        for messages, passed in self._read(spooled(recording), before):
            for passage in passed:
                self.has_traffic = self.has_traffic or not passage.is_setup
                for what in opaque_parts(passage):
                    self._add_uninspected(session, passage.tool, what, passage.call.seq if passage.call else None)
            for message in messages:
                if stretch := unread_stretch(message):
                    self._add_uninspected(session, *stretch, None)
                if told := stories.part_told(message):
                    self.ledger.add_told(session, told)

    def add_context(self, recording: AnyRecording) -> None:
        """Add a session that is not audited, but that a value in the others may have come from."""
        if recording.session.id not in self.sessions:
            for _ in self._read(spooled(recording), math.inf):
                pass

    def add_parts(self, sources: Mapping[str, Sequence[origins.Source]]) -> None:
        """Say, by their hashes, where values were shown. That matters for a part of one, such as a street."""
        self.ledger.add_notes(sources)

    def values_passed_on(self) -> Iterator[str]:
        """Yield the hash of each value that the agent sent anywhere."""
        self.ledger.complete()
        return self.ledger.values_passed_on()

    def uninspected(self) -> list[Uninspected]:
        """Return the content that could not be inspected, by service and tool."""
        return [
            Uninspected(*key, tally.count, list(tally.sessions), list(tally.calls))
            for key, tally in sorted(self._uninspected.items())
        ]

    def findings(self) -> list[Finding]:
        """Return what became of every value, with what matters most first."""
        if self.subject is None:
            self.settle(math.inf)
            return self._totals.findings()
        self.ledger.complete()
        scratch = Scratch()
        totals = Totals(scratch)
        self._sum_up(self.ledger.around(self.subject.values), self._new_memory(scratch), totals)
        return totals.findings()

    def trail(self) -> Iterator[Step]:
        """Yield each step of each value in the audited sessions, in time order. A prompt's values are `sent`."""
        self.ledger.complete()
        return self._judge(self.ledger.between(-math.inf, math.inf), self._new_memory(Scratch()))

    def settle(self, until: float) -> None:
        """Judge the sightings before a time. Adding an earlier one afterwards makes the judging start again."""
        self.ledger.complete()
        if self.ledger.changed_from < self._judged_until:
            self._start_judging()
        self.ledger.changed_from = math.inf
        self._sum_up(self.ledger.between(self._judged_until, until), self._memory, self._totals)
        self._judged_until = max(self._judged_until, until)

    @contextlib.contextmanager
    def trial(self) -> Iterator[Self]:
        """Yield a copy, to which the sessions' latest messages can be added without being kept."""
        other = copy.copy(self)
        other.subject = copy.deepcopy(self.subject)
        other._totals = self._totals.copy()
        other._uninspected = {key: tally.copy() for key, tally in self._uninspected.items()}
        with self.ledger.trial(), self._judging.trial():
            yield other

    def about(self, subject: Subject) -> Self:
        """Return a view of one person's values. `add_record` must be given each of the ledger's mentions of them."""
        view = copy.copy(self)
        view.subject = subject
        return view

    def add_record(self, recording: Spool, number: int) -> None:
        """Take the subject's other values from a message that was audited earlier."""
        message = recording.messages.get(number)
        for passage in self._passages.read(recording, [message] if message else []):
            self._note_record(recording, passage)

    def _read(self, recording: Spool, before: float) -> Iterator[tuple[list[MessageRecord], list[Passage]]]:
        """Add the sightings in the messages that are new. Yield those a page at a time, with the ones that passed."""
        session = recording.session
        last_n, at = self.ledger.open_session(session)
        for page in recording.messages.pages():
            self._on_step()
            messages = [message for message in page if last_n < message.n < before]
            if not messages:
                continue
            passed = list(self._passages.read(recording, messages))
            found: list[Sighting] = []
            for passage in passed:
                at = max(at, passage.message.at)  # within a session the order is the tape's, whatever the clock did
                found += sightings(at, session, passage)
                self._note_record(recording, passage)
            self.ledger.add(session, found, Position(messages[-1].n, at))
            yield messages, passed

    def _note_record(self, recording: Spool, passage: Passage) -> None:
        """Keep what tells which values are one person's."""
        message, call, _ = passage
        if message.direction != "to-agent" or not (self.subject or self._keeps_mentions):
            return
        shown = places.in_text(jsontext.as_text(service_view(message)))
        if self._keeps_mentions:
            self.ledger.add_mentions(Mention(recording.session.id, message.n), shown)
        if self.subject and self.subject.is_among(shown):
            if call and call.arguments is None:
                recording.with_content(call)
            self.subject.add([passage])

    def _start_judging(self) -> None:
        self._judging = Scratch()
        self._memory = self._new_memory(self._judging)
        self._totals = Totals(self._judging)
        self._judged_until = -math.inf

    def _new_memory(self, scratch: Scratch) -> Memory:
        return Memory(scratch, self.ledger.get, self._whole_tasks, self._flows)

    def _judge(self, found: Iterable[Sighting], memory: Memory) -> Iterator[Step]:
        for batch in batches(found, _SIGHTINGS_AT_ONCE):
            self._on_step()
            for seen in batch:
                if not self._is_ignored(seen.value):
                    outcome, source = memory.judge(seen)
                    if seen.session.id in self.sessions and not seen.is_part:
                        yield seen, outcome, source

    def _sum_up(self, found: Iterable[Sighting], memory: Memory, totals: Totals) -> None:
        for seen, outcome, source in self._judge(found, memory):
            if seen.is_in_prompt:
                continue
            is_recipient = seen.direction == "to-service" and kind_of(seen.value) in _CONTACT_KINDS
            if is_recipient and seen.call and memory.is_stranger(seen):
                totals.add_stranger(seen.session.id, seen.call, seen.path)
            if self.subject is None or self.subject.has(seen.value):
                totals.add(seen, outcome, source)

    def _is_ignored(self, placeholder: str) -> bool:
        """A declared value is never ignored, even if it has the name of a kind that is turned off."""
        digest = origins.digest_of(placeholder)
        return digest is not None and (digest in self._ignored or kind_of(placeholder) in self._ignored)

    def _add_uninspected(self, session: SessionRecord, tool: str, what: str, seq: int | None) -> None:
        self._uninspected.setdefault((keyless(session.service), tool, what), Tally()).add(session.id, seq)


def findings(recordings: Iterable[AnyRecording], flows: Sequence[Flow] = ()) -> list[Finding]:
    """Audit these sessions together, and return the findings."""
    audit = Audit(flows)
    for recording in recordings:
        audit.add(recording)
    return audit.findings()
