"""Runs one evaluator over labelled rows."""

import asyncio
import time

from tallygate.accounting.errors import UserError
from tallygate.accounting.record import Record
from tallygate.config import Config
from tallygate.evaluators.datasets.cases import LabelledCase
from tallygate.evaluators.interface import EvaluationResponse
from tallygate.evaluators.judges.chat_model import Blocked, Errand, ModelError, SetupError, on_errand
from tallygate.evaluators.runs.records import Charge, spend
from tallygate.evaluators.scores.calibration import agreement
from tallygate.service.evaluation.eval_run import Progress
from tallygate.service.evaluation.eval_session import EvalSession


async def calibrate(
    config: Config, name: str, cases: list[LabelledCase], concurrency: int, progress: Progress
) -> Record:
    session = EvalSession(config)
    [seat] = session.seat([session.spec_named(name)])
    await session.check_access()
    results, waiting, started = [], iter(cases), time.monotonic()
    charges: list[Charge] = []

    async def work_through() -> None:
        for case in waiting:
            with on_errand(Errand("eval")) as errand:
                try:
                    response = await seat.evaluate(case.request())
                except (Blocked, SetupError) as error:
                    raise UserError(str(error)) from None
                except ModelError as error:
                    if error.status == 404:
                        raise UserError(f"the judge {seat.judge_name} is not there: {error}") from None
                    response = EvaluationResponse("unscored", reason="judge_error")
            results.append((case.supported, response))
            charges.extend(map(Charge.of, errand.calls))
            advance()

    async with session.gateway:
        with progress(len(cases)) as advance:
            outcomes = await asyncio.gather(*(work_through() for _ in range(concurrency)), return_exceptions=True)
    if failure := next(filter(None, outcomes), None):
        raise failure
    identity = {"evaluator": seat.name, "evaluator_version": seat.version, "judge": seat.judge_name}
    return (
        identity | agreement(results) | spend(charges) | {"seconds_per_item": (time.monotonic() - started) / len(cases)}
    )
