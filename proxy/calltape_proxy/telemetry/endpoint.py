"""A listener's `GET /.calltape/metrics`."""

import asyncio
from typing import TYPE_CHECKING

from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.protocols import api
from calltape_proxy.protocols.message import UNREADABLE, Head, Message
from calltape_proxy.telemetry.metrics import Metrics
from calltape_proxy.telemetry.operations import OperationReader

if TYPE_CHECKING:
    from calltape_proxy.tape.writer import Batch

METRICS = "/.calltape/metrics"


def asks_for_metrics(head: Head) -> bool:
    """Return whether a request is for the endpoint. A scraper may add a query."""
    return head.target.startswith(METRICS) and head.target.partition("?")[0] == METRICS


class MetricsEndpoint:
    """Counts what the proxy's recorder writes from now until `close`."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._reader = OperationReader(finds_callers=False)
        self._metrics = Metrics()
        proxy.recorder.observers.append(self._observe)

    async def answer(self, head: Head) -> Message:
        """Return the response to a request that the listener has let in."""
        if head.method not in ("GET", "HEAD"):
            return api.problem("Metrics are read with GET.", "denied", 405, {"allow": "GET, HEAD"})
        # This writes what is queued, so every call that has been answered is counted.
        is_writable = await self._proxy.recorder.is_writable()
        return await asyncio.to_thread(self._response, is_writable, len(self._proxy.approvals))

    def close(self) -> None:
        """Stop counting. The recorder may go on for other proxies."""
        self._proxy.recorder.observers.remove(self._observe)

    def _observe(self, batch: "Batch") -> None:
        for operation in self._reader.read(batch):
            self._metrics.add(operation)

    def _response(self, is_writable: bool, holds: int) -> Message:
        from calltape_proxy.telemetry import prometheus

        text = prometheus.render(self._metrics.collect(), is_writable=is_writable, holds=holds)
        return Message(text, UNREADABLE, Head([("content-type", prometheus.CONTENT_TYPE)], status=200))
