"""An OTLP receiver on the protocol's own protobuf classes."""

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.web import Web

PROTOBUF = {"content-type": "application/x-protobuf"}


def attributes(item):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes}


class Receiver(Web):
    """Takes the signals at `paths`, and answers 404 to the others."""

    def __init__(self, paths=("/v1/traces", "/v1/metrics")):
        super().__init__(lambda request: request.answer(b"", 200 if request.path in paths else 404, PROTOBUF))

    @property
    def received(self):
        return b"".join(body for _, _, _, body in self.seen)

    def spans(self):
        """Every span, by name."""
        requests = [ExportTraceServiceRequest.FromString(body) for body in self._bodies("/v1/traces")]
        scopes = [scope for request in requests for source in request.resource_spans for scope in source.scope_spans]
        spans = [span for scope in scopes for span in scope.spans]
        by_name = {span.name: span for span in spans}
        assert len(by_name) == len(spans), [span.name for span in spans]
        return by_name

    def points(self, name):
        """The newest points of a metric from each process."""
        newest = {}
        for body in self._bodies("/v1/metrics"):
            for source in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                newest[attributes(source.resource)["service.instance.id"]] = source.scope_metrics[0].metrics
        found = [metric for metrics in newest.values() for metric in metrics if metric.name == name]
        return [point for metric in found for point in getattr(metric, metric.WhichOneof("data")).data_points]

    def _bodies(self, wanted):
        return [body for _, path, _, body in self.seen if path == wanted]
