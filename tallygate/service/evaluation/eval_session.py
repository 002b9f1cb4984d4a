"""Sets up an evaluation run: its models, its evaluators and who answers."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import msgspec
import pydantic

from tallygate.accounting.errors import UserError
from tallygate.accounting.reports import figures
from tallygate.accounting.transcript import Document
from tallygate.config import Config
from tallygate.evaluators.datasets.cases import Case, Dataset
from tallygate.evaluators.judges.chat_model import ChatModel, ModelError, current_errand
from tallygate.evaluators.panel import Seat
from tallygate.evaluators.runs.allowance import Allowance
from tallygate.evaluators.runs.records import Answer, Setup
from tallygate.evaluators.settings import EvaluatorSettings, JudgeSettings
from tallygate.proxy.annotations import Annotations
from tallygate.proxy.dialects import dialect_named
from tallygate.proxy.wire_json import Json
from tallygate.service import credentials
from tallygate.service.evaluation.case_requests import body_for
from tallygate.service.evaluation.judges import seat_evaluators
from tallygate.service.evaluation.run_models import RunModel, RunModels
from tallygate.service.gateway import Gateway

_ANSWER_SECONDS = 600
_NO_JUDGE = JudgeSettings(model="none")


@dataclass(frozen=True)
class Candidate:
    """Who answers. With neither a model nor a target, each case's own answer is judged."""

    model: str | None = None
    target: str | None = None
    target_key_env: str | None = None


