"""Advice, the split of tokens and a prompt's version, for the APIs that have forms of their own."""

from itertools import count

import pytest

from tests.support import bedrock_replies, native_replies, replies
from tests.support.wasteful_apps import prose, user

CLAUDE, NOVA = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "us.amazon.nova-pro-v1:0"
RULES = prose("rules", 3000)
TOKENS = 5000
_scenes = count()


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider):
    upstreams = {name: {"base_url": module_provider.origin, "provider": name} for name in ("google", "aws", "local")}
    upstreams["google"]["models"], upstreams["aws"]["models"] = "gemini-*", "us.*"
    upstreams["unnamed"] = {"base_url": module_provider.origin, "models": "qwen*"}
    return launch_shared({"upstreams": upstreams}, {"AWS_ACCESS_KEY_ID": "AKIDHELD", "AWS_SECRET_ACCESS_KEY": "held"})


def gemini(*system, question, tokens=TOKENS, **fields):
    body = {"systemInstruction": {"parts": [{"text": text} for text in system]}, **fields}
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 5, "totalTokenCount": tokens + 5}
    path = "/v1beta/models/gemini-2.5-flash:generateContent"
    return path, body | {"contents": [native_replies.said(question)]}, native_replies.gemini_body(usage=usage)


def ollama(*system, question, model="qwen3"):
    messages = [*({"role": "system", "content": text} for text in system), user(question)]
    reply = native_replies.ollama_body(usage={"prompt_eval_count": TOKENS, "eval_count": 5}) | {"model": model}
    return "/api/chat", {"model": model, "messages": messages, "stream": False}, reply


def converse(*system, question, model=CLAUDE, written=0):
    body = {"system": [{"text": text} for text in system], "messages": [bedrock_replies.said(question)]}
    usage = {"inputTokens": TOKENS - written, "cacheWriteInputTokens": written, "outputTokens": 5}
    return f"/model/{model}/converse", body, bedrock_replies.converse_body(usage=usage | {"totalTokens": TOKENS + 5})


def invoked_claude(*system, question):
    blocks = [{"type": "text", "text": text} for text in system]
    body = {"anthropic_version": "bedrock-2023-05-31", "system": blocks, "messages": [user(question)]}
    return f"/model/{CLAUDE}/invoke", body, replies.message_body(usage={"input_tokens": TOKENS, "output_tokens": 5})


def invoked_chat(*system, question):
    messages = [*({"role": "system", "content": text} for text in system), user(question)]
    return "/model/us.openai.gpt-oss-20b-1:0/invoke", {"messages": messages}, replies.chat_body()


@pytest.fixture
def report(proxy, provider):
    def send_and_report(exchanges, kind="savings"):
        tag = f"scene={next(_scenes)}"
        for path, body, reply in exchanges:
            provider.script = replies.whole(reply)
            assert proxy.booked(proxy.post(path, body, {"x-tallygate-tags": tag})).outcome == "ok"
        return proxy.json("report", kind, "--where", f"tag:{tag}")["rows"]

    return send_and_report


@pytest.mark.parametrize(
    ("api", "options", "named"),
    [
        (converse, {}, "cachePoint"),
        (converse, {"model": NOVA}, "cachePoint"),
        (invoked_claude, {}, "cache_control"),
        (gemini, {}, "cachedContent"),
    ],
)
def test_advice_names_the_apis_own_field(report, api, options, named):
    [row] = report(api(RULES, question=f"Question {n}", **options) for n in range(4))
    fields = ("cachePoint", "cache_control", "cachedContent", "prompt_cache")
    assert [name for name in fields if name in row["advice"] + row["evidence"]] == [named]
    assert row["kind"] == "uncached_prefix" and float(row["amount"]) > 0


def test_unread_writes_on_converse_name_its_mark(report):
    [row] = report(converse(prose(n, 3000), question="Sum up.", written=TOKENS - 5) for n in range(4))
    assert row["kind"] == "unread_cache_write" and "`cachePoint`" in row["advice"]


def test_a_prefix_under_geminis_minimum_gets_no_advice(report):
    assert report(gemini(RULES, question=f"Question {n}", tokens=1900) for n in range(4)) == []


@pytest.mark.parametrize("model", ["llama3", "qwen3"])
def test_a_local_model_gets_no_advice_about_caching(report, model):
    assert report(ollama(f"It is {n}.\n{RULES}", question=f"Question {n}", model=model) for n in range(4)) == []


def test_held_content_is_history_and_asking_it_the_same_again_is_a_duplicate(report):
    exchange = gemini(question="Sum up.", cachedContent="cachedContents/a")
    [row] = report([exchange], "tokens")
    assert row["history"] > TOKENS - 10
    assert [(row["kind"], row["calls"]) for row in report([exchange] * 3)] == [("duplicate_request", 2)]


@pytest.mark.parametrize("api", [gemini, ollama, converse, invoked_claude, invoked_chat])
def test_a_change_to_a_later_part_of_the_system_prompt_is_a_new_version(proxy, provider, api):
    calls = []
    for ending in ("Be brief.", "Be thorough."):
        path, body, reply = api(RULES, ending, question="Hello")
        provider.script = replies.whole(reply)
        calls.append(proxy.booked(proxy.post(path, body)))
    assert calls[0].prompt_hash == calls[1].prompt_hash and calls[0].prompt_version != calls[1].prompt_version
