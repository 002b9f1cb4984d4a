"""A collector receives from the short cut what it receives from the SDK's general path."""

import os
import random
from unittest import mock

import pytest
from multidict import CIMultiDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tallygate.accounting.call import Call
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.exchange import Body, Incoming, Request
from tallygate.proxy.front_door.routes import find_route
from tallygate.proxy.settings import UpstreamSettings
from tallygate.proxy.telemetry import quick_spans
from tallygate.proxy.telemetry.exporting import Telemetry
from tallygate.proxy.telemetry.spans import GeneralSpans
from tallygate.proxy.upstream.attempt import Attempt, Ending, Finished
from tallygate.proxy.upstream.upstreams import Upstream
from tests.support import replies
from tests.support.collector import attributes

UPSTREAM = Upstream("main", UpstreamSettings(base_url="http://127.0.0.1:8000/v1"), "openai", None)
PATHS = ["/v1/chat/completions", "/v1/embeddings", "/v1/messages", "/v1beta/models/gemini:generateContent"]
TEXTS = [None, "", "gpt-4o", "1", "模型 🙂", "long " * 60]
COUNTS = [None, 0, 1, 127, 128, 10**12, 2**63]
NUMBERS = [None, 0, 0.0, -0.0, 1, 1.0, True, False, 0.7, -3, 2**63, float("nan"), "0.5", [1]]


@pytest.fixture(autouse=True)
def only_our_variables(collector):
    collector.reset()
    others = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    with mock.patch.dict(os.environ, others, clear=True):
        os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{collector.origin}/v1/traces"
        yield


def random_headers(dice):
    trace_id, parent_id = dice.randbytes(16).hex(), dice.randbytes(8).hex()
    valid = [f"00-{trace_id}-{parent_id}-{flags}" for flags in ("00", "01", "02", "03", "ff")]
    odd = ["", "nonsense", f"00-{'0' * 32}-{parent_id}-01", f"00-{trace_id}-{'0' * 16}-01", valid[1].upper()]
    odd += [f"ff-{trace_id}-{parent_id}-01", f"01-{trace_id}-{parent_id}-01-more", f" {valid[1]} ", valid[1] + "-more"]
    headers = CIMultiDict()
    if dice.random() < 0.7:
        headers["Traceparent"] = dice.choice(valid * 3 + odd)
    if dice.random() < 0.4:
        headers["tracestate"] = dice.choice(["a=1", "a=1, vendor@b=two", "NOT VALID", ""])
    return headers


def random_call(dice):
    texts = ("request_model", "session", "response_id", "finish_reason", "service_tier", "currency", "error_code")
    counts = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
    tags = {f"tag{number}": dice.choice(TEXTS[1:]) for number in range(dice.choice([0, 1, 3] * 5 + [105, 140]))}
    return Call(
        dice.randbytes(15).hex(),
        "",
        kind=dice.choice(["app", "judge"]),
        provider=dice.choice([None, "openai", "aws"]),
        stream=dice.random() < 0.5,
        status=dice.choice([None, 200, 429]),
        outcome=dice.choice(["ok", "ok", "upstream_error", "rejected", "timeout"]),
        flags=dice.choice([(), ("cache_hit",), ("price_incomplete",)]),
        cost=dice.choice([None, "0", "1", "0.0075"]),
        ttft_ms=dice.choice([None, 0.0, 12.5]),
        provider_request_id=dice.choice([*TEXTS, "req_1", "req_2", "not Unicode \udcff"]),
        request_id="first",
        attempt=dice.choice([1, 1, 2]),
        tags=tags,
        **{name: dice.choice(TEXTS) for name in texts},
        **{name: dice.choice(COUNTS[:-1] * 9 + COUNTS) for name in counts},
    )


def random_finished(dice):
    judged = Call("judged", "", trace_id=dice.randbytes(16).hex(), span_id=dice.randbytes(8).hex())
    parent = dice.choice([None, None, judged, Call("judged with no span", "")])
    request = Request(Incoming("POST", find_route("POST", dice.choice(PATHS)), "", random_headers(dice), parent=parent))
    options = dice.sample(["temperature", "top_p", "seed", "max_tokens", "presence_penalty"], 3)
    request.body = Body(json={name: dice.choice(NUMBERS) for name in options}, model=dice.choice(TEXTS))
    attempt, reply = Attempt(request), Reply()
    attempt.upstream = dice.choice([None, UPSTREAM])
    reply.model = dice.choice(TEXTS)
    return Finished(attempt, Ending("answered", 0, reply), random_call(dice))


