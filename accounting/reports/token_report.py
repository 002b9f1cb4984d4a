"""What prompt tokens were spent on. The totals are the books' own, and their split is an estimate."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import add

from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Grouping, GroupKey, Selection, by_names
from tallygate.accounting.ledger.thinning import thinned
from tallygate.accounting.record import Record, Report
from tallygate.accounting.shape import PARTS, unpack, whole_tokens

FIELDS = ("calls", "examined_calls", "prompt_tokens", *PARTS, "estimated")
_MOST_CALLS_READ = 6000


@dataclass
class _Examined:
    calls: int = 0
    is_a_share: bool = False
    tokens: list[float] = field(default_factory=lambda: [0.0] * len(PARTS))


def token_report(database: Database, selection: Selection, by: Sequence[str]) -> Report:
    examined = _examined(database, selection, by)
    groups = rollups.sums(database, selection, by)
    periods = [place for place, dimension in enumerate(by) if dimension in PERIOD_FORMATS]

    def order(key: GroupKey) -> tuple[object, ...]:
        return [key[place] for place in periods], -groups[key]["prompt_tokens"], by_names(key)

    rows: list[Record] = [
        dict(zip(by, key, strict=True)) | _record(groups[key], examined[key])
        for key in sorted(groups, key=order)
        if groups[key]["prompt_tokens"]
    ]
    total: Record = {name: sum(row[name] for row in rows) for name in FIELDS}
    return Report(rows, [total | {"estimated": True}] if rows else [])


def _examined(database: Database, selection: Selection, by: Sequence[str]) -> dict[GroupKey, _Examined]:
    grouping = Grouping(database, by, selection.zone)
    condition, one_in = thinned(database, selection, "prompt_shape IS NOT NULL", _MOST_CALLS_READ)
    where, params = selection.where(database)
    columns = ", ".join([*grouping.columns, "prompt_tokens", "prompt_shape"])
    sql = f"SELECT {columns} FROM calls WHERE {condition} AND prompt_tokens > 0 AND {where}"
    groups: dict[GroupKey, _Examined] = defaultdict(_Examined)
    for *names, prompt_tokens, packed in database.query(sql, [*grouping.params, *params]):
        shape, group = unpack(packed), groups[grouping.key(names)]
        group.calls += 1
        group.is_a_share |= shape.weight * one_in > 1
        weighted = (tokens * shape.weight for tokens in shape.tokens(prompt_tokens))
        group.tokens = list(map(add, group.tokens, weighted))
    return groups


def _record(sums: dict[str, int], examined: _Examined) -> Record:
    total, estimates = sums["prompt_tokens"], examined.tokens
    if not examined.is_a_share:
        # Each examined call stands only for itself, so the others' tokens are not known.
        estimates[-1] += max(0, total - sum(estimates))
    counts = {"calls": sums["calls"], "examined_calls": examined.calls, "prompt_tokens": total}
    return counts | whole_tokens(estimates, total) | {"estimated": True}
