"""Spend is far above what is usual for this time of the week. Each currency is watched by itself."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache

from tallygate.accounting import money
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.call_search import CallSearch
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.alert_settings import Rule
from tallygate.alerts.causes import COST, Suspects
from tallygate.alerts.rules.reading import Reading, Scene, View, in_words
from tallygate.alerts.rules.spikes import QUARTER, Spikes, Stretch

_PICOS = 1e12


class BookedSpend:
    """A `History` from the books, for one look."""

    def __init__(self, database: Database, currency: str, start: datetime) -> None:
        self.start = start
        self._database = database
        self._filters = {"currency": [currency]}
        self._sums = cache(self._read_sums)

    def spent(self, since: datetime, until: datetime) -> float:
        return sum(money.join(sums["cost_micros"], sums["cost_picos"]) for sums in self._sums(since, until)) / _PICOS

    def calls(self, since: datetime, until: datetime) -> int:
        return sum(sums["calls"] for sums in self._sums(since, until))

    def quarters(self, since: datetime, until: datetime) -> list[float]:
        picos = rollups.cost_by_quarter(self._database, Selection(since, until, self._filters))
        return [picos.get(since + number * QUARTER, 0) / _PICOS for number in range((until - since) // QUARTER)]

    def _read_sums(self, since: datetime, until: datetime) -> list[dict[str, int]]:
        return list(rollups.sums(self._database, Selection(since, until, self._filters), []).values())


def read(rule: Rule, scene: Scene) -> Iterator[Reading]:
    start = CallSearch(scene.database).first_time()
    for (currency,) in rollups.sums(scene.database, Selection(scene.now - rule.span, scene.now), ["currency"]):
        if not currency or not start:
            continue
        history, firing_since = BookedSpend(scene.database, currency, start), scene.firing_since(currency)
        if not firing_since and history.spent(scene.now - rule.span, scene.now) < (rule.at_least or 0):
            continue
        spikes = Spikes(history, scene.now, rule.span, firing_since)
        spike = spikes.find(rule.times)
        if stretch := spike or spikes.longest_stretch():
            yield _reading(stretch, spike is not None, currency, scene.now)


def _reading(stretch: Stretch, is_firing: bool, currency: str, now: datetime) -> Reading:
    times = stretch.spent / stretch.usual if stretch.usual else None
    spent, usual = (f"{figures.amount(f'{amount:.4g}')} {currency}" for amount in (stretch.spent, stretch.usual))
    comparison = "where nothing is usual" if times is None else f"{times:,.1f} times the usual {usual}"
    summary = f"About {spent} was spent in the last {in_words(stretch.length)}, {comparison}."
    since, filters = now - stretch.length, {"currency": [currency]}
    before = Selection(since - stretch.length, since, filters)
    dimensions = ("key", "user", "tags", "model", "session", "run")
    suspects = Suspects(Selection(since, now, filters), dimensions, measure=COST, before=before)
    return Reading(currency, is_firing, summary, times, View("", since), suspects)
