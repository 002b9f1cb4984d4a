"""RFC 3339 timestamps in UTC, of one fixed width so that they sort as text."""

import time
from datetime import UTC, datetime
from functools import lru_cache

_MICROS_PER_SECOND = 1_000_000


@lru_cache(maxsize=8)
def _second(epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch))


def from_micros(epoch_micros: int) -> str:
    # This runs several times for each call, and zfill is quicker than a format specification.
    fraction = str(epoch_micros % _MICROS_PER_SECOND).zfill(6)
    return f"{_second(epoch_micros // _MICROS_PER_SECOND)}.{fraction}Z"


def from_datetime(moment: datetime) -> str:
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


def now(offset_seconds: float = 0) -> str:
    return from_micros(time.time_ns() // 1000 + int(offset_seconds * _MICROS_PER_SECOND))
