"""Reads a copy of a reply, whole or streamed, with the request's dialect."""

import html
import re

from tallygate.proxy import json_slices, large_json, wire_json
from tallygate.proxy.dialects.base import Dialect
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.faults import Guard
from tallygate.proxy.heavy_work import HUGE_BYTES, PIECE_BYTES
from tallygate.proxy.upstream.attempt import Attempt

_PAGE_BYTES = 4096
_TITLE = re.compile(r"<title>([^<]+)", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*>")


def meter_whole(attempt: Attempt, reply: Reply, status: int, data: bytes) -> None:
    dialect = attempt.request.dialect
    with Guard(attempt.faults, "metering"):
        body = _parse(data, dialect)
        if status >= 400:
            if body is None:  # Google puts an error in a list, where the reply would have been one
                body = wire_json.parse_reply(data.strip().removeprefix(b"[").removesuffix(b"]"))
            dialect.read_error(body, reply)
            if body is None:
                reply.error_message = _words_of_page(data)
        elif body is not None:
            dialect.read_reply(body, reply)
        elif dialect.prompt_field:
            reply.unread_because = "reply_unreadable"
            if status < 300:
                reply.error_code = "reply_unreadable"


def _parse(data: bytes, dialect: Dialect) -> wire_json.Json | None:
    if dialect.unread_list and len(data) > PIECE_BYTES:
        body = large_json.around_list(data, dialect.unread_list)
        if body and body.get(dialect.usage_field):
            return body
    if len(data) > HUGE_BYTES:
        return wire_json.parse_reply(data, json_slices.parse)
    return wire_json.parse_reply(data)


def read_ids(attempt: Attempt, reply: Reply, data: bytes) -> None:
    """The usage or the error of a batch that is looked at is not that of the look."""
    with Guard(attempt.faults, "metering"):
        attempt.request.dialect.read_ids(wire_json.parse_reply(data) or {}, reply)


def opens_with_failure(attempt: Attempt, first: bytes, event_bytes: int) -> bool:
    """Whether a stream's first bytes are none at all, or tell of the provider's trouble in place of an answer."""
    reply = Reply()
    meter = StreamMeter(attempt, reply, event_bytes, hides_usage=False)
    meter.feed(first)
    meter.flush()  # no blank line follows Google's error
    return not first or (reply.is_providers_trouble and not reply.has_output)


def _words_of_page(data: bytes) -> str | None:
    """An error from a load balancer is plain text, or a page whose title says it all."""
    text = data[:_PAGE_BYTES].decode(errors="replace")
    title = _TITLE.search(text)
    return html.unescape(title[1] if title else _TAG.sub(" ", text)).strip() or None


class StreamMeter:
    """Takes a stream's bytes as they come, and gives back those to pass on."""

    def __init__(self, attempt: Attempt, reply: Reply, event_bytes: int, hides_usage: bool) -> None:
        """`hides_usage` holds back the event with the usage, which we asked for and the client did not."""
        self.first_token_after: int | None = None
        self._dialect = attempt.request.dialect
        self._stopwatch = attempt.stopwatch
        self._reply = reply
        self._event_bytes = event_bytes
        self._hides_usage = hides_usage
        self._read_plain_delta = self._dialect.read_plain_delta
        self._framer = self._dialect.framing.new_framer()
        self._guard = Guard(attempt.faults, "metering")
        self._may_take_short_cut = False
        self._client_sees_error = True
        reply.answers_expected = self._dialect.answers_asked_for(attempt.request.body.json or {})

    def feed(self, chunk: bytes) -> bytes:
        reply = self._reply
        if self._may_take_short_cut and self._read_plain_delta(chunk, reply):
            return chunk
        if reply.unread_because:
            return chunk
        passed = b"".join([frame for frame in self._framer.feed(chunk) if self._read(frame)])
        if len(self._framer.pending) > self._event_bytes:
            reply.unread_because = "reply_too_large"
        if reply.unread_because:
            passed += self._framer.flush()
        if self.first_token_after is None and reply.has_output:
            self.first_token_after = self._stopwatch.micros()
        self._may_take_short_cut = reply.has_output and not self._framer.pending and not reply.unread_because
        return passed

    def flush(self) -> bytes:
        rest = self._framer.flush()
        return rest if self._read(rest) else b""

    @property
    def ended_properly(self) -> bool:
        """If not, the client's connection must be broken off, or its SDK would take half an answer for a whole one."""
        reply = self._reply
        if reply.closed or reply.unread_because:
            return True
        if reply.error_code:
            return self._client_sees_error
        return self._dialect.may_end_here(reply)

    def _read(self, frame: bytes) -> bool:
        """Returns whether the client is to get the frame."""
        if len(frame) > self._event_bytes:
            self._reply.unread_because = "reply_too_large"
            return True
        if self._may_take_short_cut and self._read_plain_delta(frame, self._reply):
            return True
        with self._guard:
            event = self._dialect.framing.read(frame)
            if event.is_last:
                self._reply.closed = True
            if event.is_error:
                self._dialect.read_error(event.body, self._reply)
                self._client_sees_error = event.clients_raise
            if event.body is not None:
                is_only_usage = self._dialect.read_event(event.body, self._reply)
                return not (is_only_usage and self._hides_usage)
        return True
