"""An export's views of cost. They have the rows of `tallygate report`, and its exact amounts."""

from collections.abc import Sequence

import sqlite_utils

from tallygate.accounting.ledger import rollups

_VIEWS = {
    "cost_by_day": ["day"],
    "cost_by_model": ["model"],
    "cost_by_request_model": ["request_model"],
    "cost_by_day_and_model": ["day", "model"],
}
_COUNTS = (
    "calls",
    "estimated_calls",
    "unpriced_calls",
    "incomplete_calls",
    "failed_calls",
    "rejected_calls",
    *rollups.TOKEN_SUMS,
)
# With no currency, the calls are free or unpriced. If any is unpriced, their cost is unknown rather than 0.
_COST_IS_KNOWN = "currency IS NOT NULL OR SUM(unpriced_calls) = 0"


def add_cost_views(export: sqlite_utils.Database) -> None:
    # Datasette gives up on a query after a second, so the calls are summed once, here, and the views read the sums.
    sums = ", ".join(f"COALESCE(SUM({value}), 0) AS {name}" for name, value in rollups.MEASURES.items())
    by = "day, model, request_model, currency"
    export.execute(f"CREATE TABLE daily_sums AS SELECT {by}, {sums} FROM calls GROUP BY {by}")
    for name, dimensions in _VIEWS.items():
        export.create_view(name, _view(dimensions))


def _view(dimensions: Sequence[str]) -> str:
    """Free and unpriced calls have no currency. As in the report, they join their group's, where it has just one."""
    by = ", ".join(dimensions)
    counts = ",\n  ".join(f"SUM({name}) AS {name}" for name in _COUNTS)
    order = "day, currency, cost_as_float DESC" if "day" in dimensions else "currency, cost_as_float DESC"
    return f"""
SELECT
  {by},
  {_exact_sum("cost")} AS cost,
  currency,
  {_exact_sum("estimated")} AS estimated_cost,
  {counts},
  CASE WHEN {_COST_IS_KNOWN} THEN SUM(cost_micros) / 1e6 + SUM(cost_picos) / 1e12 END AS cost_as_float
FROM (
  SELECT
    {by},
    CASE WHEN MIN(currency) OVER alike = MAX(currency) OVER alike THEN MIN(currency) OVER alike ELSE currency END
      AS currency,
    {", ".join(rollups.MEASURES)}
  FROM daily_sums
  WINDOW alike AS (PARTITION BY {by})
)
GROUP BY {by}, currency
ORDER BY {order}"""


def _exact_sum(prefix: str) -> str:
    """SQL that spells a sum as `money.spell` does, with integers alone: whole units, millionths, and the rest."""
    micros = f"(SUM({prefix}_micros) + SUM({prefix}_picos) / 1000000)"
    digits = f"printf('%d.%06d%06d', {micros} / 1000000, {micros} % 1000000, SUM({prefix}_picos) % 1000000)"
    return f"CASE WHEN {_COST_IS_KNOWN} THEN rtrim(rtrim({digits}, '0'), '.') END"
