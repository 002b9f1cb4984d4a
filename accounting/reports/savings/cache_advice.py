"""Says why the provider's cache missed a prefix, and what to change, in the terms of the API that the app speaks."""

from collections.abc import Mapping, Sequence
from statistics import median

from tallygate.accounting.prices.cache_rules import cache_rules
from tallygate.accounting.reports.figures import plural
from tallygate.accounting.reports.savings.reading import Seen
from tallygate.accounting.reports.savings.repeats import Repeat
from tallygate.accounting.shape import PARTS

_SHARED_BLOCK = "the last block that all the calls share"


def name_of_mark(call: Seen) -> str:
    """What marks a prefix for the cache in its request. Claude has its own form when Bedrock's InvokeModel runs it."""
    is_claude = "claude" in call.model.lower()
    if call.stored.api == "bedrock" and ("converse" in (call.stored.endpoint or "") or not is_claude):
        return "cachePoint"
    return "cache_control"


def cause_and_advice(missed: Sequence[Seen], repeats: Mapping[Seen, Repeat]) -> tuple[str, str]:
    def most(calls: Sequence[Seen]) -> bool:
        return len(calls) * 2 >= len(missed)

    first, mark = missed[0], name_of_mark(missed[0])
    causes, advice = [], []
    changing = [call for call in missed if repeats[call].changes_at is not None]
    if most(changing):
        place = median(repeats[call].changes_at or 0 for call in changing)
        causes.append(f"Something changes between calls {_place_in_words(changing[0], place)}.")
        advice.append("Move what changes, such as a timestamp or an id, to after the part that stays the same.")
    if cache_rules(first.model).must_ask:
        if most([call for call in missed if not call.shape.asks_for_cache]):
            causes.append(f"The requests have no `{mark}`.")
        elif not causes:
            causes.append(f"Their `{mark}` is not at the end of the part that repeats.")
        advice.append(_where_to_mark(first, most([call for call in missed if repeats[call].is_in_conversation])))
    elif most([call for call in missed if _needs_breakpoint(call)]):
        causes = causes or ["This model reads its cache only up to a breakpoint, and none ends the part that repeats."]
        advice.append(f"Put `prompt_cache_breakpoint` on {_SHARED_BLOCK}.")
    elif not causes:
        return _for_a_stable_prefix(missed)
    return " ".join(causes), " ".join(advice)


def _needs_breakpoint(call: Seen) -> bool:
    charges_for_writes = call.rates is not None and call.rates.write > call.rates.input
    return charges_for_writes and call.stored.api not in ("gemini", "bedrock")


def _where_to_mark(call: Seen, is_conversation: bool) -> str:
    if name_of_mark(call) == "cachePoint":
        place = "the system prompt and after the last message's content" if is_conversation else _SHARED_BLOCK
        return f'Put `{{"cachePoint": {{"type": "default"}}}}` after {place}.'
    place = f"on {_SHARED_BLOCK}"
    if is_conversation and call.stored.api == "bedrock":
        place = "on the last message's last block and on the system prompt"
    elif is_conversation:
        place = "at the top level of the request, so that it follows the conversation, and on the system prompt"
    return f'Put `cache_control: {{"type": "ephemeral"}}` {place}.'


def _for_a_stable_prefix(missed: Sequence[Seen]) -> tuple[str, str]:
    first, stable = missed[0], "The prefix is the same each time"
    if first.stored.api == "gemini" or "gemini" in first.model.lower():
        advice = "Store it once and name it in `cachedContent`. The saving is before Google's fee for storing it."
        return f"{stable}, and Gemini's automatic cache promises no hits.", advice
    if first.stored.api == "bedrock":
        advice = "Find out whether this model has prompt caching, which a `cachePoint` after the prefix turns on."
        return f"{stable}.", advice
    if all(call.stored.cache_read_tokens is None for call in missed):
        advice = "Find out whether this provider caches prefixes, and what turns that on."
        return f"{stable}, and the provider reports no cached tokens at all.", advice
    advice = "Send the same `prompt_cache_key` with them, and a further key for each 15 calls a minute."
    return f"{stable}, so the calls may be reaching different machines.", advice


def _place_in_words(call: Seen, tokens_in: float) -> str:
    parts = dict(zip(PARTS, call.shape.tokens(call.prompt), strict=True))
    if tokens_in < parts["tools"] - 1:
        return "in the tool definitions or their order"
    if tokens_in <= parts["tools"] + 1:
        return "at the start of the system prompt" if parts["system"] else "at the start of the first message"
    return f"about {plural(round(tokens_in), 'token')} into the prompt"
