"""What must hold of the SSE and dialect readers on any input. The property tests and the fuzzer share it."""

import json
import re
from decimal import Decimal
from pathlib import Path

from tallygate.accounting.storable import to_json
from tallygate.proxy import dialects, wire_json
from tallygate.proxy.context.prompt_size import measure
from tallygate.proxy.context.trimming import plan_trim
from tallygate.proxy.context.vocabulary import Tokenizer
from tallygate.proxy.dialects.framing import sse
from tallygate.proxy.dialects.reply import Reply

_SOURCE = "".join(path.read_text() for path in sorted(Path(dialects.__file__).parent.rglob("*.py")))
KEYS = sorted(set(re.findall(r'(?:get\(|field\(\w+,)\s*"(\w+)"', _SOURCE)))
WORDS = sorted(set(re.findall(r'"([a-z_.]+)"', _SOURCE)))
EVERY_DIALECT = dialects.DIALECTS


def check_any_object(body):
    for dialect in EVERY_DIALECT:
        assert isinstance(dialect.system_opening(body), str) and (dialect.output_cap(body) or 0) >= 0
        prompt = dialect.read_prompt(body)
        size = measure(prompt, "gpt-4o", Tokenizer(None))
        plan_trim(prompt, size, 20)
        assert size.total >= size.in_one_window >= 0
        reply, by_short_cut = Reply(), Reply()
        dialect.read_event(body, reply)
        if dialect.name == "chat" and dialect.read_plain_delta(json.dumps(body).encode() + b"\n\n", by_short_cut):
            assert (by_short_cut.output_text(), reply.finish_reason, reply.native_usage) == (
                reply.output_text(),
                None,
                None,
            )
        dialect.read_reply(body, reply)
        _check_reply(dialect, reply)
        _check_usage(dialect.read_usage(body))


def check_any_stream(data, cuts):
    framer = sse.Framer()
    events = [event for a, b in zip([0, *cuts], [*cuts, None], strict=True) for event in framer.feed(data[a:b])]
    events.append(framer.flush())
    assert b"".join(events) == data
    bodies = [body for event in events if (body := wire_json.parse(sse.fields(event)[1])) is not None]
    for dialect in EVERY_DIALECT:
        reply = Reply()
        for body in bodies:
            dialect.read_event(body, reply)
        _check_reply(dialect, reply)


def _check_reply(dialect, reply):
    assert isinstance(reply.output_text(), str)
    assert b"\\u0000" not in to_json([reply.model, reply.error_code, reply.native_usage]).replace(b"\\\\", b"")
    _check_usage(dialect.read_usage(reply.native_usage or {}))


def _check_usage(usage):
    if usage:
        counts = (usage.prompt, usage.completion, usage.cache_read, usage.cache_write, usage.reasoning)
        assert all(count is None or (type(count) is int and 0 <= count < 2**53) for count in counts)
        assert Decimal(usage.charge or 0) >= 0
