"""A judge's failure says nothing about the model. The verdicts and labels here are scripted."""

from datetime import UTC, datetime

import pytest

from tallygate.accounting import timestamps
from tallygate.evaluators.runs.gate import run_report
from tallygate.evaluators.runs.records import Answer, Attempt, Result, Setup
from tallygate.evaluators.runs.run_store import RunStore
from tallygate.evaluators.scores.label_store import LabelStore, Task
from tallygate.evaluators.scores.score_store import Score, ScoreStore
from tests.support.books import book, call_at
from tests.tallygate.dashboard.ledgers import TRANSCRIPT

RESULTS = {
    "p": Result("pass", 1),
    "f": Result("fail", 0),
    "e": Result("unscored", reason="judge_error"),
    "d": Result("unscored", reason="skipped_daily_limit"),
    "n": Result("unscored", feedback="There is no context to check against.", reason="not_applicable"),
}


@pytest.fixture
def project(launch):
    return launch()


def add_run(project, run_id, letters):
    """A case for each letter. With `x`, the model itself gave no answer."""
    store, attempts = RunStore(project.database), []
    setup = Setup("cases.yaml", "v", len(letters), run_id, None, "judge", {"fact_check": "v1"}, 1)
    store.start(run_id, setup)
    for number, letter in enumerate(letters):
        attempt = Attempt(f"case-{number}", 1, {}, {}, {}, timestamps.now(), unfinished="error")
        if letter != "x":
            attempt.answer, attempt.results = Answer("Yes."), {"fact_check": RESULTS[letter]}
            attempt.unfinished = "error" if letter == "e" else None
        store.save(run_id, attempt)
        attempts.append(attempt)
    store.finish(run_id, run_report(run_id, setup, attempts, 0.9) | {"credentials": {"keys_set": []}})


def add_scores(project, model, letters):
    made = [call_at(datetime.now(UTC), model=model, sample_probability=1.0) for _ in letters]
    book(project.database, made, TRANSCRIPT)
    scores = []
    for call, letter in zip(made, letters, strict=True):
        said = RESULTS[letter]
        fields = (said.verdict, said.score, said.feedback, said.reason, "judge", None, {}, call.started_at)
        scores.append(Score(call.id, "fact_check", "v1", *fields))
    ScoreStore(project.database).add(scores)
    return made


def test_runs_are_compared_on_the_cases_that_were_scored_in_both(project):
    add_run(project, "base", "p" * 40 + "f" * 10)
    for run_id, letters, status, verdict, n in [
        ("some", "e" * 9 + "p" * 31 + "p" * 8 + "f" * 2, 0, "better", 41),
        ("many", "e" * 15 + "p" * 35, 3, "inconclusive", 35),
        ("all", "e" * 50, 3, "inconclusive", 0),
        ("down", "x" * 15 + "p" * 25 + "f" * 10, 1, "worse", 50),
    ]:
        add_run(project, run_id, letters)
        compared = project.json("eval", "compare", "base", run_id, status=status)
        assert (compared["verdict"], compared["n"], compared["unscored"]) == (verdict, n, 50 - n)
        assert project.run("eval", "compare", "base", run_id, status=status).stdout

    said = " ".join(project.run("eval", "compare", "base", "many", status=3).stdout.split())
    assert "no verdict against base: 15 of 50 cases are unscored" in said
    assert "The call to the judge failed (15)." in said
    assert "no verdict: too many unscored" in project.http.get("/ui/runs/compare?baseline=base&candidate=all").text


def test_models_are_ranked_on_their_scored_answers(project):
    add_scores(project, "good", "p" * 16 + "f" + "d" * 3 + "n" * 5)
    add_scores(project, "unlucky", "p" * 10 + "e" * 10)
    good, unlucky = project.json("report", "quality", "--by", "model")["rows"]
    assert (good["pass_rate"], good["scored_pass_rate"], good["checked_share"]) == (0.8, 16 / 17, 17 / 25)
    assert [(each["reason"], each["n"]) for each in good["not_checked"]] == [
        ("not_applicable", 5),
        ("skipped_daily_limit", 3),
    ]
    assert (good["too_many_unscored"], unlucky["too_many_unscored"]) == (False, True)

    shown = project.run("report", "quality", "--by", "model", "--fail-under", 0.9, status=1)
    assert "94.1%" in shown.stdout and "too few scored" in shown.stdout
    assert "checked 60.0% of the sample" in shown.stderr and "to check against (5)." in " ".join(shown.stderr.split())
    page = project.http.get("/ui/quality").text
    assert "94.1%" in page and "too few scored" in page and "60.0% of the sample could be checked" in page
    assert "5 did not apply</a>" in " ".join(page.split())


def test_a_runs_report_says_what_the_judge_left_without_a_verdict(project):
    add_run(project, "limited", "p" * 7 + "e" * 3)
    add_run(project, "poor", "p" * 7 + "f" * 3)
    [note] = project.json("eval", "runs", "limited")["notes"]
    assert note.startswith("3 of 10 answers lack a verdict") and "judge failed (3)" in note and "--resume" in note
    assert project.json("eval", "runs", "poor")["notes"] == []


def test_a_handful_of_labels_gives_no_corrected_rate(project):
    made = add_scores(project, "good", "p" * 30)
    for count, call in enumerate(made[:10], 1):
        LabelStore(project.database).add(Task(call.id, "fact_check"), "pass")
        if count in (1, 9, 10):
            [row] = project.json("report", "quality")["rows"]
            assert (row["labels"], row["corrected_pass_rate"]) == (count, 1 if count == 10 else None)
