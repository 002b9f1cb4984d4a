"""`tallygate report cost`."""

import json
from collections.abc import Sequence

from tallygate.accounting import figures
from tallygate.accounting.cost_report import FIELDS, CostReport, Record, cost_report, unpriced_models
from tallygate.accounting.database import Database
from tallygate.accounting.selection import Selection
from tallygate.cli import output

_MOST_MODELS_NAMED = 10


def show(database: Database, selection: Selection, by: Sequence[str], form: str) -> None:
    report = cost_report(database, selection, by)
    if form == "json":
        output.print_json(report)
    elif form == "csv":
        output.print_records(form, list(dict.fromkeys([*by, *FIELDS])), report.rows)
    elif report.rows:
        _print_table(report, by)
    else:
        output.note("No calls match. Point an app's base URL at the proxy, or widen --since and --where.")
    if unpriced := sum(total["unpriced_calls"] for total in report.totals):
        _explain_unpriced(unpriced, unpriced_models(database, selection))


def _print_table(report: CostReport, by: Sequence[str]) -> None:
    rows = [[*(row[name] or "(none)" for name in by), *_figures(row)] for row in report.rows]
    totals = [["total", *[""] * (len(by) - 1), *_figures(total)] for total in report.totals]
    headings = [*by, "calls", "prompt", "output", "cost"]
    output.print_table(headings, rows, names=range(len(by)), footers=totals, dispensable=("output", "prompt"))
    if estimated := sum(total["estimated_calls"] for total in report.totals):
        output.note(f"~ includes estimated usage: {figures.plural(estimated, 'call')}.")


def _figures(row: Record) -> list[str]:
    cost = "unpriced"
    if row["cost"] is not None:
        about, more = "~" if row["estimated_calls"] else "", "+" if row["unpriced_calls"] else ""
        cost = f"{about}{figures.amount(row['cost'])}{more} {row['currency'] or ''}".strip()
    return [f"{row['calls']:,}", figures.count(row["prompt_tokens"]), figures.count(row["completion_tokens"]), cost]


def _explain_unpriced(unpriced: int, models: list[Record]) -> None:
    output.note(f"+ leaves out {figures.plural(unpriced, 'unpriced call')}.")
    if other := unpriced - sum(model["calls"] for model in models):
        output.note(f"No usage is known for {other:,} of them (interrupted, pending, or with an unreadable reply).")
    if not models:
        return
    for upstream in sorted({model["upstream"] for model in models if model["provider"] is None}):
        output.note(f"Upstream {upstream!r} has no known provider: set its `provider` (`local` if it is free).")
    output.note("To price these models, fill this in, add it to the config and run `tallygate reprice`:\n\nmodels:")
    for name in list(dict.fromkeys(model["model"] for model in models))[:_MOST_MODELS_NAMED]:
        output.note(f"  {json.dumps(name, ensure_ascii=False)}:")
        output.note("    price: {currency: USD, per: 1000000, input: RATE, output: RATE}")
