from decimal import Decimal

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tallygate.accounting.call import Call, Usage
from tallygate.accounting.prices.rates import line_amount
from tallygate.config import Config
from tallygate.service.prices import Prices
from tests.support import replies

CONFIG = yaml.safe_load("""
models:
  yuan: {price: {currency: CNY, per: 1000, input: 0.001, output: 0.002}}
  agent: {price: {per_call: 0.002, per_tool_call: 0.002}}
  cached: {price: {input: 2.5, cache_read: 1.25, output: 10}}
  written: {price: {input: 3, cache_read: 0.3, cache_write: 3.75, output: 15}}
  thinker: {price: {input: 1, output: 2}}
  tiered: {price: [{above_prompt_tokens: 200000, input: 6, output: 22.5}, {input: 3, output: 15}]}
  flexible: {price: [{service_tier: flex, input: 1, output: 4}, {input: 2, output: 8}]}
  free: {price: {input: 0, output: 0}}
  tools-only: {price: {per_tool_call: 1}}
  half: {price: {input: 1}}
  dated: {price: [{from: "2026-06-01", input: 4}, {input: 5}]}
  nightly: {price: [{hours_utc: "16:30-00:30", input: 1}, {input: 2}]}
  prod-chat: {same_as: gpt-4o}
""")
PRICER = Prices.of(Config.model_validate(CONFIG)).pricer


def priced(model, usage, provider="openai", at="2026-12-01T12:00", tier=None):
    moment = f"{at}:00.000000Z"
    call = Call("id", moment, model=model, provider=provider, service_tier=tier, completed_at=moment, outcome="ok")
    call.set_usage(usage, "reported")
    PRICER.price(call)
    return call


def counts(prompt, completion, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion} | more


@pytest.mark.parametrize(
    ("provider", "model", "usage", "conditions", "cost"),
    [
        ("openai", "gpt-4o", Usage(1000, 500), {}, "0.0075"),
        ("openai", "gpt-4o-mini", Usage(10000, 500, 8000), {}, "0.0012"),
        ("openai", "gpt-5.6-sol", Usage(4020, 5, 0, 4012), {}, "0.025265"),
        ("anthropic", "claude-haiku-4-5", Usage(10000, 500, 6000, 3000), {}, "0.00785"),
        (
            "anthropic",
            "claude-haiku-4-5",
            Usage(10000, 500, 6000, 3000, extra_units={"cache_write_1h": 1000}),
            {},
            "0.0086",
        ),
        ("openai", "gpt-5.4", Usage(272000, 1000), {}, "0.695"),
        ("openai", "gpt-5.4", Usage(272001, 1000), {}, "1.382505"),
        ("deepseek", "deepseek-v4-pro", Usage(10000, 1000, 4000), {"at": "2026-12-01T02:00"}, "0.012056"),
        ("deepseek", "deepseek-v4-pro", Usage(10000, 1000, 4000), {}, "0.006028"),
        ("openai", "text-embedding-3-small", Usage(8192, 0), {}, "0.00016384"),
        ("openai", "gpt-5", Usage(1000, 500), {"tier": "default"}, "0.00625"),
        ("openai", "gpt-5", Usage(1000, 500), {"tier": "flex"}, "0.003125"),
        ("openai", "gpt-5", Usage(1000, 500), {"tier": "priority"}, "0.0125"),
        ("openai", "o3", Usage(1000, 500), {"at": "2025-06-09T23:59"}, "0.03"),
        ("openai", "o3", Usage(1000, 500), {"at": "2025-06-10T00:00"}, "0.006"),
        ("anthropic", "claude-haiku-4-5", Usage(1000, 0, extra_units={"web_search": 2}), {}, "0.021"),
        (
            "anthropic",
            "claude-haiku-4-5",
            Usage(1000, 0, other_models={"claude-sonnet-4-5": {"input": 1000}}),
            {},
            "0.004",
        ),
        ("azure", "prod-chat", Usage(1000, 500), {}, "0.0075"),
    ],
)
def test_table_prices(provider, model, usage, conditions, cost):
    call = priced(model, usage, provider, **conditions)
    assert (call.cost, call.currency, call.cost_source) == (cost, "USD", "table")
    assert sum(map(line_amount, call.cost_lines)) == Decimal(cost) and call.price_version.startswith("genai-prices")


def test_the_rate_is_the_one_at_the_calls_time():
    million = Usage(1_000_000, 0)
    assert [priced("dated", million, at=at).cost for at in ("2026-05-31T23:59", "2026-06-01T00:00")] == ["5", "4"]
    clocks = ("16:29", "16:30", "00:29", "00:30")
    assert [priced("nightly", million, at=f"2026-06-01T{clock}").cost for clock in clocks] == ["2", "1", "1", "2"]


def test_the_order_of_sources():
    named = Usage(1000, 500, charge="0.5")
    assert [(call.cost, call.cost_source) for call in (priced("thinker", named), priced("gpt-4o", named))] == [
        ("0.002", "config"),
        ("0.5", "provider"),
    ]


def test_nothing_is_priced_by_guesswork():
    assert priced("gpt-4o", Usage(1000, 500), provider=None).cost is None
    assert priced("gpt-4o", Usage(1000, 500), provider="local").cost == "0"
    assert (priced("half", Usage(1000, 500)).cost, priced("half", Usage(1000, 500)).flags) == (
        None,
        ("price_incomplete",),
    )


