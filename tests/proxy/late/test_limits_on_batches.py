"""Spend caps and a key's models apply to the lines of a batch."""

from decimal import Decimal

import pytest

from tests.support.batches import (
    GPT,
    LINE_COST,
    anthropic_requests,
    jsonl,
    openai_requests,
    read_results,
    submit,
    upload,
)
from tests.support.process import eventually
from tests.support.replies import Reply

pytestmark = pytest.mark.sql


@pytest.fixture(scope="module")
def proxy(launch_shared, upstreams):
    caps = [{"amount": 1, "period": "month", "per": "user"}]
    config = {"upstreams": upstreams(api_key_env="KEY", poll_every=0), "caps": caps, "cap_check": {"wait": 5}}
    proxy = launch_shared(config, {"KEY": "the-providers-key"}, serve="later")
    proxy.keys = {
        name: {"authorization": "Bearer " + proxy.run("keys", "create", name, *flags).stdout.strip()}
        for name, flags in (("any", ()), ("narrow", ("--models", "gpt-4o,claude-sonnet*", "--tags", "team=search")))
    }
    return proxy.start()


def standing(proxy, user):
    """What is spent, and what is held."""
    rows = proxy.database.query("SELECT amount FROM _cap_holds WHERE who = ?", [user])
    return sum(Decimal(call.cost or 0) for call in proxy.calls(user=user)), sum(Decimal(amount) for (amount,) in rows)


def as_user(proxy, user, key="any"):
    return proxy.keys[key] | {"x-tallygate-user": user}


def hundred_lines():
    return openai_requests(*map(str, range(100)), max_tokens=1200)


def test_a_batch_holds_its_estimate_until_its_lines_replace_it(proxy, batches):
    ann = as_user(proxy, "ann")
    batch_id = submit(proxy, hundred_lines(), ann).json()["id"]
    # At half the list price: 1,200 tokens out and 8 in, a hundred times.
    estimate = Decimal("0.601")
    eventually(lambda: proxy.calls(user="ann", outcome="pending"))
    assert standing(proxy, "ann") == (0, estimate)
    refused = submit(proxy, hundred_lines(), ann)
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "insufficient_quota")

    file_id = batches.finish(batch_id)["output_file_id"]
    content = batches.files[file_id]
    batches.files[file_id] = Reply(b"".join(content.splitlines(keepends=True)[:40]), 206, headers={})
    read_results(proxy, batch_id, as_user(proxy, "bob"))
    eventually(lambda: standing(proxy, "ann") == (40 * LINE_COST[GPT], estimate - 40 * LINE_COST[GPT]))
    batches.files[file_id] = content
    read_results(proxy, batch_id, as_user(proxy, "bob"))
    eventually(lambda: standing(proxy, "ann") == (100 * LINE_COST[GPT], 0))
    assert [row["spent"] for row in proxy.json("caps") if row["who"] == "ann"] == ["0.375"]
    assert submit(proxy, hundred_lines(), ann).status_code == 200


def test_an_anthropic_batch_is_held_and_an_unread_file_of_errors_holds_nothing(proxy, batches):
    cleo = as_user(proxy, "cleo", "narrow")
    assert submit(proxy, anthropic_requests(*map(str, range(200))), cleo).status_code == 429
    batch_ids = [submit(proxy, each("a", "late"), cleo).json()["id"] for each in (anthropic_requests, openai_requests)]
    assert standing(proxy, "cleo")[1] > Decimal("0.05")
    output_file = [batches.finish(batch_id) for batch_id in batch_ids][1]["output_file_id"]
    read_results(proxy, batch_ids[0], proxy.keys["any"])
    for path in (f"batches/{batch_ids[1]}", f"files/{output_file}/content"):
        proxy.http.get(f"/v1/{path}", headers=proxy.keys["any"])
    eventually(lambda: standing(proxy, "cleo") == (sum(batches.bill.values()), 0))
    lines = [line for batch_id in batch_ids for line in proxy.calls(batch=batch_id)]
    assert [(line.key, line.tags) for line in lines] == [("narrow", {"team": "search"})] * 3


def test_an_input_that_was_uploaded_elsewhere_is_fetched(proxy, batches, provider):
    assert submit(proxy, batches.add_file(jsonl(hundred_lines())), as_user(proxy, "dan", "narrow")).status_code == 200
    assert standing(proxy, "dan")[1] == Decimal("0.601")
    fetched = provider.requests[0]
    assert (fetched.method, fetched.headers["authorization"]) == ("GET", "Bearer the-providers-key")


def test_an_upload_is_remembered_across_a_reload(proxy, batches, provider):
    file_id = upload(proxy, b"\xef\xbb\xbf" + jsonl(hundred_lines()).replace(b"\n", b"\r\n\r\n"), proxy.keys["narrow"])
    proxy.booked(proxy.chat(headers=proxy.keys["any"]))
    proxy.reload()
    assert submit(proxy, file_id, as_user(proxy, "eve", "narrow")).status_code == 200
    assert standing(proxy, "eve")[1] == Decimal("0.601")
    assert {seen.method for seen in provider.requests} == {"POST"}


def test_an_input_that_cannot_be_had_passes_a_cap_flagged_but_not_a_keys_models(proxy, batches):
    assert proxy.booked(submit(proxy, "file-unknown", as_user(proxy, "fay"))).flags == ("cap_unchecked",)
    assert submit(proxy, "file-unknown", proxy.keys["narrow"]).status_code == 403


def test_a_batch_for_a_model_with_no_price_is_refused_under_a_cap(proxy, batches):
    refused = submit(proxy, openai_requests("a", model="home-made"), proxy.keys["any"])
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "cost_unknown")


@pytest.mark.parametrize(
    ("requests", "cause"),
    [
        (openai_requests("a") + openai_requests("b", model="o1"), "'o1'"),
        (anthropic_requests("a") + anthropic_requests("b", model="claude-opus-4-5"), "'claude-opus-4-5'"),
        (openai_requests("a", models=["o1"]), "'o1'"),
        (openai_requests("a") + openai_requests("b", model=None), "name no model"),
        ([*openai_requests("a"), "no request"], "name no model"),
    ],
)
def test_one_line_for_a_model_that_the_key_may_not_use_refuses_the_batch(proxy, batches, requests, cause):
    refused = submit(proxy, requests, proxy.keys["narrow"])
    assert refused.status_code == 403 and cause in refused.json()["error"]["message"]
    assert batches.batches == {}


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_a_batchs_cost_stays_under_its_sessions_cap(launch, upstreams, batches, is_imported_first):
    proxy = launch({"upstreams": upstreams(), "caps": [{"amount": 0.02, "per": "session"}], "cap_check": {"wait": 5}})
    session = {"x-tallygate-session": "nightly"}
    reply = submit(proxy, openai_requests(*"abcdef", max_tokens=10), session)
    submitter, batch_id = proxy.booked(reply), reply.json()["id"]
    content = batches.files[batches.finish(batch_id)["output_file_id"]]
    if is_imported_first:
        # Part of a file does not show whose it is.
        (proxy.folder / "part.jsonl").write_bytes(content.splitlines()[0])
        assert "unknown batch" in proxy.run("import", "part.jsonl").stderr
    read_results(proxy, batch_id)
    eventually(lambda: proxy.booked(reply).outcome == "ok")
    assert [call.task for call in proxy.calls(batch=batch_id)] == [submitter.task] * 6
    assert proxy.post("/v1/chat/completions", openai_requests("a", max_tokens=1)[0]["body"], session).status_code == 429
