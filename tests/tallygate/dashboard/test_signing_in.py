"""Signing in and out, and viewing keys, on the real proxy."""

import signal
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

from tallygate.accounting import timestamps
from tallygate.proxy.access.key_store import KeyStore
from tallygate.proxy.key_shapes import SIGN_IN_COOKIE
from tests.support.process import Proxy, eventually
from tests.tallygate.dashboard import serving

# As if through a server in front, where a key is needed.
AFAR = {"x-forwarded-for": "203.0.113.9"}
BROWSER = AFAR | {"accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
# It is guarded as a page is, and needs no process to draw it.
GUARDED = "/ui/static/icon.svg"


def make(proxy, name, admin=False, expires_at=None, views=None):
    return KeyStore(proxy.database).create(name, [], {}, admin, expires_at, views)


@pytest.fixture(scope="module")
def keys(proxy):
    lead = proxy.run("keys", "create", "mei", "--view", "tag:team=<搜索>").stdout.strip()
    return SimpleNamespace(admin=make(proxy, "ops", admin=True), app=make(proxy, "shop"), lead=lead)


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def send(server, method, url, headers=None, **options):
    """With no cookie but the one in `headers`."""
    try:
        return server.http.request(method, url, headers=headers, **options)
    finally:
        server.http.cookies.clear()


def post_key(server, key, headers=None, **query):
    return send(server, "POST", "/ui/sign-in", BROWSER | (headers or {}), data={"key": key}, params=query)


def signed_in(server, key):
    return {"cookie": post_key(server, key).headers["set-cookie"].partition(";")[0]}


def status_with(server, cookie):
    return send(server, "GET", GUARDED, AFAR | cookie).status_code


def test_a_script_gets_json_and_a_challenge(proxy, keys):
    java = {"accept": "text/html, image/gif, image/jpeg, */*; q=0.2", "user-agent": "Java/17"}
    for headers in ({}, java, bearer("tg-unknown")):
        reply = proxy.http.get("/ui", headers=AFAR | headers)
        assert (reply.status_code, reply.json()["error"]["code"]) == (401, "invalid_api_key")
        assert reply.headers["www-authenticate"].startswith("Basic ")
    assert proxy.http.get("/ui", headers=AFAR | bearer(keys.app)).json()["error"]["code"] == "admin_key_needed"
    for key in (keys.admin, keys.lead):
        assert proxy.http.get(GUARDED, headers=AFAR | bearer(key)).status_code == 200
        assert proxy.http.get(GUARDED, headers=AFAR, auth=("", key)).status_code == 200


def test_a_browser_that_remembers_an_app_key_is_asked_again(proxy, keys):
    reply = proxy.http.get("/ui/calls?period=7d", headers=BROWSER, auth=("", keys.app), follow_redirects=True)
    assert (reply.url.path, reply.url.params["next"]) == ("/ui/sign-in", "/ui/calls?period=7d")
    assert reply.headers["content-security-policy"].startswith("default-src 'none';")
    assert send(proxy, "GET", GUARDED, BROWSER | signed_in(proxy, keys.admin), auth=("", keys.app)).status_code == 200


def test_each_wrong_key_gets_its_reason_and_the_form_again(proxy, keys):
    old = make(proxy, "old", admin=True, expires_at="2020-01-01T00:00:00.000000Z")
    reasons = {keys.app: "cannot open the dashboard", old: "is expired", "sk-abc": "begin with tg-", "tg-1": "not know"}
    for key, reason in reasons.items():
        reply = post_key(proxy, key)
        assert reply.status_code == 403 and "set-cookie" not in reply.headers
        assert reason in reply.text and 'name="key"' in reply.text and key not in reply.text
    assert post_key(proxy, f" Bearer {keys.admin}\n").status_code == 303


def test_signing_in_leads_only_to_the_dashboard(proxy, keys):
    own = "/ui/calls?where=tag:team=%E6%90%9C&tz=%2B08:00"
    assert post_key(proxy, keys.admin, next=own).headers["location"] == own
    elsewhere = ("//a.example", "https://a.example/ui", "/ui.example", "/\\a.example", "/ui/%2e%2e//a.example")
    for url in (*elsewhere, "/ui/../v1/models", "/ui?\r\nX: 1", "/ui/sign-in", ""):
        assert post_key(proxy, keys.admin, next=url).headers["location"] == "/ui"


def test_the_cookie_is_guarded_and_is_neither_the_key_nor_in_the_ledger(proxy, keys):
    cookie, *attributes = post_key(proxy, keys.admin).headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Lax", "Path=/ui"} <= set(attributes) and "Secure" not in attributes
    assert keys.admin[3:] not in cookie
    stored = proxy.database.query("SELECT hash, key_hash FROM _sign_ins")
    assert cookie.partition("=")[2] not in repr(stored)
    assert {status_with(proxy, {"cookie": f"{SIGN_IN_COOKIE}={hashed}"}) for hashed in stored[0]} == {401}
    over_tls = {"origin": proxy.origin.replace("http:", "https:")}
    assert "Secure" in post_key(proxy, keys.admin, over_tls).headers["set-cookie"]


def test_the_cookie_makes_no_calls_and_reaches_no_upstream(proxy, provider, keys):
    cookie = signed_in(proxy, keys.admin)
    assert proxy.chat(headers=cookie).status_code == send(proxy, "GET", "/metrics", AFAR | cookie).status_code == 401
    for sent, arrives in (("{}", None), ("{}; a=1", "a=1"), ("a=1; {}; b=2", "a=1; b=2")):
        assert proxy.chat(headers=bearer(keys.app) | {"cookie": sent.format(cookie["cookie"])}).status_code == 200
        assert provider.last.headers.get("cookie") == arrives


def test_the_forms_refuse_other_sites(proxy, keys):
    cookie = signed_in(proxy, keys.admin)
    for other in ({"origin": "https://a.example"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
        assert post_key(proxy, keys.admin, other).status_code == 403
        assert send(proxy, "POST", "/ui/sign-out", cookie | other).status_code == 403
    send(proxy, "GET", "/ui/sign-out", cookie)
    assert status_with(proxy, cookie) == 200


def test_a_sign_in_holds_in_another_process_until_it_is_signed_out_there(proxy, keys):
    cookie, other_browser = signed_in(proxy, keys.admin), signed_in(proxy, keys.admin)
    dashboard = Proxy(proxy.folder, proxy.config).start("ui", "--port", "0")
    try:
        assert (status_with(dashboard, cookie), status_with(dashboard, {})) == (200, 401)
        assert status_with(proxy, signed_in(dashboard, keys.lead)) == 200
        send(dashboard, "POST", "/ui/sign-out", cookie)
    finally:
        dashboard.close()
    assert (status_with(proxy, cookie), status_with(proxy, other_browser)) == (401, 200)


@pytest.mark.parametrize(
    "ending",
    [
        "UPDATE keys SET revoked_at = ? WHERE name = ?",
        "UPDATE keys SET expires_at = ? WHERE name = ?",
        "UPDATE _sign_ins SET ends_at = ? WHERE key_hash IN (SELECT hash FROM keys WHERE name = ?)",
    ],
)
def test_a_sign_in_ends_with_its_key_or_its_time_even_on_loopback(proxy, ending):
    cookie = signed_in(proxy, make(proxy, ending, views={"team": "a"}))
    assert status_with(proxy, cookie) == 200
    with proxy.database.transaction():
        proxy.database.execute(ending, [timestamps.from_datetime(datetime.now(UTC) - timedelta(seconds=1)), ending])
    assert status_with(proxy, cookie) == send(proxy, "GET", GUARDED, cookie).status_code == 401
    assert "has ended" in send(proxy, "GET", "/ui", BROWSER | cookie, follow_redirects=True).text


def test_a_viewing_key_neither_spends_nor_reads_of_the_whole_proxy(proxy, provider, keys):
    refused = proxy.chat(headers=bearer(keys.lead))
    assert (refused.status_code, refused.json()["error"]["code"]) == (403, "key_is_view_only")
    assert provider.requests == []
    assert proxy.booked(proxy.chat(headers=bearer(keys.lead) | {"x-api-key": keys.app})).key == "shop"
    for place in ({}, AFAR):
        assert proxy.http.get("/metrics", headers=place | bearer(keys.lead)).status_code == 403

    (proxy.folder / "config.yaml").write_text("payroll: 1")
    try:
        proxy.process.send_signal(signal.SIGHUP)
        eventually(lambda: "payroll" in proxy.http.get("/healthz").text)
        assert "payroll" not in proxy.http.get("/healthz", headers=bearer(keys.lead)).text
    finally:
        proxy.configure(proxy.config)


def test_a_revoked_viewing_key_does_not_see_more_on_loopback(proxy):
    key = make(proxy, "left", views={"team": "a"})
    KeyStore(proxy.database).revoke("left")
    eventually(lambda: proxy.http.get(GUARDED, headers=bearer(key)).status_code == 401)


def test_viewing_keys_on_the_command_line(proxy, keys):
    [listed] = [key for key in proxy.json("keys", "list") if key["name"] == "mei"]
    assert (listed["views"], listed["tags"], listed["admin"]) == ({"team": "<搜索>"}, {}, False)
    assert "(viewer)" in proxy.run("keys", "list").stdout
    mistakes = {("",): "is empty", ("team=a,team=b",): "twice", ("team=a", "--admin"): "drop --admin"}
    for flags, words in mistakes.items():
        assert words in proxy.mistake("keys", "create", "wrong", "--view", *flags)


@pytest.mark.slow
def test_a_shared_link_a_wrong_key_the_right_one_and_signing_out(proxy, keys):
    def type_in(key):
        page.fill("#key", key)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    shared = "/ui/calls?period=7d&where=model%3Dgpt-4o#calls"
    with serving.chromium() as browser:
        page = browser.new_page(base_url=proxy.origin, extra_http_headers=AFAR, java_script_enabled=False)
        page.set_viewport_size({"width": 375, "height": 700})
        page.goto(shared)
        assert page.locator(".card").bounding_box()["x"] == 12  # it has its styles
        type_in(keys.app)
        assert "an app's key" in page.inner_text("[role=alert]")
        type_in(keys.lead)
        assert unquote(page.url) == proxy.origin + unquote(shared)
        assert (page.inner_text(".viewer b"), page.inner_text(".limit b")) == ("mei", "team=<搜索>")
        assert "Runs" not in page.inner_text("header nav")
        page.click("text=Sign out")
        assert "signed out" in page.inner_text("[role=status]")
        page.goto("/ui/calls")
        type_in(keys.admin)
        assert "Runs" in page.inner_text("header nav") and page.locator(".limit").count() == 0


def test_a_ledger_that_cannot_check_sign_ins_lets_nobody_in_by_cookie_and_says_so(proxy, keys):
    def rename(old, new):
        with proxy.database.transaction():
            proxy.database.execute(f"ALTER TABLE {old} RENAME TO {new}")

    cookie = signed_in(proxy, keys.admin)
    rename("_sign_ins", "_elsewhere")
    try:
        for reply in (send(proxy, "GET", GUARDED, BROWSER | cookie), post_key(proxy, keys.admin)):
            assert reply.status_code == 503 and "Try again" in reply.text and "set-cookie" not in reply.headers
        assert proxy.http.get(GUARDED, headers=AFAR | bearer(keys.admin)).status_code == 200
    finally:
        rename("_elsewhere", "_sign_ins")
    assert status_with(proxy, cookie) == 200
