"""Real providers' traffic, which lives outside the repository."""

import json
import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("TALLYGATE_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data") / "recorded"
needs_recordings = pytest.mark.skipif(not FOLDER.is_dir(), reason="no recorded traffic; set TALLYGATE_TEST_DATA")


def rows(name="exchanges.jsonl"):
    with (FOLDER / name).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]
