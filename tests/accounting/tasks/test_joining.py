"""Which calls are one task."""

import json
import secrets
import subprocess
import sys

import pytest

from tallygate.accounting.database import schema
from tests.support import agent_runs, replies
from tests.support.agent_model import AgentModel

LONG = "The kettle can be returned within thirty days, if it is unused and you still have the receipt for it. "


def test_runs_that_open_alike_stay_apart_however_long_they_get(chat):
    runs = [chat("Help me.") for _ in range(3)]
    for step in range(9):
        for run in runs[::-1] if step % 2 else runs:
            run.use(page=step)
    assert [run.task for run in runs] == [run.calls[0].id for run in runs]


def test_each_of_several_identical_openings_gets_one_successor(chat):
    opening = secrets.token_hex()
    runs = [chat(opening).answer("Hello!", then=f"I am {n}.") for n in range(3)]
    assert len({run.answer().answer().task for run in runs}) == 3


def test_tags_tell_identical_openings_apart(chat):
    opening = secrets.token_hex()
    runs = [chat(opening, headers={"x-tallygate-tags": f"n={n}"}).answer("Hello!") for n in range(3)]
    assert len({run.answer().task for run in runs[::-1]}) == 3


@pytest.mark.parametrize("example", ["positive", LONG])
def test_a_worked_example_joins_nothing_even_if_the_model_repeats_it(chat, example):
    runs = [chat("An example.", example, f"Case {n}.").answer(example) for n in range(3)]
    assert len({run.task for run in runs}) == 3


def test_no_link_or_name_crosses_users_or_keys(launch, chat):
    proxy = launch(serve="later")
    keys = [proxy.run("keys", "create", name).stdout.strip() for name in "ab"]
    proxy.start()
    owners = [{"authorization": f"Bearer {key}", "x-tallygate-user": user} for key in keys for user in "xy"]
    first = chat(proxy=proxy, headers=owners[0]).use()
    others = [chat(proxy=proxy, headers=owner) for owner in owners[1:]]
    for other in others:
        other.messages = list(first.messages)
        other.answer()
    named = [chat(proxy=proxy, headers=owner | {"x-tallygate-session": "run-1"}).answer() for owner in owners]
    assert len({run.task for run in [first, *others, *named]}) == 8
    assert "several tasks" in proxy.mistake("tasks", "run-1")


def test_the_app_can_name_a_task(chat, proxy, provider):
    trace = secrets.token_hex(16)
    claude_code = {"user_id": json.dumps({"device_id": "d", "session_id": "cc-1"})}
    for name, options in {
        "run-42": {"headers": {"x-tallygate-session": "run-42"}},
        trace: {"headers": {"traceparent": f"00-{trace}-{'1' * 16}-01"}},
        "cc-1": {"metadata": claude_code},
    }.items():
        assert chat(**options).answer().task == chat(**options).answer().task
        assert proxy.json("tasks", name)[0]["calls"] == 2
    alone = chat().answer()
    assert chat(headers={"x-tallygate-session": alone.task}).answer().task != alone.task


def test_what_frameworks_rewrite_does_not_matter(chat):
    run = chat().use(call_id="call_0", b="é", a=1)
    run.messages[1] = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "call_Made0UpByIt", "function": {"name": "look", "arguments": '{"a":1,"b":"é"}'}}],
    }
    run.answer("<think>Hm.</think>\n\nIt is\nthere. ")
    run.messages[3]["content"] = [{"type": "text", "text": "It is there."}]
    run.messages.insert(0, {"role": "system", "content": "Another agent takes over."})
    assert run.answer().task == run.calls[0].id


def test_a_history_may_be_trimmed_after_a_distinctive_reply(chat):
    run = chat()
    for step in range(3):
        run.use(page=step).answer(LONG + secrets.token_hex())
        del run.messages[:-2]
    assert run.answer().task == run.calls[0].id


@pytest.mark.parametrize("window", [3, 5])
def test_a_sliding_window_is_followed_through_short_answers(chat, window):
    runs = [chat(), chat()]
    for _ in range(6):
        for run in runs:
            run.answer("Yes.", then=f"Is {secrets.token_hex(6)} in stock?")
            del run.messages[:-window]
    assert [run.task for run in runs] == [run.calls[0].id for run in runs]


def test_a_short_answer_that_becomes_one_of_the_worked_examples_joins_nothing(chat):
    ticket = secrets.token_hex()
    runs = [chat(ticket).answer("spam")]
    runs += [chat("An example.", "ham", ticket, "spam", f"Case {n}.").answer("spam") for n in range(3)]
    assert len({run.task for run in runs}) == 4


def test_a_history_may_keep_an_answer_and_drop_the_steps_that_led_to_it(chat):
    run = chat().use().use(page=2).answer()
    del run.messages[1:-2]
    assert run.answer().task == run.calls[0].id


def test_a_shells_calls_are_followed_although_they_give_no_turn(proxy, provider):
    items, calls = [{"role": "user", "content": "List the files."}], []
    for _ in range(3):
        asked = [{"type": "shell_call", "call_id": f"call_{secrets.token_hex(12)}"} for _ in range(2)]
        provider.script = replies.whole(replies.response_body(output=asked))
        calls.append(proxy.post("/v1/responses", {"model": "gpt-4o", "input": items}))
        items += [*asked, *({"type": "shell_call_output", "call_id": call["call_id"]} for call in asked)]
    assert len({proxy.booked(call).task for call in calls}) == 1


