"""Reads a copy of a reply, whole or streamed, into the exchange."""

from tallygate.proxy import wire_json
from tallygate.proxy.dialects.framing import sse
from tallygate.proxy.exchange import Exchange
from tallygate.proxy.faults import Guard


def meter_whole(exchange: Exchange, status: int, data: bytes) -> None:
    if status == 200 and exchange.incoming.route.lists_models:
        exchange.model_list = data
        return
    with Guard(exchange.call, "metering"):
        body = wire_json.parse_reply(data)
        if status >= 400:
            exchange.reply.fail((body or {}).get("error") or body)
        elif body is not None:
            exchange.reply_dialect.read_reply(body, exchange.reply)
        elif exchange.dialect.prompt_field:
            give_up(exchange, "reply_unreadable")
            if status < 300:
                exchange.reply.error_code = "reply_unreadable"


def give_up(exchange: Exchange, flag: str) -> None:
    exchange.is_metered = False
    exchange.call.flag(flag)


class StreamMeter:
    """Takes a stream's bytes as they come, and gives back those to pass on."""

    def __init__(self, exchange: Exchange, event_bytes: int) -> None:
        self.client_can_see_error = True
        self._exchange = exchange
        self._reply = exchange.reply
        self._read_event = exchange.reply_dialect.read_event
        self._read_plain = exchange.reply_dialect.read_plain_delta
        self._is_mid_answer = False
        self._event_bytes = event_bytes
        self._framer = sse.Framer()
        self._guard = Guard(exchange.call, "metering")

    def feed(self, chunk: bytes) -> bytes:
        if self._is_mid_answer and chunk.endswith(b"}\n\n") and self._read_plain(chunk, self._reply):
            return chunk
        exchange = self._exchange
        if not exchange.is_metered:
            return chunk
        events = self._framer.feed(chunk)
        if len(events) == 1:
            passed = events[0] if self._read(events[0]) else b""
        else:
            passed = b"".join([event for event in events if self._read(event)])
        if len(self._framer.pending) > self._event_bytes:
            give_up(exchange, "reply_too_large")
            passed += self._framer.flush()
        if exchange.call.ttft_ms is None and self._reply.has_output:
            exchange.mark_first_token()
        self._is_mid_answer = self._reply.has_output and not self._framer.pending and exchange.is_metered
        return passed

    def flush(self) -> bytes:
        rest = self._framer.flush()
        return rest if self._read(rest) else b""

    @property
    def ended_properly(self) -> bool:
        reply = self._reply
        if reply.closed or not self._exchange.is_metered or not self._exchange.reply_dialect.generates:
            return True
        return self.client_can_see_error if reply.error_code else reply.finish_reason is not None

    def _read(self, event: bytes) -> bool:
        """Returns whether the client is to get the event."""
        if len(event) > self._event_bytes:
            give_up(self._exchange, "reply_too_large")
            return True
        with self._guard:
            name, data = sse.fields(event)
            if data.startswith(b"[DONE]"):
                self._reply.closed = True
                return True
            body = wire_json.parse_reply(data) if data else None
            if name.startswith(b"error"):
                self._reply.fail((body or {}).get("error") or body)
                self.client_can_see_error = name == b"error"
            if body is not None:
                return not (self._read_event(body, self._reply) and self._exchange.added_usage_option)
        return True
