"""Every upstream here is the one scripted provider, under a path of its own."""

import httpx2
import openai
import pytest
from yarl import URL

from tallygate.proxy.access.key_store import KeyStore
from tallygate.proxy.key_shapes import issuer_of
from tallygate.proxy.upstream.providers import known_provider
from tests.support import replies
from tests.support.process import HELLO

OPENAI_KEY, ANTHROPIC_KEY = "sk-proj-" + "a" * 40, "sk-ant-api03-" + "b" * 40
AS_ANTHROPIC = {"anthropic-version": "2023-06-01", "x-api-key": ANTHROPIC_KEY}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def upstreams(provider, **settings):
    return {name: {"base_url": f"{provider.origin}/at-{name}/v1"} | each for name, each in settings.items()}


def reached(provider):
    return provider.last.path.split("/")[1].removeprefix("at-")


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider):
    config = upstreams(
        module_provider,
        anthropic={"provider": "anthropic", "models": "claude-*"},
        azure={"provider": "azure", "models": "prod-*"},
        gateway={"models": "any-*"},
        tunnel={"provider": "openai", "models": "relayed-*", "check_keys": False},
        misconfigured={"provider": "groq", "models": "llama-*", "api_key_env": "HELD"},
        openai={"provider": "openai"},
    )
    return launch_shared({"upstreams": config}, {"HELD": OPENAI_KEY})


def test_each_sdk_reaches_its_own_provider_without_naming_a_model(proxy, provider, anthropic):
    openai.OpenAI(base_url=proxy.url, api_key=OPENAI_KEY).files.list()
    assert (reached(provider), provider.last.headers["authorization"]) == ("openai", f"Bearer {OPENAI_KEY}")
    anthropic.Anthropic(base_url=proxy.origin, api_key=ANTHROPIC_KEY).models.list()
    assert reached(provider) == "anthropic" and ANTHROPIC_KEY in repr(provider.last.headers)
    openai.AzureOpenAI(azure_endpoint=proxy.origin, api_key="0123abcd", api_version="1").files.list()
    assert reached(provider) == "azure"


@pytest.mark.parametrize(
    ("path", "headers", "upstream"),
    [
        ("/to/gateway/v1/files", AS_ANTHROPIC, "gateway"),
        ("/v1/files", {}, "openai"),
        ("/v1/files", {"x-api-key": "unknown-shape"}, "anthropic"),
        ("/v1/models", bearer(ANTHROPIC_KEY), "anthropic"),
        ("/v1/models/any-model", bearer("sk-plain"), "gateway"),
    ],
)
def test_what_a_request_shows_chooses_its_upstream(proxy, provider, path, headers, upstream):
    proxy.http.get(path, headers=headers)
    assert reached(provider) == upstream


@pytest.mark.parametrize(
    ("second", "third", "expected"),
    [
        ({"models": "b-*", "default": True}, {}, "second"),
        ({"models": "claude-2*", "default": True}, {}, "second"),
        ({"models": "b-*"}, {}, "third"),
        ({"models": "b-*"}, {"models": "c-*"}, "second"),
    ],
)
def test_the_default_then_the_taker_of_every_model_then_the_first_of_the_api(launch, provider, second, third, expected):
    proxy = launch({"upstreams": upstreams(provider, first={"models": "claude-*"}, second=second, third=third)})
    proxy.http.get("/v1/batches", headers=bearer("sk-plain"))
    assert reached(provider) == expected
    proxy.http.get("/v1/files", headers=AS_ANTHROPIC)
    assert reached(provider) == ("second" if second["models"] == "claude-2*" else "first")


def test_two_defaults_are_a_mistake(launch, provider):
    project = launch({"upstreams": upstreams(provider, a={"default": True}, b={"default": True})}, serve=False)
    assert "a and b each have `default: true`" in project.mistake("serve")


MADE = {
    "files": "file-abc",
    "batches": "batch_abc",
    "messages/batches": "msgbatch_abc",
    "responses": "resp_abc",
    "chat/completions": "chatcmpl-abc",
    "vector_stores": "vs_abc",
    "conversations": "conv_abc",
    "threads": "thread_abc",
    "uploads": "upload_abc",
    "fine_tuning/jobs": "ftjob-abc",
    "things_to_come": "thing_123",
}


