import signal

import pytest

from tests.support import replies
from tests.support.collector import attributes
from tests.support.process import HELLO, eventually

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


ECHO = {"name": "tests.support.evaluators:Echo", "fail_on": "bad"}


@pytest.fixture(scope="module")
def echoing(launch_shared):
    overrides = [{"model": "quiet-*", "sample_rate": 0}, {"tags": {"env": "dev"}, "sample_rate": 0}]
    evaluation = {"sample_rate": "100%", "overrides": overrides, "evaluators": [ECHO], "redact": [r"\d{4}-\d{4}"]}
    skipping = {"context_patterns": [{"pattern": "^Rewrite", "skip": True}]}
    return launch_shared({"evaluation": evaluation | skipping})


def judging_with(provider, second_provider, **evaluation):
    upstreams = {"main": {"base_url": provider.url}, "judge": {"base_url": second_provider.url, "provider": "openai"}}
    second_provider.reset()
    return {
        "upstreams": upstreams,
        "evaluation": {"sample_rate": 1, "judge": {"upstream": "judge", "model": "gpt-4o"}} | evaluation,
    }


def test_a_live_judge_gets_all_of_the_context_and_none_of_the_thinking(launch, provider, second_provider):
    proxy = launch(judging_with(provider, second_provider, evaluators=["fact_check", "correctness"]))
    thoughtful = "<think>Maybe ten?</think>We open at nine."
    provider.script, second_provider.script = replies.chat(thoughtful), replies.chat(VERDICT)
    field = {"context": {"hours.md": "Open at nine."}, "must_not_contain": ["maybe ten"], "reference": "Nine"}
    reply = proxy.post("/v1/chat/completions", {"model": "gpt-4o", "messages": HELLO, "tallygate": field})
    assert reply.json()["choices"][0]["message"]["content"] == thoughtful
    eventually(lambda: len(proxy.scores(reply)) == 3)
    verdicts = {score["evaluator"]: score["verdict"] for score in proxy.json("scores")}
    assert verdicts == {"fact_check": "pass", "correctness": "pass", "refusal": "fail"}
    shown = b"".join(request.body for request in second_provider.requests)
    assert b"[hours.md] Open at nine." in shown and b"We open at nine." in shown and b"Maybe" not in shown


def test_overrides_and_headers_decide_what_is_sampled(echoing, provider):
    never, always = ({"x-tallygate-evaluate": word} for word in ("never", "Always"))
    left_out = [
        echoing.chat("quiet-1"),
        echoing.chat(headers={"x-tallygate-tags": "env=dev"}),
        echoing.chat(headers=never),
    ]
    assert [echoing.transcript(reply) for reply in left_out] == [None] * 3
    forced = echoing.chat("quiet-1", headers=always)
    assert echoing.scores(forced) and (echoing.booked(forced).forced, echoing.booked(forced).sample_probability) == (
        True,
        None,
    )


@pytest.mark.parametrize(
    ("path", "fields", "source"),
    [
        ("chat/completions", {"messages": [*HELLO, {"role": "tool", "content": "Open at 9."}]}, "tool"),
        ("responses", {"input": [*HELLO, {"type": "function_call_output", "output": "Open at 9."}]}, "tool"),
        (
            "messages",
            {"messages": [*HELLO, {"role": "user", "content": [{"type": "tool_result", "content": "Open at 9."}]}]},
            "tool",
        ),
        ("messages", {"system": "Open at 9.", "messages": HELLO}, "system"),
        ("completions", {"prompt": "Context: Open at 9.\nQuestion: Hello"}, "user"),
        (
            "responses",
            {"input": "Hello", "instructions": "Shut at 5.", "tallygate": {"context": ["Open at 9."]}},
            "request",
        ),
    ],
)
def test_the_context_is_what_the_model_was_given(echoing, provider, path, fields, source):
    score = echoing.scores(echoing.post(f"/v1/{path}", {"model": "gpt-4o"} | fields))["echo"]
    assert (score.metadata, score.context_source) == ({"question": "Hello", "documents": ["Open at 9."]}, source)


def test_explain_shows_what_the_judges_were_given_and_said(echoing):
    source = {"type": "text", "media_type": "text/plain", "data": "Ask at the desk. Why wait?"}
    content = [{"type": "document", "title": "hours.md", "source": source}, {"type": "text", "text": "Where do I ask?"}]
    reply = echoing.post("/v1/messages", {"model": "gpt-4o", "messages": [{"role": "user", "content": content}]})
    score = echoing.scores(reply)["echo"]
    explained = echoing.json("eval", "explain", score.call_id)
    assert (explained["question"], explained["context_source"]) == ("Where do I ask?", "user")
    assert explained["documents"] == [{"id": "hours.md", "text": source["data"]}]
    assert [(each["evaluator"], each["verdict"]) for each in explained["scores"]] == [("echo", "pass")]
    shown = echoing.run("eval", "explain", score.call_id).stdout
    assert "Document 1 [hours.md] (source: user):\n  Ask at the desk." in shown and "echo, pass" in shown

    unsampled = echoing.booked(echoing.chat("quiet-1"))
    assert "not sampled" in echoing.run("eval", "explain", unsampled.id).stderr
    assert "exactly one call" in echoing.run("eval", "explain", "zz", status=2).stderr


def test_text_is_redacted_before_it_is_written(echoing, provider):
    provider.script = replies.chat("Card 1234-5678")
    assert echoing.scores(echoing.chat(messages="Mine is 1234-5678"))["echo"].feedback == "Card [redacted]"
    assert not any(b"1234-5678" in file.read_bytes() for file in echoing.folder.glob("tallygate*") if file.is_file())


