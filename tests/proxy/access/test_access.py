import time

import openai
import pytest

from tallygate.proxy.access.key_store import KeyStore
from tests.support.process import HELLO, eventually


def holding(provider, **listen):
    upstreams = {"main": {"base_url": provider.url, "provider": "openai", "api_key_env": "OURS"}}
    return {"upstreams": upstreams, "listen": {"port": 0} | listen}, {"OURS": "sk-ours"}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.mark.slow
def test_the_life_of_a_key(launch, provider, anthropic):
    proxy = launch()
    assert proxy.chat().status_code == 200
    [key] = proxy.run("keys", "create", "search", "--tags", "team=search", "--models", "gpt-4o*").stdout.splitlines()
    raw = openai.OpenAI(base_url=proxy.url, api_key=key).chat.completions.with_raw_response.create(
        model="gpt-4o", messages=HELLO, extra_body={"tallygate": {"tags": {"team": "other", "env": "ci"}}}
    )
    assert (proxy.booked(raw).key, proxy.booked(raw).tags) == ("search", {"team": "search", "env": "ci"})
    anthropic.Anthropic(base_url=proxy.origin, api_key=key).messages.create(
        model="gpt-4o", max_tokens=9, messages=HELLO
    )
    proxy.post(
        f"/v1/embeddings?key={key}", {"model": "gpt-4o"}, {"api-key": key, "x-goog-api-key": key} | bearer("sk-theirs")
    )
    assert key not in repr(provider.requests) and provider.last.headers["authorization"] == "Bearer sk-theirs"

    for fields in ({"model": "o3"}, {"model": None}, {"Model": "o3"}):
        assert proxy.chat(headers=bearer(key), **fields).status_code == 403
    assert proxy.post("/v1/threads/runs", {"assistant_id": "a"}, bearer(key)).status_code == 403
    assert proxy.http.get("/v1/models", headers=bearer(key)).status_code == 200
    with pytest.raises(openai.AuthenticationError) as raised:
        openai.OpenAI(base_url=proxy.url, api_key="sk-theirs").models.list()
    assert (raised.value.code, proxy.booked(raised.value.response).outcome) == ("invalid_api_key", "rejected")

    proxy.run("keys", "revoke", "search")
    eventually(lambda: proxy.chat(headers=bearer(key)).status_code == 401)
    assert proxy.chat().status_code == 401
    assert [(each["name"], each["status"]) for each in proxy.json("keys", "list")] == [("search", "revoked")]
    assert "already know" in proxy.mistake("keys", "create", "search")
    assert not any(key.encode() in file.read_bytes() for file in proxy.folder.glob("*") if file.is_file())


@pytest.mark.slow
def test_a_key_expires_and_a_flood_of_bad_ones_is_counted_and_not_stored(launch):
    proxy = launch()
    key = proxy.run("keys", "create", "brief", "--expires", "3s").stdout.strip()
    assert proxy.chat(headers=bearer(key)).status_code == 200
    assert {proxy.chat(headers=bearer(f"sk-{n}")).status_code for n in range(300)} == {401}
    assert 199 <= proxy.metric("tallygate_refusals_unbooked_total") <= 200
    while KeyStore(proxy.database).by_hash().popitem()[1].status == "active":
        time.sleep(0.1)
    late = proxy.chat(headers=bearer(key))
    assert "expired" in late.json()["error"]["message"] and proxy.booked(late).key == "brief"
    assert len(proxy.calls()) <= 103


def test_a_web_page_can_neither_spend_the_key_nor_read_the_books(launch, provider):
    proxy = launch(*holding(provider, allowed_origins=["http://localhost:3000"]))
    pages = [
        {"origin": "https://evil.example"},
        {"origin": "null"},
        {"host": "evil.example"},
        {"sec-fetch-site": "cross-site"},
    ]
    for headers in pages:
        assert proxy.chat(headers=headers).status_code == 403
        assert {proxy.http.get(path, headers=headers).status_code for path in ("/metrics", "/ui")} == {403}
    assert proxy.http.get("/metrics", headers={"x-forwarded-for": "203.0.113.9"}).status_code == 401
    assert provider.requests == []
    assert proxy.chat().status_code == proxy.chat(headers={"origin": "http://localhost:3000"}).status_code == 200


def test_beyond_loopback(launch, provider):
    # The proxy does not know this spelling of 127.0.0.1, so it acts as if exposed while no port is.
    proxy = launch(*holding(provider, host="127.1"), serve="later")
    assert "keys create" in proxy.mistake("serve")
    store = KeyStore(proxy.database)
    plain, admin = (store.create(name, [], {}, name == "admin", None) for name in ("app", "admin"))
    proxy.start()
    for path in ("/metrics", "/ui"):
        statuses = [proxy.http.get(path, headers=headers).status_code for headers in ({}, bearer(plain), bearer(admin))]
        assert [*statuses, proxy.http.get(path, auth=("", admin)).status_code] == [401, 403, 200, 200]
    assert proxy.http.get("/healthz").status_code == proxy.chat(headers=bearer(plain)).status_code == 200
    assert provider.last.headers["authorization"] == "Bearer sk-ours"
