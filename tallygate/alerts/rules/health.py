"""A process is in trouble, or the judges are. A database that cannot be written is the matter of `pulse`."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from tallygate.accounting import timestamps
from tallygate.accounting.reports import figures
from tallygate.alert_settings import Rule
from tallygate.alerts.alert import shown
from tallygate.alerts.roll_call import RollCall
from tallygate.alerts.rules.reading import Reading, Scene, View, in_words
from tallygate.evaluators.interface import NOT_APPLICABLE
from tallygate.evaluators.live.judge_health import FAULTS, FEWEST_FAULTS, is_failing
from tallygate.evaluators.scores import reasons

_LONGEST_QUEUE = timedelta(minutes=30)
_JUDGES = "judges"


def read(rule: Rule, scene: Scene) -> Iterator[Reading]:
    if troubles := RollCall(scene.database).troubles(scene.now):
        yield Reading("processes", True, " ".join(troubles), len(troubles))
    # Once it fires, one fault keeps it firing: a dead judge's answers are given up one by one.
    fewest = 1 if scene.firing_since(_JUDGES) else FEWEST_FAULTS
    findings = [*_failed_scores(rule, scene, fewest), *_stuck_answers(scene, fewest)]
    if findings:
        summary = " ".join(["The judges are failing.", *(words for words, _ in findings)])
        yield Reading(_JUDGES, True, summary, max(count for _, count in findings), View("/quality"))


def _failed_scores(rule: Rule, scene: Scene, fewest: int) -> Iterator[tuple[str, int]]:
    sql = "SELECT evaluator, judge_model, reason, COUNT(*) FROM scores WHERE created_at >= ? GROUP BY 1, 2, 3"
    tallies: dict[tuple[str, str | None], Counter[str]] = {}
    for evaluator, judge, reason, count in scene.database.query(sql, [timestamps.from_datetime(scene.now - rule.span)]):
        if reason != NOT_APPLICABLE:
            tallies.setdefault((evaluator, judge), Counter())[reason] += count
    for (evaluator, judge), tally in tallies.items():
        faults = sum(tally[reason] for reason in FAULTS)
        if is_failing(faults, tally.total(), fewest):
            who = f"{evaluator}, judged by {shown(judge)}," if judge else evaluator
            why = reasons.in_words(max(FAULTS, key=lambda reason: tally[reason]))
            answers = figures.plural(tally.total(), "answer")
            yield f"{who} gave no verdict on {faults:,} of {answers} in the last {in_words(rule.span)}. {why}", faults


def _stuck_answers(scene: Scene, fewest: int) -> Iterator[tuple[str, int]]:
    """A judge that is down leaves no scores for minutes, while its answers are tried again."""
    sql = "SELECT COUNT(*), COALESCE(MAX(attempts), 0) FROM _jobs WHERE attempts > 0"
    [(retried, most_failures)] = scene.database.query(sql)
    # A rate limit makes a working judge try many answers twice, so it is failures of one answer that count.
    if most_failures >= fewest:
        yield f"Calls to the judge have failed for {figures.plural(retried, 'waiting answer')}.", retried
    sql = "SELECT COUNT(*) FROM _jobs WHERE due_at < ?"
    [(overdue,)] = scene.database.query(sql, [timestamps.from_datetime(scene.now - _LONGEST_QUEUE)])
    if overdue:
        yield f"No judge has come for {figures.plural(overdue, 'answer')} in {in_words(_LONGEST_QUEUE)}.", overdue
