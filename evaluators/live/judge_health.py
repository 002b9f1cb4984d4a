"""Whether the judges of live answers are working, as far as the ledger tells. Any process can ask."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import Literal, NamedTuple

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.evaluators.interface import NOT_APPLICABLE
from tallygate.evaluators.judges.escalating import PAST_THE_LIMIT
from tallygate.evaluators.live.full_caps import NO_ROOM, SKIPPED_FOR_A_CAP
from tallygate.evaluators.live.job_store import JobStore, Setback
from tallygate.evaluators.live.judge_budget import booked_today
from tallygate.evaluators.scores import reasons
from tallygate.evaluators.scores.score_search import Outcome, ScoreSearch
from tallygate.evaluators.settings import DailyLimit

# One of these is a fault by itself, as it comes only after retries or cannot be mended by them.
_ERRORS = ("judge_error", "blocked", "evaluator_error", "skipped_fault")
FAULTS = (*_ERRORS, "unreadable", "cut_off", "skipped_queue_full")
"""An answer that the judge was unsure of, or that a limit kept from it, is no fault of the judge's."""
FEWEST_FAULTS = 3
# One team's full cap must not hide how the judge fares with the answers of the others.
_NOT_ASKED = (NOT_APPLICABLE, SKIPPED_FOR_A_CAP)

_LATEST_RESULTS = 20
_LONGEST_SILENCE = timedelta(seconds=30)
# Every evaluator scores every sampled call, so one that is this far behind the others has left the config.
_RETIRED_AFTER = timedelta(hours=1)
_CAPS_MATTER_FOR = timedelta(hours=1)

State = Literal["failing", "hanging", "at_limit", "no_worker"]


class Trouble(NamedTuple):
    """Something that keeps answers from getting a verdict now."""

    state: State
    judge: str | None
    evaluators: tuple[str, ...]
    """Empty if it is the matter of all of them."""
    detail: str
    at: str | None = None
    """When it was last seen, or since when answers have waited."""
    call_id: str | None = None
    """The answer on which it was seen."""
    error: str | None = None
    """The last one. Empty if it went with that answer's text."""


def is_failing(faults: int, results: int, fewest: int = FEWEST_FAULTS) -> bool:
    return faults >= fewest and faults > reasons.MOST_UNSCORED * results


def troubles(database: Database, now: datetime, limit: DailyLimit | None) -> list[Trouble]:
    """At most one for each evaluator. Evaluators that share a judge and its trouble are named together."""
    newest = ScoreSearch(database).newest_outcomes()
    results = _by_evaluator(newest)
    found = {}
    for evaluator, outcomes in results.items():
        if trouble := _at_limit(outcomes, now) or _failing(outcomes):
            found[evaluator] = trouble
    for setback in JobStore(database).latest_setbacks():
        if not _has_verdict_since(results.get(setback.evaluator, []), setback.at):
            found[setback.evaluator] = _held_up(setback)

    together = _merged(list(found.values()))
    if limit and not any(trouble.state == "at_limit" for trouble in together):
        together += _spent(database, now, limit)
    is_explained = any(trouble.state in ("failing", "hanging") for trouble in together)
    stalled = [each for each in _stalled(database, now, newest) if each.state == "no_worker" or not is_explained]
    return [*stalled, *together]


def kept_by_caps(database: Database, now: datetime, calls: Selection) -> dict[str, int]:
    """How many of these calls each spend cap has lately kept from a hosted judge. The worst cap comes first."""
    found = ScoreSearch(database).recent_feedback(calls, now - _CAPS_MATTER_FOR, SKIPPED_FOR_A_CAP, NO_ROOM)
    # A score loses its words when its call's text is dropped.
    kept = {(call_id, words.rpartition(NO_ROOM)[2].removesuffix(".") or "spend cap") for call_id, words in found}
    return dict(Counter(sorted(cap for _, cap in kept)).most_common())


