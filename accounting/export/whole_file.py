"""Writes a file under another name, and gives it its own only when it is complete."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Gives the path to write to. If the body fails, whatever was at `path` stays as it was."""
    # Beside the file, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".tallygate-export-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
