"""The public names. The package hands them out when they are first asked for."""

from tallygate.accounting.errors import UserError
from tallygate.accounting.transcript import Document, Expectations, ToolCall
from tallygate.evaluators.checks.citations import Citations
from tallygate.evaluators.checks.refusal import Refusal
from tallygate.evaluators.checks.tool_match import ToolMatch
from tallygate.evaluators.interface import EvaluationRequest, EvaluationResponse, Evaluator, Verdict
from tallygate.evaluators.judges.chat_model import ChatModel, ChatReply, ModelError
from tallygate.evaluators.judges.fact_check import CitationSupport, FactCheck
from tallygate.evaluators.judges.judged import Correctness, Relevancy, Rubric
from tallygate.evaluators.judges.local import LocalJudge

__all__ = [
    "ChatModel",
    "ChatReply",
    "CitationSupport",
    "Citations",
    "Correctness",
    "Document",
    "EvaluationRequest",
    "EvaluationResponse",
    "Evaluator",
    "Expectations",
    "FactCheck",
    "LocalJudge",
    "ModelError",
    "Refusal",
    "Relevancy",
    "Rubric",
    "ToolCall",
    "ToolMatch",
    "UserError",
    "Verdict",
]
