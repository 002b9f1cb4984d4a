"""The ranked list. Each kind of finding gets only the money that those before it have left."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from tallygate.accounting import money
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.record import Record, Report
from tallygate.accounting.reports.archive_gaps import after_the_archive
from tallygate.accounting.reports.figures import plural
from tallygate.accounting.reports.savings import caching, whole_calls
from tallygate.accounting.reports.savings.features import by_feature, in_common
from tallygate.accounting.reports.savings.findings import Finding, count_of, picos_of, tokens_of
from tallygate.accounting.reports.savings.models import Swap, Swapped, best_swaps
from tallygate.accounting.reports.savings.reading import MOST_CALLS_READ, Reader, Seen
from tallygate.accounting.reports.savings.repeats import find_repeats
from tallygate.accounting.reports.savings.tools import ToolUse

FIELDS = ("kind", "where", "calls", "tokens", "amount", "monthly", "monthly_tokens", "currency", "evidence", "advice")
_DAYS_IN_A_MONTH = 30


@dataclass
class SavingsReport(Report):
    calls: int
    """The apps' calls in the period."""
    examined_calls: int
    is_scaled: bool
    """The examined calls are a share, and stand for the rest."""
    days: float
    """What the amounts are divided by, for a month's."""

    @property
    def basis(self) -> str:
        """How the figures are known, in words."""
        examined = f"the prompts of {self.examined_calls:,} of {plural(self.calls, 'call')}"
        if self.is_scaled:
            examined += ", scaled to the whole period; a share misses some repeats, so it tends to fall short"
        period = "one day" if self.days == 1 else f"{self.days:.1f} days"
        return f"Estimates, from {examined}. A month is {_DAYS_IN_A_MONTH} days, and these calls count as {period}."


def savings_report(database: Database, selection: Selection, pricer: Pricer, swaps: Sequence[Swap]) -> SavingsReport:
    selection = after_the_archive(database, selection)
    reader = Reader(database, selection, pricer)
    wasteful, examined = reader.wasteful(), reader.examined()
    in_loops = [call for call in wasteful if call.is_loop]
    is_scaled = len(examined) == MOST_CALLS_READ or any(call.weight > 1 for call in examined)
    if is_scaled:
        reader.scale_to_the_books(examined, in_loops)
    findings = [
        *whole_calls.loops(in_loops),
        *whole_calls.wasted_output(wasteful),
        *_in_prompts(examined, ToolUse(database, selection, examined)),
    ]
    claimed = [share for finding in findings for share in finding.shares]
    rows = [*map(_row, findings), *map(_row_of_swap, best_swaps(database, selection, swaps, claimed))]

    days = _days_of(database, selection)
    rows = sorted((_with_months(row, days) for row in rows if row["amount"] != "0"), key=_rank)
    calls = rollups.sums(database, selection, ["kind"]).get(("app",), {}).get("calls", 0)
    return SavingsReport(rows, _totals(rows, days), calls, len(examined), is_scaled, days)


def _in_prompts(examined: Sequence[Seen], tool_use: ToolUse) -> Iterator[Finding]:
    duplicates = whole_calls.find_duplicates(examined)
    yield from whole_calls.duplicates(duplicates)
    gone = {*duplicates, *(call for call in examined if call.is_loop)}
    repeats = find_repeats(examined)
    for all_calls in by_feature(examined):
        feature = [call for call in all_calls if call not in gone]
        billed = {call: caching.Billed(call.read, call.written) for call in feature}
        if uncached := caching.uncached_prefix(feature, repeats):
            billed = {call: caching.once_cached(call, repeats[call]) for call in feature}
            yield uncached
        elif unread := caching.unread_writes(feature, all_calls, repeats):
            billed = {call: caching.Billed(call.read, 0) for call in feature}
            yield unread
        if unused := tool_use.unused(feature, billed):
            yield unused


def _row(finding: Finding) -> Record:
    calls = [share.call for share in finding.shares if share.tokens] or [share.call for share in finding.shares]
    picos = picos_of(finding.shares)
    return {
        "kind": finding.kind,
        **_where(in_common(calls).items()),
        "calls": count_of(calls),
        "tokens": round(tokens_of(finding.shares)),
        "amount": None if picos is None else money.from_picos(round(picos)),
        "currency": None if picos is None else calls[0].stored.currency,
        "evidence": finding.evidence,
        "advice": finding.advice,
    }


def _row_of_swap(swapped: Swapped) -> Record:
    swap = swapped.swap
    models = [("model", model) for model in swap.models]
    tags = [(f"tag:{name}", value) for name, value in swap.tags.items()]
    return {
        "kind": "cheaper_model",
        **_where([*models, *tags]),
        "calls": swapped.calls,
        "tokens": swapped.tokens,
        "amount": money.from_picos(round(swapped.picos)),
        "currency": swap.currency,
        "evidence": swap.evidence,
        "advice": f"Send these calls to {swap.candidate}, if those cases stand for them.",
    }


def _where(filters: Iterable[tuple[str, str]]) -> Record:
    conditions = [f"{dimension}={value}" for dimension, value in filters]
    return {"where": ", ".join(conditions), "filters": conditions}


def _days_of(database: Database, selection: Selection) -> float:
    """From the period's first call to its end. A few minutes say little about a month, so it is at least one."""
    where, params = Selection(selection.since, selection.until).where(database)
    [(first,)] = database.query(f"SELECT MIN(started_at) FROM calls WHERE {where}", params)
    now = datetime.now(UTC)
    start = datetime.fromisoformat(first) if first else now
    return max(1, round((min(selection.until or now, now) - start) / timedelta(days=1), 2))


def _with_months(row: Record, days: float) -> Record:
    monthly_tokens = round(row["tokens"] * _DAYS_IN_A_MONTH / days)
    return row | {"monthly": row["amount"] and _monthly(row["amount"], days), "monthly_tokens": monthly_tokens}


def _monthly(amount: str, days: float) -> str:
    return money.rounded(Decimal(amount) * _DAYS_IN_A_MONTH / Decimal(str(days)))


def _rank(row: Record) -> tuple[object, ...]:
    """Currencies cannot be compared, so each has its own ranking. Tokens with no price come last."""
    return row["amount"] is None, row["currency"] or "", -Decimal(row["amount"] or 0), -row["tokens"], row["where"]


def _totals(rows: Sequence[Record], days: float) -> list[Record]:
    picos: Counter[str] = Counter()
    for row in rows:
        if row["currency"]:
            picos[row["currency"]] += money.to_picos(row["amount"])
    amounts = {currency: money.from_picos(total) for currency, total in picos.items()}
    return [{"amount": amount, "monthly": _monthly(amount, days), "currency": name} for name, amount in amounts.items()]
