"""With a key of its own, the proxy books results that no app reads through it."""

import sqlite3
from collections import Counter
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from tallygate.accounting import timestamps
from tests.support import replies
from tests.support.batches import anthropic_requests, jsonl, openai_requests, openai_result, read_results, submit
from tests.support.process import eventually
from tests.support.replies import CUT, Reply

pytestmark = pytest.mark.sql
FORMAT_1 = Path(__file__).parents[2] / "tallygate/format_1/ledger.sql"
KEY = {"KEY": "the-providers-key"}


@pytest.fixture(scope="module")
def proxy(launch_shared, upstreams):
    """The first of two replicas."""
    config = {"upstreams": upstreams(api_key_env="KEY", poll_every=0.1)}
    first = launch_shared(config, KEY)
    launch_shared(config | {"database": first.location}, KEY)
    return first


def polls(provider, ending):
    return [seen for seen in provider.requests if seen.method == "GET" and seen.path.endswith(ending)]


def wait_until_nothing_is_polled(proxy):
    eventually(lambda: not proxy.database.query("SELECT 1 FROM _polls"))


@pytest.mark.parametrize(
    ("requests", "sent"),
    [
        (openai_requests, {"authorization": "Bearer the-providers-key", "openai-project": "proj_1"}),
        (anthropic_requests, {"x-api-key": "the-providers-key", "anthropic-version": "2023-06-01"}),
    ],
)
def test_one_replica_downloads_a_finished_batch_and_a_later_read_adds_nothing(proxy, batches, provider, requests, sent):
    made = submit(proxy, requests("a", "b", "bad"), {"x-tallygate-user": "ann", "openai-project": "proj_1"})
    batch_id = made.json()["id"]
    eventually(lambda: len(polls(provider, batch_id)) >= 2)
    assert proxy.booked(made).outcome == "pending"
    file_id = batches.finish(batch_id).get("output_file_id", batch_id)
    # Slow enough for the other replica to look several times meanwhile.
    batches.files[file_id] = Reply([0.4, batches.files[file_id]], headers={})
    proxy.calls(3, batch=batch_id)
    wait_until_nothing_is_polled(proxy)
    downloads = polls(provider, ("/content", "/results"))
    assert set(Counter(seen.path for seen in downloads).values()) == {1}
    assert all(sent.items() <= seen.headers.items() for seen in polls(provider, ""))

    read_results(proxy, batch_id)
    for _ in range(2):
        proxy.booked(proxy.http.get("/v1/models"))
    lines = proxy.calls(batch=batch_id)
    assert [line.user for line in lines] == ["ann"] * 3 and proxy.booked(made).cost == "0"
    assert sum(Decimal(line.cost) for line in lines) == sum(batches.bill.values())


def test_a_download_that_fails_is_tried_again(proxy, batches, provider):
    made = submit(proxy, openai_requests(*"abcd"))
    batch = made.json()
    provider.script = replies.error(500)
    file_id = batches.finish(batch["id"])["output_file_id"]
    content = batches.files[file_id]
    batches.files[file_id] = Reply([content[: len(content) * 5 // 8], 0.02, CUT], headers={})
    eventually(lambda: polls(provider, batch["id"]))
    provider.script = batches
    proxy.calls(2, batch=batch["id"])
    assert proxy.booked(made).outcome == "pending"
    batches.files[file_id] = content
    eventually(lambda: proxy.booked(made).outcome == "ok")
    assert len(proxy.calls(batch=batch["id"])) == 4
    wait_until_nothing_is_polled(proxy)


def test_a_background_response_is_settled_unread(proxy, provider):
    provider.script = replies.whole(replies.response_body("", "queued", None, id="resp_bg", background=True))
    made = proxy.post("/v1/responses?api-version=7&key=secret", {"model": "gpt-4o", "input": "Hi", "background": True})
    eventually(lambda: polls(provider, "/responses/resp_bg"))
    provider.script = replies.whole(replies.response_body(id="resp_bg", background=True))
    eventually(lambda: proxy.booked(made).outcome == "ok")
    assert (proxy.booked(made).cost, proxy.booked(made).flags) == ("0.0075", ("background",))
    assert provider.last.target == "/v1/responses/resp_bg?api-version=7"
    wait_until_nothing_is_polled(proxy)
    assert proxy.health()["jobs"]["polling"]["deaths"] == 0


def test_work_that_the_provider_has_lost_is_given_up_and_stays_pending(proxy, batches):
    made = submit(proxy, openai_requests("a"))
    proxy.booked(made)
    batches.batches.clear()
    with proxy.database.transaction():
        proxy.database.execute("UPDATE _polls SET started_at = ?", [timestamps.now(-3600)])
    wait_until_nothing_is_polled(proxy)
    assert (proxy.booked(made).outcome, proxy.booked(made).cost) == ("pending", None)


@pytest.mark.no_sql
def test_work_that_was_begun_under_format_1_is_taken_up(launch, upstreams, batches, provider):
    config = {"database": "tallygate.db", "upstreams": {"main": upstreams(api_key_env="KEY", poll_every=0.1)["openai"]}}
    proxy = launch(config, KEY, serve="later")
    file_id = batches.add_file(jsonl(map(openai_result, openai_requests("a"))))
    batches.batches["batch_old"] = {"id": "batch_old", "status": "completed", "output_file_id": file_id}
    with closing(sqlite3.connect(proxy.location)) as ledger, ledger:
        ledger.executescript(FORMAT_1.read_text(encoding="utf-8"))
        change = "UPDATE calls SET api = ?, endpoint = ?, outcome = ?, response_id = ?, cost = NULL WHERE kind = ?"
        ledger.execute(change, ["other", "POST /batches", "ok", "batch_old", "app"])
        ledger.execute(change, ["responses", "POST /responses", "pending", "resp_old", "eval"])
    done = replies.whole(replies.response_body(id="resp_old"))
    provider.script = lambda seen: done if seen.path.endswith("/responses/resp_old") else batches(seen)
    read_results(proxy.start(), "batch_old", {"authorization": "Bearer tg-" + "0" * 48})
    assert [line.user for line in proxy.calls(1, batch="batch_old")] == ["ada"]
    assert proxy.calls(1, api="responses", outcome="ok")[0].cost == "0.0075"
