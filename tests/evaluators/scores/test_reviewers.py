"""`eval review` with several people, and a criterion that changes. The verdicts and labels are scripted."""

import json

import pytest


def config(criterion):
    rubric = {"name": "rubric", "criterion": criterion}
    return {"evaluation": {"sample_rate": 1, "judge": "gpt-4o-mini", "evaluators": [rubric]}}


@pytest.mark.slow
@pytest.mark.sql
def test_each_reviewer_is_asked_what_the_judge_was_and_keeps_their_own_label(launch):
    proxy = launch(config("It is polite."))
    turns = [("user", "I am Kim."), ("assistant", "Hello, Kim."), ("user", "Greet me again.")]
    proxy.scores(proxy.chat(messages=[{"role": role, "content": text} for role, text in turns]))
    changed = proxy.folder / "changed.yaml"
    changed.write_text(json.dumps(config("It rhymes.") | {"database": str(proxy.location)}))

    for name, reply in (("Ann", "y"), ("Bo", "n")):
        review = proxy.run("eval", "review", "--config", changed, "--reviewer", name, input=f"{reply}\n")
        assert "Does this hold? It is polite." in review.stderr and "Hello, Kim." in review.stdout
    assert "No judged answer is waiting" in proxy.run("eval", "review", "--reviewer", " ann").stderr
    assert dict(proxy.database.query("SELECT reviewer, label FROM reviews")) == {"Ann": "pass", "Bo": "fail"}
    assert proxy.database.query("SELECT label FROM labels") == [("pass",)]
