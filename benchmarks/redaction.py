"""What the presets blank in ordinary text, and how fast: `python -m benchmarks.redaction FILE.jsonl[.gz] ...`.

The rows need `question`, `context` and `answer`. Each find is printed with its surroundings, to be read.
"""

import gzip
import json
import re
import sys
import time
from pathlib import Path

from tallygate.evaluators.redaction.presets import PRESETS
from tallygate.evaluators.redaction.redactor import Redactor


def texts_in(path: Path) -> list[str]:
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    rows = map(json.loads, data.splitlines())
    return [text for row in rows for text in (row["question"], *row["context"], row["answer"]) if text]


def main() -> None:
    texts = sorted({text for name in sys.argv[1:] for text in texts_in(Path(name))})
    for preset, shapes in PRESETS.items():
        finds = {}
        for text in texts:
            for start, end in (span for shape in shapes for span in shape.spans(text)):
                finds[text[start:end]] = (text[max(0, start - 25) : start], text[end : end + 10])
        print(f"{preset}: {len(finds)} distinct finds")
        for found, (before, after) in finds.items():
            print("   ", " ".join(f"{before}«{found}»{after}".split()))
    redactor = Redactor([re.compile(name) for name in PRESETS])
    started = time.process_time()
    for text in texts:
        redactor.text(text)
    millions = sum(map(len, texts)) / 1e6
    print(f"{millions:.1f} million characters; {(time.process_time() - started) / millions:.2f} s of CPU for a million")


if __name__ == "__main__":
    main()
