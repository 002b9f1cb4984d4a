"""`tallygate`, killed outright at the step that DIE_AT_STEP numbers: a sync, a rename or the start of a transaction."""

import itertools
import os
import signal
from pathlib import Path

from tallygate.accounting.archive import moving
from tallygate.accounting.database.postgres import Postgres
from tallygate.accounting.database.sqlite import SQLite
from tallygate.cli import main

_steps = itertools.count(1)


def _counted(function):
    def step(*args, **options):
        if next(_steps) == int(os.environ["DIE_AT_STEP"]):
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*args, **options)

    return step


if __name__ == "__main__":
    for owner, name in ((os, "fsync"), (Path, "replace"), (SQLite, "transaction"), (Postgres, "_transaction")):
        setattr(owner, name, _counted(getattr(owner, name)))
    moving._CALLS_PER_TRANSACTION = 3
    main()
