import pytest

from tallygate.proxy import max_chunks
from tallygate.proxy.context.windows import declared_windows
from tests.support import replies
from tests.support.process import eventually
from tests.support.recorded import needs_recordings, rows

WORDS = " word" * 100


@pytest.fixture(scope="module")
def proxy(launch_shared, module_provider, second_provider):
    second_provider.models = {"data": [{"id": "served", "max_model_len": 300}, {"id": "pinned", "max_model_len": 300}]}
    upstreams = {
        "main": {"base_url": module_provider.url, "provider": "openai", "models": ["gpt-*"]},
        "own": {"base_url": second_provider.url},
    }
    models = {"pinned": {"context_window": 5000}, "gpt-4o-small": {"context_window": 350}}
    return launch_shared({"upstreams": upstreams, "models": models, "context": {"on_overflow": "trim"}})


def say(role, text=WORDS, **more):
    return {"role": role, "content": text} | more


def test_the_config_outranks_the_model_list_and_the_table_only_warns(proxy, provider):
    assert proxy.chat("served", WORDS * 5).status_code == 400
    assert proxy.booked(proxy.chat("pinned", WORDS * 5)).context_window == 5000
    reply = proxy.chat("gpt-4o", WORDS * 1300)
    assert (reply.status_code, reply.headers["x-tallygate-context"], proxy.booked(reply).context_window) == (
        200,
        "over",
        128_000,
    )


def test_each_way_of_declaring_a_window():
    assert declared_windows({"data": [{"id": "a", "context_length": 8}, {"id": "b"}]}) == {"a": 8}
    assert declared_windows({"data": [{"id": "a", "meta": {"n_ctx": 2048, "n_ctx_train": 8192}}]}) == {"*": 2048}


def test_a_list_that_a_caller_fetches_is_learnt(proxy, provider):
    provider.script = [replies.whole({"data": [{"id": "gpt-own", "context_length": 100}]})]
    proxy.booked(proxy.http.get("/to/main/v1/models"))
    assert proxy.chat("gpt-own", WORDS * 2).status_code == 400


def test_truncation_auto_only_warns(proxy, provider):
    reply = proxy.post("/v1/responses", {"model": "gpt-4o-small", "input": [say("user")] * 5, "truncation": "auto"})
    assert reply.headers["x-tallygate-context"] == "over" and len(provider.last.json["input"]) == 5


