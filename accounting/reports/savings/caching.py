"""Prefixes that the provider's cache did not serve, and writes to it that nothing read."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from tallygate.accounting.prices.cache_rules import KEPT_SECONDS, cache_rules
from tallygate.accounting.prices.pricing import LOCAL_PROVIDER
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.savings.cache_advice import cause_and_advice, name_of_mark
from tallygate.accounting.reports.savings.findings import Finding, Share, count_of, is_worth_a_change, picos_of
from tallygate.accounting.reports.savings.reading import Seen
from tallygate.accounting.reports.savings.repeats import Repeat

_FEWEST_MISSES = 2
_FEWEST_WRITES = 3
_LEAST_SAVING = 0.05
# Providers' caches miss now and then whatever the app does.
_MISSES_TO_EXPECT = 0.25
# Our count of a prefix is an estimate, so the cache has served a call if it served this share of that count.
# A cache that needs no marks and served so much has served all that there was.
_SERVED, _SERVED_UNASKED = 0.8, 0.5
# Tokens read for each one written. Below the first, no price makes a write pay; below the second, nothing is read.
_TOO_FEW_READS, _NO_READS = 0.1, 0.01
_LOCAL_PROVIDERS = (LOCAL_PROVIDER, "ollama")
_MINUTES = KEPT_SECONDS // 60


class Billed(NamedTuple):
    """The tokens of a prompt that are read from the cache, and those after them that are written to it."""

    read: float
    written: float


def once_cached(call: Seen, repeat: Repeat) -> Billed:
    """How a call is billed when the advice has been taken."""
    read = repeat.shared if _was_missed(call, repeat) else call.read
    # A conversation cannot know which turn is its last, so it writes them all.
    kept = call.prompt if repeat.is_in_conversation else min(call.prompt, repeat.needed_later)
    return Billed(read, max(0, kept - read))


def uncached_prefix(feature: Sequence[Seen], repeats: Mapping[Seen, Repeat]) -> Finding | None:
    """The saving is the discount on reads, less the premium on the writes that they need."""
    missed = [call for call in feature if _was_missed(call, repeats[call])]
    missed_tokens = sum(call.weight * (repeats[call].shared - call.read) for call in missed)
    repeated_tokens = sum(call.weight * max(repeats[call].shared, call.read) for call in feature)
    if len(missed) < _FEWEST_MISSES or missed_tokens < _MISSES_TO_EXPECT * repeated_tokens:
        return None
    shares = [_saved_by(call, once_cached(call, repeats[call])) for call in feature]
    if not is_worth_a_change(shares, feature, _LEAST_SAVING):
        return None
    cause, advice = cause_and_advice(missed, repeats)
    typical = round(median(repeats[call].shared for call in missed))
    served = 1 - missed_tokens / repeated_tokens
    evidence = (
        f"{count_of(missed):,} of {figures.plural(count_of(feature), 'call')} repeated about {typical:,} tokens "
        f"within {_MINUTES} minutes, and the cache served {served:.0%} of them."
    )
    return Finding("uncached_prefix", shares, f"{evidence} {cause}", advice)


def unread_writes(feature: Sequence[Seen], all_calls: Sequence[Seen], repeats: Mapping[Seen, Repeat]) -> Finding | None:
    """`all_calls` also has those of the feature that other findings have claimed, as they too read the cache."""
    writers = [call for call in feature if call.written]
    if len(writers) < _FEWEST_WRITES:
        return None
    written = round(sum(call.weight * call.written for call in writers))
    read = round(sum(call.weight * call.read for call in all_calls))
    evidence = f"{figures.plural(count_of(writers), 'call')} wrote {written:,} tokens to the cache, at a premium"
    mark = name_of_mark(writers[0])
    options = [
        Finding(
            "unread_cache_write",
            _without_marks(feature, all_calls, repeats),
            f"{evidence}, and {read:,} tokens were read from it.",
            f"Take the cache marks (`{mark}`) off these calls: they are too unlike, or too far apart, to gain.",
        ),
        Finding(
            "unread_cache_write",
            _without_tails(writers, all_calls, repeats),
            f"{evidence}, and only the part that all the calls share was read.",
            f"Keep the cache mark (`{mark}`) on the last block that all calls share, and drop the later ones.",
        ),
    ]
    worthwhile = [option for option in options if is_worth_a_change(option.shares, feature, _LEAST_SAVING)]
    return max(worthwhile, key=lambda option: picos_of(option.shares) or 0, default=None)


def _was_missed(call: Seen, repeat: Repeat) -> bool:
    # A local server reuses prefixes by itself, and has no discount unless the config gives it one.
    if call.rates is None and (call.stored.api == "ollama" or call.stored.provider in _LOCAL_PROVIDERS):
        return False
    is_apps_doing = repeat.changes_at is not None or cache_rules(call.model).must_ask
    enough = _SERVED if is_apps_doing else _SERVED_UNASKED
    return call.stored.usage_source == "reported" and call.read < enough * repeat.shared


def _saved_by(call: Seen, after: Billed) -> Share:
    """Its tokens are those that move to a cheaper rate."""
    tokens = max(0, after.read - call.read) or max(0, call.written - after.written)
    if call.rates is None:
        return Share(call, tokens, None)
    paid = call.rates.of_prompt(call.prompt, call.read, call.written)
    return Share(call, tokens, paid - call.rates.of_prompt(call.prompt, *after))


def _without_marks(feature: Sequence[Seen], all_calls: Sequence[Seen], repeats: Mapping[Seen, Repeat]) -> list[Share]:
    """The premium on every write is saved, and the discount on every read is lost."""
    written = sum(call.weight * call.written for call in feature)
    read_here = sum(call.weight * call.read for call in all_calls)
    read_anywhere = sum(call.weight * max(0, repeats[call].served_later - call.read) for call in feature)
    reads_per_write = max(read_here, read_anywhere) / written if written else 0
    shares = []
    for call in feature:
        if call.rates:
            lost = reads_per_write * (call.rates.input - call.rates.read)
            shares.append(Share(call, call.written, call.written * (call.rates.write - call.rates.input - lost)))
        elif reads_per_write < _TOO_FEW_READS:
            shares.append(Share(call, call.written, None))
    return shares


def _without_tails(writers: Sequence[Seen], all_calls: Sequence[Seen], repeats: Mapping[Seen, Repeat]) -> list[Share]:
    """For calls that all read one head, and each write a tail of their own."""
    head = min((call.read for call in all_calls if call.read), default=0)
    shares = []
    for call in writers:
        useful = min(call.written, max(0, head - call.read, repeats[call].served_later - call.read))
        shares.append(_saved_by(call, Billed(call.read, useful)))
    read_past_head = sum(max(0, call.read - head) for call in all_calls)
    tails_are_unread = read_past_head < _NO_READS * sum(share.tokens for share in shares)
    return shares if head and tails_are_unread else []
