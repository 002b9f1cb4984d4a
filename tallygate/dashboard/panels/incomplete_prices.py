"""The models whose calls used something that has no rate, and what it was."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime
from typing import Any

import msgspec

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.dashboard import drill_down
from tallygate.dashboard.tables import Cell, Column, Table
from tallygate.dashboard.visit import Visit

MOST_CALLS = 10_000
_MOST_MODELS = 8
# Word for word the condition of the index `calls_not_wholly_priced`, or the database would read every call.
_NOT_WHOLLY_PRICED = "(cost IS NULL OR left_out IS NOT NULL)"


def panel(visit: Visit, selection: Selection) -> dict[str, Any]:
    """The counts of calls are of the whole period. Units come from the calls since `units_since`, if that is set."""
    start = None if visit.reads_all else _reach(visit.database, selection)
    units = _units_by_model(visit.database, replace(selection, since=start or selection.since))
    records: list[Record] = [
        {"model": model, "calls": sums["incomplete_calls"], "left_out": dict(units[model].most_common())}
        for (model,), sums in rollups.sums(visit.database, selection, ["model"]).items()
        if sums["incomplete_calls"]
    ]
    records.sort(key=lambda row: (-row["calls"], row["model"] or ""))

    def calls(row: Record) -> Cell:
        of_model = drill_down.narrowed(selection, "booked_model", row["model"])
        return Cell(f"{row['calls']:,}", drill_down.link(visit, of_model, only="incomplete"))

    def without_a_rate(row: Record) -> str:
        return ", ".join(f"{unit} ({figures.count(used)})" for unit, used in row["left_out"].items()) or figures.UNKNOWN

    columns = [
        Column("Model", lambda row: row["model"] or "(none)", "name"),
        Column("Has no rate for (amount used)", without_a_rate, "prose"),
        Column("Calls", calls),
    ]
    table = Table("incomplete", ("model", "calls", "left_out"), records, columns, _MOST_MODELS)
    return {"incomplete": table, "units_since": start}


def table(visit: Visit) -> Table:
    exported: Table = panel(visit, visit.selection)["incomplete"]
    return exported


def _reach(database: Database, selection: Selection) -> datetime | None:
    where, params = replace(selection, filters={}).where(database)
    sql = f"SELECT started_at FROM calls WHERE {_NOT_WHOLLY_PRICED} AND {where} ORDER BY started_at DESC"
    rows = database.query(f"{sql} LIMIT 1 OFFSET {MOST_CALLS:d}", params)
    return datetime.fromisoformat(rows[0][0]) if rows else None


def _units_by_model(database: Database, selection: Selection) -> dict[str | None, Counter[str]]:
    where, params = selection.where(database)
    sql = f"SELECT model, CAST(left_out AS TEXT) FROM calls WHERE {_NOT_WHOLLY_PRICED} AND {where}"
    units: dict[str | None, Counter[str]] = defaultdict(Counter)
    for model, left_out in database.stream(sql, params):
        if left_out:
            units[model or None].update(msgspec.json.decode(left_out))
    return units
