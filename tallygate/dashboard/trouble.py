"""Says what went wrong with a call: who ended it, with what status, and in what words."""

import re
from http import HTTPStatus
from typing import NamedTuple

from tallygate.accounting.call import Call
from tallygate.accounting.ledger import call_rows
from tallygate.accounting.ledger.call_criteria import CAP_CODES
from tallygate.accounting.ledger.failure_search import limit_named
from tallygate.accounting.record import Record
from tallygate.dashboard.messages import Viewer

# What is booked when a provider gives no code of its own.
_NO_CODE = "error"
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_REFUSED_BY = dict.fromkeys(CAP_CODES, "a spend cap") | {"rate_limit_exceeded": "a rate limit"}
_ENDINGS = {
    "timeout": "Timed out",
    "client_abort": "The app hung up",
    "interrupted": "The proxy stopped before the call ended",
}

# In a refusal's words, the amounts come after the limit's name and a colon.
_WITHOUT_AMOUNTS = re.compile(r"\D*|cap of [^:]*:?", re.IGNORECASE)


class Trouble(NamedTuple):
    headline: str
    code: str | None
    words: str | None
    """The provider's, or Tallygate's own, which name the cap or limit that refused the call."""
    is_refusal: bool


def record_for(viewer: Viewer, call: Call) -> Record:
    """A refusal tells how much of its limit is used, maybe by other teams, so a team lead gets only its name."""
    record = call_rows.to_record(call)
    limit = limit_named(call.outcome, call.error_message)
    if limit and viewer.tags:
        record["error_message"] = f"Tallygate's {limit}."
    return record


def may_search_refusals(viewer: Viewer, words: str | None) -> bool:
    """Or a team lead could find out, digit by digit, the amounts that `record_for` hides."""
    return not (viewer.tags and words) or bool(_WITHOUT_AMOUNTS.fullmatch(words))


def trouble_of(call: Record) -> Trouble | None:
    if call["outcome"] in ("ok", "pending") and not call["error_code"]:
        return None
    code = None if call["error_code"] in (_NO_CODE, str(call["status"])) else call["error_code"]
    headline = _headline(call)
    # A gateway's error page often says no more than its status does.
    words = None if f"HTTP {call['error_message']}" == headline else call["error_message"]
    return Trouble(headline, code, words, call["outcome"] == "rejected")


def _headline(call: Record) -> str:
    status = call["status"]
    has_failed_status = status is not None and status >= HTTPStatus.MULTIPLE_CHOICES
    if call["outcome"] == "rejected":
        cause = f"Refused by {_REFUSED_BY.get(call['error_code'], 'Tallygate')}"
    elif call["outcome"] in _ENDINGS:
        cause = _ENDINGS[call["outcome"]]
    elif has_failed_status:
        return f"HTTP {status} {_PHRASES.get(status, '')}".strip()
    else:
        return f"Failed after HTTP {status}" if status else "Failed"
    return f"{cause} (HTTP {status})" if has_failed_status else cause
