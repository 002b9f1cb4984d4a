"""An agent is going round in circles: some calls have the flag `loop`."""

from collections.abc import Iterator

from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.alert_settings import Rule
from tallygate.alerts.causes import Suspects
from tallygate.alerts.rules.reading import Reading, Scene, View, in_words

_IS_IN_A_LOOP = "CAST(flags AS TEXT) LIKE '%\"loop\"%'"


def read(rule: Rule, scene: Scene) -> Iterator[Reading]:
    selection = Selection(scene.now - rule.span, scene.now)
    where, params = selection.where(scene.database)
    [(calls,)] = scene.database.query(f"SELECT COUNT(*) FROM calls WHERE {where} AND {_IS_IN_A_LOOP}", params)
    if calls:
        summary = f"A loop has made {figures.plural(calls, 'call')} in the last {in_words(rule.span)}."
        suspects = Suspects(selection, ("session", "user", "key", "tags", "model"), _IS_IN_A_LOOP)
        yield Reading("loops", True, summary, calls, View("/tasks", selection.since, {}, {"only": "looped"}), suspects)
