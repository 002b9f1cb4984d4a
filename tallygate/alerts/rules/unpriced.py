"""A model is in use whose cost is missing from the books, wholly or in part."""

from collections.abc import Iterator

from tallygate.accounting.ledger.rollups import HAS_NO_PRICE, PRICE_IS_INCOMPLETE
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.alert_settings import Rule
from tallygate.alerts.alert import shown
from tallygate.alerts.causes import Suspects
from tallygate.alerts.rules.reading import Reading, Scene, View, in_words

# The first condition is that of an index.
_LACKS_A_PRICE = f"(cost IS NULL OR left_out IS NOT NULL) AND ({HAS_NO_PRICE} OR {PRICE_IS_INCOMPLETE})"
_MODEL = "COALESCE(model, request_model, '')"


def read(rule: Rule, scene: Scene) -> Iterator[Reading]:
    selection = Selection(scene.now - rule.span, scene.now)
    where, params = selection.where(scene.database)
    sql = f"SELECT {_MODEL}, COUNT(*), COUNT(cost) FROM calls WHERE {where} AND {_LACKS_A_PRICE} GROUP BY 1"
    for model, calls, priced_in_part in scene.database.query(sql, params):
        is_only_in_part = priced_in_part == calls
        target = f"to model {shown(model)}" if model else "with no model"
        summary = (
            f"{figures.plural(calls, 'call')} {target} in the last {in_words(rule.span)} had "
            f"{'an incomplete' if is_only_in_part else 'no'} price. Add its rates, and run tallygate reprice."
        )
        view = View(
            "/calls", selection.since, {"model": model}, {"only": "incomplete" if is_only_in_part else "unpriced"}
        )
        suspects = Suspects(selection, ("key", "user", "tags"), f"{_LACKS_A_PRICE} AND {_MODEL} = ?", [model])
        yield Reading(model, True, summary, calls, view, suspects)
