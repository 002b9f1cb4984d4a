"""Puts an ended attempt on the books: meters it, closes it, prices it, and writes it to the journal."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from tallygate.accounting.call import LOOP, Call
from tallygate.accounting.clues import Clues
from tallygate.accounting.journal.writer import VERSION, Entry, Hold, Journal
from tallygate.accounting.prices.pricing import Pricer
from tallygate.accounting.shape import pack
from tallygate.accounting.transcript import Sampling, Transcript
from tallygate.proxy import closing, metering
from tallygate.proxy.context.check import ContextBudget
from tallygate.proxy.dialects.reply import Said
from tallygate.proxy.error_words import kept_message
from tallygate.proxy.exchange import Request
from tallygate.proxy.faults import Guard
from tallygate.proxy.heavy_work import off_loop_to_the_end
from tallygate.proxy.journal_turn import JournalTurn
from tallygate.proxy.late_news import news_of
from tallygate.proxy.metering import Metered
from tallygate.proxy.shapes.choosing import Chooser
from tallygate.proxy.shapes.examining import examine
from tallygate.proxy.tasks.reading import ClueReader, clues_of_a_lone_question, has_clues
from tallygate.proxy.upstream.attempt import Attempt, Ending, Finished
from tallygate.proxy.upstream.homes import ids_shown

# Examining this much takes about a millisecond.
_EXAMINED_INLINE_BYTES = 256 << 10


class Sampler(Protocol):
    """Decides whose text is kept. The proxy does not know what for."""

    def choose(self, model: str | None, tags: Mapping[str, str], directive: str | None) -> Sampling: ...
    def redact(self, transcript: Transcript) -> Transcript: ...


class Booker:
    def __init__(
        self,
        journal: Journal,
        pricer: Pricer,
        budget: ContextBudget,
        sampler: Sampler | None,
        redact: Callable[[str], str],
        chooser: Chooser,
    ) -> None:
        self._chooser = chooser
        self._redact = redact
        self._journal = journal
        self._turn = JournalTurn(journal)
        self._pricer = pricer
        self._budget = budget
        self._sampler = sampler

    def begin(self, call: Call, hold: Hold | None) -> Awaitable[None]:
        """`hold` is one that the ledger does not know of yet."""
        self._turn.add(Entry(VERSION, "began", call, hold=hold))
        return self._turn.written()

    async def book(self, attempt: Attempt, ending: Ending, on_booked: Callable[[Finished], None]) -> None:
        """Once this has begun, the attempt is booked and `on_booked` is called, even if the task is cancelled."""
        metered = Metered(ending.may_be_accepted)
        with Guard(attempt.faults, "metering"):
            metered = metering.reported(attempt, ending)
        weight = 0
        if metered.is_billable:
            with Guard(attempt.faults, "examining"):
                weight = self._chooser.weight_of(attempt)
        size = len(attempt.request.body.raw) + ending.reply.characters
        may_count_prompt = metered.needs_estimate or (attempt.end_hold and metered.is_billable and not metered.usage)
        if may_count_prompt:
            size = self._budget.effort(size, attempt.model or ending.reply.model)
        if may_count_prompt or attempt.sampling.keeps_text or (weight and size > _EXAMINED_INLINE_BYTES):
            append = self._journal.append
            await off_loop_to_the_end(size, lambda: on_booked(self._write(attempt, ending, metered, weight, append)))
        else:
            try:
                on_booked(self._write(attempt, ending, metered, weight, self._turn.add))
            finally:
                await self._turn.written()

    def _write(
        self, attempt: Attempt, ending: Ending, metered: Metered, weight: int, append: Callable[[Entry], None]
    ) -> Finished:
        faults = attempt.faults
        if metered.needs_estimate:
            with Guard(faults, "metering"):
                metered = metering.estimated(attempt, ending, metered, self._budget)
        call = closing.close_call(attempt, ending, metered)
        if call.error_code:
            with Guard(faults, "metering"):
                call.error_message = kept_message(attempt, ending, self._redact)
        with Guard(faults, "pricing"):
            self._pricer.price(call)
        hold = None
        if attempt.end_hold:
            with Guard(faults, "cap_check"):
                hold = attempt.end_hold(call)
        toolset = None
        if weight:
            with Guard(faults, "examining"):
                shape, toolset = examine(attempt, call, weight)
                call.prompt_shape = pack(shape)
        transcript = None
        is_readable_answer = call.outcome == "ok" and call.billable and not ending.reply.unread_because
        if self._sampler and attempt.sampling.keeps_text and is_readable_answer:
            with Guard(faults, "sampling"):
                transcript = self._sampler.redact(closing.transcript_of(attempt, ending))
        clues = None
        if has_clues(attempt.request):
            with Guard(faults, "task"):
                clues = _read_clues(attempt.request, ending.said_before or ending.reply.said(), call)
        for flag in faults:
            call.flag(flag)
        if ending.refusal is None or ending.refusal.is_booked:
            with Guard(faults, "journal"):
                if result := closing.late_result(attempt, ending, metered):
                    result.error_message = kept_message(attempt, ending, self._redact)
                    append(Entry(VERSION, "settled", result))
                held_ids, news = ids_shown(attempt, ending), news_of(attempt, ending, call)
                append(Entry(VERSION, "ended", call, transcript, held_ids, clues, toolset, news, hold))
        return Finished(attempt, ending, call)


def _read_clues(request: Request, said: Said, call: Call) -> Clues:
    """Also flags the call, if its own history shows a loop."""
    if clues := clues_of_a_lone_question(request, said):
        return clues
    reader = ClueReader(request)
    if reader.shows_loop():
        call.flag(LOOP)
    return reader.clues(said)
