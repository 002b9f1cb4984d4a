"""`tallygate export`. The file's suffix chooses its form."""

import os
import signal
from pathlib import Path

import click

from tallygate.accounting.errors import UserError
from tallygate.accounting.export import snapshot
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import figures
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_selection
from tallygate.config import Config


@click.command("export")
@click.argument("file", type=Path)
@click.option("--with-text", is_flag=True, help="Also prompts, answers and judges' feedback, with a search of answers.")
@with_selection
@with_format
@with_config()
def command(config: Config, selection: Selection, file: Path, with_text: bool, form: str) -> None:
    """Write a consistent snapshot of the books to a SQLite file (FILE.db), for Datasette or any SQL client.

    \b
    tallygate export june.db --since 2026-06-01 --until 2026-07-01 --tz Asia/Shanghai
    """
    # Stopping it should clear away the unfinished file, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if file.suffix.lower() in snapshot.SUFFIXES:
        _export_snapshot(config, selection, file, with_text, form)
    else:
        raise UserError(f"cannot tell from its name what to write to {file}; end it in .db for a SQLite file")


def _export_snapshot(config: Config, selection: Selection, file: Path, with_text: bool, form: str) -> None:
    path = Path(os.path.realpath(file.expanduser()))
    if path == Path(os.path.realpath(config.database_location)):
        raise UserError(f"{file} is the ledger itself; export to another file")
    snapshot.check_replaceable(path)
    counts = snapshot.write_snapshot(existing_ledger(config), selection, path, with_text=with_text)
    if form == "table":
        output.print_table(("table", "rows"), [(table, f"{rows:,}") for table, rows in counts.items()])
    else:
        records = [{"table": table, "rows": rows} for table, rows in counts.items()]
        output.print_records(form, ("table", "rows"), records)
    output.note(f"Wrote {figures.plural(counts['calls'], 'call')} to {file}.")
    if not with_text:
        output.note("It holds no prompts, answers or feedback; --with-text adds them.")
