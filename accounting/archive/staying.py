"""Why a call that is old enough stays in the ledger all the same."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import cap_store
from tallygate.accounting.ledger.batch_booking import SUBMITTER_UNKNOWN
from tallygate.accounting.settings import Cap


class Reason(NamedTuple):
    name: str
    words: str
    condition: str
    """SQL about a row of `calls`. It is never null."""


def _has_row_in(table: str) -> str:
    return f"EXISTS (SELECT 1 FROM {table} WHERE call_id = calls.id)"


_IS_POLLED = "EXISTS (SELECT 1 FROM _polls WHERE _polls.upstream = calls.upstream AND _polls.id = calls.{})"
# Any other task is called after its first call's id, which is all hexadecimal digits.
_HAS_A_NAMED_TASK = "task IS NOT NULL AND (length(task) <> length(id) OR ltrim(task, '0123456789abcdef') <> '')"
_MAY_FIND_ITS_BATCH = (
    f"CAST(flags AS TEXT) LIKE '%{SUBMITTER_UNKNOWN}%' AND EXISTS (SELECT 1 FROM _batches "
    "JOIN calls submitter ON submitter.id = _batches.call_id WHERE submitter.outcome = 'pending')"
)
_ALWAYS = (
    Reason(
        "pending",
        "pending, or of a batch whose results are still awaited",
        f"outcome = 'pending' OR {_IS_POLLED.format('response_id')} OR {_IS_POLLED.format('batch_id')}",
    ),
    Reason("unclaimed", "of a batch whose submitter is unknown, while a batch is pending", _MAY_FIND_ITS_BATCH),
    Reason(
        "held", "with a hold under a cap; until `tallygate caps --release-holds` frees it", _has_row_in("_cap_holds")
    ),
    Reason("labelled", "labelled in a review", f"{_has_row_in('reviews')} OR {_has_row_in('labels')}"),
    # A file would keep text past its retention, and text left without its call could not be found by its user.
    Reason("text", "with stored text, until `tallygate prune` drops it", _has_row_in("transcripts")),
    Reason("unjudged", "waiting for a judge", _has_row_in("_jobs")),
)


def reasons(database: Database, caps: Sequence[Cap]) -> list[Reason]:
    """They hold for one run, which leaves alone whatever is booked after this."""
    [(last_seq,)] = database.query("SELECT COALESCE(MAX(seq), 0) FROM calls")
    newest = Reason("newest", "booked while this command ran", f"seq > {last_seq:d}")
    return [*_ALWAYS, *_under_task_caps(caps), newest]


def may_go(staying: Sequence[Reason]) -> str:
    return " AND ".join(f"NOT ({reason.condition})" for reason in staying)


def count(database: Database, staying: Sequence[Reason], before: str) -> dict[str | None, int]:
    """The calls from before then, by the name of their first reason to stay, or under None if they have none."""
    cases = " ".join(f"WHEN {reason.condition} THEN '{reason.name}'" for reason in staying)
    return dict(
        database.query(f"SELECT CASE {cases} END, COUNT(*) FROM calls WHERE started_at < ? GROUP BY 1", [before])
    )


def _under_task_caps(caps: Sequence[Cap]) -> list[Reason]:
    """These caps are counted from the calls. A session or a trace can go on at any time, and other tasks for a day."""
    now = datetime.now(UTC)
    starts = [cap_store.period_start(cap, now) for cap in caps if cap.is_by_task]
    if not starts:
        return []
    since = min(timestamps.from_datetime(start) if start else "" for start in starts)
    yesterday = timestamps.from_datetime(now - timedelta(days=1))
    may_go_on = f"started_at >= '{yesterday}' OR {_HAS_A_NAMED_TASK}"
    return [Reason("task_cap", "counted by a cap per task or session", f"started_at >= '{since}' AND ({may_go_on})")]
