"""Sends a judge's prompt with the request features that help, and gives up those that the model refuses.

Providers do not say beforehand what a model takes, so the only way to learn it is from their errors.
"""

from collections.abc import Set
from typing import Any

from tallygate.evaluators.judges.chat_model import ChatModel, ChatReply, ModelError
from tallygate.evaluators.judges.prompting import Prompt
from tallygate.evaluators.judges.templates import Messages

# In the order in which they are given up, each with the words by which an error names it.
_FEATURES = {
    "logprobs": ("logprob",),
    "response_format": ("response_format", "json_schema", "structured"),
    "temperature": ("temperature",),
    "max_tokens": ("max_completion_tokens",),
}
_BAD_REQUEST = (400, 422)
# Some providers answer 403 to a feature that the account may not use.
_BAD_OR_FORBIDDEN = (*_BAD_REQUEST, 403)
_TOP_LOGPROBS = 5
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


class FeatureFinder:
    """Asks one model, and remembers which features it refused."""

    def __init__(self, model: ChatModel) -> None:
        self._model = model
        self._refused: frozenset[str] = frozenset()

    async def complete(self, prompt: Prompt, max_tokens: int) -> ChatReply:
        unwanted = set() if prompt.asks_for_json else {"response_format"}
        refused = self._refused
        while True:
            left_out = refused | unwanted
            try:
                reply = await self._model.complete(_request(prompt.messages, max_tokens, left_out))
            except ModelError as error:
                feature = _feature_to_drop(error, left_out)
                if feature is None:
                    raise
                refused |= {feature}
            else:
                # Only a reply shows that the features were to blame.
                self._refused = refused
                return reply


def _request(messages: Messages, max_tokens: int, left_out: Set[str]) -> dict[str, Any]:
    limit_field = "max_completion_tokens" if "max_tokens" in left_out else "max_tokens"
    request: dict[str, Any] = {"messages": messages, limit_field: max_tokens}
    if "temperature" not in left_out:
        request["temperature"] = 0
    if "logprobs" not in left_out:
        request["logprobs"] = True
        request["top_logprobs"] = _TOP_LOGPROBS
    if "response_format" not in left_out:
        request["response_format"] = _VERDICT_FORMAT
    return request


def _feature_to_drop(error: ModelError, left_out: Set[str]) -> str | None:
    """The feature that the error names, or else the next to try without. None if no feature can be the cause."""
    in_use = [feature for feature in _FEATURES if feature not in left_out]
    message = str(error).lower()
    if error.status in _BAD_OR_FORBIDDEN:
        for feature in in_use:
            if any(word in message for word in _FEATURES[feature]):
                return feature

    is_too_long = "context" in f"{error.code} {message}".lower()
    if error.status not in _BAD_REQUEST or is_too_long:
        return None
    # Never on a guess: a server that ignores the limit's other name would write without a limit.
    guesses = [feature for feature in in_use if feature != "max_tokens"]
    return guesses[0] if guesses else None
