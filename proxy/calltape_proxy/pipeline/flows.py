"""Follows detected values from one service to another: shares what a reply shows, and judges what a request holds."""

import asyncio
import base64
import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING
from urllib.parse import unquote, unquote_plus

from calltape_proxy.gate import flows
from calltape_proxy.gate.flows import Traced
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import Refusal
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.request import CallRequest
from calltape_proxy.pipeline import masking
from calltape_proxy.pipeline.exchange import Exchange
from calltape_proxy.pipeline.session import Session
from calltape_proxy.privacy.boundary import Release
from calltape_proxy.privacy.hits import DECLARED, PROBE, encode
from calltape_proxy.privacy.origins import digest_of
from calltape_proxy.privacy.placeholder import PLACEHOLDER, kind_of
from calltape_proxy.protocols import api
from calltape_proxy.protocols.message import UNREADABLE, Message, as_utf8
from calltape_proxy.tape import noting
from calltape_proxy.values import pointer, walk

if TYPE_CHECKING:
    from calltape_proxy.privacy.recall import Recall
    from calltape_proxy.privacy.value_variants import Known
    from calltape_proxy.tape.entries import MessageEntry

# What these return describes the service. An agent waits for them at start-up, before the tape is open.
SETUP_METHODS = ("initialize", "server/discover", "tools/list", "ping")
_ENCODED = re.compile(r"(?:[A-Za-z0-9+/]{64,76}+\r?\n)++[A-Za-z0-9+/]*+|[A-Za-z0-9+/_-]{8,}+")
_FAILURE_POLL = 0.5
_READ_TIMEOUT = 30
_Placed = tuple[pointer.Path, str]


