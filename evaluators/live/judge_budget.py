"""The judges' daily spend limit."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.evaluators.settings import DailyLimit


class JudgeBudget:
    """Keeps count of what the judges have spent today.

    The ledger has every process's spend, a moment late; our own is known at once. The larger figure counts.
    """

    def __init__(self, database: Database, limit: DailyLimit | None) -> None:
        self._database = database
        self._limit = limit
        self._day: datetime | None = None
        self._spent = Decimal(0)

    async def is_spent(self) -> bool:
        if self._limit is None:
            return False
        today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        if today != self._day:
            self._day = today
            self._spent = Decimal(0)
        if self._spent < self._limit.amount:
            booked = await asyncio.to_thread(booked_today, self._database, today, self._limit.currency)
            self._spent = max(self._spent, booked)
        return self._spent >= self._limit.amount

    def add(self, calls: Iterable[Call]) -> None:
        if self._limit:
            self._spent += sum(Decimal(call.cost or 0) for call in calls if call.currency == self._limit.currency)

    def can_count(self, calls: Iterable[Call]) -> bool:
        """False if a call is unpriced, or priced in another currency than the limit's."""
        if self._limit is None:
            return True
        return all(call.cost == "0" or call.currency == self._limit.currency for call in calls)


def booked_today(database: Database, now: datetime, currency: str) -> Decimal:
    """What the judges have spent in the UTC day of `now`, by the ledger."""
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    report = cost_report(database, Selection(since=midnight, filters={"kind": ["judge"], "currency": [currency]}), [])
    return sum((Decimal(total["cost"]) for total in report.totals), Decimal(0))
