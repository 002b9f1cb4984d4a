"""Keys, routing, fallback, the cache and replay, for the APIs that have paths of their own."""

import json
from pathlib import Path

import pytest
from yarl import URL

from tallygate.proxy.upstream.providers import openai_path_at
from tests.support import replies
from tests.support.collector import attributes
from tests.support.native_replies import gemini_body, gemini_error, gemini_events, lines, ollama_body, said
from tests.support.process import HELLO, eventually

FLASH = "/v1beta/models/gemini-2.5-flash:generateContent"
VERTEX = "/v1/projects/p/locations/global/publishers/google/models/{}:{}"
CONTENTS = {"contents": [said("Hello")]}
CHAT = {"model": "llama3", "messages": HELLO, "stream": False}
GOOGLES_KEY = "AIza" + "a1B2c3D" * 5


def answer(seen):
    return replies.whole(ollama_body() if seen.path.startswith("/api/") else gemini_body())


def all_that_is_kept(proxy):
    files = [path for path in proxy.folder.rglob("*") if path.is_file()]
    return b"".join(path.read_bytes() for path in files) + proxy.http.get("/metrics").content


def test_a_key_in_the_query_reaches_only_the_provider(launch, provider, collector):
    config = {
        "upstreams": {"google": {"base_url": provider.url, "provider": "google"}},
        "evaluation": {"capture_rate": 1},
        "cache": {"ttl": 60},
    }
    proxy = launch(config, collector.env)
    quoting = {"error": {"code": 400, "message": "No such key: secret-two", "status": "INVALID_ARGUMENT"}}
    provider.script = [replies.whole(gemini_body()), replies.whole(quoting, 400)]
    body = CONTENTS | {"generationConfig": {"topP": 0.5, "maxOutputTokens": 9}}
    answers = [proxy.post(f"{FLASH}?key=secret-{which}", body) for which in ("one", "one", "two")]
    assert [reply.headers.get("x-tallygate-cache") for reply in answers] == [None, "hit", None]
    assert [seen.target for seen in provider.requests] == [f"{FLASH}?key=secret-one", f"{FLASH}?key=secret-two"]
    assert proxy.calls(3)[-1].error_message == "No such key: [redacted]"
    eventually(lambda: len(collector.spans()) == 3)
    span = attributes(collector.spans()[0])
    assert (span["gen_ai.request.top_p"], span["gen_ai.request.max_tokens"]) == (0.5, 9)
    assert b"secret-" not in all_that_is_kept(proxy) + b"".join(seen.body for seen in collector.requests)


def test_our_keys_are_taken_wherever_the_api_has_them_and_the_held_one_goes_on(launch, provider):
    upstreams = {
        "google": {"base_url": provider.origin, "provider": "google", "api_key_env": "GEMINI", "models": "gemini-*"},
        "vertex": {"base_url": provider.origin, "provider": "google", "api_key_env": "TOKEN", "models": "gemini-*"},
        "ollama": {"base_url": provider.origin, "provider": "local"},
    }
    config = {"upstreams": upstreams, "caps": [{"amount": 1, "period": "day"}]}
    proxy = launch(config, {"GEMINI": GOOGLES_KEY, "TOKEN": "ya29.held"}, serve="later")
    key = proxy.run("keys", "create", "app", "--models", "gemini-2.5-flash,llama3").stdout.strip()
    proxy.start()
    provider.script = answer
    in_header = {"x-goog-api-key": key}
    for reply in (
        proxy.post(f"{FLASH}?key={key}&alt=json", CONTENTS),
        proxy.post(f"{FLASH}?alt=json&key=x", CONTENTS, in_header),
    ):
        assert proxy.booked(reply).key == "app"
    assert {(seen.target, seen.headers["x-goog-api-key"]) for seen in provider.requests} == {
        (f"{FLASH}?alt=json", GOOGLES_KEY)
    }
    proxy.post("/to/vertex" + VERTEX.format("gemini-2.5-flash", "generateContent"), CONTENTS, in_header)
    assert (
        provider.last.headers["authorization"] == "Bearer ya29.held" and "x-goog-api-key" not in provider.last.headers
    )
    bearer = {"authorization": f"Bearer {key}"}
    assert proxy.post("/api/chat", CHAT, bearer).status_code == 200 and "authorization" not in provider.last.headers

    provider.reset()
    named_in_body = CONTENTS | {"model": "gemini-2.5-flash"}
    for path, body, headers, status in [
        (FLASH, CONTENTS, {}, "UNAUTHENTICATED"),
        (FLASH.replace("flash", "pro"), named_in_body, in_header, "PERMISSION_DENIED"),
        (
            FLASH,
            CONTENTS | {"generationConfig": {"maxOutputTokens": 10**5, "candidateCount": 8}},
            in_header,
            "RESOURCE_EXHAUSTED",
        ),
    ]:
        assert proxy.post(path, body, headers).json()["error"]["status"] == status
    assert proxy.post("/api/copy", {"source": "dear", "destination": "llama3"}, bearer).status_code == 403
    assert provider.requests == [] and key.encode() not in all_that_is_kept(proxy)


