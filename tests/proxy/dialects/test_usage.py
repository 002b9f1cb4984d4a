"""Each provider's way of reporting usage, read into the normal form."""

import pytest

from tallygate.proxy.dialects.chat import Chat
from tallygate.proxy.dialects.messages import Messages
from tallygate.proxy.dialects.reply import Reply


def counts(prompt, completion, total=None, **more):
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": total or prompt + completion,
    } | more


def read(event):
    reply = Reply()
    Chat().read_event(event, reply)
    return Chat().read_usage(reply.native_usage)


@pytest.mark.parametrize(
    ("native", "expected"),
    [
        (counts(100, 20), (100, 20, None, None, None)),
        (
            counts(100, 20, prompt_tokens_details=None, completion_tokens_details={"reasoning_tokens": 0}),
            (100, 20, None, None, 0),
        ),
        (
            counts(100, 20, prompt_cache_hit_tokens=64, prompt_tokens_details={"cached_tokens": 64}),
            (100, 20, 64, None, None),
        ),
        (counts(100, 20, cached_tokens=30), (100, 20, 30, None, None)),
        (counts(100, 20, num_cached_tokens=30), (100, 20, 30, None, None)),
        (
            counts(100, 20, prompt_tokens_details={"cached_tokens": 0, "cache_creation_input_tokens": 90}),
            (100, 20, 0, 90, None),
        ),
        (counts(35, 12, 109), (35, 74, None, None, 62)),
        (counts(12, 1, 303, completion_tokens_details={"reasoning_tokens": 290}), (12, 291, None, None, 290)),
        (counts(9, 201, 585, prompt_tokens_details={"audio_tokens": 375}), (384, 201, None, None, None)),
        ({"total_tokens": 7}, (7, None, None, None, None)),
    ],
)
def test_chat_dialects(native, expected):
    usage = read({"usage": native})
    assert (usage.prompt, usage.completion, usage.cache_read, usage.cache_write, usage.reasoning) == expected
    assert usage.consistent


def test_usage_in_the_places_where_moonshot_and_groq_put_it():
    assert read({"choices": [{"delta": {}, "usage": counts(5, 6)}]}).completion == 6
    assert read({"choices": [], "x_groq": {"usage": counts(5, 6)}}).completion == 6


@pytest.mark.parametrize(
    "native",
    [
        counts(7, 1, prompt_tokens_details={"cached_tokens": 163}),
        counts(2168, 1, prompt_tokens_details={"cached_tokens": 2161, "cache_write_tokens": 2161}),
        counts(10, 10, completion_tokens_details={"reasoning_tokens": 11}),
        counts(10, 10, 15),
    ],
)
def test_usage_that_does_not_add_up_is_flagged(native):
    assert not read({"usage": native}).consistent


@pytest.mark.parametrize(
    ("more", "charge"),
    [
        ({"cost": 9.78e-05}, "0.0000978"),
        ({"cost": {"total_cost": 0.006}}, "0.006"),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, "0.021"),
        ({"cost_in_usd_ticks": 6306000}, "0.0006306"),
        ({"cost_in_usd_ticks": 0}, None),
        ({"cost": -1}, None),
    ],
)
def test_a_charge_that_the_provider_names(more, charge):
    assert read({"usage": counts(1, 1, **more)}).charge == charge


def test_anthropic_compactions_are_added_and_advisors_kept_apart():
    steps = [
        {"type": "compaction", "input_tokens": 10, "cache_read_input_tokens": 5000, "output_tokens": 200},
        {"type": "advisor_message", "model": "big", "input_tokens": 70, "output_tokens": 7},
        {"type": "message", "input_tokens": 300, "output_tokens": 40},
    ]
    usage = Messages().read_usage({"input_tokens": 300, "output_tokens": 40, "iterations": steps})
    assert (usage.prompt, usage.completion, usage.cache_read) == (5310, 240, 5000)
    assert usage.other_models == {"big": {"input": 70, "output": 7}}
