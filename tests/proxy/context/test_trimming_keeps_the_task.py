"""A conversation is written once, as a list of `Said` and `Ran`, and then spelt in each API."""

from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate.proxy.context.prompt_size import measure
from tallygate.proxy.context.trimming import plan_trim
from tallygate.proxy.context.vocabulary import Tokenizer
from tallygate.proxy.dialects import dialect_named

CONFIG = {"models": {"gpt-4o": {"context_window": 2000}}, "context": {"on_overflow": "trim"}}
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
every_api = pytest.mark.parametrize("api", PATHS)


class Said(NamedTuple):
    role: str
    text: str


class Ran(NamedTuple):
    """Tool calls that were made together, with their results."""

    ids: tuple
    result: str


SYSTEM, TASK, GO_ON = Said("system", "Be careful"), Said("user", "Fix the build"), Said("user", "Go on")


def ran(number, call_id=None):
    return Ran((call_id or f"call_{number}",), f"{number}" + " word" * 199)


def spelt(api, piece):
    if isinstance(piece, Said):
        return [{"role": piece.role, "content": piece.text}]
    ids, result = piece
    if api == "chat":
        calls = [{"id": each, "type": "function", "function": {"name": "f", "arguments": "{}"}} for each in ids]
        results = [{"role": "tool", "tool_call_id": each, "content": result} for each in ids]
        return [{"role": "assistant", "tool_calls": calls}, *results]
    if api == "responses":
        calls = [{"type": "function_call", "call_id": each, "name": "f", "arguments": "{}"} for each in ids]
        results = [{"type": "function_call_output", "call_id": each, "output": result} for each in ids]
        return [{"type": "reasoning", "summary": []}, *calls, *results]
    calls = [{"type": "tool_use", "id": each, "name": "f", "input": {}} for each in ids]
    results = [{"type": "tool_result", "tool_use_id": each, "content": result} for each in ids]
    return [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]


def body_of(api, pieces):
    items = [item for piece in pieces for item in spelt(api, piece)]
    if api == "messages":
        return {"model": "gpt-4o", "system": SYSTEM.text, "messages": items}
    return {"model": "gpt-4o", dialect_named(api).prompt_field: [*spelt(api, SYSTEM), *items]}


def forwarded(proxy, provider, api, body):
    reply = proxy.post(PATHS[api], body)
    assert (reply.status_code, reply.headers["x-tallygate-context"]) == (200, "trimmed")
    return provider.last.json


@every_api
@pytest.mark.parametrize("ending", [[], [GO_ON]], ids=["mid-loop", "go on"])
@pytest.mark.parametrize("call_id", [None, "call_0"])
def test_a_long_tool_loop_loses_its_oldest_calls(proxy, provider, api, ending, call_id):
    loop = [ran(number, call_id) for number in range(20)]
    sent = forwarded(proxy, provider, api, body_of(api, [TASK, *loop, *ending]))
    # A count with tool calls is an estimate, so 1,600 tokens are filled.
    assert sent == body_of(api, [TASK, *loop[-7:], *ending])


@every_api
@pytest.mark.parametrize("call_id", [None, "call_0"])
def test_repeated_ids_trim_as_distinct_ones_do(proxy, provider, api, call_id):
    turns = [[Said("user", f"Question {n}"), ran(n, call_id), Said("assistant", f"Answer {n}")] for n in range(12)]
    pieces = [*(piece for turn in turns for piece in turn), Said("user", "And now?")]
    assert forwarded(proxy, provider, api, body_of(api, pieces)) == body_of(api, pieces[6 * 3 :])


@every_api
def test_a_second_task_stays_too_and_a_task_that_cannot_fit_is_refused(proxy, provider, api):
    second, loop = Said("user", "Now the docs"), [ran(number) for number in range(20)]
    pieces = [TASK, *loop[:5], Said("assistant", "Fixed"), second, *loop[5:], GO_ON]
    assert forwarded(proxy, provider, api, body_of(api, pieces)) == body_of(api, [TASK, second, *loop[-7:], GO_ON])
    too_long = Said("user", " word" * 3000)
    assert proxy.post(PATHS[api], body_of(api, [too_long, *loop, GO_ON])).status_code == 400
    answered = [too_long, Said("assistant", "Read"), second, loop[0]]
    assert forwarded(proxy, provider, api, body_of(api, answered)) == body_of(api, answered[2:])


