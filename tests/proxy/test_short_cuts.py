"""Each short cut on the way of a call gives what the general code gives."""

import json
import random
from itertools import pairwise
from unittest import mock

import yaml
from msgspec.structs import replace
from multidict import CIMultiDict

from tallygate.accounting.call import Call, Usage
from tallygate.accounting.prices.pricing import Pricer
from tallygate.config import Config
from tallygate.proxy.dialects.chat import Chat
from tallygate.proxy.dialects.reply import Reply
from tallygate.proxy.dialects.usage.openai import openai_usage
from tallygate.proxy.dialects.usage.plain import plain_usage
from tallygate.proxy.exchange import Caller, Incoming, Request
from tallygate.proxy.front_door.routes import find_route
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import UpstreamSettings
from tallygate.proxy.tasks import hashes
from tallygate.proxy.upstream import key_guard
from tallygate.proxy.upstream.attempt import Attempt
from tallygate.proxy.upstream.meter import StreamMeter
from tallygate.proxy.upstream.upstreams import Upstream
from tallygate.service.prices import Prices

MODELS = yaml.safe_load("""
  yuan: {price: {currency: CNY, per: 3, input: 0.001, output: 0.002}}
  agent: {price: {per_call: 0.002, per_tool_call: 0.002, input: 1, output: 2}}
  tiered: {price: [{above_prompt_tokens: 500, input: 6, output: 22.5}, {input: 3, output: 15}]}
  flexible: {price: [{service_tier: flex, input: 1, output: 4}, {input: 2, output: 8}]}
  free: {price: {input: 0, output: 0}}
  half: {price: {input: 1}}
  extras: {rates: {input: {rate: 1}, output: {rate: 2}}}
  prod-chat: {same_as: gpt-4o-search-preview}
""")


def request_with(headers=(), query=""):
    return Request(Incoming("POST", find_route("POST", "/v1/chat/completions"), query, CIMultiDict(headers)))


def test_plain_usage_is_read_as_any_other():
    dice, taken = random.Random(1), 0

    def count():
        return dice.choice([0, 0, 0, 3, 70, 900] * 6 + [None, -1, 2.0, "5", True, 10**13, {}])

    def some(*names):
        return {name: count() for name in names if dice.random() < 0.4}

    for _ in range(4000):
        usage = {"prompt_tokens": count(), "completion_tokens": count()}
        adds_up = {type(value) for value in usage.values()} == {int} and dice.random() < 0.9
        usage["total_tokens"] = sum(usage.values()) if adds_up else count()
        usage["prompt_tokens_details"] = some("cached_tokens", "audio_tokens")
        usage["completion_tokens_details"] = some("reasoning_tokens", "audio_tokens", "rejected_prediction_tokens")
        if dice.random() < 0.1:
            dice.choice([usage, usage["prompt_tokens_details"]])["new_tokens"] = 4
        if plain := plain_usage(usage):
            taken += 1
            assert plain == openai_usage(usage), usage
    assert 500 < taken < 3500


def test_a_plain_call_is_priced_as_any_other():
    dice, pricer = random.Random(2), Prices.of(Config.model_validate({"models": MODELS})).pricer
    names = [*MODELS, "gpt-4o", "gpt-5", "gpt-4o-search-preview", "whisper-1", "text-embedding-3-small", "unknown"]
    moment, calls = "2026-12-01T12:00:00.000000Z", []
    for _ in range(2000):
        call = Call("id", moment, api=dice.choice(["chat", "other"]), completed_at=moment, outcome="ok")
        call.model, call.request_model = dice.choice(names), dice.choice(names)
        call.provider = dice.choice(["openai", "openai", "local", None])
        call.service_tier = dice.choice([None, "default", "default", "flex"])
        call.tool_calls = dice.choice([0, 2])
        parts = [dice.choice([None, 0] * 8 + [5]) for _ in range(3)]
        terms, charge = dice.choice([()] * 9 + [("region:eu",)]), dice.choice([None] * 9 + ["0"])
        counts = [dice.choice([None, 0, 7, 333, 300_001, 12]) for _ in range(2)]
        call.set_usage(Usage(*counts, *parts, terms=terms, charge=charge), "reported")
        calls.append(call)
    assert sum(pricer._price_plain(replace(call)) for call in calls) > 100
    in_full = [replace(call) for call in calls]
    for call in calls:
        pricer.price(call)
    with mock.patch.object(Pricer, "_price_plain", return_value=False):
        for call in in_full:
            pricer.price(call)
    assert calls == in_full


def test_keys_are_guarded_alike_with_and_without_the_short_cut():
    dice = random.Random(3)
    own = "tg-" + "0" * 48
    keys = ["sk-plain", "sk-proj-abcdefghij", "sk-ant-api03-abc", own, "Basic OnRnLWFi", f"note={own}", ""]
    names = ["Authorization", "authorization", "x-api-key", "X-Auth-Token", "Cookie", "User-Agent"]
    upstream = Upstream("main", UpstreamSettings(base_url="https://api.openai.com/v1"), "openai", None)

    def outcome(request):
        sent = CIMultiDict(request.incoming.headers)
        try:
            key_guard.check(request, upstream)
        except Refusal as refusal:
            return refusal.message
        return key_guard.withhold(request, upstream, sent), list(sent.items())

    requests = []
    for _ in range(2000):
        headers = [(dice.choice(names), dice.choice(keys)) for _ in range(dice.randrange(4))]
        requests.append(request_with(headers, dice.choice(["", "", f"key={dice.choice(keys)}"])))
        requests[-1].caller = dice.choice([None, Caller("app", [], {}, "active")])
    assert sum(key_guard._has_no_telling_key(request, upstream) for request in requests) > 200
    quick = [outcome(request) for request in requests]
    with mock.patch.object(key_guard, "_has_no_telling_key", return_value=False):
        assert [outcome(request) for request in requests] == quick


def test_an_answers_gist_is_the_same_with_and_without_its_middle():
    dice = random.Random(5)
    words = ["a", "word", "longer-words", "答案", " ", "\n\n", " " * 40]
    answers = [" ".join(dice.choices(words, [9, 9, 9, 3, 1, 1, 1], k=dice.randrange(400))) for _ in range(500)]
    quick = list(map(hashes.gist, answers))
    with mock.patch.object(hashes, "_ENOUGH_FOR_AN_END", 10**6):
        assert list(map(hashes.gist, answers)) == quick


def test_a_stream_is_read_alike_however_its_events_fall_into_chunks():
    dice = random.Random(4)
    deltas = [{"content": "word "}] * 6 + [{"reasoning_content": "hm"}, {"refusal": "no"}, {"content": None}]

    def read(chunks):
        reply = Reply()
        meter = StreamMeter(Attempt(request_with()), reply, 1 << 20, hides_usage=True)
        return b"".join(map(meter.feed, chunks)) + meter.flush(), vars(reply)

    for _ in range(200):
        events = [{"model": "m", "choices": [{"delta": dice.choice(deltas)}]} for _ in range(12)]
        events += [{"choices": [{"delta": {}, "finish_reason": "stop"}]}, {"choices": [], "usage": {"total_tokens": 9}}]
        frames = [b"data: %b\n\n" % json.dumps(event).encode() for event in events]
        whole = b"".join(frames)
        ends = [len(b"".join(frames[:count])) for count in range(len(frames))]
        cuts = sorted({0, len(whole), *dice.sample(ends, 5), *dice.sample(range(len(whole)), 2)})
        quick = read([whole[start:end] for start, end in pairwise(cuts)])
        with mock.patch.object(Chat, "read_plain_delta", return_value=False):
            assert read([whole]) == quick
