"""The guard around work that must never fail a call."""

import logging
import traceback
from types import NoneType, TracebackType

from msgspec import Struct

from tallygate.proxy.refusal import Refusal

log = logging.getLogger(__name__)
_already_logged: set[tuple[str, type]] = set()


class Guard(Struct, gc=False):
    """Swallows a fault, and adds the flag `STAGE_failed` to `faults`. A Refusal is no fault, and passes.

    A call enters about ten, so only `__exit__` runs any Python.
    """

    _faults: list[str]
    _stage: str

    __enter__ = NoneType  # calling it does nothing

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> bool:
        if error is None or not isinstance(error, Exception) or isinstance(error, Refusal):
            return False
        flag = f"{self._stage}_failed"
        if flag not in self._faults:
            self._faults.append(flag)
        log_once(self._stage, error)
        return True


def log_once(stage: str, error: Exception) -> None:
    """The exception's message is left out: it may quote a caller's text."""
    if (stage, type(error)) not in _already_logged:
        _already_logged.add((stage, type(error)))
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("%s failed with %s\n%s", stage, type(error).__name__, frames)


def drop_frames(error: BaseException) -> None:
    """For a caught error that a call's own objects keep.

    Its frames lead back to them. That cycle would hold the call's body until the garbage collector's next visit.
    """
    error.__traceback__ = error.__context__ = error.__cause__ = None
