"""The local judge as its callers see it."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

from tallygate.accounting.errors import UserError
from tallygate.evaluators.judges.local.process import ModelProcess


class Support(NamedTuple):
    """Scores run from 0 to 1, and 0.5 or more means supported."""

    score: float
    sentences: list[tuple[str, float]]


class LocalJudge:
    """`model` is "default", or the hub name or folder of an NLI classifier or a yes/no seq2seq model.

    Scoring raises CannotRead for a language that the model does not know, and ModelError for a failure.
    """

    # Raise it when the method, a prompt or a default model changes: scores of different versions don't compare.
    version = "1"

    def __init__(self, model: str = "default") -> None:
        if not all(find_spec(package) for package in ("torch", "transformers")):
            raise UserError("the local judge needs torch and transformers; in the checkout, run pip install '.[local]'")
        self.name = f"local:{model}"
        self._process = ModelProcess("tallygate.evaluators.judges.local.child", model)

    async def support(self, documents: Sequence[str], answer: str, question: str = "") -> Support:
        request = {"task": "support", "documents": list(documents), "answer": answer, "question": question}
        scored = [(sentence, score) for sentence, score in await self._process.ask(request)]
        return Support(min(score for _, score in scored), scored)

    async def relevance(self, question: str, answer: str) -> float:
        """0.5 or more means that the answer addresses the question, rightly or not."""
        return float(await self._process.ask({"task": "relevance", "question": question, "answer": answer}))

    async def close(self) -> None:
        """Stops the models and fails the requests that wait. A later request starts them again."""
        await self._process.close()
