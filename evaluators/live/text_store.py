"""Drops stored text. Calls, costs and verdicts stay."""

from datetime import datetime

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database

_BATCH = 500


def prune_text(database: Database, before: datetime, *, dry_run: bool = False) -> int:
    """Returns the number of calls whose text went. A judge's feedback quotes the text, so it goes too."""
    limit = timestamps.from_datetime(before)
    if dry_run:
        return int(database.query("SELECT COUNT(*) FROM transcripts WHERE started_at < ?", [limit])[0][0])
    pruned = 0
    while rows := database.query(f"SELECT call_id FROM transcripts WHERE started_at < ? LIMIT {_BATCH}", [limit]):
        condition, params = database.one_of("call_id", [call_id for (call_id,) in rows])
        with database.transaction(wait=30):
            database.execute(f"UPDATE scores SET feedback = '', metadata = '{{}}' WHERE {condition}", params)
            pruned += database.execute(f"DELETE FROM transcripts WHERE {condition}", params)
    if pruned:
        database.erase_deleted()
    return pruned
