"""An audit's findings as a picture and as routes: where values came from, their kind, and whom they went to."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from calltape_proxy.model.jsontext import Json

MAX_FLOWS = 24
WIDTH = 960
# The columns, numbered as the first three fields of a Flow.
_SOURCE, _KIND, _TARGET = _COLUMNS = range(3)
_COLUMN_LEFT = (0, 400, 720)
_COLUMN_WIDTH = (240, 160, 240)
_NODE_GAP = 12
_NODE_PADDING = 7
_MIN_NODE_HEIGHT = 34
_BAND_GAP = 2
_WORST_FIRST = ("exposed", "blocked", "masked", "sent", "echoed")


class Flow(NamedTuple):
    """Values of one kind that went from a source to a target, with one outcome."""

    source: str
    kind: str
    target: str
    outcome: str


@dataclass
class Node:
    """A box in one of the three columns."""

    name: str
    column: int
    x: float
    width: float
    y: float = 0
    height: float = 0


class Band(NamedTuple):
    """A flow as it is drawn. `path` is SVG path data."""

    flow: Flow
    thickness: float
    path: str
    finding: int  # the index of its first finding


class Picture(NamedTuple):
    """The whole diagram. `left_out` counts the flows beyond MAX_FLOWS."""

    width: float
    height: float
    nodes: list[Node]
    bands: list[Band]
    left_out: int


@dataclass
class Route:
    """The findings about values that one tool showed, and that the agent passed on to one place."""

    source: str
    target: str
    findings: list[Mapping[str, Json]] = field(default_factory=list)
    origins: list[Mapping[str, Json]] = field(default_factory=list)  # the places in the source that showed them

    @property
    def outcome(self) -> str:
        """The worst outcome among the findings."""
        return min((str(finding["outcome"]) for finding in self.findings), key=_rank)


def routes(findings: Sequence[Mapping[str, Json]]) -> list[Route]:
    """Return the routes of the values that travelled, the worst first, and among equals those to a service."""
    found: dict[tuple[str, str], Route] = {}
    for finding in sorted(findings, key=lambda finding: finding["direction"] != "to-service"):
        for origin in finding.get("sources") or []:
            ends = _tool_name(origin), _target(finding)
            route = found.setdefault(ends, Route(*ends))
            if not route.findings or route.findings[-1] is not finding:
                route.findings.append(finding)
            if all(known["path"] != origin["path"] for known in route.origins):
                route.origins.append(origin)
    return sorted(found.values(), key=lambda route: _rank(route.outcome))


def picture(findings: Sequence[Mapping[str, Json]]) -> Picture:
    """Lay out the worst and most frequent flows among an audit's findings, as its JSON gives them."""
    counts: Counter[Flow] = Counter()
    first_finding: dict[Flow, int] = {}
    for index, finding in enumerate(findings):
        for flow in _flows(finding):
            counts[flow] += finding.get("count") or 1
            first_finding.setdefault(flow, index)
    flows = sorted(counts, key=lambda flow: (_rank(flow.outcome), -counts[flow], flow))[:MAX_FLOWS]
    # On a logarithmic scale, so that one value that got out is not lost beside a thousand that were masked.
    thickness = {flow: round(min(4 + 2.5 * math.log2(counts[flow]), 18), 1) for flow in flows}

    columns = [_stack_nodes(column, thickness) for column in _COLUMNS]
    height = max(_bottom(nodes) for nodes in columns)
    for nodes in columns:
        margin = (height - _bottom(nodes)) / 2
        for node in nodes.values():
            node.y += margin

    ports = [_ports(column, columns, thickness) for column in _COLUMNS]
    bands = [
        Band(flow, thickness[flow], _svg_path([heights[flow] for heights in ports]), first_finding[flow])
        for flow in reversed(flows)  # the worst is drawn last, on top
    ]
    all_nodes = [node for nodes in columns for node in nodes.values()]
    return Picture(WIDTH, height, all_nodes, bands, left_out=len(counts) - len(flows))


def _flows(finding: Mapping[str, Json]) -> list[Flow]:
    """A value that travelled is drawn from each tool that it was learned from."""
    direction = finding.get("direction")
    if direction == "to-agent":
        sources = [_tool_name(finding)]
        target = "the agent"
    else:
        sources = list(dict.fromkeys(map(_tool_name, finding.get("sources") or []))) or ["the agent"]
        target = _target(finding)
    return [Flow(source, str(finding.get("kind")), target, str(finding.get("outcome"))) for source in sources]


def _target(finding: Mapping[str, Json]) -> str:
    parties = {"in-answer": "the final answer", "to-model": "the model"}
    return parties.get(str(finding.get("direction")), _tool_name(finding))


def _tool_name(place: Mapping[str, Json]) -> str:
    return "/".join(str(place[key]) for key in ("service", "tool") if place.get(key))


def _rank(outcome: str) -> int:
    return _WORST_FIRST.index(outcome) if outcome in _WORST_FIRST else len(_WORST_FIRST)


def _bottom(nodes: dict[str, Node]) -> float:
    return max((node.y + node.height for node in nodes.values()), default=0)


def _stack_nodes(column: int, thickness: dict[Flow, float]) -> dict[str, Node]:
    """Return a column's nodes from the top down, each tall enough for the bands that meet it."""
    nodes = {}
    top = 0.0
    for name in dict.fromkeys(flow[column] for flow in thickness):
        bands = sum(thickness[flow] + _BAND_GAP for flow in thickness if flow[column] == name)
        height = max(bands + 2 * _NODE_PADDING, _MIN_NODE_HEIGHT)
        nodes[name] = Node(name, column, _COLUMN_LEFT[column], _COLUMN_WIDTH[column], top, height)
        top += height + _NODE_GAP
    return nodes


def _ports(column: int, columns: list[dict[str, Node]], thickness: dict[Flow, float]) -> dict[Flow, float]:
    """Return the height at which each flow meets its node. They follow their other ends, so that few of them cross."""

    def node_heights(flow: Flow) -> list[float]:
        return [columns[other][flow[other]].y for other in (_KIND, _SOURCE, _TARGET)]

    ports = {}
    for node in columns[column].values():
        flows = sorted((flow for flow in thickness if flow[column] == node.name), key=node_heights)
        top = node.y + (node.height - sum(thickness[flow] + _BAND_GAP for flow in flows)) / 2
        for flow in flows:
            ports[flow] = round(top + _BAND_GAP / 2 + thickness[flow] / 2, 1)
            top += thickness[flow] + _BAND_GAP
    return ports


def _svg_path(heights: list[float]) -> str:
    curves = []
    for left, right in pairwise(_COLUMNS):
        x0, y0 = _COLUMN_LEFT[left] + _COLUMN_WIDTH[left], heights[left]
        x1, y1 = _COLUMN_LEFT[right], heights[right]
        middle = (x0 + x1) / 2
        curves.append(f"M{x0} {y0}C{middle} {y0} {middle} {y1} {x1} {y1}")
    return "".join(curves)
