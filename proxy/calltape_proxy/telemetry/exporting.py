"""Sends spans and metrics to a collector from a thread, so that neither traffic nor shutdown depends on it."""

import asyncio
import importlib.util
import threading
import time
from collections import deque
from typing import TYPE_CHECKING

from calltape_proxy.config.schema import Telemetry
from calltape_proxy.model.errors import missing_extra
from calltape_proxy.runtime import log
from calltape_proxy.telemetry.metrics import Metrics
from calltape_proxy.telemetry.operations import Operation, OperationReader

if TYPE_CHECKING:
    from calltape_proxy.tape.writer import Batch
    from calltape_proxy.telemetry.otlp import Collector

SPAN_INTERVAL = 1.0
METRIC_INTERVAL = 15.0
MAX_QUEUED_SPANS = 10_000
PATIENCE = 0.5  # seconds; at shutdown, a request that has had no answer for this long is given up
_SPANS_PER_REQUEST = 512
CLOSE_TIMEOUT = 1.0
LOAD_TIMEOUT = 5.0
_POLL_INTERVAL = 0.005


class Exporter:
    """Exports the batches that it is given, until it is closed. Raises SetupError without the `otel` extra."""

    def __init__(self, settings: Telemetry) -> None:
        require_extra()
        self._settings = settings
        self._reader = OperationReader(finds_callers=True)
        self._metrics = Metrics()
        self._spans: deque[Operation] = deque()
        self._dropped = 0
        self._collector: Collector | None = None
        self._reported: set[str] = set()  # the failures that the user has been told of
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="calltape-telemetry", daemon=True)
        self._thread.start()

    def observe(self, batch: "Batch") -> None:
        """Count and queue what ended in a batch."""
        for operation in self._reader.read(batch):
            self._metrics.add(operation)
            if operation.caller and not operation.caller.is_sampled:
                continue
            if len(self._spans) < MAX_QUEUED_SPANS:
                self._spans.append(operation)
            else:
                self._dropped += 1

    async def close(self) -> None:
        """Send what is left, unless the collector is failing or slow."""
        self._closing.set()
        deadline = time.monotonic() + LOAD_TIMEOUT
        while self._collector is None and self._thread.is_alive() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_INTERVAL)
        collector = self._collector
        if collector is None:
            return
        deadline = time.monotonic() + CLOSE_TIMEOUT
        while self._thread.is_alive() and not collector.failure:
            if collector.waited() > PATIENCE or time.monotonic() > deadline:
                self._report("it is slow to answer")
                break
            await asyncio.sleep(_POLL_INTERVAL)
        self._report(collector.failure)
        collector.close()
        if self._dropped:
            log.say(f"{self._dropped} spans were dropped, because the collector did not take them fast enough.")

    def _run(self) -> None:
        try:
            from calltape_proxy.telemetry.otlp import Collector

            self._collector = Collector(self._settings)
            self._export_until_closed(self._collector)
        except Exception as error:  # its text could quote a header
            log.say(f"Telemetry has stopped ({type(error).__name__}). Check the OTEL_ variables and the 'otel' extra.")

    def _export_until_closed(self, collector: "Collector") -> None:
        if not self._closing.is_set():
            collector.send_spans([])  # opens the connection, and finds out early if the collector is down
        metrics_due = time.monotonic() + METRIC_INTERVAL
        while True:
            self._report(collector.failure)
            is_last = self._closing.wait(SPAN_INTERVAL)
            for _ in range(0, len(self._spans), _SPANS_PER_REQUEST):
                count = min(len(self._spans), _SPANS_PER_REQUEST)
                collector.send_spans([self._spans.popleft() for _ in range(count)])
            if is_last or time.monotonic() > metrics_due:
                metrics_due = time.monotonic() + METRIC_INTERVAL
                collector.send_metrics(self._metrics)
            if is_last:
                return

    def _report(self, failure: str | None) -> None:
        if failure and failure not in self._reported:
            self._reported.add(failure)
            log.say(f"Telemetry is not reaching telemetry.otlp: {failure}. Calls are relayed and recorded as usual.")


def require_extra() -> None:
    """Raise SetupError if the `otel` extra is missing. It is not imported, which is slow and is left to the thread."""
    try:
        is_installed = importlib.util.find_spec("opentelemetry.exporter.otlp.proto.http") is not None
    except ModuleNotFoundError:
        is_installed = False
    if not is_installed:
        raise missing_extra("telemetry.otlp", "otel")
