"""Gemini's own API, through the real `google-genai` package where it can send what is tested."""

import base64
import io
import json
from decimal import Decimal

import httpx2
import pytest

from tests.support import replies
from tests.support.native_replies import GEMINI_USAGE, gemini_body, gemini_error, gemini_events, said
from tests.support.replies import Reply

FLASH = "gemini-2.5-flash"
WHOLE = f"/v1beta/models/{FLASH}:generateContent"
STREAMED = f"/v1beta/models/{FLASH}:streamGenerateContent"
VERTEX = "/v1beta1/projects/p/locations/{}/publishers/google/models/{}:{}"
HELLO = {"contents": [said("Hello")]}
KEPT = {"x-tallygate-evaluate": "always"}


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider):
    return launch_shared(
        {
            "upstreams": {"google": {"base_url": module_provider.origin, "provider": "google"}},
            "models": {FLASH: {"price": {"input": 2, "output": 4}}, "small": {"context_window": 200}},
            "context": {"on_overflow": "trim"},
            "evaluation": {"sample_rate": 0, "capture_rate": 1, "evaluators": ["citations"]},
        }
    )


@pytest.fixture
def client(genai, proxy):
    with genai.Client(api_key="callers-key", http_options={"base_url": proxy.origin}) as client:
        yield client


def booked(proxy, answer):
    return proxy.booked(answer.sdk_http_response.headers["x-tallygate-call-id"])


def test_a_whole_reply_with_thoughts(proxy, provider, client):
    usage = GEMINI_USAGE | {"thoughtsTokenCount": 250, "totalTokenCount": 1750}
    provider.script = replies.whole(gemini_body({"text": "Hm.", "thought": True}, "Hi", usage=usage))
    answer = client.models.generate_content(model=FLASH, contents="Hello", config={"system_instruction": "Be kind"})
    assert (answer.text, provider.last.path) == ("Hi", f"/v1/models/{FLASH}:generateContent")
    assert provider.last.headers["x-goog-api-key"] == "callers-key"
    call = booked(proxy, answer)
    assert (call.api, call.model, call.response_id, call.finish_reason) == ("gemini", FLASH, "r-1", "STOP")
    assert (call.completion_tokens, call.reasoning_tokens, call.cost, call.flags) == (750, 250, "0.005", ())
    transcript = proxy.transcript(call.id)
    assert [(turn.role, turn.text) for turn in transcript.messages] == [("system", "Be kind"), ("user", "Hello")]
    assert transcript.answer == "Hi"
    underscored = proxy.post(WHOLE, HELLO | {"system_instruction": {"parts": {"text": "Be kind"}}})
    assert proxy.booked(underscored).prompt_hash == call.prompt_hash is not None


def test_a_stream_of_events(proxy, provider, client):
    first, last = map(replies.event, gemini_events())
    provider.script = replies.stream(first, 0.05, last)
    pieces = list(client.models.generate_content_stream(model=FLASH, contents="Hello"))
    assert "".join(piece.text for piece in pieces) == 'Hello "}]\\ there' and provider.last.target.endswith("?alt=sse")
    call = booked(proxy, pieces[0])
    assert (call.stream, call.outcome, call.usage_source, call.cost) == (True, "ok", "reported", "0.004")
    assert call.ttft_ms < call.duration_ms


def test_a_stream_as_one_array(proxy, provider):
    first, last = (json.dumps(event, indent=2).encode() for event in gemini_events())
    steps = [b"[" + first, 0.05, b"\n,\r\n" + last[:90], 0.01, last[90:], b"\n]"]
    provider.script = Reply(steps)
    reply = proxy.post(STREAMED, HELLO)
    assert reply.content == b"".join(step for step in steps if isinstance(step, bytes))
    call = proxy.booked(reply)
    assert (call.stream, call.outcome, call.usage_source, call.cost) == (True, "ok", "reported", "0.004")
    assert call.ttft_ms < call.duration_ms and proxy.transcript(reply).answer == 'Hello "}]\\ there'


