"""Writes calls to the books. Booking the same entry again changes nothing."""

from collections.abc import Sequence

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.journal.writer import Entry
from tallygate.accounting.ledger import call_rows, cap_store, rollups
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.storable import to_json

_SETTLEMENT_KEPT_SECONDS = 7 * 86400
_RESULT_FIELDS = (
    *("outcome", "error_code", "finish_reason", "service_tier", "tool_calls", "tool_names"),
    *("prompt_tokens", "completion_tokens", "total_tokens", "cache_read_tokens", "cache_write_tokens"),
    *("reasoning_tokens", "native_usage", "usage_source", "extra_units", "provider_charge", "provider_currency"),
)


class Ledger:
    def __init__(self, database: Database, pricer: Pricer) -> None:
        self.database = database
        self._pricer = pricer

    def book(self, entries: Sequence[Entry]) -> None:
        ended = {entry.call.id: entry for entry in entries if entry.event == "ended"}
        results = [entry.call for entry in entries if entry.event == "settled"]
        with self.database.transaction(wait=1):
            condition, params = self.database.one_of("id", list(ended))
            for (booked,) in self.database.query(f"SELECT id FROM calls WHERE {condition}", params):
                del ended[booked]
            calls = [entry.call for entry in ended.values()]
            self._insert(calls)
            self._store_text([entry for entry in ended.values() if entry.transcript])
            if results:
                self._store_results(results)
            for call in [*results, *(call for call in calls if call.outcome == "pending")]:
                self._settle(call.upstream, call.response_id)

    def replace(self, changed: Sequence[Call]) -> None:
        """Puts new versions of booked calls in place of the old. Call it inside a transaction."""
        condition, params = self.database.one_of("id", [call.id for call in changed])
        spends = rollups.apply(self.database, condition, params, sign=-1)
        updates = ", ".join(f'"{name}" = excluded."{name}"' for name in call_rows.COLUMNS if name != "id")
        self._write(changed, f"ON CONFLICT (id) DO UPDATE SET {updates}")
        cap_store.charge(self.database, spends + rollups.apply(self.database, condition, params))
        cap_store.release(self.database, changed)

    def _insert(self, calls: Sequence[Call]) -> None:
        [(last,)] = self.database.query("SELECT COALESCE(MAX(seq), 0) FROM calls")
        self._write(calls)
        cap_store.charge(self.database, rollups.apply(self.database, "seq > ?", [last]))
        cap_store.release(self.database, calls)

    def _write(self, calls: Sequence[Call], on_conflict: str = "") -> None:
        columns = call_rows.to_columns(calls)
        self.database.insert("calls", list(columns), list(zip(*columns.values(), strict=True)), on_conflict)

    def _store_text(self, entries: Sequence[Entry]) -> None:
        texts = [(entry.call.id, entry.call.started_at, to_json(entry.transcript).decode()) for entry in entries]
        self.database.insert("transcripts", ("call_id", "started_at", "transcript"), texts)
        jobs = [(entry.call.id, entry.call.started_at) for entry in entries if entry.transcript.to_judge]  # type: ignore[union-attr]
        self.database.insert("_jobs", ("call_id", "due_at"), jobs)

    def _store_results(self, results: Sequence[Call]) -> None:
        """Kept for a while, because another process may not have booked the pending call yet."""
        rows = [(call.upstream, call.response_id, timestamps.now(), to_json(call).decode()) for call in results]
        columns = ("upstream", "response_id", "seen_at", "result")
        self.database.insert("_settlements", columns, rows, "ON CONFLICT DO NOTHING")
        self.database.execute("DELETE FROM _settlements WHERE seen_at < ?", [timestamps.now(-_SETTLEMENT_KEPT_SECONDS)])

    def _settle(self, upstream: str | None, response_id: str | None) -> None:
        where = "upstream = ? AND response_id = ?"
        for (stored,) in self.database.query(f"SELECT result FROM _settlements WHERE {where}", [upstream, response_id]):
            result = msgspec.json.decode(stored, type=Call)
            pending = self.database.query(
                f"SELECT {call_rows.SELECT_FIELDS} FROM calls "
                f"WHERE api = 'responses' AND outcome = 'pending' AND {where}",
                [upstream, response_id],
            )
            self.replace([self._settled(call_rows.from_row(row), result) for row in pending])

    def _settled(self, pending: Call, result: Call) -> Call:
        call = msgspec.structs.replace(pending, **{name: getattr(result, name) for name in _RESULT_FIELDS})
        call.model = result.model or pending.model
        for flag in ("background", *result.flags):
            call.flag(flag)
        self._pricer.price(call)
        return call