def test_results_of_calls_that_the_server_holds_stay_and_so_do_summaries(proxy, provider):
    loop = [item for number in range(20) for item in spelt("responses", ran(number))]
    held = {"type": "function_call_output", "call_id": "held", "output": "ok"}
    for first in (held, {"type": "compaction", "encrypted_content": "x"}):
        body = {"model": "gpt-4o", "previous_response_id": "resp_1", "input": [first, *loop]}
        assert forwarded(proxy, provider, "responses", body)["input"] == [first, *loop[-7 * 3 :]]


def test_a_call_that_is_not_counted_still_goes_with_its_result(proxy, provider):
    shell, output = ({"type": kind, "call_id": "s"} for kind in ("shell_call", "shell_call_output"))
    rounds = [[shell, *spelt("responses", ran(number)), output] for number in range(20)]
    items = [*spelt("responses", TASK), *(item for each in rounds for item in each)]
    sent = forwarded(proxy, provider, "responses", {"model": "gpt-4o", "input": items})
    assert sent["input"] == [items[0], *items[-7 * 5 :]]


texts = st.integers(1, 60).map(lambda words: " word" * words)
runs = st.builds(Ran, st.sampled_from([("call_0",), ("call_1",), ("call_0", "call_1")]), texts)
turns = st.tuples(texts, st.lists(runs, max_size=5), st.none() | texts)


def size_of(api, pieces):
    prompt = dialect_named(api).read_prompt(body_of(api, pieces))
    return prompt, measure(prompt, "gpt-4o", Tokenizer(None))


def kept_places(api, pieces, plan):
    """Fails if a piece, such as a call with its result, went only in part, or if the system prompt went."""
    position = 0 if api == "messages" else 1
    assert min(plan.positions) >= position
    kept = []
    for place, piece in enumerate(pieces):
        positions = set(range(position, position + len(spelt(api, piece))))
        position += len(positions)
        assert positions <= plan.positions or not positions & plan.positions
        if not positions & plan.positions:
            kept.append(place)
    return kept


@every_api
@settings(max_examples=100)
@given(st.lists(turns, min_size=1, max_size=5), st.floats(0.05, 0.99))
def test_what_must_stay_stays_and_no_more_goes_than_needed(api, turns, share):
    pieces, asked_at = [], []
    for question, loop, answer in turns:
        asked_at.append(len(pieces))
        pieces += [Said("user", question), *loop]
        if len(asked_at) < len(turns) and (answer or not loop):
            pieces.append(Said("assistant", answer or "Done"))
    prompt, size = size_of(api, pieces)
    room = int(size.total * share)
    plan = plan_trim(prompt, size, room)

    must_stay = {asked_at[-1], len(pieces) - 1}
    _, first_loop, first_answer = turns[0]
    is_carried_on = len(turns) == 2 and first_loop and not first_answer
    if sum(len(run.ids) for run in first_loop) > 1 or is_carried_on:
        must_stay.add(0)
    if size_of(api, [pieces[place] for place in sorted(must_stay)])[1].total > room:
        assert plan is None
        return
    kept = kept_places(api, pieces, plan)
    total = size_of(api, [pieces[place] for place in kept])[1].total
    assert must_stay <= set(kept) and pieces[kept[0]].role == "user"
    assert total == size.total - plan.tokens <= room

    # The oldest work goes first, and the newest of what went cannot be put back.
    work = [place for place in range(len(pieces)) if place not in asked_at]
    assert [place in kept for place in work] == sorted(place in kept for place in work)
    newest_dropped = max(set(range(len(pieces))) - set(kept))
    asked = max(place for place in asked_at if place <= newest_dropped)
    is_in_a_loop = sum(len(run.ids) for run in turns[asked_at.index(asked)][1]) > 1
    restored = {*kept, asked, newest_dropped} if is_in_a_loop else {*kept, *range(asked, newest_dropped + 1)}
    assert size_of(api, [pieces[place] for place in sorted(restored)])[1].total > room
