"""Where a request goes after a failure: to the same upstream again, and then to each fallback."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tallygate.accounting.errors import UserError
from tallygate.proxy.exchange import Request
from tallygate.proxy.loopback import is_loopback
from tallygate.proxy.upstream.resting import Resting
from tallygate.proxy.upstream.setbacks import Setback
from tallygate.proxy.upstream.upstreams import Upstream, Upstreams

# Its own generator, so that a host program's random.seed() cannot make workers wait in step.
_jitter = random.SystemRandom()


class Stop(NamedTuple):
    """An upstream, and the model to ask it for."""

    upstream: Upstream
    model: str | None
    is_fallback: bool = False


class Itinerary:
    """One request's way through its stops. Only a request whose upstream has `retry` or `fallback` gets one."""

    def __init__(self, request: Request, upstream: Upstream, upstreams: Upstreams, resting: Resting) -> None:
        self._resting = resting
        self._ahead = deque([Stop(upstream, request.body.model), *_fallbacks(request, upstream, upstreams)])
        self._last_resorts: deque[Stop] = deque()
        self._attempts_here = 0

    def next_stop(self) -> Stop | None:
        """Those that rest come last."""
        self._attempts_here = 0
        while self._ahead:
            stop = self._ahead.popleft()
            if self._resting.may_try(stop.upstream, stop.model):
                return stop
            self._last_resorts.append(stop)
        return self._last_resorts.popleft() if self._last_resorts else None

    def note(self, stop: Stop, setback: Setback | None) -> None:
        """Call it for each attempt that reached, or failed to reach, its upstream."""
        self._attempts_here += 1
        if setback is None:
            self._resting.note_answer(stop.upstream, stop.model)
        elif stop.upstream.has_credentials or not setback.is_about_key:
            self._resting.note_failure(stop.upstream, stop.model)

    def wait_before_retry(self, stop: Stop, setback: Setback) -> float | None:
        """In seconds. None if this stop is not to be tried again."""
        retry = stop.upstream.settings.retry
        if retry is None or not setback.may_retry or self._attempts_here >= retry.attempts:
            return None
        if self._ahead and self._resting.is_resting(stop.upstream, stop.model):
            return None
        asked = setback.wait or 0
        if asked > retry.max_wait:
            return None
        longest = min(retry.max_wait, retry.backoff * 2 ** (self._attempts_here - 1))
        return max(asked, _jitter.uniform(longest / 2, longest))


def _fallbacks(request: Request, upstream: Upstream, upstreams: Upstreams) -> Iterator[Stop]:
    """Those that could serve the request, and that its caller may use."""
    json, model, dialect = request.body.json, request.body.model, request.dialect
    if json is None or model is None or dialect.prompt_field is None:
        return
    for fallback in upstream.settings.fallback:
        stop = Stop(upstreams.by_name[fallback.upstream], fallback.model or model, is_fallback=True)
        is_elsewhere = stop.upstream is not upstream
        if is_elsewhere and (dialect.builds_on_stored(json) or not _may_speak(stop.upstream, request, upstream)):
            continue
        # Vectors from another model cannot stand beside those that the app already has.
        if stop.model != model and not dialect.generates:
            continue
        if request.caller is None or request.caller.may_use(fallback.model or model):
            yield stop


def _may_speak(other: Upstream, request: Request, first: Upstream) -> bool:
    """We never translate. A gateway or a local server may speak any API, so only the sure cases are ruled out."""
    if request.dialect.is_native:
        return other.may_serve(request.dialect, request.incoming.route.path)
    if other.dialect.own_provider:
        return other.dialect.own_provider in (request.dialect.own_provider, first.dialect.own_provider)
    return other.provider == first.provider or request.dialect.may_be_spoken_by(other.provider)


def check_fallbacks(upstreams: Sequence[Upstream]) -> None:
    """Raises UserError. It is better found now than in the provider's bad hour."""
    by_name = {upstream.name: upstream for upstream in upstreams}
    for upstream in upstreams:
        for fallback in upstream.settings.fallback:
            spare = by_name[fallback.upstream]
            needs_key = spare.known_provider and not is_loopback(spare.base_url.host or "")
            if spare is not upstream and needs_key and not spare.settings.holds_credentials:
                raise UserError(
                    f"upstream {spare.name!r} is a fallback of {upstream.name!r}, and a caller's own key never goes "
                    "to another upstream; give it an api_key_env"
                )
