"""The `returns` and `flows` that would have let recorded work succeed, and shown and moved nothing more."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from calltape_oracles.leaks import places
from calltape_oracles.leaks.audit import Audit
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import Recording
from calltape_proxy.model.tasks import ANSWER, TURN
from calltape_proxy.privacy.placeholder import kind_of
from calltape_proxy.values import payloads, pointer, walk

_MAX_FIELDS = 200  # past this, a result's keys are data, and no list of them would fit the next one


class ProposedReturns(Struct):
    """A tool's fields. Those in `cut` held personal values that the agent was not seen to use."""

    service: str
    tool: str
    kept: list[str]
    cut: list[str]


class ProposedFlow(Struct):
    """A move of values that was seen."""

    source: str
    service: str
    tool: str
    path: str
    kinds: list[str]
    action: Literal["allow", "ask"]


def propose_returns(recordings: Sequence[Recording]) -> list[ProposedReturns]:
    """Return an entry for each tool whose results were all JSON, and held a value that the agent never passed on."""
    used = set(_used_values(recordings))
    results: dict[tuple[str, str], list[Json]] = {}
    for recording in recordings:
        for call in recording.calls if recording.session.is_with_service else ():
            if call.outcome == "ok" and (call.data is not None or call.returned.text):
                results.setdefault((recording.session.service, call.name), []).append(call.data)
    proposals = []
    for (service, tool), found in sorted(results.items()):
        if all(isinstance(data, dict | list) for data in found):
            kept, cut = _split_fields(found, used)
            if cut and 0 < len(kept) <= _MAX_FIELDS:
                proposals.append(ProposedReturns(service, tool, kept, cut))
    return proposals


def propose_flows(audit: Audit) -> tuple[list[ProposedFlow], list[str]]:
    """Return the moves between services that were seen, and every service that showed a detected value.

    A recording may itself hold a leak. So a move is only asked about if it was of a secret, or went with an address
    that no service had shown.
    """
    findings = audit.findings()
    kinds: dict[tuple[str, str, str, str, Literal["allow", "ask"]], set[str]] = {}
    for finding in findings:
        if finding.direction == "to-service" and finding.outcome in ("exposed", "sent"):
            is_doubtful = finding.kind == "secret" or bool(finding.strangers)
            for source in finding.sources:
                action: Literal["allow", "ask"] = "ask" if is_doubtful else "allow"
                key = source.service, finding.service, finding.tool, finding.path, action
                kinds.setdefault(key, set()).add(finding.kind)
    moves = [ProposedFlow(*key[:4], sorted(found), key[4]) for key, found in sorted(kinds.items())]
    sources = {row.service for row in findings if row.direction == "to-agent" and row.outcome == "exposed"}
    return moves, sorted(sources | {move.source for move in moves})


def _used_values(recordings: Sequence[Recording]) -> Iterator[str]:
    """Yield the values that the agent sent to a service or gave in its answer."""
    for recording in recordings:
        uses: list[Json] = [call.arguments for call in recording.calls]
        for message in recording.messages:
            if message.kind == ANSWER:
                uses.append(message.body)
            elif message.kind == TURN and isinstance(message.body, dict):
                uses.append(message.body.get("text"))
        yield from map(places.identity, places.in_text(jsontext.dump_text(uses)))


def _split_fields(results: list[Json], used: set[str]) -> tuple[list[str], list[str]]:
    """Return the fields to keep and those to cut. A field is kept if any value of it was used."""
    values: dict[str, set[str]] = {}
    for data in results:
        for path, leaf in walk.leaves(data, expand=payloads.embedded_json):
            place = places.general_path(path)
            values.setdefault(place, set()).update(places.in_text(leaf) if isinstance(leaf, str) else ())
    kept, cut = [], []
    for place, found in values.items():
        if any(pointer.is_below(other, place) for other in values if len(values) <= _MAX_FIELDS):
            continue  # it was null once, and listing it would let all that is below it through
        if not found or not used.isdisjoint(map(places.identity, found)):
            kept.append(place)
        else:
            cut.append(f"{place} ({', '.join(sorted(set(map(kind_of, found))))})")
    return kept, cut
