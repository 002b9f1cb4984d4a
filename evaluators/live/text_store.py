"""Drops stored text. Calls, costs and verdicts stay."""

from collections.abc import Sequence
from datetime import datetime

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.evaluators.live.job_store import QUEUE

# Few enough that the ledger's other writers are not kept waiting.
_CALLS_PER_TRANSACTION = 500
_LOCK_WAIT_SECONDS = 30


def prune_text(database: Database, before: datetime, *, dry_run: bool = False) -> int:
    """Returns the number of calls whose text went."""
    limit = timestamps.from_datetime(before)
    if dry_run:
        return int(database.query("SELECT COUNT(*) FROM transcripts WHERE started_at < ?", [limit])[0][0])

    next_batch = f"SELECT call_id FROM transcripts WHERE started_at < ? LIMIT {_CALLS_PER_TRANSACTION}"
    pruned = 0
    while rows := database.query(next_batch, [limit]):
        with database.transaction_on(QUEUE, _LOCK_WAIT_SECONDS):
            pruned += drop_text(database, [call_id for (call_id,) in rows])
    if pruned:
        database.erase_deleted()
    return pruned


def drop_text(database: Database, call_ids: Sequence[str]) -> int:
    """A judge's feedback and errors quote the text, so they go too. Call it inside a transaction."""
    condition, params = database.one_of("call_id", call_ids)
    database.execute(f"UPDATE scores SET feedback = '', metadata = '{{}}' WHERE {condition}", params)
    database.execute(f"UPDATE _job_setbacks SET error = '' WHERE error IS NOT NULL AND {condition}", params)
    return database.execute(f"DELETE FROM transcripts WHERE {condition}", params)
