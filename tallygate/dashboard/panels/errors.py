"""How many calls failed or were refused, in all and by model."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.failure_search import FAILED, REFUSED
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures, model_names
from tallygate.dashboard import drill_down
from tallygate.dashboard.panels import reasons
from tallygate.dashboard.tables import Cell, Column, Table
from tallygate.dashboard.visit import Visit
from tallygate.evaluators.scores.statistics import wilson

_MOST_MODELS = 8
_FIELDS = ("model", "sent_calls", "failed_calls", "error_rate", "ci_low", "ci_high", "rejected_calls")
_ByModel = Mapping[str | None, Counter[str]]


def panel(visit: Visit, selection: Selection) -> dict[str, Any]:
    by_model = _counts_by_model(visit, selection)
    counts = sum(by_model.values(), Counter[str]())
    has_batch_lines = bool(counts["failed_batch_lines"])
    calls = drill_down.narrowed(selection, "batch", None) if has_batch_lines else selection
    outcomes = [each for each in (*FAILED, REFUSED) if each in selection.filters.get("outcome", [each])]
    total = _record(counts) | {
        "unanswered_share": (counts["failed_calls"] + counts["rejected_calls"]) / (counts["calls"] or 1),
        "link": drill_down.link(visit, drill_down.narrowed(calls, "outcome", *outcomes)),
        "failed_link": drill_down.link(visit, calls, only="errors"),
        "refused_link": drill_down.link(visit, drill_down.narrowed(calls, "outcome", REFUSED)),
    }
    return {
        "errors": _table(visit, calls, by_model),
        "error_total": total,
        "reasons": reasons.panel(visit, selection, has_batch_lines) if _has_failures(counts) else None,
        "failures_filtered_out": model_names.failures_filtered_out(visit.database, selection),
    }


def table(visit: Visit, selection: Selection) -> Table:
    return _table(visit, selection, _counts_by_model(visit, selection))


def _record(counts: Mapping[str, int]) -> Record:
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


def _table(visit: Visit, calls: Selection, by_model: _ByModel) -> Table:
    records: list[Record] = [
        {"model": model} | _record(counts) for model, counts in by_model.items() if _has_failures(counts)
    ]

    def of_model(row: Record) -> Selection:
        return drill_down.narrowed(calls, "model", row["model"])

    def failed(row: Record) -> Cell:
        link = drill_down.link(visit, of_model(row), only="errors") if row["failed_calls"] else None
        return Cell(f"{row['failed_calls']:,}", link, f"of {row['sent_calls']:,} sent")

    def refused(row: Record) -> Cell:
        link = drill_down.link(visit, drill_down.narrowed(of_model(row), "outcome", REFUSED))
        return Cell(f"{row['rejected_calls']:,}", link if row["rejected_calls"] else None)

    def rate(row: Record) -> Cell:
        interval = f"{figures.share(row['ci_low'])}–{figures.share(row['ci_high'])}" if row["sent_calls"] else None
        return Cell(figures.share(row["error_rate"]), note=interval)

    columns = [
        Column("Model", lambda row: Cell(row["model"] or "(none)", drill_down.link(visit, of_model(row))), "name"),
        Column("Failed", failed),
        Column("Failure rate", rate),
        Column("Refused", refused),
    ]
    records.sort(key=lambda row: (-row["failed_calls"] - row["rejected_calls"], row["model"] or ""))
    return Table("errors", _FIELDS, records, columns, _MOST_MODELS, summed_by=["model"])
