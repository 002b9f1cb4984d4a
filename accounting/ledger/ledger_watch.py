"""Keeps the books going when the ledger's file is deleted or replaced under a running process."""

import time
from collections.abc import Callable

from tallygate.accounting.database.connect import make_again
from tallygate.accounting.database.interface import Database, LedgerMissing
from tallygate.accounting.database.migrations import ledger_id, migrate
from tallygate.accounting.incidents import Incidents
from tallygate.accounting.journal.writer import Journal

# Someone who restores a backup may move the old file away first.
_SECONDS_TO_COME_BACK = 2


class LedgerWatch:
    def __init__(self, database: Database, journal: Journal, incidents: Incidents) -> None:
        self.on_new_ledger: Callable[[], None] = lambda: None
        self._database = database
        self._journal = journal
        self._incidents = incidents
        self._replacements_followed = database.replacements
        self._missing_since: float | None = None

    def follow(self, *, may_wait: bool) -> None:
        """Returns once the file that has the ledger's name is ready for calls. Raises DatabaseUnavailable till then."""
        database = self._database
        self._make_sure_of_a_file(may_wait)
        replacements = database.replacements
        if replacements == self._replacements_followed:
            return
        migrate(database)
        self._journal.belong_to(ledger_id(database))
        self.on_new_ledger()
        self._replacements_followed = replacements
        self._incidents.note(
            "ledger_replaced", f"{database.name} is another file now; calls go there, and earlier ones are not copied"
        )

    def _make_sure_of_a_file(self, may_wait: bool) -> None:
        try:
            self._database.follow_file()
        except LedgerMissing as missing:
            if self._missing_since is None:
                self._missing_since = time.monotonic()
                self._journal.belong_to("")  # after a crash, whichever ledger is there by then must take its calls
            if may_wait and time.monotonic() < self._missing_since + _SECONDS_TO_COME_BACK:
                raise
            make_again(missing.path)
            self._incidents.note("ledger_deleted", f"{missing}; an empty ledger takes its place")
            self._database.follow_file()
        self._missing_since = None
