import csv
import io
import json
import subprocess
from datetime import UTC, datetime, timedelta, timezone

import pytest
from rich.cells import cell_len

from tallygate.accounting.call import Usage
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection_text import parse_time, parse_zone
from tallygate.accounting.transcript import Transcript
from tests.support import replies
from tests.support.books import book, call_at
from tests.support.process import COMMAND

LONG_TAG = "搜索与推荐平台事业部华东区域第三研发中心" * 2
FORMULA = '=HYPERLINK("x")\x1b[2J'


@pytest.fixture(scope="module")
def books(launch_shared):
    project = launch_shared(serve=False)
    search = {"team": "search"}
    calls = [
        call_at("2026-05-31T17:00Z", Usage(10_000, 500, 8000), tags=search, ttft_ms=200.0, duration_ms=1200.0),
        call_at("2026-06-01T10:00Z", source="estimated", tags=search, duration_ms=2000.0),
        call_at(
            "2026-06-01T11:00Z", Usage(3, 0), model="text-embedding-3-small", tags={"team": LONG_TAG}, user=FORMULA
        ),
        call_at("2026-06-01T12:00Z", kind="judge", model="gpt-4o-mini"),
        call_at("2026-06-02T12:00Z", Usage(), "none", billable=False, outcome="upstream_error", duration_ms=5.0),
    ]
    project.booked_calls = book(project.database, calls)
    return project


def test_totals_show_the_cache_the_judges_and_the_estimates(books):
    [total] = books.json("report")["totals"]
    assert (total["cost"], total["app_cost"], total["judge_cost"]) == ("0.02795006", "0.02750006", "0.00045")
    assert (total["estimated_cost"], total["cache_savings"], total["cache_hit_rate"]) == (
        "0.0075",
        "0.01",
        8000 / 12003,
    )


def test_filters_and_zones(books):
    def days(*options):
        return {
            row["day"]: row["calls"]
            for row in books.json("report", "--by", "day", "--where", "tag:team=search", *options)["rows"]
        }

    assert days() == {"2026-05-31": 1, "2026-06-01": 1}
    assert days("--tz", "asia/shanghai", "--since", "2026-06-01") == {"2026-06-01": 2}
    assert days("--until", "2026-06-01T10:00Z") == {"2026-05-31": 1}
    assert "minutes or months" in books.mistake("report", "--since", "3M")
    assert "upstream_error" in books.mistake("report", "--where", "outcome=error")
    assert "no time zone" in books.mistake("report", "--tz", "Mars")


@pytest.mark.parametrize(
    "text", ["2026-06-01", "2026/6/1", "2026.06.01", "2026-06", "2026年6月1日", "2026-06-01 00:00", "2026-05-31t16:00z"]
)
def test_a_date_as_people_type_it(text):
    assert parse_time(text, parse_zone("+08:00")) == datetime(2026, 6, 1, tzinfo=timezone(timedelta(hours=8)))


def test_an_age_is_a_time_and_an_ambiguous_date_is_not():
    assert datetime.now(UTC) - parse_time("7d") == pytest.approx(timedelta(days=7), abs=timedelta(minutes=1))
    with pytest.raises(UserError, match="2026-06-01"):
        parse_time("01/06/2026")


@pytest.mark.parametrize(
    "command", ["report --by tag:team,model", "report --by user", "report latency", "report context", "calls"]
)
def test_tables_fit_80_columns_and_hold_no_escape_codes(books, command):
    shown = books.run(*command.split()).stdout
    assert max(map(cell_len, shown.splitlines())) <= 80 and "\x1b" not in shown and "…" not in shown
    assert "0.00000006 USD" in shown or command in ("report latency", "report context")


def test_in_csv_users_text_is_no_formula(books):
    for command in (["report", "--by", "user"], ["calls"]):
        rows = csv.DictReader(io.StringIO(books.run(*command, "--format", "csv").stdout))
        assert {row["user"] for row in rows} == {"", "'" + FORMULA}


def test_latency_has_an_n_for_each_figure(books):
    [row] = books.json("report", "latency", "--where", "model=gpt-4o")["rows"]
    assert (row["ttft_p50_ms"], row["ttft_n"], row["duration_p50_ms"], row["duration_p99_ms"]) == (200, 1, 1200, 2000)
    assert (row["tokens_per_second"], row["tokens_per_second_n"], row["error_rate"], row["calls"]) == (250, 2, 1 / 3, 3)


def test_the_dearest_call_and_its_cost_line_by_line(books):
    [dearest] = books.json("calls", "--sort", "cost", "--limit", 1)
    shown = books.run("calls", dearest["id"][:16]).stdout
    assert ["cache_read", "8,000", "1.25", "per", "1,000,000", "0.01"] in [line.split() for line in shown.splitlines()]
    assert dearest["cost"] == "0.02" and "the price table (genai-prices" in shown


def test_follow_prints_a_call_that_began_before_the_last_one_shown(launch):
    project = launch(serve=False)
    [first] = book(project.database, [call_at("2026-06-02T00:00Z")])
    with subprocess.Popen(
        [*COMMAND, "calls", "-f", "--format", "json"], cwd=project.folder, stdout=subprocess.PIPE
    ) as follower:
        try:
            assert json.loads(follower.stdout.readline())["id"] == first.id
            [late] = book(project.database, [call_at("2026-06-01T00:00Z")])
            assert json.loads(follower.stdout.readline())["id"] == late.id
        finally:
            follower.kill()


