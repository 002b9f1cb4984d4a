import base64
import hashlib
import hmac
import json
import random
import re
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallygate.proxy.dialects.framing.event_stream import EventStream
from tests.support import replies
from tests.support.bedrock_replies import (
    COUNT_HEADERS,
    USAGE,
    chunks,
    converse_body,
    converse_events,
    converse_frames,
    frame,
    frames,
    said,
)
from tests.support.process import HELLO
from tests.support.recorded import needs_recordings, rows

SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"
GLOBAL, REGIONAL = f"global.{SONNET}", f"us.{SONNET}"
MICRO, LLAMA = "us.amazon.nova-micro-v1:0", "meta.llama3-1-8b-instruct-v1:0"
ARN = "arn:aws:bedrock:us-east-1:111122223333"
ASK = {"messages": [said("Hello")]}
CLAUDES = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": HELLO}
HELD = {"AWS_ACCESS_KEY_ID": "AKIDHELD", "AWS_SECRET_ACCESS_KEY": "held-secret", "AWS_SESSION_TOKEN": "held-token"}
CLAUDE_USAGE = {"input_tokens": 1000, "output_tokens": 500}
CLAUDE_SAYS = {"type": "message", "model": "claude-sonnet-4-5-20250929", "content": [], "usage": CLAUDE_USAGE}


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider):
    main = {"base_url": module_provider.origin, "provider": "aws"}
    models = {"small": {"context_window": 300}, "amazon.nova-canvas*": {"rates": {"image": "0.04"}}}
    config = {"evaluation": {"capture_rate": 1}, "context": {"on_overflow": "trim"}, "models": models}
    upstreams = {"main": main, "frankfurt": main | {"region": "eu-central-1"}}
    return launch_shared({"upstreams": upstreams} | config)


@pytest.fixture
def bedrock(boto3):
    from botocore.config import Config

    def client(proxy, key="AKIDCALLER"):
        secrets = {"aws_access_key_id": key, "aws_secret_access_key": "unused", "aws_session_token": "callers-token"}
        config = Config(retries={"total_max_attempts": 1})
        return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=proxy.origin, config=config, **secrets)

    return client


def call_id(response):
    return response["ResponseMetadata"]["HTTPHeaders"]["x-tallygate-call-id"]


def post(proxy, model, body=ASK, action="converse", prefix=""):
    return proxy.post(f"{prefix}/model/{quote(model, safe='')}/{action}", body)


def refused(ask, **request):
    from botocore.exceptions import ClientError

    with pytest.raises(ClientError) as caught:
        ask(**request)
    return caught.value.response["ResponseMetadata"]["HTTPStatusCode"], caught.value.response["Error"]["Code"]


def test_converse_whole_and_streamed_with_boto3(proxy, provider, bedrock):
    notes = {"document": {"name": "notes", "format": "txt", "source": {"bytes": b"It rains."}}}
    request = {"system": [{"text": "Be kind"}], "messages": [{"role": "user", "content": [notes, {"text": "Well?"}]}]}
    provider.script = [replies.whole(converse_body(), x_amzn_requestid="r-1"), frames(*converse_frames())]
    whole = bedrock(proxy).converse(modelId=GLOBAL, **request)
    streamed = bedrock(proxy).converse_stream(modelId=GLOBAL, **request)
    assert whole["output"] == converse_body()["output"]
    assert list(streamed["stream"]) == [{kind: payload} for kind, payload in converse_events()]
    first, second = proxy.booked(call_id(whole)), proxy.booked(call_id(streamed))
    for call in (first, second):
        assert (call.api, call.model, call.outcome, call.cost, call.flags) == ("bedrock", GLOBAL, "ok", "0.0105", ())
        kept = proxy.transcript(call.id)
        assert [turn.text for turn in kept.messages] == ["Be kind", "It rains.\nWell?"]
        assert (kept.answer, kept.messages[1].documents[0].id) == ("Hello there", "notes")
    assert (first.provider_request_id, first.context_window, second.prompt_hash) == ("r-1", 200_000, first.prompt_hash)
    assert first.prompt_hash and second.stream and second.ttft_ms > 0
    assert [(each.name, each.arguments) for each in kept.tool_calls] == [("look", '{"at": 1}')]


