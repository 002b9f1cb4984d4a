"""Opens the database that a path or URL names."""

from pathlib import Path

from tallygate.accounting.database.interface import Database, DatabaseUnavailable
from tallygate.accounting.database.migrations import migrate
from tallygate.accounting.database.sqlite import SQLite
from tallygate.accounting.errors import UserError


def open_database(location: str, *, create: bool = True) -> Database:
    database = _postgres(location) if "://" in location else _sqlite(Path(location), create)
    try:
        migrate(database)
    except DatabaseUnavailable as error:
        raise UserError(f"cannot open the database {database.name}: {error}; check its path or URL") from error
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
        raise UserError(f"cannot make the folder of {path}: {error.strerror}; check `database` or --db") from error
    return SQLite(path)
