"""The product with faults planted in it. A call sets one off by naming it as its user."""

import time

from tallygate.accounting.ledger import hold_store
from tallygate.cli import main
from tallygate.proxy.limits.spend_caps import SpendCaps
from tallygate.proxy.upstream import outgoing

CALLERS_TEXT = "confidential"


def plant(owner, name, is_meant):
    sound = getattr(owner, name)

    def faulty(*args):
        if is_meant(*args):
            raise ZeroDivisionError(CALLERS_TEXT)
        return sound(*args)

    setattr(owner, name, faulty)


def answer_late(reserve):
    def late(database, claims, wait):
        standings = reserve(database, claims, wait)
        if claims[0].caps[0][1].who == "slow answer":
            time.sleep(1)
        return standings

    return late


if __name__ == "__main__":
    plant(SpendCaps, "hold", lambda self, call, *_: call.user == "cap check")
    plant(hold_store, "reserve", lambda database, claims, wait: claims[0].caps[0][1].who == "cap thread")
    hold_store.reserve = answer_late(hold_store.reserve)
    plant(outgoing, "build", lambda attempt, *_: attempt.request.attribution.user == "relay")
    main()
