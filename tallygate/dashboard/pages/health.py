"""How the apps' calls fared on the overview: their latency here, and their errors from `panels`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures, latency_report
from tallygate.dashboard import drill_down, scope
from tallygate.dashboard.panels import errors, reasons
from tallygate.dashboard.scope import Scope
from tallygate.dashboard.tables import Cell, Column, Table
from tallygate.dashboard.visit import Visit

_LATENCY_SAMPLE = 20_000
# Under this share of all calls, a thin sample of the period would hold too few of those that match.
_RARE_SHARE = 0.02
_MOST_LATENCY_ROWS = 10
_MICROSECOND = Decimal("0.000001")


def panels(visit: Visit, selection: Selection) -> dict[str, Any]:
    of_apps = _of_apps(selection)
    shown, most_calls = _latency_scope(visit, of_apps)
    report = latency_report.latency_report(visit.database, shown.selection, ["model"], most_calls)
    total = report.totals[0] if report.totals else None
    return errors.panel(visit, of_apps) | {
        "latency": _latency(visit, shown.selection, report.rows),
        "latency_total": total,
        "latency_cell": lambda name, statistic: _timing(visit, shown.selection, total or {}, name, statistic),
        "latency_scope": shown,
    }


def whole_latency(visit: Visit) -> Table:
    of_apps = _of_apps(visit.selection)
    report = latency_report.latency_report(visit.database, of_apps, ["model"], most_calls=None)
    return _latency(visit, of_apps, report.rows)


def whole_errors(visit: Visit) -> Table:
    return errors.table(visit, _of_apps(visit.selection))


def whole_reasons(visit: Visit) -> Table:
    return reasons.table(visit, _of_apps(visit.selection))


def _of_apps(selection: Selection) -> Selection:
    """Nobody waits for a judge, so its calls would only blur the app's times and errors."""
    return replace(selection, filters={"kind": ["app"]} | selection.filters)


def _latency_scope(visit: Visit, selection: Selection) -> tuple[Scope, int | None]:
    """The calls to show, and the most of them to sample.

    A filter spares no reading, so the sample is thinned by all the period's calls, not by those that match.
    """
    if visit.reads_all:
        return Scope(selection), None
    if not rollups.can_answer([], selection):
        return scope.for_calls(visit, selection), _LATENCY_SAMPLE
    matching = rollups.count_calls(visit.database, selection)
    every = rollups.count_calls(visit.database, replace(selection, filters={}))
    if every > scope.MOST_CALLS and matching >= every * _RARE_SHARE:
        return Scope(selection), max(1, _LATENCY_SAMPLE * matching // every)
    return scope.for_calls(visit, selection), _LATENCY_SAMPLE


def _latency(visit: Visit, selection: Selection, rows: Sequence[Record]) -> Table:
    def timing(name: str, statistic: str) -> Callable[[Record], Cell]:
        return lambda row: _timing(visit, drill_down.narrowed(selection, "model", row["model"]), row, name, statistic)

    columns = [Column("Model", lambda row: Cell(row["model"], visit.address.narrowed("model", row["model"])), "name")]
    for name, words in (("ttft", "First token"), ("duration", "Total")):
        columns += [
            Column(f"{words} p50", timing(name, "p50")),
            Column("p95", timing(name, "p95")),
            Column("p99", timing(name, "p99"), is_minor=True),
            Column("Calls timed", timing(name, "n"), is_minor=True),
        ]
    # A file keeps the models that were never timed, for their counts of calls.
    listed = [row for row in rows if row["duration_n"] or visit.is_export]
    busiest = sorted(listed, key=lambda row: -row["calls"])
    return Table("latency", ("model", *latency_report.FIELDS), busiest, columns, _MOST_LATENCY_ROWS)


def _timing(visit: Visit, selection: Selection, row: Record, name: str, statistic: str) -> Cell:
    """A percentile leads to the calls that took at least as long, and `n` to all that were timed."""
    if statistic == "n":
        text, least_ms = f"{row[f'{name}_n']:,}", 0
    else:
        least_ms = row[f"{name}_{statistic}_ms"]
        text = figures.milliseconds(least_ms)
    if not row[f"{name}_n"]:
        return Cell(text)
    # Rounded down, so that the percentile's own call is among them.
    seconds = (Decimal(str(least_ms)) / 1000).quantize(_MICROSECOND, ROUND_FLOOR).normalize()
    options = {"sort": name, f"min_{name}": f"{seconds:f}"}
    return Cell(text, drill_down.link(visit, drill_down.narrowed(selection, "outcome", "ok"), **options))
