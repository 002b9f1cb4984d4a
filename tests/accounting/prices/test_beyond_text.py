"""Whatever a reply shows to be billable is in its cost, or else is named as left out."""

import pytest
import yaml

from tests.support import replies
from tests.support.replies import event, stream

pytestmark = pytest.mark.no_sql

MODELS = yaml.safe_load("""
prod-chat: {same_as: gpt-4-turbo}
gpt-4: {price: {input: 30, output: 60}}
rated-search: {same_as: gpt-4o-search-preview, rates: {call: {rate: 25, per: 1000}}}
own-search-preview: {price: {input: 2.5, output: 10, per_call: 0.025}}
rated-audio: {same_as: gpt-4o-audio-preview, rates: {input_audio: 40, output_audio: 80}}
own: {price: {input: 3, cache_read: 0.3, output: 15}}
own-in-us: {price: {input: 3, output: 15}, multipliers: {"region:us": 1.1}}
next-year: {price: {input: 1, output: 1}, rates: {prompt_tokens_details.smell_tokens: 11, hologram: 0.5}}
painter: {rates: {image: 0.04}}
flat: {price: {per_call: 0.04}}
flat-and-search: {price: {per_call: 0.04}, rates: {web_search: 0.01}}
flat-and-seconds: {price: {per_call: 0.04}, rates: {audio_seconds: 0.001}}
only-a-free-tool: {rates: {code_execution: 0}}
only-a-fee: {rates: {call: 0.025}}
speaker: {price: {input: 1, output: 2}, rates: {output_audio: 12}}
""")
PROVIDERS = ("openai", "anthropic", "azure", "mistral", "groq", "google", "local")


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider):
    upstreams = {name: {"base_url": module_provider.url, "provider": name} for name in PROVIDERS}
    upstreams["openai-eu"] = upstreams["openai"] | {"region": "EU"}
    return launch_shared({"upstreams": upstreams, "models": MODELS})


@pytest.fixture
def priced(proxy, provider):
    def call(upstream, path, model, script, **request):
        provider.script = script if isinstance(script, replies.Reply) else replies.whole(script)
        booked = proxy.booked(proxy.post(f"/to/{upstream}/v1/{path}", {"model": model, **request}))
        assert ("price_incomplete" in booked.flags) == bool(booked.left_out)
        assert not [flag for flag in booked.flags if flag.endswith("_failed")]
        return booked.cost, booked.left_out

    return call


def tokens(prompt, completion, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion} | more


def io(prompt, completion, **more):
    return {"input_tokens": prompt, "output_tokens": completion} | more


AUDIO = tokens(1000, 500, prompt_tokens_details={"audio_tokens": 800}, completion_tokens_details={"audio_tokens": 400})
SMELL = tokens(1000, 0, prompt_tokens_details={"smell_tokens": 100})
REALTIME = tokens(
    1000,
    500,
    prompt_tokens_details={"audio_tokens": 600, "cached_tokens": 300, "cached_tokens_details": {"audio_tokens": 200}},
    completion_tokens_details={"audio_tokens": 400},
)
CACHED = tokens(1000, 0, prompt_tokens_details={"cached_tokens": 500, "cache_creation_tokens": 300})
CACHED_IN_ONE_SPELLING = tokens(
    1000, 0, prompt_tokens_details={"cached_tokens": 0}, input_tokens_details={"cached_tokens": 500}
)
FREE_RUNS = {"server_side_tool_usage_details": {"mcp_calls": 2}}
RUNS = {"tool_calls_requested": 3, "tool_calls_executed": 3, "web_search_requests": 1}
VOXTRAL = tokens(9, 201, total_tokens=585, prompt_audio_seconds=30, prompt_tokens_details={"audio_tokens": 375})


