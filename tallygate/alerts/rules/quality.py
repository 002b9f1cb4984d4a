"""An evaluator's pass rate is surely under the line. Answers with no verdict never count as failures."""

from collections.abc import Iterator

from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.reports import figures
from tallygate.alert_settings import Rule
from tallygate.alerts.causes import Suspects
from tallygate.alerts.rules.reading import Reading, Scene, View, in_words
from tallygate.evaluators.scores.quality_report import quality_report
from tallygate.evaluators.scores.statistics import wilson

# The interval is looked at again and again, and with fewer verdicts it would too often be wrong once.
FEWEST_VERDICTS = 10
_FAILED = (
    "forced = 0 AND EXISTS (SELECT 1 FROM scores WHERE call_id = calls.id "
    "AND evaluator = ? AND evaluator_version = ? AND verdict = 'fail')"
)


def is_too_low(total: Record, below: float, was_firing: bool) -> bool:
    """`total` is a row of the quality report."""
    if was_firing:
        return bool(total["scored_pass_rate"] < below)
    if total["scored"] < FEWEST_VERDICTS or total["scored_ci_high"] >= below:
        return False
    if total["too_many_unscored"]:
        # A judge may fail on just the good answers. So it must hold even if all that it failed on had passed.
        seen = total["n"] - total["skipped"]
        return wilson(1 - total["failed"] / seen, seen).high < below
    return True


def read(rule: Rule, scene: Scene) -> Iterator[Reading]:
    selection = Selection(scene.now - rule.span, scene.now)
    for total in quality_report(scene.database, selection, []).totals:
        name, version = total["evaluator"], total["evaluator_version"]
        if not total["scored"] or _spelt_one_way(rule.evaluator or name) != _spelt_one_way(name):
            continue
        subject = f"{name} {version}"
        rate = figures.rate(total["scored_pass_rate"], total["scored_ci_low"], total["scored_ci_high"])
        summary = (
            f"{name} passed {rate} of {figures.plural(total['scored'], 'scored answer')} in the last "
            f"{in_words(rule.span)}; the limit is {figures.share(rule.below)}."
        )
        is_firing = is_too_low(total, rule.below, scene.firing_since(subject) is not None)
        suspects = Suspects(selection, ("model", "prompt", "tags", "key", "user"), _FAILED, [name, version])
        view = View("/quality", selection.since, options={"evaluator": name})
        yield Reading(subject, is_firing, summary, total["scored_pass_rate"], view, suspects)


def _spelt_one_way(name: str) -> str:
    return name.lower().replace("-", "_")
