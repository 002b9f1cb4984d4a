"""Finishes a call, once and in one place: its outcome, usage, price, transcript and journal entry."""

from typing import Literal, Protocol

import msgspec

from tallygate.accounting.call import Call, Usage
from tallygate.accounting.journal.writer import Journal
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.transcript import Transcript
from tallygate.proxy import wire_json
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.context.truncation import looks_truncated
from tallygate.proxy.dialects import OTHER
from tallygate.proxy.exchange import Exchange
from tallygate.proxy.faults import Guard

_USAGE_DEPTH = 16


class Sampler(Protocol):
    """Decides whose text is kept. The proxy does not know what for."""

    def choose(self, call: Call, directive: str | None) -> Literal["judge", "capture", "both"] | None: ...
    def redact(self, transcript: Transcript) -> Transcript: ...


class Closer:
    def __init__(self, journal: Journal, pricer: Pricer, budget: ContextBudget, sampler: Sampler | None) -> None:
        self._journal = journal
        self._pricer = pricer
        self._budget = budget
        self._sampler = sampler

    async def book(self, exchange: Exchange) -> None:
        """If this is cancelled while it counts, it can be called again."""
        if exchange.is_booked:
            return
        call, transcript = exchange.call, None
        exchange.mark_complete()
        with Guard(call, "metering"):
            if exchange.incoming.route.reads_response:
                self._note_result(exchange)
            else:
                await self._read_outcome_and_usage(exchange)
            _settle_error(exchange)
        with Guard(call, "pricing"):
            self._pricer.price(call)
        if exchange.keep and self._sampler and call.outcome == "ok" and call.billable and exchange.is_metered:
            redact = self._sampler.redact
            with Guard(call, "sampling"):
                transcript = await exchange.compute(lambda: redact(transcript_of(exchange)))
        exchange.is_booked = True
        with Guard(call, "journal"):
            self._journal.ended(call, transcript)

    async def _read_outcome_and_usage(self, exchange: Exchange) -> None:
        call, reply = exchange.call, exchange.reply
        usage = _describe(call, exchange)
        call.billable = _may_be_billed(exchange, usage)
        if not call.billable:
            return
        if reply.unfinished and reply.response_id and call.api == "responses":
            call.outcome = "pending"
        elif usage and _is_whole(usage, exchange):
            call.set_usage(usage, "reported")
            if looks_truncated(exchange):
                call.flag("prompt_truncated")
        elif exchange.is_metered and exchange.dialect.prompt_field and exchange.body is not None:
            call.set_usage(await exchange.compute(lambda: self._estimate(exchange, usage)), "estimated")
        elif call.endpoint and call.endpoint.endswith("/audio/speech") and exchange.body:
            call.extra_units = {"input_characters": len(wire_json.as_text(exchange.body.get("input")))}

    def _estimate(self, exchange: Exchange, partial: Usage | None) -> Usage:
        """Keeps what the provider did report, and counts the rest."""
        call, reply, usage = exchange.call, exchange.reply, partial or Usage()
        tokenizer = self._budget.tokenizer(exchange)
        if not tokenizer.has_vocabulary:
            call.flag("no_vocabulary")
        total = usage.prompt if usage.is_only_total else None
        if total or not usage.prompt:
            usage.prompt = call.counted_prompt_tokens or self._budget.measure(exchange).total
            if exchange.prompt.has_unseen_parts:
                call.flag("estimate_incomplete")
        if total:
            usage.prompt = min(usage.prompt, total)
            usage.completion = total - usage.prompt
            return usage
        text = reply.output_text()
        counted = tokenizer.count(text)
        if reply.characters > len(text) > 0:
            counted = counted * reply.characters // len(text)
        usage.completion = max(usage.completion or 0, counted)
        usage.charge = None
        return usage

    def _note_result(self, exchange: Exchange) -> None:
        """Reading a stored response is free. If it shows a background call finished, that call gets the usage."""
        call, reply = exchange.call, exchange.reply
        call.billable = False
        call.response_id = exchange.incoming.route.response_id
        if (call.status or 0) >= 300 or reply.unfinished or reply.finish_reason is None:
            return
        result = msgspec.structs.replace(call, outcome="upstream_error" if reply.error_code else "ok", flags=())
        if usage := _describe(result, exchange):
            result.set_usage(usage, "reported")
        if reply.finish_reason == "cancelled":
            result.outcome = "client_abort"
        result.response_id, result.error_code = call.response_id, reply.error_code
        reply.error_code = None
        self._journal.settled(result)


def transcript_of(exchange: Exchange) -> Transcript:
    reply, annotations = exchange.reply, exchange.annotations
    transcript = Transcript(
        messages=exchange.prompt.messages(),
        answer="".join(reply.answer),
        tool_calls=reply.tool_calls(),
        refused=reply.is_refusal,
        question=annotations.question,
        documents=annotations.documents(),
        expectations=annotations.expectations(),
        to_judge=exchange.keep in ("judge", "both"),
    )
    if exchange.keep in ("capture", "both") and exchange.body is not None:
        transcript.request = {
            name: value for name, value in (exchange.body | exchange.edits).items() if value is not None
        }
    return transcript


def _describe(call: Call, exchange: Exchange) -> Usage | None:
    """Copies the reply's facts to the call, and returns its usage."""
    reply = exchange.reply
    call.model = reply.model or call.model
    call.response_id, call.service_tier, call.finish_reason = reply.response_id, reply.service_tier, reply.finish_reason
    if reply.tools:
        call.tool_calls = len(reply.tools)
        call.tool_names = tuple(name for name, _, _ in reply.tools.values())
    if reply.native_usage is None or wire_json.nests_deeper(reply.native_usage, _USAGE_DEPTH):
        return None
    call.native_usage = reply.native_usage
    usage = exchange.reply_dialect.read_usage(reply.native_usage)
    if usage is None:
        call.flag("usage_inconsistent")
    elif reply.hosted_tools:
        usage.extra_units = (usage.extra_units or {}) | reply.hosted_tools
    return usage


def _may_be_billed(exchange: Exchange, usage: Usage | None) -> bool:
    call = exchange.call
    if not exchange.may_be_accepted:
        return False
    if exchange.dialect is not OTHER:
        return True
    incoming = exchange.incoming
    return OTHER.may_be_billed(incoming.method, incoming.route.rest, call.model if usage else call.request_model)


def _is_whole(usage: Usage, exchange: Exchange) -> bool:
    reply, generates = exchange.reply, exchange.dialect.generates
    if not generates:
        return bool(usage.prompt) or exchange.dialect is OTHER
    is_final = reply.usage_is_final or (exchange.call.outcome == "ok" and not reply.error_code)
    # Some servers fill in zeros where they do not count.
    is_placeholder = reply.has_output and not usage.prompt and not usage.completion
    return is_final and usage.prompt is not None and usage.completion is not None and not is_placeholder


def _settle_error(exchange: Exchange) -> None:
    """The provider's error outranks the hang-up that it causes."""
    call, error_code = exchange.call, exchange.reply.error_code
    if call.outcome in ("ok", "client_abort") and (error_code or (call.status or 0) >= 400):
        call.outcome = "upstream_error"
    if call.outcome != "pending":
        call.error_code = error_code or call.error_code
