"""Writes calls to the books. Booking the same entry again changes nothing."""

from collections.abc import Sequence

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import PATIENT_WAIT, Database
from tallygate.accounting.journal.writer import Entry
from tallygate.accounting.ledger import call_rows, cap_store, forgotten, rollups
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.home_store import HomeStore
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.storable import to_json
from tallygate.accounting.transcript import Transcript

_SETTLEMENT_KEPT_SECONDS = 7 * 86400
# A short wait for the write lock, as the calls are safe in the journal and the bookkeeper comes back for them.
_BOOKING_WAIT = 1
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


class Ledger:
    """The one way in which calls are written, so that the roll-ups and the caps' accounts always agree with them.

    A background call is booked as `pending`. It is settled when both it and its result have come in, in either order.
    """

    def __init__(self, database: Database, pricer: Pricer) -> None:
        self.database = database
        self.pricer = pricer

    def book(self, entries: Sequence[Entry], *, patiently: bool = False) -> None:
        with self.database.transaction(wait=PATIENT_WAIT if patiently else _BOOKING_WAIT):
            entries = forgotten.obeying_notices(self.database, entries)
            ended = {entry.call.id: entry for entry in entries if entry.event == "ended"}
            results = [entry.call for entry in entries if entry.event == "settled"]
            for call_id in CallStore(self.database).already_booked(list(ended)):
                del ended[call_id]
            calls = [entry.call for entry in ended.values()]
            self._insert(calls)
            self._store_text([(entry.call, entry.transcript) for entry in ended.values() if entry.transcript])
            HomeStore(self.database).add(ended.values())
            if results:
                self._store_results(results)
            pending = [call for call in calls if call.outcome == "pending"]
            for call in results + pending:
                self._settle(call.upstream, call.response_id)

    def replace(self, changed: Sequence[Call]) -> None:
        """Puts new versions of booked calls in place of the old. Call it inside a transaction."""
        # A call that was forgotten after the caller read it must not get its names back.
        stale = forgotten.forgotten_among(
            self.database, [call.id for call in changed if forgotten.FLAG not in call.flags]
        )
        changed = [call for call in changed if call.id not in stale]
        cap_store.charge(self.database, self._overwrite(changed))
        cap_store.release(self.database, changed)

    def rename(self, changed: Sequence[Call]) -> None:
        """As `replace`, for calls that changed only in whom they name. What they used of a cap stays used."""
        self._overwrite(changed)

    def _overwrite(self, changed: Sequence[Call]) -> list[rollups.Spend]:
        is_changed, params = self.database.one_of("id", [call.id for call in changed])
        taken_out = rollups.apply(self.database, is_changed, params, sign=-1)
        updates = ", ".join(f'"{name}" = excluded."{name}"' for name in call_rows.COLUMNS if name != "id")
        self._write(changed, f"ON CONFLICT (id) DO UPDATE SET {updates}")
        return taken_out + rollups.apply(self.database, is_changed, params)

    def _insert(self, calls: Sequence[Call]) -> None:
        last = call_rows.last_seq(self.database)
        self._write(calls)
        spends = rollups.apply(self.database, "seq > ?", [last])
        cap_store.charge(self.database, spends)
        cap_store.release(self.database, calls)

    def _write(self, calls: Sequence[Call], on_conflict: str = "") -> None:
        columns = call_rows.to_columns(calls)
        rows = list(zip(*columns.values(), strict=True))
        self.database.insert("calls", list(columns), rows, on_conflict)

    def _store_text(self, with_text: Sequence[tuple[Call, Transcript]]) -> None:
        """Also queues the sampled calls for the judges."""
        texts = [(call.id, call.started_at, to_json(transcript).decode()) for call, transcript in with_text]
        self.database.insert("transcripts", ("call_id", "started_at", "transcript"), texts)
        jobs = [(call.id, call.started_at) for call, transcript in with_text if transcript.to_judge]
        self.database.insert("_jobs", ("call_id", "due_at"), jobs)

    def _store_results(self, results: Sequence[Call]) -> None:
        """Kept for a while, because another process may not have booked the pending call yet."""
        rows = [(call.upstream, call.response_id, timestamps.now(), to_json(call).decode()) for call in results]
        columns = ("upstream", "response_id", "seen_at", "result")
        self.database.insert("_settlements", columns, rows, "ON CONFLICT DO NOTHING")
        self.database.execute("DELETE FROM _settlements WHERE seen_at < ?", [timestamps.now(-_SETTLEMENT_KEPT_SECONDS)])

    def _settle(self, upstream: str | None, response_id: str | None) -> None:
        """Gives a response's pending calls their result, if it has been seen."""
        is_this_response = "upstream = ? AND response_id = ?"
        params = [upstream, response_id]
        stored = self.database.query(f"SELECT result FROM _settlements WHERE {is_this_response}", params)
        if not stored:
            return
        result = msgspec.json.decode(stored[0][0], type=Call)
        is_pending = f"api = 'responses' AND outcome = 'pending' AND {is_this_response}"
        pending = CallStore(self.database).matching(is_pending, params)
        self.replace([self._settled(call, result) for call in pending])
        if any(forgotten.FLAG in call.flags for call in pending):
            self.database.execute(f"DELETE FROM _settlements WHERE {is_this_response}", params)

    def _settled(self, pending: Call, result: Call) -> Call:
        from_result = {name: getattr(result, name) for name in _RESULT_FIELDS}
        call = msgspec.structs.replace(pending, **from_result)
        call.model = result.model or pending.model
        call.add_terms(result.terms or ())
        for flag in ("background", *result.flags):
            if flag != forgotten.FLAG:  # which is about the call that saw the result
                call.flag(flag)
        self.pricer.price(call)
        return forgotten.stripped(call) if forgotten.FLAG in call.flags else call