class FlowGuard:
    """One session's part in following values across the proxies of a tape."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._proxy = session.proxy
        self._recorder = session.proxy.recorder
        self._sharing = session.entry.sharing

    @property
    def guards_source(self) -> bool:
        """Whether a flow could stop a value that this service shows, so that none may go unnoted."""
        return self._applies and flows.restricts_source(self._proxy.config.flows, self._session.service)

    @property
    def guards_destination(self) -> bool:
        """Whether a flow could stop a value on its way to this service."""
        return self._applies and flows.restricts_destination(self._proxy.config.flows, self._session.service)

    @property
    def _applies(self) -> bool:
        """The model is no service: it is sent every result, and is part of the agent."""
        return bool(self._proxy.config.flows) and self._sharing is not None and self._session.entry.protocol != "model"

    async def values_shown(self, message: Message) -> list[tuple[str, str | None]]:
        """Return the placeholder of each value in a reply, with the value where another proxy will need it.

        Raises if the reply cannot be scanned.
        """
        if not self._applies:
            return []
        config, service = self._proxy.config, self._session.service
        is_guarded = self.guards_source
        restorable = {kind for kind in config.redact.hide_from_agent if flows.releases(config.flows, service, kind)}
        if not (is_guarded or restorable):
            return []
        if message.is_too_complex or (message.parse_error and not message.raw):
            raise ValueError("the body cannot be read")
        values = await masking.off_loop(message, self._values_in_reply, message)
        if not (self._sharing and self._sharing.has_room_for(len(values))):
            raise ValueError("there are too many values to follow")
        return [(mark, value) for mark, value in values.items() if is_guarded or kind_of(mark) in restorable]

    def _values_in_reply(self, message: Message) -> dict[str, str]:
        from calltape_proxy.privacy.scanner import Search

        assert self._sharing
        scanner = self._proxy.redactor.scanner
        content = _content(message)
        if others := [reading.other for reading in api.other_readings(message)]:
            content = [content, *others]
        learned: list[Known] = []
        self._sharing.watch(learned)
        try:
            hits = scanner.scan(jsontext.dump(content), Search(), json=True)
            if any(hit.rank == PROBE for hit in hits):
                hits += [hit for _, text in walk.strings(content) for hit in scanner.scan(encode(text), Search())]
        finally:
            self._sharing.watch(None)
        hits = [hit for hit in hits if DECLARED < hit.rank < PROBE]
        # A phone that was detected by the word before it must still be found without that word.
        scanner.learn({(hit.kind, hit.value) for hit in hits}, notify=False)
        return {known.placeholder: known.value for known in learned} | {hit.placeholder: hit.value for hit in hits}

    def note_shown(self, entry: "MessageEntry", values: list[tuple[str, str | None]]) -> None:
        """Note what `values_shown` found in the message that this entry records."""
        if self._sharing and values:
            noting.note_shown(self._sharing, entry, values)

    def may_have_values(self, exchange: Exchange | None, reply: Message) -> bool:
        """Return False if a reply can go to the agent at once, since the other proxies have nothing to learn of it."""
        if self._sharing is None or (exchange and exchange.request.method in SETUP_METHODS):
            return False
        if self._must_wait():
            return True
        head = reply.head
        if head and self._proxy.redactor.head(head.line, [*head.headers, *head.trailers]).changed:  # the tape reuses it
            return True
        return (exchange is not None and self.survey_request(exchange)) or self._may_teach(reply)

    def survey_request(self, exchange: Exchange) -> bool:
        """Return whether the request may hold a value that the other proxies have to learn. It is looked at once."""
        if exchange.request_may_teach is None:
            try:
                scanner = self._proxy.redactor.scanner
                exchange.surveyed_in = scanner.known.generation
                exchange.request_may_teach = scanner.may_teach(exchange.request.raw)
            except Exception:  # redaction reports it
                exchange.request_may_teach = True
        return exchange.request_may_teach

    def _may_teach(self, reply: Message) -> bool:
        try:
            return self._proxy.redactor.scanner.may_teach(reply.raw)
        except Exception:  # redaction reports it
            return True

    def _must_wait(self) -> bool:
        """Every proxy detects an email by itself, so where one came from is urgent only if a flow depends on it."""
        assert self._sharing
        return self._sharing.has_unsaved_copies or (self._sharing.has_unsaved and self.guards_source)

    async def share(self) -> bool:
        """Put the values of all queued messages on the tape. Return False if some are not there."""
        assert self._sharing
        await self._recorder.redact_queued()
        if not self._must_wait():
            return True
        if self._recorder.is_failing and not self.guards_source:
            return False
        commit = self._recorder.commit(timeout=_READ_TIMEOUT)
        try:
            # A large batch is worth waiting for. A locked tape is not, unless a flow depends on it.
            while not commit.done() and (self.guards_source or not self._recorder.is_failing):
                await asyncio.wait([commit], timeout=_FAILURE_POLL)
            if commit.done() and commit.exception() is None:
                return True
        finally:
            commit.cancel()
        return not self._must_wait()

    async def trace(self, outgoing: Message) -> list[Traced]:
        """Return each value in a request that a service has shown. The redactor knows them all afterwards.

        Raises Refusal if the request cannot be scanned, and SetupError if the tape cannot be read.
        """
        assert self._sharing
        tape = await self._recorder.open()
        from calltape_proxy.tape import learned  # opening the tape has imported it, off the event loop

        with tape.time_limit(_READ_TIMEOUT):
            await learned.pull(tape, self._sharing)
            recall = await learned.recall_for(tape, self._sharing)
        try:
            places = await masking.off_loop(outgoing, self._places, outgoing, recall)
        except (ValueError, RecursionError, MemoryError):
            raise Refusal(
                "This request could not be checked for other services' data. Send it in a simpler form."
            ) from None
        with tape.time_limit(_READ_TIMEOUT):
            sources = await learned.sources_of(tape, self._sharing.scope, places)
        return [Traced(path, shown) for digest, shown in sources.items() for path in places[digest]]

    def _places(self, message: Message, recall: "Recall") -> dict[str, set[pointer.Path | None]]:
        """Return where each value lies in a request, by its hash."""
        from calltape_proxy.privacy.scanner import Search

        scanner, search = self._proxy.redactor.scanner, Search(learn=False)
        texts = _with_decoded(_texts(message))
        found = self._values_in(texts, recall)
        for reading in api.other_readings(message):
            other = Counter(self._values_in(_with_decoded([(("(body)",), reading.other)]), recall))
            if other:
                found += other - Counter(self._values_in(_with_decoded([(("(body)",), reading.shown)]), recall))
        places: dict[str, set[pointer.Path | None]] = {}
        for path, placeholder in found:
            places.setdefault(digest_of(placeholder) or "", set()).add(path)
        # Some values show only in their context, such as the field or the column that holds them.
        for hit in scanner.scan(jsontext.dump(_content(message)), search, json=True):
            digest = digest_of(hit.placeholder) or ""
            if digest not in places:
                places[digest] = {path for path, text in texts if text == hit.value} or {None}
        places.pop("", None)
        return places

    def _values_in(self, texts: list[_Placed], recall: "Recall") -> list[_Placed]:
        """Return the placeholder of each value in the texts, with its text's path."""
        from calltape_proxy.privacy.scanner import Search

        scanner, search = self._proxy.redactor.scanner, Search(learn=False)
        # What only an outline finds is learned, so that the tape redacts it and its encoded copies are found too.
        recalled = [(path, copy) for path, text in texts for copy in recall.find(text)]
        scanner.learn({copy for _, copy in recalled}, notify=False)
        found = [(path, scanner.placeholder(*copy)) for path, copy in recalled]
        return found + [(path, hit.placeholder) for path, text in texts for hit in scanner.scan(encode(text), search)]

    async def release(self, request: CallRequest, message: Message) -> Release | None:
        """Return what resolves the placeholders in a request that flows permit there, or None if it has none."""
        config = self._proxy.config
        if not (self._applies and config.redact.hide_from_agent):
            return None
        written = unquote(jsontext.dump_text(_content(message)))
        digests = {found[2] for found in PLACEHOLDER.finditer(written) if found[2]}
        if not digests:
            return None
        from calltape_proxy.tape import learned

        assert self._sharing
        tape = await self._recorder.open()
        with tape.time_limit(_READ_TIMEOUT):
            sources = await learned.sources_of(tape, self._sharing.scope, digests)
            values = await learned.copies_of(tape, self._sharing.scope, digests)
        # The service may repeat a value, and it has to be hidden again.
        known = [(sources[digest][0].kind, value) for digest, value in values.items() if digest in sources]
        await asyncio.to_thread(self._proxy.redactor.scanner.learn, known, notify=False)

        def resolve(placeholder: str, path: pointer.Path) -> str | None:
            digest = digest_of(placeholder) or ""
            judged = flows.crossings(config.flows, request, self._session.entry.port, path, sources.get(digest, []))
            return values.get(digest) if flows.is_permitted(judged) else None

        return resolve


