"""Makes the local judge's weights.json: python -m benchmarks.fit_local_judge FOLDER

FOLDER holds the labelled sets that docs/local-judge.md names. No row that is reported there is read.
"""

import argparse
import asyncio
import json
from pathlib import Path
from typing import NamedTuple

from benchmarks import labelled
from tallygate.evaluators.judges.local import LocalJudge
from tallygate.evaluators.judges.local.fitting import Example, balancing, regress
from tallygate.evaluators.judges.local.scoring import WEIGHTS_FILE


class Source(NamedTuple):
    file: str
    half: str = "all"
    every: int = 1
    """A few weights need no more than a few hundred rows."""
    importance: float = 1
    """Of the set as a whole, whatever its size."""


SIGNS = {
    "support_english": ("bias", "model", "new_count", "new_number", "new_name", "new_in_answer"),
    "support_chinese": ("bias", "model", "new_pairs", "new_number"),
    "relevance_english": ("bias", "model", "unmet"),
}
# The Chinese rows have hardly any changed numbers, so fitting would let shared words outweigh one.
CHOSEN = {"support_chinese": {"doubted_number": -4.0}}
SOURCES = {
    "support_english": [
        Source("train/ragtruth_qa.jsonl.gz", importance=3),
        Source("train/ragtruth_summary.jsonl.gz", importance=3),
        Source("begin.jsonl", "tuning"),
        Source("summedits.jsonl", "tuning"),
        Source("wice.jsonl", "tuning"),
    ],
    "support_chinese": [Source("train/citecheck_zh.jsonl.gz", every=3)],
    "relevance_english": [Source("train/feedbackqa.jsonl.gz", every=3)],
}


async def examples_from(judge: LocalJudge, folder: Path, source: Source, recipe: str) -> list[Example]:
    examples = []
    for row in labelled.read(folder / source.file, source.half)[:: source.every]:
        reading = await judge.read(labelled.question(row))
        if reading.recipe == recipe and reading.parts:
            examples.append(Example(reading, labelled.label(row)))
    return examples


async def fit_recipe(judge: LocalJudge, folder: Path, recipe: str) -> dict[str, float]:
    examples: list[Example] = []
    importance: list[float] = []
    for source in SOURCES[recipe]:
        own = await examples_from(judge, folder, source, recipe)
        print(f"{source.file}: {len(own)} rows", flush=True)
        examples += own
        importance += [source.importance * share / len(own) for share in balancing(own)]
    scale = len(examples) / sum(importance)
    return regress(examples, [scale * each for each in importance], dict.fromkeys(SIGNS[recipe], 0.0))


async def fit_all(folder: Path) -> None:
    judge = LocalJudge()
    weights = {recipe: await fit_recipe(judge, folder, recipe) | CHOSEN.get(recipe, {}) for recipe in SIGNS}
    await judge.close()
    WEIGHTS_FILE.write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    asyncio.run(fit_all(parser.parse_args().folder))
