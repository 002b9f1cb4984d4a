"""`tallygate report cost`."""

import json
from collections.abc import Sequence

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.cost_report import FIELDS, cost_report, unpriced_models
from tallygate.cli import output
from tallygate.cli.report.table import Columns, print_report
from tallygate.config import Config

_MOST_MODELS_NAMED = 10


def show(config: Config, database: Database, selection: Selection, by: Sequence[str], form: str) -> None:
    report = cost_report(database, selection, by)
    columns: Columns = {
        "calls": lambda row: f"{row['calls']:,}",
        "prompt": lambda row: figures.count(row["prompt_tokens"]),
        "output": lambda row: figures.count(row["completion_tokens"]),
    }
    if any(total["cache_read_tokens"] or total["cache_write_tokens"] for total in report.totals):
        columns["cached"] = lambda row: figures.share(row["cache_hit_rate"])
        columns["saved"] = lambda row: f"{figures.amount(row['cache_savings'])} {row['currency'] or ''}".strip()
    columns["cost"] = figures.cost_of
    print_report(report, form, by, FIELDS, columns, dispensable=("saved", "output", "cached", "prompt"))
    if form == "table":
        for total in report.totals:
            _explain_total(total)
    unpriced = sum(total["unpriced_calls"] for total in report.totals)
    if unpriced:
        _explain_unpriced(config, unpriced, unpriced_models(database, selection))


def _explain_total(total: Record) -> None:
    def amount(name: str) -> str:
        return f"{figures.amount(total[name])} {total['currency']}"

    if total["currency"] and total["app_cost"] != total["cost"]:
        output.note(f"App {amount('app_cost')}, judges {amount('judge_cost')}, evaluation runs {amount('eval_cost')}.")
    if total["currency"] and total["cache_savings"] != "0":
        served = figures.share(total["cache_hit_rate"])
        output.note(f"The cache served {served} of prompt tokens and saved {amount('cache_savings')}.")
    if total["estimated_calls"]:
        worth = f", worth {amount('estimated_cost')}" if total["currency"] else ""
        output.note(f"~ includes {figures.plural(total['estimated_calls'], 'call')} with estimated usage{worth}.")


def _explain_unpriced(config: Config, unpriced: int, models: list[Record]) -> None:
    output.note(f"+ The cost leaves out {figures.plural(unpriced, 'unpriced call')}.")
    without_usage = unpriced - sum(model["calls"] for model in models)
    if without_usage:
        output.note(f"No usage is known for {without_usage:,} of them (interrupted, pending or unreadable).")
    if models:
        _suggest_prices(config, models)


def _suggest_prices(config: Config, models: list[Record]) -> None:
    currencies = {name: upstream.currency or "USD" for name, upstream in config.upstreams.items()}
    without_provider = {model["upstream"] for model in models if model["provider"] is None}
    for upstream in sorted(without_provider):
        # The table's prices are in dollars, so a provider would not help an upstream that bills in anything else.
        if currencies.get(upstream, "USD") == "USD":
            output.note(f"Upstream {upstream!r} has no known provider: set `provider` (`local` if it is free).")
    output.note("To price these models, fill this into the config, then run `tallygate reprice`:\n\nmodels:")
    currency_of = {model["model"]: currencies.get(model["upstream"], "USD") for model in models}
    for name, currency in list(currency_of.items())[:_MOST_MODELS_NAMED]:
        output.note(f"  {json.dumps(name, ensure_ascii=False)}:")
        output.note(f"    price: {{currency: {currency}, per: 1000000, input: RATE, output: RATE}}")
