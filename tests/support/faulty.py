"""The product with faults planted in it. A call sets one off by naming it as its user."""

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


if __name__ == "__main__":
    plant(SpendCaps, "hold", lambda self, call, *_: call.user == "cap check")
    plant(hold_store, "reserve", lambda database, claims, wait: claims[0].caps[0][1].who == "cap thread")
    plant(outgoing, "build", lambda attempt, *_: attempt.request.attribution.user == "relay")
    main()