def some_calls(count, seed=1):
    dice = random.Random(seed)
    return [random_finished(dice) for _ in range(count)]


def export(calls, kind):
    """Gives each call's place in its trace, and the number of spans dropped."""
    telemetry, places = Telemetry(list), []
    spans = telemetry.spans(str)
    assert type(spans) is kind
    with mock.patch("random.getrandbits", random.Random(0).getrandbits):
        for finished in calls:
            trace = finished.attempt.trace = spans.begin(finished.attempt)
            places.append((trace.trace_id, trace.span_id, trace.traceparent))
            spans.end(finished)
            spans.end(finished)
    telemetry.shutdown()
    return places, telemetry.dropped_spans


def received(collector):
    """Each span with its resource and scope, and without the one thing that differs: the time of its end."""
    found = []
    for seen in collector.requests:
        [of_resource] = ExportTraceServiceRequest.FromString(seen.body).resource_spans
        spans = list(of_resource.scope_spans[0].spans)
        of_resource.scope_spans[0].ClearField("spans")
        for span in spans:
            assert 0 < span.end_time_unix_nano - span.start_time_unix_nano < 60e9
            span.end_time_unix_nano = 0
            found.append((of_resource, span.SerializeToString(deterministic=True)))
    collector.reset()
    return found


@pytest.mark.parametrize(
    "sampler",
    ["parentbased_always_on", "always_on", "traceidratio", "parentbased_traceidratio", "parentbased_always_off"],
)
def test_the_collector_and_the_upstream_get_the_same_either_way(collector, sampler):
    os.environ.update(OTEL_TRACES_SAMPLER=sampler, OTEL_TRACES_SAMPLER_ARG="0.5", OTEL_BSP_MAX_EXPORT_BATCH_SIZE="64")
    calls = some_calls(150, seed=sampler)
    quick = export(calls, quick_spans.QuickSpans), received(collector)
    with mock.patch.object(quick_spans, "covers", return_value=False):
        general = export(calls, GeneralSpans), received(collector)
    assert quick == general
    assert len(quick[1]) > 20


def test_the_exporters_headers_and_compression_apply(collector):
    os.environ.update(OTEL_EXPORTER_OTLP_HEADERS="x-team=blue", OTEL_EXPORTER_OTLP_COMPRESSION="gzip")
    os.environ.update(OTEL_TRACES_SAMPLER="always_on")
    export(some_calls(3), quick_spans.QuickSpans)
    [seen] = collector.requests
    assert (seen.headers["x-team"], seen.headers["content-encoding"]) == ("blue", "gzip")
    assert len(collector.spans()) == 3


def test_a_busy_collector_is_tried_again(collector):
    os.environ.update(OTEL_TRACES_SAMPLER="always_on")
    taken = collector.script
    collector.script = lambda seen: replies.error(503) if len(collector.requests) == 1 else taken
    with mock.patch("random.uniform", return_value=0.01):  # The exporter's pause between tries.
        _, dropped = export(some_calls(2), quick_spans.QuickSpans)
    first, second = collector.requests
    assert (first.body, dropped) == (second.body, 0)


def test_spans_that_the_collector_refuses_are_counted(collector):
    os.environ.update(OTEL_TRACES_SAMPLER="always_on")
    collector.script = replies.error(400)
    _, dropped = export(some_calls(5), quick_spans.QuickSpans)
    assert dropped == 5


def test_limits_are_kept_by_the_general_path(collector):
    os.environ.update(OTEL_TRACES_SAMPLER="always_on", OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT="4")
    export(some_calls(3), GeneralSpans)
    assert [len(attributes(span)["tallygate.call_id"]) for span in collector.spans()] == [4, 4, 4]


@pytest.mark.parametrize("exporters", ["console", "console,otlp"])
def test_other_exporters_get_the_sdks_own_spans(collector, exporters):
    os.environ.update(OTEL_TRACES_SAMPLER="always_on", OTEL_TRACES_EXPORTER=exporters)
    with mock.patch("opentelemetry.sdk.trace.export.ConsoleSpanExporter.export") as printed:
        [(_, span_id, _)], _ = export(some_calls(1), GeneralSpans)
    [span] = printed.call_args.args[0]
    assert span_id in span.to_json()
    assert len(collector.spans()) == exporters.count("otlp")