@pytest.fixture(scope="module")
def hosted(launch_shared, module_provider):
    """Every upstream is reached through the scripted provider, as a forward proxy."""
    common = {"http_proxy": module_provider.origin, "read_model_list": False}
    upstreams = {
        "openai": {"base_url": "http://api.openai.com/v1", "default": True, **common},
        "vertex": {"base_url": "http://aiplatform.googleapis.com", "provider": "google", **common},
        "gemini": {"base_url": "http://generativelanguage.googleapis.com", "provider": "google", **common},
        "ollama": {"base_url": module_provider.url, "provider": "local"},
    }
    return launch_shared({"upstreams": upstreams})


@pytest.mark.parametrize(
    ("method", "path", "headers", "upstream", "sent"),
    [
        ("POST", FLASH, {}, "gemini", FLASH),
        ("POST", "/v1" + FLASH, {}, "gemini", FLASH),
        ("POST", VERTEX.format("m", "generateContent"), {}, "vertex", VERTEX.format("m", "generateContent")),
        ("GET", "/v1/files/f", {"x-goog-api-key": "k"}, "gemini", "/v1/files/f"),
        ("POST", "/upload/v1beta/files", {}, "gemini", "/upload/v1beta/files"),
        ("GET", "/v1/files", {}, "openai", "/v1/files"),
        ("POST", "/to/gemini/v1/chat/completions", {}, "gemini", "/v1beta/openai/chat/completions"),
        ("POST", "/api/chat", {}, "ollama", "/api/chat"),
        ("GET", "/api/tags", {}, "ollama", "/api/tags"),
    ],
)
def test_a_call_passes_over_the_upstreams_that_lack_its_api(hosted, provider, method, path, headers, upstream, sent):
    provider.script = replies.whole({})
    reply = hosted.http.request(method, path, json=CHAT if method == "POST" else None, headers=headers)
    assert (hosted.booked(reply).upstream, URL(provider.last.line).path) == (upstream, sent)


def test_an_apis_own_provider_outranks_an_upstream_that_takes_any_model(launch, provider):
    at = {"base_url": provider.origin}
    upstreams = {
        "gateway": at | {"models": ["gemini-2.5-pro"]},
        "unknown": at,
        "ollama": at | {"provider": "local"},
        "gemini": at | {"provider": "google", "models": ["gemini-*"]},
        "bedrock": at | {"provider": "aws"},
    }
    proxy = launch({"upstreams": upstreams})
    provider.script = answer
    for path, upstream in {
        FLASH: "gemini",
        FLASH.replace("flash", "pro"): "gateway",
        "/model/amazon.nova-pro-v1:0/converse": "bedrock",
        "/api/chat": "ollama",
        "/to/unknown" + FLASH: "unknown",
    }.items():
        assert proxy.booked(proxy.post(path, CHAT if "api" in path else CONTENTS)).upstream == upstream


def test_a_provider_that_lacks_the_api_gets_nothing(hosted, provider):
    reply = hosted.post("/to/openai" + FLASH, CONTENTS)
    assert (reply.status_code, hosted.booked(reply).error_code, provider.requests) == (404, "api_not_served", [])


def test_ollamas_origin_serves_openais_paths_too():
    assert [openai_path_at(URL(f"http://host:{rest}")) for rest in ("11434", "11434/x", "8080")] == ["/v1", "/x", ""]


def test_a_fallback_with_a_bad_google_key_does_not_end_the_search(launch, provider):
    google = {"base_url": provider.origin, "provider": "google", "api_key_env": "KEY"}
    upstreams = {"main": google | {"fallback": ["stale", "spare"]}, "stale": google, "spare": google}
    proxy = launch({"upstreams": upstreams}, {"KEY": GOOGLES_KEY})
    bad_key = gemini_error(400, "INVALID_ARGUMENT", {"reason": "API_KEY_INVALID"})
    bad_key["error"]["message"] = "API key not valid. Please pass a valid API key."
    provider.script = [replies.error(503), replies.whole(bad_key, 400), replies.whole(gemini_body())]
    reply = proxy.post(FLASH, CONTENTS)
    assert (reply.status_code, reply.headers["x-tallygate-fallback"]) == (200, "spare")
    provider.script = replies.whole(bad_key, 400)
    assert proxy.post(FLASH, CONTENTS).headers["x-tallygate-attempts"] == "1"


