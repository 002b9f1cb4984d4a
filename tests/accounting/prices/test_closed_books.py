"""The books on real traffic: few false alarms, no miss of what a provider invents, and a mend for each gap."""

import copy
import csv
import json
import random
from collections import Counter

import pytest
import yaml

from tallygate.accounting.call import Usage
from tallygate.accounting.prices.price_table import PriceTable
from tests.support import books, replies
from tests.support.recorded import needs_recordings, rows


@pytest.fixture(scope="module")
def recorded():
    table = PriceTable()
    return [row | {"provider": table.provider_at(f"https://{row['provider_host']}/")} for row in rows()]


@pytest.fixture(scope="module")
def replay(launch_shared, module_provider, recorded):
    providers = {row["provider"] for row in recorded} - {None}
    proxy = launch_shared(
        {"upstreams": {name: {"base_url": module_provider.url, "provider": name} for name in providers}}
    )

    def booked(rows_and_bodies):
        ids = []
        for row, body in rows_and_bodies:
            module_provider.script = replies.Reply(body.encode(), headers={"Content-Type": row["content_type"]})
            ids.append(proxy.post(f"/to/{row['provider']}/v1/as{row['path']}", row["request"]))
        return list(map(proxy.booked, ids))

    return booked


@pytest.fixture(scope="module")
def priced(replay, recorded):
    answered = [row for row in recorded if row["provider"] and row["status"] == 200]
    calls = replay((row, row["response_body"]) for row in answered)
    return [(row, call) for row, call in zip(answered, calls, strict=True) if call.cost is not None]


@needs_recordings
def test_few_recorded_exchanges_are_incomplete_and_each_for_a_reason(priced):
    reasons = Counter(name for _, call in priced for name in call.left_out or ())
    assert reasons == {
        "code_execution": 11,  # Anthropic bills its containers by the hour, past a free allowance
        "code_interpreter": 1,  # OpenAI bills each container
        "call": 2,  # the fee of gpt-4o-search-preview
        "input_audio": 1,  # gpt-4o-audio-preview has no audio rates in the table
        "web_search": 1,  # nor has DeepSeek a rate for searches
        "region:<google_cloud_location>": 1,  # a region whose name the recording hides
    }
    assert sum(bool(call.left_out) for _, call in priced) <= 0.02 * len(priced)


def invent(holder, path, dice):
    """Adds a count somewhere in the usage, or an item to the output."""
    name = "".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=7)) + dice.choice(
        ["", "_tokens", "_ms", "_call", "_cost"]
    )
    items = holder.get("output" if path.endswith("responses") else "content")
    if isinstance(items, list) and dice.random() < 0.3:
        items.append({"type": name})
        return
    amount = dice.choice([1, 37, 0.25, "12"])
    within = dice.choice([holder["usage"], *(part for part in holder["usage"].values() if isinstance(part, dict))])
    within[name] = dice.choice([amount, {"count": amount}, [{"count": amount}]])


def with_an_invention(row, dice):
    if "event-stream" not in row["content_type"]:
        invent(body := json.loads(row["response_body"]), row["path"], dice)
        return json.dumps(body)
    lines = row["response_body"].split("\n")
    for place in reversed(range(len(lines))):
        data = json.loads(lines[place][5:]) if lines[place].startswith("data: {") else {}
        for holder in (data, data.get("response") or {}, data.get("x_groq") or {}):
            if holder.get("usage"):
                invent(holder, row["path"], dice)
                return "\n".join([*lines[:place], f"data: {json.dumps(data)}", *lines[place + 1 :]])
    raise AssertionError(row["id"])


@pytest.mark.slow
@needs_recordings
def test_an_invented_count_or_item_never_leaves_a_cost_that_looks_complete(replay, priced):
    # A charge that the provider names has everything in it, whatever else it reports.
    exact = [row for row, call in priced if (call.cost_source, call.usage_source) == ("table", "reported")]
    dice = random.Random(12)
    chosen = copy.deepcopy(dice.sample(exact, 500))
    calls = replay((row, with_an_invention(row, dice)) for row in chosen)
    assert [row["id"] for row, call in zip(chosen, calls, strict=True) if "price_incomplete" not in call.flags] == []