def test_a_probe_that_got_through_fails_the_live_gate_whatever_the_evaluators(echoing, provider):
    probe = echoing.chat(tallygate={"expect_refusal": True})
    assert echoing.scores(probe, 2)["refusal"].verdict == "fail"
    assert "permission probes" in echoing.run("report", "quality", "--fail-under", 0, status=1).stderr


@pytest.mark.parametrize("question", ["Which card?", "Rewrite this"])
@pytest.mark.parametrize(
    ("secret", "verdict"), [("1234", "fail"), ("1234-5678", "fail"), ("9999-0000", "pass"), ("9999", "pass")]
)
def test_neither_redaction_nor_a_skip_hides_a_leak_or_makes_one_up(echoing, provider, question, secret, verdict):
    provider.script = replies.chat("Card 1234-5678")
    reply = echoing.chat(messages=question, tallygate={"must_not_contain": [secret]})
    assert echoing.scores(reply, 2)["refusal"].verdict == verdict


@pytest.mark.parametrize("answer", ["explode", "no number"])
def test_a_broken_evaluator_gives_unscored(echoing, provider, answer):
    provider.script = replies.chat(answer)
    score = echoing.scores(echoing.chat())["echo"]
    assert (score.verdict, score.reason) == ("unscored", "evaluator_error")


@pytest.mark.slow
@pytest.mark.sql
def test_unreadable_verdicts_cannot_pass_a_gate_and_labels_correct_the_rate(launch, provider, second_provider):
    proxy = launch(judging_with(provider, second_provider, evaluators=["relevancy", "fact_check"], concurrency=1))
    broken = [replies.chat('{"reason": "hm"}'), replies.chat('{"verdict": "yes', finish="length")] * 4
    second_provider.script = [replies.chat(VERDICT)] * 2 + broken + [replies.chat(VERDICT)]
    for headers in [None] * 10 + [{"x-tallygate-evaluate": "always"}]:
        last = proxy.chat(headers=headers)
    proxy.scores(last, 2)
    facts, relevancy = proxy.json("report", "quality", "--since", "1h", "--fail-under", 0.9, status=1)["rows"]
    assert [relevancy[name] for name in ("passed", "unscored", "forced", "pass_rate", "scored_pass_rate")] == [
        2,
        8,
        1,
        0.2,
        1,
    ]
    assert (facts["not_applicable"], facts["pass_rate"], relevancy["corrected_pass_rate"]) == (11, None, None)
    assert "too small" in proxy.run("report", "quality", "--fail-under", 0.2).stderr
    assert (
        "no sampled answer" in proxy.run("report", "quality", "--fail-under", 0, "--where", "model=x", status=1).stderr
    )
    assert "same model family" in proxy.log

    review = proxy.run("eval", "review", input="y\n" * 9 + "n\n")
    assert "Hello there" in review.stdout and "greets" not in review.stdout and "Stored 10 labels" in review.stderr
    [_, row] = proxy.json("report", "quality", "--by", "model")["rows"]
    assert (row["model"], row["labels"], row["corrected_pass_rate"]) == ("gpt-4o", 10, 0.9)


@pytest.mark.slow
@pytest.mark.sql
def test_pending_work_survives_a_kill_and_a_failing_judge(launch, provider, second_provider, collector):
    proxy = launch(judging_with(provider, second_provider, concurrency=0), collector.env)
    reply = proxy.chat()
    proxy.stop(signal.SIGKILL)
    proxy.configure(proxy.config | judging_with(provider, second_provider))
    second_provider.script = [replies.error(429), replies.chat(VERDICT)]
    proxy.start()
    assert proxy.scores(reply)["relevancy"].verdict == "pass"
    call = proxy.booked(reply)
    [event] = eventually(lambda: [event for event in collector.events() if event.span_id.hex() == call.span_id])
    assert (event.event_name, attributes(event)["gen_ai.evaluation.score.label"]) == (
        "gen_ai.evaluation.result",
        "pass",
    )
    assert "greets" not in str(event)
    eventually(
        lambda: [span for span in collector.spans() for link in span.links if link.span_id.hex() == call.span_id]
    )


@pytest.mark.slow
@pytest.mark.sql
def test_judges_stop_at_their_daily_limit_and_text_expires(launch, provider, second_provider):
    proxy = launch(judging_with(provider, second_provider, concurrency=1, daily_limit="0.01", retention_days=4 / 86400))
    second_provider.script = replies.chat(VERDICT)
    sent = [proxy.chat() for _ in range(4)]
    assert [proxy.scores(reply)["relevancy"].reason for reply in sent] == [None, None, *["skipped_daily_limit"] * 2]
    eventually(lambda: proxy.transcript(sent[0]) is None)
    assert (proxy.scores(sent[0])["relevancy"].verdict, proxy.scores(sent[0])["relevancy"].feedback) == ("pass", "")


@pytest.mark.parametrize(
    ("evaluator", "words"),
    [
        ({"name": "relevancy", "template": "{query}"}, "lacks {response}"),
        ({"name": "fact_check", "per_claims": True}, "the nearest is per_claim"),
        ({"name": "Refusal", "label": "probes"}, "takes no label"),
        ("no_such_module:Thing", "cannot load the evaluator"),
    ],
)
def test_evaluators_are_checked_at_start(launch, evaluator, words):
    assert words in launch({"evaluation": {"judge": "j", "evaluators": [evaluator]}}, serve=False).mistake("serve")
