"""What has happened to the books' files, and was got over. Whoever is on call should still hear of it."""

import logging
from collections import Counter
from typing import Literal

Kind = Literal["ledger_deleted", "ledger_replaced", "journal_restored", "journal_emptied"]
log = logging.getLogger(__name__)


class Incidents:
    def __init__(self) -> None:
        self.counts: Counter[Kind] = Counter()

    def note(self, kind: Kind, words: str) -> None:
        self.counts[kind] += 1
        log.error("%s", words)
