"""Reads what an OTLP exporter sent to a scripted provider."""

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.provider import Provider
from tests.support.replies import Reply


class Collector(Provider):
    def reset(self):
        super().reset()
        self.script = Reply(b"", headers={"Content-Type": "application/x-protobuf"})

    @property
    def env(self):
        delays = dict.fromkeys(
            ("OTEL_BSP_SCHEDULE_DELAY", "OTEL_BLRP_SCHEDULE_DELAY", "OTEL_METRIC_EXPORT_INTERVAL"), "100"
        )
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.origin} | delays

    def spans(self):
        batches = self._batches("traces", ExportTraceServiceRequest)
        return [span for b in batches for r in b.resource_spans for s in r.scope_spans for span in s.spans]

    def events(self):
        batches = self._batches("logs", ExportLogsServiceRequest)
        return [record for b in batches for r in b.resource_logs for s in r.scope_logs for record in s.log_records]

    def metrics(self):
        batches = self._batches("metrics", ExportMetricsServiceRequest)[-1:]
        return {m.name: m for b in batches for r in b.resource_metrics for s in r.scope_metrics for m in s.metrics}

    def _batches(self, signal, kind):
        return [kind.FromString(seen.body) for seen in list(self.requests) if seen.path == f"/v1/{signal}"]


def attributes(item):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes}
