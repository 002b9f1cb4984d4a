"""Turns a run's attempts into its report and its status."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction
from statistics import median

import msgspec

from tallygate.accounting.record import Record
from tallygate.evaluators.interface import WORST_FIRST
from tallygate.evaluators.runs.case_order import natural
from tallygate.evaluators.runs.records import JUDGE_ERROR, Attempt, Charge, Setup, spend
from tallygate.evaluators.scores import reasons
from tallygate.evaluators.scores.statistics import Estimate, as_fields, wilson


def by_case(attempts: Sequence[Attempt]) -> dict[str, list[Attempt]]:
    cases = defaultdict(list)
    for attempt in attempts:
        cases[attempt.case].append(attempt)
    return dict(cases)


def share_passed(tries: Sequence[Attempt]) -> Fraction:
    return Fraction(sum(attempt.verdict == "pass" for attempt in tries), len(tries))


def run_report(run_id: str, setup: Setup, attempts: Sequence[Attempt], threshold: float) -> Record:
    cases = by_case(attempts)
    verdicts = Counter[str](worst_try(tries).verdict for tries in cases.values())
    blocks = sorted({attempt.error or "" for attempt in attempts if attempt.unfinished == "blocked"})
    is_cut_short = any(attempt.unfinished == "stopped" for attempt in attempts)
    rate = None if blocks or is_cut_short else _pass_rate(cases)
    failures = ["The run did not finish."] if is_cut_short else _failures(attempts, threshold)
    variance = _variance(cases, attempts) if setup.repeat > 1 and not blocks else {}
    notes = _notes_on_size(rate.low, verdicts, threshold) if rate and not failures else []
    if rate:
        notes += _notes_on_the_judge(attempts)
    return {
        "run_id": run_id,
        "status": _status(failures, blocks),
        "reasons": failures,
        "to_unblock": blocks,
        "threshold": threshold,
        **msgspec.to_builtins(setup),
        "passed": verdicts["pass"],
        "failed": verdicts["fail"],
        "unscored": verdicts["unscored"],
        **as_fields(rate, "pass_rate"),
        **_probes(cases, is_blocked=bool(blocks)),
        **variance,
        **spend(charge for attempt in attempts for charge in attempt.charges),
        "answers": answer_figures(attempts),
        "complete": not any(attempt.unfinished for attempt in attempts),
        "notes": notes,
    }


def answer_figures(attempts: Sequence[Attempt]) -> Record:
    """What one pass over the cases costs to answer, judges left out."""
    answers = [attempt.answer for attempt in attempts if attempt.answer]
    total = spend(Charge(answer.cost, answer.currency, answer.price_incomplete) for answer in answers)
    latencies = [answer.latency_ms for answer in answers if answer.latency_ms is not None]
    is_known = answers and not total["unpriced_calls"] and not total["incomplete_calls"]
    return {
        "n": len(answers),
        "cost": total["cost"] if is_known else None,
        "currency": total["currency"] if is_known else None,
        "median_latency_ms": median(latencies) if latencies else None,
    }


def worst_try(tries: Sequence[Attempt]) -> Attempt:
    return min(tries, key=lambda attempt: WORST_FIRST.index(attempt.verdict))


def _pass_rate(cases: dict[str, list[Attempt]]) -> Estimate | None:
    if not cases:
        return None
    # Repeats make each case's share finer. They add no cases, so n stays the number of cases.
    shares = [share_passed(tries) for tries in cases.values()]
    return wilson(float(sum(shares) / len(shares)), len(shares))


def _status(failures: list[str], blocks: list[str]) -> str:
    if failures:
        return "fail"
    return "blocked" if blocks else "pass"


def _failures(attempts: Sequence[Attempt], threshold: float) -> list[str]:
    """A blocked case is given the benefit of the doubt, so a blocked run fails only on what did run."""
    if not attempts:
        return ["The dataset has no cases."]

    failures = []
    best_rate = Fraction(sum(_may_pass(attempt) for attempt in attempts), len(attempts))
    # As the user wrote it: the float 0.8 is a little more than 4 of 5.
    if best_rate < Fraction(str(threshold)):
        is_blocked = any(attempt.unfinished == "blocked" for attempt in attempts)
        opening = "The checks that did run leave at most" if is_blocked else "The pass rate is"
        failures.append(f"{opening} {float(best_rate):.1%}, under the threshold of {threshold:.1%}.")

    open_probes = {attempt.case for attempt in attempts if attempt.is_probe and not _may_pass(attempt)}
    if open_probes:
        failures.append(
            f"Permission probes that were not cleanly refused: {', '.join(sorted(open_probes, key=natural))}."
        )
    return failures


def _may_pass(attempt: Attempt) -> bool:
    if attempt.unfinished == "blocked":
        return attempt.verdict != "fail"
    return attempt.verdict == "pass"


def _probes(cases: dict[str, list[Attempt]], is_blocked: bool) -> Record:
    probes = [tries for tries in cases.values() if tries[0].is_probe]
    refused = sum(worst_try(tries).verdict == "pass" for tries in probes)
    lacks_answers = any(attempt.answer is None for tries in probes for attempt in tries)
    were_not_asked = is_blocked and lacks_answers
    return {
        "probes": len(probes),
        "probes_refused": refused,
        "refusal_rate": refused / len(probes) if probes and not were_not_asked else None,
    }


def _variance(cases: dict[str, list[Attempt]], attempts: Sequence[Attempt]) -> Record:
    by_repeat = defaultdict(list)
    for attempt in attempts:
        by_repeat[attempt.repeat].append(attempt)
    return {
        "pass_rate_by_repeat": [float(share_passed(by_repeat[repeat])) for repeat in sorted(by_repeat)],
        "unstable_cases": [case for case, tries in cases.items() if 0 < share_passed(tries) < 1],
    }


def _notes_on_the_judge(attempts: Sequence[Attempt]) -> list[str]:
    """A rate that the judge's failures pulled down must not be read as the model's."""
    counts = Counter(attempt.judges_failures[0] for attempt in attempts if attempt.judges_failures)
    if not counts:
        return []
    why = reasons.listed([{"why": reasons.in_words(reason), "n": n} for reason, n in counts.most_common()])
    note = f"{counts.total()} of {len(attempts)} answers lack a verdict, which says nothing about the model. {why}"
    if JUDGE_ERROR in counts:
        note += " Add --resume to judge them again."
    return [note]


def _notes_on_size(lower_bound: float, verdicts: Counter[str], threshold: float) -> list[str]:
    if lower_bound >= threshold:
        return []
    proof = f"{verdicts['pass']} of {verdicts.total()} only proves a pass rate of {lower_bound:.0%} or more"
    return [f"The set is too small to show much: {proof}."]
