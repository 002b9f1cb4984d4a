"""The OpenTelemetry SDK's providers, with a span queue that counts what it drops and a bridge for our metrics."""

import logging
import os
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from opentelemetry import logs
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor, LogRecordExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from tallygate.proxy.telemetry.metrics import Metric, merged


@cache
def resource() -> Resource:
    is_named = OTELResourceDetector().detect().attributes.get("service.name")
    # Workers count apart, so a collector must be able to tell their series apart.
    return Resource.create(
        {"service.instance.id": str(uuid.uuid4())} | ({} if is_named else {"service.name": "tallygate"})
    )


class _CountingExporter(SpanExporter):
    def __init__(self, exporter: SpanExporter) -> None:
        self.taken = self.failed = 0
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.taken += len(spans)
        result = SpanExportResult.FAILURE
        try:
            result = self._exporter.export(spans)
        finally:
            self.failed += 0 if result is SpanExportResult.SUCCESS else len(spans)
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


class CountedSpanQueue(SpanProcessor):
    """The SDK's own queue would log a line for each span that it drops, and keep no count."""

    def __init__(self, exporter: SpanExporter) -> None:
        size = os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE", "").strip()
        self._room = int(size) if size.isdigit() and int(size) else 2048
        self._exporter = _CountingExporter(exporter)
        batch = None if self._room >= 512 or "OTEL_BSP_MAX_EXPORT_BATCH_SIZE" in os.environ else self._room
        self._batches = BatchSpanProcessor(self._exporter, max_queue_size=self._room, max_export_batch_size=batch)
        self._queued = self._turned_away = 0

    @property
    def dropped(self) -> int:
        return self._turned_away + self._exporter.failed

    def on_end(self, span: ReadableSpan) -> None:
        if self._queued - self._exporter.taken >= self._room:
            self._turned_away += 1
        elif span.context and span.context.trace_flags.sampled:
            self._queued += 1
            self._batches.on_end(span)

    def shutdown(self) -> None:
        self._batches.shutdown()  # type: ignore[no-untyped-call]


class _Bridge(sdk.MetricProducer):
    def __init__(self, collect: Callable[[], list[Metric]]) -> None:
        self._collect = collect
        self._started = time.time_ns()

    def produce(self, timeout_millis: float = 10_000) -> Iterable[sdk.ScopeMetrics]:
        metrics = [
            sdk.Metric(metric.name, metric.description, metric.unit, self._data(metric, time.time_ns()))
            for metric in merged(self._collect())
            if metric.points
        ]
        return [sdk.ScopeMetrics(InstrumentationScope("tallygate"), metrics, "")]

    def _data(self, metric: Metric, now: int) -> sdk.Sum | sdk.Gauge | sdk.Histogram:
        cumulative = sdk.AggregationTemporality.CUMULATIVE
        if metric.kind == "histogram":
            histograms = [
                sdk.HistogramDataPoint(
                    p.attributes, self._started, now, sum(p.buckets), p.value, p.buckets, metric.bounds, None, None
                )
                for p in metric.points
            ]
            return sdk.Histogram(histograms, cumulative)
        numbers = [sdk.NumberDataPoint(p.attributes, self._started, now, p.value) for p in metric.points]
        return sdk.Gauge(numbers) if metric.kind == "gauge" else sdk.Sum(numbers, cumulative, is_monotonic=True)


def tracer_provider(queues: Sequence[SpanProcessor]) -> TracerProvider:
    # A limit that the user set would be logged at every attribute that it cuts, in every call.
    logging.getLogger("opentelemetry.attributes").setLevel(logging.ERROR)
    provider = TracerProvider(resource=resource(), shutdown_on_exit=False)
    for queue in queues:
        provider.add_span_processor(queue)
    return provider


def meter_provider(exporters: Sequence[sdk.MetricExporter], collect: Callable[[], list[Metric]]) -> MeterProvider:
    readers = [sdk.PeriodicExportingMetricReader(each, metric_producers=[_Bridge(collect)]) for each in exporters]
    return MeterProvider(readers, resource(), shutdown_on_exit=False)


def logger_provider(exporters: Sequence[LogRecordExporter]) -> LoggerProvider:
    provider = LoggerProvider(resource=resource(), shutdown_on_exit=False)
    for exporter in exporters:
        provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
    logs.set_logger_provider(provider)
    return provider
