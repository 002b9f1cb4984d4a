import csv
import io

import pytest

from tests.support import replies

CONTRACT = """id kind api upstream provider request_model model service_tier response_id stream status outcome
error_code flags prompt_tokens completion_tokens total_tokens cache_read_tokens cache_write_tokens reasoning_tokens
tool_calls tool_names native_usage usage_source cost currency cost_source started_at first_token_at completed_at
ttft_ms duration_ms user session key tags prompt_hash trace_id span_id parent_call_id run_id
sample_probability forced"""
CONFIG = {
    "models": {"free": {"price": {"input": 0, "output": 0}}, "yuan": {"price": {"currency": "CNY", "per_call": 2}}}
}


@pytest.fixture(scope="module")
def books(proxy, module_provider):
    proxy.chat(headers={"x-tallygate-tags": "team=search"}, user="ann")
    proxy.chat("free")
    proxy.chat("mystery")
    module_provider.script = replies.error(500)
    proxy.chat()
    proxy.calls(4)
    return proxy


def test_calls_have_every_field_and_come_newest_first(books):
    calls = books.json("calls")
    assert [call["model"] for call in calls] == ["gpt-4o", "mystery", "free", "gpt-4o"]
    assert [call["cost"] for call in calls] == ["0", None, "0", "0.0075"]
    assert all(set(CONTRACT.split()) <= call.keys() for call in calls)
    assert (calls[3]["tags"], calls[3]["stream"], calls[3]["native_usage"]) == (
        {"team": "search"},
        False,
        replies.USAGE,
    )
    assert books.json("calls", calls[1]["id"]) == [calls[1]]
    rows = list(csv.DictReader(io.StringIO(books.run("calls", "--limit", 1, "--format", "csv").stdout)))
    assert [row["id"] for row in rows] == [calls[0]["id"]]


def test_the_report_shows_the_unpriced_call_and_how_to_price_it(books):
    report = books.json("report")
    assert [(row["model"], row["calls"], row["cost"], row["unpriced_calls"]) for row in report["rows"]] == [
        ("gpt-4o", 2, "0.0075", 0),
        ("free", 1, "0", 0),
        ("mystery", 1, None, 1),
    ]
    [total] = report["totals"]
    assert (total["calls"], total["prompt_tokens"], total["cost"], total["unpriced_calls"]) == (4, 3000, "0.0075", 1)
    shown = books.run("report")
    assert "0.0075+ USD" in shown.stdout and "unpriced" in shown.stdout
    assert '"mystery":\n    price: {' in shown.stderr


def test_every_dimension_of_the_contract(books):
    by = ["model", "upstream", "day", "hour", "month", "user", "session", "trace", "prompt", "key", "kind", "tag:team"]
    rows, started = books.json("report", "cost", "--by", ",".join(by))["rows"], books.calls()[0].started_at
    [row] = [row for row in rows if row["user"]]
    times = [started[:10], f"{started[:13]}:00", started[:7]]
    assert [row[name] for name in by] == ["gpt-4o", "main", *times, "ann", None, None, None, None, "app", "search"]
    assert "did you mean model?" in books.mistake("report", "--by", "modle")


def test_currencies_are_never_added(launch):
    proxy = launch(CONFIG)
    proxy.chat(), proxy.chat("yuan")
    proxy.stop()
    totals = proxy.json("report", "--by", "upstream")["totals"]
    assert [(total["cost"], total["currency"]) for total in totals] == [("2", "CNY"), ("0.0075", "USD")]
