"""Splits bytes into lines as they come, in bounded memory."""


class LineSplitter:
    def __init__(self, longest: int) -> None:
        """A line of more bytes than that is dropped, and counted."""
        self.too_long = 0
        self._longest = longest
        self._unfinished: list[bytes] = []
        self._unfinished_bytes = 0

    def feed(self, piece: bytes) -> list[bytes]:
        """The lines that this piece finishes, but for empty ones."""
        first, *others = piece.split(b"\n")
        self._keep(first)
        if not others:
            return []
        lines = [self.rest(), *others[:-1]]
        self._keep(others[-1])
        return [line for line in lines if line and not line.isspace()]

    def rest(self) -> bytes:
        """Takes what has come since the last line ended."""
        line = b"".join(self._unfinished)
        self.too_long += self._unfinished_bytes > self._longest
        self._unfinished, self._unfinished_bytes = [], 0
        return line

    @property
    def bytes_waiting(self) -> int:
        return self._unfinished_bytes

    def _keep(self, part: bytes) -> None:
        self._unfinished_bytes += len(part)
        if self._unfinished_bytes > self._longest:
            self._unfinished.clear()
        else:
            self._unfinished.append(part)
