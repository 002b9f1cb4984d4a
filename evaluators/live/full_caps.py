"""Spend caps that have no room for a judge. Its calls have the answer's tags, and so count under its team's cap."""

import re
import time
from collections.abc import Sequence

from tallygate.accounting.call import Call
from tallygate.accounting.ledger.failure_search import OVER_A_CAP, REFUSED
from tallygate.evaluators.judges.chat_model import ModelError, Stop

SKIPPED_FOR_A_CAP = "skipped_spend_cap"
NO_ROOM = "The hosted judge was not asked, as there was no room under the "
"""In a score's feedback, the cap's name follows."""
_REST_SECONDS = 60
"""How long a refused judge is not asked about answers with the same tags."""
# Without the amounts that follow, which may be of other teams' calls.
_NAMES_A_CAP = re.compile(r"Tallygate's (cap of .+): \S+ \S+ is spent", re.DOTALL)

_Asker = tuple[str | None, frozenset[tuple[str, str]]]


def refusal_behind(error: ModelError, calls: Sequence[Call]) -> Stop | None:
    """None unless one of this proxy's own caps refused the last of the calls."""
    if error.code != OVER_A_CAP or not calls or calls[-1].outcome != REFUSED:
        return None
    found = _NAMES_A_CAP.search(calls[-1].error_message or "")
    return Stop(SKIPPED_FOR_A_CAP, f"{NO_ROOM}{found[1] if found else 'spend cap'}.")


class FullCaps:
    """Remembers the latest refusals, so that a full cap is not asked again for every answer."""

    def __init__(self) -> None:
        self._resting: dict[_Asker, tuple[float, Stop]] = {}

    def note(self, judge: str | None, answer: Call, stop: Stop) -> None:
        now = time.monotonic()
        self._resting = {asker: (until, why) for asker, (until, why) in self._resting.items() if until > now}
        self._resting[judge, frozenset(answer.tags.items())] = (now + _REST_SECONDS, stop)

    def in_the_way(self, judge: str | None, answer: Call) -> Stop | None:
        until, stop = self._resting.get((judge, frozenset(answer.tags.items())), (0, None))
        return stop if time.monotonic() < until else None
