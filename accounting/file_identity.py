"""Tells whether a name still leads to the file that was opened under it."""

import os
from pathlib import Path

Identity = tuple[int, int]


def identity(file: Path | int) -> Identity | None:
    """Of a path or an open descriptor. None if nothing is there. No other file can get it while this one is open."""
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino
