"""Prints several candidates beside their baseline."""

import textwrap
from decimal import Decimal

import click

from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.cli import output
from tallygate.evaluators.runs import wording
from tallygate.evaluators.runs.candidates import FIELDS

_HEADINGS = ("model", "pass rate (95%)", "n", "median time", "per answer", "saves a month", "standing")
# On two lines, like the rates, so that 80 columns have room for a model's name.
_FOLDED_HEADINGS = ("model", "pass rate\n(95%)", "n", "median\ntime", "per\nanswer", "saves\na month", "standing")
_STANDINGS = {"inconclusive": "too many unscored", "not_run": "blocked or stopped"}


def show(choice: Record, form: str) -> None:
    if form == "json":
        output.print_json(choice)
    elif form == "csv":
        output.print_records(form, FIELDS, choice["candidates"])
    elif form == "markdown":
        click.echo(markdown(choice))
    else:
        _print_table(choice)
        click.echo()
        output.print_facts(_facts(choice))


def _print_table(choice: Record) -> None:
    rows = [_cells(choice, row) for row in choice["candidates"]]
    for cells in rows:
        cells[1] = cells[1].replace(" ", "\n", 1)
        cells[-1] = textwrap.fill(cells[-1], len(_HEADINGS[-1]), break_long_words=False)
    output.print_table(_FOLDED_HEADINGS, rows)


def markdown(choice: Record) -> str:
    table = wording.markdown_table(_HEADINGS, [_cells(choice, row) for row in choice["candidates"]])
    return f"{wording.markdown('Tallygate: candidates', _facts(choice))}\n\n{table}"


def _cells(choice: Record, row: Record) -> list[str]:
    volume = choice["volume"]
    return [
        row["model"],
        figures.rate(row["pass_rate"], row["ci_low"], row["ci_high"]),
        figures.UNKNOWN if row["n"] is None else f"{row['n']:,}",
        figures.milliseconds(row["latency_ms"]),
        _money(row["cost_per_answer"], row["currency"]),
        _money(row["monthly_saving"], volume["currency"] if volume else None),
        _STANDINGS.get(row["standing"], row["standing"].replace("_", " ")),
    ]


def _money(amount: str | None, currency: str | None) -> str:
    return figures.UNKNOWN if amount is None else f"{figures.amount(amount)} {currency or ''}".strip()


def _facts(choice: Record) -> wording.Facts:
    baseline, *rows = choice["candidates"]
    points = f"{choice['margin'] * 100:g}"
    margin = "1 point" if points == "1" else f"{points} points"
    facts = [("choice", _conclusion(choice, baseline, rows, margin))]
    for row in rows:
        if row["standing"] == "too_few_cases":
            needed = row["cases_needed"]
            outlook = f"about {needed:,} cases like these would show it" if needed else "so far it trails by more"
            facts.append(("too few", f"{row['n']:,} cases cannot show {row['model']} within {margin}; {outlook}."))
        if row["unscored"]:
            facts.append(("left out", f"{figures.plural(row['unscored'], 'unscored case')} for {row['model']}."))
    facts.append(("volume", _volume(choice["volume"])))
    facts.append(
        ("runs", ", ".join(f"{row['model']} {row['run_id']} ({row['status']})" for row in choice["candidates"]))
    )
    return facts + [("note", note) for note in choice["notes"]]


def _conclusion(choice: Record, baseline: Record, rows: list[Record], margin: str) -> str:
    chosen = next((row for row in rows if row["model"] == choice["recommended"]), None)
    if chosen is None and any(row["standing"] == "no_worse" for row in rows):
        return "None is named, as those that are no worse have no price that can be compared."
    if chosen is None:
        return f"None is shown to be within {margin} of the baseline."
    said = f"{chosen['model']} is the cheapest that is shown to be within {margin} of the baseline."
    can_compare = baseline["cost_per_answer"] is not None and baseline["currency"] == chosen["currency"]
    if can_compare and Decimal(chosen["cost_per_answer"]) >= Decimal(baseline["cost_per_answer"]):
        said += " It costs no less than the baseline."
    return said


def _volume(volume: Record | None) -> str:
    if volume is None:
        return "No saving is given: the last week has no calls like the baseline's, priced in one currency."
    which = "; ".join(f"{name}={','.join(values)}" for name, values in volume["filters"].items())
    calls, days = figures.plural(volume["calls"], "call"), figures.plural(volume["days"], "day")
    return f"{_money(volume['monthly_cost'], volume['currency'])} a month, from {calls} in the last {days} ({which})"
