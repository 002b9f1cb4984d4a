"""What narrows a list of calls beyond a `Selection`: a sort of call, a range of cost or time, an error, a verdict."""

from dataclasses import dataclass, field
from decimal import Decimal

from tallygate.accounting import money
from tallygate.accounting.call import ABANDONED, CUT_OFF, FROM_CACHE, LOOP
from tallygate.accounting.ledger.failure_search import FAILED, REFUSED, WENT_WRONG
from tallygate.accounting.ledger.rollups import PRICE_IS_INCOMPLETE
from tallygate.accounting.ledger.selection import Selection, Sql

CAP_CODES = ("insufficient_quota", "cost_unknown", "caps_unavailable")
"""The error codes with which a spend cap refuses a call."""
_A_SCORE = "SELECT 1 FROM scores WHERE call_id = calls.id"
# We refused a request's last attempt, so the app got the provider's failure of the one before.
REFUSED_AFTER_FAILURE = """(outcome = 'rejected' AND CAST(flags AS TEXT) LIKE '%"after_failure"%')"""
# The kinds of call to which a page can be narrowed, each with its condition.
SORTS_OF_CALL = {
    "errors": "outcome IN ('upstream_error', 'timeout')",
    "estimated": "usage_source = 'estimated'",
    "unpriced": "cost IS NULL",
    "incomplete": PRICE_IS_INCOMPLETE,
    "sampled": f"(EXISTS (SELECT 1 FROM transcripts WHERE call_id = calls.id) OR EXISTS ({_A_SCORE}))",
    "unchecked": f"NOT {WENT_WRONG} AND id NOT IN (SELECT call_id FROM _jobs)",
    "waiting": "id IN (SELECT call_id FROM _jobs)",
    "refused": "outcome = 'rejected'",
    "capped": f"outcome = 'rejected' AND error_code IN {CAP_CODES}",
    "retried": """CAST(flags AS TEXT) LIKE '%"retried"%'""",
    "cached": f"cost_source = '{FROM_CACHE}'",
    "discounted": "(savings_micros <> 0 OR savings_picos <> 0)",
    "looped": f"""CAST(flags AS TEXT) LIKE '%"{LOOP}"%'""",
    "wasted": f"(finish_reason IN {CUT_OFF} OR outcome IN {ABANDONED})",
}
# These also have no score: from the evaluator that is named, or else from any.
WITHOUT_A_SCORE = ("unchecked", "waiting")
# Conditions on a score.
VERDICTS = {
    "pass": "verdict = 'pass'",
    "fail": "verdict = 'fail'",
    "unscored": "verdict = 'unscored' AND COALESCE(reason, '') <> 'not_applicable'",
    "not_applicable": "reason = 'not_applicable'",
}


@dataclass(frozen=True)
class Criteria:
    """A call must meet them all. Ranges include their ends, and leave out calls whose value is unknown."""

    only: str | None = None
    least: dict[str, Decimal] = field(default_factory=dict)
    """By `cost`, in the call's own currency, or by `duration` or `ttft`, in seconds."""
    most: dict[str, Decimal] = field(default_factory=dict)
    statuses: range | None = None
    error: str | None = None
    """A part of the error's code or message."""
    evaluator: str | None = None
    verdict: str | None = None
    without_refusals: bool = False

    def wants_only_failures(self, selection: Selection) -> bool:
        """Calls that failed or were refused have an index of their own."""
        outcomes = set(selection.filters.get("outcome", ["ok"]))
        return self.only in ("errors", "refused", "capped") or outcomes <= {*FAILED, REFUSED}

    def where(self, selection: Selection) -> Sql:
        """To be added to the selection's own condition."""
        parts: list[Sql] = [(WENT_WRONG if self.wants_only_failures(selection) else "1 = 1", [])]
        if self.only:
            parts.append((SORTS_OF_CALL[self.only], []))
        parts += self._of_errors() + self._of_scores()
        parts += [_compared(name, ">=", value) for name, value in self.least.items()]
        parts += [_compared(name, "<=", value) for name, value in self.most.items()]
        return " AND ".join(sql for sql, _ in parts), [param for _, params in parts for param in params]

    def _of_errors(self) -> list[Sql]:
        parts: list[Sql] = []
        if self.statuses:
            parts.append(("status BETWEEN ? AND ?", [self.statuses[0], self.statuses[-1]]))
        if self.without_refusals:
            parts.append((f"outcome <> '{REFUSED}'", []))
        if self.error:
            # LIKE would take `_` for any character.
            words = "lower(error_code || ' ' || COALESCE(error_message, ''))"
            parts.append((f"replace({words}, lower(?), '') <> {words}", [self.error]))
        return parts

    def _of_scores(self) -> list[Sql]:
        sql, params = _A_SCORE, []
        if self.evaluator:
            sql += " AND evaluator = ?"
            params.append(self.evaluator)
        lacks_one = self.only in WITHOUT_A_SCORE
        parts: list[Sql] = [(f"NOT EXISTS ({sql})", params)] if lacks_one else []
        if self.verdict:
            parts.append((f"EXISTS ({sql} AND {VERDICTS[self.verdict]})", params))
        elif self.evaluator and not lacks_one:
            parts.append((f"EXISTS ({sql})", params))
        return parts


def _compared(name: str, operator: str, value: Decimal) -> Sql:
    if name == "cost":
        return f"(cost_micros, cost_picos) {operator} (?, ?)", list(money.split(money.to_picos(value)))
    return f"{name}_ms {operator} ?", [float(value * 1000)]
