"""`tallygate export`. The file's suffix chooses its form."""

import os
import signal
from pathlib import Path

import click

from tallygate.accounting import money
from tallygate.accounting.errors import UserError
from tallygate.accounting.export import focus, snapshot
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports import archive_gaps, figures
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_format, with_selection
from tallygate.config import Config


@click.command("export")
@click.argument("file", type=Path)
@click.option("--as", "layout", type=click.Choice(["focus"], case_sensitive=False), help="The columns of a CSV file.")
@click.option("--with-text", is_flag=True, help="Also prompts, answers and judges' feedback, with a search of answers.")
@with_selection
@with_format
@with_config()
def command(config: Config, selection: Selection, file: Path, layout: str | None, with_text: bool, form: str) -> None:
    """Write a consistent snapshot of the books to a SQLite file (FILE.db), for Datasette or any SQL client.

    With `--as focus`, write their costs to FILE.csv in the columns of FOCUS 1.2, for finance tools.

    \b
    tallygate export june.db --since 2026-06-01 --until 2026-07-01 --tz Asia/Shanghai
    tallygate export june.csv --as focus --since 2026-06-01 --until 2026-07-01
    """
    # Stopping it should clear away the unfinished file, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if layout:
        if with_text or file.suffix.lower() != ".csv":
            raise UserError("--as focus writes costs alone, to a file whose name ends in .csv")
        _export_focus(config, selection, file, form)
    elif file.suffix.lower() in snapshot.SUFFIXES:
        _export_snapshot(config, selection, file, with_text, form)
    else:
        advice = "end it in .db for a SQLite file, or in .csv and pass --as focus"
        raise UserError(f"cannot tell from its name what to write to {file}; {advice}")
    output.note_if_any(archive_gaps.of_rows(existing_ledger(config), selection))


def _export_focus(config: Config, selection: Selection, file: Path, form: str) -> None:
    path = Path(os.path.realpath(file.expanduser()))
    focus.check_replaceable(path)
    written = focus.write_focus(existing_ledger(config), selection, path)
    totals = [(currency, rows, money.from_picos(written.picos[currency])) for currency, rows in written.rows.items()]
    headings = ("currency", "rows", "cost")
    if form != "table":
        output.print_records(form, headings, [dict(zip(headings, total, strict=True)) for total in totals])
    elif totals:
        output.print_table(headings, [(currency, f"{rows:,}", figures.amount(cost)) for currency, rows, cost in totals])
    output.note(f"Wrote {figures.plural(written.rows.total(), 'row')} to {file}.")
    if written.unpriced_calls:
        unpriced = figures.plural(written.unpriced_calls, "unpriced call")
        output.note(f"Left out, because FOCUS has no unknown cost: {unpriced}. See `tallygate report`.")
    if written.incomplete_calls:
        partly = figures.plural(written.incomplete_calls, "call")
        output.note(f"Priced only in part: {partly}. See `tallygate report`.")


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