@pytest.mark.parametrize(
    ("upstream", "model", "usage", "fields", "cost", "left_out"),
    [
        ("openai", "gpt-4o-search-preview", tokens(1000, 100), {}, "0.0035", {"call": 1}),
        ("openai", "rated-search", tokens(1000, 100), {}, "0.0285", None),
        ("openai", "own-search-preview", tokens(1000, 100), {}, "0.0285", None),
        ("openai", "gpt-4o-audio-preview", AUDIO, {}, "0.0075", {"input_audio": 800, "output_audio": 400}),
        ("openai", "rated-audio", AUDIO, {}, "0.0655", None),
        ("openai", "gpt-realtime", REALTIME, {}, "0.04132", None),
        ("mistral", "voxtral-small-latest", VOXTRAL, {}, "0.0020612", None),
        ("google", "gemini-1.5-pro", tokens(1000, 0, prompt_tokens_details={"audio_tokens": 800}), {}, "0.00125", None),
        ("openai", "gpt-4o", tokens(1000, 0, prompt_tokens_details={"image_tokens": 800}), {}, "0.0025", None),
        ("openai", "gpt-4o", SMELL, {}, "0.0025", {"prompt_tokens_details.smell_tokens": 100}),
        ("openai", "next-year", SMELL | {"hologram": 2}, {}, "1.002", None),
        ("openai", "gpt-4o", tokens(1000, 0, gpu_time=0.2, idle=0, warm=True), {}, "0.0025", {"gpu_time": 1}),
        ("openai", "gpt-4o", tokens(1000, 0), {"extra_usage": {"a": "3"}}, "0.0025", {"extra_usage.a": 3}),
        ("openai", "gpt-4o", tokens(1000, 0), {"service_tier": "scale"}, "0.0025", {"tier:scale": 1}),
        ("openai", "own", tokens(1000, 0), {"service_tier": "priority"}, "0.003", {"tier:priority": 1}),
        ("openai", "own", tokens(1000, 0), {"region": "Mars"}, "0.003", {"region:mars": 1}),
        ("azure", "gpt-5", tokens(1000, 500), {"service_tier": "flex"}, "0.003125", None),
        ("azure", "gpt-5", tokens(1000, 500), {"service_tier": "priority"}, "0.00625", {"tier:priority": 1}),
        ("openai-eu", "gpt-5.4", tokens(1000, 0), {}, "0.00275", None),
        ("openai-eu", "gpt-4o", tokens(1000, 0), {}, "0.0025", None),
        ("openai", "gpt-4o", tokens(1000, 0, cost=0.5, hologram=1), {}, "0.5", None),
        ("local", "llama", tokens(1000, 0, hologram=1), {"service_tier": "scale"}, "0", None),
        ("openai", "only-a-free-tool", tokens(1000, 100), {}, None, {"input": 1000, "output": 100}),
        ("openai", "only-a-free-tool", tokens(1000, 100, cost=0.5), {}, "0.5", None),
        ("openai", "only-a-fee", tokens(1000, 100), {}, None, {"input": 1000, "output": 100}),
        ("openai", "only-a-fee", tokens(1000, 100, cost=0.5), {}, "0.5", None),
        ("openai", "flat-and-search", tokens(1000, 100), {}, "0.04", None),
        ("openai", "flat-and-search", tokens(1000, 100, num_search_queries=2, hologram=1), {}, "0.06", None),
        ("openai", "rated-audio", AUDIO | {"input_tokens_details": {"audio_tokens": 800}}, {}, "0.0655", None),
        ("openai", "own", tokens(0, 0) | io(1000, 100, total_tokens=1100), {}, "0.0045", None),
        ("openai", "own", CACHED_IN_ONE_SPELLING, {}, "0.00165", None),
        (
            "openai",
            "own",
            CACHED | {"cache_read_input_tokens": 500, "cache_creation_input_tokens": 300},
            {},
            "0.00165",
            None,
        ),
        ("openai", "own", CACHED | {"cache_read_input_tokens": 7}, {}, "0.00165", {"cache_read_input_tokens": 7}),
        ("openai", "own", tokens(1000, 0), {"region": {"name": "eu"}}, "0.003", {"region:eu": 1}),
        ("openai", "own", tokens(1000, 0), {"data_residency": "eu"}, "0.003", {"region:eu": 1}),
        ("openai", "own", tokens(1000, 0), {"serviceTier": "priority"}, "0.003", {"tier:priority": 1}),
        ("openai", "own", tokens(1000, 0, service_tier="flex"), {"service_tier": "auto"}, "0.003", {"tier:flex": 1}),
        ("openai", "own", tokens(1000, 0, num_server_side_tools_used=3), {}, "0.003", {"unlisted_tool": 3}),
        ("openai", "own", tokens(1000, 0, num_server_side_tools_used=2, **FREE_RUNS), {}, "0.003", None),
        (
            "openai",
            "own",
            tokens(1000, 0, server_tool_use_details=RUNS),
            {},
            "0.003",
            {"web_search": 1, "unlisted_tool": 2},
        ),
        ("openai", "unknown", tokens(1000, 0, hologram=1), {}, None, None),
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_chat(priced, upstream, model, usage, fields, cost, left_out, streamed):
    script = replies.chat(usage=usage, model=model, **fields)
    if streamed:
        script = stream(replies.chunk("Hi", "stop", model), replies.usage_chunk(usage, model, **fields), replies.DONE)
    assert priced(upstream, "chat/completions", model, script, stream=streamed) == (cost, left_out)


@pytest.mark.parametrize(
    ("message", "left_out"),
    [
        ({"images": [{"type": "image_url"}] * 2}, {"image": 2}),
        ({"audio": {"data": "AAAA"}}, {"audio": 1}),
        ({"audio": {"data": "", "id": ""}}, None),
        ({"executed_tools": [{"type": "search"}]}, {"executed_tools.search": 1}),
        ({"content": [{"type": "hologram"}]}, {"content.hologram": 1}),
    ],
)
def test_media_and_hosted_tools_in_a_chat_message(priced, message, left_out):
    body = replies.chat_body(usage=tokens(1000, 0))
    body["choices"][0]["message"] |= message
    assert priced("openai", "chat/completions", "gpt-4o", body) == ("0.0025", left_out)


def test_a_rate_for_pictures_does_not_make_a_chats_tokens_free(priced):
    body = replies.chat_body(usage=tokens(1000, 100), model="painter")
    body["choices"][0]["message"]["images"] = [{"type": "image_url"}]
    assert priced("openai", "chat/completions", "painter", body) == (None, {"input": 1000, "output": 100})


def test_a_search_model_has_its_fee_though_the_reply_names_the_plain_one(priced):
    body = replies.chat_body(usage=tokens(1000, 100), model="gpt-4o")
    assert priced("openai", "chat/completions", "gpt-4o:online", body) == ("0.0035", {"call": 1})


def test_same_as_outranks_the_name_in_the_reply(priced):
    assert priced("azure", "chat/completions", "prod-chat", replies.chat_body(model="gpt-4")) == ("0.025", None)


SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
IMAGE = {"type": "image_generation_call"}
IMAGE_USAGE = {"tool_usage": {"image_gen": io(50, 4000, total_tokens=4050), "web_search": {"num_requests": 0}}}
TTLS = {"cache_write_tokens": 500, "cache_write_tokens_details": {"ttl_30m_tokens": 300, "ttl_12h_tokens": 200}}


@pytest.mark.parametrize(
    ("output", "fields", "cost", "left_out"),
    [
        ([IMAGE], {}, "0.0028", {"image_generation": 1}),
        ([IMAGE], IMAGE_USAGE | {"tools": [{"type": "image_generation", "model": "gpt-image-1.5"}]}, "0.13105", None),
        ([IMAGE], IMAGE_USAGE | {"tools": [{"type": "image_generation", "model": "gpt-image-1"}]}, "0.16305", None),
        (
            [IMAGE],
            IMAGE_USAGE,
            "0.0028",
            {"input (gpt-image-2.6-sunburst)": 50, "output (gpt-image-2.6-sunburst)": 4000},
        ),
        ([{"type": "code_interpreter_call"}], {}, "0.0028", {"code_interpreter": 1}),
        ([{"type": "teleport_call"}, {"type": "mcp_call"}], {}, "0.0028", {"teleport": 1}),
        ([SEARCH, SEARCH, SEARCH | {"action": {"type": "open_page"}}], {}, "0.0228", None),
        ([SEARCH, SEARCH], {"tool_usage": {"web_search": {"num_requests": 3}}}, "0.0328", None),
        ([SEARCH], {"tool_usage": {"web_search": {"num_requests": 0}}}, "0.0028", None),
        ([], {"usage": io(1000, 100, service_tier="priority")}, "0.0049", None),
        ([], {"tool_usage": {"oracle": {"asks": 2}}}, "0.0028", {"tool_usage.oracle.asks": 2}),
        ([], {"usage": io(1000, 100, input_tokens_details=TTLS)}, "0.0028", {"cache_write_12h": 200}),
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_hosted_tools_of_responses(priced, output, fields, cost, left_out, streamed):
    body = replies.response_body(usage=io(1000, 100), model="gpt-4.1", output=output) | fields
    done = [event({"type": "response.output_item.done", "item": item}) for item in output]
    script = stream(*done, event({"type": "response.completed", "response": body})) if streamed else body
    assert priced("openai", "responses", "gpt-4.1", script, stream=streamed) == (cost, left_out)


def test_a_late_result_keeps_its_discount_and_its_hosted_tools(proxy, provider):
    request = {"model": "gpt-4.1", "background": True, "background_options": {"completion_window": "2h"}}
    done = replies.response_body(usage=io(1000, 100), model="gpt-4.1", output=[IMAGE], id="resp_late", **IMAGE_USAGE)
    done["tools"] = [{"type": "image_generation", "model": "gpt-image-1.5"}]
    provider.script = [replies.whole(replies.response_body("", "queued", None, id="resp_late")), replies.whole(done)]
    first = proxy.post("/to/openai/v1/responses", request)
    proxy.booked(proxy.http.get("/to/openai/v1/responses/resp_late"))
    assert proxy.booked(first).cost == "0.091735"


PICTURES = {"data": [{"b64_json": "AA"}, {"b64_json": "AA"}]}
PARTLY_TEXT = io(50, 4000, output_tokens_details={"text_tokens": 200})
LENGTH = {"text": "Hi", "duration": 90}
TRANSCRIBED = {"text": "Hi", "usage": io(1000, 100, type="tokens")}


@pytest.mark.parametrize(
    ("upstream", "path", "model", "reply", "fields", "cost"),
    [
        ("openai", "images/generations", "gpt-image-1.5", PICTURES | {"usage": io(50, 4000)}, {}, "0.12825"),
        ("openai", "images/edits", "gpt-image-1", PICTURES | {"usage": io(50, 4000)}, {}, "0.16025"),
        ("openai", "images/generations", "own", PICTURES | {"usage": io(50, 4000)}, {}, "0.06015"),
        ("openai", "images/generations", "painter", PICTURES, {}, "0.08"),
        ("openai", "images/generations", "painter", PICTURES | {"usage": io(50, 4000)}, {}, "0.08"),
        ("openai", "images/generations", "flat", PICTURES, {}, "0.04"),
        ("openai", "images/generations", "flat-and-search", PICTURES, {}, "0.04"),
        ("openai", "videos", "only-a-free-tool", {"id": "video_1"}, {}, None),
        ("openai", "audio/transcriptions", "flat-and-seconds", {"text": "Hi", "duration": 90}, {}, "0.13"),
        ("openai", "audio/transcriptions", "flat-and-seconds", {"text": "Hi"}, {}, None),
        ("openai", "images/generations", "gpt-image-1.5", PICTURES | {"usage": PARTLY_TEXT}, {}, "0.12385"),
        ("openai", "audio/speech", "speaker", {"usage": io(100, 1000)}, {"input": "Hi"}, "0.0121"),
        ("openai", "audio/transcriptions", "whisper-1", LENGTH | {"usage": tokens(0, 20)}, {}, "0.009"),
        ("openai", "audio/transcriptions", "whisper-1", LENGTH | {"usage": {"seconds": 60}}, {}, "0.006"),
        ("openai", "audio/transcriptions", "gpt-4o-transcribe", LENGTH | TRANSCRIBED, {}, "0.007"),
        ("openai", "audio/transcriptions", "whisper-1", {"phrases": [], "durationMilliseconds": 90_000}, {}, "0.009"),
        ("mistral", "ocr", "mistral-ocr-2505", {"usage": io(0, 0), "usage_info": {"pages_processed": 12}}, {}, "0.012"),
        ("openai", "images/generations", "dall-e-3", PICTURES, {}, None),
        ("openai", "audio/transcriptions", "whisper-1", {"text": "Hi", "duration": 90.0}, {}, "0.009"),
        ("openai", "audio/translations", "whisper-1", {"text": "Hi", "duration": "89.5"}, {}, "0.009"),
        ("openai", "audio/transcriptions", "whisper-1", {"text": "Hi", "usage": {"seconds": 90}}, {}, "0.009"),
        ("openai", "audio/transcriptions", "whisper-1", {"text": "Hi", "duration_ms": 90_000}, {}, "0.009"),
        ("openai", "audio/transcriptions", "whisper-1", {"text": "Hi"}, {}, None),
        ("openai", "audio/transcriptions", "gpt-4o-transcribe", TRANSCRIBED, {}, "0.007"),
        ("groq", "audio/transcriptions", "whisper-large-v3-turbo", {"text": "", "duration": 2}, {}, "0.000111111111"),
        ("mistral", "audio/transcriptions", "voxtral-mini-2602", {"text": "", "usage": VOXTRAL}, {}, "0.0015"),
        (
            "mistral",
            "ocr",
            "mistral-ocr-2505",
            {"usage_info": {"pages_processed": 12, "doc_size_bytes": 9}},
            {},
            "0.012",
        ),
        (
            "mistral",
            "ocr",
            "mistral-ocr-2505",
            {"usage_info": {"pages_processed": 12}},
            {"bbox_annotation_format": {"a": 1}},
            "0.036",
        ),
        ("openai", "audio/speech", "tts-1", replies.Reply(b"ID3", headers={}), {"input": "x" * 1000}, "0.015"),
    ],
)
def test_pictures_seconds_pages_and_characters(priced, upstream, path, model, reply, fields, cost):
    assert priced(upstream, path, model, reply, **fields) == (cost, None)


def test_billed_units_beside_the_usage_are_not_passed_over(priced):
    body = {"results": [], "usage": {"total_tokens": 1000}, "meta": {"billed_units": {"search_units": 1}}}
    assert priced("openai", "rerank", "own", body) == ("0.003", {"rerank_search": 1})
    body["meta"] = {"billed_units": {"input_tokens": 1000, "images": 2}}
    assert priced("openai", "embeddings", "own", body) == ("0.003", {"billed_units.images": 2})


def test_the_time_that_a_ranking_took_is_not_audio(priced):
    body = {"results": [], "usage": {"total_tokens": 1000}, "duration": 0.2}
    assert priced("openai", "rerank", "own", body) == ("0.003", None)


def test_a_streamed_picture(priced):
    partial = event({"type": "image_generation.partial_image", "b64_json": "AA"}, named=True)
    last = event({"type": "image_generation.completed", "b64_json": "AA", "usage": io(50, 4000)}, named=True)
    assert priced("openai", "images/generations", "gpt-image-1.5", stream(partial, last), stream=True) == (
        "0.12825",
        None,
    )


SONNET = "claude-sonnet-4-6"
CODE = {"type": "server_tool_use", "name": "bash_code_execution"}


def fell_back(category, declined_output=0):
    declined = {"type": "message", "model": "claude-opus-4-8"} | io(1000, declined_output)
    served = {"type": "fallback_message", "model": SONNET} | io(1000, 200)
    block = {"type": "fallback", "from": {"model": "claude-opus-4-8"}, "trigger": {"category": category}}
    return {"usage": io(1000, 200, iterations=[declined, served]), "content": [block], "model": "claude-opus-4-8"}


def refused(category, content=()):
    return {"stop_reason": "refusal", "stop_details": {"category": category}, "content": list(content)}


@pytest.mark.parametrize(
    ("model", "fields", "cost", "left_out"),
    [
        (SONNET, {"usage": io(1000, 200, inference_geo="us")}, "0.0066", None),
        (SONNET, {"usage": io(1000, 200, inference_geo="global")}, "0.006", None),
        (SONNET, {"usage": io(1000, 200, inference_geo="eu")}, "0.006", {"region:eu": 1}),
        (
            SONNET,
            {"usage": io(1000, 200, inference_geo="us", server_tool_use={"web_search_requests": 1})},
            "0.0166",
            None,
        ),
        ("own", {"usage": io(1000, 200, inference_geo="us")}, "0.006", {"region:us": 1}),
        ("own-in-us", {"usage": io(1000, 200, inference_geo="us")}, "0.0066", None),
        (SONNET, {"usage": io(1000, 200, service_tier="priority")}, "0.006", {"tier:priority": 1}),
        (SONNET, {"usage": io(1000, 200, speed="warp")}, "0.006", {"tier:warp": 1}),
        (SONNET, {"usage": io(1000, 200, server_tool_use={"web_fetch_requests": 2})}, "0.006", None),
        (
            SONNET,
            {"usage": io(1000, 200, cache_creation={"ephemeral_1d_input_tokens": 5})},
            "0.006",
            {"cache_creation.ephemeral_1d_input_tokens": 5},
        ),
        (SONNET, {"usage": io(1000, 200, iterations=[{"type": "dream"} | io(5, 5)])}, "0.006", {"iterations.dream": 1}),
        (SONNET, {"usage": io(1000, 200, cache_creation={"ephemeral_5m_input_tokens": 1000})}, "0.00975", None),
        (SONNET, {"usage": io(1000, 200, total_tokens=1200) | tokens(1000, 200)}, "0.006", None),
        (SONNET, {"usage": io(1000, 200, total_tokens=1500)}, "0.006", {"unexplained.total_tokens": 300}),
        (SONNET, {"usage": io(1000, 200, cached_tokens=800)}, "0.006", {"unexplained.cached_tokens": 800}),
        (SONNET, {"content": [CODE, {"type": "bash_code_execution_tool_result"}]}, "0.006", {"code_execution": 1}),
        (SONNET, {"content": [{"type": "image"}]}, "0.006", {"content.image": 1}),
        ("claude-opus-4-8", fell_back("cyber"), "0.006", None),
        ("claude-opus-4-8", fell_back("bio"), "0.011", None),
        ("claude-opus-4-8", fell_back("cyber", declined_output=40), "0.012", None),
        (SONNET, refused("cyber"), "0", None),
        (SONNET, refused("bio"), "0.006", None),
        (SONNET, refused("cyber", [{"type": "text", "text": "Well"}]), "0.006", None),
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_messages(priced, model, fields, cost, left_out, streamed):
    script = body = replies.message_body(usage=io(1000, 200), model=model) | fields
    if streamed:
        opening = body | {"content": [], "stop_reason": None, "stop_details": None, "usage": io(1000, 1)}
        blocks = [{"type": "content_block_start", "index": 0, "content_block": block} for block in body["content"]]
        stop = {name: body.get(name) for name in ("stop_reason", "stop_details")}
        closing = [{"type": "message_delta", "delta": stop, "usage": body["usage"]}, {"type": "message_stop"}]
        script = stream(*map(event, [{"type": "message_start", "message": opening}, *blocks, *closing]))
    assert priced("anthropic", "messages", model, script, stream=streamed) == (cost, left_out)


@pytest.mark.parametrize("opening", [3000, 200])
def test_a_cache_that_is_reported_only_at_the_end_is_not_counted_twice(proxy, provider, opening):
    provider.script = stream(
        event({"type": "message_start", "message": replies.message_body(usage=io(opening, 1), model="own")}),
        event({"type": "message_delta", "usage": {"cache_read_input_tokens": 2800, "output_tokens": 100}}),
        event({"type": "message_stop"}),
    )
    call = proxy.booked(proxy.post("/v1/messages", {"model": "own", "stream": True}))
    assert (call.prompt_tokens, call.cost, call.flags) == (3000, "0.00294", ())
