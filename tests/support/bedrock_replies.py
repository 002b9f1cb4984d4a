"""Replies in Bedrock's forms, written for these tests."""

import base64
import json
import struct
import zlib

from tests.support.replies import Reply

USAGE = {"inputTokens": 1000, "outputTokens": 500, "totalTokens": 1500}
COUNT_HEADERS = {"x_amzn_bedrock_input_token_count": "1000", "x_amzn_bedrock_output_token_count": "500"}
METRICS = {
    "amazon-bedrock-invocationMetrics": {"inputTokenCount": 1000, "outputTokenCount": 500, "firstByteLatency": 9}
}


def said(text, role="user"):
    return {"role": role, "content": [{"text": text}]}


def converse_body(*blocks, usage=USAGE, **fields):
    message = {"role": "assistant", "content": list(blocks) or [{"text": "Hello there"}]}
    return {
        "output": {"message": message},
        "stopReason": "end_turn",
        "usage": usage,
        "metrics": {"latencyMs": 9},
    } | fields


def frame(kind, payload, message_type="event"):
    headers = b"\x05count\x04\x00\x00\x00\x07"  # one that is no text
    for name, value in ((f":{message_type}-type", kind), (":message-type", message_type)):
        headers += bytes([len(name)]) + name.encode() + b"\x07" + len(value).to_bytes(2) + value.encode()
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    checked = lengths + zlib.crc32(lengths).to_bytes(4) + headers + body
    return checked + zlib.crc32(checked).to_bytes(4)


def frames(*steps):
    return Reply(list(steps), headers={"Content-Type": "application/vnd.amazon.eventstream"})


def converse_events(usage=USAGE):
    return [
        ("messageStart", {"role": "assistant"}),
        ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Hello there"}}),
        ("contentBlockStart", {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "t", "name": "look"}}}),
        ("contentBlockDelta", {"contentBlockIndex": 1, "delta": {"toolUse": {"input": '{"at": 1}'}}}),
        ("messageStop", {"stopReason": "tool_use"}),
        ("metadata", {"usage": usage, "metrics": {"latencyMs": 9}}),
    ]


def converse_frames():
    return [frame(*event) for event in converse_events()]


def chunks(*events):
    """An invoked model's stream. Bedrock adds its counts to the last event."""
    events = [*events[:-1], events[-1] | METRICS]
    return frames(*(frame("chunk", {"bytes": base64.b64encode(json.dumps(e).encode()).decode()}) for e in events))
