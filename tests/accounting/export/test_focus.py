"""`tallygate export FILE.csv --as focus`."""

import csv
import json
from collections import Counter
from decimal import Decimal

import pytest

from tallygate.accounting.call import Usage
from tallygate.config import Config
from tallygate.service.prices import Prices
from tests.support.books import book, call_at

NEVER_NULL = """
    BilledCost EffectiveCost ListCost ContractedCost BillingAccountId BillingCurrency BillingPeriodStart
    BillingPeriodEnd ChargePeriodStart ChargePeriodEnd ChargeCategory PricingQuantity PricingUnit ProviderName
    PublisherName InvoiceIssuerName ServiceCategory ServiceName
"""
MODELS = {
    "qwen": {"price": {"currency": "CNY", "input": 0.8, "output": 2}},
    "listener": {"rates": {"audio_seconds": {"rate": 1, "per": 3600}}},
}
TAGS = {"team": 'a "b", 搜索', "env": "prod"}


def calls_of_every_shape():
    pricer = Prices.of(Config(models=MODELS)).pricer
    audio = {"api": "other", "model": "listener", "pricer": pricer}
    return [
        call_at("2026-06-30T15:00Z", Usage(2006, 300, cache_read=1920), tags=TAGS, key="=cmd()"),
        call_at("2026-06-30T15:30Z", Usage(1000, 200), tags=TAGS, key="=cmd()"),
        call_at("2026-06-30T16:00Z", Usage(10, 5, extra_units={"web_search": 2, "mystery": 1}), "estimated"),
        call_at("2026-06-30T16:00Z", Usage(10, 5, other_models={"gpt-4o-mini": {"input": 7}}), service_tier="batch"),
        call_at("2026-06-30T16:00Z", Usage(10, 5, charge="0.01"), model="routed"),
        call_at("2026-06-30T16:00Z", model="qwen", upstream="cn", provider=None, pricer=pricer),
        *(call_at("2026-06-30T16:00Z", Usage(extra_units={"audio_seconds": 1}), **audio) for _ in range(7)),
        call_at("2026-06-30T16:00Z", model="unknown-model"),
        call_at("2026-06-30T16:00Z", billable=False, outcome="rejected"),
    ]


@pytest.fixture(scope="module")
def project(launch_shared):
    project = launch_shared(serve=False)
    book(project.database, calls_of_every_shape())
    return project


def exported(project, *flags):
    done = project.run("export", "out.csv", "--as", "focus", *flags)
    with (project.folder / "out.csv").open(newline="") as file:
        return list(csv.DictReader(file)), done.stderr


def test_the_rows_add_up_to_the_report_and_say_what_they_leave_out(project):
    rows, notes = exported(project)
    totals = Counter()
    for row in rows:
        totals[row["BillingCurrency"]] += Decimal(row["BilledCost"])
        assert all(row[column] for column in NEVER_NULL.split())
        listed = Decimal(row["ListUnitPrice"]) * Decimal(row["PricingQuantity"])
        assert abs(listed - Decimal(row["ListCost"])) <= Decimal("1e-12")
    reported = {
        total["currency"]: Decimal(total["cost"]) for total in project.json("report")["totals"] if total["currency"]
    }
    assert totals == reported and len(totals) == 2
    assert "1 unpriced call" in notes and "in part: 1 call" in notes
    assert "gpt-4o-mini" in {row["x_Model"] for row in rows}


def test_a_row_is_one_kind_of_token_on_one_local_day_with_its_tags(project):
    rows, _ = exported(project, "--tz", "Asia/Shanghai", "--where", "tag:env=prod")
    assert {row["SkuMeter"]: (row["ConsumedQuantity"], row["BilledCost"]) for row in rows} == {
        "input": ("1086.0", "0.002715"),
        "cache_read": ("1920.0", "0.0024"),
        "output": ("500.0", "0.005"),
    }
    row = rows[0]
    assert (json.loads(row["Tags"]), row["x_Key"], row["PricingUnit"]) == (TAGS, "'=cmd()", "1000000 Tokens")
    assert (row["ChargePeriodStart"], row["ChargePeriodEnd"]) == ("2026-06-29T16:00:00Z", "2026-06-30T16:00:00Z")
    assert (row["BillingPeriodStart"], row["BillingPeriodEnd"]) == ("2026-05-31T16:00:00Z", "2026-06-30T16:00:00Z")


def test_an_export_reconciles_with_the_books_that_it_came_from(project):
    exported(project, "--where", "upstream=main")
    rows = project.json("reconcile", "out.csv", "--tolerance", "0")["rows"]
    assert {row["model"] for row in rows if row["billed"] != "0"} == {"gpt-4o", "gpt-4o-mini", "listener", "routed"}


def test_it_replaces_no_other_file(project):
    (project.folder / "invoice.csv").write_text("date,cost\n")
    assert "left alone" in project.mistake("export", "invoice.csv", "--as", "focus")
    assert (project.folder / "invoice.csv").read_text() == "date,cost\n"
    assert "ends in .csv" in project.mistake("export", "out.db", "--as", "focus")
    assert "cannot write" in project.mistake("export", "nowhere/out.csv", "--as", "focus")