def test_a_fallback_gets_its_model_in_the_path_and_none_of_the_callers_keys(launch, provider, second_provider):
    fallbacks = [{"upstream": "openai"}, {"upstream": "spare", "model": "gemini-2.5-pro"}]
    upstreams = {
        "main": {"base_url": provider.origin, "provider": "google", "fallback": fallbacks, "retry": {"max_wait": 1}},
        "openai": {"base_url": second_provider.url, "provider": "openai"},
        "spare": {"base_url": second_provider.origin, "provider": "google", "api_key_env": "SPARE"},
    }
    proxy = launch({"upstreams": upstreams}, {"SPARE": "spares-key"})
    provider.script = replies.whole(gemini_error(429, "RESOURCE_EXHAUSTED", {"retryDelay": "48s"}), 429)
    second_provider.reset()
    second_provider.script = answer
    reply = proxy.post(f"{FLASH}?key=callers-key", CONTENTS | {"model": "models/gemini-2.5-flash"})
    [seen] = second_provider.requests
    assert (seen.target, seen.json) == ("/v1beta/models/gemini-2.5-pro:generateContent", CONTENTS)
    assert (seen.headers["x-goog-api-key"], reply.headers["x-tallygate-attempts"]) == ("spares-key", "2")
    with_file = {"contents": [{"parts": [{"file_data": {"file_uri": "files/f"}}]}]}
    for body in (CONTENTS | {"cachedContent": "cachedContents/c"}, with_file):
        assert proxy.post(FLASH, body).status_code == 429
    assert len(second_provider.requests) == 1
    provider.script = replies.stream(provider.script.body + b"\n")
    reply = proxy.post(FLASH.replace("generate", "streamGenerate") + "?alt=sse", CONTENTS)
    assert (reply.headers["x-tallygate-fallback"], reply.headers["x-tallygate-attempts"]) == ("spare", "2")


def test_exported_calls_are_replayed_whole_in_their_own_api(launch, provider):
    proxy = launch({"upstreams": {"main": {"base_url": provider.url}}, "evaluation": {"capture_rate": 1}})
    generate = {"model": "llama3", "prompt": "Hello", "system": "Be kind"}
    provider.script = [replies.stream(*map(replies.event, gemini_events())), lines(ollama_body()), lines(ollama_body())]
    proxy.post(VERTEX.format("gemini-2.5-flash", "streamGenerateContent") + "?alt=sse&key=secret", CONTENTS)
    proxy.post("/api/chat", CHAT | {"stream": True})
    proxy.booked(proxy.post("/api/generate", generate))
    exported = proxy.run("eval", "export").stdout
    assert "secret" not in exported
    written = {"id": "w", "api": "gemini", "messages": [{"role": "system", "content": "Be kind"}, *HELLO]}
    cases = [case | {"reference": "Hello there"} for case in (*map(json.loads, exported.splitlines()), written)]
    (proxy.folder / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))

    provider.reset()
    provider.script = answer
    report = proxy.json("eval", "run", "cases.jsonl", "--model", "cheap", "--evaluator", "correctness")
    assert {seen.target: seen.json for seen in provider.requests} == {
        VERTEX.format("cheap", "generateContent"): CONTENTS,
        "/v1beta/models/cheap:generateContent": CONTENTS | {"systemInstruction": {"parts": [{"text": "Be kind"}]}},
        "/api/chat": CHAT | {"model": "cheap"},
        "/api/generate": generate | {"model": "cheap", "stream": False},
    }
    assert report["passed"] == 4


def test_the_manuals_example(launch, provider, monkeypatch, genai, ollama):
    proxy = launch({"upstreams": {"main": {"base_url": provider.origin}}})
    provider.script = answer
    monkeypatch.setenv("GOOGLE_API_KEY", "callers-key")
    page = (Path(__file__).parents[3] / "docs" / "native-apis.md").read_text()
    example = page.partition("```python\n")[2].partition("```")[0]
    exec(example.replace("http://127.0.0.1:8400", proxy.origin), {})
    assert [(call.api, call.tags) for call in proxy.calls(2)] == [("gemini", {}), ("ollama", {"team": "search"})]
