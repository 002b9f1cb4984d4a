"""Opens the database that a path or URL names."""

import os
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from tallygate.accounting.database.interface import Database, DatabaseDamaged, DatabaseUnavailable, StatementRefused
from tallygate.accounting.database.migrations import migrate
from tallygate.accounting.database.sqlite import SQLite
from tallygate.accounting.errors import UserError


class LedgerOutOfReach(UserError):
    """The ledger could not be opened this time. It may open later with no change to the config."""


def open_database(location: str, *, create: bool = True) -> Database:
    """Opens a ledger, and brings its tables up to date. Without `create`, a missing SQLite file is an error."""
    database = _postgres(location) if "://" in location else _sqlite(Path(location), create)
    try:
        migrate(database)
    except DatabaseDamaged as error:
        raise LedgerOutOfReach(f"cannot open the database {database.name}: {error}") from error
    except DatabaseUnavailable as error:
        raise LedgerOutOfReach(f"cannot open the database {database.name}: {error}; check its path or URL") from error
    except StatementRefused as error:
        mend = "name a database that is new, or that only Tallygate has changed"
        raise UserError(f"cannot keep the books in {database.name}: {error}; {mend}") from error
    return database


def make_again(path: Path) -> None:
    """Puts an empty SQLite ledger at `path`, unless a file gets there first. It has its tables before its name."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with closing(SQLite(Path(folder, path.name))) as new:
            migrate(new)
        with suppress(FileExistsError):
            os.link(new.path, path)


def _postgres(url: str) -> Database:
    if not url.startswith(("postgresql://", "postgres://")):
        raise UserError("a database URL must begin with postgresql://; for SQLite, give the file's path")
    try:
        from tallygate.accounting.database.postgres import Postgres
    except ImportError as error:
        raise UserError(
            "PostgreSQL needs the `postgres` extra; in the checkout, run pip install '.[postgres]'"
        ) from error
    return Postgres(url)


def _sqlite(path: Path, create: bool) -> Database:
    if not path.exists() and not create:
        raise UserError(f"there is no ledger at {path}; run `tallygate serve` first, or name one with --db")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"cannot make the folder of {path}: {error.strerror}; check `database` or --db"
        raise LedgerOutOfReach(message) from error
    return SQLite(path)