@given(st.lists(st.integers(0, 10**12), min_size=6, max_size=6))
def test_no_token_is_charged_twice_and_no_cost_is_negative(numbers):
    *parts, hour = numbers
    call = priced("claude-haiku-4-5", Usage(*parts, extra_units={"cache_write_1h": hour}), "anthropic")
    assert sum(line.quantity for line in call.cost_lines) == parts[0] + parts[1]
    assert all(line.quantity > 0 for line in call.cost_lines) and Decimal(call.cost) >= 0


@pytest.mark.parametrize(
    ("model", "usage", "tokens", "cost"),
    [
        ("yuan", counts(1200, 300), (1200, 300), "0.0018 CNY"),
        ("cached", counts(2006, 300, prompt_tokens_details={"cached_tokens": 1920}), (2006, 300), "0.005615 USD"),
        (
            "written",
            counts(2000, 0, prompt_tokens_details={"cached_tokens": 500, "cache_write_tokens": 300}),
            (2000, 0),
            "0.004875 USD",
        ),
        (
            "thinker",
            counts(12, 2, total_tokens=331, completion_tokens_details={"reasoning_tokens": 317}),
            (12, 319),
            "0.00065 USD",
        ),
        (
            "thinker",
            counts(12, 319, total_tokens=331, completion_tokens_details={"reasoning_tokens": 317}),
            (12, 319),
            "0.00065 USD",
        ),
        ("tiered", counts(200_000, 1000), (200_000, 1000), "0.615 USD"),
        ("tiered", counts(200_001, 1000), (200_001, 1000), "1.222506 USD"),
        ("free", counts(10, 10), (10, 10), "0 USD"),
    ],
)
def test_the_users_own_prices(proxy, provider, model, usage, tokens, cost):
    provider.script = replies.chat(usage=usage, model=model)
    reply = proxy.chat(model)
    call = proxy.booked(reply)
    assert reply.headers["x-tallygate-cost"] == f"{call.cost} {call.currency}" == cost
    assert ((call.prompt_tokens, call.completion_tokens), call.native_usage) == (tokens, usage)


def test_anthropics_form_costs_the_same(proxy, provider):
    usage = {
        "input_tokens": 1200,
        "cache_read_input_tokens": 500,
        "cache_creation_input_tokens": 300,
        "output_tokens": 0,
    }
    provider.script = [
        replies.whole(replies.message_body(usage=usage, model="written")),
        replies.message_stream(usage, "written"),
    ]
    for stream in (False, True):
        call = proxy.booked(proxy.post("/v1/messages", {"model": "written", "stream": stream}))
        assert (call.prompt_tokens, call.cost) == (2000, "0.004875")


def test_calls_and_tool_calls_have_prices(proxy, provider):
    provider.script = [replies.chat(model="agent", tools=[("search", "{}")] * n) for n in (3, 2, 1, 0)]
    assert sum(Decimal(proxy.booked(proxy.chat("agent")).cost) for _ in range(4)) == Decimal("0.02")


def test_the_served_tier_counts(proxy, provider):
    provider.script = [
        replies.chat(usage=counts(1000, 1000), model="flexible", service_tier=t) for t in ("flex", "default")
    ]
    assert [proxy.booked(proxy.chat("flexible", service_tier="flex")).cost for _ in range(2)] == ["0.005", "0.01"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("asked", "answered", "cost"),
    [
        ("alias", "gpt-4o", "0.0075"),
        ("alias", "thinker", "0.002"),
        ("thinker", "gpt-4o", "0.002"),
        ("free", "thinker", "0.002"),
    ],
)
def test_a_price_on_either_name_applies(proxy, provider, stream, asked, answered, cost):
    provider.script = replies.chat_stream(model=answered) if stream else replies.chat(model=answered)
    call = proxy.booked(proxy.chat(asked, stream=stream))
    assert (call.request_model, call.model, call.cost) == (asked, answered, cost)


def test_usage_that_does_not_add_up_is_kept_and_flagged(proxy, provider):
    provider.script = replies.chat(usage=counts(7, 0, prompt_tokens_details={"cached_tokens": 163}), model="cached")
    call = proxy.booked(proxy.chat("cached"))
    assert (call.cache_read_tokens, call.flags, call.cost) == (163, ("usage_inconsistent",), "0.00000875")


@pytest.mark.parametrize("usage", [None, counts(0, 0), {"prompt_tokens": "many"}])
def test_missing_usage_is_estimated(proxy, provider, usage):
    provider.script = replies.chat("2 + 2 = 4", usage=usage)
    call = proxy.booked(proxy.chat())
    assert (call.usage_source, call.prompt_tokens, call.completion_tokens, call.cost) == ("estimated", 8, 7, "0.00009")


def test_a_bare_total_is_split_by_counting_the_prompt(proxy, provider):
    provider.script = replies.chat(usage={"total_tokens": 1500})
    call = proxy.booked(proxy.chat())
    assert (call.usage_source, call.prompt_tokens, call.completion_tokens) == ("estimated", 8, 1492)


def test_a_price_that_is_only_a_tool_fee_is_flagged():
    assert priced("tools-only", Usage(1000, 500)).flags == ("tokens_not_priced",)
