"""A recording as a service. It has no way to reach the real one."""

import copy
from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import Self

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import MessageRecord
from calltape_proxy.pipeline.call import CALL_METHODS
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.protocols import api, rpc
from calltape_proxy.protocols.mcp_server import McpServer, ServerIdentity
from calltape_proxy.protocols.message import Message
from calltape_proxy.protocols.service import Emit, Link
from calltape_proxy.tape.spool import AnyRecording, spooled
from calltape_replay.playback import misses, responses
from calltape_replay.playback.client import Abandoned, PlaybackClient
from calltape_replay.playback.index import Group
from calltape_replay.playback.interactions import Interaction, section
from calltape_replay.playback.library import Library, Lookup
from calltape_replay.playback.misses import Miss, PlaybackMiss
from calltape_replay.playback.player import Player

__all__ = ["Miss", "Playback"]


class Playback(McpServer):
    """One conversation with a recording, of MCP or of an API. Run it behind a pipeline whose origin is "playback".

    With the `redactor` of the tape that it came from, a live value finds its own placeholder, whatever the order of
    the calls. `own_key` says that it is that redactor, so that any other credential is a miss. Arguments and headers
    named in `ignore` are left out of the match. `scheme` is that of the listener, for an API. With `fake`, replies
    have stand-ins in place of placeholders.
    """

    def __init__(
        self,
        recording: AnyRecording,
        redactor: Redactor | None = None,
        *,
        ignore: Collection[str] = (),
        on_miss: Callable[[Miss], object] = lambda miss: None,
        scheme: str = "http",
        own_key: bool = False,
        fake: bool = False,
    ) -> None:
        self.session = recording.session
        self.address = f"playback:{recording.session.id}"  # the target of the session that it serves
        self.misses: list[Miss] = []
        self._library = Library(spooled(recording), redactor, ignore, own_key=own_key)
        self._on_miss = on_miss
        self._scheme: str | None = scheme  # None if the client uses the service's own URLs
        self._fake = fake
        self._client = PlaybackClient()
        self._connections = 0
        self.rewind()

    @property
    def identity(self) -> ServerIdentity:
        return self._library.handshake.identity

    def fresh(self) -> Self:
        """Return a playback of the same recording from its start, for another client. The two share `misses`."""
        other = copy.copy(self)
        other._client = PlaybackClient()
        other._connections = 0
        other.rewind()
        return other

    def rewind(self) -> None:
        """Go back to the start of the recording, and forget which values were bound."""
        self._progress = self._library.start(fake=self._fake)
        self._awaiting_retry: dict[str, deque[Player]] = {}

    async def open(self, link: Link) -> None:
        self._client.link = link
        self._connections += 1

    async def close(self) -> None:
        """End one connection. After the last, go back to the start."""
        self._connections -= 1
        if self._connections <= 0:
            self._client.close()
            self.rewind()

    async def handle_request(self, request: Message, emit: Emit) -> None:
        """Answer from the recording, or else refuse the request and add it to `misses`."""
        try:
            if jsontext.too_deep(request.params):
                raise PlaybackMiss("No recording matches a request that is nested this deeply.")
            await super().handle_request(request, emit)
        except PlaybackMiss as error:
            miss = self._record_miss(request, str(error))
            await emit(misses.refusal(request, miss.text))
        except Abandoned:
            pass

    def greet(self, request: Message) -> Message:
        greeting = self._library.handshake.greet(request)
        if greeting.result:  # a stateless client has no other way to say that it is a new one
            self.rewind()
            self._client.capabilities = request.params.get("capabilities")
        return greeting

    async def subscribe(self, request: Message, emit: Emit) -> None:
        await self._client.listen(request, emit)

    def cancel(self, request_id: Json) -> None:
        self._client.cancel(request_id)

    def handle_response(self, response: Message) -> None:
        self._client.answered(response)

    async def handle_notification(self, notification: Message) -> None:
        """Send whatever the service sent after the same notification."""
        for record in self._sent_after(notification):
            await self._client.send_unsolicited(record.body, notification, None)

    async def serve(self, request: Message, emit: Emit) -> None:
        params = request.params
        is_retry = "requestState" in params or "inputResponses" in params
        if is_retry:
            waiting = self._awaiting_retry.get(rpc.round_key(request.method, params, params.get("requestState")))
            if waiting:
                await self._play(waiting.popleft(), request, emit, resume=True)
                return
        lookup, group = self._find(request)
        if group is None or not group.first.answered:
            made_up = self._library.handshake.unrecorded(request)
            if made_up:
                await emit(made_up)
                return
        group, interaction = self._choose(request, lookup, group)
        if request.method == api.METHOD:
            await self._respond(lookup.name, interaction, request, emit)
            return
        player = Player(self._library, self._progress, self._client, lookup.name, group, interaction)
        await self._play(player, request, emit, resume=is_retry and player.seek(params.get("requestState")))

    def _find(self, request: Message) -> tuple[Lookup, Group | None]:
        tried = []
        for lookup in self._readings(request):
            if group := self._progress.find(lookup.content):
                return lookup, group
            tried.append(lookup)
        return tried[0], None

    def _readings(self, request: Message) -> Iterator[Lookup]:
        return self._library.readings(request)

    def _choose(self, request: Message, lookup: Lookup, group: Group | None) -> tuple[Group, Interaction]:
        """Narrow a group by the request's headers, and take its next interaction. Raises PlaybackMiss."""
        library, name = self._library, lookup.name
        if group is None:
            raise PlaybackMiss(misses.unmatched(name, lookup.content, library.index, self._progress.bindings))
        if request.head:
            group = library.variants.choose(name, group, request.head, self._progress)
        interaction = self._progress.next(group, lookup.preferences)
        if interaction is None:
            raise PlaybackMiss(misses.used_up(name, group))
        return group, interaction

    async def _play(self, player: Player, request: Message, emit: Emit, *, resume: bool) -> None:
        if resume:
            player.resume(section(request.params, "inputResponses"))
        question = await player.play(request, emit)
        if question:
            key = rpc.round_key(request.method, request.params, player.state)
            self._awaiting_retry.setdefault(key, deque()).append(player)
            await emit(question)

    async def _respond(self, name: str, interaction: Interaction, request: Message, emit: Emit) -> None:
        label = misses.label(interaction)
        if not interaction.answered:
            raise PlaybackMiss(f"The recording of {name} has no reply: {label} never got one.")
        assert request.head
        bindings, target = self._progress.bindings, self.session.target
        try:
            for item in responses.response(interaction, request.head, bindings, target, self._scheme):
                await emit(item)
        except responses.Unplayable as error:
            raise PlaybackMiss(f"The recording of {name} cannot be played: the reply to {label} {error}.") from None

    def _sent_after(self, notification: Message) -> list[MessageRecord]:
        if notification.method == "notifications/initialized":
            return self._library.after_handshake
        group = self._progress.find(self._library.lookup(notification).content)
        interaction = self._progress.next(group) if group else None
        return interaction.after if interaction else []

    def _record_miss(self, request: Message, text: str) -> Miss:
        redactor = self._library.redactor
        name = request.params.get("name") if request.method in CALL_METHODS else request.method
        miss = Miss(redactor.text(str(name)), redactor.text(text))
        self.misses.append(miss)
        self._on_miss(miss)
        return miss
