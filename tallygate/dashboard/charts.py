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
_MOST_STEPS = 5
_BAR_SHARE_OF_SLOT = 0.74
_WIDEST_BAR = 7
# Keeps the dearest model's mark off the edge of the plot.
_HEADROOM = 1.05
# Where an axis of pass rates may begin, each with a number of steps that gives round ticks.
_RATE_FLOORS = {0.8: 4, 0.6: 4, 0.4: 3, 0.2: 4, 0.0: 4}
_SMALLEST_IN_DIGITS = Decimal("0.0001")


class Tick(NamedTuple):
    """A label on an axis. As in SVG, positions count from the left and from the top."""

    at: float
    text: str


class Piece(NamedTuple):
    """One series' part of a stacked bar. `words` are its amount as people read it, and `link` leads to its calls."""

    series: int
    amount: Decimal
    words: str
    link: str


class Stack(NamedTuple):
    """The pieces of one slot, from the bottom up. `words` and `link` are those of their sum."""

    slot: str
    words: str
    link: str
    pieces: Sequence[Piece]


class Segment(NamedTuple):
    """Where a piece is drawn in its bar."""

    y: float
    height: float
    name: str
    piece: Piece


class Bar(NamedTuple):
    """Where a stack is drawn. Its slot is wider than it is, and easier to hit with a finger."""

    middle: float
    width: float
    slot_width: float
    label: str
    stack: Stack
    segments: list[Segment]


class Point(NamedTuple):
    """A pass rate. `low` and `high` are where the ends of its interval lie on the y axis."""

    x: float
    y: float
    low: float
    high: float
    title: str
    link: str
    mark: str = ""


class Rated(NamedTuple):
    """The pass rate of `n` answers, to which `link` leads."""

    rate: Estimate
    n: int
    link: str


class RatedModel(NamedTuple):
    """A model on the chart of cost against quality. `mark` is its number in the table beside the chart."""

    mark: str
    name: str
    cost: Decimal
    answers: Rated


@dataclass
class Chart:
    """All that templates/charts.html needs to draw one."""

    x_title: str
    y_title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    legend: Sequence[tuple[int, str]] = ()
    bars: list[Bar] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    stretches: list[list[Point]] = field(default_factory=list)
    """Runs of neighbouring points, each drawn as a line in its band. A slot with no data is a gap."""


def stacked(slots: Slots, names: Sequence[str], stacks: Sequence[Stack], unit: str) -> Chart:
    """A bar for each stack. `names` are those of the series, by their numbers."""
    tallest = max((sum(piece.amount for piece in stack.pieces) for stack in stacks), default=0)
    top, ticks = _scale(float(tallest))
    y_ticks = [Tick(100 - tick.at, tick.text) for tick in ticks]
    chart = _over_time(slots, f"{unit} per {slots.unit}", y_ticks)
    in_use = {piece.series for stack in stacks for piece in stack.pieces}
    chart.legend = [(number, names[number]) for number in sorted(in_use)]
    slot_width = 100 / len(slots.labels)
    width = min(slot_width * _BAR_SHARE_OF_SLOT, _WIDEST_BAR)
    middles = _middles(slots)
    for stack in stacks:
        y = 100.0
        segments = []
        for piece in stack.pieces:
            height = max(0, float(piece.amount)) / top * 100
            y -= height
            segments.append(Segment(y, height, names[piece.series], piece))
        chart.bars.append(Bar(middles[stack.slot], width, slot_width, slots.labels[stack.slot], stack, segments))
    return chart


def rates_over_time(slots: Slots, rates: Mapping[str, Rated]) -> Chart:
    """`rates` has the slots that have scores."""
    floor, ticks = _rate_scale([answers.rate for answers in rates.values()])
    chart = _over_time(slots, "Pass rate, with its 95% band", ticks)
    middles = _middles(slots)
    for has_rates, neighbours in groupby(slots.labels, key=lambda slot: slot in rates):
        if has_rates:
            stretch = [_point(middles[slot], floor, slots.labels[slot], rates[slot]) for slot in neighbours]
            chart.stretches.append(stretch)
            chart.points += stretch
    return chart


def cost_against_rate(models: Sequence[RatedModel], currency: str) -> Chart:
    top, x_ticks = _scale(float(max(model.cost for model in models)) * _HEADROOM)
    floor, y_ticks = _rate_scale([model.answers.rate for model in models])
    chart = Chart(f"{currency} per 1,000 answers", "Pass rate, with its 95% interval", x_ticks, y_ticks)
    for model in models:
        point = _point(float(model.cost) / top * 100, floor, model.name, model.answers)
        chart.points.append(point._replace(mark=model.mark))
    return chart


def _middles(slots: Slots) -> dict[str, float]:
    slot_width = 100 / len(slots.labels)
    return {slot: (number + 0.5) * slot_width for number, slot in enumerate(slots.labels)}


def _over_time(slots: Slots, y_title: str, y_ticks: list[Tick]) -> Chart:
    """An empty chart with time along the bottom."""
    ticks = [Tick(middle, slots.labels[slot]) for slot, middle in _middles(slots).items()]
    every = math.ceil(len(ticks) / _MOST_TIME_LABELS)
    # Counted back from the last slot, so that the newest always has its label.
    first = (len(ticks) - 1) % every
    return Chart(f"{slots.unit.capitalize()} ({slots.zone})", y_title, ticks[first::every], y_ticks)


def _point(x: float, floor: float, name: str, answers: Rated) -> Point:
    def y_of(value: float) -> float:
        return (1 - value) / (1 - floor) * 100

    rate = answers.rate
    title = f"{name}: {figures.rate(*rate)}, of {figures.plural(answers.n, 'answer')}"
    return Point(x, y_of(rate.value), y_of(rate.low), y_of(rate.high), title, answers.link)


def _rate_scale(rates: Sequence[Estimate]) -> tuple[float, list[Tick]]:
    """The highest floor that is under every interval, and ticks from 100% down to it."""
    lowest = min((rate.low for rate in rates), default=0)
    floor = max((floor for floor in _RATE_FLOORS if floor <= lowest), default=0)
    steps = _RATE_FLOORS[floor]
    return floor, [Tick(100 * step / steps, f"{1 - (1 - floor) * step / steps:.0%}") for step in range(steps + 1)]


def _scale(most: float) -> tuple[float, list[Tick]]:
    """A round top, and ticks from zero."""
    most = most or 1
    power = Decimal(10) ** math.floor(math.log10(most / _MOST_STEPS))
    round_steps = [power * factor for factor in (1, 2, 5, 10, 20)]
    step = min(step for step in round_steps if float(step) * _MOST_STEPS >= most)
    steps = math.ceil(most / float(step))
    return float(step * steps), [Tick(100 * number / steps, _short(step * number)) for number in range(steps + 1)]


def _short(number: Decimal) -> str:
    if 0 < number < _SMALLEST_IN_DIGITS:
        return f"{number:.0e}"
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= size:
            return f"{(number / size).normalize():f}{suffix}"
    return f"{number.normalize():f}"
