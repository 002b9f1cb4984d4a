"""The geometry of charts, in percent of the plot, so that they fit any width while their text keeps its size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple

from tallygate.accounting.reports import figures
from tallygate.dashboard.slots import Slots
from tallygate.evaluators.scores.statistics import Estimate

_MOST_TIME_LABELS = 6


class Tick(NamedTuple):
    at: float
    text: str


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    series: int
    title: str


class Point(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    title: str
    mark: str = ""


@dataclass
class Chart:
    x_title: str
    y_title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    legend: Sequence[tuple[int, str]] = ()
    bars: list[Bar] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    stretches: list[list[Point]] = field(default_factory=list)
    """Runs of neighbouring points, each drawn as a line in its band. A slot with no data is a gap."""


def stacked(slots: Slots, series: Sequence[tuple[str, Mapping[str, Decimal]]], unit: str) -> Chart:
    top, ticks = _scale(max(float(sum(values.get(slot, 0) for _, values in series)) for slot in slots.labels))
    chart = _over_time(slots, f"{unit} per {slots.unit}", [Tick(100 - at, text) for at, text in ticks])
    chart.legend = [(number, name) for number, (name, values) in enumerate(series) if values]
    pitch = 100 / len(slots.labels)
    width = min(pitch * 0.74, 7)
    for at, slot in enumerate(slots.labels):
        y = 100.0
        for number, (name, values) in enumerate(series):
            if (value := values.get(slot, 0)) > 0:
                height = float(value) / top * 100
                y -= height
                title = f"{slot}, {name}: {figures.amount(Decimal(value)).removesuffix('.00')} {unit}"
                chart.bars.append(Bar((at + 0.5) * pitch - width / 2, y, width, height, number, title))
    return chart


def rates_over_time(slots: Slots, rates: Mapping[str, tuple[Estimate, int]]) -> Chart:
    floor, ticks = _rate_scale([rate for rate, _ in rates.values()])
    chart = _over_time(slots, "Pass rate, with its 95% band", ticks)
    pitch = 100 / len(slots.labels)
    for is_known, stretch in groupby(enumerate(slots.labels), lambda pair: pair[1] in rates):
        if is_known:
            chart.stretches.append([_point((at + 0.5) * pitch, floor, slot, *rates[slot]) for at, slot in stretch])
    chart.points = [point for stretch in chart.stretches for point in stretch]
    return chart


def cost_against_rate(models: Sequence[tuple[str, str, Decimal, Estimate, int]], currency: str) -> Chart:
    """Each model is a mark, a name, a cost, a rate and its n."""
    top, x_ticks = _scale(float(max(cost for _, _, cost, _, _ in models)) * 1.05)
    floor, y_ticks = _rate_scale([rate for _, _, _, rate, _ in models])
    chart = Chart(f"{currency} per 1,000 answers", "Pass rate, with its 95% interval", x_ticks, y_ticks)
    chart.points = [
        _point(float(cost) / top * 100, floor, name, rate, n)._replace(mark=mark)
        for mark, name, cost, rate, n in models
    ]
    return chart


def _over_time(slots: Slots, y_title: str, y_ticks: list[Tick]) -> Chart:
    count = len(slots.labels)
    every = math.ceil(count / _MOST_TIME_LABELS)
    ticks = [Tick((at + 0.5) * 100 / count, text) for at, text in enumerate(slots.labels.values())]
    return Chart(f"{slots.unit.capitalize()} ({slots.zone})", y_title, ticks[(count - 1) % every :: every], y_ticks)


def _point(x: float, floor: float, name: str, rate: Estimate, n: int) -> Point:
    y, low, high = ((1 - value) / (1 - floor) * 100 for value in rate)
    return Point(x, y, low, high, f"{name}: {figures.rate(*rate)}, n = {n:,}")


def _rate_scale(rates: Sequence[Estimate]) -> tuple[float, list[Tick]]:
    lowest = min((rate.low for rate in rates), default=0)
    floor, steps = next((scale for scale in ((0.8, 4), (0.6, 4), (0.4, 3), (0.2, 4)) if lowest >= scale[0]), (0, 4))
    return floor, [Tick(100 * n / steps, f"{1 - (1 - floor) * n / steps:.0%}") for n in range(steps + 1)]


def _scale(most: float) -> tuple[float, list[Tick]]:
    """A round top, and ticks from zero."""
    most = most or 1
    power = Decimal(10) ** math.floor(math.log10(most / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if float(power * factor) * 5 >= most)
    count = math.ceil(most / float(step))
    return float(step * count), [Tick(100 * n / count, _short(step * n)) for n in range(count + 1)]


def _short(number: Decimal) -> str:
    size, suffix = next((pair for pair in ((10**9, "B"), (10**6, "M"), (10**3, "k")) if number >= pair[0]), (1, ""))
    return f"{(number / size).normalize():f}{suffix}" if not 0 < number < Decimal("0.0001") else f"{number:.0e}"
