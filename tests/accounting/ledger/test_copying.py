from contextlib import closing

from tallygate.accounting import money, timestamps
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.ledger import cap_store, hold_store
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.copying import copy_ledger
from tallygate.accounting.settings import Cap
from tests.support.books import PRICER, book, call_at


def test_copied_holds_are_released_as_booking_would_have(launch, tmp_path):
    """The calls were under way when the source was last used, and have since been booked in the destination."""
    now, cap = timestamps.now(), Cap(amount=100)
    calls = [
        call_at(now),
        call_at(now, outcome="interrupted", billable=False),
        call_at(now, outcome="interrupted"),
        call_at(now, model="unpriced"),
    ]
    account = cap_store.Account.of(cap.scope, now, "USD", None, None, {})
    claims = [hold_store.Claim(call.id, money.to_picos("1"), [(cap, account)]) for call in calls]
    destination = launch(serve=False).database
    book(destination, calls)
    with closing(open_database(str(tmp_path / "source.db"))) as source:
        hold_store.reserve(source, claims, wait=1)
        for _ in range(2):
            copy_ledger(source, Ledger(destination, PRICER))
        book(source, calls)
        fills = cap_store.cap_fills(source, [cap])
    assert cap_store.cap_fills(destination, [cap]) == fills
    assert (fills[0]["spent"], fills[0]["held"]) == ("0.015", "1.9925")