def test_running_totals_are_only_an_estimate_if_the_stream_ends_early(proxy, provider):
    provider.script = replies.stream(replies.event(gemini_events()[0]))
    with proxy.http.stream("POST", STREAMED, json=HELLO) as reply, pytest.raises(httpx2.RemoteProtocolError):
        reply.read()
    call = proxy.booked(reply)
    assert (call.error_code, call.usage_source, call.prompt_tokens) == ("incomplete_stream", "estimated", 1000)


def test_errors_in_a_stream_and_in_a_list(genai, proxy, provider, client):
    error = gemini_error(503, "UNAVAILABLE")
    provider.script = replies.stream(replies.event(gemini_events()[0]), json.dumps(error, indent=2).encode() + b"\n")
    pieces = client.models.generate_content_stream(model=FLASH, contents="Hello")
    first = next(pieces)
    with pytest.raises(genai.errors.ServerError):
        next(pieces)
    provider.script = replies.whole([error], 503)
    for call in (booked(proxy, first), proxy.booked(proxy.post(STREAMED, HELLO))):
        assert (call.outcome, call.error_code, call.error_message) == (
            "upstream_error",
            "UNAVAILABLE",
            "It went wrong.",
        )


@pytest.mark.parametrize(
    ("location", "model", "left_out"),
    [("global", "gemini-3.5-flash", None), ("eu", FLASH, None), ("eu", "gemini-3.5-flash", {"region:eu": 1})],
)
def test_vertex(genai, proxy, provider, location, model, left_out):
    from google.oauth2.credentials import Credentials

    provider.script = replies.whole(gemini_body(model=model, usage=GEMINI_USAGE | {"trafficType": "ON_DEMAND"}))
    account = {"project": "p", "location": location, "credentials": Credentials("callers-token")}
    with genai.Client(vertexai=True, **account, http_options={"base_url": proxy.origin}) as client:
        call = booked(proxy, client.models.generate_content(model=model, contents="Hello"))
    assert provider.last.path == VERTEX.format(location, model, "generateContent")
    assert provider.last.headers["authorization"] == "Bearer callers-token"
    assert (call.request_model, call.left_out) == (model, left_out) and Decimal(call.cost) > 0


def test_vertex_keeps_the_rates_of_models_that_the_gemini_api_replaced(launch, provider):
    proxy = launch({"upstreams": {"vertex": {"base_url": provider.origin, "provider": "google"}}})
    audio = [{"modality": "AUDIO", "tokenCount": 1000}]
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 500, "promptTokensDetails": audio}
    for model, cost in {"gemini-2.5-pro": "0.00625", "gemini-2.5-flash": "0.00225"}.items():
        provider.script = replies.whole(gemini_body(model=model, usage=usage))
        with_a_key = f"/v1/publishers/google/models/{model}:generateContent"
        for path in (VERTEX.format("us-central1", model, "generateContent"), with_a_key):
            assert proxy.booked(proxy.post(path, {"contents": []})).cost == cost


def test_embeddings(proxy, provider, client):
    vectors = {"embeddings": [{"values": [0.5]}, {"values": [0.25]}]}
    provider.script = [replies.whole(vectors | {"usageMetadata": {"promptTokenCount": 1000}}), replies.whole(vectors)]
    answers = [client.models.embed_content(model="gemini-embedding-001", contents=["a b", "c"]) for _ in range(2)]
    counted, uncounted = (booked(proxy, answer) for answer in answers)
    assert (counted.api, counted.usage_source, counted.cost) == ("gemini", "reported", "0.00015")
    assert (uncounted.usage_source, uncounted.prompt_tokens) == ("estimated", 3)

    prediction = {"embeddings": {"values": [0.5], "statistics": {"token_count": 500.0, "truncated": True}}}
    provider.script = replies.whole({"predictions": [prediction] * 2, "metadata": {"billableCharacterCount": 3000}})
    path = VERTEX.format("us-central1", "gemini-embedding-001", "predict")
    call = proxy.booked(proxy.post(path, {"instances": [{"content": "a"}, {"content": "b"}]}))
    assert (call.prompt_tokens, call.cost, call.flags) == (1000, "0.00015", ("prompt_truncated",))