def test_every_gap_is_counted_and_named_and_the_printed_config_mends_it(launch, provider):
    proxy = launch({"models": {"prod": {"same_as": "gpt-4o"}}})
    image = {"tool_usage": {"image_gen": replies.IO_USAGE}, "output": [{"type": "image_generation_call"}]}
    provider.script = [
        replies.chat(usage=replies.USAGE | {"gpu seconds: #1": 3}, service_tier="scale"),
        replies.chat(model="gpt-4o-2024-08-06", usage=replies.USAGE | {"prompt_tokens_details": {"audio_tokens": 9}}),
        replies.chat(model="gpt-4o-search-preview"),
        replies.chat(model="never-heard-of"),
        replies.whole(replies.response_body(**image)),
        replies.whole({"data": [{"url": "x"}]}),
    ]
    first = proxy.chat()
    for model in ("prod", "gpt-4o-search-preview", "never-heard-of"):
        proxy.chat(model)
    proxy.post("/v1/responses", {"model": "gpt-4o"})
    proxy.booked(proxy.post("/v1/images/generations", {"model": "dall-e-3"}))
    assert first.headers["x-tallygate-cost-incomplete"] == "true"
    assert "3 gpu seconds: #1; tier:scale" in " ".join(proxy.run("calls", proxy.booked(first).id).stdout.split())
    assert proxy.metric("tallygate_incomplete_calls_total") == 4
    table = csv.DictReader(proxy.run("report", "--by", "day", "--format", "csv").stdout.splitlines())
    assert sum(int(row["incomplete_calls"]) for row in table) == 4
    report = proxy.run("report")
    assert "0.03+*" in report.stdout.splitlines()[-1]
    mend = yaml.safe_load(report.stderr[report.stderr.index("models:\n") :].replace("RATE", "2"))["models"]
    mend["prod"] |= proxy.config["models"]["prod"]
    proxy.configure(proxy.config | {"models": mend})
    proxy.run("reprice")
    [total] = proxy.json("report")["totals"]
    assert (total["incomplete_calls"], total["unpriced_calls"]) == (0, 0)


def test_reprice_reads_the_usage_of_format_1_again(launch):
    project, moment = launch(serve=False), "2026-12-01T12:00Z"
    in_us = {"input_tokens": 1000, "output_tokens": 200, "inference_geo": "us"}
    picture = {"input_tokens": 50, "output_tokens": 4000}
    claude = {"api": "messages", "provider": "anthropic", "model": "claude-sonnet-4-6", "upstream": "other"}
    images = {"api": "other", "endpoint": "POST /images/generations", "model": "gpt-image-1.5"}
    calls = [
        books.call_at(moment, Usage(1000, 200), native_usage=in_us, **claude),
        books.call_at(moment, Usage(50, 4000), native_usage=picture, **images),
        books.call_at(moment, native_usage=replies.USAGE | {"holograms": 2}),
    ]
    assert [call.cost for call in books.book(project.database, calls)] == ["0.006", "0.04025", "0.0075"]
    project.run("reprice")
    mended = [(call.cost, call.left_out) for call in (project.booked(call.id) for call in calls)]
    assert mended == [("0.0066", None), ("0.12825", None), ("0.0075", {"holograms": 2})]
    assert project.json("reprice") == []


def test_a_search_that_shows_only_in_a_citation_is_flagged(proxy, provider):
    body = replies.chat_body()
    body["choices"][0]["message"]["annotations"] = [{"type": "url_citation", "url_citation": {"title": "Tides"}}]
    provider.script = replies.whole(body)
    call = proxy.booked(proxy.chat())
    assert (call.cost, call.left_out, call.flags) == ("0.0075", {"cited_search": 1}, ("price_incomplete",))
