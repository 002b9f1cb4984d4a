import json

import pytest

from tests.support import replies

pytestmark = pytest.mark.sql


def looping(calls):
    return [place for place, call in enumerate(calls) if "loop" in call.flags]


@pytest.mark.parametrize(
    ("steps", "flagged"),
    [
        ("a1 a1", []),
        ("a1 a1 a1 a1 b1", [3, 4]),
        ("a1 b1 a1 b1 a1 b1", [5, 6]),
        ("a1 b1 c1 d1 e1 f1 " * 2 + "a1", [13]),
        ("a1 a2 a1 a2 a1", [5]),
        ("a1 a2 a3 a4 a5", []),
        ("a1 w0 a2 w0 a2 w0 a3 w0 a4", []),
        ("a1 a2 a3 a3 a3", [5]),
        ("a1 b1 c1 d1", []),
    ],
)
@pytest.mark.parametrize("history", ["whole", "trimmed"])
def test_what_is_a_loop(chat, steps, flagged, history):
    """Each step is an argument and its result. The flag is on the call that brings the result."""
    run = chat()
    for argument, result in steps.split():
        run.use("look", f"{'x' * 3000}{result}{'x' * 3000}", word=argument)
        if history == "trimmed":
            del run.messages[1:-2]
    assert looping(run.answer().calls) == flagged


def test_a_tool_that_is_used_anew_for_each_question_is_no_loop(chat):
    run = chat()
    for _ in range(4):
        run.use().answer()
    assert looping(run.calls) == []


@pytest.mark.parametrize("history", ["whole", "trimmed"])
def test_a_chat_that_answers_through_a_tool_is_no_loop_and_a_nudge_hides_none(chat, history):
    def say(run, words):
        run.messages.append({"role": "user", "content": words})
        if history == "trimmed":
            del run.messages[1:-3]

    talk, stuck, busy = chat(), chat(), chat()
    for turn in range(4):
        say(talk.use("profile").use("final_result", "Processed.", answer="Yes."), f"Question {turn}?")
        say(stuck.use(), "Go on.")
        say(busy.use(page=turn), "Go on.")
    assert [looping(run.answer().calls) for run in (talk, stuck, busy)] == [[], [3, 4], []]


def test_a_loop_shows_in_a_history_that_began_elsewhere(chat, proxy):
    run = chat().use().use().use()
    other = chat(user="another")
    other.messages = run.messages
    assert looping(other.answer().calls) == [0]
    assert other.task in [task["task"] for task in proxy.json("tasks", "--looped")]


@pytest.mark.parametrize("held_by", ["previous_response_id", "conversation"])
def test_a_loop_shows_where_the_provider_keeps_the_history(proxy, provider, held_by):
    body, calls = {"model": "gpt-4o", "input": "Go."}, []
    if held_by == "conversation":
        body["conversation"] = "conv_loop"
    for step in range(5):
        output = [{"type": "function_call", "call_id": f"c{step}", "name": "look", "arguments": "{}"}]
        provider.script = replies.whole(replies.response_body(id=f"{held_by}{step}", output=output))
        calls.append(proxy.post("/v1/responses", body))
        body["input"] = [{"type": "function_call_output", "call_id": f"c{step}", "output": "nothing"}]
        if held_by == "previous_response_id":
            body[held_by] = f"{held_by}{step}"
    assert looping(map(proxy.booked, calls)) == [3, 4]


def statuses(run):
    return [reply.status_code for reply in run.replies]


def test_a_cap_per_task_stops_a_runaway_in_any_process_and_nobody_else(launch, chat):
    # Each call costs 0.0075, and holds far less.
    first = launch({"caps": [{"amount": 0.02, "period": "total", "per": "task"}], "cap_check": {"wait": 5}})
    second = launch(first.config | {"database": first.location})
    run = chat("Help me.", proxy=first, max_tokens=10)
    for proxy in (first, second, first, second, first):
        run._proxy = proxy
        run.use()
        if run.replies[-1].is_error:
            del run.messages[-2:]
    assert statuses(run) == [200, 200, 200, 429, 429]
    refusal = run.replies[3]
    assert refusal.headers["x-should-retry"] == "false"
    assert (
        f"0.02 USD in total per task for {run.calls[0].id!r}: 0.0225 USD is spent" in refusal.json()["error"]["message"]
    )
    assert statuses(chat("Help me.", proxy=first, max_tokens=10).use().use()) == [200, 200]
    assert statuses(chat("An example.", "yes", "A case.", proxy=first, max_tokens=10).answer()) == [200]
    fullest = first.json("caps")[0]
    assert (fullest["who"], fullest["spent"]) == (run.calls[0].id, "0.0225")


def test_a_cap_per_session_binds_each_session_and_no_call_without_one(launch):
    proxy = launch({"caps": [{"amount": 0.01, "period": "day", "per": "Session"}], "cap_check": {"wait": 5}})

    def ask(**headers):
        reply = proxy.chat(max_tokens=10, headers={f"x-tallygate-{name}": value for name, value in headers.items()})
        return proxy.booked(reply).status

    assert [ask(session="a", user="x") for _ in range(3)] == [200, 200, 429]
    assert [ask(session="b", user="x"), ask(session="a", user="y"), ask(), ask(), ask()] == [200] * 5
    assert json.loads(proxy.run("caps", "--format", "json").stdout)[0]["spent"] == "0.015"