def by_modality(**tokens):
    return [{"modality": modality, "tokenCount": count} for modality, count in tokens.items()]


def test_cached_and_audio_tokens_each_have_their_rate(proxy, provider):
    usage = GEMINI_USAGE | {
        "cachedContentTokenCount": 300,
        "promptTokensDetails": by_modality(TEXT=400, AUDIO=600),
        "cacheTokensDetails": by_modality(TEXT=100, AUDIO=200),
    }
    provider.script = replies.whole(gemini_body(usage=usage, model="gemini-3-flash-preview"))
    call = proxy.booked(proxy.post("/v1beta/models/gemini-3-flash-preview:generateContent", HELLO))
    lines = {line.unit: line.quantity for line in call.cost_lines}
    assert lines == {"input": 300, "input_audio": 400, "cache_read": 100, "cache_audio_read": 200, "output": 500}
    assert call.flags == ()


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-pro", 1), ("gemini-3.5-flash", 2)])
def test_a_search_is_billed_by_the_prompt_or_by_the_distinct_query(proxy, provider, model, searches):
    grounding = {"webSearchQueries": ["a", "", "b", "a"], "groundingChunks": [{"web": {"title": "t"}}]}
    events = [gemini_body(model=model, finish=finish, groundingMetadata=grounding) for finish in (None, "STOP")]
    provider.script = replies.stream(*map(replies.event, events))
    call = proxy.booked(proxy.post(f"/v1/models/{model}:streamGenerateContent?alt=sse", HELLO))
    assert ({line.unit: line.quantity for line in call.cost_lines}["web_search"], call.flags) == (searches, ())


@pytest.mark.parametrize(
    ("body", "left_out"),
    [
        (gemini_body(usage=GEMINI_USAGE | {"dreamTokenCount": 7}), {"dreamTokenCount": 7}),
        (gemini_body(usage=GEMINI_USAGE | {"totalTokenCount": 1507}), {"unexplained.totalTokenCount": 7}),
        (gemini_body(usage=GEMINI_USAGE | {"promptTokensDetails": by_modality(X=7)}), {"promptTokensDetails.X": 7}),
        (gemini_body(usage=GEMINI_USAGE | {"candidatesTokensDetails": by_modality(AUDIO=7)}), {"output_audio": 7}),
        (gemini_body(usage=GEMINI_USAGE | {"trafficType": "ON_DEMAND_FLEX"}), {"tier:flex": 1}),
        (gemini_body(usage=GEMINI_USAGE | {"serviceTier": "priority"}), {"tier:priority": 1}),
        (gemini_body() | {"toolUsage": {"runs": 7}}, {"toolUsage.runs": 7}),
        (gemini_body({"inlineData": {"mimeType": "image/png", "data": "AA=="}}), {"image": 1}),
        (gemini_body({"hologram": {"data": "AA=="}}), {"content.hologram": 1}),
        (gemini_body({"toolCall": {"toolType": "TELEPORT"}}), {"toolCall.TELEPORT": 1}),
        (gemini_body(groundingMetadata={"groundingChunks": [{"maps": {"title": "t"}}]}), {"maps_grounding": 1}),
        (gemini_body(groundingMetadata={"groundingChunks": [{"retrievedContext": {"text": "t"}}]}), {"retrieval": 1}),
    ],
    ids=lambda value: next(iter(value)),
)  # fmt: skip
def test_what_has_no_rule_is_flagged(proxy, provider, body, left_out):
    provider.script = replies.whole(body)
    call = proxy.booked(proxy.post(WHOLE, HELLO))
    assert (call.cost, call.left_out, call.flags) == ("0.004", left_out, ("price_incomplete",))