class EvalSession:
    """Making one spends nothing and writes nothing. Enter `gateway` to make calls."""

    def __init__(self, config: Config, max_cost: Decimal | None = None) -> None:
        self.gateway = Gateway(config, require_keys=False)
        self.allowance = Allowance(max_cost)
        self.models = RunModels(self.gateway, self.allowance)
        self.candidate = Candidate()
        self.answering: RunModel | None = None
        self._target_headers: dict[str, str] = {}

    def seat(
        self, specs: Sequence[EvaluatorSettings], judge: Callable[[JudgeSettings], ChatModel] | None = None
    ) -> list[Seat]:
        """With no judge in the config, the evaluators that need one are blocked."""
        if self.gateway.config.evaluation.judge is None:
            specs = [_with_stand_in_judge(spec) for spec in specs]
        return seat_evaluators(self.gateway, specs, judge or self.judge)

    def judge(self, settings: JudgeSettings) -> RunModel:
        if settings is not _NO_JUDGE:
            return self.models.model(settings)
        nobody = RunModel("none", self.allowance, None)
        nobody.blocked = "No judge is set; pass --judge MODEL or --judge local, or set evaluation.judge."
        return nobody

    def spec_named(self, name: str) -> EvaluatorSettings:
        return self.gateway.config.evaluation.evaluator_named(name)

    def specs_for(self, cases: Sequence[Case], chosen: Sequence[str]) -> list[EvaluatorSettings]:
        """Whatever is chosen, an expectation that a case states and that needs no judge is checked."""
        evaluation = self.gateway.config.evaluation
        specs = [self.spec_named(name) for name in chosen]
        if not specs and "evaluators" in evaluation.model_fields_set:
            specs = list(evaluation.evaluators)
        elif not specs:
            has_references = any(case.reference for case in cases)
            specs = [
                self.spec_named(n) for n in ("relevancy", "fact_check", *["correctness"] * has_references, "citations")
            ]
        stated = {
            "refusal": any(case.expect_refusal or case.must_not_contain or case.forbidden_tools for case in cases),
            "citations": any(case.expects_citation or case.expected_sources for case in cases),
            "tool_match": any(case.expected_tool_calls is not None for case in cases),
        }
        seated = {spec.name for spec in specs}
        return specs + [self.spec_named(name) for name, is_stated in stated.items() if is_stated and name not in seated]

    def choose(self, candidate: Candidate, dataset: Dataset) -> None:
        self.candidate, self.answering = candidate, None
        if candidate.target:
            if candidate.target_key_env:
                if not (key := os.environ.get(candidate.target_key_env, "").strip()):
                    raise UserError(f"{candidate.target_key_env} is not set; export the app's key in it")
                self._target_headers = {"authorization": f"Bearer {key}"}
            try:
                self.answering = self.models.app(candidate.target, candidate.model or "default", _ANSWER_SECONDS)
            except pydantic.ValidationError:
                raise UserError("--target must be the app's base URL, such as http://127.0.0.1:8000/v1") from None
        elif candidate.model:
            # Not validated, which would read `local` as the local judge.
            settings = JudgeSettings.model_construct(model=candidate.model, timeout=_ANSWER_SECONDS)
            self.answering = self.models.model(settings)
        elif lacking := next((case for case in dataset.cases if case.answer is None and not case.tool_calls), None):
            raise UserError(f"case {lacking.id!r} has no answer to judge; give it one, or pass --model or --target")

    def unspoken_apis(self, dataset: Dataset) -> list[str]:
        """A warning for each API of the cases that the chosen model's upstream does not speak."""
        model = self.models.for_pricing(self.answering) if self.answering else None
        if model is None:
            return []
        upstream = model.upstream
        return [
            f"{figures.plural(count, 'case')} will be replayed in the {api} API, which upstream {upstream.name!r} "
            f"({upstream.provider}) does not speak, and Tallygate never translates; route {model.name} to one that does"
            for api, count in Counter(case.api for case in dataset.cases).items()
            if not dialect_named(api).may_be_spoken_by(upstream.provider)
        ]

    async def check_access(self) -> None:
        await self.models.fall_back_on_local_servers(_ANSWER_SECONDS)
        if self.allowance.limit is None:
            return
        currencies = set()
        for model in filter(None, (each.model for each in (*self.models.by_settings.values(), self.answering) if each)):
            if (bound := model.upper_bound({})) is None:
                raise UserError(f"--max-cost cannot hold, as {model.name} has no price; set one under `models`")
            currencies |= {bound[1]} if bound[0] else set()
        if len(currencies) > 1:
            raise UserError(
                f"--max-cost cannot add {' and '.join(sorted(currencies))}; price the models in one currency"
            )

    def setup(self, dataset: Dataset, seats: Sequence[Seat], repeat: int) -> Setup:
        judges = dict.fromkeys(seat.judge_name for seat in seats if seat.judge_name not in (None, _NO_JUDGE.model))
        return Setup(
            dataset=dataset.name,
            dataset_version=dataset.version,
            dataset_size=len(dataset.cases),
            model=self.candidate.model,
            target=self.candidate.target and self.candidate.target.partition("?")[0],
            judge=", ".join(filter(None, judges)) or None,
            evaluators={seat.name: seat.version for seat in seats},
            repeat=repeat,
        )

    def credentials(self) -> Json:
        named = {
            name: bool(os.environ.get(name)) for u in self.gateway.config.upstreams.values() if (name := u.api_key_env)
        }
        keys, servers = credentials.keys_set() | named, self.models.local_servers
        return {
            "keys_set": [name for name in keys if keys[name]],
            "keys_not_set": [name for name in keys if not keys[name]],
            "local_servers": None if servers is None else list(servers),
        }

    def body_for(self, case: Case) -> Json:
        body = body_for(case, with_context=not self.candidate.target)
        return body | {"model": self.candidate.model} if self.candidate.model else body

    async def answer(self, case: Case) -> Answer:
        errand = current_errand.get()
        assert self.answering and errand
        headers = self._target_headers | {name.lower(): value for name, value in case.headers.items()}
        earlier_path = case.original.path if case.original else None
        try:
            reply, body = await self.answering.call(case.api, self.body_for(case), headers, earlier_path)
            answer = Answer(reply.text, reply.tool_calls, reply.refused, documents=_context_in(body))
        except ModelError as error:
            is_denial = self.candidate.target and error.status in (401, 403) and type(error) is ModelError
            if not (is_denial and case.expect_refusal):
                raise
            answer = Answer(error.body, refused=True)
        call = errand.calls[-1]
        answer.call_id, answer.status, answer.model, answer.latency_ms = (
            call.id,
            call.status,
            call.model,
            call.duration_ms,
        )
        answer.prompt_tokens, answer.completion_tokens = call.prompt_tokens, call.completion_tokens
        answer.cost, answer.currency = call.cost, call.currency
        answer.price_incomplete = "price_incomplete" in call.flags
        return answer


def _with_stand_in_judge(spec: EvaluatorSettings) -> EvaluatorSettings:
    needs_no_model = spec.name == "correctness" and "template" not in (spec.model_extra or {})
    return spec if spec.judge or needs_no_model else spec.model_copy(update={"judge": _NO_JUDGE})


def _context_in(body: Json) -> tuple[Document, ...] | None:
    """An app may say what it retrieved, in a `tallygate` field of its reply."""
    try:
        return msgspec.convert(body.get("tallygate") or {}, Annotations).documents()
    except msgspec.ValidationError:
        return None
