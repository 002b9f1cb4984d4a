"""Names the likely cause of each difference, and the evidence for it. Where there is none, it says so."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple

from tallygate.accounting.bills.bill import ALL_TOKENS, TOKEN_KINDS, Bill
from tallygate.accounting.bills.names import ModelKey
from tallygate.accounting.bills.pairing import Pair
from tallygate.accounting.bills.result import Cause
from tallygate.accounting.bills.unread_batches import UnreadBatch
from tallygate.accounting.money import ZERO
from tallygate.accounting.prices.rates import line_amount
from tallygate.accounting.prices.units import is_term
from tallygate.accounting.reports import figures

# Providers say that costs can take this long to appear.
_REPORTING_LAG = timedelta(hours=24)
# What an estimate may miss: the answer that a provider went on writing, or a prompt that it kept for the caller.
_UNSEEN_TOKENS_OF_A_CALL = 16_000
_CENTS = 100
# That an amount agrees says something only if it is this many times what rounding can hide.
_TELLING = 20
# As a multiple of the average one. Output can cost that much more than input that is read from the cache.
_DEAREST_TOKEN = 100
# Without counts, a gap in tokens is worked out from an average rate, and may be this many times too large.
_ROUGHNESS = 5
# Two ratios or sums that are this close count as the same.
_CLOSE = Decimal("0.001")
# A batch may be billed on the day after it was sent.
_NEIGHBOURING = timedelta(days=1)


class Finding(NamedTuple):
    cause: Cause
    evidence: str


class Detective:
    def __init__(
        self, bill: Bill, pairs: Sequence[Pair], is_model: Callable[[str], bool], unread: Sequence[UnreadBatch]
    ) -> None:
        self._unread = unread
        self._bill, self._is_model = bill, is_model
        self._last_charged = max((line.day for line in bill.charges if line.amount), default=max(bill.days))
        self._by_model: dict[ModelKey, list[Pair]] = defaultdict(list)
        for pair in pairs:
            self._by_model[pair.key].append(pair)
        on_both_sides = [pair for pair in pairs if pair.billed and pair.booked]
        self._seems_in_cents = not bill.provider and sum(map(_is_hundredfold, on_both_sides)) * 2 > len(on_both_sides)

    def explain(self, pair: Pair) -> Finding:
        """For a pair that does not agree. The surest signs are looked for first."""
        signs = (
            self._other_currency,
            self._cents,
            self._other_day,
            self._unread_batch,
            self._nothing_booked,
            _extra_charge,
            self._priority_tier,
            _more_requests,
            _unpriced,
            self._unfinished_day,
            _estimated,
            _token_counts,
            self._amounts_alone,
        )
        unknown = Finding("unknown", "the bill has no token counts; pass the provider's export of usage as well")
        return next(filter(None, (sign(pair) for sign in signs)), unknown)

    def _other_currency(self, pair: Pair) -> Finding | None:
        of_day = [each for each in self._by_model[pair.key] if each.day == pair.day]
        billed_in = {each.currency for each in of_day if each.billed}
        booked_in = {each.currency for each in of_day if each.booked}
        if billed_in and booked_in and pair.currency not in billed_in & booked_in:
            billed, booked = (" and ".join(sorted(currencies)) for currencies in (billed_in, booked_in))
            if billed != booked:
                return Finding("other_currency", f"billed in {billed} and booked in {booked}; nothing is converted")
        return None

    def _cents(self, pair: Pair) -> Finding | None:
        if self._seems_in_cents and _is_hundredfold(pair):
            return Finding("cents", "the bill is 100 times the books; if it is in cents, set `bill.cents: true`")
        return None

    def _other_day(self, pair: Pair) -> Finding | None:
        """What one day has too much, the days beside it lack."""
        differing = [each for each in self._by_model[pair.key] if each.currency == pair.currency and not each.agrees]
        run = _run_around(pair, differing)
        gained = sum((each.difference for each in run if each.difference > 0), ZERO)
        lost = -sum((each.difference for each in run if each.difference < 0), ZERO)
        if not (gained and lost and _is_about(gained, lost, sum((each.rounding for each in run), ZERO))):
            return None
        return Finding(
            "other_day",
            f"{run[0].day} to {run[-1].day} agree in sum; the bill's days may not be {self._bill.zone}'s, "
            "or a call or batch ended on the day after it began",
        )

    def _unread_batch(self, pair: Pair) -> Finding | None:
        """Its submission names no model, so it is not among the pair's own unpriced calls."""
        batch = next((batch for batch in self._unread if batch.may_be_in(pair)), None)
        totals = pair.token_totals()
        if batch is None or pair.difference < 0 or (totals and totals[0] <= totals[1]):
            return None
        return Finding("unpriced_calls", f"the batch {batch.id} is still pending; `tallygate import` books its results")

    def _nothing_booked(self, pair: Pair) -> Finding | None:
        if pair.sums or pair.booked or pair.left_out:
            return None
        is_for_tokens = pair.billed_tokens and any(pair.billed_tokens.values())
        is_for_tokens = is_for_tokens or any(line.kind in TOKEN_KINDS for line in pair.charges)
        is_booked_on_other_days = any(each.sums for each in self._by_model[pair.key])
        if pair.billed < 0:
            return Finding("unseen_charge", "it is a credit or a refund")
        if is_for_tokens or is_booked_on_other_days or (pair.name and self._is_model(pair.name)):
            return _extra_charge(pair) or Finding("bypassed_proxy", "it was billed, and no call was booked")
        return Finding("unseen_charge", "it is not for a model's tokens, and no booked call shows it")

    def _priority_tier(self, pair: Pair) -> Finding | None:
        lines = (rated.line(quantity) for (tier, rated), quantity in pair.quantities.items() if tier == "priority")
        amount = sum(map(line_amount, lines), ZERO)
        if self._bill.provider == "anthropic" and abs(pair.difference + amount) <= pair.rounding:
            return Finding("not_on_bill", "the difference is the Priority Tier, which Anthropic's report leaves out")
        return None

    def _unfinished_day(self, pair: Pair) -> Finding | None:
        fetched_at = self._bill.fetched_at
        is_fresh = (
            fetched_at < self._end_of(pair.day) + _REPORTING_LAG if fetched_at else pair.day >= self._last_charged
        )
        if pair.difference > 0 or not is_fresh:
            return None
        totals = pair.token_totals()
        # An API's usage is up to date sooner than its costs are, so there it does not show that they are whole.
        is_whole = totals and totals[0] >= totals[1] and (pair.charges_count_tokens or not fetched_at)
        lacks_tokens = totals and totals[0] < totals[1]
        if is_whole or (self._rate_in_amounts(pair) and not lacks_tokens):
            return None
        if fetched_at:
            return Finding("incomplete_day", "the provider may take a day to report all of a day's costs")
        return Finding("incomplete_day", "the bill ends here and has less; it was likely made before the day was over")

    def _end_of(self, day: date) -> datetime:
        return datetime.combine(day + timedelta(days=1), time(), self._bill.zone)

    def _amounts_alone(self, pair: Pair) -> Finding | None:
        """With no counts, other days and other kinds of token are the evidence."""
        if not pair.billed:
            return Finding("not_on_bill", "it was booked, and the bill has nothing for it")
        if wrong_rate := self._rate_in_amounts(pair):
            return wrong_rate
        agreed = [
            each.day for each in self._by_model[pair.key] if each.agrees and each.booked > _TELLING * each.rounding
        ]
        if agreed and max(agreed) > pair.day:
            if pair.difference > 0:
                return Finding("bypassed_proxy", "more was billed, and the rates are right, since later days agree")
            return Finding("not_on_bill", "less was billed, and the rates are right, since later days agree")
        return None

    def _rate_in_amounts(self, pair: Pair) -> Finding | None:
        by_kind = pair.by_kind()
        differing = [kind for kind, (billed, booked) in by_kind.items() if abs(billed - booked) > pair.rounding]
        # A call adds to both its input and its output.
        agreeing = [kind for kind in ("input", "output") if kind in by_kind and kind not in differing]
        if differing and agreeing and by_kind[agreeing[0]][1] > _TELLING * pair.rounding:
            return Finding("wrong_rate", f"the {agreeing[0]} agrees, and the {differing[0]} does not")
        if self._steady_ratio(pair):
            return Finding("wrong_rate", "the bill differs from the books by the same factor on other days")
        return None

    def _steady_ratio(self, pair: Pair) -> bool:
        """A wrong rate is wrong by the same factor on the next day, and traffic seldom is."""
        if not (pair.billed and pair.booked):
            return False
        booked_days = [each for each in self._by_model[pair.key] if each.booked and each.currency == pair.currency]
        position = next(position for position, each in enumerate(booked_days) if each is pair)
        beside = [each for each in booked_days[max(0, position - 1) : position + 2] if each is not pair]
        return any(not each.agrees and _same_ratios(pair, each) for each in beside)


