"""Which tags the calls of a period have."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import Selection

# A tag that differs on every call, such as a request's id, gives the roll-ups a row for each call.
MOST_ROWS = 40_000


class Tags(NamedTuple):
    values: dict[str, set[str]]
    """By the tag's name."""
    is_whole: bool
    """False if the period has too many mixes of tags to read them all."""


def tags_in(database: Database, period: Selection, having: Mapping[str, str]) -> Tags:
    """Of the calls that have all of `having`. The period's own filters are ignored."""
    values: dict[str, set[str]] = defaultdict(set)
    is_whole = True
    for table, part in rollups.sources(replace(period, filters={}), ["tag:any"]):
        where, params = part.where(database)
        calls = "1" if table == "calls" else "calls"
        newest = (
            f"SELECT CAST(tags AS TEXT) AS mix, {calls} AS calls FROM {table} WHERE {where} "
            f"ORDER BY started_at DESC LIMIT {MOST_ROWS:d}"
        )
        mixes = database.query(f"SELECT mix, SUM(calls), COUNT(*) FROM ({newest}) AS newest GROUP BY mix", params)
        if sum(rows for _, _, rows in mixes) == MOST_ROWS:
            is_whole = False
        for mix, count, _ in mixes:
            tags = msgspec.json.decode(mix)
            if count > 0 and having.items() <= tags.items():
                for name, value in tags.items():
                    values[name].add(value)
    return Tags(dict(values), is_whole)
