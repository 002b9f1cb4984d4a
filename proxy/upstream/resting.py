"""Remembers which upstreams keep failing, so that calls with a fallback need not wait for them."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass

from tallygate.proxy.upstream.upstreams import Upstream

_MOST_REMEMBERED = 10_000
log = logging.getLogger(__name__)


@dataclass
class _Streak:
    failures: int = 0
    rests_until: float | None = None


class Resting:
    """One process's view. Each model has its own streak, as a provider often fails for one alone."""

    def __init__(self) -> None:
        self._streaks: dict[tuple[str, str, str | None], _Streak] = {}

    def names(self) -> set[str]:
        """Of the upstreams that rest for some model."""
        return {name for (name, _, _), streak in list(self._streaks.items()) if streak.rests_until}

    def keep_only(self, upstreams: Iterable[Upstream]) -> None:
        """One that has left the config gets no more calls, so its rest would never end."""
        kept = {(upstream.name, upstream.settings.base_url) for upstream in upstreams}
        self._streaks = {key: streak for key, streak in self._streaks.items() if key[:2] in kept}

    def is_resting(self, upstream: Upstream, model: str | None) -> bool:
        streak = self._streaks.get(_key(upstream, model))
        return bool(streak and streak.rests_until)

    def may_try(self, upstream: Upstream, model: str | None) -> bool:
        """When a rest is over, one call is let through as a probe, and the others wait for its result."""
        streak = self._streaks.get(_key(upstream, model))
        if streak is None or streak.rests_until is None:
            return True
        if time.monotonic() < streak.rests_until:
            return False
        streak.rests_until = time.monotonic() + upstream.settings.rest.seconds
        return True

    def note_failure(self, upstream: Upstream, model: str | None) -> None:
        if len(self._streaks) >= _MOST_REMEMBERED:
            self._streaks.clear()
        streak = self._streaks.setdefault(_key(upstream, model), _Streak())
        streak.failures += 1
        if streak.rests_until is None and streak.failures >= upstream.settings.rest.after:
            streak.rests_until = time.monotonic() + upstream.settings.rest.seconds
            log.warning("upstream %r keeps failing for %r; calls that have a fallback go there", upstream.name, model)

    def note_answer(self, upstream: Upstream, model: str | None) -> None:
        streak = self._streaks.pop(_key(upstream, model), None)
        if streak and streak.rests_until:
            log.warning("upstream %r answers again for %r", upstream.name, model)


def _key(upstream: Upstream, model: str | None) -> tuple[str, str, str | None]:
    # With the address, so that a config that mends it starts afresh.
    return upstream.name, upstream.settings.base_url, model
