"""Quality: judges' troubles, pass rates, what was checked, cost against quality, and the latest failures."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import get_args

from tallygate.accounting import money
from tallygate.accounting.call import Outcome
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.failure_search import FAILED, REFUSED
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.dashboard import charts, drill_down, scope
from tallygate.dashboard.pages import coverage, judged_answers
from tallygate.dashboard.slots import Slots, slots_of
from tallygate.dashboard.tables import Cell, Column, Table, rate_cell
from tallygate.dashboard.visit import Page, Visit
from tallygate.evaluators.live.judge_health import kept_by_caps, troubles
from tallygate.evaluators.scores.quality_report import FEWEST_LABELS, FIELDS, quality_report
from tallygate.evaluators.scores.score_listing import ScoreFilter
from tallygate.evaluators.scores.statistics import Estimate

_MOST_MODELS = 12
_COST_FIELDS = ("cost_per_1000", "currency", "estimated_calls", "unpriced_calls", "incomplete_calls")
_ANSWERED = [outcome for outcome in get_args(Outcome) if outcome not in (*FAILED, REFUSED)]
_Costs = dict[str | None, list[Record]]


def page(visit: Visit) -> Page:
    shown = scope.for_scores(visit, visit.selection)
    slots = slots_of(visit, shown.selection)
    report = quality_report(visit.database, shown.selection, [slots.unit])
    # The default is the first: those with a rate come before the others, and judges before rules.
    ranked = sorted(report.totals, key=lambda total: (not total["n"], total["judge_model"] is None))
    choices = {_name(total, report.totals): total for total in ranked}
    asked = _asked_for(visit, choices)
    chosen = asked or next(iter(choices), None)
    values = {
        "troubles": troubles(visit.database, visit.now, visit.config.evaluation.daily_limit),
        "kept_by_caps": kept_by_caps(visit.database, visit.now, visit.within_limits(Selection())),
        "scope": shown,
        "cards": [
            total
            | {
                "name": _name(total, report.totals),
                "chart": _chart(visit, shown.selection, slots, _rows_of(total, report.rows)),
            }
            for total in report.totals
        ],
        "behind": partial(judged_answers.link, visit.address),
        "fewest_labels": FEWEST_LABELS,
        "rates": Table("rates", (slots.unit, *FIELDS), report.rows),
        "choices": list(choices),
        "asked": asked,
        "chosen": chosen,
        **_of_one_evaluator(visit, shown, report.totals, choices.get(chosen or "")),
    }
    failing = ScoreFilter(verdict="fail")
    if asked:
        failing = ScoreFilter(choices[asked]["evaluator"], choices[asked]["evaluator_version"], "fail")
    failures, older = judged_answers.listing(visit, "failures", shown.selection, failing)
    return Page("quality.html", values | {"failures": failures, "older": older})


def _asked_for(visit: Visit, choices: Mapping[str, Record]) -> str | None:
    """A link still works in a period that has more or fewer versions of its evaluator."""
    wanted = visit.address.get("evaluator")
    if wanted in choices:
        return wanted
    for name, total in choices.items():
        if wanted in (total["evaluator"], f"{total['evaluator']} {total['evaluator_version']}"):
            return name
    return None


def _of_one_evaluator(visit: Visit, shown: scope.Scope, totals: Sequence[Record], total: Record | None) -> Record:
    """How much of the traffic it checked, and the models by its verdicts."""
    summed = scope.for_sums(visit, shown.selection, ["model"])
    # The judges' own calls are no part of the traffic, or of what a model's answers cost.
    of_apps = replace(summed.selection, filters={"kind": ["app"]} | summed.selection.filters)
    models = []
    shares = []
    if total:
        traffic = cost_report(visit.database, of_apps, ["model"]).rows
        models = _models(visit, shown.selection, _costs_per_1000(visit, of_apps, traffic), total)
        if summed.cut_at:
            totals = quality_report(visit.database, summed.selection, []).totals
        shares = coverage.shares(visit, summed, traffic, totals, total)
    return {
        "costs_scope": summed,
        "coverage": coverage.table(shares),
        "models": _model_table(visit, shown.selection, models),
        "has_incomplete": any(row["incomplete_calls"] for row in models),
        "scatters": _scatters(visit, shown.selection, models[:_MOST_MODELS]),
    }


def _name(total: Record, totals: Sequence[Record]) -> str:
    """The evaluator's name, with its version if several are shown."""
    name: str = total["evaluator"]
    versions = [other for other in totals if other["evaluator"] == name]
    return f"{name} {total['evaluator_version']}" if len(versions) > 1 else name


def _rows_of(total: Record, rows: Sequence[Record]) -> list[Record]:
    """The rows that make up this total, and have a rate."""
    evaluator = (total["evaluator"], total["evaluator_version"])
    return [row for row in rows if row["n"] and (row["evaluator"], row["evaluator_version"]) == evaluator]


def _rated(visit: Visit, calls: Selection, row: Record) -> charts.Rated:
    """Of the scored answers: a judge's failure says nothing about a model or a day."""
    rate = Estimate(row["scored_pass_rate"], row["scored_ci_low"], row["scored_ci_high"])
    return charts.Rated(rate, row["scored"], judged_answers.link_to_scored(visit, calls, row))


def _chart(visit: Visit, judged: Selection, slots: Slots, rows: Sequence[Record]) -> charts.Chart | None:
    rates = {
        row[slots.unit]: _rated(visit, drill_down.during(judged, slots.unit, row[slots.unit]), row)
        for row in rows
        if not row["too_many_unscored"]
    }
    return charts.rates_over_time(slots, rates) if rates else None


