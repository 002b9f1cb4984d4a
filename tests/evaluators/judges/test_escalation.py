"""`escalate_to`: the hosted judge gets only what the local one is unsure of."""

import json

import httpx2
import pytest

from tests.support import replies

NO = '{"reason": "The hosted judge doubts it.", "verdict": "no"}'
SURE, UNSURE, SURELY_NOT = "It opens at odds 4 today.", "It opens at odds 0.2 today.", "It opens at odds -4 today."


def escalating(provider, second_provider, **evaluation):
    second_provider.reset()
    second_provider.script = replies.chat(NO)
    judge = {"local": "scripted", "escalate_to": {"upstream": "judge", "model": "gpt-4o"}}
    upstreams = {"main": {"base_url": provider.url}, "judge": {"base_url": second_provider.url, "provider": "openai"}}
    return {"upstreams": upstreams, "evaluation": {"sample_rate": 1, "judge": judge} | evaluation}


def scores_of(proxy, provider, answer, count=1):
    provider.script = replies.chat(answer)
    return proxy.scores(proxy.chat(messages="Context: It opens at nine.\nQuestion: When does it open?"), count)


@pytest.mark.slow
def test_only_unsure_answers_go_and_the_report_says_what_share(launch, provider, second_provider, scripted_models):
    evaluators = ["relevancy", {"name": "fact_check", "per_claim": True}, "citations"]
    proxy = launch(escalating(provider, second_provider, evaluators=evaluators), scripted_models)
    scores = [scores_of(proxy, provider, answer, 3) for answer in (SURE, SURELY_NOT, UNSURE, "它九点开门。")]
    for name in ("relevancy", "fact_check"):
        verdicts = [(each[name].verdict, each[name].escalated) for each in scores]
        assert verdicts == [("pass", False), ("fail", False), ("fail", True), ("fail", True)]
    assert scores[2]["relevancy"].metadata["local_score"] == pytest.approx(0.55, abs=0.01)
    assert len(second_provider.requests) == 4
    assert not any(SURE in json.dumps(seen.json) for seen in second_provider.requests)
    assert [call.kind for call in proxy.calls(8)].count("judge") == 4

    rows = proxy.json("report", "quality")["rows"]
    assert [(row["escalated"], row["escalated_share"]) for row in rows] == [(None, None), (2, 0.5), (2, 0.5)]
    assert "escalated" in proxy.run("report", "quality").stdout
    assert "went to the hosted judge" in httpx2.get(proxy.url.removesuffix("/v1") + "/ui/quality").text


@pytest.mark.slow
def test_past_the_daily_limit_the_local_judge_decides_alone(launch, provider, second_provider, scripted_models):
    proxy = launch(escalating(provider, second_provider, daily_limit="0.001"), scripted_models)
    scores = [scores_of(proxy, provider, answer)["relevancy"] for answer in (UNSURE, UNSURE, SURELY_NOT, "九点开门。")]
    assert [(score.verdict, score.escalated, score.reason) for score in scores] == [
        ("fail", True, None),
        ("pass", False, None),
        ("fail", False, None),
        ("unscored", False, "skipped_daily_limit"),
    ]
    assert "daily limit" in scores[1].feedback
    assert len(second_provider.requests) == 1


@pytest.mark.slow
def test_a_run_escalates_what_the_local_judge_cannot_do_and_plans_for_the_worst(
    launch, provider, second_provider, scripted_models
):
    evaluators = ["relevancy", {"name": "rubric", "criterion": "It is polite."}]
    project = launch(escalating(provider, second_provider, evaluators=evaluators), scripted_models, serve=False)
    (project.folder / "cases.jsonl").write_text(json.dumps({"question": "When?", "answer": SURE}))
    assert project.json("eval", "run", "cases.jsonl", "--dry-run")["judge_calls"] == 2
    assert second_provider.requests == []
    project.run("eval", "run", "cases.jsonl", status=1)
    [seen] = second_provider.requests
    assert "It is polite." in json.dumps(seen.json)


@pytest.mark.parametrize(
    ("judge", "words"),
    [
        ({"model": "gpt-4o", "escalate_to": "gpt-4o"}, "only a `local` judge"),
        ({"local": "default", "escalate_to": "local"}, "name a chat model"),
        ({"local": "default", "escalate_to": {"model": "m", "unsure": [0.7, 0.3]}}, "lower score first"),
        ({"local": "default", "escalate_to": {"model": "m", "upstream": "nowhere"}}, "nowhere"),
    ],
)
def test_a_mistaken_escalation_is_named(launch, judge, words):
    assert words in launch({"evaluation": {"judge": judge}}, serve=False).mistake("report", "quality")


@pytest.mark.slow
def test_under_a_full_cap_the_local_judge_decides_alone(launch, provider, second_provider, scripted_models):
    config = escalating(provider, second_provider) | {"caps": [{"amount": 0}], "cap_check": {"wait": 20}}
    config["upstreams"]["main"]["provider"] = "local"
    proxy = launch(config, scripted_models)
    for _ in range(2):
        score = scores_of(proxy, provider, UNSURE)["relevancy"]
        assert (score.verdict, score.escalated) == ("pass", False) and "no room under the cap of 0" in score.feedback
    assert [call.outcome for call in proxy.calls(3) if call.kind == "judge"] == ["rejected"]
    assert "2 answers under the" in proxy.http.get("/ui/quality").text
