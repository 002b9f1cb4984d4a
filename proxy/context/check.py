"""The context check before forwarding. It refuses only when sure."""

from typing import NamedTuple

from msgspec.structs import replace

from tallygate.accounting.prices.catalog import Catalog
from tallygate.proxy.context.prompt_size import PromptSize, count_past, measure
from tallygate.proxy.context.trimming import plan_trim
from tallygate.proxy.context.vocabulary import Tokenizer, Vocabularies, WordCounter
from tallygate.proxy.context.windows import Window, Windows
from tallygate.proxy.dialects.overflow import asks_for_compression, compresses_unasked
from tallygate.proxy.dialects.prompt import IMAGE_PARTS, Prompt
from tallygate.proxy.exchange import Request
from tallygate.proxy.heavy_work import HUGE_BYTES, off_loop_if_large
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.settings import ContextSettings
from tallygate.proxy.upstream.attempt import Fit
from tallygate.proxy.upstream.upstreams import Upstream

# With more bytes than this for each token of the window, a request is likely to be far over it.
_BYTES_FOR_A_TOKEN = 6


class _Rules(NamedTuple):
    """What one request must fit in, and what may be done if it does not."""

    window: int
    output: int
    """The room that the answer should have."""
    needed_output: int
    """The room without which the request is refused."""
    may_trim: bool
    may_refuse: bool


