import json

import pytest

from tests.support import replies
from tests.support.collector import attributes
from tests.support.process import eventually

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


@pytest.fixture(scope="module")
def traced(launch_shared, collector):
    return launch_shared({"models": {"tiny": {"context_window": 5}}}, collector.env)


def span_of(proxy, collector, reply):
    span_id = bytes.fromhex(proxy.booked(reply).span_id)
    [span] = eventually(lambda: [span for span in collector.spans() if span.span_id == span_id])
    return span


def test_one_span_in_the_callers_trace_ends_after_the_last_chunk(traced, provider, collector):
    details = {"cached_tokens": 40, "cache_write_tokens": 25}
    usage = {"prompt_tokens": 300, "completion_tokens": 9, "prompt_tokens_details": details}
    provider.script = replies.chat_stream("secret answer", 0.3, usage=usage)
    reply = traced.chat(messages="secret question", stream=True, temperature=0.5, headers=TRACEPARENT)
    span = span_of(traced, collector, reply)
    assert (span.name, span.kind, span.trace_id.hex(), span.parent_span_id.hex()) == ("chat gpt-4o", 3, TRACE, PARENT)
    assert provider.last.headers["traceparent"] == f"00-{TRACE}-{span.span_id.hex()}-01"
    assert span.end_time_unix_nano - span.start_time_unix_nano >= 300e6
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.usage.input_tokens": 300,
        "gen_ai.usage.cache_read.input_tokens": 40,
        "gen_ai.usage.cache_write.input_tokens": 25,
        "server.port": provider.port,
    }
    assert expected.items() <= attributes(span).items()
    assert len([other for other in collector.spans() if other.trace_id == span.trace_id]) == 1
    assert not any(b"secret" in seen.body for seen in collector.requests)


def test_failed_and_rejected_calls_have_spans(traced, provider, collector):
    provider.script = replies.error(429)
    for reply, error in ((traced.chat(), "429"), (traced.chat("tiny", max_tokens=9), "context_length_exceeded")):
        span = span_of(traced, collector, reply)
        assert (span.status.code, attributes(span)["error.type"]) == (2, error)


def test_metrics_go_out_over_otlp(traced, provider, collector):
    traced.chat("gpt-4o-mini", stream=True)
    eventually(lambda: b"gpt-4o-mini" in str(collector.metrics().get("tallygate.cost")).encode())
    points = collector.metrics()["gen_ai.client.token.usage"].histogram.data_points
    sums = {attributes(p)["gen_ai.token.type"]: p.sum for p in points if "gpt-4o-mini" in attributes(p).values()}
    assert sums == {"input": 1000, "output": 500}


def test_with_no_variables_there_are_prometheus_metrics_and_traceparent_passes_through(launch, provider):
    proxy = launch()
    call = proxy.booked(proxy.chat(stream=True, headers=TRACEPARENT))
    proxy.booked(proxy.chat('odd"\nname'))
    assert (call.trace_id, call.span_id) == (TRACE, None)
    assert provider.requests[0].headers["traceparent"] == TRACEPARENT["traceparent"]
    assert proxy.metric("gen_ai_client_token_usage_sum", gen_ai_token_type="input") == 2000
    assert proxy.metric("gen_ai_client_token_usage_bucket", le="1024.0", gen_ai_request_model="gpt-4o") == 2
    assert proxy.metric("gen_ai_client_operation_duration_seconds_count") == 2
    assert proxy.metric("gen_ai_client_operation_time_to_first_chunk_seconds_count") == 1
    assert (proxy.metric("tallygate_cost_total", currency="USD"), proxy.metric("tallygate_unpriced_calls_total")) == (
        0.0075,
        1,
    )


@pytest.mark.slow
def test_a_models_failures_keep_its_name_when_the_series_run_out(launch, provider):
    proxy = launch()
    proxy.chat()
    for number in range(500):
        proxy.chat(f"model-{number}")
    provider.script = replies.error(500, "It broke.")
    proxy.booked(proxy.chat())
    calls = "gen_ai_client_operation_duration_seconds_count"
    assert proxy.metric(calls, gen_ai_request_model="gpt-4o") == 2
    assert proxy.metric(calls, gen_ai_request_model="gpt-4o", error_type="500") == 1
    assert proxy.metric(calls, gen_ai_request_model="other") == 1


def test_the_standard_switch_puts_text_on_the_span(launch, collector):
    proxy = launch(env=collector.env | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"})
    found = attributes(span_of(proxy, collector, proxy.chat()))
    assert json.loads(found["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Hello"}]}
    ]
    assert "Hello there" in found["gen_ai.output.messages"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "name"), [("service.namespace=shop", "tallygate"), ("service.namespace=shop, service.name=gate", "gate")]
)
def test_the_service_has_our_name_unless_it_is_given_one(monkeypatch, given, name):
    from tallygate.proxy.telemetry import otel_sdk

    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", given)
    assert otel_sdk.resource.__wrapped__().attributes["service.name"] == name


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [{"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "5000"}, {"OTEL_METRIC_EXPORT_INTERVAL": "0"}])
def test_a_variable_that_the_sdk_refuses_is_named_in_one_line(launch, collector, wrong):
    project = launch(env=collector.env | wrong, serve=False)
    assert "an OTEL_* variable is wrong" in project.mistake("serve", "--port", "0")


@pytest.mark.slow
def test_a_limit_cuts_attributes_without_filling_the_log(launch, collector):
    proxy = launch(env=collector.env | {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "3"})
    assert attributes(span_of(proxy, collector, proxy.chat()))["gen_ai.request.model"] == "gpt"
    assert "truncating" not in proxy.log