@pytest.mark.sql
def test_an_id_goes_back_to_its_maker_from_any_process(launch, provider):
    config = {"upstreams": upstreams(provider, usual={"default": True}, maker={})}
    first = launch(config)
    second = launch(config | {"database": first.location})
    for collection, held_id in MADE.items():
        provider.script = replies.whole({"id": held_id})
        first.post(f"/to/maker/v1/{collection}", {"store": True})
    # The other process is asked at once, when the newest are not yet on the books.
    paths = [f"/v1/{collection}/{held_id}" for collection, held_id in reversed(MADE.items())]
    provider.script = replies.whole({})
    assert {second.booked(reply).upstream for reply in list(map(second.http.get, paths))} == {"maker"}

    first.stop()
    first.start()
    answers = [
        *map(first.http.delete, paths),
        first.http.get("/v1/files/file-abc/content"),
        first.post("/v1/threads/thread_abc/runs", {"model": "gpt-4o"}),
        first.post("/v1/batches", {"input_file_id": "file-abc"}),
    ]
    assert {first.booked(reply).upstream for reply in answers} == {"maker"}
    for path in ("/to/usual/v1/files/file-abc", "/v1/files/file-unheard-of"):
        first.http.get(path)
        assert reached(provider) == "usual"


@pytest.mark.sql
def test_a_ledger_from_before_homes_were_kept_still_knows_who_made_a_file(launch, provider):
    proxy = launch({"upstreams": upstreams(provider, usual={}, maker={})})
    provider.script = replies.whole({"id": "file-old"})
    proxy.booked(proxy.post("/to/maker/v1/files", {}))
    proxy.stop()
    with proxy.database.transaction():
        proxy.database.execute("DROP TABLE _homes")
        proxy.database.execute("DELETE FROM _migrations WHERE name = 'homes'")
    proxy.start().http.get("/v1/files/file-old")
    assert reached(provider) == "maker"


CONTAINER = {"output": [{"type": "code_interpreter_call", "container_id": "cntr_1"}]}
WRITTEN = {"content": [{"type": "bash_code_execution_tool_result", "content": {"content": [{"file_id": "file_2"}]}}]}


@pytest.mark.parametrize(
    ("method", "path", "body", "later"),
    [
        ("GET", "batches/b_1", {"id": "b_1", "output_file_id": "file-out"}, "files/file-out/content"),
        ("GET", "files", {"data": [{"id": "file-listed"}]}, "files/file-listed"),
        ("POST", "uploads/u_1/complete", {"id": "u_1", "file": {"id": "file-whole"}}, "files/file-whole"),
        ("POST", "responses", CONTAINER, "containers/cntr_1/files"),
        ("POST", "messages", WRITTEN, "files/file_2/content"),
    ],
)
def test_an_id_that_a_reply_only_mentions_has_that_home(proxy, provider, method, path, body, later):
    provider.script = replies.whole(body)
    proxy.http.request(method, f"/to/gateway/v1/{path}", json={} if method == "POST" else None)
    proxy.http.get(f"/v1/{later}")
    assert reached(provider) == "gateway"


def test_a_look_at_a_batch_is_not_booked_with_the_batchs_usage_or_error(proxy, provider):
    provider.script = replies.whole({"id": "b_2", "model": "gpt-4o", "usage": replies.IO_USAGE, "error": "failed"})
    call = proxy.booked(proxy.http.get("/to/openai/v1/batches/b_2"))
    assert (call.outcome, call.cost, call.model, call.native_usage) == ("ok", "0", None, None)


def test_an_upstream_cannot_claim_anothers_id_by_listing_it(proxy, provider):
    provider.script = [replies.whole({"id": "file-mine"}), *[replies.whole({"data": [{"id": "file-mine"}]})] * 2]
    proxy.post("/to/azure/v1/files", {})
    proxy.booked(proxy.http.get("/to/gateway/v1/files"))
    proxy.stop()
    proxy.start()
    proxy.http.get("/v1/files/file-mine")
    assert reached(provider) == "azure"


