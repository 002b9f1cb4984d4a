"""Gives a call that is far from its caps a hold without counting its prompt: a token is at least a byte."""

import time
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.journal.writer import Hold
from tallygate.accounting.ledger.cap_store import Account
from tallygate.accounting.settings import Cap, party_of
from tallygate.accounting.storable import label
from tallygate.proxy.dialects.prompt import Prompt
from tallygate.proxy.limits.leases import Leases, Ticket
from tallygate.proxy.limits.upper_cost import UpperCost, is_free
from tallygate.proxy.refusal import Refusal
from tallygate.proxy.upstream.attempt import Attempt

# Past this share of a cap every hold is exact. So it is past `warn_at`, until the warning has been given.
_ROUGH_SHARE = 0.9
_BYTES_PER_TOKEN = 4
# Sizes are rounded up to so many binary digits, so that requests of about one size share a quote.
_SIZE_DIGITS = 5
_MOST_REMEMBERED = 4096
# A request of this size may be mostly a file or sound, whose bytes say nothing of its cost.
_LARGE_BYTES = 128 * 1024
_NEAR_SECONDS = 5
_DAY_LENGTH, _MINUTE_LENGTH = len("2026-06-01"), len("2026-06-01T12:00")


class _Terms(NamedTuple):
    """The caps that apply to one caller."""

    caps: list[Cap]
    ceilings: dict[Account, int]
    scopes: tuple[str, ...]
    currency: str | None
    """None unless they have just one."""


class _Quote(NamedTuple):
    picos: int
    estimate: int
    hold: Hold


class RoughHolds:
    """It lasts as long as one config and one set of prices."""

    def __init__(
        self, caps: Sequence[Cap], upper_cost: UpperCost, leases: Leases, warned: Container[tuple[Cap, Account]]
    ) -> None:
        self.leases = leases
        self._caps = [cap for cap in caps if not cap.is_by_task]
        self._caps_each_task = any(cap.per == "task" for cap in caps)
        self._caps_each_session = any(cap.per == "session" for cap in caps)
        self._dimensions = list({cap.per for cap in self._caps} - {"all"})
        self._upper_cost = upper_cost
        self._warned = warned
        self._terms_of = lru_cache(_MOST_REMEMBERED)(self._find_terms)
        self._quotes: dict[tuple[object, ...], _Quote | None] = {}
        self._near_until: dict[Account, float] = {}

    def ticket_for(self, call: Call, attempt: Attempt) -> Ticket | None:
        """Its rough hold, taken from the leases if they have room. None if it needs an exact hold, or no hold."""
        request = attempt.request
        body, dialect = request.body, request.dialect
        json, raw = body.json, body.raw
        if self._caps_each_task or (call.session and self._caps_each_session) or not call.billable:
            return None
        if json is None or dialect.prompt_field is None or attempt.least_hold or request.incoming.route.path.batch_step:
            return None
        size = len(raw)
        if (size > _LARGE_BYTES or b"image" in raw) and _bytes_mislead(attempt.prompt, size):
            return None
        parties = [party_of(per, call.key, call.user, call.tags) for per in self._dimensions]
        terms = self._terms_of(call.started_at[:_DAY_LENGTH], *parties)
        output = dialect.most_output(json, self._upper_cost.assumed_output)
        tier = label(json["service_tier"]) if "service_tier" in json else None
        quote = self._quote(call, tier, _rounded_up(size), output, terms)
        if quote is None:
            return None
        picos, estimate, hold = quote
        count = partial(self._count, call, attempt, tier, output, terms.caps)
        ticket = Ticket(call.id, picos, estimate, terms.ceilings, hold, count, self.leases)
        self.leases.take(ticket)
        return ticket

    def may_claim(self, ticket: Ticket) -> bool:
        """Whether it is worth asking the database for a rough hold."""
        now = time.monotonic()
        return all(self._near_until.get(account, 0) < now for account in ticket.ceilings)

    def note_claimed(self, ticket: Ticket, too_near: Iterable[Account]) -> None:
        """The database may have taken the rough hold, unless some of its accounts were too near their caps."""
        near_until = dict.fromkeys(too_near, time.monotonic() + _NEAR_SECONDS)
        if not near_until:
            self.leases.under_way[ticket.call_id] = ticket
        elif len(self._near_until) >= _MOST_REMEMBERED:
            self._near_until.clear()
        self._near_until.update(near_until)

    def forget_ceilings(self) -> None:
        self._terms_of.cache_clear()

    def _find_terms(self, day: str, *parties: str) -> _Terms:
        party_by_dimension = dict(zip(self._dimensions, parties, strict=True))
        caps, ceilings = [], dict[Account, int]()
        for cap in self._caps:
            account = Account.of_party(cap, day, party_by_dimension.get(cap.per, ""))
            if cap.only in (None, account.who):
                share = _ROUGH_SHARE if (cap, account) in self._warned else min(_ROUGH_SHARE, cap.warn_at)
                # One less, as a warning is due at the share itself.
                ceiling = int(money.to_picos(cap.amount) * share) - 1
                ceilings[account] = min(ceiling, ceilings.get(account, ceiling))
                caps.append(cap)
        currencies = {cap.currency for cap in caps}
        scopes = tuple(account.scope for account in ceilings)
        return _Terms(caps, ceilings, scopes, currencies.pop() if len(currencies) == 1 else None)

    def _quote(self, call: Call, tier: str | None, size: int, output: int, terms: _Terms) -> _Quote | None:
        # All that a price depends on. Some change with the time of day.
        priced_by = call.upstream, call.provider, call.model, call.api, call.endpoint, call.terms, tier
        key = priced_by, call.started_at[:_MINUTE_LENGTH], size, output, terms.scopes, terms.currency
        if key not in self._quotes:
            if len(self._quotes) >= _MOST_REMEMBERED:
                self._quotes.clear()
            self._quotes[key] = self._work_out(msgspec.structs.replace(call, service_tier=tier), size, output, terms)
        return self._quotes[key]

    def _work_out(self, call: Call, size: int, output: int, terms: _Terms) -> _Quote | None:
        rates = self._upper_cost.pricer.rates(call, 0)
        if terms.currency is None or call.request_model is None or rates is None or is_free(rates):
            return None
        try:
            most = self._upper_cost.bound(call, size, output, True, terms.caps)
            estimate = self._upper_cost.bound(call, size // _BYTES_PER_TOKEN, output, True, terms.caps)
        except Refusal:
            return None  # the exact hold says why
        return _Quote(max(most, estimate), estimate, Hold(money.from_picos(estimate), terms.currency, terms.scopes))

    def _count(self, call: Call, attempt: Attempt, tier: str | None, output: int, caps: Sequence[Cap]) -> int:
        cost = self._upper_cost
        tokens = call.counted_prompt_tokens or cost.budget.measure(attempt.prompt, call.request_model).total
        return cost.bound(msgspec.structs.replace(call, service_tier=tier), tokens, output, True, caps)


def _bytes_mislead(prompt: Prompt, size: int) -> bool:
    """A picture can cost more tokens than it has bytes, and a file or sound costs far fewer."""
    return any(turn.images for turn in prompt.turns) or (size > _LARGE_BYTES and prompt.has_unseen_parts)


def _rounded_up(size: int) -> int:
    return size | ((1 << size.bit_length()) - 1) >> _SIZE_DIGITS
