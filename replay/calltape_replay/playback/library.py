"""A recording made ready to play. It does not change, so any number of conversations can share it."""

from collections.abc import Collection, Hashable, Iterator
from typing import Any

from calltape_proxy.config import Config
from calltape_proxy.key import Key
from calltape_proxy.pipeline.call import CALL_METHODS
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape.records import MessageRecord, Recording
from calltape_proxy.wire import api, jsontext
from calltape_proxy.wire.jsontext import Json
from calltape_proxy.wire.message import Head, Message
from calltape_replay.playback import http
from calltape_replay.playback.bindings import Bindings
from calltape_replay.playback.eras import Greeter
from calltape_replay.playback.index import Index, Position
from calltape_replay.playback.takes import Take, content, cut, section

Wanted = tuple[str, Json, Hashable]  # a request's name, content and manner


class Library:
    def __init__(self, recording: Recording, redactor: Redactor | None, ignore: Collection[str]) -> None:
        self.session = recording.session
        self.redactor = redactor or Redactor(Key.random(), Config())
        self.tools = recording.catalogue()
        self._ignore = frozenset(ignore)
        takes = cut(recording)
        self.greeter = Greeter(recording, takes)
        self.index = Index(self._entries(takes))
        self.greeting = [
            record
            for take in takes
            if take.method in ("initialize", "notifications/initialized")
            for record in take.after
        ]
        self.task_ends = dict(_task_ends(recording, takes))
        text = jsontext.dump_text([message.body for message in recording.messages if message.direction != "none"])
        self._placeholders = {found[0] for found in PLACEHOLDER.finditer(text)}

    def start(self) -> Position:
        return Position(self.index, Bindings(self._placeholders, self.redactor))

    def wanted(self, request: Message) -> Wanted:
        return self._wanted(request, request.head)

    def _wanted(self, request: Message, head: Head | None) -> Wanted:
        method, params = request.method or "", request.params
        manner: Hashable = "task" in params
        if method == api.METHOD and head:
            params, manner = http.content(request, self.session.target), http.manner(head, params)
        if self._ignore:
            params = {**params, "arguments": _without(params.get("arguments"), self._ignore)}
        is_call = method in CALL_METHODS
        return str(params.get("name")) if is_call else method, {**content(params), "method": method}, manner

    def _entries(self, takes: list[Take]) -> Iterator[tuple[Take, str, Json, Hashable]]:
        for take in takes:
            if take.method != api.METHOD:
                yield take, *self._wanted(Message(b"", take.request.body), None)
            elif request := http.recorded_request(take):
                yield take, *self._wanted(request, http.recorded_head(take.request))


def _without(value: Json, names: frozenset[str]) -> Json:
    if isinstance(value, dict):
        return {key: _without(item, names) for key, item in value.items() if key not in names}
    return [_without(item, names) for item in value] if isinstance(value, list) else value


def _task_ends(recording: Recording, takes: list[Take]) -> Iterator[tuple[str, tuple[MessageRecord, dict[str, Any]]]]:
    """Each task's final result, for a client that does not use tasks the way that the recorded one did."""
    for record in recording.messages:
        fields = section(record.body, "params") or section(record.body, "result")
        if record.method in ("notifications/tasks", "tasks/get") and (result := section(fields, "result")):
            yield str(fields.get("taskId")), (record, result)
    for take in takes:
        if take.method == "tasks/result" and take.reply and take.result:
            yield str(take.params.get("taskId")), (take.reply, take.result)
