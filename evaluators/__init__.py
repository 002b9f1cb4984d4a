"""Evaluation: the evaluator interface, judges, the sampler and its worker. The names listed here are public."""

from tallygate.accounting.transcript import Document, Expectations, ToolCall
from tallygate.evaluators.chat_model import ChatModel, ChatReply, ModelError
from tallygate.evaluators.interface import EvaluationRequest, EvaluationResponse, Evaluator
from tallygate.evaluators.judged import Relevancy

__all__ = [
    "ChatModel",
    "ChatReply",
    "Document",
    "EvaluationRequest",
    "EvaluationResponse",
    "Evaluator",
    "Expectations",
    "ModelError",
    "Relevancy",
    "ToolCall",
]