CACHED = {"cacheReadInputTokens": 1000, "cacheWriteInputTokens": 1000, "totalTokens": 3500}
FOR_AN_HOUR = {"cacheDetails": [{"ttl": "1h", "inputTokens": 1000}]}
USUAL = {"serviceTier": {"type": "default"}, "performanceConfig": {"latency": "standard"}}
GUARDED = {"guardrail": {"outputAssessments": {"g": [{"invocationMetrics": {"usage": {"topicPolicyUnits": 2}}}]}}}
GROUNDING = {"toolUse": {"type": "server_tool_use", "name": "nova_grounding", "toolUseId": "t", "input": {}}}
ROUTED = {"promptRouter": {"invokedModelId": f"{ARN}:inference-profile/{REGIONAL}"}}


@pytest.mark.parametrize(
    ("model", "body", "cost", "left_out"),
    [
        (REGIONAL, converse_body(), "0.01155", None),
        (f"{ARN}:inference-profile/{GLOBAL}", converse_body(), "0.0105", None),
        (f"arn:aws:bedrock:us-east-1::foundation-model/{SONNET}", converse_body(), "0.01155", None),
        (f"{ARN}:application-inference-profile/abc", converse_body(), None, None),
        (f"{ARN}:custom-model/amazon.nova-micro-v1:0:128k/abc", converse_body(), "0.000105", {"tier:custom": 1}),
        (f"{ARN}:default-prompt-router/x", converse_body(trace=ROUTED), "0.01155", {"prompt_router": 1}),
        (GLOBAL, converse_body(usage=USAGE | CACHED), "0.01455", None),
        (GLOBAL, converse_body(usage=USAGE | CACHED | FOR_AN_HOUR), "0.0168", None),
        (GLOBAL, converse_body(usage=USAGE | {"serverToolUsage": {"x": 2}}), "0.0105", {"serverToolUsage.x": 2}),
        (GLOBAL, converse_body(usage=USAGE | {"totalTokens": 1600}), "0.0105", {"unexplained.totalTokens": 100}),
        (GLOBAL, converse_body(trace=GUARDED), "0.0105", {"guardrail.topicPolicyUnits": 2}),
        (GLOBAL, converse_body(**USUAL), "0.0105", None),
        (GLOBAL, converse_body(serviceTier={"type": "reserved"}), "0.0105", {"tier:reserved": 1}),
        (GLOBAL, converse_body(performanceConfig={"latency": "optimized"}), "0.0105", {"tier:latency-optimized": 1}),
        (MICRO, converse_body(GROUNDING), "0.000105", {"server_tool_use.nova_grounding": 1}),
        (MICRO, converse_body({"hologram": {}}), "0.000105", {"content.hologram": 1}),
    ],
)  # fmt: skip
def test_all_that_is_billable_is_priced_or_flagged(proxy, provider, model, body, cost, left_out):
    provider.script = replies.whole(body)
    call = proxy.booked(post(proxy, model))
    assert provider.last.target == f"/model/{quote(model, safe='')}/converse"
    assert (call.cost, call.left_out, "price_incomplete" in call.flags) == (cost, left_out, bool(left_out))


def test_what_only_the_request_or_the_region_shows_is_flagged(proxy, provider):
    provider.script = replies.whole(converse_body())
    guarded = ASK | {"guardrailConfig": {"guardrailIdentifier": "g", "guardrailVersion": "1"}}
    assert proxy.booked(post(proxy, GLOBAL, guarded)).left_out == {"guardrail": 1}
    assert proxy.booked(post(proxy, MICRO, prefix="/to/frankfurt")).left_out == {"region:eu-central-1": 1}
    assert proxy.booked(post(proxy, GLOBAL, prefix="/to/frankfurt")).left_out is None


