"""Runs one evaluator over labelled rows."""

import asyncio
import time
from collections.abc import Callable
from http import HTTPStatus

from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.config import Config
from tallygate.evaluators.checks.refusal import Refusal
from tallygate.evaluators.datasets.cases import LabelledCase
from tallygate.evaluators.interface import EvaluationResponse, unscored
from tallygate.evaluators.judges.chat_model import Blocked, Errand, ModelError, SetupError, on_errand
from tallygate.evaluators.panel import Seat
from tallygate.evaluators.runs.records import JUDGE_ERROR, Charge, spend
from tallygate.evaluators.scores.calibration import agreement
from tallygate.service.evaluation.eval_run import Progress
from tallygate.service.evaluation.eval_session import EvalSession


async def calibrate(
    config: Config, name: str, cases: list[LabelledCase], concurrency: int, progress: Progress
) -> Record:
    """How well the evaluator called `name` agrees with the labels, and what it costs in money and time."""
    session = EvalSession(config)
    [seat] = session.seat([session.spec_named(name)])
    await session.check_access()
    started = time.monotonic()
    results: list[tuple[bool, EvaluationResponse]] = []
    charges: list[Charge] = []
    # The workers share one iterator, so each row goes to one of them.
    waiting = iter(cases)

    async def work_through(advance: Callable[[], None]) -> None:
        for case in waiting:
            with on_errand(Errand("eval")) as errand:
                response = await _evaluate(seat, case)
            results.append((case.supported, response))
            charges.extend(Charge.of(call) for call in errand.calls)
            advance()

    async with session.gateway:
        with progress(len(cases)) as advance:
            workers = [work_through(advance) for _ in range(concurrency)]
            # Even if one fails the others are waited for, so that their calls are booked.
            failures = await asyncio.gather(*workers, return_exceptions=True)
    for failure in failures:
        if failure is not None:
            raise failure
    return {
        "evaluator": seat.name,
        "evaluator_version": seat.version,
        "judge": seat.judge_name,
        **agreement(results),
        **spend(charges),
        "seconds_per_item": (time.monotonic() - started) / len(cases),
    }


async def _evaluate(seat: Seat, case: LabelledCase) -> EvaluationResponse:
    """A failure that every row would meet raises UserError. Any other leaves this row unscored."""
    try:
        return await seat.evaluate(case.request(expect_refusal=isinstance(seat.evaluator, Refusal)))
    except (Blocked, SetupError) as error:
        raise UserError(str(error)) from None
    except ModelError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            raise UserError(f"the judge {seat.judge_name} is not there: {error}") from None
        return unscored(JUDGE_ERROR)
