"""A batch's lines get on the books once, whichever way their results are read."""

import json
import signal
from decimal import Decimal
from pathlib import Path

import openai
import pytest

from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import Selection
from tests.support.batches import (
    ANTHROPIC,
    CLAUDE,
    EMBEDDER,
    GPT,
    LINE_COST,
    anthropic_requests,
    jsonl,
    openai_requests,
    openai_result,
    read_results,
    submit,
    upload,
)
from tests.support.process import eventually
from tests.support.replies import CUT, Reply

pytestmark = pytest.mark.sql
ANN = {"x-tallygate-user": "ann", "x-tallygate-tags": "job=nightly"}
BOB = {"x-tallygate-user": "bob", "x-tallygate-tags": "job=reader"}
MIXED = ("a", "b", "bad", "late", "stopped")
EITHER_API = pytest.mark.parametrize("requests", [openai_requests, anthropic_requests])


@pytest.fixture(scope="module")
def proxy(launch_shared, upstreams):
    return launch_shared({"upstreams": upstreams(), "limits": {"body_bytes": 1 << 20}})


def lines_of(proxy, batch_id):
    """Once all that went before is booked."""
    for _ in range(2):  # lines are booked just after the calls that are read from the journal with them
        proxy.booked(proxy.http.get("/v1/models"))
    return proxy.calls(batch=batch_id)


def cost_of(calls):
    return sum(Decimal(call.cost) for call in calls)


def check_mixed_batch(proxy, batch_id, model):
    lines = lines_of(proxy, batch_id)
    assert sorted((line.outcome, Decimal(line.cost)) for line in lines) == [
        ("client_abort", 0),
        ("ok", LINE_COST[model]),
        ("ok", LINE_COST[model]),
        ("timeout", 0),
        ("upstream_error", 0),
    ]
    for line in lines:
        assert (line.user, line.tags, line.model, line.flags) == ("ann", {"job": "nightly"}, model, ())
        billed = sum(Decimal(part.rate) * part.quantity / part.per for part in line.cost_lines)
        assert billed == Decimal(line.cost) and line.total_tokens == (1500 if line.outcome == "ok" else None)
    assert [line.error_message for line in lines if line.outcome == "upstream_error"] == ["No such tool."]
    [submitter] = [call for call in proxy.calls(api="other") if call.response_id == batch_id]
    assert (submitter.outcome, submitter.cost, submitter.total_tokens) == ("ok", "0", None)


def test_openais_sdk_runs_a_batch(proxy, batches):
    client = openai.OpenAI(base_url=proxy.url, api_key="sk-test", default_headers=ANN, max_retries=0)
    file = client.files.create(file=("input.jsonl", jsonl(openai_requests(*MIXED))), purpose="batch")
    made = client.batches.with_raw_response.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
    )
    assert (proxy.booked(made).outcome, proxy.booked(made).cost) == ("pending", None)
    batches.finish(made.parse().id, "expired")
    reader = client.with_options(default_headers=BOB)
    batch = reader.batches.retrieve(made.parse().id)
    for file_id in [batch.output_file_id, batch.error_file_id, batch.input_file_id] * 2:
        assert reader.files.content(file_id).content == batches.files[file_id]
    check_mixed_batch(proxy, batch.id, GPT)
    assert proxy.booked(made).finish_reason == "expired"
    assert "booked as calls of their own" in proxy.run("calls", proxy.booked(made).id).stdout


@pytest.mark.slow
@EITHER_API
def test_results_that_are_read_again_after_their_lines_were_archived_book_nothing(launch, upstreams, batches, requests):
    from tallygate.accounting.archive import staying
    from tallygate.accounting.archive.moving import Mover

    proxy = launch({"upstreams": upstreams()})
    batch_id = submit(proxy, requests(*MIXED), ANN).json()["id"]
    batches.finish(batch_id)
    read_results(proxy, batch_id)
    eventually(lambda: len(lines_of(proxy, batch_id)) == len(MIXED))
    cost = proxy.json("report")["totals"][0]["cost"]

    def is_archived():
        # The command itself stops at the last quarter hour.
        list(Mover(proxy.database, proxy.folder, "2999", staying.may_go(staying.reasons(proxy.database, []))).files())
        return not lines_of(proxy, batch_id)

    eventually(is_archived)
    read_results(proxy, batch_id)
    assert lines_of(proxy, batch_id) == [] and proxy.json("report")["totals"][0]["cost"] == cost != "0"


@pytest.mark.slow
def test_lines_that_wait_for_their_submitter_are_not_archived_away_from_it(launch, upstreams, batches):
    from tallygate.accounting.archive import staying
    from tallygate.accounting.archive.moving import Mover

    proxy = launch({"upstreams": upstreams()})
    made = submit(proxy, openai_requests("a", "b"), ANN)
    batch_id, submitter = made.json()["id"], proxy.booked(made).id
    file_id = batches.finish(batch_id)["output_file_id"]
    proxy.http.get(f"/v1/files/{file_id}/content")
    assert [line.user for line in proxy.calls(2, api="chat")] == [None, None]
    list(Mover(proxy.database, proxy.folder, "2999", staying.may_go(staying.reasons(proxy.database, []))).files())
    proxy.http.get(f"/v1/batches/{batch_id}")
    assert [line.user for line in lines_of(proxy, batch_id)] == ["ann", "ann"]
    assert proxy.booked(submitter).outcome == "ok"


