"""A recording made ready to play. It does not change, so any number of conversations can share it."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from calltape_proxy.config.schema import Config
from calltape_proxy.model import jsontext
from calltape_proxy.model.catalogue import Tool
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import MessageRecord, Recording
from calltape_proxy.pipeline.call import CALL_METHODS
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.privacy.redactor import WITHHELD, Redactor
from calltape_proxy.protocols import api, rpc
from calltape_proxy.protocols.message import Head, Message
from calltape_proxy.tape.scratch import Map, Scratch, Set
from calltape_proxy.tape.spool import Spool, in_pages
from calltape_proxy.values import pointer, walk
from calltape_replay.playback import headers, http
from calltape_replay.playback.bindings import Bindings
from calltape_replay.playback.index import Entry, Index, Store
from calltape_replay.playback.interactions import Interaction, section
from calltape_replay.playback.progress import Progress
from calltape_replay.playback.protocol_versions import HandshakeResponder
from calltape_replay.playback.variants import Variants


class Lookup(NamedTuple):
    """What a request is matched on."""

    name: str
    content: Json
    preferences: list[Hashable]
    only_queries: bool


class Library:
    """A recording's interactions, indexed for matching."""

    def __init__(
        self, recording: Spool, redactor: Redactor | None, ignore: Collection[str], *, own_key: bool = False
    ) -> None:
        self.session = recording.session
        self.redactor = redactor or Redactor(Key.random(), Config())
        self._ignore = frozenset(ignore)
        self._store = store = Store(recording)
        self.tools: dict[str, Tool] = {}
        # Each task's final result, for a client that does not use tasks the way that the recorded one did.
        self.task_results = Map[str, tuple[MessageRecord, dict[str, Any]]](store.scratch)
        self._placeholders = Set[str](store.scratch)
        for page in in_pages([recording]):
            self._add_page(page)
        self.handshake = HandshakeResponder(self.session.service)
        self.after_handshake: list[MessageRecord] = []
        self._headers = headers.SignificantHeaders(self.session, ignore)
        self.index = Index.build(store, filter(None, map(self._add_interaction, store.interactions)))
        self.variants = Variants(store, self._headers, own_key=own_key)

    @cached_property
    def literal(self) -> set[str]:
        """The placeholders that the recorded agent saw as such."""
        messages = self._store.interactions.recording.messages
        return {placeholder for message in messages for placeholder in message.literal}

    def start(self, *, fake: bool = False) -> Progress:
        """Return the progress of a new conversation. With `fake`, it serves stand-ins for placeholders."""
        return Progress(self.index, Bindings(self._placeholders, self.redactor, fake=fake))

    def lookup(self, request: Message, head: Head | None = None) -> Lookup:
        """Return what to match a request on. `head` is the recorded one, for a request rebuilt from the tape."""
        method, params, head = request.method or "", request.params, head or request.head
        name = str(params.get("name")) if method in CALL_METHODS else method
        preferences: list[Hashable] = ["task" in params]
        only_queries = False
        if method == api.METHOD and head:
            preferences = headers.preferences(head, str(section(params, "http").get("path")))
            name, params, only_queries = http.content(request, self.session.target)
        if self._ignore:
            params = {**params, "arguments": walk.without_fields(params.get("arguments"), self._ignore)}
        return Lookup(name, {**rpc.request_content(params), "method": method}, preferences, only_queries)

    def readings(self, request: Message) -> Iterator[Lookup]:
        """Yield what to match a live request on, in order of preference."""
        lookup = self.lookup(request)
        yield lookup
        if request.method == api.METHOD and request.head:
            for content in http.with_a_segment_as_id(lookup.content):
                yield lookup._replace(content=content)

    def _add_page(self, page: Recording) -> None:
        self.tools.update(page.catalogue())
        for placeholder in _placeholders_in(page):
            self._placeholders.add(placeholder)
        for record in page.messages:
            fields = section(record.body, "params") or section(record.body, "result")
            result = section(fields, "result")
            if result and record.method in ("notifications/tasks", "tasks/get"):
                self.task_results[str(fields.get("taskId"))] = record, result

    def _add_interaction(self, interaction: Interaction) -> Entry | None:
        """Take note of an interaction, and return its entry in the index if the tape holds its request."""
        self.handshake.add(interaction)
        self._headers.add(interaction)
        if interaction.method in ("initialize", "notifications/initialized"):
            self.after_handshake += interaction.after
        elif interaction.method == "tasks/result" and interaction.reply and interaction.result:
            self.task_results[str(interaction.params.get("taskId"))] = interaction.reply, interaction.result
        if interaction.method == api.METHOD:
            request = http.recorded_request(interaction)
        else:
            request = Message(b"", interaction.request.body)
        if not request or pointer.get(interaction.request.head, "/line") == WITHHELD:
            return None
        lookup = self.lookup(request, http.recorded_head(interaction.request))
        self._store.interactions.set_matching(interaction, lookup.preferences, only_queries=lookup.only_queries)
        return interaction, lookup.name, lookup.content


def recorded_placeholders(recordings: Iterable[Spool]) -> Set[str]:
    """Return the placeholders in the traffic of some recordings."""
    found = Set[str](Scratch(cache_kb=2000))
    for page in in_pages(recordings):
        for placeholder in _placeholders_in(page):
            found.add(placeholder)
    return found


def _placeholders_in(recording: Recording) -> set[str]:
    traffic = [message for message in recording.messages if message.direction != "none"]
    text = jsontext.dump_text([[message.body, message.head, message.layout] for message in traffic])
    return {found[0] for found in PLACEHOLDER.finditer(text)}
