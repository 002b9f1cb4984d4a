"""The steps of forgetting, in an order that lets a run that was cut short be finished by another."""

from dataclasses import dataclass, replace
from pathlib import Path

from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import forgotten
from tallygate.accounting.ledger.archive_store import ArchiveStore
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.reports.figures import plural
from tallygate.alerts.store import AlertStore
from tallygate.evaluators.runs.records import Attempt
from tallygate.evaluators.runs.run_store import RunStore
from tallygate.service.forgetting import journals, leftovers, tables
from tallygate.service.forgetting.archives import Archives
from tallygate.service.forgetting.subject import Subject

# Rewriting holds up every writer. Past this size it takes too long to do unasked.
_REWRITTEN_UNASKED_BYTES = 1 << 30


@dataclass
class Outcome:
    calls: int
    transcripts: int
    judge_calls: int
    run_attempts: int
    not_reached: list[str]
    complete: bool = True
    """False if something is left that another run could remove."""


def forget(
    ledger: Ledger, journal_folder: Path, archive_folder: Path, subject: Subject, *, rewrite: bool | None, dry_run: bool
) -> Outcome:
    """`rewrite` says whether the database's files are written anew. None leaves that to their size."""
    archives = Archives(ledger.database, archive_folder, dry_run=dry_run)
    with archives.held():
        # An archived call must be back before the other attempts of its request can be found.
        subject = _with_whole_ids(ledger, subject, journal_folder)
        archives.recall(id=subject.call_ids)
        subject = _with_whole_ids(ledger, subject, journal_folder)
        archives.recall(user=subject.users, session=subject.sessions, id=subject.call_ids, request_id=subject.call_ids)
        return _forget(ledger, journal_folder, archives, subject, rewrite=rewrite, dry_run=dry_run)


def _forget(
    ledger: Ledger, journal_folder: Path, archives: Archives, subject: Subject, *, rewrite: bool | None, dry_run: bool
) -> Outcome:
    database = ledger.database
    if not dry_run:
        # From here on, no process books any of these calls with its text or its names.
        forgotten.NoticeStore(database).add(subject.notices())
    call_ids = journals.ids_waiting(journal_folder, ledger, subject)
    call_ids |= tables.ids_where(database, *subject.where(database)) | archives.found
    attempts = tables.attempts_about(database, subject, call_ids)
    archives.recall(parent_call_id=call_ids)
    judge_ids = archives.found - call_ids
    judge_ids |= tables.ids_where(database, *database.one_of("parent_call_id", list(call_ids)))
    has_text, params = database.one_of("call_id", list(call_ids))
    [(transcripts,)] = database.query(f"SELECT COUNT(*) FROM transcripts WHERE {has_text}", params)
    staying = list(leftovers.around_calls(database, subject, call_ids))
    outcome = Outcome(len(call_ids), transcripts, len(judge_ids), len(attempts), staying)
    if not dry_run:
        undone = _remove(ledger, journal_folder, archives, subject, call_ids, attempts)
        undone += _erase_traces(database, rewrite)
        outcome.complete = not undone
        outcome.not_reached += [*undone, *leftovers.mentions(database, subject.names), *database.beyond_erasing]
    if files_left := archives.not_reached():
        outcome.complete = dry_run
        outcome.not_reached += files_left
    outcome.not_reached.append(leftovers.ELSEWHERE)
    return outcome


def _remove(
    ledger: Ledger,
    journal_folder: Path,
    archives: Archives,
    subject: Subject,
    call_ids: set[str],
    attempts: list[tuple[str, Attempt]],
) -> list[str]:
    """The calls lose their names late, as it is by them that the rest is found. Returns what could not be removed."""
    database = ledger.database
    replays = {attempt.answer.call_id for _, attempt in attempts if attempt.answer and attempt.answer.call_id}
    replays |= {call_id for _, attempt in attempts for call_id in attempt.call_ids}
    archives.recall(id=replays, parent_call_id=replays)
    names = tables.names_that_go(database, subject, call_ids)
    AlertStore(database).forget(names)
    for run_id, attempt in attempts:
        RunStore(database).forget(run_id, attempt)
    tables.strip_settlements(database, call_ids, subject.tags)
    lines_left = journals.strip_lines(journal_folder, ledger, subject, call_ids | replays)
    tables.strip_calls(ledger, call_ids | replays, subject.tags)
    tables.strip_judges_calls(ledger, tables.judges_of_forgotten(database))
    archives.drop_names(subject)
    tables.outwait_leases(database, names)
    tables.drop_unused_names(database, subject, call_ids)
    AlertStore(database).forget(names)  # again, for any that fired meanwhile
    if lines_left:
        return [f"{plural(len(lines_left), 'line')} that this version cannot rewrite, in {journal_folder}."]
    return []


def _with_whole_ids(ledger: Ledger, subject: Subject, journal_folder: Path) -> Subject:
    """As elsewhere, the start of an id will do. A call stands for all the attempts of its request."""
    waiting = journals.ids_waiting(journal_folder, ledger, subject) if subject.call_ids else set()
    whole_ids = []
    for given in subject.call_ids:
        call = CallStore(ledger.database).starting_with(given)
        archived = None if call else ArchiveStore(ledger.database).starting_with(given)
        if call is None and archived is None and given not in waiting:
            raise UserError(f"no single call's id begins with {given}, so nothing was forgotten; see `tallygate calls`")
        whole_ids.append(call.id if call else archived or given)
        if call and call.request_id:
            later = tables.ids_where(ledger.database, "attempt > 1 AND request_id = ?", [call.request_id])
            whole_ids += [call.request_id, *later]
    return replace(subject, call_ids=sorted(set(whole_ids)))


def _erase_traces(database: Database, rewrite: bool | None) -> list[str]:
    """Deleted rows linger in a database's files. Returns what could not be done about that."""
    if rewrite is None:
        rewrite = database.size_in_bytes() <= _REWRITTEN_UNASKED_BYTES
    if not rewrite:
        database.erase_deleted()
        return ["Traces in the database's unused space. Run it again with --rewrite, which holds up booking meanwhile."]
    obstacle = database.rewrite_files()
    return [f"Traces in the database's files: {obstacle}. Run it again once that has changed."] if obstacle else []
