"""An upstream has stopped answering, and the apps do not notice because its fallbacks answer for it."""

from collections.abc import Iterator
from datetime import timedelta

from tallygate.accounting import timestamps
from tallygate.accounting.ledger.call_criteria import SORTS_OF_CALL
from tallygate.accounting.reports import figures
from tallygate.alerts.rules.reading import Reading, Scene, View


def read(scene: Scene, window: timedelta, may_start: bool) -> Iterator[Reading]:
    for name, upstream in scene.config.upstreams.items():
        subject = f"upstream {name}"
        firing_since = scene.firing_since(subject)
        if not upstream.fallback or not (firing_since or may_start):
            continue
        # While it rests, only a probe now and then reaches it.
        since = scene.now - max(window, timedelta(seconds=3 * upstream.rest.seconds))
        failures = _failures_in_a_row(scene, name, timestamps.from_datetime(since))
        if failures >= (1 if firing_since else upstream.rest.after):
            summary = f"Upstream {name} failed {figures.plural(failures, 'attempt')} in a row. Its fallbacks stand in."
            yield Reading(subject, True, summary, 1.0, View("/calls", since, {"upstream": name}, {"only": "errors"}))


def _failures_in_a_row(scene: Scene, upstream: str, since: str) -> int:
    """For the model that has the most of them since its last answer."""
    recent = "FROM calls WHERE started_at >= ? AND upstream = ? AND kind = 'app'"
    is_covered = f"{SORTS_OF_CALL['errors']} AND CAST(flags AS TEXT) LIKE '%retried%'"
    sql = (
        f"SELECT request_model, MAX(CASE WHEN outcome = 'ok' THEN started_at END) {recent} "
        f"GROUP BY 1 HAVING COUNT(CASE WHEN {is_covered} THEN 1 END) > 0"
    )
    most = 0
    for model, last_answer in scene.database.query(sql, [since, upstream]):
        count = f"SELECT COUNT(*) {recent} AND request_model = ? AND {is_covered}"
        most = max(most, scene.database.query(count, [last_answer or since, upstream, model])[0][0])
    return most
