"""An upstream has stopped answering, and the apps do not notice because its fallbacks answer for it."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from tallygate.accounting import timestamps
from tallygate.accounting.ledger.call_criteria import SORTS_OF_CALL
from tallygate.accounting.reports import figures
from tallygate.alerts.rules.reading import Reading, Scene, View

# A run of failures may be spread over many windows: traffic has lulls, and an upstream that rests gets only probes.
_LONGEST_RUN = timedelta(hours=1)
_ATTEMPTS = "FROM calls WHERE started_at >= ? AND upstream = ? AND kind = 'app'"
_IS_COVERED = f"{SORTS_OF_CALL['errors']} AND {SORTS_OF_CALL['retried']}"
# A hit is booked under the upstream, which was not asked.
_IS_ANSWER = f"outcome = 'ok' AND NOT COALESCE({SORTS_OF_CALL['cached']}, FALSE)"


def read(scene: Scene, window: timedelta, may_start: bool) -> Iterator[Reading]:
    for name, upstream in scene.config.upstreams.items():
        subject = f"upstream {name}"
        firing_since = scene.firing_since(subject)
        lately = max(window, timedelta(seconds=3 * upstream.rest.seconds))
        if not upstream.fallback or not (firing_since or (may_start and _has_failed(scene, name, scene.now - lately))):
            continue
        since = scene.now - max(lately, _LONGEST_RUN)
        runs = _failures_in_a_row(scene, name, since)
        # Only a long run outlasts a lull, so a seldom used model's stray failure keeps no alert going.
        recently, long_run = timestamps.from_datetime(scene.now - lately), upstream.rest.after
        counts = [count for count, last in runs if last >= recently or (firing_since and count >= long_run)]
        failures = max(counts, default=0)
        if failures >= (1 if firing_since else long_run):
            summary = f"Upstream {name} failed {figures.plural(failures, 'attempt')} in a row. Its fallbacks stand in."
            yield Reading(subject, True, summary, 1.0, View("/calls", since, {"upstream": name}, {"only": "errors"}))
        elif any(not count for count, _ in runs):
            yield Reading(subject, False, f"Upstream {name} answers again.", 0)


def _has_failed(scene: Scene, upstream: str, since: datetime) -> bool:
    sql = f"SELECT 1 {_ATTEMPTS} AND {_IS_COVERED} LIMIT 1"
    return bool(scene.database.query(sql, [timestamps.from_datetime(since), upstream]))


def _failures_in_a_row(scene: Scene, upstream: str, since: datetime) -> list[tuple[int, str]]:
    """For each model that has failed: how often since its last answer, and when it last did."""
    start = timestamps.from_datetime(since)
    last_answer, last_failure = (f"MAX(CASE WHEN {each} THEN started_at END)" for each in (_IS_ANSWER, _IS_COVERED))
    sql = f"SELECT request_model, {last_answer}, {last_failure} {_ATTEMPTS} GROUP BY 1"
    count = f"SELECT COUNT(*) {_ATTEMPTS} AND request_model = ? AND {_IS_COVERED}"
    return [
        (scene.database.query(count, [answered_at or start, upstream, model])[0][0], failed_at)
        for model, answered_at, failed_at in scene.database.query(sql, [start, upstream])
        if failed_at
    ]
