"""Sets up the OpenTelemetry SDK from the standard OTEL_* variables. With none set, the SDK is not even imported."""

import importlib.metadata
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from opentelemetry import trace

from tallygate.accounting.errors import UserError
from tallygate.proxy.telemetry.metrics import Metric
from tallygate.proxy.telemetry.spans import CONTENT_AS_EVENT, CONTENT_ON_SPAN, GeneralSpans, Spans

_FLUSH_SECONDS = 3


class Telemetry:
    def __init__(self, collect_metrics: Callable[[], list[Metric]]) -> None:
        self._tracer: trace.Tracer | None = None
        self._quick_spans: Spans | None = None
        self.content_mode = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").strip().upper()
        self._providers: list[Any] = []
        self._span_queues: list[Any] = []
        try:
            self._start(collect_metrics)
        except ValueError as error:
            raise UserError(f"an OTEL_* variable is wrong: {error}") from error

    def _start(self, collect_metrics: Callable[[], list[Metric]]) -> None:
        exporters = {signal: _exporters(signal) for signal in ("traces", "metrics", "logs")}
        if not any(exporters.values()):
            return
        from tallygate.proxy.telemetry import otel_sdk

        if exporters["traces"]:
            self._start_tracing(exporters["traces"])
        if exporters["metrics"]:
            self._providers.append(otel_sdk.meter_provider(exporters["metrics"], collect_metrics))
        if exporters["logs"]:
            self._providers.append(otel_sdk.logger_provider(exporters["logs"]))

    def _start_tracing(self, exporters: list[Any]) -> None:
        from tallygate.proxy.telemetry import otel_sdk, quick_spans

        is_quick = len(exporters) == 1 and not self.shows_content and quick_spans.covers(exporters[0])
        if is_quick:
            exporters = [quick_spans.RecordExporter(exporters[0], otel_sdk.resource())]
        self._span_queues = [otel_sdk.CountedSpanQueue(exporter) for exporter in exporters]
        provider = otel_sdk.tracer_provider(self._span_queues)
        self._providers.append(provider)
        if is_quick:
            self._quick_spans = quick_spans.QuickSpans(provider, self._span_queues[0])
        else:
            self._tracer = provider.get_tracer("tallygate")

    def spans(self, redact: Callable[[Any], Any]) -> Spans:
        return self._quick_spans or GeneralSpans(self._tracer, self.content_mode, redact)

    @property
    def shows_content(self) -> bool:
        return self.content_mode in CONTENT_ON_SPAN | CONTENT_AS_EVENT

    @property
    def dropped_spans(self) -> int:
        return sum(queue.dropped for queue in self._span_queues)

    def shutdown(self) -> None:
        """Flushes what is queued, without letting a dead collector hold up the exit."""
        threads = [threading.Thread(target=provider.shutdown, daemon=True) for provider in self._providers]
        deadline = time.monotonic() + _FLUSH_SECONDS
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _setting(signal: str, name: str) -> str:
    variables = (f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(filter(None, (os.environ.get(variable, "").strip() for variable in variables)), "")


def _exporters(signal: str) -> list[Any]:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    # The standard's default is OTLP to localhost. Here nothing is sent anywhere until a variable asks for it.
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    chosen = os.environ.get(variable, "").strip().lower() or ("otlp" if _setting(signal, "ENDPOINT") else "none")
    exporters = []
    for name in {name.strip() for name in chosen.split(",")} - {"none", "prometheus"}:
        if name == "otlp":
            name = "otlp_proto_grpc" if _setting(signal, "PROTOCOL") == "grpc" else "otlp_proto_http"
        installed = importlib.metadata.entry_points(group=f"opentelemetry_{signal}_exporter", name=name)
        if not installed:
            package = "opentelemetry-exporter-" + name.replace("_", "-")
            raise UserError(f"there is no OpenTelemetry exporter {name} for {signal}; install {package}, or unset it")
        exporters.append(installed[name].load()())
    return exporters
