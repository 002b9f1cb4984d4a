"""Sums of finished calls, kept as plain numbers: the SDK's instruments would add a third to a call's CPU."""

from bisect import bisect_left
from typing import Literal

from msgspec import Struct

from tallygate.accounting.call import Call
from tallygate.proxy.telemetry import conventions
from tallygate.proxy.upstream.attempt import Finished

Attributes = dict[str, str | int]
_TOKEN_BOUNDS = tuple(4**power for power in range(14))
_SECOND_BOUNDS = tuple(round(0.01 * 2**power, 2) for power in range(14))
# Model names come from callers, so the number of series must be bounded.
_MOST_SERIES = 500


class Point(Struct):
    attributes: Attributes
    value: float
    """The sum, for a histogram."""
    buckets: list[int] = []


class Metric(Struct):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    unit: str
    description: str
    points: list[Point]
    bounds: tuple[float, ...] = ()


class _Histogram:
    __slots__ = ("bounds", "buckets", "total")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.buckets = [0] * (len(bounds) + 1)
        self.total = 0.0

    def add(self, value: float) -> None:
        self.buckets[bisect_left(self.bounds, value)] += 1
        self.total += value

    def points(self, attributes: Attributes) -> list[Point]:
        return [Point(attributes, self.total, list(self.buckets))] if any(self.buckets) else []


class _Series:
    def __init__(self, attributes: Attributes) -> None:
        self.attributes = attributes
        self.input, self.output = _Histogram(_TOKEN_BOUNDS), _Histogram(_TOKEN_BOUNDS)
        self.duration, self.first_chunk = _Histogram(_SECOND_BOUNDS), _Histogram(_SECOND_BOUNDS)
        self.cost: dict[str, float] = {}
        self.unpriced = 0
        self.incomplete = 0


class CallMetrics:
    def __init__(self) -> None:
        self._series: dict[object, _Series] = {}
        self._named_models: set[str | None] = set()
        self._cache_hits = 0
        self._saved: dict[str, float] = {}

    def observe(self, finished: Finished) -> None:
        call = finished.call
        if finished.ending.repeats:  # it says nothing of the provider's tokens or speed
            self._note_cache_hit(call)
            return
        operation = finished.attempt.request.dialect.operation
        key = (operation, call.kind, call.upstream, call.request_model, call.model, conventions.error_type(call))
        series = self._series.get(key) or self._new_series(key, finished)
        if call.prompt_tokens is not None:
            series.input.add(call.prompt_tokens)
        if call.completion_tokens is not None:
            series.output.add(call.completion_tokens)
        if call.duration_ms is not None:
            series.duration.add(call.duration_ms / 1000)
        if call.ttft_ms is not None:
            series.first_chunk.add(call.ttft_ms / 1000)
        if "price_incomplete" in call.flags:
            series.incomplete += 1
        if call.cost is None:
            series.unpriced += 1
        elif call.currency:
            series.cost[call.currency] = series.cost.get(call.currency, 0) + float(call.cost)

    def collect(self) -> list[Metric]:
        tokens, durations, first_chunks, costs, unpriced, incomplete = [], [], [], [], [], []
        for series in list(self._series.values()):
            attributes = series.attributes
            tokens += series.input.points(attributes | {"gen_ai.token.type": "input"})
            tokens += series.output.points(attributes | {"gen_ai.token.type": "output"})
            durations += series.duration.points(attributes)
            first_chunks += series.first_chunk.points(attributes)
            costs += [Point(attributes | {"currency": currency}, cost) for currency, cost in list(series.cost.items())]
            unpriced += [Point(attributes, series.unpriced)] if series.unpriced else []
            incomplete += [Point(attributes, series.incomplete)] if series.incomplete else []
        hits = [Point({}, self._cache_hits)] if self._cache_hits else []
        saved = [Point({"currency": currency}, amount) for currency, amount in list(self._saved.items())]
        operation = "gen_ai.client.operation"
        return [
            Metric("gen_ai.client.token.usage", "histogram", "{token}", "Tokens in a call", tokens, _TOKEN_BOUNDS),
            Metric(f"{operation}.duration", "histogram", "s", "Time to a reply's end", durations, _SECOND_BOUNDS),
            Metric(
                f"{operation}.time_to_first_chunk", "histogram", "s", "Time to output", first_chunks, _SECOND_BOUNDS
            ),
            Metric("tallygate.cost", "counter", "", "Spend; the ledger has the exact figure", costs),
            Metric("tallygate.unpriced_calls", "counter", "", "Calls whose cost is unknown", unpriced),
            Metric("tallygate.incomplete_calls", "counter", "", "Calls with something that has no rate", incomplete),
            Metric("tallygate.cache.hits", "counter", "", "Calls that the cache answered", hits),
            Metric("tallygate.cache.saved", "counter", "", "What those answers first cost", saved),
        ]

    def _note_cache_hit(self, call: Call) -> None:
        self._cache_hits += 1
        if call.currency and call.cache_savings:
            self._saved[call.currency] = self._saved.get(call.currency, 0) + float(call.cache_savings)

    def _new_series(self, key: tuple[object, ...], finished: Finished) -> _Series:
        attributes = conventions.identity(finished)
        if finished.call.model:
            attributes["gen_ai.response.model"] = finished.call.model
        if error := conventions.error_type(finished.call):
            attributes["error.type"] = error
        if len(self._series) < _MOST_SERIES:
            self._named_models.add(finished.call.request_model)
        elif finished.call.request_model in self._named_models:
            # A model's failures must stay beside its answers, or its error rate would be wrong.
            attributes["gen_ai.response.model"] = "other"
            key = (*key[:4], "other", key[-1])
        else:
            attributes |= {"gen_ai.request.model": "other", "gen_ai.response.model": "other"}
            key = (*key[:3], "other", "other", key[-1])
        return self._series.setdefault(key, _Series(attributes))


def merged(metrics: list[Metric]) -> list[Metric]:
    """Adds up the points that have one name and the same attributes."""
    by_name: dict[str, Metric] = {}
    points: dict[tuple[str, frozenset[object]], Point] = {}
    for metric in metrics:
        total = by_name.setdefault(metric.name, Metric(metric.name, metric.kind, metric.unit, metric.description, []))
        total.bounds = metric.bounds
        for point in metric.points:
            key = (metric.name, frozenset(point.attributes.items()))
            if held := points.get(key):
                held.value += point.value
                held.buckets = [a + b for a, b in zip(held.buckets, point.buckets, strict=True)]
            else:
                points[key] = Point(point.attributes, point.value, point.buckets)
                total.points.append(points[key])
    return list(by_name.values())
