"""The overview's panels on how things stand: alerts, latency, errors and caps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tallygate.accounting.ledger import cap_store, rollups
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures, latency_report, model_names
from tallygate.alerts.store import AlertStore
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
_MOST_ACCOUNTS_OF_A_CAP = 5
_COUNTS = ("calls", "failed_calls", "rejected_calls")
_ERROR_FIELDS = ("model", "sent_calls", "failed_calls", "error_rate", "ci_low", "ci_high", "rejected_calls")


def panels(visit: Visit, selection: Selection) -> dict[str, Any]:
    of_apps = _of_apps(selection)
    shown, most_calls = _latency_scope(visit, of_apps)
    by_model = _counts_by_model(visit, of_apps)
    report = latency_report.latency_report(visit.database, shown.selection, ["model"], most_calls)
    return {
        "latency": _latency(visit, report.rows),
        "latency_total": report.totals[0] if report.totals else None,
        "latency_scope": shown,
        "errors": _errors(visit, by_model),
        "error_total": _error_record({name: sum(row[name] for row in by_model.values()) for name in _COUNTS}),
        "failures_filtered_out": model_names.failures_filtered_out(visit.database, of_apps),
        "caps": caps(visit),
        "alerts": AlertStore(visit.database).firing() if visit.config.alerts else [],
    }


def whole_latency(visit: Visit) -> Table:
    report = latency_report.latency_report(visit.database, _of_apps(visit.selection), ["model"], most_calls=None)
    return _latency(visit, report.rows)


def whole_errors(visit: Visit) -> Table:
    return _errors(visit, _counts_by_model(visit, _of_apps(visit.selection)))


def caps(visit: Visit) -> Table:
    most = None if visit.is_export else _MOST_ACCOUNTS_OF_A_CAP
    return Table("caps", cap_store.FIELDS, cap_store.cap_fills(visit.database, visit.config.caps, most))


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


def _has_failures(counts: Mapping[str, int]) -> bool:
    return bool(counts["failed_calls"] or counts["rejected_calls"])


def _counts_by_model(visit: Visit, selection: Selection) -> dict[str | None, Counter[str]]:
    as_booked = rollups.sums(visit.database, selection, model_names.with_requested(["model"]))
    for sums in as_booked.values():
        # A batch's lines say nothing of how the provider answers now.
        sums["calls"] -= sums["batch_lines"]
        sums["failed_calls"] -= sums["failed_batch_lines"]
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for (model,), sums in model_names.beside_failures(["model"], as_booked, _has_failures):
        counts[model].update(sums)
    return counts


def _errors(visit: Visit, by_model: Mapping[str | None, Counter[str]]) -> Table:
    records: list[Record] = [
        {"model": model} | _error_record(counts) for model, counts in by_model.items() if _has_failures(counts)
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
    records.sort(key=lambda row: (-row["failed_calls"], row["model"] or ""))
    return Table("errors", _ERROR_FIELDS, records, columns, _MOST_ERROR_ROWS)