CLAUDE_EVENTS = [
    {"type": "message_start", "message": CLAUDE_SAYS | {"usage": {"input_tokens": 1000, "output_tokens": 1}}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello there"}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 500}},
    {"type": "message_stop"},
]


@pytest.mark.parametrize(
    ("model", "request_body", "whole", "events"),
    [
        (GLOBAL, CLAUDES, CLAUDE_SAYS | {"content": [{"type": "text", "text": "Hello there"}]}, CLAUDE_EVENTS),
        (MICRO, ASK, converse_body(), [{kind: payload} for kind, payload in converse_events()]),
        (
            "openai.gpt-oss-20b-1:0",
            {"messages": HELLO},
            replies.chat_body(),
            [{"choices": [{"delta": {"content": "Hello there"}}]}, {"choices": [{"finish_reason": "stop"}]}],
        ),
        (
            LLAMA,
            {"prompt": "Hello"},
            {"generation": "Hello there", "stop_reason": "stop"},
            [{"generation": "Hello", "prompt_token_count": 1000}, {"generation": " there", "stop_reason": "stop"}],
        ),
        (
            "amazon.titan-text-lite-v1",
            {"inputText": "Hello"},
            {"results": [{"outputText": "Hello there"}]},
            [{"outputText": "Hello there", "completionReason": "FINISH"}],
        ),
    ],
)
def test_invoke_whole_and_streamed_in_each_models_format(proxy, provider, bedrock, model, request_body, whole, events):
    provider.script = [replies.whole(whole, **COUNT_HEADERS), chunks(*events)]
    client, sent = bedrock(proxy), json.dumps(request_body)
    first = client.invoke_model(modelId=model, body=sent)
    second = client.invoke_model_with_response_stream(modelId=model, body=sent)
    assert json.load(first["body"]) == whole and len(list(second["body"])) == len(events)
    assert [seen.body for seen in provider.requests] == [sent.encode()] * 2
    for call in (proxy.booked(call_id(first)), proxy.booked(call_id(second))):
        assert (call.model, call.prompt_tokens, call.completion_tokens) == (model, 1000, 500)
        assert (call.outcome, call.usage_source, call.flags, call.cost_source) == ("ok", "reported", (), "table")
        kept = proxy.transcript(call.id)
        assert (kept.messages[-1].text, kept.answer) == ("Hello", "Hello there")
    assert call.ttft_ms > 0


def test_anthropics_own_client_for_bedrock(proxy, provider, anthropic):
    provider.script = chunks(*CLAUDE_EVENTS)
    secrets = {"aws_access_key": "AKIDCALLER", "aws_secret_key": "unused", "aws_region": "us-east-1"}
    client = anthropic.AnthropicBedrock(base_url=proxy.origin, **secrets)
    stream = client.messages.create(model=GLOBAL, max_tokens=9, messages=HELLO, stream=True)
    assert [event.type for event in stream] == [event["type"] for event in CLAUDE_EVENTS]
    assert proxy.booked(stream.response).cost == "0.0105"


def test_endpoints_that_write_no_text(proxy, provider):
    def booked(path, request, body, **headers):
        provider.script = replies.whole(body, **headers)
        call = proxy.booked(proxy.post(path, request))
        return call.usage_source, call.prompt_tokens, call.cost, call.extra_units

    titan, counted = "/model/amazon.titan-embed-text-v2:0/invoke", {"x_amzn_bedrock_input_token_count": "1000"}
    assert booked(titan, {"inputText": "Hi"}, {"embedding": [1]}, **counted) == ("reported", 1000, "0.00002", None)
    assert booked("/model/cohere.embed-v4/invoke", {"texts": ["Hi"]}, {}) == ("estimated", 1, None, None)
    assert booked("/model/amazon.nova-canvas-v1:0/invoke", {}, {"images": ["a", "b"]})[2:] == ("0.08", {"image": 2})
    assert booked(f"/model/{GLOBAL}/count-tokens", {}, {"inputTokens": 5})[1:3] == (None, "0")
    applied = booked("/guardrail/g/version/1/apply", {}, {"usage": {"topicPolicyUnits": 1}})
    assert applied[2:] == (None, {"guardrail.topicPolicyUnits": 1})


def test_bedrocks_errors_reach_boto3_and_the_books(proxy, provider, bedrock):
    from botocore.exceptions import EventStreamError

    client = bedrock(proxy)
    provider.script = replies.whole({"message": "Slow down."}, 429, x_amzn_errortype="ThrottlingException:http://x/")
    assert refused(client.converse, modelId=GLOBAL, **ASK) == (429, "ThrottlingException")
    call = proxy.booked(post(proxy, GLOBAL))
    assert (call.error_code, call.error_message, call.cost) == ("ThrottlingException", "Slow down.", "0")
    provider.script = frames(
        *converse_frames()[:2], frame("modelStreamErrorException", {"message": "Oh."}, "exception")
    )
    streamed = client.converse_stream(modelId=GLOBAL, **ASK)
    with pytest.raises(EventStreamError, match="Oh"):
        list(streamed["stream"])
    call = proxy.booked(call_id(streamed))
    assert (call.outcome, call.error_code, call.usage_source) == (
        "upstream_error",
        "modelStreamErrorException",
        "estimated",
    )


def test_trimming_leaves_a_conversation_that_converse_takes(proxy, provider, bedrock):
    def step(number):
        use = {"toolUse": {"toolUseId": f"t{number}", "name": "look", "input": {}}}
        result = {"toolResult": {"toolUseId": f"t{number}", "content": [{"text": "many words " * 40}]}}
        return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]

    earlier = [said("Find it"), *step(1), *step(2), said("many words " * 40, "assistant")]
    provider.script = replies.whole(converse_body())
    response = bedrock(proxy).converse(modelId="small", messages=[*earlier, said("Go on"), *step(3), *step(4)])
    assert provider.last.json["messages"] == [
        {"role": "user", "content": [{"text": "Find it"}, {"text": "Go on"}]},
        *step(3),
        *step(4),
    ]
    assert "context_trimmed" in proxy.booked(call_id(response)).flags
    too_long = [said("many words " * 400)]
    assert refused(bedrock(proxy).converse, modelId="small", messages=too_long) == (400, "ValidationException")


