"""Where a detected value came from."""

from collections.abc import Sequence
from typing import Self

from msgspec import Struct, structs


class Source(Struct, frozen=True, array_like=True):
    """A message in which a service showed the agent a value."""

    kind: str
    service: str
    tool: str  # or the method of a message that is part of no call
    session: str
    seq: int | None = None  # of the call
    is_echo: bool = False  # the agent had sent the value to this service first
    shown_at: float | None = None  # set only in a stand-in
    port: str | None = None  # of a service that is named by its host, where each port is another service

    def is_from(self, service: str, port: str | None) -> bool:
        """Return whether this is a message of that service."""
        return self.service == service and (port is None or self.port in (None, port))

    @property
    def is_stand_in(self) -> bool:
        """Whether an audit takes this in place of its session, as it must once that is pruned."""
        return self.shown_at is not None

    def stand_in(self, shown_at: float) -> Self:
        """Return this source as a stand-in for its session."""
        return structs.replace(self, shown_at=shown_at)


def digest_of(placeholder: str) -> str | None:
    """Return the keyed hash in a detected value's placeholder, or None for a declared value's."""
    parts = placeholder[:-1].split(":")
    return parts[2] if len(parts) == 3 else None


def origins(sources: Sequence[Source], destination: str, port: str | None) -> list[Source]:
    """Return the sources that count for a value on its way to a service. `sources` are in time order.

    A service that only repeats what it was sent is no origin of a value that another service had shown before.
    """
    found: dict[tuple[str, str], Source] = {}
    for source in sources:
        is_passed_on = source.is_echo and not source.is_from(sources[0].service, sources[0].port)
        if not (source.is_from(destination, port) or is_passed_on):
            found.setdefault((source.service, source.tool), source)
    return list(found.values())
