import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.recorded import needs_recordings, rows
from tests.support.replies import Reply

pytestmark = [needs_recordings, pytest.mark.sql]
FIELDS = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "cache_write_tokens")


def cut_anywhere(row):
    body = row["response_body"].encode()
    if "event-stream" not in row["content_type"]:
        return body
    cuts = sorted(random.Random(row["id"]).sample(range(1, len(body)), 25))
    return [step for a, b in zip([0, *cuts], [*cuts, len(body)], strict=True) for step in (body[a:b], 0.001)]


def replay(proxy, provider, recorded, prefix="/v1/as"):
    by_id = {row["id"]: row for row in recorded}

    def script(seen):
        row = by_id[seen.headers["x-row"]]
        return Reply(cut_anywhere(row), row["status"], {"Content-Type": row["content_type"]})

    provider.script = script
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda r: proxy.post(prefix + r["path"], r["request"], {"x-row": r["id"]}), recorded))


def without_usage_chunks(body):
    events = body.split("\n\n")
    data = [json.loads(event[6:]) if event.startswith("data: {") else {} for event in events]
    return "\n\n".join(e for e, d in zip(events, data, strict=True) if not (d.get("usage") and not d.get("choices")))


def test_every_exchange_arrives_unchanged_and_is_booked_with_its_usage(proxy, provider):
    recorded = rows()
    replies = replay(proxy, provider, recorded)
    sent = {seen.headers["x-row"]: seen for seen in provider.requests}
    assert len(provider.requests) == len(recorded) > 1000
    for row, reply in zip(recorded, replies, strict=True):
        body, request, seen = row["response_body"], row["request"], sent[row["id"]]
        if request.get("stream") and row["path"].endswith("completions") and "stream_options" not in request:
            assert seen.json == request | {"stream_options": {"include_usage": True}}
            body = without_usage_chunks(body) if "event-stream" in row["content_type"] else body
        else:
            assert seen.body == json.dumps(request).encode()
        assert (reply.status_code, reply.headers["content-type"]) == (row["status"], row["content_type"]), row["id"]
        assert reply.content == body.encode(), row["id"]
        call = proxy.booked(reply)
        assert not [flag for flag in call.flags if flag.endswith("_failed")], row["id"]
        assert not (call.cost or "").startswith("-")
        if row["expected"]:
            assert {name: getattr(call, name) or 0 for name in FIELDS} == row["expected"], row["id"]
            assert call.usage_source == "reported", row["id"]


def test_replies_recorded_without_requests(proxy, provider):
    recorded = rows("responses_only.jsonl")
    for row in recorded:
        row["request"] = {
            "model": "m",
            "stream": "stream" in row["content_type"],
            "stream_options": {"include_usage": True},
        }
    for row, reply in zip(recorded, replay(proxy, provider, recorded), strict=True):
        assert reply.content == row["response_body"].encode()
        call = proxy.booked(reply)
        if "error" in row["id"]:
            assert call.outcome == "upstream_error"
        else:
            assert (call.usage_source, call.flags) == ("reported", ())
            assert call.total_tokens == call.native_usage["total_tokens"]
            assert call.tool_calls == ("tool-call" in row["id"])


def test_every_gemini_exchange_arrives_unchanged_and_is_booked_with_its_usage(launch, provider):
    proxy = launch({"upstreams": {"google": {"base_url": provider.origin, "provider": "google"}}})
    recorded = [row for row in rows("native.jsonl") if row["provider_host"].endswith("googleapis.com")]
    replies = replay(proxy, provider, recorded, prefix="")
    sent = {seen.headers["x-row"]: seen for seen in provider.requests}
    assert len(provider.requests) == len(recorded) > 300
    left_out = []
    for row, reply in zip(recorded, replies, strict=True):
        assert (sent[row["id"]].target, sent[row["id"]].body) == (row["path"], json.dumps(row["request"]).encode())
        assert (reply.status_code, reply.content) == (row["status"], row["response_body"].encode()), row["id"]
        call = proxy.booked(reply)
        assert (call.api, call.outcome == "ok") == ("gemini", row["status"] == 200), row["id"]
        assert set(call.flags) <= {"price_incomplete", "loop"} and call.cost is not None, row["id"]
        left_out += call.left_out or ()
        if row["expected"]:
            assert {name: getattr(call, name) or 0 for name in FIELDS} == row["expected"], row["id"]
            assert call.usage_source == "reported", row["id"]
    assert left_out == ["tier:flex"] * 2
