"""How long a provider asks its caller to wait."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz


def seconds_to_wait(headers: Mapping[str, str]) -> float | None:
    """From `retry-after-ms`, else from `Retry-After` as seconds or a date. None if neither can be read."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            seconds = float(headers.get(name, "")) / per_second
            if math.isfinite(seconds):
                return max(seconds, 0)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(mktime_tz(date) - time.time(), 0)
    return None
