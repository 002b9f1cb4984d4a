"""`tallygate archive`."""

import os
import re
import signal
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

import click

from tallygate.accounting import timestamps
from tallygate.accounting.archive import staying
from tallygate.accounting.archive.locating import located
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.archive_store import ArchiveFile
from tallygate.accounting.ledger.selection_text import parse_time, parse_zone
from tallygate.accounting.record import Record
from tallygate.accounting.reports.archive_gaps import quarter_of
from tallygate.accounting.reports.figures import plural
from tallygate.cli import output
from tallygate.cli.options import existing_ledger, with_config, with_formats
from tallygate.config import Config

_MENDS = {
    "damaged": "Restore a damaged file from a backup. The ledger still has the sums of its calls.",
    "moved away": "A file that was moved away is found again where it was written, or in {}.",
    "unfinished": "The next `tallygate archive --before T` finishes an unfinished file.",
}


@click.command("archive")
@click.option("--before", metavar="T", help="A date, a timestamp, or an age such as 90d.")
@click.option("--tz", metavar="ZONE", help="For a date, such as Asia/Shanghai. Default: UTC.")
@click.option("--to", metavar="FOLDER", help="Default: tallygate.archive, beside the ledger.")
@click.option("--dry-run", is_flag=True, help="Only count.")
@click.option("--list", "only_list", is_flag=True, help="List the files that earlier runs wrote.")
@click.option("--verify", is_flag=True, help="List them, and read each in full to find damage.")
@with_formats("table", "json")
@with_config()
def command(
    config: Config,
    before: str | None,
    tz: str | None,
    to: str | None,
    dry_run: bool,
    only_list: bool,
    verify: bool,
    form: str,
) -> int:
    """Move old calls to Parquet files. Their sums stay in the ledger, so cost reports still add up.

    It is safe while the proxy serves, and safe to stop and run again. It needs the `archive` extra. The exit status is
    1 if a file of an earlier run could not be finished, or with --verify if any is not shown to be whole.

    \b
    tallygate archive --before 90d
    tallygate archive --before 2026-06-01 --tz Asia/Shanghai --to /mnt/archive --dry-run
    """
    if (only_list or verify) == (before is not None):
        raise click.UsageError("Give --before T, or else --list or --verify.")
    database = existing_ledger(config)
    if before is None and not verify:
        _list(list(map(_record, located(database, config.archive_path))), form)
        return 0
    if find_spec("pyarrow") is None:
        raise UserError("archiving needs the `archive` extra; in the checkout, run pip install '.[archive]'")
    if before is None:
        return _verify(database, config.archive_path, form)
    folder = _folder_of(to) if to else config.archive_path
    return _archive(config, database, _time_of(before, tz), folder, dry_run, form)


def _time_of(text: str, tz: str | None) -> datetime:
    """No command brings calls back, so two slips that would take them all are refused."""
    if re.fullmatch(r"[\d.]+ ?m", text.strip()):
        raise UserError(f"{text} could be minutes or months; write days, such as 90d, or minutes, such as 30min")
    moment = parse_time(text, parse_zone(tz) if tz else UTC)
    if moment > datetime.now(UTC):
        raise UserError(f"{text} is in the future; to archive all that can go, write --before 0d")
    return moment


def _folder_of(text: str) -> Path:
    if "://" in text:
        raise UserError(f"--to takes a folder on this machine, not {text}; mount the store, or copy the files to it")
    return Path(os.path.expanduser(text))


