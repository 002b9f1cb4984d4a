"""Our metrics in Prometheus's text format, under the names that OpenTelemetry's own exporter would give them."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import Metric as Family
from prometheus_client import generate_latest
from prometheus_client.utils import floatToGoString

from tallygate.proxy.telemetry.metrics import Metric, merged

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Snapshot:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = merged(metrics)

    def collect(self) -> Iterator[Family]:
        return map(_family, self._metrics)


def exposition(metrics: list[Metric]) -> bytes:
    return generate_latest(_Snapshot(metrics))


def _family(metric: Metric) -> Family:
    name = metric.name.replace(".", "_") + ("_seconds" if metric.unit == "s" else "")
    family = Family(name, metric.description, metric.kind)
    for point in metric.points:
        labels = {key.replace(".", "_"): str(value) for key, value in point.attributes.items()}
        if metric.kind != "histogram":
            family.add_sample(name + ("_total" if metric.kind == "counter" else ""), labels, point.value)
            continue
        for bound, count in zip((*metric.bounds, float("inf")), accumulate(point.buckets), strict=True):
            family.add_sample(f"{name}_bucket", labels | {"le": floatToGoString(bound)}, count)  # type: ignore[no-untyped-call]
        family.add_sample(f"{name}_count", labels, sum(point.buckets))
        family.add_sample(f"{name}_sum", labels, point.value)
    return family
