"""The judge that asks a chat model."""

from typing import cast

from tallygate.evaluators.interface import EvaluationResponse, unscored
from tallygate.evaluators.judges.chat_features import FeatureFinder
from tallygate.evaluators.judges.chat_model import ChatModel, ChatReply
from tallygate.evaluators.judges.prompting import prompt_for, prompts_version, template_of
from tallygate.evaluators.judges.questions import Assignment, Judge, Question
from tallygate.evaluators.judges.verdicts import probability_of_yes, read_reply

_KEPT_REPLY_CHARACTERS = 4000


class ChatJudge:
    """Answers every kind of question, with one chat completion each."""

    spends = True
    splits_claims = False

    def __init__(self, model: ChatModel) -> None:
        self._model = model
        self._features = FeatureFinder(model)

    @property
    def name(self) -> str:
        return self._model.name

    def check(self, assignment: Assignment) -> None:
        template_of(assignment)

    def version_for(self, assignment: Assignment) -> str:
        return prompts_version(assignment.asks)

    async def answer(self, question: Question, assignment: Assignment) -> EvaluationResponse:
        prompt = prompt_for(question, assignment)
        reply = await self._features.complete(prompt, assignment.max_tokens)
        return _response_from(reply, prompt.judged, assignment.strict)


def as_judge(given: ChatModel | Judge) -> Judge:
    """Wherever a judge is wanted, a bare chat model will do."""
    # A mock of a chat model has every attribute, and would pass for a judge.
    if isinstance(given, Judge) and not hasattr(given, "complete"):
        return given
    return ChatJudge(cast(ChatModel, given))


def _response_from(reply: ChatReply, judged: list[str], strict: bool) -> EvaluationResponse:
    metadata = {"judge_reply": reply.text[:_KEPT_REPLY_CHARACTERS]}
    if reply.finish_reason in ("length", "content_filter"):
        return unscored("cut_off", "The judge's reply was cut off.", metadata)

    answer, explanation = read_reply(reply.text, judged)
    if strict and reply.text.strip():
        answer = "yes" if reply.text.strip().lower() == "yes" else "no"
    feedback = explanation[:_KEPT_REPLY_CHARACTERS]
    if answer is None:
        return unscored("unreadable", "The judge gave no clear verdict.", metadata)
    if answer == "uncertain":
        return unscored("uncertain", feedback, metadata)

    score = probability_of_yes(reply.logprobs, answer)
    if score is None:
        score = 1.0 if answer == "yes" else 0.0
    return EvaluationResponse("pass" if answer == "yes" else "fail", score, feedback, metadata)
