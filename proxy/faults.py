"""The guard around work that must never fail a call."""

import logging
import traceback
from types import TracebackType

from tallygate.accounting.call import Call
from tallygate.proxy.refusal import Refusal

log = logging.getLogger(__name__)
_already_logged: set[tuple[str, type]] = set()


class Guard:
    """Swallows a fault, flags the call, and logs each kind of fault once."""

    __slots__ = ("_call", "_stage")

    def __init__(self, call: Call, stage: str) -> None:
        self._call = call
        self._stage = stage

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> bool:
        if error is None or not isinstance(error, Exception) or isinstance(error, Refusal):
            return False
        self._call.flag(f"{self._stage}_failed")
        if (self._stage, type(error)) not in _already_logged:
            _already_logged.add((self._stage, type(error)))
            # The exception's message is left out: it may quote a caller's text.
            frames = "".join(traceback.format_tb(trace))
            log.error("%s failed on call %s with %s\n%s", self._stage, self._call.id, type(error).__name__, frames)
        return True
