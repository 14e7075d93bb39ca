"""Whether a detected value that one service showed may go to another. The first flow that matches decides."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from calltape_proxy.config.schema import Config, Flow
from calltape_proxy.gate import matching
from calltape_proxy.gate.route_patterns import covers_service
from calltape_proxy.model.errors import Refusal
from calltape_proxy.model.request import CallRequest
from calltape_proxy.privacy.origins import Source, origins
from calltape_proxy.protocols import tool_patterns
from calltape_proxy.values import pointer
from calltape_proxy.values.match import Verdict, all_of, any_of

Action = Literal["allow", "ask", "deny"]
_STRICTNESS = ("allow", "ask", "deny")
_MAX_NAMED = 5


class Traced(NamedTuple):
    """A value's place in a request, and where it was shown, in time order."""

    path: pointer.Path | None
    sources: Sequence[Source]


class Crossing(NamedTuple):
    """One value at one place in a request, where it came from, and the flow that decides on it."""

    source: Source
    path: pointer.Path | None  # in the arguments; None if the place is not known
    action: Action
    flow: int | None  # its index; None if none matches

    @property
    def rule(self) -> str:
        """What decided, as the tape names it."""
        return f"flows[{self.flow}]"

    def describe(self) -> str:
        """Return a sentence on what the value is and where it came from. It does not hold the value."""
        source = self.source
        where = f" at {pointer.join(self.path)}" if self.path else ""
        call = f", call {source.seq}" if source.seq else ""
        kind = source.kind.replace("_", " ")
        return f"The {kind}{where} came from {source.service}/{source.tool} (session {source.session}{call})."


def crossings(
    flows: Sequence[Flow], request: CallRequest, port: str | None, path: pointer.Path | None, sources: Sequence[Source]
) -> list[Crossing]:
    """Judge a value at one place in a request, once for each other service's tool that it came from.

    `port` is that of the request's service, as `Source` has it.
    """
    return [_judge(flows, request, path, source) for source in origins(sources, request.service, port)]


def stopped_values(
    flows: Sequence[Flow], request: CallRequest, port: str | None, traced: Iterable[Traced]
) -> list[Crossing]:
    """Return the `strictest` of the crossings of all the values in a request."""
    return strictest(
        crossing for path, sources in traced for crossing in crossings(flows, request, port, path, sources)
    )


def strictest(judged: Iterable[Crossing]) -> list[Crossing]:
    """Return the crossings that are denied; if there are none, those that need approval; and else nothing."""
    judged = list(judged)
    action = max((crossing.action for crossing in judged), key=_STRICTNESS.index, default="allow")
    return [] if action == "allow" else [crossing for crossing in judged if crossing.action == action]


def is_permitted(judged: Sequence[Crossing]) -> bool:
    """Return whether an entry, and not just the lack of one, lets a value go. It may still need approval."""
    is_denied = any(crossing.action == "deny" for crossing in judged)
    return not is_denied and any(crossing.flow is not None for crossing in judged)


def explain(flows: Sequence[Flow], stopped: Sequence[Crossing]) -> str:
    """Return where these values came from, and the reasons that their flows give."""
    sentences = list(dict.fromkeys(crossing.describe() for crossing in stopped))
    if len(sentences) > _MAX_NAMED:
        sentences[_MAX_NAMED:] = [f"There are {len(sentences) - _MAX_NAMED} more such values."]
    reasons = [flows[crossing.flow].reason for crossing in stopped if crossing.flow is not None]
    return " ".join([*sentences, *dict.fromkeys(filter(None, reasons))])


def named(stopped: Sequence[Crossing]) -> list[dict[str, Any]]:
    """Return, as data for an approver, the values that `explain` has a sentence for."""
    distinct = {crossing.describe(): crossing for crossing in stopped}
    return [
        {
            **{name: getattr(crossing.source, name) for name in ("kind", "service", "tool", "session", "seq")},
            "path": pointer.join(crossing.path) if crossing.path else None,
            "rule": crossing.rule,
            "detail": detail,
        }
        for detail, crossing in list(distinct.items())[:_MAX_NAMED]
    ]


