"""Lets the calls of one turn of the event loop share a write to the journal."""

import asyncio

from tallygate.accounting.journal.writer import Entry, Journal, Line, line_of


class JournalTurn:
    """For the event loop's thread only. Whoever adds an entry must await `written` before its call goes on."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lines: list[Line] = []

    def add(self, entry: Entry) -> None:
        self._lines.append(line_of(entry))

    async def written(self) -> None:
        """The first call to wake writes for all. One that is cancelled still does."""
        try:
            await asyncio.sleep(0)
        finally:
            if self._lines:
                lines, self._lines = self._lines, []
                self._journal.append_lines(lines)
