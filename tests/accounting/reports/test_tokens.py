"""What prompt tokens were spent on, and the hash of the whole system prompt."""

import base64
from datetime import UTC, datetime

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st

from tallygate.accounting.shape import PARTS, Shape, whole_tokens
from tests.support import replies
from tests.support.books import book, call_at
from tests.support.wasteful_apps import block, chat, claude, prose, records, tool, user

RULES, EARLIER, RESULT, PASSAGE, QUESTION = (prose(n, words) for n, words in enumerate((600, 900, 1200, 1500, 120)))


def split(proxy, request, name):
    path, body = request
    proxy.booked(proxy.post(path, body, {"x-tallygate-tags": f"feature={name}"}))
    rows = proxy.json("report", "tokens", "--by", "tag:feature")["rows"]
    [row] = [row for row in rows if row["tag:feature"] == name]
    assert sum(row[part] for part in PARTS) == row["prompt_tokens"] == 1000 and row["estimated"] is True
    return row


def agents_step(api):
    asked = f"<context>\n{PASSAGE}\n</context>\n{QUESTION}"
    if api == "chat":
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        answer = {"role": "assistant", "tool_calls": [call]}
        return chat(RULES, user(EARLIER), answer, {"role": "tool", "tool_call_id": "c", "content": RESULT}, user(asked))
    if api == "messages":
        answer = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]}
        result = {"type": "tool_result", "tool_use_id": "c", "content": RESULT}
        document = {"type": "document", "source": {"type": "text", "data": PASSAGE}}
        return claude(RULES, user(EARLIER), answer, user([result, document, block(QUESTION)]))
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    items = [user(EARLIER), call, {"type": "function_call_output", "call_id": "c", "output": RESULT}, user(asked)]
    return "/v1/responses", {"model": "gpt-4o", "instructions": RULES, "input": items}


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_each_api_is_split_as_a_tokenizer_would(proxy, api):
    texts = {"system": RULES, "history": EARLIER, "tool_results": RESULT, "context": PASSAGE, "new_turn": QUESTION}
    counts = {part: len(tiktoken.get_encoding("o200k_base").encode(text)) for part, text in texts.items()}
    row = split(proxy, agents_step(api), api)
    expected = {part: 1000 * tokens / sum(counts.values()) for part, tokens in counts.items()}
    assert {part: row[part] for part in texts} == pytest.approx(expected, rel=0.1)


def test_figures_and_punctuation_get_their_due(proxy):
    rules, rows = (len(tiktoken.get_encoding("o200k_base").encode(text)) for text in (RULES, records(1, 25)))
    row = split(proxy, chat(RULES, user(records(1, 25))), "dense")
    assert row["new_turn"] == pytest.approx(1000 * rows / (rules + rows), rel=0.15)


CONTEXTS = {
    "heading": chat(None, user(f"Answer from this.\nContext:\n{PASSAGE}\n\n{QUESTION}")),
    "question": chat(None, user(f"## Sources\n{PASSAGE}\nQuestion: {QUESTION}")),
    "system": chat(f"Answer.\nContext information is below.\n---\n{PASSAGE}", user(QUESTION)),
    "chinese": chat(None, user(f"【参考资料】\n{PASSAGE}\n问题：{QUESTION}")),
    "declared": chat(PASSAGE, user(QUESTION), tallygate={"context": [PASSAGE, "Retrieved, and never sent."]}),
}


@pytest.mark.parametrize("name", CONTEXTS)
def test_retrieved_context_is_told_from_the_question(proxy, name):
    row = split(proxy, CONTEXTS[name], name)
    assert row["context"] == pytest.approx(925, abs=15) and row["new_turn"] == pytest.approx(75, abs=15)


def test_tools_held_history_and_what_cannot_be_seen(proxy):
    assert split(proxy, chat(None, user("Hi"), tools=[tool("a")]), "tools")["tools"] > 980
    held = {"model": "gpt-4o", "previous_response_id": "resp_1", "input": "Go on"}
    assert split(proxy, ("/v1/responses", held), "held")["history"] > 990
    sound = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    assert split(proxy, chat(None, user([block("Hi \ud800"), sound])), "sound")["unknown"] > 990


def test_calls_that_were_never_examined_are_unknown(proxy):
    book(proxy.database, [call_at(datetime.now(UTC), tags={"feature": "old"})])
    proxy.booked(proxy.chat(headers={"x-tallygate-tags": "feature=old"}))
    [row] = proxy.json("report", "tokens", "--where", "tag:feature=old")["rows"]
    assert (row["unknown"], row["new_turn"], row["examined_calls"]) == (1000, 1000, 1)
    shown = proxy.run("report", "tokens", "--where", "tag:feature=old")
    assert "~50%" in shown.stdout and "estimate" in shown.stderr


def test_a_shape_is_small_and_holds_no_text(proxy, provider):
    provider.script = replies.chat(usage={"prompt_tokens": 25_000, "completion_tokens": 1})
    call = proxy.booked(proxy.post(*chat("zebra crossing\n" * 7000, user("zebra"))))
    assert len(call.prompt_shape) < 500 and b"zebra" not in base64.b64decode(call.prompt_shape)
    [listed] = proxy.json("calls", call.id)
    assert sum(listed["prompt_shape"]["estimated_tokens"].values()) == 25_000


@given(st.lists(st.integers(0, 10**7), min_size=6, max_size=6), st.sampled_from([None, 2, 6]), st.integers(1, 10**9))
def test_the_parts_always_add_up(sizes, unseen, total):
    parts = whole_tokens(Shape(1, sizes, unseen=unseen).tokens(total), total)
    assert sum(parts.values()) == total and min(parts.values()) >= 0


def test_cost_and_pass_rate_can_be_compared_across_a_change_late_in_the_prompt(launch):
    proxy = launch({"evaluation": {"sample_rate": 1, "evaluators": ["refusal"]}})
    second = {"role": "developer", "content": "Be brief."}
    billing = block("x-anthropic-billing-header: cch=1")
    requests = [chat(RULES, user("a")), claude([billing, block(RULES)], user("b")), chat(RULES, second, user("c"))]
    sent = [proxy.post(path, body | {"tallygate": {"expect_refusal": True}}) for path, body in requests]
    calls = [proxy.booked(reply) for reply in sent if proxy.scores(reply)]
    assert len({call.prompt_hash for call in calls}) == 1
    for kind, counted in (("cost", "calls"), ("quality", "n")):
        rows = proxy.json("report", kind, "--by", "prompt_version")["rows"]
        expected = {calls[0].prompt_version: 2, calls[2].prompt_version: 1}
        assert {row["prompt_version"]: row[counted] for row in rows} == expected
