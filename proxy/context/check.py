"""The context check before forwarding. It refuses only when sure."""

from tallygate.accounting.prices.catalog import Catalog
from tallygate.proxy.context.prompt_size import PromptSize, measure
from tallygate.proxy.context.trimming import plan_trim
from tallygate.proxy.context.vocabulary import Tokenizer, Vocabularies, WordCounter
from tallygate.proxy.context.windows import Windows
from tallygate.proxy.dialects.prompt import IMAGE_PARTS
from tallygate.proxy.exchange import Exchange
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import ContextSettings


class ContextBudget:
    def __init__(
        self, settings: ContextSettings, windows: Windows, catalog: Catalog, vocabularies: Vocabularies
    ) -> None:
        self._settings = settings
        self._windows = windows
        self._catalog = catalog
        self._vocabularies = vocabularies

    async def check(self, exchange: Exchange) -> None:
        call, body = exchange.call, exchange.body
        if body is None or call.request_model is None or exchange.dialect.prompt_field is None:
            return
        window = self._windows.find(exchange.upstream, call.request_model)
        if window is None:
            return
        call.context_window = window.tokens
        output = exchange.dialect.output_cap(body) or (
            self._settings.reserve_output if exchange.dialect.generates else 0
        )
        # A token is at least a byte, and JSON's punctuation outweighs the tokens between messages.
        most = len(exchange.raw_body) + output
        if most <= window.tokens and not _may_hold_pictures(body.get(exchange.dialect.prompt_field)):
            return
        may_act = window.is_certain and self._settings.on_overflow != "warn" and not exchange.dialect.server_trims(body)
        await exchange.compute(lambda: self._count_and_act(exchange, window.tokens, output, may_act))

    def tokenizer(self, exchange: Exchange) -> Tokenizer:
        return self._vocabularies.tokenizer(self._model(exchange))

    def measure(self, exchange: Exchange) -> PromptSize:
        return measure(exchange.prompt, self._model(exchange), self.tokenizer(exchange))

    def _model(self, exchange: Exchange) -> str:
        return self._catalog.real_name(exchange.call.request_model or exchange.call.model or "")

    def _count_and_act(self, exchange: Exchange, window: int, output: int, may_act: bool) -> None:
        call, size = exchange.call, self.measure(exchange)
        call.counted_prompt_tokens = size.total
        if not self.tokenizer(exchange).has_vocabulary:
            call.flag("no_vocabulary")
        if size.in_one_window + output <= window:
            return
        if may_act and self._settings.on_overflow == "trim" and self._trim(exchange, size, window - output):
            call.flag("context_trimmed")
            exchange.added_headers["x-tallygate-context"] = "trimmed"
        elif may_act and self._at_least(exchange, size) + output > window:
            raise _overflow(exchange, size, window, output)
        else:
            call.flag("context_over")
            exchange.added_headers["x-tallygate-context"] = "over"

    def _at_least(self, exchange: Exchange, size: PromptSize) -> int:
        if size.is_exact:
            return size.in_one_window
        if not self.tokenizer(exchange).has_vocabulary:
            size = measure(exchange.prompt, self._model(exchange), WordCounter(None))
        return int((size.in_one_window - size.doubtful) * (1 - self._settings.margin))

    def _trim(self, exchange: Exchange, size: PromptSize, room: int) -> bool:
        field = exchange.dialect.prompt_field
        # The other way round here: what is kept must fit even if the count is too low.
        safe_room = room if size.is_exact else int(room * (1 - self._settings.margin))
        plan = plan_trim(exchange.prompt, size, safe_room) or plan_trim(exchange.prompt, size, room)
        if plan is None or field is None or exchange.body is None:
            return False
        kept = [item for position, item in enumerate(exchange.body[field]) if position not in plan.positions]
        exchange.change_prompt(field, kept)
        exchange.call.trimmed = {"messages": len(plan.positions), "tokens": plan.tokens}
        exchange.call.counted_prompt_tokens = size.total - plan.tokens
        return True


def _may_hold_pictures(items: object) -> bool:
    """A picture can cost more tokens than it has bytes. Pictures are parts of a message, or of a tool's result."""
    for item in items if type(items) is list else ():
        if type(item) is dict:
            parts = item.get("content") or item.get("output")
            if item.get("type") in IMAGE_PARTS or (type(parts) is list and _may_hold_pictures(parts)):
                return True
    return False


def _overflow(exchange: Exchange, size: PromptSize, window: int, output: int) -> Refusal:
    tokens, about = size.in_one_window, "" if size.is_exact else "about "
    where = f"input {size.inputs.index(tokens)}" if len(size.inputs) > 1 else "the prompt"
    parts = f"{about}{tokens} in {where}" + (f" and {output} kept for the answer" if output else "")
    message = (
        f"The maximum context length of {exchange.call.request_model} is {window} tokens, and this request needs "
        f"{about}{tokens + output}: {parts}. Tallygate did not forward it; shorten the prompt"
        + (" or lower the output cap." if output else ".")
    )
    return Refusal(400, "context_length_exceeded", message, param=exchange.dialect.prompt_field)
