"""Placeholders' values across a whole task, in which the model and every service must agree."""

import copy
from collections import ChainMap
from collections.abc import Collection, Container
from typing import Self

from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import kind_of
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.values import pointer
from calltape_replay.playback.bindings import Bindings
from calltape_replay.playback.task.carried import Carried


class TaskBindings(Bindings):
    """`own_key` says that the redactor has the recording's key, and so can tell a recorded value from any other."""

    def __init__(self, recorded: Container[str], redactor: Redactor, *, fake: bool, own_key: bool) -> None:
        super().__init__(recorded, redactor, fake=fake)
        self.own_key = own_key
        self.carried = Carried()
        self._shared_values, self._shared_owners = self._values, self._owners
        self._carries = False

    def for_service(self) -> Self:
        """Return a view in which the agent's credentials are that service's own: one dummy key may go to several."""
        view = copy.copy(self)
        view._values = ChainMap({}, self._shared_values)
        view._owners = ChainMap({}, self._shared_owners)
        view._claimed = set()
        view._carries = True
        return view

    def carry_on(self, text: str) -> str:
        return self.carried.text(text)

    def echo(self, value: Json, literal: Collection[str], schema: Json = None, path: pointer.Path = ()) -> Json:
        if self._carries and isinstance(value, str):
            value = self.carry_on(value)
        return super().echo(value, literal, schema, path)

    def _edits_replies(self) -> bool:
        return super()._edits_replies() or bool(self.carried.values)

    def _bind(self, placeholder: str, value: Json) -> None:
        super()._bind(placeholder, value)
        self._has_key = False  # a task needs no credential, even on the tape that recorded it
        if kind_of(placeholder) != "secret" or placeholder in self.stand_ins:
            identity = self._identity(placeholder, value)
            del self._values[placeholder], self._owners[identity]
            self._shared_values[placeholder], self._shared_owners[identity] = value, placeholder
