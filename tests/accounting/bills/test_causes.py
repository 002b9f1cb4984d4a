"""What is named as the cause of a difference, from bills with more and less detail."""

from decimal import Decimal

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate.accounting.bills.reading.csv_bill import read_csv_bill
from tallygate.accounting.bills.reading.layouts import Reading
from tallygate.accounting.bills.reconciliation import Reconciler
from tallygate.accounting.call import Usage
from tallygate.accounting.ledger.selection import Selection
from tallygate.config import Config
from tallygate.service.prices import Prices
from tests.support.books import book, call_at

PRICES = Prices.of(Config())
AMOUNTS, COUNTS = "date,model,cost", "date,model,cost,input_tokens,output_tokens"
KINDS, OPENAI = "date,model,token_type,cost", "start_time,line_item,amount_value"
M = 1_000_000


def call(day, usage=None, source="reported", **fields):
    """With the usual usage, gpt-4o costs 2.50 + 5."""
    return call_at(f"2026-06-{day:02}T12:00Z", usage or Usage(M, M // 2), source, **fields)


@pytest.fixture
def reconcile(launch):
    database = launch(serve=False).database

    def run(calls, header, *lines):
        """Each line begins with its day of June."""
        with database.transaction():
            database.execute("DELETE FROM calls")
        book(database, calls)
        bill = read_csv_bill("bill", "\n".join([header, *(f"2026-06-{line}" for line in lines)]), [Reading()])
        reconciler = Reconciler(database, PRICES.pricer, PRICES.catalog, PRICES.table, {"main": None}, Decimal("0.01"))
        return reconciler.reconcile(bill, Selection())

    return run


def searching(day):
    return call(day, Usage(M, M // 2, extra_units={"web_search": 100}))


def cases():
    """Books, a bill, and each row's cause."""
    two, three = [call(1), call(2, Usage(2 * M, M))], [call(1), call(2), call(3)]
    estimated = [call(1), call(1, Usage(1000, 10), "estimated")]
    pending = call(1, Usage(), "none", outcome="pending")
    claude = {"provider": "anthropic", "model": "claude-3-5-haiku-20241022", "api": "messages"}
    yield [call(1)], AMOUNTS, ["01,GPT-4o,7.5"], [None]
    yield [call(1, model="gpt-4o-2024-08-06", request_model="gpt-4o")], AMOUNTS, ["01,gpt-4o,7.5"], [None]
    yield [call(1, request_model="prod-chat")], AMOUNTS, ["01,prod-chat,7.5"], [None]
    yield [call(1, **claude)], AMOUNTS, ["01,Claude Haiku 3.5,2.8"], [None]
    yield [call(1), call(1, model="gpt-4o-mini")], "date,cost", ["01,7.95"], [None]
    yield [call(1, Usage(1000, 500))], AMOUNTS, ["01,gpt-4o,0.01"], ["rounding"]
    yield [searching(1)], OPENAI, ['01,"gpt-4o, input",2.5', '01,"gpt-4o, output",5', "01,web search,1"], [None, None]
    # With counts.
    yield [call(1)], COUNTS, [f"01,gpt-4o,15,{2 * M},{M}"], ["bypassed_proxy"]
    yield [call(1)], COUNTS, [f"01,gpt-4o,6,{M},{M // 2}"], ["wrong_rate"]
    yield [call(1)], COUNTS, [f"01,gpt-4o,15,{M + 3},{M // 2}"], ["wrong_rate"]
    yield estimated, COUNTS, [f"01,gpt-4o,7.5125,{M + 1000},{M // 2 + 1000}"], ["estimated_calls"]
    yield estimated, COUNTS, [f"01,gpt-4o,15,{2 * M},{M}"], ["bypassed_proxy"]
    yield estimated, COUNTS, [f"01,gpt-4o,9,{M + 1000},{M // 2 + 10}"], ["wrong_rate"]
    yield estimated, f"{COUNTS},requests", [f"01,gpt-4o,8.5025,{M + 1000},600000,2"], ["estimated_calls"]
    yield estimated, f"{COUNTS},requests", [f"01,gpt-4o,7.5125,{M + 1000},501000,3"], ["bypassed_proxy"]
    yield [call(1), pending], COUNTS, [f"01,gpt-4o,15,{2 * M},{M}"], ["unpriced_calls"]
    yield [call(1, model="new")], COUNTS, [f"01,new,3,{M},{M // 2}"], ["unpriced_calls"]
    yield [call(1, model="new")], COUNTS, [f"01,new,6,{2 * M},{M}"], ["bypassed_proxy"]
    yield [call(1)], f"{COUNTS},cached_tokens", [f"01,gpt-4o,7,{M},{M // 2},400000"], ["unknown"]
    # With amounts alone.
    yield two, AMOUNTS, ["01,gpt-4o,6", "02,gpt-4o,12"], ["wrong_rate", "wrong_rate"]
    yield two, AMOUNTS, ["01,gpt-4o,9", "02,gpt-4o,15"], ["bypassed_proxy", None]
    yield two, AMOUNTS, ["01,gpt-4o,7.5", "02,gpt-4o,4"], [None, "incomplete_day"]
    yield two, AMOUNTS, ["01,gpt-4o,750", "02,gpt-4o,1500"], ["cents", "cents"]
    yield two, AMOUNTS, ["01,gpt-4o,9.5", "02,gpt-4o,13"], ["other_day", "other_day"]
    yield three, AMOUNTS, ["01,gpt-4o,7.5", "03,gpt-4o,7.5"], [None, "not_on_bill", None]
    yield [call(1)], AMOUNTS, ["01,gpt-4o,9"], ["unknown"]
    yield [call(1)], AMOUNTS, ["01,gpt-4o,¥54"], ["other_currency", "other_currency"]
    yield [call(1)], AMOUNTS, ["01,gpt-4o,7.5", "01,o3,2", "01,seats,40"], [None, "bypassed_proxy", "unseen_charge"]
    yield [call(1)], AMOUNTS, ["01,gpt-4o,7.5", "01,refund,(3.00)"], [None, "unseen_charge"]
    yield [call(1)], KINDS, ["01,gpt-4o,input,2.5", "01,gpt-4o,output,6"], ["wrong_rate"]
    yield [call(1)], KINDS, ["01,gpt-4o,input,2.5", "01,gpt-4o,output,4"], ["wrong_rate"]
    yield [call(1)], KINDS, ["01,gpt-4o,input,2.5", "01,gpt-4o,output,5", "01,gpt-4o,training,9"], ["unseen_charge"]
    two_snapshots = ["01,gpt-4o-2024-08-06,7.5", "01,gpt-4o-2024-05-13,2"]
    yield [call(1, model="gpt-4o-2024-08-06")], AMOUNTS, two_snapshots, ["bypassed_proxy", None]


def test_each_cause_is_named_from_its_evidence(reconcile):
    found, expected = {}, {}
    for number, (calls, header, lines, causes) in enumerate(cases()):
        found[number, *lines] = [row.cause for row in reconcile(calls, header, *lines).rows]
        expected[number, *lines] = causes
    assert found == expected


def test_a_second_models_share_of_a_call_is_compared_under_its_own_name(reconcile):
    shared = call(1, Usage(M, M // 2, other_models={"gpt-4o-mini": {"input": M, "output": M}}))
    result = reconcile([shared], COUNTS, f"01,gpt-4o,7.5,{M},{M // 2}", f"01,gpt-4o-mini,0.75,{M},{M}")
    assert [(row.booked, row.booked_tokens, row.cause) for row in result.rows] == [
        ("7.5", 1_500_000, None),
        ("0.75", 2 * M, None),
    ]


def mended(result):
    return Prices.of(Config.model_validate(yaml.safe_load("\n".join(["models:", *result.config])))).pricer


@settings(max_examples=15)
@given(*[st.decimals("0.01", "40", places=2)] * 2)
def test_the_printed_rates_are_the_providers(reconcile, input_rate, output_rate):
    usages = {1: Usage(3 * M, M), 2: Usage(M, 2 * M), 3: Usage(5 * M, M)}
    costs = {day: (used.prompt * input_rate + used.completion * output_rate) / M for day, used in usages.items()}
    lines = [f"0{day},gpt-4o,{costs[day]:.6f},{used.prompt},{used.completion}" for day, used in usages.items()]
    pricer = mended(reconcile([call(day, used) for day, used in usages.items()], COUNTS, *lines))
    assert Decimal(call(9, Usage(M, 0), pricer=pricer).cost) == input_rate
    assert Decimal(call(9, Usage(0, M), pricer=pricer).cost) == output_rate


def test_the_printed_price_keeps_tiers_and_the_rates_that_the_period_did_not_use(reconcile):
    books = [call(1), call(1, service_tier="batch")]
    amounts = {"": (2, 4), "batch api | ": (1, 2)}
    lines = [
        f'01,"{tier}gpt-4o, {kind}",{amount},{tokens},tokens'
        for tier, of_tier in amounts.items()
        for kind, amount, tokens in zip(("input", "output"), of_tier, (M, M // 2), strict=True)
    ]
    result = reconcile(books, f"{OPENAI},quantity,quantity_unit", *lines)
    pricer = mended(result)
    assert "#" not in "".join(result.config)
    assert (call(1, pricer=pricer).cost, call(1, pricer=pricer, service_tier="batch").cost) == ("6", "3")
    assert call(1, Usage(M, 0, cache_read=M), pricer=pricer).cost == "1.25"
    assert call(1, Usage(0, 0, extra_units={"web_search": 100}), pricer=pricer).cost == "1"


def test_the_bill_gives_the_rate_of_a_tier_that_the_table_lacks(reconcile):
    result = reconcile([call(1, service_tier="flex")], KINDS, "01,gpt-4o,input,1.25", "01,gpt-4o,output,2.5")
    flex, standard = (call(1, pricer=mended(result), service_tier=tier) for tier in ("flex", None))
    assert result.rows[0].cause == "unpriced_calls"
    assert (flex.cost, flex.flags, standard.cost_source) == ("3.75", (), "table")


def test_a_rate_that_one_figure_cannot_settle_says_so(reconcile):
    result = reconcile([call(1)], COUNTS, f"01,gpt-4o,6,{M},{M // 2}")
    assert "does not show which" in result.config[1] and call(1, pricer=mended(result)).cost == "6"


def test_no_price_is_printed_where_none_fits_every_day(reconcile):
    lines = [f"0{day},gpt-4o,{cost},{M},{M // 2}" for day, cost in [(1, 9), (2, 7.5)]]
    result = reconcile([call(1), call(2)], COUNTS, *lines)
    assert result.config == [] and "No one price for gpt-4o" in result.warnings[0]
