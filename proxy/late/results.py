"""Turns lines of results into calls for the books, whether they pass to an app, are polled, or are imported."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call, new_id
from tallygate.accounting.journal.writer import VERSION, Entry, Journal
from tallygate.accounting.late_news import FileRead, Line
from tallygate.accounting.prices.billing_rules import BATCH_TIER
from tallygate.proxy import closing, large_json, metering, wire_json
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.batches import BatchApi, ResultLine
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.error_words import fit_to_keep
from tallygate.proxy.heavy_work import off_loop_to_the_end
from tallygate.proxy.late.lines import LineSplitter
from tallygate.proxy.upstream.upstreams import Upstream

_LONG_LINE_BYTES = 16 << 10
# No batch API is older, so an earlier time in a reply is a placeholder.
_EARLIEST_SECOND = 1_700_000_000


@dataclass(frozen=True)
class Source:
    """Where results come from."""

    upstream: str | None
    provider: str | None
    terms: tuple[str, ...]
    redact: Callable[[str], str]

    @classmethod
    def of(cls, upstream: Upstream, redact: Callable[[str], str]) -> "Source":
        return cls(upstream.name, upstream.provider, upstream.terms, redact)

    def blank_call(self, epoch_micros: int | None = None) -> Call:
        micros = epoch_micros or time.time_ns() // 1000
        moment = timestamps.from_micros(micros)
        return Call(
            new_id(micros),
            moment,
            upstream=self.upstream,
            provider=self.provider,
            terms=self.terms,
            completed_at=moment,
        )

    def describe(self, call: Call, dialect: Dialect, path: str, reply: Reply) -> None:
        """Copies what a whole reply says to the call."""
        closing.describe(call, reply, metering.of_reply_alone(dialect, reply, path))
        call.error_code = reply.error_code
        if reply.error_message:
            call.error_message = fit_to_keep(reply.error_message, (), self.redact)


def read_line(api: BatchApi, data: bytes) -> ResultLine | None:
    if len(data) > _LONG_LINE_BYTES:
        # A long line is often vectors, which take long to parse and are not metered.
        line = api.read_result(large_json.around_list(data, "data", within=api.reply_within_line) or {})
        if line and line.dialect.unread_list == "data" and line.body.get("usage"):
            return line
    return api.read_result(wire_json.parse_reply(data) or {})


def mark_of(line: ResultLine) -> str:
    names = (line.custom_id, line.own_id, line.request_id, wire_json.as_text(line.body.get("id")))
    return hashlib.blake2b(repr(names).encode(), digest_size=12).hexdigest()


def entry_of(line: ResultLine, source: Source, file_id: str, batch_id: str | None, is_imported: bool = False) -> Entry:
    call = source.blank_call(_made_at(line.body))
    reply = Reply()
    if line.outcome == "ok":
        line.dialect.read_reply(line.body, reply)
    else:
        reply.fail(line.error)
    source.describe(call, line.dialect, line.path, reply)
    call.api, call.endpoint = line.dialect.name, f"POST {line.path}"
    call.billable = line.outcome == "ok"
    call.status = 200 if call.billable else line.status
    call.outcome = closing.outcome_of_result(reply) if call.billable else line.outcome
    call.provider_request_id = line.request_id
    # OpenAI's lines say `default`, and are billed at the batch rate all the same.
    call.service_tier = BATCH_TIER
    news = Line(mark_of(line), line.own_id is not None, file_id, batch_id, is_imported)
    return Entry(VERSION, "seen", call, news=(news,))


def _made_at(reply: wire_json.Json) -> int | None:
    """In microseconds. It dates a line whose batch was not submitted here."""
    second = wire_json.as_count(reply.get("created") or reply.get("created_at")) or 0
    return second * 1_000_000 if _EARLIEST_SECOND < second < time.time() else None


class ResultReader:
    """Takes a download piece by piece, and writes each line to the journal. It gives up on any other kind of file."""

    def __init__(self, api: BatchApi, source: Source, journal: Journal, file_id: str, longest_line: int) -> None:
        self._api = api
        self._source = source
        self._journal = journal
        self._file_id = file_id
        self._batch_id = api.batch_named_by(file_id)
        self._splitter = LineSplitter(longest_line)
        self._lines = 0
        self._other_lines = 0

    @property
    def unreadable(self) -> int:
        """The number of lines that could not be booked."""
        return self._other_lines + self._splitter.too_long

    @property
    def has_given_up(self) -> bool:
        # One is allowed, as a resumed download begins in the middle of a line.
        return self._batch_id is None and not self._lines and self._other_lines > 1

    async def feed(self, piece: bytes) -> None:
        if not self.has_given_up:
            size = self._splitter.bytes_waiting + len(piece) if b"\n" in piece else 0
            await off_loop_to_the_end(size, lambda: self._take(self._splitter.feed(piece)))

    async def finish(self, is_whole: bool) -> None:
        """The last line may have no line end. `is_whole` says that every byte of the file was fed."""
        await self.feed(b"\n")
        if is_whole and not self.unreadable:
            news = FileRead(self._file_id, self._batch_id)
            self._journal.seen([Entry(VERSION, "seen", self._source.blank_call(), news=(news,))])

    def _take(self, lines: list[bytes]) -> None:
        entries = []
        for data in lines:
            if line := read_line(self._api, data):
                entries.append(entry_of(line, self._source, self._file_id, self._batch_id))
                self._lines += 1
            else:
                self._other_lines += 1
            if self.has_given_up:
                break
        self._journal.seen(entries)