def _of_model(calls: Selection, row: Record) -> Selection:
    return drill_down.narrowed(calls, "booked_model", row["model"])


def _models(visit: Visit, judged: Selection, costs: _Costs, total: Record) -> list[Record]:
    """A row for each model and currency, the most judged first."""
    no_cost = dict.fromkeys(_COST_FIELDS)
    rates = _rows_of(total, quality_report(visit.database, judged, ["model"]).rows)
    rates.sort(key=lambda row: -row["n"])
    models = []
    for number, rate in enumerate(rates, 1):
        for cost in costs.get(rate["model"], [no_cost]):
            models.append(rate | cost | {"mark": str(number)})
    return models


def _costs_per_1000(visit: Visit, calls: Selection, traffic: Sequence[Record]) -> _Costs:
    """What each model's answers cost, in each currency."""
    answers: dict[str | None, dict[str | None, int]] = defaultdict(dict)
    for (model, currency), sums in rollups.sums(visit.database, calls, ["model", "currency"]).items():
        # A call may be both failed and unpriced. It has no currency, so it takes nothing from the priced answers.
        left = sums["calls"] - sums["failed_calls"] - sums["rejected_calls"] - sums["unpriced_calls"]
        answers[model][currency] = max(left, sums["cache_hit_calls"])
    rows_of_model = Counter(row["model"] for row in traffic)
    costs = defaultdict(list)
    for row in traffic:
        # A model's only row has its free answers too.
        is_only_row = rows_of_model[row["model"]] == 1
        by_currency = answers[row["model"]]
        count = sum(by_currency.values()) if is_only_row else by_currency.get(row["currency"], 0)
        if row["cost"] is not None and count:
            row["cost_per_1000"] = money.rounded(Decimal(row["cost"]) * 1000 / count)
            link = _link_to_priced_answers(visit, calls, row, is_only_row)
            costs[row["model"]].append({name: row[name] for name in _COST_FIELDS} | {"cost_link": link})
    return costs


def _link_to_priced_answers(visit: Visit, calls: Selection, row: Record, is_only_row: bool) -> str:
    """With only the filters that leave something out, as each is shown above the list."""
    calls = _of_model(calls, row)
    if not is_only_row:
        calls = drill_down.narrowed(calls, "currency", row["currency"])
    if row["failed_calls"] or row["rejected_calls"]:
        wanted = calls.filters.get("outcome", _ANSWERED)
        calls = drill_down.narrowed(calls, "outcome", *(outcome for outcome in _ANSWERED if outcome in wanted))
    return drill_down.link(visit, calls, min_cost="0" if row["unpriced_calls"] else None)


def _scatters(visit: Visit, judged: Selection, models: Sequence[Record]) -> list[charts.Chart]:
    """One for each currency. A free model is free in all of them."""
    priced = [row for row in models if row["cost_per_1000"] is not None and not row["too_many_unscored"]]
    scatters = []
    for currency in sorted({row["currency"] for row in priced if row["currency"]}):
        shown = [_rated_model(visit, judged, row) for row in priced if row["currency"] in (currency, None)]
        scatters.append(charts.cost_against_rate(shown, currency))
    return scatters


def _rated_model(visit: Visit, judged: Selection, row: Record) -> charts.RatedModel:
    answers = _rated(visit, _of_model(judged, row), row)
    return charts.RatedModel(row["mark"], row["model"] or "(none)", Decimal(row["cost_per_1000"]), answers)


def _model_table(visit: Visit, judged: Selection, models: Sequence[Record]) -> Table:
    def name(row: Record) -> Cell:
        return Cell(row["model"] or "(none)", visit.address.narrowed("model", row["model"]))

    def cost(row: Record) -> Cell:
        return Cell(figures.cost_of(row | {"cost": row["cost_per_1000"]}), row.get("cost_link"))

    def labels(row: Record) -> Cell:
        everyones = {"evaluator": row["evaluator"], "only": "all"}
        of_model = drill_down.link(visit, _of_model(judged, row), "/ui/review/labels", **everyones)
        return Cell(f"{row['labels']:,}", of_model if row["labels"] else None)

    def answers(row: Record, verdict: str) -> str:
        return judged_answers.link_to_scored(visit, _of_model(judged, row), row, verdict)

    columns = [
        Column("#", lambda row: row["mark"], "word"),
        Column("Model", name, "name"),
        Column("Per 1,000 answers", cost),
        Column("Pass rate (95%)", lambda row: _scored_rate_cell(row)._replace(link=answers(row, "scored"))),
        Column("Scored", lambda row: _scored_cell(row)._replace(link=answers(row, "scored"))),
        Column("Failed", lambda row: Cell(f"{row['failed']:,}", answers(row, "fail")), is_minor=True),
        Column("Corrected (95%)", lambda row: rate_cell(row, "corrected_"), is_minor=True),
        Column("Labels", labels, is_minor=True),
    ]
    return Table("models", ("model", *FIELDS, *_COST_FIELDS), models, columns, _MOST_MODELS)


def _scored_rate_cell(row: Record) -> Cell:
    return Cell("too few scored") if row["too_many_unscored"] else rate_cell(row, "scored_")


def _scored_cell(row: Record) -> Cell:
    return Cell(f"{row['scored']:,}", note=f"{row['unscored']:,} unscored" if row["unscored"] else None)
