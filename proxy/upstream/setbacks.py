"""Whether an attempt's failure is one that another attempt could mend."""

from collections.abc import Mapping
from typing import NamedTuple

from tallygate.proxy.upstream.attempt import Ending
from tallygate.proxy.upstream.retry_after import seconds_to_wait

# Beside 5xx, the statuses that the providers' own SDKs retry.
_WORTH_RETRYING = (408, 409, 429)


class Setback(NamedTuple):
    """A failure that is not the request's own fault, so a fallback may do better."""

    may_retry: bool
    """The same upstream may be asked again: it never got the request, or it said that it did not serve it."""
    is_about_key: bool = False
    """A rate limit or a spent quota, which says nothing of callers with other keys."""
    wait: float | None = None
    """Seconds, if the provider named them."""


def setback_in(ending: Ending, reply_headers: Mapping[str, str]) -> Setback | None:
    """None for an answer, and for an error that any upstream would give."""
    if ending.how in ("cut", "silent"):
        # What was sent may be running, and be billed. Sending it there again could pay for it twice.
        return Setback(may_retry=not ending.may_be_accepted, wait=seconds_to_wait(reply_headers))
    if ending.how != "refused" or ending.status is None:
        return None
    if ending.reply.is_out_of_quota or ending.status == 402:
        return Setback(may_retry=False, is_about_key=True)
    advice = reply_headers.get("x-should-retry", "").lower()
    if advice != "true" and ending.status < 500 and ending.status not in _WORTH_RETRYING:
        return None
    return Setback(advice != "false", is_about_key=ending.status == 429, wait=seconds_to_wait(reply_headers))
