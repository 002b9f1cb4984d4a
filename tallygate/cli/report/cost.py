"""`tallygate report cost`."""

from collections.abc import Sequence

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.prices.catalog import Catalog
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures, mends
from tallygate.accounting.reports.cost_report import FIELDS, cost_report, dearest_tasks_report, unpriced_models
from tallygate.accounting.reports.ordering import AS_IT_COMES, Ordering
from tallygate.cli import output
from tallygate.cli.report.table import Columns, print_report
from tallygate.config import Config


def show(
    config: Config,
    database: Database,
    selection: Selection,
    by: Sequence[str],
    form: str,
    ordering: Ordering = AS_IT_COMES,
) -> None:
    if list(by) == ["task"] and ordering.limit and ordering.sort in (None, "cost"):
        # One more than is shown, to learn whether any are left out.
        report = dearest_tasks_report(database, selection, ordering.limit + 1)
        # The report's own order goes by currency first, and could put that one at the top.
        ordering = ordering._replace(sort="cost")
    else:
        report = cost_report(database, selection, by)
    columns: Columns = {
        "calls": lambda row: f"{row['calls']:,}",
        "prompt": lambda row: figures.count(row["prompt_tokens"]),
        "output": lambda row: figures.count(row["completion_tokens"]),
    }
    if any(total["cache_read_tokens"] or total["cache_write_tokens"] for total in report.totals):
        columns["cached"] = lambda row: figures.share(row["cache_hit_rate"])
    if any(total["cache_hit_calls"] for total in report.totals):
        columns["hits"] = lambda row: f"{row['cache_hit_calls']:,}"
    if columns.keys() & {"cached", "hits"}:
        columns["saved"] = lambda row: f"{figures.amount(row['cache_savings'])} {row['currency'] or ''}".strip()
    columns["cost"] = figures.cost_of
    print_report(
        report,
        form,
        by,
        FIELDS,
        columns,
        dispensable=("saved", "hits", "output", "cached", "prompt"),
        ordering=ordering,
    )
    if form == "table":
        for total in report.totals:
            _explain_total(total)
        if "model" in by and "request_model" not in by and any(map(_has_only_failures, report.rows)):
            output.note("Failed calls are under the name that was asked for; --by request_model joins the rows.")
    unpriced = sum(total["unpriced_calls"] for total in report.totals)
    incomplete = sum(total["incomplete_calls"] for total in report.totals)
    models = unpriced_models(database, selection) if unpriced else []
    if unpriced:
        _explain_unpriced(unpriced, models)
    if incomplete:
        output.note(f"* Something billable has no rate in {figures.plural(incomplete, 'call')}.")
        output.note("`tallygate calls --flag price_incomplete` lists them.")
    if models or incomplete:
        _suggest_prices(config, database, selection, models)


def _has_only_failures(row: Record) -> bool:
    return bool(row["model"] and row["failed_calls"] == row["calls"])


def _explain_total(total: Record) -> None:
    def amount(name: str) -> str:
        return f"{figures.amount(total[name])} {total['currency']}"

    if total["currency"] and total["app_cost"] != total["cost"]:
        output.note(f"App {amount('app_cost')}, judges {amount('judge_cost')}, evaluation runs {amount('eval_cost')}.")
    if total["cache_hit_calls"]:
        saved = f" Caching saved {amount('cache_savings')} in all." if total["currency"] else ""
        output.note(f"Tallygate's cache answered {figures.plural(total['cache_hit_calls'], 'call')}.{saved}")
    elif total["currency"] and total["cache_savings"] != "0":
        served = figures.share(total["cache_hit_rate"])
        output.note(f"The cache served {served} of prompt tokens and saved {amount('cache_savings')}.")
    if total["estimated_calls"]:
        worth = f", worth {amount('estimated_cost')}" if total["currency"] else ""
        output.note(f"~ includes {figures.plural(total['estimated_calls'], 'call')} with estimated usage{worth}.")


def _explain_unpriced(unpriced: int, models: list[Record]) -> None:
    output.note(f"+ The cost leaves out {figures.plural(unpriced, 'unpriced call')}.")
    without_usage = unpriced - sum(model["calls"] for model in models)
    if without_usage:
        output.note(f"No usage is known for {without_usage:,} of them (interrupted, pending or unreadable).")


def _suggest_prices(config: Config, database: Database, selection: Selection, models: list[Record]) -> None:
    currencies = {name: upstream.currency or "USD" for name, upstream in config.upstreams.items()}
    without_provider = {model["upstream"] for model in models if model["provider"] is None}
    for upstream in sorted(without_provider):
        # The table's prices are in dollars, so a provider would not help an upstream that bills in anything else.
        if currencies.get(upstream, "USD") == "USD":
            output.note(f"Upstream {upstream!r} has no known provider: set `provider` (`local` if it is free).")
    if lines := mends.config_lines(database, selection, models, Catalog(config.models), currencies):
        output.note("To price these models, fill this into the config, then run `tallygate reprice`:\n")
        output.note("\n".join(lines))
