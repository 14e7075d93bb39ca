"""Reads recordings as today's configuration, and all that the tape's proxies have learned since, would redact them."""

import dataclasses
import os
from collections.abc import AsyncIterator, Callable, Collection, Container, Iterable
from pathlib import Path

from calltape.api.recordings import TASK_PREFIX, SessionRef, reference_name
from calltape.api.settings import Settings, SettingsSource
from calltape_proxy.config.redaction import configured_kinds
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import MessageRecord, Recording
from calltape_proxy.privacy.key import Key, key_path
from calltape_proxy.privacy.origins import Source, digest_of
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.privacy.recall import Recall
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.runtime import log
from calltape_proxy.tape import learned, reader
from calltape_proxy.tape.database import Tape, open_tape
from calltape_proxy.tape.reader import Filter
from calltape_proxy.tape.reredact import RecordRedactor
from calltape_proxy.tape.scratch import batches
from calltape_proxy.tape.sharing import LIVE
from calltape_proxy.tape.spool import Spool

_DIGESTS_AT_ONCE = 2000


def tape_key(settings: Settings) -> Key | None:
    """Return the tape's key if it has been made, without making one."""
    path = settings.location.path
    if os.environ.get("CALLTAPE_KEY") or (path and key_path(path).exists()):
        return settings.key()
    return None


def is_export(reference: SessionRef) -> bool:
    """Return whether a reference names an exported file, which can be read without any tape."""
    path = Path(reference_name(reference).removeprefix(TASK_PREFIX))
    return bool(path.suffix) and os.path.isfile(path)


class TodaysRedaction:
    """Without the tape's key, a value that is found only now gets a placeholder that holds for this one use."""

    def __init__(self, settings: Settings, redactor: Redactor | None = None) -> None:
        key = tape_key(settings)
        self.has_key = key is not None
        self.redactor = redactor or Redactor(key or Key.random(), settings.config)
        self._settings = settings
        self._records = RecordRedactor(self.redactor)
        self.recall = Recall(self.redactor)
        self.can_read_notes = False

    async def load_learned(self, *, required: bool = True) -> None:
        """Take in the values that proxies have learned on the tape.

        If that fails, as with another key than the tape's, it raises SetupError if `required`, and else warns.
        """
        if not self.has_key:
            return
        try:
            async with open_tape(self._settings.location, self.redactor.key) as tape:
                await tape.check_key()
                self.recall = await learned.teach(tape, self.redactor)
            self.can_read_notes = True
        except SetupError as error:
            if required:
                raise
            log.say(f"{error} Copies from before a value was learned are not found.")

    async def sources_of(self, tape: Tape, digests: Collection[str]) -> dict[str, list[Source]]:
        """Return where live proxies noted that these values were shown. It is empty unless `load_learned` worked."""
        return await learned.sources_of(tape, LIVE, digests) if self.can_read_notes else {}

    def placeholders_of(self, value: str) -> set[str]:
        """Return every placeholder that a real value may have, since its kind decides how it is hashed."""
        value = value.strip()
        detected = PLACEHOLDER.fullmatch(self.redactor.text(value))
        if detected:  # read as a card or a phone, an email would be only its digits
            return {detected[0], self.redactor.scanner.placeholder("field", value)}
        kinds = configured_kinds(self._settings.config.redact)
        if sum(map(str.isalpha, value)) > 2:
            kinds.remove("phone")
        return {self.redactor.scanner.placeholder(kind, value) for kind in kinds}

    def apply(self, recording: Recording) -> Recording:
        """Return a copy of a recording without the values that are known now. Raises PluginError."""
        self._teach(recording.messages)
        return self._records.recording(recording)

    def rewrite(self, recording: Spool, on_page: Callable[[int], object] = lambda size: None) -> bool:
        """Do the same in place, and return whether anything changed. `on_page` gets the size of each page redacted."""
        generation = self._records.generation
        if self.can_read_notes:
            for page in recording.messages.pages():
                on_page(0)
                self._teach(page)
        has_copies = self._records.generation != generation

        def prepare(page: list[MessageRecord]) -> None:
            on_page(len(page))
            if has_copies:  # a long session may have more of them than a redactor keeps
                self._teach(page)

        return self._records.rewrite([recording], prepare)

    def _teach(self, messages: list[MessageRecord]) -> None:
        self.recall.teach([[message.body, message.service_body, message.head] for message in messages])


def with_placeholders(source: SettingsSource, where: Filter) -> Filter:
    """Return a filter whose `text` also finds a real value through the placeholder that the tape has for it."""
    if not where.text:
        return where
    try:
        today = TodaysRedaction(source.load(secrets=False))
    except SetupError as error:
        log.say(f"{error} A redacted value cannot be searched for.")
        return where
    spellings = {today.redactor.text(where.text)}  # for a phrase with a value in it
    if today.has_key:
        spellings |= {digest_of(placeholder) or placeholder for placeholder in today.placeholders_of(where.text)}
    return dataclasses.replace(where, redacted_texts=tuple(sorted(spellings)))


async def source_sessions(settings: Settings, digests: Iterable[str], known: Container[str]) -> list[Recording]:
    """Return the tape's sessions that these values may have come from, apart from those with a `known` id."""
    async with open_tape(settings.location) as tape:
        return [recording.load() async for recording in spool_sources(tape, digests, known)]


async def spool_sources(tape: Tape, digests: Iterable[str], known: Container[str]) -> AsyncIterator[Spool]:
    """Yield those sessions one at a time."""
    ids: set[str] = set()
    for some in batches(digests, _DIGESTS_AT_ONCE):
        ids.update(id_ for id_ in await learned.sessions_that_saw(tape, some) if id_ not in known)
    for id_ in sorted(ids):
        yield await reader.spool(tape, id_)
