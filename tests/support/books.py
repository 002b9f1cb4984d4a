"""Calls put straight on the books, for tests that need a past."""

from datetime import datetime

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call, Usage, new_id
from tallygate.accounting.journal.writer import VERSION, Entry
from tallygate.accounting.ledger.booking import Ledger
from tallygate.config import Config
from tallygate.service.prices import Prices

PRICER = Prices.of(Config()).pricer


def call_at(moment, usage=None, source="reported", pricer=PRICER, **fields):
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    started = timestamps.from_datetime(moment)
    defaults = {
        "api": "chat",
        "upstream": "main",
        "provider": "openai",
        "model": "gpt-4o",
        "outcome": "ok",
        "status": 200,
    }
    call = Call(new_id(int(moment.timestamp() * 1e6)), started, completed_at=started, **defaults | fields)
    call.set_usage(usage or Usage(1000, 500), source)
    pricer.price(call)
    return call


def book(database, calls, transcript=None):
    Ledger(database, PRICER).book([Entry(VERSION, "ended", call, transcript) for call in calls])
    for call in calls:  # as it is read back
        call.task = call.task or call.id
    return calls
