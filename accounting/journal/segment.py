"""One file of a journal, as its writer holds it."""

import os
import shutil
from pathlib import Path

from tallygate.accounting.file_identity import identity

_FLAGS = os.O_RDWR | os.O_CREAT | os.O_APPEND


class Segment:
    """It stays open until its entries are booked, so that they can be had back if the file is deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor: int | None = os.open(path, _FLAGS, 0o600)
        self.size = 0
        self.calls = 0
        self._identity = identity(self.descriptor)

    @property
    def is_in_place(self) -> bool:
        return identity(self.path) == self._identity

    @property
    def was_cut_short(self) -> bool:
        written = self.size  # first, as another thread may write meanwhile
        return self.path.stat().st_size < written

    def write(self, data: bytes) -> None:
        assert self.descriptor is not None
        while data:
            written = os.write(self.descriptor, data)
            self.size += written
            data = data[written:]

    def put_back(self) -> None:
        """Makes the file again from the one that is still open."""
        assert self.descriptor is not None
        self.path.unlink(missing_ok=True)
        descriptor = os.open(self.path, _FLAGS, 0o600)
        try:
            with open(self.descriptor, "rb", closefd=False) as old, open(descriptor, "ab", closefd=False) as new:
                old.seek(0)
                shutil.copyfileobj(old, new)
        except OSError:
            os.close(descriptor)
            raise
        self.close()
        self.descriptor = descriptor
        self._identity = identity(descriptor)

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None
