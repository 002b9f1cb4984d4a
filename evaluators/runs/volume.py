"""What the live traffic that a run's cases stand for costs in a month."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from tallygate.accounting import money
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.evaluators.runs.records import Attempt

_DAYS_LOOKED_AT = 7
_DAYS_IN_A_MONTH = 30


class Volume(NamedTuple):
    """`calls` were made in the last `days`, and match `filters`."""

    monthly_cost: str
    currency: str
    calls: int
    days: int
    filters: dict[str, list[str]]


def models_and_tags(attempts: Sequence[Attempt]) -> tuple[list[str], dict[str, str]]:
    """The models that answered, and the tags that all the cases share."""
    models = sorted({attempt.answer.model for attempt in attempts if attempt.answer and attempt.answer.model})
    if not models:
        return [], {}
    return models, dict(sorted(set.intersection(*(set(attempt.tags.items()) for attempt in attempts))))


def volume_behind(database: Database, baseline: Sequence[Attempt]) -> Volume | None:
    """The apps' calls to the baseline's models that have the tags which all the cases share. None if unknown."""
    models, tags = models_and_tags(baseline)
    if not models:
        return None
    filters = {"model": models} | {f"tag:{name}": [value] for name, value in tags.items()}
    now = datetime.now(UTC)
    week = Selection(since=now - timedelta(days=_DAYS_LOOKED_AT), filters=filters | {"kind": ["app"]})
    priced = [total for total in cost_report(database, week, []).totals if total["currency"]]
    if len(priced) != 1:
        return None
    [total] = priced
    # Traffic that began two days ago is not spread over the week.
    days = _DAYS_LOOKED_AT
    while days > 1 and not cost_report(database, replace(week, until=now - timedelta(days=days - 1)), []).totals:
        days -= 1
    monthly_cost = money.rounded(Decimal(total["cost"]) * _DAYS_IN_A_MONTH / days)
    return Volume(monthly_cost, total["currency"], total["calls"], days, filters)
