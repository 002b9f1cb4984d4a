"""The overview's lower panels: latency, errors and caps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tallygate.accounting.ledger import cap_store, rollups
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures, latency_report
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.dashboard import scope
from tallygate.dashboard.scope import Scope
from tallygate.dashboard.tables import Cell, Column, Table
from tallygate.dashboard.visit import Visit
from tallygate.evaluators.scores.statistics import wilson

_LATENCY_SAMPLE = 20_000
# Under this share of all calls, a thin sample of the period would hold too few of those that match.
_RARE_SHARE = 0.02
_MOST_LATENCY_ROWS = 10
_MOST_ERROR_ROWS = 8
_COUNTS = ("calls", "failed_calls", "rejected_calls")
_ERROR_FIELDS = ("model", "sent_calls", "failed_calls", "error_rate", "ci_low", "ci_high", "rejected_calls")


def panels(visit: Visit, selection: Selection) -> dict[str, Any]:
    # Nobody waits for a judge, so its calls would only blur the app's times and errors.
    of_apps = replace(selection, filters={"kind": ["app"]} | selection.filters)
    shown, most_calls = _latency_scope(visit, of_apps)
    by_model = cost_report(visit.database, of_apps, ["model"]).rows
    report = latency_report.latency_report(visit.database, shown.selection, ["model"], most_calls)
    return {
        "latency": _latency(visit, report.rows),
        "latency_total": report.totals[0] if report.totals else None,
        "latency_scope": shown,
        "errors": _errors(visit, by_model),
        "error_total": _error_record({name: sum(row[name] for row in by_model) for name in _COUNTS}),
        "caps": Table("caps", cap_store.FIELDS, cap_store.cap_fills(visit.database, visit.config.caps)),
    }


def _latency_scope(visit: Visit, selection: Selection) -> tuple[Scope, int]:
    """The calls to show, and the most of them to sample.

    A filter spares no reading, so the sample is thinned by all the period's calls, not by those that match.
    """
    if visit.address.get("whole") or not rollups.can_answer([], selection):
        return scope.for_calls(visit, selection), _LATENCY_SAMPLE
    matching = rollups.count_calls(visit.database, selection)
    every = rollups.count_calls(visit.database, replace(selection, filters={}))
    if every > scope.MOST_CALLS and matching >= every * _RARE_SHARE:
        return Scope(selection), max(1, _LATENCY_SAMPLE * matching // every)
    return scope.for_calls(visit, selection), _LATENCY_SAMPLE


def _latency(visit: Visit, rows: Sequence[Record]) -> Table:
    def time(field: str) -> Callable[[Record], str]:
        return lambda row: figures.milliseconds(row[field])

    def count(field: str) -> Callable[[Record], str]:
        return lambda row: f"{row[field]:,}"

    columns = [Column("Model", lambda row: Cell(row["model"], visit.address.narrowed("model", row["model"])), "name")]
    for name, words in (("ttft", "First token"), ("duration", "Total")):
        columns += [
            Column(f"{words} p50", time(f"{name}_p50_ms")),
            Column("p95", time(f"{name}_p95_ms")),
            Column("p99", time(f"{name}_p99_ms"), is_minor=True),
            Column("n", count(f"{name}_n"), is_minor=True),
        ]
    busiest = sorted(rows, key=lambda row: -row["calls"])
    return Table("latency", ("model", *latency_report.FIELDS), busiest, columns, _MOST_LATENCY_ROWS)


def _error_record(counts: Mapping[str, int]) -> Record:
    sent = counts["calls"] - counts["rejected_calls"]
    failed = counts["failed_calls"]
    rate = wilson(failed / sent, sent) if sent else None
    return {
        "sent_calls": sent,
        "failed_calls": failed,
        "error_rate": rate.value if rate else None,
        "ci_low": rate.low if rate else None,
        "ci_high": rate.high if rate else None,
        "rejected_calls": counts["rejected_calls"],
    }


def _errors(visit: Visit, by_model: Sequence[Record]) -> Table:
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for row in by_model:
        counts[row["model"]].update({name: row[name] for name in _COUNTS})
    records: list[Record] = [
        {"model": model} | _error_record(each)
        for model, each in counts.items()
        if each["failed_calls"] or each["rejected_calls"]
    ]

    def failed(row: Record) -> Cell:
        link = visit.address.narrowed("model", row["model"], "/ui/calls", only="errors")
        return Cell(f"{row['failed_calls']:,}", link if row["failed_calls"] else None, f"of {row['sent_calls']:,}")

    def rate(row: Record) -> Cell:
        interval = f"{figures.share(row['ci_low'])}–{figures.share(row['ci_high'])}" if row["sent_calls"] else None
        return Cell(figures.share(row["error_rate"]), note=interval)

    columns = [
        Column("Model", lambda row: row["model"] or "(none)", "name"),
        Column("Failed", failed),
        Column("Rate (95%)", rate),
        Column("Refused", lambda row: f"{row['rejected_calls']:,}", is_minor=True),
    ]
    records.sort(key=lambda row: -row["failed_calls"])
    return Table("errors", _ERROR_FIELDS, records, columns, _MOST_ERROR_ROWS)
