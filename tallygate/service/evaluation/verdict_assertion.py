"""What the pytest fixture `assert_verdict` does."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Generator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, NoReturn, Self, TypeVar

from tallygate.config import Config
from tallygate.evaluators.datasets.cases import Case
from tallygate.evaluators.interface import EvaluationResponse, Evaluator, Verdict
from tallygate.evaluators.judges.chat_model import Blocked, Errand, ModelError, on_errand
from tallygate.evaluators.runs.runner import own_answer
from tallygate.service.evaluation.case_requests import request_for
from tallygate.service.evaluation.eval_session import EvalSession

T = TypeVar("T")


@dataclass(frozen=True)
class _Checked(EvaluationResponse):
    """A response that can be awaited. The check is already made, so an async test may await it or not."""

    def __await__(self) -> Generator[None, None, Self]:
        yield from ()
        return self


class VerdictAssertion:
    """Call it to evaluate an answer. It fails the test on another verdict, and skips it if no judge can be asked.

    Judges run on a loop of their own, whether or not the test has one.
    """

    def __init__(self, config: Config, skip: Callable[[str], NoReturn], fail: Callable[[str], NoReturn]) -> None:
        self._skip = skip
        self._fail = fail
        self._session = EvalSession(config)
        self._open = AsyncExitStack()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="judges", daemon=True).start()
        self._run(self._open.enter_async_context(self._session.gateway))

    def __call__(
        self, evaluator: str | Evaluator, *, answer: str, verdict: Verdict = "pass", **fields: Any
    ) -> _Checked:
        """`evaluator` is a configured or built-in name, or an object. `fields` are those of a dataset's case."""
        __tracebackhide__ = True
        unknown = fields.keys() - Case.model_fields.keys()
        if unknown:
            raise TypeError(f"a case has no field {', '.join(sorted(unknown))}")
        # A case must have an id and a question, and a test need give neither.
        case = Case.model_validate({"id": "test", "question": " ", "answer": answer} | fields)

        name = evaluator if isinstance(evaluator, str) else evaluator.name
        try:
            response = self._run(self._evaluate(evaluator, case))
        except Blocked as error:
            self._skip(f"blocked: {error}")
        except ModelError as error:
            self._fail(f"{name}: the judge failed: {error}")
        if response.verdict != verdict:
            why = f" ({response.reason})" if response.reason else ""
            self._fail(f"{name}: expected {verdict}, got {response.verdict}{why}: {response.feedback}")
        return _Checked(**vars(response))

    def close(self) -> None:
        self._run(self._open.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _evaluate(self, evaluator: str | Evaluator, case: Case) -> EvaluationResponse:
        request = request_for(case, own_answer(case), self._session.gateway.config.evaluation.context_patterns)
        if isinstance(evaluator, str):
            [evaluator] = self._session.seat([self._session.spec_named(evaluator)])
            await self._session.check_access()
        with on_errand(Errand("eval")):
            return await evaluator.evaluate(request)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs it on the judges' loop, and waits for the result."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
