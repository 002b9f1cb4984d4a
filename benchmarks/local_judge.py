"""Measures the local judge beside two baselines: python -m benchmarks.local_judge FILE... [--rows 40]

Each baseline is given the threshold that is best on the very rows that it is measured on, which flatters it.
"""

import argparse
import asyncio
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, quantiles

from benchmarks import labelled
from benchmarks.labelled import Row
from tallygate.evaluators.judges.local import CannotRead, LocalJudge
from tallygate.evaluators.judges.local.judge import PASS_MARK
from tallygate.evaluators.judges.local.scoring import default_weights, score
from tallygate.evaluators.scores.statistics import auc
from tallygate.evaluators.settings import UNSURE

RESAMPLES = 1000
WORD = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+")
COLUMNS = ("Set", "Rows", "Length", "Word overlap", "Judge", "Judge's AUC", "Unsure", "Judge, where sure")


def overlap(row: Row) -> float:
    """The share of the answer's words that the context has. For relevance, of the question's that the answer has."""
    texts = (row["question"], row["answer"]) if "relevant" in row else (row["answer"], " ".join(row["context"]))
    wanted, given = (set(WORD.findall(text.lower())) for text in texts)
    return len(wanted & given) / max(1, len(wanted))


def balanced_accuracy(results: Sequence[tuple[bool, bool]]) -> float:
    """Each result is a label and a verdict."""
    kinds = [[verdict == label for label, verdict in results if label == kind] for kind in (True, False)]
    return fmean(map(fmean, kinds)) if all(kinds) else float("nan")


def best_verdicts(rows: Sequence[Row], values: Sequence[float]) -> list[bool]:
    labels = [labelled.label(row) for row in rows]
    choices = [[sign * value >= sign * mark for value in values] for mark in sorted(set(values)) for sign in (1, -1)]
    return max(choices, key=lambda verdicts: balanced_accuracy(list(zip(labels, verdicts, strict=True))))


def with_interval(rows: Sequence[Row], verdicts: Sequence[bool]) -> str:
    """Answers to one question, or from one article, are not independent. They are resampled together."""
    topics = defaultdict(list)
    for row, verdict in zip(rows, verdicts, strict=True):
        topics[row.get("question") or str(row["context"])].append((labelled.label(row), verdict))
    groups = list(topics.values())
    chance = random.Random(0)
    samples = (chance.choices(groups, k=len(groups)) for _ in range(RESAMPLES))
    low, *_, high = quantiles([balanced_accuracy(joined(sample)) for sample in samples], n=40)
    return f"{balanced_accuracy(joined(groups)):.3f} ({low:.2f}-{high:.2f})"


def joined(groups: Sequence[list[tuple[bool, bool]]]) -> list[tuple[bool, bool]]:
    return [result for group in groups for result in group]


def figures(scored: Sequence[tuple[Row, float]]) -> list[str]:
    rows = [row for row, _ in scored]
    area = auc(*([value for row, value in scored if labelled.label(row) == kind] for kind in (True, False)))
    low, high = UNSURE
    sure = [(labelled.label(row), value >= PASS_MARK) for row, value in scored if not low <= value <= high]
    return [
        str(len(rows)),
        with_interval(rows, best_verdicts(rows, [len(row["answer"]) for row in rows])),
        with_interval(rows, best_verdicts(rows, [overlap(row) for row in rows])),
        with_interval(rows, [value >= PASS_MARK for _, value in scored]),
        f"{area.value:.3f}" if area else "",
        f"{1 - len(sure) / len(rows):.0%}",
        f"{balanced_accuracy(sure):.3f}",
    ]


async def measure(judge: LocalJudge, sets: dict[str, list[Row]]) -> None:
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for name, rows in sets.items():
        scored = []
        for row in rows:
            with suppress(CannotRead):
                scored.append((row, score(await judge.read(labelled.question(row)), default_weights())))
        print("|", " | ".join([name, *(figures(scored) if scored else ["0"])]), "|", flush=True)
    await judge.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="rows with question, context, answer and a label")
    parser.add_argument("--model", default="default", help="a hub name or a folder")
    parser.add_argument("--half", choices=labelled.HALVES, default="all", help="the tuning half was fitted on")
    parser.add_argument("--rows", type=int, help="at most this many rows of each file")
    options = parser.parse_args()
    sets = {path.name.partition(".")[0]: labelled.read(path, options.half)[: options.rows] for path in options.files}
    asyncio.run(measure(LocalJudge(options.model), sets))


if __name__ == "__main__":
    main()