class ContextBudget:
    def __init__(
        self, settings: ContextSettings, windows: Windows, catalog: Catalog, vocabularies: Vocabularies
    ) -> None:
        self._settings = settings
        self._windows = windows
        self._catalog = catalog
        self._vocabularies = vocabularies

    async def check(self, request: Request, upstream: Upstream, model: str | None) -> Fit:
        dialect, json = request.dialect, request.body.json
        if json is None or model is None or dialect.prompt_field is None:
            return Fit()
        window = self._windows.find(upstream, model)
        if asked := dialect.window_asked_for(json):
            window = Window(asked, window.source if window and window.is_certain else "request")
        if window is None:
            return Fit()
        output = dialect.output_cap(json) or (self._settings.reserve_output if dialect.generates else 0)
        # A token is at least a byte, and JSON's punctuation outweighs the tokens between messages.
        size = len(request.body.raw)
        if size + output <= window.tokens and not _may_hold_pictures(json.get(dialect.prompt_field)):
            return Fit(window.tokens)
        rules = self._rules(request, upstream, model, window, output)
        return await off_loop_if_large(self.effort(size, model), lambda: self._count(request, model, rules))

    def effort(self, size: int, model: str | None) -> int:
        """The size to give `heavy_work` for a count. Any count is huge work if it must first load a vocabulary."""
        must_load = self._vocabularies.must_load_for(self._catalog.real_name(model or ""))
        return size + HUGE_BYTES + 1 if must_load else size

    def tokenizer(self, model: str | None) -> Tokenizer:
        return self._vocabularies.tokenizer(self._catalog.real_name(model or ""))

    def measure(self, prompt: Prompt, model: str | None) -> PromptSize:
        return measure(prompt, self._catalog.real_name(model or ""), self.tokenizer(model))

    def range_of(self, prompt: Prompt, model: str | None) -> tuple[int, int]:
        """The likeliest count of all its tokens, and the lowest that the provider can come to."""
        size = self.measure(prompt, model)
        # The inputs of a batch each have a window of their own, and here they all count.
        at_least = self._at_least(prompt, model or "", size)
        return size.total, at_least * size.total // max(1, size.in_one_window)

    def _rules(self, request: Request, upstream: Upstream, model: str, window: Window, output: int) -> _Rules:
        dialect, json, on_overflow = request.dialect, request.body.json or {}, self._settings.on_overflow
        is_left_to_server = dialect.server_trims(json) or asks_for_compression(json)
        may_act = window.is_certain and on_overflow != "warn" and not is_left_to_server
        # With no cap in the request, `output` is the operator's own reserve, which holds whatever the provider does.
        stops_at_window = dialect.cuts_long_prompts or self._windows.stops_at_window(upstream, model)
        cap_need_not_fit = dialect.output_cap(json) and stops_at_window
        # An app that sets its own window may count on the server to cut the prompt, and no operator has said otherwise.
        server_may_cut = window.source == "request" or compresses_unasked(json, upstream.provider, window.tokens)
        return _Rules(
            window.tokens,
            output,
            needed_output=0 if cap_need_not_fit else output,
            may_trim=may_act and on_overflow == "trim",
            may_refuse=may_act and not server_may_cut,
        )

    def _count(self, request: Request, model: str, rules: _Rules) -> Fit:
        if len(request.body.raw) > max(HUGE_BYTES, _BYTES_FOR_A_TOKEN * rules.window):
            settled = self._without_whole_count(request, model, rules)
            if settled:
                return settled
        size, window, needed_output = self.measure(request.prompt, model), rules.window, rules.needed_output
        fit = Fit(window, size.total, flags=() if self.tokenizer(model).has_vocabulary else ("no_vocabulary",))
        if size.in_one_window + rules.output <= window:
            return fit
        if rules.may_trim:
            trimmed = self._trimmed(request, fit, size, window - rules.output)
            if not trimmed and needed_output < rules.output and size.in_one_window > window:
                trimmed = self._trimmed(request, fit, size, window - needed_output)
            if trimmed:
                return trimmed
        if rules.may_refuse and self._at_least(request.prompt, model, size) + needed_output > window:
            return replace(fit, refusal=_overflow(request, model, size, window, needed_output))
        is_surely_over = request.dialect.cuts_long_prompts and self._at_least(request.prompt, model, size) > window
        return replace(fit, flags=(*fit.flags, "context_over"), header="over", is_surely_over=is_surely_over)

    def _without_whole_count(self, request: Request, model: str, rules: _Rules) -> Fit | None:
        """For a huge request: it may be a batch of short inputs, or be surely over long before its end."""
        prompt, window, tokenizer = request.prompt, rules.window, self.tokenizer(model)
        if prompt.inputs and max(map(_most_tokens, prompt.inputs)) + rules.output <= window:
            return Fit(window)
        if rules.may_trim:  # trimming needs the size of every message
            return None
        floor = tokenizer if tokenizer.has_vocabulary else WordCounter(None)
        tokens = count_past(prompt, floor, int(window / (1 - self._settings.margin)) + 1)
        if tokens is None:
            return None
        flags = ("count_stopped",) if tokenizer.has_vocabulary else ("count_stopped", "no_vocabulary")
        if not rules.may_refuse:
            return Fit(window, flags=(*flags, "context_over"), header="over", is_surely_over=True)
        message = (
            f"The maximum context length of {model} is {window} tokens, and this request needs more than {tokens}, "
            "where the count stopped. Tallygate did not forward it; shorten the prompt."
        )
        refusal = Refusal(400, "context_length_exceeded", message, param=request.dialect.prompt_field)
        return Fit(window, tokens, flags, refusal=refusal)

    def _at_least(self, prompt: Prompt, model: str, size: PromptSize) -> int:
        """The fewest tokens that the provider can count."""
        if size.is_exact:
            return size.in_one_window
        if not self.tokenizer(model).has_vocabulary:
            size = measure(prompt, self._catalog.real_name(model), WordCounter(None))
        return int((size.in_one_window - size.doubtful) * (1 - self._settings.margin))

    def _trimmed(self, request: Request, fit: Fit, size: PromptSize, room: int) -> Fit | None:
        field, json = request.dialect.prompt_field, request.body.json
        # The other way round here: what is kept must fit even if the count is too low.
        safe_room = room if size.is_exact else int(room * (1 - self._settings.margin))
        plan = plan_trim(request.prompt, size, safe_room) or plan_trim(request.prompt, size, room)
        if plan is None or field is None or json is None:
            return None
        kept = [item for position, item in enumerate(json[field]) if position not in plan.positions]
        mended = request.dialect.after_trimming(json, kept)
        if mended is None:
            return None
        return Fit(
            fit.window,
            size.total - plan.tokens,
            flags=(*fit.flags, "context_trimmed"),
            header="trimmed",
            trimmed={"messages": len(plan.positions), "tokens": plan.tokens},
            edits={field: mended},
        )


def _most_tokens(item: str | int) -> int:
    return item if isinstance(item, int) else len(item.encode(errors="replace"))


def _may_hold_pictures(items: object) -> bool:
    """A picture can cost more tokens than it has bytes. Pictures are parts of a message, or of a tool's result."""
    for item in items if type(items) is list else ():
        if type(item) is dict:
            parts = item.get("content") or item.get("output")
            if item.get("type") in IMAGE_PARTS or (type(parts) is list and _may_hold_pictures(parts)):
                return True
    return False


def _overflow(request: Request, model: str, size: PromptSize, window: int, output: int) -> Refusal:
    tokens = size.in_one_window
    about = "" if size.is_exact else "about "
    where = f"input {size.inputs.index(tokens)}" if len(size.inputs) > 1 else "the prompt"
    parts = f"{about}{tokens} in {where}" + (f" and {output} kept for the answer" if output else "")
    message = (
        f"The maximum context length of {model} is {window} tokens, and this request needs "
        f"{about}{tokens + output}: {parts}. Tallygate did not forward it; shorten the prompt"
        + (" or lower the output cap." if output else ".")
    )
    return Refusal(400, "context_length_exceeded", message, param=request.dialect.prompt_field)
