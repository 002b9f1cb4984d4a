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
        """If the disk takes only a part, half a line is taken back, as a reader would report it as a lost call."""
        assert self.descriptor is not None
        written = 0
        try:
            while written < len(data):
                written += os.write(self.descriptor, data[written:])
        except OSError:
            in_whole_lines = data.rfind(b"\n", 0, written) + 1
            self.size += in_whole_lines
            if torn := written - in_whole_lines:
                os.ftruncate(self.descriptor, max(0, os.fstat(self.descriptor).st_size - torn))
            raise
        self.size += written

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
