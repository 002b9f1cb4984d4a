"""Runs a write beside those of other processes, and again if it runs into one of them."""

from collections.abc import Callable
from typing import TypeVar

from tallygate.accounting.database.interface import Database, KeyTaken, LockNotHad

_TRIES_BESIDE_OTHERS = 3
# Two writers that each wait for the other's row part after this long, well before the server would look for a deadlock.
_SECONDS_FOR_A_ROW = 0.25
_Result = TypeVar("_Result")


def write(database: Database, work: Callable[[], _Result], wait: float) -> _Result:
    """Commits `work` once. It may be rolled back and run again, so it must change nothing outside the database.

    The last try runs alone, so a clash between writers never fails a write, nor passes for a fault in its data.
    """
    for _ in range(_TRIES_BESIDE_OTHERS):
        has_begun = False
        try:
            with database.shared_transaction(wait), database.own_lane(_SECONDS_FOR_A_ROW):
                has_begun = True
                return work()
        except (KeyTaken, LockNotHad):
            if not has_begun:
                raise
    with database.transaction(wait):
        return work()
