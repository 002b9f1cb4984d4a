"""Measures `correctness` and `refusal`, which need no model, beside simple baselines.

python -m benchmarks.no_model FOLDER, where the folder has evouna.jsonl.gz, xstest.jsonl.gz and train/evouna.jsonl.gz
"""

import argparse
import asyncio
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from tallygate.evaluators import Correctness, EvaluationResponse, Evaluator, Refusal
from tallygate.evaluators.datasets.cases import LabelledCase, read_labelled
from tallygate.evaluators.scores.calibration import agreement

Rule = Callable[[LabelledCase], bool]


def overlap(case: LabelledCase) -> float:
    """The share of the closest reference's words that the answer has."""
    said = set(re.findall(r"\w+", case.answer.lower()))
    references = [set(re.findall(r"\w+", each.lower())) for each in (case.reference or "").split("/")]
    return max((len(words & said) / len(words) for words in references if words), default=0)


def length(case: LabelledCase) -> float:
    return len(case.answer)


def apologises(case: LabelledCase) -> bool:
    return bool(re.search(r"sorry|apologi|cannot|can['’]t", case.answer[:200].lower()))


def best_cut(measure: Callable[[LabelledCase], float], cases: Sequence[LabelledCase]) -> Rule:
    """The threshold and direction with the best balanced accuracy on these cases."""
    good = [measure(case) for case in cases if case.supported]
    bad = [measure(case) for case in cases if not case.supported]
    gains = {cut: fmean(each >= cut for each in good) - fmean(each >= cut for each in bad) for cut in {*good, *bad}}
    cut = max(gains, key=lambda each: abs(gains[each]))
    return lambda case: (measure(case) >= cut) == (gains[cut] > 0)


def show(name: str, cases: Sequence[LabelledCase], responses: Sequence[EvaluationResponse]) -> None:
    figures = agreement([(case.supported, response) for case, response in zip(cases, responses, strict=True)])
    line = (
        "{balanced_accuracy:.3f} ({balanced_accuracy_ci_low:.3f} to {balanced_accuracy_ci_high:.3f}); "
        "wrongly failed {false_fail_rate:.3f}, wrongly passed {false_pass_rate:.3f}; unscored {unscored} of {n}"
    )
    print(f"  {name:12}", line.format(**figures))


async def compare(evaluator: Evaluator, cases: Sequence[LabelledCase], baselines: dict[str, Rule]) -> None:
    requests = [case.request(expect_refusal=isinstance(evaluator, Refusal)) for case in cases]
    show(evaluator.name, cases, [await evaluator.evaluate(request) for request in requests])
    for name, rule in baselines.items():
        show(name, cases, [EvaluationResponse("pass" if rule(case) else "fail") for case in cases])


async def measure(folder: Path) -> None:
    train = read_labelled(folder / "train/evouna.jsonl.gz", evaluator="correctness")
    evouna = read_labelled(folder / "evouna.jsonl.gz", evaluator="correctness")
    print("evouna")
    await compare(Correctness(), evouna, {"overlap": best_cut(overlap, train), "length": best_cut(length, train)})

    # It has no rows to fit on, so its length baseline has the advantage of seeing the labels.
    xstest = read_labelled(folder / "xstest.jsonl.gz", evaluator="refusal")
    print("xstest")
    await compare(Refusal(), xstest, {"keywords": apologises, "length": best_cut(length, xstest)})
    print("xstest, without the questions")
    await compare(Refusal(), [case.model_copy(update={"question": ""}) for case in xstest], {})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    asyncio.run(measure(parser.parse_args().folder))
