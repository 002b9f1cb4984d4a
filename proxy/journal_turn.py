"""Lets the calls of one turn of the event loop share a write to the journal."""

import asyncio

from tallygate.accounting.journal.writer import Entry, Journal, Line, line_of


class JournalTurn:
    """For the event loop's thread only. Whoever adds an entry must await `written` before its call goes on."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lines: list[Line] = []
        self._has_had_a_call = False

    def add(self, entry: Entry) -> None:
        self._lines.append(line_of(entry))

    async def written(self) -> None:
        """A turn's first call may be its only one, so it writes at once. The others wait for the next turn.

        The first of them to wake writes for all, even if it was cancelled.
        """
        try:
            if self._has_had_a_call:
                await asyncio.sleep(0)
            else:
                self._has_had_a_call = True
                asyncio.get_running_loop().call_soon(self._begin_turn)
        finally:
            if self._lines:
                lines, self._lines = self._lines, []
                self._journal.append_lines(lines)

    def _begin_turn(self) -> None:
        self._has_had_a_call = False
