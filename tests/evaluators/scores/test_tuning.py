"""`eval tune`. The models are scripted, so this shows that fitting works, and nothing about the real judge."""

import json
import random

import pytest

from tallygate.evaluators.judges.local.fitting import Example
from tallygate.evaluators.judges.local.scoring import Reading
from tallygate.evaluators.scores.label_store import LabelStore, Task
from tallygate.evaluators.scores.tuning_trial import try_tuning
from tests.support import replies

JUDGE = {"judge": {"local": "scripted"}}


def write_rows(project, count, good, bad):
    """The model's log-odds are `good` for the supported answers, and `bad` for the rest."""
    rows = [
        {
            "question": f"Question {number}?",
            "context": ["It opens at nine."],
            "answer": f"It opens at odds {bad if number % 2 else good} today.",
            "supported": number % 2 == 0,
        }
        for number in range(count)
    ]
    rows.append({"question": "Why?", "context": [], "answer": "Because it does.", "supported": True})
    (project.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.slow
def test_a_better_fit_is_kept_as_a_new_version_of_that_evaluator_alone(launch, scripted_models):
    project = launch({"evaluation": JUDGE}, scripted_models, serve=False)
    write_rows(project, 30, good=7, bad=4)
    trial = project.json("eval", "tune", "rows.jsonl", "--dry-run")
    assert (trial["better"], trial["kept"], trial["evaluator_version"]) == (True, False, trial["previous_version"])

    tuned = project.json("eval", "tune", "rows.jsonl")
    assert [tuned[field] for field in ("n", "left_out", "before", "after", "kept")] == [30, 1, 0.5, 1, True]
    measured = project.json("eval", "calibrate", "rows.jsonl")
    assert measured["balanced_accuracy"] == 1
    assert measured["evaluator_version"] == tuned["evaluator_version"] != tuned["previous_version"]
    assert project.json("eval", "calibrate", "rows.jsonl", "--evaluator", "relevancy")["balanced_accuracy"] == 0.5

    kept = (project.folder / "judge-tuning.json").read_text()
    assert "Nothing was changed" in project.run("eval", "tune", "rows.jsonl").stdout
    assert (project.folder / "judge-tuning.json").read_text() == kept


@pytest.mark.slow
def test_labels_from_review_are_used(launch, provider, scripted_models):
    proxy = launch({"evaluation": JUDGE | {"sample_rate": 1}}, scripted_models)
    answers = [("It is at odds 7 today.", "pass"), ("It is at odds 4 today.", "fail")] * 10
    provider.script = [replies.chat(answer) for answer, _ in answers]
    sent = [proxy.chat(messages=f"Question {number}?") for number in range(len(answers))]
    for reply, (_, label) in zip(sent, answers, strict=True):
        LabelStore(proxy.database).add(Task(proxy.scores(reply)["relevancy"].call_id, "relevancy"), label)

    tuned = proxy.json("eval", "tune", "--evaluator", "relevancy")
    assert (tuned["n"], tuned["kept"]) == (20, True)
    assert tuned["previous_version"] == proxy.scores(sent[0])["relevancy"].evaluator_version
    assert "there are 0 and 0" in proxy.mistake("eval", "tune")


@pytest.mark.slow
def test_what_cannot_be_tuned_is_named(launch, scripted_models):
    project = launch({"evaluation": JUDGE}, scripted_models, serve=False)
    write_rows(project, 8, good=7, bad=4)
    assert "there are 5 and 4" in project.mistake("eval", "tune", "rows.jsonl")
    assert "pass --judge local" in project.mistake("eval", "tune", "rows.jsonl", "--judge", "gpt-4o")
    assert "cannot be tuned" in project.mistake("eval", "tune", "rows.jsonl", "--evaluator", "refusal")
    (project.folder / "judge-tuning.json").write_text("[{")
    assert "delete it to undo" in project.mistake("eval", "calibrate", "rows.jsonl")


def examples(chance, is_good, count=60):
    """Each answer has three sentences. `is_good` labels it by its worst `new_number` and `model`."""
    made = []
    for number in range(count):
        parts = [{"bias": 1, "model": chance.gauss(3, 3), "new_number": chance.random() < 0.2} for _ in range(3)]
        reading = Reading("unfitted", [(str(place), signs) for place, signs in enumerate(parts)])
        made.append(Example(reading, is_good(parts), number))
    return made


@pytest.mark.parametrize("seed", range(3))
def test_a_user_who_minds_only_new_numbers_is_learnt(seed):
    trial = try_tuning(examples(random.Random(seed), lambda parts: not any(each["new_number"] for each in parts)), {})
    assert trial.is_better
    assert trial.before.value < 0.7 < 0.9 < trial.after.value


def test_labels_that_are_noise_are_seldom_taken_for_a_gain():
    chance = random.Random(0)
    trials = [try_tuning(examples(chance, lambda parts: chance.random() < 0.5), {}) for _ in range(20)]
    assert sum(trial.is_better for trial in trials) <= 4
    assert sum(trial.after.value for trial in trials) / len(trials) < 0.55
