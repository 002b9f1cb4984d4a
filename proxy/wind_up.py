"""Winds an attempt up, at whichever stage it ends: books it once, answers if the provider did not, and reports it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from multidict import CIMultiDict

from tallygate.accounting.storable import to_json
from tallygate.proxy.booking import Booker
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.exchange import Client, Request
from tallygate.proxy.faults import Guard, drop_frames, log_once
from tallygate.proxy.limits.rate_limits import Admission
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.telemetry.spans import Spans
from tallygate.proxy.upstream.attempt import Attempt, Ending, Finished, How
from tallygate.proxy.upstream.relay import Relay

_Observers = Sequence[Callable[[Finished], None]]


class Failure(NamedTuple):
    """A provider's failure that is on the books, and whose reply was held back for another attempt."""

    attempt: Attempt
    ending: Ending
    relay: Relay
    cost_header: dict[str, str]


class WindUp:
    """The attempt under way, and the ways to end it. The pipeline's journey adds the stages that lead there."""

    _relay: Relay | None = None
    _finished: Finished | None = None
    _admission: Admission | None = None
    _last_failure: Failure | None = None
    _is_observed = False

    def __init__(self, request: Request, client: Client, booker: Booker, spans: Spans, observers: _Observers) -> None:
        self._request = request
        self._attempt = Attempt(request)
        self._client = client
        self._booker = booker
        self._spans = spans
        self._observers = observers

    async def _refuse(self, ending: Ending, refusal: Refusal) -> None:
        """Answers in the provider's place."""
        if refusal.is_booked:
            self._begin_span()
        await self._book(ending)
        await self._send_refusal(self._attempt, ending, refusal)

    async def _refuse_attempt(self, ending: Ending, refusal: Refusal) -> None:
        """If the attempt was made only because a provider had failed, that failure is what the app must hear of."""
        if self._last_failure is None:
            await self._refuse(ending, refusal)
            return
        self._begin_span()
        await self._book(replace(ending, is_after_failure=True))
        attempt, failure, relay, cost_header = self._last_failure
        if failure.refusal:
            await self._send_refusal(attempt, failure, failure.refusal)
        else:
            await relay.finish(cost_header | self._retry_header(failure))

    async def _send_refusal(self, attempt: Attempt, ending: Ending, refusal: Refusal) -> None:
        headers = CIMultiDict({"Content-Type": "application/json", **attempt.reply_headers, **refusal.headers})
        headers.update(self._retry_header(ending))
        headers.update(self._request.client_dialect.error_headers(refusal))
        self._request.show_allowances(headers)
        await self._client.send(refusal.status, headers, to_json(self._request.client_dialect.word_error(refusal)))

    async def _own_up(self, fault: Exception) -> None:
        log_once("a call", fault)
        refusal = Refusal(500, "proxy_error", "Tallygate met a fault of its own; its log has the details.")
        ending = self._ending("stopped" if self._relay else "rejected", refusal)
        if ending.refusal:
            await self._refuse(ending, refusal)
        else:
            await self._book(ending)
            self._client.break_off()

    def _ending(self, how: How, refusal: Refusal | None = None) -> Ending:
        if refusal:
            drop_frames(refusal)
        if self._relay:
            return self._relay.ending(how, refusal)
        ended_after = self._attempt.stopwatch.micros()
        if refusal:
            return Ending(
                how, ended_after, Reply(), refusal.status, refusal.code, refusal, error_message=refusal.message
            )
        return Ending(how, ended_after, Reply())

    async def _book(self, ending: Ending) -> None:
        """The first ending counts: a client that leaves during the last bytes has had its answer."""
        if self._finished is None:
            await self._booker.book(self._attempt, ending, self._note_booked)

    def _note_booked(self, finished: Finished) -> None:
        self._finished = finished
        if self._admission:
            with Guard(self._attempt.faults, "rate_limit"):
                self._admission.settle(finished.call, is_last=not finished.ending.is_retried)

    def _begin_span(self) -> None:
        if self._attempt.trace is None:
            with Guard(self._attempt.faults, "telemetry"):
                self._attempt.trace = self._spans.begin(self._attempt)

    def _cost_header(self) -> dict[str, str]:
        call = self._finished.call if self._finished else None
        if call is None or call.currency is None:
            return {}
        headers = {"x-tallygate-cost": f"{call.cost} {call.currency}"}
        if call.left_out:
            headers["x-tallygate-cost-incomplete"] = "true"
        return headers

    def _retry_header(self, ending: Ending) -> dict[str, str]:
        """Or the SDK's three tries would make nine of our three."""
        return {"x-should-retry": "false"} if self._attempt.number > 1 and ending.how != "answered" else {}

    def _observe(self) -> None:
        finished = self._finished
        if finished is None or self._is_observed:
            return
        self._is_observed = True
        if self._request.incoming.on_booked:
            self._request.incoming.on_booked(finished.call)
        for observer in self._observers:
            try:
                observer(finished)
            except Exception as fault:
                log_once("telemetry", fault)
