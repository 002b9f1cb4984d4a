from tests.support import replies
from tests.support.process import eventually

VERDICT = '{"reason": "It greets back.", "verdict": "yes"}'


def test_a_sampled_answer_is_judged_after_the_client_has_it(launch, provider):
    def script(seen):
        return (
            replies.chat(VERDICT, model="gpt-4o-mini", delay=1)
            if seen.json["model"] == "gpt-4o-mini"
            else replies.usual(seen)
        )

    provider.script = script
    proxy = launch(serve="later").start("serve", "--judge", "gpt-4o-mini", "--sample", "1")
    reply = proxy.chat(messages="Say hello", stream=True, headers={"authorization": "Bearer sk-caller"})
    assert len(provider.requests) == 1
    eventually(lambda: proxy.scores(reply))
    [score] = proxy.json("scores")
    call, judge_call = proxy.calls(2)
    assert (score["call_id"], score["evaluator"], score["verdict"], score["score"]) == (call.id, "relevancy", "pass", 1)
    assert (score["feedback"], score["judge_model"], score["context_source"]) == (
        "It greets back.",
        "gpt-4o-mini",
        "none",
    )
    assert (call.sample_probability, call.forced) == (1, False)
    assert (judge_call.kind, judge_call.parent_call_id, judge_call.cost) == ("judge", call.id, "0.00045")
    assert proxy.transcript(judge_call.id) is None and "authorization" not in provider.last.headers
    shown = provider.last.json["messages"][1]["content"]
    assert "Say hello" in shown and "Hello there" in shown


def test_with_evaluation_off_no_text_is_stored_anywhere(launch):
    proxy = launch()
    reply = proxy.chat(
        messages="a private matter", headers={"x-tallygate-evaluate": "always", "authorization": "sk-private"}
    )
    assert proxy.transcript(reply) is None
    assert not any(b"private" in file.read_bytes() for file in proxy.folder.rglob("*") if file.is_file())