def test_other_paths_pass_and_only_those_that_may_cost_are_unpriced(proxy, provider, client):
    before = len(proxy.calls())
    cache = {"name": "cachedContents/c", "model": f"models/{FLASH}", "usageMetadata": {"totalTokenCount": 4000}}
    provider.script = list(map(replies.whole, [{"models": []}, {"totalTokens": 9}, cache, {"name": "batches/b"}]))
    client.models.list()
    assert client.models.count_tokens(model=FLASH, contents="Hello").total_tokens == 9
    client.caches.create(model=FLASH, config={"contents": "Hello"})
    client.batches.create(model=FLASH, src=[HELLO])
    model = f"/v1/models/{FLASH}"
    paths = ["/v1/models", f"{model}:countTokens", "/v1/cachedContents", f"{model}:batchGenerateContent"]
    assert [seen.path for seen in provider.requests] == paths
    assert [call.cost for call in proxy.calls(before + 4)[before:]] == ["0", "0", None, None]


def test_trimming_keeps_each_call_with_its_result(proxy, provider):
    def step(number):
        call = {"functionCall": {"name": "look", "args": {"page": number}}, "thoughtSignature": "c2ln"}
        result = {"function_response": {"name": "look", "response": {"output": "word " * 70}}}
        return [{"role": "model", "parts": [call]}, {"role": "user", "parts": [result]}]

    provider.script = replies.whole(gemini_body())
    body = {"systemInstruction": said("Be kind"), "contents": [said("Find it"), *step(1), *step(2), *step(3)]}
    reply = proxy.post("/v1beta/models/small:generateContent", body)
    assert reply.headers["x-tallygate-context"] == "trimmed"
    assert provider.last.json == body | {"contents": [said("Find it"), *step(3)]}


def test_our_own_error_is_one_that_the_package_reads(genai, provider, client):
    with pytest.raises(genai.errors.ClientError) as raised:
        client.models.generate_content(model="small", contents="word " * 500)
    error = raised.value
    assert (error.code, error.status, provider.requests) == (400, "INVALID_ARGUMENT", [])
    assert error.details["error"]["details"][0]["reason"] == "context_length_exceeded" and "200" in error.message


def test_context_is_found_in_results_and_in_attached_text(proxy, provider):
    attached = {"inline_data": {"mime_type": "text/plain", "data": base64.urlsafe_b64encode(b"Open at 9???").decode()}}
    contents = [
        {"parts": [attached, {"text": "When is it open?"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "hours"}}]},
        {"parts": [{"functionResponse": {"name": "hours", "response": {"result": "Shut at 5."}}}]},
    ]
    provider.script = replies.whole(gemini_body("From 9 to 5."))
    reply = proxy.post(WHOLE, {"contents": contents}, KEPT)
    proxy.scores(reply)
    shown = proxy.json("eval", "explain", proxy.booked(reply).id)
    assert shown["question"] == "When is it open?"
    assert [document["text"] for document in shown["documents"]] == ["Open at 9???", "Shut at 5."]


def test_a_blocked_prompt_is_a_refusal(proxy, provider):
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 1000}}
    provider.script = replies.stream(replies.event(blocked))
    reply = proxy.post(STREAMED + "?alt=sse", HELLO)
    call = proxy.booked(reply)
    assert (call.outcome, call.finish_reason, call.cost, proxy.transcript(reply).refused) == (
        "ok",
        "SAFETY",
        "0.002",
        True,
    )


def test_an_upload_begins_here_and_its_bytes_go_round_with_no_key(proxy, provider, client):
    before = len(proxy.calls())
    target = "/upload/v1beta/files?upload_id=u"
    provider.script = [
        replies.whole({}, x_goog_upload_url=provider.origin + target),
        replies.whole({"file": {"name": "files/f"}}, x_goog_upload_status="final"),
    ]
    assert client.files.upload(file=io.BytesIO(b"\x89PNG"), config={"mime_type": "image/png"}).name == "files/f"
    assert (provider.last.target, provider.last.body) == (target, b"\x89PNG")
    assert "x-goog-api-key" not in provider.last.headers
    begun = proxy.calls(before + 1)[-1]
    assert (begun.endpoint, begun.outcome, begun.cost) == ("POST /upload/v1/files", "ok", "0")