@pytest.mark.slow
def test_only_reprice_moves_a_booked_cost_and_it_moves_nothing_else(launch):
    project = launch(
        {"models": {"gpt-4o": {"price": {"input": 1, "output": 2}}, "new": {"same_as": "gpt-4o"}}}, serve=False
    )
    book(
        project.database,
        [call_at("2026-05-01T00:00Z"), call_at("2026-06-01T00:00Z"), call_at("2026-06-02T00:00Z", model="new")],
    )
    before = project.json("calls")
    changes = project.json("reprice", "--since", "2026-06-01", "--dry-run")
    assert [(c["old_cost"], c["new_cost"], c["difference"]) for c in changes] == [
        ("0.0075", "0.002", "-0.0055"),
        (None, "0.002", None),
    ]
    assert project.json("calls") == before
    assert project.json("reprice", "--since", "2026-06-01") == changes
    moved = {
        name for old, new in zip(before, project.json("calls"), strict=True) for name in old if old[name] != new[name]
    }
    assert moved == {"cost", "currency", "cost_source", "cost_lines", "price_version"}
    assert project.json("report")["totals"][0]["cost"] == "0.0115"
    project.configure(project.config | {"models": {}})
    assert "Left as booked: 1 call " in project.run("reprice").stderr
    assert project.json("report")["totals"][0]["cost"] == "0.017"


def test_the_table_is_refreshed_only_on_purpose(launch, provider):
    model = {"id": "gpt-4o", "match": {"equals": "gpt-4o"}, "prices": {"input_mtok": 1, "output_mtok": 1}}
    provider.script = [
        replies.whole([{"id": "openai", "name": "O", "api_pattern": "x", "models": [model]}]),
        replies.whole({}),
    ]
    project = launch(serve=False)
    book(project.database, [call_at("2026-06-01T00:00Z")])
    project.run("prices", "update", "--url", provider.origin)
    assert "the present one stays" in project.mistake("prices", "update", "--url", provider.origin)
    assert project.json("reprice")[0]["new_cost"] == "0.0015" and len(provider.requests) == 2


def test_a_team_billed_in_cny_gets_no_usd_prices(launch, provider):
    upstreams = {"main": {"base_url": provider.url, "provider": "openai", "currency": "cny"}}
    proxy = launch(
        {
            "upstreams": upstreams,
            "models": {"mine": {"price": {"input": 2, "output": 8}}, "painter": {"price": {"per_call": "0.2"}}},
        }
    )
    calls = [
        proxy.booked(reply)
        for reply in (proxy.chat(), proxy.chat("mine"), proxy.post("/v1/images/generations", {"model": "painter"}))
    ]
    assert [(call.cost, call.currency) for call in calls] == [(None, None), ("0.006", "CNY"), ("0.2", "CNY")]
    assert '"gpt-4o":\n    price: {currency: CNY' in proxy.run("report").stderr


@pytest.mark.parametrize(
    ("path", "model", "reply", "cost"),
    [
        ("images/generations", "gpt-image-1", {"usage": {"input_tokens": 100, "output_tokens": 1000}}, "0.0405"),
        (
            "audio/transcriptions",
            "gpt-4o-transcribe",
            {"usage": {"type": "tokens", "input_tokens": 1000, "output_tokens": 100}},
            "0.007",  # the input is audio, at 6 USD a million
        ),
        ("rerank", "gpt-4o", {"usage": {"total_tokens": 1000}}, "0.0025"),
    ],
)
def test_other_endpoints_are_metered_from_their_usage(proxy, provider, path, model, reply, cost):
    provider.script = replies.whole(reply)
    assert proxy.booked(proxy.post(f"/v1/{path}", {"model": model})).cost == cost


def test_prune_drops_text_and_never_the_books(launch):
    project = launch(serve=False)
    [old] = book(project.database, [call_at("2026-05-01T00:00Z")], Transcript([], "a bygone answer " * 900))
    [new] = book(project.database, [call_at("2026-06-01T00:00Z")], Transcript([], "a recent answer"))
    assert "Dropped the text of 1 call." in project.run("prune", "--before", "2026-06-01").stderr
    assert (project.transcript(old.id), project.transcript(new.id).answer) == (None, "a recent answer")
    assert project.calls() == [old, new]
    assert not any(b"bygone" in file.read_bytes() for file in project.folder.glob("*.db*"))


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_a_listing_that_is_cut_says_so(books, form):
    assert "More match than the 4 listed" in books.run("calls", "--limit", 4, "--format", form).stderr
    assert books.run("calls", "--limit", 5, "--format", form).stderr == ""


def test_the_file_of_caps_has_every_account_and_the_table_says_that_it_has_not(launch):
    project = launch({"caps": [{"amount": 1, "per": "user", "period": "total"}]}, serve=False)
    book(project.database, [call_at("2026-06-01T00:00Z", user=f"user-{number}") for number in range(25)])
    assert project.run("caps", "--format", "csv").stdout.count("user-") == len(project.json("caps")) == 25
    table = project.run("caps")
    assert table.stdout.count("user-") == 20 and "--format csv has them all" in table.stderr


def test_the_listing_tells_a_judges_call_from_the_apps(books):
    assert books.run("calls").stdout.count("(judge)") == 1
