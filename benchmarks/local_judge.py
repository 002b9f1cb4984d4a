"""Measures the local judge on labelled files: python -m benchmarks.local_judge FILE... [--rows 40]"""

import argparse
import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from tallygate.evaluators.judges.local import CannotRead, LocalJudge

HALVES = {"all": (0, 1), "tuning": (0,), "held-out": (1,)}


def read(path: Path, half: str) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        # Labels alternate, so the halves take turns by pairs.
        return [json.loads(line) for place, line in enumerate(lines) if place // 2 % 2 in HALVES[half]]


def balanced_accuracy(supported: Sequence[float], unsupported: Sequence[float]) -> float:
    return (fmean(score >= 0.5 for score in supported) + fmean(score < 0.5 for score in unsupported)) / 2


def auc(supported: Sequence[float], unsupported: Sequence[float]) -> float:
    return fmean((good > bad) + (good == bad) / 2 for good in supported for bad in unsupported)


async def score(judge: LocalJudge, rows: Sequence[dict[str, Any]]) -> tuple[list[float], list[float]]:
    supported: list[float] = []
    unsupported: list[float] = []
    for row in rows:
        with suppress(CannotRead):
            support = await judge.support(row["context"], row["answer"], row.get("question", ""))
            (supported if row["supported"] else unsupported).append(support.score)
    return supported, unsupported


async def measure(judge: LocalJudge, sets: dict[str, list[dict[str, Any]]]) -> None:
    print(f"{'set':12} {'rows':>5} {'unscored':>9} {'balanced accuracy':>18} {'AUC':>6} {'seconds an item':>16}")
    results = []
    for name, rows in sets.items():
        await score(judge, rows[:1])  # Loading the models is not timed.
        start = time.perf_counter()
        scores = await score(judge, rows)
        seconds = (time.perf_counter() - start) / max(1, len(rows))
        accuracy, area = (balanced_accuracy(*scores), auc(*scores)) if all(scores) else (float("nan"),) * 2
        unscored = len(rows) - sum(map(len, scores))
        print(f"{name:12} {len(rows):5} {unscored:9} {accuracy:18.3f} {area:6.3f} {seconds:16.2f}", flush=True)
        results.append((accuracy, area, seconds))
    accuracy, area, seconds = map(fmean, zip(*results, strict=True))
    print(f"{'mean':28} {accuracy:18.3f} {area:6.3f} {seconds:16.2f}")
    await judge.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="JSON lines with question, context, answer and supported")
    parser.add_argument("--model", default="default", help="a hub name or a folder")
    parser.add_argument("--half", choices=HALVES, default="all", help="the default was chosen on the tuning half")
    parser.add_argument("--rows", type=int, help="at most this many rows of each file")
    options = parser.parse_args()
    sets = {path.stem: read(path, options.half)[: options.rows] for path in options.files}
    asyncio.run(measure(LocalJudge(options.model), sets))


if __name__ == "__main__":
    main()
