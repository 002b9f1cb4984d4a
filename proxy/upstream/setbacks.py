"""Whether an attempt's failure is one that another attempt could mend."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.upstream.attempt import Attempt, Ending
from tallygate.proxy.upstream.retry_after import seconds_to_wait

# Beside 5xx, the statuses that the providers' own SDKs retry.
_WORTH_RETRYING = (408, 409, 429)
# From a fallback, these are about the key or the model that the config gave it, which the caller did not choose.
_NOT_SET_UP = (401, 403, 404)
# Google, xAI and Bedrock say the same with a 400, and only the words tell it from a fault in the request.
_SAYS_NOT_SET_UP = re.compile(
    r"API key (not valid|expired|not found)|(pass a valid|incorrect|invalid) API key|location is not supported"
    r"|model identifier is invalid|on-demand throughput isn.t supported",
    re.IGNORECASE,
)


class Setback(NamedTuple):
    """A failure that is not the request's own fault, so a fallback may do better."""

    may_retry: bool
    """The same upstream may be asked again: it never got the request, or it said that it did not serve it."""
    is_about_key: bool = False
    """A rate limit or a spent quota, which says nothing of callers with other keys."""
    wait: float | None = None
    """Seconds, if the provider named them."""


def _setback_behind_200(reply: Reply) -> Setback | None:
    """A provider that has sent its status can tell of a failure only in the body."""
    if reply.error_code in ("incomplete_stream", "reply_unreadable"):
        return Setback(may_retry=False)
    if not reply.is_providers_trouble:
        return None
    code = reply.error_code or ""
    is_limited = code in ("429", "RESOURCE_EXHAUSTED", "throttlingException") or "rate_limit" in code
    may_retry = not (reply.has_output or reply.is_out_of_quota)
    return Setback(may_retry, is_about_key=is_limited or reply.is_out_of_quota, wait=reply.retry_after)


def _is_not_set_up(ending: Ending) -> bool:
    if ending.status == 400:
        return bool(_SAYS_NOT_SET_UP.search(ending.reply.error_message or ""))
    return ending.status in _NOT_SET_UP


def setback_in(attempt: Attempt, ending: Ending, reply_headers: Mapping[str, str]) -> Setback | None:
    """None for an answer, and for an error that any upstream would give."""
    if ending.how in ("cut", "silent"):
        # What was sent may be running, and be billed. Sending it there again could pay for it twice.
        return Setback(may_retry=not ending.may_be_accepted, wait=seconds_to_wait(reply_headers))
    # A call that names no model may be a look at an earlier one, whose error it only reports.
    if ending.how == "answered" and attempt.model:
        return _setback_behind_200(ending.reply)
    if ending.how != "refused" or ending.status is None:
        return None
    if ending.reply.is_out_of_quota or ending.status == 402:
        return Setback(may_retry=False, is_about_key=True)
    if attempt.is_fallback and _is_not_set_up(ending):
        return Setback(may_retry=False, is_about_key=True)
    advice = reply_headers.get("x-should-retry", "").lower()
    if advice != "true" and ending.status < 500 and ending.status not in _WORTH_RETRYING:
        return None
    wait = seconds_to_wait(reply_headers) or ending.reply.retry_after
    return Setback(advice != "false", is_about_key=ending.status == 429, wait=wait)
