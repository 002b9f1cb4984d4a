"""Works out the most that a call is likely to cost, before it is sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.late_news import Manifest
from tallygate.accounting.prices.billing_rules import BATCH_TIER
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.prices.rates import Rates
from tallygate.accounting.settings import Cap
from tallygate.accounting.storable import label
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.heavy_work import off_loop_if_large
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstream.attempt import Attempt

NO_RETRY = {"x-should-retry": "false"}


@dataclass(frozen=True)
class UpperCost:
    """Its methods raise Refusal for a call whose cost cannot be known in the currency of its caps."""

    assumed_output: int
    pricer: Pricer
    budget: ContextBudget

    async def of(self, call: Call, attempt: Attempt, caps: Sequence[Cap]) -> int | None:
        """In units of 1e-12. None for a free model."""
        request, model = attempt.request, call.request_model
        if request.incoming.route.path.batch_step:
            return self._of_batch(call, attempt.manifest, caps)
        json, has_prompt = request.body.json or {}, request.dialect.prompt_field is not None
        call = msgspec.structs.replace(call, service_tier=label(json.get("service_tier")))
        if is_free(self.pricer.rates(call, 0)):
            return None
        if model is None and not has_prompt:
            raise _cannot_cap("this endpoint's cost cannot be known beforehand; call the provider directly for it")
        if model is None or "request_unreadable" in call.flags:
            raise _cannot_cap("its body names no model that can be read; send JSON with a `model`")
        prompt_tokens = call.counted_prompt_tokens or 0
        if has_prompt and not prompt_tokens:
            effort = self.budget.effort(len(request.body.raw), model)
            size = await off_loop_if_large(effort, lambda: self.budget.measure(attempt.prompt, model))
            prompt_tokens = size.total
        output_tokens = request.dialect.most_output(json, self.assumed_output)
        return max(attempt.least_hold, self.bound(call, prompt_tokens, output_tokens, has_prompt, caps))

    def _of_batch(self, call: Call, manifest: Manifest | None, caps: Sequence[Cap]) -> int | None:
        if manifest is None:
            return 1  # so that a full cap stops it
        picos = 0
        for requests in manifest.requests:
            model, lines = requests.model, requests.lines
            line = msgspec.structs.replace(
                call, model=model, request_model=model, endpoint=requests.endpoint, service_tier=BATCH_TIER
            )
            if is_free(self.pricer.rates(line, 0)):
                continue
            if model is None:
                raise _cannot_cap("some of its lines name no model; give each a `model`")
            # By the mean line, as rates depend on the length of one prompt.
            prompt_tokens, output_tokens = ceil(requests.prompt_tokens / lines), ceil(requests.most_output / lines)
            picos += lines * self.bound(line, prompt_tokens, output_tokens, requests.has_prompt, caps)
        return picos or None

    def bound(self, call: Call, prompt_tokens: int, output_tokens: int, has_prompt: bool, caps: Sequence[Cap]) -> int:
        model = call.request_model
        bound = self.pricer.upper_bound(call, prompt_tokens, output_tokens)
        rates = self.pricer.rates(call, 0) if bound is None else None
        if bound is None and rates and not has_prompt and not {"input", "output"} <= rates.by_unit.keys():
            bound = money.ZERO, rates.currency  # priced by a unit that a request does not show, such as seconds
        if bound is None:
            raise _cannot_cap(f"{model} has no price; give it one under `models` in the config")
        amount, currency = bound
        for cap in caps:
            if cap.currency != currency:
                raise _cannot_cap(f"{model} is priced in {currency}; price it in {cap.currency}, as the cap is")
        # Never nothing, so that a full cap stops it.
        return max(1, money.to_picos(amount))


def is_free(rates: Rates | None) -> bool:
    return rates is not None and not any(rate.each for rate in rates.by_unit.values())


def _cannot_cap(cause_and_mend: str) -> Refusal:
    return Refusal(400, "cost_unknown", f"A spend cap applies to this call, and {cause_and_mend}.", headers=NO_RETRY)
