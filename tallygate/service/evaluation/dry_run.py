"""What a run would call and at most cost, found by running its evaluators against a judge that only counts."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from tallygate.accounting.money import rounded
from tallygate.accounting.record import Record
from tallygate.evaluators.datasets.cases import Dataset
from tallygate.evaluators.judges.chat_model import ChatReply
from tallygate.evaluators.runs.records import Answer, Charge, spend
from tallygate.evaluators.runs.runner import own_answer
from tallygate.evaluators.settings import EvaluatorSettings, JudgeSettings
from tallygate.service.evaluation.case_requests import request_for
from tallygate.service.evaluation.eval_session import EvalSession
from tallygate.service.evaluation.run_models import RunModel

_CLAIM = "A claim [1]. "


class _CountingModel:
    """Stands in for a chat model. It calls nobody, and adds the most that each call could cost to `charges`."""

    def __init__(self, session: EvalSession, model: RunModel, charges: list[Charge]) -> None:
        self.name = model.name
        self._priced = session.models.for_pricing(model)
        self._charges = charges

    async def complete(self, request: Mapping[str, Any]) -> ChatReply:
        self._charges.append(self._most_for(request))
        return ChatReply("yes")

    def _most_for(self, request: Mapping[str, Any]) -> Charge:
        bound = self._priced.upper_bound(request) if self._priced else None
        if bound is None:
            return Charge(cost=None, currency=None)
        amount, currency = bound
        return Charge(rounded(Decimal(amount)), currency)


async def plan(
    session: EvalSession, dataset: Dataset, specs: Sequence[EvaluatorSettings], repeat: int, with_original: bool
) -> Record:
    """`with_original` counts the judging of the cases' own answers too, as a baseline."""
    answer_charges: list[Charge] = []
    judge_charges: list[Charge] = []

    def counting_judge(settings: JudgeSettings) -> _CountingModel:
        return _CountingModel(session, session.judge(settings), judge_charges)

    config = session.gateway.config
    seats = session.seat(config.evaluation.escalating_all(specs), counting_judge)
    judged_seats = [seat for seat in seats if seat.judge_name]
    paid_seats = [seat for seat in judged_seats if seat.spends]
    for case in dataset.cases:
        if session.answering:
            await _CountingModel(session, session.answering, answer_charges).complete(session.body_for(case))
            answers = [_longest_answer(config.assumed_output_tokens)]
        else:
            answers = [own_answer(case)]
        if with_original:
            answers.append(own_answer(case))
        for answer in answers:
            request = request_for(case, answer, config.evaluation.context_patterns)
            for seat in paid_seats:
                await seat.evaluate(request)

    bound = spend((answer_charges + judge_charges) * repeat)
    return {
        "cases": len(dataset.cases),
        "judges": len(judged_seats),
        "repeat": repeat,
        "judge_calls": len(judge_charges) * repeat,
        "answer_calls": len(answer_charges) * repeat,
        "max_cost": None if bound["unpriced_calls"] else bound["cost"],
        "currency": bound["currency"],
        "costs": bound["costs"],
        "unpriced_calls": bound["unpriced_calls"],
        "assumed_output_tokens": config.assumed_output_tokens,
    }


def _longest_answer(tokens: int) -> Answer:
    """Stands in for an answer not yet written: many sentences, each with a citation, one byte for each token."""
    return Answer(_CLAIM * (tokens // len(_CLAIM) + 1))


def combined(plans: Sequence[Record]) -> Record:
    """One plan for several candidates."""
    charges = [Charge(cost, currency) for plan in plans for currency, cost in plan["costs"].items()]
    charges += [Charge(None, None)] * sum(plan["unpriced_calls"] for plan in plans)
    counts = {name: sum(plan[name] for plan in plans) for name in ("judge_calls", "answer_calls")}
    bound = spend(charges)
    totals = {name: bound[name] for name in ("currency", "costs", "unpriced_calls")}
    return plans[0] | counts | totals | {"max_cost": None if bound["unpriced_calls"] else bound["cost"]}
