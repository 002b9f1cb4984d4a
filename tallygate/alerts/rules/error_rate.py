"""Too many of the apps' requests end in a provider's error or a time-out."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from tallygate.accounting import timestamps
from tallygate.accounting.ledger.call_criteria import REFUSED_AFTER_FAILURE, SORTS_OF_CALL
from tallygate.accounting.ledger.rollups import IS_BATCH_LINE
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.alert_settings import Rule
from tallygate.alerts.causes import Suspects
from tallygate.alerts.rules import covered_outage
from tallygate.alerts.rules.reading import Reading, Scene, View, in_words
from tallygate.evaluators.scores.statistics import wilson

FEWEST_FAILURES = 5
# A lull in the traffic is no sign of recovery, so an alert outlasts a few empty windows.
_QUIET_WINDOWS = 3
_SUBJECT = "requests"
_FAILED = f"({SORTS_OF_CALL['errors']} OR {REFUSED_AFTER_FAILURE})"
# A request is its last attempt. It counts when it ends: one that times out may have begun before the window did.
_IS_REQUEST = (
    f"kind = 'app' AND (outcome <> 'rejected' OR {REFUSED_AFTER_FAILURE}) AND NOT {SORTS_OF_CALL['retried']} "
    f"AND completed_at >= ? AND NOT {IS_BATCH_LINE}"
)


def is_too_high(failed: int, requests: int, above: float, was_firing: bool) -> bool:
    if was_firing:
        return failed > above * requests
    return failed >= FEWEST_FAILURES and wilson(failed / requests, requests).low > above


def read(rule: Rule, scene: Scene) -> Iterator[Reading]:
    of_requests = list(_read_requests(rule, scene))
    yield from of_requests
    # Where the apps see the errors too, one message is enough.
    yield from covered_outage.read(scene, rule.span, may_start=not any(each.is_firing for each in of_requests))


def _read_requests(rule: Rule, scene: Scene) -> Iterator[Reading]:
    was_firing = scene.firing_since(_SUBJECT) is not None
    timeouts = [upstream.timeouts for upstream in scene.config.upstreams.values()]
    longest_wait = timedelta(seconds=max(each.connect + each.first_byte + each.idle for each in timeouts))
    for span in (rule.span, _QUIET_WINDOWS * rule.span) if was_firing else (rule.span,):
        selection = Selection(scene.now - span - longest_wait, scene.now)
        ended_since = timestamps.from_datetime(scene.now - span)
        where, params = selection.where(scene.database)
        counts = f"COUNT(*), COUNT(CASE WHEN {_FAILED} THEN 1 END), MIN(started_at)"
        sql = f"SELECT {counts} FROM calls WHERE {where} AND {_IS_REQUEST}"
        [(requests, failed, first)] = scene.database.query(sql, [*params, ended_since])
        if not requests:
            continue
        rate = failed / requests
        summary = (
            f"{figures.share(rate)} of requests failed in the last {in_words(span)} ({failed:,} of {requests:,}); "
            f"the limit is {figures.share(rule.above)}."
        )
        dimensions = ("upstream", "request_model", "key", "user", "tags")
        suspects = Suspects(selection, dimensions, f"{_FAILED} AND {_IS_REQUEST}", [ended_since])
        view = View("/calls", datetime.fromisoformat(first), options={"only": "errors"})
        is_firing = is_too_high(failed, requests, rule.above or 0, was_firing)
        yield Reading(_SUBJECT, is_firing, summary, rate, view, suspects)
        return
