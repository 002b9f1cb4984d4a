"""Each kind of saving beside the cache's, and what the report must not count."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from msgspec.structs import replace

from tallygate.accounting import timestamps
from tallygate.accounting.call import Usage
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.savings import reading, report
from tallygate.accounting.reports.savings.models import Swap
from tallygate.config import Config
from tallygate.service.prices import Prices
from tests.support import replies
from tests.support import wasteful_apps as apps
from tests.support.books import PRICER, book, call_at
from tests.support.caching_provider import CachingScript

# The usual reply, of 1,000 tokens in and 500 out, costs 0.0025 + 0.005 at gpt-4o's rates.
CONFIG = {"models": {apps.CLAUDE: {"price": {"input": 20, "output": 100, "cache_read": 2, "currency": "CNY"}}}}
_scenes = count()


@pytest.fixture
def scene(proxy, provider):
    """Sends requests under a tag of their own, and reports on just those."""

    class Scene:
        tag = f"scene={next(_scenes)}"

        def send(self, *requests):
            sent = [proxy.post(path, body, {"x-tallygate-tags": self.tag}) for path, body in requests]
            return [proxy.booked(reply) for reply in sent]

        def report(self, *options):
            return proxy.json("report", "savings", "--where", f"tag:{self.tag}", *options)

        def amounts(self):
            return sorted((row["kind"], row["calls"], row["amount"]) for row in self.report()["rows"])

    return Scene()


def ask(words, **fields):
    return apps.chat(None, apps.user(words), **fields)


def test_identical_requests_count_after_the_first_whoever_they_are_for(scene):
    scene.send(ask("a"), ask("a"), ask("a"), ask("a", temperature=0), ask("b"))
    scene.send(*(ask("c", tallygate={"user": name}) for name in ("x", "y")))
    [row] = scene.report()["rows"]
    assert (row["kind"], row["calls"], row["amount"], row["monthly"]) == ("duplicate_request", 3, "0.0225", "0.675")


def test_the_proxys_cache_saves_what_the_duplicates_cost(scene, launch):
    cost = sum(float(call.cost) for call in scene.send(*[ask("a")] * 3))
    cached = launch({"cache": True})
    cost_with_cache = sum(float(cached.booked(cached.post(*ask("a"))).cost) for _ in range(3))
    assert float(scene.report()["rows"][0]["amount"]) == pytest.approx(cost - cost_with_cache)
    assert cached.json("report", "savings")["rows"] == []


def test_asking_again_after_a_failure_or_into_a_held_conversation_is_no_duplicate(scene, provider):
    provider.script = [replies.error(500), replies.error(429), replies.chat()]
    scene.send(ask("a"), ask("a"), ask("a"))
    provider.script = replies.usual
    scene.send(*[("/v1/responses", {"model": "gpt-4o", "conversation": "conv_1", "input": "Go on"})] * 2)
    assert scene.amounts() == []


def test_a_cut_off_duplicate_is_counted_once_and_a_label_is_not_cut_off(scene, provider):
    provider.script = replies.chat(finish="length")
    scene.send(ask("a"), ask("a"))
    provider.script = replies.chat(finish="length", usage={"prompt_tokens": 9, "completion_tokens": 1})
    scene.send(ask("yes or no?", max_tokens=1))
    assert scene.amounts() == [("duplicate_request", 1, "0.0025"), ("wasted_output", 2, "0.01")]


def test_the_output_of_an_abandoned_stream_is_wasted(scene, proxy, provider):
    provider.script = replies.chat_stream("Some words that nobody reads", 30)
    with proxy.open_stream(headers={"x-tallygate-tags": scene.tag}) as reply:
        next(line for line in reply.iter_lines() if "nobody" in line)
    call = proxy.booked(reply)
    [row] = scene.report()["rows"]
    assert (row["kind"], row["tokens"]) == ("wasted_output", call.completion_tokens) and "hung up" in row["evidence"]


def test_a_loop_costs_its_flagged_calls(scene, provider):
    provider.script = replies.chat(None, finish="tool_calls", tools=[("search", "{}")])
    asked = replies.chat_body(None, tools=[("search", "{}")])["choices"][0]["message"]
    step = [asked, {"role": "tool", "tool_call_id": "call_0", "content": "Nothing found."}]
    calls = scene.send(*(apps.chat(None, apps.user("Find it"), *step * n) for n in (0, 1, 2, 3, 4, 4)))
    assert sum("loop" in call.flags for call in calls) == 3
    assert scene.amounts() == [("loop", 3, "0.0225")]


def test_a_tool_that_was_used_once_is_not_named(scene, provider):
    provider.script = [replies.chat(None, tools=[("refund", "{}")]), *[replies.chat()] * 11]
    scene.send(*(ask(str(n), tools=[apps.tool("refund"), apps.tool("translate")]) for n in range(12)))
    [row] = scene.report()["rows"]
    assert row["kind"] == "unused_tools" and row["advice"].endswith(": translate.")


PICTURES = {
    "url": lambda name: {"type": "image_url", "image_url": {"url": f"https://example.com/{name}.png"}},
    "data": lambda name: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{name}"}},
    "source": lambda name: {"type": "image", "source": {"type": "url", "url": f"https://example.com/{name}.png"}},
    "file": lambda name: {"type": "image", "source": {"type": "file", "file_id": f"file_{name}"}},
}


@pytest.mark.parametrize("form", PICTURES)
@pytest.mark.parametrize(("are_the_same", "kinds"), [(False, []), (True, ["uncached_prefix"])])
def test_pictures_are_a_repeated_prefix_only_if_they_are_the_same(scene, provider, form, are_the_same, kinds):
    provider.script = replies.chat(usage={"prompt_tokens": 3000, "completion_tokens": 5})
    for call in range(4):
        pictures = [PICTURES[form](f"{page}-{0 if are_the_same else call}") for page in range(3)]
        scene.send(apps.chat("Read the scans.", apps.user(pictures), apps.user(f"Question {call}")))
    assert [row["kind"] for row in scene.report()["rows"]] == kinds


def test_an_unpriced_model_gets_tokens_and_currencies_stay_apart(scene, proxy, provider):
    provider.script = CachingScript()
    calls = scene.send(*((path, body | {"model": "house"}) for path, body in apps.timestamp_first(False, calls=4)))
    scene.send(*apps.timestamp_first(False, calls=3), *apps.no_cache_control(False, calls=3))
    found = scene.report()
    assert [row["currency"] for row in found["rows"]] == ["CNY", "USD", None]
    assert [total["currency"] for total in found["totals"]] == ["CNY", "USD"]
    unpriced = found["rows"][-1]
    assert (unpriced["amount"], unpriced["monthly"]) == (None, None)
    assert unpriced["tokens"] == pytest.approx(3 * calls[0].prompt_tokens, rel=0.1)
    where = ("report", "savings", "--where", f"tag:{scene.tag}")
    assert "unpriced tokens a month" in proxy.run(*where).stdout
    assert len(list(csv.DictReader(io.StringIO(proxy.run(*where, "--format", "csv", "--limit", 2).stdout)))) == 2
    assert "--where" in proxy.mistake("report", "savings", "--by", "model")


@pytest.mark.parametrize(("seconds_apart", "seconds_taken", "rows"), [(240, 1, 1), (360, 1, 0), (1, 60, 0)])
def test_no_cache_could_serve_calls_that_are_far_apart_or_that_overlap(
    scene, provider, tmp_path, seconds_apart, seconds_taken, rows
):
    provider.script = CachingScript()
    start = datetime.now(UTC) - timedelta(days=10)
    moved = [
        replace(call, started_at=timestamps.from_datetime(start + timedelta(seconds=seconds_apart * n)))
        for n, call in enumerate(scene.send(*apps.timestamp_first(False, calls=4)))
    ]
    database = open_database(str(tmp_path / "moved.db"))
    book(database, [replace(call, duration_ms=seconds_taken * 1000) for call in moved])
    found = report.savings_report(database, Selection(), PRICER, [])
    assert len(found.rows) == rows and found.days == 10
    assert all(float(row["monthly"]) == pytest.approx(3 * float(row["amount"])) for row in found.rows)
    # Nor does a dearer price in today's config make a saving of money that was never paid.
    dearer = Config.model_validate({"models": {"gpt-4o": {"price": {"input": 250, "output": 1000, "cache_read": 125}}}})
    repriced = report.savings_report(database, Selection(), Prices.of(dearer).pricer, [])
    assert [float(row["amount"]) for row in repriced.rows] == pytest.approx(
        [float(row["amount"]) for row in found.rows]
    )
    database.close()


def test_a_thinned_reading_is_scaled_to_the_whole(launch, monkeypatch):
    monkeypatch.setattr(reading, "MOST_CALLS_READ", 100)
    database, now = launch(serve=False).database, datetime.now(UTC).replace(microsecond=0)
    book(
        database, [call_at(now - timedelta(microseconds=n), Usage(10, 100), finish_reason="length") for n in range(200)]
    )
    [row] = report.savings_report(database, Selection(), PRICER, []).rows
    assert (row["calls"], row["amount"]) == (200, "0.2")


def test_the_newest_examined_calls_stand_for_the_period_and_the_report_says_so(scene, provider, monkeypatch, proxy):
    provider.script = CachingScript()
    scene.send(*apps.timestamp_first(False, calls=30))
    [whole] = scene.report()["rows"]
    for module in (reading, report):
        monkeypatch.setattr(module, "MOST_CALLS_READ", 15)
    selection = Selection(filters={"tag:scene": [scene.tag.partition("=")[2]]})
    found = report.savings_report(proxy.database, selection, PRICER, [])
    assert float(found.rows[0]["amount"]) == pytest.approx(float(whole["amount"]), rel=0.06)
    assert "15 of 30 calls, scaled" in found.basis


def test_the_examined_calls_do_not_stand_for_a_batchs_lines(scene, provider, monkeypatch, proxy):
    provider.script = CachingScript()
    [first, *_] = scene.send(*apps.timestamp_first(False, calls=30))
    [whole] = scene.report()["rows"]
    like_them = {"model": first.model, "upstream": first.upstream, "tags": first.tags}
    usage = Usage(100_000, 500)
    book(proxy.database, [call_at(first.started_at, usage, service_tier="batch", **like_them) for _ in range(20)])
    for module in (reading, report):
        monkeypatch.setattr(module, "MOST_CALLS_READ", 15)
    selection = Selection(filters={"tag:scene": [first.tags["scene"]]})
    [scaled] = report.savings_report(proxy.database, selection, PRICER, []).rows
    assert float(scaled["amount"]) == pytest.approx(float(whole["amount"]), rel=0.06)


@pytest.mark.slow
def test_archived_time_is_in_neither_the_amounts_nor_the_days(launch):
    project, now = launch(serve=False), datetime.now(UTC)
    old = [call_at(now - timedelta(days=days)) for days in range(20, 40)]
    stays = call_at(now - timedelta(days=50), outcome="pending")
    book(project.database, [stays, *old, call_at(now - timedelta(days=3))])
    project.run("archive", "--before", "10d")
    swap = Swap(["gpt-4o"], {}, "gpt-4o-mini", 0.5, "USD", "It passed.")
    found = report.savings_report(project.database, Selection(), PRICER, [swap])
    [row] = found.rows
    assert (found.calls, found.days, row["calls"], row["amount"], row["monthly"]) == (1, 3, 1, "0.00375", "0.0375")


def test_a_cheaper_model_for_two_models_names_both(launch):
    database = launch(serve=False).database
    book(database, [call_at(datetime.now(UTC), model=model) for model in ("gpt-4o", "gpt-4.1")])
    swap = Swap(["gpt-4.1", "gpt-4o"], {}, "gpt-4o-mini", 0.5, "USD", "It passed.")
    [row] = report.savings_report(database, Selection(), PRICER, [swap]).rows
    assert (row["calls"], row["filters"]) == (2, ["model=gpt-4.1", "model=gpt-4o"])


@pytest.mark.slow
def test_a_model_is_not_advised_in_place_of_itself(launch, provider):
    provider.script = replies.chat("Paris", model="gpt-4o-2024-08-06")
    proxy = launch()
    proxy.booked(proxy.chat("gpt-4o"))
    original = {"model": "gpt-4o-2024-08-06", "cost": "0.008", "currency": "USD"}
    case = {"answer": "Paris", "reference": "Paris", "original": original}
    lines = [json.dumps({"id": f"c{n}", "question": f"Capital {n}"} | case) for n in range(60)]
    (proxy.folder / "cases.jsonl").write_text("\n".join(lines))
    proxy.run("eval", "run", "cases.jsonl", "--model", "gpt-4o", "--evaluator", "correctness", "--baseline", "original")
    assert proxy.json("report", "savings")["rows"] == []


@pytest.mark.slow
def test_a_cheaper_model_saves_only_if_shown_no_worse_and_only_on_what_is_left(launch, provider):
    def script(seen):
        is_wrong = seen.json["model"] == "tiny" and seen.json["messages"][-1]["content"].endswith(("1", "2", "3"))
        return replies.chat("Lyon" if is_wrong else "Paris", model=seen.json["model"])

    provider.script = script
    prices = {"big": (5, 10), "mid": (1, 2), "fair": (2, 4), "tiny": (0.1, 0.2)}
    proxy = launch({"models": {name: {"price": {"input": a, "output": b}} for name, (a, b) in prices.items()}})
    for team, words in (("geo", "a"), ("geo", "b"), ("geo", "b"), ("other", "c")):
        proxy.booked(proxy.chat("big", words, {"x-tallygate-tags": f"team={team}"}))
    original = {"model": "big", "cost": "0.01", "currency": "USD"}
    case = {"answer": "Paris", "reference": "Paris", "original": original, "tags": {"team": "geo"}}
    lines = [json.dumps({"id": f"c{n}", "question": f"Capital {n}"} | case) for n in range(60)]
    (proxy.folder / "cases.jsonl").write_text("\n".join(lines))
    models = ("--model", "fair", "--model", "mid", "--model", "tiny")
    proxy.run("eval", "run", "cases.jsonl", *models, "--evaluator", "correctness", "--baseline", "original")
    swap, duplicate = proxy.json("report", "savings")["rows"]
    assert (duplicate["kind"], duplicate["amount"]) == ("duplicate_request", "0.01")
    assert (swap["kind"], swap["where"], swap["amount"]) == ("cheaper_model", "model=big, tag:team=geo", "0.016")
    assert "to mid" in swap["advice"] and proxy.json("report", "savings", "--where", "tag:team=other")["rows"] == []
