"""Lets the calls of one turn of the event loop share a write to the journal."""

import asyncio

from tallygate.accounting.journal.writer import Entry, Journal, Line, line_of


class JournalTurn:
    """For the event loop's thread only. Whoever adds an entry must await `written` before its call goes on."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._lines: list[Line] = []
        self._has_had_a_call = False
        self._last_write_was_shared = False

    def add(self, entry: Entry) -> None:
        self._lines.append(line_of(entry))

    async def written(self) -> None:
        """Calls wait for the next turn, and the first to wake writes for all, even if it was cancelled.

        On a quiet proxy a turn's first call is likely its only one, so it writes at once.
        """
        try:
            if self._has_had_a_call or self._last_write_was_shared:
                await asyncio.sleep(0)
            else:
                self._has_had_a_call = True
                asyncio.get_running_loop().call_soon(self._begin_turn)
        finally:
            if self._lines:
                lines, self._lines = self._lines, []
                self._last_write_was_shared = len(lines) > 1
                self._journal.append_lines(lines)

    def _begin_turn(self) -> None:
        self._has_had_a_call = False
