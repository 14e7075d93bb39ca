"""Writes metrics in Prometheus's text format, under the names that an OpenTelemetry collector would give them."""

from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from calltape_proxy.telemetry.conventions import Instrument
from calltape_proxy.telemetry.metrics import Point

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass
class _Families(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def render(points: dict[Instrument, list[Point]], *, is_writable: bool, holds: int) -> bytes:
    """Return the body of a scrape."""
    families: list[Metric] = [
        GaugeMetricFamily("calltape_tape_writable", "Whether the tape is being written.", int(is_writable)),
        GaugeMetricFamily("calltape_open_holds", "Calls that wait for an approver.", holds),
    ]
    for instrument, series in points.items():
        family = _histogram if instrument.bounds else _counter
        families.append(family(instrument, series))
    return generate_latest(_Families(families))


def _counter(instrument: Instrument, series: list[Point]) -> Metric:
    family = Metric(instrument.name.replace(".", "_"), instrument.description, "counter")
    for point in series:
        family.add_sample(f"{family.name}_total", _labels(point), point.value)
    return family


def _histogram(instrument: Instrument, series: list[Point]) -> Metric:
    family = Metric(instrument.name.replace(".", "_") + "_seconds", instrument.description, "histogram")
    bounds = [*(str(float(bound)) for bound in instrument.bounds), "+Inf"]
    for point in series:
        labels = _labels(point)
        for bound, count in zip(bounds, accumulate(point.buckets), strict=True):
            family.add_sample(f"{family.name}_bucket", labels | {"le": bound}, count)
        family.add_sample(f"{family.name}_count", labels, sum(point.buckets))
        family.add_sample(f"{family.name}_sum", labels, point.value)
    return family


def _labels(point: Point) -> dict[str, str]:
    return {name.replace(".", "_"): str(value) for name, value in point.attributes.items()}
