"""What a report or a listing misses because calls have been archived."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tallygate.accounting.call import start_of_id
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.archive_store import ArchiveStore
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.task_search import overlapping
from tallygate.accounting.reports.figures import plural

QUARTER = timedelta(minutes=15)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def quarter_of(moment: datetime) -> datetime:
    """The start of its quarter hour, which is the roll-ups' smallest bucket."""
    return moment.astimezone(UTC) - (moment - _EPOCH) % QUARTER


def count_archived(database: Database, selection: Selection) -> int:
    """No fewer than the selected calls that are archived: what the roll-ups count, less what the ledger still has."""
    days = ArchiveStore(database).days()
    if days is None:
        return 0
    first, last = (datetime.fromisoformat(day).replace(tzinfo=UTC) for day in days)
    end = last + timedelta(days=1)
    since, until = max(selection.since or first, first), min(selection.until or end, end)
    if since >= until:
        return 0
    whole = _as_summed(replace(selection, since=since, until=until))
    where, params = whole.where(database)
    [(left,)] = database.query(f"SELECT COUNT(*) FROM calls WHERE {where}", params)
    return max(0, rollups.count_calls(database, whole) - int(left))


def after_the_archive(database: Database, selection: Selection) -> Selection:
    """The part of a period for which the roll-ups and the ledger have the same calls."""
    newest = ArchiveStore(database).newest_call()
    if newest is None:
        return selection
    cut = quarter_of(_EPOCH + timedelta(microseconds=start_of_id(newest))) + QUARTER
    return replace(selection, since=max(selection.since or cut, cut))


def of_rows(database: Database, selection: Selection) -> str | None:
    """For what is read from the calls themselves. None if nothing is missing."""
    archived = _archived_in(database, [selection])
    if archived is None:
        return None
    return f"Archived, and so left out here: {archived}. `tallygate archive --list` names their files."


def of_sums(database: Database, selection: Selection, by: Sequence[str]) -> str | None:
    """For what is read from the roll-ups as far as they reach."""
    if not rollups.can_answer(by, selection):
        left_out = of_rows(database, selection)
        return left_out and f"{left_out} Their costs are still in reports by day with model, key, user or tag."
    ragged_ends = [part for table, part in rollups.sources(selection, by) if table == "calls"]
    archived = _archived_in(database, ragged_ends)
    if archived is None:
        return None
    boundary = "on a quarter hour" if rollups.can_answer([*by, "hour"], selection) else "at midnight in UTC"
    return f"Archived, and so left out at the period's ends: {archived}. To count them, begin and end it {boundary}."


def of_tokens(database: Database, selection: Selection, by: Sequence[str]) -> str | None:
    """That report has its totals from the roll-ups, and their split from the calls."""
    left_out = of_sums(database, selection, by)
    archived = _archived_in(database, [selection])
    if archived is None or not rollups.can_answer(by, selection):
        return left_out
    return f"Archived, and so not examined: {archived}. {left_out or 'The totals include them.'}"


def of_tasks(database: Database, selection: Selection) -> str | None:
    """A task's figures are those of all its calls, so it may lack some from outside the period."""
    days = ArchiveStore(database).days()
    if days is None:
        return None
    if left_out := of_rows(database, selection):
        return left_out
    last_day = days[1]
    overlaps, params = overlapping(selection)
    # A task is called after its first call, unless the app named it. A named one may go on after any pause.
    may_be_cut = "(task <> first_call OR substr(started_at, 1, 10) <= ?)"
    if not database.query(f"SELECT 1 FROM _tasks WHERE {overlaps} AND {may_be_cut} LIMIT 1", [*params, last_day]):
        return None
    return f"Archived: calls up to {last_day}. A task that began by then counts only its calls that are in the ledger."


def refuse_if_archived(database: Database, call_id: str) -> None:
    """For an id, or the start of one, that the ledger's calls do not have."""
    if ArchiveStore(database).starting_with(call_id.strip().lower()):
        raise UserError(f"the call {call_id} has been archived; `tallygate archive --list` names the files")


def of_page(database: Database, selection: Selection) -> str | None:
    """For a page that has figures of both kinds."""
    archived = _archived_in(database, [selection])
    if archived is None:
        return None
    opening = f"Archived: {archived}."
    if not rollups.can_answer([], selection):
        return f"{opening} With these filters, all figures leave them out."
    return (
        f"{opening} Lists, times, tasks, quality and savings leave them out. Costs and counts include them, by model, "
        "key or tag for whole quarter hours, and by user or prompt for whole days in UTC."
    )


def _archived_in(database: Database, parts: Sequence[Selection]) -> str | None:
    # Both ends of a short period may be in one quarter hour, which must count once.
    summed = {(whole.since, whole.until): whole for whole in map(_as_summed, parts)}
    calls = sum(count_archived(database, whole) for whole in summed.values())
    if not calls:
        return None
    is_exact = list(summed.values()) == list(parts)
    return f"{'' if is_exact else 'up to '}{plural(calls, 'call')} of this period"


def _as_summed(selection: Selection) -> Selection:
    """Widened to whole quarter hours, and to the filters that their roll-ups have."""
    filters = {
        dimension: values
        for dimension, values in selection.filters.items()
        if rollups.can_answer(["hour", dimension], Selection())
    }
    since = selection.since and quarter_of(selection.since)
    until = selection.until and quarter_of(selection.until - timedelta.resolution) + QUARTER
    return replace(selection, since=since, until=until, filters=filters)