def _archive(config: Config, database: Database, asked: datetime, folder: Path, dry_run: bool, form: str) -> int:
    cut = quarter_of(asked)
    cut_at = timestamps.from_datetime(cut)
    folder = folder.absolute()
    reasons = staying.reasons(database, config.caps)
    files, faults = ([], []) if dry_run else _move(database, folder, config.archive_path, cut_at, reasons)
    left = staying.count(database, reasons, cut_at)
    calls = left.pop(None, 0) if dry_run else sum(file.calls for file in files)

    if form == "json":
        stays = {reason or "changed": count for reason, count in left.items()}
        moved = {"before": cut_at, "folder": str(folder), "calls": calls, "files": list(map(_record, files))}
        output.print_json(moved | {"staying": stays, "dry_run": dry_run})
    verb = "Would move" if dry_run else "Moved"
    into = f"{plural(len(files), 'file')} in {folder}" if files else folder
    output.note(f"{verb} {plural(calls, 'call')} from before {cut:%Y-%m-%d %H:%M} UTC to {into}.")
    if cut != asked:
        output.note("The time was rounded down to a quarter hour, which is the smallest stretch that has sums.")
    words: dict[str | None, str] = {reason.name: reason.words for reason in reasons}
    for reason, count in left.items():
        output.note(f"Staying: {plural(count, 'call')} {words.get(reason, 'changed meanwhile, until the next run')}.")
    for fault in faults:
        output.note(f"A file of an earlier run is unfinished: {fault}.")
    return 1 if faults else 0


def _move(
    database: Database, folder: Path, usual_folder: Path, before: str, reasons: Sequence[staying.Reason]
) -> tuple[list[ArchiveFile], list[str]]:
    """Returns the new files, and what kept any older one from being finished."""
    from tallygate.accounting.archive import finishing, moving

    # Stopping it should finish the file in hand, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        finishing.sync_folder(folder.parent)
    except OSError as error:
        raise UserError(f"cannot make the folder {folder}: {error.strerror}; name another with --to") from error
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise UserError(f"cannot write in the folder {folder}; name another with --to")
    faults = []
    with finishing.alone_in([folder, *(file.path.parent for file in located(database, usual_folder))]):
        known = located(database, usual_folder)
        _warn_of_strangers(folder, known)
        for file in known:
            try:
                if not file.is_finished:
                    finishing.finish(database, file)
            except UserError as error:
                faults.append(str(error))
        return list(moving.Mover(database, folder, before, staying.may_go(reasons)).files()), faults


def _warn_of_strangers(folder: Path, known: Sequence[ArchiveFile]) -> None:
    strangers = {path.name for path in folder.glob("calls-*.parquet")} - {file.name for file in known}
    if strangers:
        output.note(
            f"This ledger did not write {plural(len(strangers), 'file')} in {folder}, such as {min(strangers)}. "
            "If it was restored from a backup, the same calls may now be in two files."
        )


def _record(file: ArchiveFile) -> Record:
    state = "finished" if os.path.exists(file.path) else "moved away"
    return {
        "file": str(file.path),
        "day": file.day,
        "calls": file.calls,
        "state": state if file.is_finished else "unfinished",
    }


def _list(records: Sequence[Record], form: str) -> None:
    if form == "json":
        output.print_json(records)
        return
    if not records:
        output.note("Nothing has been archived.")
    # A table would fold a whole path, which could then not be copied.
    rows_by_folder = defaultdict(list)
    for record in records:
        folder, name = os.path.split(record["file"])
        rows_by_folder[folder].append((name, f"{record['calls']:,}", record["state"]))
    for folder, rows in rows_by_folder.items():
        click.echo(output.plain(f"In {folder}:"))
        output.print_table(("file", "calls", "state"), rows)


def _verify(database: Database, usual_folder: Path, form: str) -> int:
    """Returns the exit status."""
    from tallygate.accounting.archive import checking, finishing

    with finishing.alone_in(file.path.parent for file in located(database, usual_folder)):
        records: list[Record] = []
        for file in located(database, usual_folder):
            record = _record(file) | {"fault": None}
            if record["state"] == "finished":
                fault = checking.fault_of(database, file)
                record |= {"state": "damaged" if fault else "verified", "fault": fault}
            records.append(record)
    _list(records, form)
    for record in records:
        output.note_if_any(record["fault"] and f"Damaged: {record['fault']}")
    states = {record["state"] for record in records} - {"verified"}
    for state in sorted(states):
        output.note(_MENDS[state].format(usual_folder))
    return 1 if states else 0