@pytest.mark.parametrize(
    ("path", "model", "headers", "issuer"),
    [
        ("/v1/chat/completions", "claude-x", bearer(OPENAI_KEY), "openai"),
        ("/v1/messages", "misspelt-claude", AS_ANTHROPIC, "anthropic"),
        ("/to/anthropic/v1/files", None, {"api-key": OPENAI_KEY}, "openai"),
        (f"/v1/embeddings?key=AIza{'c' * 35}", "text-x", {}, "google"),
    ],
)
def test_a_key_is_not_sent_to_another_provider(proxy, provider, path, model, headers, issuer):
    reply = proxy.post(path, {"model": model, "messages": HELLO}, headers)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"], provider.requests) == (403, "wrong_provider_key", [])
    assert f"is from {issuer}" in error["message"] and "/to/NAME" in error["message"]
    assert OPENAI_KEY not in reply.text and ANTHROPIC_KEY not in reply.text
    assert (proxy.booked(reply).outcome, proxy.booked(reply).cost) == ("rejected", "0")


@pytest.mark.parametrize(("model", "key"), [("any-x", OPENAI_KEY), ("relayed-x", ANTHROPIC_KEY), ("claude-x", "sk-1")])
def test_a_gateway_or_a_key_of_no_known_shape_is_not_refused(proxy, provider, model, key):
    proxy.chat(model, headers=bearer(key))
    assert provider.last.headers["authorization"] == f"Bearer {key}"


def test_a_stray_key_beside_the_right_one_is_left_out(proxy, provider):
    proxy.post("/v1/messages", {"model": "claude-x"}, AS_ANTHROPIC | bearer(OPENAI_KEY))
    assert provider.last.headers["x-api-key"] == ANTHROPIC_KEY and "authorization" not in provider.last.headers


def test_a_wrong_key_in_the_config_is_not_sent_either(proxy, provider):
    assert "The key in HELD is from openai" in proxy.chat("llama-x").json()["error"]["message"]
    assert provider.requests == []
    assert "The key in HELD" in proxy.run("doctor", status=None).stdout


def test_only_a_providers_own_host_or_a_declared_one_on_this_machine_is_known():
    assert known_provider(URL("https://eu.api.openai.com/v1"), None) == "openai"
    assert known_provider(URL("https://api.deepseek.com/anthropic"), "anthropic") == "deepseek"
    assert known_provider(URL("https://gateway.example/v1"), "openai") is None
    assert known_provider(URL("https://api.openai.com.example/v1"), None) is None
    assert known_provider(URL("http://localhost:11434/v1"), "local") is None
    assert [issuer_of(key) for key in ("sk-" + "0" * 32, "sk-ant", "sk-or-v1-abc")] == [None, None, "openrouter"]


def test_a_stale_key_of_ours_hides_no_valid_one_and_neither_goes_on(launch, provider):
    proxy = launch(serve="later")
    store = KeyStore(proxy.database)
    revoked, valid, admin = (store.create(name, [], {}, name == "ops", None) for name in ("old", "app", "ops"))
    proxy.run("keys", "revoke", "old")
    proxy.start()
    for stale in (revoked, "tg-unknown"):
        for headers in (bearer(stale) | {"x-api-key": valid}, bearer(valid) | {"api-key": stale}):
            reply = proxy.chat(headers=headers)
            assert (reply.status_code, proxy.booked(reply).key) == (200, "app")
    assert "tg-" not in repr(provider.requests)
    assert "revoked" in proxy.chat(headers=bearer("tg-unknown") | {"x-api-key": revoked}).text
    from_afar = {"host": "books.example", "x-api-key": revoked}
    assert proxy.http.get("/metrics", headers=from_afar, auth=httpx2.BasicAuth("", admin)).status_code == 200
    assert proxy.http.get("/v1/models", auth=httpx2.BasicAuth("", admin)).status_code == 401