def test_an_answer_that_is_asked_for_again_stays_in_its_task(chat):
    run = chat().answer("One.").answer("Two.")
    del run.messages[-2:]
    assert run.answer("Three.").answer().task == run.calls[0].id


def test_attempts_and_an_sdks_retries_share_a_task_and_are_no_loop(launch, chat, provider):
    proxy = launch({"upstreams": {"main": {"base_url": provider.url, "retry": {"attempts": 3, "backoff": 0.001}}}})
    run = chat("Hello", proxy=proxy)
    run.send(replies.error(503))
    again = chat("Hello", proxy=proxy, headers={"x-stainless-retry-count": "1"}).use()
    again.send([replies.error(503), replies.error(503), replies.chat()])
    again.calls  # noqa: B018 - waits for the books
    [task] = proxy.json("tasks")
    assert (task["calls"], task["looped"], task["outcome"]) == (7, False, "ok")


def test_replies_that_the_provider_keeps_are_followed(proxy, provider):
    def respond(reply_id, **fields):
        provider.script = replies.whole(replies.response_body(id=reply_id))
        return proxy.booked(proxy.post("/v1/responses", {"model": "gpt-4o", "input": "Go.", **fields})).task

    first, other = respond("resp_a"), respond("resp_b")
    assert first != other
    assert respond("resp_c", previous_response_id="resp_a") == respond("resp_d", previous_response_id="resp_c") == first
    assert respond("resp_e", conversation="conv_1") == respond("resp_f", conversation={"id": "conv_1"}) == "conv_1"


def test_a_streamed_message_that_the_app_had_begun_is_followed(proxy, provider):
    body = {"model": "gpt-4o", "stream": True, "messages": [{"role": "user", "content": secrets.token_hex()}]}
    body["messages"].append({"role": "assistant", "content": "Well:"})
    first = proxy.booked(proxy.post("/v1/messages", body))
    body["messages"][1:] = [{"role": "assistant", "content": "Well: Hello there"}, {"role": "user", "content": "And?"}]
    assert proxy.booked(proxy.post("/v1/messages", body)).task == first.id


@pytest.mark.parametrize("padding", ["", LONG * 20])
def test_a_plain_prompt_that_grows_is_followed(proxy, provider, padding):
    def complete(prompt):
        return proxy.booked(proxy.post("/v1/completions", {"model": "gpt-4o", "prompt": prompt})).task

    prompt = f"{padding}Q: {secrets.token_hex()}\nA: "
    assert complete(prompt) == complete(f"{prompt}Hello there\nSeen: this\nand that\nA: ")
    assert complete(prompt) != complete(f"{prompt}Something else\nA: ")


def test_the_links_hold_no_text(chat, proxy):
    run = chat("My secret question", user="someone").use("look", "a secret result", word="secret").answer("A secret.")
    assert run.task
    assert "secret" not in str([proxy.database.query(f"SELECT * FROM {name}") for name in ("_task_links", "_tasks")])


def test_forgetting_takes_a_tasks_name_and_links(launch, chat):
    proxy = launch({"caps": [{"amount": 9, "per": "task"}], "cap_check": {"wait": 5}})
    run = chat(proxy=proxy, headers={"x-tallygate-session": "ticket-77"}).use().use(page=2)
    run._headers = None
    assert run.use(page=3).answer().task == "ticket-77"
    proxy.run("forget", "--session", "ticket-77")
    ids = [call.id for call in run.calls]
    assert [call.task for call in run.calls] == [*ids[:3], ids[2]]
    assert sorted(proxy.database.query("SELECT request_id FROM _task_links")) == [(ids[2],), (ids[3],)]
    assert sorted(task["calls"] for task in proxy.json("tasks")) == [1, 1, 2]
    assert "ticket-77" not in str([proxy.database.query(f"SELECT * FROM {name}") for name in schema.tables()])


def test_a_run_that_the_cache_answers_is_a_task_of_its_own(launch, chat):
    proxy = launch({"cache": {"ttl": 60}})
    runs = [chat("Help me.", proxy=proxy, temperature=0).use(call_id="call_Ab12Cd34Ef").answer() for _ in range(2)]
    assert ["cache_hit" in call.flags for run in runs for call in run.calls] == [False, False, True, True]
    assert runs[0].task != runs[1].task


@pytest.mark.slow
@pytest.mark.no_sql
def test_a_real_frameworks_runs_are_told_apart_across_workers(launch, provider):
    provider.script = model = AgentModel()
    proxy = launch({"listen": {"port": 0, "workers": 2}})
    subprocess.run(
        [sys.executable, "-P", agent_runs.__file__, proxy.url, "20", "own", "langchain-executor"], check=True
    )
    proxy.stop()
    assert model.share_right(proxy.calls(len(model.run_of))) == 1


def test_a_reply_with_very_many_tool_calls_is_carried_on_from(chat):
    run = chat()
    for _ in range(2):
        function = {"name": "look", "arguments": "{}"}
        calls = [{"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function} for _ in range(170)]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
        run.send(replies.chat(choices=[{"index": 0, "message": message, "finish_reason": "tool_calls"}]))
        run.messages += [message, *({"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in calls)]
    assert run.answer().task == run.calls[0].id
