"""What a description of an API, such as an OpenAPI file, adds to its calls. It changes nothing on the wire."""

from typing import Protocol

from calltape_proxy.wire.message import Message


class Describer(Protocol):
    def name(self, request: Message) -> Message:
        """The same request under its operation's name, or as it is."""

    def problems(self, request: Message, reply: Message | None) -> list[str]:
        """How the request, or else the reply to it, departs from the description."""
