"""Compares what a playback did at its live services with what the recording did there."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord
from calltape_proxy.privacy.placeholder import PLACEHOLDER, kind_of, named
from calltape_proxy.tape.spool import SpooledTask
from calltape_proxy.values import walk
from calltape_replay.playback.task import differences
from calltape_replay.playback.task.comparison import Comparison, Evidence

_Key = tuple[str, str]  # a service, and the name of a call
_MAX_TRIED = 100  # of the writes of one name that are still unpaired


class LiveCalls:
    """The calls of a run that reached real services. `take` removes those that the recording accounts for."""

    def __init__(self, run: SpooledTask, evidence: Evidence, ignore: Collection[str]) -> None:
        self.count = 0
        self._evidence = evidence
        self._ignore = ignore
        bindings = evidence.bindings
        self._stood_for = {  # by the placeholder that a stand-in has on this run's tape
            bindings.redactor.scanner.placeholder(kind_of(placeholder), value): placeholder
            for placeholder, value in bindings.stand_ins.items()
        }
        self._succeeded = Counter[_Key]()
        self._failed = Counter[_Key]()
        self._written: dict[_Key, list[Json]] = defaultdict(list)  # the arguments of the writes that succeeded
        for recording in run.service_recordings:
            if recording.session.origin != "live":
                continue
            for call in recording.bare_calls:
                key = recording.session.service, call.name
                counts = self._succeeded if call.outcome == "ok" else self._failed
                counts[key] += 1
                self.count += 1
                if call.tool_class != "read" and call.outcome == "ok":
                    recording.with_content(call)
                    self._written[key].append(self._comparable(call.arguments))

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

    def changed_write(self, service: str, recorded: Iterable[CallRecord]) -> tuple[str, str] | None:
        """Return the first recorded write in whose place one with other arguments succeeded: its name, and a diff."""
        unpaired = []
        for call in recorded:
            written = self._written.get((service, call.name), [])
            expected = self._comparable(self._evidence.bindings.carried.forward(call.arguments))
            index = next((at for at, sent in enumerate(written[:_MAX_TRIED]) if self._is_same(expected, sent)), None)
            if index is None:
                unpaired.append((call.name, expected, written))
            else:
                del written[index]
        for name, expected, written in unpaired:
            if written:
                return name, differences.diff(expected, written.pop(0), self._evidence.bindings.redactor, self._is_same)
        return None

    def extra_writes(self, services: Collection[str]) -> list[str]:
        """Return the writes that succeeded at these services and have not been taken, as SERVICE/NAME."""
        return ["/".join(key) for key in sorted(self._written) if key[0] in services and self._succeeded[key]]

    def _is_same(self, expected: Json, sent: Json) -> bool:
        """As in a prompt, the agent's own random ids and the present time may differ."""
        old, new = jsontext.canonical(expected), jsontext.canonical(sent)
        if old == new:
            return True
        if PLACEHOLDER.findall(old) != PLACEHOLDER.findall(new):  # a hash would pass for a random id
            return False
        comparison = Comparison(self._evidence)
        return comparison.same(expected, sent, "prompt") and not comparison.has_doubt

    def _comparable(self, arguments: Json) -> Json:
        """Return arguments without the ignored ones. A placeholder keeps its hash only where both runs share that."""
        own_key = self._evidence.bindings.own_key

        def comparable(found: re.Match[str]) -> str:
            if own_key and found[1] != "secret":
                return self._stood_for.get(found[0], found[0])
            return named(found[1])

        arguments = walk.without_fields(arguments, self._ignore)
        return walk.map_strings(arguments, lambda text: PLACEHOLDER.sub(comparable, text), keys=True)
