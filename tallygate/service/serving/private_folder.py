"""A folder under the shared temporary one, which may be emptied while a proxy runs."""

import os
import stat
from pathlib import Path


def make_private(folder: Path) -> None:
    """Makes it if it is missing. Its name is no secret, so another user may have made it first: that is an OSError."""
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not this user's alone")
