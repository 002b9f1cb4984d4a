"""Quality: pass rates over time, cost against quality, and the latest failures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import msgspec

from tallygate.accounting import money
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.dashboard import charts, scope
from tallygate.dashboard.slots import Slots, slots_of
from tallygate.dashboard.tables import Cell, Column, Table, rate_cell
from tallygate.dashboard.visit import Page, Visit
from tallygate.evaluators.scores.quality_report import FEWEST_LABELS, FIELDS, quality_report
from tallygate.evaluators.scores.reasons import listed
from tallygate.evaluators.scores.score_store import ScoreStore
from tallygate.evaluators.scores.statistics import Estimate

_MOST_MODELS = 12
_MOST_FAILURES = 10
_COST_FIELDS = ("cost_per_1000", "currency", "estimated_calls", "unpriced_calls", "incomplete_calls")


def page(visit: Visit) -> Page:
    shown = scope.for_scores(visit, visit.selection)
    slots = slots_of(visit, shown.selection)
    report = quality_report(visit.database, shown.selection, [slots.unit])
    # The evaluators by which the models can be compared. The default is the first, and judges come before rules.
    rated = [total for total in report.totals if total["n"]]
    rated.sort(key=lambda total: total["judge_model"] is None)
    choices = {_name(total, report.totals): total for total in rated}
    chosen = visit.address.get("evaluator")
    if chosen not in choices:
        chosen = next(iter(choices), None)
    costs = scope.for_sums(visit, shown.selection, ["model"])
    models = _models(visit, shown.selection, costs.selection, choices[chosen]) if chosen else []
    values = {
        "scope": shown,
        "cards": [
            total | {"name": _name(total, report.totals), "chart": _chart(slots, report.rows, total)}
            for total in report.totals
        ],
        "listed": listed,
        "fewest_labels": FEWEST_LABELS,
        "rates": Table("rates", (slots.unit, *FIELDS), report.rows),
        "choices": list(choices),
        "chosen": chosen,
        "costs_scope": costs,
        "models": _model_table(visit, models),
        "has_incomplete": any(row["incomplete_calls"] for row in models),
        "scatters": _scatters(models[:_MOST_MODELS]),
        "failures": _failures(visit, shown.selection, report.totals),
    }
    return Page("quality.html", values)


def _name(total: Record, totals: Sequence[Record]) -> str:
    """The evaluator's name, with its version if several are shown."""
    name: str = total["evaluator"]
    versions = [other for other in totals if other["evaluator"] == name]
    return f"{name} {total['evaluator_version']}" if len(versions) > 1 else name


def _rows_of(total: Record, rows: Sequence[Record]) -> list[Record]:
    """The rows that make up this total, and have a rate."""
    evaluator = (total["evaluator"], total["evaluator_version"])
    return [row for row in rows if row["n"] and (row["evaluator"], row["evaluator_version"]) == evaluator]


def _rate(row: Record) -> tuple[Estimate, int]:
    """Of the scored answers: a judge's failure says nothing about a model or a day."""
    return Estimate(row["scored_pass_rate"], row["scored_ci_low"], row["scored_ci_high"]), row["scored"]


def _chart(slots: Slots, rows: Sequence[Record], total: Record) -> charts.Chart | None:
    rates = {row[slots.unit]: _rate(row) for row in _rows_of(total, rows) if not row["too_many_unscored"]}
    return charts.rates_over_time(slots, rates) if rates else None


def _models(visit: Visit, judged: Selection, costed: Selection, total: Record) -> list[Record]:
    """A row for each model and currency, the most judged first."""
    costs = _costs_per_1000(visit, costed)
    no_cost = dict.fromkeys(_COST_FIELDS)
    rates = _rows_of(total, quality_report(visit.database, judged, ["model"]).rows)
    rates.sort(key=lambda row: -row["n"])
    models = []
    for number, rate in enumerate(rates, 1):
        for cost in costs.get(rate["model"], [no_cost]):
            models.append(rate | cost | {"mark": str(number)})
    return models


def _costs_per_1000(visit: Visit, selection: Selection) -> dict[str | None, list[Record]]:
    """What each model's answers cost, in each currency. The judges' own calls are no part of that."""
    of_apps = replace(selection, filters={"kind": ["app"]} | selection.filters)
    costs = defaultdict(list)
    for row in cost_report(visit.database, of_apps, ["model"]).rows:
        answers = row["calls"] - row["failed_calls"] - row["rejected_calls"] - row["unpriced_calls"]
        if row["cost"] is not None and answers > 0:
            row["cost_per_1000"] = money.rounded(Decimal(row["cost"]) * 1000 / answers)
            costs[row["model"]].append({name: row[name] for name in _COST_FIELDS})
    return costs


def _scatters(models: Sequence[Record]) -> list[charts.Chart]:
    """One for each currency. A free model is free in all of them."""
    priced = [row for row in models if row["cost_per_1000"] is not None and not row["too_many_unscored"]]
    scatters = []
    for currency in sorted({row["currency"] for row in priced if row["currency"]}):
        shown = [_rated_model(row) for row in priced if row["currency"] in (currency, None)]
        scatters.append(charts.cost_against_rate(shown, currency))
    return scatters


def _rated_model(row: Record) -> charts.RatedModel:
    rate, n = _rate(row)
    return charts.RatedModel(row["mark"], row["model"] or "(none)", Decimal(row["cost_per_1000"]), rate, n)


def _model_table(visit: Visit, models: Sequence[Record]) -> Table:
    def name(row: Record) -> Cell:
        return Cell(row["model"] or "(none)", visit.address.narrowed("model", row["model"]))

    columns = [
        Column("#", lambda row: row["mark"], "word"),
        Column("Model", name, "name"),
        Column("Per 1,000 answers", lambda row: figures.cost_of(row | {"cost": row["cost_per_1000"]})),
        Column("Pass rate (95%)", _scored_rate_cell),
        Column("n", _scored_cell),
        Column("Corrected (95%)", lambda row: rate_cell(row, "corrected_"), is_minor=True),
        Column("Labels", lambda row: f"{row['labels']:,}", is_minor=True),
    ]
    return Table("models", ("model", *FIELDS, *_COST_FIELDS), models, columns, _MOST_MODELS)


def _scored_rate_cell(row: Record) -> Cell:
    return Cell("too few scored") if row["too_many_unscored"] else rate_cell(row, "scored_")


def _scored_cell(row: Record) -> Cell:
    return Cell(f"{row['scored']:,}", note=f"{row['unscored']:,} unscored" if row["unscored"] else None)


def _failures(visit: Visit, selection: Selection, totals: Sequence[Record]) -> Table:
    # Asking for more than there are would read every score in search of them.
    most = sum(total["failed"] + total["forced_not_passed"] for total in totals)
    if not visit.is_export:
        most = min(most, _MOST_FAILURES)
    scores = list(ScoreStore(visit.database).newest(selection, most, "fail")) if most else []
    calls = CallStore(visit.database)
    records = []
    for score in scores:
        if call := calls.get(score.call_id):
            records.append(msgspec.structs.asdict(score) | {"model": call.model, "started_at": call.started_at})
    records.sort(key=lambda record: str(record["started_at"]), reverse=True)

    def time(row: Record) -> Cell:
        return Cell(visit.clock(row["started_at"], "%b %d %H:%M"), visit.address.to(f"/ui/calls/{row['call_id']}"))

    columns = [
        Column("Call", time, "word"),
        Column("Evaluator", lambda row: row["evaluator"], "name", is_minor=True),
        Column("Model", lambda row: row["model"] or "", "name", is_minor=True),
        Column("Why", lambda row: row["feedback"] or "The judge gave no reason.", "prose"),
    ]
    return Table("failures", ("call_id", "started_at", "model", "evaluator", "score", "feedback"), records, columns)
