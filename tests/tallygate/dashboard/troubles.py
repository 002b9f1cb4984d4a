"""A ledger in which something is wrong for each of the overview's panels."""

from datetime import UTC, datetime, timedelta

from tallygate.accounting import timestamps
from tallygate.accounting.bills import store
from tallygate.accounting.bills.result import Reconciliation, Row, Total
from tallygate.accounting.call import Usage
from tallygate.alerts.alert import Alert
from tallygate.alerts.store import AlertStore
from tests.support.books import book, call_at
from tests.tallygate.dashboard import ledgers

CAPS = [{"amount": 1, "per": "user", "period": "total"}, {"amount": 500, "per": "tag:team", "period": "total"}]
OVER_THE_CAP = (
    "This call would pass Tallygate's cap of 1 USD in total per user for {!r}: 0.9 USD is spent, 0 USD is held"
)
OVER_THE_LIMIT = "Tallygate's rate limit of 5 requests a minute per key has no room for this request: 5 used"
CHINESE = "当前分组上游负载已饱和，请稍后再试，或者联系管理员升级账户以获得更高的并发额度。" * 2
DATED = "gpt-4o-2024-08-06"


def unanswered(moment, outcome, status, code, message, **fields):
    fields |= {"outcome": outcome, "status": status, "error_code": code, "error_message": message}
    return call_at(moment, Usage(), "none", request_model="gpt-4o", billable=False, **fields)


def refused(moment, user, **fields):
    return unanswered(moment, "rejected", 429, "insufficient_quota", OVER_THE_CAP.format(user), user=user, **fields)


def fill(database):
    now = datetime.now(UTC)
    search, support = {"tags": {"team": "search"}}, {"tags": {"team": "客服"}}
    answer = {"model": DATED, "request_model": "gpt-4o"}
    calls = [
        call_at(now - timedelta(hours=7 * n), user=f"user-{n % 9}", duration_ms=90.5 * n, ttft_ms=9.0 * n, **answer)
        for n in range(1, 41)
    ]
    calls += [call_at(now - timedelta(n), Usage(90_000, 0, 2048), model="o3", user="eve", **support) for n in range(7)]
    calls += [call_at(now, Usage(360_000, 0), user="ann", **answer, **search)]
    calls += [call_at(now, Usage(90_000, 0), pricer=ledgers.PRICER, model="qwen-plus", user="ann")]
    calls += [call_at(now, Usage(10, 5, extra_units={"widgets": n}), model="gpt-4.1", **support) for n in (3, 4)]
    calls += [refused(now, user, **search) for user in ("ann", "ann", "ann", "newcomer")]
    calls += [unanswered(now, "rejected", 429, "rate_limit_exceeded", OVER_THE_LIMIT)]
    calls += [unanswered(now, "upstream_error", 503, "error", f"Overloaded; request req_{n}x") for n in range(2)]
    calls += [unanswered(now, "upstream_error", 502, "error", words, **support) for words in (CHINESE, ledgers.HOSTILE)]
    calls += [unanswered(now, "upstream_error", 500, "error", "The judge broke", kind="judge")]
    calls += [unanswered(now, "upstream_error", 400, "bad_line", None, service_tier="batch", batch_id="batch_1")]
    book(database, calls)
    _add_alerts(database, now)
    _add_bill(database, now)
    return calls


def _add_alerts(database, now):
    hours_ago = [timestamps.from_datetime(now - timedelta(hours=hours)) for hours in range(6)]
    url = f"https://proxy.example/llm/ui/calls?since={hours_ago[5]}&only=errors"
    firing = Alert("a", "rule", "a", "error_rate", "40% of calls to main failed.", 0.4, url, hours_ago[1])
    over = Alert("b", "rule", "b", "spend_spike", f"Spend rose: {CHINESE}<i>", 3.0, url, hours_ago[4])
    for alert in (firing, over.ended(hours_ago[3], "It is back to normal.")):
        AlertStore(database).record_outage(alert, [], [])


def _add_bill(database, now):
    day = f"{now - timedelta(2):%Y-%m-%d}"
    rows = [
        Row(day, "o3", "0.3", "0.18", "0.12", "USD", "wrong_rate", "the same tokens cost more", False, 1, 1, 1, "main"),
        Row(day, "o1", "2", "0", "2", "USD", "bypassed_proxy", "no call was booked", False, 9, 0, 0, "main"),
    ]
    totals = [Total("USD", "2.3", "0.18", "2.12")]
    store.save(
        database, Reconciliation("bill.csv", ["main"], day, day, "UTC", timestamps.now(), "0.01", rows, totals, [], [])
    )
