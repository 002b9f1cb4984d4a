"""Looks for what forgetting leaves behind, and puts it in words."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import msgspec

from tallygate.accounting.database import schema
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import forgotten
from tallygate.accounting.reports.figures import plural
from tallygate.accounting.storable import to_json
from tallygate.service.forgetting.inventory import COLUMNS
from tallygate.service.forgetting.subject import Subject

ELSEWHERE = (
    "Copies outside the ledger: backups, exported snapshots and datasets, logs, spans and alerts that were sent, "
    "other machines' journals until they are booked, and what providers and hosted judges keep."
)


def around_calls(database: Database, subject: Subject, call_ids: Collection[str]) -> Iterator[str]:
    """What stays on or beside these calls. Ask before they are stripped."""
    is_theirs, params = database.one_of("id", list(call_ids))
    columns = '"user", session, CAST(tags AS TEXT), outcome'
    tags: set[str] = set()
    sessions = set()
    pending = 0
    sql = f"SELECT {columns}, COUNT(*) FROM calls WHERE {is_theirs} GROUP BY 1, 2, 3, 4"
    for user, session, stored_tags, outcome, count in database.query(sql, params):
        names = [name for name in (user, session, forgotten.NOBODY) if name]
        tags |= {tag for tag, value in msgspec.json.decode(stored_tags).items() if not forgotten.mentions(value, names)}
        pending += count if outcome == "pending" else 0
        if session and user in subject.users:
            sessions.add(session)
    if kept := sorted(tags - set(subject.tags)):
        yield f"The values of these tags, which sums are grouped by: {', '.join(kept)}. --tag NAME removes one too."
    if pending:
        yield f"The provider's id of {plural(pending, 'background response')}, until the cost has been seen."
    in_session, session_params = database.one_of("session", list(sessions))
    sql = f'SELECT COUNT(*) FROM calls WHERE {in_session} AND "user" IS NULL AND NOT {is_theirs}'
    [(nameless,)] = database.query(sql, [*session_params, *params])
    if nameless:
        yield f"{plural(nameless, 'call')} with no user, in the same sessions. --session forgets a whole session."


def mentions(database: Database, names: Sequence[str]) -> Iterator[str]:
    """Where the names still stand: in other people's text, or as the name of a key."""
    for table, fates in COLUMNS.items():
        columns = [column for column, fate in fates.items() if fate != "impersonal"]
        if names and columns:
            for column, count in _count_mentions(database, table, columns, names).items():
                yield f"The name, in {plural(count, 'row')} of {table}.{column} that other calls or keys put there."


def _count_mentions(database: Database, table: str, columns: Sequence[str], names: Sequence[str]) -> Counter[str]:
    in_json = [to_json(name).decode()[1:-1] for name in names]
    texts = [f'CAST("{column}" AS TEXT)' for column in columns]
    whole_row = " || ".join(f"COALESCE({text}, '')" for text in texts)
    spellings = list({*names, *in_json})
    # LIKE may find too much, as a name can hold its wildcards. What it finds is looked at again.
    may_hold = " OR ".join([f"({whole_row}) LIKE ?"] * len(spellings))
    patterns = ["%" + spelling.replace("\\", "_") + "%" for spelling in spellings]
    types = schema.tables()[table].columns
    counts: Counter[str] = Counter()
    for row in database.stream(f"SELECT {', '.join(texts)} FROM {table} WHERE {may_hold}", patterns):
        for column, text in zip(columns, row, strict=True):
            is_json_value = types[column] == "json" and any(f'"{name}"' in (text or "") for name in in_json)
            if is_json_value or forgotten.mentions(text or "", spellings):
                counts[column] += 1
    return counts