def test_anthropics_sdk_is_led_to_the_results_through_the_proxy(proxy, batches, provider, anthropic):
    client = anthropic.Anthropic(base_url=f"{proxy.origin}/to/anthropic", api_key="k", max_retries=0)
    batch_id = client.messages.batches.create(requests=anthropic_requests(*MIXED), extra_headers=ANN).id
    batches.finish(batch_id)
    behind_nginx = client.with_options(default_headers={"x-forwarded-for": "192.0.2.1"})
    for api in (client.messages.batches, client.beta.messages.batches, behind_nginx.messages.batches):
        assert tuple(result.custom_id for result in api.results(batch_id)) == MIXED
    downloads = [call for call in lines_of(proxy, batch_id) and proxy.calls() if f"{batch_id}/results" in call.endpoint]
    assert len(downloads) == 3
    check_mixed_batch(proxy, batch_id, CLAUDE)


@pytest.mark.parametrize(
    ("headers", "base_url"),
    [
        ({}, "{origin}"),
        ({"x-forwarded-proto": "https", "x-forwarded-host": "llm.example"}, "https://llm.example"),
        ({"x-forwarded-for": "192.0.2.1"}, ""),
    ],
)
def test_only_the_link_in_a_list_of_batches_is_changed(proxy, batches, provider, headers, base_url):
    batches.finish(submit(proxy, anthropic_requests("a")).json()["id"])
    listed = proxy.http.get("/v1/messages/batches", headers=ANTHROPIC | headers)
    sent = json.dumps({"data": list(batches.batches.values())})
    assert listed.text == sent.replace(provider.origin, base_url.format(origin=proxy.origin))
    assert listed.headers["x-tallygate-rewrote"] == "results_url"


@pytest.mark.parametrize(
    ("model", "url", "api"), [(GPT, "responses", "responses"), (EMBEDDER, "embeddings", "embeddings")]
)
def test_lines_of_other_endpoints_have_their_batch_rates(proxy, batches, model, url, api):
    batch_id = submit(proxy, openai_requests("a", "b", model=model, url=f"/v1/{url}")).json()["id"]
    batches.finish(batch_id)
    read_results(proxy, batch_id)
    assert [(line.api, Decimal(line.cost), line.flags) for line in lines_of(proxy, batch_id)] == [
        (api, LINE_COST[model], ())
    ] * 2


@EITHER_API
def test_cut_and_resumed_downloads_book_each_line_once(proxy, batches, requests):
    made = submit(proxy, requests(*"abcd"))
    batch_id = made.json()["id"]
    file_id = batches.finish(batch_id).get("output_file_id", batch_id)
    content = batches.files[file_id]
    middle_of_second = len(content) * 3 // 8

    batches.files[file_id] = Reply([content[:middle_of_second], 0.05, CUT], headers={})
    with pytest.raises(Exception, match="peer closed"):
        read_results(proxy, batch_id)
    assert len(lines_of(proxy, batch_id)) == 1
    batches.files[file_id] = Reply(content[middle_of_second:], 206, headers={})
    read_results(proxy, batch_id)
    assert len(lines_of(proxy, batch_id)) == 3 and proxy.booked(made).outcome == "pending"
    batches.files[file_id] = content.replace(b"\n", b"\r\n").rstrip()
    read_results(proxy, batch_id)
    assert cost_of(lines_of(proxy, batch_id)) == sum(batches.bill.values()) and proxy.booked(made).outcome == "ok"


@EITHER_API
def test_two_batches_may_use_the_same_custom_ids(proxy, batches, requests):
    batch_ids = [submit(proxy, requests("a", "late")).json()["id"] for _ in range(2)]
    for batch_id in batch_ids:
        batches.finish(batch_id)
        read_results(proxy, batch_id)
    assert [len(lines_of(proxy, batch_id)) for batch_id in batch_ids] == [2, 2]


def test_a_batch_that_fails_as_a_whole_is_settled_by_a_look(proxy, batches):
    made = submit(proxy, openai_requests("a"))
    batches.batches[made.json()["id"]] |= {"status": "failed", "errors": {"data": [{"code": "invalid_json_line"}]}}
    read_results(proxy, made.json()["id"])
    eventually(lambda: proxy.booked(made).cost == "0")
    assert (proxy.booked(made).outcome, proxy.booked(made).error_code) == ("upstream_error", "invalid_json_line")


