"""One reader for each kind of rule. A reader says how things stand, and changes nothing.

Most have two thresholds, a higher one to start and a lower one to go on, so that a figure near the line does not flap.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tallygate.alert_settings import Rule
from tallygate.alerts.rules import cap, error_rate, health, loop, quality, spend_spike, unpriced
from tallygate.alerts.rules.reading import Reading, Scene


class Reader(NamedTuple):
    read: Callable[[Rule, Scene], Iterable[Reading]]
    when_gone: str
    """How an alert ends when there is no reading of its subject any more."""


READERS = {
    "cap": Reader(cap.read, "The cap has room again, or it was changed, or a new period has begun."),
    "spend_spike": Reader(spend_spike.read, "Nothing is being spent in that currency any more."),
    "error_rate": Reader(error_rate.read, "No requests have come for a while, so the error rate is not known."),
    "quality": Reader(quality.read, "No answer in the window has a verdict, so the pass rate is not known."),
    "unpriced": Reader(unpriced.read, "No call to that model in the window lacks a price."),
    "loop": Reader(loop.read, "No call in the window was part of a loop."),
    "health": Reader(health.read, "It is working again."),
}
