"""Puts a yes-or-no question to a chat model, with structured output and log-probabilities where it has them."""

from collections.abc import Iterable
from typing import Any

from tallygate.evaluators.interface import EvaluationResponse
from tallygate.evaluators.judges.chat_model import ChatModel, ChatReply, ModelError
from tallygate.evaluators.judges.templates import Messages
from tallygate.evaluators.judges.verdicts import probability_of_yes, read_reply

_VERDICT_FORMAT = {
    "type": "json_schema",
    "json_schema": {
        "name": "verdict",
        "strict": True,
        "schema": {
            "type": "object",
            "properties": {
                "reason": {"type": "string"},
                "verdict": {"type": "string", "enum": ["yes", "no", "uncertain"]},
            },
            "required": ["reason", "verdict"],
            "additionalProperties": False,
        },
    },
}
# In the order in which they are given up, each with the words by which an error names it.
_FEATURES = {
    "logprobs": ("logprob",),
    "response_format": ("response_format", "json_schema", "structured"),
    "temperature": ("temperature",),
    "max_tokens": ("max_completion_tokens",),
}
_KEPT_REPLY_CHARACTERS = 4000


class ModelJudge:
    def __init__(self, model: ChatModel, max_tokens: int) -> None:
        self._model = model
        self._max_tokens = max_tokens
        self._refused: frozenset[str] = frozenset()

    async def ask(
        self, messages: Messages, judged: Iterable[str], *, structured: bool, strict: bool
    ) -> EvaluationResponse:
        reply = await self._complete(messages, structured)
        metadata = {"judge_reply": reply.text[:_KEPT_REPLY_CHARACTERS]}
        if reply.finish_reason in ("length", "content_filter"):
            return EvaluationResponse("unscored", None, "The judge's reply was cut off.", metadata, "cut_off")
        answer, explanation = read_reply(reply.text, judged)
        if strict and reply.text.strip():
            answer = "yes" if reply.text.strip().lower() == "yes" else "no"
        explanation = explanation[:_KEPT_REPLY_CHARACTERS]
        if answer is None:
            return EvaluationResponse("unscored", None, "The judge gave no clear verdict.", metadata, "unreadable")
        if answer == "uncertain":
            return EvaluationResponse("unscored", None, explanation, metadata, "uncertain")
        probability = probability_of_yes(reply.logprobs, answer)
        score = float(answer == "yes") if probability is None else probability
        return EvaluationResponse("pass" if answer == "yes" else "fail", score, explanation, metadata)

    async def _complete(self, messages: Messages, structured: bool) -> ChatReply:
        refused = self._refused if structured else self._refused | {"response_format"}
        while True:
            try:
                reply = await self._model.complete(self._request(messages, refused))
            except ModelError as error:
                if (feature := _feature_to_drop(error, refused)) is None:
                    raise
                refused |= {feature}
            else:
                self._refused = refused
                return reply

    def _request(self, messages: Messages, refused: frozenset[str]) -> dict[str, Any]:
        request: dict[str, Any] = {"messages": messages}
        request["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = self._max_tokens
        if "temperature" not in refused:
            request["temperature"] = 0
        if "logprobs" not in refused:
            request |= {"logprobs": True, "top_logprobs": 5}
        if "response_format" not in refused:
            request["response_format"] = _VERDICT_FORMAT
        return request


def _feature_to_drop(error: ModelError, refused: frozenset[str]) -> str | None:
    left = [feature for feature in _FEATURES if feature not in refused]
    named = [feature for feature in left if any(word in str(error).lower() for word in _FEATURES[feature])]
    if error.status in (400, 403, 422) and named:
        return named[0]
    if error.status not in (400, 422) or "context" in f"{error.code} {error}".lower():
        return None
    return next((feature for feature in left if feature != "max_tokens"), None)