def _extra_charge(pair: Pair) -> Finding | None:
    """The bill has something under this model that no call showed, such as training or storage."""
    unseen = [line for line in pair.charges if line.kind not in (None, *TOKEN_KINDS)]
    known = {rated.unit for _, rated in pair.quantities} | pair.left_out.keys()
    unseen = [line for line in unseen if line.kind not in known]
    amount = sum(line.amount or 0 for line in unseen)
    if amount and abs(pair.difference - amount) <= pair.rounding:
        return Finding("unseen_charge", f"the difference is the charge for {unseen[0].kind}, which no call shows")
    return None


def _more_requests(pair: Pair) -> Finding | None:
    billed, booked = pair.billed_requests, pair.count("calls")
    totals = pair.token_totals()
    if billed is None or billed <= booked or pair.difference < 0 or pair.count("unmeasured_calls"):
        return None
    if totals and totals[0] > totals[1]:
        counts = f"{billed:,} calls and {totals[0]:,} tokens were billed, and {booked:,} and {totals[1]:,} booked"
        return Finding("bypassed_proxy", counts)
    return None


def _unpriced(pair: Pair) -> Finding | None:
    unpriced, unmeasured = pair.count("unpriced_calls"), pair.count("unmeasured_calls")
    lacks_a_multiplier = any(map(is_term, pair.left_out))
    billed_tokens, booked_tokens = pair.token_totals() or (0, 0)
    # Only a discount that the books lack can make them too high.
    if pair.difference < 0 and (billed_tokens < booked_tokens or not lacks_a_multiplier):
        return None
    if billed_tokens - booked_tokens > _room_in_estimates(pair) and not unmeasured:
        return None
    if unmeasured:
        return Finding("unpriced_calls", f"{figures.plural(unmeasured, 'call')} booked with no usage, or still pending")
    if unpriced:
        return Finding("unpriced_calls", f"{figures.plural(unpriced, 'call')} booked with no price")
    if pair.left_out:
        return Finding("unpriced_calls", f"the books have no rate for {', '.join(sorted(pair.left_out))}")
    return None


