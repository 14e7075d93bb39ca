"""What flows would have decided for recorded calls. It follows placeholders, and so needs no real value."""

from collections.abc import Iterable, Iterator

from calltape_proxy.config.schema import Config
from calltape_proxy.gate import flows
from calltape_proxy.gate.rules import Decision
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import Recording
from calltape_proxy.model.request import CallRequest
from calltape_proxy.privacy.origins import Source
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.values import walk


class RecordedFlows:
    """Knows when and where each value in these recordings was shown."""

    def __init__(self, config: Config, recordings: Iterable[Recording]) -> None:
        self._flows = config.flows
        self._shown: dict[str, list[tuple[float, Source]]] = {}  # by hash, in time order
        if config.flows:
            found = [showing for recording in recordings for showing in _showings(recording)]
            for at, digest, source in sorted(found, key=lambda showing: showing[0]):
                self._shown.setdefault(digest, []).append((at, source))

    def apply(self, decision: Decision, request: CallRequest, port: str | None, now: float) -> Decision:
        """Return the stricter of the rules' decision on a call and the flows'."""
        if not self._shown or decision.action in ("deny", "hide"):
            return decision
        traced = [
            flows.Traced(path, self._sources(digest, now))
            for path, text in walk.strings(request.arguments, keys=True)
            for digest in detected(text)
        ]
        stopped = flows.stopped_values(self._flows, request, port, traced)
        if not stopped:
            return decision
        return Decision(stopped[0].action, stopped[0].rule, flows.explain(self._flows, stopped))

    def _sources(self, digest: str, now: float) -> list[Source]:
        return [source for at, source in self._shown.get(digest, ()) if at <= now]


def detected(value: Json) -> dict[str, str]:
    """Return the kind of each detected value whose placeholder is in this JSON, by its hash."""
    return {found[2]: found[1] for found in PLACEHOLDER.finditer(jsontext.as_text(value)) if found[2]}


def _showings(recording: Recording) -> Iterator[tuple[float, str, Source]]:
    session = recording.session
    if session.protocol == "model":
        return
    calls = {call.seq: call for call in recording.calls}
    port = session.port
    sent: set[str] = set()
    for message in recording.messages:
        call = calls.get(message.call or 0)
        if message.delivery != "relayed" or (call and "page" in call.marks):
            continue
        if message.direction == "to-service":
            sent.update(detected([message.body, message.service_body]))
        elif message.direction == "to-agent":
            tool = call.name if call else message.method or f"({message.kind})"
            for digest, kind in detected([message.body, message.head]).items():
                source = Source(kind, session.service, tool, session.id, message.call, digest in sent, port=port)
                yield message.at, digest, source