def signature_is_right(seen, region):
    """By AWS's published recipe, without botocore."""
    scope, names, signature = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=AKIDHELD/(\S+), SignedHeaders=(\S+), Signature=(\w+)",
        seen.headers["authorization"],
    ).groups()
    covered = "".join(f"{name}:{seen.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join([seen.method, quote(seen.path), "", covered, names, hashlib.sha256(seen.body).hexdigest()])
    signed = ["AWS4-HMAC-SHA256", seen.headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
    key = b"AWS4held-secret"
    for part in (seen.headers["x-amz-date"][:8], region, "bedrock", "aws4_request", "\n".join(signed)):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature and {"host", "x-amz-security-token"} <= set(names.split(";"))


def test_we_sign_after_every_edit_and_our_key_comes_as_the_access_key(launch, provider, second_provider, bedrock):
    signing = {"provider": "aws", "sign_with_aws": True}
    fallback = [{"upstream": "west", "model": MICRO}]
    config = {
        "upstreams": {
            "east": {"base_url": provider.url, "region": "us-east-1", "fallback": fallback} | signing,
            "west": {"base_url": second_provider.origin, "region": "us-west-2"} | signing,
        },
        "caps": [{"amount": 1, "period": "day"}],
        "rate_limits": [{"requests": 4}],
        "cache": {"ttl": 60},
    }
    proxy = launch(config, HELD, serve="later")
    key = proxy.run("keys", "create", "app", "--models", f"{GLOBAL},{MICRO}").stdout.strip()
    client = bedrock(proxy.start(), key)
    provider.script = replies.whole(CLAUDE_SAYS | {"stop_reason": "end_turn"})
    body = json.dumps(CLAUDES | {"tallygate": {"user": "ann"}})
    answers = [client.invoke_model(modelId=f"{ARN}:inference-profile/{GLOBAL}", body=body) for _ in range(2)]
    [seen] = provider.requests
    assert seen.json == CLAUDES and signature_is_right(seen, "us-east-1")
    assert key not in str(seen.headers) and "callers-token" not in str(seen.headers)
    first, second = (proxy.booked(call_id(answer)) for answer in answers)
    assert (first.key, first.user, "cache_hit" in second.flags) == ("app", "ann", True)

    provider.script = replies.whole({"message": "Spent."}, 400, x_amzn_errortype="ServiceQuotaExceededException")
    second_provider.script = replies.whole(converse_body())
    assert proxy.booked(call_id(client.converse(modelId=GLOBAL, **ASK))).model == MICRO
    assert second_provider.last.target == f"/model/{quote(MICRO, safe='')}/converse"
    assert signature_is_right(second_provider.last, "us-west-2")

    assert refused(bedrock(proxy).converse, modelId=GLOBAL, **ASK) == (401, "UnrecognizedClientException")
    assert refused(client.converse, modelId=LLAMA, **ASK) == (403, "AccessDeniedException")
    dear = ASK | {"modelId": GLOBAL, "inferenceConfig": {"maxTokens": 100_000}}
    assert [refused(client.converse, **dear) for _ in range(3)] == [
        *[(429, "ServiceQuotaExceededException")] * 2,
        (429, "ThrottlingException"),
    ]


def test_a_held_bearer_key_replaces_the_signature_and_missing_credentials_are_named(launch, provider, bedrock):
    common = {"base_url": provider.origin, "provider": "aws", "region": "us-east-1"}
    upstreams = {
        "keyed": common | {"api_key_env": "BEDROCK", "models": GLOBAL},
        "signed": common | {"sign_with_aws": True},
    }
    proxy = launch({"upstreams": upstreams}, {"BEDROCK": "ABSKheld"})
    provider.script = replies.whole(converse_body())
    bedrock(proxy).converse(modelId=GLOBAL, **ASK)
    assert provider.last.headers["authorization"] == "Bearer ABSKheld"
    assert "x-amz-security-token" not in provider.last.headers
    call = proxy.booked(post(proxy, MICRO))
    assert (call.status, call.error_code, call.cost, len(provider.requests)) == (502, "aws_credentials_missing", "0", 1)
    findings = proxy.run("doctor", status=None, env={"COLUMNS": "300"}).stdout
    assert "no AWS credentials" in findings and "no model list" not in findings


def test_a_stream_that_opens_with_throttling_is_tried_again(launch, provider, bedrock):
    proxy = launch({"upstreams": {"main": {"base_url": provider.origin, "retry": {"backoff": 0}}}})
    provider.script = [
        frames(frame("throttlingException", {"message": "Wait."}, "exception")),
        frames(*converse_frames()),
    ]
    assert len(list(bedrock(proxy).converse_stream(modelId=GLOBAL, **ASK)["stream"])) == len(converse_events())
    assert [call.error_code for call in proxy.calls(2)] == ["throttlingException", None]


def test_mistakes_in_signing_are_found_at_the_start(launch, provider):
    signing = {"base_url": provider.origin, "sign_with_aws": True}
    for config, words in [
        ({"upstreams": {"a": signing}}, "give it a `region`"),
        ({"upstreams": {"a": signing | {"api_key_env": "KEY"}}}, "either api_key_env or sign_with_aws"),
        ({"upstreams": {"a": signing | {"region": "x"}}, "listen": {"host": "0.0.0.0", "port": 0}}, "keys create"),
    ]:
        assert words in launch(config, serve=False).mistake("serve")


def test_the_manuals_examples(launch, provider, boto3, monkeypatch):
    proxy = launch({"upstreams": {"main": {"base_url": provider.origin, "provider": "aws"}}})
    provider.script = replies.whole(converse_body())
    monkeypatch.setenv("MY_BEDROCK_KEY", "ABSKmine")
    page = (Path(__file__).parents[3] / "docs" / "bedrock.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example.replace("http://127.0.0.1:8400", proxy.origin), names)
    assert provider.last.headers["authorization"] == "Bearer ABSKmine"
    assert [call.cost for call in proxy.calls(2)] == ["0.000105"] * 2


def test_exported_calls_are_replayed_whole_at_their_own_endpoint(launch, provider):
    proxy = launch({"upstreams": {"main": {"base_url": provider.origin}}, "evaluation": {"capture_rate": 1}})
    provider.script = [
        frames(*converse_frames()[:2], *converse_frames()[4:]),
        chunks(*CLAUDE_EVENTS),
        chunks({"generation": "Hi"}),
    ]
    post(proxy, MICRO, ASK, "converse-stream")
    post(proxy, GLOBAL, CLAUDES, "invoke-with-response-stream")
    proxy.booked(post(proxy, LLAMA, {"prompt": "Hello"}, "invoke-with-response-stream"))
    written = {"id": "w", "api": "bedrock", "messages": [{"role": "system", "content": "Be kind"}, *HELLO]}
    cases = [*map(json.loads, proxy.run("eval", "export").stdout.splitlines()), written]
    (proxy.folder / "cases.jsonl").write_text("\n".join(json.dumps(c | {"reference": "Hello there"}) for c in cases))
    provider.reset()
    provider.script = replies.whole(converse_body())
    report = proxy.json("eval", "run", "cases.jsonl", "--model", "cheap:0", "--evaluator", "correctness")
    sent = [(seen.target.removeprefix("/model/cheap%3A0/"), seen.json) for seen in provider.requests]
    with_system = ASK | {"system": [{"text": "Be kind"}]}
    expected = [("converse", ASK), ("invoke", CLAUDES), ("invoke", {"prompt": "Hello"}), ("converse", with_system)]
    assert report["passed"] == len(sent) == 4 and all(each in sent for each in expected)


@given(st.lists(st.sampled_from(converse_frames()) | st.binary(max_size=20)), st.sets(st.integers(1, 600)))
def test_framing_keeps_every_byte_of_any_stream(pieces, cuts):
    framing, data, cuts = EventStream(), b"".join(pieces), sorted(cuts)
    framer = framing.new_framer()
    found = [each for a, b in zip([0, *cuts], [*cuts, None], strict=True) for each in framer.feed(data[a:b])]
    assert b"".join([*found, framer.flush()]) == data
    bodies = [framing.read(each).body for each in found]
    if set(pieces) <= set(converse_frames()):
        assert found == pieces and all(bodies)


@needs_recordings
def test_recorded_exchanges_arrive_unchanged_and_are_booked_with_their_usage(proxy, provider):
    recorded = [row for row in rows("native.jsonl") if "bedrock" in row["provider_host"]]
    answers = []
    for row in recorded:
        body = base64.b64decode(row["response_base64"]) if row.get("response_base64") else row["response_body"].encode()
        cuts = sorted(random.Random(row["id"]).sample(range(1, len(body)), 20))
        pieces = [step for a, b in zip([0, *cuts], [*cuts, None], strict=True) for step in (body[a:b], 0.001)]
        is_stream = "eventstream" in row["content_type"]
        provider.script = replies.Reply(
            pieces if is_stream else body, row["status"], {"Content-Type": row["content_type"]}
        )
        reply = proxy.post(row["path"], row["request"])
        assert (provider.last.target, provider.last.body) == (row["path"], json.dumps(row["request"]).encode())
        assert (reply.status_code, reply.content) == (row["status"], body), row["id"]
        answers.append(reply)
    assert len(recorded) > 200
    for row, call in zip(recorded, map(proxy.booked, answers), strict=True):
        assert set(call.flags) <= {"price_incomplete"} and (call.outcome == "ok") == (row["status"] == 200), row["id"]
        if row["expected"]:
            assert {name: getattr(call, name) or 0 for name in row["expected"]} == row["expected"], row["id"]
            assert call.usage_source == "reported", row["id"]
        assert all(name.startswith(("server_tool_use.", "tier:latency")) for name in call.left_out or ()), row["id"]
