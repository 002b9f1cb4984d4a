"""Keeps one answer from being paid for twice on the books.

An evaluation run books its call to the user's app. If the app asks its model through Tallygate, that call is booked
too, and only that one is on a provider's bill.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call, Usage
from tallygate.accounting.database.interface import PATIENT_WAIT
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.rollups import IS_BATCH_LINE

FLAG = "booked_by_app"
# The run and the proxy may be on machines whose clocks differ a little.
_CLOCK_SLACK = timedelta(milliseconds=250)
_MOST_SUMS_TRIED = 20_000


def strike_out_doubles(ledger: Ledger, calls_to_app: Sequence[Call]) -> int:
    """Takes the usage and the cost off each of these calls that the app's own calls account for. Returns how many."""
    store = CallStore(ledger.database)
    struck = [_without_cost(call) for call in calls_to_app if _is_accounted_for(call, _made_during(store, call))]
    if struck:
        with ledger.database.transaction(wait=PATIENT_WAIT):
            ledger.replace(struck)
    return len(struck)


def _made_during(store: CallStore, call: Call) -> list[Call]:
    since = datetime.fromisoformat(call.started_at) - _CLOCK_SLACK
    until = datetime.fromisoformat(call.completed_at or call.started_at) + _CLOCK_SLACK
    period = [timestamps.from_datetime(since), timestamps.from_datetime(until)]
    found = store.matching(f"kind = 'app' AND NOT {IS_BATCH_LINE} AND started_at >= ? AND started_at <= ?", period)
    return [inner for inner in found if inner.billable]


def _is_accounted_for(call: Call, made_during: Sequence[Call]) -> bool:
    """Other apps may use the proxy at the same time, so the usage that this app reported must be found there."""
    if call.usage_source != "reported":
        return bool(made_during)
    if call.response_id and any(inner.response_id == call.response_id for inner in made_during):
        return True
    return _some_add_up_to(call, made_during)


def _some_add_up_to(call: Call, made_during: Sequence[Call]) -> bool:
    """An app may report the usage of its last call, or the sum of several."""
    wanted = (call.prompt_tokens or 0, call.completion_tokens or 0)
    sums = {(0, 0)}
    for inner in made_during:
        prompt, completion = inner.prompt_tokens or 0, inner.completion_tokens or 0
        with_this = {(prompts + prompt, completions + completion) for prompts, completions in sums}
        if wanted in with_this:
            return True
        if len(sums) < _MOST_SUMS_TRIED:
            sums |= {pair for pair in with_this if pair[0] <= wanted[0] and pair[1] <= wanted[1]}
    return False


def _without_cost(call: Call) -> Call:
    """What the app reported stays in `native_usage`."""
    struck = replace(call, billable=False, total_tokens=None, cost="0", currency=None, cost_source=None, cost_lines=())
    struck.set_usage(Usage(), "none")
    struck.price_version = struck.cache_savings = struck.left_out = None
    struck.unflag("price_incomplete", "tokens_not_priced")
    struck.flag(FLAG)
    return struck
