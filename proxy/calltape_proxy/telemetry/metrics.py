"""Adds operations up into a bounded number of series."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from calltape_proxy.telemetry import conventions
from calltape_proxy.telemetry.conventions import Attributes, Instrument
from calltape_proxy.telemetry.operations import Labels, Operation, Peer

OTHER = "_OTHER"
MAX_SERIES = 1000
MAX_SERIES_PER_SERVICE = 200
_MAX_NAME_LENGTH = 200


class Point(NamedTuple):
    """One series. A histogram's `value` is its sum, and `buckets` has one count more than there are bounds."""

    attributes: Attributes
    value: float
    buckets: tuple[int, ...] = ()


@dataclass(slots=True)
class _Totals:
    buckets: list[int]
    count: int = 0
    seconds: float = 0
    tokens_in: int = 0
    tokens_out: int = 0


class Metrics:
    """Totals since it was made. One thread may add while another collects.

    Agents choose the names of tools, paths and hosts. Past the limits, new ones are counted together as OTHER.
    """

    def __init__(self) -> None:
        self.started = time.time()
        self._totals: dict[Labels, _Totals] = {}
        self._series_by_peer: Counter[Peer] = Counter()

    def add(self, operation: Operation) -> None:
        """Count an operation."""
        totals = self._totals.get(operation.labels) or self._totals_for_new(operation.labels)
        totals.count += 1
        if operation.seconds:  # it is 0 for a call that was seen only after it had run
            totals.seconds += operation.seconds
            bounds = conventions.DURATIONS[operation.labels.category].bounds
            totals.buckets[bisect_left(bounds, operation.seconds)] += 1
        totals.tokens_in += max(operation.tokens_in or 0, 0)
        totals.tokens_out += max(operation.tokens_out or 0, 0)

    def collect(self) -> dict[Instrument, list[Point]]:
        """Return the series of each metric that has any."""
        points: dict[Instrument, dict[frozenset[object], Point]] = defaultdict(dict)

        def add(instrument: Instrument, attributes: Attributes, value: float, buckets: tuple[int, ...] = ()) -> None:
            key = frozenset(attributes.items())
            if earlier := points[instrument].get(key):
                value += earlier.value
                buckets = tuple(map(sum, zip(buckets, earlier.buckets, strict=True)))
            points[instrument][key] = Point(attributes, value, buckets)

        for labels, totals in self._totals.copy().items():
            if any(totals.buckets):
                attributes = conventions.duration_attributes(labels)
                add(conventions.DURATIONS[labels.category], attributes, totals.seconds, tuple(totals.buckets))
            if attributes := conventions.call_attributes(labels):
                add(conventions.CALLS, attributes, totals.count)
            if totals.tokens_in:
                add(conventions.INPUT_TOKENS, conventions.token_attributes(labels), totals.tokens_in)
            if totals.tokens_out:
                add(conventions.OUTPUT_TOKENS, conventions.token_attributes(labels), totals.tokens_out)
        return {instrument: list(series.values()) for instrument, series in points.items()}

    def _totals_for_new(self, labels: Labels) -> _Totals:
        is_full = len(self._totals) >= MAX_SERIES
        is_long = len(labels.name or "") > _MAX_NAME_LENGTH
        if is_full or is_long or self._series_by_peer[labels.peer] >= MAX_SERIES_PER_SERVICE:
            labels = Labels(labels.category, labels.peer, OTHER, labels.outcome, labels.tool_class)
            labels = labels._replace(error_type=None if labels.outcome == "ok" else OTHER)
            if labels.category == "http":
                labels = labels._replace(http_method=OTHER)
            if is_full and labels not in self._totals:
                labels = labels._replace(peer=Peer(OTHER))
        if labels not in self._totals:
            self._series_by_peer[labels.peer] += 1
            self._totals[labels] = _Totals([0] * (len(conventions.DURATIONS[labels.category].bounds) + 1))
        return self._totals[labels]
