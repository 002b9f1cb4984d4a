"""Reads the parameters that sort and narrow the list of calls."""

import re
from collections.abc import Collection
from decimal import Decimal

from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.call_criteria import SORTS_OF_CALL, VERDICTS, Criteria
from tallygate.dashboard.address import Address

ORDERS = {"time": "newest", "cost": "dearest", "duration": "slowest", "ttft": "slowest to start"}
# The form's fields, each with the words that stand before and after its value once it is set.
FIELDS = {
    "min_cost": ("cost ≥ ", ""),
    "max_cost": ("cost ≤ ", ""),
    "min_duration": ("took ≥ ", " s"),
    "max_duration": ("took ≤ ", " s"),
    "min_ttft": ("first token ≥ ", " s"),
    "max_ttft": ("first token ≤ ", " s"),
    "status": ("status ", ""),
    "error": ("error has ", ""),
    "evaluator": ("evaluator ", ""),
    "verdict": ("verdict ", ""),
}
_MEASURES = ("cost", "duration", "ttft")
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?", re.ASCII | re.IGNORECASE)
_TOO_LARGE = 10**9
_STATUS = re.compile(r"[1-5](\d\d|xx)", re.ASCII | re.IGNORECASE)


def order_in(address: Address) -> str:
    return _one_of(address, "sort", ORDERS) or "time"


def criteria_in(address: Address) -> Criteria:
    least, most = _limits(address, "min"), _limits(address, "max")
    for name in least.keys() & most.keys():
        if least[name] > most[name]:
            raise UserError(f"no call has a {name} of at least {least[name]} and at most {most[name]}")
    return Criteria(
        only=_one_of(address, "only", SORTS_OF_CALL),
        least=least,
        most=most,
        statuses=_statuses(_text(address, "status")),
        error=_text(address, "error"),
        evaluator=_text(address, "evaluator"),
        verdict=_one_of(address, "verdict", VERDICTS),
    )


def _text(address: Address, name: str) -> str | None:
    return (address.get(name) or "").strip() or None


def _one_of(address: Address, name: str, allowed: Collection[str]) -> str | None:
    text = _text(address, name)
    if text and text.lower() not in allowed:
        raise UserError(f"`{name}` cannot be {text!r}; use {', '.join(allowed)}")
    return text and text.lower()


def _limits(address: Address, end: str) -> dict[str, Decimal]:
    limits = {}
    for name in _MEASURES:
        text = _text(address, f"{end}_{name}")
        if text is None:
            continue
        if not _NUMBER.fullmatch(text) or Decimal(text) >= _TOO_LARGE:
            wanted = "an amount with no currency, such as 0.05" if name == "cost" else "seconds, such as 2.5"
            raise UserError(f"`{end}_{name}` cannot be {text!r}; write {wanted}")
        limits[name] = Decimal(text)
    return limits


def _statuses(text: str | None) -> range | None:
    if text is None:
        return None
    if not _STATUS.fullmatch(text):
        raise UserError(f"`status` cannot be {text!r}; write an HTTP status such as 503, or 5xx for all of its class")
    text = text.lower()
    return range(int(text.replace("x", "0")), int(text.replace("x", "9")) + 1)