def test_trim_drops_the_oldest_turns_and_keeps_tool_calls_with_their_results(proxy, provider):
    asks = {"tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}]}
    messages = [
        *(say("system", "Be brief"), say("user"), say("assistant", None, **asks), say("user", "Hurry")),
        *(say("tool", tool_call_id="c"), say("developer", "No jokes"), say("assistant", "Done"), say("user", "More")),
        *(say("assistant"), say("user")),
    ]
    reply = proxy.chat("gpt-4o-small", messages)
    assert provider.last.json["messages"] == [messages[n] for n in (0, 5, 7, 8, 9)]
    assert (reply.headers["x-tallygate-context"], proxy.booked(reply).trimmed["messages"]) == ("trimmed", 5)


def test_trim_never_cuts_at_an_anthropic_tool_result(proxy, provider):
    use, result = {"type": "tool_use", "id": "c", "name": "f", "input": {}}, {"type": "tool_result", "tool_use_id": "c"}
    messages = [
        say("user", WORDS * 4),
        say("assistant", [use]),
        say("user", [result, {"type": "text", "text": "Go on"}]),
    ]
    body = {"model": "gpt-4o-small", "max_tokens": 5, "system": "Be brief"}
    assert proxy.post("/v1/messages", body | {"messages": messages}).status_code == 400
    proxy.post("/v1/messages", body | {"messages": [*messages, say("assistant", "Done"), say("user", "More")]})
    assert provider.last.json == body | {"messages": [say("user", "More")]}


def test_trim_drops_a_responses_call_with_its_reasoning(proxy, provider):
    call, output = (
        {"type": "function_call", "call_id": "c", "name": "f"},
        {"type": "function_call_output", "call_id": "c", "output": WORDS * 4},
    )
    proxy.post(
        "/v1/responses",
        {"model": "gpt-4o-small", "input": [say("user"), {"type": "reasoning"}, call, output, say("user")]},
    )
    assert provider.last.json["input"] == [say("user"), say("user")]


def test_a_silently_cut_prompt_is_flagged_and_the_estimators_error_is_reported(launch, provider):
    evaluation = {"sample_rate": 1, "evaluators": ["tests.support.evaluators:Echo"]}
    config = {"upstreams": {"main": {"base_url": provider.url}}, "models": {"known": {"context_window": 1600}}}
    proxy = launch(config | {"evaluation": evaluation})
    cut, spaces, whole = (
        proxy.chat("llama", WORDS * 60),
        proxy.chat("llama", " " * 30_000),
        proxy.chat("known", WORDS * 11),
    )
    assert [proxy.booked(reply).flags for reply in (cut, spaces, whole)] == [("prompt_truncated",), (), ()]
    assert proxy.booked(proxy.chat("qwen", "年假按工作日计算，" * 350, user="zh")).flags == ("prompt_truncated",)
    assert proxy.scores(cut)["echo"].reason == "skipped_prompt_truncated"
    known, llama, _ = proxy.json("report", "context")["rows"]
    assert (known["compared"], known["mean_error"], known["near_window"], llama["truncated"]) == (
        1,
        pytest.approx(0.107),
        1,
        1,
    )
    assert [call["model"] for call in proxy.json("calls", "--near-window")] == ["known"]
    assert eventually(lambda: proxy.json("calls", "--flag", "prompt_truncated"))[-1]["id"] == proxy.booked(cut).id


def test_budget(proxy):
    assert max_chunks(8000, 1000, 200, 400) == 17 and max_chunks(100, 1000, 0, 1) == 0
    assert proxy.json("budget", "--window", 8000, "--reserve", 1000, "--system", 200, "--chunk", 400) == {
        "max_chunks": 17
    }
    for name, words in (("system.txt", 20), ("a.md", 10), ("b.md", 40)):
        (proxy.folder / name).write_text(" word" * words, encoding="utf-8-sig")
    assert proxy.json("budget", "--model", "served", "--system", "system.txt", "a.md", "b.md") == {"max_chunks": 7}
    assert "at least one token" in proxy.mistake("budget", "--window", 1, "--chunk", 0)


@pytest.mark.slow
@needs_recordings
def test_counts_against_recorded_requests(launch, provider):
    recorded = [row for row in rows() if row["expected"]]
    models, caps = {}, ("max_tokens", "max_completion_tokens", "max_output_tokens")
    for row in recorded:
        window = int(row["expected"]["prompt_tokens"] * 1.1) + 100 + sum(row["request"].get(name) or 0 for name in caps)
        models[row["id"]] = {"context_window": window, "same_as": row["request"]["model"]}
    proxy = launch({"models": models})
    errors = {}
    for row in recorded:
        # The padding makes the body too long for its byte length to settle the matter.
        body = row["request"] | {"model": row["id"], "padding": " " * models[row["id"]]["context_window"]}
        reply = proxy.post(f"/v1/as{row['path']}", body)
        assert reply.status_code == 200, row["id"]
        if is_openai_text_chat(row):
            errors[row["id"]] = (reply, row["expected"]["prompt_tokens"])
    missed = {
        name for name, (reply, tokens) in errors.items() if abs(proxy.booked(reply).counted_prompt_tokens - tokens) > 1
    }
    # That request's recorded text alone has more tokens than the API counted, so it is not the text that was sent.
    assert len(errors) > 35 and missed == {"d13e33618683"}


def is_openai_text_chat(row):
    request = row["request"]
    if (row["provider_host"], row["path"]) != ("api.openai.com", "/v1/chat/completions"):
        return False
    parts = [
        part
        for message in request["messages"]
        if isinstance(message.get("content"), list)
        for part in message["content"]
    ]
    is_text = (
        all(part["type"] == "text" for part in parts) and not request.get("tools") and "response_format" not in request
    )
    return is_text and request["model"] != "o1-mini" and "search" not in request["model"]
