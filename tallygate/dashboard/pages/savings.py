"""Where money can be saved, and what prompt tokens are spent on."""

from functools import partial

from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Selection, check_dimension
from tallygate.accounting.prices.catalog import Catalog
from tallygate.accounting.prices.price_table import PriceTable
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures, token_report
from tallygate.accounting.reports.savings.report import FIELDS, savings_report
from tallygate.accounting.shape import PARTS
from tallygate.config import Config
from tallygate.dashboard import drill_down, scope
from tallygate.dashboard.tables import Cell, Column, Table
from tallygate.dashboard.visit import Page, Visit
from tallygate.evaluators.runs.swaps import proven_swaps

_MOST_SHOWN = 20
_TITLES = {
    "uncached_prefix": "A repeated prefix is not cached",
    "unread_cache_write": "Cache writes are never read",
    "duplicate_request": "Identical requests",
    "unused_tools": "Tools that are never used",
    "loop": "Agents in a loop",
    "wasted_output": "Output that was cut off or abandoned",
    "cheaper_model": "A cheaper model did as well",
}
# The books mark calls of these sorts. The other findings lead to all the calls of their feature.
_SORT_OF_CALL = {"loop": "looped", "wasted_output": "wasted"}
_LISTED = {"loop": "every looping call", "wasted_output": "every cut-off or abandoned answer"}


def page(visit: Visit) -> Page:
    database = visit.database
    dimensions = [*visit.tag_dimensions, "model", "prompt", "prompt_version", "key", "user"]
    by = check_dimension(visit.address.get("by") or dimensions[0])
    shown = scope.for_sums(visit, visit.selection, ["model"])
    # Runs belong to no team.
    swaps = [] if visit.viewer.tags else proven_swaps(database)
    report = savings_report(database, shown.selection, _pricer(visit.config), swaps)
    tokens_shown = scope.for_sums(visit, visit.selection, [by])
    # The judges' calls are not examined.
    of_apps = drill_down.narrowed(shown.selection, "kind", "app")
    values = {
        "report": report,
        "titles": _TITLES,
        "savings": Table("savings", FIELDS, report.rows, most_shown=_MOST_SHOWN),
        "calls_link": partial(_calls_link, visit, of_apps),
        "calls_of_apps": drill_down.link(visit, of_apps, sort="cost"),
        "listed": lambda row: _LISTED.get(row["kind"], "every call"),
        "scope": shown,
        "by": by,
        "dimensions": list(dict.fromkeys([*dimensions, by])),
        "tokens": _tokens(visit, tokens_shown, by),
        "tokens_scope": tokens_shown,
    }
    return Page("savings.html", values)


def _pricer(config: Config) -> Pricer:
    currencies = {name: upstream.currency for name, upstream in config.upstreams.items() if upstream.currency}
    return Pricer(Catalog(config.models), PriceTable(config.path(config.price_table)), currencies)


def _calls_link(visit: Visit, calls: Selection, row: Record) -> str:
    """The calls among which an entry's own are."""
    if row["currency"]:
        calls = drill_down.narrowed(calls, "currency", row["currency"])
    for condition in row["filters"]:
        dimension, _, value = condition.partition("=")
        # A swap is of the model that is asked for, whichever of its snapshots answers.
        is_a_swap = row["kind"] == "cheaper_model"
        calls = drill_down.narrowed(calls, dimension if is_a_swap else drill_down.exactly(dimension), value)
    return drill_down.link(visit, calls, only=_SORT_OF_CALL.get(row["kind"]), sort="cost")


def _tokens(visit: Visit, shown: scope.Scope, by: str) -> Table:
    def link(row: Record) -> str | None:
        if by in PERIOD_FORMATS:
            return None
        calls = drill_down.narrowed(shown.selection, drill_down.exactly(by), row[by])
        return drill_down.link(visit, calls, sort="cost")

    def share(part: str, row: Record) -> str:
        return figures.rough_share(row[part], row["prompt_tokens"])

    report = token_report.token_report(visit.database, shown.selection, [by])
    columns = [
        Column(by, lambda row: Cell(row[by] or "(none)", link(row)), "name"),
        Column("Prompt tokens", lambda row: Cell(figures.count(row["prompt_tokens"]), link(row))),
    ]
    for part in PARTS:
        if any(total[part] for total in report.totals):
            columns.append(Column(part.replace("_", " ").capitalize(), partial(share, part)))
    return Table("tokens", (by, *token_report.FIELDS), report.rows, columns, _MOST_SHOWN)
