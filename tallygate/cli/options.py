"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection_text import parse_selection
from tallygate.config import Config, load_config

Command = Callable[..., Any]


def with_config(**overrides: str) -> Callable[[Command], Command]:
    """Adds --config and --db, and passes `config`. `overrides` maps the command's own options to config keys."""

    def decorate(command: Command) -> Command:
        @click.option("--config", "config_file", type=Path, metavar="FILE", help="Default: config.yaml, if it is here.")
        @click.option("--db", metavar="PATH_OR_URL", help="The ledger. Default: the config's.")
        @functools.wraps(command)
        def run(config_file: Path | None, db: str | None, **options: Any) -> Any:
            values = {key: options.pop(option) for option, key in overrides.items()}
            if db and "://" not in db:
                # A path on the command line is relative to the current folder, not to the config's.
                db = str(Path(db).expanduser().absolute())
            values["database"] = db
            return command(config=load_config(config_file, values), **options)

        return run

    return decorate


def with_selection(command: Command) -> Command:
    """Adds the options that choose calls, and passes `selection`."""

    @click.option("--since", metavar="T", help="From this time on: today, last-month, 7d, 2026-06-01, or a timestamp.")
    @click.option("--until", metavar="T", help="Before this time; a date means its first moment.")
    @click.option("--tz", metavar="ZONE", help="For dates and periods, such as Asia/Shanghai. Default: UTC.")
    @click.option("--where", multiple=True, metavar="DIM=VALUE", help="Such as tag:team=search. May be repeated.")
    @functools.wraps(command)
    def run(since: str | None, until: str | None, tz: str | None, where: tuple[str, ...], **options: Any) -> Any:
        return command(selection=parse_selection(since, until, tz, where), **options)

    return run


def with_formats(*forms: str) -> Callable[[Command], Command]:
    """Adds --format, and passes `form`."""
    choices = click.Choice(forms, case_sensitive=False)
    return click.option("--format", "form", type=choices, default="table", help="Default: table.")


with_format = with_formats("table", "json", "csv")
with_judge = click.option("--judge", metavar="MODEL", help="The model that judges; `local` needs no key.")
with_encoding = click.option("--encoding", metavar="NAME", help="For a file that is not UTF-8, such as gb18030.")
with_limit = click.option("--limit", type=click.IntRange(0, 10**15), default=20, help="Default: 20; 0 for all.")


def existing_ledger(config: Config) -> Database:
    """For commands that read the books, where a mistyped path should be an error and not a new, empty ledger."""
    return open_database(config.database_location, create=False)
