"""Work that is booked when its result is seen: a background response, or a batch.

The call that starts it is `pending`, keeps its hold under the caps, and is listed for polling. It is settled when both
it and its result have come in, in either order. All of this runs inside the ledger's transaction.
Writers take turns at it, as each must see the other's half. One that has no such work takes no turn.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call
from tallygate.accounting.journal.writer import Entry
from tallygate.accounting.late_news import Line, Scope
from tallygate.accounting.ledger import forgotten, rollups
from tallygate.accounting.ledger.batch_booking import BatchBooking, Books
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.poll_store import PollStore
from tallygate.accounting.storable import to_json

TURN = "late results"
_SETTLEMENT_KEPT_SECONDS = 7 * 86400
# What a pending call takes over from its result.
_RESULT_FIELDS = (
    "outcome",
    "error_code",
    "finish_reason",
    "service_tier",
    "tool_calls",
    "tool_names",
    *rollups.TOKEN_SUMS,
    "native_usage",
    "usage_source",
    "extra_units",
    "other_models",
    "error_message",
    "provider_charge",
    "provider_currency",
)


class LateResults:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._database = books.database
        self._batches = BatchBooking(books)
        self._polls = PollStore(books.database)

    def follow(self, just_booked: Iterable[Entry], results: Sequence[Call]) -> None:
        """`results` are those of background responses."""
        late = [entry for entry in just_booked if entry.news or entry.call.outcome == "pending"]
        if not late and not results:
            return
        self._database.lock([TURN])
        pending = []
        for entry in late:
            if entry.call.outcome == "pending":
                pending.append(entry.call)
                self._polls.add(entry.call, next((news for news in entry.news if isinstance(news, Scope)), Scope()))
            for news in entry.news:
                self._batches.take(entry.call, news)
        if results:
            self._store_results(results)
        for call in [*results, *pending]:
            self._settle(call.upstream, call.response_id)

    def take_news(self, entries: Sequence[Entry]) -> int:
        """Returns how many lines of batches were new."""
        self._database.lock([TURN])
        new_lines = 0
        all_news = [(entry.call, news) for entry in entries for news in entry.news]
        for file_id, run in groupby(all_news, lambda pair: pair[1].file_id if isinstance(pair[1], Line) else None):
            if file_id:
                new_lines += self._batches.book_lines([(call, line) for call, line in run if isinstance(line, Line)])
                continue
            for call, news in run:
                self._batches.take(call, news)
        return new_lines

    def _store_results(self, results: Sequence[Call]) -> None:
        """Kept for a while, because another process may not have booked the pending call yet."""
        rows = [(call.upstream, call.response_id, timestamps.now(), to_json(call).decode()) for call in results]
        columns = ("upstream", "response_id", "seen_at", "result")
        self._database.insert("_settlements", columns, rows, "ON CONFLICT DO NOTHING")
        self._database.execute(
            "DELETE FROM _settlements WHERE seen_at < ?", [timestamps.now(-_SETTLEMENT_KEPT_SECONDS)]
        )

    def _settle(self, upstream: str | None, response_id: str | None) -> None:
        """Gives a response's pending calls their result, if it has been seen."""
        is_this_response = "upstream = ? AND response_id = ?"
        params = [upstream, response_id]
        stored = self._database.query(f"SELECT result FROM _settlements WHERE {is_this_response}", params)
        if not stored:
            return
        result = msgspec.json.decode(stored[0][0], type=Call)
        is_pending = f"api = 'responses' AND outcome = 'pending' AND {is_this_response}"
        pending = CallStore(self._database).matching(f"{is_pending} {self._database.for_update}", params)
        self._books.replace([self._settled(call, result) for call in pending])
        self._polls.remove(upstream, response_id)
        if any(forgotten.FLAG in call.flags for call in pending):
            self._database.execute(f"DELETE FROM _settlements WHERE {is_this_response}", params)

    def _settled(self, pending: Call, result: Call) -> Call:
        from_result = {name: getattr(result, name) for name in _RESULT_FIELDS}
        call = msgspec.structs.replace(pending, **from_result)
        call.model = result.model or pending.model
        call.add_terms(result.terms or ())
        for flag in ("background", *result.flags):
            if flag != forgotten.FLAG:  # which is about the call that saw the result
                call.flag(flag)
        self._books.pricer.price(call)
        return forgotten.stripped(call) if forgotten.FLAG in call.flags else call