def test_a_line_that_cannot_be_read_leaves_its_batch_pending(proxy, batches):
    made = submit(proxy, openai_requests("a", "b"))
    file_id = batches.finish(made.json()["id"])["output_file_id"]
    batches.files[file_id] = batches.files[file_id].replace(b"Hello there", b"x" * (2 << 20), 1)
    assert read_results(proxy, made.json()["id"])[0].content == batches.files[file_id]
    assert len(lines_of(proxy, made.json()["id"])) == 1 and proxy.booked(made).outcome == "pending"


def test_results_of_a_batch_from_elsewhere_are_nobodys_and_an_uploaded_copy_is_not_booked(proxy, batches):
    before = len(lines_of(proxy, "none") or proxy.calls(api="chat"))
    made_up = upload(proxy, jsonl(map(openai_result, openai_requests("a", "b"))))
    real = batches.add_file(jsonl(map(openai_result, openai_requests("a"))))
    for file_id in (made_up, batches.add_file(bytes(range(256)) * 99), real, real):
        assert proxy.http.get(f"/v1/files/{file_id}/content", headers=BOB).content == batches.files[file_id]
    [line] = (lines_of(proxy, "none") or proxy.calls(api="chat"))[before:]
    assert (Decimal(line.cost), line.user, line.batch_id, line.flags) == (
        LINE_COST[GPT],
        None,
        None,
        ("submitter_unknown",),
    )


def test_a_large_file_passes_in_flat_memory(proxy, batches):
    def peak_megabytes():
        return int(Path(f"/proc/{proxy.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    batch_id = submit(proxy, openai_requests("a")).json()["id"]
    file_id = batches.finish(batch_id)["output_file_id"]
    line = jsonl([openai_result(openai_requests("NUMBER")[0], "x" * 100_000)])
    batches.files[file_id] = Reply((line.replace(b"NUMBER", b"%d" % number) for number in range(1000)), headers={})
    proxy.http.get(f"/v1/batches/{batch_id}")
    before = peak_megabytes()
    with proxy.http.stream("GET", f"/v1/files/{file_id}/content") as download:
        assert sum(map(len, download.iter_raw())) > 100e6
    assert len(lines_of(proxy, batch_id)) == 1000
    assert peak_megabytes() - before < 30


def test_replicas_share_a_batch_and_a_crash_loses_nothing(launch, upstreams, batches):
    first = launch({"upstreams": upstreams()})
    second = launch({"upstreams": upstreams(), "database": first.location})
    for requests, model in ((openai_requests, GPT), (anthropic_requests, CLAUDE)):
        batch_id = submit(first, requests(*MIXED), ANN).json()["id"]
        batches.finish(batch_id)
        for replica in (second, first, second):
            read_results(replica, batch_id, BOB)
        second.stop(signal.SIGKILL)
        second.start()
        check_mixed_batch(first, batch_id, model)
    totals = {row["model"]: Decimal(row["cost"]) for row in first.json("report")["rows"] if row["model"]}
    assert totals == {GPT: batches.bill[GPT], CLAUDE: batches.bill[CLAUDE]}
    by = ["user", "model"]
    assert rollups.sums(first.database, Selection(), by) == rollups.sums(
        first.database, Selection(), by, from_calls=True
    )


@pytest.mark.slow
def test_lines_count_for_neither_latency_nor_rate_limits_nor_errors(launch, upstreams, batches):
    alerts = {"every": 0.2, "rules": [{"kind": "error_rate", "above": 0.05, "window": "5m"}]}
    proxy = launch({"upstreams": upstreams(), "rate_limits": [{"requests": 5, "tokens": 4000}], "alerts": alerts})
    batch_id = submit(proxy, openai_requests(*"abcdef", *(f"bad{number}" for number in range(30)))).json()["id"]
    batches.finish(batch_id)
    read_results(proxy, batch_id)
    assert len(lines_of(proxy, batch_id)) == 36
    proxy.booked(proxy.chat())
    [row] = proxy.json("report", "latency")["rows"]
    assert (row["calls"], row["errors"]) == (1, 0)
    assert " 0 of " in proxy.http.get("/ui").text.replace(">", " ")

    [(looked_at,)] = eventually(lambda: proxy.database.query("SELECT taken_at FROM _alert_turns"))
    for _ in range(2):
        later = "SELECT taken_at FROM _alert_turns WHERE taken_at > ?"
        [(looked_at,)] = eventually(lambda since=looked_at, sql=later: proxy.database.query(sql, [since]))
    assert proxy.database.query("SELECT * FROM _alerts") == []


@EITHER_API
def test_a_forgotten_users_lines_come_without_their_name(proxy, batches, requests):
    made = submit(proxy, requests("a", "bad"), {"x-tallygate-user": "carla", "x-tallygate-session": "chat-77"})
    proxy.booked(made)
    proxy.run("forget", "--user", "carla")
    batches.finish(made.json()["id"])
    read_results(proxy, made.json()["id"])
    lines = lines_of(proxy, made.json()["id"])
    assert [(line.user, line.session, line.error_message) for line in lines] == [("(forgotten)", None, None)] * 2
    assert cost_of(lines) == sum(batches.bill.values()) and proxy.booked(made).cost == "0"