def _estimated(pair: Pair) -> Finding | None:
    calls = pair.count("estimated_calls")
    if not calls:
        return None
    booked_tokens = pair.tokens.total()
    if totals := pair.token_totals():
        gap = totals[0] - totals[1]
    else:
        gap = int(booked_tokens * pair.difference / pair.booked) if pair.booked else 0
    most_too_high = pair.count("estimated_tokens") * (1 if totals else _ROUGHNESS)
    has_no_more_calls = pair.billed_requests is not None and pair.billed_requests <= pair.count("calls")
    if gap == 0 or gap < -most_too_high or (gap > _room_in_estimates(pair) and not has_no_more_calls):
        return None
    return Finding("estimated_calls", f"the usage of {figures.plural(calls, 'call')} was estimated")


def _room_in_estimates(pair: Pair) -> int:
    """By how many tokens the estimates may be too low."""
    return pair.count("estimated_tokens") + pair.count("estimated_calls") * _UNSEEN_TOKENS_OF_A_CALL


def _token_counts(pair: Pair) -> Finding | None:
    totals, by_kind = pair.token_totals(), pair.billed_tokens
    if totals is None or by_kind is None:
        return None
    billed, booked = totals
    counts = f"{billed:,} tokens were billed, and {booked:,} booked"
    # A few more tokens do not explain much more money.
    their_worth = abs(billed - booked) * max(pair.booked, pair.billed) / max(billed, booked, 1)
    explains_it = their_worth * _DEAREST_TOKEN >= abs(pair.difference)
    if billed > booked and pair.difference > 0 and explains_it:
        return Finding("bypassed_proxy", counts)
    if billed < booked and pair.difference < 0 and explains_it:
        return Finding("not_on_bill", counts)
    if billed != booked:
        return Finding("wrong_rate", f"{counts}, which does not account for the difference")
    for kind in by_kind.keys() - {"input", ALL_TOKENS}:
        if by_kind[kind] != pair.tokens[kind]:
            split = f"{by_kind[kind]:,} were billed as {kind}, and {pair.tokens[kind]:,} booked so"
            return Finding("unknown", f"the tokens are the same in sum, but {split}")
    if not pair.billed:
        return Finding("not_on_bill", f"the provider counted the same {billed:,} tokens, and charged nothing")
    return Finding("wrong_rate", f"the same {billed:,} tokens were billed and booked")


def _run_around(pair: Pair, pairs: Sequence[Pair]) -> list[Pair]:
    """The unbroken run of days that the pair is in. `pairs` are in order."""
    run: list[Pair] = []
    for each in pairs:
        if run and each.day - run[-1].day > _NEIGHBOURING:
            if each.day > pair.day:
                break
            run = []
        run.append(each)
    return run


def _same_ratios(one: Pair, other: Pair) -> bool:
    ours, theirs = one.by_kind(), other.by_kind()
    amounts = [(ours[kind], theirs[kind]) for kind in ours.keys() & theirs.keys()]
    if not amounts:
        amounts = [((one.billed, one.booked), (other.billed, other.booked))]
    for (billed, booked), (their_billed, their_booked) in amounts:
        slack = one.rounding * their_booked + other.rounding * booked
        if not _is_about(billed * their_booked, their_billed * booked, slack):
            return False
    return True


def _is_hundredfold(pair: Pair) -> bool:
    return _is_about(pair.billed, pair.booked * _CENTS, pair.rounding)


def _is_about(amount: Decimal, other: Decimal, slack: Decimal) -> bool:
    return abs(amount - other) <= slack + abs(other) * _CLOSE
