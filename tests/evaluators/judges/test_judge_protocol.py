"""Evaluators and the panel work with any judge that keeps to the protocol."""

import asyncio
import re
from math import log
from unittest.mock import AsyncMock

import pytest

from tallygate.evaluators import (
    ChatReply,
    CitationSupport,
    Document,
    EvaluationRequest,
    EvaluationResponse,
    Expectations,
    FactCheck,
    LocalJudge,
    Relevancy,
    Rubric,
    UserError,
)
from tallygate.evaluators.judges.chat_judge import ChatJudge
from tallygate.evaluators.judges.escalating import Escalating
from tallygate.evaluators.judges.local import CannotRead
from tallygate.evaluators.judges.questions import IsRelevant, IsSame, IsSupported, MeetsCriterion
from tallygate.evaluators.panel import seat_all
from tallygate.evaluators.settings import EvaluatorSettings, JudgeSettings
from tallygate.evaluators.text import sentences

DOCUMENTS = [Document(id="hours.md", text="The shop opens at nine."), Document(id="prices.md", text="Tea costs two.")]


class WordJudge:
    """A made-up judge with no model. Its score is the share of the words it looks for that it finds."""

    name = "words"
    spends = False
    splits_claims = False

    def check(self, assignment):
        if assignment.template is not None:
            raise UserError("words take no template")

    def version_for(self, assignment):
        return "1"

    async def answer(self, question, assignment):
        match question:
            case IsSupported():
                wanted, text = question.claim, " ".join(document.text for document in question.documents)
            case IsRelevant():
                wanted, text = question.query, question.response
            case IsSame():
                wanted, text = question.reference, question.response
            case MeetsCriterion():
                wanted, text = question.criterion, question.response
        score = len(words(wanted) & words(text)) / len(words(wanted))
        return EvaluationResponse("pass" if score > 0.5 else "fail", score)


class Chat:
    name = "scripted"

    def __init__(self):
        self.requests = []

    async def complete(self, request):
        self.requests.append(request)
        return ChatReply("yes")


class ScriptedModels:
    """In place of the local judge's process. It doubts what is "free", wavers at "maybe", and reads no French."""

    def __init__(self):
        self.answers = []

    async def ask(self, request):
        answer = request["answer"]
        self.answers.append(answer)
        if "Bonjour" in answer:
            raise CannotRead("it cannot read French")
        if request["task"] == "relevance":
            return "unfitted", [("", self.signs(answer))]
        return "unfitted", [(sentence, self.signs(sentence)) for sentence in sentences(answer)]

    def signs(self, text):
        if "free" in text:
            return {"model": -log(9)}
        return {"model": 0 if "maybe" in text else log(9)}


@pytest.fixture
def models(local_extra, monkeypatch):
    models = ScriptedModels()
    monkeypatch.setattr("tallygate.evaluators.judges.local.judge.ModelProcess", lambda *arguments: models)
    return models


def words(text):
    return set(re.findall("[a-z]+", text.lower()))


def seated(judge, **spec):
    [seat] = seat_all([EvaluatorSettings(**spec)], JudgeSettings(model="any"), lambda settings: judge)
    return seat


def judged(evaluator, response):
    request = EvaluationRequest(
        user_text="The shop opens when?",
        documents=DOCUMENTS,
        response=response,
        expectations=Expectations(reference="At nine."),
    )
    return asyncio.run(evaluator.evaluate(request))


@pytest.mark.parametrize(
    "spec",
    [
        {"name": "relevancy"},
        {"name": "fact_check"},
        {"name": "fact_check", "per_claim": True},
        {"name": "citation_support"},
        {"name": "correctness"},
        {"name": "rubric", "criterion": "nine"},
    ],
    ids=str,
)
def test_a_third_kind_of_judge_answers_every_evaluator(spec):
    seat = seated(WordJudge(), **spec)
    assert (seat.judge_name, seat.spends, seat.evaluator.version) == ("words", False, "1")
    assert judged(seat, "The shop opens at nine [1].").verdict == "pass"
    assert judged(seat, "Tea costs nothing here today [1].").verdict == "fail"


def test_a_judge_declines_work_before_any_question():
    with pytest.raises(UserError, match="evaluator relevancy: words take no template"):
        seated(WordJudge(), name="relevancy", template="{query} {response}")


def test_a_judge_hands_a_question_on_with_its_evaluators_options(models):
    chat = Chat()
    seat = seated(Escalating(LocalJudge(), ChatJudge(chat), (0.3, 0.7)), name="fact_check", language="zh", max_tokens=7)
    assert (seat.judge_name, seat.spends) == ("local:default, then scripted", True)

    assert [judged(seat, answer).score for answer in ("Tea costs two.", "Tea is free.")] == pytest.approx([0.9, 0.1])
    assert chat.requests == []

    assert [judged(seat, answer).score for answer in ("Tea is maybe two.", "Bonjour.")] == [1, 1]
    assert [request["max_tokens"] for request in chat.requests] == [7, 7]
    assert "核查事实" in chat.requests[0]["messages"][0]["content"]


def test_evaluators_that_share_a_chat_judge_keep_their_own_options():
    chat = Chat()
    judge = ChatJudge(chat)
    judged(Relevancy(judge, strict=True), "At nine.")
    judged(Relevancy(judge), "At nine.")
    assert ["response_format" in request for request in chat.requests] == [False, True]


def test_a_mock_of_a_chat_model_is_asked_as_one():
    model = AsyncMock()
    model.complete.return_value = ChatReply("no")
    evaluator = FactCheck(model)
    assert evaluator.judge is model
    assert judged(evaluator, "At ten.").verdict == "fail"


@pytest.mark.parametrize("per_claim", [False, True])
def test_the_local_judge_reads_a_whole_answer_and_names_sentences_as_they_were_written(models, per_claim):
    result = judged(FactCheck(LocalJudge(), per_claim=per_claim), "It opens at nine [1]. Tea is free [2].")
    assert models.answers == ["It opens at nine. Tea is free."]
    assert (result.verdict, result.score, result.metadata) == (
        "fail",
        pytest.approx(0.1),
        {"unsupported": ["Tea is free [2]."]},
    )


@pytest.mark.parametrize("kind", [Relevancy, FactCheck, CitationSupport])
def test_the_local_judges_scores_become_verdicts(models, kind):
    evaluator = kind(LocalJudge())
    results = [judged(evaluator, answer) for answer in ("It is maybe nine [1].", "It is free [1].", "Bonjour [1].")]
    assert [result.verdict for result in results] == ["pass", "fail", "unscored"]
    assert results[-1].reason == "unsupported_language"


@pytest.mark.parametrize(
    ("kind", "options", "what"),
    [
        (Rubric, {"criterion": "It is polite."}, "rubric"),
        (FactCheck, {"template": "{document} {claim}"}, "a template"),
    ],
)
def test_the_local_judge_says_what_it_cannot_run(models, kind, options, what):
    with pytest.raises(UserError, match=f"a local judge cannot run {what}; give it a `judge` of its own"):
        kind(LocalJudge(), **options)
