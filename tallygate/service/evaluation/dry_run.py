"""What a run would call and at most cost, found by running its evaluators against a judge that only counts."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from tallygate.accounting.money import rounded
from tallygate.accounting.record import Record
from tallygate.evaluators.datasets.cases import Dataset
from tallygate.evaluators.judges.chat_model import ChatReply
from tallygate.evaluators.runs.records import Answer, Charge, spend
from tallygate.evaluators.runs.runner import own_answer, request_for
from tallygate.evaluators.settings import EvaluatorSettings, JudgeSettings
from tallygate.service.evaluation.eval_session import EvalSession
from tallygate.service.evaluation.run_models import RunModel

# Stands in for an answer not yet written: many sentences, each with a citation, one byte for each token.
_CLAIM = "A claim [1]. "


class _Counter:
    def __init__(self, session: EvalSession, model: RunModel, charges: list[Charge]) -> None:
        self.name = model.name
        self._priced = session.models.for_pricing(model)
        self._charges = charges

    async def complete(self, request: Mapping[str, Any]) -> ChatReply:
        amount, currency = (self._priced.upper_bound(request) if self._priced else None) or (None, None)
        self._charges.append(Charge(None if amount is None else rounded(Decimal(amount)), currency))
        return ChatReply("yes")


async def plan(
    session: EvalSession, dataset: Dataset, specs: Sequence[EvaluatorSettings], repeat: int, with_original: bool
) -> Record:
    answers: list[Charge] = []
    judged: list[Charge] = []

    def counting(settings: JudgeSettings) -> _Counter:
        return _Counter(session, session.judge(settings), judged)

    seats = [seat for seat in session.seat(specs, counting) if seat.judge_name]
    config = session.gateway.config
    for case in dataset.cases:
        answer = own_answer(case)
        if session.answering:
            await _Counter(session, session.answering, answers).complete(session.body_for(case))
            answer = Answer(_CLAIM * (config.assumed_output_tokens // len(_CLAIM) + 1))
        for each in (answer, own_answer(case)) if with_original else (answer,):
            request = request_for(case, each, config.evaluation.context_patterns)
            for seat in seats:
                if seat.spends:
                    await seat.evaluate(request)
    bound = spend((answers + judged) * repeat)
    return {
        "cases": len(dataset.cases),
        "judges": len(seats),
        "repeat": repeat,
        "judge_calls": len(judged) * repeat,
        "answer_calls": len(answers) * repeat,
        "max_cost": None if bound["unpriced_calls"] else bound["cost"],
        **{name: bound[name] for name in ("currency", "costs", "unpriced_calls")},
        "assumed_output_tokens": config.assumed_output_tokens,
    }
