"""Reads the stored usage of a call of format 1 again, for the things that were passed over when it was booked."""

from tallygate.accounting.call import Call
from tallygate.proxy.dialects import dialect_named
from tallygate.proxy.dialects.reply import Reply


def read_again(call: Call) -> None:
    """Only the usage object was stored, so hosted tools and pictures that it does not show stay unknown."""
    if call.terms is not None or call.native_usage is None or call.usage_source != "reported" or not call.billable:
        return
    reply = Reply()
    reply.set_usage(call.native_usage)
    path = (call.endpoint or "").partition(" ")[2]
    usage = dialect_named(call.api).usage_of(reply, path, {})
    if usage is None:
        return
    usage.add_units(call.extra_units or {})
    call.set_usage(usage, "reported")
    call.add_terms(())