def _content(message: Message) -> Json:
    return message.raw.decode("utf-8", "replace") if message.value is UNREADABLE else message.value


def _with_decoded(texts: Iterable[_Placed]) -> list[_Placed]:
    return [(path, reading) for path, text in texts for reading in _readings(text)]


def _readings(text: str) -> Iterator[str]:
    """Yield a text, and what its encoded parts say.

    The scanner decodes only ASCII unasked, since it must be quick on every message, and an outline finds plain text.
    """
    yield text
    if "%" in text:
        yield unquote_plus(text)
    for found in _ENCODED.finditer(text):
        run = "".join(found[0].split())
        with contextlib.suppress(ValueError):
            yield base64.urlsafe_b64decode(run + "==").decode()
        with contextlib.suppress(ValueError):
            yield bytes.fromhex(run).decode()


def _texts(message: Message) -> Iterator[_Placed]:
    """Yield each text that a request carries. A path is into the arguments, or starts with the name of another part."""
    for path, leaf in walk.leaves(_content(message), keys=True):
        if leaf is None or isinstance(leaf, bool) or (path in ((), ("id",), ("jsonrpc",)) and message.method):
            continue
        if path[:2] == ("params", "arguments"):
            yield path[2:], jsontext.as_text(leaf)
        else:
            yield ("(message)", *path), jsontext.as_text(leaf)
    if message.head is None:
        return
    if message.method != api.METHOD:  # an API's URL is among its arguments
        yield ("(url)",), message.head.target
    for name, value in message.head.headers:
        if not (name.startswith("mcp-param-") and message.method == "tools/call"):  # these repeat the arguments
            yield ("(headers)", name), as_utf8(value)
