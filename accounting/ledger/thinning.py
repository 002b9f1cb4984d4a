"""Keeps a query's time bounded, by reading one in so many of the calls that it would read."""

import math
from typing import NamedTuple

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.selection import Selection

_MICROSECOND = "CAST(substr(started_at, 21, 6) AS INTEGER)"


class Thinned(NamedTuple):
    condition: str
    one_in: int


def thinned(database: Database, selection: Selection, condition: str, most: int) -> Thinned:
    """Narrows a condition, which should be an index's, to about `most` calls from all over the period."""
    where, params = selection.where(database)
    [(count,)] = database.query(f"SELECT COUNT(*) FROM calls WHERE {condition} AND {where}", params)
    if count <= most:
        return Thinned(condition, 1)
    one_in = math.ceil(count / most)
    return Thinned(f"{condition} AND {_MICROSECOND} % {one_in:d} = 0", one_in)
