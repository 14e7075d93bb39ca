"""Speaks OTLP over HTTP through OpenTelemetry's exporters. This is the only module that needs the `otel` extra."""

import hashlib
import logging
import secrets
import time
import uuid
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import requests
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from calltape_proxy.config.network import upstream_proxy
from calltape_proxy.config.schema import ServiceConfig, Telemetry
from calltape_proxy.telemetry import conventions
from calltape_proxy.telemetry.conventions import Instrument
from calltape_proxy.telemetry.metrics import Metrics, Point
from calltape_proxy.telemetry.operations import Operation

_SCOPE = InstrumentationScope("calltape")
_CUMULATIVE = export.AggregationTemporality.CUMULATIVE

# With no handler, the library would print each retry, and a header that it cannot parse, on stderr.
logging.getLogger("opentelemetry").addHandler(logging.NullHandler())


class _WatchedSession(requests.Session):
    """Notes how each request fares, which an exporter tells only after all of its retries."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.failure: str | None = None
        self.waiting_since: float | None = None
        self._not_found: set[str | None] = set()
        # Under `record` the environment names the agent's forward proxy, which would record each export as a call.
        self.trust_env = False
        if proxy := upstream_proxy(url, ServiceConfig()):
            self.proxies = {"all": proxy}

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        self.waiting_since = time.monotonic()
        try:
            response = super().send(request, **options)
        except OSError as error:  # its text would quote the URL
            self.failure = f"the connection failed ({type(error).__name__})"
            raise
        finally:
            self.waiting_since = None
        if response.status_code == 404:
            self._not_found.add(request.url)
        # Some receivers take only spans, and some only metrics.
        is_served = response.status_code < 300 or (response.status_code == 404 and len(self._not_found) == 1)
        self.failure = None if is_served else f"it answered with status {response.status_code}"
        return response


class Collector:
    """The receiver at `telemetry.otlp`. Sending blocks, and what cannot be delivered after some retries is dropped."""

    def __init__(self, settings: Telemetry) -> None:
        url = settings.otlp or ""
        self._session = _WatchedSession(url)
        self._spans = OTLPSpanExporter(_endpoint(url, "traces"), headers=settings.headers, session=self._session)
        self._metrics = OTLPMetricExporter(_endpoint(url, "metrics"), headers=settings.headers, session=self._session)
        own = Resource({"service.name": "calltape", "service.instance.id": str(uuid.uuid4())})
        self._resource = OTELResourceDetector().detect().merge(own)

    @property
    def failure(self) -> str | None:
        """Why the last request failed, or None."""
        return self._session.failure

    def waited(self) -> float:
        """Return for how many seconds the request under way, if any, has had no answer."""
        since = self._session.waiting_since
        return time.monotonic() - since if since else 0

    def send_spans(self, operations: Sequence[Operation]) -> None:
        """Send a span for each operation."""
        self._spans.export([_span(operation, self._resource) for operation in operations])

    def send_metrics(self, metrics: Metrics) -> None:
        """Send the totals so far."""
        times = _nanoseconds(metrics.started), time.time_ns()
        converted = [_metric(instrument, points, *times) for instrument, points in metrics.collect().items()]
        scopes = [export.ScopeMetrics(_SCOPE, converted, "")]
        self._metrics.export(export.MetricsData([export.ResourceMetrics(self._resource, scopes, "")]))

    def close(self) -> None:
        """Stop retrying. Another thread may call this."""
        self._spans.shutdown()  # type: ignore[no-untyped-call]
        self._metrics.shutdown()


def _endpoint(url: str, signal: str) -> str:
    """People also give the URL of one signal, as the SDKs' own options take it."""
    parts = urlsplit(url)
    base = parts.path.rstrip("/").removesuffix("/v1/traces").removesuffix("/v1/metrics")
    return parts._replace(path=f"{base}/v1/{signal}").geturl()


def _span(operation: Operation, resource: Resource) -> ReadableSpan:
    """A span is in its caller's trace, with a link to its task, and without a caller in the task's own trace."""
    labels, task = operation.labels, _task_context(operation.task)
    parent, links = None, []
    if operation.caller:
        parent = _context(operation.caller.trace_id, operation.caller.span_id, is_remote=True)
        if operation.has_task_span:
            links = [Link(task)]
    elif operation.has_task_span and labels.category != "task":
        parent = task
    context = task if labels.category == "task" else _context((parent or task).trace_id, secrets.randbits(64) or 1)
    status = Status(StatusCode.ERROR, operation.error_text) if labels.error_type else Status()
    return ReadableSpan(
        conventions.span_name(labels),
        context,
        parent,
        resource,
        conventions.span_attributes(operation),
        links=links,
        kind=SpanKind.INTERNAL if labels.category in ("builtin", "task") else SpanKind.CLIENT,
        status=status,
        start_time=_nanoseconds(operation.started),
        end_time=_nanoseconds(operation.started + operation.seconds),
        instrumentation_scope=_SCOPE,
    )


def _task_context(task: str) -> SpanContext:
    """Every process derives the same ids from the task's, so none has to tell another."""
    digest = hashlib.sha256(task.encode()).digest()
    return _context(int.from_bytes(digest[:16]), int.from_bytes(digest[16:24]))


def _context(trace_id: int, span_id: int, *, is_remote: bool = False) -> SpanContext:
    return SpanContext(trace_id, span_id, is_remote, TraceFlags(TraceFlags.SAMPLED))


def _metric(instrument: Instrument, points: list[Point], started: int, now: int) -> export.Metric:
    data: export.Histogram | export.Sum
    if instrument.bounds:
        histograms = [
            export.HistogramDataPoint(
                point.attributes,
                started,
                now,
                count=sum(point.buckets),
                sum=point.value,
                bucket_counts=point.buckets,
                explicit_bounds=instrument.bounds,
                min=None,
                max=None,
            )
            for point in points
        ]
        data = export.Histogram(histograms, _CUMULATIVE)
    else:
        counts = [export.NumberDataPoint(point.attributes, started, now, point.value) for point in points]
        data = export.Sum(counts, _CUMULATIVE, is_monotonic=True)
    return export.Metric(instrument.name, instrument.description, instrument.unit, data)


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
