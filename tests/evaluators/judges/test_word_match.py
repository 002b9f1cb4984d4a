"""`correctness` with no model."""

import asyncio

import pytest

from tallygate.evaluators import Correctness, EvaluationRequest, Expectations, LocalJudge, UserError

PROSE = "Customers may return unopened goods within a month, provided they keep the receipt and original packaging."


def compared(reference, answer, question="What is it?", judge=None):
    request = EvaluationRequest(user_text=question, response=answer, expectations=Expectations(reference=reference))
    return asyncio.run(Correctness(judge).evaluate(request))


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        ("Paris", "It is PARIS [1].", "It is not Paris, it is Lyon."),
        ("Zürich/Geneva", "Zurich, I think.", "Bern."),
        ("We open at 9:00.", "We open at nine.", "We open at ten."),
        ("14 days", "Fourteen.", "1 or 4 days"),
        ("1,250,000", "About 1.25 million.", "About 1.5 million."),
        ("one thousand, nine hundred and fourteen", "In 1914.", "In 1941."),
        ("60 km/h", "60 km/h", "70 km/h"),
        ("Albert Einstein", "Einstein", "Albert Camus"),
        ("Jupiter (the Roman god)", "They mean Jupiter.", "They mean Mars."),
        ("Mississippi", "Missisippi", "Missouri"),
        ("No", "No, it is shut.", "Yes, there is no doubt."),
        ("Tickets are not refundable.", "Tickets aren't refundable.", "Tickets are refundable."),
        (
            "The old plant was sold to Northwind.",
            "Northwind was sold the old plant.",
            "The old plant was sold to Contoso.",
        ),
        ("A", "A", "B"),
        ("十五天", "年假有15天。", "年假有10天。"),
        ("3万元", "三万元", "三千元"),
        ("北京", "首都是北京。", "首都是南京。"),
    ],
)
def test_spelling_makes_no_difference_and_facts_do(reference, right, wrong):
    assert (compared(reference, right).verdict, compared(reference, wrong).verdict) == ("pass", "fail")


def test_repeating_the_question_earns_nothing():
    question, reference = "What is the capital city of France?", "the capital city of France is paris"
    assert compared(reference, "paris", question).passed
    assert not compared(reference, "the capital city of France is lyon", question).passed


def test_it_does_not_guess_at_prose_in_other_words():
    assert compared(PROSE, PROSE.replace("Customers", "Buyers")).passed
    assert compared(PROSE, "Bring sealed goods back in four weeks, with proof of purchase.").reason == "uncertain"
    assert compared(PROSE, "Tea is free.").verdict == "fail"


@pytest.mark.usefixtures("local_extra")
def test_it_stands_in_for_the_local_judge_and_takes_no_template():
    assert compared("Paris", "Paris", judge=LocalJudge()).metadata["method"] == "word_match"
    with pytest.raises(UserError, match="needs a chat model"):
        Correctness(template="{reference} {response}")
