"""Reports, pages and exports against a plain scan of the calls, around changes of the clocks and at odd offsets."""

import csv
import io
import random
import re
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import pytest

from tallygate.accounting.call import Usage
from tallygate.accounting.export.snapshot import write_snapshot
from tallygate.accounting.ledger.selection_text import parse_selection
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.accounting.reports.latency_report import latency_report
from tallygate.config import Config
from tallygate.dashboard import scope
from tallygate.dashboard.messages import Ask
from tallygate.dashboard.site import Site
from tallygate.dashboard.visit import Visit
from tests.support.books import book, call_at

DAYS = [
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("America/St_Johns", "2026-11-01"),  # half an hour off
    ("Pacific/Chatham", "2026-09-27"),  # 45 minutes off
    ("Australia/Lord_Howe", "2026-10-04"),  # the clocks move by half an hour
    ("America/Santiago", "2026-09-06"),  # no midnight
    ("America/Havana", "2026-11-01"),  # two midnights
    ("Asia/Kathmandu", "2026-06-01"),
    ("UTC", "2026-06-01"),
]
NAMES = [("gpt-4o", "gpt-4o-2024-08-06"), ("gpt-4o", "gpt-4o-2024-11-20"), ("o3", "o3"), (None, "gpt-4o-mini")]
FILTERS = {
    "kind=app": lambda call: True,
    "model=gpt-4o": lambda call: call.request_model == "gpt-4o",
    "model=gpt-4o-2024-11-20": lambda call: call.model == "gpt-4o-2024-11-20",
    "request_model=": lambda call: call.request_model is None,
    "tag:team=a": lambda call: call.tags["team"] == "a",
    "user=ann": lambda call: call.user == "ann",
    "session=s": lambda call: call.session == "s",
}


def random_call(dice, noon):
    quarters = dice.choice((dice.randrange(-900, 100), dice.randrange(-160, 100)))
    moment = noon + timedelta(minutes=15 * quarters, microseconds=dice.choice((-1, 0, 10**8)))
    asked, model = dice.choice(NAMES)
    fields = {"request_model": asked, "model": model, "tags": {"team": dice.choice("ab")}, "duration_ms": 5.0}
    fields |= {"user": dice.choice(("ann", "bo")), "session": dice.choice("st")}
    if dice.random() < 0.1:
        fields |= {"model": asked or model, "outcome": "upstream_error", "billable": False}
    call = call_at(moment, Usage(dice.randrange(1, 9000), dice.randrange(900)), **fields)
    if dice.random() < 0.1:
        call.flag("price_incomplete")
    return call


class Scan:
    """Works out the right answers one call at a time. It compares local dates, and never looks for a midnight."""

    def __init__(self, calls, zone, now):
        self.calls, self.zone, self.now = calls, zone, now

    def local(self, call):
        return datetime.fromisoformat(call.started_at).astimezone(self.zone)

    def is_since(self, call, text):
        if text.endswith("d"):
            return self.now - datetime.fromisoformat(call.started_at) <= timedelta(hours=24 * int(text[:-1]))
        today = self.now.astimezone(self.zone).date()
        return str(self.local(call).date()) >= str({"today": today, "yesterday": today - timedelta(1)}.get(text, text))

    def select(self, since, until, where):
        calls = [call for call in self.calls if FILTERS[where](call) and self.is_since(call, since)]
        return [call for call in calls if not (until and self.is_since(call, until))]

    def sums(self, calls, by):
        rows = []
        for call in calls:
            hour = f"{self.local(call):%Y-%m-%dT%H}:00"
            row = {"hour": hour, "day": hour[:10], "month": hour[:7], "tag:team": call.tags["team"], "user": call.user}
            row |= {"model": call.model, "request_model": call.request_model, "calls": 1, "cost": call.cost}
            rows.append(row | {"incomplete_calls": "price_incomplete" in call.flags})
        return sums(rows, by)


def sums(rows, by):
    found = Counter()
    for row in rows:
        for measure in ("calls", "cost", "incomplete_calls"):
            found[*(row[name] or None for name in by), measure] += Decimal(row[measure] or 0)
    return found


@pytest.mark.parametrize(("zone", "day"), DAYS)
def test_every_figure_is_that_of_a_plain_scan(launch, monkeypatch, tmp_path, zone, day):
    project, dice = launch(serve=False), random.Random(zone + day)
    database, site = project.database, Site(Config(database=str(project.location)), None)
    noon = datetime.fromisoformat(f"{day}T12:00").replace(tzinfo=ZoneInfo(zone)).astimezone(UTC)
    calls = book(database, [random_call(dice, noon) for _ in range(300)])
    # The pages would be cut, and their files must not be.
    monkeypatch.setattr(scope, "MOST_CALLS", 5)
    monkeypatch.setattr(scope, "BUSY_CALLS", 5)
    monkeypatch.setattr(scope, "_BUSY_DAYS", 1)

    def get(path, **query):
        reply = site.answer(Ask(path, urlencode({name: value for name, value in query.items() if value})))
        assert reply.status == 200
        text = reply.body.decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text))) if "csv" in query else text

    periods = [("today", None), ("today", None), ("yesterday", "today"), ("7d", None), ("2d", "today"), (day, None)]
    for number, (since, until) in enumerate(periods):
        now = noon + timedelta(minutes=dice.randrange(-600, 2000) if number else 0)
        monkeypatch.setattr(Visit, "now", now)
        scan, where = Scan(calls, ZoneInfo(zone), now), dice.choice(list(FILTERS)) if number else "kind=app"
        chosen = scan.select(since, until, where)
        selection = parse_selection(since, until, zone, [where], now)
        for by in ([], ["hour"], ["day", "model"], ["month", "tag:team"], ["user"], ["request_model"]):
            assert sums(cost_report(database, selection, by).rows, by) == scan.sums(chosen, by)
        failed = sum(call.outcome != "ok" for call in chosen)
        timed = latency_report(database, selection, ["model", "day"]).rows
        assert (sum(row["calls"] for row in timed), sum(row["errors"] for row in timed)) == (len(chosen), failed)

        query = {"period" if since in ("today", "7d") else "since": since, "until": until, "tz": zone, "where": where}
        spend = get("/ui", **query, stack="tag:team", csv="spend")
        by = list(spend[0])[:2] if spend else []
        assert sums(spend, by) == scan.sums(chosen, by)
        spenders = get("/ui", **query, stack="tag:team", by="user", csv="spenders")
        assert sums(spenders, ["user"]) == scan.sums(chosen, ["user"])
        assert sum(int(row["failed_calls"]) for row in get("/ui", **query, csv="errors")) == failed
        assert sum(int(row["calls"]) for row in get("/ui", **query, csv="latency")) == len(chosen)
        assert sorted(row["id"] for row in get("/ui/calls", **query, csv="calls")) == sorted(c.id for c in chosen)
        shown = re.search(r"Calls</span>\s*<strong><a [^>]*>(\d+)", get("/ui", **query, whole="1"))
        assert int(shown[1] if shown else 0) == len(chosen)

        if since in ("yesterday", "7d"):
            write_snapshot(database, selection, tmp_path / "out.db", with_text=False)
            with closing(sqlite3.connect(tmp_path / "out.db")) as export:
                export.row_factory = sqlite3.Row
                exported = export.execute("SELECT * FROM cost_by_day_and_model").fetchall()
            assert sums(exported, ["day", "model"]) == scan.sums(chosen, ["day", "model"])
