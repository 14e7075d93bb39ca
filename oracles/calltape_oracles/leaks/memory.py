"""Who has had which value so far, and what follows from that for the next sighting of it."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from calltape_oracles.leaks.places import identity
from calltape_oracles.leaks.sightings import Outcome, Sighting
from calltape_proxy.config.schema import Flow
from calltape_proxy.gate import flows
from calltape_proxy.gate.matching import request_from_name
from calltape_proxy.model.records import SessionRecord
from calltape_proxy.privacy import origins
from calltape_proxy.privacy.placeholder import kind_of
from calltape_proxy.tape.scratch import Map, Scratch, Set
from calltape_proxy.values import pointer

Judgement = tuple[Outcome, Sighting | None]
"""An outcome and, for a value that travelled, where it came from."""


class _History(NamedTuple):
    """Where one value has been shown, in time order, as the ids of sightings."""

    shown: dict[str, int]  # by service
    # As flows see it: echoes and hidden values count too. By service, port and tool, and whether it was an echo.
    sources: dict[tuple[str, str | None, str], tuple[int, bool]]


class Memory:
    """Takes sightings in time order. `recall` returns one by its id. Each of `whole_tasks` is one agent's work."""

    def __init__(
        self, scratch: Scratch, recall: Callable[[int], Sighting], whole_tasks: Container[str], entries: Sequence[Flow]
    ) -> None:
        self._recall = recall
        self._whole_tasks = whole_tasks
        self._flows = entries
        self._histories = Map[str, _History](scratch)
        # By task, host and value. Between tasks, another port is as likely to be the same service, started again.
        self._shown_at_ports = Map[tuple[str, str, str], dict[str, int]](scratch)
        self._sent = Set[tuple[str, str, str]](scratch)
        self._brought = Set[tuple[str, str]](scratch)
        self._prompted = Set[tuple[str, str]](scratch)

    def judge(self, seen: Sighting) -> Judgement:
        """Return what became of a value at this sighting."""
        value, agent = identity(seen.value), self._agent_of(seen.session)
        if seen.is_in_prompt:
            self._brought.add((agent, value))
            self._prompted.add((agent, value))
            return "sent", None
        history = self._history(value)
        if seen.direction == "to-agent":
            return self._to_agent(seen, value, agent, history), None
        source = next(map(self._recall, history.shown.values()), None)
        if seen.direction == "to-service":
            return self._to_service(seen, value, agent, history, source)
        if seen.outcome:
            return seen.outcome, source if seen.outcome == "exposed" else None
        if seen.direction == "in-answer":
            return ("echoed", None) if (agent, value) in self._prompted else ("exposed", source)
        if source is None or (agent, value) in self._brought:
            return "sent", None
        return "exposed", source

    def is_stranger(self, seen: Sighting) -> bool:
        """Return whether a value on its way to a service is one that no other service has shown."""
        return all(service == seen.session.service for service, _, _ in self._history(identity(seen.value)).sources)

    def _history(self, value: str) -> _History:
        return self._histories.get(value) or _History({}, {})

    def _agent_of(self, session: SessionRecord) -> str:
        """Sessions that share only a client process may be different people's, so that alone does not join them."""
        if session.task_id in self._whole_tasks:
            return session.task_id
        return session.label or session.id

    def _to_agent(self, seen: Sighting, value: str, agent: str, history: _History) -> Outcome:
        service, port = seen.session.service, seen.session.port
        is_echo = (agent, service, value) in self._sent
        outcome = seen.outcome or ("echoed" if is_echo else "exposed")
        size = len(history.shown) + len(history.sources)
        if not seen.is_cut:
            history.sources.setdefault((service, port, seen.tool), (seen.id, is_echo))
        if outcome == "exposed":
            history.shown.setdefault(service, seen.id)
            if port is not None:
                key = seen.session.task_id, service, value
                by_port = self._shown_at_ports.get(key) or {}
                if port not in by_port:
                    self._shown_at_ports[key] = {**by_port, port: seen.id}
        if len(history.shown) + len(history.sources) > size:
            self._histories[value] = history
        return outcome

    def _to_service(
        self, seen: Sighting, value: str, agent: str, history: _History, source: Sighting | None
    ) -> Judgement:
        service = seen.session.service
        by_flows = self._by_flows(seen, history)
        if seen.outcome == "blocked":
            return "blocked", by_flows[1] if by_flows else source
        if seen.outcome:  # the proxy put it there
            return by_flows or (seen.outcome, None)
        self._sent.add((agent, service, value))
        if by_flows:
            return by_flows
        if source is None:
            self._brought.add((agent, value))
        if source is None or (agent, value) in self._brought:
            return "sent", None
        # A service that has shown the value itself learns nothing by being sent it.
        if service in history.shown:
            source = self._at_other_port(seen.session, value)
        return "exposed" if source else "sent", source

    def _at_other_port(self, session: SessionRecord, value: str) -> Sighting | None:
        """Return where a task saw a value on this session's host, if that was only ever at other ports."""
        port = session.port
        if port is None:
            return None
        by_port = self._shown_at_ports.get((session.task_id, session.service, value))
        if not by_port or port in by_port:
            return None
        return self._recall(next(iter(by_port.values())))

    def _by_flows(self, seen: Sighting, history: _History) -> Judgement | None:
        """Return what today's flows make of a value on its way to a service, or None if no entry decides."""
        if not self._flows or not history.sources:
            return None
        sightings = {}
        for (service, port, tool), (sighting_id, is_echo) in history.sources.items():
            shown = self._recall(sighting_id)
            kind = kind_of(shown.value)
            sightings[origins.Source(kind, service, tool, shown.session.id, shown.call, is_echo, port=port)] = shown
        path = tuple(0 if step == pointer.WILDCARD else step for step in pointer.split(seen.path))
        request = request_from_name(seen.session.service, seen.tool)
        judged = flows.crossings(self._flows, request, seen.session.port, path, list(sightings))
        stopped = flows.strictest(judged)
        if stopped and (stopped[0].action == "deny" or not seen.was_approved):
            return "exposed", sightings[stopped[0].source]
        if flows.is_permitted(judged):
            return "sent", sightings[judged[0].source]
        return None