def refusal(name: str, explanation: str) -> Refusal:
    """Return what the agent is told of a request that a flow denies."""
    return Refusal(
        f"This {name} request was not sent, because it holds data from another service that may not go there. "
        f"{explanation} Leave that out, or tell the user."
    )


def unknown_services(flows: Sequence[Flow], services: Collection[str]) -> Iterator[tuple[int, str]]:
    """Yield the index of each flow that names a service other than these, with that name."""
    for index, flow in enumerate(flows):
        for pattern in (*flow.sources, *flow.to):
            if not any(_may_name([pattern], service) for service in services):
                yield index, pattern.partition("/")[0]


def restricts_source(flows: Sequence[Flow], service: str) -> bool:
    """Return whether any flow could stop a value that this service shows."""
    return any(flow.action != "allow" and _may_name(flow.sources, service) for flow in flows)


def restricts_destination(flows: Sequence[Flow], service: str) -> bool:
    """Return whether any flow could stop a value on its way to this service."""
    return any(flow.action != "allow" and _may_name(flow.to, service) for flow in flows)


def releases(flows: Sequence[Flow], service: str, kind: str) -> bool:
    """Return whether any flow could let a value of this kind go from this service to another."""
    return any(
        flow.action != "deny" and _may_name(flow.sources, service) and (not flow.kinds or kind in flow.kinds)
        for flow in flows
    )


def restorable(config: Config, request: CallRequest) -> list[tuple[str, str]]:
    """Return each hidden kind whose placeholder a flow may let this tool take, with a pointer to where."""
    return [
        (kind, place)
        for flow in config.flows
        if flow.action != "deny" and _names(flow.to, request)
        for kind in config.redact.hide_from_agent
        if not flow.kinds or kind in flow.kinds
        for place in flow.at or [""]
    ]


def _judge(flows: Sequence[Flow], request: CallRequest, path: pointer.Path | None, source: Source) -> Crossing:
    shown_by = matching.request_from_name(source.service, source.tool)
    tentative = None  # from a flow that only may match, so that a later one can still deny
    for index, flow in enumerate(flows):
        if flow.kinds and source.kind not in flow.kinds:
            continue
        verdict = all_of([_names(flow.sources, shown_by), _names(flow.to, request), _is_at(flow.at, path)])
        if verdict is False or (verdict is None and flow.action == "allow"):
            continue
        crossing = Crossing(source, path, flow.action, index)
        if flow.action == "deny":
            return crossing
        if verdict:
            return tentative or crossing
        tentative = tentative or crossing
    return tentative or Crossing(source, path, "allow", None)


def _names(patterns: Sequence[str], request: CallRequest) -> Verdict:
    """In a flow, a name without a `/` is a service's. No pattern at all stands for every service."""
    if not patterns:
        return True
    return any_of(
        matching.match(request, pattern) if "/" in pattern else covers_service(pattern, request.service)
        for pattern in patterns
    )


def _may_name(patterns: Sequence[str], service: str) -> bool:
    owners = [tool_patterns.parse(pattern).service if "/" in pattern else pattern for pattern in patterns]
    return not patterns or any(owner is None or covers_service(owner, service) is not False for owner in owners)


def _is_at(places: Sequence[str], path: pointer.Path | None) -> Verdict:
    """Return None where a service might read the value as being at one of the places, and might not."""
    if not places or "" in places:
        return True
    if path is None:
        return None
    if any(pointer.covers(place, path) for place in places):
        return True
    # A service may ignore the case of a key, take one item for a list of one, or read JSON that is held in a string.
    keys = [str(step).casefold().removeprefix("?") for step in path if not isinstance(step, int)]
    for place in places:
        steps = [step.casefold() for step in pointer.split(place) if step != pointer.WILDCARD and not step.isdecimal()]
        if keys and keys[: len(steps)] == steps[: len(keys)]:
            return None
    return False
