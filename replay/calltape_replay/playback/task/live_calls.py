"""Compares what a playback did at its live services with what the recording did there."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from calltape_proxy.model.records import CallRecord
from calltape_proxy.tape.spool import SpooledTask


class LiveCalls:
    """The calls of a run that reached real services. `take` removes those that the recording accounts for."""

    def __init__(self, run: SpooledTask) -> None:
        self._succeeded = Counter[tuple[str, str]]()  # by service and name
        self._failed = Counter[tuple[str, str]]()
        self._writes: set[tuple[str, str]] = set()
        for recording in run.service_recordings:
            if recording.session.origin != "live":
                continue
            for call in recording.bare_calls:
                key = recording.session.service, call.name
                counts = self._succeeded if call.outcome == "ok" else self._failed
                counts[key] += 1
                if call.tool_class != "read":
                    self._writes.add(key)

    def take(self, service: str, due: Iterable[CallRecord]) -> Iterator[str]:
        """Take a call for each that is due, and yield the name of each for which there is none.

        A call that succeeded must do so again. One that failed may end in any way.
        """
        expected = Counter((call.outcome != "ok", call.name) for call in due)
        for has_failed, name in sorted(expected.elements()):
            key = service, name
            if has_failed and self._failed[key]:
                self._failed[key] -= 1
            elif self._succeeded[key]:
                self._succeeded[key] -= 1
            else:
                yield name

    def extra_writes(self, services: Collection[str]) -> list[str]:
        """Return the writes that succeeded at these services and have not been taken, as SERVICE/NAME."""
        return ["/".join(key) for key in sorted(self._writes) if key[0] in services and self._succeeded[key]]