def _by_evaluator(newest: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    """What the present version of each present evaluator made of the answers that it applied to, newest first."""
    every = defaultdict(list)
    for outcome in newest:
        every[outcome.evaluator].append(outcome)
    results = {}
    for evaluator, outcomes in every.items():
        last = outcomes[0]
        behind = datetime.fromisoformat(newest[0].at) - datetime.fromisoformat(last.at)
        applied = [each for each in outcomes if each.version == last.version and each.reason not in _NOT_ASKED]
        if applied and behind < _RETIRED_AFTER:
            results[evaluator] = applied
    return results


def _has_verdict_since(outcomes: Sequence[Outcome], moment: str) -> bool:
    # A verdict of the local half of a pair of judges says nothing of the hosted half.
    return any(each.at > moment and each.verdict != "unscored" and each.escalated != 0 for each in outcomes)


def _failing(outcomes: Sequence[Outcome]) -> Trouble | None:
    latest = outcomes[:_LATEST_RESULTS]
    faults = [outcome for outcome in latest if outcome.reason in FAULTS]
    if not faults:
        return None
    is_often = is_failing(len(faults), len(latest), min(FEWEST_FAULTS, len(latest)))
    last = faults[0]
    if _has_verdict_since(latest, last.at):
        # One outage that is over is no trouble. A judge that fails on and off is.
        spells = sum(is_fault for is_fault, _ in groupby(outcome.reason in FAULTS for outcome in latest))
        is_trouble = is_often and spells >= FEWEST_FAULTS
    else:
        is_trouble = is_often or last.reason in _ERRORS
    if not is_trouble:
        return None
    answers = figures.plural(len(latest), "answer")
    detail = f"It gave no verdict on {len(faults)} of the last {answers}. {reasons.in_words(last.reason)}"
    return Trouble("failing", last.judge, (last.evaluator,), detail, last.at, last.call_id, last.feedback)


def _at_limit(outcomes: Sequence[Outcome], now: datetime) -> Trouble | None:
    midnight = timestamps.from_datetime(now.replace(hour=0, minute=0, second=0, microsecond=0))
    for outcome in outcomes:
        is_skipped = outcome.reason == "skipped_daily_limit"
        if outcome.at < midnight or not (is_skipped or outcome.feedback.endswith(PAST_THE_LIMIT)):
            continue
        if _has_verdict_since(outcomes, outcome.at):  # the limit was raised
            return None
        effect = "Sampled answers are skipped" if is_skipped else "The local judge decides alone"
        return Trouble("at_limit", outcome.judge, (outcome.evaluator,), f"{effect} until midnight UTC.", outcome.at)
    return None


def _spent(database: Database, now: datetime, limit: DailyLimit) -> Iterator[Trouble]:
    """The limit is reached before any answer is skipped for it."""
    if booked_today(database, now, limit.currency) >= limit.amount:
        yield Trouble("at_limit", None, (), "No hosted judge is asked until midnight UTC.")


def _held_up(setback: Setback) -> Trouble:
    who = (setback.judge_model, (setback.evaluator,))
    if setback.error is None:
        return Trouble("hanging", *who, "It was asked, and has not answered.", setback.at, setback.call_id)
    detail = "Calls to it fail, and the answers wait to be tried again."
    return Trouble("failing", *who, detail, setback.at, setback.call_id, setback.error)


def _stalled(database: Database, now: datetime, newest: Sequence[Outcome]) -> Iterator[Trouble]:
    """Answers wait, and nothing is being scored."""
    jobs = JobStore(database)
    oldest = jobs.oldest()
    call = CallStore(database).get(oldest) if oldest else None
    if call is None:
        return
    waiting_since = call.completed_at or call.started_at
    last_progress = max(waiting_since, newest[0].at) if newest else waiting_since
    if now - datetime.fromisoformat(last_progress) < _LONGEST_SILENCE:
        return
    state: State = "hanging" if jobs.is_attended(now - _LONGEST_SILENCE) else "no_worker"
    detail = f"Nothing is being scored, with {figures.plural(jobs.pending(), 'answer')} waiting."
    yield Trouble(state, None, (), detail, waiting_since, call.id)


def _merged(found: Sequence[Trouble]) -> list[Trouble]:
    alike = defaultdict(list)
    for trouble in sorted(found, key=lambda trouble: trouble.evaluators):
        # Evaluators that have no judge have nothing in common.
        alike[trouble.state, trouble.judge or trouble.evaluators].append(trouble)
    merged = []
    for group in alike.values():
        last = max(group, key=lambda trouble: trouble.at or "")
        merged.append(last._replace(evaluators=tuple(trouble.evaluators[0] for trouble in group)))
    return merged
