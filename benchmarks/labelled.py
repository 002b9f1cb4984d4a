"""Reads the labelled files on which the local judge is fitted and measured."""

import gzip
import json
from pathlib import Path
from typing import Any

from tallygate.evaluators import Document
from tallygate.evaluators.judges.questions import IsRelevant, IsSupported

Row = dict[str, Any]
HALVES = {"all": (0, 1), "tuning": (0,), "held-out": (1,)}


def read(path: Path, half: str = "all") -> list[Row]:
    opened = gzip.open if path.suffix == ".gz" else open
    with opened(path, "rt", encoding="utf-8") as lines:
        # Labels alternate, so the halves take turns by pairs.
        return [json.loads(line) for place, line in enumerate(lines) if place // 2 % 2 in HALVES[half]]


def label(row: Row) -> bool:
    return bool(row["relevant"] if "relevant" in row else row["supported"])


def question(row: Row) -> IsSupported | IsRelevant:
    if "relevant" in row:
        return IsRelevant(query=row["question"], documents=[], response=row["answer"])
    documents = [Document(text=text) for text in row["context"]]
    return IsSupported(query=row.get("question", ""), documents=documents, claim=row["answer"])
