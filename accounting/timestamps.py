"""RFC 3339 timestamps in UTC, of one fixed width so that they sort as text."""

import time
from datetime import UTC, datetime
from functools import lru_cache


@lru_cache(maxsize=8)
def _second(epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch))


def from_micros(epoch_micros: int) -> str:
    return f"{_second(epoch_micros // 1_000_000)}.{str(1_000_000 + epoch_micros % 1_000_000)[1:]}Z"


def from_datetime(moment: datetime) -> str:
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


def now(offset_seconds: float = 0) -> str:
    return from_micros(time.time_ns() // 1000 + int(offset_seconds * 1_000_000))
