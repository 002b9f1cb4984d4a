"""The accounts of caps per task and per session. They are read from the tasks' own sums, as calls can change task."""

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.accounting.settings import Cap
from tallygate.accounting.tasks import summaries
from tallygate.accounting.tasks.names import name_in

# A task that has ended stays full for good, and is soon of no interest.
_ACTIVE_SECONDS = 86400


def applies_to(cap: Cap, who: str) -> bool:
    """Whether a cap takes in this account. A session's account is named after its task."""
    return cap.only in (None, who) or (cap.is_by_task and cap.only == name_in(who))


def of_active_tasks(database: Database, cap: Cap, period: str) -> dict[str, int]:
    """What each has spent in the period, in picos."""
    since = max(period, timestamps.now(-_ACTIVE_SECONDS))
    is_session = "EXISTS (SELECT 1 FROM calls WHERE calls.task = _tasks.task AND session IS NOT NULL)"
    where = f"last_started_at >= ? AND {is_session}" if cap.per == "session" else "last_started_at >= ?"
    return summaries.spent_by_each(database, where, [since], cap.currency, period)
