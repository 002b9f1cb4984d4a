"""Opens the database that a path or URL names."""

from pathlib import Path

from tallygate.accounting.database.interface import Database, DatabaseUnavailable, StatementRefused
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
    except DatabaseUnavailable as error:
        raise LedgerOutOfReach(f"cannot open the database {database.name}: {error}; check its path or URL") from error
    except StatementRefused as error:
        mend = "name a database that is new, or that only Tallygate has changed"
        raise UserError(f"cannot keep the books in {database.name}: {error}; {mend}") from error
    return database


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
