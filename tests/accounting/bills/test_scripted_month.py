"""A month through the real proxy, laid beside the bills that its scripted providers kept from their own rates."""

from decimal import Decimal

import pytest
import yaml

from tests.support import replies
from tests.support.billing import Used
from tests.support.scripted_month import DAYS, EMBEDDER, GPT, MINI, PERIOD, PROVIDERS, SONNET, Month, chat_usage

WITH_AN_API = ("openai", "anthropic")
NEW_MODEL = "unlisted-model"
BYPASS, ESTIMATE, NO_PRICE, STORAGE, RATE_CHANGE = DAYS[4], DAYS[8], DAYS[11], DAYS[14], DAYS[19]


def differences(result):
    return {(row["day"], row["model"]): row["cause"] for row in result["rows"] if row["difference"] != "0"}


def test_a_month_of_every_kind_of_call_reconciles_to_zero(launch, provider):
    month = Month(launch, provider)
    month.play()
    ways = [(name, month.bill_files(name)) for name in PROVIDERS]
    ways += [(name, ("--from", name, *PERIOD)) for name in WITH_AN_API]
    for name, source in ways:
        result = month.proxy.json("reconcile", *source, "--tolerance", "0")
        [bill], account = result["bills"], month.accounts[name]
        assert differences(result) == {} and (bill["upstreams"], bill["warnings"]) == ([name], [])
        assert Decimal(bill["totals"][0]["booked"]) == account.total() > 0
        assert len(result["rows"]) == sum(map(len, account.requests.values()))
        assert all(row["billed_tokens"] == row["booked_tokens"] for row in result["rows"])


@pytest.fixture(scope="module")
def planted(launch_shared, module_provider):
    month = Month(launch_shared, module_provider)
    openai, anthropic = month.accounts["openai"], month.accounts["anthropic"]

    def plant(day):
        if day == BYPASS:
            openai.charge(day, GPT, Used(5000, 900))
            anthropic.charge(day, SONNET, Used(4000, 700))
        if day == ESTIMATE:
            turn = month.turn("openai", GPT, day)
            openai.charge(day, GPT, Used(20, 900))  # mostly reasoning, which the stream does not show
            turn.ask("/v1/chat/completions", replies.chat_stream(usage=None, model=GPT), stream=True)
        if day == NO_PRICE:
            openai.rates[NEW_MODEL] = {"input": "1", "output": "2"}
            turn = month.turn("openai", NEW_MODEL, day)
            turn.ask("/v1/chat/completions", replies.chat(usage=chat_usage(turn.bill()), model=NEW_MODEL))
        if day == STORAGE:
            openai.charge_for(day, "vector store storage", "0.4")
            anthropic.charge_for(day, "code_execution", "0.25")
        if day == RATE_CHANGE:
            openai.rates[MINI] |= {"input": "0.2", "output": "0.75"}

    month.play(plant)
    # The bill is made while the last day's embeddings are not yet all in it.
    for charge in [charge for charge in openai.amounts[DAYS[-1]] if charge.model == EMBEDDER]:
        openai.quantities[DAYS[-1]][charge] //= 2
        openai.amounts[DAYS[-1]][charge] = Decimal("0.02") * openai.quantities[DAYS[-1]][charge] / 1_000_000
    return month


def expected_of_openai(month):
    requests = month.accounts["openai"].requests
    wrong = {(str(day), MINI): "wrong_rate" for day in DAYS if day >= RATE_CHANGE and requests[day][MINI]}
    assert len(wrong) > 2
    return wrong | {
        (str(BYPASS), GPT): "bypassed_proxy",
        (str(ESTIMATE), GPT): "estimated_calls",
        (str(NO_PRICE), NEW_MODEL): "unpriced_calls",
        (str(STORAGE), "vector store storage"): "unseen_charge",
        (str(DAYS[-1]), EMBEDDER): "incomplete_day",
    }


def test_each_planted_cause_is_named_from_the_consoles_files(planted):
    result = planted.proxy.json("reconcile", *planted.bill_files("openai"), *planted.bill_files("anthropic"), status=1)
    of_anthropic = {(str(BYPASS), SONNET): "bypassed_proxy", (str(STORAGE), "code_execution"): "unseen_charge"}
    assert differences(result) == expected_of_openai(planted) | of_anthropic


def test_each_planted_cause_is_named_from_the_apis(planted):
    result = planted.proxy.json("reconcile", "--from", "openai", "--from", "anthropic", *PERIOD, status=1)
    assert differences(result) == expected_of_openai(planted) | {
        (str(BYPASS), SONNET): "bypassed_proxy",
        (str(STORAGE), "code_execution"): "unseen_charge",
        # Fetched months later, the day cannot be waiting for more.
        (str(DAYS[-1]), EMBEDDER): "not_on_bill",
    }


def test_no_cost_changes_until_the_printed_config_is_used_to_reprice(planted):
    proxy, files = planted.proxy, planted.bill_files("openai")
    before = proxy.calls()
    mend = yaml.safe_load(proxy.json("reconcile", *files, status=1)["config"])
    assert proxy.calls() == before
    rule = mend["models"][MINI]["price"][-1]
    assert (rule["input"], rule["cache_read"], rule["output"]) == (0.2, 0.075, 0.75)

    config = proxy.config
    proxy.configure(config | mend)
    proxy.run("reprice")
    after = proxy.json("reconcile", *files, status=1)
    proxy.configure(config)
    proxy.run("reprice")
    assert differences(after) == {row: why for row, why in expected_of_openai(planted).items() if why != "wrong_rate"}
    assert after["config"] is None
